/*
 * ledger.h
 *	  Keeps an append table without a key from taking back a row that it never got.
 */
#ifndef REPL_LEDGER_H
#define REPL_LEDGER_H

#include "flow/route.h"

typedef struct Ledger Ledger;

/* NULL unless the route's queued changes need one.  Lives in the current memory context. */
extern Ledger *repl_ledger_create(Route *route);
/* Is it ready for the chunk at this cursor of the queue? */
extern bool repl_ledger_covers(const Ledger *ledger, QueueCursor cursor);
/* Makes it ready for some chunks from that one on.  All earlier changes must have been written. */
extern void repl_ledger_open(Ledger *ledger, QueueCursor cursor);
/*
 * Takes each change in order, and makes it fit the target.  False if nothing is left of it.  An
 * update may be left with one row, so the result is only for a tally.
 */
extern bool repl_ledger_post(Ledger *ledger, Change *change, Stamp stamp);

/*
 * Adds the row of each delete that lacks one, before a reconcile.  Such deletes are written if the
 * stream does not show DDL that rewrites a column.
 */
extern void repl_ledger_settle(Route *route, TimestampTz time);

#endif /* REPL_LEDGER_H */
