/*
 * pattern.c
 *	  The SQL of "A then B within a time" and "A not followed by B within a time".
 *
 * The definition gives the keys, the time, whether an event is an A, whether it is a B, and the
 * event as JSON.  The state has a row for each A and each B: v1 is true for a B, and v2 the event.
 * A fresh row is taken once the horizon has passed its last_at, which makes an A wait for its
 * deadline if the pattern is about absence.
 */
#include "postgres.h"

#include "derive/streams/recipe.h"

#define COLUMNS_AFTER_KEYS 4

static bool
is_about_absence(const Recipe *recipe)
{
	return recipe->output->kind == ITEM_NOT_FOLLOWED;
}

static char *
keys(const Recipe *recipe, const char *stem)
{
	return repl_sql_numbered(stem, recipe->nkeys);
}

static char *
within(const Recipe *recipe)
{
	return repl_sql_duration(recipe->output->span);
}

/* The results are the keys, first_time, second_time or deadline, first_event and second_event. */
static void
prepare(Recipe *recipe, Query *definition)
{
	List *tables = repl_definition_tables(definition);

	recipe->nkeys = list_length(definition->targetList) - COLUMNS_AFTER_KEYS;
	if (list_length(tables) != 1 || recipe->nkeys < 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
				errmsg("the view that defines a pattern has been replaced"),
				errhint("Call drop_pattern, and create the pattern again."));
	for (int i = 0; i < recipe->nkeys; i++)
		recipe->key_columns = lappend_int(recipe->key_columns, i);
	recipe->time_column = recipe->nkeys;
	recipe->order_column = recipe->nkeys + 2;
	recipe->ncolumns = recipe->nkeys + (is_about_absence(recipe) ? 3 : 4);
	recipe->events = repl_definition_over_events(definition, linitial_int(tables));
}

static char *
intake(const Recipe *recipe, const char *cutoff)
{
	const char *at_once = repl_sql_time(recipe->time, DT_NOBEGIN);
	const char *names = keys(recipe, "k");

	return psprintf(
		"SELECT true AS fresh, at AS first_at, CASE WHEN v1 THEN %s ELSE %s END AS last_at%s, v1, v2"
		" FROM (%s) e (%s%sat, is_first, is_second, v2),"
		" LATERAL (VALUES (false, is_first), (true, is_second)) r (v1, holds)"
		" WHERE holds AND at >= %s",
		at_once, is_about_absence(recipe) ? psprintf("at + %s", within(recipe)) : at_once, names,
		recipe->events, recipe->nkeys > 0 ? names + strlen(", ") : "",
		recipe->nkeys > 0 ? ", " : "", cutoff);
}

/* For FROM: the one B of the key of "outer" that comes first in this order. */
static char *
nearest_second(const Recipe *recipe, const char *outer, const char *condition, const char *order)
{
	return psprintf("LATERAL (SELECT s.* FROM %s s WHERE NOT s.fresh AND s.v1 AND %s AND %s"
					" ORDER BY %s LIMIT 1)",
					recipe->state,
					repl_sql_same_keys(keys(recipe, "s.k"), keys(recipe, psprintf("%s.k", outer))),
					condition, order);
}

/* The times of the new A's, and of those for which a new B is the next. */
static char *
scope_query(const Recipe *recipe)
{
	const char *reach = psprintf("t.first_at - %s", within(recipe));

	return psprintf(
		"SELECT first_at AS since, first_at AS until%s FROM replication_touched WHERE NOT v1"
		" UNION SELECT a.first_at, a.first_at%s FROM replication_touched t"
		" LEFT JOIN %s b ON true, %s a WHERE t.v1",
		keys(recipe, "k"), keys(recipe, "a.k"),
		nearest_second(recipe, "t", psprintf("s.first_at < t.first_at AND s.first_at >= %s", reach),
					   "s.first_at DESC"),
		repl_sql_lookup(recipe, "t",
						psprintf("NOT s.v1 AND s.first_at < t.first_at"
								 " AND s.first_at >= COALESCE(b.first_at, %s)",
								 reach)));
}

/*
 * The A's in scope that have a B, or those that have none.  The order is the index's alone: with a
 * tie-breaker, the planner would sort all B's within reach of each A.
 */
static char *
firsts_query(const Recipe *recipe)
{
	return psprintf("SELECT a.*, b.first_at AS second_at FROM " SCOPE_NAME " t, %s a"
					" LEFT JOIN %s b ON true WHERE b.first_at IS %s",
					repl_sql_lookup(recipe, "t", "NOT s.v1 AND s.first_at = t.since"),
					nearest_second(recipe, "a",
								   psprintf("s.first_at > a.first_at"
											" AND s.first_at <= a.first_at + %s",
											within(recipe)),
								   "s.first_at"),
					is_about_absence(recipe) ? "NULL" : "NOT NULL");
}

/* Of B's with equal times the least counts, which is looked up once for all the A's before them. */
static char *
results_query(const Recipe *recipe)
{
	const char *names = keys(recipe, "k");
	const char *leading = recipe->nkeys > 0 ? psprintf("%s, ", names + strlen(", ")) : "";

	if (is_about_absence(recipe))
		return psprintf("SELECT %sfirst_at, first_at + %s, v2 FROM (%s) a", leading, within(recipe),
						firsts_query(recipe));
	return psprintf(
		"SELECT %1$sfirst_at, second_at, v2,"
		" first_value(CASE WHEN place = 1 THEN (SELECT v2 FROM %2$s b) END)"
		" OVER (PARTITION BY second_at%3$s ORDER BY place)"
		" FROM (SELECT *, row_number() OVER (PARTITION BY second_at%3$s) AS place FROM (%4$s) a) a",
		leading, nearest_second(recipe, "a", "s.first_at = a.second_at", "s.v2"), names,
		firsts_query(recipe));
}

static TimestampTz
settle(Round *round)
{
	const Recipe *recipe = round->recipe;
	const char *ripe = psprintf("fresh AND last_at <= %s",
								repl_sql_time(recipe->time, repl_time_shift(round->horizon, -1)));

	if (repl_round_keep(round, "replication_touched",
						psprintf("SELECT DISTINCT first_at, v1%s FROM %s WHERE %s",
								 keys(recipe, "k"), recipe->state, ripe)) > 0)
	{
		repl_round_run(psprintf("UPDATE %s SET fresh = false, last_at = first_at WHERE %s",
								recipe->state, ripe));
		repl_round_keep(round, SCOPE_NAME, scope_query(recipe));
		repl_results_write(round, results_query(recipe));
	}
	return repl_time_shift(
		repl_round_time(psprintf("SELECT min(last_at) FROM %s WHERE fresh", recipe->state)), 1);
}

static void
prune(Round *round, TimestampTz cutoff)
{
	const Recipe *recipe = round->recipe;

	repl_round_run(
		psprintf("DELETE FROM %s WHERE NOT fresh AND last_at < %s", recipe->state,
				 repl_sql_time(recipe->time, repl_time_shift(cutoff, -recipe->output->span))));
}

const OutputMethods repl_pattern_methods = {prepare, intake, settle, prune};
