/*
 * slot.c
 *	  Creates, drops and inspects the replication slot, and defines positions in its stream.
 *
 * A source silently starts later than asked if its slot has moved on, so only our own comparison
 * of the slot with the stored position shows a gap.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "source/postgres/log/log.h"
#include "support/support.h"

#define BLOCKER_INTERVAL_MS 250
#define STARTED_SQL "(extract(epoch FROM pg_postmaster_start_time()) * 1e6)::int8"

const char repl_log_synchronous_sql[] =
	"EXISTS (SELECT FROM regexp_matches(current_setting('synchronous_standby_names'),"
	"   '\"((?:[^\"]|\"\")*)\"|([^\\s,()\"]+)', 'g') m"
	" WHERE lower(coalesce(replace(m[1], '\"\"', '\"'), m[2]))"
	"   IN ('*', lower(current_setting('application_name'))))";

char *
repl_log_literal(const PgSource *source)
{
	return repl_pg_literal(source->base.config.capture_name);
}

const char *
repl_log_identifier(const PgSource *source)
{
	return quote_identifier(source->base.config.capture_name);
}

char *
repl_log_format_position(LogPosition position)
{
	return psprintf("1 %X/%X %u %u " UINT64_FORMAT " " INT64_FORMAT " " INT64_FORMAT " %d",
					LSN_FORMAT_ARGS(position.lsn), position.publication, position.publication_stamp,
					position.commit_lsn, position.commit_time, position.started,
					position.is_amid_peek);
}

LogPosition
repl_log_parse_position(const char *position)
{
	LogPosition parsed;
	char *cursor;

	parsed.lsn = strtou64(repl_source_stored_body(position), &cursor, 16) << 32;
	repl_source_stored_require(*cursor == '/', position);
	parsed.lsn |= strtou64(cursor + 1, &cursor, 16);
	parsed.publication = (Oid) strtoul(cursor, &cursor, 10);
	parsed.publication_stamp = (TransactionId) strtoul(cursor, &cursor, 10);
	parsed.commit_lsn = strtou64(cursor, &cursor, 10);
	parsed.commit_time = strtoi64(cursor, &cursor, 10);
	parsed.started = strtoi64(cursor, &cursor, 10);
	parsed.is_amid_peek = strtoul(cursor, &cursor, 10) != 0;
	repl_source_stored_require(*cursor == '\0', position);
	return parsed;
}

static XLogRecPtr
lsn_of(const Answer *answer, int column)
{
	return strtou64(repl_pg_text(answer, 0, column), NULL, 10);
}

static char *
mark_of(const Answer *answer, int column)
{
	return repl_log_format_position((LogPosition){.lsn = lsn_of(answer, column)});
}

/* A slot of ours that is in use was left so by a connection that the source has not given up on. */
static const char *
attempt_drop(PgSource *source, void *arg)
{
	Answer *answer = repl_pg_ask(
		source,
		psprintf("SELECT s.active_pid, CASE"
				 "   WHEN s.active_pid IS NULL THEN pg_drop_replication_slot(s.slot_name)::text"
				 "   WHEN a.usename = session_user THEN pg_terminate_backend(a.pid)::text END"
				 " FROM pg_replication_slots s"
				 " LEFT JOIN pg_stat_activity a ON a.pid = s.active_pid"
				 " WHERE s.slot_name = %s",
				 repl_log_literal(source)));

	if (answer->rows == 0 || repl_pg_optional(answer, 0, 0) == NULL)
		return NULL;
	return psprintf("process %s, which uses the flow's slot", repl_pg_text(answer, 0, 0));
}

static void
drop_slot(PgSource *source)
{
	repl_log_close_stream(source);
	repl_pg_keep_trying(source, attempt_drop, NULL, false);
}

static bool
watch_creation(Connection *connection, void *source)
{
	char *blocker = repl_pg_lock_holder(
		source, psprintf("l.transactionid IN (SELECT transactionid FROM pg_locks"
						 " WHERE pid = %d AND NOT granted)",
						 connection->pid));

	if (blocker != NULL)
		repl_pg_report_wait(source, blocker);
	return blocker != NULL || repl_pg_is_working(connection, source);
}

/*
 * Waits for every open transaction of the source.  The slot vanishes if that is cancelled.  Its
 * statement reads no table: DDL that commits meanwhile would make the source fail amid the scan.
 */
static LogPosition
create_slot(PgSource *source)
{
	const char *options = repl_pg_major(source) >= 17 ? ", failover => true" : "";
	const char *name = repl_log_literal(source);
	Connection *connection = repl_pg_take_control(source);

	connection->watch = (Watch){watch_creation, source, BLOCKER_INTERVAL_MS};
	repl_pg_send(connection,
				 psprintf("BEGIN; SELECT oid, xmin FROM pg_publication WHERE pubname = %s; COMMIT;"
						  " BEGIN; SET LOCAL lock_timeout = 0;"
						  " SELECT lsn - '0/0', " STARTED_SQL
						  " FROM pg_create_logical_replication_slot(%s, 'pgoutput'%s);"
						  " COMMIT",
						  name, name, options));

	Answer *publication = repl_pg_answer(connection, repl_pg_expect(connection, PGRES_TUPLES_OK));
	Answer *answer = repl_pg_finish(connection);

	connection->watch = (Watch){0};
	if (source->control != NULL)
		repl_pg_disconnect(source->control);
	source->control = connection;
	repl_pg_report_wait(source, NULL);
	return (LogPosition){.lsn = lsn_of(answer, 0),
						 .publication = (Oid) repl_pg_integer(publication, 0, 0),
						 .publication_stamp = (TransactionId) repl_pg_integer(publication, 0, 1),
						 .started = repl_pg_integer(answer, 0, 1)};
}

/* Decoding looks the publication up as of each change, so it must be older than the slot. */
char *
repl_log_install(Source *source)
{
	PgSource *self = (PgSource *) source;

	if (!self->is_pristine)
		drop_slot(self);
	repl_log_create_publication(self);
	self->is_pristine = false;
	self->has_new_slot = true;
	return repl_log_format_position(create_slot(self));
}

void
repl_log_uninstall(Source *source)
{
	drop_slot((PgSource *) source);
	repl_log_drop_publication((PgSource *) source);
}

/* The commit flushes all earlier WAL, that of asynchronous commits too. */
char *
repl_log_barrier(Source *source)
{
	PgSource *self = (PgSource *) source;

	return mark_of(
		repl_pg_ask(self, psprintf("SELECT pg_logical_emit_message(true, %s, '') - '0/0'",
								   repl_log_literal(self))),
		0);
}

bool
repl_log_reached(Source *source, const char *position, const char *mark)
{
	return repl_log_parse_position(position).lsn >= repl_log_parse_position(mark).lsn;
}

typedef enum ProbeColumn
{
	PROBE_FLUSHED,
	PROBE_GAP,
	PROBE_BACKLOG,
	PROBE_ACTIVITY,
	PROBE_NEXT_TRANSACTION,
	PROBE_SYNCHRONOUS,
	PROBE_STARTED
} ProbeColumn;

static char *
probe_sql(const PgSource *source, LogPosition position)
{
	const char *name = repl_log_literal(source);

	return psprintf(
		"SELECT flushed - '0/0', CASE"
		"   WHEN s.plugin IS DISTINCT FROM 'pgoutput' THEN 'The replication slot no longer exists.'"
		"   WHEN s.wal_status = 'lost' OR s.restart_lsn IS NULL"
		"     THEN 'The source has removed WAL that the replication slot needed.'"
		"   WHEN coalesce(s.confirmed_flush_lsn > '%X/%X', true)"
		"     THEN 'The replication slot was advanced or created again.'"
		"   WHEN p.oid IS NULL THEN 'The publication no longer exists.'"
		"   WHEN p.oid <> '%u' OR p.xmin <> '%u'::xid"
		"     THEN 'The publication was altered or created again.' END,"
		"   greatest(flushed - s.restart_lsn, 0), " ACTIVITY_SQL ","
		"   pg_snapshot_xmax(pg_current_snapshot()), %s, " STARTED_SQL
		" FROM pg_current_wal_flush_lsn() flushed"
		" LEFT JOIN pg_replication_slots s ON s.slot_name = %s AND s.database = current_database()"
		" LEFT JOIN pg_publication p ON p.pubname = %s",
		LSN_FORMAT_ARGS(position.lsn), position.publication, position.publication_stamp,
		repl_log_synchronous_sql, name, name);
}

static void
require_not_rewound(const PgSource *source, XLogRecPtr flushed, XLogRecPtr position)
{
	if (flushed < position)
		repl_source_fail_rewound(&source->base,
								 psprintf("Its WAL ends at %X/%X, and the flow is at %X/%X.",
										  LSN_FORMAT_ARGS(flushed), LSN_FORMAT_ARGS(position)));
}

SlotState
repl_log_inspect(PgSource *source, LogPosition position)
{
	Answer *answer = repl_pg_ask(source, probe_sql(source, position));

	require_not_rewound(source, lsn_of(answer, PROBE_FLUSHED), position.lsn);
	if (repl_pg_optional(answer, 0, PROBE_GAP) != NULL)
		repl_source_fail_gap(&source->base, repl_pg_text(answer, 0, PROBE_GAP));
	if (source->stream != NULL && repl_pg_flag(answer, 0, PROBE_SYNCHRONOUS))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg(SYNCHRONOUS_PROBLEM), errhint(SYNCHRONOUS_REMEDY));
	repl_log_set_reference(source, (uint64) repl_pg_integer(answer, 0, PROBE_NEXT_TRANSACTION));
	return (SlotState){.probe = {.mark = mark_of(answer, PROBE_FLUSHED),
								 .backlog_bytes = repl_pg_integer(answer, 0, PROBE_BACKLOG),
								 .activity = repl_pg_text(answer, 0, PROBE_ACTIVITY)},
					   .flushed = lsn_of(answer, PROBE_FLUSHED),
					   .started = repl_pg_integer(answer, 0, PROBE_STARTED)};
}

SourceProbe
repl_log_probe(Source *source, const char *position)
{
	return repl_log_inspect((PgSource *) source, repl_log_parse_position(position)).probe;
}
