/*
 * remote_tables.c
 *	  What shipping adds for a target that holds tables, and not records.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/timestamp.h"

#include "flow/outbound/outbound.h"
#include "support/support.h"
#include "worker/remote_tables.h"

/* So that a restore is noticed also while the source is quiet. */
#define CONFIRM_INTERVAL_MS 30000

/* The flow's own quarantine, and what we need to know before a row goes there. */
static struct
{
	void (*reject)(const SinkTable *table, const Row *row, ErrorData *error);
	Run *run;
} quarantine;

void
repl_remote_tables_confirm(Run *run, bool for_ticket)
{
	TimestampTz now = GetCurrentTimestamp();
	bool is_asked = for_ticket && run->reviewed_ticket > run->confirmed_ticket;

	if (!is_asked && !TimestampDifferenceExceeds(run->confirmed, now, CONFIRM_INTERVAL_MS))
		return;
	repl_transaction_begin();
	foreach_item (Route, route, run->routes)
	{
		if (route->table->progress.phase != PHASE_REPLICATING)
			continue;

		Sink *sink = repl_flow_sink(run->flow);
		ErrorContextCallback frame;

		repl_route_blame(&frame, route->table);
		sink->methods->confirm(sink, route->outlet, repl_outlet_read(route->table->id)->shipped);
		repl_route_unblame(&frame);
	}
	repl_transaction_commit();
	bms_free(run->unbound);
	run->unbound = NULL;
	run->confirmed = now;
	if (is_asked)
		run->confirmed_ticket = run->reviewed_ticket;
}

/* A new enum label looks like bad data until its DDL is followed. */
static void
reject_unless_altered(const SinkTable *table, const Row *row, ErrorData *error)
{
	Run *run = quarantine.run;

	if (error->sqlerrcode == ERRCODE_INVALID_TEXT_REPRESENTATION)
		foreach_item (Route, route, run->routes)
			if (route->table->id == table->id && repl_survey_route(run, route, false))
				ereport(ERROR, errcode(error->sqlerrcode), errmsg_internal("%s", error->message));
	quarantine.reject(table, row, error);
}

static void
guard_quarantine(Run *run, Sink *sink)
{
	quarantine.run = run;
	if (sink->config.reject == NULL || sink->config.reject == reject_unless_altered)
		return;
	quarantine.reject = sink->config.reject;
	sink->config.reject = reject_unless_altered;
}

static bool
lags_behind(const FlowTable *table)
{
	Phase phase = table->progress.phase;

	return phase == PHASE_PENDING || phase == PHASE_SYNCING || phase == PHASE_JOINING;
}

static void
refuse_pause(const Run *run, const FlowTable *table)
{
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("table %s cannot be paused while the others flow", table->label),
			errdetail("Foreign keys on server \"%s\" tie it to them.", run->flow->target),
			errhint("Call resume_table, and pause_flow in its place."));
}

/*
 * We may be asked after each of a thousand tables, so an answer stands until the next confirmation.
 */
static bool
is_bound(Run *run, Sink *sink, const Route *route)
{
	if (bms_is_member(route->table->id, run->unbound))
		return false;
	if (sink->methods->is_bound(sink, route->outlet))
		return true;

	MemoryContext caller = MemoryContextSwitchTo(run->context);

	run->unbound = bms_add_member(run->unbound, route->table->id);
	MemoryContextSwitchTo(caller);
	return false;
}

/* Each table that lags stands at a time of its own, until it has joined the stream. */
bool
repl_remote_tables_may_ship(Run *run)
{
	bool may_ship = true;

	repl_transaction_begin();

	Sink *sink = repl_flow_sink(run->flow);

	guard_quarantine(run, sink);
	foreach_item (Route, route, run->routes)
	{
		if (!may_ship || !lags_behind(route->table) || !is_bound(run, sink, route))
			continue;
		if (route->table->is_paused)
			refuse_pause(run, route->table);
		may_ship = false;
	}
	repl_transaction_commit();
	return may_ship;
}

static void
forget(void *flow)
{
	repl_transaction_begin();

	Sink *sink = repl_flow_sink(flow);

	sink->methods->forget(sink);
	repl_transaction_commit();
}

void
repl_remote_tables_forget(Run *run)
{
	Fault fault;

	HOLD_CANCEL_INTERRUPTS();

	bool is_done = repl_process_try(forget, run->flow, &fault);

	RESUME_CANCEL_INTERRUPTS();
	if (is_done)
		return;
	repl_transaction_begin();
	repl_event(run->flow, NULL, "not cleaned up",
			   psprintf("table replication_%s may be left on server \"%s\": %s", run->flow->key,
						run->flow->target, fault.text));
	repl_transaction_commit();
}
