/*
 * shared.c
 *	  The flows' slots in shared memory, and how a committed definition reaches its worker.
 */
#include "postgres.h"

#include <signal.h>

#include "access/xact.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/ipc.h"
#include "storage/shmem.h"
#include "utils/timestamp.h"

#include "flow/route.h"
#include "support/options.h"
#include "support/support.h"
#include "worker/shared.h"

#define EVICTION_POLL_MS 20

typedef struct PendingSignal
{
	int flow;
	Oid owner;
	bool interrupt;
} PendingSignal;

SharedState *repl_shared;
FlowSlot *repl_my_slot;

static LWLock *lock;
static List *pending_signals;
static shmem_request_hook_type next_request_hook;
static shmem_startup_hook_type next_startup_hook;

static Size
shared_size(void)
{
	return offsetof(SharedState, slots) + repl_max_flows * sizeof(FlowSlot);
}

static void
request_memory(void)
{
	if (next_request_hook != NULL)
		next_request_hook();
	RequestAddinShmemSpace(shared_size());
	RequestNamedLWLockTranche("replication", 1);
}

static void
attach_memory(void)
{
	bool found;

	if (next_startup_hook != NULL)
		next_startup_hook();
	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	repl_shared = ShmemInitStruct("replication", shared_size(), &found);
	if (!found)
	{
		memset(repl_shared, 0, shared_size());
		for (int i = 0; i < repl_max_flows; i++)
		{
			ConditionVariableInit(&repl_shared->slots[i].changed);
			ConditionVariableInit(&repl_shared->slots[i].task_done);
		}
	}
	lock = &GetNamedLWLockTranche("replication")->lock;
	LWLockRelease(AddinShmemInitLock);
}

/* Under the lock: finds or makes the slot of a flow of this database.  NULL if none is left. */
static FlowSlot *
get_slot(int flow, Oid owner)
{
	FlowSlot *vacant = NULL;

	for (int i = 0; i < repl_shared->nslots; i++)
	{
		FlowSlot *slot = &repl_shared->slots[i];

		if (slot->database == MyDatabaseId && slot->flow == flow)
		{
			slot->owner = owner;
			return slot;
		}
		if (vacant == NULL && !OidIsValid(slot->database))
			vacant = slot;
	}
	if (vacant == NULL && repl_shared->nslots == repl_max_flows)
		return NULL;
	if (vacant == NULL)
		vacant = &repl_shared->slots[repl_shared->nslots++];

	/* A straggler of the slot's last flow must not take a new job for its own. */
	uint32 job = vacant->job + 1;

	memset(vacant, 0, offsetof(FlowSlot, changed));
	vacant->database = MyDatabaseId;
	vacant->flow = flow;
	vacant->owner = owner;
	vacant->due = DT_NOEND;
	vacant->job = job;
	vacant->backlog_bytes = -1;
	return vacant;
}

/* After an abort too, since the worker is who frees the slot of a flow that never came to be. */
static void
send_signals(bool committed)
{
	repl_shared_lock();
	foreach_item (PendingSignal, pending, pending_signals)
	{
		FlowSlot *slot = get_slot(pending->flow, pending->owner);

		if (slot == NULL)
			continue;
		if (slot->evictor == MyProcPid)
			slot->evictor = 0;
		if (committed)
		{
			slot->revision++;
			slot->failures = 0;
			slot->holding = HOLDING_UNSETTLED;
			if (pending->interrupt && slot->pid != 0)
				kill(slot->pid, SIGINT);
		}
		repl_slot_wake(slot);
	}
	repl_shared_unlock();
	pending_signals = NIL;
}

static void
end_transaction(XactEvent event, void *arg)
{
	if (pending_signals == NIL)
		return;
	if (event == XACT_EVENT_PRE_PREPARE)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot prepare a transaction that has changed a flow"),
				errhint("Commit it in one step."));
	if (event == XACT_EVENT_COMMIT || event == XACT_EVENT_ABORT)
		send_signals(event == XACT_EVENT_COMMIT);
}

void
repl_shared_init(void)
{
	next_request_hook = shmem_request_hook;
	shmem_request_hook = request_memory;
	next_startup_hook = shmem_startup_hook;
	shmem_startup_hook = attach_memory;
	RegisterXactCallback(end_transaction, NULL);
}

void
repl_shared_require(void)
{
	if (repl_shared == NULL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("extension \"replication\" must be loaded through shared_preload_libraries"),
				errhint("Add 'replication' to shared_preload_libraries in postgresql.conf, and "
						"restart the server."));
}

void
repl_shared_lock(void)
{
	LWLockAcquire(lock, LW_EXCLUSIVE);
}

void
repl_shared_unlock(void)
{
	LWLockRelease(lock);
}

void
repl_slot_wake(FlowSlot *slot)
{
	slot->requests++;
	if (slot->latch != NULL)
	{
		SetLatch(slot->latch);
		return;
	}
	slot->due = Min(slot->due, GetCurrentTimestamp());
	if (repl_shared->launcher != NULL)
		SetLatch(repl_shared->launcher);
}

FlowSlot *
repl_slot_lock(const Flow *flow)
{
	repl_shared_lock();

	FlowSlot *slot = get_slot(flow->id, flow->owner);

	if (slot != NULL)
		return slot;
	repl_shared_unlock();
	ereport(ERROR, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
			errmsg("there is no room for flow \"%s\" beside %d others", flow->name, repl_max_flows),
			errhint("Raise replication.max_flows, and restart the server."));
}

void
repl_flow_signal_at_commit(const Flow *flow, bool interrupt)
{
	repl_slot_lock(flow);
	repl_shared_unlock();

	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	PendingSignal *pending = palloc(sizeof(PendingSignal));

	*pending = (PendingSignal){flow->id, flow->owner, interrupt};
	pending_signals = lappend(pending_signals, pending);
	MemoryContextSwitchTo(caller);

	/* A flow that was seen to start must not be found unstarted after a crash. */
	ForceSyncCommit();
}

bool
repl_flow_is_signalled(const Flow *flow)
{
	foreach_item (PendingSignal, pending, pending_signals)
		if (pending->flow == flow->id)
			return true;
	return false;
}

/* Under the lock.  A worker that is about to read the flow misses a signal, so this is repeated. */
static bool
urge_to_leave(FlowSlot *slot)
{
	bool is_occupied = slot->pid != 0;

	slot->evictor = MyProcPid;
	slot->revision++;
	if (is_occupied)
		kill(slot->pid, SIGINT);
	for (int i = 0; i < MAX_LOAD_WORKERS; i++)
		is_occupied |= slot->job_pids[i] != 0;
	return is_occupied;
}

void
repl_flow_evict(const Flow *flow)
{
	repl_flow_signal_at_commit(flow, false);
	for (;;)
	{
		FlowSlot *slot = repl_slot_lock(flow);
		bool is_occupied = urge_to_leave(slot);

		repl_shared_unlock();
		if (!is_occupied)
			break;
		ConditionVariableTimedSleep(&slot->changed, EVICTION_POLL_MS, PG_WAIT_EXTENSION);
	}
	ConditionVariableCancelSleep();
}

static void
copy_clipped(char *into, int size, const char *text)
{
	strlcpy(into, text, pg_mbcliplen(text, (int) strlen(text), size - 1) + 1);
}

void
repl_slot_set_blocker(FlowSlot *slot, const char *blocker)
{
	bool is_news = (blocker != NULL) != (slot->blocker[0] != '\0');

	copy_clipped(slot->blocker, sizeof(slot->blocker), blocker != NULL ? blocker : "");
	slot->needs_herald |= is_news;
	if (is_news && repl_shared->launcher != NULL)
		SetLatch(repl_shared->launcher);
}

void
repl_report_blocker(const char *blocker)
{
	repl_shared_lock();
	repl_slot_set_blocker(repl_my_slot, blocker);
	repl_shared_unlock();
}

/* The server names a column only together with its table. */
const char *
repl_undecoded_column(const ErrorData *error)
{
	return error->table_name == NULL ? error->column_name : NULL;
}

void
repl_fault_capture(Fault *fault, const ErrorData *error)
{
	const char *column = repl_undecoded_column(error);

	copy_clipped(fault->column, sizeof(fault->column), column != NULL ? column : "");
	fault->sqlerrcode = error->sqlerrcode;
	fault->table = repl_route_take_blame();
	fault->earliest_retry = repl_retry_earliest();
	copy_clipped(fault->text, sizeof(fault->text), repl_error_text(error));
	copy_clipped(fault->remedy, sizeof(fault->remedy), error->hint != NULL ? error->hint : "");
}

void
repl_report_caught_up(bool caught_up, TimestampTz as_of)
{
	repl_shared_lock();
	repl_my_slot->caught_up = caught_up;
	if (caught_up)
		repl_my_slot->last_caught_up = GetCurrentTimestamp();
	repl_my_slot->fresh_as_of = Max(repl_my_slot->fresh_as_of, as_of);
	repl_shared_unlock();
}
