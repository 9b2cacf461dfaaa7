/*
 * window.c
 *	  The SQL of tumbling, hopping and session windows.
 *
 * Time is cut into panes, of which no window takes only a part: for sessions they are as long as
 * the gap.  A statement leaves one state row for each pane and key, and a round merges it with the
 * pane's or session's earlier one.  Where aggregates cannot be merged, each event keeps its row.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"

#include "derive/columns.h"
#include "derive/streams/recipe.h"

/* Windows are counted from a Monday, 2000-01-03, so that weeks start when they should. */
#define ORIGIN (2 * USECS_PER_DAY)
/* From this many panes in a window on, running totals are cheaper than reading each window's. */
#define MANY_PANES 16

TimestampTz
repl_window_last_end(const StreamItem *window, TimestampTz time)
{
	if (TIMESTAMP_NOT_FINITE(time))
		return time;

	int64 past = (time - window->span - ORIGIN) % window->slide;

	return time - (past < 0 ? past + window->slide : past);
}

/* The start of the first window that ends after "time". */
static TimestampTz
first_open_start(const StreamItem *window, TimestampTz time)
{
	return repl_time_shift(repl_window_last_end(window, time), window->slide - window->span);
}

static bool
has_sessions(const Recipe *recipe)
{
	return recipe->output->kind == ITEM_SESSION;
}

static bool
merges(const Recipe *recipe)
{
	return recipe->breakdown.partial != NULL;
}

static char *
keys(const Recipe *recipe)
{
	return repl_sql_numbered("k", recipe->nkeys);
}

static char *
values(const Recipe *recipe)
{
	return repl_sql_numbered("v", recipe->breakdown.nvalues);
}

static char *
span(const Recipe *recipe)
{
	return repl_sql_duration(recipe->output->span);
}

static char *
bin(const Recipe *recipe, int64 width, const char *time)
{
	return psprintf("date_bin(%s, %s, %s)", repl_sql_duration(width), time,
					repl_sql_time(recipe->time, ORIGIN));
}

static int64
pane_width(const StreamItem *window)
{
	int64 width = window->span;

	for (int64 rest = window->slide; rest != 0;)
	{
		int64 remainder = width % rest;

		width = rest;
		rest = remainder;
	}
	return width;
}

static char *
intake(const Recipe *recipe, const char *cutoff)
{
	const Breakdown *breakdown = &recipe->breakdown;
	const char *pane = bin(recipe, pane_width(recipe->output), "at");
	const char *first = !has_sessions(recipe) ? pane : merges(recipe) ? "min(at)" : "at";
	const char *last = !has_sessions(recipe) ? pane : merges(recipe) ? "max(at)" : "at";

	return psprintf("SELECT * FROM (SELECT true, %s, %s%s%s FROM %s WHERE at >= %s %s)"
					" s (fresh, first_at, last_at%s%s)",
					first, last, keys(recipe), merges(recipe) ? breakdown->partial : values(recipe),
					breakdown->inputs, cutoff,
					merges(recipe) ? psprintf("GROUP BY %s%s", pane, keys(recipe)) : "",
					keys(recipe), values(recipe));
}

/* Adds window_start and window_end to a query for the state rows of whole sessions. */
static char *
in_sessions(const Recipe *recipe, const char *rows)
{
	const char *by_key = psprintf("PARTITION BY true%s", keys(recipe));

	return psprintf(
		"SELECT *, min(first_at) OVER w AS window_start, max(last_at) OVER w + %1$s AS window_end"
		" FROM (SELECT *, count(*) FILTER (WHERE opens) OVER (%2$s ORDER BY first_at) AS session"
		" FROM (SELECT *, first_at > max(last_at) OVER (%2$s ORDER BY first_at"
		" ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) + %1$s AS opens FROM (%3$s) r) r) r"
		" WINDOW w AS (%2$s, session)",
		span(recipe), by_key, rows);
}

/* The settled rows with the keys of those that "from" gives. */
static char *
rows_by_key(const Recipe *recipe, const char *from)
{
	return psprintf("SELECT s.* FROM (SELECT DISTINCT true%s FROM %s) t, %s s", keys(recipe), from,
					repl_sql_lookup(recipe, "t", "true"));
}

/*
 * Taking fresh rows
 */

/* Rows whose windows have ended since the last round. */
static char *
ripe_condition(const Round *round)
{
	const Recipe *recipe = round->recipe;
	const StreamItem *window = recipe->output;
	TimestampTz since = repl_time_shift(window->emitted_until, -window->span);
	TimestampTz until = repl_time_shift(round->horizon, -window->span);

	if (!has_sessions(recipe))
	{
		since = first_open_start(window, window->emitted_until);
		until = repl_window_last_end(window, round->horizon);
	}
	if (!window->is_final ||
		(!has_sessions(recipe) && until == repl_window_last_end(window, window->emitted_until)))
		return "false";
	return psprintf("NOT fresh AND last_at >= %s AND last_at < %s",
					repl_sql_time(recipe->time, since), repl_sql_time(recipe->time, until));
}

/*
 * For each key of "rows", the start of the last session that begins no later than they do: the ones
 * before it cannot change.  The index is read backwards only as far as the pause before that.
 */
static char *
session_starts(const Recipe *recipe, const char *rows)
{
	return psprintf(
		"SELECT COALESCE((SELECT first_at FROM (SELECT first_at,"
		" first_at <= lead(last_at) OVER (ORDER BY first_at DESC) + %1$s AS goes_on"
		" FROM %2$s s WHERE NOT fresh AND %3$s AND s.first_at <= t.first_at) s"
		" WHERE goes_on IS NOT TRUE ORDER BY first_at DESC LIMIT 1), first_at) AS first_at%4$s"
		" FROM (SELECT min(first_at) AS first_at%4$s FROM (%5$s) r GROUP BY ()%4$s"
		" HAVING count(*) > 0) t",
		span(recipe), recipe->state,
		repl_sql_same_keys(repl_sql_numbered("s.k", recipe->nkeys),
						   repl_sql_numbered("t.k", recipe->nkeys)),
		keys(recipe), rows);
}

static bool
find_touched(Round *round)
{
	const Recipe *recipe = round->recipe;
	const char *rows = psprintf("SELECT first_at%1$s FROM %2$s WHERE fresh"
								" UNION %3$s SELECT first_at%1$s FROM %2$s WHERE %4$s",
								keys(recipe), recipe->state, has_sessions(recipe) ? "ALL" : "",
								ripe_condition(round));

	return repl_round_keep(round, "replication_touched",
						   has_sessions(recipe) ? session_starts(recipe, rows) : rows) > 0;
}

static char *
merge_statement(const Recipe *recipe)
{
	const char *rows = "TABLE earlier UNION ALL TABLE taken";

	return psprintf(
		"WITH taken AS (DELETE FROM %1$s WHERE fresh RETURNING *),"
		" earlier AS (DELETE FROM %1$s WHERE ctid = ANY (ARRAY(SELECT s.id"
		" FROM replication_touched t, %2$s s)) RETURNING *)"
		" INSERT INTO %1$s SELECT false, min(first_at), max(last_at)%3$s%4$s FROM (%5$s) r"
		" GROUP BY %6$s%3$s",
		recipe->state,
		repl_sql_lookup(recipe, "t",
						has_sessions(recipe) ? "s.first_at >= t.first_at"
											 : "s.first_at = t.first_at"),
		keys(recipe), recipe->breakdown.combine,
		has_sessions(recipe) ? in_sessions(recipe, rows) : rows,
		has_sessions(recipe) ? "window_start" : "first_at");
}

static void
take_fresh_rows(const Recipe *recipe)
{
	repl_round_run(merges(recipe)
					   ? merge_statement(recipe)
					   : psprintf("UPDATE %s SET fresh = false WHERE fresh", recipe->state));
}

/*
 * Computing results
 */

static TimestampTz
latest_end(const Round *round)
{
	return round->recipe->output->is_final ? round->horizon : DT_NOEND;
}

/* For FROM: the state rows behind the row "t" of a scope. */
static char *
rows_in_scope(const Recipe *recipe)
{
	return repl_sql_lookup(
		recipe, "t",
		has_sessions(recipe)
			? "s.first_at >= t.since"
			: psprintf("s.first_at >= t.since AND s.first_at < t.since + %s", span(recipe)));
}

/* The sessions that have been pruned are earlier than all that is left of their key. */
static char *
session_scope(const Recipe *recipe)
{
	return psprintf("SELECT first_at AS since, %s AS until%s FROM replication_touched",
					repl_sql_time(recipe->time, DT_NOEND), keys(recipe));
}

static char *
session_members(const Round *round)
{
	const Recipe *recipe = round->recipe;
	const char *rows = psprintf("SELECT s.* FROM " SCOPE_NAME " t, %s s", rows_in_scope(recipe));

	return psprintf("SELECT * FROM (%s) r WHERE window_end < %s", in_sessions(recipe, rows),
					repl_sql_time(recipe->time, latest_end(round)));
}

/* A ripe row also belongs to earlier windows, whose other rows may have been pruned. */
static char *
fixed_scope(const Round *round)
{
	const Recipe *recipe = round->recipe;
	const StreamItem *window = recipe->output;

	return psprintf("SELECT DISTINCT since, since AS until%s FROM replication_touched,"
					" generate_series(%s, first_at - %s, %s) since WHERE since BETWEEN %s AND %s",
					keys(recipe), bin(recipe, window->slide, "first_at"),
					repl_sql_duration(window->span - 1), repl_sql_duration(-window->slide),
					repl_sql_time(recipe->time, first_open_start(window, window->pruned_until)),
					repl_sql_time(recipe->time, repl_time_shift(latest_end(round), -window->span)));
}

/*
 * Time is cut into laps as long as a window, so a window is the end of one lap and the start of the
 * next.  This gives the panes of both, and a mark with "since" where a window starts and ends.
 */
static char *
laps_with_marks(const Recipe *recipe)
{
	const char *starts = psprintf("(SELECT %s AS lap, * FROM " SCOPE_NAME ") t",
								  bin(recipe, recipe->output->span, "since"));
	const char *reach =
		psprintf("s.first_at >= t.earliest AND s.first_at < t.latest + %s", span(recipe));
	const char *no_values = "";

	for (int i = 0; i < recipe->breakdown.nvalues; i++)
		no_values = psprintf("%s, NULL", no_values);
	return psprintf(
		"SELECT lap, first_at >= lap + %1$s AS is_next, first_at AS at, NULL AS since%2$s%3$s"
		" FROM (SELECT lap, min(since) AS earliest, max(since) AS latest%4$s FROM %5$s"
		" GROUP BY lap%4$s) t, %6$s s"
		" UNION ALL SELECT lap, is_next, since + reach, since%4$s%7$s"
		" FROM %5$s, (VALUES (false, interval '0'), (true, %8$s)) m (is_next, reach)",
		span(recipe), repl_sql_numbered("s.k", recipe->nkeys), values(recipe), keys(recipe), starts,
		repl_sql_lookup(recipe, "t", reach), no_values,
		repl_sql_duration(recipe->output->span - 1));
}

/* Two rows a window at most: totals run from where its laps meet, backwards and forwards. */
static char *
lapped_members(const Recipe *recipe)
{
	return psprintf(
		"SELECT since AS window_start, since + %1$s AS window_end, * FROM (SELECT since%2$s%3$s,"
		" bool_or(since IS NULL) OVER w AS has_panes FROM (%4$s) r WINDOW w AS (PARTITION BY lap,"
		" is_next%2$s ORDER BY CASE WHEN is_next THEN at - lap ELSE lap - at END)) r"
		" WHERE since IS NOT NULL AND has_panes",
		span(recipe), keys(recipe), recipe->breakdown.running, laps_with_marks(recipe));
}

static char *
fixed_members(const Recipe *recipe)
{
	if (merges(recipe) && recipe->output->span / pane_width(recipe->output) >= MANY_PANES)
		return lapped_members(recipe);
	return psprintf("SELECT t.since AS window_start, t.since + %s AS window_end, s.*"
					" FROM " SCOPE_NAME " t, %s s",
					span(recipe), rows_in_scope(recipe));
}

/* The state has the base type of a domain that forbids null; only a subquery gives that a null. */
static char *
with_query_types(const Recipe *recipe)
{
	StringInfoData sql;

	initStringInfo(&sql);
	foreach_item (Node, stored, recipe->breakdown.stored)
	{
		Oid type = exprType(stored);
		char *name = stored_index < recipe->nkeys
						 ? psprintf("k%d", stored_index + 1)
						 : psprintf("v%d", stored_index - recipe->nkeys + 1);

		if (repl_type_forbids_null(type))
			appendStringInfo(&sql, ", (SELECT %s::%s WHERE pg_catalog.num_nonnulls(%s) > 0) AS %s",
							 name, format_type_with_typemod(type, -1), name, name);
		else
			appendStringInfo(&sql, ", %s", name);
	}
	return sql.data;
}

static char *
results_query(const Round *round)
{
	const Recipe *recipe = round->recipe;
	const Breakdown *breakdown = &recipe->breakdown;
	const char *group = psprintf("window_start, window_end%s", keys(recipe));

	return psprintf("WITH " MEMBERS_NAME " AS (SELECT window_start, window_end%s"
					" FROM (SELECT %s%s FROM (%s) r %s) m (%s%s)) SELECT * FROM (%s) q",
					with_query_types(recipe), group,
					merges(recipe) ? breakdown->finish : values(recipe),
					has_sessions(recipe) ? session_members(round) : fixed_members(recipe),
					merges(recipe) ? psprintf("GROUP BY %s", group) : "", group,
					repl_sql_numbered("v", breakdown->nfinished), breakdown->results);
}

/* The state behind a result that failed is made fresh, so that each round tries it again. */
static void
write_results(Round *round)
{
	const Recipe *recipe = round->recipe;

	if (round->sifts)
		repl_results_sift(round, results_query(round));
	else
		repl_results_write(round, results_query(round));
	if (round->error != NULL)
		repl_round_run(psprintf("UPDATE %s SET fresh = true WHERE ctid = ANY (ARRAY(SELECT s.id"
								" FROM " FAILED_NAME " t, %s s))",
								recipe->state, rows_in_scope(recipe)));
}

static TimestampTz
next_ripening(const Round *round)
{
	const Recipe *recipe = round->recipe;
	const StreamItem *window = recipe->output;
	TimestampTz since = has_sessions(recipe) ? repl_time_shift(round->horizon, -window->span)
											 : first_open_start(window, round->horizon);
	TimestampTz next =
		repl_round_time(psprintf("SELECT min(last_at) FROM %s WHERE NOT fresh AND last_at >= %s",
								 recipe->state, repl_sql_time(recipe->time, since)));

	if (has_sessions(recipe))
		return repl_time_shift(next, window->span + 1);
	return repl_time_shift(repl_window_last_end(window, Max(next, round->horizon)), window->slide);
}

static TimestampTz
settle(Round *round)
{
	const Recipe *recipe = round->recipe;
	StreamItem *window = recipe->output;

	round->horizon = Max(round->horizon, window->emitted_until);
	if (find_touched(round))
	{
		take_fresh_rows(recipe);
		repl_round_keep(round, SCOPE_NAME,
						has_sessions(recipe) ? session_scope(recipe) : fixed_scope(round));
		write_results(round);
	}
	window->emitted_until = round->horizon;
	return window->is_final ? next_ripening(round) : DT_NOEND;
}

static void
prune(Round *round, TimestampTz cutoff)
{
	const Recipe *recipe = round->recipe;
	const StreamItem *window = recipe->output;
	TimestampTz until = has_sessions(recipe) ? repl_time_shift(cutoff, -window->span)
											 : first_open_start(window, cutoff);
	const char *old = psprintf("%s WHERE NOT fresh AND last_at < %s", recipe->state,
							   repl_sql_time(recipe->time, until));

	if (has_sessions(recipe) && !merges(recipe))
		old = psprintf("%s WHERE ctid = ANY (ARRAY(SELECT id FROM (%s) r WHERE window_end < %s))",
					   recipe->state, in_sessions(recipe, rows_by_key(recipe, old)),
					   repl_sql_time(recipe->time, cutoff));
	repl_round_run(psprintf("DELETE FROM %s", old));
}

const OutputMethods repl_window_methods = {repl_window_break_down, intake, settle, prune};
