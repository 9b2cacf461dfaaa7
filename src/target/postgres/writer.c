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
#include "target/table/ddl/portable.h"

/* A load that cannot go straight into its table is applied in pieces of this size. */
#define STAGED_LOAD_BYTES (16 * 1024 * 1024)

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
begin_batch(RemoteWriter *writer)
{
	MemoryContext caller = MemoryContextSwitchTo(writer->batch);

	if (writer->table.layout->nkeys > 0)
		writer->net = repl_net_create(writer->table.layout);
	else
		writer->tally = repl_tally_create(writer->table.layout, false);
	MemoryContextSwitchTo(caller);
}

static inline void
net_change(RemoteWriter *writer, Change change)
{
	if (unlikely(writer->net == NULL && writer->tally == NULL))
		begin_batch(writer);
	if (writer->net != NULL)
		repl_net_add(writer->net, &change);
	else
		repl_tally_add(writer->tally, &change);
}

/* Only a table with a key has updates, and those keep it. */
static void
net_record(RemoteWriter *writer, const Record *record)
{
	Row *row = unconstify(Row *, record->row);

	net_change(writer, repl_change_between(record->operation == OPERATION_INSERT ? NULL : row,
										   record->operation == OPERATION_DELETE ? NULL : row));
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
close_writer(RemoteWriter *writer)
{
	switch_triggers(writer, false);
	writer->sink->open_writers = list_delete_ptr(writer->sink->open_writers, writer);
}

void
repl_remote_writer_yield(PgSink *sink, int table)
{
	RemoteWriter *writer = repl_remote_writer_find(sink->open_writers, table);

	if (writer == NULL || writer->timing == APPLY_TOGETHER)
		return;
	apply_changes(writer);
	close_writer(writer);
}

void
repl_remote_writers_finish(PgSink *sink)
{
	List *together = NIL;

	foreach_item (RemoteWriter, writer, sink->open_writers)
	{
		if (writer->timing != APPLY_TOGETHER)
			apply_changes(writer);
		else
		{
			stage_changes(writer);
			together = lappend(together, writer);
		}
	}
	repl_remote_apply(sink, together);
	while (sink->open_writers != NIL)
		close_writer(linitial(sink->open_writers));
}

typedef struct Succession
{
	RemoteWriter *writer;
	const int *formers;
} Succession;

static void
inherit_image(void *arg, const Change *change)
{
	const Succession *succession = arg;
	const Layout *layout = succession->writer->table.layout;
	const Row *former = change->new_row != NULL ? change->new_row : change->old_row;
	Row *row = repl_row_create(layout);

	for (int i = 0; i < layout->ncolumns; i++)
		if (succession->formers[i] >= 0)
		{
			row->values[i] = former->values[succession->formers[i]];
			row->nulls[i] = former->nulls[succession->formers[i]];
		}
	net_change(succession->writer, change->new_row != NULL ? repl_change_between(NULL, row)
														   : repl_change_between(row, NULL));
	if (memory_of(succession->writer) > repl_window_memory())
		repl_tally_spill(succession->writer->tally);
}

/* Any other change of layout comes with a reconcile, which leaves no changes to inherit. */
static void
require_succession(const RemoteWriter *writer, const RemoteWriter *former, const int *formers)
{
	const Layout *layout = writer->table.layout;
	bool fits = layout->nkeys == former->table.layout->nkeys;

	for (int i = 0; i < layout->ncolumns; i++)
		fits &= formers[i] < 0
					? !repl_layout_is_key(layout, i)
					: former->passages[formers[i]].column->type == layout->columns[i].type &&
						  former->passages[formers[i]].is_needed == writer->passages[i].is_needed;
	if (!fits && (repl_stage_count(&former->stage) > 0 || former->tally != NULL))
		repl_remote_fail_gap(writer->sink, &writer->table,
							 "Its key or a column's type has changed.");
}

/* Changes that wait for those of other tables move on to the table's new layout. */
static void
inherit_changes(RemoteWriter *writer, RemoteWriter *former)
{
	int *formers = repl_ddl_match_columns(former->table.layout, writer->table.layout);

	if (former->tally == NULL)
		stage_changes(former);
	require_succession(writer, former, formers);
	repl_stage_inherit(writer, former, formers);
	if (former->tally != NULL)
		repl_tally_drain(
			former->tally,
			&(TallyOutput){.emit = inherit_image, .arg = &(Succession){writer, formers}},
			repl_window_memory_kb);
	close_writer(former);
}

/*
 * The lock keeps the table as we find it, until the commit.  Parts take none, since two that had it
 * would wait for each other to disable triggers.
 */
static RemoteWriter *
open_writer(PgSink *sink, const Parcel *parcel, const Position *position, const char *signature)
{
	const SinkTable *table = parcel->table;
	RemoteWriter *former = repl_remote_writer_find(sink->writers, table->id);

	if (former != NULL)
		switch_triggers(former, false);
	if (!parcel->is_part)
		repl_remote_defer(sink, psprintf("LOCK ONLY %s IN ROW EXCLUSIVE MODE",
										 repl_ddl_qualify(table->schema, table->name)));

	RemoteWriter *writer = repl_remote_writer_plan(sink, table, position, signature);

	if (former != NULL && list_member_ptr(sink->open_writers, former))
		inherit_changes(writer, former);
	if (former != NULL && former != writer)
		repl_remote_writer_drop(former);
	writer->is_loading = parcel->is_part;
	switch_triggers(writer, true);

	MemoryContext caller = MemoryContextSwitchTo(sink->context);

	sink->open_writers = lappend(sink->open_writers, writer);
	MemoryContextSwitchTo(caller);
	return writer;
}

void
repl_remote_writer_open(PgSink *sink, const Parcel *parcel, const Position *position,
						const char *signature)
{
	sink->writer = repl_remote_writer_find(sink->open_writers, parcel->table->id);
	if (sink->writer == NULL || strcmp(sink->writer->signature, signature) != 0)
		sink->writer = open_writer(sink, parcel, position, signature);
}
