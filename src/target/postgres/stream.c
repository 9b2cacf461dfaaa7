/*
 * stream.c
 *	  Sends rows by COPY, into a table or its stage.
 *
 * Rows are sent while more are encoded, so both sides work at once.  Whether the table took them
 * shows only at the end, so those that went straight into it are kept until then.
 */
#include "postgres.h"

#include "libpq/pqformat.h"

#include "source/postgres/copy.h"
#include "target/postgres/writer.h"

#define SEND_BYTES (64 * 1024)
#define KEPT_BYTES (8 * 1024 * 1024)
/* A stage is emptied by DELETE up to here, since each TRUNCATE leaves dead rows in the catalog. */
#define STAGE_SLACK_BYTES (256 * 1024)
#define STAGED_ROW_OVERHEAD 40

typedef struct CopyIn
{
	RemoteWriter *writer; /* NULL between two */
	bool is_direct;
	StringInfoData data;
	int sent;
} CopyIn;

static void
begin_copy(RemoteWriter *writer, bool is_direct, const char *destination)
{
	PgSink *sink = writer->sink;
	CopyIn *copy = sink->copy;

	if (copy == NULL)
		copy = sink->copy = MemoryContextAllocZero(sink->context, sizeof(CopyIn));
	repl_remote_send(sink, psprintf("COPY %s FROM STDIN (FORMAT binary)", destination));
	repl_pg_expect(sink->main, PGRES_COPY_IN);

	MemoryContext caller = MemoryContextSwitchTo(sink->context);

	*copy = (CopyIn){.writer = writer, .is_direct = is_direct};
	initStringInfo(&copy->data);
	appendBinaryStringInfo(&copy->data, repl_pg_copy_header, COPY_HEADER_BYTES);
	MemoryContextSwitchTo(caller);
}

static void
send_data(CopyIn *copy)
{
	for (int length; (length = Min(copy->data.len - copy->sent, 2 * SEND_BYTES)) > 0;
		 copy->sent += length)
		repl_pg_copy_put(copy->writer->sink->main, copy->data.data + copy->sent, length);
	if (!copy->is_direct)
	{
		copy->writer->stage.bytes += copy->data.len;
		copy->data.len = copy->sent = 0;
	}
}

static inline bool
is_copying(const RemoteWriter *writer, bool is_direct)
{
	const CopyIn *copy = writer->sink->copy;

	return copy != NULL && copy->writer == writer && copy->is_direct == is_direct;
}

static void
begin_direct_copy(RemoteWriter *writer)
{
	List *names = NIL;

	for (int i = 0; i < writer->table.layout->ncolumns; i++)
		names = lappend(names, (char *) writer->passages[i].name);
	repl_remote_savepoint(writer->sink);
	begin_copy(writer, true,
			   psprintf("%s (%s)", writer->remote->name, repl_text_join(names, ", ", false)));
}

void
repl_stream_insert(RemoteWriter *writer, const Row *row)
{
	int ncolumns = writer->table.layout->ncolumns;

	if (unlikely(!is_copying(writer, true)))
		begin_direct_copy(writer);

	CopyIn *copy = writer->sink->copy;

	pq_sendint16(&copy->data, ncolumns);
	repl_passages_encode(writer->passages, ncolumns, row, false, &copy->data);
	if (unlikely(copy->data.len - copy->sent >= SEND_BYTES))
		send_data(copy);
	if (unlikely(copy->data.len >= KEPT_BYTES))
		repl_stream_end(writer->sink);
}

static void
create_stage(RemoteWriter *writer)
{
	PgSink *sink = writer->sink;
	List *columns = list_make2("n bigint", "op \"char\"");

	for (int i = 0; i < writer->table.layout->ncolumns; i++)
		columns = lappend(
			columns, psprintf("c%d %s", i, repl_passage_staged_type(sink, &writer->passages[i])));
	writer->stage.name = MemoryContextStrdup(writer->context, psprintf("stage_%d", ++sink->stages));
	repl_remote_defer(sink, psprintf("CREATE TEMPORARY TABLE %s (%s)", writer->stage.name,
									 repl_text_join(columns, ", ", false)));
}

static void
open_stage(RemoteWriter *writer)
{
	Stage *stage = &writer->stage;

	if (stage->name == NULL)
		create_stage(writer);
	if (repl_stage_count(stage) == 0)
		stage->first = writer->sink->last_ordinal + 1;
	else
		stage->may_repeat_keys = true;
}

/* Returns where the row's own fields go. */
static inline StringInfo
begin_staged_row(RemoteWriter *writer, Operation operation)
{
	Stage *stage = &writer->stage;

	if (unlikely(!is_copying(writer, false)))
	{
		open_stage(writer);
		begin_copy(writer, false, stage->name);
	}

	CopyIn *copy = writer->sink->copy;

	if (unlikely(copy->data.len >= SEND_BYTES))
		send_data(copy);
	stage->inserts += operation == OPERATION_INSERT;
	stage->updates += operation == OPERATION_UPDATE;
	stage->deletes += operation == OPERATION_DELETE;
	enlargeStringInfo(&copy->data, STAGED_ROW_OVERHEAD);
	pq_writeint16(&copy->data, writer->table.layout->ncolumns + 2);
	pq_writeint32(&copy->data, sizeof(int64));
	pq_writeint64(&copy->data, ++writer->sink->last_ordinal);
	pq_writeint32(&copy->data, sizeof(int8));
	pq_writeint8(&copy->data, operation);
	return &copy->data;
}

void
repl_stream_stage(RemoteWriter *writer, Operation operation, const Row *row)
{
	repl_passages_encode(writer->passages, writer->table.layout->ncolumns, row,
						 operation == OPERATION_DELETE, begin_staged_row(writer, operation));
}

static void
finish_copy(void *connection)
{
	repl_pg_copy_end(connection);
	repl_pg_finish(connection);
}

/* From the stage, the rows that are to blame can be found. */
static void
restage(RemoteWriter *writer, const StringInfoData *data)
{
	Wire wire = wire_open(data->data + COPY_HEADER_BYTES, data->len - COPY_HEADER_BYTES);

	for (int nfields; (nfields = wire_uint16(&wire)) != COPY_TRAILER;)
	{
		const char *fields = wire.next;

		for (int i = 0; i < nfields; i++)
			wire_cell(&wire, CELL_BINARY);
		appendBinaryStringInfo(begin_staged_row(writer, OPERATION_INSERT), fields,
							   (int) (wire.next - fields));
	}
	repl_stream_end(writer->sink);
	repl_remote_apply(writer->sink, list_make1(writer));
}

void
repl_stream_end(PgSink *sink)
{
	if (sink->copy == NULL || sink->copy->writer == NULL)
		return;
	pq_sendint16(&sink->copy->data, COPY_TRAILER);
	send_data(sink->copy);

	CopyIn copy = *sink->copy;
	ErrorData *error = NULL;

	sink->copy->writer = NULL;
	if (copy.is_direct)
		error = repl_remote_attempt(sink, finish_copy, sink->main);
	else
		finish_copy(sink->main);
	if (error != NULL && !repl_error_is_about_data(error->sqlerrcode))
		ReThrowError(error);
	if (error != NULL)
		restage(copy.writer, &copy.data);
	pfree(copy.data.data);
}

void
repl_stage_all_rows(RemoteWriter *writer)
{
	PgSink *sink = writer->sink;
	List *values = list_make2(psprintf(INT64_FORMAT " + row_number() OVER ()", sink->last_ordinal),
							  psprintf("'%c'", OPERATION_DELETE));

	for (int i = 0; i < writer->table.layout->ncolumns; i++)
	{
		Passage *passage = &writer->passages[i];

		passage->has_nulls |= passage->is_needed && !passage->remote->not_null;
		values =
			lappend(values, passage->is_needed
								? repl_passage_stage(sink, passage, repl_passage_stored(passage))
								: "NULL");
	}
	open_stage(writer);

	Answer *answer = repl_remote_query(
		sink,
		psprintf("WITH staged AS (INSERT INTO %s SELECT %s FROM %s t RETURNING 1)"
				 " SELECT count(*) FROM staged",
				 writer->stage.name, repl_text_join(values, ", ", false), writer->remote->rows));

	writer->stage.deletes += repl_pg_integer(answer, 0, 0);
	sink->last_ordinal += repl_pg_integer(answer, 0, 0);
}

void
repl_stage_inherit(RemoteWriter *writer, const RemoteWriter *former, const int *formers)
{
	List *values = list_make2("n", "op");

	if (repl_stage_count(&former->stage) == 0)
		return;
	for (int i = 0; i < writer->table.layout->ncolumns; i++)
	{
		values = lappend(values, formers[i] < 0 ? "NULL" : psprintf("c%d", formers[i]));
		writer->passages[i].has_nulls = formers[i] < 0 || former->passages[formers[i]].has_nulls;
	}
	writer->stage = former->stage;
	create_stage(writer);
	repl_remote_defer(writer->sink,
					  psprintf("INSERT INTO %s SELECT %s FROM %s", writer->stage.name,
							   repl_text_join(values, ", ", false), former->stage.name));
}

void
repl_stage_clear(RemoteWriter *writer)
{
	Stage *stage = &writer->stage;
	int64 bytes = stage->bytes + repl_stage_count(stage) * STAGED_ROW_OVERHEAD;
	bool truncates = bytes > STAGE_SLACK_BYTES;

	if (repl_stage_count(stage) > 0)
		repl_remote_defer(writer->sink,
						  psprintf("%s %s", truncates ? "TRUNCATE" : "DELETE FROM", stage->name));
	*stage = (Stage){.name = stage->name, .bytes = truncates ? 0 : bytes};
	for (int i = 0; i < writer->table.layout->ncolumns; i++)
		writer->passages[i].has_nulls = false;
}
