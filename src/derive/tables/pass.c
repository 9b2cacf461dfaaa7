/*
 * pass.c
 *	  Runs the statements of a pass over the rows of earlier ones, and weighs what they cost.
 *
 * A plan depends on how many rows have changed.  Those for a few rows are kept, for some seconds:
 * a table can outgrow a plan long before it is next analyzed.
 */
#include "postgres.h"

#include "access/xact.h"
#include "executor/tstoreReceiver.h"
#include "miscadmin.h"
#include "utils/guc.h"
#include "utils/plancache.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "derive/tables/derivation.h"

#define FEW_ROWS 32
#define PLAN_LIFE_MS 5000
#define MAX_KEPT_PLANS 256

/* In the planner's units: work that is not worth weighing, and the work for one row. */
#define SMALL_COST 500.0
#define CHANGED_ROW_COST 0.015
#define COMPARED_ROW_COST 0.2
/* The planner prices each lookup as a read from disk, but changes meet pages that are in use. */
#define LOOKUP_DISCOUNT 0.25

typedef struct KeptPlan
{
	SPIPlanPtr plan;
	char sql[FLEXIBLE_ARRAY_MEMBER];
} KeptPlan;

void
repl_plans_forget(Derivation *derivation)
{
	foreach_item (KeptPlan, kept, derivation->plans)
		SPI_freeplan(kept->plan);
	list_free_deep(derivation->plans);
	derivation->plans = NIL;
}

Pass *
repl_pass_begin(Derivation *derivation)
{
	TimestampTz now = GetCurrentTimestamp();

	if (TimestampDifferenceExceeds(derivation->planned_since, now, PLAN_LIFE_MS) ||
		list_length(derivation->plans) > MAX_KEPT_PLANS)
		repl_plans_forget(derivation);
	if (derivation->plans == NIL)
		derivation->planned_since = now;
	SPI_connect();

	Pass *pass = palloc0(sizeof(Pass));

	pass->derivation = derivation;
	pass->tree = derivation->tree;
	pass->changes = palloc0(list_length(derivation->table.inputs) * sizeof(Rows *));
	return pass;
}

static bool
has_few_rows(const Pass *pass)
{
	foreach_item (Rows, rows, pass->rows)
		if (repl_rows_count(rows) > FEW_ROWS)
			return false;
	return true;
}

void
repl_pass_end(Pass *pass)
{
	if (!has_few_rows(pass))
		repl_plans_forget(pass->derivation);
	foreach_item (Rows, rows, pass->rows)
		tuplestore_end(rows->store);
	SPI_finish();
}

Rows *
repl_pass_add_rows(Pass *pass, char *name, TupleDesc descriptor)
{
	Rows *rows = palloc(sizeof(Rows));

	*rows = (Rows){name, descriptor, tuplestore_begin_heap(false, false, work_mem)};
	pass->rows = lappend(pass->rows, rows);
	return rows;
}

/* Anew for each statement, so that the planner is told the present number of rows. */
static void
offer_rows(const Pass *pass, const char *sql)
{
	foreach_item (Rows, rows, pass->rows)
	{
		if (strstr(sql, rows->name) == NULL)
			continue;

		EphemeralNamedRelation relation = palloc(sizeof(EphemeralNamedRelationData));

		*relation =
			(EphemeralNamedRelationData){{rows->name, InvalidOid, rows->descriptor,
										  ENR_NAMED_TUPLESTORE, (double) repl_rows_count(rows)},
										 rows->store};
		SPI_unregister_relation(rows->name);
		SPI_register_relation(relation);
	}
}

static SPIPlanPtr
prepare(Tree *tree, const char *sql)
{
	SPIPlanPtr plan =
		SPI_prepare_params(sql, repl_tree_parser_setup, tree, CURSOR_OPT_GENERIC_PLAN);

	if (plan == NULL)
		elog(ERROR, "could not prepare \"%s\": %s", sql, SPI_result_code_string(SPI_result));
	return plan;
}

static SPIPlanPtr
plan_for(Pass *pass, const char *sql)
{
	Derivation *derivation = pass->derivation;

	offer_rows(pass, sql);
	if (!has_few_rows(pass))
		return prepare(pass->tree, sql);
	foreach_item (KeptPlan, kept, derivation->plans)
		if (strcmp(kept->sql, sql) == 0)
			return kept->plan;

	SPIPlanPtr plan = prepare(pass->tree, sql);
	MemoryContext caller = MemoryContextSwitchTo(derivation->context);
	KeptPlan *kept = palloc(sizeof(KeptPlan) + strlen(sql) + 1);

	kept->plan = plan;
	memcpy(kept->sql, sql, strlen(sql) + 1);
	SPI_keepplan(plan);
	derivation->plans = lappend(derivation->plans, kept);
	MemoryContextSwitchTo(caller);
	return plan;
}

static TupleDesc
result_of(SPIPlanPtr plan)
{
	return CreateTupleDescCopy(
		((CachedPlanSource *) linitial(SPI_plan_get_plan_sources(plan)))->resultDesc);
}

TupleDesc
repl_tree_describe(Tree *tree, const char *sql)
{
	MemoryContext caller = CurrentMemoryContext;

	SPI_connect();

	SPIPlanPtr plan = prepare(tree, sql);

	MemoryContextSwitchTo(caller);

	TupleDesc descriptor = result_of(plan);

	SPI_finish();
	return descriptor;
}

static double
cost_of(SPIPlanPtr plan, double discount, double result_row_cost)
{
	bool is_kept = ((CachedPlanSource *) linitial(SPI_plan_get_plan_sources(plan)))->is_saved;
	CachedPlan *cached = SPI_plan_get_cached_plan(plan);
	const Plan *top = linitial_node(PlannedStmt, cached->stmt_list)->planTree;
	double cost = top->total_cost * discount + top->plan_rows * result_row_cost;

	ReleaseCachedPlan(cached, is_kept ? CurrentResourceOwner : NULL);
	return cost;
}

/* Each row is compared with the one that is stored. */
static double
cost_of_recomputing(Pass *pass)
{
	double cost =
		cost_of(plan_for(pass, repl_result_sql(pass->derivation)), 1, 2 * COMPARED_ROW_COST);

	foreach_item (Operator, group, pass->tree->groups)
		cost += cost_of(plan_for(pass, repl_group_state_sql(pass->tree, group)), 1,
						2 * COMPARED_ROW_COST);
	return cost;
}

static double
cost_of_changes(const Pass *pass)
{
	double cost = 0;

	for (int i = 0; i < list_length(pass->tree->inputs); i++)
		if (pass->changes[i] != NULL)
			cost += (double) repl_rows_count(pass->changes[i]) * CHANGED_ROW_COST;
	return cost;
}

static bool
can_afford(Pass *pass, SPIPlanPtr plan)
{
	if (pass->spent == 0)
		pass->spent = cost_of_changes(pass);
	pass->spent += cost_of(plan, LOOKUP_DISCOUNT, COMPARED_ROW_COST);
	if (pass->spent < SMALL_COST)
		return true;
	if (pass->budget == 0)
		pass->budget = cost_of_recomputing(pass);
	return pass->spent <= pass->budget;
}

/* Until it is analyzed, the planner does not know that a hash tells rows apart. */
static int
begin_step(StepKind kind)
{
	int level = NewGUCNestLevel();

	if (kind == STEP_LOOKUP)
	{
		repl_setting_override("enable_seqscan", "off");
		repl_setting_override("enable_bitmapscan", "off");
	}
	CommandCounterIncrement();
	UpdateActiveSnapshotCommandId();
	return level;
}

static void
check_result(int result, const char *sql)
{
	if (result < 0)
		elog(ERROR, "could not run \"%s\": %s", sql, SPI_result_code_string(result));
}

static Rows *
fetch(Pass *pass, SPIPlanPtr plan, char *name, const char *sql)
{
	Rows *rows = repl_pass_add_rows(pass, name, result_of(plan));
	DestReceiver *receiver = CreateDestReceiver(DestTuplestore);

	SetTuplestoreDestReceiverParams(receiver, rows->store, CurrentMemoryContext, false, NULL, NULL);
	check_result(
		SPI_execute_plan_extended(plan, &(SPIExecuteOptions){.read_only = true, .dest = receiver}),
		sql);
	return rows;
}

Rows *
repl_pass_select(Pass *pass, StepKind kind, char *name, const char *sql)
{
	if (pass->must_recompute)
		return NULL;

	int level = begin_step(kind);
	SPIPlanPtr plan = plan_for(pass, sql);

	pass->must_recompute = kind == STEP_DELTA && !can_afford(pass, plan);

	Rows *rows = pass->must_recompute ? NULL : fetch(pass, plan, name, sql);

	AtEOXact_GUC(false, level);
	return rows;
}

int64
repl_pass_write(Pass *pass, const char *sql)
{
	int level = begin_step(STEP_LOOKUP);

	check_result(SPI_execute_snapshot(plan_for(pass, sql), NULL, NULL, GetActiveSnapshot(),
									  InvalidSnapshot, false, true, 0),
				 sql);
	AtEOXact_GUC(false, level);
	return (int64) SPI_processed;
}
