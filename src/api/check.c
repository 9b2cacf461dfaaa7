/*
 * check.c
 *	  Finds out, before any worker does, what would keep a flow from running.
 */
#include "postgres.h"

#include "catalog/pg_authid.h"
#include "commands/dbcommands.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "api/api.h"
#include "api/way_back.h"
#include "flow/outbound/outbound.h"

#define MOST_REHEARSALS 3

PG_FUNCTION_INFO_V1(repl_check_flow);

typedef struct Rehearsal
{
	Visit *visit;
	FlowTable *table;
	SourceTable *description;
	List *contests;
	Route *route;
} Rehearsal;

static void
rehearse_table(void *arg)
{
	Rehearsal *rehearsal = arg;
	const Flow *flow = rehearsal->visit->flow;
	FlowTable *table = rehearsal->table;
	SourceTable *now = rehearsal->description;

	if (now == NULL)
		repl_route_report_missing(flow, table->source);
	repl_route_refuse_contested(flow, table, rehearsal->contests);

	PushActiveSnapshot(GetLatestSnapshot());
	rehearsal->route = repl_route_establish(flow, rehearsal->visit->source, table, now);
	PopActiveSnapshot();
}

/*
 * A worker may be altering the same target.  It goes first, once the failure has freed our locks.
 */
static ErrorData *
rehearse_patiently(Rehearsal *rehearsal)
{
	for (int count = 1;; count++)
	{
		ErrorData *error = repl_rehearse(rehearse_table, rehearsal);

		if (error == NULL)
			return NULL;
		repl_flow_close_sink(rehearsal->visit->flow);
		if (error->sqlerrcode != ERRCODE_T_R_DEADLOCK_DETECTED || count == MOST_REHEARSALS)
			return error;
	}
}

static Finding *
make_finding(Severity severity, const char *table, const char *problem, const char *remedy)
{
	Finding *finding = palloc0(sizeof(Finding));

	*finding =
		(Finding){.severity = severity, .table = table, .problem = problem, .remedy = remedy};
	return finding;
}

static Finding *
finding_of_error(const char *table, ErrorData *error)
{
	error->context = NULL;
	return make_finding(SEVERITY_ERROR, table, repl_error_text(error), error->hint);
}

/* Returns the routes that could be built.  Without "findings", the first error is raised. */
static List *
rehearse_tables(Visit *visit, List *tables, List **findings)
{
	Source *source = visit->source;
	List *contests = repl_tables_contested(visit->flow->id, tables);
	List *names = NIL;
	List *routes = NIL;

	foreach_item (FlowTable, table, tables)
		names = lappend(names, &table->source);

	List *descriptions = names == NIL ? NIL : source->methods->describe(source, names);

	for (int i = 0; i < list_length(tables); i++)
	{
		Rehearsal rehearsal = {visit, list_nth(tables, i), list_nth(descriptions, i), contests,
							   NULL};
		const FlowTable *table = rehearsal.table;

		/* A table may go away, unless it was named and has never been seen. */
		if (table->progress.phase == PHASE_GONE ||
			(rehearsal.description == NULL && (!table->is_listed || table->is_placed)))
			continue;

		ErrorData *error = rehearse_patiently(&rehearsal);

		if (error == NULL)
			routes = lappend(routes, rehearsal.route);
		else if (findings == NULL)
			ReThrowError(error);
		else
			*findings = lappend(*findings, finding_of_error(table->label, error));
	}
	return routes;
}

void
repl_check_tables(Visit *visit, List *tables)
{
	rehearse_tables(visit, tables, NULL);
}

static bool
owner_can_log_in(const Flow *flow)
{
	HeapTuple role = SearchSysCache1(AUTHOID, ObjectIdGetDatum(flow->owner));
	bool can = HeapTupleIsValid(role) && ((Form_pg_authid) GETSTRUCT(role))->rolcanlogin;

	if (HeapTupleIsValid(role))
		ReleaseSysCache(role);
	return can;
}

static bool
owner_can_connect(const Flow *flow)
{
	return DatumGetBool(
		DirectFunctionCall3(has_database_privilege_id_id, ObjectIdGetDatum(flow->owner),
							ObjectIdGetDatum(MyDatabaseId), CStringGetTextDatum("CONNECT")));
}

static List *
definition_findings(const Flow *flow, List *tables)
{
	List *findings = NIL;
	const char *owner = GetUserNameFromId(flow->owner, false);

	if (tables == NIL && repl_schemas_read(flow->id) == NIL)
		findings = lappend(findings, make_finding(SEVERITY_ERROR, NULL,
												  psprintf("flow \"%s\" has no tables", flow->name),
												  "Add some with add_table or add_schema."));
	if (!owner_can_log_in(flow))
		findings = lappend(
			findings,
			make_finding(
				SEVERITY_ERROR, NULL,
				psprintf("workers connect as the flow's owner, and role \"%s\" cannot log in",
						 owner),
				psprintf("ALTER ROLE %s LOGIN; it needs no password.", quote_identifier(owner))));
	if (!owner_can_connect(flow))
		findings = lappend(
			findings,
			make_finding(
				SEVERITY_ERROR, NULL,
				psprintf(
					"workers connect as the flow's owner, and role \"%s\" may not connect to this database",
					owner),
				psprintf("GRANT CONNECT ON DATABASE %s TO %s;",
						 quote_identifier(get_database_name(MyDatabaseId)),
						 quote_identifier(owner))));
	return findings;
}

/* What is amiss with a table of a flow that has no stream, or NULL. */
static Finding *
poll_finding(const Flow *flow, const FlowTable *table)
{
	const char *setting = flow->capture == CAPTURE_WATERMARK ? "watermark" : "change_table";

	if (table->load_type == LOAD_DELTA_ONLY)
		return make_finding(SEVERITY_ERROR, table->label,
							"a delta_only table needs log or trigger capture",
							"Make one of them possible, or use another load_type.");
	if (table->change_table != NULL && repl_table_shares_change_table(table->id))
		return make_finding(
			SEVERITY_WARNING, table->label,
			"its change table is named twice, and each reader removes entries that the other needs",
			"Give each a change table of its own, or revoke DELETE on it.");
	if (!table->is_polled || flow->capture == CAPTURE_COMPARE || table->watermark != NULL ||
		table->change_table != NULL)
		return NULL;
	return make_finding(
		SEVERITY_WARNING, table->label,
		psprintf("the table has no %s, so every poll compares all its rows", setting),
		psprintf("Unless it is small, pass %s to alter_table.", setting));
}

static List *
poll_findings(const Flow *flow, List *routes)
{
	List *findings = NIL;

	foreach_item (Route, route, routes)
	{
		Finding *finding = poll_finding(flow, route->table);

		if (finding != NULL)
			findings = lappend(findings, finding);
	}
	return findings;
}

static List *
start_findings(Source *source, Capture capture)
{
	List *objects = source->methods->objects(source, NIL);
	List *findings = NIL;

	foreach_item (SourceObject, object, objects)
		findings = lappend(
			findings, make_finding(SEVERITY_INFO, NULL,
								   psprintf("starting creates a %s on the source", object->kind),
								   "stop_flow and drop_flow remove it."));
	if (capture == CAPTURE_TRIGGER)
		findings =
			lappend(findings, make_finding(SEVERITY_INFO, NULL,
										   "starting creates triggers on the source's tables",
										   "stop_flow and drop_flow remove them."));
	return findings;
}

static List *
source_findings(Visit *visit, List *routes)
{
	Source *source = visit->source;
	Capture capture = source->config.capture;
	bool streams = capture != CAPTURE_NONE;
	List *feeds = repl_routes_feeds(routes, streams);
	List *findings = NIL;

	if (capture == CAPTURE_AUTO)
	{
		capture = source->methods->choose_capture(source, feeds);
		streams = !repl_capture_polls(capture);
	}
	foreach_item (Route, route, routes)
		if (route->table->shape.filter != NULL && !route->transform->filter_applies)
			findings = lappend(
				findings,
				make_finding(
					SEVERITY_WARNING, route->table->label,
					"the table lacks a column of the schema's filter, so all its rows are copied",
					"If that is not wanted, give it a filter with add_table, or use remove_table."));
	if (!streams)
		findings = list_concat(findings, poll_findings(visit->flow, routes));
	findings = list_concat(findings, source->methods->check(source, feeds));
	if (!streams || visit->flow->capture_name != NULL)
		return findings;
	return list_concat(findings, start_findings(source, capture));
}

static List *
sort_by_severity(List *findings)
{
	List *sorted = NIL;

	for (int severity = SEVERITY_ERROR; severity >= SEVERITY_INFO; severity--)
		foreach_item (Finding, finding, findings)
			if ((int) finding->severity == severity)
				sorted = lappend(sorted, finding);
	return sorted;
}

List *
repl_check_flow_findings(const Flow *flow)
{
	List *tables = repl_tables_read(flow, 0);
	Visit visit = repl_visit_begin(flow);
	List *findings = definition_findings(flow, tables);
	List *routes = rehearse_tables(&visit, tables, &findings);

	findings = list_concat(findings, repl_echo_findings(flow, routes));
	findings = list_concat(findings, source_findings(&visit, routes));
	repl_visit_end(&visit);
	return sort_by_severity(findings);
}

void
repl_finding_report(const Finding *finding, int level)
{
	ereport(level, level == ERROR ? errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE) : 0,
			finding->table != NULL ? errmsg("%s: %s", finding->table, finding->problem)
								   : errmsg("%s", finding->problem),
			finding->remedy != NULL && finding->severity != SEVERITY_INFO
				? errhint("%s", finding->remedy)
				: 0);
}

typedef struct Check
{
	const Flow *flow;
	List *findings;
} Check;

static void
run_check(void *arg)
{
	Check *check = arg;

	check->findings = repl_check_flow_findings(check->flow);
}

/* A source that cannot be reached is a finding like any other. */
static List *
findings_or_failure(const Flow *flow)
{
	Check check = {flow, NIL};
	ErrorData *error = repl_rehearse(run_check, &check);

	return error == NULL ? check.findings : list_make1(finding_of_error(NULL, error));
}

Datum
repl_check_flow(PG_FUNCTION_ARGS)
{
	static const char *const severities[] = {"info", "warning", "error"};
	List *findings = findings_or_failure(repl_argument_flow(fcinfo));

	InitMaterializedSRF(fcinfo, 0);
	foreach_item (Finding, finding, findings)
		repl_return_row(fcinfo, (const char *[]){severities[finding->severity], finding->table,
												 finding->problem, finding->remedy});
	PG_RETURN_VOID();
}
