/*
 * readers.c
 *	  Shows a transaction its own changes, by settling a derived table just before it is read.
 *
 * The statement has its snapshot by then, and is given a newer one that sees what was written.
 * Changes that its snapshot does not show, such as its own, are left for later.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "derive/tables/derivation.h"

static ExecutorStart_hook_type next_start;
static ExecutorRun_hook_type next_run;

CommandId
repl_reader_prepare(Oid relation, CommandId reader)
{
	int id = repl_guarded_id(relation);

	if (id == 0 || repl_settle_is_running())
		return reader;

	CommandId command = repl_settle_concerns_readers() ? repl_settle_to_read(id, reader) : reader;

	repl_refuse_if_suspended(id, relation);
	return command;
}

void
repl_reader_push_snapshot(CommandId command)
{
	PushCopiedSnapshot(GetTransactionSnapshot());
	GetActiveSnapshot()->curcid = command;
}

/* Nothing can be written once parallel work has begun, and a function may then read any table. */
static bool
may_read_in_parallel(const PlannedStmt *plan)
{
	return plan->parallelModeNeeded && plan->invalItems != NIL && repl_backlog_first() != 0 &&
		   !repl_settle_is_running();
}

/* Returns the command that the statement is to read as. */
static CommandId
prepare_tables(const QueryDesc *query)
{
	CommandId reader = query->snapshot->curcid;

	if (may_read_in_parallel(query->plannedstmt))
	{
		repl_settle_all();
		reader = GetCurrentCommandId(false);
	}

	CommandId command = reader;

	foreach_item (RangeTblEntry, entry, query->plannedstmt->rtable)
	{
		if (entry->rtekind != RTE_RELATION || entry->relkind != RELKIND_RELATION)
			continue;

		CommandId needed = repl_reader_prepare(entry->relid, reader);

		command = Max(command, needed);
	}
	return command;
}

static void
start_executor(QueryDesc *query, int flags)
{
	bool reads =
		(flags & EXEC_FLAG_EXPLAIN_ONLY) == 0 && query->snapshot != NULL && !IsInParallelMode();
	CommandId command = reads ? prepare_tables(query) : FirstCommandId;
	bool renews = reads && command != query->snapshot->curcid;

	if (renews)
	{
		repl_reader_push_snapshot(command);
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
