/*
 * follow.c
 *	  Follows DDL on the source.
 *
 * A change is acted on only once the stream has come that far, so that earlier rows are still read
 * with the layout of their time.  A name outranks the table behind it: when another table takes
 * the name, as in a swap, the target is reconciled with that one.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/hsearch.h"

#include "flow/outbound/outbound.h"
#include "support/support.h"
#include "worker/run.h"

#define ROWS_MAY_HAVE_CHANGED "DDL on the source may have changed rows"

/* The source's tables, by name and by id. */
typedef struct Survey
{
	Run *run;
	bool act;
	bool at_once; /* wherever the stream is */
	List *sightings;
	HTAB *index;
	List *changed; /* of Route, to be described again */
	bool differs;
} Survey;

typedef struct SurveyEntry
{
	char key[4 * NAMEDATALEN];
	Sighting *sighting;
	bool is_ours; /* by name */
} SurveyEntry;

static SurveyEntry *
entry_for(Survey *survey, const char *schema, const char *name)
{
	bool found;
	SurveyEntry *entry = hash_search(
		survey->index, psprintf("%zu %s%s", strlen(schema), schema, name), HASH_ENTER, &found);

	if (!found)
	{
		entry->sighting = NULL;
		entry->is_ours = false;
	}
	return entry;
}

static SurveyEntry *
by_name(Survey *survey, TableName name)
{
	return entry_for(survey, name.schema, name.name);
}

static SurveyEntry *
by_id(Survey *survey, const char *id)
{
	return entry_for(survey, "", id);
}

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
	run->needs_review = true;
}

static void
replace_route(Run *run, Route *old, Route *route)
{
	ListCell *cell;

	foreach (cell, run->routes)
		if (lfirst(cell) == old)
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

static Route *
establish(Run *run, FlowTable *table, Route *old, const SourceTable *now)
{
	MemoryContext caller = MemoryContextSwitchTo(run->context);
	Route *route = repl_route_establish(run->flow, run->source, table, now);

	replace_route(run, old, route);
	MemoryContextSwitchTo(caller);
	refuse_lost_filter(old, route);
	repl_table_store_plan(run->flow->id, table, &route->fed);
	if (route->outlet != NULL)
		repl_outlet_commit(route);
	run->may_have_cargo = true;
	return route;
}

void
repl_follow_table(Run *run, FlowTable *table, Route *old, SourceTable *now)
{
	SourceTable *before =
		table->description == NULL ? NULL : repl_description_parse(table->description);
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

	Route *route = establish(run, table, old, now);

	if (why == NULL && (route->needs_sync || !reads_alike(old, route)))
		why = ROWS_MAY_HAVE_CHANGED;
	if (why != NULL)
	{
		/* Nothing captured the changes that another table had before it took the name. */
		repl_phase_resync(run, table, is_another ? RESYNC_GAP : RESYNC_LAYOUT, why);
		repl_capture_plan_release(run);
	}
}

static void
follow_drop(Run *run, Route *route, const char *what)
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

static void
follow_rename(Run *run, Route *route, TableName name)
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
static void
follow_recreation(Run *run, Route *route)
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

static bool
capture_was_disturbed(const FlowTable *table, const Sighting *sighting)
{
	return repl_table_streams(table) && table->progress.phase != PHASE_PENDING &&
		   table->progress.phase != PHASE_SYNCING &&
		   (sighting->capture_mark == NULL ||
			!repl_text_equal(table->progress.capture_mark, sighting->capture_mark));
}

/* Returns whether to go on and mend the difference. */
static bool
note_difference(Survey *survey)
{
	survey->differs = true;
	return survey->act;
}

/* Its new name may be one that we feed, or take it out of reach of its schema's filter. */
static bool
can_follow_rename(Survey *survey, const Route *route, TableName name)
{
	const FlowTable *table = route->table;

	return !by_name(survey, name)->is_ours &&
		   !(table->shape.filter_is_optional && route->transform->filter_applies &&
			 strcmp(name.schema, table->source.schema) != 0);
}

/* The drop may be younger than this review's barrier, with changes in between; not the next's. */
static bool
postpones_drop(const Survey *survey, Route *route)
{
	if (survey->at_once || !survey->run->streams || route->was_missed ||
		route->table->progress.phase == PHASE_GONE)
		return false;
	route->was_missed = survey->run->needs_review = true;
	return true;
}

static void
compare_table(Survey *survey, Route *route)
{
	Run *run = survey->run;
	FlowTable *table = route->table;
	const SourceTable *known = route->feed->table;
	Sighting *named = by_name(survey, table->source)->sighting;
	Sighting *same = by_id(survey, known->id)->sighting;
	bool gone = table->progress.phase == PHASE_GONE;

	/* A paused table's queue is applied before its drop is followed. */
	if (table->progress.phase == PHASE_COMPLETED || (gone && named == NULL) ||
		(table->is_paused && same == NULL))
		return;
	if (named != NULL && named == same && !gone &&
		strcmp(named->fingerprint, known->fingerprint) == 0)
	{
		if (capture_was_disturbed(table, named) && note_difference(survey))
			repl_phase_resync(run, table, RESYNC_GAP,
							  "capture of the table was removed or changed on the source");
		return;
	}
	if (!note_difference(survey) || (same == NULL && postpones_drop(survey, route)))
		return;

	if (named == NULL && (same == NULL || !can_follow_rename(survey, route, same->table)))
	{
		follow_drop(run, route, same == NULL ? "dropped" : "moved away");
		return;
	}
	if (named == NULL)
	{
		follow_rename(run, route, same->table);
		by_name(survey, same->table)->is_ours = true;
	}
	else if (same == NULL || gone)
		follow_recreation(run, route);
	survey->changed = lappend(survey->changed, route);
}

static void
add_new_tables(Survey *survey)
{
	Run *run = survey->run;

	foreach_item (Sighting, sighting, survey->sightings)
	{
		if (!sighting->standalone || by_name(survey, sighting->table)->is_ours ||
			!repl_schemas_take(run, sighting) || !note_difference(survey))
			continue;

		char *label = quote_qualified_identifier(sighting->table.schema, sighting->table.name);

		foreach_item (FlowTable, table, run->tables)
			if (table->progress.loaded)
				require_following(run, label, "created");
		repl_table_put(run->flow->id, sighting->table, NULL);
		repl_event(run->flow, label, "schema change",
				   "the table is new on the source, and is added");
		run->is_stale = true;
	}
}

/* A table that has changed again since the survey is left for the next. */
static void
describe_changed(Survey *survey)
{
	Run *run = survey->run;
	List *names = NIL;

	foreach_item (Route, route, survey->changed)
		names = lappend(names, &route->table->source);

	List *descriptions = names == NIL ? NIL : run->source->methods->describe(run->source, names);

	for (int i = 0; i < list_length(descriptions); i++)
	{
		Route *route = list_nth(survey->changed, i);
		FlowTable *table = route->table;
		SourceTable *now = list_nth(descriptions, i);
		Sighting *sighting = by_name(survey, table->source)->sighting;

		if (now == NULL || strcmp(now->id, sighting->id) != 0)
			ereport(ERROR, errcode(ERRCODE_REPL_RESCAN),
					errmsg("source table %s is being replaced", table->label));
		repl_follow_table(run, table, route, now);
		if (capture_was_disturbed(table, sighting))
			repl_phase_resync(run, table, RESYNC_GAP,
							  "capture of the table was removed or changed on the source");
	}
}

static Survey
compare_tables(Survey survey, List *schemas, List *routes)
{
	HASHCTL layout = {.keysize = sizeof(((SurveyEntry *) NULL)->key),
					  .entrysize = sizeof(SurveyEntry),
					  .hcxt = CurrentMemoryContext};
	Run *run = survey.run;

	survey.sightings =
		run->source->methods->survey(run->source, schemas, repl_routes_feeds(routes, false));
	survey.index =
		hash_create("replication survey", 256, &layout, HASH_ELEM | HASH_STRINGS | HASH_CONTEXT);
	foreach_item (Sighting, sighting, survey.sightings)
		by_name(&survey, sighting->table)->sighting = by_id(&survey, sighting->id)->sighting =
			sighting;
	foreach_item (FlowTable, table, run->tables)
		by_name(&survey, table->source)->is_ours = true;

	foreach_item (Route, route, routes)
		compare_table(&survey, route);
	describe_changed(&survey);
	return survey;
}

bool
repl_follow_source(Run *run, bool act)
{
	List *schemas = NIL;

	foreach_item (FlowSchema, schema, run->schemas)
		schemas = lappend(schemas, (char *) schema->name);

	Survey survey = compare_tables((Survey){.run = run, .act = act}, schemas, run->routes);

	if (repl_exclude_possible_renames(run, schemas, survey.sightings, act))
		return true;
	add_new_tables(&survey);
	return repl_exclusions_track(run, survey.sightings, act) || survey.differs;
}

bool
repl_follow_route(Run *run, Route *route, bool act)
{
	return compare_tables((Survey){.run = run, .act = act, .at_once = true}, NIL, list_make1(route))
		.differs;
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
