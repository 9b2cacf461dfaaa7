/*
 * writer.c
 *	  Opens and closes a writer, and frames its work: role, snapshot, triggers, error context.
 *
 * Each call leaves none of these in force, so several writers may be open at once.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "target/table/writer.h"

/* Rows are best inserted while they are in the processor's cache; index entries in long runs. */
#define WAITING_BYTES_PER_LEAF ((Size) 256 * 1024)
#define MAX_WAITING_BYTES ((Size) 8 * 1024 * 1024)
#define MAX_ENTRY_BYTES ((Size) 32 * 1024 * 1024)
#define WAL_BYTES_PER_WAKING ((uint64) 2 * 1024 * 1024)

/* Printing a key reads catalogs, which is unsafe under a buffer lock or after a system fault. */
static bool
may_describe_key(void)
{
	return InterruptHoldoffCount == 0 && CritSectionCount == 0 &&
		   (repl_error_is_about_data(geterrcode()) ||
			geterrcode() == ERRCODE_T_R_SERIALIZATION_FAILURE);
}

static void
describe_work(void *arg)
{
	Writer *writer = arg;
	const Target *target = writer->target;
	const Row *row = writer->current;

	if (row == NULL || !may_describe_key())
	{
		errcontext("writing to table \"%s.%s\"", target->schema, target->name);
		return;
	}

	/* An error in an output function would bring us here again. */
	writer->current = NULL;
	char *key = repl_row_describe_key(writer->layout, row);

	writer->current = row;
	errcontext("writing row %s to table \"%s.%s\"", key, target->schema, target->name);
}

/* A private copy, since the transaction's own snapshot moves on with each command. */
static Snapshot
take_snapshot(void)
{
	CommandCounterIncrement();
	PushCopiedSnapshot(GetTransactionSnapshot());
	Snapshot snapshot = RegisterSnapshot(GetActiveSnapshot());

	PopActiveSnapshot();
	return snapshot;
}

Writer *
repl_writer_open(const Target *target, WriteOptions options)
{
	EState *estate = CreateExecutorState();
	MemoryContext context = estate->es_query_cxt;
	Writer *writer = MemoryContextAllocZero(context, sizeof(Writer));

	writer->target = target;
	writer->layout = target->layout;
	writer->options = options;
	writer->estate = estate;
	writer->work = AllocSetContextCreate(context, "replication batch", ALLOCSET_DEFAULT_SIZES);
	writer->entries.context =
		AllocSetContextCreate(context, "replication index entries", ALLOCSET_DEFAULT_SIZES);
	writer->root = repl_part_open(writer, target->relation, NULL);
	writer->opening = take_snapshot();
	return writer;
}

static void
begin_command(Writer *writer)
{
	CommandCounterIncrement();
	PushCopiedSnapshot(writer->opening);
	UpdateActiveSnapshotCommandId();
	writer->estate->es_snapshot = GetActiveSnapshot();
	writer->estate->es_output_cid = GetCurrentCommandId(true);
}

static void
flush(Writer *writer)
{
	repl_store_flush(writer);
	repl_indexes_flush(writer);
	writer->flush_due = false;
}

void
repl_writer_next_command(Writer *writer)
{
	flush(writer);
	PopActiveSnapshot();
	begin_command(writer);
}

void
repl_writer_enter(Writer *writer)
{
	writer->caller = MemoryContextSwitchTo(writer->work);
	writer->error_context = (ErrorContextCallback){error_context_stack, describe_work, writer};
	error_context_stack = &writer->error_context;
	writer->scope = repl_role_enter(writer->root->relation->rd_rel->relowner);
	begin_command(writer);
	AfterTriggerBeginQuery();
}

void
repl_writer_leave(Writer *writer)
{
	flush(writer);
	AfterTriggerEndQuery(writer->estate);
	PopActiveSnapshot();
	CommandCounterIncrement();
	repl_role_leave(writer->scope);
	error_context_stack = writer->error_context.previous;
	MemoryContextSwitchTo(writer->caller);
	MemoryContextReset(writer->work);
}

/*
 * The WAL writer wakes only five times a second, by when we would have filled the WAL's buffers,
 * and written and flushed them ourselves.
 */
static inline void
hand_over_wal(void)
{
	static XLogRecPtr handed_over;

	if (XactLastRecEnd < handed_over + WAL_BYTES_PER_WAKING)
		return;
	handed_over = XactLastRecEnd;
	XLogSetAsyncXactLSN(handed_over);
}

void
repl_writer_begin_row(Writer *writer, const Row *row)
{
	CHECK_FOR_INTERRUPTS();
	hand_over_wal();
	writer->current = row;
	MemoryContextSwitchTo(GetPerTupleMemoryContext(writer->estate));
}

void
repl_writer_end_row(Writer *writer)
{
	Size room = WAITING_BYTES_PER_LEAF * list_length(writer->waiting_leaves);

	writer->current = NULL;
	MemoryContextSwitchTo(writer->work);
	ResetPerTupleExprContext(writer->estate);
	if (writer->flush_due || writer->entry_bytes > MAX_ENTRY_BYTES)
		flush(writer);
	else if (writer->waiting_bytes > Min(room, MAX_WAITING_BYTES))
		repl_store_flush(writer);
}

static void
release(Writer *writer)
{
	if (writer->bulk != NULL)
		FreeBulkInsertState(writer->bulk);
	ExecResetTupleTable(writer->estate->es_tupleTable, false);
	ExecCloseResultRelations(writer->estate);
	foreach_item (Part, part, writer->parts)
	{
		if (writer->bulk != NULL && repl_part_is_leaf(part))
			table_finish_bulk_insert(part->relation, 0);
		table_close(part->relation, NoLock);
	}
	UnregisterSnapshot(writer->opening);
	FreeExecutorState(writer->estate);
}

WriteReport
repl_writer_close(Writer *writer)
{
	repl_load_flush(writer);
	repl_additions_write(writer);
	foreach_item (Part, part, writer->parts)
		repl_watchers_end(part->watchers);

	WriteReport report = writer->report;

	if (report.first_key != NULL)
		report.first_key = pstrdup(report.first_key);
	release(writer);
	return report;
}

const WriteMethods repl_table_writing = {repl_writer_open, repl_writer_apply, repl_writer_load,
										 repl_writer_close, repl_target_delete_all};
