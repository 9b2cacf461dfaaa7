/*
 * launcher.c
 *	  Starts a worker for each flow that is due, and shares workers out when they are too few.
 *
 * The launcher cannot read any database, so at start it sends a scout into each, which gives the
 * flows and chores there a slot.  From then on users' commits keep the slots current.  A herald is
 * sent the same way, to announce that a flow waits.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_database.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/ipc.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"

#include "support/options.h"
#include "support/support.h"
#include "worker/chore.h"
#include "worker/launcher.h"
#include "worker/process.h"

#define LONGEST_NAP_MS 60000
#define CROWDED_NAP_MS 100
/* For a worker that ends without having said when the next is due. */
#define RELAUNCH_MS 2000
/* How long a flow keeps its worker before it gives way, and when someone waits for the other. */
#define TURN_MS 1000
#define SHORT_TURN_MS 200
#define STARVED_MS 10000

PGDLLEXPORT _Noreturn void repl_launcher_main(Datum arg);
PGDLLEXPORT void repl_scout_main(Datum arg);
PGDLLEXPORT void repl_herald_main(Datum arg);

static BackgroundWorkerHandle **workers; /* by slot */
static BackgroundWorkerHandle *scout;
static BackgroundWorkerHandle *herald;
static List *unscouted; /* of Oid */

void
repl_launcher_register(void)
{
	BackgroundWorker worker = repl_process_describe("repl_launcher_main", "replication launcher");

	/* pg_upgrade must be alone with the databases. */
	if (IsBinaryUpgrade)
		return;
	worker.bgw_restart_time = 1;
	RegisterBackgroundWorker(&worker);
}

void
repl_scout_main(Datum arg)
{
	repl_process_begin();
	repl_transaction_begin();

	List *flows = repl_catalog_exists() ? repl_flow_read_all() : NIL;

	foreach_item (Flow, flow, flows)
	{
		if (flow->wanted == WANT_CREATED ||
			(flow->wanted == WANT_STOPPED && flow->capture_name == NULL))
			continue;
		repl_slot_wake(repl_slot_lock(flow));
		repl_shared_unlock();
	}
	if (repl_catalog_exists())
		repl_chores_wake_all();
	repl_transaction_commit();
}

void
repl_herald_main(Datum arg)
{
	Assignment assignment = repl_process_begin();

	repl_transaction_begin();

	Flow *flow = repl_catalog_exists() ? repl_flow_read(assignment.flow) : NULL;

	if (flow != NULL)
		repl_flow_announce(flow);
	repl_transaction_commit();
}

static void
list_databases(void)
{
	repl_transaction_begin();

	Relation relation = table_open(DatabaseRelationId, AccessShareLock);
	TableScanDesc scan = table_beginscan_catalog(relation, 0, NULL);
	HeapTuple tuple;

	MemoryContextSwitchTo(TopMemoryContext);
	while ((tuple = heap_getnext(scan, ForwardScanDirection)) != NULL)
	{
		Form_pg_database database = (Form_pg_database) GETSTRUCT(tuple);

		if (database->datallowconn && !database->datistemplate &&
			!database_is_invalid_form(database))
			unscouted = lappend_oid(unscouted, database->oid);
	}
	table_endscan(scan);
	table_close(relation, AccessShareLock);
	repl_transaction_commit();
}

bool
repl_launcher_can_connect(Assignment assignment)
{
	repl_shared_unlock();
	repl_transaction_begin();

	bool exists = SearchSysCacheExists1(DATABASEOID, ObjectIdGetDatum(assignment.database)) &&
				  (!OidIsValid(assignment.role) || repl_role_exists(assignment.role));

	repl_transaction_commit();
	repl_shared_lock();
	return exists;
}

static bool
reap(BackgroundWorkerHandle **handle)
{
	if (*handle == NULL || !repl_process_has_ended(*handle))
		return false;
	pfree(*handle);
	*handle = NULL;
	return true;
}

/* False if there was no worker for it. */
static bool
send_scout(void)
{
	reap(&scout);
	if (scout != NULL || unscouted == NIL)
		return true;
	scout = repl_process_start("repl_scout_main", "replication scout",
							   (Assignment){.database = linitial_oid(unscouted)});
	if (scout != NULL)
		unscouted = list_delete_first(unscouted);
	return scout != NULL;
}

/* Under the lock.  False if there was no worker for it. */
static bool
send_herald(void)
{
	reap(&herald);
	for (int i = 0; i < repl_shared->nslots && herald == NULL; i++)
	{
		FlowSlot *slot = &repl_shared->slots[i];

		if (!slot->needs_herald || !OidIsValid(slot->database))
			continue;
		herald = repl_process_start("repl_herald_main", "replication herald",
									(Assignment){.database = slot->database, .flow = slot->flow});
		if (herald == NULL)
			return false;
		slot->needs_herald = false;
	}
	return true;
}

static bool
is_awaited(const FlowSlot *slot)
{
	return slot->ticket_asked > slot->ticket_done;
}

static bool
lacks_worker(int i)
{
	const FlowSlot *slot = &repl_shared->slots[i];

	return OidIsValid(slot->database) && slot->pid == 0 && slot->evictor == 0 && workers[i] == NULL;
}

static bool
goes_before(const FlowSlot *a, const FlowSlot *b, TimestampTz now)
{
	if (a->due <= now && b->due <= now && is_awaited(a) != is_awaited(b))
		return is_awaited(a);
	return a->due < b->due;
}

/* The slot without a worker that needs one first, or -1. */
static int
next_in_line(TimestampTz now)
{
	int next = -1;

	for (int i = 0; i < repl_shared->nslots; i++)
		if (lacks_worker(i) &&
			(next < 0 || goes_before(&repl_shared->slots[i], &repl_shared->slots[next], now)))
			next = i;
	return next;
}

static void
reap_workers(void)
{
	for (int i = 0; i < repl_shared->nslots; i++)
	{
		FlowSlot *slot = &repl_shared->slots[i];

		if (reap(&workers[i]) && slot->started == 0)
			repl_slot_set_blocker(slot, "the flow's worker cannot connect: its owner needs LOGIN, "
										"and CONNECT on this database");
	}
}

/* Asks the flow that has had its worker longest to give it up. */
static void
ask_to_yield(FlowSlot *waiting, TimestampTz now)
{
	int turn = waiting != NULL && is_awaited(waiting) ? SHORT_TURN_MS : TURN_MS;
	FlowSlot *oldest = NULL;

	if (waiting != NULL && TimestampDifferenceExceeds(waiting->due, now, STARVED_MS))
		repl_slot_set_blocker(waiting,
							  "no background worker is free; max_worker_processes is the limit");
	for (int i = 0; i < repl_shared->nslots; i++)
	{
		FlowSlot *slot = &repl_shared->slots[i];

		if (slot->pid != 0 && !slot->yield &&
			TimestampDifferenceExceeds(slot->started, now, turn) &&
			(oldest == NULL || slot->started < oldest->started))
			oldest = slot;
	}
	if (oldest != NULL)
	{
		oldest->yield = true;
		SetLatch(oldest->latch);
	}
}

/* Called and returns with the lock held.  False if there was no worker for it. */
static bool
launch(int i, TimestampTz now)
{
	FlowSlot *slot = &repl_shared->slots[i];
	Assignment assignment = {slot->database, slot->owner, i, slot->flow, 0};

	if (!repl_launcher_can_connect(assignment))
	{
		slot->database = InvalidOid;
		return true;
	}
	workers[i] = repl_process_start("repl_flow_main", "replication flow", assignment);
	if (workers[i] == NULL)
		return false;
	slot->started = 0;
	slot->due = TimestampTzPlusMilliseconds(now, RELAUNCH_MS);
	return true;
}

/* Returns how long nothing more can be done. */
static long
launch_due_flows(void)
{
	bool crowded = !send_scout();
	TimestampTz now = GetCurrentTimestamp();
	long nap = LONGEST_NAP_MS;
	FlowSlot *waiting = NULL;
	int next;

	repl_shared_lock();
	reap_workers();
	crowded |= !send_herald();
	crowded |= !repl_chores_launch(now, &nap);
	while (!crowded && (next = next_in_line(now)) >= 0)
	{
		waiting = &repl_shared->slots[next];
		if (waiting->due > now)
		{
			if (waiting->due != DT_NOEND)
				nap = Min(nap, TimestampDifferenceMilliseconds(now, waiting->due));
			break;
		}
		crowded = !launch(next, now);
	}
	repl_shared->is_crowded = crowded;
	if (crowded)
		ask_to_yield(waiting, now);
	else
		for (int i = 0; i < repl_shared->nslots; i++)
			repl_shared->slots[i].yield = false;
	repl_shared_unlock();
	return crowded ? CROWDED_NAP_MS : nap;
}

static void
resign(int code, Datum arg)
{
	repl_shared->launcher = NULL;
}

void
repl_launcher_main(Datum arg)
{
	repl_process_connect(InvalidOid, InvalidOid);
	workers = MemoryContextAllocZero(TopMemoryContext, repl_max_flows * sizeof(void *));
	before_shmem_exit(resign, 0);
	repl_shared->launcher = MyLatch;
	list_databases();
	pgstat_report_activity(STATE_RUNNING, "starting workers for the flows that are due");
	for (;;)
		repl_process_nap(launch_due_flows());
}
