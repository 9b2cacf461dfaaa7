/*
 * snapshot.c
 *	  Holds a snapshot of the source in a transaction of the reader connection.
 *
 * Scans run under the savepoint "scan" and roll back to it, which gives up their locks.
 */
#include "postgres.h"

#include "source/postgres/pg_source.h"
#include "support/support.h"

/* Takes over the control connection, so that a process that only scans gets by with one. */
Connection *
repl_pg_reader(PgSource *source)
{
	if (source->reader == NULL)
	{
		source->reader = repl_pg_take_control(source);
		source->reader->watch = (Watch){repl_pg_is_working, source, repl_source_timeout / 4};
	}
	return source->reader;
}

/* "visibility" holds the text of a pg_snapshot: "xmin:xmax:running,running". */
bool
repl_pg_contains(Source *source, const char *visibility, uint64 transaction)
{
	char *cursor;
	uint64 xmin = strtou64(repl_source_stored_body(visibility), &cursor, 10);

	repl_source_stored_require(*cursor == ':', visibility);
	if (transaction < xmin)
		return true;
	if (transaction >= strtou64(cursor + 1, &cursor, 10))
		return false;
	while (*cursor == ':' || *cursor == ',')
		if (transaction == strtou64(cursor + 1, &cursor, 10))
			return false;
	return true;
}

/* A commit is decoded once it is flushed, but may not be visible until a standby confirms it. */
static const char *
find_invisible_delivery(PgSource *source, void *connection)
{
	Answer *answer = repl_pg_query(connection, "SELECT " VISIBILITY_SQL);
	const char *visibility = repl_pg_text(answer, 0, 0);

	for (uint64 i = 0; i < Min(source->delivered, RECENT_TRANSACTIONS); i++)
		if (!repl_pg_contains(&source->base, visibility, source->recent[i]))
			return psprintf("transaction " UINT64_FORMAT ", whose commit is not visible yet",
							source->recent[i]);
	return NULL;
}

void
repl_pg_await_deliveries(PgSource *source, Connection *connection)
{
	if (source->delivered > 0)
		repl_pg_keep_trying(source, find_invisible_delivery, connection, false);
	source->delivered = 0;
}

SourceSnapshot
repl_pg_begin_snapshot(Source *source)
{
	PgSource *self = (PgSource *) source;

	repl_pg_end_snapshot(source);

	Connection *reader = repl_pg_reader(self);

	repl_pg_await_deliveries(self, reader);

	Answer *answer = repl_pg_query(
		reader, BEGIN_SNAPSHOT "; SELECT pg_export_snapshot(), " VISIBILITY_SQL "; SAVEPOINT scan");
	SourceSnapshot snapshot = {.handle = repl_pg_text(answer, 0, 0)};

	if (strlen(snapshot.handle) >= NAMEDATALEN)
		repl_pg_fail_protocol(self->endpoint, "an overlong snapshot name");
	if (source->config.capture != CAPTURE_NONE)
		snapshot.visibility = repl_pg_text(answer, 0, 1);
	self->in_snapshot = true;
	return snapshot;
}

void
repl_pg_join_snapshot(Source *source, const char *handle)
{
	PgSource *self = (PgSource *) source;

	repl_pg_end_snapshot(source);

	Connection *reader = repl_pg_reader(self);

	repl_pg_send(reader, psprintf(BEGIN_SNAPSHOT "; SET TRANSACTION SNAPSHOT %s; SAVEPOINT scan",
								  repl_pg_literal(handle)));
	repl_pg_expect(reader, PGRES_COMMAND_OK);

	PGresult *result = repl_pg_next_result(reader);
	int code = repl_pg_error_code(result);

	if (code != 0 && !repl_error_is_passing(code))
		ereport(
			ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
			errmsg("the snapshot to read from is gone from server \"%s\"", source->config.server),
			errhint("The table is read again under a new snapshot."));
	if (code != 0)
		repl_pg_fail(reader, result);
	repl_pg_finish(reader);
	self->in_snapshot = true;
}

void
repl_pg_end_snapshot(Source *source)
{
	PgSource *self = (PgSource *) source;
	Connection *reader = self->reader;

	if (reader == NULL)
		return;
	if (PQtransactionStatus(reader->pg) == PQTRANS_ACTIVE && !reader->is_told)
	{
		/* A scan was left unfinished. */
		self->reader = NULL;
		repl_pg_disconnect(reader);
	}
	else if (self->in_snapshot)
		repl_pg_tell(reader, "ROLLBACK");
	self->in_snapshot = false;
}
