/*
 * flows.h
 *	  What a flow must know of a target that is a stream.
 *
 * A flow takes a row that its target lacks for one that is yet to be written.  A stream may have
 * had the row and let it go, and would count it again.
 */
#ifndef REPL_STREAM_FLOWS_H
#define REPL_STREAM_FLOWS_H

#include "flow/route.h"

/* The rows that a target may have let go: those whose time is before "until". */
typedef struct Expiry
{
	int column; /* of the route's layout */
	TimestampTz until;
} Expiry;

/* Is it a stream, or a table that a window or pattern reads? */
extern bool repl_streams_use(Oid relation);
/* Refuses "action" if a window or pattern reads that column. */
extern void repl_streams_protect(Oid relation, AttrNumber column, const char *action);

/* Is the target a stream without retention, from which a cut load cannot be resumed? */
extern bool repl_stream_discards(const Route *route);
/* Might the target lack rows that this table has given it? */
extern bool repl_stream_has_let_go(const Route *route);
/* NULL if it has not.  Raises an error if there is no telling which rows those are. */
extern Expiry *repl_stream_expiry(const Route *route);
/* Of the route's layout; -1 if the target is no stream, or the source does not give the time. */
extern int repl_stream_time_column(const Route *route);

static inline bool
repl_row_has_expired(const Expiry *expiry, const Row *row)
{
	return expiry != NULL && !row->nulls[expiry->column] &&
		   (TimestampTz) DatumGetInt64(row->values[expiry->column]) < expiry->until;
}

#endif /* REPL_STREAM_FLOWS_H */
