/*
 * outlet.c
 *	  Gives a route its place on an outbound target, and notices what a new layout means there.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "flow/outbound/outbound.h"
#include "flow/quarantine.h"
#include "support/support.h"

static void
reject_record(const SinkTable *table, const Row *row, ErrorData *error)
{
	repl_quarantine_store(table->id, repl_row_describe_key(table->layout, row), error,
						  repl_row_to_json(table->layout, row));
}

static void
blame_table(ErrorContextCallback *frame, const SinkTable *table)
{
	FlowTable *blamed = palloc0(sizeof(FlowTable));

	blamed->id = table->id;
	blamed->label = quote_qualified_identifier(table->source.schema, table->source.name);
	repl_route_blame(frame, blamed);
}

Sink *
repl_flow_sink(const Flow *flow)
{
	if (flow->sink == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext((void *) flow));

		unconstify(Flow *, flow)->sink =
			repl_sink_open(flow->target, (SinkConfig){
											 .user = flow->owner,
											 .flow = flow->name,
											 .flow_key = flow->key,
											 .source = flow->source,
											 .has_local_source = flow->has_local_source,
											 .blame = blame_table,
											 .reject = flow->quarantine ? reject_record : NULL,
										 });
		MemoryContextSwitchTo(caller);
	}
	return flow->sink;
}

void
repl_flow_close_sink(const Flow *flow)
{
	if (flow->sink != NULL)
		flow->sink->methods->close(flow->sink);
	unconstify(Flow *, flow)->sink = NULL;
}

static void
refuse_setting(const Flow *flow, const char *setting, const char *remedy)
{
	ereport(
		ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		errmsg("%s works only for tables of this database, and flow \"%s\" writes to server \"%s\"",
			   setting, flow->name, flow->target),
		errhint("%s", remedy));
}

static void
check_write_mode(const Flow *flow, WriteMode mode)
{
	if (mode != WRITE_MIRROR)
		refuse_setting(flow, "write_mode",
					   flow->target_kind == TARGET_RECORDS
						   ? "Leave it out: the target gets a record of every change anyway."
						   : "Feed a local table in that mode, and send it on with a second flow.");
}

void
repl_outlet_check_flow(const Flow *flow)
{
	check_write_mode(flow, flow->write_mode);
	if (flow->origin != NULL)
		refuse_setting(flow, "origin",
					   "Give each flow a target_schema of its own; or gather the rows in a local "
					   "table, and send that on with one flow.");
}

void
repl_outlet_find(Route *route)
{
	const FlowTable *table = route->table;
	Outlet *stored = table->is_placed ? repl_outlet_read(table->id) : NULL;

	check_write_mode(route->flow, table->write_mode);
	if (table->partition_by != NULL)
		refuse_setting(route->flow, "partition_by", "Leave it out.");
	route->outlet = palloc(sizeof(SinkTable));
	*route->outlet = (SinkTable){
		.id = table->id,
		.schema = stored != NULL ? stored->table.schema : route->target.schema,
		.name = stored != NULL ? stored->table.name : route->target.name,
		.is_bare = table->target_table != NULL && route->flow->target_schema == NULL &&
				   list_length(repl_name_parts(table->target_table)) == 1,
		.source = table->source,
		.layout = &route->stored,
		.description = route->feed->table,
		.created = table->created,
	};
}

/* The type under any domain if every server has it; else text, or an array of that. */
static LocalType
portable_type(Oid type, int32 typmod)
{
	type = getBaseTypeAndTypmod(type, &typmod);

	Oid element = get_element_type(type);

	if (type >= FirstGenbkiObjectId && OidIsValid(element))
	{
		LocalType portable = portable_type(element, typmod);

		type = get_array_type(portable.type);
		typmod = OidIsValid(type) ? portable.typmod : -1;
		type = OidIsValid(type) ? type : TEXTARRAYOID;
	}
	else if (type >= FirstGenbkiObjectId)
	{
		type = TEXTOID;
		typmod = -1;
	}
	return (LocalType){type, typmod, get_typcollation(type), false};
}

/* A type of the same name here may be out of date, or another's.  An array stays one. */
LocalType
repl_outlet_resolve_type(const SourceColumn *column, void *unused)
{
	TypePolicy *policy = &(TypePolicy){.stands_in = true};
	LocalType local = repl_target_resolve_type(column, policy);

	if (!local.stand_in || column->type->kind != SOURCE_TYPE_ARRAY)
		return local;

	SourceColumn element = *column;

	element.type = column->type->base;

	Oid array =
		get_array_type(portable_type(repl_target_resolve_type(&element, policy).type, -1).type);

	array = OidIsValid(array) ? array : TEXTARRAYOID;
	return (LocalType){array, -1, get_typcollation(array), true};
}

LayoutColumn *
repl_outlet_columns(const Layout *layout)
{
	LayoutColumn *columns = palloc(layout->ncolumns * sizeof(LayoutColumn));

	for (int i = 0; i < layout->ncolumns; i++)
	{
		LocalType portable = portable_type(layout->columns[i].type, layout->columns[i].typmod);

		columns[i] = layout->columns[i];
		if (portable.type != columns[i].type)
			repl_layout_set_type(&columns[i], portable.type, portable.typmod, portable.collation);
	}
	return columns;
}

static void
check_names(const Route *route)
{
	static const char *const fields[] = {OPERATION_FIELD, SEQUENCE_FIELD, TIMESTAMP_FIELD};

	for (size_t i = 0; i < lengthof(fields) && route->table->target_kind == TARGET_RECORDS; i++)
		if (repl_layout_find(route->layout, fields[i]) >= 0)
			ereport(ERROR, errcode(ERRCODE_DUPLICATE_COLUMN),
					errmsg("column \"%s\" has a name that the target's records need", fields[i]),
					errhint("Give it another name in a projection, or use exclude_columns."));
}

static char *
location_of(const Route *route)
{
	Sink *sink = repl_flow_sink(route->flow);

	return sink->methods->locate != NULL
			   ? sink->methods->locate(sink, route->outlet)
			   : quote_qualified_identifier(route->outlet->schema, route->outlet->name);
}

void
repl_outlet_check(Route *route)
{
	Sink *sink = repl_flow_sink(route->flow);

	check_names(route);
	sink->methods->check_table(sink, route->outlet);
	if (route->table->is_placed)
		return;

	Contest *contest = repl_outlet_contest(route->flow, route->table->id, location_of(route));

	if (contest != NULL)
		repl_route_report_contest(route->flow, route->table, contest);

	Occupancy occupancy = sink->methods->look(sink, route->outlet);

	route->outlet->created = route->target.created = occupancy == OCCUPANCY_ABSENT;
	if (occupancy == OCCUPANCY_FILLED && repl_table_needs_empty_target(route->table))
		repl_route_report_existing_rows(
			psprintf("%s on server \"%s\"", location_of(route), route->flow->target));
}

static bool
has_same_key(const Layout *before, const Layout *now)
{
	for (int i = 0; i < Min(before->nkeys, now->nkeys); i++)
		if (strcmp(before->columns[before->keys[i]].name, now->columns[now->keys[i]].name) != 0)
			return false;
	return before->nkeys == now->nkeys;
}

static bool
had_source_column(const Layout *before, const LayoutColumn *column)
{
	for (int i = 0; i < before->ncolumns && column->source_id != 0; i++)
		if (before->columns[i].source_id == column->source_id)
			return true;
	return false;
}

/* Readers of records know a column only by its name, so they cannot follow a rename. */
static bool
outdates_rows(const Route *route, const Layout *before)
{
	const Layout *now = route->outlet->layout;
	List *new_names = NIL;

	for (int i = 0; i < now->ncolumns; i++)
	{
		const LayoutColumn *column = &now->columns[i];
		int place = repl_layout_find(before, column->name);

		if (place >= 0 && before->columns[place].source_id == column->source_id)
			continue;
		if (had_source_column(before, column) && route->table->target_kind == TARGET_RECORDS)
			return true;
		new_names = lappend(new_names, (char *) column->name);
	}
	return !has_same_key(before, now) || repl_table_remembers_rows(route->table) ||
		   repl_outlet_reuses_name(route->table->id, new_names);
}

void
repl_outlet_commit(Route *route)
{
	Outlet *stored = repl_outlet_read(route->table->id);
	char *layout = repl_layout_to_text(route->outlet);
	bool is_in_use = stored != NULL && stored->state != OUTLET_NEW;
	bool differs = is_in_use && strcmp(layout, stored->latest_layout) != 0;

	if (differs)
		route->needs_sync =
			outdates_rows(route, repl_layout_from_text(stored->latest_layout, layout));

	/*
	 * Remote tables follow the description too, as with a new label.  A sync job sees to that, and
	 * must be alone in writing to the table's outbox, whose entries are shipped by their numbers.
	 */
	if (differs || (is_in_use && route->table->target_kind == TARGET_REMOTE_TABLES &&
					route->table->progress.phase != PHASE_SYNCING))
		repl_outbox_put_layout(route->table->id, layout);
	repl_outlet_store(route->flow, route->outlet, location_of(route));
}

void
repl_outlet_scan(Route *route, List *keys, RowCallback callback, void *arg)
{
	if (repl_table_remembers_rows(route->table))
	{
		repl_sent_rows_read(route->table->id, route->layout, keys, callback, arg);
		return;
	}

	Sink *sink = repl_flow_sink(route->flow);

	if (keys == NIL && route->table->progress.phase == PHASE_SYNCING)
		repl_backlog_scan(route, callback, arg);
	else
		sink->methods->scan(sink, route->outlet, keys, callback, arg);
}

void
repl_outlet_remove_strays(Route *route, List *keys)
{
	if (route->table->target_kind != TARGET_REMOTE_TABLES || repl_table_retains_rows(route->table))
		return;

	Sink *sink = repl_flow_sink(route->flow);

	sink->methods->remove_strays(sink, route->outlet, keys);
}
