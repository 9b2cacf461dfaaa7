/*
 * purge.c
 *	  Keeps the logs short: turns the triggers to an empty log, and truncates those they have left.
 *
 * Turning takes no lock, since it only replaces the functions.  A transaction that has not noticed
 * yet may still write to the former log, so every log is always read, and one is truncated only
 * under a lock that shows that it has no open writer.  We never wait for that lock.
 */
#include "postgres.h"

#include "source/postgres/trigger/trigger.h"

/* Every fetch scans the logs, and after every turn each writer compiles the function again. */
#define TURN_BYTES (INT64CONST(4) << 20)
#define TURN_SECONDS 10

static void
turn_if_due(PgSource *source, LogState *state)
{
	int64 bytes = state->bytes[state->current];

	if (bytes == 0 || (bytes < TURN_BYTES && state->current_seconds < TURN_SECONDS))
		return;
	for (int step = 1; step < LOG_COUNT; step++)
	{
		int log = (state->current + step) % LOG_COUNT;

		if (state->bytes[log] > 0)
			continue;
		repl_pg_ask(source, repl_trigger_guarded_sql(source, repl_trigger_switch_sql(source, log)));
		state->current = log;
		return;
	}
}

/* The look before the lock spares a late writer the wait for an attempt that is bound to fail. */
static void
try_truncating(PgSource *source, int log, const char *position)
{
	char *body = psprintf(
		"DECLARE is_spent bool; latest int8; BEGIN"
		" IF EXISTS (SELECT FROM %1$s WHERE NOT pg_visible_in_snapshot(xid, %2$s))"
		"   THEN RETURN; END IF;"
		" LOCK TABLE %1$s NOWAIT;"
		" SELECT bool_and(pg_visible_in_snapshot(xid, %2$s)) AND bool_or(xid = '0'), " LATEST_SQL
		"   INTO is_spent, latest FROM %1$s;"
		" IF is_spent THEN TRUNCATE %1$s; %3$s;"
		"   UPDATE %4$s.state SET purged = %2$s, latest_purged = greatest(latest_purged, latest);"
		" END IF; EXCEPTION WHEN lock_not_available THEN END",
		repl_trigger_log(source, log), repl_trigger_snapshot_sql(position),
		repl_trigger_first_entry_sql(source, log), repl_trigger_schema(source));

	repl_pg_ask(source, repl_trigger_guarded_sql(source, psprintf("DO %s", repl_pg_literal(body))));
}

bool
repl_trigger_purge(PgSource *source, const char *position)
{
	LogState state = repl_trigger_inspect(source, position);
	bool were_empty = true;

	turn_if_due(source, &state);
	for (int log = 0; log < LOG_COUNT; log++)
	{
		were_empty &= state.bytes[log] == 0;
		if (log != state.current && state.bytes[log] > 0)
			try_truncating(source, log, position);
	}
	return were_empty;
}
