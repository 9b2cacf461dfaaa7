/*
 * groups.c
 *	  Writes the SQL for the state of groups, and merges signed rows into it.
 *
 * A merge yields each group's old state with the sign -1, and its new one with 1.  A new state that
 * is in doubt has the sign 0 instead, until the group's rows have been aggregated again.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "derive/tables/derivation.h"

#define MEASURE(field) offsetof(Measure, field)

typedef struct Doubts
{
	bool with_null_key;
	bool without;
} Doubts;

List *
repl_group_key_positions(const Operator *group)
{
	List *positions = NIL;

	foreach_item (Measure, measure, group->grouping->measures)
		if (list_member_int(group->grouping->keys, measure->column))
			positions = lappend_int(positions, measure_index);
	return positions;
}

/* CASE strips a domain, which might refuse an outer join's nulls when the state is restored. */
static char *
key_sql(Tree *tree, Node *key)
{
	char *value = repl_tree_embed(tree, key);

	return get_typtype(exprType(key)) == TYPTYPE_DOMAIN
			   ? psprintf("CASE WHEN true THEN %s END", value)
			   : value;
}

/* The rows of "source" that are grouped, with their keys. */
static char *
keyed_sql(Tree *tree, const Operator *group, const char *source)
{
	StringInfoData sql;

	initStringInfo(&sql);
	appendStringInfoString(&sql, "SELECT *");
	foreach_item (Node, key, group->expressions)
		appendStringInfo(&sql, ", %s AS c%d", key_sql(tree, key),
						 list_nth_int(group->grouping->keys, key_index));
	appendStringInfo(&sql, " FROM (%s) s WHERE %s", source,
					 repl_tree_embed(tree, group->condition));
	return sql.data;
}

/* "field" chooses among the ways in which a Measure is aggregated. */
static char *
aggregate_sql(const Operator *group, size_t field, const char *source)
{
	const List *keys = group->grouping->keys;
	StringInfoData sql;

	initStringInfo(&sql);
	appendStringInfoString(&sql, "SELECT 1 AS n");
	foreach_item (Measure, measure, group->grouping->measures)
		appendStringInfo(&sql, ", %s AS c%d", *(char **) ((char *) measure + field),
						 measure->column);
	appendStringInfo(&sql, " FROM (%s) s", source);
	if (keys != NIL)
		appendStringInfo(&sql, " GROUP BY %s", repl_columns_sql(keys, "s.c") + strlen(", "));
	return sql.data;
}

static char *
current_rows_sql(Tree *tree, const Operator *group)
{
	return keyed_sql(tree, group, repl_current_sql(tree, repl_child(group, 0)));
}

char *
repl_group_state_sql(Tree *tree, const Operator *group)
{
	return aggregate_sql(group, MEASURE(whole), current_rows_sql(tree, group));
}

char *
repl_group_result_sql(const Operator *group, const char *source)
{
	StringInfoData sql;

	initStringInfo(&sql);
	appendStringInfoString(&sql, "SELECT n");
	foreach_item (char, result, group->grouping->results)
		appendStringInfo(&sql, ", %s AS c%d", result, list_nth_int(group->columns, result_index));
	appendStringInfo(&sql, " FROM %s", source);
	return sql.data;
}

/* Are the rows x and y of one group?  Records compare as GROUP BY does, nulls included. */
static char *
same_group_sql(const Operator *group)
{
	const Store *state = group->grouping->state;
	const List *keys = group->grouping->keys;

	return psprintf("%s = %s AND ROW(0%s)::record = ROW(0%s)::record",
					repl_store_hash(state, "x.", state->names),
					repl_store_hash(state, "y.", state->names), repl_columns_sql(keys, "x.c"),
					repl_columns_sql(keys, "y.c"));
}

/* The same for keys without nulls, in a form that indexes on the inputs can serve. */
static char *
equal_keys_sql(const Operator *group)
{
	StringInfoData sql;

	initStringInfo(&sql);
	appendStringInfoString(&sql, "true");
	foreach_item (Node, key, group->expressions)
	{
		int column = list_nth_int(group->grouping->keys, key_index);
		Oid type = exprType(key);

		appendStringInfoString(&sql, " AND ");
		generate_operator_clause(&sql, psprintf("x.c%d", column), type,
								 lookup_type_cache(type, TYPECACHE_EQ_OPR)->eq_opr,
								 psprintf("y.c%d", column), type);
	}
	return sql.data;
}

static char *
merge_sql(const Operator *group, const Rows *partial)
{
	const Grouping *grouping = group->grouping;
	char *merged = aggregate_sql(group, MEASURE(merged),
								 psprintf("TABLE former UNION ALL TABLE %s", partial->name));
	char *columns = repl_text_join(grouping->state->names, ", ", false);

	return psprintf(
		"WITH former AS MATERIALIZED (SELECT -1 AS n, x.* FROM %s y, LATERAL"
		" (SELECT * FROM ONLY %s x WHERE %s LIMIT 1) x)"
		" TABLE former UNION ALL"
		" SELECT CASE WHEN %s THEN 0 ELSE 1 END, %s FROM (%s) s WHERE %s",
		partial->name, grouping->state->name, same_group_sql(group),
		grouping->doubts == NIL ? "false" : repl_text_join(grouping->doubts, " OR ", false),
		columns, merged, grouping->keys == NIL ? "true" : psprintf("%s > 0", grouping->rows));
}

static Doubts
find_doubts(const Operator *group, const Rows *states)
{
	TupleTableSlot *slot = MakeSingleTupleTableSlot(states->descriptor, &TTSOpsMinimalTuple);
	List *keys = repl_group_key_positions(group);
	Doubts doubts = {0};

	while (tuplestore_gettupleslot(states->store, true, false, slot))
	{
		bool has_null = false;

		slot_getallattrs(slot);
		if (DatumGetInt32(slot->tts_values[0]) != 0)
			continue;
		for (int i = 0; i < list_length(keys); i++)
			has_null |= slot->tts_isnull[1 + list_nth_int(keys, i)];
		doubts.with_null_key |= has_null;
		doubts.without |= !has_null;
	}
	ExecDropSingleTupleTableSlot(slot);
	return doubts;
}

static char *
again_sql(Tree *tree, const Operator *group, const Rows *states, const char *match)
{
	char *rows =
		psprintf("SELECT * FROM (%s) x WHERE EXISTS (SELECT FROM %s y WHERE y.n = 0 AND %s)",
				 current_rows_sql(tree, group), states->name, match);

	return aggregate_sql(group, MEASURE(whole), rows);
}

static Rows *
resolve_doubts(Pass *pass, const Operator *group, Rows *states)
{
	Doubts doubts = find_doubts(group, states);

	if (!doubts.with_null_key && !doubts.without)
		return states;

	char *match = doubts.with_null_key ? same_group_sql(group) : equal_keys_sql(group);

	return repl_pass_select(pass, STEP_QUERY, psprintf("certain_%d", group->number),
							psprintf("SELECT * FROM %s WHERE n <> 0 UNION ALL %s", states->name,
									 again_sql(pass->tree, group, states, match)));
}

Rows *
repl_group_follow(Pass *pass, const Operator *group, const char *delta)
{
	Rows *partial = repl_pass_select(
		pass, STEP_DELTA, psprintf("partial_%d", group->number),
		aggregate_sql(group, MEASURE(partial), keyed_sql(pass->tree, group, delta)));

	if (partial == NULL || repl_rows_count(partial) == 0)
		return NULL;

	Rows *merged = repl_pass_select(pass, STEP_LOOKUP, psprintf("merged_%d", group->number),
									merge_sql(group, partial));
	Rows *states = resolve_doubts(pass, group, merged);

	repl_apply_changes(pass, group->grouping->state, states);
	return states;
}
