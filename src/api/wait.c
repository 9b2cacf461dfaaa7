/*
 * wait.c
 *	  Asks a flow's worker for something, and waits for it.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "nodes/parsenodes.h"
#include "pgstat.h"
#include "storage/ipc.h"
#include "tcop/utility.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "api/api.h"
#include "worker/shared.h"

#define POLL_MS 250
/* While someone waits, a flow that backs off tries again this often. */
#define NUDGE_MS 1000
#define PROGRESS_MS 2000

PG_FUNCTION_INFO_V1(repl_wait_for_sync);
PG_FUNCTION_INFO_V1(repl_run_flow);

typedef struct Waiter
{
	const Flow *flow;
	SyncRequest request;
	FlowSlot *slot;
	uint64 ticket;
	TimestampTz nudged;
	TimestampTz reported;
} Waiter;

static void
require_running(const Waiter *waiter, FlowCondition condition)
{
	static const Setting stoppages[] = {
		{"created", "Call start_flow first."},	{"stopped", "Call start_flow first."},
		{"stopping", "Call start_flow first."}, {"paused", "Call resume_flow first."},
		{"dropping", "Create it anew."},
	};
	const char *name = waiter->flow->name;
	const char *state = condition.state != NULL ? condition.state : "dropping";

	if (strcmp(state, "failed") == 0)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("flow \"%s\" has failed: %s", name, condition.error),
				errhint("%s", condition.remedy));
	for (size_t i = 0; i < lengthof(stoppages); i++)
		if (strcmp(state, stoppages[i].name) == 0)
			ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("flow \"%s\" is %s", name, i == 0 ? "not started" : state),
					errhint("%s", stoppages[i].value));
}

static void
ask(Waiter *waiter)
{
	FlowSlot *slot = waiter->slot = repl_slot_lock(waiter->flow);

	slot->ticket_asked = waiter->ticket = ++repl_shared->last_ticket;
	slot->refresh |= waiter->request.refresh;
	if (waiter->request.repair != REPAIR_NOTHING)
		slot->repair = waiter->request.repair;
	if (waiter->request.aligned != NULL)
	{
		slot->alignment = ALIGNMENT_ASKED;
		slot->aligned_table = waiter->request.table;
	}
	repl_slot_wake(slot);
	repl_shared_unlock();
	waiter->nudged = GetCurrentTimestamp();
}

static void
withdraw_alignment(int code, Datum arg)
{
	Waiter *waiter = (Waiter *) DatumGetPointer(arg);

	if (waiter->request.aligned == NULL || waiter->slot == NULL)
		return;
	LWLockReleaseAll();
	repl_shared_lock();
	waiter->slot->alignment = ALIGNMENT_NONE;
	repl_slot_wake(waiter->slot);
	repl_shared_unlock();
}

static bool
stands_at(const FlowSlot *slot, Alignment state, const char *snapshot)
{
	return slot->alignment == state && strcmp(snapshot, slot->aligned_snapshot) == 0;
}

static void
offer_snapshot(Waiter *waiter, const char *standstill)
{
	FlowSlot *slot = waiter->slot;
	char *visibility = waiter->request.offer(waiter->request.arg);

	repl_shared_lock();
	if (stands_at(slot, ALIGNMENT_WAITING, standstill))
	{
		slot->alignment = ALIGNMENT_OFFERED;
		strlcpy(slot->aligned_snapshot, visibility, NAMEDATALEN);
		repl_slot_wake(slot);
	}
	repl_shared_unlock();
}

/* True if the worker still stood still after the callback. */
static bool
take_alignment(Waiter *waiter)
{
	FlowSlot *slot = waiter->slot;
	char snapshot[NAMEDATALEN];

	repl_shared_lock();

	Alignment state = slot->alignment;

	strlcpy(snapshot, slot->aligned_snapshot, NAMEDATALEN);
	repl_shared_unlock();
	if (state == ALIGNMENT_WAITING)
		offer_snapshot(waiter, snapshot);
	if (state != ALIGNMENT_READY)
		return false;

	waiter->request.aligned(waiter->request.arg, snapshot);
	repl_shared_lock();

	bool ready = stands_at(slot, ALIGNMENT_READY, snapshot);

	repl_shared_unlock();
	return ready;
}

static bool
is_answered(Waiter *waiter)
{
	bool done = waiter->slot->ticket_done >= waiter->ticket;

	if (waiter->request.aligned == NULL)
		return done;
	if (take_alignment(waiter))
		return true;
	if (done)
		ask(waiter);
	return false;
}

static void
report_progress(Waiter *waiter, FlowCondition condition, TimestampTz now)
{
	if (!TimestampDifferenceExceeds(waiter->reported, now, PROGRESS_MS))
		return;
	waiter->reported = now;

	const char *progress = condition.error != NULL
							   ? psprintf("%s: %s", condition.state, condition.error)
							   : repl_tasks_summary(waiter->flow->name);

	if (progress != NULL)
		ereport(NOTICE, errmsg("%s", progress));
}

static bool
waits_for_us(int pid)
{
	ArrayType *blockers =
		DatumGetArrayTypeP(DirectFunctionCall1(pg_blocking_pids, Int32GetDatum(pid)));

	for (int i = 0; i < ArrayGetNItems(ARR_NDIM(blockers), ARR_DIMS(blockers)); i++)
		if (((int32 *) ARR_DATA_PTR(blockers))[i] == MyProcPid)
			return true;
	return false;
}

/* The server cannot see this deadlock, since our side of it is no wait for a lock. */
static void
refuse_deadlock(const Waiter *waiter)
{
	for (int i = -1; i < MAX_LOAD_WORKERS; i++)
	{
		int pid = i < 0 ? waiter->slot->pid : waiter->slot->job_pids[i];

		if (pid != 0 && waits_for_us(pid))
			ereport(
				ERROR, errcode(ERRCODE_T_R_DEADLOCK_DETECTED),
				errmsg("flow \"%s\" waits for a lock that this transaction holds",
					   waiter->flow->name),
				errhint("End the transaction that has used the flow's targets, and call again."));
	}
}

static void
look_at_flow(Waiter *waiter)
{
	FlowCondition condition = repl_flow_condition(waiter->flow->id);
	TimestampTz now = GetCurrentTimestamp();

	require_running(waiter, condition);
	if (waiter->ticket == 0)
	{
		ask(waiter);
		return;
	}
	if (!waiter->request.commits)
		refuse_deadlock(waiter);
	if (waiter->request.deadline != 0 && now >= waiter->request.deadline)
		ereport(ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE),
				errmsg("timeout while waiting for flow \"%s\" to sync", waiter->flow->name),
				condition.error != NULL
					? errdetail("It is %s: %s", condition.state, condition.error)
					: errdetail("It is %s.", condition.state),
				errhint("The flow goes on; wait again, or look at replication.flow_status."));
	if (TimestampDifferenceExceeds(waiter->nudged, now, NUDGE_MS))
	{
		FlowSlot *slot = repl_slot_lock(waiter->flow);

		if (slot->pid == 0)
			repl_slot_wake(slot);
		repl_shared_unlock();
		waiter->nudged = now;
	}
	report_progress(waiter, condition, now);
}

static void
await(Waiter *waiter)
{
	MemoryContext scratch = repl_context_create(CurrentMemoryContext, "replication wait");
	MemoryContext caller = CurrentMemoryContext;

	for (;;)
	{
		MemoryContextSwitchTo(scratch);
		look_at_flow(waiter);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(scratch);

		/* Our snapshot would hold back vacuum, and our locks the worker. */
		if (waiter->request.commits)
			SPI_commit();
		ConditionVariablePrepareToSleep(&waiter->slot->changed);
		if (is_answered(waiter))
			break;
		ConditionVariableTimedSleep(&waiter->slot->changed, POLL_MS, PG_WAIT_EXTENSION);
		if (is_answered(waiter))
			break;
		ConditionVariableCancelSleep();
	}
	ConditionVariableCancelSleep();
	MemoryContextDelete(scratch);
}

void
repl_await_sync(const Flow *flow, SyncRequest request)
{
	Waiter waiter = {.flow = flow, .request = request, .reported = GetCurrentTimestamp()};

	PreventCommandDuringRecovery("waiting for a flow");
	if (repl_flow_is_signalled(flow))
		ereport(
			ERROR, errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
			errmsg("cannot wait for flow \"%s\" in the transaction that changed it", flow->name),
			errhint("Commit first: workers see only what is committed."));
	PG_ENSURE_ERROR_CLEANUP(withdraw_alignment, PointerGetDatum(&waiter));
	{
		await(&waiter);
	}
	PG_END_ENSURE_ERROR_CLEANUP(withdraw_alignment, PointerGetDatum(&waiter));
	withdraw_alignment(0, PointerGetDatum(&waiter));
}

TimestampTz
repl_argument_deadline(FunctionCallInfo fcinfo, int position)
{
	if (PG_ARGISNULL(position))
		return 0;

	TimestampTz now = GetCurrentTimestamp();
	TimestampTz deadline = DatumGetTimestampTz(DirectFunctionCall2(
		timestamptz_pl_interval, TimestampTzGetDatum(now), PG_GETARG_DATUM(position)));

	if (deadline <= now)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("timeout must be more than zero"),
				errhint("Give an interval such as '30 seconds', or leave it out for no limit."));
	return deadline;
}

void
repl_procedure_begin(FunctionCallInfo fcinfo, const char *name)
{
	if (fcinfo->context == NULL || !IsA(fcinfo->context, CallContext) ||
		castNode(CallContext, fcinfo->context)->atomic || IsSubTransaction())
		ereport(ERROR, errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
				errmsg("%s cannot run inside a transaction block", name),
				errhint("Commit first, and call it as a statement of its own."));
	SPI_connect_ext(SPI_OPT_NONATOMIC);
}

static void
sync_flow(FunctionCallInfo fcinfo, const char *name, bool always_refresh, TimestampTz deadline)
{
	repl_procedure_begin(fcinfo, name);

	Flow *flow = repl_argument_flow(fcinfo);

	SPI_commit();
	repl_await_sync(flow, (SyncRequest){.refresh = always_refresh || flow->schedule != NULL,
										.deadline = deadline,
										.commits = true});
	SPI_finish();
}

Datum
repl_wait_for_sync(PG_FUNCTION_ARGS)
{
	sync_flow(fcinfo, "wait_for_sync", false, repl_argument_deadline(fcinfo, 1));
	PG_RETURN_VOID();
}

Datum
repl_run_flow(PG_FUNCTION_ARGS)
{
	sync_flow(fcinfo, "run_flow", true, 0);
	PG_RETURN_VOID();
}
