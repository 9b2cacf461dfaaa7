/*
 * verify.c
 *	  The calls that compare a flow's tables with the source, and mend them.
 *
 * verify runs in the caller's session, on a pair of snapshots that the flow has made equal.  Only
 * workers write targets, so repair asks the flow's and waits.
 */
#include "postgres.h"

#include "funcapi.h"
#include "miscadmin.h"
#include "storage/lock.h"
#include "utils/snapmgr.h"

#include "api/api.h"
#include "flow/outbound/outbound.h"
#include "reconcile/reconcile.h"
#include "target/shards/shards.h"
#include "worker/shared.h"

/* Sets our advisory locks apart from those that SQL can take, which use 1 and 2. */
#define REQUEST_LOCK_KIND 0x7265

PG_FUNCTION_INFO_V1(repl_verify);
PG_FUNCTION_INFO_V1(repl_repair);
PG_FUNCTION_INFO_V1(repl_retry_rejects);
PG_FUNCTION_INFO_V1(repl_discard_rejects);

typedef struct Verification
{
	Visit visit;
	int table; /* or 0 for all */
	Snapshot target;
} Verification;

/* A flow has room for one repair or alignment at a time. */
static void
await_request(const Flow *flow, SyncRequest request)
{
	LOCKTAG tag;

	SET_LOCKTAG_ADVISORY(tag, MyDatabaseId, flow->id, 0, REQUEST_LOCK_KIND);
	LockAcquire(&tag, ExclusiveLock, false, false);
	repl_await_sync(flow, request);
	LockRelease(&tag, ExclusiveLock, false);
}

/* Without "handle", the source's snapshot is a new one. */
static void
take_snapshots(void *arg, const char *handle)
{
	Verification *verification = arg;
	Source *source = verification->visit.source;

	if (verification->target != NULL)
		UnregisterSnapshot(verification->target);
	if (handle == NULL)
		source->methods->begin_snapshot(source);
	else if (repl_source_shares_snapshots(source))
	{
		source->methods->end_snapshot(source);
		source->methods->join_snapshot(source, handle);
	}
	if (verification->visit.flow->target != NULL)
	{
		Sink *sink = repl_flow_sink(verification->visit.flow);

		if (verification->target != NULL)
			sink->methods->end_snapshot(sink);
		sink->methods->begin_snapshot(sink);
	}
	verification->target = RegisterSnapshot(GetLatestSnapshot());

	List *tables = repl_tables_read(verification->visit.flow, verification->table);

	foreach_item (FlowTable, table, tables)
		if (!table->is_paused)
			repl_foreign_take_snapshots(&(Target){.relation = table->target, .name = table->label});
}

static bool
is_comparable(const FlowTable *table)
{
	return table->description != NULL && table->progress.phase != PHASE_GONE &&
		   table->load_type != LOAD_DELTA_ONLY;
}

static List *
comparable_tables(const Flow *flow, int id)
{
	List *tables = repl_tables_read(flow, id);
	List *comparable = NIL;

	foreach_item (FlowTable, table, tables)
	{
		/* A paused table is behind on purpose, also with DDL, so it counts only if it is named. */
		if (table->is_paused && id == 0)
			continue;
		if (is_comparable(table))
			comparable = lappend(comparable, table);
		else if (id != 0)
			ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("table %s cannot be compared with its source", table->label),
					errdetail("It is delta_only, was dropped there, or has no target yet."));
	}
	return comparable;
}

static char *
offer_snapshot(void *arg)
{
	Verification *verification = arg;
	Source *source = verification->visit.source;
	List *tables = comparable_tables(verification->visit.flow, verification->table);
	List *names = NIL;

	foreach_item (FlowTable, table, tables)
		names = lappend(names, &table->source);
	return source->methods->begin_own_snapshot(source, names);
}

static Verdict *
make_verdict(const FlowTable *table, Differences differences)
{
	Verdict *verdict = palloc(sizeof(Verdict));

	*verdict = (Verdict){table->label, differences};
	return verdict;
}

typedef struct TableCheck
{
	const Verification *verification;
	FlowTable *table;
	Differences found;
} TableCheck;

static void
compare_table(void *arg)
{
	TableCheck *check = arg;
	const Visit *visit = &check->verification->visit;

	PushActiveSnapshot(check->verification->target);

	Route *route = repl_route_open(visit->flow, visit->source, check->table);

	check->found = repl_reconcile(route, (Reconciliation){0});
	MemoryContextDelete(route->context);
	PopActiveSnapshot();
}

/* The rollback gives up the table's locks, of which the server may not have enough for all. */
static Verdict *
judge_table(const Verification *verification, FlowTable *table)
{
	TableCheck check = {.verification = verification, .table = table};
	ErrorData *error = repl_rehearse(compare_table, &check);

	if (error != NULL && error->sqlerrcode == ERRCODE_REPL_RESCAN)
		error->hint = "Call verify again once the flow runs, and has followed that.";
	if (error != NULL)
		ReThrowError(error);
	return make_verdict(table, check.found);
}

List *
repl_verify_tables(const Flow *flow, int id, TimestampTz deadline)
{
	List *verdicts = NIL;

	if (flow->wanted == WANT_CREATED)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("flow \"%s\" is not started", flow->name),
				errhint("Call start_flow first."));
	if (flow->target_kind == TARGET_RECORDS)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("flow \"%s\" cannot be verified, since server \"%s\" cannot be read back",
					   flow->name, flow->target),
				errhint("If its rows are in doubt, repair sends them all again."));

	Verification verification = {.visit = repl_visit_begin(flow), .table = id};
	Source *source = verification.visit.source;
	bool runs = flow->wanted == WANT_RUNNING && !flow->is_failed && !flow->is_held;

	if (runs && source->config.capture != CAPTURE_NONE)
		await_request(flow, (SyncRequest){.deadline = deadline,
										  .aligned = take_snapshots,
										  .offer = offer_snapshot,
										  .arg = &verification,
										  .table = id});
	else
	{
		if (runs && !flow->is_resting)
			await_request(flow, (SyncRequest){.deadline = deadline});
		take_snapshots(&verification, NULL);
	}

	List *tables = comparable_tables(flow, id);

	foreach_item (FlowTable, table, tables)
		verdicts = lappend(verdicts, judge_table(&verification, table));
	UnregisterSnapshot(verification.target);
	repl_visit_end(&verification.visit);
	return verdicts;
}

static Datum
return_verdicts(FunctionCallInfo fcinfo, List *verdicts)
{
	InitMaterializedSRF(fcinfo, 0);
	foreach_item (Verdict, verdict, verdicts)
		repl_return_row(fcinfo, (const char *[]){verdict->table,
												 psprintf(INT64_FORMAT, verdict->found.rows),
												 psprintf(INT64_FORMAT, verdict->found.missing),
												 psprintf(INT64_FORMAT, verdict->found.extra),
												 psprintf(INT64_FORMAT, verdict->found.different)});
	PG_RETURN_VOID();
}

Datum
repl_verify(PG_FUNCTION_ARGS)
{
	Flow *flow = repl_argument_flow(fcinfo);
	int id = PG_ARGISNULL(1) ? 0 : repl_argument_table(fcinfo, flow)->id;

	return return_verdicts(fcinfo, repl_verify_tables(flow, id, 0));
}

Datum
repl_repair(PG_FUNCTION_ARGS)
{
	Flow *flow = repl_argument_flow(fcinfo);
	FlowTable *named = PG_ARGISNULL(1) ? NULL : repl_argument_table(fcinfo, flow);
	List *verdicts = NIL;

	if (named != NULL && named->is_paused)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("table %s is paused", named->label), errhint("Call resume_table first."));
	await_request(flow, (SyncRequest){.repair = named != NULL ? named->id : REPAIR_ALL});

	List *tables = comparable_tables(flow, named != NULL ? named->id : 0);

	foreach_item (FlowTable, table, tables)
		verdicts = lappend(verdicts, make_verdict(table, repl_table_differences(table->id)));
	return return_verdicts(fcinfo, verdicts);
}

static int64
sum_over_tables(const Flow *flow, int64 (*count)(int table))
{
	List *tables = repl_tables_read(flow, 0);
	int64 sum = 0;

	foreach_item (FlowTable, table, tables)
		sum += count(table->id);
	return sum;
}

Datum
repl_retry_rejects(PG_FUNCTION_ARGS)
{
	Flow *flow = repl_argument_flow(fcinfo);

	await_request(flow, (SyncRequest){.repair = REPAIR_REJECTS});
	PG_RETURN_INT64(sum_over_tables(flow, repl_rejects_count));
}

Datum
repl_discard_rejects(PG_FUNCTION_ARGS)
{
	Flow *flow = repl_argument_flow(fcinfo);
	int64 count = sum_over_tables(flow, repl_rejects_clear);

	if (count > 0)
		repl_event(flow, NULL, "discarded",
				   psprintf(INT64_FORMAT " rejected rows were discarded", count));
	PG_RETURN_INT64(count);
}
