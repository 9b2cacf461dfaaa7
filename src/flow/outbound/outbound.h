/*
 * outbound.h
 *	  The part of a route that leads out of this database.  target/sink.h has the principle.
 */
#ifndef REPL_OUTBOUND_H
#define REPL_OUTBOUND_H

#include "catalog/outbox.h"
#include "flow/route.h"

/* outlet.c */

/* Opens it on first use.  It lasts as long as the flow's record, or until it is closed. */
extern Sink *repl_flow_sink(const Flow *flow);
extern void repl_flow_close_sink(const Flow *flow);

/* Refuses the settings that make no sense for an outbound flow. */
extern void repl_outlet_check_flow(const Flow *flow);
/* Finds the route's place on the target, or chooses one.  Needs no layout. */
extern void repl_outlet_find(Route *route);
/* A TypeResolver for values that only pass through, and so need none of the source's own types. */
extern LocalType repl_outlet_resolve_type(const SourceColumn *column, void *unused);
/* The layout's columns in the types that sinks are given. */
extern LayoutColumn *repl_outlet_columns(const Layout *layout);
/* Once the route has its layout: raises an error if the target cannot take it.  Changes nothing. */
extern void repl_outlet_check(Route *route);
/* Records an established route, and sets needs_sync if its new layout calls for that. */
extern void repl_outlet_commit(Route *route);

/* Like repl_target_scan(), or with "keys" like repl_target_fetch(). */
extern void repl_outlet_scan(Route *route, List *keys, RowCallback callback, void *arg);
/* Before a comparison that writes: removes the rows that its changes could not single out. */
extern void repl_outlet_remove_strays(Route *route, List *keys);

/* Polls of such a table compare with what it has sent. */
static inline bool
repl_table_remembers_rows(const FlowTable *table)
{
	return table->is_polled && table->target_kind == TARGET_RECORDS;
}

/* vetting.c */

/* Raises an error about the data unless the row can become a record. */
extern void repl_outlet_vet_row(Route *route, const Row *row);

/* posting.c */

/* Turns one table's changes into records.  It lives in the current memory context. */
typedef struct Posting Posting;

/* The records of a load, which are all inserts, go straight to the sink; others to the outbox. */
extern Posting *repl_posting_begin(Route *route, bool is_load);
extern void repl_posting_add(Posting *posting, const Change *change, Stamp stamp);
extern Size repl_posting_memory(const Posting *posting);
/* Frees that memory. */
extern void repl_posting_flush(Posting *posting);
extern void repl_posting_finish(Posting *posting);

/* parcels.c */

/*
 * Hands the table's first sealed parcel to the sink, and deletes it: so the sink must commit before
 * this transaction does.  Returns its bytes, or -1 if there is none.  If a reload follows, records
 * that the target refuses are left out.
 */
extern int64 repl_parcel_ship(const Flow *flow, int table, bool reload_follows);

/* backlog.c */

/* For a table under foreign keys: gives its sealed parcels the present layout. */
extern void repl_backlog_hold(Route *route);
/* All rows that the remote table will have once its outbox is shipped. */
extern void repl_backlog_scan(Route *route, RowCallback callback, void *arg);

/* sync.c: the steps by which a sync job brings an outbound table in step */

typedef enum OutletSync
{
	OUTLET_LOAD,	  /* for the first time, in parts */
	OUTLET_RELOAD,	  /* likewise, but marked as a truncation and inserts */
	OUTLET_RECONCILE, /* with what the target has */
	OUTLET_STREAM	  /* it is delta_only, or its rows are trusted */
} OutletSync;

extern OutletSync repl_outlet_plan_sync(Route *route);
/* Seals all that goes before the rows.  It must be durable before the next step. */
extern void repl_outlet_seal_earlier(Route *route, OutletSync how);
/* Ships that, and readies the target.  It must be durable before any row is sent. */
extern void repl_outlet_prepare(Route *route, OutletSync how);
extern void repl_outlet_complete(Route *route);
/* Like repl_target_set_aside().  Records need none, as they stay anyway. */
extern void repl_outlet_set_aside(Route *route);

#endif /* REPL_OUTBOUND_H */
