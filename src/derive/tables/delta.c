/*
 * delta.c
 *	  Writes the SQL for an operator's rows, and for how a pass's changes alter them.
 *
 * Only the new state of the inputs can be read.  With L and R as they are now, and dL and dR their
 * signed changes, a join changes by
 *
 *	  dL * R  +  L * dR  -  dL * dR
 *
 * in which every term starts from changed rows.  An outer join also changes by the rows that have
 * lost their last match or gained their first.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "derive/tables/derivation.h"

#define UNION_ALL " UNION ALL "

static char *
columns_of(const Operator *op)
{
	return repl_columns_sql(repl_operator_columns(op), "c");
}

/* From the table itself, or from "changes". */
static char *
table_sql(const Tree *tree, const Operator *op, const Rows *changes)
{
	Oid table = ((InputTable *) list_nth(tree->inputs, op->input))->relation;
	StringInfoData sql;

	initStringInfo(&sql);
	appendStringInfoString(&sql, changes != NULL ? "SELECT n" : "SELECT 1 AS n");
	for (int i = 0; i < list_length(op->columns); i++)
	{
		AttrNumber attribute = (AttrNumber) list_nth_int(op->attributes, i);
		const char *value = attribute == InvalidAttrNumber ? "true"
							: changes != NULL
								? psprintf("a%d", attribute)
								: quote_identifier(get_attname(table, attribute, false));

		appendStringInfo(&sql, ", %s AS c%d", value, list_nth_int(op->columns, i));
	}
	if (changes != NULL)
		appendStringInfo(&sql, " FROM %s", changes->name);
	else
		appendStringInfo(&sql, " FROM %s%s",
						 get_rel_relkind(table) == RELKIND_RELATION ? "ONLY " : "",
						 repl_relation_name(table));
	return sql.data;
}

static char *
select_sql(Tree *tree, const Operator *op, const char *source)
{
	StringInfoData sql;

	initStringInfo(&sql);
	appendStringInfoString(&sql, "SELECT n");
	foreach_item (Node, expression, op->expressions)
		appendStringInfo(&sql, ", %s AS c%d", repl_tree_embed(tree, expression),
						 list_nth_int(op->columns, expression_index));
	appendStringInfo(&sql, " FROM (%s) s WHERE %s", source, repl_tree_embed(tree, op->condition));
	return sql.data;
}

/* The two sources are called x and y, in either order. */
static char *
join_sql(Tree *tree, const Operator *op, const char *sign, const char *x, const char *kind,
		 const char *y)
{
	return psprintf("SELECT %s AS n%s FROM (%s) x %s JOIN (%s) y ON %s", sign, columns_of(op), x,
					kind, y, repl_tree_embed(tree, op->condition));
}

static char *
union_sql(const Operator *op, const List *branches)
{
	if (branches == NIL)
		return NULL;
	return psprintf("SELECT * FROM (%s) u (n%s)", repl_text_join(branches, UNION_ALL, false),
					columns_of(op));
}

static const char *
join_kind(const Operator *op)
{
	if (op->keeps[0])
		return op->keeps[1] ? "FULL" : "LEFT";
	return op->keeps[1] ? "RIGHT" : "INNER";
}

char *
repl_current_sql(Tree *tree, const Operator *op)
{
	List *sources = NIL;

	check_stack_depth();
	if (op->kind == OPERATOR_GROUP)
		return repl_group_result_sql(
			op, psprintf("(SELECT 1 AS n, * FROM ONLY %s) s", op->grouping->state->name));
	foreach_item (Operator, child, op->children)
		sources = lappend(sources, repl_current_sql(tree, child));
	switch (op->kind)
	{
		case OPERATOR_TABLE:
			return table_sql(tree, op, NULL);
		case OPERATOR_SELECT:
			return select_sql(tree, op, linitial(sources));
		case OPERATOR_JOIN:
			return join_sql(tree, op, "1", linitial(sources), join_kind(op), lsecond(sources));
		case OPERATOR_UNION:
			return union_sql(op, sources);
		default:
			return "SELECT 1 AS n";
	}
}

char *
repl_result_sql(const Derivation *derivation)
{
	if (derivation->tree != NULL)
		return repl_current_sql(derivation->tree, derivation->tree->root);
	return psprintf("SELECT 1, * FROM %s", repl_relation_name(derivation->table.definition));
}

/* One side of a join. */
typedef struct Side
{
	const Operator *op;
	bool is_kept;
	char *current;
	char *delta; /* NULL if it has not changed */
} Side;

/* Tells apart rows that differ in any of the columns, whatever their types. */
static char *
identity_sql(const List *columns)
{
	char *row = psprintf("ROW(0%s)", repl_columns_sql(columns, "c"));

	return psprintf("replication.row_hash(%s), %s::text COLLATE \"C\"", row, row);
}

/*
 * The old rows of "kept" that meet a changed row of "other", each once, with "gain": by how many
 * their matches have grown.  Rows that look alike to the condition meet the same changed rows, so
 * the sum over all their pairs is the gain times their number.
 */
static char *
gains_sql(Tree *tree, const Operator *op, const Side *kept, const Side *other)
{
	char *numbered = psprintf("SELECT row_number() OVER () AS id, * FROM (%s) s", other->delta);
	char *columns = columns_of(kept->op);
	char *condition = repl_tree_embed(tree, op->condition);
	char *identity = identity_sql(list_intersection_int(repl_expression_columns(op->condition),
														repl_operator_columns(kept->op)));
	char *pairs = psprintf("SELECT x.n, y.n AS other, id%s FROM (%s) x JOIN (%s) y ON %s", columns,
						   kept->current, numbered, condition);

	if (kept->delta != NULL)
		pairs = psprintf("%s" UNION_ALL "SELECT -x.n, y.n, id%s FROM (%s) x JOIN (%s) y ON %s",
						 pairs, columns, kept->delta, numbered, condition);
	return psprintf(
		"SELECT * FROM (SELECT n, rank() OVER (PARTITION BY %s ORDER BY id) AS place,"
		" sum(other) OVER (PARTITION BY %s) / count(*) OVER (PARTITION BY %s, id) AS gain%s"
		" FROM (%s) p) p WHERE place = 1 AND gain <> 0",
		identity, identity, identity, columns, pairs);
}

/* A row is unmatched now if it has no matches, and was so before if it has just those it gained. */
static char *
unmatched_sql(Pass *pass, const Operator *op, const Side *kept, const Side *other)
{
	Rows *gains = repl_pass_select(pass, STEP_DELTA, psprintf("gains_%d", kept->op->number),
								   gains_sql(pass->tree, op, kept, other));

	if (gains == NULL || repl_rows_count(gains) == 0)
		return NULL;
	return psprintf(
		"SELECT CASE WHEN matches = 0 THEN x.n ELSE -x.n END AS n%s FROM %s x CROSS JOIN LATERAL"
		" (SELECT count(*) AS matches FROM (SELECT FROM (%s) y WHERE %s LIMIT greatest(gain, 0) + 1) y) m"
		" LEFT JOIN (%s) y ON false WHERE matches = 0 OR matches = gain",
		columns_of(op), gains->name, other->current, repl_tree_embed(pass->tree, op->condition),
		other->delta);
}

/* Computes a side's changes once for several uses, and so that the planner knows their number. */
static void
hold_delta(Pass *pass, Side *side)
{
	if (side->delta == NULL || side->op->kind == OPERATOR_TABLE)
		return;

	Rows *rows =
		repl_pass_select(pass, STEP_DELTA, psprintf("delta_%d", side->op->number), side->delta);

	side->delta =
		rows == NULL || repl_rows_count(rows) == 0 ? NULL : psprintf("TABLE %s", rows->name);
}

static List *
add_terms(Pass *pass, const Operator *op, List *terms, const Side *changed, const Side *other)
{
	if (changed->delta == NULL)
		return terms;
	terms = lappend(terms, join_sql(pass->tree, op, "x.n", changed->delta,
									changed->is_kept ? "LEFT" : "INNER", other->current));

	char *unmatched = other->is_kept ? unmatched_sql(pass, op, other, changed) : NULL;

	return unmatched != NULL ? lappend(terms, unmatched) : terms;
}

static char *
join_delta(Pass *pass, const Operator *op)
{
	Side left = {repl_child(op, 0), op->keeps[0], .delta = repl_delta_sql(pass, repl_child(op, 0))};
	Side right = {repl_child(op, 1), op->keeps[1],
				  .delta = repl_delta_sql(pass, repl_child(op, 1))};

	if (left.delta == NULL && right.delta == NULL)
		return NULL;
	if (right.delta != NULL && (left.delta != NULL || left.is_kept))
		hold_delta(pass, &right);
	if (left.delta != NULL && (right.delta != NULL || right.is_kept))
		hold_delta(pass, &left);
	left.current = repl_current_sql(pass->tree, left.op);
	right.current = repl_current_sql(pass->tree, right.op);

	List *terms = add_terms(pass, op, add_terms(pass, op, NIL, &left, &right), &right, &left);

	if (left.delta != NULL && right.delta != NULL)
		terms = lappend(terms,
						join_sql(pass->tree, op, "-x.n * y.n", left.delta, "INNER", right.delta));
	return union_sql(op, terms);
}

static char *
group_delta(Pass *pass, const Operator *op, const char *below)
{
	Rows *states = repl_group_follow(pass, op, below);

	return states == NULL ? NULL : repl_group_result_sql(op, states->name);
}

char *
repl_delta_sql(Pass *pass, const Operator *op)
{
	List *deltas = NIL;

	check_stack_depth();
	if (op->kind == OPERATOR_TABLE)
		return pass->changes[op->input] == NULL
				   ? NULL
				   : table_sql(pass->tree, op, pass->changes[op->input]);
	if (op->kind == OPERATOR_JOIN)
		return join_delta(pass, op);
	foreach_item (Operator, child, op->children)
	{
		char *delta = repl_delta_sql(pass, child);

		if (delta != NULL)
			deltas = lappend(deltas, delta);
	}
	if (deltas == NIL || op->kind == OPERATOR_UNION)
		return union_sql(op, deltas);
	return op->kind == OPERATOR_GROUP ? group_delta(pass, op, linitial(deltas))
									  : select_sql(pass->tree, op, linitial(deltas));
}
