/*
 * columns.c
 *	  Works out which column each field of an image is, and arranges the cells as a feed has them.
 *
 * An image names no column.  Unless its entry is traced, we go by the catalog at the end of the
 * fetch.  Columns are only ever added at the end, so if none was dropped during the fetch, every
 * image is a leading part of the present ones.  If some were, we trust only two counts of fields:
 * that of all the columns, and that of the remaining ones provided that none of those is new.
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
	int described; /* how many leading fields are columns that the description has */
	int *fields;   /* for each of the feed's columns, or NO_FIELD */
} Reading;

struct Arrangement
{
	const Feed *feed;
	List *leaf_columns;
	List *table_columns;
	int ncolumns;
	Cell *blanks;	   /* for columns that an image lacks */
	Oid *binary_types; /* that a binary cell must have; invalid if it must be text */
	Reading present;
	Reading former; /* with the columns that were dropped during the fetch */
	Reading traced; /* for the entries with the next */
	StringInfoData trace;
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

static Reading
empty_reading(int *fields, int ncolumns)
{
	Reading reading = {.fields = fields};

	for (int i = 0; i < ncolumns; i++)
		reading.fields[i] = NO_FIELD;
	return reading;
}

static void
add_field(Reading *reading, const Feed *feed, int position)
{
	if (position >= 0 && repl_pg_is_sent(feed, position))
		reading->fields[position] = reading->most;
	reading->described += position >= 0 && reading->described == reading->most;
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

	arrangement->feed = feed;
	arrangement->ncolumns = ncolumns;
	arrangement->blanks = palloc(ncolumns * sizeof(Cell));
	arrangement->binary_types = palloc(ncolumns * sizeof(Oid));
	arrangement->old_cells = palloc(ncolumns * sizeof(Cell));
	arrangement->new_cells = palloc(ncolumns * sizeof(Cell));
	arrangement->converted =
		AllocSetContextCreate(CurrentMemoryContext, "replication cells", ALLOCSET_SMALL_SIZES);
	arrangement->present = empty_reading(palloc(ncolumns * sizeof(int)), ncolumns);
	arrangement->former = empty_reading(palloc(ncolumns * sizeof(int)), ncolumns);
	arrangement->traced = (Reading){.most = -1, .fields = palloc(ncolumns * sizeof(int))};
	initStringInfo(&arrangement->trace);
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
	else
		arrangement->leaf_columns = leaf_columns;
	arrangement->table_columns = table_columns;
	return arrangement;
}

/* A writer with an old snapshot has more columns than it traces, which were added since. */
static void
plan_traced_reading(Arrangement *arrangement, Cell trace)
{
	const Feed *feed = arrangement->feed;
	Reading *reading = &arrangement->traced;
	bool dropped[MaxHeapAttributeNumber + 1];
	int last = repl_trigger_parse_trace(trace, dropped);
	int id = 1;

	*reading = empty_reading(reading->fields, arrangement->ncolumns);
	foreach_item (LeafColumn, column, arrangement->leaf_columns)
	{
		/* The description of a table that is gone leaves some out. */
		for (; id < column->id && id <= last; id++)
			reading->most += !dropped[id];
		if (id++ != column->id || (column->id > last && column->is_dropped))
			break;
		if (column->id > last || !dropped[column->id])
			add_field(reading, feed, described_position(feed, column, arrangement->table_columns));
	}
	require_key(reading, feed);
	if (last < 0 || arrangement->leaf_columns == NIL)
		reading->most = -1;
}

static inline const Reading *
traced_reading(Arrangement *arrangement, Cell trace)
{
	StringInfo known = &arrangement->trace;

	if (unlikely(known->len != trace.length || memcmp(known->data, trace.data, known->len) != 0))
	{
		resetStringInfo(known);
		appendBinaryStringInfo(known, trace.data, trace.length);
		plan_traced_reading(arrangement, trace);
	}
	return &arrangement->traced;
}

static inline const RowImage *
any_image(const LogEntry *entry)
{
	return entry->change == CHANGE_DELETE ? &entry->old_row : &entry->new_row;
}

bool
repl_arrangement_is_exact(Arrangement *arrangement, const LogEntry *entry)
{
	return entry->trace.state != CELL_NULL && !entry->is_lost && entry->change != CHANGE_TRUNCATE &&
		   any_image(entry)->count == arrangement->ncolumns &&
		   traced_reading(arrangement, entry->trace)->described == arrangement->ncolumns;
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
arrange(const Arrangement *arrangement, const Reading *reading, const RowImage *image, Cell *cells)
{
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

static inline const Reading *
reading_of(Arrangement *arrangement, const LogEntry *entry)
{
	if (entry->trace.state != CELL_NULL)
		return traced_reading(arrangement, entry->trace);
	return likely(fits(&arrangement->present, any_image(entry))) ? &arrangement->present
																 : &arrangement->former;
}

bool
repl_arrangement_apply(Arrangement *arrangement, const LogEntry *entry, SourceEvent *event)
{
	const Reading *reading = reading_of(arrangement, entry);

	MemoryContextReset(arrangement->converted);
	event->old_cells = entry->change == CHANGE_INSERT ? NULL : arrangement->old_cells;
	event->new_cells = entry->change == CHANGE_DELETE ? NULL : arrangement->new_cells;
	return !entry->is_lost &&
		   (event->old_cells == NULL ||
			arrange(arrangement, reading, &entry->old_row, arrangement->old_cells)) &&
		   (event->new_cells == NULL ||
			arrange(arrangement, reading, &entry->new_row, arrangement->new_cells));
}
