/*
 * series.c
 *	  Cuts a parcel into files, and leaves out what an earlier attempt has written.
 *
 * A file ends when it is large enough, when the next record belongs in another folder, and when a
 * value needs another type.  Each is durable before the next is begun, so after a crash the store
 * has the parcel's records up to some point.  A file's name tells its first and last record, and
 * its folder follows from the first.  So a repeat can step from file to file until none is there,
 * even if the format, the size or the grouping was changed in between.
 */
#include "postgres.h"

#include "support/support.h"
#include "target/files/encoder.h"
#include "target/files/names.h"
#include "target/files/series.h"

struct Series
{
	const char *flow_key;
	Store *store;
	const FilesOptions *options;
	Parcel parcel;
	int files_written;

	bool may_repeat;
	int64 found_until; /* the last record that the store is known to have */

	/* Of the file under way, which goes with the context. */
	MemoryContext context;
	Encoder *encoder; /* NULL between files */
	Draft *draft;
	Bitmapset *as_text; /* allocated beside the series */
	int64 records;
	int64 first;
	int64 last;
	TimestampTz time; /* of the first record */
	int64 period;
};

Series *
repl_series_begin(Store *store, const char *flow_key, const Parcel *parcel, bool may_repeat)
{
	Series *series = palloc(sizeof(Series));

	*series = (Series){
		.flow_key = flow_key,
		.store = store,
		.options = store->options,
		.parcel = *parcel,
		.may_repeat = may_repeat,
		.found_until = -1,
		.context = repl_context_create(CurrentMemoryContext, "replication file"),
	};
	return series;
}

/* The last record of the file that starts with this one; 0 if there is none. */
static int64
find_file_from(Series *series, const Record *record)
{
	Search search = {.start = repl_change_file_start(record->sequence), .limit = 1};
	int64 last = 0;

	for (Grouping grouping = GROUP_NONE; grouping <= GROUP_HOUR && last == 0; grouping++)
	{
		search.folder = repl_change_folder(series->parcel.table, grouping, record->stamp.time);
		List *names = series->store->methods->find(series->store, search);

		foreach_item (char, name, names)
			last = Max(last, repl_change_file_last(name));
	}
	return last;
}

static bool
is_written_already(Series *series, const Record *record)
{
	if (record->sequence > series->found_until)
		series->found_until = find_file_from(series, record);
	series->may_repeat = record->sequence <= series->found_until;
	return series->may_repeat;
}

static Encoder *
create_encoder(const Series *series)
{
	const FilesOptions *options = series->options;
	const Layout *layout = series->parcel.table->layout;

	if (options->format == FILE_PARQUET)
		return repl_parquet_encoder(options, layout, series->as_text, series->draft);
	if (options->format == FILE_CSV)
		return repl_csv_encoder(options, layout, series->draft);
	return repl_json_encoder(options, layout, series->draft);
}

static void
open_file(Series *series)
{
	MemoryContext outer = MemoryContextSwitchTo(series->context);
	char *name = series->parcel.is_part ? repl_part_draft(series->flow_key, series->parcel.number)
										: repl_change_draft(series->flow_key);

	series->draft =
		series->store->methods->draft(series->store, repl_table_folder(series->parcel.table), name);
	series->encoder = create_encoder(series);
	MemoryContextSwitchTo(outer);
}

static void
publish(Series *series)
{
	const Parcel *parcel = &series->parcel;
	const FilesOptions *options = series->options;
	char *folder, *name;

	if (parcel->is_first_load)
	{
		folder = repl_load_folder(parcel->table);
		name = repl_load_file(series->flow_key, parcel->number, series->files_written,
							  options->extension);
	}
	else
	{
		folder = repl_change_folder(parcel->table, options->grouping, series->time);
		name = repl_change_file(series->first, series->last, options->extension);
	}
	series->encoder->finish(series->encoder);
	series->store->methods->publish(series->store, series->draft, folder, name);
	series->files_written++;
}

static void
close_file(Series *series)
{
	MemoryContext outer = MemoryContextSwitchTo(series->context);

	if (series->records > 0)
		publish(series);
	MemoryContextSwitchTo(outer);
	MemoryContextReset(series->context);
	series->encoder = NULL;
	series->records = 0;
}

/*
 * For a value that was let into the outbox, and must be written somehow.  The column stays text
 * until the file ends for another reason, or files could be very many.
 */
static void
continue_as_text(Series *series, int position)
{
	const SinkTable *table = series->parcel.table;

	close_file(series);
	MemoryContext outer = MemoryContextSwitchTo(GetMemoryChunkContext(series));

	series->as_text = bms_add_member(series->as_text, position);
	MemoryContextSwitchTo(outer);
	ereport(WARNING,
			errmsg("column \"%s\" is written as text in a file of \"%s\"",
				   table->layout->columns[position].name,
				   repl_files_url(series->options, repl_table_folder(table))),
			errdetail("Its type in Parquet cannot hold one of the values."),
			errhint("For one type in all files, cast the column to text in the projection."));
}

static void
encode(Series *series, const Record *record)
{
	for (;;)
	{
		if (series->encoder == NULL)
			open_file(series);
		int unfit = series->encoder->put(series->encoder, record);

		if (unfit == RECORD_TAKEN)
			return;
		continue_as_text(series, unfit);
	}
}

void
repl_series_put(Series *series, const Record *record)
{
	int64 period = repl_change_period(series->options->grouping, record->stamp.time);

	if (series->may_repeat && is_written_already(series, record))
		return;
	if (series->records > 0 &&
		(period != series->period || series->encoder->size >= series->options->file_size))
	{
		close_file(series);
		bms_free(series->as_text);
		series->as_text = NULL;
	}
	encode(series, record);
	if (series->records++ == 0)
	{
		series->first = record->sequence;
		series->time = record->stamp.time;
		series->period = period;
	}
	series->last = record->sequence;
}

bool
repl_series_end(Series *series)
{
	close_file(series);
	return series->may_repeat;
}
