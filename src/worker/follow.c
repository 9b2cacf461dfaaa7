/*
 * follow.c
 *	  Follows one table's DDL on the source: its creation, new layout, new name or drop.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "flow/outbound/outbound.h"
#include "flow/queue.h"
#include "support/support.h"
#include "worker/run.h"
#include "worker/stopgap.h"

#define ROWS_MAY_HAVE_CHANGED "DDL on the source may have changed rows"

static void
require_following(const Run *run, const char *label, const char *what)
{
	if (run->flow->follows_ddl)
		return;
	ereport(
		ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		errmsg("source table %s was %s, and on_schema_change is 'stop'", label, what),
		errhint("To go on, SELECT replication.alter_flow(%s, on_schema_change => 'follow'), and "
				"resume_flow. The setting can be put back once the flow is in sync.",
				quote_literal_cstr(run->flow->name)));
}

static void
require_following_table(const Run *run, const FlowTable *table, const char *what)
{
	ErrorContextCallback frame;

	repl_route_blame(&frame, table);
	require_following(run, table->label, what);
	repl_route_unblame(&frame);
}

static void
start_afresh(Run *run, FlowTable *table)
{
	if (table->is_placed && OidIsValid(table->target))
		repl_event(run->flow, table->label, "reconcile",
				   "the target table was dropped, and is loaded anew");
	repl_phase_reclaim(run, table);
	repl_table_forget(table->id);
	table->progress = (TableProgress){.phase = PHASE_PENDING};
	table->target = InvalidOid;
	table->description = NULL;
	repl_phase_await_review(run, table);
	repl_goal_owe(table);
}

static void
replace_route(Run *run, Route *old, Route *route)
{
	ListCell *cell;

	foreach (cell, run->routes)
		if (old != NULL && lfirst(cell) == old)
		{
			lfirst(cell) = route;
			route->queued_bytes = old->queued_bytes;
			/* The source has its feed until it is given the new one. */
			MemoryContextSetParent(old->context, TopTransactionContext);
			return;
		}
	run->routes = lappend(run->routes, route);
}

/* add_schema's filter passes over a table that lacks its columns, but must not let go of one. */
static void
refuse_lost_filter(const Route *old, const Route *route)
{
	ErrorContextCallback frame;

	if (old == NULL || old->transform == NULL || !old->transform->filter_applies ||
		route->transform->filter_applies)
		return;
	repl_route_blame(&frame, route->table);
	ereport(
		ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
		errmsg("source table %s no longer has a column that its schema's filter reads",
			   route->table->label),
		errhint("Give the table a filter of its own with alter_table; 'true' copies all rows."));
}

/* A new column can bring a filter into force, or call for more from capture. */
static bool
reads_alike(const Route *old, const Route *route)
{
	return old == NULL || (old->transform != NULL &&
						   old->transform->filter_applies == route->transform->filter_applies &&
						   old->feed->whole_old_rows >= route->feed->whole_old_rows);
}

/* Why the target's rows are in doubt before anything is done to it, or NULL. */
static const char *
reason_to_doubt(const Run *run, const FlowTable *table, Drift drift)
{
	if (table->is_reshaped)
		return "the table's settings were changed";
	if (drift == DRIFT_ROWS)
		return ROWS_MAY_HAVE_CHANGED;
	if (repl_tables_altered(run->flow->id, table->id) != NIL)
		return "a column of the target table was altered or dropped";
	return NULL;
}

/* An export needs the column's present name, and so does a target that is created anew. */
static void
follow_partition_column(Route *route)
{
	FlowTable *table = route->table;
	char *partition_by = repl_target_renamed_partition_by(&route->target);

	if (partition_by == NULL)
		return;
	table->placement = repl_table_respell_partition_by(table, partition_by);
	table->partition_by = route->target.partition_by = partition_by;
}

static Route *
establish(Run *run, FlowTable *table, Route *old, const SourceTable *now)
{
	MemoryContext caller = MemoryContextSwitchTo(run->context);
	Route *route = repl_route_establish(run->flow, run->source, table, now);

	replace_route(run, old, route);
	follow_partition_column(route);
	MemoryContextSwitchTo(caller);
	refuse_lost_filter(old, route);
	repl_table_store_plan(run->flow->id, table, &route->fed);
	if (route->outlet != NULL)
		repl_outlet_commit(route);
	run->may_have_cargo = true;
	return route;
}

/*
 * The stream may yet bring changes from before "now", with columns that go by other names.  While
 * the table awaits a review, they may be older than "before" too.
 */
static SourceTable *
with_former(const Run *run, const FlowTable *table, const SourceTable *before, SourceTable *now)
{
	if (run->source->config.capture != CAPTURE_LOG || run->source->ids_are_names ||
		!repl_table_needs_backlog(table) || strcmp(before->id, now->id) != 0)
		return now;

	bool may_be_ahead = table->progress.phase == PHASE_PENDING ||
						strcmp(before->fingerprint, now->fingerprint) == 0;

	return repl_description_with_former(now, may_be_ahead && before->former != NULL ? before->former
																					: before);
}

void
repl_follow_table(Run *run, FlowTable *table, Route *old, SourceTable *now)
{
	SourceTable *before =
		table->description == NULL ? NULL : repl_description_parse(table->description);

	if (before != NULL)
		now = with_former(run, table, before, repl_stopgap_carry_over(before, now));

	Drift drift =
		before == NULL ? DRIFT_ROWS : run->source->methods->drift(run->source, before, now);
	bool is_another = before != NULL && strcmp(before->id, now->id) != 0;

	if (before != NULL && drift != DRIFT_NONE)
		require_following_table(run, table, "altered");
	if (before != NULL && !is_another)
		repl_exclude_renamed_columns(run, table, before, now);
	if (!repl_route_target_exists(table))
	{
		start_afresh(run, table);
		establish(run, table, old, now);
		return;
	}

	const char *why = reason_to_doubt(run, table, drift);

	if (drift != DRIFT_NONE || why != NULL)
		repl_phase_reclaim(run, table);
	if (old == NULL && (table->is_reshaped || drift == DRIFT_ROWS))
		repl_queue_drain_as_planned(run->flow, run->source, table, &run->throughput);
	else if (drift == DRIFT_ROWS)
		repl_queue_drain_before(old, now, &run->throughput);

	Route *route = establish(run, table, old, now);

	if (why == NULL && (route->needs_sync || !reads_alike(old, route)))
		why = ROWS_MAY_HAVE_CHANGED;
	if (why != NULL)
	{
		/* Nothing captured the changes that another table had before it took the name. */
		repl_phase_resync(run, table, is_another ? RESYNC_GAP : RESYNC_LAYOUT, why);
		repl_capture_plan_release(run);
	}
	else if (table->progress.phase != PHASE_PENDING && table->progress.phase != PHASE_SYNCING)
		repl_table_clear_doubts(table->id);
}

void
repl_follow_drop(Run *run, Route *route, const char *what)
{
	FlowTable *table = route->table;

	require_following_table(run, table, what);
	repl_phase_reclaim(run, table);
	if (table->progress.phase == PHASE_JOINING && !table->is_paused)
		repl_phase_join(run);
	repl_queue_clear(table->id);
	repl_tasks_clear(table->id);
	repl_phase_set(table, PHASE_GONE);
	repl_capture_plan_release(run);
	repl_event(
		run->flow, table->label, "schema change",
		psprintf("the table was %s on the source; its target stays, and is no longer fed", what));
}

void
repl_follow_rename(Run *run, Route *route, TableName name)
{
	FlowTable *table = route->table;
	const char *former = table->label;

	require_following_table(run, table, "renamed");
	repl_phase_reclaim(run, table);
	/* Another schema may have other settings. */
	run->is_stale |= run->schemas != NIL && strcmp(name.schema, table->source.schema) != 0;
	table->source = (TableName){MemoryContextStrdup(run->context, name.schema),
								MemoryContextStrdup(run->context, name.name)};
	table->label =
		MemoryContextStrdup(run->context, quote_qualified_identifier(name.schema, name.name));
	repl_table_rename(table->id, table->source);
	repl_capture_plan_release(run); /* which also renews the names in source_objects */
	repl_event(run->flow, table->label, "schema change",
			   psprintf("the table was renamed on the source, from %s", former));
	if (route->outlet != NULL)
		route->outlet->source = table->source;
	else if (table->created && table->target_table == NULL && run->flow->origin == NULL)
		repl_target_rename(
			&route->target,
			run->flow->target_schema != NULL ? run->flow->target_schema : name.schema, name.name);
}

/* The rows of the table that had the name exist nowhere else now, so they are kept. */
void
repl_follow_recreation(Run *run, Route *route)
{
	FlowTable *table = route->table;

	require_following_table(run, table, "dropped and created again");
	repl_phase_reclaim(run, table);
	if (table->progress.phase == PHASE_GONE)
		repl_phase_set(table, PHASE_PENDING);
	if (!repl_route_target_exists(table))
		return;
	if (route->outlet == NULL)
		repl_target_set_aside(&route->target);
	else
		repl_outlet_set_aside(route);
	table->target = route->target.relation;
	table->progress.intact = false;
}

void
repl_follow_creation(Run *run, TableName name)
{
	char *label = quote_qualified_identifier(name.schema, name.name);

	foreach_item (FlowTable, table, run->tables)
		if (table->progress.loaded)
			require_following(run, label, "created");
	repl_table_put(run->flow->id, name, NULL);
	repl_event(run->flow, label, "schema change", "the table is new on the source, and is added");
	run->is_stale = true;
}

void
repl_follow_feeds(Run *run)
{
	MemoryContext caller = MemoryContextSwitchTo(run->context);
	List *feeds = repl_routes_feeds(run->routes, true);

	MemoryContextSwitchTo(caller);
	if (!run->source->methods->set_feeds(run->source, feeds))
		run->is_stale = true;
	list_free(run->feeds);
	run->feeds = feeds;
}
