/*
 * aggregates.c
 *	  Decides what a group must remember so that its aggregates can follow signed rows.
 *
 * Counts and exact sums add up.  A minimum or maximum is kept with the number of rows that have it,
 * and is in doubt when that falls to zero.  Every other aggregate is in doubt after any change, as
 * are sums of floats, in which a removal would leave its rounding error behind.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_aggregate.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "derive/tables/tree.h"

typedef struct Builder
{
	Tree *tree;
	Grouping *grouping;
	const char *filter; /* SQL, like all text here */
} Builder;

static char *
add_measure_as(const Builder *builder, int column, char *partial, char *merged)
{
	Measure *measure = palloc(sizeof(Measure));

	*measure = (Measure){column, partial, partial, merged};
	builder->grouping->measures = lappend(builder->grouping->measures, measure);
	return psprintf("c%d", column);
}

/* Only its number matters: no expression reads such a column. */
static int
new_column(const Builder *builder)
{
	return repl_tree_add_column(builder->tree, NULL, makeBoolConst(true, false))->varattno;
}

static void
add_doubt(const Builder *builder, char *doubt)
{
	builder->grouping->doubts = lappend(builder->grouping->doubts, doubt);
}

/* Measures that are computed alike are kept once. */
static char *
find_measure(const Builder *builder, const char *partial)
{
	foreach_item (Measure, measure, builder->grouping->measures)
		if (strcmp(measure->partial, partial) == 0)
			return psprintf("c%d", measure->column);
	return NULL;
}

static char *
add_total(const Builder *builder, char *partial, const char *type)
{
	char *known = find_measure(builder, partial);

	if (known != NULL)
		return known;

	int column = new_column(builder);

	return add_measure_as(builder, column, partial, psprintf("sum(c%d)::%s", column, type));
}

static char *
add_count(const Builder *builder, Expr *argument)
{
	const char *counts = "true";

	if (argument != NULL)
	{
		NullTest *test = makeNode(NullTest);

		test->arg = argument;
		test->nulltesttype = IS_NOT_NULL;
		test->location = -1;
		counts = repl_tree_embed(builder->tree, (Node *) test);
	}
	return add_total(
		builder, psprintf("coalesce(sum(n) FILTER (WHERE %s AND %s), 0)", builder->filter, counts),
		"int8");
}

/* "direction" is 1 for the greatest value, -1 for the least, and 0 among equal ones. */
static char *
add_extreme(const Builder *builder, int column, const char *value, int direction)
{
	int ties = new_column(builder);

	add_doubt(builder, psprintf("c%d <= 0", ties));
	char *partial =
		psprintf("(%s, n::int8, %d) FILTER (WHERE %s)", value, direction, builder->filter);
	char *merged = psprintf("(c%d, c%d, %d)", column, ties, direction);

	add_measure_as(builder, ties, psprintf("replication.ties%s", partial),
				   psprintf("replication.ties%s", merged));
	return add_measure_as(builder, column, psprintf("replication.extreme%s", partial),
						  psprintf("replication.extreme%s", merged));
}

static bool
has_fixed_scale(const Node *value)
{
	return exprType(value) == NUMERICOID && exprTypmod(value) >= 0;
}

/* A sum shows as many decimals as the longest of its terms, and no term undoes NaN or infinity. */
static char *
settle_numeric(const Builder *builder, char *sum, Expr *argument, const char *value)
{
	add_doubt(builder, psprintf("%s IS NOT NULL AND scale(%s) IS NULL", sum, sum));
	if (has_fixed_scale((Node *) argument))
		return sum;
	return psprintf("round(%s, coalesce(%s, 0))", sum,
					add_extreme(builder, new_column(builder), psprintf("scale(%s)", value), 1));
}

static char *
add_sum(const Builder *builder, Expr *argument, Oid type, bool is_average)
{
	const char *total_type = type == INTERVALOID ? "interval" : "numeric";
	const char *term_type = type == INT2OID || type == INT4OID ? "int8" : total_type;
	char *value = psprintf("%s::%s", repl_tree_embed(builder->tree, (Node *) argument), term_type);
	char *count = add_count(builder, argument);
	char *sum = add_total(builder,
						  psprintf("sum(CASE WHEN n > 0 THEN %s ELSE -%s END) FILTER (WHERE %s)",
								   value, value, builder->filter),
						  total_type);

	if (type == NUMERICOID)
		sum = settle_numeric(builder, sum, argument, value);
	if (is_average)
		sum = psprintf("%s / %s::%s", sum, count, type == INTERVALOID ? "float8" : "numeric");
	else
		sum = psprintf("%s::%s", sum, term_type);
	return psprintf("CASE WHEN %s > 0 THEN %s END", count, sum);
}

static char *
add_other(const Builder *builder, Aggref *aggregate)
{
	Const *unknown = makeNullConst(aggregate->aggtype, -1, aggregate->aggcollid);
	char *null = repl_tree_embed(builder->tree, (Node *) unknown);
	char *result = add_measure_as(builder, new_column(builder), null, null);

	((Measure *) llast(builder->grouping->measures))->whole =
		repl_tree_embed(builder->tree, (Node *) aggregate);
	add_doubt(builder, "true");
	builder->grouping->rereads = true;
	return result;
}

/* 1 if the aggregate picks the greatest value in its type's usual order, -1 the least; else 0. */
static int
direction_of(const Aggref *aggregate)
{
	Oid order = GetSysCacheOid1(AGGFNOID, Anum_pg_aggregate_aggsortop,
								ObjectIdGetDatum(aggregate->aggfnoid));

	if (!OidIsValid(order) || list_length(aggregate->args) != 1 ||
		exprType((Node *) linitial_node(TargetEntry, aggregate->args)->expr) != aggregate->aggtype)
		return 0;

	TypeCacheEntry *type =
		lookup_type_cache(aggregate->aggtype, TYPECACHE_LT_OPR | TYPECACHE_GT_OPR);

	return order == type->gt_opr ? 1 : order == type->lt_opr ? -1 : 0;
}

static char *
add_aggregate(const Builder *builder, Aggref *aggregate)
{
	Expr *argument =
		aggregate->args == NIL ? NULL : linitial_node(TargetEntry, aggregate->args)->expr;
	int direction = direction_of(aggregate);

	builder->grouping->rereads |= direction != 0;
	if (direction != 0)
		return add_extreme(builder, new_column(builder),
						   repl_tree_embed(builder->tree, (Node *) argument), direction);

	switch (aggregate->aggdistinct == NIL ? aggregate->aggfnoid : InvalidOid)
	{
		case F_COUNT_:
		case F_COUNT_ANY:
			return add_count(builder, argument);
		case F_SUM_INT2:
		case F_SUM_INT4:
		case F_SUM_INT8:
		case F_SUM_NUMERIC:
		case F_SUM_INTERVAL:
			return add_sum(builder, argument, linitial_oid(aggregate->aggargtypes), false);
		case F_AVG_INT2:
		case F_AVG_INT4:
		case F_AVG_INT8:
		case F_AVG_NUMERIC:
		case F_AVG_INTERVAL:
			return add_sum(builder, argument, linitial_oid(aggregate->aggargtypes), true);
		default:
			return add_other(builder, aggregate);
	}
}

Var *
repl_group_add_aggregate(Tree *tree, Operator *group, Aggref *aggregate)
{
	Builder builder = {tree, group->grouping, repl_tree_embed(tree, (Node *) aggregate->aggfilter)};

	group->grouping->results =
		lappend(group->grouping->results, add_aggregate(&builder, aggregate));
	return repl_tree_add_column(tree, group, (Node *) aggregate);
}

/* Can two values be equal and yet look different, like 1.0 and 1.00? */
static bool
has_spellings(const Node *key)
{
	Oid type = getBaseType(exprType(key));

	if (type == TEXTOID || type == VARCHAROID)
		return !OidIsValid(exprCollation(key)) ||
			   !get_collation_isdeterministic(exprCollation(key));
	return !has_fixed_scale(key) && type != UUIDOID &&
		   (!get_typbyval(type) || type == FLOAT4OID || type == FLOAT8OID);
}

/* A group shows its key as one of its rows spells it, for as long as it has such a row. */
static void
add_key(const Builder *builder, Operator *group, Node *key)
{
	int column = repl_tree_add_column(builder->tree, group, key)->varattno;
	char *name = psprintf("c%d", column);

	if (!OidIsValid(lookup_type_cache(exprType(key), TYPECACHE_EQ_OPR)->eq_opr))
		repl_tree_refuse(psprintf("selects a column of type %s beside its aggregates",
								  format_type_be(exprType(key))));
	if (has_spellings(key))
		add_extreme(builder, column, name, 0);
	else
		add_measure_as(builder, column, name, name);
	builder->grouping->keys = lappend_int(builder->grouping->keys, column);
	builder->grouping->results = lappend(builder->grouping->results, name);
}

Operator *
repl_group_create(Tree *tree, Operator *child, Node *condition, List *keys)
{
	Operator *group = repl_tree_add_operator(tree, OPERATOR_GROUP, list_make1(child));
	Builder builder = {tree, palloc0(sizeof(Grouping)), "true"};

	group->grouping = builder.grouping;
	group->condition = condition;
	group->expressions = keys;
	group->grouping->rows = add_count(&builder, NULL);
	foreach_item (Node, key, keys)
		add_key(&builder, group, key);
	tree->groups = lappend(tree->groups, group);
	return group;
}
