/*
 * sync.h
 *	  Brings a flow's syncing tables to one source snapshot.
 */
#ifndef REPL_SYNC_H
#define REPL_SYNC_H

#include "utils/hsearch.h"

#include "reconcile/reconcile.h"

/* One process's part in a sync job. */
typedef struct Sync
{
	MemoryContext context;
	uint32 revision; /* the slot's, when the flow was read */
	Flow *flow;
	Source *source;
	List *routes;
	HTAB *routes_by_table;
	int64 first_task; /* none before it is open */
	bool has_snapshot;
	bool replays; /* the plan applies a table's queue before it is reconciled */
} Sync;

/* sync_plan.c */

/*
 * Captures the tables, takes the snapshot and stores the tasks.  Returns how many may run at once.
 */
extern int repl_sync_plan(Sync *sync);

/* sync_tasks.c */

extern void repl_sync_connect(Sync *sync, int flow);
/* Inside a transaction. */
extern Route *repl_sync_route(Sync *sync, FlowTable *table);
/* Inside a transaction, for a source that cannot share: notes it in the table's progress too. */
extern void repl_sync_own_snapshot(Sync *sync, Route *route);
/* Does tasks until none is left; a helper also stops when another flow needs its place. */
extern void repl_sync_work(Sync *sync, bool is_helper);

/* poll.c: a job reads a polled table as its polls do */

/* How to compare the whole table, in a snapshot taken after "time". */
extern Reconciliation repl_poll_plan(const Route *route, const PollState *state, TimestampTz time);
/* After the scan, in its transaction: stores where it leaves the table. */
extern void repl_poll_note(const Route *route, PollState state, const Reconciliation *how);

#endif /* REPL_SYNC_H */
