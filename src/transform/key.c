/*
 * key.c
 *	  Chooses the key and the indexes of a transform's output.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"

#include "transform/pipeline.h"

/* The input that an output repeats or is the pseudonym of, and whose values it thus tells apart. */
static int
identified_input(const Output *output)
{
	const FuncExpr *call =
		output->formula == NULL ? NULL : (FuncExpr *) output->formula->expression;

	if (call == NULL || !IsA(call, FuncExpr) ||
		strcmp(get_func_name(call->funcid), "pseudonym") != 0 ||
		get_func_namespace(call->funcid) != get_namespace_oid("replication", false))
		return output->input;

	const Node *value = strip_implicit_coercions(linitial(call->args));
	const Node *scope = list_length(call->args) > 1 ? lsecond(call->args) : NULL;

	if (scope != NULL && IsA(scope, NamedArgExpr))
		scope = (Node *) ((NamedArgExpr *) scope)->arg;
	if (scope != NULL && (!IsA(scope, Const) || ((Const *) scope)->constisnull))
		return -1;
	return IsA(value, Param) ? ((Param *) value)->paramid - 1 : -1;
}

static int
find_pseudonym(const Pipeline *pipeline, int input)
{
	foreach_item (Output, output, pipeline->outputs)
		if (identified_input(output) == input)
			return output_index;
	return -1;
}

/* The position of the output that best identifies an input, or -1. */
static int
find_identifier(const Pipeline *pipeline, int input)
{
	int output = repl_projection_find(pipeline, input);

	return output >= 0 ? output : find_pseudonym(pipeline, input);
}

/* The outputs that a btree or another index on these inputs would be on, or NIL if one has none. */
static List *
outputs_of(const Pipeline *pipeline, const List *inputs, bool is_btree)
{
	List *outputs = NIL;

	for (int i = 0; i < list_length(inputs); i++)
	{
		int output =
			(is_btree ? find_identifier : repl_projection_find)(pipeline, list_nth_int(inputs, i));

		if (output < 0)
			return NIL;
		outputs = lappend_int(outputs, output);
	}
	return outputs;
}

static int
key_column(const Pipeline *pipeline, const char *name)
{
	const Layout *layout = &pipeline->transform.layout;
	int column = repl_layout_find(layout, name);

	if (column < 0)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
				errmsg("key column \"%s\" is not among the columns taken from source table %s",
					   name, pipeline->table_name),
				errhint("Name key columns as the target has them, after the projection."));
	if (!layout->columns[column].comparable)
		ereport(ERROR, errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
				errmsg("key column \"%s\" for source table %s does not depend on the row alone",
					   name, pipeline->table_name),
				errdetail("It is volatile, or reads the clock, the session or another table, so a "
						  "row could not be found again."),
				errhint("Choose another key, or compute it with immutable functions."));
	return column;
}

static List *
named_key(const Pipeline *pipeline, const List *names)
{
	List *key = NIL;

	foreach_item (char, name, names)
		key = list_append_unique_int(key, key_column(pipeline, name));
	return key;
}

static bool
has_columns(const Layout *layout, const List *names)
{
	foreach_item (char, name, names)
		if (repl_layout_find(layout, name) < 0)
			return false;
	return true;
}

static void
refuse_lost_key(const Pipeline *pipeline)
{
	const SourceTable *table = pipeline->table;
	List *lost = NIL;

	for (int i = 0; i < list_length(table->key); i++)
	{
		int input = list_nth_int(table->key, i);

		if (find_identifier(pipeline, input) < 0)
			lost = lappend(lost, unconstify(char *, table->columns[input].name));
	}
	ereport(ERROR, errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
			errmsg("projection loses the key of source table %s", pipeline->table_name),
			errdetail("These key columns are left out or changed: %s.",
					  repl_text_join(lost, ", ", true)),
			errhint("Add the columns as they are, or pass key to name target columns that tell "
					"the rows apart."));
}

static List *
choose_key(const Pipeline *pipeline, const Shape *shape, List *source_key)
{
	if (shape->key != NIL)
		return named_key(pipeline, shape->key);
	if (source_key != NIL)
		return list_copy(source_key);
	if (shape->fallback_key != NIL && has_columns(&pipeline->transform.layout, shape->fallback_key))
		return named_key(pipeline, shape->fallback_key);
	if (pipeline->table->key != NIL && !shape->key_is_place)
		refuse_lost_key(pipeline);
	return NIL;
}

static bool
includes_source_key(const Pipeline *pipeline, const List *key)
{
	List *inputs = NIL;

	foreach_item (Output, output, pipeline->outputs)
		if (list_member_int(key, output_index))
			inputs = lappend_int(inputs, identified_input(output));
	return pipeline->table->key != NIL && list_difference_int(pipeline->table->key, inputs) == NIL;
}

static void
add_index(Layout *layout, const char *method, List *columns, const List *key)
{
	LayoutIndex *index;

	if (columns == NIL || (strcmp(method, "btree") == 0 && equal(columns, key)))
		return;
	foreach_item (LayoutIndex, other, layout->indexes)
		if (strcmp(method, other->method) == 0 && equal(columns, other->columns))
			return;

	index = palloc(sizeof(LayoutIndex));
	*index = (LayoutIndex){method, columns};
	layout->indexes = lappend(layout->indexes, index);
}

static void
set_key(Layout *layout, const List *key)
{
	layout->nkeys = list_length(key);
	layout->keys = palloc(layout->nkeys * sizeof(int));
	for (int i = 0; i < layout->nkeys; i++)
		layout->keys[i] = list_nth_int(key, i);
}

bool
repl_key_plan(Pipeline *pipeline, const Shape *shape)
{
	Transform *transform = &pipeline->transform;
	Layout *layout = &transform->layout;
	List *source_key = outputs_of(pipeline, pipeline->table->key, true);
	List *key = choose_key(pipeline, shape, source_key);
	int origin = shape->origin != NULL && key != NIL ? layout->ncolumns - 1 : -1;

	key = list_delete_int(key, origin);
	set_key(layout, origin >= 0 ? lcons_int(origin, list_copy(key)) : key);
	transform->key_is_unique = includes_source_key(pipeline, key);

	add_index(layout, "btree", source_key, key);
	foreach_item (SourceIndex, index, pipeline->table->indexes)
		add_index(layout, index->method,
				  outputs_of(pipeline, index->columns, strcmp(index->method, "btree") == 0), key);
	return transform->key_is_unique && list_length(key) == list_length(pipeline->table->key);
}
