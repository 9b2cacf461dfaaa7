/*
 * scan.c
 *	  Reads a foreign table's rows, or those that may have changed, as cells that hold datums.
 *
 * The flow's filter is not handed to the wrapper: a source that ignores case or trailing spaces
 * would leave out rows that it lets pass.
 */
#include "postgres.h"

#include "access/table.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "source/fdw/fdw_source.h"
#include "support/support.h"

/* A column that is read. */
typedef struct Field
{
	Cell *cell;
	Oid type;
	int attribute; /* its place in an adapter's row */
	bool is_varlena;
	bool as_text;
} Field;

typedef struct FdwScan FdwScan;

struct FdwScan
{
	FdwSource *source;
	MemoryContext context;
	Feed feed;
	Oid table;
	bool needs_check;			 /* that the source still has it as described */
	bool (*next)(FdwScan *scan); /* fills the cells; false after the last row */

	List *names; /* of the fields */
	Field *fields;
	Cell *cells;
	bool row_is_gone;
	List *position; /* its fields, after the last row */

	Cursor *cursor;
	Totals *totals; /* NULL unless the source is a file */
	AdapterRead *read;
	Trail *trail; /* of the watermark */
	int watermark_field;
	Entries *entries;
	MemoryContext batch; /* for the entries whose rows are being read */
	List *unfound;		 /* of their keys */
};

static int
add_field(FdwScan *scan, Relation table, int position)
{
	const char *name = scan->feed.table->columns[position].name;
	int known = repl_text_position(scan->names, name);
	Form_pg_attribute column = repl_fdw_column(table, name);

	if (known >= 0)
		return known;
	scan->fields[list_length(scan->names)] =
		(Field){&scan->cells[position], column->atttypid, column->attnum - 1, column->attlen == -1,
				scan->feed.formats[position] == FORMAT_TEXT};
	scan->names = lappend(scan->names, (char *) name);
	return list_length(scan->names) - 1;
}

/* A change table's key comes first. */
static void
plan_fields(FdwScan *scan, Relation table)
{
	const SourceTable *description = scan->feed.table;

	scan->fields = palloc(description->ncolumns * sizeof(Field));
	scan->cells = palloc(description->ncolumns * sizeof(Cell));
	foreach_item (SourceColumn, column, scan->feed.key)
		add_field(scan, table, (int) (column - description->columns));
	for (int i = 0; i < description->ncolumns; i++)
	{
		scan->cells[i] = (Cell){.state = CELL_ABSENT};
		if (repl_text_equal(description->columns[i].name, scan->feed.watermark))
			scan->watermark_field = add_field(scan, table, i);
		else if (scan->feed.formats[i] != FORMAT_UNUSED)
			add_field(scan, table, i);
	}
}

static inline void
fill_cell(const Field *field, Datum value, bool isnull)
{
	if (isnull)
		*field->cell = (Cell){.state = CELL_NULL};
	else if (unlikely(field->as_text))
		*field->cell = repl_text_cell(repl_value_text(field->type, value));
	else
		*field->cell = repl_cell_of_datum(
			field->is_varlena ? PointerGetDatum(PG_DETOAST_DATUM_PACKED(value)) : value);
}

/* The file may have been replaced since the scan began. */
static void
check_file(const FdwScan *scan, const TupleTableSlot *row)
{
	if (row != NULL)
		repl_fdw_totals_note(scan->totals, row);
	else
	{
		repl_fdw_check_workbook(scan->source);
		repl_fdw_totals_end(scan->totals);
	}
}

static inline TupleTableSlot *
fetch_row(FdwScan *scan)
{
	TupleTableSlot *row = repl_fdw_cursor_next(scan->cursor);

	if (row == NULL)
		scan->cursor = NULL;
	if (scan->totals != NULL)
		check_file(scan, row);
	for (int i = 0; row != NULL && i < list_length(scan->names); i++)
		fill_cell(&scan->fields[i], row->tts_values[i], row->tts_isnull[i]);
	return row;
}

static bool
next_row(FdwScan *scan)
{
	return fetch_row(scan) != NULL;
}

static bool
next_watermarked_row(FdwScan *scan)
{
	TupleTableSlot *row = fetch_row(scan);

	if (row != NULL && !row->tts_isnull[scan->watermark_field])
		repl_fdw_trail_note(scan->trail, row->tts_values[scan->watermark_field]);
	return row != NULL;
}

static bool
next_adapted_row(FdwScan *scan)
{
	const Adapter *adapter = scan->source->adapter;
	MemoryContext caller = MemoryContextSwitchTo(scan->context);

	repl_fdw_watch_begin(scan->source);

	const AdapterRow *row = adapter->next(scan->read);
	char *token = row == NULL ? adapter->token(scan->read) : NULL;

	repl_fdw_watch_end();
	if (token != NULL)
		scan->position = list_make1(token);
	MemoryContextSwitchTo(caller);
	if (row == NULL)
		return false;

	scan->row_is_gone = row->deleted;
	for (int i = 0; i < list_length(scan->names); i++)
	{
		int attribute = scan->fields[i].attribute;
		bool is_set = !row->deleted || i < list_length(scan->feed.key);

		fill_cell(&scan->fields[i], is_set ? row->values[attribute] : 0,
				  !is_set || row->nulls[attribute]);
	}
	return true;
}

static bool
is_same_key(const List *a, const List *b)
{
	foreach_item (char, value, a)
		if (!repl_text_equal(value, list_nth(b, value_index)))
			return false;
	return true;
}

/* By their text, so that a key which the source finds under another spelling counts as gone. */
static void
note_found(FdwScan *scan, const TupleTableSlot *row)
{
	List *key = NIL;

	for (int i = 0; i < list_length(scan->feed.key); i++)
		key = lappend(key, row->tts_isnull[i]
							   ? NULL
							   : repl_value_text(scan->fields[i].type, row->tts_values[i]));
	for (int i = list_length(scan->unfound) - 1; i >= 0; i--)
		if (is_same_key(list_nth(scan->unfound, i), key))
			scan->unfound = list_delete_nth_cell(scan->unfound, i);
}

/* False if no entries are left. */
static bool
begin_batch(FdwScan *scan)
{
	char *condition;

	MemoryContextReset(scan->batch);

	MemoryContext caller = MemoryContextSwitchTo(scan->batch);

	scan->unfound = repl_fdw_entries_next(scan->entries, &condition);
	if (scan->unfound != NIL)
	{
		Relation table = scan->needs_check ? repl_fdw_open(scan->source, scan->feed.table, true)
										   : table_open(scan->table, NoLock);

		scan->needs_check = false;
		scan->cursor = repl_fdw_cursor_open(scan->source, table, scan->names, condition);
		table_close(table, NoLock);
	}
	MemoryContextSwitchTo(caller);
	return scan->unfound != NIL;
}

static void
take_unfound(FdwScan *scan)
{
	const List *key = llast(scan->unfound);

	scan->unfound = list_delete_last(scan->unfound);
	for (int i = 0; i < list_length(scan->names); i++)
		*scan->fields[i].cell =
			i < list_length(key) ? repl_text_cell(list_nth(key, i)) : (Cell){.state = CELL_ABSENT};
}

/* For each batch of entries, the rows that are there and then the keys of those that are not. */
static bool
next_logged_row(FdwScan *scan)
{
	do
	{
		TupleTableSlot *row = scan->cursor == NULL ? NULL : fetch_row(scan);

		scan->row_is_gone = row == NULL;
		if (row != NULL)
			note_found(scan, row);
		else if (scan->unfound != NIL)
			take_unfound(scan);
		else
			continue;
		return true;
	} while (begin_batch(scan));
	return false;
}

static bool
is_adapted(const FdwSource *source, const Feed *feed, Relation table)
{
	return source->adapter != NULL && feed->key != NIL && source->adapter->tracks_changes(table);
}

static void
begin_adapted(FdwScan *scan, Relation table, const char *token)
{
	if (pg_class_aclcheck(scan->table, GetUserId(), ACL_SELECT) != ACLCHECK_OK)
		aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_FOREIGN_TABLE, RelationGetRelationName(table));
	repl_fdw_watch_begin(scan->source);
	scan->read = scan->source->adapter->begin(table, token);
	repl_fdw_watch_end();
	scan->next = next_adapted_row;
}

static void
begin_plain(FdwScan *scan, Relation table)
{
	scan->cursor = repl_fdw_cursor_open(scan->source, table, scan->names, "true");
	scan->next = next_row;
}

static void
begin_watermarked(FdwScan *scan, Relation table, List *position, bool only_changes)
{
	scan->trail = repl_fdw_trail_begin(repl_fdw_column(table, scan->feed.watermark), position);
	scan->cursor =
		repl_fdw_cursor_open(scan->source, table, scan->names,
							 only_changes ? repl_fdw_trail_condition(scan->trail) : "true");
	scan->next = next_watermarked_row;
}

/*
 * The entries that a whole scan makes needless are left for the next poll, to which they are
 * harmless.
 */
static void
begin_logged(FdwScan *scan, Relation table, List *position, bool only_changes)
{
	if (!only_changes)
	{
		repl_fdw_change_table(scan->source, &scan->feed);
		scan->position = position != NIL ? position : list_make1("");
		begin_plain(scan, table);
		return;
	}
	scan->entries = repl_fdw_entries_read(scan->source, &scan->feed, table, position);
	scan->batch = repl_context_create(scan->context, "replication entries");
	scan->next = next_logged_row;
}

static void
begin_reading(FdwScan *scan, Relation table, const ScanRequest *request)
{
	List *position = repl_fdw_position_read(scan->source, &scan->feed, request->position);
	bool tracks = request->kind != SCAN_ROWS;
	bool only_changes = request->kind == SCAN_CHANGES;

	/* Options can change until the table is locked. */
	if (only_changes && position == NIL)
		ereport(
			ERROR, errcode(ERRCODE_REPL_GAP),
			errmsg("the options for source table %s changed during a poll", scan->feed.table->id));
	if (tracks && scan->feed.watermark != NULL)
		begin_watermarked(scan, table, position, only_changes);
	else if (tracks && scan->feed.change_table.name != NULL)
		begin_logged(scan, table, position, only_changes);
	else if (tracks && is_adapted(scan->source, &scan->feed, table))
		begin_adapted(scan, table, only_changes ? linitial(position) : NULL);
	else
		begin_plain(scan, table);
}

Tracking
repl_fdw_tracking(Source *source, const Feed *feed, const char *position)
{
	List *fields = repl_fdw_position_read((FdwSource *) source, feed, position);

	if (fields == NIL || (feed->watermark == NULL && feed->key == NIL))
		return TRACKS_NOTHING;
	if (feed->watermark != NULL)
		return TRACKS_MOST;
	return feed->change_table.name == NULL || repl_fdw_entries_are_purged(fields) ? TRACKS_ALL
																				  : TRACKS_MOST;
}

void
repl_fdw_begin_scan(Source *source, const ScanRequest *request)
{
	FdwSource *self = (FdwSource *) source;

	if (self->scan != NULL)
		MemoryContextDelete(self->scan->context);
	self->scan = NULL;

	MemoryContext context = repl_context_create(self->context, "replication scan");
	MemoryContext caller = MemoryContextSwitchTo(context);
	FdwScan *scan = self->scan = palloc(sizeof(FdwScan));

	*scan = (FdwScan){self, context, .feed = *request->feed};
	self->hides_values = scan->feed.hides_values;

	/*
	 * Without a word, wrappers round to a column's former type, and some read one that has gone as
	 * null.  A change table is mostly empty, so there the check waits for the first entry.
	 */
	scan->needs_check = request->kind == SCAN_CHANGES && scan->feed.change_table.name != NULL;

	Relation table =
		repl_fdw_open(self, scan->feed.table, !scan->needs_check && self->adapter == NULL);

	scan->table = RelationGetRelid(table);
	plan_fields(scan, table);
	scan->totals = repl_fdw_totals_begin(self, &scan->feed, table, scan->names);
	repl_fdw_check_workbook(self);
	begin_reading(scan, table, request);
	table_close(table, NoLock);
	MemoryContextSwitchTo(caller);
}

const Cell *
repl_fdw_scan(Source *source)
{
	FdwScan *scan = ((FdwSource *) source)->scan;

	return scan->next(scan) ? scan->cells : NULL;
}

bool
repl_fdw_row_is_gone(Source *source)
{
	return ((FdwSource *) source)->scan->row_is_gone;
}

char *
repl_fdw_scan_position(Source *source)
{
	FdwScan *scan = ((FdwSource *) source)->scan;
	List *fields = scan->trail != NULL	   ? repl_fdw_trail_end(scan->trail)
				   : scan->entries != NULL ? repl_fdw_entries_fields(scan->entries)
										   : scan->position;

	return fields == NIL ? NULL : repl_fdw_position_write(scan->source, &scan->feed, fields);
}

char *
repl_fdw_purge(Source *source)
{
	FdwScan *scan = ((FdwSource *) source)->scan;

	return scan->entries == NULL ? NULL : repl_fdw_entries_purge(scan->entries);
}
