/*
 * modes.c
 *	  The write modes, each as plain changes to a table with a few more columns.
 *
 * soft_delete keeps the key and never deletes.  append has no key and only inserts.  history is
 * keyed by the row's key and valid_to, so the open version is the one whose valid_to is null, and
 * closing it is a change of key.
 */
#include "postgres.h"

#include "access/nbtree.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_type.h"
#include "commands/sequence.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"
#include "utils/typcache.h"

#include "flow/modes.h"
#include "flow/route.h"

#define MOST_MODE_COLUMNS 3

static int
add_column(Layout *stored, const char *name, Oid type)
{
	if (repl_layout_find(stored, name) >= 0)
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_COLUMN),
				errmsg("column \"%s\" has a name that the write mode needs", name),
				errhint("Give it another name in a projection, or use exclude_columns."));

	LayoutColumn *column = &stored->columns[stored->ncolumns];

	*column = (LayoutColumn){.name = name};
	repl_layout_set_type(column, type, -1, type == TEXTOID ? DEFAULT_COLLATION_OID : InvalidOid);
	return stored->ncolumns++;
}

static void
add_change_columns(Layout *stored)
{
	add_column(stored, CHANGE_TYPE_COLUMN, TEXTOID);
	add_column(stored, CHANGE_DATE_COLUMN, TIMESTAMPTZOID);
	add_column(stored, CHANGE_SEQ_COLUMN, INT8OID);
}

/* A row's changes stay easy to find, in order. */
static void
demote_key_to_index(Layout *stored)
{
	LayoutIndex *index = palloc0(sizeof(LayoutIndex));

	index->method = "btree";
	for (int i = 0; i < stored->nkeys; i++)
		index->columns = lappend_int(index->columns, stored->keys[i]);
	index->columns = lappend_int(index->columns, stored->ncolumns - 1);
	stored->indexes = lcons(index, list_copy(stored->indexes));
	stored->nkeys = 0;
}

Layout
repl_mode_layout(const FlowTable *table, const Layout *layout)
{
	Layout stored = *layout;

	stored.columns = palloc((layout->ncolumns + MOST_MODE_COLUMNS) * sizeof(LayoutColumn));
	memcpy(stored.columns, layout->columns, layout->ncolumns * sizeof(LayoutColumn));
	stored.keys = palloc((layout->nkeys + 1) * sizeof(int));
	for (int i = 0; i < layout->nkeys; i++)
		stored.keys[i] = layout->keys[i];

	if (layout->nkeys == 0 &&
		(table->write_mode == WRITE_SOFT_DELETE || table->write_mode == WRITE_HISTORY))
		ereport(ERROR, errcode(ERRCODE_INVALID_TABLE_DEFINITION),
				errmsg("table %s has no key, which its write mode needs", table->label),
				errhint("Pass key to add_table, or use write_mode 'mirror' or 'append' for it."));

	if (table->write_mode == WRITE_HISTORY)
	{
		add_column(&stored, VALID_FROM_COLUMN, TIMESTAMPTZOID);
		stored.keys[stored.nkeys++] = add_column(&stored, VALID_TO_COLUMN, TIMESTAMPTZOID);
		stored.key_may_be_null = true;
	}
	else if (table->write_mode != WRITE_MIRROR)
		add_change_columns(&stored);
	if (table->write_mode == WRITE_APPEND)
		demote_key_to_index(&stored);
	return stored;
}

void
repl_mode_check_columns(const FlowTable *table, const Layout *stored, int first,
						const LayoutColumn *actual)
{
	for (int i = first; i < stored->ncolumns; i++)
	{
		const LayoutColumn *column = &stored->columns[i];

		if (actual[i].type != column->type || actual[i].typmod != column->typmod)
			ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
					errmsg("column \"%s\" of the target of %s has type %s", column->name,
						   table->label,
						   format_type_with_typemod(actual[i].type, actual[i].typmod)),
					errhint("The write mode needs it to be %s.", format_type_be(column->type)));
	}
}

/* The operator class does not count the trailing spaces of a bpchar. */
static bool
has_spellings(const LayoutColumn *column)
{
	TypeCacheEntry *type = lookup_type_cache(column->type, TYPECACHE_BTREE_OPFAMILY);
	Oid input = type->btree_opintype;
	Oid same_if_equal = get_opfamily_proc(type->btree_opf, input, input, BTEQUALIMAGE_PROC);

	return !OidIsValid(same_if_equal) || (input == BPCHAROID && column->typmod < 0) ||
		   !DatumGetBool(
			   OidFunctionCall1Coll(same_if_equal, column->collation, ObjectIdGetDatum(input)));
}

bool
repl_mode_key_has_spellings(const Layout *layout)
{
	for (int i = 0; i < layout->nkeys; i++)
		if (has_spellings(&layout->columns[layout->keys[i]]))
			return true;
	return false;
}

/* The row with the mode's columns still null. */
static Row *
widen(const ModeWriter *writer, const Row *row)
{
	Row *wide = repl_row_create(writer->stored);

	memcpy(wide->values, row->values, writer->layout->ncolumns * sizeof(Datum));
	memcpy(wide->nulls, row->nulls, writer->layout->ncolumns);
	return wide;
}

static void
set_mode_column(const ModeWriter *writer, Row *row, int offset, Datum value)
{
	row->values[writer->layout->ncolumns + offset] = value;
	row->nulls[writer->layout->ncolumns + offset] = false;
}

static void
store(const ModeWriter *writer, Row *old_row, Row *new_row)
{
	Change change = repl_change_between(old_row, new_row);

	writer->store(writer->arg, &change);
}

static void
write_marked(ModeWriter *writer, const Change *change, TimestampTz time)
{
	static const char *const types[] = {
		[CHANGE_INSERT] = "I", [CHANGE_UPDATE] = "U", [CHANGE_DELETE] = "D"};
	Row *row = widen(writer, change->kind == CHANGE_DELETE ? change->old_row : change->new_row);
	bool loaded = writer->loading && change->kind == CHANGE_INSERT;
	bool adds = writer->table->write_mode == WRITE_APPEND || change->kind == CHANGE_INSERT;

	if (!OidIsValid(writer->sequence))
		writer->sequence = repl_change_sequence();
	set_mode_column(writer, row, 0, CStringGetTextDatum(loaded ? "L" : types[change->kind]));
	set_mode_column(writer, row, 1, TimestampTzGetDatum(time));
	set_mode_column(writer, row, 2, Int64GetDatum(nextval_internal(writer->sequence, false)));
	store(writer, adds ? NULL : row, row);
}

bool
repl_mode_is_marked_deleted(const Layout *layout, const Row *row)
{
	return !row->nulls[layout->ncolumns] &&
		   strcmp(TextDatumGetCString(row->values[layout->ncolumns]), "D") == 0;
}

static void
close_version(const ModeWriter *writer, const Row *row, TimestampTz time)
{
	Row *open = widen(writer, row);
	Row *closed = widen(writer, row);

	set_mode_column(writer, closed, 1, TimestampTzGetDatum(time));
	closed->unchanged = palloc(writer->stored->ncolumns);
	for (int i = 0; i < writer->stored->ncolumns; i++)
	{
		closed->unchanged[i] = !repl_layout_is_key(writer->stored, i);
		open->nulls[i] |= closed->unchanged[i];
		closed->nulls[i] |= closed->unchanged[i];
	}
	store(writer, open, closed);
}

static void
write_version(const ModeWriter *writer, const Change *change, TimestampTz time)
{
	if (change->old_row != NULL)
		close_version(writer, change->old_row, time);
	else if (repl_table_retains_rows(writer->table) && !writer->loading)
		close_version(writer, change->new_row, time); /* a retained row has one open */

	if (change->new_row != NULL)
	{
		Row *row = widen(writer, change->new_row);

		set_mode_column(writer, row, 0, TimestampTzGetDatum(time));
		store(writer, NULL, row);
	}
}

void
repl_mode_write(ModeWriter *writer, const Change *change, TimestampTz time)
{
	if (writer->table->write_mode == WRITE_MIRROR)
		writer->store(writer->arg, change);
	else if (writer->table->write_mode == WRITE_HISTORY)
		write_version(writer, change, time);
	else if (change->kind == CHANGE_UPDATE && writer->layout->nkeys == 0)
	{
		write_marked(writer, &(Change){CHANGE_DELETE, .old_row = change->old_row}, time);
		write_marked(writer, &(Change){CHANGE_INSERT, .new_row = change->new_row}, time);
	}
	else
		write_marked(writer, change, time);
}
