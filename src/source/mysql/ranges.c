/*
 * ranges.c
 *	  Cuts tables into ranges of their key's first column.
 *
 * A range is a condition, which only the source evaluates.  The first and the last are open, so
 * together they cover whatever rows come later.
 */
#include "postgres.h"

#include "source/mysql/mysql_source.h"

#define MOST_RANGES 100000

typedef struct Splitting
{
	Link *link;
	const MysqlColumn *column;
	const char *name; /* quoted, like the next */
	const char *table;
	int64 rows; /* estimated */
	int count;	/* of ranges wanted */
} Splitting;

/* Integers that leave most of their span unused would make a few large ranges. */
static List *
even_cuts(const Splitting *splitting)
{
	char **ends = repl_mysql_query_row(splitting->link,
									   psprintf("SELECT MIN(%s), MAX(%s) FROM %s", splitting->name,
												splitting->name, splitting->table),
									   2);
	uint64 least = strtou64(ends[0], NULL, 10);
	uint64 span = strtou64(ends[1], NULL, 10) - least;
	List *cuts = NIL;

	if (span / 4 > (uint64) splitting->rows || span < (uint64) splitting->count)
		return NIL;
	for (int i = 1; i < splitting->count; i++)
	{
		uint64 cut = least + span / splitting->count * i;

		cuts = lappend(cuts, splitting->column->is_unsigned ? psprintf(UINT64_FORMAT, cut)
															: psprintf(INT64_FORMAT, (int64) cut));
	}
	return cuts;
}

static char *
constant(const Splitting *splitting, const char *text)
{
	const MysqlColumn *column = splitting->column;

	if (text[strspn(text, "-0123456789ABCDEF")] != '\0')
		repl_mysql_fail_protocol(&column->table->source->endpoint, "a malformed key");
	if (column->kind == COLUMN_INTEGER)
		return pstrdup(text);
	return psprintf("_%s x'%s'", column->charset_name ? column->charset_name : "latin1", text);
}

/* Steps through the key's index. */
static List *
counted_cuts(const Splitting *splitting)
{
	const char *name = splitting->name;
	const char *value = splitting->column->kind == COLUMN_INTEGER ? name
						: splitting->column->charset_name != NULL
							? psprintf("HEX(%s)", name)
							: psprintf("HEX(CAST(%s AS CHAR))", name);
	List *cuts = NIL;

	while (list_length(cuts) < MOST_RANGES)
	{
		char *after = cuts == NIL ? "TRUE" : psprintf("%s > %s", name, (char *) llast(cuts));
		List *rows = repl_mysql_query(
			splitting->link,
			psprintf("SELECT %s FROM %s WHERE %s ORDER BY %s LIMIT 1 OFFSET " INT64_FORMAT, value,
					 splitting->table, after, name, splitting->rows / splitting->count),
			1);

		if (rows == NIL)
			break;
		cuts = lappend(cuts, constant(splitting, *(char **) linitial(rows)));
	}
	return cuts;
}

/* The others compare with constants otherwise than they sort, or are indexed by a prefix. */
static bool
can_be_cut(ColumnKind kind)
{
	return kind == COLUMN_INTEGER || kind == COLUMN_CHAR || kind == COLUMN_VARCHAR ||
		   kind == COLUMN_DATE || kind == COLUMN_DATETIME || kind == COLUMN_UUID;
}

static List *
ranges_between(const char *name, const List *cuts, int64 bytes)
{
	int count = list_length(cuts) + 1;
	List *ranges = NIL;

	for (int i = 0; i < count; i++)
	{
		SourceRange *range = palloc(sizeof(SourceRange));
		char *from = i == 0 ? "TRUE" : psprintf("%s >= %s", name, (char *) list_nth(cuts, i - 1));
		char *to = i == count - 1 ? "TRUE" : psprintf("%s < %s", name, (char *) list_nth(cuts, i));

		range->bounds = repl_mysql_to_local(psprintf(STORED_VERSION "%s AND %s", from, to));
		range->bytes = bytes / count;
		ranges = lappend(ranges, range);
	}
	return ranges;
}

static List *
split_table(MysqlSource *source, const Feed *feed, int64 range_bytes)
{
	const MysqlTable *table = repl_mysql_facts(source, feed->table);
	Link *control = repl_mysql_control(source);
	char **size = repl_mysql_query_row(
		control,
		psprintf("SELECT MAX(data_length), MAX(table_rows) FROM information_schema.tables"
				 " WHERE table_schema = %s AND table_name = %s",
				 repl_mysql_literal(table->name.schema), repl_mysql_literal(table->name.name)),
		2);
	int64 bytes = Max(strtoi64(size[0], NULL, 10), 0);
	const MysqlColumn *first = table->key == NIL ? NULL : &table->columns[linitial_int(table->key)];

	/* Bounds are stored on the target, and are values of the key. */
	if (bytes <= range_bytes || feed->hides_key || first == NULL || !can_be_cut(first->kind) ||
		!repl_mysql_has_snapshots(table))
		return ranges_between(NULL, NIL, bytes);

	Splitting splitting = {control,
						   first,
						   repl_mysql_quote(first->name),
						   repl_mysql_quote_table(table->name),
						   Max(strtoi64(size[1], NULL, 10), 0),
						   (int) Min((bytes - 1) / range_bytes + 1, MOST_RANGES)};
	List *cuts = first->kind == COLUMN_INTEGER ? even_cuts(&splitting) : NIL;

	if (cuts == NIL && splitting.rows >= splitting.count)
		cuts = counted_cuts(&splitting);
	return ranges_between(splitting.name, cuts, bytes);
}

List *
repl_mysql_split(Source *source, List *feeds, int64 bytes, List **storage)
{
	MysqlSource *self = (MysqlSource *) source;
	List *ranges = NIL;

	*storage = NIL;
	foreach_item (Feed, feed, feeds)
	{
		ranges = lappend(ranges, split_table(self, feed, bytes));
		*storage = lappend(*storage, pstrdup(feed->table->fingerprint));
	}
	return ranges;
}
