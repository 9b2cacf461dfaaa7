/*
 * joins.c
 *	  Turns a set of inner joins into a chain in which each link has its own condition.
 *
 * The planner orders each statement's joins anew.  But a change climbs the chain link by link, so
 * a link without a condition would multiply it by a whole table.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/makefuncs.h"

#include "derive/tables/tree.h"

static bool
connects(Node *condition, const List *joined, const List *next)
{
	List *needed = list_difference_int(repl_expression_columns(condition), joined);

	return needed != NIL && list_length(needed) < list_length(repl_expression_columns(condition)) &&
		   list_difference_int(needed, next) == NIL;
}

static Operator *
choose_next(const Operator *joined, const List *operators, const List *conditions)
{
	List *columns = repl_operator_columns(joined);

	foreach_item (Operator, op, operators)
	{
		List *next = repl_operator_columns(op);

		CHECK_FOR_INTERRUPTS();
		foreach_item (Node, condition, conditions)
			if (connects(condition, columns, next))
				return op;
	}
	return linitial(operators);
}

/* Removes from the list the conditions that the operator has all the columns for. */
static Node *
take_conditions(const Operator *op, List **conditions)
{
	List *columns = repl_operator_columns(op);
	List *taken = NIL;

	foreach_item (Node, condition, *conditions)
		if (list_difference_int(repl_expression_columns(condition), columns) == NIL)
			taken = lappend(taken, condition);
	*conditions = list_difference_ptr(*conditions, taken);
	return (Node *) make_ands_explicit(taken);
}

Operator *
repl_joins_arrange(Tree *tree, List *operators, List **conditions)
{
	if (operators == NIL)
		return repl_tree_add_operator(tree, OPERATOR_ONE_ROW, NIL);

	Operator *joined = linitial(operators);

	for (List *rest = list_delete_first(operators); rest != NIL;)
	{
		Operator *next = choose_next(joined, rest, *conditions);

		rest = list_delete_ptr(rest, next);
		joined = repl_tree_add_operator(tree, OPERATOR_JOIN, list_make2(joined, next));
		joined->condition = take_conditions(joined, conditions);
	}
	return joined;
}
