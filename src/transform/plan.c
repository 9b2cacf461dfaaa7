/*
 * plan.c
 *	  Builds a transform from a shape, and works out what it needs from the source.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "transform/pipeline.h"

#define WORDING_REMEDY                                                                             \
	"Write the filter as one condition without WHERE, such as: status <> 'draft'."
#define VALUE_REMEDY "Correct the row on the source, or make the filter cope with its values."

static ParamListInfo
create_parameters(int count)
{
	ParamListInfo parameters = makeParamList(count);

	for (int i = 0; i < count; i++)
		parameters->params[i] = (ParamExternData){.isnull = true};
	return parameters;
}

static Pipeline *
create_pipeline(SourceTable *table, int encoding)
{
	Pipeline *pipeline = palloc0(sizeof(Pipeline));

	pipeline->context = CurrentMemoryContext;
	pipeline->cache =
		AllocSetContextCreate(CurrentMemoryContext, "transform cache", ALLOCSET_START_SMALL_SIZES);
	pipeline->table = table;
	pipeline->table_name = quote_qualified_identifier(table->schema, table->name);
	pipeline->encoding = encoding;
	pipeline->inputs = palloc0(table->ncolumns * sizeof(Input));
	pipeline->parameters = create_parameters(table->ncolumns + 1);
	pipeline->transform.feed.table = table;
	pipeline->transform.feed.formats = palloc0(table->ncolumns * sizeof(CellFormat));
	return pipeline;
}

Phrase
repl_pipeline_phrase(const Pipeline *pipeline, const char *kind, const char *text, SearchPath path)
{
	return (Phrase){.text = pstrdup(text),
					.label = psprintf("%s of source table %s", kind, pipeline->table_name),
					.remedy = WORDING_REMEDY,
					.path = path};
}

/* A subquery has columns of its own; such a filter goes on, to be refused. */
static bool
lacks_a_column(const Pipeline *pipeline, Node *raw)
{
	List *references = repl_parse_collect(raw, T_ColumnRef);

	if (repl_parse_collect(raw, T_SubLink) != NIL)
		return false;
	foreach_item (ColumnRef, reference, references)
		if (repl_input_resolve(pipeline, reference) < 0)
			return true;
	return false;
}

static void
plan_filter(Pipeline *pipeline, const Shape *shape, SearchPath path)
{
	Phrase phrase = repl_pipeline_phrase(pipeline, "filter", shape->filter, path);
	Node *raw = repl_parse_expression(&phrase);

	if (shape->filter_is_optional && lacks_a_column(pipeline, raw))
		return;

	Formula *filter = repl_parse_formula(pipeline, &phrase, raw, true);

	if (!filter->comparable)
		ereport(ERROR, errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
				errmsg("%s does not depend on the row alone", phrase.label),
				errdetail("It is volatile, or reads the clock, the session or another table, so "
						  "rows would enter and leave it without a change on the source."),
				errhint("Use constants and immutable functions, or filter in a view over the "
						"target table."));
	repl_formula_finish(filter, phrase.label, VALUE_REMEDY);
	pipeline->filter = filter;
	pipeline->transform.filter_applies = true;
	pipeline->transform.feed.filter_columns = filter->reads;
	pipeline->transform.feed.condition = repl_pushdown_condition(filter);
}

static void
plan_generated_columns(Pipeline *pipeline)
{
	for (int i = 0; i < pipeline->table->ncolumns; i++)
		if (pipeline->inputs[i].needed && pipeline->table->columns[i].generated != NULL)
			pipeline->inputs[i].generated = repl_generated_plan(pipeline, i);
}

static void
foresee_reads(Pipeline *pipeline, Node *raw)
{
	List *references = repl_parse_collect(raw, T_ColumnRef);

	foreach_item (ColumnRef, reference, references)
	{
		int position = repl_input_resolve(pipeline, reference);

		if (position >= 0)
			pipeline->inputs[position].may_be_read = true;
	}
}

/* The expression of a generated column is not parsed unless it is needed, so it is searched. */
static void
foresee_generated(Pipeline *pipeline, const char *expression)
{
	for (int i = 0; i < pipeline->table->ncolumns; i++)
		pipeline->inputs[i].may_be_read |=
			strstr(expression, quote_identifier(pipeline->table->columns[i].name)) != NULL;
}

/* A column gets its type when it is first named, which may be before an expression reads it. */
static void
foresee_formulas(Pipeline *pipeline, const Shape *shape, SearchPath path)
{
	Phrase phrase = repl_projection_phrase(pipeline, shape, path);
	List *items = repl_parse_select_list(&phrase);

	foreach_item (ResTarget, item, items)
		if (!IsA(item->val, ColumnRef))
			foresee_reads(pipeline, item->val);
	if (shape->filter != NULL)
	{
		phrase = repl_pipeline_phrase(pipeline, "filter", shape->filter, path);
		foresee_reads(pipeline, repl_parse_expression(&phrase));
	}
	for (int i = 0; i < pipeline->table->ncolumns; i++)
		if (pipeline->table->columns[i].generated != NULL)
			foresee_generated(pipeline, pipeline->table->columns[i].generated);
}

/* Is the source's key enough to find the old row, and the new row enough to write? */
static bool
changes_suffice(const Pipeline *pipeline)
{
	const SourceTable *table = pipeline->table;

	if (pipeline->filter != NULL || !table->key_is_exact)
		return false;
	for (int i = 0; i < table->ncolumns; i++)
	{
		const SourceColumn *column = &table->columns[i];

		if ((column->generated != NULL && list_member_int(table->key, i)) ||
			(column->may_be_unsent && column->generated == NULL && pipeline->inputs[i].in_formula))
			return false;
	}
	return true;
}

static bool
is_plain_copy(const Pipeline *pipeline)
{
	foreach_item (Output, output, pipeline->outputs)
	{
		const LayoutColumn *column = &pipeline->transform.layout.columns[output_index];

		if (column->comparable && (column->source_id == 0 || output->type.stand_in ||
								   pipeline->inputs[output->input].generated != NULL))
			return false;
	}
	return pipeline->filter == NULL;
}

RoleScope
repl_pipeline_enter(const Pipeline *pipeline)
{
	return repl_role_enter(OidIsValid(pipeline->role) ? pipeline->role : GetUserId());
}

Transform *
repl_transform_plan(SourceTable *table, const Shape *shape, int encoding, Resolvers resolvers)
{
	Pipeline *pipeline = create_pipeline(table, encoding);
	Transform *transform = &pipeline->transform;
	SearchPath path = repl_search_path_vet(shape->search_path);

	pipeline->resolvers = resolvers;
	pipeline->role = shape->role;
	if (resolvers.copied != NULL)
		foresee_formulas(pipeline, shape, path);

	RoleScope scope = repl_pipeline_enter(pipeline);

	/* Folding constants may call functions that run queries. */
	PushActiveSnapshot(GetTransactionSnapshot());
	repl_projection_plan(pipeline, shape, path);
	if (shape->filter != NULL)
		plan_filter(pipeline, shape, path);
	plan_generated_columns(pipeline);
	PopActiveSnapshot();

	bool has_source_key = repl_key_plan(pipeline, shape);

	transform->feed.whole_old_rows = !has_source_key || !changes_suffice(pipeline);
	transform->is_plain_copy = is_plain_copy(pipeline);
	pipeline->unchanged = palloc(transform->layout.ncolumns * sizeof(bool));
	repl_conceal_plan(pipeline, shape);
	repl_describe_plan(pipeline);
	repl_steps_plan(pipeline);
	repl_role_leave(scope);
	return transform;
}

char *
repl_transform_json(Transform *transform, const Layout *layout, const Row *row)
{
	RoleScope scope = repl_pipeline_enter((Pipeline *) transform);
	char *json = repl_row_to_json(layout, row);

	repl_role_leave(scope);
	return json;
}

void
repl_transform_check_filter(const char *filter)
{
	repl_parse_expression(&(Phrase){.text = filter, .label = "filter", .remedy = WORDING_REMEDY});
}
