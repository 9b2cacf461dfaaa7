/*
 * queue.h
 *	  Applies the changes that waited for a table.
 */
#ifndef REPL_QUEUE_H
#define REPL_QUEUE_H

#include "flow/route.h"

extern void repl_counts_add(Counts *counts, const Change *change, Stamp stamp);
extern void repl_counts_sum(Counts *sum, const Counts *part);

typedef struct Replayed
{
	char *unsettled; /* as from repl_delivery_finish() */
	bool has_gap;	 /* so the table needs a reconcile, and the events say so */
	bool is_torn;	 /* it was given up with some of the changes written */
} Replayed;

/*
 * Applies the queued changes that the table's applied snapshot does not contain, and that
 * "snapshot" does, if given.  They stay queued.
 */
extern Replayed repl_queue_replay(Route *route, const char *snapshot, Counts *throughput);
/*
 * For a table that needs every change, before it follows the description "next".  If that gives a
 * column another type, the queue is applied and emptied while the target can still hold its values.
 */
extern void repl_queue_drain_before(Route *route, const SourceTable *next, Counts *throughput);
/* The same before its route is planned anew, since another projection may not fit those either. */
extern void repl_queue_drain_as_planned(const Flow *flow, Source *source, const FlowTable *table,
										Counts *throughput);

#endif /* REPL_QUEUE_H */
