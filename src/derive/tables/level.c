/*
 * level.c
 *	  Rewrites a query's expressions so that they read the columns of operators.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parsetree.h"
#include "utils/fmgroids.h"

#include "compat.h"
#include "derive/tables/level.h"
#include "transform/pipeline.h"

static Var *
table_column(Level *level, Operator *table, AttrNumber attribute, const Node *like)
{
	InputTable *input = list_nth(level->tree->inputs, table->input);

	for (int i = 0; i < list_length(table->attributes); i++)
		if (list_nth_int(table->attributes, i) == attribute)
			return repl_tree_column(level->tree, list_nth_int(table->columns, i));
	if (attribute != InvalidAttrNumber)
		input->attributes = list_append_unique_int(input->attributes, attribute);
	table->attributes = lappend_int(table->attributes, attribute);
	return repl_tree_add_column(level->tree, table, like);
}

/* The argument of count(t.*), which asks only whether there is a row. */
static Var *
row_marker(Level *level, const Aggref *aggregate)
{
	if (aggregate->aggfnoid != F_COUNT_ANY || aggregate->aggdistinct != NIL)
		return NULL;

	Var *row = (Var *) linitial_node(TargetEntry, aggregate->args)->expr;
	Operator *source = IsA(row, Var) && row->varattno == InvalidAttrNumber && row->varlevelsup == 0
						   ? level->sources[row->varno]
						   : NULL;

	if (source == NULL || source->kind != OPERATOR_TABLE)
		return NULL;
	return table_column(level, source, InvalidAttrNumber, makeBoolConst(true, false));
}

static Node *map_columns(Node *node, Level *level);

static Node *
map_column(Level *level, const Var *column)
{
	if (column->varlevelsup > 0)
		repl_tree_refuse("has a LATERAL reference");
	if (column->varattno <= 0)
		repl_tree_refuse("reads a whole row or a system column");

	RangeTblEntry *entry = rt_fetch(column->varno, level->query->rtable);
	Operator *source = level->sources[column->varno];

	if (source == NULL)
		return map_columns(list_nth(repl_entry_expressions(entry), column->varattno - 1), level);
	if (source->kind == OPERATOR_TABLE)
		return (Node *) table_column(level, source, column->varattno, (const Node *) column);
	return (Node *) repl_tree_column(level->tree,
									 list_nth_int(source->columns, column->varattno - 1));
}

static Node *
map_columns(Node *node, Level *level)
{
	if (node == NULL)
		return NULL;
	if (IsA(node, Var))
		return map_column(level, (Var *) node);
	if (IsA(node, GroupingFunc))
		repl_tree_refuse("has GROUPING");
	if (IsA(node, Aggref) && contain_var_clause((Node *) ((Aggref *) node)->aggdirectargs))
		repl_tree_refuse("passes a column to an aggregate before WITHIN GROUP");

	Var *marker = IsA(node, Aggref) ? row_marker(level, (Aggref *) node) : NULL;

	if (marker == NULL)
		return expression_tree_mutator(node, map_columns, level);

	Aggref *count = copyObject((Aggref *) node);

	count->args = list_make1(makeTargetEntry((Expr *) marker, 1, NULL, false));
	count->aggargtypes = list_make1_oid(BOOLOID);
	count->aggorder = NIL;
	count->aggfilter = (Expr *) map_columns((Node *) count->aggfilter, level);
	return (Node *) count;
}

Node *
repl_level_adopt(Level *level, void *expression)
{
	Formula formula = {.expression = expression};

	repl_formula_inspect(&formula, NULL);
	if (!formula.comparable)
		repl_tree_refuse("calls a function whose result can change while its arguments do not");
	return map_columns(expression, level);
}

/* A column that is selected because the primary key is grouped by is as good as one more key. */
static bool
add_dependent_keys(Node *node, List **keys)
{
	if (node == NULL || IsA(node, Aggref) || list_member(*keys, node))
		return false;
	if (IsA(node, Var))
		*keys = lappend(*keys, node);
	return expression_tree_walker(node, add_dependent_keys, keys);
}

static Node *
map_to_group(Node *node, Level *level)
{
	if (node == NULL)
		return NULL;

	const List *known = IsA(node, Aggref) ? level->aggregates : level->group->expressions;
	int first = IsA(node, Aggref) ? list_length(level->group->expressions) : 0;

	foreach_item (Node, other, known)
		if (equal(node, other))
			return (Node *) repl_tree_column(
				level->tree, list_nth_int(level->group->columns, first + other_index));
	if (!IsA(node, Aggref))
		return expression_tree_mutator(node, map_to_group, level);
	level->aggregates = lappend(level->aggregates, node);
	return (Node *) repl_group_add_aggregate(level->tree, level->group, (Aggref *) node);
}

List *
repl_level_complete_keys(List *keys, List *expressions)
{
	add_dependent_keys((Node *) expressions, &keys);
	return keys;
}

List *
repl_level_over_group(Level *level, List *expressions)
{
	return (List *) map_to_group((Node *) expressions, level);
}
