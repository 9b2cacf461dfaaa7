/*
 * phase.c
 *	  Moves tables between the phases that records.h lists.
 *
 * A syncing table's state is the job's to write, and all the others' are the flow worker's.
 */
#include "postgres.h"

#include "catalog/outbox.h"
#include "flow/queue.h"
#include "support/support.h"
#include "worker/run.h"

void
repl_phase_set(FlowTable *table, Phase phase)
{
	table->progress.phase = phase;
	repl_table_store_progress(table->id, &table->progress);
}

static void
adopt_progress(Run *run, FlowTable *table, const TableProgress *stored)
{
	TableProgress *progress = &table->progress;

	if (table->progress_context != NULL)
		MemoryContextDelete(table->progress_context);

	MemoryContext context = table->progress_context =
		AllocSetContextCreate(run->context, "replication progress", ALLOCSET_SMALL_SIZES);

	*progress = *stored;
	progress->capture_mark = repl_text_copy(context, stored->capture_mark);
	progress->storage = repl_text_copy(context, stored->storage);
	progress->snapshot = repl_text_copy(context, stored->snapshot);
	progress->barrier = repl_text_copy(context, stored->barrier);
	progress->applied_snapshot = repl_text_copy(context, stored->applied_snapshot);
}

void
repl_phase_refresh(Run *run)
{
	List *ids = repl_tables_not_syncing(run->flow->id);
	Bitmapset *released = NULL;

	for (int i = 0; i < list_length(ids); i++)
		released = bms_add_member(released, list_nth_int(ids, i));

	foreach_item (FlowTable, table, run->tables)
	{
		if (table->progress.phase != PHASE_SYNCING || !bms_is_member(table->id, released))
			continue;

		TableProgress stored = repl_table_read_progress(table->id);
		bool was_loaded = table->progress.loaded;

		adopt_progress(run, table, &stored);
		repl_goal_note_sync(table, was_loaded);
		run->needs_review |= stored.phase == PHASE_PENDING;
		run->may_have_cargo = true;
	}
}

void
repl_phase_reclaim(Run *run, FlowTable *table)
{
	if (table->progress.phase == PHASE_SYNCING)
		repl_job_cut(run, table);
}

void
repl_phase_await_review(Run *run, const FlowTable *table)
{
	MemoryContext caller = MemoryContextSwitchTo(run->context);

	run->unreviewed = bms_add_member(run->unreviewed, table->id);
	run->needs_review = true;
	MemoryContextSwitchTo(caller);
}

static bool
loses_changes(Resync cause)
{
	return cause == RESYNC_UNSEEN || cause == RESYNC_GAP;
}

static bool
stays_intact(const FlowTable *table, Resync cause)
{
	const TableProgress *progress = &table->progress;

	if (table->reads_events)
		return progress->loaded;
	if (!progress->loaded || !repl_table_streams(table) || progress->phase == PHASE_COMPLETED ||
		(progress->phase == PHASE_PENDING && !progress->intact))
		return false;
	if (table->load_type == LOAD_DELTA_ONLY)
		return !loses_changes(cause);
	if (cause == RESYNC_GAP)
		return repl_table_needs_every_change(table);
	return cause == RESYNC_REPAIR || repl_table_needs_backlog(table);
}

void
repl_phase_leave_behind(Run *run, FlowTable *table, Resync cause, const char *why, bool is_torn)
{
	repl_phase_reclaim(run, table);
	if (table->progress.phase == PHASE_GONE || !table->is_placed)
		return;

	/* A table that waits for a reconcile anyway still has versions to lose. */
	bool is_news =
		table->progress.phase != PHASE_PENDING ||
		(loses_changes(cause) && table->progress.intact && repl_table_needs_every_change(table));

	table->progress.intact = stays_intact(table, cause);
	if (!table->progress.intact)
	{
		repl_queue_clear(table->id);
		if (table->target_kind == TARGET_REMOTE_TABLES)
			is_torn |= repl_outbox_discard(table->id);
		table->progress.applied_snapshot = NULL;
	}
	if (why != NULL && table->progress.loaded && is_news)
		repl_event(run->flow, table->label, "reconcile", why);
	repl_phase_set(table, PHASE_PENDING);
	repl_phase_await_review(run, table);
	if (is_torn)
		repl_goal_owe(table);
}

void
repl_phase_resync(Run *run, FlowTable *table, Resync cause, const char *why)
{
	repl_phase_leave_behind(run, table, cause, why, true);
}

void
repl_phase_repair_unsettled(Run *run, FlowTable *table, const char *key)
{
	if (key != NULL)
		repl_phase_resync(run, table, RESYNC_REPAIR,
						  psprintf("the change to key %s does not fit the target's rows", key));
}

bool
repl_phase_resync_stale(Run *run)
{
	if (run->source->methods->take_stale == NULL)
		return false;
	repl_transaction_begin();

	List *feeds = run->source->methods->take_stale(run->source);

	foreach_item (Feed, feed, feeds)
	{
		FlowTable *table = ((Route *) feed->owner)->table;

		/* Changes that come in no order do not add up if some are missing between them. */
		bool is_gap = table->load_type == LOAD_DELTA_ONLY || !run->source->keeps_order;

		repl_phase_resync(run, table, is_gap ? RESYNC_GAP : RESYNC_REPAIR,
						  "rows may have changed without events, as by a foreign key's action or "
						  "in part of an SAP record");
	}
	repl_transaction_commit();
	return feeds != NIL;
}

static bool
can_join(const Run *run, const FlowTable *table)
{
	const TableProgress *progress = &table->progress;

	if (table->is_paused || (progress->phase != PHASE_JOINING && progress->phase != PHASE_HELD))
		return false;
	return progress->barrier == NULL ||
		   run->source->methods->reached(run->source, run->position.data, progress->barrier);
}

static void
replay_snapshot(Run *run, Route *route)
{
	TableProgress *progress = &route->table->progress;

	if (!route->target.is_foreign || progress->snapshot == NULL ||
		repl_text_equal(progress->snapshot, progress->applied_snapshot))
		return;
	repl_queue_replay(route, progress->snapshot, &run->throughput);
	progress->applied_snapshot = progress->snapshot;
	repl_table_store_progress(route->table->id, progress);
}

/* The snapshot is stored first, so that a repeat cuts the queue at the same place. */
void
repl_phase_align_foreign(Run *run, const char *snapshot)
{
	foreach_item (Route, route, run->routes)
	{
		FlowTable *table = route->table;

		if (!route->target.is_foreign || table->progress.phase != PHASE_HELD)
			continue;
		repl_transaction_begin();
		table->progress.snapshot = pstrdup(snapshot);
		repl_table_store_progress(table->id, &table->progress);

		TableProgress stored = repl_table_read_progress(table->id);

		adopt_progress(run, table, &stored);
		repl_transaction_commit_durably();

		repl_transaction_begin();
		replay_snapshot(run, route);
		repl_transaction_commit();
	}
}

/* Past the barrier, no transaction of the snapshot is still to come. */
void
repl_phase_join(Run *run)
{
	foreach_item (Route, route, run->routes)
	{
		FlowTable *table = route->table;
		bool was_joining = table->progress.phase == PHASE_JOINING;

		if (!can_join(run, table))
			continue;
		replay_snapshot(run, route);

		Replayed replayed = repl_queue_replay(route, NULL, &run->throughput);

		repl_queue_clear(table->id);
		route->queued_bytes = 0;
		table->progress.snapshot = table->progress.applied_snapshot = NULL;
		table->progress.barrier = NULL;
		repl_phase_set(table, PHASE_REPLICATING);
		if (replayed.has_gap)
			repl_phase_leave_behind(run, table, RESYNC_UNSEEN, NULL, replayed.is_torn);
		repl_phase_repair_unsettled(run, table, replayed.unsettled);

		/* The position may be ahead of the stored one, which lies before the barrier. */
		repl_flow_store_position(run->flow->id, run->position.data, 0);
		run->has_written = run->is_unsaved = run->may_have_cargo = true;

		if (table->reads_events)
			repl_run_expect_events(run);

		/* Surveys have passed over its capture while it was syncing. */
		if (was_joining)
			resetStringInfo(&run->activity);
	}
}

bool
repl_phase_is_settled(const FlowTable *table)
{
	Phase phase = table->progress.phase;

	return table->is_paused || phase == PHASE_REPLICATING || phase == PHASE_COMPLETED ||
		   phase == PHASE_GONE;
}

bool
repl_phase_follows_stream(const FlowTable *table)
{
	return repl_phase_is_settled(table) || table->progress.phase == PHASE_HELD;
}

bool
repl_phase_all_settled(const Run *run)
{
	foreach_item (FlowTable, table, run->tables)
		if (!repl_phase_is_settled(table))
			return false;
	return true;
}

TimestampTz
repl_phase_freshness(const Run *run, TimestampTz streamed)
{
	foreach_item (FlowTable, table, run->tables)
		if (table->progress.loaded && repl_table_streams(table) &&
			!repl_phase_follows_stream(table))
			return 0;
	return streamed;
}
