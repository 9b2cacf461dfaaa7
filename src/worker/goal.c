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
	bool shares_snapshots; /* else a first load may read its ranges at different times */
	bool knows_tables;
	bool knows_stale_tables;
	Bitmapset *owed; /* ids of the tables that have yet to reach it */
	TimestampTz reached;
} goal;

/* Polls and events have no snapshot that a table could be synced to. */
static bool
has_goals(const Run *run)
{
	return run->streams && !run->polls && !run->flow->reads_events;
}

void
repl_goal_set(const Run *run)
{
	if (goal.time != 0 || !has_goals(run))
		return;
	goal.time = run->review_began;
	goal.ticket = run->review_ticket;
	goal.shares_snapshots = repl_source_shares_snapshots(run->source);
	goal.knows_tables = goal.knows_stale_tables = false;
	goal.reached = 0;
}

static bool
has_synced_past_goal(const FlowTable *table)
{
	return table->progress.phase == PHASE_JOINING && table->progress.snapshot_time > goal.time &&
		   table->load_type != LOAD_DELTA_ONLY;
}

void
repl_goal_note_sync(const FlowTable *table, bool was_loaded)
{
	if ((was_loaded || goal.shares_snapshots) && has_synced_past_goal(table))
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
		bool is_there =
			repl_phase_is_settled(table) || (goal.shares_snapshots && has_synced_past_goal(table));

		if ((!goal.knows_tables || bms_is_member(table->id, goal.owed)) &&
			(repl_review_doubts_existence(route) || !is_there))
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

/* A flow that settles sees to such tables by itself. */
static bool
owes_stale_tables(Run *run)
{
	if (goal.knows_stale_tables || !has_new_work(run))
		return false;
	goal.knows_stale_tables = true;
	return repl_phase_resync_stale(run);
}

uint64
repl_goal_pursue(Run *run)
{
	if (!has_goals(run))
		goal.time = 0;
	if (goal.time == 0)
		return 0;
	strike_off_tables(run);
	/* Records that gather are shipped before the answer, but remote tables may have to wait. */
	if (!bms_is_empty(goal.owed) ||
		(run->holds_cargo && run->flow->target_kind == TARGET_REMOTE_TABLES) ||
		owes_stale_tables(run))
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
