/*
 * goal.c
 *	  Tells how far a flow has come that never settles, since some table is always due for a sync.
 *
 * A review sets the goal: each table is to have all that the source had when the review began.  A
 * table that has once come that far counts as done even if it falls behind later, as long as it
 * shows a state that the source had.  The goal outlasts a run, which ends with each new table.
 */
#include "postgres.h"

#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "support/support.h"
#include "worker/run.h"

/* Callers would rather find the flow settled, and mostly it is about to be. */
#define GRACE_MS 1000

static struct
{
	TimestampTz time; /* 0 while there is no goal */
	uint64 ticket;
	bool knows_tables;
	Bitmapset *owed; /* ids of the tables that have yet to reach it */
	TimestampTz reached;
} goal;

/* With other sources, a table needs more than its sync to be whole. */
static bool
has_goals(const Run *run)
{
	return run->streams && !run->polls && repl_source_shares_snapshots(run->source) &&
		   run->source->methods->take_stale == NULL;
}

void
repl_goal_set(const Run *run)
{
	if (goal.time != 0 || !has_goals(run))
		return;
	goal.time = run->review_began;
	goal.ticket = run->review_ticket;
	goal.knows_tables = false;
	goal.reached = 0;
}

static bool
has_synced_past_goal(const FlowTable *table)
{
	return table->progress.phase == PHASE_JOINING && table->progress.snapshot_time > goal.time &&
		   table->load_type != LOAD_DELTA_ONLY;
}

void
repl_goal_note_sync(const FlowTable *table)
{
	if (has_synced_past_goal(table))
		goal.owed = bms_del_member(goal.owed, table->id);
}

void
repl_goal_owe(const FlowTable *table)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	goal.owed = bms_add_member(goal.owed, table->id);
	MemoryContextSwitchTo(caller);
}

static void
strike_off_tables(const Run *run)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	Bitmapset *owed = NULL;

	foreach_item (Route, route, run->routes)
	{
		const FlowTable *table = route->table;

		if ((!goal.knows_tables || bms_is_member(table->id, goal.owed)) &&
			(repl_review_doubts_existence(route) ||
			 !(repl_phase_is_settled(table) || has_synced_past_goal(table))))
			owed = bms_add_member(owed, table->id);
	}
	MemoryContextSwitchTo(caller);
	bms_free(goal.owed);
	goal.owed = owed;
	goal.knows_tables = true;
}

static bool
has_new_work(const Run *run)
{
	foreach_item (FlowTable, table, run->tables)
		if (!table->is_paused &&
			(table->progress.phase == PHASE_PENDING || table->progress.phase == PHASE_SYNCING))
			return true;
	return false;
}

uint64
repl_goal_pursue(const Run *run)
{
	if (!has_goals(run))
		goal.time = 0;
	if (goal.time == 0)
		return 0;
	strike_off_tables(run);
	/* Records that gather are shipped before the answer, but remote tables may have to wait. */
	if (!bms_is_empty(goal.owed) ||
		(run->holds_cargo && run->flow->target_kind == TARGET_REMOTE_TABLES))
		return 0;
	if (goal.reached == 0)
	{
		goal.reached = GetCurrentTimestamp();
		repl_report_caught_up(repl_my_slot->caught_up, goal.time);
	}
	if (goal.ticket <= repl_my_slot->ticket_done)
		goal.time = 0;
	if (goal.time == 0 || !repl_time_has_passed(goal.reached, GRACE_MS) || !has_new_work(run))
		return 0;
	return goal.ticket;
}

void
repl_goal_forget(void)
{
	goal.time = 0;
}
