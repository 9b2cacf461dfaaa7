/*
 * job.c
 *	  The processes of a sync job: a leader, which plans it, and helpers.
 *
 * The flow worker goes on streaming beside them.  If the server has no worker to spare, it leads
 * the job itself, and the stream waits.
 *
 * DDL on one of its tables cuts a job short.  If that happens again, the others get the next job to
 * themselves, so that a table which never comes to rest holds up only itself.
 */
#include "postgres.h"

#include <signal.h>

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/ipc.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "support/support.h"
#include "worker/run.h"
#include "worker/sync.h"

#define POLL_MS 5
/* Finding the finished tables reads all of them, so a large flow waits for several. */
#define TABLES_PER_REFRESH_MS 20

PGDLLEXPORT void repl_job_leader_main(Datum arg);
PGDLLEXPORT void repl_job_helper_main(Datum arg);

/* In the flow worker */
static BackgroundWorkerHandle *leader;
static bool is_running;
static uint32 seen_progress;
static TimestampTz next_refresh;
static bool was_cut;		/* since a job last came to its end */
static Bitmapset *favoured; /* ids of tables */

static Assignment
job_assignment(void)
{
	FlowSlot *slot = repl_my_slot;

	return (Assignment){slot->database, GetUserId(), (int) (slot - repl_shared->slots), slot->flow,
						slot->job};
}

static void
wake_flow_worker(void)
{
	if (repl_my_slot->latch != NULL)
		SetLatch(repl_my_slot->latch);
}

void
repl_job_fill_queues(Run *run)
{
	if (!is_running || !repl_my_slot->job_awaits_queue || run->is_stale)
		return;
	repl_transaction_begin();

	char *barrier = MemoryContextStrdup(run->context, run->source->methods->barrier(run->source));
	uint32 job = repl_my_slot->job;

	repl_transaction_commit();
	repl_window(run, NULL, barrier);
	pfree(barrier);
	if (!run->is_stale && job == repl_my_slot->job)
		repl_my_slot->job_awaits_queue = false;
}

/*
 * A change that the snapshot has and the queue still lacks would count as damage, and a table that
 * keeps every version would lose it.  False if the flow worker, leading the job, must start over.
 */
static bool
await_queues(const Sync *sync, Run *run)
{
	repl_process_report(sync->flow, "waiting for the stream");
	repl_shared_lock();
	repl_my_slot->job_awaits_queue = true;
	wake_flow_worker();
	repl_shared_unlock();
	if (run != NULL)
		repl_job_fill_queues(run);
	while (run == NULL && repl_my_slot->job_awaits_queue)
		repl_process_nap(POLL_MS);
	return !repl_my_slot->job_awaits_queue;
}

/* "run" is given if the flow worker does the job itself. */
static void
take_part(Assignment assignment, bool leads, Run *run)
{
	Sync sync = {.context = repl_context_create(run != NULL ? run->context : TopMemoryContext,
												"replication sync")};

	repl_sync_connect(&sync, assignment.flow);

	int width = leads ? repl_sync_plan(&sync) : 0;

	if (sync.replays && !await_queues(&sync, run))
	{
		repl_job_stop();
		MemoryContextDelete(sync.context);
		return;
	}
	for (int i = 1; i < Min(width, sync.flow->load_workers) && !repl_shared->is_crowded; i++)
	{
		BackgroundWorkerHandle *helper =
			repl_process_start("repl_job_helper_main", "replication load", assignment);

		if (helper == NULL)
			break;
		pfree(helper);
	}
	repl_sync_work(&sync, !leads);
	if (leads)
		repl_my_slot->job_is_done = true;
	MemoryContextDelete(sync.context);
}

void
repl_job_start(Run *run)
{
	repl_job_stop();
	repl_my_slot->job_is_done = repl_my_slot->job_awaits_queue = false;
	repl_my_slot->job_fault.sqlerrcode = 0;
	run->flow->releases_due = 0;
	is_running = true;
	if (!repl_shared->is_crowded)
		leader = repl_process_start("repl_job_leader_main", "replication load", job_assignment());
	if (leader == NULL)
		take_part(job_assignment(), true, run);
}

bool
repl_job_is_running(void)
{
	return is_running;
}

static bool
has_ended(void)
{
	return leader == NULL || repl_my_slot->job_is_done || repl_process_has_ended(leader);
}

bool
repl_job_has_news(void)
{
	bool has_progress =
		seen_progress != repl_my_slot->job_progress && GetCurrentTimestamp() >= next_refresh;

	return is_running && (has_progress || repl_my_slot->job_awaits_queue ||
						  repl_my_slot->job_fault.sqlerrcode != 0 || has_ended());
}

void
repl_job_cut(Run *run, const FlowTable *culprit)
{
	if (is_running)
	{
		MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

		bms_free(favoured);
		favoured = NULL;
		foreach_item (FlowTable, table, run->tables)
			if (was_cut && table->progress.phase == PHASE_SYNCING && table->id != culprit->id)
				favoured = bms_add_member(favoured, table->id);
		was_cut = true;
		MemoryContextSwitchTo(caller);
	}
	repl_job_stop();
	repl_tables_abandon_sync(run->flow->id);
	repl_phase_refresh(run);
}

bool
repl_job_favours(const FlowTable *table)
{
	return bms_is_member(table->id, favoured);
}

/* A table that has changed under the snapshot needs only a review, so the stream can go on. */
static bool
take_back_changed_table(Run *run, const Fault *fault)
{
	if (fault->sqlerrcode != ERRCODE_REPL_RESCAN || !run->streams ||
		!repl_source_shares_snapshots(run->source))
		return false;
	foreach_item (FlowTable, table, run->tables)
	{
		if (table->id != fault->table || table->progress.phase != PHASE_SYNCING)
			continue;
		repl_job_cut(run, table);
		repl_event(run->flow, table->label, "load", fault->text);
		return true;
	}
	return false;
}

void
repl_job_poll(Run *run)
{
	if (!repl_job_has_news())
		return;

	bool ended = has_ended();

	seen_progress = repl_my_slot->job_progress;
	next_refresh = repl_time_after(list_length(run->tables) / TABLES_PER_REFRESH_MS);
	repl_shared_lock();

	Fault fault = repl_my_slot->job_fault;

	repl_shared_unlock();
	if (take_back_changed_table(run, &fault))
		return;
	if (fault.sqlerrcode != 0)
	{
		repl_job_stop();
		repl_fault_raise(&fault);
	}
	if (ended && !repl_my_slot->job_is_done)
		ereport(ERROR, errcode(ERRCODE_OPERATOR_INTERVENTION),
				errmsg("the process that loads the flow's tables has ended early"));
	if (ended)
	{
		is_running = was_cut = false;
		bms_free(favoured);
		favoured = NULL;
		run->has_news = true;
		foreach_item (FlowTable, table, run->tables)
			run->needs_review |= table->progress.phase == PHASE_PENDING && !table->is_paused;

		/* A caller's review has passed over the capture of the tables that were syncing. */
		run->needs_review |=
			run->streams &&
			(run->flow->releases_due > 0 || repl_my_slot->ticket_asked > repl_my_slot->ticket_done);
	}
	repl_phase_refresh(run);
}

/* Returns whether any process of a job is left. */
bool
repl_job_cancel(void)
{
	bool any = false;

	repl_shared_lock();
	repl_my_slot->job++;
	for (int i = 0; i < MAX_LOAD_WORKERS; i++)
		if (repl_my_slot->job_pids[i] != 0)
			any |= kill(repl_my_slot->job_pids[i], SIGINT) == 0;
	repl_shared_unlock();
	return any;
}

void
repl_job_stop(void)
{
	is_running = false;
	if (leader != NULL)
		pfree(leader);
	leader = NULL;
	while (repl_job_cancel())
		repl_process_nap(POLL_MS);
}

static void
leave_job(int code, Datum place)
{
	/* Our locks and rows must be gone before the flow worker takes the tables back. */
	LWLockReleaseAll();
	AbortOutOfAnyTransaction();
	repl_shared_lock();
	repl_my_slot->job_pids[DatumGetInt32(place)] = 0;
	wake_flow_worker();
	repl_shared_unlock();
}

static bool
enter_job(Assignment assignment)
{
	bool entered = false;

	repl_shared_lock();
	for (int i = 0; i < MAX_LOAD_WORKERS && !entered && repl_my_slot->job == assignment.job; i++)
	{
		if (repl_my_slot->job_pids[i] != 0)
			continue;
		repl_my_slot->job_pids[i] = MyProcPid;
		before_shmem_exit(leave_job, Int32GetDatum(i));
		entered = true;
	}
	repl_shared_unlock();
	return entered;
}

static void
lead(void *assignment)
{
	take_part(*(Assignment *) assignment, true, NULL);
}

static void
help(void *assignment)
{
	take_part(*(Assignment *) assignment, false, NULL);
}

static void
job_main(void (*part)(void *assignment))
{
	Assignment assignment = repl_process_begin();
	Fault fault;

	if (!enter_job(assignment) || repl_process_try(part, &assignment, &fault))
		return;

	/* A helper that the source has no connection for is simply not missed. */
	if (part == help && fault.table == 0 && repl_error_is_passing(fault.sqlerrcode))
		return;
	repl_shared_lock();
	if (repl_my_slot->job == assignment.job && repl_my_slot->job_fault.sqlerrcode == 0)
		repl_my_slot->job_fault = fault;
	if (part == lead)
		repl_my_slot->blocker[0] = '\0';
	repl_shared_unlock();
}

void
repl_job_leader_main(Datum arg)
{
	job_main(lead);
}

void
repl_job_helper_main(Datum arg)
{
	job_main(help);
}
