/*
 * exclusions.c
 *	  Keeps the columns and tables that a flow leaves out from coming in under another name.
 *
 * The new name joins the setting, where users see it.  The old one stays, so the outcome is the
 * same whether or not we look between a rename and the name's next use.
 *
 * Where ids are only names, nothing tells a rename from a drop and a creation.  So when an excluded
 * name has vanished, all names that have appeared since the last look are excluded.
 *
 * A new table that looks like one with masked or excluded columns is excluded too: it may be that
 * table under another name, or the copy that an online schema change builds.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "support/support.h"
#include "worker/run.h"

static bool
is_copied(const Layout *fed, const SourceColumn *column)
{
	for (int i = 0; i < fed->ncolumns; i++)
		if (fed->columns[i].source_id == column->id)
			return true;
	return false;
}

/* In "*, mask(email) AS email" it is only the name that keeps the column out of the star. */
static bool
is_masked(const FlowTable *table, const SourceColumn *column)
{
	const char *projection = table->shape.projection;

	return !table->is_reshaped && projection != NULL && repl_projection_has_star(projection) &&
		   !is_copied(repl_table_fed_layout(table->id), column);
}

static void
exclude_column(Run *run, FlowTable *table, const char *former, const char *verb, const char *name)
{
	MemoryContext caller = MemoryContextSwitchTo(run->context);
	char *quoted = pstrdup(quote_identifier(name));

	table->shaping = repl_table_exclude_column(table, quoted);
	table->shape.exclude_columns = lappend(table->shape.exclude_columns, quoted);
	MemoryContextSwitchTo(caller);
	repl_event(run->flow, table->label, "schema change",
			   psprintf("column \"%s\", which is not copied, %s renamed to \"%s\"; that name is "
						"added to exclude_columns",
						former, verb, name));
}

static bool
may_be_renamed_to(const Run *run, const SourceTable *before, const SourceTable *now,
				  const SourceColumn *old, const SourceColumn *later)
{
	if (!run->source->ids_are_names)
		return old->id == later->id && strcmp(old->name, later->name) != 0;
	return !repl_description_has(now, old->name) && !repl_description_has(before, later->name);
}

static bool
is_excluded(const FlowTable *table, const SourceTable *description, const SourceColumn *column)
{
	return repl_text_position(repl_route_column_names(description, table->shape.exclude_columns),
							  column->name) >= 0;
}

void
repl_exclude_renamed_columns(Run *run, FlowTable *table, const SourceTable *before,
							 const SourceTable *now)
{
	const char *verb = run->source->ids_are_names ? "may have been" : "was";

	for (int i = 0; i < before->ncolumns; i++)
		for (int j = 0; j < now->ncolumns; j++)
		{
			const SourceColumn *old = &before->columns[i];
			const SourceColumn *later = &now->columns[j];

			if (may_be_renamed_to(run, before, now, old, later) &&
				!is_excluded(table, now, later) &&
				(is_excluded(table, before, old) || is_masked(table, old)))
				exclude_column(run, table, old->name, verb, later->name);
		}
}

static const FlowSchema *
schema_of(const Run *run, const Sighting *sighting)
{
	foreach_item (FlowSchema, schema, run->schemas)
		if (strcmp(schema->name, sighting->table.schema) == 0)
			return schema;
	return NULL;
}

static bool
has_excluded_name(const FlowSchema *schema, const Sighting *sighting)
{
	return repl_text_position(schema->excluded, sighting->table.name) >= 0;
}

static bool
has_excluded_id(const Run *run, const Sighting *sighting)
{
	foreach_item (FlowSchema, schema, run->schemas)
		if (repl_text_position(schema->excluded_ids, sighting->id) >= 0)
			return true;
	return false;
}

bool
repl_schemas_take(const Run *run, const Sighting *sighting)
{
	const FlowSchema *schema = schema_of(run, sighting);

	return schema != NULL && !has_excluded_name(schema, sighting) &&
		   !has_excluded_id(run, sighting);
}

static bool
is_fed(const Run *run, TableName name)
{
	foreach_item (FlowTable, table, run->tables)
		if (strcmp(table->source.name, name.name) == 0 &&
			strcmp(table->source.schema, name.schema) == 0)
			return true;
	return false;
}

/* A staging table that is swapped in under a name that we feed is meant to be copied. */
static bool
is_news(const Run *run, const Sighting *sighting)
{
	const FlowSchema *schema = schema_of(run, sighting);

	return schema != NULL &&
		   has_excluded_name(schema, sighting) != has_excluded_id(run, sighting) &&
		   !is_fed(run, sighting->table);
}

static void
record_exclusion(const Run *run, const Sighting *sighting)
{
	TableName name = sighting->table;

	repl_schema_exclude(run->flow->id, name, sighting->id);
	if (has_excluded_id(run, sighting))
		repl_event(run->flow, quote_qualified_identifier(name.schema, name.name), "schema change",
				   "an excluded table was renamed; its new name is added to exclude_tables");
}

bool
repl_exclusions_track(Run *run, List *sightings, bool act)
{
	bool any = false;

	foreach_item (Sighting, sighting, sightings)
	{
		if (!is_news(run, sighting))
			continue;
		any = true;
		if (act)
			record_exclusion(run, sighting);
	}
	run->is_stale |= any && act;
	return any;
}

static List *
vanished_ids(const Run *run, List *sightings)
{
	List *present = NIL;
	List *vanished = NIL;

	foreach_item (Sighting, sighting, sightings)
		present = lappend(present, (char *) sighting->id);
	foreach_item (FlowSchema, schema, run->schemas)
		foreach_item (char, id, schema->excluded_ids)
			if (repl_text_position(present, id) < 0)
				vanished = lappend(vanished, id);
	return vanished;
}

/* A survey that a rename overtook has neither name, so this takes another. */
static void
exclude_new_tables(const Run *run, List *schemas)
{
	List *sightings = run->source->methods->survey(run->source, schemas, NIL);

	foreach_item (Sighting, sighting, sightings)
	{
		TableName name = sighting->table;

		if (!repl_schemas_take(run, sighting) || is_fed(run, name))
			continue;
		repl_schema_exclude(run->flow->id, name, sighting->id);
		repl_event(run->flow, quote_qualified_identifier(name.schema, name.name), "schema change",
				   "an excluded table may have been renamed to this; the name is added to "
				   "exclude_tables, and add_table copies it all the same");
	}
}

bool
repl_exclude_possible_renames(Run *run, List *schemas, List *sightings, bool act)
{
	List *vanished = run->source->ids_are_names ? vanished_ids(run, sightings) : NIL;

	if (vanished == NIL || !act)
		return vanished != NIL;
	exclude_new_tables(run, schemas);
	foreach_item (char, id, vanished)
		repl_schema_forget_excluded(run->flow->id, id);
	run->is_stale = true;
	return true;
}

/* A table that is gone has no transform. */
static bool
may_hide_columns(const Route *route)
{
	const FlowTable *table = route->table;

	if (table->reads_events ||
		(table->shape.projection == NULL && table->shape.exclude_columns == NIL))
		return false;
	return route->transform == NULL || route->feed->hides_values;
}

/* A column that a projection merely does not list is, as a rule, no secret. */
static bool
is_withheld(const Route *route, const Layout *fed, const SourceColumn *column)
{
	return is_excluded(route->table, route->feed->table, column) ||
		   (!is_copied(fed, column) && repl_layout_find(fed, column->name) >= 0);
}

/* Has "other" most of the route's source columns, and among them one that is withheld? */
static bool
would_reveal(const Route *route, const SourceTable *other)
{
	const SourceTable *known = route->feed->table;
	const Layout *fed =
		route->transform != NULL ? route->layout : repl_table_fed_layout(route->table->id);
	int shared = 0;
	bool reveals = false;

	for (int i = 0; i < known->ncolumns; i++)
	{
		if (!repl_description_has(other, known->columns[i].name))
			continue;
		shared++;
		reveals |= is_withheld(route, fed, &known->columns[i]);
	}
	return reveals && shared * 2 > known->ncolumns;
}

bool
repl_exclude_lookalike(Run *run, List *routes, Sighting *sighting)
{
	TableName name = sighting->table;
	SourceTable *description = NULL;

	foreach_item (Route, route, routes)
	{
		if (!may_hide_columns(route))
			continue;
		if (description == NULL)
			description = repl_source_describe(run->source, sighting->table);
		if (description == NULL)
			return true;
		if (!would_reveal(route, description))
			continue;
		repl_schema_exclude(run->flow->id, name, sighting->id);
		repl_event(
			run->flow, quote_qualified_identifier(name.schema, name.name), "schema change",
			psprintf("the table looks like %s, which has masked or excluded columns; the name "
					 "is added to exclude_tables, and add_table copies it all the same",
					 route->table->label));
		run->is_stale = true;
		return true;
	}
	return false;
}
