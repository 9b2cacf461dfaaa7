/*
 * breakdown.c
 *	  Takes a window's query apart at its aggregates.
 *
 * What lies below them (FROM, WHERE, the keys and the arguments) is computed as events arrive, so
 * a joined table counts as it was then.  What lies above them is computed in each round.  If all
 * aggregates can be merged, the state holds partial sums; otherwise the columns that they read.
 */
#include "postgres.h"

#include "catalog/pg_aggregate.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parsetree.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"

#include "compat.h"
#include "derive/streams/recipe.h"

/* window_start and window_end. */
#define BOUNDS 2

/* Turns expressions over the query's tables into expressions over MEMBERS_NAME. */
typedef struct Lifting
{
	List *keys;
	bool merges;
	List *values; /* the Aggrefs if it merges, else the Vars in them */
	bool has_met_unmergeable;
	int depth; /* of subqueries */
	bool is_in_aggregate;
} Lifting;

/* The aggregates that are merged by applying them to their own results. */
static const char *const self_merging[] = {"sum",	"min",	   "max",	 "bool_and", "bool_or",
										   "every", "bit_and", "bit_or", "bit_xor"};

static void
refuse(const char *what, const char *remedy)
{
	ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("the query of a window cannot have %s", what), errhint("%s", remedy));
}

static void
check_clauses(const Query *query)
{
	const char *afterwards = "Do that in a query or a derived table that reads the window's table.";

	if (query->hasWindowFuncs)
		refuse("window functions", afterwards);
	if (query->distinctClause != NIL)
		refuse("DISTINCT", afterwards);
	if (query->limitCount != NULL || query->limitOffset != NULL)
		refuse("LIMIT or OFFSET", afterwards);
	if (query->groupingSets != NIL)
		refuse("grouping sets", afterwards);
	if (!query->hasAggs && query->groupClause == NIL)
		ereport(ERROR, errcode(ERRCODE_GROUPING_ERROR),
				errmsg("the query of a window needs an aggregate or GROUP BY"),
				errhint("Write it for one window, such as SELECT store, count(*) FROM sales GROUP "
						"BY store."));
}

/* Events come a few at a time, so a join must not depend on which others there are. */
static bool
keeps_table(const Node *from, int index)
{
	if (IsA(from, RangeTblRef))
		return ((const RangeTblRef *) from)->rtindex == index;

	const JoinExpr *join = (const JoinExpr *) from;

	return ((join->jointype == JOIN_INNER || join->jointype == JOIN_LEFT) &&
			keeps_table(join->larg, index)) ||
		   ((join->jointype == JOIN_INNER || join->jointype == JOIN_RIGHT) &&
			keeps_table(join->rarg, index));
}

static bool
names_again(Node *node, const RangeTblEntry *stream)
{
	if (node == NULL)
		return false;
	if (IsA(node, RangeTblEntry))
		return node != (const Node *) stream && ((RangeTblEntry *) node)->relid == stream->relid;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, names_again, (void *) stream,
								 QTW_EXAMINE_RTES_BEFORE);
	return expression_tree_walker(node, names_again, (void *) stream);
}

static int
find_stream(const Query *query, Oid stream)
{
	List *tables = repl_definition_tables(query);
	int found = 0;

	for (int i = 0; i < list_length(tables); i++)
	{
		const RangeTblEntry *entry = rt_fetch(list_nth_int(tables, i), query->rtable);

		if (entry->relid != stream)
			continue;
		if (found != 0)
			refuse("its stream twice in FROM",
				   "To relate events to each other, use create_pattern.");
		if (entry->tablesample != NULL)
			refuse("TABLESAMPLE on its stream", "Use a condition in WHERE.");
		found = list_nth_int(tables, i);
	}
	if (found != 0 && names_again((Node *) query, rt_fetch(found, query->rtable)))
		refuse("its stream in a subquery",
			   "That would read the stored events, not the window's. If you mean to, read them "
			   "through a view.");
	foreach_item (Node, from, query->jointree->fromlist)
		if (keeps_table(from, found))
			return found;
	refuse("a row without an event", "Put the stream in FROM, on the kept side of any outer join.");
	return 0;
}

static int
place_of(List **nodes, Node *node)
{
	for (int i = 0; i < list_length(*nodes); i++)
		if (equal(list_nth(*nodes, i), node))
			return i;
	*nodes = lappend(*nodes, node);
	return list_length(*nodes) - 1;
}

static List *
find_keys(Recipe *recipe, const Query *query)
{
	List *keys = NIL;

	foreach_item (SortGroupClause, clause, query->groupClause)
	{
		TargetEntry *entry = get_sortgroupclause_tle(clause, query->targetList);

		if (entry->resjunk)
			refuse("a key that it does not select", "Add all of GROUP BY to the select list.");
		if (!clause->hashable || !OidIsValid(clause->sortop))
			refuse(psprintf("a key of type %s", format_type_be(exprType((Node *) entry->expr))),
				   "Cast it to a type that can be sorted and hashed, such as text.");
		keys = lappend(keys, entry->expr);
		recipe->key_columns = lappend_int(recipe->key_columns, BOUNDS + entry->resno - 1);
	}
	return keys;
}

/*
 * Above the aggregates
 */

static bool
is_mergeable(const Aggref *aggregate)
{
	const char *name = get_func_name(aggregate->aggfnoid);

	if (get_func_namespace(aggregate->aggfnoid) != PG_CATALOG_NAMESPACE ||
		aggregate->aggdistinct != NIL || aggregate->aggorder != NIL || aggregate->agglevelsup > 0)
		return false;
	if (aggregate->args != NIL &&
		get_typtype(exprType((Node *) linitial_node(TargetEntry, aggregate->args)->expr)) ==
			TYPTYPE_PSEUDO)
		return false;
	for (size_t i = 0; i < lengthof(self_merging); i++)
		if (strcmp(name, self_merging[i]) == 0)
			return true;
	return strcmp(name, "count") == 0 || strcmp(name, "avg") == 0;
}

static Node *
member_column(const Lifting *lifting, int position, const Node *like)
{
	return (Node *) makeVar(1, (AttrNumber) (BOUNDS + position + 1), exprType(like),
							exprTypmod(like), exprCollation(like), lifting->depth);
}

static Node *lift(Node *node, Lifting *lifting);

static Node *
lift_aggregate(Aggref *aggregate, Lifting *lifting)
{
	Node *lifted;

	lifting->has_met_unmergeable |= !is_mergeable(aggregate);
	if (lifting->merges)
		return member_column(
			lifting, list_length(lifting->keys) + place_of(&lifting->values, (Node *) aggregate),
			(Node *) aggregate);
	lifting->is_in_aggregate = true;
	lifted = expression_tree_mutator((Node *) aggregate, lift, lifting);
	lifting->is_in_aggregate = false;
	return lifted;
}

static Node *
lift_column(Var *column, Lifting *lifting)
{
	Var *plain = copyObject(column);

	plain->varlevelsup = 0;
	if (list_member(lifting->keys, plain))
		return member_column(lifting, place_of(&lifting->keys, (Node *) plain), (Node *) plain);
	if (!lifting->is_in_aggregate)
		refuse("a column that is neither in GROUP BY nor in an aggregate", "Add it to GROUP BY.");
	if (plain->varattno == InvalidAttrNumber)
		refuse("a whole row in an aggregate", "Name the columns, as in jsonb_build_object().");
	return member_column(lifting,
						 list_length(lifting->keys) + place_of(&lifting->values, (Node *) plain),
						 (Node *) plain);
}

static Node *
lift(Node *node, Lifting *lifting)
{
	if (node == NULL)
		return NULL;
	if (IsA(node, Var) && (int) ((Var *) node)->varlevelsup == lifting->depth)
		return lift_column((Var *) node, lifting);
	if (lifting->depth == 0 && list_member(lifting->keys, node))
		return member_column(lifting, place_of(&lifting->keys, node), node);
	if (IsA(node, Aggref) && (int) ((Aggref *) node)->agglevelsup == lifting->depth)
		return lift_aggregate((Aggref *) node, lifting);
	if (IsA(node, GroupingFunc) && (int) ((GroupingFunc *) node)->agglevelsup == lifting->depth)
		refuse("GROUPING()", "Without grouping sets it is always 0.");
	if (!IsA(node, Query))
		return expression_tree_mutator(node, lift, lifting);

	lifting->depth++;
	node = (Node *) query_tree_mutator((Query *) node, lift, lifting, 0);
	lifting->depth--;
	return node;
}

static void
add_target(Query *query, Node *expression)
{
	AttrNumber number = (AttrNumber) (list_length(query->targetList) + 1);

	query->targetList = lappend(query->targetList, makeTargetEntry((Expr *) expression, number,
																   psprintf("c%d", number), false));
}

static void
group_by_column(Query *query, int position)
{
	SortGroupClause *clause = makeNode(SortGroupClause);

	clause->tleSortGroupRef = position + 1;
	list_nth_node(TargetEntry, query->targetList, position)->ressortgroupref = position + 1;
	query->groupClause = lappend(query->groupClause, clause);
}

static RangeTblEntry *
members_entry(const Lifting *lifting)
{
	List *columns = list_make2(makeString("window_start"), makeString("window_end"));

	for (int i = 1; i <= list_length(lifting->keys); i++)
		columns = lappend(columns, makeString(psprintf("k%d", i)));
	for (int i = 1; i <= list_length(lifting->values); i++)
		columns = lappend(columns, makeString(psprintf("v%d", i)));
	return repl_named_entry(MEMBERS_NAME, MEMBERS_NAME, columns);
}

/* If it merges, the members are one row for each group already. */
static Query *
lift_query(const Recipe *recipe, const Query *query, Lifting *lifting)
{
	Query *lifted = makeNode(Query);
	RangeTblRef *members = makeNode(RangeTblRef);

	for (int i = 1; i <= BOUNDS; i++)
		add_target(lifted,
				   (Node *) makeVar(1, (AttrNumber) i, recipe->time.type, -1, InvalidOid, 0));
	foreach_item (TargetEntry, entry, query->targetList)
		if (!entry->resjunk)
			add_target(lifted, lift((Node *) entry->expr, lifting));

	/* Last, so that adding a HAVING leaves the values in their order. */
	Node *condition = lift(query->havingQual, lifting);

	members->rtindex = 1;
	lifted->commandType = CMD_SELECT;
	lifted->cteList = query->cteList;
	lifted->hasRecursive = query->hasRecursive;
	lifted->rtable = list_make1(members_entry(lifting));
	lifted->jointree = makeFromExpr(list_make1(members), lifting->merges ? condition : NULL);
	if (lifting->merges)
		return lifted;

	lifted->havingQual = condition;
	for (int i = 0; i < BOUNDS; i++)
		group_by_column(lifted, i);
	for (int i = 0; i < recipe->nkeys; i++)
		group_by_column(lifted, list_nth_int(recipe->key_columns, i));
	return lifted;
}

/*
 * Below the aggregates
 */

/* All mergeable aggregates pass over nulls, so a null stands for a row that FILTER leaves out. */
static Node *
aggregate_input(const Aggref *aggregate)
{
	Expr *input = aggregate->aggstar ? (Expr *) makeBoolConst(true, false)
									 : linitial_node(TargetEntry, aggregate->args)->expr;

	if (aggregate->aggfilter == NULL)
		return (Node *) input;

	CaseExpr *choice = makeNode(CaseExpr);
	CaseWhen *when = makeNode(CaseWhen);

	when->expr = aggregate->aggfilter;
	when->result = input;
	choice->casetype = exprType((Node *) input);
	choice->args = list_make1(when);
	choice->defresult = (Expr *) makeNullConst(choice->casetype, -1, InvalidOid);
	return (Node *) choice;
}

/* Returns the expression that merges the new value. */
static char *
add_value(Breakdown *breakdown, const char *function, const char *input, const char *merger)
{
	char *merged = psprintf("pg_catalog.%s(v%d)", merger, ++breakdown->nvalues);

	breakdown->partial = psprintf("%s, pg_catalog.%s(%s)", breakdown->partial, function, input);
	breakdown->combine = psprintf("%s, %s", breakdown->combine, merged);
	breakdown->running =
		psprintf("%s, %s OVER w AS v%d", breakdown->running, merged, breakdown->nvalues);
	return merged;
}

static void
plan_merging(Breakdown *breakdown, const Aggref *aggregate, const char *input)
{
	const char *name = get_func_name(aggregate->aggfnoid);
	const char *type = format_type_with_typemod(aggregate->aggtype, -1);
	char *merged;

	if (strcmp(name, "avg") == 0)
	{
		const char *summand =
			aggregate->aggtype == FLOAT8OID ? psprintf("%s::float8", input) : input;
		const char *sum = add_value(breakdown, "sum", summand, "sum");

		merged = psprintf("%s::%s / NULLIF(%s, 0)::%s", sum, type,
						  add_value(breakdown, "count", input, "sum"),
						  aggregate->aggtype == NUMERICOID ? "numeric" : "float8");
	}
	else
		merged = add_value(breakdown, name, input, strcmp(name, "count") == 0 ? "sum" : name);
	breakdown->finish = psprintf("%s, (%s)::%s", breakdown->finish, merged, type);
}

/* A join's alias would hide the stream, and with it the event time. */
static void
unname_joins(const Query *query, Node *from)
{
	if (!IsA(from, JoinExpr))
		return;

	JoinExpr *join = (JoinExpr *) from;

	join->alias = rt_fetch(join->rtindex, query->rtable)->alias = NULL;
	unname_joins(query, join->larg);
	unname_joins(query, join->rarg);
}

/* Changes the query. */
static char *
select_inputs(const Recipe *recipe, Query *query, const Lifting *lifting, int stream_index)
{
	query->targetList = query->groupClause = query->sortClause = NIL;
	query->havingQual = NULL;
	foreach_item (Node, from, query->jointree->fromlist)
		unname_joins(query, from);
	add_target(query, (Node *) makeVar(stream_index, recipe->time.column, recipe->time.type, -1,
									   InvalidOid, 0));
	foreach_item (Node, key, lifting->keys)
		add_target(query, key);
	foreach_item (Node, value, lifting->values)
		add_target(query, lifting->merges ? aggregate_input((Aggref *) value) : value);
	return repl_definition_over_events(query, stream_index);
}

void
repl_window_break_down(Recipe *recipe, Query *query)
{
	Breakdown *breakdown = &recipe->breakdown;

	check_clauses(query);
	query->targetList = (List *) flatten_group_exprs(NULL, query, (Node *) query->targetList);
	query->havingQual = flatten_group_exprs(NULL, query, query->havingQual);

	int stream_index = find_stream(query, recipe->stream);
	Lifting lifting = {.keys = find_keys(recipe, query), .merges = true};

	recipe->nkeys = list_length(lifting.keys);

	Query *lifted = lift_query(recipe, query, &lifting);

	if (lifting.has_met_unmergeable)
	{
		lifting = (Lifting){.keys = lifting.keys};
		lifted = lift_query(recipe, query, &lifting);
		breakdown->nvalues = list_length(lifting.values);
	}
	else
		breakdown->partial = breakdown->combine = breakdown->running = breakdown->finish = "";
	for (int i = 0; lifting.merges && i < list_length(lifting.values); i++)
		plan_merging(breakdown, list_nth(lifting.values, i), psprintf("v%d", i + 1));
	breakdown->stream_index = stream_index;
	breakdown->stored = list_concat_copy(lifting.keys, lifting.values);
	breakdown->nfinished = list_length(lifting.values);
	recipe->ncolumns = list_length(lifted->targetList);
	breakdown->results = pg_get_querydef(lifted, false);
	breakdown->inputs = psprintf(
		"(%s) e (at%s%s)", select_inputs(recipe, query, &lifting, stream_index),
		repl_sql_numbered("k", recipe->nkeys), repl_sql_numbered("v", breakdown->nfinished));
}
