/*
 * columns.c
 *	  Works out which column each field of an image is, and arranges the cells as a feed has them.
 *
 * An image names no column, but the catalog at the end of the fetch tells enough.  Columns are only
 * ever added at the end, so if none was dropped during the fetch, every image is a leading part of
 * the present ones.  If some were, we trust only two counts of fields: that of all the columns, and
 * that of the remaining ones provided that none of those is new.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "source/postgres/trigger/trigger.h"
#include "support/support.h"

#define NO_FIELD PG_INT32_MAX

/* How to read the images that have a number of fields within these bounds. */
typedef struct Reading
{
	int fewest;
	int most;
	int *fields; /* for each of the feed's columns, or NO_FIELD */
} Reading;

struct Arrangement
{
	int ncolumns;
	Cell *blanks;	   /* for columns that an image lacks */
	Oid *binary_types; /* that a binary cell must have; invalid if it must be text */
	Reading present;
	Reading former; /* with the columns that were dropped during the fetch */
	bool is_partial;
	bool is_unconfirmed;	 /* by the catalog, so another type may well mean another column */
	MemoryContext converted; /* of one entry's cells that had another type */
	Cell *old_cells;
	Cell *new_cells;
};

/* Any change to a column writes its pg_attribute row. */
bool
repl_trigger_is_as_described(const Feed *feed, List *columns)
{
	const ColumnFacts *facts = repl_pg_facts(feed->table)->columns;
	int position = 0;

	foreach_item (LeafColumn, column, columns)
	{
		if (column->is_dropped)
			continue;
		if (position == feed->table->ncolumns || feed->table->columns[position].id != column->id ||
			facts[position].stamp != column->stamp)
			return false;
		position++;
	}
	return columns == NIL || position == feed->table->ncolumns;
}

/* All that is left to go by for the last changes to a table that was then dropped. */
static List *
described_columns(const SourceTable *table)
{
	List *columns = NIL;

	for (int i = 0; i < table->ncolumns; i++)
	{
		LeafColumn *column = palloc(sizeof(LeafColumn));

		*column = (LeafColumn){.id = table->columns[i].id, .name = table->columns[i].name};
		columns = lappend(columns, column);
	}
	return columns;
}

/*
 * A partition numbers its columns as it likes.  Returns -1 if the description has no such column.
 */
static int
described_position(const Feed *feed, const LeafColumn *column, List *table_columns)
{
	if (!repl_pg_facts(feed->table)->partitioned)
		return repl_description_position(feed->table, column->id);
	foreach_item (LeafColumn, namesake, table_columns)
		if (!namesake->is_dropped && strcmp(namesake->name, column->name) == 0)
			return repl_description_position(feed->table, namesake->id);
	return -1;
}

List *
repl_trigger_older_columns(const Feed *feed, List *leaf_columns, List *table_columns)
{
	List *older = NIL;

	foreach_item (LeafColumn, column, leaf_columns)
		if (column->is_dropped || described_position(feed, column, table_columns) >= 0)
			older = lappend(older, column);
	return older;
}

static Reading
create_reading(int ncolumns)
{
	Reading reading = {.fields = palloc(ncolumns * sizeof(int))};

	for (int i = 0; i < ncolumns; i++)
		reading.fields[i] = NO_FIELD;
	return reading;
}

static void
add_field(Reading *reading, const Feed *feed, int position)
{
	if (position >= 0 && repl_pg_is_sent(feed, position))
		reading->fields[position] = reading->most;
	reading->most++;
}

/* No row could be found by a key that its image lacks. */
static void
require_key(Reading *reading, const Feed *feed)
{
	for (int i = 0; i < list_length(feed->table->key); i++)
	{
		int position = list_nth_int(feed->table->key, i);

		if (repl_pg_is_sent(feed, position))
			reading->fewest =
				Max(reading->fewest, Min(reading->fields[position], reading->most) + 1);
	}
}

static void
plan_readings(Arrangement *arrangement, const Feed *feed, List *leaf_columns, List *table_columns)
{
	Reading *present = &arrangement->present;
	Reading *former = &arrangement->former;
	bool may_have_grown = false;

	foreach_item (LeafColumn, column, leaf_columns)
	{
		int position = described_position(feed, column, table_columns);

		if (!column->is_dropped || column->is_recent)
			add_field(former, feed, position);
		if (column->is_dropped)
			continue;
		add_field(present, feed, position);
		arrangement->is_partial |= position < 0;
		may_have_grown = column->is_recent;
	}
	former->fewest = former->most;
	if (former->most > present->most)
		present->fewest = present->most + may_have_grown;
	require_key(present, feed);
	require_key(former, feed);
}

Arrangement *
repl_arrangement_create(const Source *source, const Feed *feed, Oid leaf, List *leaf_columns,
						List *table_columns)
{
	const TableFacts *facts = repl_pg_facts(feed->table);
	int ncolumns = feed->table->ncolumns;
	Arrangement *arrangement = palloc0(sizeof(Arrangement));

	arrangement->ncolumns = ncolumns;
	arrangement->blanks = palloc(ncolumns * sizeof(Cell));
	arrangement->binary_types = palloc(ncolumns * sizeof(Oid));
	arrangement->old_cells = palloc(ncolumns * sizeof(Cell));
	arrangement->new_cells = palloc(ncolumns * sizeof(Cell));
	arrangement->converted =
		AllocSetContextCreate(CurrentMemoryContext, "replication cells", ALLOCSET_SMALL_SIZES);
	arrangement->present = create_reading(ncolumns);
	arrangement->former = create_reading(ncolumns);
	for (int i = 0; i < ncolumns; i++)
	{
		arrangement->blanks[i] =
			(Cell){.state = repl_pg_is_sent(feed, i) ? CELL_NULL : CELL_ABSENT};
		arrangement->binary_types[i] =
			repl_pg_allows_binary(source, feed, i) ? facts->columns[i].type : InvalidOid;
	}

	bool is_gone = leaf_columns == NIL;

	arrangement->is_unconfirmed = is_gone;
	if (is_gone && leaf == facts->id)
		leaf_columns = described_columns(feed->table);
	plan_readings(arrangement, feed, leaf_columns, table_columns);
	if (is_gone)
		arrangement->present.fewest = ncolumns;

	/* The names in a partition that has left its table say nothing about that table. */
	if (facts->partitioned && (is_gone || table_columns == NIL))
		arrangement->present.most = arrangement->former.most = -1;
	return arrangement;
}

bool
repl_arrangement_is_partial(const Arrangement *arrangement)
{
	return arrangement->is_partial;
}

static inline bool
fits(const Reading *reading, const RowImage *image)
{
	return image->count >= reading->fewest && image->count <= reading->most;
}

static bool
convert(const Arrangement *arrangement, Cell *cell, Oid type)
{
	MemoryContext caller = MemoryContextSwitchTo(arrangement->converted);
	bool converted = !arrangement->is_unconfirmed && repl_pg_cell_to_text(cell, type);

	MemoryContextSwitchTo(caller);
	return converted;
}

/* The binary form of one type must never reach the receive function of another. */
static inline bool
arrange(const Arrangement *arrangement, const RowImage *image, Cell *cells)
{
	const Reading *reading =
		likely(fits(&arrangement->present, image)) ? &arrangement->present : &arrangement->former;

	if (unlikely(!fits(reading, image)))
		return false;
	for (int i = 0; i < arrangement->ncolumns; i++)
	{
		int field = reading->fields[i];
		Oid type = arrangement->binary_types[i];

		cells[i] = field < image->count ? image->cells[field] : arrangement->blanks[i];
		if (cells[i].state == CELL_BINARY &&
			unlikely(!OidIsValid(type) || (image->types[field] != type &&
										   !convert(arrangement, &cells[i], image->types[field]))))
			return false;
	}
	return true;
}

bool
repl_arrangement_apply(Arrangement *arrangement, const LogEntry *entry, SourceEvent *event)
{
	MemoryContextReset(arrangement->converted);
	event->old_cells = entry->change == CHANGE_INSERT ? NULL : arrangement->old_cells;
	event->new_cells = entry->change == CHANGE_DELETE ? NULL : arrangement->new_cells;
	return !entry->is_lost &&
		   (event->old_cells == NULL ||
			arrange(arrangement, &entry->old_row, arrangement->old_cells)) &&
		   (event->new_cells == NULL ||
			arrange(arrangement, &entry->new_row, arrangement->new_cells));
}
