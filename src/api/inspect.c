/*
 * inspect.c
 *	  The calls that only look: at a source, at a flow's rows, and at the workers.
 */
#include "postgres.h"

#include "catalog/pg_authid.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "api/api.h"
#include "worker/shared.h"

#define MOST_PREVIEW_ROWS 10000
/* A flow that has not confirmed it for this long can no longer be called caught up. */
#define CAUGHT_UP_MS (2 * PROBE_INTERVAL_MS + 1000)

PG_FUNCTION_INFO_V1(repl_browse);
PG_FUNCTION_INFO_V1(repl_preview);
PG_FUNCTION_INFO_V1(repl_may_watch);
PG_FUNCTION_INFO_V1(repl_home);
PG_FUNCTION_INFO_V1(repl_activity);

static bool
is_read_through_dictionary(const char *server)
{
	List *flows = repl_flow_read_all();

	foreach_item (Flow, flow, flows)
		if (flow->sap_dictionary && flow->wanted != WANT_DROPPED &&
			strcmp(flow->source, server) == 0)
			return true;
	return false;
}

Datum
repl_browse(PG_FUNCTION_ARGS)
{
	Flow flow = {
		.name = "browse",
		.owner = GetUserId(),
		.source = repl_name_parse(repl_argument_text(fcinfo, 0, "server"), "server"),
		.load_type = LOAD_INITIAL_ONLY,
		.encoding = -1,
	};

	repl_shared_require();
	flow.sap_dictionary =
		PG_ARGISNULL(1) ? is_read_through_dictionary(flow.source) : PG_GETARG_BOOL(1);

	Visit visit = repl_visit_begin(&flow);
	List *listings = visit.source->methods->browse(visit.source);

	repl_visit_end(&visit);
	InitMaterializedSRF(fcinfo, 0);
	foreach_item (SourceListing, listing, listings)
		repl_return_row(
			fcinfo,
			(const char *[]){
				quote_qualified_identifier(listing->table.schema, listing->table.name),
				listing->kind, listing->rows < 0 ? NULL : psprintf(INT64_FORMAT, listing->rows),
				listing->bytes < 0 ? NULL : psprintf(INT64_FORMAT, listing->bytes), listing->key});
	PG_RETURN_VOID();
}

typedef struct Preview
{
	Visit visit;
	FlowTable *table;
	Route *route;
	int most;
	MemoryContext context;
	List *rows;
} Preview;

static bool
has_enough_rows(void *arg)
{
	Preview *preview = arg;

	return list_length(preview->rows) >= preview->most;
}

static void
keep_row(void *arg, const Row *row)
{
	Preview *preview = arg;
	char *json = repl_transform_json(preview->route->transform, preview->route->layout, row);
	MemoryContext caller = MemoryContextSwitchTo(preview->context);

	preview->rows = lappend(preview->rows, pstrdup(json));
	MemoryContextSwitchTo(caller);
}

/* The target's types may not exist until it does, so this is part of a rehearsal. */
static void
read_preview(void *arg)
{
	Preview *preview = arg;
	Source *source = preview->visit.source;
	SourceTable *now = repl_source_describe(source, preview->table->source);

	if (now == NULL)
		repl_route_report_missing(preview->visit.flow, preview->table->source);
	preview->table->on_existing_rows = EXISTING_KEEP;
	preview->route = repl_route_establish(preview->visit.flow, source, preview->table, now);
	source->methods->begin_snapshot(source);
	repl_route_scan(preview->route, (ScanRequest){0},
					&(RowReader){.row = keep_row, .has_enough = has_enough_rows, .arg = preview});
}

Datum
repl_preview(PG_FUNCTION_ARGS)
{
	Flow *flow = repl_argument_flow(fcinfo);
	Preview preview = {.table = repl_argument_table(fcinfo, flow),
					   .most = PG_ARGISNULL(2) ? 0 : PG_GETARG_INT32(2),
					   .context = CurrentMemoryContext};

	if (preview.most < 1 || preview.most > MOST_PREVIEW_ROWS)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("max_rows must be from 1 to %d", MOST_PREVIEW_ROWS),
				errhint("To see more rows, start the flow and query its target."));
	preview.visit = repl_visit_begin(flow);

	ErrorData *error = repl_rehearse(read_preview, &preview);

	if (error != NULL)
		ReThrowError(error);
	repl_visit_end(&preview.visit);

	InitMaterializedSRF(fcinfo, MAT_SRF_USE_EXPECTED_DESC);
	foreach_item (char, row, preview.rows)
		repl_return_row(fcinfo, (const char *[]){row});
	PG_RETURN_VOID();
}

static bool
may_watch(Oid owner)
{
	return has_privs_of_role(GetUserId(), owner) ||
		   has_privs_of_role(GetUserId(), ROLE_PG_READ_ALL_STATS);
}

Datum
repl_may_watch(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(may_watch(PG_GETARG_OID(0)));
}

Datum
repl_home(PG_FUNCTION_ARGS)
{
	PG_RETURN_TEXT_P(cstring_to_text(repl_home_identity()));
}

static void
return_activity(ReturnSetInfo *result, const FlowSlot *slot)
{
	bool caught_up = slot->caught_up && !TimestampDifferenceExceeds(
											slot->fresh_as_of, GetCurrentTimestamp(), CAUGHT_UP_MS);
	Datum values[] = {Int32GetDatum(slot->flow), CStringGetTextDatum(slot->blocker),
					  BoolGetDatum(caught_up), TimestampTzGetDatum(slot->fresh_as_of),
					  Int64GetDatum(slot->backlog_bytes)};
	bool nulls[] = {false, slot->blocker[0] == '\0', false, slot->fresh_as_of == 0,
					slot->backlog_bytes < 0};

	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

Datum
repl_activity(PG_FUNCTION_ARGS)
{
	repl_shared_require();
	InitMaterializedSRF(fcinfo, 0);
	for (int i = 0; i < repl_shared->nslots; i++)
	{
		if (repl_shared->slots[i].database != MyDatabaseId)
			continue;
		repl_shared_lock();

		FlowSlot slot = repl_shared->slots[i];

		repl_shared_unlock();
		if (slot.database == MyDatabaseId && may_watch(slot.owner))
			return_activity((ReturnSetInfo *) fcinfo->resultinfo, &slot);
	}
	PG_RETURN_VOID();
}
