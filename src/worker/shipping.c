/*
 * shipping.c
 *	  Decides when a flow's outbox is shipped.
 *
 * Parcels are sealed and made durable first, so that whatever the target has seen of one is what
 * it is sent again after a crash.  The tables of a sync job are that job's to ship.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/timestamp.h"

#include "flow/outbound/outbound.h"
#include "support/support.h"
#include "worker/remote_tables.h"
#include "worker/run.h"

/* How often we look at an outbox in which changes gather. */
#define LOOK_INTERVAL_MS 250
/* A look reads all that has gathered, so we then rest at least this many times as long. */
#define LOOK_REST 20
#define LONGEST_LOOK_INTERVAL_MS 5000

static bool
has_lingered(const Sink *sink, List *cargos)
{
	foreach_item (Cargo, cargo, cargos)
		if (sink->linger_ms == 0 || repl_time_has_passed(cargo->since, sink->linger_ms))
			return true;
	return false;
}

/* Returns the tables (int) that have parcels. */
static List *
seal(Sink *sink, List *cargos, bool all)
{
	List *tables = NIL;

	foreach_item (Cargo, cargo, cargos)
	{
		if (!all && !cargo->has_parcel && cargo->bytes < sink->parcel_bytes)
			continue;
		repl_outbox_seal(cargo->table, sink->parcel_bytes, all);
		tables = lappend_int(tables, cargo->table);
	}
	return tables;
}

/* Returns tables (int). */
static List *
awaiting_reload(List *tables)
{
	List *ids = NIL;

	foreach_item (FlowTable, table, tables)
		if (table->target_kind == TARGET_RECORDS && table->progress.phase == PHASE_PENDING &&
			!repl_table_skips_load(table))
			ids = lappend_int(ids, table->id);
	return ids;
}

/* Commits now and then, so that a target that keeps failing still gets further. */
static void
ship_parcels(const Flow *flow, List *tables, const List *reloaded)
{
	Sink *sink = repl_flow_sink(flow);
	int64 unconfirmed = 0;
	int64 bytes;

	repl_transaction_begin();
	for (int i = 0; i < list_length(tables); i++)
	{
		int table = list_nth_int(tables, i);

		while ((bytes = repl_parcel_ship(flow, table, list_member_int(reloaded, table))) >= 0)
		{
			unconfirmed += bytes;
			if (sink->is_atomic || unconfirmed < sink->parcel_bytes)
				continue;
			sink->methods->commit(sink);
			repl_transaction_commit();
			repl_transaction_begin();
			unconfirmed = 0;
		}
	}
	sink->methods->commit(sink);
	repl_transaction_commit();
}

/*
 * With "table", only that one.  "running" are the FlowTables that go on.  True if anything is left.
 */
static bool
ship(const Flow *flow, List *running, int table, bool all)
{
	MemoryContext scratch =
		repl_context_create(GetMemoryChunkContext((void *) flow), "replication shipping");

	repl_transaction_begin();
	MemoryContextSwitchTo(scratch);

	List *found = repl_outbox_survey(flow->id);
	List *cargos = NIL;

	foreach_item (Cargo, cargo, found)
		if (table == 0 || table == cargo->table)
			cargos = lappend(cargos, cargo);

	Sink *sink = cargos == NIL ? NULL : repl_flow_sink(flow);

	all = all || sink == NULL || sink->is_atomic || has_lingered(sink, cargos);

	List *tables = seal(sink, cargos, all);
	List *reloaded = awaiting_reload(running);

	if (tables == NIL)
		repl_transaction_commit();
	else
	{
		repl_transaction_commit_durably();
		repl_process_report(flow, "shipping");
		ship_parcels(flow, tables, reloaded);
	}
	MemoryContextDelete(scratch);
	return !all;
}

void
repl_ship(Run *run, bool all)
{
	TimestampTz now = GetCurrentTimestamp();
	bool is_remote = run->flow->target_kind == TARGET_REMOTE_TABLES;

	if (is_remote)
		repl_remote_tables_confirm(run, all);
	if (run->flow->target == NULL || !run->may_have_cargo ||
		(!all && run->holds_cargo && now < run->next_look))
		return;

	bool held = run->holds_cargo;

	run->may_have_cargo = run->holds_cargo =
		(is_remote && !repl_remote_tables_may_ship(run)) || ship(run->flow, run->tables, 0, all);

	long rest = LOOK_REST * TimestampDifferenceMilliseconds(now, GetCurrentTimestamp());

	run->next_look = TimestampTzPlusMilliseconds(
		now, Min(Max(rest, LOOK_INTERVAL_MS), LONGEST_LOOK_INTERVAL_MS));
	run->has_news |= held && !run->holds_cargo;
}

typedef struct Leftover
{
	Flow *flow; /* a copy, with the target that the table has had */
	int table;
} Leftover;

static void
ship_leftover(void *arg)
{
	Leftover *leftover = arg;

	ship(leftover->flow, NIL, leftover->table, true);
}

/* The Outlets that have something in the outbox: all, or those of tables that have left. */
static List *
leftovers_of(Run *run, bool all)
{
	List *cargos = repl_outbox_survey(run->flow->id);
	List *leftovers = NIL;

	foreach_item (Cargo, cargo, cargos)
	{
		bool stays = false;

		foreach_item (FlowTable, table, run->tables)
			stays |= table->id == cargo->table && table->is_placed;
		if (all || !stays)
			leftovers = lappend(leftovers, repl_outlet_read(cargo->table));
	}
	return leftovers;
}

/* A target that is out of order must not keep a table from being removed, or a flow from ending. */
void
repl_ship_leftovers(Run *run, bool all)
{
	repl_transaction_begin();
	MemoryContextSwitchTo(run->context);

	List *leftovers = leftovers_of(run, all);
	bool failed = false;
	Fault fault;

	repl_transaction_commit();
	foreach_item (Outlet, outlet, leftovers)
	{
		Flow *flow = MemoryContextAlloc(run->context, sizeof(Flow));

		*flow = *run->flow;
		flow->target = outlet->server;
		flow->sink = NULL;
		HOLD_CANCEL_INTERRUPTS();
		failed =
			failed || !repl_process_try(ship_leftover, &(Leftover){flow, outlet->table.id}, &fault);
		RESUME_CANCEL_INTERRUPTS();
		repl_flow_close_sink(flow);
		if (!failed)
			continue;
		if (fault.sqlerrcode == ERRCODE_QUERY_CANCELED)
			repl_fault_raise(&fault);
		repl_transaction_begin();
		repl_event(run->flow, outlet->label, "not shipped",
				   psprintf("the last changes could not be shipped to server \"%s\": %s",
							outlet->server, fault.text));
		repl_transaction_commit();
	}
	if (run->flow->wanted == WANT_DROPPED && run->flow->target_kind == TARGET_REMOTE_TABLES)
		repl_remote_tables_forget(run);
}
