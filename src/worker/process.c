/*
 * process.c
 *	  What all of our background workers do alike.
 */
#include "postgres.h"

#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "access/xact.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/interrupt.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/snapmgr.h"

#include "flow/route.h"
#include "support/options.h"
#include "support/support.h"
#include "worker/process.h"

#define LARGEST_KEPT_BLOCK (16 * 1024 * 1024)
#define KEPT_WINDOWS 3
#define MOST_GROWN_BYTES ((Size) 128 * 1024 * 1024)
#define MEMORY_STEP ((Size) 2 * 1024 * 1024)

/* Whatever the role or the database asks for. */
static const Setting worker_settings[] = {
	{"role", "none"},
	{"synchronous_commit", "off"},
	{"default_transaction_isolation", "read committed"},
	{"default_transaction_read_only", "off"},
	{"lock_timeout", "0"},
	{"exit_on_error", "off"},
	{"client_min_messages", "error"},
};

/* What a commit must wait for before the source may forget it. */
static const char *durable_commit;
static int steps_grown;

BackgroundWorker
repl_process_describe(const char *function, const char *type)
{
	BackgroundWorker worker = {
		.bgw_flags = BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION,
		.bgw_start_time = BgWorkerStart_RecoveryFinished,
		.bgw_restart_time = BGW_NEVER_RESTART,
		.bgw_library_name = "replication",
	};

	strlcpy(worker.bgw_function_name, function, BGW_MAXLEN);
	strlcpy(worker.bgw_type, type, BGW_MAXLEN);
	strlcpy(worker.bgw_name, type, BGW_MAXLEN);
	return worker;
}

BackgroundWorkerHandle *
repl_process_start(const char *function, const char *type, Assignment assignment)
{
	BackgroundWorker worker = repl_process_describe(function, type);
	BackgroundWorkerHandle *handle = NULL;
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	worker.bgw_notify_pid = MyProcPid;
	memcpy(worker.bgw_extra, &assignment, sizeof(assignment));
	RegisterDynamicBackgroundWorker(&worker, &handle);
	MemoryContextSwitchTo(caller);
	return handle;
}

bool
repl_process_has_ended(BackgroundWorkerHandle *handle)
{
	pid_t pid;

	return GetBackgroundWorkerPid(handle, &pid) == BGWH_STOPPED;
}

void
repl_process_connect(Oid database, Oid role)
{
	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	BackgroundWorkerInitializeConnectionByOid(database, role, 0);

	/* Cancellation counts only inside repl_process_try(). */
	HOLD_CANCEL_INTERRUPTS();
}

/* The C library would hand each batch's memory back, and the system clear it anew for the next. */
static void
keep_freed_memory(void)
{
#ifdef __GLIBC__
	mallopt(M_MMAP_THRESHOLD, LARGEST_KEPT_BLOCK);
	mallopt(M_TRIM_THRESHOLD, (int) Min(KEPT_WINDOWS * repl_window_memory(), PG_INT32_MAX));
#endif
}

/* The system provides a page when it is first written.  The earlier steps are in hand already. */
bool
repl_process_grow(void)
{
	if (steps_grown * MEMORY_STEP >= Min(repl_window_memory(), MOST_GROWN_BYTES))
		return false;

	MemoryContext context = repl_context_create(CurrentMemoryContext, "replication reserve");

	for (int i = 0; i < steps_grown; i++)
		(void) MemoryContextAlloc(context, MEMORY_STEP);
	(void) MemoryContextAllocZero(context, MEMORY_STEP);
	MemoryContextDelete(context);
	steps_grown++;
	return true;
}

void
repl_process_shrink(void)
{
	steps_grown = 0;
#ifdef __GLIBC__
	malloc_trim(0);
#endif
}

Assignment
repl_process_begin(void)
{
	Assignment assignment;

	memcpy(&assignment, MyBgworkerEntry->bgw_extra, sizeof(assignment));
	repl_process_connect(assignment.database, assignment.role);
	durable_commit = synchronous_commit <= SYNCHRONOUS_COMMIT_LOCAL_FLUSH ? "local" : "on";
	StartTransactionCommand();
	repl_settings_pin(true);
	for (size_t i = 0; i < lengthof(worker_settings); i++)
		SetConfigOption(worker_settings[i].name, worker_settings[i].value, PGC_SUSET,
						PGC_S_OVERRIDE);
	CommitTransactionCommand();
	keep_freed_memory();
	repl_my_slot = &repl_shared->slots[assignment.slot];
	return assignment;
}

void
repl_process_report(const Flow *flow, const char *activity)
{
	char text[256];

	snprintf(text, sizeof(text), "flow %s: %s", flow->name, activity);
	pgstat_report_activity(STATE_RUNNING, text);
}

void
repl_process_nap(long milliseconds)
{
	if (milliseconds > 0)
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, milliseconds,
						 PG_WAIT_EXTENSION);
	ResetLatch(MyLatch);
	CHECK_FOR_INTERRUPTS();
	if (ConfigReloadPending)
	{
		ConfigReloadPending = false;
		ProcessConfigFile(PGC_SIGHUP);
	}
}

void
repl_transaction_begin(void)
{
	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	PushActiveSnapshot(GetTransactionSnapshot());
}

void
repl_transaction_commit(void)
{
	if (ActiveSnapshotSet())
		PopActiveSnapshot();
	CommitTransactionCommand();
	pgstat_report_stat(false);
}

void
repl_transaction_commit_durably(void)
{
	set_config_option("synchronous_commit", durable_commit, PGC_SUSET, PGC_S_SESSION,
					  GUC_ACTION_LOCAL, true, 0, false);
	repl_transaction_commit();
}

bool
repl_process_try(void (*work)(void *arg), void *arg, Fault *fault)
{
	volatile bool succeeded = true;

	repl_route_take_blame();
	PG_TRY();
	{
		RESUME_CANCEL_INTERRUPTS();
		work(arg);
		HOLD_CANCEL_INTERRUPTS();
	}
	PG_CATCH();
	{
		HOLD_CANCEL_INTERRUPTS();
		HOLD_INTERRUPTS();

		MemoryContext scratch = repl_context_create(TopMemoryContext, "replication fault");

		MemoryContextSwitchTo(scratch);
		repl_fault_capture(fault, CopyErrorData());
		FlushErrorState();
		AbortOutOfAnyTransaction();
		LWLockReleaseAll();
		ConditionVariableCancelSleep();
		MemoryContextSwitchTo(TopMemoryContext);
		MemoryContextDelete(scratch);
		RESUME_INTERRUPTS();
		succeeded = false;
	}
	PG_END_TRY();
	return succeeded;
}
