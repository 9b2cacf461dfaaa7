/*
 * failover.c
 *	  Recognizes a promoted standby on which the flow can go on from its position.
 *
 * From 17 on, a standby can keep a copy of our slot.  That gives it all changes that we still need.
 * It must also have all that we have applied, so its timeline must leave ours past our position.
 */
#include "postgres.h"

#include "source/postgres/log/log.h"
#include "support/support.h"

static bool
has_slot(PgSource *source, XLogRecPtr lsn)
{
	char *sql = psprintf("SELECT FROM pg_replication_slots WHERE slot_name = %s"
						 " AND database = current_database() AND synced AND NOT temporary"
						 " AND invalidation_reason IS NULL AND confirmed_flush_lsn <= '%X/%X'",
						 repl_log_literal(source), LSN_FORMAT_ARGS(lsn));

	return repl_pg_major(source) >= 17 && repl_pg_ask(source, sql)->rows > 0;
}

/* A history has a line for each earlier timeline: its number, where it ended, and why. */
static bool
ended_no_sooner(PgSource *source, const char *current, const char *former, XLogRecPtr lsn)
{
	Connection *connection = repl_pg_connect(source->endpoint, true);
	Answer *history =
		repl_pg_query(connection, psprintf("TIMELINE_HISTORY %lu", strtoul(current, NULL, 10)));

	repl_pg_disconnect(connection);

	char *sql = psprintf("SELECT FROM regexp_matches(%s, '^(\\d+)\\t(\\S+)', 'gn') m"
						 " WHERE m[1] = %s AND m[2]::pg_lsn >= '%X/%X'",
						 repl_pg_literal(repl_pg_text(history, 0, 1)), repl_pg_literal(former),
						 LSN_FORMAT_ARGS(lsn));

	return repl_pg_ask(source, sql)->rows > 0;
}

/* An identity ends with its timeline, after the last space. */
bool
repl_log_succeeds(Source *source, const char *former, const char *position)
{
	const char *current = source->methods->identity(source);
	const char *space = strrchr(current, ' ');
	size_t shared = space == NULL ? 0 : space + 1 - current;

	if (strncmp(current, former, shared) != 0 || strcmp(current + shared, "1") == 0)
		return false;

	XLogRecPtr lsn = repl_log_parse_position(position).lsn;

	return has_slot((PgSource *) source, lsn) &&
		   ended_no_sooner((PgSource *) source, current + shared, former + shared, lsn);
}
