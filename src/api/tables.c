/*
 * tables.c
 *	  The calls that say which tables a flow replicates, and how.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "api/api.h"

PG_FUNCTION_INFO_V1(repl_add_table);
PG_FUNCTION_INFO_V1(repl_alter_table);
PG_FUNCTION_INFO_V1(repl_remove_table);
PG_FUNCTION_INFO_V1(repl_add_schema);
PG_FUNCTION_INFO_V1(repl_pause_table);
PG_FUNCTION_INFO_V1(repl_resume_table);

/* Workers have no search path, so a table that the caller's finds is stored with its schema. */
static void
qualify_target(const Flow *flow, List *settings)
{
	Setting *target = repl_settings_find(settings, "target_table");

	if (target == NULL)
		return;

	TableName name = repl_parse_table_name(target->value, "target_table");
	bool is_searched = name.schema == NULL && flow->target_schema == NULL && flow->target == NULL;
	Oid found = is_searched ? RelnameGetRelid(name.name) : InvalidOid;

	if (OidIsValid(found))
		name.schema = get_namespace_name(get_rel_namespace(found));
	target->value = quote_qualified_identifier(name.schema, name.name);
}

Datum
repl_add_table(PG_FUNCTION_ARGS)
{
	Flow *flow = repl_argument_flow_to_change(fcinfo, false);
	TableName name = repl_parse_source_table(flow, repl_argument_text(fcinfo, 1, "source_table"));
	List *settings = repl_arguments_settings(fcinfo, 2);

	if (name.schema == NULL)
		name.schema = "public";
	qualify_target(flow, settings);

	int id = repl_table_put(flow->id, name, repl_settings_json(settings));

	if (id == 0)
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
				errmsg("table %s is already part of flow \"%s\"",
					   quote_qualified_identifier(name.schema, name.name), flow->name),
				errhint("Change it with alter_table."));
	repl_visit_to_check(fcinfo, flow, repl_tables_read(flow, id));
	PG_RETURN_VOID();
}

Datum
repl_alter_table(PG_FUNCTION_ARGS)
{
	Flow *flow = repl_argument_flow_to_change(fcinfo, false);
	FlowTable *table = repl_argument_table(fcinfo, flow);
	List *settings = repl_arguments_settings(fcinfo, 2);
	char *reset = repl_settings_take_reset(fcinfo, &settings);

	qualify_target(flow, settings);
	repl_table_merge_settings(table->id, repl_settings_json(settings), reset);
	repl_visit_to_check(fcinfo, flow, repl_tables_read(flow, table->id));
	PG_RETURN_VOID();
}

Datum
repl_remove_table(PG_FUNCTION_ARGS)
{
	Flow *flow = repl_argument_flow_to_change(fcinfo, false);
	FlowTable *table = repl_argument_table(fcinfo, flow);

	repl_table_delete(table->id, true);
	repl_event(flow, table->label, "removed",
			   "the table is removed from the flow; its target stays");
	PG_RETURN_VOID();
}

static bool
lists_table(List *tables, const char *name)
{
	foreach_item (Sighting, sighting, tables)
		if (strcmp(sighting->table.name, name) == 0)
			return true;
	return false;
}

/* An array literal drops double quotes, so a name also counts as typed if only that one exists. */
static const char *
excluded_name(const char *schema, List *tables, const char *text)
{
	List *parts = repl_name_parts(text);
	bool in_schema = list_length(parts) == 1 ||
					 (list_length(parts) == 2 && strcmp(linitial(parts), schema) == 0);

	if (in_schema && lists_table(tables, llast(parts)))
		return llast(parts);
	if (!lists_table(tables, text))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("excluded table %s does not exist in source schema %s", text,
					   quote_identifier(schema)),
				errhint("Correct the name, or take it out of exclude_tables."));
	return text;
}

/* Returns the names, and leaves them in the setting as SQL would quote them. */
static List *
resolve_exclusions(const char *schema, List *tables, Setting *setting, Datum array)
{
	List *typed = repl_text_elements(array, "exclude_tables");
	List *names = NIL;

	foreach_item (char, text, typed)
		names = lappend(names, (char *) excluded_name(schema, tables, text));
	setting->value = repl_names_setting(names);
	return names;
}

static List *
source_tables_of(const Flow *flow, const char *schema)
{
	Visit visit = repl_visit_begin(flow);
	List *tables = repl_visit_schema(&visit, schema);

	if (tables == NIL && !visit.source->methods->has_schema(visit.source, schema))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_SCHEMA),
				errmsg("schema %s does not exist on server \"%s\"", quote_identifier(schema),
					   flow->source),
				errhint("replication.browse(%s) lists its tables.",
						quote_literal_cstr(quote_identifier(flow->source))));
	repl_visit_end(&visit);
	return tables;
}

static void
put_schema(const Flow *flow, const char *schema, const char *settings, List *tables, List *excluded)
{
	List *left_out = NIL;

	foreach_item (Sighting, sighting, tables)
	{
		if (repl_text_position(excluded, sighting->table.name) < 0)
			repl_table_put(flow->id, sighting->table, NULL);
		else
			left_out = lappend(left_out, sighting);
	}
	repl_schema_put(flow->id, schema, settings, left_out);
	/* This refuses a setting that is not valid, though the schema has no table yet. */
	repl_schemas_read(flow->id);
}

/* Drops the tables that an earlier call took and this one excludes; returns those to check. */
static List *
sift_schema(const Flow *flow, const char *schema, List *excluded)
{
	List *all = repl_tables_of_schema(flow, schema);
	List *tables = NIL;

	foreach_item (FlowTable, table, all)
	{
		if (!table->is_listed && repl_text_position(excluded, table->source.name) >= 0)
			repl_table_delete(table->id, false);
		else if (!table->is_placed || table->is_reshaped)
			tables = lappend(tables, table);
	}
	return tables;
}

Datum
repl_add_schema(PG_FUNCTION_ARGS)
{
	Flow *flow = repl_argument_flow_to_change(fcinfo, false);
	char *schema = repl_name_parse(repl_argument_text(fcinfo, 1, "source_schema"), "source_schema");
	List *settings = repl_arguments_settings(fcinfo, 2);
	Setting *exclusions = repl_settings_find(settings, "exclude_tables");
	Setting *filter = repl_settings_find(settings, "filter");

	if (filter != NULL)
		repl_transform_check_filter(filter->value);

	List *tables = source_tables_of(flow, schema);
	List *excluded = exclusions == NULL
						 ? NIL
						 : resolve_exclusions(schema, tables, exclusions, PG_GETARG_DATUM(2));

	put_schema(flow, schema, repl_settings_json(settings), tables, excluded);
	repl_visit_to_check(fcinfo, flow, sift_schema(flow, schema, excluded));
	PG_RETURN_VOID();
}

static void
set_paused(FunctionCallInfo fcinfo, bool paused)
{
	Flow *flow = repl_argument_flow_to_change(fcinfo, false);
	FlowTable *table = repl_argument_table(fcinfo, flow);

	repl_table_pause(table->id, paused);
	if (table->is_paused != paused)
		repl_event(flow, table->label, paused ? "paused" : "resumed",
				   paused ? "the table is paused" : "the table is resumed");
}

Datum
repl_pause_table(PG_FUNCTION_ARGS)
{
	set_paused(fcinfo, true);
	PG_RETURN_VOID();
}

Datum
repl_resume_table(PG_FUNCTION_ARGS)
{
	set_paused(fcinfo, false);
	PG_RETURN_VOID();
}
