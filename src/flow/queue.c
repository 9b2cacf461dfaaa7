/*
 * queue.c
 *	  Applies the changes that waited for a table.
 *
 * This is where load and stream join.  A snapshot contains, of each row's changes, an unbroken run
 * from the first, so the rest can be applied on top of it.  Likewise a gap in a transaction
 * that the snapshot contains does no harm.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "change/chunk.h"
#include "flow/delivery.h"
#include "flow/ledger.h"
#include "flow/queue.h"
#include "support/options.h"
#include "support/support.h"
#include "target/shards/shards.h"

typedef struct Replay
{
	Route *route;
	const char *snapshot;
	Delivery *delivery;
	uint64 transaction;
	bool wanted; /* that transaction is */
	bool has_gap;
	bool gives_up; /* later changes may not fit, and a reconcile will bring their effect */
	Counts counts;
	MemoryContext home;
	Route *lenient;	   /* if the rows have columns that the target's have yet to get */
	Bitmapset *unseen; /* those of them in which no change has had a value so far */
	Ledger *ledger;	   /* optional */
} Replay;

typedef struct Draining
{
	const Flow *flow;
	Source *source;
	const FlowTable *table;
	Counts *throughput;
} Draining;

void
repl_counts_add(Counts *counts, const Change *change, Stamp stamp)
{
	counts->inserts += change->kind == CHANGE_INSERT;
	counts->updates += change->kind == CHANGE_UPDATE;
	counts->deletes += change->kind == CHANGE_DELETE;
	counts->last_change = stamp.time;
}

void
repl_counts_sum(Counts *sum, const Counts *part)
{
	sum->inserts += part->inserts;
	sum->updates += part->updates;
	sum->deletes += part->deletes;
}

static bool
is_wanted(const Replay *replay, uint64 transaction)
{
	Source *source = replay->route->source;
	const char *applied = replay->route->table->progress.applied_snapshot;

	if (applied != NULL && source->methods->contains(source, applied, transaction))
		return false;
	return replay->snapshot == NULL ||
		   source->methods->contains(source, replay->snapshot, transaction);
}

static bool
has_value(const Row *row, int column)
{
	return row != NULL && !row->nulls[column];
}

/* Writes the changes so far, and goes on with that route. */
static void
renew_delivery(Replay *replay, Route *route)
{
	MemoryContext caller = MemoryContextSwitchTo(replay->home);

	repl_delivery_finish(replay->delivery);
	replay->delivery = repl_delivery_begin(route, DELIVER_CHANGES);
	MemoryContextSwitchTo(caller);
}

/*
 * Images from before and after a column was added would not cancel, and a row without a key would
 * stay in both forms.  So the earlier changes are written when the column's first value shows.
 */
static void
part_at_new_column(Replay *replay, const Change *change)
{
	bool shows = false;

	for (int i = -1; (i = bms_next_member(replay->unseen, i)) >= 0;)
		if (has_value(change->old_row, i) || has_value(change->new_row, i))
		{
			replay->unseen = bms_del_member(replay->unseen, i);
			shows = true;
		}
	if (shows)
		renew_delivery(replay, replay->lenient);
}

static void
replay_change(void *arg, const Change *change, Stamp stamp)
{
	Replay *replay = arg;
	Change fitting = *change;

	if (stamp.transaction != replay->transaction)
	{
		replay->transaction = stamp.transaction;
		replay->wanted = is_wanted(replay, stamp.transaction);
	}
	if (!replay->wanted || replay->gives_up)
		return;
	part_at_new_column(replay, change);
	repl_counts_add(&replay->counts, change, stamp);
	if (replay->ledger == NULL || repl_ledger_post(replay->ledger, &fitting, stamp))
		repl_delivery_add(replay->delivery, &fitting, stamp);
}

static void
replay_gap(void *arg, const char *cause, Stamp stamp)
{
	Replay *replay = arg;
	const Route *route = replay->route;
	bool counts =
		stamp.transaction == 0 ? replay->snapshot == NULL : is_wanted(replay, stamp.transaction);

	if (replay->has_gap || !counts)
		return;
	replay->has_gap = true;
	replay->gives_up = !repl_table_needs_backlog(route->table);
	repl_event(route->flow, route->table->label, "reconcile", cause);
}

static void
read_queue(Replay *replay)
{
	const Route *route = replay->route;
	MemoryContext scratch = repl_context_create(CurrentMemoryContext, "replication queue");
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	QueueCursor cursor = repl_queue_open(route->table->id);
	bytea *chunk;

	while (!replay->gives_up && (chunk = repl_queue_next(&cursor)) != NULL)
	{
		CHECK_FOR_INTERRUPTS();
		if (replay->ledger != NULL && !repl_ledger_covers(replay->ledger, cursor))
		{
			renew_delivery(replay, replay->route);
			repl_ledger_open(replay->ledger, cursor);
		}
		repl_chunk_read(chunk, route->layout, replay_change, replay_gap, replay);
		if (repl_delivery_memory(replay->delivery) > repl_window_memory())
			repl_delivery_relieve(replay->delivery);
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
}

/* The lenient route finds rows without regard to the columns that they have yet to get. */
static void
overlook_added_columns(Replay *replay)
{
	const Route *route = replay->route;

	if (route->stored.nkeys > 0 || route->table->write_mode != WRITE_MIRROR ||
		route->outlet != NULL || !repl_table_retains_rows(route->table))
		return;

	Route *lenient = memcpy(palloc(sizeof(Route)), route, sizeof(Route));

	lenient->stored = repl_route_layout_without(route, DOUBT_ADDED);
	lenient->target.layout = &lenient->stored;
	replay->lenient = lenient;
	for (int i = 0; i < lenient->stored.ncolumns; i++)
		if (lenient->stored.columns[i].doubt == DOUBT_ADDED)
			replay->unseen = bms_add_member(replay->unseen, i);
}

/*
 * If an insert from before a new column did not cancel its delete from after it, the two would pass
 * for an update, and the row would be kept.  The reconcile that follows sees to such columns, and
 * to rewritten ones.  But it cannot restore those in a deleted row that stays, and it needs them
 * if the key is in doubt; then each transaction is tallied by itself.
 */
static Route *
tally_across_ddl(Route *route)
{
	const FlowTable *table = route->table;

	if (table->on_existing_rows != EXISTING_KEEP || route->layout->nkeys == 0 ||
		route->outlet != NULL || route->feed->every_version || repl_route_nets(route) ||
		table->load_type == LOAD_DELTA_ONLY)
		return route;

	Route *lenient = memcpy(palloc(sizeof(Route)), route, sizeof(Route));
	Layout *layout = palloc(sizeof(Layout));
	bool needs_rewritten = repl_route_has_rewritten_column(route) &&
						   (table->ignores_deletes || table->write_mode != WRITE_MIRROR ||
							repl_route_has_rewritten_identity(route));

	*layout = repl_route_layout_without(route, needs_rewritten ? DOUBT_ADDED : DOUBT_REWRITTEN);
	for (int i = 0; i < layout->nkeys; i++)
		layout->columns[layout->keys[i]] = route->layout->columns[layout->keys[i]];
	lenient->layout = layout;
	lenient->feed = memcpy(palloc(sizeof(Feed)), route->feed, sizeof(Feed));
	lenient->feed->every_version = needs_rewritten && !route->source->keeps_order;
	return lenient;
}

Replayed
repl_queue_replay(Route *route, const char *snapshot, Counts *throughput)
{
	bool overlaps =
		route->table->progress.applied_snapshot != NULL && repl_route_may_overlap(route);
	Replay replay = {route, snapshot,
					 .delivery = repl_delivery_begin(tally_across_ddl(route),
													 overlaps ? DELIVER_OVERLAP : DELIVER_CHANGES),
					 .home = CurrentMemoryContext, .ledger = repl_ledger_create(route)};

	overlook_added_columns(&replay);
	read_queue(&replay);
	if (replay.gives_up)
		return (Replayed){.has_gap = true, .is_torn = repl_delivery_discard(replay.delivery)};

	char *unsettled = repl_delivery_finish(replay.delivery);

	if (replay.counts.last_change != 0)
		repl_table_count_changes(route->table->id, &replay.counts);
	repl_counts_sum(throughput, &replay.counts);
	return (Replayed){.unsettled = unsettled, .has_gap = replay.has_gap};
}

static bool
changes_a_type(const SourceTable *before, const SourceTable *next)
{
	for (int i = 0; i < before->ncolumns; i++)
	{
		const SourceColumn *old = &before->columns[i];
		int position = repl_description_position(next, old->id);
		const SourceColumn *new = position < 0 ? old : &next->columns[position];

		if (old->typmod != new->typmod || strcmp(old->type->name, new->type->name) != 0 ||
			strcmp(old->type->schema, new->type->schema) != 0)
			return true;
	}
	return false;
}

static bool
keeps_versions_in_queue(const FlowTable *table)
{
	const TableProgress *progress = &table->progress;
	bool has_queue = progress->phase == PHASE_JOINING || progress->phase == PHASE_HELD ||
					 (progress->phase == PHASE_PENDING && progress->intact);

	return has_queue && repl_table_needs_backlog(table) && table->target_kind == TARGET_LOCAL &&
		   !repl_foreign_has_part(table->target);
}

/* The reconcile that must follow mends whatever the replay leaves unsettled. */
static void
drain(Route *route, Counts *throughput)
{
	repl_target_check(&route->target);
	repl_queue_replay(route, NULL, throughput);
	repl_queue_clear(route->table->id);
	route->queued_bytes = 0;
}

void
repl_queue_drain_before(Route *route, const SourceTable *next, Counts *throughput)
{
	if (keeps_versions_in_queue(route->table) && changes_a_type(route->feed->table, next))
		drain(route, throughput);
}

static void
drain_as_planned(void *arg)
{
	const Draining *draining = arg;
	FlowTable *planned = repl_table_as_planned(draining->flow, draining->table);

	drain(repl_route_open(draining->flow, draining->source, planned), draining->throughput);
}

/* The new settings may be the very remedy for a queue that the former ones cannot apply. */
void
repl_queue_drain_as_planned(const Flow *flow, Source *source, const FlowTable *table,
							Counts *throughput)
{
	if (table->description != NULL && keeps_versions_in_queue(table) &&
		repl_queue_size(table->id) > 0 &&
		repl_attempt(drain_as_planned, &(Draining){flow, source, table, throughput}) != NULL)
		repl_route_take_blame();
}
