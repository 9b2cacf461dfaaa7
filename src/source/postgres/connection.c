/*
 * connection.c
 *	  Sends statements and receives results, with a limit on every silence.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "storage/latch.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"

#include "source/postgres/connection.h"
#include "support/options.h"
#include "support/support.h"

int
repl_pg_timeout(const Endpoint *endpoint)
{
	return endpoint->is_target ? repl_target_timeout : repl_source_timeout;
}

bool
repl_pg_is_busy(const Connection *connection, Connection *observer)
{
	char *sql = psprintf("SELECT FROM pg_stat_get_activity(%d)"
						 " WHERE wait_event_type IS DISTINCT FROM 'Client'",
						 connection->pid);

	return repl_pg_query(observer, sql)->rows > 0;
}

void
repl_pg_receive(Connection *connection)
{
	if (!PQconsumeInput(connection->pg))
		repl_pg_fail(connection, NULL);
}

static bool
is_working(Connection *connection)
{
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "replication watch", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	bool working = connection->watch.is_working(connection, connection->watch.arg);

	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
	return working;
}

static void
await_socket(Connection *connection, int events)
{
	bool watched = connection->watch.is_working != NULL;
	int timeout = repl_pg_timeout(connection->endpoint);
	int interval = watched ? connection->watch.interval : timeout;
	int64 silence = 0;

	if (PQsocket(connection->pg) < 0)
		repl_pg_fail(connection, NULL);
	while (repl_pg_wait_socket(connection->pg, events, interval) == 0)
	{
		silence = watched && is_working(connection) ? 0 : silence + interval;
		if (silence >= timeout)
			repl_pg_fail_silent(connection->endpoint);
	}
	repl_pg_receive(connection);
}

static void
flush(Connection *connection)
{
	int unsent;

	while ((unsent = PQflush(connection->pg)) > 0)
		await_socket(connection, WL_SOCKET_READABLE | WL_SOCKET_WRITEABLE);
	if (unsent < 0)
		repl_pg_fail(connection, NULL);
}

void
repl_pg_send(Connection *connection, const char *sql)
{
	if (connection->is_told)
		repl_pg_finish(connection);
	if (!PQsendQuery(connection->pg,
					 pg_server_to_any(sql, (int) strlen(sql), connection->endpoint->encoding)))
		repl_pg_fail(connection, NULL);
	connection->needs_cancel = true;
	flush(connection);
}

void
repl_pg_tell(Connection *connection, const char *sql)
{
	repl_pg_send(connection, sql);
	connection->needs_cancel = false;
	connection->is_told = true;
}

void
repl_pg_copy_put(Connection *connection, const char *data, int length)
{
	CHECK_FOR_INTERRUPTS();
	if (PQputCopyData(connection->pg, data, length) <= 0)
		repl_pg_fail(connection, NULL);
	flush(connection);
}

void
repl_pg_copy_end(Connection *connection)
{
	if (PQputCopyEnd(connection->pg, NULL) <= 0)
		repl_pg_fail(connection, NULL);
	flush(connection);
}

PGresult *
repl_pg_next_result(Connection *connection)
{
	PQclear(connection->result);
	connection->result = NULL;
	CHECK_FOR_INTERRUPTS();
	while (PQisBusy(connection->pg))
		await_socket(connection, WL_SOCKET_READABLE);
	connection->result = PQgetResult(connection->pg);
	if (connection->result == NULL)
		connection->needs_cancel = connection->is_told = false;
	return connection->result;
}

/* Skips the results of commands that yield nothing. */
PGresult *
repl_pg_expect(Connection *connection, ExecStatusType status)
{
	for (;;)
	{
		PGresult *result = repl_pg_next_result(connection);

		if (repl_pg_error_code(result) != 0)
			repl_pg_fail(connection, result);
		if (result != NULL && PQresultStatus(result) == status)
			return result;
		if (PQresultStatus(result) != PGRES_COMMAND_OK)
			repl_pg_fail_protocol(connection->endpoint, "an unexpected result");
	}
}

Answer *
repl_pg_answer(Connection *connection, const PGresult *result)
{
	Answer *answer = palloc(sizeof(Answer));

	answer->rows = PQntuples(result);
	answer->columns = PQnfields(result);
	answer->values = palloc0((Size) answer->rows * answer->columns * sizeof(char *));
	for (int row = 0; row < answer->rows; row++)
		for (int column = 0; column < answer->columns; column++)
		{
			if (PQgetisnull(result, row, column))
				continue;
			answer->values[row * answer->columns + column] = pstrdup(
				pg_any_to_server(PQgetvalue(result, row, column), PQgetlength(result, row, column),
								 connection->endpoint->encoding));
		}
	return answer;
}

Answer *
repl_pg_finish(Connection *connection)
{
	Answer *answer = palloc0(sizeof(Answer));
	PGresult *result;

	while ((result = repl_pg_next_result(connection)) != NULL)
	{
		if (repl_pg_error_code(result) != 0)
			repl_pg_fail(connection, result);
		else if (PQresultStatus(result) == PGRES_TUPLES_OK)
			answer = repl_pg_answer(connection, result);
		else if (PQresultStatus(result) != PGRES_COMMAND_OK)
			repl_pg_fail_protocol(connection->endpoint, "an unexpected result");
	}
	return answer;
}

Answer *
repl_pg_query(Connection *connection, const char *sql)
{
	repl_pg_send(connection, sql);
	return repl_pg_finish(connection);
}

int
repl_pg_copy_buffered(Connection *connection)
{
	PQfreemem(connection->copy_data);
	connection->copy_data = NULL;

	int length = PQgetCopyData(connection->pg, &connection->copy_data, true);

	if (unlikely(length < -1))
		repl_pg_fail(connection, NULL);
	return length;
}

int
repl_pg_copy_await(Connection *connection)
{
	int length = repl_pg_copy_buffered(connection);

	if (likely(length != 0))
		return length;

	/* A busy source has sent more already, and waiting costs several system calls. */
	CHECK_FOR_INTERRUPTS();
	repl_pg_receive(connection);
	while ((length = repl_pg_copy_buffered(connection)) == 0)
		await_socket(connection, WL_SOCKET_READABLE);
	return length;
}

static void
require_shape(bool holds)
{
	if (!holds)
		ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
				errmsg("the server gave an unexpected answer to a query"));
}

char *
repl_pg_optional(const Answer *answer, int row, int column)
{
	require_shape(row < answer->rows && column < answer->columns);
	return answer->values[row * answer->columns + column];
}

char *
repl_pg_text(const Answer *answer, int row, int column)
{
	char *text = repl_pg_optional(answer, row, column);

	require_shape(text != NULL);
	return text;
}

int64
repl_pg_integer(const Answer *answer, int row, int column)
{
	const char *text = repl_pg_text(answer, row, column);
	char *end;
	int64 value = strtoi64(text, &end, 10);

	require_shape(end != text && *end == '\0');
	return value;
}

bool
repl_pg_flag(const Answer *answer, int row, int column)
{
	return repl_pg_text(answer, row, column)[0] == 't';
}

/* No E'' string: in some encodings, conversion puts a backslash byte into other characters. */
char *
repl_pg_literal(const char *text)
{
	StringInfoData literal;

	initStringInfo(&literal);
	appendStringInfoChar(&literal, '\'');
	for (const char *c = text; *c != '\0'; c++)
	{
		if (*c == '\'')
			appendStringInfoChar(&literal, '\'');
		appendStringInfoChar(&literal, *c);
	}
	appendStringInfoChar(&literal, '\'');
	return literal.data;
}

char *
repl_pg_array(const List *texts, const char *type)
{
	List *literals = NIL;

	foreach_item (const char, text, texts)
		literals = lappend(literals, repl_pg_literal(text));
	return psprintf("ARRAY[%s]::%s[]", repl_text_join(literals, ", ", false), type);
}

char *
repl_pg_oid_array(const List *oids)
{
	List *numbers = NIL;

	for (int i = 0; i < list_length(oids); i++)
		numbers = lappend(numbers, psprintf("%u", list_nth_oid(oids, i)));
	return psprintf("'{%s}'::oid[]", repl_text_join(numbers, ",", false));
}
