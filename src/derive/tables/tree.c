/*
 * tree.c
 *	  Operators, their columns, and the expressions that their SQL refers to.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_relation.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "derive/tables/tree.h"

#define MAX_OPERATORS 2000
#define MAX_COLUMNS PG_INT16_MAX

void
repl_tree_refuse(const char *reason)
{
	ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("the query cannot be kept current incrementally"),
			errdetail("The query %s.", reason),
			errhint("Give the derived table a schedule, such as schedule => '1 minute'."));
}

Operator *
repl_tree_add_operator(Tree *tree, OperatorKind kind, List *children)
{
	Operator *op = palloc0(sizeof(Operator));

	if (list_length(tree->operators) == MAX_OPERATORS)
		repl_tree_refuse(psprintf("has more than %d parts", MAX_OPERATORS));
	tree->operators = lappend(tree->operators, op);
	op->kind = kind;
	op->number = list_length(tree->operators);
	op->children = children;
	return op;
}

Var *
repl_tree_add_column(Tree *tree, Operator *op, const Node *like)
{
	int number = list_length(tree->columns) + 1;
	Var *column =
		makeVar(1, (AttrNumber) number, exprType(like), exprTypmod(like), exprCollation(like), 0);

	if (number > MAX_COLUMNS)
		repl_tree_refuse(psprintf("has more than %d columns in its parts", MAX_COLUMNS));
	if (get_typtype(column->vartype) == TYPTYPE_PSEUDO)
		repl_tree_refuse(psprintf("passes on a value of type %s", format_type_be(column->vartype)));
	tree->columns = lappend(tree->columns, column);
	if (op != NULL)
		op->columns = lappend_int(op->columns, number);
	return column;
}

Var *
repl_tree_column(const Tree *tree, int column)
{
	return list_nth(tree->columns, column - 1);
}

List *
repl_operator_columns(const Operator *op)
{
	if (op->kind != OPERATOR_JOIN)
		return list_copy(op->columns);
	check_stack_depth();
	return list_concat(repl_operator_columns(repl_child(op, 0)),
					   repl_operator_columns(repl_child(op, 1)));
}

List *
repl_expression_columns(Node *expression)
{
	List *references = pull_var_clause(expression, PVC_RECURSE_AGGREGATES);
	List *columns = NIL;

	foreach_item (Var, reference, references)
		columns = list_append_unique_int(columns, reference->varattno);
	return columns;
}

int
repl_expression_as_column(Node *expression)
{
	while (IsA(expression, RelabelType))
		expression = (Node *) ((RelabelType *) expression)->arg;
	return IsA(expression, Var) ? ((Var *) expression)->varattno : 0;
}

char *
repl_columns_sql(const List *columns, const char *prefix)
{
	StringInfoData sql;

	initStringInfo(&sql);
	for (int i = 0; i < list_length(columns); i++)
		appendStringInfo(&sql, ", %s%d", prefix, list_nth_int(columns, i));
	return sql.data;
}

/* By address, so that the same expression gives the same SQL each time. */
char *
repl_tree_embed(Tree *tree, Node *expression)
{
	if (expression == NULL)
		return "true";
	foreach_item (Node, known, tree->embedded)
		if (known == expression)
			return psprintf("$%d", known_index + 1);

	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(tree));

	tree->embedded = lappend(tree->embedded, expression);
	MemoryContextSwitchTo(caller);
	return psprintf("$%d", list_length(tree->embedded));
}

static Node *
bind_columns(Node *node, ParseState *parser)
{
	if (node == NULL)
		return NULL;
	if (IsA(node, Var))
	{
		const Var *column = (Var *) node;
		Node *bound = colNameToVar(parser, psprintf("c%d", column->varattno), false, -1);

		if (bound == NULL || getBaseType(exprType(bound)) != getBaseType(column->vartype))
			elog(ERROR, "column %d of a derived table's query is out of reach", column->varattno);
		if (exprType(bound) == column->vartype)
			return bound;
		return (Node *) makeRelabelType((Expr *) bound, column->vartype, column->vartypmod,
										column->varcollid, COERCE_IMPLICIT_CAST);
	}
	parser->p_hasAggs |= IsA(node, Aggref);
	return expression_tree_mutator(node, bind_columns, parser);
}

static Node *
resolve_embedded(ParseState *parser, ParamRef *reference)
{
	const Tree *tree = parser->p_ref_hook_state;
	Node *expression = list_nth(tree->embedded, reference->number - 1);

	parser->p_hasTargetSRFs |= expression_returns_set(expression);
	return bind_columns(expression, parser);
}

void
repl_tree_parser_setup(ParseState *parser, void *tree)
{
	parser->p_paramref_hook = resolve_embedded;
	parser->p_ref_hook_state = tree;
}

static int
position_of_repeat(const Operator *select, int column)
{
	foreach_item (Node, expression, select->expressions)
		if (IsA(expression, Var) && ((Var *) expression)->varattno == column)
			return expression_index;
	return -1;
}

static List *
key_positions(const Operator *op)
{
	List *positions = NIL;

	if (op->kind == OPERATOR_GROUP)
		for (int i = 0; i < list_length(op->grouping->keys); i++)
			positions = lappend_int(positions, i);
	if (op->kind != OPERATOR_SELECT || expression_returns_set((Node *) op->expressions))
		return positions;

	const Operator *child = repl_child(op, 0);
	List *below = key_positions(child);

	for (int i = 0; i < list_length(below); i++)
		positions = lappend_int(
			positions,
			position_of_repeat(op, list_nth_int(child->columns, list_nth_int(below, i))));
	return list_member_int(positions, -1) ? NIL : positions;
}

List *
repl_tree_key(const Tree *tree)
{
	return key_positions(tree->root);
}
