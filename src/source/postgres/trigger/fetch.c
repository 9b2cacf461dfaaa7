/*
 * fetch.c
 *	  Turns the entries between two positions into events about feeds.
 *
 * An outline tells first which leaves have entries, and what columns those and their parents have
 * now.  Feeds that differ from it hear so before any change, and may be replaced until then.
 *
 * Most entries come in no order.  For a feed that was truncated or keeps every version, they come
 * by transaction, ordered by each one's last entry: of two transactions that touch the same row,
 * the second logs its change only after the first has committed.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/hsearch.h"

#include "source/postgres/trigger/trigger.h"
#include "support/support.h"

/* A leaf that has entries, or a table that it is part of. */
typedef struct OutlinedTable
{
	Oid id; /* hash key */
	bool has_entries;
	bool was_truncated;
	bool needs_order;
	List *columns; /* of LeafColumn */
	List *outlets; /* of Outlet */
} OutlinedTable;

typedef struct Recipient
{
	Feed *feed;
	List *truncated; /* oids of the leaves that were truncated since the feed's last change */
	bool knows_of_loss;
} Recipient;

/* From a leaf to one feed. */
typedef struct Outlet
{
	Recipient *recipient;
	Arrangement *arrangement;
} Outlet;

struct Fetch
{
	MemoryContext context;
	PgSource *source;
	Connection *connection;
	const char *from;
	LogState to;
	int64 latest;
	HTAB *tables;

	int compared;	/* number of feeds that are known to need no EVENT_LAYOUT */
	List *outdated; /* names of those that have had it */
	bool is_routed;
	List *recipients;

	CopyOut copy;
	List *outlets; /* of the entry's leaf */
	int served;	   /* number of those that are done with the entry */
	LogEntry entry;
};

typedef enum OutlineColumn
{
	OUTLINE_TABLE,
	OUTLINE_TRUNCATED, /* null if the table has no entries itself */
	OUTLINE_LATEST,
	OUTLINE_COLUMN, /* null if it has no columns */
	OUTLINE_NAME,
	OUTLINE_STAMP,
	OUTLINE_DROPPED
} OutlineColumn;

char *
repl_fetch_outline_sql(const PgSource *source)
{
	return psprintf(
		"WITH written AS (SELECT leaf, bool_or(kind = 'T') AS truncated, " LATEST_SQL " AS latest"
		"   FROM %s.entries WHERE NOT pg_visible_in_snapshot(xid, $1) GROUP BY leaf)"
		" SELECT t.leaf, w.truncated, w.latest, a.attnum, a.attname, a.xmin, a.attisdropped"
		" FROM (SELECT leaf FROM written"
		"   UNION SELECT relid::oid FROM written, pg_partition_ancestors(leaf)) t"
		" LEFT JOIN written w USING (leaf)"
		" LEFT JOIN LATERAL (SELECT attnum, attname, xmin, attisdropped FROM pg_attribute"
		"   WHERE attrelid = t.leaf AND attnum > 0 OFFSET 0) a ON true"
		" ORDER BY t.leaf, a.attnum",
		repl_trigger_schema(source));
}

static OutlinedTable *
outline_table(Fetch *fetch, const Answer *outline, int row)
{
	Oid id = (Oid) repl_pg_integer(outline, row, OUTLINE_TABLE);
	bool has_entries = repl_pg_optional(outline, row, OUTLINE_TRUNCATED) != NULL;
	bool known;
	OutlinedTable *table = hash_search(fetch->tables, &id, HASH_ENTER, &known);

	if (!known)
		*table = (OutlinedTable){.id = id,
								 .has_entries = has_entries,
								 .was_truncated =
									 has_entries && repl_pg_flag(outline, row, OUTLINE_TRUNCATED)};
	if (has_entries)
		fetch->latest = Max(fetch->latest, repl_pg_integer(outline, row, OUTLINE_LATEST));
	return table;
}

/* An xmin has 32 bits, so one that is very old may pass for recent, which does no harm. */
static void
read_outline(Fetch *fetch, const Answer *outline, const char *to)
{
	uint64 frontier = repl_trigger_frontier(to);
	uint64 span = frontier - repl_trigger_oldest_between(fetch->from, to);

	for (int row = 0; row < outline->rows; row++)
	{
		OutlinedTable *table = outline_table(fetch, outline, row);

		if (repl_pg_optional(outline, row, OUTLINE_COLUMN) == NULL)
			continue;

		LeafColumn *column = palloc(sizeof(LeafColumn));

		column->id = (int) repl_pg_integer(outline, row, OUTLINE_COLUMN);
		column->name = repl_pg_text(outline, row, OUTLINE_NAME);
		column->stamp = repl_pg_integer(outline, row, OUTLINE_STAMP);
		column->is_dropped = repl_pg_flag(outline, row, OUTLINE_DROPPED);
		column->is_recent = (uint32) (frontier - (uint64) column->stamp) <= span;
		table->columns = lappend(table->columns, column);
	}
}

Fetch *
repl_fetch_create(PgSource *source, Connection *connection, const Answer *outline, const char *from,
				  const LogState *to)
{
	Fetch *fetch = palloc0(sizeof(Fetch));
	HASHCTL control = {
		.keysize = sizeof(Oid), .entrysize = sizeof(OutlinedTable), .hcxt = CurrentMemoryContext};

	fetch->context = CurrentMemoryContext;
	fetch->source = source;
	fetch->connection = connection;
	fetch->from = from;
	fetch->to = *to;
	fetch->tables =
		hash_create("replication outline", 16, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	read_outline(fetch, outline, to->snapshot);
	return fetch;
}

char *
repl_fetch_position(const Fetch *fetch)
{
	return repl_trigger_advance(fetch->from, fetch->to.snapshot, fetch->latest);
}

bool
repl_fetch_forget_feeds(Fetch *fetch)
{
	fetch->compared = 0;
	return !fetch->is_routed;
}

static inline OutlinedTable *
find_table(const Fetch *fetch, Oid id)
{
	return hash_search(fetch->tables, &id, HASH_FIND, NULL);
}

static List *
columns_of(const Fetch *fetch, const Feed *feed)
{
	const OutlinedTable *table = find_table(fetch, repl_pg_facts(feed->table)->id);

	return table == NULL ? NIL : table->columns;
}

static Feed *
next_outdated_feed(Fetch *fetch, List *feeds)
{
	while (fetch->compared < list_length(feeds))
	{
		Feed *feed = list_nth(feeds, fetch->compared++);
		const char *name = repl_pg_facts(feed->table)->name;

		if (repl_trigger_is_as_described(feed, columns_of(fetch, feed)) ||
			repl_text_position(fetch->outdated, name) >= 0)
			continue;
		fetch->outdated = lappend(fetch->outdated, pstrdup(name));
		return feed;
	}
	return NULL;
}

static List *
written_leaves(const Fetch *fetch, const Feed *feed)
{
	List *written = NIL;

	foreach_item (Leaf, leaf, repl_pg_facts(feed->table)->leaves)
	{
		OutlinedTable *table = find_table(fetch, leaf->id);

		if (table != NULL && table->has_entries)
			written = lappend(written, table);
	}
	return written;
}

static void
route_to(Fetch *fetch, Feed *feed, List *leaves)
{
	Recipient *recipient = palloc0(sizeof(Recipient));
	bool needs_order = feed->every_version;

	recipient->feed = feed;
	fetch->recipients = lappend(fetch->recipients, recipient);
	foreach_item (OutlinedTable, leaf, leaves)
		needs_order |= leaf->was_truncated;
	foreach_item (OutlinedTable, leaf, leaves)
	{
		Outlet *outlet = palloc(sizeof(Outlet));

		outlet->recipient = recipient;
		outlet->arrangement = repl_arrangement_create(&fetch->source->base, feed, leaf->id,
													  leaf->columns, columns_of(fetch, feed));
		leaf->outlets = lappend(leaf->outlets, outlet);
		leaf->needs_order |= needs_order;
	}
}

/* What follows FROM, or NULL if no feed takes such entries. */
static char *
entries_sql(const Fetch *fetch, bool in_order)
{
	List *leaves = NIL;
	HASH_SEQ_STATUS scan;
	OutlinedTable *table;

	hash_seq_init(&scan, fetch->tables);
	while ((table = hash_seq_search(&scan)) != NULL)
		if (table->outlets != NIL && table->needs_order == in_order)
			leaves = lappend_oid(leaves, table->id);
	if (leaves == NIL)
		return NULL;
	return psprintf("%s.entries WHERE NOT pg_visible_in_snapshot(xid, %s) AND leaf = ANY (%s)",
					repl_trigger_schema(fetch->source), repl_trigger_snapshot_sql(fetch->from),
					repl_pg_oid_array(leaves));
}

static void
request_entries(Fetch *fetch)
{
	const char *unordered = entries_sql(fetch, false);
	const char *ordered = entries_sql(fetch, true);
	char *flush = repl_trigger_flush_sql(fetch->source, repl_pg_literal(fetch->to.wal_end));
	char *ending = psprintf("COMMIT; %s", repl_trigger_guarded_sql(fetch->source, flush));
	List *parts = NIL;

	if (unordered != NULL)
		parts = lappend(parts, psprintf("SELECT " ENTRY_COLUMNS " FROM %s", unordered));
	if (ordered != NULL)
		parts = lappend(parts, psprintf("(SELECT " ENTRY_COLUMNS " FROM %s"
										" ORDER BY max(lsn) OVER (PARTITION BY xid), xid, lsn)",
										ordered));
	if (parts == NIL)
	{
		repl_pg_query(fetch->connection, ending);
		return;
	}
	repl_pg_send(fetch->connection, psprintf("COPY (%s) TO STDOUT (FORMAT binary); %s",
											 repl_text_join(parts, " UNION ALL ", false), ending));
	fetch->copy = repl_pg_copy_begin(fetch->connection, ENTRY_COLUMN_COUNT);
}

/* Returns a feed that must hear of its layout first, or NULL once the entries are on their way. */
static Feed *
route(Fetch *fetch, List *feeds)
{
	Feed *outdated = next_outdated_feed(fetch, feeds);

	if (outdated != NULL)
		return outdated;
	foreach_item (Feed, feed, feeds)
	{
		List *leaves = written_leaves(fetch, feed);

		if (leaves != NIL)
			route_to(fetch, feed, leaves);
	}
	fetch->is_routed = true;
	request_entries(fetch);
	return NULL;
}

static bool
announce_loss(Recipient *recipient, SourceEvent *event)
{
	bool is_news = !recipient->knows_of_loss;

	*event = (SourceEvent){.kind = EVENT_UNSEEN, .feed = recipient->feed};
	recipient->knows_of_loss = true;
	recipient->truncated = list_truncate(recipient->truncated, 0);
	return is_news;
}

/* Returns whether all of the feed's leaves are truncated now. */
static bool
note_truncation(const Fetch *fetch, Recipient *recipient)
{
	MemoryContext caller = MemoryContextSwitchTo(fetch->context);
	List *truncated = list_append_unique_oid(recipient->truncated, fetch->entry.leaf);
	bool whole =
		list_length(truncated) == list_length(repl_pg_facts(recipient->feed->table)->leaves);

	MemoryContextSwitchTo(caller);
	if (whole)
		list_free(truncated);
	recipient->truncated = whole ? NIL : truncated;
	return whole;
}

/* No event tells which rows the truncation of only some partitions took. */
static inline bool
serve(Fetch *fetch, const Outlet *outlet, SourceEvent *event)
{
	const LogEntry *entry = &fetch->entry;
	Recipient *recipient = outlet->recipient;
	bool is_truncation = entry->change == CHANGE_TRUNCATE;

	if (unlikely(recipient->truncated != NIL || repl_arrangement_is_partial(outlet->arrangement)) &&
		!is_truncation && announce_loss(recipient, event))
		return true;
	fetch->served++;
	*event = (SourceEvent){.kind = EVENT_CHANGE,
						   .feed = recipient->feed,
						   .change = entry->change,
						   .stamp = entry->stamp};
	if (unlikely(is_truncation))
		return note_truncation(fetch, recipient);
	return likely(repl_arrangement_apply(outlet->arrangement, entry, event)) ||
		   announce_loss(recipient, event);
}

static inline bool
receive_entry(Fetch *fetch)
{
	const OutlinedTable *leaf = NULL;
	Wire row;

	CHECK_FOR_INTERRUPTS();
	if (!repl_pg_copy_next(&fetch->copy, &row))
		return false;
	if (likely(repl_trigger_parse_entry(&row, &fetch->entry)))
		leaf = find_table(fetch, fetch->entry.leaf);
	if (unlikely(leaf == NULL))
		repl_source_fail_gap(&fetch->source->base, "A log has an entry that no trigger wrote.");
	else
		fetch->outlets = leaf->outlets;
	fetch->served = 0;
	return true;
}

bool
repl_fetch_next(Fetch *fetch, List *feeds, SourceEvent *event)
{
	if (unlikely(!fetch->is_routed))
	{
		MemoryContext caller = MemoryContextSwitchTo(fetch->context);

		*event = (SourceEvent){.kind = EVENT_LAYOUT, .feed = route(fetch, feeds)};
		MemoryContextSwitchTo(caller);
		if (event->feed != NULL)
			return true;
	}
	do
	{
		while (fetch->served < list_length(fetch->outlets))
			if (serve(fetch, list_nth(fetch->outlets, fetch->served), event))
				return true;
	} while (receive_entry(fetch));

	foreach_item (Recipient, recipient, fetch->recipients)
		if (recipient->truncated != NIL && announce_loss(recipient, event))
			return true;
	return false;
}
