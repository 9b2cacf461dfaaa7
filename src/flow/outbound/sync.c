/*
 * sync.c
 *	  The steps by which a sync job brings an outbound table in step.
 *
 * A target that can be read is reconciled.  Any other is told that its rows are void, and is sent
 * them all again.  Either way, what the table still has in the outbox goes first, unless it must
 * wait for other tables; see backlog.c.
 */
#include "postgres.h"

#include "flow/outbound/outbound.h"
#include "flow/queue.h"

/* Readers who have taken it for whole would miss what has changed since. */
static bool
can_take_back_load(Route *route, Sink *sink)
{
	const SinkMethods *methods = sink->methods;

	return route->table->created && methods->discard_load != NULL &&
		   (methods->has_whole_load == NULL || !methods->has_whole_load(sink, route->outlet));
}

static bool
can_load(Route *route, Sink *sink)
{
	OutletState state = repl_outlet_read(route->table->id)->state;

	if (route->table->progress.loaded || state == OUTLET_OPEN)
		return false;
	if (state == OUTLET_LOADING)
		return can_take_back_load(route, sink);
	return sink->methods->look(sink, route->outlet) != OCCUPANCY_FILLED;
}

OutletSync
repl_outlet_plan_sync(Route *route)
{
	Sink *sink = repl_flow_sink(route->flow);

	if (repl_table_skips_load(route->table))
		return OUTLET_STREAM;
	if (route->table->target_kind == TARGET_RECORDS)
		return can_load(route, sink) ? OUTLET_LOAD : OUTLET_RELOAD;

	/* Parts go in unseen, so rows that share a key would not be noticed. */
	bool may_share_keys = route->layout->nkeys > 0 && !route->transform->key_is_unique;

	if (may_share_keys || sink->methods->is_bound(sink, route->outlet))
		return OUTLET_RECONCILE;
	return can_load(route, sink) ? OUTLET_LOAD : OUTLET_RECONCILE;
}

/* The changes that the snapshot contains still get records of their own. */
static void
post_queue(Route *route)
{
	TableProgress *progress = &route->table->progress;
	Counts throughput = {0};

	repl_queue_replay(route, progress->snapshot, &throughput);
	progress->applied_snapshot = progress->snapshot;
	repl_table_store_progress(route->table->id, progress);
	repl_throughput_add(route->flow->id, &throughput);
}

static void
post_truncation(Route *route)
{
	Posting *posting = repl_posting_begin(route, false);

	repl_posting_add(posting, &(Change){.kind = CHANGE_TRUNCATE},
					 (Stamp){0, route->table->progress.snapshot_time});
	repl_posting_finish(posting);
}

void
repl_outlet_seal_earlier(Route *route, OutletSync how)
{
	const FlowTable *table = route->table;

	if (how == OUTLET_RECONCILE && !repl_table_retains_rows(table))
		repl_outbox_discard(table->id);
	else if ((how == OUTLET_RECONCILE || how == OUTLET_RELOAD) && table->progress.intact &&
			 table->progress.snapshot != NULL)
		post_queue(route);
	/* Without a key, the rows that are sent again could not replace the earlier ones. */
	if (how == OUTLET_RELOAD && (!repl_table_retains_rows(table) || route->layout->nkeys == 0))
		post_truncation(route);
	repl_outbox_seal(table->id, repl_flow_sink(route->flow)->parcel_bytes, true);
}

static void
ship_all(const Route *route, OutletSync how)
{
	Sink *sink = repl_flow_sink(route->flow);

	while (repl_parcel_ship(route->flow, route->table->id, how == OUTLET_RELOAD) >= 0)
		if (!sink->is_atomic)
			sink->methods->commit(sink);
	if (sink->is_atomic)
		sink->methods->commit(sink);
}

/* Earlier parcels bring the layouts that lead to the present one, so they go before it. */
void
repl_outlet_prepare(Route *route, OutletSync how)
{
	Sink *sink = repl_flow_sink(route->flow);
	int table = route->table->id;
	OutletState state = repl_outlet_read(table)->state;
	bool holds_backlog = how == OUTLET_RECONCILE && repl_table_retains_rows(route->table) &&
						 sink->methods->is_bound(sink, route->outlet);

	if (holds_backlog)
		repl_backlog_hold(route);
	else if (state != OUTLET_NEW)
		ship_all(route, how);
	sink = repl_flow_sink(route->flow); /* which may be another by now */
	if (state == OUTLET_LOADING && how == OUTLET_LOAD)
		sink->methods->discard_load(sink, route->outlet);
	sink->methods->prepare(sink, route->outlet);
	if (!holds_backlog)
		ship_all(route, how);
	if (how != OUTLET_STREAM)
		repl_sent_rows_clear(table);
	repl_outlet_set_state(table, how == OUTLET_LOAD ? OUTLET_LOADING : OUTLET_OPEN);
	repl_outlet_store_shipped(table, 0, NULL);
}

/*
 * A key can be built only on reconciled rows.  They need not be durable here first, since after a
 * crash the table is reconciled again.
 */
static void
ship_reconciled(Route *route, Sink *sink)
{
	if (sink->methods->is_bound(sink, route->outlet))
		return;
	repl_outbox_seal(route->table->id, sink->parcel_bytes, true);
	ship_all(route, OUTLET_RECONCILE);
}

/* An empty parcel gives remote tables a position, by which a restore to an earlier time shows. */
void
repl_outlet_complete(Route *route)
{
	Sink *sink = repl_flow_sink(route->flow);
	bool is_remote = route->table->target_kind == TARGET_REMOTE_TABLES;

	if (is_remote)
		ship_reconciled(route, sink);
	if (sink->methods->complete_load != NULL)
		sink->methods->complete_load(sink, route->outlet);
	repl_outlet_set_state(route->table->id, OUTLET_OPEN);
	if (is_remote)
		repl_outbox_put_layout(route->table->id, repl_layout_to_text(route->outlet));
}

void
repl_outlet_set_aside(Route *route)
{
	Sink *sink = repl_flow_sink(route->flow);

	if (sink->methods->set_aside != NULL)
		sink->methods->set_aside(sink, route->outlet);
}
