/*
 * walsender.c
 *	  The replication connection: receives messages, and reports what we have made durable.
 */
#include "postgres.h"

#include "libpq/pqformat.h"
#include "storage/latch.h"
#include "utils/timestamp.h"

#include "source/postgres/log/walsender.h"
#include "support/support.h"

#define STATUS_INTERVAL_MS 1000
#define SLOT_BUSY_ATTEMPTS 30
#define SLOT_BUSY_PAUSE_MS 100

/*
 * The source may not know for minutes that the link of our previous connection is dead.  A live
 * reader keeps reporting, so this takes the slot from none.  Its reply_time is by our side's clock.
 */
static void
evict_silent_reader(PgSource *source)
{
	repl_pg_ask(
		source,
		psprintf("SELECT pg_terminate_backend(r.pid)"
				 " FROM pg_replication_slots s JOIN pg_stat_replication r ON r.pid = s.active_pid"
				 " WHERE s.slot_name = %s AND r.usename = session_user"
				 "   AND coalesce(r.reply_time, r.backend_start) < '%s'",
				 repl_log_literal(source),
				 timestamptz_to_str(TimestampTzPlusMilliseconds(
					 GetCurrentTimestamp(), -Max(repl_source_timeout, 2 * STATUS_INTERVAL_MS)))));
}

static PGresult *
request_stream(Walsender *walsender, XLogRecPtr from)
{
	const char *name = repl_log_identifier(walsender->source);
	char *command =
		psprintf("START_REPLICATION SLOT %s LOGICAL %X/%X (proto_version '2',"
				 " publication_names %s, messages 'true', binary '%s',"
				 " streaming '%s')",
				 name, LSN_FORMAT_ARGS(from), repl_pg_literal(name),
				 walsender->binary ? "true" : "false", walsender->takes_parts ? "true" : "false");

	/* The source may take a moment to notice that our previous connection has ended. */
	for (int attempt = 1;; attempt++)
	{
		repl_pg_send(walsender->connection, command);
		walsender->connection->needs_cancel = false;

		PGresult *result = repl_pg_next_result(walsender->connection);

		if (repl_pg_error_code(result) != ERRCODE_OBJECT_IN_USE || attempt == SLOT_BUSY_ATTEMPTS)
			return result;
		repl_pg_finish(walsender->connection);
		if (attempt == SLOT_BUSY_ATTEMPTS / 2)
			evict_silent_reader(walsender->source);
		repl_source_sleep(SLOT_BUSY_PAUSE_MS);
	}
}

/* If this fails the link is broken, and the next read tells why. */
static void
send_status(Walsender *walsender, bool wants_reply)
{
	if (!walsender->is_started)
		return;

	PGconn *pg = walsender->connection->pg;
	StringInfoData status;

	walsender->status_time = GetCurrentTimestamp();
	initStringInfo(&status);
	pq_sendbyte(&status, 'r');
	pq_sendint64(&status, Max(walsender->reported, walsender->acknowledged)); /* written */
	pq_sendint64(&status, walsender->acknowledged);							  /* flushed */
	pq_sendint64(&status, walsender->acknowledged);							  /* applied */
	pq_sendint64(&status, walsender->status_time);
	pq_sendbyte(&status, wants_reply);
	if (PQputCopyData(pg, status.data, status.len) > 0)
		PQflush(pg);
	pfree(status.data);
}

void
repl_walsender_connect(Walsender *walsender)
{
	if (walsender->connection == NULL)
		walsender->connection = repl_pg_connect(walsender->source->endpoint, true);
}

void
repl_walsender_start(Walsender *walsender, XLogRecPtr from, LogPosition position)
{
	if (walsender->is_started)
		return;
	repl_walsender_connect(walsender);

	PGresult *result = request_stream(walsender, from);

	/* Nobody can move the slot while we hold it; and after a refusal, this may tell the cause. */
	repl_log_inspect(walsender->source, position);
	if (PQresultStatus(result) != PGRES_COPY_BOTH)
		repl_pg_fail(walsender->connection, result);
	walsender->is_started = true;
	walsender->status_time = walsender->heard_time = GetCurrentTimestamp();
	if (walsender->acknowledged != InvalidXLogRecPtr)
		send_status(walsender, false);
}

void
repl_walsender_disconnect(Walsender *walsender)
{
	if (walsender->connection != NULL)
		repl_pg_disconnect(walsender->connection);
	*walsender = (Walsender){walsender->source, walsender->binary, walsender->takes_parts,
							 .acknowledged = walsender->acknowledged};
}

void
repl_walsender_acknowledge(Walsender *walsender, XLogRecPtr lsn)
{
	if (lsn <= walsender->acknowledged)
		return;
	walsender->acknowledged = lsn;
	send_status(walsender, false);
}

void
repl_walsender_report(Walsender *walsender, TimestampTz now)
{
	if (TimestampDifferenceExceeds(walsender->status_time, now, STATUS_INTERVAL_MS))
		send_status(walsender, false);
}

/*
 * Time counts from our ping, since we may have been away ourselves.  A source that is working
 * through a large transaction with nothing of ours in it answers no ping for minutes.
 */
static void
watch_silence(Walsender *walsender, TimestampTz now)
{
	if (walsender->heard)
	{
		walsender->heard_time = now;
		walsender->ping_time = 0;
	}
	else if (walsender->ping_time == 0)
	{
		if (!TimestampDifferenceExceeds(walsender->heard_time, now, repl_source_timeout / 2))
			return;
		send_status(walsender, true);
		walsender->ping_time = now;
	}
	else if (TimestampDifferenceExceeds(walsender->ping_time, now, repl_source_timeout / 2))
	{
		if (!repl_pg_is_working(walsender->connection, walsender->source) &&
			repl_source_wait_socket(PQsocket(walsender->connection->pg), WL_SOCKET_READABLE, 1) ==
				0)
			repl_pg_fail_silent(walsender->source->endpoint);
		walsender->ping_time = GetCurrentTimestamp();
	}
}

static void
fail_at_end(Walsender *walsender)
{
	PGresult *result = repl_pg_next_result(walsender->connection);
	int code = repl_pg_error_code(result);

	if (code == ERRCODE_UNDEFINED_OBJECT)
		repl_source_fail_gap(&walsender->source->base, "The publication was dropped.");
	if (code == ERRCODE_UNDEFINED_FILE)
		repl_source_fail_gap(&walsender->source->base,
							 "The source has removed WAL that was still needed.");
	if (code != 0)
		repl_pg_fail(walsender->connection, result);
	ereport(
		ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
		errmsg("server \"%s\" ended the stream of changes", walsender->source->endpoint->server),
		errhint("Check that the source is running."));
}

/* Returns the length of the next message, or 0.  The clock is read only along with the socket. */
static int
receive_more(Walsender *walsender)
{
	TimestampTz now = GetCurrentTimestamp();

	repl_walsender_report(walsender, now);
	repl_pg_receive(walsender->connection);

	int length = repl_pg_copy_buffered(walsender->connection);

	if (length == 0)
	{
		watch_silence(walsender, now);
		walsender->was_heard = walsender->heard;
		walsender->heard = false;
	}
	return length;
}

bool
repl_walsender_next(Walsender *walsender, PgoutputMessage *message)
{
	int length = repl_pg_copy_buffered(walsender->connection);

	if (length == 0 && (length = receive_more(walsender)) == 0)
		return false;
	if (length < 0)
		fail_at_end(walsender);
	if (!repl_pgoutput_parse(walsender->connection->copy_data, length, message))
		repl_pg_fail_protocol(walsender->source->endpoint, "a malformed replication message");
	walsender->heard = true;
	if (message->kind == PGOUTPUT_KEEPALIVE)
	{
		walsender->reported = Max(walsender->reported, message->lsn);
		if (message->wants_reply)
			send_status(walsender, false);
	}
	return true;
}
