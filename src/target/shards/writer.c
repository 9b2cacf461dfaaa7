/*
 * writer.c
 *	  Writes to a foreign target many rows at a time, and so that a repeat does no harm.
 *
 * An update stays one where it can, since the other server may have more columns than we know, or
 * keys that cascade.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "utils/rel.h"
#include "utils/timestamp.h"

#include "support/support.h"
#include "target/shards/statements.h"
#include "target/table/access.h"
#include "target/table/ddl/ddl.h"

#define ROWS_PER_STATEMENT 1000
/* The other server goes through an update's keys one by one, for each value. */
#define ROWS_PER_UPDATE 100
#define QUICK_STATEMENT_MS 250

/* The statement's text would be all that its own context shows. */
static void
describe_work(void *arg)
{
	const Slice *slice = arg;
	const Target *target = slice->writer->target;

	errcontext("writing %d rows to table \"%s.%s\"", list_length(slice->rows), target->schema,
			   target->name);
}

static void
write_slice(const Slice *slice, void (*write)(const Slice *, bool *), bool *done)
{
	ErrorContextCallback frame = {error_context_stack, describe_work, (void *) slice};
	RoleScope scope = repl_role_enter(slice->writer->owner);

	error_context_stack = &frame;
	SPI_connect();
	write(slice, done);
	SPI_finish();
	CommandCounterIncrement();
	error_context_stack = frame.previous;
	repl_role_leave(scope);
}

/*
 * The other server plans a wrapper's batch anew for each statement, so inserts grow while they are
 * quick.  They start small, since each row may take a round trip.
 */
static int
next_insert_size(ForeignWriter *writer, int count, TimestampTz began)
{
	if (count == writer->rows_per_insert && !repl_time_has_passed(began, QUICK_STATEMENT_MS))
		writer->rows_per_insert *= 2;
	return writer->rows_per_insert;
}

/* Returns, per row, what "write" has marked. */
static bool *
write_rows(ForeignWriter *writer, List *rows, int most, void (*write)(const Slice *, bool *))
{
	bool *done = palloc0(list_length(rows));
	Slice slice = {writer, NIL};
	Size bytes = 0;

	foreach_item (Row, row, rows)
	{
		slice.rows = lappend(slice.rows, row);
		bytes += repl_row_size(writer->layout, row);
		if (list_length(slice.rows) < most && bytes < BYTES_PER_STATEMENT &&
			row_index + 1 < list_length(rows))
			continue;

		TimestampTz began = GetCurrentTimestamp();

		write_slice(&slice, write, done + row_index + 1 - list_length(slice.rows));
		if (write == repl_slice_insert)
			most = next_insert_size(writer, list_length(slice.rows), began);
		slice.rows = list_truncate(slice.rows, 0);
		bytes = 0;
	}
	return done;
}

static Writer *
open_writer(const Target *target, WriteOptions options)
{
	ForeignWriter *writer = palloc0(sizeof(ForeignWriter));
	Relation relation = repl_access_open(target, RowExclusiveLock);
	bool *chooses_partition = repl_foreign_partition_columns(target);

	writer->target = target;
	writer->layout = target->layout;
	writer->table = repl_ddl_table_name(target->relation);
	writer->rows_per_insert = ROWS_PER_STATEMENT;
	writer->owner = relation->rd_rel->relowner;
	writer->load_context = repl_context_create(CurrentMemoryContext, "replication foreign rows");
	repl_access_attributes(relation, target->layout);
	table_close(relation, NoLock);
	for (int i = 0; i < target->layout->ncolumns; i++)
	{
		bool is_key = repl_layout_is_key(target->layout, i);
		List **group = is_key || chooses_partition[i] ? &writer->place : &writer->rest;

		writer->all = lappend_int(writer->all, i);
		*group = lappend_int(*group, i);
		if (is_key)
			writer->key = lappend_int(writer->key, i);
	}
	return (Writer *) writer;
}

static void
update_rows(void *arg)
{
	ForeignWriter *writer = arg;
	bool *done = write_rows(writer, writer->updated, ROWS_PER_UPDATE, repl_slice_update);

	foreach_item (Row, row, writer->updated)
		if (!done[row_index])
			writer->replaced = lappend(writer->replaced, row);
}

static void
apply(Writer *self, const Batch *batch)
{
	ForeignWriter *writer = (ForeignWriter *) self;
	List *deleted = NIL;

	writer->updated = writer->replaced = NIL;
	for (int i = 0; i < batch->count; i++)
	{
		const Change *change = &batch->changes[i];

		if (change->kind == CHANGE_UPDATE &&
			repl_row_same_key(writer->layout, change->old_row, change->new_row))
		{
			writer->updated = lappend(writer->updated, change->new_row);
			continue;
		}
		if (change->old_row != NULL)
			deleted = lappend(deleted, change->old_row);
		if (change->new_row != NULL)
			writer->replaced = lappend(writer->replaced, change->new_row);
	}
	write_rows(writer, deleted, ROWS_PER_STATEMENT,
			   batch->whole_old_rows ? repl_slice_delete_in_place : repl_slice_delete);

	/* Rows that trade a unique value cannot be updated one after the other. */
	ErrorData *error = writer->updated == NIL ? NULL : repl_attempt(update_rows, writer);

	if (error != NULL && error->sqlerrcode != ERRCODE_UNIQUE_VIOLATION)
		ReThrowError(error);
	if (error != NULL)
		writer->replaced = list_concat(writer->replaced, writer->updated);
	write_rows(writer, writer->replaced, ROWS_PER_STATEMENT, repl_slice_delete);
	write_rows(writer, writer->replaced, writer->rows_per_insert, repl_slice_insert);
}

static void
flush_load(ForeignWriter *writer)
{
	MemoryContext caller = MemoryContextSwitchTo(writer->load_context);

	write_rows(writer, writer->loaded, writer->rows_per_insert, repl_slice_insert);
	writer->loaded = NIL;
	MemoryContextSwitchTo(caller);
	MemoryContextReset(writer->load_context);
}

/* A load that is cut finds rows in the target, and is therefore reconciled. */
static void
load(Writer *self, const Row *row)
{
	ForeignWriter *writer = (ForeignWriter *) self;
	MemoryContext caller = MemoryContextSwitchTo(writer->load_context);

	writer->loaded = lappend(writer->loaded, repl_row_copy(writer->layout, row));
	MemoryContextSwitchTo(caller);
	if (MemoryContextMemAllocated(writer->load_context, false) > BYTES_PER_STATEMENT)
		flush_load(writer);
}

static WriteReport
close_writer(Writer *self)
{
	flush_load((ForeignWriter *) self);
	return (WriteReport){0};
}

static int64
delete_all(const Target *target)
{
	RoleScope scope = repl_role_enter(repl_target_owner(target));

	repl_foreign_watch(target);

	uint64 deleted = repl_sql_run("DELETE FROM %s", repl_ddl_own_rows(target));

	repl_foreign_unwatch(target);
	repl_role_leave(scope);
	return (int64) deleted;
}

const WriteMethods repl_foreign_writing = {open_writer, apply, load, close_writer, delete_all};
