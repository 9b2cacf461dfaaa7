/*
 * survey.c
 *	  Compares the source's catalog with ours, and has follow.c act on what differs.
 *
 * A change is acted on only once the stream has come that far, so that earlier rows are still read
 * with the layout of their time.  A name outranks the table behind it: when another table takes
 * the name, as in a swap, the target is reconciled with that one.
 */
#include "postgres.h"

#include "utils/hsearch.h"

#include "support/support.h"
#include "worker/run.h"

#define CAPTURE_DISTURBED "capture of the table was removed or changed on the source"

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

/* A view cannot be captured.  It is often left under the old name of a table that was renamed. */
static Sighting *
bearer_of_name(Survey *survey, const FlowTable *table)
{
	Sighting *named = by_name(survey, table->source)->sighting;

	return named != NULL && named->is_view && repl_table_wants_stream(table) ? NULL : named;
}

static void
compare_table(Survey *survey, Route *route)
{
	Run *run = survey->run;
	FlowTable *table = route->table;
	const SourceTable *known = route->feed->table;
	Sighting *named = bearer_of_name(survey, table);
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
			repl_phase_resync(run, table, RESYNC_GAP, CAPTURE_DISTURBED);
		return;
	}
	if (!note_difference(survey) || (same == NULL && postpones_drop(survey, route)))
		return;

	if (named == NULL && (same == NULL || !can_follow_rename(survey, route, same->table)))
	{
		repl_follow_drop(run, route, same == NULL ? "dropped" : "moved away");
		return;
	}
	if (named == NULL)
	{
		repl_follow_rename(run, route, same->table);
		by_name(survey, same->table)->is_ours = true;
	}
	else if (same == NULL || gone)
		repl_follow_recreation(run, route);
	survey->changed = lappend(survey->changed, route);
}

static void
add_new_tables(Survey *survey, List *former_routes)
{
	Run *run = survey->run;

	foreach_item (Sighting, sighting, survey->sightings)
		if (sighting->standalone && !by_name(survey, sighting->table)->is_ours &&
			repl_schemas_take(run, sighting) && note_difference(survey) &&
			!repl_exclude_lookalike(run, former_routes, sighting))
			repl_follow_creation(run, sighting->table);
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
			repl_phase_resync(run, table, RESYNC_GAP, CAPTURE_DISTURBED);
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
repl_survey_source(Run *run, bool act)
{
	List *schemas = NIL;

	foreach_item (FlowSchema, schema, run->schemas)
		schemas = lappend(schemas, (char *) schema->name);

	List *former_routes = list_copy(run->routes);
	Survey survey = compare_tables((Survey){.run = run, .act = act}, schemas, run->routes);

	if (repl_exclude_possible_renames(run, schemas, survey.sightings, act))
		return true;
	add_new_tables(&survey, former_routes);
	return repl_exclusions_track(run, survey.sightings, act) || survey.differs;
}

bool
repl_survey_route(Run *run, Route *route, bool act)
{
	return compare_tables((Survey){.run = run, .act = act, .at_once = true}, NIL, list_make1(route))
		.differs;
}
