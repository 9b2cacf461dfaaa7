/*
 * flow.c
 *	  The flow worker: does what the flow's definition asks for, and decides what an error means.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/ipc.h"
#include "utils/guc.h"
#include "utils/timestamp.h"

#include "support/support.h"
#include "worker/run.h"

#define FIRST_BACKOFF_MS 250
#define LONGEST_BACKOFF_MS 30000
/* How often a flow that is not running looks at its backlog, and after it failed to. */
#define PATROL_MS 10000
#define SLOW_PATROL_MS 60000
/* Readers queue behind a lock that we wait for, so we give up and try again. */
#define TARGET_LOCK_TIMEOUT "5s"
/* How many times in a row we deal with an error at once before we report it. */
#define MOST_RECOVERIES 3

#define DUE_NOW 0
#define NEVER_DUE DT_NOEND

PGDLLEXPORT void repl_flow_main(Datum arg);

typedef struct Worker
{
	int flow;
	Run run;
	TimestampTz due; /* the outcome: when a worker is needed again */
	bool is_gone;	 /* the flow is */
	bool is_patrol;
	Fault fault;
	int recoveries;
	uint64 ticket_done; /* at the last of those */
} Worker;

static Worker worker;

TimestampTz
repl_rest_until(const Flow *flow, TimestampTz next_run)
{
	bool waits_long = flow->is_resting && flow->max_source_backlog == 0;
	TimestampTz patrol = flow->position != NULL
							 ? repl_time_after(waits_long ? SLOW_PATROL_MS : PATROL_MS)
							 : NEVER_DUE;

	repl_my_slot->patrol = patrol;
	return next_run == 0 ? patrol : Min(patrol, next_run);
}

/* Starts a run.  False if the flow no longer exists. */
static bool
read_flow(Run *run)
{
	if (run->context != NULL)
		MemoryContextDelete(run->context);
	*run = (Run){
		.context = repl_context_create(TopMemoryContext, "replication run"),
		.requests = repl_my_slot->requests,
		.revision = repl_my_slot->revision,
		.began = GetCurrentTimestamp(),
		.may_have_cargo = true,
	};
	pg_read_barrier();

	repl_transaction_begin();
	MemoryContextSwitchTo(run->context);
	initStringInfo(&run->position);
	initStringInfo(&run->review_barrier);
	initStringInfo(&run->probe_mark);
	initStringInfo(&run->activity);
	run->flow = repl_catalog_exists() ? repl_flow_read(worker.flow) : NULL;
	if (run->flow != NULL)
	{
		run->schemas = repl_schemas_read(worker.flow);
		run->tables = repl_tables_read(run->flow, 0);
		run->streams = repl_flow_streams(run->flow, run->tables);
		run->polls = repl_flow_polls(run->flow, run->tables);
	}
	repl_transaction_commit();
	repl_capture_publish(run);
	worker.is_gone = run->flow == NULL || run->flow->owner != GetUserId();
	return !worker.is_gone;
}

static void
announce(const Run *run)
{
	repl_transaction_begin();
	repl_flow_announce(run->flow);
	repl_transaction_commit();
}

static void
remove_capture(Run *run)
{
	announce(run);
	if (run->flow->capture_name == NULL || run->flow->is_held)
		return;
	repl_run_connect(run, false);
	repl_capture_remove(run);
}

static void
wind_up(Run *run)
{
	remove_capture(run);
	if (!run->flow->is_held)
		repl_ship_leftovers(run, true);
}

static void
drop(Run *run)
{
	wind_up(run);
	repl_transaction_begin();
	repl_event_dropped(run->flow);
	repl_flow_delete(run->flow->id);
	repl_transaction_commit_durably();
	worker.is_gone = true;
}

/* The next start reconciles every table; one that is only streamed begins anew from there. */
static void
stop(Run *run)
{
	wind_up(run);
	repl_transaction_begin();
	repl_flow_store_fault(run->flow, NULL, NULL, NULL, 0);
	foreach_item (FlowTable, table, run->tables)
	{
		table->progress.loaded &= table->load_type != LOAD_DELTA_ONLY || table->reads_events;
		repl_phase_resync(run, table, RESYNC_GAP, NULL);
	}
	repl_flow_announce(run->flow);
	repl_transaction_commit();
}

/* A flow that does not run must still not fill the source's disk, nor fail its writes. */
static void
patrol(Run *run)
{
	announce(run);
	if (repl_my_slot->patrol > run->began)
	{
		worker.due = Min(repl_my_slot->patrol, run->flow->is_resting && run->flow->next_run != 0
												   ? run->flow->next_run
												   : NEVER_DUE);
		return;
	}
	if (run->flow->position != NULL && repl_my_slot->patrol != 0)
	{
		worker.is_patrol = true;
		repl_run_connect(run, false);
		repl_capture_enforce_limit(run);
		repl_capture_tend(run);
	}
	worker.due = repl_rest_until(run->flow, run->flow->is_resting ? run->flow->next_run : 0);
}

static bool
has_work(const Run *run)
{
	const Flow *flow = run->flow;

	if (flow->wanted != WANT_RUNNING || flow->is_failed)
		return false;
	return !flow->is_resting || repl_my_slot->ticket_asked > repl_my_slot->ticket_done ||
		   (flow->next_run != 0 && flow->next_run <= run->began);
}

static void
work(void *arg)
{
	Run *run = &worker.run;

	worker.due = NEVER_DUE;
	worker.is_patrol = false;
	if (!read_flow(run) || !has_work(run))
		repl_job_stop();
	if (worker.is_gone || run->flow->wanted == WANT_CREATED)
		return;

	if (run->flow->wanted == WANT_DROPPED)
		drop(run);
	else if (run->flow->is_held)
		announce(run);
	else if (run->flow->wanted == WANT_STOPPED)
		stop(run);
	else if (!has_work(run))
		patrol(run);
	else
	{
		repl_my_slot->patrol = 0;
		repl_run_connect(run, repl_my_slot->doze.milliseconds == 0);
		worker.due = repl_run(run);
	}
}

static void
recover(void *arg)
{
	Run *run = &worker.run;
	int code = worker.fault.sqlerrcode;
	bool *recovered = arg;

	if (!read_flow(run) || !has_work(run) || run->flow->is_held)
		return;
	if (code == ERRCODE_REPL_GAP || (code == ERRCODE_REPL_HELD && run->flow->is_adopting))
	{
		repl_transaction_begin();
		repl_capture_lose(run, psprintf("%s; capture is installed anew, and the tables are "
										"reconciled",
										worker.fault.text));
		repl_transaction_commit();
		*recovered = true;

		/*
		 * The original of an adopted flow may still run.  Under one name, the two would replace
		 * each other's capture for ever; once it is removed, ours gets a new name.
		 */
		if (run->flow->adoptions > 0)
			remove_capture(run);
	}
	else
		*recovered = repl_recover(run, &worker.fault);
}

static void
record_fault(void *arg)
{
	Run *run = &worker.run;
	uint32 revision = run->revision;
	int failures = Min(repl_my_slot->failures, 16);

	/* Whatever was changed meanwhile deserves a try of its own. */
	worker.due = DUE_NOW;
	if (!read_flow(run) || run->revision != revision)
		return;

	bool passing = repl_fault_record(run->flow, &worker.fault);

	repl_my_slot->failures++;

	TimestampTz retry = repl_time_after(Min(FIRST_BACKOFF_MS << failures, LONGEST_BACKOFF_MS));

	worker.due = passing ? Max(retry, worker.fault.earliest_retry) : repl_rest_until(run->flow, 0);
}

/* Any other error is dealt with only by mending its cause, which cannot go on for ever. */
static bool
may_recover(int code)
{
	bool may_recur =
		code == ERRCODE_REPL_GAP || code == ERRCODE_REPL_HELD || code == ERRCODE_REPL_RESCAN;

	/* A flow that has since answered a caller got past the earlier errors. */
	if (worker.ticket_done != repl_my_slot->ticket_done)
		worker.recoveries = 0;
	worker.ticket_done = repl_my_slot->ticket_done;
	return !may_recur || worker.recoveries++ < MOST_RECOVERIES;
}

static void
handle_fault(Fault fault)
{
	bool recovered = false;
	uint32 revision = worker.run.revision;

	worker.fault = repl_fault_caught(fault);
	repl_report_blocker(NULL);
	repl_end_alignment();
	repl_goal_forget();
	repl_my_slot->caught_up = false;
	worker.due = DUE_NOW;
	if (repl_my_slot->revision != revision)
		return;

	repl_job_stop();
	if (worker.is_patrol)
	{
		TimestampTz next_run = worker.run.flow->is_resting ? worker.run.flow->next_run : 0;

		repl_my_slot->patrol = repl_time_after(SLOW_PATROL_MS);
		worker.due = Min(repl_my_slot->patrol, next_run != 0 ? next_run : NEVER_DUE);
		return;
	}
	if (worker.run.was_reviewed && repl_time_has_passed(worker.run.began, LONGEST_BACKOFF_MS))
		worker.recoveries = repl_my_slot->failures = 0;
	if (may_recover(worker.fault.sqlerrcode) && !repl_process_try(recover, &recovered, &fault))
		worker.fault = repl_fault_caught(fault);
	worker.run.revision = revision;
	if (!recovered && !repl_process_try(record_fault, NULL, &fault) &&
		repl_my_slot->revision == revision)
		ereport(FATAL, errmsg("could not record the error of a flow: %s", fault.text),
				errdetail("It was: %s", worker.fault.text));
}

/* Also runs when we are terminated, and then the launcher's own deadline stands. */
static void
leave_slot(int code, Datum arg)
{
	FlowSlot *slot = repl_my_slot;

	LWLockReleaseAll();
	repl_job_cancel();
	repl_end_alignment();
	repl_shared_lock();
	slot->pid = 0;
	slot->latch = NULL;
	slot->yield = false;
	slot->blocker[0] = '\0';
	if (code != 0)
		slot->due = repl_time_after(FIRST_BACKOFF_MS);
	else if (slot->requests != worker.run.requests)
		slot->due = GetCurrentTimestamp();
	else if (worker.is_gone)
		slot->database = InvalidOid;
	else
		slot->due = worker.due;
	if (repl_shared->launcher != NULL)
		SetLatch(repl_shared->launcher);
	repl_shared_unlock();
	ConditionVariableBroadcast(&slot->changed);
}

static bool
take_slot(Assignment assignment)
{
	FlowSlot *slot = repl_my_slot;

	repl_shared_lock();

	bool vacant = slot->pid == 0 && slot->database == MyDatabaseId && slot->flow == assignment.flow;

	if (vacant)
	{
		slot->pid = MyProcPid;
		slot->latch = MyLatch;
		slot->started = GetCurrentTimestamp();
		slot->blocker[0] = '\0';
		before_shmem_exit(leave_slot, 0);
	}
	repl_shared_unlock();
	return vacant;
}

void
repl_flow_main(Datum arg)
{
	Assignment assignment = repl_process_begin();
	Fault fault;

	if (!take_slot(assignment))
		return;
	worker.flow = assignment.flow;
	SetConfigOption("lock_timeout", TARGET_LOCK_TIMEOUT, PGC_SUSET, PGC_S_OVERRIDE);
	repl_job_stop();
	while (worker.due == DUE_NOW && !worker.is_gone && repl_my_slot->evictor == 0)
	{
		/* The interrupt was meant for a definition that we are about to read anyway. */
		QueryCancelPending = false;
		if (!repl_process_try(work, NULL, &fault))
			handle_fault(fault);
		ConditionVariableBroadcast(&repl_my_slot->changed);
	}

	/* Says goodbye to the source before another worker can knock. */
	if (worker.run.context != NULL)
		MemoryContextDelete(worker.run.context);
}
