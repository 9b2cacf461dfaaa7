/*
 * mapping.c
 *	  Arranges the cells of a leaf's change as a feed's description has them.
 *
 * Columns are matched by name, since partitions order theirs as they like.  The stream gives each
 * change in the layout of its own time, which need not be the described one.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "source/postgres/log/log.h"

typedef struct MappedColumn
{
	int from;			/* position in the leaf's tuples, or -1 */
	CellState fallback; /* without one */
	bool in_identity;
	bool must_be_sent;
	Oid other_type; /* the leaf's, if it is not the described one */
} MappedColumn;

struct Mapping
{
	int ncolumns;
	MappedColumn *columns;
	bool exact;
	bool needs_whole_rows;
	bool identity_has_key;
	bool lacks_key;			 /* the leaf's tuples have no column for part of the key */
	MemoryContext converted; /* NULL unless a column has another type */
	Cell *old_cells;
	Cell *new_cells;
};

/* Starts where the column usually is. */
static int
find_column(const PgoutputColumn *columns, int ncolumns, const char *name, int guess)
{
	for (int i = 0; i < ncolumns; i++)
		if (strcmp(columns[(guess + i) % ncolumns].name, name) == 0)
			return (guess + i) % ncolumns;
	return -1;
}

/* "sent" is the same column in the leaf's tuples, or NULL. */
static void
map_column(Mapping *mapping, const Feed *feed, int position, const PgoutputColumn *sent, int from)
{
	const SourceColumn *described = &feed->table->columns[position];
	Oid type = repl_pg_facts(feed->table)->columns[position].type;
	bool in_key = list_member_int(feed->table->key, position);
	MappedColumn *column = &mapping->columns[position];

	mapping->exact &= sent != NULL && sent->type == type && sent->typmod == described->typmod;
	if (in_key)
		mapping->identity_has_key &= sent != NULL && sent->in_identity;
	if (!repl_pg_is_sent(feed, position))
		return;
	column->fallback = CELL_NULL;
	if (sent == NULL)
	{
		mapping->lacks_key |= in_key;
		return;
	}
	column->from = from;
	column->in_identity = sent->in_identity;
	column->must_be_sent = in_key || mapping->needs_whole_rows || !described->may_be_unsent;
	column->other_type = sent->type == type ? InvalidOid : sent->type;
	if (sent->type != type && mapping->converted == NULL)
		mapping->converted =
			AllocSetContextCreate(CurrentMemoryContext, "replication cells", ALLOCSET_SMALL_SIZES);
}

/* Sets each described column's place among those sent, or -1.  True if the names are all alike. */
static bool
place_by_name(SourceTable *table, const PgoutputColumn *columns, int ncolumns, int *places)
{
	bool is_alike = true;
	int expected = 0;

	for (int i = 0; i < table->ncolumns; i++)
	{
		places[i] = find_column(columns, ncolumns, table->columns[i].name, expected);
		if (table->columns[i].generated != NULL)
		{
			expected += places[i] >= 0;
			continue;
		}

		/* Only their order tells that two columns have traded names. */
		is_alike &= repl_pg_facts(table)->partitioned ? places[i] >= 0 : places[i] == expected;
		expected++;
	}
	return is_alike && expected == ncolumns;
}

Mapping *
repl_mapping_create(const Feed *feed, const PgoutputColumn *columns, int ncolumns)
{
	const SourceTable *table = feed->table;
	Mapping *mapping = palloc0(sizeof(Mapping));
	int *places = palloc(table->ncolumns * sizeof(int));

	mapping->ncolumns = table->ncolumns;
	mapping->columns = palloc(table->ncolumns * sizeof(MappedColumn));
	mapping->old_cells = palloc(table->ncolumns * sizeof(Cell));
	mapping->new_cells = palloc(table->ncolumns * sizeof(Cell));
	mapping->needs_whole_rows = repl_log_needs_whole_rows(feed);
	mapping->identity_has_key = true;
	mapping->exact = place_by_name(feed->table, columns, ncolumns, places);
	if (!mapping->exact && table->former != NULL)
		places = repl_log_identify_columns(feed, columns, ncolumns);
	for (int i = 0; i < table->ncolumns; i++)
	{
		mapping->columns[i] = (MappedColumn){.from = -1, .fallback = CELL_ABSENT};

		/* We compute these, though from 18 on the stored ones are sent. */
		if (table->columns[i].generated == NULL)
			map_column(mapping, feed, i, places[i] < 0 ? NULL : &columns[places[i]], places[i]);
	}
	return mapping;
}

bool
repl_mapping_is_exact(const Mapping *mapping)
{
	return mapping->exact;
}

static inline void
arrange(const Mapping *mapping, const PgoutputTuple *tuple, bool whole, Cell *cells)
{
	for (int i = 0; i < mapping->ncolumns; i++)
	{
		const MappedColumn *column = &mapping->columns[i];

		if (!whole && !column->in_identity)
			cells[i] = (Cell){.state = CELL_ABSENT};
		else if (column->from < 0)
			cells[i] = (Cell){.state = column->fallback};
		else
			cells[i] = tuple->cells[column->from];
	}
}

/* Takes unsent values from the old row.  False if one that the feed needs stays unknown. */
static bool
fill_unchanged(Mapping *mapping, const PgoutputMessage *message)
{
	for (int i = 0; i < mapping->ncolumns; i++)
	{
		CellState old = message->old.present ? mapping->old_cells[i].state : CELL_ABSENT;

		if (old == CELL_UNCHANGED)
			return false;
		if (!message->new.present || mapping->new_cells[i].state != CELL_UNCHANGED)
			continue;
		if (old == CELL_TEXT || old == CELL_BINARY)
			mapping->new_cells[i] = mapping->old_cells[i];
		else if (mapping->columns[i].must_be_sent || message->change == CHANGE_INSERT)
			return false;
	}
	return true;
}

static bool
convert_cells(const Mapping *mapping, Cell *cells)
{
	for (int i = 0; i < mapping->ncolumns; i++)
		if (OidIsValid(mapping->columns[i].other_type) && cells[i].state == CELL_BINARY &&
			!repl_pg_cell_to_text(&cells[i], mapping->columns[i].other_type))
			return false;
	return true;
}

/* The binary form of one type must never reach the receive function of another. */
static bool
convert_other_types(Mapping *mapping, const PgoutputMessage *message)
{
	MemoryContextReset(mapping->converted);

	MemoryContext caller = MemoryContextSwitchTo(mapping->converted);
	bool converted = (!message->old.present || convert_cells(mapping, mapping->old_cells)) &&
					 (!message->new.present || convert_cells(mapping, mapping->new_cells));

	MemoryContextSwitchTo(caller);
	return converted;
}

static inline bool
identifies_row(const Mapping *mapping, const PgoutputMessage *message)
{
	if (mapping->lacks_key)
		return false;
	return message->change == CHANGE_INSERT || message->old_is_whole ||
		   (!mapping->needs_whole_rows && mapping->identity_has_key);
}

bool
repl_mapping_apply(Mapping *mapping, const PgoutputMessage *message, SourceEvent *event)
{
	if (!identifies_row(mapping, message))
		return false;
	event->change = message->change;
	if (message->old.present)
	{
		arrange(mapping, &message->old, message->old_is_whole, mapping->old_cells);
		event->old_cells = mapping->old_cells;
	}
	if (message->new.present)
	{
		arrange(mapping, &message->new, true, mapping->new_cells);
		event->new_cells = mapping->new_cells;
	}
	if ((message->old.has_unchanged || message->new.has_unchanged) &&
		!fill_unchanged(mapping, message))
		return false;
	return likely(mapping->converted == NULL) || convert_other_types(mapping, message);
}
