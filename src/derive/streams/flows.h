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

/* Without a key, a reconcile takes a changed row for one that has gone and one that is new. */
typedef struct RepeatGuard RepeatGuard;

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
/* NULL unless the route mirrors a table without a key in a stream. */
extern RepeatGuard *repl_stream_repeat_guard(const Route *route);
/* Takes the differences, deletes first.  Raises an error if an event seems to come again. */
extern void repl_stream_refuse_repeat(RepeatGuard *guard, const Change *change);

static inline bool
repl_row_has_expired(const Expiry *expiry, const Row *row)
{
	return expiry != NULL && !row->nulls[expiry->column] &&
		   (TimestampTz) DatumGetInt64(row->values[expiry->column]) < expiry->until;
}

#endif /* REPL_STREAM_FLOWS_H */
