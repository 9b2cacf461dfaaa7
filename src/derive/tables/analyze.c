/*
 * analyze.c
 *	  Turns a parsed query into a tree of operators, or says why there is none.
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/catalog.h"
#include "catalog/pg_am.h"
#include "catalog/pg_inherits.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "parser/parsetree.h"
#include "rewrite/rewriteHandler.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "compat.h"
#include "derive/tables/level.h"

static Operator *build_query(Tree *tree, Query *query, Level *outer);
static Operator *build_from(Level *level, Node *from, List **conditions);

static Operator *
add_select(Tree *tree, Operator *child, List *expressions, List *conditions)
{
	Operator *select = repl_tree_add_operator(tree, OPERATOR_SELECT, list_make1(child));

	select->expressions = expressions;
	select->condition = (Node *) make_ands_explicit(conditions);
	foreach_item (Node, expression, expressions)
		repl_tree_add_column(tree, select, expression);
	return select;
}

static Operator *
add_constants(Level *level, List *expressions)
{
	return add_select(level->tree, repl_tree_add_operator(level->tree, OPERATOR_ONE_ROW, NIL),
					  (List *) repl_level_adopt(level, expressions), NIL);
}

static List *
column_references(const Tree *tree, const Operator *op)
{
	List *references = NIL;

	for (int i = 0; i < list_length(op->columns); i++)
		references = lappend(references, repl_tree_column(tree, list_nth_int(op->columns, i)));
	return references;
}

static Node *
conform(Node *value, const Var *column)
{
	value = coerce_to_common_type(NULL, value, column->vartype, "UNION");
	if (!OidIsValid(column->varcollid) || exprCollation(value) == column->varcollid)
		return value;

	CollateExpr *collated = makeNode(CollateExpr);

	collated->arg = (Expr *) value;
	collated->collOid = column->varcollid;
	collated->location = -1;
	return (Node *) collated;
}

/* Each branch gets the union's types, since its changes may be all that a statement reads. */
static Operator *
add_union(Tree *tree, List *branches, const List *types, const List *typmods,
		  const List *collations)
{
	Operator *op = repl_tree_add_operator(tree, OPERATOR_UNION, NIL);

	for (int i = 0; i < list_length(types); i++)
		repl_tree_add_column(tree, op,
							 (Node *) makeNullConst(list_nth_oid(types, i),
													list_nth_int(typmods, i),
													list_nth_oid(collations, i)));
	foreach_item (Operator, branch, branches)
	{
		List *own = column_references(tree, branch);
		List *values = NIL;

		foreach_item (Node, value, own)
			values = lappend(
				values,
				conform(value, repl_tree_column(tree, list_nth_int(op->columns, value_index))));
		op->children = lappend(op->children, add_select(tree, branch, values, NIL));
	}
	return op;
}

/*
 * FROM
 */

/* Another access method may well not: that of a stream without retention does not. */
static bool
keeps_rows(Oid table)
{
	Oid method = GetSysCacheOid1(RELOID, Anum_pg_class_relam, ObjectIdGetDatum(table));

	return !OidIsValid(method) || method == HEAP_TABLE_AM_OID;
}

static void
check_table(Oid table)
{
	char kind = get_rel_relkind(table);

	if ((kind != RELKIND_RELATION && kind != RELKIND_PARTITIONED_TABLE) ||
		IsCatalogRelationOid(table) || get_rel_persistence(table) != RELPERSISTENCE_PERMANENT ||
		get_rel_namespace(table) == repl_own_schema() || !keeps_rows(table))
		repl_tree_refuse(
			psprintf("reads \"%s\", which is not a local, logged table", get_rel_name(table)));
}

static void
check_family(Oid table, bool with_children)
{
	bool is_partitioned = get_rel_relkind(table) == RELKIND_PARTITIONED_TABLE;

	check_table(table);
	if (is_partitioned && !with_children)
		repl_tree_refuse(psprintf("reads ONLY the partitioned table \"%s\"", get_rel_name(table)));

	List *family = with_children ? find_all_inheritors(table, AccessShareLock, NULL) : NIL;

	if (!is_partitioned && list_length(family) > 1)
		repl_tree_refuse(
			psprintf("reads \"%s\", which has inheritance children", get_rel_name(table)));
	for (int i = 1; i < list_length(family); i++)
		check_table(list_nth_oid(family, i));
}

static int
find_input(Tree *tree, Oid relation)
{
	foreach_item (InputTable, input, tree->inputs)
		if (input->relation == relation)
			return input_index;

	InputTable *input = palloc0(sizeof(InputTable));

	input->relation = relation;
	tree->inputs = lappend(tree->inputs, input);
	return list_length(tree->inputs) - 1;
}

static Operator *
build_relation(Tree *tree, const RangeTblEntry *entry)
{
	Relation relation = relation_open(entry->relid, AccessShareLock);
	Query *view =
		relation->rd_rel->relkind == RELKIND_VIEW ? copyObject(get_view_query(relation)) : NULL;

	relation_close(relation, NoLock);
	if (view != NULL)
	{
		tree->views = list_append_unique_oid(tree->views, entry->relid);
		return build_query(tree, view, NULL);
	}
	if (entry->tablesample != NULL)
		repl_tree_refuse("has TABLESAMPLE");
	check_family(entry->relid, entry->inh);

	Operator *table = repl_tree_add_operator(tree, OPERATOR_TABLE, NIL);

	table->input = find_input(tree, entry->relid);
	return table;
}

static Operator *
build_with_query(Level *level, const RangeTblEntry *entry)
{
	for (Index up = 0; up < entry->ctelevelsup; up++)
		level = level->outer;
	foreach_item (CommonTableExpr, with, level->query->cteList)
		if (strcmp(with->ctename, entry->ctename) == 0 && !with->cterecursive)
			return build_query(level->tree, (Query *) with->ctequery, level);
	repl_tree_refuse("is recursive");
}

static Operator *
build_values(Level *level, const RangeTblEntry *entry)
{
	List *rows = NIL;

	if (entry->lateral)
		repl_tree_refuse("has a LATERAL reference");
	foreach_item (List, row, entry->values_lists)
		rows = lappend(rows, add_constants(level, row));
	return add_union(level->tree, rows, entry->coltypes, entry->coltypmods, entry->colcollations);
}

static Operator *
build_function(Level *level, const RangeTblEntry *entry)
{
	Node *call = linitial_node(RangeTblFunction, entry->functions)->funcexpr;

	if (contain_var_clause(call) || entry->funcordinality || list_length(entry->functions) > 1 ||
		type_is_rowtype(exprType(call)))
		repl_tree_refuse("has a function in FROM that takes columns or returns several");
	return add_constants(level, list_make1(call));
}

static Operator *
build_source(Level *level, int position)
{
	RangeTblEntry *entry = rt_fetch(position, level->query->rtable);

	switch (entry->rtekind)
	{
		case RTE_RELATION:
			return build_relation(level->tree, entry);
		case RTE_SUBQUERY:
			return build_query(level->tree, entry->subquery, level);
		case RTE_CTE:
			return build_with_query(level, entry);
		case RTE_VALUES:
			return build_values(level, entry);
		case RTE_FUNCTION:
			return build_function(level, entry);
		default:
			repl_tree_refuse("has a table function in FROM");
	}
}

static Operator *
build_outer_join(Level *level, const JoinExpr *join)
{
	List *none = NIL;
	Operator *left = build_from(level, join->larg, &none);
	Operator *right = build_from(level, join->rarg, &none);
	Operator *op = repl_tree_add_operator(level->tree, OPERATOR_JOIN, list_make2(left, right));

	op->condition = repl_level_adopt(level, join->quals);
	op->keeps[0] = join->jointype != JOIN_RIGHT;
	op->keeps[1] = join->jointype != JOIN_LEFT;
	return op;
}

static List *
conjuncts(Node *condition)
{
	List *parts = NIL;

	if (!is_andclause(condition))
		return condition == NULL ? NIL : list_make1(condition);
	foreach_item (Node, part, ((BoolExpr *) condition)->args)
		parts = list_concat(parts, conjuncts(part));
	return parts;
}

/* The operands of the inner joins in "from"; their conditions are added to the list. */
static List *
gather(Level *level, Node *from, List **conditions)
{
	JoinExpr *join = IsA(from, JoinExpr) ? (JoinExpr *) from : NULL;
	List *operands = NIL;

	check_stack_depth();
	if (IsA(from, RangeTblRef))
	{
		int position = ((RangeTblRef *) from)->rtindex;

		level->sources[position] = build_source(level, position);
		return list_make1(level->sources[position]);
	}
	if (join != NULL && join->jointype != JOIN_INNER)
		return list_make1(build_outer_join(level, join));

	List *parts = join != NULL ? list_make2(join->larg, join->rarg) : ((FromExpr *) from)->fromlist;
	Node *condition = join != NULL ? join->quals : ((FromExpr *) from)->quals;

	foreach_item (Node, part, parts)
		operands = list_concat(operands, gather(level, part, conditions));
	*conditions = list_concat(*conditions, conjuncts(repl_level_adopt(level, condition)));
	return operands;
}

/* Where there is nothing to join, the conditions are left in the list. */
static Operator *
build_from(Level *level, Node *from, List **conditions)
{
	List *operands = gather(level, from, conditions);

	return repl_joins_arrange(level->tree, operands, conditions);
}

/*
 * Whole queries
 */

static List *
result_expressions(Level *level)
{
	List *expressions = NIL;

	foreach_item (TargetEntry, target, level->query->targetList)
		if (!target->resjunk)
			expressions = lappend(expressions, repl_level_adopt(level, target->expr));
	return expressions;
}

static Operator *
add_distinct(Tree *tree, Operator *child)
{
	return repl_group_create(tree, child, NULL, column_references(tree, child));
}

static Operator *
build_set(Level *level, Node *node)
{
	if (IsA(node, RangeTblRef))
		return build_source(level, ((RangeTblRef *) node)->rtindex);

	SetOperationStmt *set = castNode(SetOperationStmt, node);

	check_stack_depth();
	if (set->op != SETOP_UNION)
		repl_tree_refuse("has INTERSECT or EXCEPT");
	if (set->colTypes == NIL)
		repl_tree_refuse("has a UNION without columns");

	Operator *left = build_set(level, set->larg);
	Operator *right = build_set(level, set->rarg);
	Operator *op = add_union(level->tree, list_make2(left, right), set->colTypes, set->colTypmods,
							 set->colCollations);

	return set->all ? op : add_distinct(level->tree, op);
}

static Operator *
build_grouped(Level *level, Operator *from, List *conditions)
{
	Query *query = level->query;
	List *results = result_expressions(level);
	List *having = conjuncts(repl_level_adopt(level, query->havingQual));
	List *keys = NIL;

	foreach_item (SortGroupClause, clause, query->groupClause)
		keys = list_append_unique(
			keys, repl_level_adopt(level, get_sortgroupclause_expr(clause, query->targetList)));
	if (expression_returns_set((Node *) keys))
		repl_tree_refuse("groups by a function that returns a set");
	keys = repl_level_complete_keys(keys, list_concat_copy(results, having));

	level->group =
		repl_group_create(level->tree, from, (Node *) make_ands_explicit(conditions), keys);
	results = repl_level_over_group(level, results);
	having = repl_level_over_group(level, having);
	return add_select(level->tree, level->group, results, having);
}

static void
check_clauses(const Query *query)
{
	const char *obstacle = query->hasWindowFuncs		? "a window function"
						   : query->hasSubLinks			? "a subquery in an expression"
						   : query->groupingSets != NIL ? "grouping sets"
						   : query->hasDistinctOn		? "DISTINCT ON"
						   : query->limitCount != NULL	? "LIMIT"
						   : query->limitOffset != NULL ? "OFFSET"
						   : query->rowMarks != NIL		? "FOR UPDATE or FOR SHARE"
														: NULL;

	if (obstacle != NULL)
		repl_tree_refuse(psprintf("has %s", obstacle));
}

static Operator *
build_query(Tree *tree, Query *query, Level *outer)
{
	Level level = {tree, query, outer,
				   .sources = palloc0((list_length(query->rtable) + 1) * sizeof(Operator *))};
	List *conditions = NIL;

	check_stack_depth();
	check_clauses(query);
	if (query->setOperations != NULL)
		return build_set(&level, query->setOperations);

	Operator *from = build_from(&level, (Node *) query->jointree, &conditions);
	Operator *result = query->hasAggs || query->groupClause != NIL || query->havingQual != NULL
						   ? build_grouped(&level, from, conditions)
						   : add_select(tree, from, result_expressions(&level), conditions);

	return query->distinctClause != NIL ? add_distinct(tree, result) : result;
}

Tree *
repl_tree_build(Query *query)
{
	Tree *tree = palloc0(sizeof(Tree));

	tree->root = build_query(tree, query, NULL);
	return tree;
}
