/*
 * files_sink.c
 *	  The sink of replication_files: a folder for each table, with its load and its changes.
 */
#include "postgres.h"

#include "fmgr.h"
#include "utils/hsearch.h"

#include "support/support.h"
#include "target/files/encoder.h"
#include "target/files/names.h"
#include "target/files/series.h"

PG_MODULE_MAGIC;

#define REMOVALS_AT_ONCE 1000

/* The store has nothing of this table's that is later than a parcel which we wrote ourselves. */
typedef struct Frontier
{
	int table;
	int64 parcel;
} Frontier;

typedef struct FilesSink
{
	Sink sink;
	FilesOptions options;
	Store *store;
	HTAB *frontiers;

	MemoryContext work; /* for one parcel, or one call about a load */
	Frontier reached;	/* with the parcel under way, unless that is a part */
	Series *series;
} FilesSink;

PGDLLEXPORT Sink *repl_files_sink_open(const SinkConfig *config);

static void
files_close(Sink *sink)
{
	MemoryContextDelete(GetMemoryChunkContext(sink));
}

static void
files_check_table(Sink *sink, const SinkTable *table)
{
	const FilesOptions *options = &((FilesSink *) sink)->options;

	repl_table_folder_check(options, table);
	if (options->format == FILE_PARQUET)
		repl_parquet_check(table->layout);
}

static Vetter *
files_plan_vetting(Sink *sink, const SinkTable *table)
{
	const FilesOptions *options = &((FilesSink *) sink)->options;

	if (options->format != FILE_PARQUET || options->misfits_as_text)
		return NULL;
	return repl_parquet_vetter(table->layout);
}

static bool
has_file(Store *store, Search search)
{
	search.limit = 1;
	return store->methods->find(store, search) != NIL;
}

static bool
has_marker(Store *store, const SinkTable *table)
{
	return has_file(store, (Search){.folder = repl_load_folder(table), .start = SUCCESS_FILE});
}

/* A marker alone counts too: readers have been told that there is no more to load. */
static Occupancy
files_look(Sink *sink, const SinkTable *table)
{
	Store *store = ((FilesSink *) sink)->store;
	Search data = {repl_table_folder(table), DATA_FILE_START, .deep = true};

	if (store->methods->check != NULL)
		store->methods->check(store, data.folder);
	return has_file(store, data) || has_marker(store, table) ? OCCUPANCY_FILLED : OCCUPANCY_ABSENT;
}

static char *
files_locate(Sink *sink, const SinkTable *table)
{
	const FilesOptions *options = &((FilesSink *) sink)->options;
	const char *store = options->endpoint != NULL ? options->endpoint : options->account_name;
	char *url = repl_files_url(options, repl_table_folder(table));

	return store != NULL ? psprintf("%s at %s", url, store) : url;
}

static void
remove_files(FilesSink *files, const char *folder, const char *start)
{
	Search search = {folder, start, .limit = REMOVALS_AT_ONCE};
	Store *store = files->store;
	MemoryContext outer = MemoryContextSwitchTo(files->work);

	for (bool has_more = true; has_more; MemoryContextReset(files->work))
	{
		List *names = store->methods->find(store, search);

		foreach_item (char, name, names)
			store->methods->remove(store, folder, name);
		has_more = list_length(names) >= search.limit;
	}
	MemoryContextSwitchTo(outer);
}

static void
files_prepare(Sink *sink, const SinkTable *table)
{
	remove_files((FilesSink *) sink, repl_table_folder(table),
				 repl_part_draft_start(sink->config.flow_key));
}

static void
files_discard_load(Sink *sink, const SinkTable *table)
{
	remove_files((FilesSink *) sink, repl_load_folder(table),
				 repl_load_file_start(sink->config.flow_key));
}

static bool
files_has_whole_load(Sink *sink, const SinkTable *table)
{
	return has_marker(((FilesSink *) sink)->store, table);
}

/* The marker is not written twice, since its coming may start a reader's job. */
static void
files_complete_load(Sink *sink, const SinkTable *table)
{
	FilesSink *files = (FilesSink *) sink;
	Store *store = files->store;
	MemoryContext outer = MemoryContextSwitchTo(files->work);

	if (!has_marker(store, table))
	{
		Draft *empty = store->methods->draft(store, repl_table_folder(table),
											 repl_part_draft(sink->config.flow_key, 0));

		store->methods->publish(store, empty, repl_load_folder(table), SUCCESS_FILE);
	}
	MemoryContextSwitchTo(outer);
	MemoryContextReset(files->work);
}

static bool
may_repeat(FilesSink *files, const Parcel *parcel)
{
	Frontier *frontier = hash_search(files->frontiers, &parcel->table->id, HASH_FIND, NULL);

	return !parcel->is_part && (frontier == NULL || frontier->parcel != parcel->previous);
}

static bool
files_begin_parcel(Sink *sink, const Parcel *parcel)
{
	FilesSink *files = (FilesSink *) sink;
	MemoryContext outer = MemoryContextSwitchTo(files->work);

	/* The format may be another than when the table was placed. */
	files_check_table(sink, parcel->table);
	files->reached = (Frontier){parcel->table->id, parcel->is_part ? 0 : parcel->number};
	files->series =
		repl_series_begin(files->store, sink->config.flow_key, parcel, may_repeat(files, parcel));
	MemoryContextSwitchTo(outer);
	return true;
}

static void
files_put(Sink *sink, const Record *record)
{
	repl_series_put(((FilesSink *) sink)->series, record);
}

static void
files_end_parcel(Sink *sink)
{
	FilesSink *files = (FilesSink *) sink;
	bool may_have_later = repl_series_end(files->series);

	if (!may_have_later && files->reached.parcel != 0)
		*(Frontier *) hash_search(files->frontiers, &files->reached.table, HASH_ENTER, NULL) =
			files->reached;
	MemoryContextReset(files->work);
}

static void
files_commit(Sink *sink)
{
	/* Each file was durable when it appeared. */
}

static const SinkMethods files_methods = {
	.close = files_close,
	.check_table = files_check_table,
	.look = files_look,
	.locate = files_locate,
	.plan_vetting = files_plan_vetting,
	.prepare = files_prepare,
	.discard_load = files_discard_load,
	.has_whole_load = files_has_whole_load,
	.complete_load = files_complete_load,
	.begin_parcel = files_begin_parcel,
	.put = files_put,
	.end_parcel = files_end_parcel,
	.commit = files_commit,
};

Sink *
repl_files_sink_open(const SinkConfig *config)
{
	FilesSink *files = palloc0(sizeof(FilesSink));
	const FilesOptions *options = &files->options;
	HASHCTL by_table = {
		.keysize = sizeof(int), .entrysize = sizeof(Frontier), .hcxt = CurrentMemoryContext};

	files->options = repl_files_options(config);
	files->sink = (Sink){
		.methods = &files_methods,
		.config = *config,
		.linger_ms = options->file_age_ms,
		.parcel_bytes = options->file_size,
		.ignores_old_rows = true,
	};
	files->store =
		options->place.scheme == SCHEME_FILE ? repl_disk_open(options) : repl_bucket_open(options);
	files->frontiers =
		hash_create("replication frontiers", 64, &by_table, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	files->work = repl_context_create(CurrentMemoryContext, "replication files");
	return &files->sink;
}
