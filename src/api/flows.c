/*
 * flows.c
 *	  The calls that define a flow, and tell it to run or not.
 *
 * They change the catalog and nothing else; the flow's worker hears of it when they commit.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "api/api.h"
#include "flow/outbound/outbound.h"
#include "worker/schedule.h"
#include "worker/shared.h"

#define LONGEST_FLOW_NAME 128

PG_FUNCTION_INFO_V1(repl_create_flow);
PG_FUNCTION_INFO_V1(repl_alter_flow);
PG_FUNCTION_INFO_V1(repl_drop_flow);
PG_FUNCTION_INFO_V1(repl_start_flow);
PG_FUNCTION_INFO_V1(repl_pause_flow);
PG_FUNCTION_INFO_V1(repl_resume_flow);
PG_FUNCTION_INFO_V1(repl_stop_flow);
PG_FUNCTION_INFO_V1(repl_next_run);

/* What reading the flow has not checked already. */
static void
check_settings(const Flow *flow)
{
	if (flow->origin != NULL && flow->origin[0] == '\0')
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("origin must not be empty"),
				errhint("Give a label for the flow's rows, such as 'US', or leave it out."));
	if (flow->target_schema != NULL && flow->target == NULL)
		repl_target_check_schema(flow->target_schema);
	if (flow->target != NULL)
		repl_outlet_check_flow(flow);
	if (flow->schedule != NULL)
		repl_schedule_next(flow->schedule, GetCurrentTimestamp());
}

/* Rights and the like can still be granted, and are left for check_flow to list. */
static void
check_source(const Flow *flow, List *tables)
{
	Visit visit = repl_visit_begin(flow);
	Source *source = visit.source;

	if (source->config.capture == CAPTURE_AUTO)
		source->methods->choose_capture(source, NIL);

	List *findings = source->methods->check(source, NIL);

	foreach_item (Finding, finding, findings)
		if (finding->rules_out_capture)
			repl_finding_report(finding, ERROR);
	repl_check_tables(&visit, tables);
	repl_visit_end(&visit);
}

Datum
repl_create_flow(PG_FUNCTION_ARGS)
{
	char *name = repl_argument_text(fcinfo, 0, "flow");

	repl_shared_require();
	repl_require_writable(fcinfo);
	if (name[0] == '\0' || strlen(name) > LONGEST_FLOW_NAME)
		ereport(ERROR, errcode(ERRCODE_INVALID_NAME),
				errmsg("a flow's name must have from 1 to %d bytes", LONGEST_FLOW_NAME),
				errhint("Choose a short one, such as 'sales'."));

	Flow *other = repl_flow_find(name);

	if (other != NULL && other->wanted != WANT_DROPPED)
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
				errmsg("flow \"%s\" already exists", name),
				errhint("Choose another name, or use alter_flow or drop_flow."));

	Flow *flow = repl_flow_read(repl_flow_insert(
		name, GetUserId(), repl_settings_json(repl_arguments_settings(fcinfo, 1))));

	check_settings(flow);
	check_source(flow, NIL);
	PG_RETURN_VOID();
}

static List *
changed_tables(const Flow *flow, List *before)
{
	List *tables = repl_tables_read(flow, 0);
	List *changed = NIL;

	for (int i = 0; i < list_length(tables); i++)
	{
		FlowTable *table = list_nth(tables, i);
		FlowTable *former = i < list_length(before) ? list_nth(before, i) : NULL;

		if (former == NULL || strcmp(table->placement, former->placement) != 0 ||
			strcmp(table->shaping, former->shaping) != 0)
			changed = lappend(changed, table);
	}
	return changed;
}

/* Their descriptions, and the position, make sense only through the dictionary. */
static void
refuse_losing_dictionary(const Flow *flow, List *tables)
{
	foreach_item (FlowTable, table, tables)
		if (table->description != NULL)
			ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("cannot turn off sap_dictionary while flow \"%s\" feeds table %s",
						   flow->name, table->label),
					errhint("Remove the flow's tables first, or create another flow."));
}

/* The source is asked only if it matters, so that a flow can be altered while that is down. */
Datum
repl_alter_flow(PG_FUNCTION_ARGS)
{
	Flow *before = repl_argument_flow_to_change(fcinfo, false);
	List *tables = repl_tables_read(before, 0);
	List *settings = repl_arguments_settings(fcinfo, 1);
	char *reset = repl_settings_take_reset(fcinfo, &settings);
	Setting *capture = repl_settings_find(settings, "capture");

	repl_flow_merge_settings(before->id, repl_settings_json(settings), reset);

	Flow *flow = repl_flow_read(before->id);

	if (flow->capture_name != NULL && flow->chosen_capture != CAPTURE_AUTO &&
		flow->chosen_capture != flow->capture)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("cannot change the capture of flow \"%s\" while it is installed", flow->name),
			errhint("Call stop_flow, wait for the state 'stopped', and alter it then."));
	if (before->sap_dictionary && !flow->sap_dictionary)
		refuse_losing_dictionary(flow, tables);
	check_settings(flow);
	tables = changed_tables(flow, tables);
	if (tables != NIL || capture != NULL || strcmp(flow->source, before->source) != 0)
		check_source(flow, tables);
	PG_RETURN_VOID();
}

static void
forget_flow(const Flow *flow)
{
	char *removal = repl_objects_removal_sql(flow->id);

	if (removal != NULL)
		ereport(flow->is_held ? NOTICE : WARNING,
				errmsg("flow \"%s\" is forgotten without cleaning up server \"%s\"", flow->name,
					   flow->source),
				errhint("%s, run this on the source:\n%s",
						flow->is_held ? "If no other copy of this database runs the flow"
									  : "To keep its disk from filling",
						removal));
	repl_event_dropped(flow);
	repl_flow_delete(flow->id);
}

/* A stopped flow's worker may still be on its way out, but creates nothing any more. */
static bool
needs_clean_up(const Flow *flow)
{
	if (flow->is_held || flow->wanted == WANT_CREATED || !repl_role_exists(flow->owner))
		return false;
	return flow->wanted != WANT_STOPPED || flow->capture_name != NULL ||
		   flow->target_kind == TARGET_REMOTE_TABLES;
}

Datum
repl_drop_flow(PG_FUNCTION_ARGS)
{
	Flow *flow = repl_argument_flow(fcinfo);
	bool force = !PG_ARGISNULL(1) && PG_GETARG_BOOL(1);

	if (flow->wanted != WANT_DROPPED)
		flow = repl_argument_flow_to_change(fcinfo, true);
	else
	{
		repl_require_writable(fcinfo);
		repl_flow_revise(flow->id);
		repl_flow_signal_at_commit(flow, false);
	}

	/* Workers lock the flow's states in any order, and add to them and to what the source holds. */
	if (flow->wanted != WANT_CREATED && (force || !needs_clean_up(flow)))
		repl_flow_evict(flow);
	if ((flow = repl_flow_read(flow->id)) == NULL)
		PG_RETURN_VOID();
	if (force || !needs_clean_up(flow))
		forget_flow(flow);
	else
		repl_flow_want(flow->id, WANT_DROPPED);
	PG_RETURN_VOID();
}

static void
refuse_if_held(const Flow *flow)
{
	FlowCondition condition = repl_flow_condition(flow->id);

	if (flow->is_held)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("flow \"%s\" is held: %s", flow->name, condition.error),
				errhint("%s", condition.remedy));
}

static void
require_started(const Flow *flow)
{
	if (flow->wanted == WANT_CREATED || (flow->wanted == WANT_STOPPED && !flow->is_held))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("flow \"%s\" %s", flow->name,
					   flow->wanted == WANT_CREATED ? "is not started" : "is stopped"),
				errhint("Call start_flow first."));
}

Datum
repl_start_flow(PG_FUNCTION_ARGS)
{
	Flow *flow = repl_argument_flow_to_change(fcinfo, false);

	refuse_if_held(flow);
	if (flow->wanted != WANT_RUNNING && flow->wanted != WANT_PAUSED)
	{
		List *findings = repl_check_flow_findings(flow);

		foreach_item (Finding, finding, findings)
			repl_finding_report(finding, finding->severity == SEVERITY_ERROR ? ERROR : NOTICE);
	}
	repl_flow_settle(flow->id, false);
	repl_flow_want(flow->id, WANT_RUNNING);
	repl_flow_signal_at_commit(flow, false);
	PG_RETURN_VOID();
}

Datum
repl_pause_flow(PG_FUNCTION_ARGS)
{
	Flow *flow = repl_argument_flow_to_change(fcinfo, true);

	require_started(flow);
	if (flow->wanted == WANT_RUNNING)
		repl_flow_want(flow->id, WANT_PAUSED);
	PG_RETURN_VOID();
}

Datum
repl_resume_flow(PG_FUNCTION_ARGS)
{
	Flow *flow = repl_argument_flow_to_change(fcinfo, false);
	bool adopt = !PG_ARGISNULL(1) && PG_GETARG_BOOL(1);

	if (!adopt)
		refuse_if_held(flow);
	if (!adopt || flow->capture_name == NULL)
		require_started(flow);
	if (!PG_ARGISNULL(2) && PG_GETARG_BOOL(2))
		repl_table_let_shrink(flow->failed_table);
	repl_flow_settle(flow->id, adopt);
	if (flow->wanted != WANT_STOPPED)
		repl_flow_want(flow->id, WANT_RUNNING);
	PG_RETURN_VOID();
}

Datum
repl_stop_flow(PG_FUNCTION_ARGS)
{
	Flow *flow = repl_argument_flow_to_change(fcinfo, true);

	refuse_if_held(flow);
	if (flow->wanted != WANT_CREATED)
		repl_flow_want(flow->id, WANT_STOPPED);
	PG_RETURN_VOID();
}

Datum
repl_next_run(PG_FUNCTION_ARGS)
{
	TimestampTz after = PG_GETARG_TIMESTAMPTZ(1);
	RoleScope scope = repl_role_enter(GetUserId());

	if (TIMESTAMP_NOT_FINITE(after))
		ereport(ERROR, errcode(ERRCODE_DATETIME_VALUE_OUT_OF_RANGE),
				errmsg("argument \"after\" must be finite"), errhint("Leave it out for now()."));

	/* Workers add days in their own time zone. */
	repl_settings_pin(false);

	TimestampTz next = repl_schedule_next(repl_argument_schedule(fcinfo, 0), after);

	repl_role_leave(scope);
	PG_RETURN_TIMESTAMPTZ(next);
}
