/*
 * capture.c
 *	  Installs and removes a flow's capture on the source.
 *
 * What we are about to create is recorded, durably, before we create it, and forgotten only after
 * it is gone.  So whenever we crash, the next worker knows what to clean up.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/snapmgr.h"

#include "support/support.h"
#include "worker/run.h"

#define USUAL_BACKLOG_LIMIT (INT64CONST(10) << 30)

static Holding
holding_of(const Run *run)
{
	const Flow *flow = run->flow;

	if (flow == NULL || flow->is_held)
		return HOLDING_NOTHING;
	if (flow->capture_name == NULL)
		return flow->wanted == WANT_RUNNING && run->streams ? HOLDING_CAPTURE : HOLDING_NOTHING;
	return flow->wanted == WANT_DROPPED || flow->wanted == WANT_STOPPED ? HOLDING_UNSETTLED
																		: HOLDING_CAPTURE;
}

void
repl_capture_publish(const Run *run)
{
	repl_shared_lock();
	if (repl_my_slot->revision == run->revision)
		repl_my_slot->holding = holding_of(run);
	repl_shared_unlock();
}

void
repl_capture_lose(Run *run, const char *why)
{
	Flow *flow = run->flow;

	if (why != NULL)
		repl_event(flow, NULL, "gap", why);
	if (!flow->reads_events)
		flow->position = NULL;
	repl_flow_store_capture(flow);
	foreach_item (FlowTable, table, run->tables)
		if (repl_table_streams(table) ||
			(table->is_polled && table->target_kind == TARGET_REMOTE_TABLES))
			repl_phase_resync(run, table, RESYNC_GAP, NULL);
}

static void
install(Run *run)
{
	Flow *flow = run->flow;
	Source *source = run->source;

	repl_process_report(flow, "installing capture");
	repl_transaction_begin();
	if (flow->capture == CAPTURE_AUTO)
		flow->capture =
			source->methods->choose_capture(source, repl_routes_feeds(run->routes, true));
	if (repl_capture_polls(flow->capture))
	{
		repl_flow_store_capture(flow);
		repl_transaction_commit();
		run->is_stale = true;
		return;
	}
	repl_run_expect_stream(run);
	flow->capture_name = source->config.capture_name;
	repl_capture_lose(run, NULL);
	repl_objects_store(flow->id, source->methods->objects(source, NIL), false);
	repl_transaction_commit_durably();

	/* This may take as long as the source's oldest transaction; hold back no vacuum meanwhile. */
	repl_transaction_begin();
	PopActiveSnapshot();
	flow->position = MemoryContextStrdup(run->context, source->methods->install(source));
	repl_flow_store_capture(flow);
	repl_transaction_commit();
}

void
repl_capture_remove(Run *run)
{
	Flow *flow = run->flow;

	if (flow->capture_name == NULL)
		return;
	repl_process_report(flow, "removing capture");
	repl_job_stop();
	repl_transaction_begin();
	repl_capture_lose(run, NULL);
	repl_transaction_commit_durably();

	repl_transaction_begin();
	PopActiveSnapshot();

	/* A connection of its own, as the run's may be reading what we remove. */
	if (run->source != NULL)
		run->source->methods->close(run->source);
	run->source = NULL;

	Source *source = repl_flow_connect(flow, true, repl_report_blocker);

	source->methods->uninstall(source);
	flow->capture_name = NULL;
	repl_flow_store_capture(flow);
	repl_objects_store(flow->id, NIL, true);
	repl_transaction_commit_durably();
	repl_capture_publish(run);
	run->is_stale = true;
}

void
repl_capture_ensure(Run *run)
{
	if (!run->streams)
		repl_capture_remove(run);
	else if (run->flow->position == NULL)
		install(run);
}

void
repl_capture_plan_release(Run *run)
{
	repl_flow_add_releases(run->flow->id, 1);
	run->flow->releases_due++;
}

static int64
backlog_limit(const Run *run)
{
	if (run->flow->max_source_backlog > 0)
		return run->flow->max_source_backlog;
	foreach_item (FlowTable, table, run->tables)
		if (repl_table_streams(table) && repl_table_needs_every_change(table))
			return PG_INT64_MAX;
	return USUAL_BACKLOG_LIMIT;
}

static char *
pretty_size(int64 bytes)
{
	return TextDatumGetCString(DirectFunctionCall1(pg_size_pretty, Int64GetDatum(bytes)));
}

bool
repl_capture_exceeds_limit(Run *run, SourceProbe probe)
{
	int64 limit = backlog_limit(run);

	repl_my_slot->backlog_bytes = probe.backlog_bytes;
	if (probe.backlog_bytes <= limit)
		return false;
	repl_event(run->flow, NULL, "gap",
			   psprintf("the source keeps %s for the flow, which is past max_source_backlog (%s); "
						"capture is released, and the tables will be reconciled",
						pretty_size(probe.backlog_bytes), pretty_size(limit)));
	return true;
}

void
repl_capture_tend(Run *run)
{
	if (run->flow->position == NULL || run->source->methods->tend == NULL)
		return;
	repl_transaction_begin();
	PopActiveSnapshot();
	run->source->methods->tend(run->source);
	repl_transaction_commit();
}

void
repl_capture_enforce_limit(Run *run)
{
	repl_transaction_begin();

	bool exceeds = repl_capture_exceeds_limit(
		run, run->source->methods->probe(run->source, run->flow->position));

	repl_transaction_commit();
	if (exceeds)
		repl_capture_remove(run);
}
