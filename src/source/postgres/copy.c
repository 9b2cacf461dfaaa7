/*
 * copy.c
 *	  Checks the framing of a binary COPY, so that a short read is never taken for its end.
 */
#include "postgres.h"

#include "source/postgres/copy.h"

const char repl_pg_copy_header[COPY_HEADER_BYTES] = "PGCOPY\n\377\r\n";

CopyOut
repl_pg_copy_begin(Connection *connection, int nfields)
{
	repl_pg_expect(connection, PGRES_COPY_OUT);
	return (CopyOut){connection, nfields, .is_open = true, .header_is_due = true};
}

static void
skip_header(Wire *wire)
{
	const char *header = wire_bytes(wire, COPY_HEADER_BYTES);

	if (header != NULL && memcmp(header, repl_pg_copy_header, COPY_HEADER_BYTES) != 0)
		wire_break(wire);
}

/* Only a trailer and then success prove that no row is missing. */
static bool
finish(CopyOut *copy, bool after_trailer)
{
	Connection *connection = copy->connection;

	if (after_trailer && repl_pg_copy_await(connection) > 0)
		repl_pg_fail_protocol(connection->endpoint, "rows after the last one");
	copy->is_open = false;
	repl_pg_expect(connection, PGRES_COMMAND_OK);
	repl_pg_finish(connection);
	if (!after_trailer)
		repl_pg_fail_protocol(connection->endpoint, "a table that was cut short");
	return false;
}

bool
repl_pg_copy_take(CopyOut *copy, int length, Wire *row)
{
	if (unlikely(length < 0))
		return finish(copy, false);
	*row = wire_open(copy->connection->copy_data, length);
	if (unlikely(copy->header_is_due))
		skip_header(row);
	copy->header_is_due = false;

	uint16 nfields = wire_uint16(row);

	if (unlikely(nfields == COPY_TRAILER))
		return finish(copy, true);
	if (unlikely(nfields != copy->nfields))
		wire_break(row);
	return true;
}

bool
repl_pg_copy_next(CopyOut *copy, Wire *row)
{
	return copy->is_open && repl_pg_copy_take(copy, repl_pg_copy_await(copy->connection), row);
}
