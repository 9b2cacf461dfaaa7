/*
 * route.c
 *	  Fits a table's description, transform and target together.
 *
 * Workers do this for good.  Definitions rehearse it and roll back, so they raise the very errors
 * that a worker would meet.
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/namespace.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "flow/modes.h"
#include "flow/outbound/outbound.h"
#include "flow/route.h"
#include "support/support.h"
#include "target/shards/shards.h"

void
repl_route_report_missing(const Flow *flow, TableName name)
{
	ereport(
		ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
		errmsg("table %s does not exist on server \"%s\"",
			   quote_qualified_identifier(name.schema, name.name), flow->source),
		errhint(
			"replication.browse(%s) lists its tables; a name with capitals needs double quotes. "
			"add_schema adds a whole schema, and remove_table takes a table out of a flow.",
			quote_literal_cstr(quote_identifier(flow->source))));
}

void
repl_route_report_contest(const Flow *flow, const FlowTable *table, const Contest *contest)
{
	bool is_same_flow = strcmp(contest->other_flow, flow->name) == 0;

	ereport(ERROR, errcode(ERRCODE_DUPLICATE_TABLE),
			errmsg("%s and %s of flow \"%s\" have the same target, %s",
				   is_same_flow ? table->label
								: psprintf("%s of flow \"%s\"", table->label, flow->name),
				   contest->other_table, contest->other_flow, contest->target),
			errhint("Give one of them another target_table or target_schema%s.",
					table->target_kind == TARGET_LOCAL && !is_same_flow
						? ", or give each flow an origin of its own"
						: ""));
}

void
repl_route_refuse_contested(const Flow *flow, const FlowTable *table, List *contests)
{
	foreach_item (Contest, contest, contests)
		if (contest->table == table->id && !table->is_placed)
			repl_route_report_contest(flow, table, contest);
}

void
repl_route_report_existing_rows(const char *target)
{
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("target table %s already holds rows", target),
			errhint("Pass on_existing_rows => 'replace' to make it equal the source, or 'keep' to "
					"keep the rows that the source lacks; or empty it."));
}

bool
repl_route_target_exists(const FlowTable *table)
{
	if (table->target_kind != TARGET_LOCAL)
		return table->is_placed;
	return SearchSysCacheExists1(RELOID, ObjectIdGetDatum(table->target));
}

/* An array literal drops double quotes, so a name also counts as typed if only that one exists. */
List *
repl_route_column_names(const SourceTable *description, List *typed)
{
	List *names = NIL;

	foreach_item (char, text, typed)
	{
		List *parts = repl_name_parts(text);
		bool as_typed =
			list_length(parts) != 1 || (repl_description_has(description, text) &&
										!repl_description_has(description, linitial(parts)));

		names = lappend(names, as_typed ? text : linitial(parts));
	}
	return names;
}

/* A name that has once been checked stays excluded, whether or not a column still bears it. */
static List *
excluded_columns(const FlowTable *table, const SourceTable *description)
{
	List *names = repl_route_column_names(description, table->shape.exclude_columns);
	List *present = NIL;

	foreach_item (char, name, names)
		if (table->has_new_exclusions || repl_description_has(description, name))
			present = lappend(present, name);
	return present;
}

static void
tell_event(void *arg, const char *message)
{
	Route *route = arg;

	repl_event(route->flow, route->table->label, "schema change", message);
}

static void
name_target(Route *route)
{
	const FlowTable *table = route->table;
	List *parts = table->target_table == NULL ? NIL : repl_name_parts(table->target_table);

	route->target.name = parts != NIL ? llast(parts) : table->source.name;
	route->target.schema = list_length(parts) == 2				? linitial(parts)
						   : route->flow->target_schema != NULL ? route->flow->target_schema
																: table->source.schema;
}

/* Leaves the route's context current. */
static Route *
begin_route(const Flow *flow, Source *source, FlowTable *table, const char *document)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "replication route", ALLOCSET_SMALL_SIZES);

	MemoryContextSwitchTo(context);

	Route *route = palloc0(sizeof(Route));

	route->context = context;
	route->flow = flow;
	route->source = source;
	route->table = table;
	route->feed = palloc0(sizeof(Feed));
	route->feed->table = repl_description_parse(pstrdup(document));
	route->feed->owner = route;
	route->target = (Target){
		.relation = table->target,
		.created = table->created,
		.is_foreign = repl_foreign_has_part(table->target),
		.origin = flow->origin,
		.partition_by = table->partition_by,
		.mode = table->write_mode,
		.on_event = tell_event,
		.event_arg = route,
	};
	table->ignores_deletes |= route->feed->table->rows_age_out && !table->has_on_delete;
	route->target.is_archive = repl_table_keeps_deleted(table) || repl_table_retains_rows(table);
	name_target(route);
	if (flow->target != NULL)
		repl_outlet_find(route);
	return route;
}

/* Only whole rows that are written by a sound key can be written twice without harm. */
static void
check_foreign_target(const Route *route)
{
	const FlowTable *table = route->table;
	char *name = quote_qualified_identifier(route->target.schema, route->target.name);

	if (table->write_mode != WRITE_MIRROR)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("target %s is stored on other servers, where only write_mode 'mirror' works",
					   name),
				errhint("Feed a local table in that mode, and send it on with a second flow."));
	if (table->reads_events && route->layout->nkeys == 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_TABLE_DEFINITION),
				errmsg("target %s is stored on other servers, and needs a key", name),
				errhint("Pass key to add_table. To keep every message, give the table the columns "
						"kafka_partition and kafka_offset."));
	if (route->layout->nkeys == 0 ||
		(repl_table_streams(table) && !table->reads_events && !route->transform->key_is_unique))
		ereport(
			ERROR, errcode(ERRCODE_INVALID_TABLE_DEFINITION),
			errmsg("target %s is stored on other servers, and needs the key of %s", name,
				   table->label),
			errhint("%s",
					repl_table_streams(table)
						? "Give the source table a primary key, and keep its columns as they are."
						: "Pass key to add_table."));
}

static void
plan_transform(Route *route, TypePolicy policy)
{
	SourceTable *description = route->feed->table;
	Shape shape = route->table->shape;

	shape.exclude_columns = excluded_columns(route->table, description);
	shape.key = repl_route_column_names(description, shape.key);
	if (OidIsValid(route->target.relation) && !route->target.created && route->flow->origin == NULL)
		shape.fallback_key = repl_target_own_key(&route->target);
	if (OidIsValid(route->target.relation))
	{
		shape.role = repl_target_role_for_values(&route->target);
		shape.target_generates = repl_target_generated_columns(&route->target);
	}
	if (route->table->reads_events)
		repl_events_shape(route, &shape);
	policy.schema = route->flow->target_schema;

	route->transform = repl_transform_plan(
		description, &shape, route->source->encoding,
		(Resolvers){repl_target_resolve_type,
					route->outlet != NULL ? repl_outlet_resolve_type : NULL, &policy});
	route->layout = &route->transform->layout;
	route->feed = &route->transform->feed;
	route->stored = repl_mode_layout(route->table, route->layout);
	route->target.layout = &route->stored;
	if (route->target.is_foreign)
		check_foreign_target(route);
}

/* Once the target has all the columns. */
static void
end_route(Route *route)
{
	LayoutColumn *stored = route->outlet != NULL ? repl_outlet_columns(&route->stored)
												 : repl_target_stored_columns(&route->target);

	repl_mode_check_columns(route->table, &route->stored, route->layout->ncolumns, stored);
	if (route->target.is_foreign)
		repl_foreign_check_key(&route->target, stored);
	repl_transform_cast(route->transform, stored);
	route->stored = repl_mode_layout(route->table, route->layout);
	route->old_row = repl_row_create(route->layout);
	route->new_row = repl_row_create(route->layout);

	route->feed->owner = route;
	route->feed->every_version = route->table->write_mode != WRITE_MIRROR ||
								 route->table->target_kind == TARGET_RECORDS ||
								 (route->table->ignores_deletes && route->layout->nkeys > 0);
	route->feed->needs_backlog = repl_table_needs_backlog(route->table);
	route->feed->whole_old_rows |=
		route->feed->every_version || route->outlet != NULL || route->target.is_foreign;
	/* The target may lack the row that an update changes, and with it the untouched values. */
	if (route->table->load_type == LOAD_DELTA_ONLY && !repl_feed_has_whole_new_rows(route->feed))
		route->feed->whole_old_rows = true;
	repl_route_plan_tracking(route);
	if (route->table->reads_events)
		repl_events_plan_feed(route);
}

Route *
repl_route_open(const Flow *flow, Source *source, FlowTable *table)
{
	MemoryContext caller = CurrentMemoryContext;
	Route *route = begin_route(flow, source, table, table->description);
	ErrorContextCallback frame;

	repl_route_blame(&frame, table);
	if (table->progress.phase != PHASE_GONE)
	{
		if (!table->is_paused && route->outlet == NULL)
			repl_target_check(&route->target);
		plan_transform(route, (TypePolicy){0});
		end_route(route);
	}
	repl_route_unblame(&frame);
	MemoryContextSwitchTo(caller);
	return route;
}

/* Each row that we wrote would come back as a change. */
static void
refuse_own_source(const Route *route)
{
	Source *source = route->source;

	if (source->methods->is_local_table == NULL ||
		!source->methods->is_local_table(source, route->feed->table, route->target.relation))
		return;

	const char *cause = NULL;
	const char *remedy = "Pass target_table or target_schema.";

	if (source->config.is_local)
	{
		cause = "The flow was given no source, so it reads this database.";
		remedy = "Give the flow a source, or pass target_table or target_schema.";
	}
	else if (!source->config.by_wrapper)
	{
		cause = psprintf("Server \"%s\" points to this database.", route->flow->source);
		remedy = "Correct the server's options, or pass target_schema or target_table.";
	}
	ereport(ERROR, errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
			errmsg("table %s would be its own target", route->table->label),
			cause != NULL ? errdetail("%s", cause) : 0, errhint("%s", remedy));
}

/* A table of the user's own keeps to the types that they made. */
static bool
makes_types(const Target *target)
{
	return target->created || target->origin != NULL;
}

static void
place_target(Route *route)
{
	Target *target = &route->target;
	Oid schema = get_namespace_oid(target->schema, true);

	target->layout = NULL;
	target->relation = OidIsValid(schema) ? get_relname_relid(target->name, schema) : InvalidOid;
	target->created = !OidIsValid(target->relation);
	target->is_foreign = repl_foreign_has_part(target->relation);
	refuse_own_source(route);
	if (!target->created)
		repl_target_check(target);
	plan_transform(route,
				   (TypePolicy){.create = makes_types(target), .follow = makes_types(target)});
	if (target->created)
		repl_target_create(target);
	else
	{
		repl_target_check(target);
		if (repl_table_needs_empty_target(route->table) && repl_target_has_rows(target))
			repl_route_report_existing_rows(
				quote_qualified_identifier(target->schema, target->name));
	}
}

/* NULL if the source's table is not the one that the target was last fitted to. */
static SourceTable *
former_description(const Route *route)
{
	const char *document = route->table->description;
	SourceTable *before = document == NULL ? NULL : repl_description_parse(document);

	return before != NULL && strcmp(before->id, route->feed->table->id) == 0 ? before : NULL;
}

static Layout *
former_layout(const Route *route, const SourceTable *before)
{
	Layout *fed = repl_table_fed_layout(route->table->id);

	if (before == NULL)
		for (int i = 0; i < fed->ncolumns; i++)
			fed->columns[i].source_id = 0;
	return fed;
}

static void
refit_target(Route *route, SourceTable *before, Layout *fed)
{
	repl_target_check(&route->target);
	/* Renaming a label would change the rows of the flows that share the table. */
	plan_transform(route, (TypePolicy){.create = makes_types(&route->target),
									   .follow = true,
									   .before = route->flow->origin == NULL ? before : NULL});
	fed->key_may_be_null = route->stored.key_may_be_null;

	/* Events keep their columns, so a new one is always the user's doing. */
	bool asked = route->table->is_reshaped || route->table->reads_events;
	RoleScope scope = repl_role_enter(repl_target_owner(&route->target));

	route->needs_sync = route->target.is_foreign ? repl_foreign_has_new_columns(&route->target, fed)
												 : repl_target_follow(&route->target, fed, asked);
	repl_role_leave(scope);
	repl_target_check(&route->target);
}

Route *
repl_route_establish(const Flow *flow, Source *source, FlowTable *table, const SourceTable *now)
{
	MemoryContext caller = CurrentMemoryContext;
	Route *route = begin_route(flow, source, table, now->document);
	SourceTable *before = former_description(route);
	Layout *fed = repl_route_target_exists(table) ? former_layout(route, before) : NULL;
	ErrorContextCallback frame;

	repl_route_blame(&frame, table);
	if (route->outlet != NULL)
		plan_transform(route, (TypePolicy){.create = !flow->has_local_source,
										   .follow = !flow->has_local_source});
	else if (fed != NULL)
		refit_target(route, before, fed);
	else
		place_target(route);
	route->fed = route->stored;
	if (fed != NULL)
		repl_route_raise_doubts(route, fed, now);
	end_route(route);
	if (route->outlet != NULL)
		repl_outlet_check(route);
	repl_route_unblame(&frame);

	table->target = route->target.relation;
	table->created = route->target.created;
	table->description = route->feed->table->document;
	table->is_placed = true;
	table->is_reshaped = table->has_new_exclusions = false;
	MemoryContextSwitchTo(caller);
	return route;
}

bool
repl_route_has_other_columns(const Route *route)
{
	if (route->outlet != NULL)
		return false;

	Relation relation = relation_open(route->target.relation, AccessShareLock);
	int count = 0;

	for (int i = 0; i < RelationGetNumberOfAttributes(relation); i++)
		count += !TupleDescAttr(RelationGetDescr(relation), i)->attisdropped;
	relation_close(relation, NoLock);
	return count > route->stored.ncolumns;
}

List *
repl_routes_feeds(List *routes, bool streaming)
{
	List *feeds = NIL;

	foreach_item (Route, route, routes)
		if (!streaming || repl_table_streams(route->table))
			feeds = lappend(feeds, route->feed);
	return feeds;
}

void
repl_route_scan_target(Route *route, const Digest *digest, const bool *wanted, RowCallback callback,
					   void *arg)
{
	if (route->outlet != NULL)
		repl_outlet_scan(route, NIL, callback, arg);
	else
		repl_target_scan(&route->target, route->layout, digest, wanted, callback, arg);
}

void
repl_route_fetch_target(Route *route, List *keys, RowCallback callback, void *arg)
{
	if (route->outlet != NULL)
		repl_outlet_scan(route, keys, callback, arg);
	else
		repl_target_fetch(&route->target, route->layout, keys, callback, arg);
}
