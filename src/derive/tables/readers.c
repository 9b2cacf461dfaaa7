/*
 * readers.c
 *	  Shows a transaction its own changes, by settling a derived table just before it is read.
 *
 * The statement has its snapshot by then, and is given a newer one that sees what was written.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "derive/tables/derivation.h"

static ExecutorStart_hook_type next_start;
static ExecutorRun_hook_type next_run;

bool
repl_reader_prepare(Oid relation, Snapshot snapshot)
{
	int id = repl_guarded_id(relation);

	return id != 0 && snapshot->curcid < repl_settle_to_read(id);
}

/* Nothing can be written once parallel work has begun, and a function may then read any table. */
static bool
may_read_in_parallel(const PlannedStmt *plan)
{
	return plan->parallelModeNeeded && plan->invalItems != NIL && repl_backlog_first() != 0;
}

static bool
prepare_tables(const QueryDesc *query)
{
	bool is_outdated = may_read_in_parallel(query->plannedstmt);

	if (is_outdated)
		repl_settle_all();
	foreach_item (RangeTblEntry, entry, query->plannedstmt->rtable)
		if (entry->rtekind == RTE_RELATION)
			is_outdated |= repl_reader_prepare(entry->relid, query->snapshot);
	return is_outdated;
}

static void
start_executor(QueryDesc *query, int flags)
{
	bool renews = repl_settle_concerns_readers() && (flags & EXEC_FLAG_EXPLAIN_ONLY) == 0 &&
				  query->snapshot != NULL && !IsInParallelMode() && prepare_tables(query);

	if (renews)
	{
		PushCopiedSnapshot(GetTransactionSnapshot());
		UnregisterSnapshot(query->snapshot);
		query->snapshot = RegisterSnapshot(GetActiveSnapshot());
	}
	(next_start != NULL ? next_start : standard_ExecutorStart)(query, flags);
	if (renews)
		PopActiveSnapshot();
}

/* Stable functions and parallel workers take the active snapshot for the statement's. */
static void
run_executor(REPL_RUN_PARAMETERS)
{
	bool is_renewed = repl_settle_concerns_readers() && query->snapshot != NULL &&
					  ActiveSnapshotSet() && GetActiveSnapshot() != query->snapshot;

	if (is_renewed)
		PushActiveSnapshot(query->snapshot);
	(next_run != NULL ? next_run : standard_ExecutorRun)(REPL_RUN_ARGUMENTS);
	if (is_renewed)
		PopActiveSnapshot();
}

void
repl_readers_init(void)
{
	next_start = ExecutorStart_hook;
	ExecutorStart_hook = start_executor;
	next_run = ExecutorRun_hook;
	ExecutorRun_hook = run_executor;
}
