/*
 * chore.c
 *	  Starts a worker for each chore of a database that is due, and runs it there.
 *
 * A chore's worker stays only while more is due within moments, and no one else needs its place.
 */
#include "postgres.h"

#include "access/xact.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/ipc.h"
#include "utils/timestamp.h"

#include "support/support.h"
#include "worker/chore.h"
#include "worker/launcher.h"

#define MAX_KINDS 8
#define LINGER_MS 1000
/* The shortest time from one run to the next, so that a busy chore works in batches. */
#define PAUSE_MS 50
#define RETRY_MS 3000

typedef struct ChoreKind
{
	const char *name;
	ChoreFunction function;
	bool wakes_at_commit;
} ChoreKind;

typedef struct ChoreRun
{
	ChoreFunction function;
	TimestampTz next;
} ChoreRun;

PGDLLEXPORT void repl_chore_main(Datum arg);
PG_FUNCTION_INFO_V1(repl_wake_chore);

static ChoreKind kinds[MAX_KINDS];
static int nkinds;
static BackgroundWorkerHandle *workers[MAX_CHORES]; /* in the launcher, by slot */

/*
 * Waking
 */

static ChoreSlot *
find_slot(int kind)
{
	ChoreSlot *vacant = NULL;

	for (int i = 0; i < repl_shared->nchores; i++)
	{
		ChoreSlot *slot = &repl_shared->chores[i];

		if (slot->database == MyDatabaseId && slot->kind == kind)
			return slot;
		if (vacant == NULL && !OidIsValid(slot->database))
			vacant = slot;
	}
	if (vacant == NULL && repl_shared->nchores < MAX_CHORES)
		vacant = &repl_shared->chores[repl_shared->nchores++];
	if (vacant != NULL)
		*vacant = (ChoreSlot){.database = MyDatabaseId, .kind = kind, .due = DT_NOEND};
	return vacant;
}

static void
wake(int kind)
{
	TimestampTz now = GetCurrentTimestamp();

	repl_shared_lock();

	ChoreSlot *slot = find_slot(kind);

	if (slot != NULL && slot->due > now)
	{
		Latch *latch = slot->latch != NULL ? slot->latch : repl_shared->launcher;

		slot->due = now;
		if (latch != NULL)
			SetLatch(latch);
	}
	repl_shared_unlock();
	if (slot == NULL)
		ereport(WARNING, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
				errmsg("background work on %s cannot be scheduled", kinds[kind].name),
				errdetail("The server's databases have %d such tasks already.", MAX_CHORES));
}

static void
end_transaction(XactEvent event, void *arg)
{
	if (event != XACT_EVENT_COMMIT && event != XACT_EVENT_PREPARE && event != XACT_EVENT_ABORT)
		return;
	for (int i = 0; i < nkinds; i++)
	{
		if (kinds[i].wakes_at_commit && event != XACT_EVENT_ABORT)
			wake(i);
		kinds[i].wakes_at_commit = false;
	}
}

void
repl_chore_register(const char *name, ChoreFunction function)
{
	if (nkinds == MAX_KINDS)
		elog(ERROR, "too many kinds of chore");
	if (nkinds == 0)
		RegisterXactCallback(end_transaction, NULL);
	kinds[nkinds++] = (ChoreKind){name, function, false};
}

/* As a trigger on a chore's table, this also notices the rows that a restore brings. */
Datum
repl_wake_chore(PG_FUNCTION_ARGS)
{
	if (!CALLED_AS_TRIGGER(fcinfo))
		elog(ERROR, "wake_chore() was not called as a trigger");

	const Trigger *trigger = ((TriggerData *) fcinfo->context)->tg_trigger;

	for (int i = 0; i < nkinds && trigger->tgnargs == 1; i++)
		kinds[i].wakes_at_commit |= strcmp(kinds[i].name, trigger->tgargs[0]) == 0;
	return PointerGetDatum(NULL);
}

void
repl_chores_wake_all(void)
{
	for (int i = 0; i < nkinds; i++)
		wake(i);
}

/*
 * Launching
 */

static void
reap(int i, TimestampTz now)
{
	ChoreSlot *slot = &repl_shared->chores[i];

	if (workers[i] == NULL || !repl_process_has_ended(workers[i]))
		return;
	pfree(workers[i]);
	workers[i] = NULL;
	if (slot->is_unfinished)
		slot->due = TimestampTzPlusMilliseconds(now, RETRY_MS);
	else if (slot->due == DT_NOEND)
		slot->database = InvalidOid;
}

static bool
launch(int i)
{
	ChoreSlot *slot = &repl_shared->chores[i];
	Assignment assignment = {.database = slot->database, .job = i};

	if (!repl_launcher_can_connect(assignment))
	{
		slot->database = InvalidOid;
		return true;
	}
	workers[i] = repl_process_start("repl_chore_main", "replication chore", assignment);
	slot->is_unfinished = workers[i] != NULL;
	return workers[i] != NULL;
}

bool
repl_chores_launch(TimestampTz now, long *nap)
{
	for (int i = 0; i < repl_shared->nchores; i++)
	{
		const ChoreSlot *slot = &repl_shared->chores[i];

		reap(i, now);
		if (!OidIsValid(slot->database) || workers[i] != NULL || slot->latch != NULL)
			continue;
		if (slot->due <= now && !launch(i))
			return false;
		if (slot->due > now && slot->due != DT_NOEND)
			*nap = Min(*nap, TimestampDifferenceMilliseconds(now, slot->due));
	}
	return true;
}

/*
 * Running
 */

static void
call_chore(void *arg)
{
	ChoreRun *run = arg;

	repl_transaction_begin();

	bool is_installed = repl_catalog_exists();

	repl_transaction_commit();

	/* The chore guards its own steps with repl_process_try(). */
	HOLD_CANCEL_INTERRUPTS();
	run->next = is_installed ? run->function() : DT_NOEND;
	RESUME_CANCEL_INTERRUPTS();
}

static void
run_once(ChoreSlot *slot)
{
	ChoreRun run = {kinds[slot->kind].function, DT_NOEND};
	Fault fault;

	repl_shared_lock();
	slot->due = DT_NOEND;
	repl_shared_unlock();
	if (!repl_process_try(call_chore, &run, &fault))
	{
		ereport(LOG, errcode(fault.sqlerrcode),
				errmsg("background work on %s failed: %s", kinds[slot->kind].name, fault.text));
		run.next = repl_time_after(RETRY_MS);
	}
	repl_shared_lock();
	slot->due = Min(slot->due, run.next);
	repl_shared_unlock();
}

/* False if the worker had better end. */
static bool
await_next_run(const ChoreSlot *slot, TimestampTz began, bool lingers)
{
	TimestampTz earliest = TimestampTzPlusMilliseconds(began, PAUSE_MS);
	TimestampTz latest = repl_time_after(lingers ? LINGER_MS : 0);

	while (!repl_shared->is_crowded)
	{
		TimestampTz now = GetCurrentTimestamp();

		repl_shared_lock();

		TimestampTz due = Max(slot->due, earliest);

		repl_shared_unlock();
		if (due <= now || latest <= now)
			return due <= now;
		repl_process_nap(TimestampDifferenceMilliseconds(now, Min(due, latest)));
	}
	return false;
}

static void
detach(int code, Datum arg)
{
	ChoreSlot *slot = (ChoreSlot *) DatumGetPointer(arg);

	repl_shared_lock();
	slot->latch = NULL;
	repl_shared_unlock();
}

void
repl_chore_main(Datum arg)
{
	ChoreSlot *slot = &repl_shared->chores[repl_process_begin().job];
	TimestampTz began;
	int runs = 0;

	before_shmem_exit(detach, PointerGetDatum(slot));
	slot->latch = MyLatch;
	pgstat_report_activity(STATE_RUNNING, kinds[slot->kind].name);
	do
	{
		began = GetCurrentTimestamp();
		run_once(slot);
		repl_process_nap(0);
		runs++;
	} while (await_next_run(slot, began, runs > 1 || slot->due != DT_NOEND));

	/* Behind the flows that have been waiting for this place. */
	repl_shared_lock();
	if (repl_shared->is_crowded)
		slot->due = Max(slot->due, repl_time_after(LINGER_MS));
	slot->is_unfinished = false;
	repl_shared_unlock();
}
