/*
 * bigquery_sink.c
 *	  The sink of replication_bigquery: a load job for each parcel that has records.
 *
 * A job takes seconds however small it is, so those of different tables run side by side.
 */
#include "postgres.h"

#include "fmgr.h"

#include "support/support.h"
#include "target/bigquery/first_load.h"
#include "target/bigquery/jobs.h"
#include "target/bigquery/lines.h"

PG_MODULE_MAGIC;

#define BUFFER_BYTES (256 * 1024)
/* A part may be a whole table.  It is cut into jobs of this many times load_size, as JSON. */
#define PIECE_FACTOR 4
#define MAX_RUNNING 16 /* each keeps a file open, for another attempt */

/* One parcel, from begin_parcel() until its job has succeeded. */
typedef struct Consignment
{
	MemoryContext context;
	int table_id;
	Job *job; /* NULL until there is a record */

	/* Until end_parcel(). */
	const Parcel *parcel;
	const char *family;
	BqTable table;
	LineWriter *writer;
	StringInfoData lines;
	int piece;
} Consignment;

typedef struct BigQuerySink
{
	Sink sink;
	MemoryContext context;
	BqClient *client;
	Consignment *open;
	List *running; /* of Consignment, the oldest first */
} BigQuerySink;

PGDLLEXPORT Sink *repl_bigquery_sink_open(const SinkConfig *config);

static BqClient *
client_of(Sink *sink)
{
	return ((BigQuerySink *) sink)->client;
}

static void
bigquery_close(Sink *sink)
{
	MemoryContextDelete(((BigQuerySink *) sink)->context);
}

static char *
bigquery_locate(Sink *sink, const SinkTable *table)
{
	return pstrdup(repl_bq_destination(&client_of(sink)->options, table).text);
}

static void
bigquery_check_table(Sink *sink, const SinkTable *table)
{
	repl_bq_plan_fields(table->layout, (Json){0}, bigquery_locate(sink, table));
}

static Occupancy
bigquery_look(Sink *sink, const SinkTable *table)
{
	BqTable found = repl_bq_table_read(client_of(sink), table);

	if (!repl_bq_table_exists(&found))
		return OCCUPANCY_ABSENT;
	repl_bq_table_plan(&found, table->layout);
	return repl_bq_table_has_rows(&found) ? OCCUPANCY_FILLED : OCCUPANCY_EMPTY;
}

static void
bigquery_prepare(Sink *sink, const SinkTable *table)
{
	BqTable found = repl_bq_table_read(client_of(sink), table);

	if (!repl_bq_table_exists(&found))
		repl_bq_table_create(&found, table->layout);
	repl_bq_table_extend(&found, table->layout);
}

static void
bigquery_discard_load(Sink *sink, const SinkTable *table)
{
	BqTable found = repl_bq_table_read(client_of(sink), table);

	repl_bq_first_load_discard(&found, repl_bq_job_family(sink, table));
}

static void
bigquery_complete_load(Sink *sink, const SinkTable *table)
{
	BqTable found = repl_bq_table_read(client_of(sink), table);

	repl_bq_first_load_complete(&found, repl_bq_job_family(sink, table));
}

static void
finish_oldest(BigQuerySink *self)
{
	Consignment *oldest = linitial(self->running);
	MemoryContext caller = MemoryContextSwitchTo(oldest->context);

	repl_bq_job_finish(oldest->job);
	MemoryContextSwitchTo(caller);
	self->running = list_delete_first(self->running);
	MemoryContextDelete(oldest->context);
}

static bool
is_running(const BigQuerySink *self, int table_id)
{
	foreach_item (Consignment, consignment, self->running)
		if (consignment->table_id == table_id)
			return true;
	return false;
}

/*
 * A parcel that BigQuery has already is written all the same: the rows that it had put into
 * quarantine were rolled back with the attempt.
 */
static bool
bigquery_begin_parcel(Sink *sink, const Parcel *parcel)
{
	BigQuerySink *self = (BigQuerySink *) sink;
	const SinkTable *table = parcel->table;

	/* A reader must never see a table's later changes without its earlier ones. */
	while (is_running(self, table->id) || list_length(self->running) >= MAX_RUNNING)
		finish_oldest(self);

	MemoryContext context = repl_context_create(self->context, "replication consignment");
	MemoryContext caller = MemoryContextSwitchTo(context);
	Consignment *open = self->open = palloc(sizeof(Consignment));

	*open = (Consignment){.context = context,
						  .table_id = table->id,
						  .parcel = parcel,
						  .family = repl_bq_job_family(sink, table),
						  .table = repl_bq_table_read(self->client, table)};
	open->writer =
		repl_bq_line_writer(table->layout, repl_bq_table_extend(&open->table, table->layout),
							self->client->options.clamps_decimals);
	initStringInfo(&open->lines);
	MemoryContextSwitchTo(caller);
	return true;
}

static void
begin_job(Consignment *open, const Record *first)
{
	MemoryContext caller = MemoryContextSwitchTo(open->context);

	if (open->parcel->is_first_load)
		repl_bq_first_load_announce(&open->table, open->family, first->stamp.time);
	MemoryContextSwitchTo(repl_context_create(open->context, "replication load job"));
	open->job = repl_bq_load_job(&open->table, open->family, open->parcel, open->piece++);
	MemoryContextSwitchTo(caller);
}

static void
spool_lines(Sink *sink, Consignment *open)
{
	int64 size = repl_bq_job_add(open->job, &open->lines);

	if (!open->parcel->is_part || size < sink->parcel_bytes * PIECE_FACTOR)
		return;
	repl_bq_job_start(open->job);
	repl_bq_job_finish(open->job);
	MemoryContextDelete(GetMemoryChunkContext(open->job));
	open->job = NULL;
}

/* BigQuery may have an earlier version of the row, which must not stay for ever. */
static bool
write_bare_delete(Consignment *open, const Record *record)
{
	const Layout *layout = open->parcel->table->layout;
	Row key = {.values = record->row->values, .nulls = palloc(layout->ncolumns)};
	Record bare = *record;

	memset(key.nulls, true, layout->ncolumns);
	for (int i = 0; i < layout->nkeys; i++)
		key.nulls[layout->keys[i]] = record->row->nulls[layout->keys[i]];
	bare.row = &key;
	return layout->nkeys > 0 && repl_bq_write_line(open->writer, &bare, &open->lines) == NULL;
}

static void
bigquery_put(Sink *sink, const Record *record)
{
	Consignment *open = ((BigQuerySink *) sink)->open;
	ErrorData *error = repl_bq_write_line(open->writer, record, &open->lines);

	if (error != NULL)
	{
		repl_sink_reject(sink, open->parcel->table, record->row, error);
		if (record->operation != OPERATION_DELETE || !write_bare_delete(open, record))
			return;
	}
	if (open->job == NULL)
		begin_job(open, record);
	if (open->lines.len >= BUFFER_BYTES)
		spool_lines(sink, open);
}

static void
bigquery_end_parcel(Sink *sink)
{
	BigQuerySink *self = (BigQuerySink *) sink;
	Consignment *open = self->open;

	if (open->job == NULL)
	{
		MemoryContextDelete(open->context);
		return;
	}

	MemoryContext caller = MemoryContextSwitchTo(open->context);

	repl_bq_job_add(open->job, &open->lines);
	pfree(open->lines.data);
	repl_bq_job_start(open->job);
	MemoryContextSwitchTo(self->context);
	self->running = lappend(self->running, open);
	MemoryContextSwitchTo(caller);
}

static void
bigquery_commit(Sink *sink)
{
	BigQuerySink *self = (BigQuerySink *) sink;

	while (self->running != NIL)
		finish_oldest(self);
}

static const SinkMethods bigquery_methods = {
	.close = bigquery_close,
	.check_table = bigquery_check_table,
	.look = bigquery_look,
	.locate = bigquery_locate,
	.prepare = bigquery_prepare,
	.discard_load = bigquery_discard_load,
	.complete_load = bigquery_complete_load,
	.begin_parcel = bigquery_begin_parcel,
	.put = bigquery_put,
	.end_parcel = bigquery_end_parcel,
	.commit = bigquery_commit,
};

Sink *
repl_bigquery_sink_open(const SinkConfig *config)
{
	BigQuerySink *self = palloc0(sizeof(BigQuerySink));

	self->context = CurrentMemoryContext;
	self->client = repl_bq_client(config);
	self->sink = (Sink){
		.methods = &bigquery_methods,
		.config = *config,
		.linger_ms = self->client->options.load_interval_ms,
		.parcel_bytes = self->client->options.load_size,
		.part_bytes = self->client->options.load_size,
		.ignores_old_rows = true,
	};
	return &self->sink;
}
