/*
 * visit.c
 *	  Connects a call to a flow's source, as the flow's owner.
 *
 * New sessions on the source and the target cost several times what one table's check does, so the
 * calls of one statement share theirs; in PL/pgSQL, so do those of one transaction.  While a call
 * uses them, they belong to that call's memory, so an error closes them like any other.
 */
#include "postgres.h"

#include "api/api.h"
#include "flow/outbound/outbound.h"

/* Lives in "context", like its flow's sink and its source. */
typedef struct Stay
{
	MemoryContext context;
	const Flow *flow;
	Source *source;
	uint64 access_mark;
	List *tables; /* of the present call */
} Stay;

static RoleScope
act_as_owner(const Flow *flow)
{
	RoleScope scope = repl_role_enter(flow->owner);

	repl_settings_pin(false);
	repl_setting_override("client_min_messages", "warning");
	return scope;
}

static Source *
connect_flow(const Flow *flow)
{
	if (flow->target != NULL)
		repl_flow_sink(flow);
	return repl_flow_connect(flow, repl_flow_streams(flow, repl_tables_one_with_changes(flow)),
							 NULL);
}

Visit
repl_visit_begin(const Flow *flow)
{
	Visit visit = {.flow = flow, .scope = act_as_owner(flow)};

	visit.source = connect_flow(flow);
	return visit;
}

void
repl_visit_end(Visit *visit)
{
	visit->source->methods->close(visit->source);
	repl_flow_close_sink(visit->flow);
	repl_role_leave(visit->scope);
}

static Stay *
begin_stay(const Flow *flow)
{
	MemoryContext context = repl_context_create(CurrentMemoryContext, "replication visit");
	MemoryContext caller = MemoryContextSwitchTo(context);
	Stay *stay = palloc(sizeof(Stay));

	stay->context = context;
	stay->flow = repl_flow_read(flow->id);
	stay->source = connect_flow(stay->flow);
	stay->access_mark = repl_flow_access_mark(flow, stay->source, true);
	MemoryContextSwitchTo(caller);
	return stay;
}

static bool
serves(const Stay *stay, const Flow *flow)
{
	bool streams = repl_flow_streams(flow, repl_tables_one_with_changes(flow));

	return stay->flow->id == flow->id && strcmp(stay->flow->settings, flow->settings) == 0 &&
		   streams == (stay->source->config.capture != CAPTURE_NONE) &&
		   stay->access_mark == repl_flow_access_mark(flow, stay->source, true);
}

static void
check_tables(void *arg)
{
	Stay *stay = arg;

	repl_check_tables(&(Visit){.flow = stay->flow, .source = stay->source}, stay->tables);
}

/* False if that takes new connections; the old ones may have been cut while they were idle. */
static bool
check_again(Stay *stay, const Flow *flow, List *tables)
{
	if (!serves(stay, flow))
		return false;
	stay->tables = tables;

	ErrorData *error = repl_rehearse(check_tables, stay);

	if (error == NULL)
		return true;

	int category = ERRCODE_TO_CATEGORY(error->sqlerrcode);

	if (category != ERRCODE_CONNECTION_EXCEPTION && category != ERRCODE_OPERATOR_INTERVENTION)
		ReThrowError(error);
	return false;
}

static void
check_in_stay(FmgrInfo *function, const Flow *flow, List *tables)
{
	Stay *stay = function->fn_extra;

	function->fn_extra = NULL;
	if (stay != NULL)
		MemoryContextSetParent(stay->context, CurrentMemoryContext);

	RoleScope scope = act_as_owner(flow);

	if (stay == NULL || !check_again(stay, flow, tables))
	{
		if (stay != NULL)
			MemoryContextDelete(stay->context);
		stay = begin_stay(flow);
		stay->tables = tables;
		check_tables(stay);
	}
	repl_role_leave(scope);
	MemoryContextSetParent(stay->context, function->fn_mcxt);
	function->fn_extra = stay;
}

/* How a polled source is reached depends on the flow's tables, so that is decided each time. */
void
repl_visit_to_check(FunctionCallInfo fcinfo, const Flow *flow, List *tables)
{
	if (!repl_capture_polls(flow->capture))
	{
		check_in_stay(fcinfo->flinfo, flow, tables);
		return;
	}

	Visit visit = repl_visit_begin(flow);

	repl_check_tables(&visit, tables);
	repl_visit_end(&visit);
}

List *
repl_visit_schema(Visit *visit, const char *schema)
{
	Source *source = visit->source;
	List *sightings = source->methods->survey(source, list_make1((char *) schema), NIL);
	List *taken = NIL;

	foreach_item (Sighting, sighting, sightings)
		if (sighting->standalone)
			taken = lappend(taken, sighting);
	return taken;
}
