/*
 * tracking.c
 *	  Tells a source without a stream how to find a table's changes, or refuses what cannot work.
 */
#include "postgres.h"

#include "flow/route.h"
#include "support/support.h"

static void
require_capture(const Route *route, Capture capture, const char *setting)
{
	if (route->flow->capture != capture)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("%s is given for table %s, but that is not the capture of flow \"%s\"",
					   setting, route->table->label, route->flow->name),
				errhint("Pass capture => '%s' to create_flow or alter_flow.", setting));
	if (route->layout->nkeys == 0)
		ereport(
			ERROR, errcode(ERRCODE_INVALID_TABLE_DEFINITION),
			errmsg("table %s has no key, which %s needs", route->table->label, setting),
			errhint(
				"Pass key to add_table, even for a table with a primary key: wrappers do not tell keys."));
}

/* The SourceColumns that the key repeats, or NIL if part of it is computed. */
static List *
source_key(const Route *route)
{
	SourceTable *description = route->feed->table;
	List *columns = NIL;

	for (int i = route->flow->origin != NULL ? 1 : 0; i < route->layout->nkeys; i++)
	{
		int position = repl_description_position(
			description, route->layout->columns[route->layout->keys[i]].source_id);

		if (position < 0)
			return NIL;
		columns = list_append_unique_ptr(columns, &description->columns[position]);
	}
	return columns;
}

static const char *
watermark_name(const FlowTable *table, const SourceTable *description)
{
	return linitial(repl_route_column_names(description, list_make1((char *) table->watermark)));
}

bool
repl_route_lacks_watermark(const FlowTable *table)
{
	if (table->watermark == NULL)
		return false;

	const SourceTable *description = repl_description_parse(table->description);

	return !repl_description_has(description, watermark_name(table, description));
}

static void
track_by_watermark(Route *route)
{
	const SourceTable *description = route->feed->table;
	const char *name = watermark_name(route->table, description);

	require_capture(route, CAPTURE_WATERMARK, "watermark");
	route->feed->watermark = name;
	if (!repl_description_has(description, name))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
				errmsg("watermark column \"%s\" does not exist in source table %s", name,
					   route->table->label),
				errhint("Name a column of the source that grows whenever a row is written."));
}

static void
track_by_change_table(Route *route)
{
	const FlowTable *table = route->table;
	List *parts = repl_name_parts(table->change_table);

	require_capture(route, CAPTURE_CHANGE_TABLE, "change_table");
	if (parts == NIL || list_length(parts) > 2)
		ereport(ERROR, errcode(ERRCODE_INVALID_NAME),
				errmsg("\"%s\" is not a valid change_table", table->change_table),
				errhint("Write a table's name, with or without its schema."));
	route->feed->change_table = (TableName){
		list_length(parts) == 2 ? linitial(parts) : pstrdup(table->source.schema), llast(parts)};
	route->feed->key = source_key(route);
	if (route->feed->key == NIL)
		ereport(ERROR, errcode(ERRCODE_INVALID_TABLE_DEFINITION),
				errmsg("the key of table %s is computed, so a change table cannot hold it",
					   table->label),
				errhint("Choose a key of columns that the projection leaves as they are."));
}

/* A source tells of a deleted row by its own key alone. */
static void
track_by_own_key(Route *route)
{
	List *key = source_key(route);

	if (route->transform->key_is_unique && list_length(key) == list_length(route->feed->table->key))
		route->feed->key = key;
}

void
repl_route_plan_tracking(Route *route)
{
	const FlowTable *table = route->table;
	Capture capture = route->flow->capture;

	if (route->feed->table->is_view && repl_table_streams(table) && capture != CAPTURE_AUTO)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("cannot capture the changes of view %s", table->label),
				errhint("Add it to a flow with capture => 'compare', or name the tables that hold "
						"the rows."));
	if (table->is_polled && table->load_type == LOAD_DELTA_ONLY)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("table %s cannot be delta_only without a stream of changes", table->label),
				errhint("Use another load_type, or log or trigger capture."));
	if (table->watermark != NULL)
		track_by_watermark(route);
	if (table->change_table != NULL)
		track_by_change_table(route);
	else if (table->watermark == NULL)
		track_by_own_key(route);
}
