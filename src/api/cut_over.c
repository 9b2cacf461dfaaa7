/*
 * cut_over.c
 *	  Ends a migration: drains and verifies a flow, readies its targets, and stops it.
 *
 * We cannot keep the application from writing to the source, only notice that it does: by an open
 * writer, by a change that reaches the flow after it was drained, or by a difference.  Readying
 * the targets, stopping the flow and starting the way back commit together, so after a refusal the
 * flow goes on as it was.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "api/api.h"
#include "api/way_back.h"
#include "flow/outbound/outbound.h"
#include "target/handover.h"
#include "target/postgres/pg_sink.h"
#include "worker/process.h"

/* For this long nothing may be written. */
#define QUIET_MS 2000
#define POLL_MS 20

PG_FUNCTION_INFO_V1(repl_cut_over);

/* A visit to the source, with a route for each table that is still there. */
typedef struct Handover
{
	Visit visit;
	List *routes;
	List *heirs;
} Handover;

static Handover
begin_handover(const Flow *flow)
{
	PushActiveSnapshot(GetLatestSnapshot());

	Handover handover = {.visit = repl_visit_begin(flow)};
	List *tables = repl_tables_read(flow, 0);

	foreach_item (FlowTable, table, tables)
	{
		if (table->description == NULL || table->progress.phase == PHASE_GONE)
			continue;

		Route *route = repl_route_open(flow, handover.visit.source, table);
		Heir *heir = palloc(sizeof(Heir));

		*heir = (Heir){&route->target, route->feed->table};
		handover.routes = lappend(handover.routes, route);
		handover.heirs = lappend(handover.heirs, heir);
	}
	repl_heirs_sort(handover.heirs);
	return handover;
}

static void
end_handover(Handover *handover)
{
	repl_visit_end(&handover->visit);
	PopActiveSnapshot();
}

static void
refuse_writes(const Flow *flow, const char *evidence)
{
	ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
			errmsg("cannot cut over flow \"%s\" while the application still writes to the source",
				   flow->name),
			errdetail("%s", evidence),
			errhint("Stop the application's writes, and call cut_over again. The flow goes on."));
}

static void
require_no_writer(const Flow *flow)
{
	Handover handover = begin_handover(flow);
	Source *source = handover.visit.source;
	const char *writer =
		source->methods->find_writer == NULL
			? NULL
			: source->methods->find_writer(source, repl_routes_feeds(handover.routes, false));

	if (writer != NULL)
		refuse_writes(flow, psprintf("A transaction is open in %s.", writer));
	end_handover(&handover);
}

static void
require_tables(const Flow *flow)
{
	if (flow->target_kind == TARGET_RECORDS)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot cut over flow \"%s\", since server \"%s\" holds no tables",
					   flow->name, flow->target),
				errhint("To end it, call wait_for_sync and then stop_flow."));
}

static void
require_all_flowing(const Flow *flow)
{
	List *tables = repl_tables_read(flow, 0);

	foreach_item (FlowTable, table, tables)
		if (table->is_paused)
			ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("cannot cut over flow \"%s\" while table %s is paused", flow->name,
						   table->label),
					errhint("Call resume_table or remove_table first."));
}

/* Returns a mark that moves with every change that the flow applies. */
static char *
drain(const Flow *flow, bool refresh, TimestampTz deadline)
{
	SPI_commit();
	repl_await_sync(flow, (SyncRequest){.refresh = refresh, .deadline = deadline, .commits = true});
	return repl_tables_change_mark(flow->id);
}

static void
wait_quietly(TimestampTz until)
{
	long left;

	SPI_commit();
	while ((left = TimestampDifferenceMilliseconds(GetCurrentTimestamp(), until)) > 0)
		repl_process_nap(left);
}

/* In this order, a transaction that ends meanwhile is seen by one check or the other. */
static void
require_quiet(const Flow *flow, const char *mark, TimestampTz deadline)
{
	require_no_writer(flow);
	if (!repl_text_equal(mark, drain(flow, false, deadline)))
		refuse_writes(flow, "Changes have arrived since the flow was drained.");
}

static void
require_equal(const Flow *flow, TimestampTz deadline)
{
	List *verdicts = repl_verify_tables(flow, 0, deadline);

	foreach_item (Verdict, verdict, verdicts)
	{
		Differences found = verdict->found;

		if (found.missing + found.extra + found.different > 0)
			ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("cannot cut over flow \"%s\": the target of %s differs from it",
						   flow->name, verdict->table),
					errdetail(INT64_FORMAT " rows are missing, " INT64_FORMAT
										   " extra and " INT64_FORMAT " different.",
							  found.missing, found.extra, found.different),
					errhint("Make sure that nothing writes to either side and that "
							"replication.rejects is empty; then SELECT replication.repair(%s).",
							quote_literal_cstr(flow->name)));
	}
}

static void
inherit_remotely(const Handover *handover, const SourceSequence *sequence, const char *schema)
{
	const Flow *flow = handover->visit.flow;
	List *tables = NIL;

	foreach_item (Route, route, handover->routes)
		tables = lappend(tables, route->outlet);
	if (!repl_pg_sink_inherit_sequence(repl_flow_sink(flow), tables, sequence, schema) &&
		sequence->uses != NIL)
		ereport(WARNING,
				errmsg("nothing on server \"%s\" stands for sequence %s", flow->target,
					   quote_qualified_identifier(sequence->name.schema, sequence->name.name)),
				errhint("Create it there before the application needs it."));
}

/* A sequence that no column uses comes along with its whole schema, or else if it is there. */
static void
inherit_sequences(const Handover *handover)
{
	const Flow *flow = handover->visit.flow;
	Source *source = handover->visit.source;
	List *added = repl_schemas_read(flow->id);
	List *whole = NIL;

	foreach_item (FlowSchema, schema, added)
		whole = lappend(whole, (char *) schema->name);

	List *schemas = list_copy(whole);

	foreach_item (Heir, heir, handover->heirs)
		if (repl_text_position(schemas, heir->source->schema) < 0)
			schemas = lappend(schemas, (char *) heir->source->schema);

	List *sequences =
		source->methods->sequences(source, schemas, repl_routes_feeds(handover->routes, false));

	foreach_item (SourceSequence, sequence, sequences)
	{
		const char *schema =
			flow->target_schema != NULL ? flow->target_schema : sequence->name.schema;

		if (flow->target != NULL)
			inherit_remotely(handover, sequence, schema);
		else
			repl_target_inherit_sequence(handover->heirs, sequence, schema,
										 sequence->uses == NIL &&
											 repl_text_position(whole, sequence->name.schema) >= 0);
	}
}

static List *
source_rules(const Handover *handover, bool of_created)
{
	const Flow *flow = handover->visit.flow;
	Source *source = handover->visit.source;
	List *feeds = NIL;

	foreach_item (Route, route, handover->routes)
		if (route->target.created == of_created && repl_target_is_replica(&route->target))
			feeds = lappend(feeds, route->feed);
	return feeds == NIL ? NIL : source->methods->rules(source, feeds, flow->target_schema != NULL);
}

/* A user's own table lacks the rules of the columns that were added to it; its types are theirs. */
static List *
missing_rules(const Handover *handover)
{
	List *of_own = source_rules(handover, false);
	List *rules = NIL;

	foreach_item (SourceRule, rule, of_own)
		if (rule->columns != NIL && repl_target_rule_fits(handover->heirs, rule))
			rules = lappend(rules, rule);
	return list_concat(rules, source_rules(handover, true));
}

/* Returns NULL if nothing remains. */
static char *
remaining_sql(const Handover *handover)
{
	const char *schema = handover->visit.flow->target_schema;
	List *rules = missing_rules(handover);
	List *statements = NIL;
	List *misfits = NIL;
	char *sql;

	foreach_item (SourceRule, rule, rules)
	{
		if (!repl_target_rule_fits(handover->heirs, rule))
			misfits = lappend(misfits, (char *) rule->label);
		else if ((sql = repl_target_rule_sql(handover->heirs, rule)) != NULL)
			statements = lappend(statements, sql);
	}
	if (misfits != NIL)
		ereport(WARNING, errmsg("no SQL is printed for %s", repl_text_join(misfits, ", ", false)),
				errdetail("The flow leaves out, renames or computes a table or column there."));
	if (statements == NIL)
		return NULL;
	sql = repl_text_join(statements, "\n", false);
	return schema == NULL ? sql
						  : psprintf("SET search_path = %s, public;\n%s\nRESET search_path;",
									 quote_identifier(schema), sql);
}

/* Returns the SQL that is left to the user, or NULL. */
static char *
ready_targets(const Flow *flow, TimestampTz deadline)
{
	Handover handover = begin_handover(flow);
	const SourceMethods *methods = handover.visit.source->methods;

	if (deadline != 0)
		repl_setting_override(
			"lock_timeout",
			psprintf("%ld", Max(TimestampDifferenceMilliseconds(GetCurrentTimestamp(), deadline),
								QUIET_MS)));
	if (methods->sequences != NULL)
		inherit_sequences(&handover);

	char *sql = methods->rules != NULL && flow->target == NULL ? remaining_sql(&handover) : NULL;

	end_handover(&handover);
	return sql;
}

static Flow *
start_way_back(const Flow *flow)
{
	Handover handover = begin_handover(flow);
	List *tables = repl_way_back_plan(flow, handover.routes);

	end_handover(&handover);
	return repl_way_back_start(flow, tables);
}

static void
try_way_back(void *flow)
{
	start_way_back(flow);
}

static void
require_way_back(Flow *flow)
{
	ErrorData *error = repl_rehearse(try_way_back, flow);

	if (error != NULL)
		ReThrowError(error);
}

/* Returns the way back, if there is one.  It is checked before we lock any of its tables. */
static Flow *
hand_over(FunctionCallInfo fcinfo, const Flow *verified, bool reverse, TimestampTz deadline)
{
	Flow *flow = repl_argument_flow_to_change(fcinfo, true);

	if (flow->id != verified->id || flow->revision != verified->revision + 1)
		ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("flow \"%s\" was changed during the cut-over", flow->name),
				errhint("Call cut_over again."));

	Flow *back = reverse ? start_way_back(flow) : NULL;
	char *sql = ready_targets(flow, deadline);

	repl_flow_want(flow->id, WANT_STOPPED);
	repl_event(flow, NULL, "cut over", "the targets are verified, and ready for the application");
	if (sql != NULL)
		repl_event(flow, NULL, "remaining SQL", sql);
	SPI_commit();
	if (sql != NULL)
		ereport(NOTICE,
				errmsg("to give the targets their defaults and constraints, run:\n%s", sql));
	return back;
}

/* The cut-over is done by now, so a source that cannot be cleaned up is no error. */
static void
await_stop(const Flow *flow, TimestampTz deadline)
{
	FlowCondition condition;

	while (repl_text_equal((condition = repl_flow_condition(flow->id)).state, "stopping"))
	{
		if (condition.error != NULL || (deadline != 0 && GetCurrentTimestamp() >= deadline))
		{
			ereport(
				WARNING,
				errmsg("flow \"%s\" is cut over, but capture is still on the source", flow->name),
				errhint("It goes by itself; replication.flow_status tells what is in the way."));
			return;
		}
		SPI_commit();
		repl_process_nap(POLL_MS);
	}
}

Datum
repl_cut_over(PG_FUNCTION_ARGS)
{
	bool reverse = !PG_ARGISNULL(1) && PG_GETARG_BOOL(1);
	TimestampTz deadline = repl_argument_deadline(fcinfo, 2);

	repl_procedure_begin(fcinfo, "cut_over");

	Flow *flow = repl_argument_flow(fcinfo);

	require_tables(flow);
	require_all_flowing(flow);

	char *mark = drain(flow, true, deadline);
	TimestampTz quiet_until = repl_time_after(QUIET_MS);

	if (reverse)
		require_way_back(flow);
	wait_quietly(quiet_until);
	require_quiet(flow, mark, deadline);
	require_equal(flow, deadline);
	require_quiet(flow, mark, deadline);

	Flow *back = hand_over(fcinfo, flow, reverse, deadline);

	if (back != NULL)
		repl_way_back_await(back, deadline);
	await_stop(flow, deadline);
	SPI_finish();
	PG_RETURN_VOID();
}
