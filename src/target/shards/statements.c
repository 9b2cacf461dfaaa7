/*
 * statements.c
 *	  Writes to a foreign target in SQL, many rows at a time, and so that a repeat does no harm.
 *
 * The statements are such as postgres_fdw sends on whole.  An update stays one where it can, since
 * the other server may have more columns than we know, or keys that cascade.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/timestamp.h"

#include "support/support.h"
#include "target/shards/shards.h"
#include "target/table/access.h"
#include "target/table/ddl/ddl.h"

#define ROWS_PER_STATEMENT 1000
/* The other server goes through an update's keys one by one, for each value. */
#define ROWS_PER_UPDATE 100
#define BYTES_PER_STATEMENT (4 * 1024 * 1024)
#define QUICK_STATEMENT_MS 250
#define ROWS_NAME "replication_rows"

typedef struct ForeignWriter
{
	const Target *target;
	const Layout *layout;
	char *table;
	Oid owner;
	List *all; /* of int: positions in the layout, like the next three */
	List *key;
	List *place; /* the key, and what chooses the partition */
	List *rest;
	int rows_per_insert;

	MemoryContext load_context;
	List *loaded; /* Rows that wait */
	List *updated;
	List *replaced; /* Rows that are deleted by their keys, and inserted */
} ForeignWriter;

/* The rows of one statement. */
typedef struct Slice
{
	const ForeignWriter *writer;
	List *rows;
} Slice;

static void
append_names(StringInfo sql, const Layout *layout, const List *columns)
{
	for (int i = 0; i < list_length(columns); i++)
		appendStringInfo(sql, "%s%s", i == 0 ? "(" : ", ",
						 quote_identifier(layout->columns[list_nth_int(columns, i)].name));
	appendStringInfoChar(sql, ')');
}

static int
parameter(const Slice *slice, int row, int column)
{
	return row * slice->writer->layout->ncolumns + column + 1;
}

static void
append_values(StringInfo sql, const Slice *slice, int row, const List *columns)
{
	for (int i = 0; i < list_length(columns); i++)
		appendStringInfo(sql, "%s$%d", i == 0 ? "(" : ", ",
						 parameter(slice, row, list_nth_int(columns, i)));
	appendStringInfoChar(sql, ')');
}

static void
append_rows(StringInfo sql, const Slice *slice, const List *columns)
{
	for (int row = 0; row < list_length(slice->rows); row++)
	{
		appendStringInfoString(sql, row == 0 ? "" : ", ");
		append_values(sql, slice, row, columns);
	}
}

static void
append_condition(StringInfo sql, const Slice *slice, const List *columns)
{
	appendStringInfoString(sql, " WHERE ");
	append_names(sql, slice->writer->layout, columns);
	appendStringInfoString(sql, " IN (");
	append_rows(sql, slice, columns);
	appendStringInfoChar(sql, ')');
}

/*
 * A cast to the column's length, which its values have already; or "".  Without it the assignment
 * would check a string's length, which postgres_fdw does not send: it would update row by row.
 */
static const char *
length_cast(const Slice *slice, int column, const char *suffix)
{
	const LayoutColumn *target = column < 0 ? NULL : &slice->writer->layout->columns[column];

	if (target == NULL || target->typmod < 0)
		return "";
	return psprintf("::%s%s",
					format_type_extended(target->type, target->typmod,
										 FORMAT_TYPE_TYPEMOD_GIVEN | FORMAT_TYPE_FORCE_QUALIFY),
					suffix);
}

/* Gives the value of that column in the slice's row of the same key; for -1, that row's number. */
static void
append_choice(StringInfo sql, const Slice *slice, int column)
{
	const char *cast = length_cast(slice, column, "");

	appendStringInfoString(sql, "CASE");
	for (int row = 0; row < list_length(slice->rows); row++)
	{
		appendStringInfoString(sql, " WHEN ");
		append_names(sql, slice->writer->layout, slice->writer->key);
		appendStringInfoString(sql, " = ");
		append_values(sql, slice, row, slice->writer->key);
		appendStringInfo(sql, " THEN %s%d%s", column < 0 ? "" : "$",
						 column < 0 ? row : parameter(slice, row, column), cast);
	}
	appendStringInfo(sql, " ELSE NULL%s END", cast);
}

static Oid
array_type(const Slice *slice, int column)
{
	return get_array_type(slice->writer->layout->columns[column].type);
}

/* As append_choice(), but with arrays where it can, which take a fraction of the time to plan. */
static void
append_new_value(StringInfo sql, const Slice *slice, int column)
{
	const List *key = slice->writer->key;
	int arrays = list_length(slice->rows);

	if (list_length(key) > 1 || !OidIsValid(array_type(slice, linitial_int(key))) ||
		!OidIsValid(array_type(slice, column)))
		append_choice(sql, slice, column);
	else
		appendStringInfo(sql, "($%d%s)[pg_catalog.array_position($%d, %s)]",
						 parameter(slice, arrays, column), length_cast(slice, column, "[]"),
						 parameter(slice, arrays, linitial_int(key)),
						 quote_identifier(slice->writer->layout->columns[linitial_int(key)].name));
}

static ParamExternData
column_as_array(const Slice *slice, int column)
{
	const LayoutColumn *element = &slice->writer->layout->columns[column];
	ArrayBuildState *array = initArrayResult(element->type, CurrentMemoryContext, false);

	foreach_item (Row, row, slice->rows)
		accumArrayResult(array, row->values[column], row->nulls[column], element->type,
						 CurrentMemoryContext);
	return (ParamExternData){makeArrayResult(array, CurrentMemoryContext), false, PARAM_FLAG_CONST,
							 array_type(slice, column)};
}

/* Each value, row by row; and then perhaps each column as an array, if its type has one. */
static ParamListInfo
parameters_of(const Slice *slice, bool with_arrays)
{
	const Layout *layout = slice->writer->layout;
	int count = list_length(slice->rows);
	ParamListInfo parameters = makeParamList((count + with_arrays) * layout->ncolumns);

	foreach_item (Row, row, slice->rows)
		for (int i = 0; i < layout->ncolumns; i++)
			parameters->params[parameter(slice, row_index, i) - 1] = (ParamExternData){
				row->values[i], row->nulls[i], PARAM_FLAG_CONST, layout->columns[i].type};
	for (int i = 0; with_arrays && i < layout->ncolumns; i++)
		parameters->params[parameter(slice, count, i) - 1] =
			OidIsValid(array_type(slice, i)) ? column_as_array(slice, i) : (ParamExternData){0};
	return parameters;
}

/* Leaves the result with SPI. */
static void
execute(const Slice *slice, const char *sql, ParamListInfo parameters)
{
	repl_foreign_watch(slice->writer->target);

	int result = SPI_execute_extended(sql, &(SPIExecuteOptions){.params = parameters});

	repl_foreign_unwatch(slice->writer->target);
	if (result < 0)
		elog(ERROR, "could not write to a foreign target: %s", SPI_result_code_string(result));
}

static StringInfo
begin_statement(const char *verb, const Slice *slice)
{
	StringInfo sql = makeStringInfo();

	appendStringInfo(sql, "%s %s ", verb, slice->writer->table);
	return sql;
}

static void
delete_slice(const Slice *slice, bool *done)
{
	StringInfo sql = begin_statement("DELETE FROM", slice);

	append_condition(sql, slice, slice->writer->key);
	execute(slice, sql->data, parameters_of(slice, false));
}

/* Lets statements read them as ROWS_NAME. */
static Tuplestorestate *
offer_rows(const Slice *slice)
{
	const Layout *layout = slice->writer->layout;
	TupleDesc descriptor = CreateTemplateTupleDesc(layout->ncolumns);
	Tuplestorestate *store = tuplestore_begin_heap(false, false, 4 * BYTES_PER_STATEMENT / 1024);
	EphemeralNamedRelation relation = palloc(sizeof(EphemeralNamedRelationData));

	for (int i = 0; i < layout->ncolumns; i++)
		TupleDescInitEntry(descriptor, (AttrNumber) (i + 1), layout->columns[i].name,
						   layout->columns[i].type, -1, 0);
	foreach_item (Row, row, slice->rows)
		tuplestore_putvalues(store, descriptor, row->values, row->nulls);
	*relation = (EphemeralNamedRelationData){
		{ROWS_NAME, InvalidOid, descriptor, ENR_NAMED_TUPLESTORE, list_length(slice->rows)}, store};
	SPI_register_relation(relation);
	return store;
}

static void
insert_slice(const Slice *slice, bool *done)
{
	StringInfo sql = begin_statement("INSERT INTO", slice);
	Tuplestorestate *store = offer_rows(slice);

	append_names(sql, slice->writer->layout, slice->writer->all);
	appendStringInfoString(sql, " OVERRIDING SYSTEM VALUE TABLE " ROWS_NAME);
	execute(slice, sql->data, NULL);
	tuplestore_end(store);
}

static void
find_slice(const Slice *slice, bool *found)
{
	StringInfo sql = makeStringInfo();

	appendStringInfoString(sql, "SELECT ");
	append_choice(sql, slice, -1);
	appendStringInfo(sql, " FROM %s", slice->writer->table);
	append_condition(sql, slice, slice->writer->place);
	execute(slice, sql->data, parameters_of(slice, false));
	for (uint64 i = 0; i < SPI_processed; i++)
	{
		bool isnull;
		Datum row = SPI_getbinval(SPI_tuptable->vals[i], SPI_tuptable->tupdesc, 1, &isnull);

		if (!isnull)
			found[DatumGetInt32(row)] = true;
	}
}

/* A row that must move to another partition is not found, since no wrapper would move it. */
static void
update_slice(const Slice *slice, bool *done)
{
	const ForeignWriter *writer = slice->writer;
	StringInfo sql = begin_statement("UPDATE", slice);

	for (int i = 0; i < list_length(writer->rest); i++)
	{
		int column = list_nth_int(writer->rest, i);

		appendStringInfo(sql, "%s %s = ", i == 0 ? "SET" : ",",
						 quote_identifier(writer->layout->columns[column].name));
		append_new_value(sql, slice, column);
	}
	append_condition(sql, slice, writer->place);
	if (writer->rest != NIL)
		execute(slice, sql->data, parameters_of(slice, true));
	if (writer->rest != NIL && SPI_processed == (uint64) list_length(slice->rows))
		memset(done, true, list_length(slice->rows));
	else
		find_slice(slice, done);
}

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
		if (write == insert_slice)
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
	bool *done = write_rows(writer, writer->updated, ROWS_PER_UPDATE, update_slice);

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
	write_rows(writer, deleted, ROWS_PER_STATEMENT, delete_slice);

	/* Rows that trade a unique value cannot be updated one after the other. */
	ErrorData *error = writer->updated == NIL ? NULL : repl_attempt(update_rows, writer);

	if (error != NULL && error->sqlerrcode != ERRCODE_UNIQUE_VIOLATION)
		ReThrowError(error);
	if (error != NULL)
		writer->replaced = list_concat(writer->replaced, writer->updated);
	write_rows(writer, writer->replaced, ROWS_PER_STATEMENT, delete_slice);
	write_rows(writer, writer->replaced, writer->rows_per_insert, insert_slice);
}

static void
flush_load(ForeignWriter *writer)
{
	MemoryContext caller = MemoryContextSwitchTo(writer->load_context);

	write_rows(writer, writer->loaded, writer->rows_per_insert, insert_slice);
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
