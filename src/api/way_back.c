/*
 * way_back.c
 *	  The flow that leads from a migration's targets back to its source.
 *
 * It starts in the transaction that stops the migration, so nothing travels both ways.  Both sides
 * were just verified and nobody writes to either, so its tables need no load.  Once they are
 * captured that setting is taken back, so that an exported definition does not trust anything.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "api/api.h"
#include "api/way_back.h"
#include "catalog/outbox.h"
#include "source/common.h"

#define BY_HAND                                                                                    \
	"Cut over without reverse. You can then define a flow back yourself; see docs/migration.md."

static char *
name_of(const Flow *flow)
{
	return psprintf("%s_reverse", flow->name);
}

static void
refuse(const Flow *flow, const char *reason)
{
	ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("cannot reverse flow \"%s\": %s", flow->name, reason), errhint(BY_HAND));
}

/* NULL if there is none. */
static const char *
obstacle_in_flow(const Flow *flow)
{
	if (flow->target != NULL || flow->has_local_source)
		return "it does not lead from another server to this database";
	if (repl_sink_target_kind(flow->source) != TARGET_REMOTE_TABLES || flow->sap_dictionary)
		return "only a PostgreSQL source can be written to";
	if (flow->origin != NULL)
		return "it has an origin, so its targets may hold the rows of other sources";
	if (flow->encoding >= 0)
		return "it has a source_encoding, in which we could not write";
	return NULL;
}

/* Does the layout have each of the source's columns once and as it is, and nothing more? */
static bool
keeps_columns(const Route *route)
{
	const SourceTable *source = route->feed->table;
	List *ids = NIL;

	for (int i = 0; i < route->layout->ncolumns; i++)
	{
		int id = route->layout->columns[i].source_id;

		if (id == 0 || list_member_int(ids, id))
			return false;
		ids = lappend_int(ids, id);
	}
	for (int i = 0; i < source->ncolumns; i++)
		if (source->columns[i].generated == NULL && !list_member_int(ids, source->columns[i].id))
			return false;
	return true;
}

static const char *
obstacle_in_table(const Route *route)
{
	const FlowTable *table = route->table;

	if (route->transform->filter_applies)
		return "has a filter, so its target lacks rows";
	if (!keeps_columns(route))
		return "has a projection or exclude_columns that computes or leaves out columns";
	if (table->write_mode != WRITE_MIRROR)
		return "has a write_mode other than mirror";
	if (repl_table_retains_rows(table))
		return "keeps rows that the source lacks, by on_delete or on_existing_rows";
	if (table->load_type == LOAD_DELTA_ONLY)
		return "has load_type delta_only, so its target may lack rows";
	return NULL;
}

static const char *
source_name(const Route *route, int column)
{
	const SourceTable *source = route->feed->table;

	return source
		->columns[repl_description_position(source, route->layout->columns[column].source_id)]
		.name;
}

/* NULL unless a column is renamed: without one, the way back also takes columns added later. */
static char *
projection_of(const Route *route)
{
	const Layout *layout = route->layout;
	List *items = NIL;
	bool renames = false;

	for (int i = 0; i < layout->ncolumns; i++)
	{
		renames |= strcmp(layout->columns[i].name, source_name(route, i)) != 0;
		items = lappend(items, psprintf("%s AS %s", quote_identifier(layout->columns[i].name),
										quote_identifier(source_name(route, i))));
	}
	return renames ? repl_text_join(items, ", ", false) : NULL;
}

/* The names of the target's columns that the flow does not feed. */
static List *
own_columns(const Route *route)
{
	List *columns = repl_sql_texts("SELECT attname FROM pg_attribute WHERE attrelid = %u"
								   " AND attnum > 0 AND NOT attisdropped",
								   route->target.relation);
	List *own = NIL;

	foreach_item (char, name, columns)
		if (repl_layout_find(route->layout, name) < 0)
			own = lappend(own, name);
	return own;
}

/* For a table that has no primary key here to go by. */
static List *
key_columns(const Route *route)
{
	List *names = NIL;

	if (!route->transform->key_is_unique || repl_target_own_key(&route->target) != NIL)
		return NIL;
	for (int i = 0; i < route->layout->nkeys; i++)
		names = lappend(names, (char *) source_name(route, route->layout->keys[i]));
	return names;
}

static TableName
local_name(Oid relation)
{
	return (TableName){get_namespace_name(get_rel_namespace(relation)), get_rel_name(relation)};
}

/* What add_table would be told. */
typedef struct TableBack
{
	TableName here;
	List *settings;
} TableBack;

static TableBack *
plan_table(const Flow *flow, const Route *route)
{
	const char *obstacle = obstacle_in_table(route);

	if (obstacle != NULL)
		refuse(flow, psprintf("table %s %s", route->table->label, obstacle));

	TableBack *table = palloc(sizeof(TableBack));
	char *projection = projection_of(route);
	List *own = projection == NULL ? own_columns(route) : NIL;
	List *key = key_columns(route);
	List *settings = repl_settings_add(NIL, "target_table", route->table->label);

	settings = repl_settings_add(settings, "on_existing_rows", "trust");
	if (projection != NULL)
		settings = repl_settings_add(settings, "projection", projection);
	if (own != NIL)
		settings = repl_settings_add(settings, "exclude_columns", repl_names_setting(own));
	if (key != NIL)
		settings = repl_settings_add(settings, "key", repl_names_setting(key));
	*table = (TableBack){local_name(route->target.relation), settings};
	return table;
}

List *
repl_way_back_plan(const Flow *flow, List *routes)
{
	const char *obstacle = obstacle_in_flow(flow);
	const Flow *namesake = repl_flow_find(name_of(flow));

	if (obstacle != NULL)
		refuse(flow, obstacle);
	if (namesake != NULL && namesake->wanted != WANT_DROPPED)
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
				errmsg("flow \"%s\" already exists", namesake->name),
				errdetail("The way back of flow \"%s\" needs that name.", flow->name),
				errhint("Remove it with drop_flow."));

	List *tables = NIL;

	foreach_item (Route, route, routes)
		tables = lappend(tables, plan_table(flow, route));
	return tables;
}

static void
name_way_back(void *flow)
{
	errcontext("while preparing the way back of flow \"%s\"", ((Flow *) flow)->name);
}

/* start_flow checks all tables at once, for what add_table would check one by one. */
Flow *
repl_way_back_start(const Flow *flow, List *tables)
{
	ErrorContextCallback frame = {error_context_stack, name_way_back, (void *) flow};
	RoleScope scope = repl_role_enter(flow->owner);

	error_context_stack = &frame;
	PushActiveSnapshot(GetLatestSnapshot());
	repl_setting_override("search_path", "pg_catalog");
	repl_setting_override("client_min_messages", "warning");
	repl_flow_want(flow->id, WANT_STOPPED);
	repl_sql_run("SELECT replication.create_flow(%s, target => %s)",
				 quote_literal_cstr(name_of(flow)),
				 quote_literal_cstr(quote_identifier(flow->source)));

	int back = repl_flow_find(name_of(flow))->id;

	foreach_item (TableBack, table, tables)
		repl_table_put(back, table->here, repl_settings_json(table->settings));
	repl_sql_run("SELECT replication.start_flow(%s)", quote_literal_cstr(name_of(flow)));
	PopActiveSnapshot();
	error_context_stack = frame.previous;
	repl_role_leave(scope);
	return repl_flow_read(back);
}

static void
tell_what_is_done(void *back)
{
	if (ERRCODE_TO_CATEGORY(geterrcode()) != ERRCODE_SUCCESSFUL_COMPLETION)
		errhint("The cut-over is done, but flow \"%s\" may not capture writes yet. Keep the "
				"application stopped until wait_for_sync returns for it; or call repair then.",
				((Flow *) back)->name);
}

void
repl_way_back_await(const Flow *back, TimestampTz deadline)
{
	ErrorContextCallback frame = {error_context_stack, tell_what_is_done, (void *) back};

	error_context_stack = &frame;
	repl_await_sync(back, (SyncRequest){.deadline = deadline, .commits = true});
	error_context_stack = frame.previous;

	List *tables = repl_tables_read(back, 0);

	foreach_item (FlowTable, table, tables)
		repl_table_merge_settings(table->id, "{\"on_existing_rows\": \"replace\"}", NULL);
	ereport(NOTICE, errmsg("flow \"%s\" now writes this database's changes to server \"%s\"",
						   back->name, back->target));
}

/* The two ends of a table's way between this database and a server, whichever way it leads. */
typedef struct Ends
{
	TableName here;
	TableName there;
} Ends;

static bool
same_table(TableName a, TableName b)
{
	return repl_text_equal(a.schema, b.schema) && repl_text_equal(a.name, b.name);
}

/* Of Ends. */
static List *
ends_of(const Flow *flow)
{
	List *tables = repl_tables_read(flow, 0);
	List *all = NIL;

	foreach_item (FlowTable, table, tables)
	{
		Outlet *outlet = flow->target == NULL ? NULL : repl_outlet_read(table->id);
		Ends *ends = palloc0(sizeof(Ends));

		if (outlet != NULL)
			*ends = (Ends){table->source, {outlet->table.schema, outlet->table.name}};
		else if (OidIsValid(table->target))
			*ends = (Ends){local_name(table->target), table->source};
		all = lappend(all, ends);
	}
	return all;
}

static bool
leads_back(const Flow *outward, const Flow *inward)
{
	return outward->has_local_source && !inward->has_local_source && inward->target == NULL &&
		   repl_text_equal(outward->target, inward->source);
}

static List *
add_echoes(List *findings, List *routes, const Flow *other)
{
	List *taken = ends_of(other);

	foreach_item (Route, route, routes)
	{
		TableName target = {route->target.schema, route->target.name};
		Ends own = route->outlet != NULL ? (Ends){route->table->source, target}
										 : (Ends){target, route->table->source};

		foreach_item (Ends, ends, taken)
			if (same_table(ends->here, own.here) && same_table(ends->there, own.there))
				findings = repl_source_add_finding(
					findings, SEVERITY_ERROR, route->table->label,
					psprintf(
						"flow \"%s\" leads the other way, so each change would go round for ever",
						other->name),
					"Stop that flow first, with cut_over or stop_flow.");
	}
	return findings;
}

List *
repl_echo_findings(const Flow *flow, List *routes)
{
	List *flows = repl_flow_read_all();
	List *findings = NIL;

	foreach_item (Flow, other, flows)
		if ((other->wanted == WANT_RUNNING || other->wanted == WANT_PAUSED) &&
			(leads_back(flow, other) || leads_back(other, flow)))
			findings = add_echoes(findings, routes, other);
	return findings;
}
