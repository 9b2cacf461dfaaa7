/*
 * projection.c
 *	  From a select list to the outputs and the layout's columns.
 *
 * Names are settled before anything is analyzed, so that a column which an alias replaces is not
 * asked of the source for nothing.
 */
#include "postgres.h"

#include "catalog/pg_collation.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "transform/pipeline.h"

#define WORDING_REMEDY "Write the projection as a select list, such as: id, amount * 2 AS doubled."
#define VALUE_REMEDY "Correct the row on the source, or make the projection cope with its values."

/* A column of the select list, after stars are expanded. */
typedef struct SelectItem
{
	const char *name;
	int input; /* if it came from a star */
	Node *raw; /* otherwise */
} SelectItem;

static bool
ends_in_star(const ResTarget *target)
{
	return IsA(target->val, ColumnRef) && IsA(llast(((ColumnRef *) target->val)->fields), A_Star);
}

static bool
is_star(const Pipeline *pipeline, const ResTarget *target)
{
	return ends_in_star(target) &&
		   repl_input_qualifier_matches(pipeline, (ColumnRef *) target->val);
}

bool
repl_projection_has_star(const char *projection)
{
	List *targets = repl_parse_select_list(
		&(Phrase){.text = projection, .label = "projection", .remedy = WORDING_REMEDY});

	foreach_item (ResTarget, target, targets)
		if (ends_in_star(target))
			return true;
	return false;
}

/*
 * Only a column or field lends its name.  SQL would call mask(email) "mask", and after a star
 * that would quietly leave the address beside it.
 */
static const char *
implied_name(Node *raw)
{
	switch (nodeTag(raw))
	{
		case T_String:
			return strVal(raw);
		case T_A_Star:
			return "*"; /* analysis refuses it, with a better message */
		case T_ColumnRef:
			return implied_name(llast(((ColumnRef *) raw)->fields));
		case T_A_Indirection:
			return implied_name(llast(((A_Indirection *) raw)->indirection));
		case T_TypeCast:
			return implied_name(((TypeCast *) raw)->arg);
		case T_CollateClause:
			return implied_name(((CollateClause *) raw)->arg);
		default:
			return NULL;
	}
}

static SelectItem *
make_item(const char *name, int input, Node *raw)
{
	SelectItem *item = palloc(sizeof(SelectItem));

	*item = (SelectItem){name, input, raw};
	return item;
}

static SelectItem *
written_item(const Phrase *phrase, const ResTarget *target, int number)
{
	const char *name = target->name != NULL ? target->name : implied_name(target->val);

	if (name == NULL)
		ereport(ERROR, errcode(ERRCODE_INVALID_COLUMN_DEFINITION),
				errmsg("expression %d in the %s has no name", number, phrase->label),
				errhint("Add AS and the name of its target column."));
	return make_item(name, -1, target->val);
}

static ResTarget *
find_alias(const List *targets, const char *name)
{
	foreach_item (ResTarget, target, targets)
		if (repl_text_equal(target->name, name))
			return target;
	return NULL;
}

/* Adds the aliases that take a column's place to "placed". */
static List *
expand_star(const Pipeline *pipeline, const Shape *shape, const List *targets, List **placed)
{
	List *items = NIL;

	for (int i = 0; i < pipeline->table->ncolumns; i++)
	{
		const char *name = pipeline->table->columns[i].name;
		ResTarget *alias = find_alias(targets, name);

		if (repl_text_position(shape->exclude_columns, name) >= 0 ||
			(alias == NULL && repl_text_position(shape->target_generates, name) >= 0 &&
			 repl_generated_is_foreign(pipeline, i)))
			continue;
		items = lappend(items, make_item(name, i, alias != NULL ? alias->val : NULL));
		if (alias != NULL)
			*placed = lappend(*placed, alias);
	}
	return items;
}

static List *
list_items(const Pipeline *pipeline, const Shape *shape, const Phrase *phrase)
{
	List *targets = repl_parse_select_list(phrase);
	List *placed = NIL;
	List *star = NIL;
	List *items = NIL;

	foreach_item (ResTarget, target, targets)
		if (star == NIL && is_star(pipeline, target))
			star = expand_star(pipeline, shape, targets, &placed);

	foreach_item (ResTarget, target, targets)
	{
		if (is_star(pipeline, target))
			items = list_concat(items, star);
		else if (!list_member_ptr(placed, target))
			items = lappend(items, written_item(phrase, target, target_index + 1));
	}
	return items;
}

static void
check_storable(const Pipeline *pipeline, const Output *output)
{
	Oid type = output->type.type;

	if (get_typtype(type) == TYPTYPE_PSEUDO)
		ereport(ERROR, errcode(ERRCODE_INVALID_COLUMN_DEFINITION),
				errmsg("column \"%s\" from source table %s has pseudo-type %s", output->name,
					   pipeline->table_name, format_type_be(type)),
				errhint("Cast it in the projection to a type that a table can hold."));
	if (output->formula != NULL && type_is_collatable(type) && !OidIsValid(output->type.collation))
		ereport(ERROR, errcode(ERRCODE_INDETERMINATE_COLLATION),
				errmsg("column \"%s\" from source table %s has no single collation", output->name,
					   pipeline->table_name),
				errhint("Add a COLLATE clause to its expression."));
}

static bool
has_output(const Pipeline *pipeline, const char *name)
{
	foreach_item (Output, output, pipeline->outputs)
		if (strcmp(output->name, name) == 0)
			return true;
	return false;
}

static void
add_output(Pipeline *pipeline, const char *name, int input, Formula *formula)
{
	Output *output = palloc(sizeof(Output));

	*output = (Output){.name = name, .input = input, .formula = formula};
	if (formula == NULL)
		output->type = repl_input_need(pipeline, input)->type;
	else
		output->type = (LocalType){.type = exprType(formula->expression),
								   .typmod = exprTypmod(formula->expression),
								   .collation = exprCollation(formula->expression)};
	check_storable(pipeline, output);
	pipeline->outputs = lappend(pipeline->outputs, output);
}

static void
add_item(Pipeline *pipeline, const Phrase *phrase, const SelectItem *item)
{
	if (has_output(pipeline, item->name))
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_COLUMN),
				errmsg("column \"%s\" appears twice in the %s", item->name, phrase->label),
				errhint("Remove one of them, or give it another name with AS."));
	if (item->raw == NULL)
	{
		add_output(pipeline, item->name, item->input, NULL);
		return;
	}

	Formula *formula = repl_parse_formula(pipeline, phrase, item->raw, false);

	if (IsA(formula->expression, Param))
	{
		add_output(pipeline, item->name, linitial_int(formula->reads), NULL);
		return;
	}
	add_output(pipeline, item->name, -1, formula);
	repl_formula_finish(formula, psprintf("column \"%s\" in the %s", item->name, phrase->label),
						VALUE_REMEDY);
}

static void
add_origin(Pipeline *pipeline, const char *origin)
{
	if (has_output(pipeline, ORIGIN_COLUMN))
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_COLUMN),
				errmsg("column \"%s\" from source table %s clashes with the flow's origin",
					   ORIGIN_COLUMN, pipeline->table_name),
				errhint("Give the column another name in a projection, or leave it out with "
						"exclude_columns."));

	Const *constant = makeConst(TEXTOID, -1, DEFAULT_COLLATION_OID, -1, CStringGetTextDatum(origin),
								false, false);

	add_output(pipeline, ORIGIN_COLUMN, -1,
			   repl_formula_create(pipeline, (Node *) constant, ORIGIN_COLUMN, VALUE_REMEDY));
}

/* Of several outputs that repeat an input, the one that keeps its name, or else the first. */
int
repl_projection_find(const Pipeline *pipeline, int input)
{
	const char *name = pipeline->table->columns[input].name;
	int found = -1;

	foreach_item (Output, output, pipeline->outputs)
		if (output->input == input && (found < 0 || strcmp(output->name, name) == 0))
			found = output_index;
	return found;
}

static void
lay_out_columns(Pipeline *pipeline)
{
	Layout *layout = &pipeline->transform.layout;

	layout->ncolumns = list_length(pipeline->outputs);
	layout->columns = palloc0(layout->ncolumns * sizeof(LayoutColumn));
	foreach_item (Output, output, pipeline->outputs)
	{
		LayoutColumn *column = &layout->columns[output_index];

		column->name = output->name;
		column->comparable = output->formula == NULL || output->formula->comparable;
		repl_layout_set_type(column, output->type.type, output->type.typmod,
							 output->type.collation);
		if (output->input >= 0 && repl_projection_find(pipeline, output->input) == output_index)
			column->source_id = pipeline->table->columns[output->input].id;
	}
}

Phrase
repl_projection_phrase(const Pipeline *pipeline, const Shape *shape, SearchPath path)
{
	Phrase phrase = repl_pipeline_phrase(pipeline, "projection",
										 shape->projection != NULL ? shape->projection : "*", path);

	phrase.remedy = WORDING_REMEDY;
	return phrase;
}

void
repl_projection_plan(Pipeline *pipeline, const Shape *shape, SearchPath path)
{
	Phrase phrase = repl_projection_phrase(pipeline, shape, path);

	foreach_item (char, name, shape->exclude_columns)
		if (repl_description_find(pipeline->table, name) < 0)
			repl_input_refuse_unknown(pipeline, name);

	List *items = list_items(pipeline, shape, &phrase);

	foreach_item (SelectItem, item, items)
		add_item(pipeline, &phrase, item);
	if (shape->origin != NULL)
		add_origin(pipeline, shape->origin);
	lay_out_columns(pipeline);
}

/* NULL for a column that comes from a star. */
static Node *
written_expression(const Pipeline *pipeline, const char *projection, const char *name)
{
	Phrase phrase =
		repl_projection_phrase(pipeline, &(Shape){.projection = projection}, (SearchPath){0});
	List *targets = repl_parse_select_list(&phrase);

	foreach_item (ResTarget, target, targets)
		if (repl_text_equal(target->name != NULL ? target->name : implied_name(target->val), name))
			return target->val;
	return NULL;
}

bool
repl_transform_writes_alike(const Transform *transform, const char *name, const char *one,
							const char *other)
{
	const Pipeline *pipeline = (const Pipeline *) transform;

	return repl_text_equal(one, other) || equal(written_expression(pipeline, one, name),
												written_expression(pipeline, other, name));
}

List *
repl_transform_inputs(const Transform *transform, int column)
{
	const Output *output = list_nth(((const Pipeline *) transform)->outputs, column);

	return output->formula != NULL ? output->formula->reads : list_make1_int(output->input);
}
