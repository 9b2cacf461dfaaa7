/*
 * wrapper.c
 *	  What the planner and the executor call.
 *
 * Conditions are checked here and never sent: a service may compare text and times differently.
 */
#include "postgres.h"

#include "access/reloptions.h"
#include "access/sysattr.h"
#include "executor/executor.h"
#include "foreign/fdwapi.h"
#include "miscadmin.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/planmain.h"
#include "optimizer/restrictinfo.h"
#include "utils/builtins.h"

#include "compat.h"
#include "source/http/entry.h"
#include "source/http/reader.h"

PG_MODULE_MAGIC;

/* Guesses that make the planner read a table once, rather than again for each row of another. */
#define GUESSED_ROWS 1000
#define REQUEST_COST 10000.0
#define ROW_COST 0.1

typedef struct HttpScan
{
	HttpTable *table;
	MemoryContext context; /* the reader's */
	Reader *reader;		   /* NULL until the first row is asked for */
} HttpScan;

static void
estimate_size(PlannerInfo *root, RelOptInfo *relation, Oid table)
{
	relation->tuples = GUESSED_ROWS;
	relation->rows =
		clamp_row_est(GUESSED_ROWS * clauselist_selectivity(root, relation->baserestrictinfo, 0,
															JOIN_INNER, NULL));
}

static void
add_scan_path(PlannerInfo *root, RelOptInfo *relation, Oid table)
{
	add_path(relation,
			 (Path *) create_foreignscan_path(root, relation, NULL, relation->rows, 0, REQUEST_COST,
											  REQUEST_COST + GUESSED_ROWS * ROW_COST, NIL,
											  relation->lateral_relids, NULL, NIL, NIL));
}

/* The numbers of the attributes that the query uses; 0 stands for all. */
static List *
used_attributes(RelOptInfo *relation, List *conditions)
{
	Bitmapset *used = NULL;
	List *numbers = NIL;

	pull_varattnos((Node *) relation->reltarget->exprs, relation->relid, &used);
	pull_varattnos((Node *) conditions, relation->relid, &used);
	for (int member = -1; (member = bms_next_member(used, member)) >= 0;)
		numbers = lappend_int(numbers, member + FirstLowInvalidHeapAttributeNumber);
	return numbers;
}

static ForeignScan *
make_plan(PlannerInfo *root, RelOptInfo *relation, Oid table, ForeignPath *path, List *targets,
		  List *clauses, Plan *outer)
{
	List *conditions = extract_actual_clauses(clauses, false);

	return make_foreignscan(targets, conditions, relation->relid, NIL,
							used_attributes(relation, conditions), NIL, NIL, outer);
}

/* Under a view, that is the view's owner. */
static Oid
scanning_user(ForeignScanState *node)
{
	ForeignScan *plan = (ForeignScan *) node->ss.ps.plan;
	Oid user = repl_foreign_scan_user(plan, node->ss.ps.state);

	return OidIsValid(user) ? user : GetUserId();
}

static void
begin_scan(ForeignScanState *node, int flags)
{
	List *used = ((ForeignScan *) node->ss.ps.plan)->fdw_private;
	HttpScan *scan = palloc0(sizeof(HttpScan));

	scan->table = repl_http_table(node->ss.ss_currentRelation, scanning_user(node));
	scan->context = repl_context_create(CurrentMemoryContext, "replication_http scan");
	foreach_item (HttpColumn, column, scan->table->columns)
		column->wanted = list_member_int(used, 0) || list_member_int(used, column->index + 1);
	node->fdw_state = scan;
}

static TupleTableSlot *
next_tuple(ForeignScanState *node)
{
	HttpScan *scan = node->fdw_state;
	TupleTableSlot *slot = ExecClearTuple(node->ss.ss_ScanTupleSlot);

	if (scan->reader == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(scan->context);

		scan->reader = repl_reader_open(scan->table);
		MemoryContextSwitchTo(caller);
	}
	const AdapterRow *row = repl_reader_next(scan->reader);

	if (row == NULL)
		return slot;
	memcpy(slot->tts_values, row->values, scan->table->attribute_count * sizeof(Datum));
	memcpy(slot->tts_isnull, row->nulls, scan->table->attribute_count * sizeof(bool));
	return ExecStoreVirtualTuple(slot);
}

static void
drop_reader(ForeignScanState *node)
{
	HttpScan *scan = node->fdw_state;

	MemoryContextReset(scan->context);
	scan->reader = NULL;
}

/* A service has no schemas, so any name will do. */
static List *
import_schema(ImportForeignSchemaStmt *import, Oid server_id)
{
	HttpServer *server = repl_http_server(server_id, GetUserId());

	repl_http_check_options(import->options, InvalidOid);
	if (!server->is_feed)
		return repl_odata_import(server, import);
	return list_make1(psprintf("CREATE FOREIGN TABLE items (%s) SERVER %s", repl_feed_columns,
							   quote_identifier(server->name)));
}

Datum
repl_http_routine(PG_FUNCTION_ARGS)
{
	FdwRoutine *routine = makeNode(FdwRoutine);

	routine->GetForeignRelSize = estimate_size;
	routine->GetForeignPaths = add_scan_path;
	routine->GetForeignPlan = make_plan;
	routine->BeginForeignScan = begin_scan;
	routine->IterateForeignScan = next_tuple;
	routine->ReScanForeignScan = drop_reader;
	routine->EndForeignScan = drop_reader;
	routine->ImportForeignSchema = import_schema;
	PG_RETURN_POINTER(routine);
}

Datum
repl_http_validate(PG_FUNCTION_ARGS)
{
	repl_http_check_options(untransformRelOptions(PG_GETARG_DATUM(0)), PG_GETARG_OID(1));
	PG_RETURN_VOID();
}
