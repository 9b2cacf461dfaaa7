/*
 * outline.c
 *	  Asks which leaves have entries to fetch, and what columns those and their parents have now.
 */
#include "postgres.h"

#include "source/postgres/trigger/trigger.h"
#include "support/support.h"

typedef enum OutlineColumn
{
	OUTLINE_TABLE,
	OUTLINE_FILENODE,
	OUTLINE_TRUNCATED, /* null if the table has no entries itself */
	OUTLINE_LATEST,
	OUTLINE_COLUMN, /* null if it has no columns */
	OUTLINE_NAME,
	OUTLINE_TYPE,
	OUTLINE_TYPMOD,
	OUTLINE_STAMP,
	OUTLINE_DROPPED
} OutlineColumn;

char *
repl_outline_sql(const PgSource *source)
{
	return psprintf(
		"WITH written AS (SELECT leaf, bool_or(kind = 'T') AS truncated, " LATEST_SQL " AS latest"
		"   FROM %s.entries WHERE NOT pg_visible_in_snapshot(xid, $1) GROUP BY leaf)"
		" SELECT t.leaf, coalesce(pg_relation_filenode(t.leaf), 0), w.truncated, w.latest, a.*"
		" FROM (SELECT leaf FROM written"
		"   UNION SELECT relid::oid FROM written, pg_partition_ancestors(leaf)) t"
		" LEFT JOIN written w USING (leaf)"
		" LEFT JOIN LATERAL (SELECT attnum, attname, atttypid, atttypmod, xmin, attisdropped"
		"   FROM pg_attribute WHERE attrelid = t.leaf AND attnum > 0 OFFSET 0) a ON true"
		" ORDER BY t.leaf, a.attnum",
		repl_trigger_schema(source));
}

static OutlinedTable *
outline_table(Outline *outline, const Answer *answer, int row)
{
	Oid id = (Oid) repl_pg_integer(answer, row, OUTLINE_TABLE);
	bool has_entries = repl_pg_optional(answer, row, OUTLINE_TRUNCATED) != NULL;
	bool known;
	OutlinedTable *table = hash_search(outline->tables, &id, HASH_ENTER, &known);

	if (!known)
		*table = (OutlinedTable){.id = id,
								 .filenode = (Oid) repl_pg_integer(answer, row, OUTLINE_FILENODE),
								 .has_entries = has_entries,
								 .was_truncated =
									 has_entries && repl_pg_flag(answer, row, OUTLINE_TRUNCATED)};
	if (has_entries)
		outline->latest = Max(outline->latest, repl_pg_integer(answer, row, OUTLINE_LATEST));
	return table;
}

/* An xmin has 32 bits, so one that is very old may pass for recent, which does no harm. */
static int32
age_of(const Outline *outline, int64 stamp)
{
	return (int32) (outline->frontier - (uint64) stamp);
}

Outline
repl_outline_read(const Answer *answer, const char *from, const char *to)
{
	HASHCTL control = {
		.keysize = sizeof(Oid), .entrysize = sizeof(OutlinedTable), .hcxt = CurrentMemoryContext};
	Outline outline = {.tables = hash_create("replication outline", 16, &control,
											 HASH_ELEM | HASH_BLOBS | HASH_CONTEXT)};

	outline.frontier = repl_trigger_frontier(to);
	outline.span = (int64) (outline.frontier - repl_trigger_oldest_between(from, to));
	for (int row = 0; row < answer->rows; row++)
	{
		OutlinedTable *table = outline_table(&outline, answer, row);

		if (repl_pg_optional(answer, row, OUTLINE_COLUMN) == NULL)
			continue;

		LeafColumn *column = palloc(sizeof(LeafColumn));

		column->id = (int) repl_pg_integer(answer, row, OUTLINE_COLUMN);
		column->name = repl_pg_text(answer, row, OUTLINE_NAME);
		column->type = (Oid) repl_pg_integer(answer, row, OUTLINE_TYPE);
		column->typmod = (int32) repl_pg_integer(answer, row, OUTLINE_TYPMOD);
		column->stamp = repl_pg_integer(answer, row, OUTLINE_STAMP);
		column->is_dropped = repl_pg_flag(answer, row, OUTLINE_DROPPED);
		column->is_recent = (uint32) age_of(&outline, column->stamp) <= outline.span;
		table->columns = lappend(table->columns, column);
	}
	return outline;
}

void
repl_outline_recognize(const Outline *outline, const Feed *feed, List *columns)
{
	const ColumnFacts *facts = repl_pg_facts(feed->table)->columns;

	foreach_item (LeafColumn, column, columns)
	{
		int position = repl_description_position(feed->table, column->id);

		if (!column->is_dropped && position >= 0 &&
			age_of(outline, facts[position].stamp) > outline->span)
			column->is_recent = false;
	}
}
