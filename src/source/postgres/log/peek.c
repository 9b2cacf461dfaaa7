/*
 * peek.c
 *	  Reads a backlog with one query, ahead of the walsender.
 *
 * A walsender makes a system call for each WAL record and another for each message, which costs
 * more than the decoding.  A query that peeks at the slot makes neither, and does not move the
 * slot.  But the source keeps the whole answer before it sends any, and every such query starts at
 * the slot's oldest WAL.   So a stream makes at most one, and none for a very large backlog.
 *
 * So that we have work while the source decodes, a second query reads just the head of a large
 * backlog, from a temporary copy of the slot.  Those transactions come twice, and are skipped.
 */
#include "postgres.h"

#include "storage/latch.h"
#include "utils/timestamp.h"

#include "source/postgres/log/peek.h"
#include "support/options.h"
#include "support/support.h"

/* The source puts the rest of the answer in a temporary file, which is hardly slower. */
#define ANSWER_MEMORY "1MB"
/*
 * Decoding and applying some 45% of the messages take as long as decoding them all.  Page images
 * hide where in the WAL that is, so their number is guessed from its size and its transactions.
 */
#define HEAD_MESSAGES_SQL "greatest(" UINT64_FORMAT " / 560, age(catalog_xmin) * 1.35)"
#define LARGEST_HEAD_PERCENT 80
/* A head ends with a commit, so it is of no use for a few large transactions. */
#define FEWEST_TRANSACTIONS "32"

static uint64
most_bytes(void)
{
	return (uint64) repl_max_peek_size_kb * 1024;
}

/* Less is not worth another connection. */
static uint64
least_bytes(void)
{
	return most_bytes() / 128;
}

Peek *
repl_peek_plan(MemoryContext context, Walsender *walsender, LogPosition from, const SlotState *slot)
{
	if (from.is_amid_peek || slot->flushed - from.lsn <= least_bytes() ||
		(uint64) slot->probe.backlog_bytes > most_bytes())
		return NULL;

	Peek *peek = MemoryContextAlloc(context, sizeof(Peek));

	*peek = (Peek){.source = walsender->source,
				   .walsender = walsender,
				   .from = from,
				   .limit = from.lsn + most_bytes()};
	repl_pg_dial_ahead(peek->source->endpoint, false);
	if (slot->flushed - from.lsn > most_bytes() / 24)
	{
		repl_pg_dial_ahead(peek->source->endpoint, false);
		peek->head = memcpy(MemoryContextAlloc(context, sizeof(Peek)), peek, sizeof(Peek));
		peek->head->is_head = true;
		peek->head->limit = from.lsn + (slot->flushed - from.lsn) / 100 * LARGEST_HEAD_PERCENT;
	}
	return peek;
}

bool
repl_peek_is_unfinished(const Peek *peek, XLogRecPtr lsn)
{
	return peek->head != NULL || lsn + least_bytes() < peek->end;
}

bool
repl_peek_pass_head(Peek *peek)
{
	if (peek->head == NULL)
		return false;
	repl_peek_close(peek->head);
	peek->head = NULL;
	return true;
}

Connection *
repl_peek_connection(const Peek *peek)
{
	return peek->head != NULL ? peek->head->connection : peek->connection;
}

void
repl_peek_close(Peek *peek)
{
	repl_peek_pass_head(peek);
	if (peek->connection != NULL)
		repl_pg_disconnect(peek->connection);
	pfree(peek);
}

/*
 * The head is empty rather than take the source's last free slot, or get ahead of the standbys
 * that our slot must wait for, which a copy does not.
 */
static char *
copy_slot_sql(const Peek *peek, const char *copy)
{
	return psprintf("SELECT " UINT64_FORMAT ", (SELECT pg_copy_logical_replication_slot(slot_name,"
					"   %s, true) FROM pg_replication_slots WHERE slot_name = %s"
					"   AND age(catalog_xmin) >= " FEWEST_TRANSACTIONS
					"   AND coalesce(current_setting('synchronized_standby_slots', true), '') = ''"
					"   AND (SELECT count(*) + 2 FROM pg_replication_slots)"
					"     <= current_setting('max_replication_slots')::int4)",
					peek->from.lsn, copy, repl_log_literal(peek->source));
}

static char *
messages_sql(const Peek *peek, const char *slot, const char *most_messages,
			 const char *precondition)
{
	return psprintf(
		"COPY (SELECT data FROM pg_logical_slot_peek_binary_changes(%s, '%X/%X', %s,"
		"   'proto_version', '2', 'publication_names', %s, 'messages', 'true', 'binary', '%s',"
		"   'streaming', '%s')"
		" WHERE EXISTS (SELECT %s)) TO STDOUT (FORMAT binary)",
		slot, LSN_FORMAT_ARGS(peek->limit), most_messages,
		repl_pg_literal(repl_log_identifier(peek->source)),
		peek->walsender->binary ? "true" : "false", peek->walsender->takes_parts ? "true" : "false",
		precondition);
}

/* These two yield a place up to which the answer is complete, and then the answer. */
static char *
head_sql(const Peek *peek)
{
	char *copy = repl_pg_literal(psprintf("%s_head", peek->source->base.config.capture_name));
	char *from_copy = psprintf("FROM pg_replication_slots WHERE slot_name = %s", copy);
	char *most = psprintf("(SELECT least(" HEAD_MESSAGES_SQL ", 1e9)::int4 %s)",
						  peek->limit - peek->from.lsn, from_copy);

	return psprintf("%s; %s", copy_slot_sql(peek, copy), messages_sql(peek, copy, most, from_copy));
}

static char *
whole_sql(const Peek *peek)
{
	return psprintf("SELECT least(pg_current_wal_flush_lsn() - '0/0', " UINT64_FORMAT "); %s",
					peek->limit, messages_sql(peek, repl_log_literal(peek->source), "NULL", ""));
}

/* While a SET is uncommitted, the source looks at all settings after each decoded transaction. */
static void
request_answer(Peek *peek)
{
	peek->connection = repl_pg_take_control(peek->source);
	repl_pg_send(peek->connection, psprintf("BEGIN; SET work_mem = '" ANSWER_MEMORY "'; COMMIT; %s",
											peek->is_head ? head_sql(peek) : whole_sql(peek)));
}

/* The connections that we need later are opened while the source decodes. */
static void
begin(Peek *peek)
{
	request_answer(peek);
	if (peek->head != NULL)
		request_answer(peek->head);
	repl_pg_control(peek->source);
	repl_walsender_connect(peek->walsender);
}

/* Takes the results that come before the rows.  False if one is an error. */
static bool
take_preamble(Peek *peek)
{
	Connection *connection = peek->connection;

	while (!peek->copy.is_open && !PQisBusy(connection->pg))
	{
		PGresult *result = repl_pg_next_result(connection);
		ExecStatusType status = PQresultStatus(result);

		if (status == PGRES_TUPLES_OK)
			peek->end = repl_pg_integer(repl_pg_answer(connection, result), 0, 0);
		else if (status == PGRES_COPY_OUT)
			peek->copy =
				(CopyOut){connection, .nfields = 1, .is_open = true, .header_is_due = true};
		else if (status != PGRES_COMMAND_OK)
			return false;
	}
	return true;
}

/* As repl_pg_copy_buffered(). */
static int
buffered_row(Peek *peek)
{
	if (unlikely(!peek->copy.is_open) && !take_preamble(peek))
		return -1;
	return peek->copy.is_open ? repl_pg_copy_buffered(peek->connection) : 0;
}

/* Compressed values can make an answer far larger than its WAL, so its time is limited as well. */
static int
receive_row(Peek *peek)
{
	TimestampTz now = GetCurrentTimestamp();

	repl_walsender_report(peek->walsender, now);
	repl_pg_receive(peek->connection);

	int length = buffered_row(peek);

	if (length != 0)
		peek->dry_since = 0;
	else if (peek->dry_since == 0)
		peek->dry_since = now;
	else if (!peek->is_flowing)
		return TimestampDifferenceExceeds(peek->dry_since, now, repl_source_timeout / 4) ? -1 : 0;
	else if (TimestampDifferenceExceeds(peek->dry_since, now, repl_source_timeout))
	{
		/* A part of a large row is a sign of life too. */
		if (!repl_source_wait_socket(PQsocket(peek->connection->pg), WL_SOCKET_READABLE,
									 repl_source_timeout / 4))
			repl_pg_fail_silent(peek->source->endpoint);
		peek->dry_since = 0;
	}
	return length;
}

/* The source started at the slot, so only a look at it from now on shows that nothing is lost. */
static void
begin_flowing(Peek *peek)
{
	peek->is_flowing = true;
	peek->connection->needs_cancel = false;
	repl_log_inspect(peek->source, peek->from);
}

static bool
end_at(XLogRecPtr lsn, PgoutputMessage *message)
{
	message->kind = PGOUTPUT_KEEPALIVE;
	message->lsn = lsn;
	message->wants_reply = false;
	return true;
}

bool
repl_peek_next(Peek *peek, PgoutputMessage *message)
{
	if (unlikely(peek->connection == NULL))
		begin(peek);
	if (peek->head != NULL)
		peek = peek->head;

	int length = buffered_row(peek);
	Wire row;

	if (length == 0 && (length = receive_row(peek)) == 0)
		return false;
	if (unlikely(!peek->is_flowing))
	{
		/* If the cause is more than a limit on queries, the walsender will meet it too. */
		if (length < 0)
			return end_at(peek->from.lsn, message);
		begin_flowing(peek);
	}
	if (unlikely(!repl_pg_copy_take(&peek->copy, length, &row)))
		return end_at(peek->end, message);

	Cell data = wire_cell(&row, CELL_BINARY);

	if (unlikely(!wire_is_done(&row) || data.state == CELL_NULL ||
				 !repl_pgoutput_parse_bare(data.data, data.length, message)))
		repl_pg_fail_protocol(peek->source->endpoint, "a malformed replication message");
	return true;
}
