/*
 * chunk.c
 *	  The stored form of a run of changes.
 *
 * A chunk is a format version, its columns, and then changes: kind, stamp, which rows follow, and
 * those rows.  It names its columns because DDL may change the layout while it waits.  Values are
 * in this cluster's own form, like those on a heap page.  A gap has its cause in place of rows.
 */
#include "postgres.h"

#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "change/chunk.h"
#include "support/support.h"

#define CHUNK_VERSION 1

#define HAS_OLD_ROW 0x01
#define HAS_NEW_ROW 0x02
#define ROWS_ARE_ONE 0x04
#define IS_GAP 0x08

#define PUT(chunk, value) appendBinaryStringInfo(chunk, (const char *) &(value), sizeof(value))
#define TAKE(cursor, value) (memcpy(&(value), cursor, sizeof(value)), (cursor) += sizeof(value))

static void
put_header(StringInfo chunk, const Layout *layout)
{
	appendStringInfoSpaces(chunk, VARHDRSZ);
	appendStringInfoChar(chunk, CHUNK_VERSION);
	PUT(chunk, layout->ncolumns);
	for (int i = 0; i < layout->ncolumns; i++)
	{
		const LayoutColumn *column = &layout->columns[i];

		PUT(chunk, column->type);
		PUT(chunk, column->source_id);
		appendBinaryStringInfo(chunk, column->name, (int) strlen(column->name) + 1);
	}
}

static void
begin_entry(StringInfo chunk, const Layout *layout, ChangeKind kind, int rows, Stamp stamp)
{
	if (chunk->len == 0)
		put_header(chunk, layout);
	appendStringInfoChar(chunk, (char) kind);
	appendStringInfoChar(chunk, (char) rows);
	PUT(chunk, stamp.transaction);
	PUT(chunk, stamp.time);
}

void
repl_chunk_add(StringInfo chunk, const Layout *layout, const Change *change, Stamp stamp)
{
	int rows = change->new_row != NULL ? HAS_NEW_ROW : 0;

	if (change->old_row != NULL)
		rows |= change->old_row == change->new_row ? ROWS_ARE_ONE : HAS_OLD_ROW;
	begin_entry(chunk, layout, change->kind, rows, stamp);
	if (rows & HAS_OLD_ROW)
		repl_row_write(layout, change->old_row, chunk);
	if (rows & HAS_NEW_ROW)
		repl_row_write(layout, change->new_row, chunk);
	SET_VARSIZE(chunk->data, chunk->len);
}

void
repl_chunk_add_gap(StringInfo chunk, const Layout *layout, const char *cause, Stamp stamp)
{
	begin_entry(chunk, layout, CHANGE_UPDATE, IS_GAP, stamp);
	appendBinaryStringInfo(chunk, cause, (int) strlen(cause) + 1);
	SET_VARSIZE(chunk->data, chunk->len);
}

static Layout
take_header(char **position)
{
	char *cursor = *position;
	Layout layout = {0};

	if (*cursor++ != CHUNK_VERSION)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("changes were queued by a newer release of the extension"),
				errhint("Install that release again."));
	TAKE(cursor, layout.ncolumns);
	layout.columns = palloc0(layout.ncolumns * sizeof(LayoutColumn));
	for (int i = 0; i < layout.ncolumns; i++)
	{
		TAKE(cursor, layout.columns[i].type);
		TAKE(cursor, layout.columns[i].source_id);
		layout.columns[i].name = cursor;
		cursor += strlen(cursor) + 1;
	}
	*position = cursor;
	return layout;
}

/* Where the chunk has the column, or -1. */
static int
find_written(const Layout *written, const LayoutColumn *column)
{
	if (column->source_id == 0)
		return repl_layout_find(written, column->name);
	for (int i = 0; i < written->ncolumns; i++)
		if (written->columns[i].source_id == column->source_id)
			return i;
	return -1;
}

static Datum
convert_value(Datum value, Oid type, const LayoutColumn *column)
{
	Oid input;
	Oid parameter;

	getTypeInputInfo(column->type, &input, &parameter);
	return OidInputFunctionCall(input, repl_value_text(type, value), parameter, column->typmod);
}

/* For each of the layout's columns, where the chunk has it.  NULL if the rows fit as they are. */
static int *
plan_places(const Layout *written, const Layout *layout)
{
	int *places = palloc(layout->ncolumns * sizeof(int));
	bool fit = written->ncolumns == layout->ncolumns;

	for (int i = 0; i < layout->ncolumns; i++)
	{
		places[i] = find_written(written, &layout->columns[i]);
		fit = fit && places[i] == i && written->columns[i].type == layout->columns[i].type;
	}
	return fit ? NULL : places;
}

static Row *
take_row(char **cursor, const Layout *written, const Layout *layout, const int *places)
{
	Row *stored = repl_row_read(written, cursor);

	if (places == NULL)
		return stored;

	Row *row = repl_row_create(layout);

	row->basis = stored->basis;
	if (stored->unchanged != NULL)
		row->unchanged = palloc0(layout->ncolumns);
	for (int i = 0; i < layout->ncolumns; i++)
	{
		int place = places[i];

		if (place < 0)
			continue;
		row->values[i] = stored->values[place];
		row->nulls[i] = stored->nulls[place];
		if (stored->unchanged != NULL)
			row->unchanged[i] = stored->unchanged[place];
		if (!row->nulls[i] && written->columns[place].type != layout->columns[i].type)
			row->values[i] =
				convert_value(row->values[i], written->columns[place].type, &layout->columns[i]);
	}
	return row;
}

void
repl_chunk_read(const bytea *chunk, const Layout *layout, ChangeCallback callback,
				GapCallback on_gap, void *arg)
{
	char *cursor = VARDATA(chunk);
	const char *end = (const char *) chunk + VARSIZE(chunk);
	Layout written = take_header(&cursor);
	const int *places = plan_places(&written, layout);
	MemoryContext scratch = repl_context_create(CurrentMemoryContext, "replication queued change");
	MemoryContext caller = MemoryContextSwitchTo(scratch);

	while (cursor < end)
	{
		Change change = {.kind = (ChangeKind) *cursor++};
		int rows = (unsigned char) *cursor++;
		Stamp stamp;

		TAKE(cursor, stamp.transaction);
		TAKE(cursor, stamp.time);
		if (rows & IS_GAP)
		{
			on_gap(arg, cursor, stamp);
			cursor += strlen(cursor) + 1;
			continue;
		}
		if (rows & HAS_OLD_ROW)
			change.old_row = take_row(&cursor, &written, layout, places);
		if (rows & HAS_NEW_ROW)
			change.new_row = take_row(&cursor, &written, layout, places);
		if (rows & ROWS_ARE_ONE)
			change.old_row = change.new_row;
		callback(arg, &change, stamp);
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
}
