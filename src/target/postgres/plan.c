/*
 * plan.c
 *	  Works out how a table on the other side is best written to, and keeps that while it holds.
 */
#include "postgres.h"

#include "target/postgres/writer.h"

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
	writer->passages = repl_passages_plan(sink, &writer->table, writer->remote);
	writer->timing = choose_timing(writer);
	writer->is_direct = takes_copy(writer);
	writer->has_key_index = repl_remote_indexes_key(writer->remote, table->layout);
	writer->may_move_rows = !repl_remote_cascades(writer->remote);
	writer->may_meet_keys = has_key_of_source(table);
	MemoryContextSwitchTo(sink->context);
	sink->writers = lappend(sink->writers, writer);
	MemoryContextSwitchTo(caller);
	return writer;
}

RemoteWriter *
repl_remote_writer_find(List *writers, int table)
{
	foreach_item (RemoteWriter, writer, writers)
		if (writer->table.id == table)
			return writer;
	return NULL;
}

void
repl_remote_writer_drop(RemoteWriter *writer)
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

RemoteWriter *
repl_remote_writer_plan(PgSink *sink, const SinkTable *table, const Position *position,
						const char *signature)
{
	const char *document =
		repl_pg_text(repl_remote_query(sink, repl_remote_document_sql(table)), 0, 0);
	RemoteWriter *writer = repl_remote_writer_find(sink->writers, table->id);

	if (writer != NULL && is_current(writer, table, signature, document))
		return writer;
	check_table(sink, table, repl_remote_parse(sink, table, document), position->created);
	return create_writer(sink, table, signature, document);
}
