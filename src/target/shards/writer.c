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

typedef void (*SliceWriter)(const Slice *slice, bool *done);

/* Rows that all get the same kind of statement. */
typedef struct Task
{
	ForeignWriter *writer;
	List *rows;
	int most; /* in one statement */
	SliceWriter write;
	bool *done; /* per row, what "write" has marked */
} Task;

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
write_slice(const Slice *slice, SliceWriter write, bool *done)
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

static void
write_slices(void *arg)
{
	Task *task = arg;
	ForeignWriter *writer = task->writer;
	Slice slice = {writer, NIL};
	Size bytes = 0;

	foreach_item (Row, row, task->rows)
	{
		slice.rows = lappend(slice.rows, row);
		bytes += repl_row_size(writer->layout, row);
		if (list_length(slice.rows) < task->most && bytes < BYTES_PER_STATEMENT &&
			row_index + 1 < list_length(task->rows))
			continue;

		TimestampTz began = GetCurrentTimestamp();

		write_slice(&slice, task->write, task->done + row_index + 1 - list_length(slice.rows));
		if (task->write == repl_slice_insert)
			task->most = next_insert_size(writer, list_length(slice.rows), began);
		slice.rows = list_truncate(slice.rows, 0);
		bytes = 0;
	}
}

/* The other server does not say which row it refused, so we halve them until one is left. */
static void
blame_row(Task task, ErrorData *error)
{
	List *suspects = task.rows;
	ErrorData *own = NULL;

	if (!repl_error_is_about_data(error->sqlerrcode))
		ReThrowError(error);
	while (suspects != NIL && (own == NULL || list_length(suspects) > 1))
	{
		int half = (list_length(suspects) + 1) / 2;

		task.rows = list_truncate(list_copy(suspects), half);
		own = repl_attempt(write_slices, &task);
		suspects = own != NULL ? task.rows : list_copy_tail(suspects, half);
	}
	if (own == NULL || own->sqlerrcode != error->sqlerrcode)
		ReThrowError(error);

	const Target *target = task.writer->target;
	char *key = repl_row_describe_key(task.writer->layout, linitial(suspects));

	ereport(ERROR, errcode(own->sqlerrcode), errmsg_internal("%s", own->message),
			own->detail != NULL ? errdetail_internal("%s", own->detail) : 0,
			errcontext("writing row %s to table \"%s.%s\"", key, target->schema, target->name));
}

static ErrorData *
attempt(Task *task)
{
	task->done = palloc0(list_length(task->rows));
	return task->rows == NIL ? NULL : repl_attempt(write_slices, task);
}

static void
write_rows(ForeignWriter *writer, List *rows, int most, SliceWriter write)
{
	Task task = {writer, rows, most, .write = write};
	ErrorData *error = attempt(&task);

	if (error != NULL)
		blame_row(task, error);
}

static Writer *
open_writer(const Target *target, WriteOptions options)
{
	ForeignWriter *writer = palloc0(sizeof(ForeignWriter));
	Relation relation = repl_access_open(target, RowExclusiveLock);
	bool *chooses_partition = repl_foreign_partition_columns(target);

	writer->target = target;
	writer->layout = target->layout;
	writer->repairs = options.repairs;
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

/* Returns the rows to replace instead: those not found, or all if some trade a unique value. */
static List *
update_rows(ForeignWriter *writer, List *rows)
{
	Task task = {writer, rows, ROWS_PER_UPDATE, .write = repl_slice_update};
	ErrorData *error = attempt(&task);
	List *left = NIL;

	if (error != NULL && error->sqlerrcode != ERRCODE_UNIQUE_VIOLATION)
		blame_row(task, error);
	foreach_item (Row, row, rows)
		if (error != NULL || !task.done[row_index])
			left = lappend(left, row);
	return left;
}

static void
apply(Writer *self, const Batch *batch)
{
	ForeignWriter *writer = (ForeignWriter *) self;
	List *deleted = NIL;
	List *updated = NIL;
	List *replaced = NIL; /* deleted by their keys, and inserted */

	for (int i = 0; i < batch->count; i++)
	{
		const Change *change = &batch->changes[i];

		if (change->kind == CHANGE_UPDATE && change->old_row->basis != BASIS_OF_STRAY &&
			repl_row_same_key(writer->layout, change->old_row, change->new_row))
		{
			updated = lappend(updated, change->new_row);
			continue;
		}
		if (change->old_row != NULL)
			deleted = lappend(deleted, change->old_row);
		if (change->new_row != NULL)
			replaced = lappend(replaced, change->new_row);
	}
	write_rows(writer, deleted, ROWS_PER_STATEMENT,
			   writer->repairs ? repl_slice_delete_in_place : repl_slice_delete);
	replaced = list_concat(replaced, update_rows(writer, updated));
	write_rows(writer, replaced, ROWS_PER_STATEMENT, repl_slice_delete);
	write_rows(writer, replaced, writer->rows_per_insert, repl_slice_insert);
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
	repl_foreign_check_shards((ForeignWriter *) self);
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
