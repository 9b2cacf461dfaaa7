/*
 * sync_plan.c
 *	  The start of a sync job: capture, one snapshot, and the tasks that bring each table to it.
 *
 * The flow worker has been queueing the tables' changes since before the snapshot, and capture()
 * has waited out every transaction that might have escaped that.  So each change is either in the
 * snapshot or in the queue, and the snapshot tells which.
 *
 * Where the source cannot share a snapshot, each table has its own.  A task that reads a whole
 * table takes it; for a table in ranges it is taken here, and the ranges are read later than that.
 */
#include "postgres.h"

#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "flow/outbound/outbound.h"
#include "derive/streams/flows.h"
#include "support/options.h"
#include "support/support.h"
#include "worker/process.h"
#include "worker/sync.h"

/* A range holds a lock on the source, so a slowed load reads ranges of about a second. */
#define ASSUMED_ROW_BYTES 100
/* Less work than this is not worth another process. */
#define BYTES_PER_PROCESS (1024 * 1024)
#define TABLES_PER_PROCESS 16

typedef struct JobPlan
{
	Sync *sync;
	List *syncing; /* of Route */
	SourceSnapshot snapshot;
	TimestampTz time; /* before writers are waited out, so what the snapshot lacks is later */
	const char *barrier;
	List *sightings;
	int last_sighting;
	int64 bytes;
	int tasks;
} JobPlan;

typedef struct Bystander
{
	Sync *sync;
	FlowTable *table;
} Bystander;

static void
open_bystander(void *arg)
{
	Bystander *bystander = arg;

	repl_sync_route(bystander->sync, bystander->table);
}

/*
 * A table that is not syncing is the flow worker's, which may be fitting its target to DDL or new
 * settings.  A fault that lasts is one that the flow worker meets too, when it starts over.
 */
static void
open_route_of_bystander(Sync *sync, FlowTable *table)
{
	if (repl_attempt(open_bystander, &(Bystander){sync, table}) != NULL)
		ereport(ERROR, errcode(ERRCODE_REPL_RESCAN),
				errmsg("table %s is being changed", table->label));
}

/* With "all", also routes for the tables that are captured but not syncing. */
static void
open_routes(JobPlan *plan, bool all)
{
	Sync *sync = plan->sync;

	MemoryContextSwitchTo(sync->context);

	List *tables = repl_tables_read(sync->flow, 0);

	foreach_item (FlowTable, table, tables)
	{
		bool syncing = table->progress.phase == PHASE_SYNCING && !table->is_reshaped;

		if (table->description == NULL || !(syncing || (all && repl_table_streams(table))))
			continue;
		if (syncing)
			plan->syncing = lappend(plan->syncing, repl_sync_route(sync, table));
		else
			open_route_of_bystander(sync, table);
		if (list_length(sync->routes) % TABLES_PER_TRANSACTION == 0)
		{
			repl_transaction_commit();
			repl_transaction_begin();
			MemoryContextSwitchTo(sync->context);
		}
	}
}

static void
capture_tables(JobPlan *plan)
{
	Source *source = plan->sync->source;

	repl_transaction_begin();

	List *feeds = repl_routes_feeds(plan->syncing, true);

	if (feeds != NIL)
		repl_objects_store(plan->sync->flow->id, source->methods->objects(source, feeds), false);
	repl_transaction_commit_durably();

	repl_transaction_begin();
	PopActiveSnapshot();
	feeds = repl_routes_feeds(plan->syncing, true);
	MemoryContextSwitchTo(plan->sync->context);
	if (feeds != NIL)
	{
		source->methods->capture(source, feeds);
		plan->sightings = source->methods->survey(source, NIL, feeds);
	}
	repl_transaction_commit();
}

static void
release_tables(Sync *sync)
{
	Source *source = sync->source;

	repl_transaction_begin();
	PopActiveSnapshot();

	List *feeds = repl_routes_feeds(sync->routes, true);

	source->methods->release(source, feeds);
	repl_objects_store(sync->flow->id, source->methods->objects(source, feeds), true);
	repl_flow_add_releases(sync->flow->id, -sync->flow->releases_due);
	repl_transaction_commit();
}

static void
add_task(JobPlan *plan, const Route *route, Stage stage, const char *detail, int64 bytes)
{
	repl_task_add(route->flow->id, route->table->id, stage, detail, bytes);
	plan->bytes += bytes;
	plan->tasks += stage >= STAGE_RANGE && stage != STAGE_FINISH;
}

static int64
total_bytes(List *ranges)
{
	int64 bytes = 0;

	foreach_item (SourceRange, range, ranges)
		bytes += Max(range->bytes, 1);
	return bytes;
}

/* Rows of a cut load may have been read twice or not at all, which only deleting can put right. */
static bool
can_resume_ranges(const Route *route, const char *storage)
{
	const FlowTable *table = route->table;

	return repl_text_equal(table->progress.storage, storage) && table->write_mode == WRITE_MIRROR &&
		   !repl_table_retains_rows(table);
}

/* Ranges go in unseen, so something else must notice rows that share a key. */
static bool
can_load_ranges(const Route *route)
{
	return !repl_target_has_rows(&route->target) && !repl_stream_has_let_go(route) &&
		   (route->transform->key_is_unique || route->layout->nkeys == 0 ||
			(!route->flow->quarantine && repl_target_guards_key(&route->target)));
}

static void
mark_beginning(JobPlan *plan, Route *route)
{
	Source *source = plan->sync->source;

	repl_sync_own_snapshot(plan->sync, route);
	source->methods->end_snapshot(source);
}

static void
plan_ranges(JobPlan *plan, Route *route, List *ranges)
{
	bool shares = repl_source_shares_snapshots(route->source);

	if (repl_stream_discards(route) ||
		(!shares && (list_length(ranges) == 1 || !repl_route_may_overlap(route))))
	{
		add_task(plan, route, STAGE_RANGE, NULL, total_bytes(ranges));
		return;
	}
	if (!shares)
		mark_beginning(plan, route);
	foreach_item (SourceRange, range, ranges)
		add_task(plan, route, STAGE_RANGE, range->bounds, Max(range->bytes, 1));
}

static void
plan_rows(JobPlan *plan, Route *route, List *ranges, const char *storage)
{
	FlowTable *table = route->table;
	bool is_bare = table->created && route->flow->origin == NULL && table->partition_by == NULL;

	if (!table->progress.loaded && repl_tasks_keep_ranges(table->id) && is_bare)
	{
		if (can_resume_ranges(route, storage))
		{
			repl_event(route->flow, table->label, "load", "the load resumes where it was cut");
			add_task(plan, route, STAGE_RECONCILE, NULL, 1);
			plan->bytes += total_bytes(ranges);
			plan->tasks += list_length(ranges);
			return;
		}
		repl_target_discard_load(&route->target);
	}
	repl_tasks_clear(table->id);
	if (table->progress.loaded || !can_load_ranges(route))
	{
		add_task(plan, route, STAGE_RECONCILE, NULL, total_bytes(ranges));
		return;
	}
	repl_table_count_loaded(table->id, 0, true);
	repl_rejects_clear_until(table->id, plan->time);
	plan_ranges(plan, route, ranges);
}

static void
plan_local_table(JobPlan *plan, Route *route, List *ranges, const char *storage)
{
	if (repl_table_skips_load(route->table))
		repl_tasks_clear(route->table->id);
	else
		plan_rows(plan, route, ranges, storage);

	List *indexes = repl_target_missing_indexes(&route->target);

	foreach_item (char, index, indexes)
		add_task(plan, route, STAGE_INDEX, index, 0);
}

static void
plan_outbound_table(JobPlan *plan, Route *route, List *ranges)
{
	int table = route->table->id;
	OutletSync how = repl_outlet_plan_sync(route);

	repl_tasks_clear(table);
	add_task(plan, route, STAGE_SEAL, psprintf("%d", how), 0);
	add_task(plan, route, STAGE_PREPARE, psprintf("%d", how), 0);
	if (how == OUTLET_RECONCILE)
		add_task(plan, route, STAGE_RECONCILE, NULL, total_bytes(ranges));
	else if (how != OUTLET_STREAM)
	{
		repl_table_count_loaded(table, 0, true);
		repl_rejects_clear_until(table, plan->time);
		plan_ranges(plan, route, ranges);
	}
}

/* Sightings mostly come in the order of the routes, so the search starts where the last ended. */
static const char *
capture_mark_of(JobPlan *plan, const Route *route)
{
	int count = list_length(plan->sightings);

	for (int i = 0; i < count; i++)
	{
		const Sighting *sighting = list_nth(plan->sightings, plan->last_sighting);

		if (strcmp(sighting->id, route->feed->table->id) == 0)
			return sighting->capture_mark;
		plan->last_sighting = (plan->last_sighting + 1) % count;
	}
	return NULL;
}

static void
plan_table(JobPlan *plan, Route *route, List *ranges, const char *storage)
{
	FlowTable *table = route->table;
	TableProgress *progress = &table->progress;
	ErrorContextCallback frame;

	repl_route_blame(&frame, table);
	progress->snapshot = plan->snapshot.visibility;
	if (repl_table_skips_load(table) && !repl_source_shares_snapshots(route->source))
		mark_beginning(plan, route);
	if (route->outlet != NULL)
		plan_outbound_table(plan, route, ranges);
	else
		plan_local_table(plan, route, ranges, storage);
	add_task(plan, route, STAGE_FINISH, NULL, 0);

	plan->sync->replays |= progress->intact && table->load_type != LOAD_DELTA_ONLY;
	progress->capture_mark = capture_mark_of(plan, route);
	if (!table->reads_events || !progress->loaded)
		progress->storage = storage;
	progress->snapshot_time = plan->time;
	progress->barrier = plan->barrier;
	repl_table_store_progress(table->id, progress);
	repl_route_unblame(&frame);
}

static int64
range_bytes(const Flow *flow)
{
	int64 bytes = (int64) repl_range_size_kb * 1024;

	if (flow->max_load_rate != 0)
		bytes = Min(bytes, flow->max_load_rate * ASSUMED_ROW_BYTES);
	return flow->target == NULL ? bytes : Max(bytes, repl_flow_sink(flow)->part_bytes);
}

static void
share_snapshot(JobPlan *plan)
{
	Sync *sync = plan->sync;
	Source *source = sync->source;

	plan->snapshot = source->methods->begin_snapshot(source);
	sync->has_snapshot = true;
	strlcpy(repl_my_slot->job_snapshot, plan->snapshot.handle, NAMEDATALEN);
	if (plan->sightings != NIL)
		plan->barrier = source->methods->barrier(source);
}

static void
plan_tables(JobPlan *plan)
{
	Sync *sync = plan->sync;
	Source *source = sync->source;
	List *storage;

	repl_transaction_begin();
	MemoryContextSwitchTo(sync->context);
	if (repl_source_shares_snapshots(source))
		share_snapshot(plan);

	List *ranges = source->methods->split(source, repl_routes_feeds(plan->syncing, false),
										  range_bytes(sync->flow), &storage);

	for (int i = 0; i < list_length(plan->syncing); i++)
	{
		if (i % TABLES_PER_TRANSACTION == 0)
		{
			repl_transaction_commit();
			repl_transaction_begin();
		}
		plan_table(plan, list_nth(plan->syncing, i), list_nth(ranges, i), list_nth(storage, i));
	}
	repl_transaction_commit();
}

int
repl_sync_plan(Sync *sync)
{
	JobPlan plan = {.sync = sync, .time = GetCurrentTimestamp()};
	bool streams = sync->flow->position != NULL;
	bool releases = streams && sync->flow->releases_due > 0;

	repl_process_report(sync->flow, "capturing tables");
	repl_transaction_begin();
	open_routes(&plan, releases);
	if (plan.syncing != NIL && sync->source->methods->expect_snapshot != NULL)
		sync->source->methods->expect_snapshot(sync->source);
	repl_transaction_commit();
	if (streams)
		capture_tables(&plan);
	if (releases)
		release_tables(sync);
	if (plan.syncing == NIL)
		return 1;

	plan_tables(&plan);

	int64 worth =
		Max(plan.bytes / BYTES_PER_PROCESS, list_length(plan.syncing) / TABLES_PER_PROCESS);

	return (int) Min(plan.tasks, plan.bytes > range_bytes(sync->flow) ? plan.tasks : 1 + worth);
}
