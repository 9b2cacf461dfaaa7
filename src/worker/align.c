/*
 * align.c
 *	  Gives verify a snapshot of the source and one of the target that ought to be equal.
 *
 * The flow takes the source's snapshot, applies just what that contains, and stands still while
 * verify joins it and takes the target's.  If the source cannot share a snapshot, the flow first
 * stands still for verify to take it, which is then no earlier than the flow's position.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "support/support.h"
#include "worker/run.h"

#define LONGEST_STANDSTILL_MS 10000
#define POLL_MS 1000

/* Returns the snapshot that verify has offered meanwhile, or NULL. */
static char *
stand_still(Alignment from, Alignment state, const char *snapshot)
{
	FlowSlot *slot = repl_my_slot;
	TimestampTz until = repl_time_after(LONGEST_STANDSTILL_MS);

	repl_shared_lock();
	if (slot->alignment == from)
		slot->alignment = state;
	strlcpy(slot->aligned_snapshot, snapshot, NAMEDATALEN);
	repl_shared_unlock();
	ConditionVariableBroadcast(&slot->changed);

	while (slot->alignment == state && GetCurrentTimestamp() < until)
		repl_process_nap(POLL_MS);

	char *offer = palloc(NAMEDATALEN);

	repl_shared_lock();
	strlcpy(offer, slot->aligned_snapshot, NAMEDATALEN);
	if (slot->alignment != ALIGNMENT_OFFERED)
		offer = NULL;
	repl_shared_unlock();
	return offer;
}

static SourceSnapshot
take_snapshot(Source *source)
{
	if (repl_source_shares_snapshots(source))
		return source->methods->begin_snapshot(source);

	/* The time tells this standstill from the next, for which verify's snapshot may be too old. */
	char *offer = stand_still(ALIGNMENT_ASKED, ALIGNMENT_WAITING,
							  psprintf(INT64_FORMAT, GetCurrentTimestamp()));

	return (SourceSnapshot){offer, offer};
}

bool
repl_can_align(const Run *run)
{
	int id = repl_my_slot->aligned_table;

	foreach_item (FlowTable, table, run->tables)
		if ((id == 0 || table->id == id) && !repl_phase_follows_stream(table))
			return false;
	return true;
}

static void
align_tables(Run *run, MemoryContext scratch)
{
	Source *source = run->source;

	repl_transaction_begin();
	MemoryContextSwitchTo(scratch);

	SourceSnapshot snapshot = take_snapshot(source);
	char *barrier = source->methods->barrier(source);

	repl_transaction_commit();
	if (snapshot.handle == NULL)
		return;
	repl_window(run, snapshot.visibility, barrier);

	/* A gap or DDL in that window has left its table behind, and verify asks again. */
	if (run->is_stale || !repl_can_align(run))
		return;
	repl_ship(run, true);
	repl_phase_align_foreign(run, snapshot.visibility);

	MemoryContext caller = MemoryContextSwitchTo(scratch);

	stand_still(repl_source_shares_snapshots(source) ? ALIGNMENT_ASKED : ALIGNMENT_OFFERED,
				ALIGNMENT_READY, snapshot.handle);
	MemoryContextSwitchTo(caller);
}

void
repl_align(Run *run)
{
	MemoryContext scratch = repl_context_create(run->context, "replication alignment");

	align_tables(run, scratch);
	repl_end_alignment();
	if (run->is_stale)
		return;

	repl_transaction_begin();
	run->source->methods->end_snapshot(run->source);
	repl_phase_join(run);
	repl_transaction_commit();
	MemoryContextDelete(scratch);
}

void
repl_end_alignment(void)
{
	repl_shared_lock();
	if (repl_my_slot->alignment != ALIGNMENT_NONE)
		repl_my_slot->alignment = ALIGNMENT_ASKED;
	repl_shared_unlock();
}
