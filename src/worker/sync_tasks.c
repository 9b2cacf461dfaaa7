/*
 * sync_tasks.c
 *	  Does the tasks of a sync job, each in a transaction of its own that also marks it done.
 */
#include "postgres.h"

#include "access/xact.h"
#include "pgstat.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "flow/delivery.h"
#include "flow/outbound/outbound.h"
#include "flow/quarantine.h"
#include "flow/ledger.h"
#include "flow/queue.h"
#include "reconcile/reconcile.h"
#include "support/support.h"
#include "worker/process.h"
#include "worker/sync.h"

#define TASK_POLL_MS 100
#define PACES_PER_SECOND 20
#define ROWS_WORTH_A_FLUSH 20000

typedef struct RangeLoad
{
	Route *route;
	Delivery *delivery;
	int64 rows;
} RangeLoad;

typedef struct RouteEntry
{
	int table;
	Route *route;
} RouteEntry;

static int64 load_rate;

void
repl_sync_connect(Sync *sync, int flow)
{
	HASHCTL layout = {
		.keysize = sizeof(int), .entrysize = sizeof(RouteEntry), .hcxt = sync->context};

	sync->routes_by_table =
		hash_create("replication routes", 64, &layout, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	sync->revision = repl_my_slot->revision;
	repl_transaction_begin();
	MemoryContextSwitchTo(sync->context);
	sync->flow = repl_flow_read(flow);
	if (sync->flow == NULL)
		ereport(ERROR, errcode(ERRCODE_QUERY_CANCELED), errmsg("the flow was dropped"));
	sync->source = repl_flow_connect(sync->flow, sync->flow->position != NULL, repl_report_blocker);
	load_rate = sync->flow->max_load_rate;
	repl_transaction_commit();
}

Route *
repl_sync_route(Sync *sync, FlowTable *table)
{
	MemoryContext caller = MemoryContextSwitchTo(sync->context);
	Route *route = repl_route_open(sync->flow, sync->source, table);
	RouteEntry *entry = hash_search(sync->routes_by_table, &table->id, HASH_ENTER, NULL);

	entry->route = route;
	sync->routes = lappend(sync->routes, route);
	MemoryContextSwitchTo(caller);
	return route;
}

static Route *
route_for(Sync *sync, int id)
{
	const RouteEntry *entry = hash_search(sync->routes_by_table, &id, HASH_FIND, NULL);

	if (entry != NULL)
		return entry->route;

	MemoryContext caller = MemoryContextSwitchTo(sync->context);
	List *tables = repl_tables_read(sync->flow, id);
	FlowTable *table = tables == NIL ? NULL : linitial(tables);

	MemoryContextSwitchTo(caller);
	if (table == NULL || !table->is_placed || table->is_reshaped)
		ereport(ERROR, errcode(ERRCODE_QUERY_CANCELED),
				errmsg("a table was changed while it was being loaded"));
	return repl_sync_route(sync, table);
}

/* All processes of the job draw on one clock, which each moves on by the rows that it has read. */
static void
pace(void)
{
	static int64 rows;

	if (load_rate == 0 || ++rows < load_rate / PACES_PER_SECOND)
		return;

	TimestampTz now = GetCurrentTimestamp();

	repl_shared_lock();

	TimestampTz until = Max(repl_my_slot->paced_until, now - USECS_PER_SEC / PACES_PER_SECOND) +
						rows * USECS_PER_SEC / load_rate;

	repl_my_slot->paced_until = until;
	repl_shared_unlock();
	rows = 0;
	while ((now = GetCurrentTimestamp()) < until)
		repl_process_nap(TimestampDifferenceMilliseconds(now, until));
}

static void
load_row(void *arg, const Row *row)
{
	RangeLoad *load = arg;

	repl_delivery_put(load->delivery, &(Change){CHANGE_INSERT, .new_row = (Row *) row},
					  load->route->table->progress.snapshot_time);
	load->rows++;
	pace();
}

static void
reject_row(void *arg, const char *key, ErrorData *error)
{
	repl_quarantine_row(((RangeLoad *) arg)->route, key, error);
}

static void
load_range(Route *route, ScanRequest request)
{
	RangeLoad load = {route, repl_delivery_begin(route, DELIVER_RANGE), 0};

	repl_route_scan(
		route, request,
		&(RowReader){load_row, route->flow->quarantine ? reject_row : NULL, .arg = &load});
	repl_delivery_finish(load.delivery);
	repl_table_count_loaded(route->table->id, load.rows, false);
	repl_throughput_add(route->flow->id, &(Counts){.loaded = load.rows});

	/* Until the commit is on disk, each index build would have to look it up for every row. */
	if (load.rows >= ROWS_WORTH_A_FLUSH)
		ForceSyncCommit();
}

/* What the queue holds of the snapshot goes first, so that only true differences are left. */
static void
reconcile(Route *route, Reconciliation how)
{
	FlowTable *table = route->table;
	TableProgress *progress = &table->progress;
	Counts throughput = {0}; /* stored last, since that locks a row which the flow worker needs */

	if (progress->intact && route->outlet == NULL)
		repl_queue_replay(route, progress->snapshot, &throughput);
	repl_ledger_settle(route, how.time);
	PushActiveSnapshot(GetLatestSnapshot());

	Differences found = repl_reconcile(route, how);

	PopActiveSnapshot();
	progress->applied_snapshot = progress->snapshot;
	repl_table_store_progress(table->id, progress);
	repl_table_store_differences(table->id, &found);
	if (!progress->loaded)
		repl_table_count_loaded(table->id, found.rows, true);
	else
		repl_event(route->flow, table->label, "reconciled",
				   psprintf("of " INT64_FORMAT " rows, " INT64_FORMAT " were missing, " INT64_FORMAT
							" extra and " INT64_FORMAT " different",
							found.rows, found.missing, found.extra, found.different));
	throughput.loaded = found.missing + found.different;
	repl_throughput_add(route->flow->id, &throughput);
}

static void
finish(Route *route)
{
	FlowTable *table = route->table;
	TableProgress progress = repl_table_read_progress(table->id);

	if (route->outlet != NULL)
		repl_outlet_complete(route);
	else
		repl_target_complete(&route->target);
	if (!repl_source_shares_snapshots(route->source) && repl_table_streams(table))
		progress.barrier = route->source->methods->barrier(route->source);
	if (!progress.loaded)
	{
		repl_table_store_load_end(table->id);
		repl_event(route->flow, table->label, "loaded", "the table is ready for its changes");
	}

	/* A table that is only streamed had no use for the snapshot, except as its beginning. */
	if (table->load_type != LOAD_DELTA_ONLY || !progress.loaded)
		progress.applied_snapshot = progress.snapshot;
	progress.phase = repl_table_streams(table) ? PHASE_JOINING
					 : table->is_polled		   ? PHASE_REPLICATING
											   : PHASE_COMPLETED;
	progress.loaded = progress.intact = true;
	repl_table_store_progress(table->id, &progress);
	repl_table_clear_doubts(table->id);
	repl_tasks_clear(table->id);
}

static void
use_snapshot(Sync *sync, bool needed)
{
	Source *source = sync->source;

	if (needed && !sync->has_snapshot)
		source->methods->join_snapshot(source, repl_my_slot->job_snapshot);
	if (!needed && sync->has_snapshot &&
		!repl_tasks_remain(sync->flow->id, sync->first_task, STAGE_RECONCILE))
	{
		source->methods->end_snapshot(source);
		sync->has_snapshot = false;
	}
	sync->has_snapshot |= needed;
}

void
repl_sync_own_snapshot(Sync *sync, Route *route)
{
	Source *source = sync->source;
	FlowTable *table = route->table;

	if (repl_table_streams(table))
		table->progress.snapshot = MemoryContextStrdup(
			sync->context, source->methods->begin_own_snapshot(source, list_make1(&table->source)));
	else
		source->methods->begin_snapshot(source);
}

static void
read_table(Route *route, const Task *task)
{
	PollState state = repl_table_read_poll(route->table->id);
	Reconciliation how = repl_poll_plan(route, &state, route->table->progress.snapshot_time);

	how.pace = pace;
	how.scan.bounds = task->detail;
	if (task->stage == STAGE_RANGE)
		load_range(route, how.scan);
	else
		reconcile(route, how);
	repl_poll_note(route, state, &how);
}

static void
read_in_own_snapshot(Sync *sync, Route *route, const Task *task)
{
	Source *source = sync->source;
	bool is_whole = task->detail == NULL;

	if (is_whole)
		repl_sync_own_snapshot(sync, route);
	else
		source->methods->begin_snapshot(source);
	read_table(route, task);
	source->methods->end_snapshot(source);
	if (is_whole)
		repl_table_store_progress(route->table->id, &route->table->progress);
}

static void
work_on_target(Route *route, const Task *task)
{
	ErrorContextCallback frame;

	repl_route_blame(&frame, route->table);
	if (task->stage == STAGE_SEAL)
		repl_outlet_seal_earlier(route, pg_strtoint32(task->detail));
	else if (task->stage == STAGE_PREPARE)
		repl_outlet_prepare(route, pg_strtoint32(task->detail));
	else if (task->stage == STAGE_INDEX)
		repl_target_build_index(&route->target, task->detail);
	else
		finish(route);
	repl_route_unblame(&frame);
}

static void
do_task(Sync *sync, const Task *task)
{
	static const char *const activities[] = {"sealing",		"preparing", "loading",
											 "reconciling", "indexing",	 "finishing"};
	bool shares = repl_source_shares_snapshots(sync->source);

	if (shares)
		use_snapshot(sync, task->stage <= STAGE_RECONCILE);

	Route *route = route_for(sync, task->table);

	repl_process_report(sync->flow,
						psprintf("%s %s", activities[task->stage], route->table->label));
	if (task->stage != STAGE_RANGE && task->stage != STAGE_RECONCILE)
		work_on_target(route, task);
	else if (shares)
		read_table(route, task);
	else
		read_in_own_snapshot(sync, route, task);
	repl_task_done(task);
}

static void
announce_task(const Task *task)
{
	if (task->stage == STAGE_FINISH)
	{
		repl_shared_lock();
		repl_my_slot->job_progress++;
		if (repl_my_slot->latch != NULL)
			SetLatch(repl_my_slot->latch);
		repl_shared_unlock();
	}
	ConditionVariableBroadcast(&repl_my_slot->task_done);
}

static void
reread_rate(Sync *sync)
{
	if (sync->revision == repl_my_slot->revision)
		return;
	sync->revision = repl_my_slot->revision;

	Flow *flow = repl_flow_read(sync->flow->id);

	load_rate = flow == NULL ? 0 : flow->max_load_rate;
}

void
repl_sync_work(Sync *sync, bool is_helper)
{
	bool remain = true;

	while (remain && !(is_helper && repl_shared->is_crowded) &&
		   repl_my_slot->job_fault.sqlerrcode == 0)
	{
		Task task;

		ConditionVariablePrepareToSleep(&repl_my_slot->task_done);
		repl_transaction_begin();
		reread_rate(sync);
		sync->first_task = repl_tasks_first_open(sync->flow->id, sync->first_task);

		bool claimed = repl_task_claim(sync->flow->id, sync->first_task, &task);

		if (claimed)
		{
			ConditionVariableCancelSleep();
			do_task(sync, &task);
		}
		else
			remain = repl_tasks_remain(sync->flow->id, sync->first_task,
									   is_helper ? STAGE_INDEX : STAGE_FINISH);
		if (claimed && task.stage < STAGE_RANGE)
			repl_transaction_commit_durably();
		else
			repl_transaction_commit();

		if (claimed)
			announce_task(&task);
		else if (remain)
			ConditionVariableTimedSleep(&repl_my_slot->task_done, TASK_POLL_MS, PG_WAIT_EXTENSION);
		ConditionVariableCancelSleep();
	}
}
