/*
 * queue.c
 *	  Applies the changes that waited for a table.
 *
 * This is where load and stream join.  A snapshot contains, of each row's changes, an unbroken run
 * from the first, so the rest can be applied on top of it.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "change/chunk.h"
#include "flow/delivery.h"
#include "flow/queue.h"
#include "support/options.h"
#include "support/support.h"

typedef struct Replay
{
	Route *route;
	const char *snapshot;
	Delivery *delivery;
	uint64 transaction;
	bool wanted; /* that transaction is */
	Counts counts;
} Replay;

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

static void
replay_change(void *arg, const Change *change, Stamp stamp)
{
	Replay *replay = arg;

	if (stamp.transaction != replay->transaction)
	{
		replay->transaction = stamp.transaction;
		replay->wanted = is_wanted(replay, stamp.transaction);
	}
	if (!replay->wanted)
		return;
	repl_counts_add(&replay->counts, change, stamp);
	repl_delivery_add(replay->delivery, change, stamp);
}

char *
repl_queue_replay(Route *route, const char *snapshot, Counts *throughput)
{
	bool overlaps =
		route->table->progress.applied_snapshot != NULL && repl_route_may_overlap(route);
	Replay replay = {route, snapshot,
					 .delivery =
						 repl_delivery_begin(route, overlaps ? DELIVER_OVERLAP : DELIVER_CHANGES)};
	MemoryContext scratch = repl_context_create(CurrentMemoryContext, "replication queue");
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	int64 cursor = 0;
	bytea *chunk;

	while ((chunk = repl_queue_next(route->table->id, &cursor)) != NULL)
	{
		CHECK_FOR_INTERRUPTS();
		repl_chunk_read(chunk, route->layout, replay_change, &replay);
		if (repl_delivery_memory(replay.delivery) > repl_window_memory())
			repl_delivery_relieve(replay.delivery);
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);

	char *unsettled = repl_delivery_finish(replay.delivery);

	if (replay.counts.last_change != 0)
		repl_table_count_changes(route->table->id, &replay.counts);
	repl_counts_sum(throughput, &replay.counts);
	return unsettled;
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

/* The reconcile that a new type calls for mends whatever the replay leaves unsettled. */
void
repl_queue_drain_before(Route *route, const SourceTable *next, Counts *throughput)
{
	const FlowTable *table = route->table;
	const TableProgress *progress = &table->progress;
	bool has_queue = progress->phase == PHASE_JOINING || progress->phase == PHASE_HELD ||
					 (progress->phase == PHASE_PENDING && progress->intact);

	if (!has_queue || !repl_table_needs_every_change(table) || route->outlet != NULL ||
		route->target.is_foreign || !changes_a_type(route->feed->table, next))
		return;
	repl_target_check(&route->target);
	repl_queue_replay(route, NULL, throughput);
	repl_queue_clear(table->id);
	route->queued_bytes = 0;
}
