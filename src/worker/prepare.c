/*
 * prepare.c
 *	  Brings targets, routes and the stream in line with a flow's definition.
 */
#include "postgres.h"

#include "storage/sinval.h"
#include "utils/builtins.h"

#include "support/support.h"
#include "target/shards/shards.h"
#include "worker/run.h"

/* What was queued or half loaded before a restore may not have come along. */
static void
adopt(Run *run, bool same_source)
{
	foreach_item (FlowTable, table, run->tables)
	{
		Phase phase = table->progress.phase;

		if (phase != PHASE_REPLICATING && phase != PHASE_COMPLETED &&
			repl_queue_size(table->id) == 0)
			repl_phase_resync(run, table, RESYNC_GAP, NULL);
		if (!same_source)
			table->description = NULL;
		table->progress.loaded &= same_source || !table->reads_events;
	}
	if (same_source)
		return;
	repl_tables_unbind(run->flow->id);
	repl_capture_lose(run, "the flow adopts another source; its tables are reconciled");

	char *removal = repl_objects_removal_sql(run->flow->id);

	if (removal != NULL)
		repl_event(run->flow, NULL, "adopted",
				   psprintf("if the former source still exists, run this there:\n%s", removal));
}

static bool
is_by_wrapper(const char *identity)
{
	return strncmp(identity, WRAPPER_IDENTITY, strlen(WRAPPER_IDENTITY)) == 0;
}

uint64
repl_run_access_mark(const Run *run)
{
	return repl_flow_access_mark(run->flow, run->source, run->flow->wanted == WANT_RUNNING);
}

/* A load's snapshot may have seen more than the successor had received. */
static bool
follow_failover(Run *run)
{
	Source *source = run->source;
	Flow *flow = run->flow;

	if (source->methods->succeeds == NULL || flow->position == NULL ||
		!source->methods->succeeds(source, flow->source_identity, flow->position))
		return false;
	repl_event(flow, NULL, "failover",
			   "a promoted standby has taken over the source, with the flow's slot");
	foreach_item (FlowTable, table, run->tables)
		if (table->progress.snapshot != NULL)
			repl_phase_resync(run, table, RESYNC_GAP, NULL);
	return true;
}

void
repl_run_expect_stream(Run *run)
{
	if (run->source->methods->expect_stream != NULL)
		run->source->methods->expect_stream(run->source);
}

void
repl_run_connect(Run *run, bool will_run)
{
	Flow *flow = run->flow;

	repl_process_report(flow, "connecting");
	repl_transaction_begin();
	MemoryContextSwitchTo(run->context);
	run->source =
		repl_flow_connect(flow, run->streams || flow->capture_name != NULL, repl_report_blocker);
	run->access_mark = repl_run_access_mark(run);
	if (will_run && run->streams && flow->position != NULL)
		repl_run_expect_stream(run);

	const char *identity = run->source->methods->identity(run->source);
	bool known = flow->source_identity != NULL;
	bool is_new = !known || strcmp(identity, flow->source_identity) != 0;
	bool same = !known || !is_new || follow_failover(run);

	/* The user has asked for another way of reading it, under which its tables look different. */
	bool is_reread = known && is_by_wrapper(identity) != is_by_wrapper(flow->source_identity);

	if (!same && !flow->is_adopting && !is_reread)
		ereport(ERROR, errcode(ERRCODE_REPL_HELD),
				errmsg("server \"%s\" is not the source that flow \"%s\" has read until now",
					   flow->source, flow->name),
				errdetail("It was restored, promoted or replaced, or now points elsewhere."));
	flow->source_identity = identity;
	if (flow->is_adopting || is_reread)
		adopt(run, same);
	if (is_new)
		repl_flow_store_capture(flow);
	repl_transaction_commit();
}

static void
forget_removed_tables(Run *run)
{
	List *removed = repl_tables_removed(run->flow->id);

	for (int i = 0; i < list_length(removed); i++)
	{
		FlowTable table = {.progress = repl_table_read_progress(list_nth_int(removed, i))};

		repl_phase_reclaim(run, &table);
		repl_table_forget(list_nth_int(removed, i));
		repl_capture_plan_release(run);
	}
}

/* The job must not go on with a table whose settings are no longer the ones it read. */
static void
reclaim_changed_tables(Run *run)
{
	foreach_item (FlowTable, table, run->tables)
	{
		FlowTable former = {.progress.phase = table->progress.phase};

		if (!table->is_placed)
			former.progress = repl_table_read_progress(table->id);
		if (!table->is_placed || table->is_reshaped || table->is_paused || !repl_job_is_running())
			repl_phase_reclaim(run, &former);
		/* Other servers may have had this queue already, which is harmless only while it stays. */
		if (table->is_paused && table->progress.phase == PHASE_HELD &&
			repl_foreign_has_part(table->target))
			repl_phase_resync(run, table, RESYNC_REPAIR,
							  "it was paused while its changes were being written");
		if (table->is_paused && !table->is_polled &&
			(table->progress.phase == PHASE_REPLICATING || table->progress.phase == PHASE_HELD))
			repl_phase_set(table, PHASE_JOINING);
	}
}

static bool
needs_describing(const FlowTable *table, const List *altered)
{
	if (table->description == NULL || list_member_int(altered, table->id))
		return true;
	return table->progress.phase != PHASE_GONE &&
		   (table->is_reshaped || !repl_route_target_exists(table) ||
			repl_route_lacks_watermark(table));
}

static void
open_route(Run *run, FlowTable *table)
{
	MemoryContext caller = MemoryContextSwitchTo(run->context);
	Route *route = repl_route_open(run->flow, run->source, table);

	run->routes = lappend(run->routes, route);
	MemoryContextSwitchTo(caller);
	if (table->is_paused)
		route->queued_bytes = repl_queue_size(table->id);
}

/* One transaction each, since there may be more tables than the server has locks. */
static void
establish_tables(Run *run, List *tables)
{
	MemoryContext scratch = repl_context_create(run->context, "replication descriptions");
	List *names = NIL;

	repl_process_report(run->flow, "preparing targets");
	repl_transaction_begin();
	MemoryContextSwitchTo(scratch);
	foreach_item (FlowTable, table, tables)
		names = lappend(names, &table->source);

	List *descriptions = run->source->methods->describe(run->source, names);
	List *contests = repl_tables_contested(run->flow->id, tables);

	repl_transaction_commit();

	for (int i = 0; i < list_length(tables); i++)
	{
		FlowTable *table = list_nth(tables, i);
		SourceTable *now = list_nth(descriptions, i);

		/* A table that has since been renamed or dropped is left for the review to find. */
		repl_transaction_begin();
		if (now == NULL && table->description != NULL)
			now = repl_description_parse(table->description);
		repl_route_refuse_contested(run->flow, table, contests);
		if (now != NULL)
			repl_follow_table(run, table, NULL, now);
		else if (table->is_listed)
			repl_route_report_missing(run->flow, table->source);
		else
		{
			repl_table_delete(table->id, false);
			run->is_stale = true;
		}
		repl_transaction_commit();
	}
	MemoryContextDelete(scratch);
}

void
repl_run_plan(Run *run)
{
	List *undescribed = NIL;
	int opened = 0;

	repl_ship_leftovers(run, false);
	repl_transaction_begin();
	forget_removed_tables(run);
	reclaim_changed_tables(run);
	run->invalidations = SharedInvalidMessageCounter;

	MemoryContextSwitchTo(run->context);

	List *altered = repl_tables_altered(run->flow->id, 0);

	MemoryContextSwitchTo(CurTransactionContext);
	foreach_item (FlowTable, table, run->tables)
	{
		if (needs_describing(table, altered))
		{
			MemoryContext caller = MemoryContextSwitchTo(run->context);

			undescribed = lappend(undescribed, table);
			MemoryContextSwitchTo(caller);
			continue;
		}
		open_route(run, table);
		if (++opened % TABLES_PER_TRANSACTION == 0)
		{
			repl_transaction_commit();
			repl_transaction_begin();
		}
	}
	repl_transaction_commit();
	if (undescribed != NIL)
		establish_tables(run, undescribed);
}

void
repl_run_expect_events(Run *run)
{
	run->needs_review = true;
	resetStringInfo(&run->probe_mark);
	repl_shared_lock();
	repl_my_slot->caught_up = false;
	repl_my_slot->last_caught_up = 0;
	repl_shared_unlock();
}

void
repl_run_open_stream(Run *run)
{
	repl_transaction_begin();
	MemoryContextSwitchTo(run->context);
	if (run->streams)
	{
		run->source->methods->open_stream(run->source, run->flow->position,
										  repl_routes_feeds(run->routes, true));
		repl_text_set(&run->position, run->flow->position);
		run->is_unsaved = true;
	}
	if (run->flow->reads_events)
		repl_run_expect_events(run);
	if (run->flow->is_adopting)
		repl_flow_store_adoption(run->flow);
	run->flow->is_adopting = false;
	repl_transaction_commit();
}

/* The target of a paused table may be in the middle of being worked on. */
void
repl_run_check_targets(Run *run)
{
	if (run->invalidations == SharedInvalidMessageCounter)
		return;
	run->invalidations = SharedInvalidMessageCounter;

	List *altered = repl_tables_altered(run->flow->id, 0);

	foreach_item (FlowTable, table, run->tables)
		run->is_stale |= !table->is_paused && list_member_int(altered, table->id);
}
