/*
 * copy.h
 *	  Receives the rows of a binary COPY, which the source sends as one message each.
 */
#ifndef REPL_PG_COPY_H
#define REPL_PG_COPY_H

#include "source/postgres/connection.h"
#include "source/wire.h"

#define COPY_HEADER_BYTES 19
#define COPY_TRAILER 0xFFFF

/* The signature, no flags and no extension. */
extern const char repl_pg_copy_header[COPY_HEADER_BYTES];

typedef struct CopyOut
{
	Connection *connection;
	int nfields;
	bool is_open;
	bool header_is_due;
} CopyOut;

/* Waits for the COPY that has been sent to begin. */
extern CopyOut repl_pg_copy_begin(Connection *connection, int nfields);
/*
 * Points "row" at the next row's fields.  False after the last, once the COPY and the statements
 * that were sent with it have succeeded.
 */
extern bool repl_pg_copy_next(CopyOut *copy, Wire *row);
/* The same without waiting, after repl_pg_copy_buffered() has returned a "length" other than 0. */
extern bool repl_pg_copy_take(CopyOut *copy, int length, Wire *row);

/* A field of a row or of a record.  It gets "state" unless it is null. */
static inline Cell
wire_cell(Wire *wire, CellState state)
{
	uint32 length = wire_uint32(wire);

	if (length == PG_UINT32_MAX)
		return (Cell){.state = CELL_NULL};
	return (Cell){wire_bytes(wire, length), (int32) length, state};
}

#endif /* REPL_PG_COPY_H */
