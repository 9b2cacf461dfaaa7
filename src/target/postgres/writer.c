/*
 * writer.c
 *	  Nets each table's records, and decides when they are staged and applied.
 *
 * All tables share one budget of memory.  When it is spent their changes move to the stages, where
 * those of tables with constraints wait for the commit.
 */
#include "postgres.h"

#include "support/options.h"
#include "target/postgres/writer.h"
#include "target/table/ddl/ddl.h"

/* A load that cannot go straight into its table is applied in pieces of this size. */
#define STAGED_LOAD_BYTES (16 * 1024 * 1024)

static SinkTable
copy_table(const SinkTable *table)
{
	Layout *layout = palloc(sizeof(Layout));
	SinkTable copy = *table;

	*layout = *table->layout;
	layout->indexes = NIL;
	layout->columns = palloc(layout->ncolumns * sizeof(LayoutColumn));
	layout->keys = palloc(layout->nkeys * sizeof(int));
	for (int i = 0; i < layout->ncolumns; i++)
	{
		layout->columns[i] = table->layout->columns[i];
		layout->columns[i].name = pstrdup(layout->columns[i].name);
	}
	for (int i = 0; i < layout->nkeys; i++)
		layout->keys[i] = table->layout->keys[i];
	copy.layout = layout;
	copy.schema = pstrdup(table->schema);
	copy.name = pstrdup(table->name);
	copy.source = (TableName){pstrdup(table->source.schema), pstrdup(table->source.name)};
	copy.description = repl_description_parse(table->description->document);
	return copy;
}

static Timing
choose_timing(const RemoteWriter *writer)
{
	List *key = repl_remote_key_names(writer->table.layout);

	if (writer->remote->foreign_keys != NIL)
		return APPLY_TOGETHER;
	foreach_item (RemoteIndex, index, writer->remote->indexes)
		if (index->excludes ||
			(index->is_unique && (key == NIL || !repl_remote_same_names(index->columns, key))))
			return APPLY_AT_COMMIT;
	return APPLY_ANY_TIME;
}

/* Else two of the source's rows may have one key here, and must not be merged. */
static bool
has_key_of_source(const SinkTable *table)
{
	const SourceTable *source = table->description;
	List *ids = NIL;

	for (int i = 0; i < table->layout->nkeys; i++)
		ids = lappend_int(ids, table->layout->columns[table->layout->keys[i]].source_id);
	for (int i = 0; i < list_length(source->key); i++)
		if (!list_member_int(ids, source->columns[list_nth_int(source->key, i)].id))
			return false;
	return source->key != NIL;
}

static bool
takes_copy(const RemoteWriter *writer)
{
	for (int i = 0; i < writer->table.layout->ncolumns; i++)
		if (!writer->passages[i].is_direct)
			return false;
	foreach_item (RemoteIndex, index, writer->remote->indexes)
		if (index->is_deferrable && writer->sink->is_replica)
			return false;
	return writer->table.layout->ncolumns > 0;
}

static RemoteWriter *
create_writer(PgSink *sink, const SinkTable *table, const char *signature, const char *document)
{
	MemoryContext context =
		AllocSetContextCreate(sink->context, "replication remote table", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	RemoteWriter *writer = palloc(sizeof(RemoteWriter));

	*writer = (RemoteWriter){.context = context,
							 .sink = sink,
							 .table = copy_table(table),
							 .signature = pstrdup(signature),
							 .remote = repl_remote_parse(sink, table, document),
							 .batch = repl_context_create(context, "replication remote batch")};
	writer->passages = repl_passages_plan(sink, writer->table.layout, writer->remote);
	writer->timing = choose_timing(writer);
	writer->is_direct = takes_copy(writer);
	writer->may_move_rows = !repl_remote_cascades(writer->remote);
	writer->may_meet_keys = has_key_of_source(table);
	MemoryContextSwitchTo(sink->context);
	sink->writers = lappend(sink->writers, writer);
	MemoryContextSwitchTo(caller);
	return writer;
}

static RemoteWriter *
find_writer(List *writers, int table)
{
	foreach_item (RemoteWriter, writer, writers)
		if (writer->table.id == table)
			return writer;
	return NULL;
}

/* No other session sees them disabled.  Parts of a load wait for each other here. */
static void
switch_triggers(RemoteWriter *writer, bool off)
{
	if (writer->has_no_triggers == off || writer->remote->triggers == NIL)
		return;
	if (writer->is_loading)
		repl_remote_defer(writer->sink, "SET LOCAL lock_timeout = 0");
	foreach_item (RemoteTrigger, trigger, writer->remote->triggers)
		repl_remote_defer(writer->sink,
						  psprintf("ALTER TABLE ONLY %s %s TRIGGER %s", trigger->table,
								   off ? "DISABLE" : "ENABLE", trigger->name));
	writer->has_no_triggers = off;
}

static void
drop_writer(RemoteWriter *writer)
{
	PgSink *sink = writer->sink;

	if (writer->stage.name != NULL)
		repl_remote_defer(sink, psprintf("DROP TABLE %s", writer->stage.name));
	sink->writers = list_delete_ptr(sink->writers, writer);
	MemoryContextDelete(writer->context);
}

static bool
is_current(const RemoteWriter *writer, const SinkTable *table, const char *signature,
		   const char *document)
{
	return strcmp(writer->signature, signature) == 0 &&
		   strcmp(writer->table.schema, table->schema) == 0 &&
		   strcmp(writer->table.name, table->name) == 0 &&
		   strcmp(writer->remote->document, document) == 0;
}

static void
check_table(PgSink *sink, const SinkTable *table, const RemoteTable *remote, bool created)
{
	if (created && repl_remote_missing_column(table->layout, remote) != NULL)
		repl_remote_fail_gap(sink, table, "It has lost a column.");
	repl_remote_check_table(sink, table, remote);
	repl_remote_check_columns(sink, table, remote);
}

static RemoteWriter *
plan_writer(PgSink *sink, const SinkTable *table, const Position *position, const char *signature)
{
	const char *document =
		repl_pg_text(repl_remote_query(sink, repl_remote_document_sql(table)), 0, 0);
	RemoteWriter *writer = find_writer(sink->writers, table->id);

	if (writer != NULL && is_current(writer, table, signature, document))
		return writer;
	if (writer != NULL)
		drop_writer(writer);
	check_table(sink, table, repl_remote_parse(sink, table, document), position->created);
	return create_writer(sink, table, signature, document);
}

/*
 * The lock keeps the table as we find it, until the commit.  Parts take none, since two that had it
 * would wait for each other to disable triggers.
 */
void
repl_remote_writer_open(PgSink *sink, const Parcel *parcel, const Position *position,
						const char *signature)
{
	const SinkTable *table = parcel->table;

	sink->writer = find_writer(sink->open_writers, table->id);
	if (sink->writer != NULL)
		return;
	if (!parcel->is_part)
		repl_remote_defer(sink, psprintf("LOCK ONLY %s IN ROW EXCLUSIVE MODE",
										 repl_ddl_qualify(table->schema, table->name)));
	sink->writer = plan_writer(sink, table, position, signature);
	sink->writer->is_loading = parcel->is_part;
	switch_triggers(sink->writer, true);

	MemoryContext caller = MemoryContextSwitchTo(sink->context);

	sink->open_writers = lappend(sink->open_writers, sink->writer);
	MemoryContextSwitchTo(caller);
}

static void
stage_change(void *arg, const Change *change)
{
	if (change->kind == CHANGE_DELETE)
		repl_stream_stage(arg, OPERATION_DELETE, change->old_row);
	else
		repl_stream_stage(arg, change->kind == CHANGE_INSERT ? OPERATION_INSERT : OPERATION_UPDATE,
						  change->new_row);
}

/* Deletes first, since the last of a key's staged changes is the one that counts. */
static void
stage_batch(RemoteWriter *writer, Batch batch)
{
	MemoryContext scratch = repl_context_create(writer->batch, "replication encoding");
	MemoryContext caller = MemoryContextSwitchTo(scratch);

	for (int pass = 0; pass < 2; pass++)
		for (int i = 0; i < batch.count; i++)
			if ((batch.changes[i].kind == CHANGE_DELETE) == (pass == 0))
			{
				stage_change(writer, &batch.changes[i]);
				MemoryContextReset(scratch);
			}
	MemoryContextSwitchTo(caller);
}

static void
forget_batch(RemoteWriter *writer)
{
	if (writer->tally != NULL)
		repl_tally_reset(writer->tally);
	writer->net = NULL;
	writer->tally = NULL;
	MemoryContextReset(writer->batch);
}

static void
stage_changes(RemoteWriter *writer)
{
	repl_stream_end(writer->sink);
	if (writer->net != NULL)
		stage_batch(writer, repl_net_finish(writer->net));
	else if (writer->tally != NULL)
		repl_tally_drain(writer->tally, &(TallyOutput){.emit = stage_change, .arg = writer},
						 repl_window_memory_kb);
	repl_stream_end(writer->sink);
	forget_batch(writer);
}

static void
apply_changes(RemoteWriter *writer)
{
	stage_changes(writer);
	repl_remote_apply(writer->sink, list_make1(writer));
}

/* A stage can be netted only by key, so rows without one wait in their tally's file. */
static void
free_memory(PgSink *sink)
{
	foreach_item (RemoteWriter, writer, sink->open_writers)
	{
		if (writer->timing == APPLY_ANY_TIME)
			apply_changes(writer);
		else if (writer->tally != NULL)
			repl_tally_spill(writer->tally);
		else
			stage_changes(writer);
	}
}

static Size
memory_of(const RemoteWriter *writer)
{
	return writer->tally != NULL ? repl_tally_memory(writer->tally)
								 : MemoryContextMemAllocated(writer->batch, false);
}

static void
net_record(RemoteWriter *writer, const Record *record)
{
	const Layout *layout = writer->table.layout;
	Row *row = unconstify(Row *, record->row);
	Change change = repl_change_between(record->operation == OPERATION_INSERT ? NULL : row,
										record->operation == OPERATION_DELETE ? NULL : row);

	if (unlikely(writer->net == NULL && writer->tally == NULL))
	{
		MemoryContext caller = MemoryContextSwitchTo(writer->batch);

		if (layout->nkeys > 0)
			writer->net = repl_net_create(layout);
		else
			writer->tally = repl_tally_create(layout, false);
		MemoryContextSwitchTo(caller);
	}
	if (writer->net != NULL)
		repl_net_add(writer->net, &change);
	else
		repl_tally_add(writer->tally, &change);
	if (unlikely(memory_of(writer) > repl_window_memory()))
		free_memory(writer->sink);
}

/* Readers with an older snapshot would see a truncated table as empty. */
static void
delete_all(RemoteWriter *writer)
{
	repl_stream_end(writer->sink);
	forget_batch(writer);
	repl_stage_clear(writer);
	if (writer->timing == APPLY_TOGETHER)
		repl_stage_all_rows(writer);
	else
		repl_remote_query(writer->sink, psprintf("DELETE FROM %s", writer->remote->rows));
}

static bool
goes_straight(const RemoteWriter *writer)
{
	return writer->is_direct && writer->net == NULL && writer->tally == NULL &&
		   (writer->timing == APPLY_ANY_TIME || writer->is_loading);
}

void
repl_remote_put(Sink *base, const Record *record)
{
	RemoteWriter *writer = ((PgSink *) base)->writer;
	bool adds = record->operation == OPERATION_LOAD || record->operation == OPERATION_INSERT;

	if (adds && goes_straight(writer))
		repl_stream_insert(writer, record->row);
	else if (adds && writer->is_loading)
	{
		repl_stream_stage(writer, OPERATION_INSERT, record->row);
		if (writer->stage.bytes > STAGED_LOAD_BYTES)
			apply_changes(writer);
	}
	else if (record->operation == OPERATION_TRUNCATE)
		delete_all(writer);
	else
		net_record(writer, record);
}

void
repl_remote_end_parcel(Sink *base)
{
	PgSink *sink = (PgSink *) base;
	Size memory = 0;

	repl_stream_end(sink);
	if (sink->writer->is_loading)
		apply_changes(sink->writer);
	foreach_item (RemoteWriter, writer, sink->open_writers)
		memory += memory_of(writer);
	if (memory > repl_window_memory())
		free_memory(sink);
	sink->writer = NULL;
}

static void
close_writers(PgSink *sink, bool with_foreign_keys)
{
	List *closing = NIL;
	List *together = NIL;

	foreach_item (RemoteWriter, writer, sink->open_writers)
		if (with_foreign_keys || writer->timing != APPLY_TOGETHER)
			closing = lappend(closing, writer);
	foreach_item (RemoteWriter, writer, closing)
	{
		stage_changes(writer);
		if (writer->timing == APPLY_TOGETHER)
			together = lappend(together, writer);
		else
			repl_remote_apply(sink, list_make1(writer));
	}
	repl_remote_apply(sink, together);
	foreach_item (RemoteWriter, writer, closing)
	{
		switch_triggers(writer, false);
		sink->open_writers = list_delete_ptr(sink->open_writers, writer);
	}
}

/* The others too, since a label that they use may be about to get another name. */
void
repl_remote_writers_yield(PgSink *sink, int table)
{
	const RemoteWriter *writer = find_writer(sink->open_writers, table);

	close_writers(sink, writer != NULL && writer->timing == APPLY_TOGETHER);
}

void
repl_remote_writers_finish(PgSink *sink)
{
	close_writers(sink, true);
}
