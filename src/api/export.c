/*
 * export.c
 *	  Prints a flow as the SQL that defines it.
 *
 * A name stays excluded when its table or column goes, but a definition refuses such a name as a
 * typo.  So we leave it out, if the source lacks it now and the flow has followed that.  Otherwise
 * it may have been renamed, and a definition that fails is better than one that lets it in.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "api/api.h"

PG_FUNCTION_INFO_V1(repl_export_flow);

typedef struct Export
{
	const Flow *flow;
	List *schemas; /* those with exclusions, like the tables */
	List *tables;
	List *vanished; /* of char *, as repl_flow_export() takes them */
} Export;

static void
note_vanished(Export *export, const char *parent, const char *name)
{
	export->vanished = lappend(export->vanished, psprintf("%s.%s", parent, name));
}

static void
check_excluded_tables(Export *export, Visit *visit, const FlowSchema *schema)
{
	List *sightings = repl_visit_schema(visit, schema->name);
	List *present = NIL;

	foreach_item (Sighting, sighting, sightings)
	{
		if (repl_text_position(schema->excluded_ids, sighting->id) >= 0 &&
			repl_text_position(schema->excluded, sighting->table.name) < 0)
			return;
		present = lappend(present, (char *) sighting->table.name);
	}
	foreach_item (char, name, schema->excluded)
		if (repl_text_position(present, name) < 0)
			note_vanished(export, quote_identifier(schema->name), quote_identifier(name));
}

static bool
names_column(const SourceTable *description, char *typed)
{
	return repl_description_has(description,
								linitial(repl_route_column_names(description, list_make1(typed))));
}

static void
check_excluded_columns(Export *export, Source *source, FlowTable *table)
{
	SourceTable *now = repl_source_describe(source, table->source);

	if (now == NULL || table->description == NULL || table->has_new_exclusions)
		return;

	SourceTable *followed = repl_description_parse(table->description);

	foreach_item (char, typed, table->shape.exclude_columns)
		if (!names_column(now, typed) && !names_column(followed, typed))
			note_vanished(export, table->label, typed);
}

static void
find_vanished(void *arg)
{
	Export *export = arg;
	Visit visit = repl_visit_begin(export->flow);

	foreach_item (FlowSchema, schema, export->schemas)
		check_excluded_tables(export, &visit, schema);
	foreach_item (FlowTable, table, export->tables)
		check_excluded_columns(export, visit.source, table);
	repl_visit_end(&visit);
}

/* A flow whose source is out of reach, or not this copy's to touch, is printed as it stands. */
Datum
repl_export_flow(PG_FUNCTION_ARGS)
{
	Export export = {.flow = repl_argument_flow(fcinfo)};
	List *schemas = repl_schemas_read(export.flow->id);
	List *tables = repl_tables_read(export.flow, 0);

	foreach_item (FlowSchema, schema, schemas)
		if (schema->excluded != NIL)
			export.schemas = lappend(export.schemas, schema);
	foreach_item (FlowTable, table, tables)
		if (table->shape.exclude_columns != NIL)
			export.tables = lappend(export.tables, table);
	if ((export.schemas != NIL || export.tables != NIL) && !export.flow->is_held)
		repl_rehearse(find_vanished, &export);

	foreach_item (char, name, export.vanished)
		ereport(
			NOTICE,
			errmsg("%s no longer exists on the source, so the export does not exclude it", name));
	PG_RETURN_TEXT_P(cstring_to_text(repl_flow_export(export.flow->id, export.vanished)));
}
