/*
 * fetch.c
 *	  Turns the entries between two positions into events about feeds.
 *
 * Feeds that differ from the outline hear so before any change, and may be replaced until then.
 * But one that needs its backlog hears of a converted or dropped column only at the first entry
 * that may be newer than that, since the new layout need not hold the values of the earlier ones.
 *
 * Most entries come in no order.  For a feed that was truncated or needs its backlog, they come
 * by transaction, ordered by each one's last entry: of two transactions that touch the same row,
 * the second logs its change only after the first has committed.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "source/postgres/trigger/trigger.h"
#include "support/support.h"

typedef struct Recipient
{
	Feed *feed; /* NULL once it has left the stream */
	Oid table;
	List *outlets;
	Lag lag;		  /* what it has yet to hear of */
	List *truncated;  /* oids of the leaves that were truncated since the feed's last change */
	Stamp truncation; /* of the one transaction that did so, or zero */
	bool knows_of_loss;
} Recipient;

/* From a leaf to one feed. */
typedef struct Outlet
{
	Recipient *recipient;
	const OutlinedTable *leaf;
	Oid described_filenode;
	Arrangement *arrangement;
} Outlet;

struct Fetch
{
	MemoryContext context;
	PgSource *source;
	Connection *connection;
	const char *from;
	LogState to;
	Outline outline;

	int compared;	/* number of feeds that are known to need no EVENT_LAYOUT */
	List *outdated; /* names of those that have had it */
	bool is_routed;
	List *recipients;
	Recipient *converting; /* the last event was its late EVENT_LAYOUT */

	CopyOut copy;
	List *outlets; /* of the entry's leaf */
	int served;	   /* number of those that are done with the entry */
	LogEntry entry;
};

Fetch *
repl_fetch_create(PgSource *source, Connection *connection, const Answer *outline, const char *from,
				  const LogState *to)
{
	Fetch *fetch = palloc0(sizeof(Fetch));

	fetch->context = CurrentMemoryContext;
	fetch->source = source;
	fetch->connection = connection;
	fetch->from = from;
	fetch->to = *to;
	fetch->outline = repl_outline_read(outline, from, to->snapshot);
	return fetch;
}

char *
repl_fetch_position(const Fetch *fetch)
{
	return repl_trigger_advance(fetch->from, fetch->to.snapshot, fetch->outline.latest);
}

bool
repl_fetch_forget_feeds(Fetch *fetch)
{
	fetch->compared = 0;
	return !fetch->is_routed || fetch->converting != NULL;
}

static inline OutlinedTable *
find_table(const Fetch *fetch, Oid id)
{
	return hash_search(fetch->outline.tables, &id, HASH_FIND, NULL);
}

static List *
columns_of(const Fetch *fetch, const Feed *feed)
{
	const OutlinedTable *table = find_table(fetch, repl_pg_facts(feed->table)->id);

	return table == NULL ? NIL : table->columns;
}

static Lag
lag_of(const Fetch *fetch, const Feed *feed)
{
	return feed->needs_backlog ? repl_trigger_lag(feed, columns_of(fetch, feed)) : LAG_NONE;
}

static Feed *
next_outdated_feed(Fetch *fetch, List *feeds)
{
	while (fetch->compared < list_length(feeds))
	{
		Feed *feed = list_nth(feeds, fetch->compared++);
		const char *name = repl_pg_facts(feed->table)->name;
		List *columns = columns_of(fetch, feed);

		if (repl_trigger_is_as_described(feed, columns))
			continue;
		repl_outline_recognize(&fetch->outline, feed, columns);
		if (lag_of(fetch, feed) != LAG_NONE || repl_text_position(fetch->outdated, name) >= 0)
			continue;
		fetch->outdated = lappend(fetch->outdated, pstrdup(name));
		return feed;
	}
	return NULL;
}

static void
arrange_outlets(const Fetch *fetch, const Recipient *recipient)
{
	const Feed *feed = recipient->feed;
	List *table_columns = columns_of(fetch, feed);

	foreach_item (Outlet, outlet, recipient->outlets)
		outlet->arrangement = repl_arrangement_create(&fetch->source->base, feed, outlet->leaf->id,
													  outlet->leaf->columns, table_columns);
}

static void
route_to(Fetch *fetch, Feed *feed)
{
	const TableFacts *facts = repl_pg_facts(feed->table);
	Recipient *recipient = palloc(sizeof(Recipient));
	bool needs_order = feed->needs_backlog;
	List *leaves = NIL;

	*recipient = (Recipient){.feed = feed, .table = facts->id, .lag = lag_of(fetch, feed)};
	foreach_item (Leaf, described, facts->leaves)
	{
		OutlinedTable *leaf = find_table(fetch, described->id);

		if (leaf == NULL || !leaf->has_entries)
			continue;

		Outlet *outlet = palloc(sizeof(Outlet));

		*outlet = (Outlet){recipient, leaf, .described_filenode = described->filenode};
		recipient->outlets = lappend(recipient->outlets, outlet);
		leaf->outlets = lappend(leaf->outlets, outlet);
		leaves = lappend(leaves, leaf);
		needs_order |= leaf->was_truncated;
	}
	foreach_item (OutlinedTable, leaf, leaves)
		leaf->needs_order |= needs_order;
	arrange_outlets(fetch, recipient);
	fetch->recipients = lappend(fetch->recipients, recipient);
}

/* Goes on with the feed that has taken the place of the one that heard of its conversion. */
static void
reroute(Fetch *fetch, List *feeds)
{
	Recipient *recipient = fetch->converting;
	MemoryContext caller = MemoryContextSwitchTo(fetch->context);

	fetch->converting = NULL;
	recipient->feed = NULL;
	foreach_item (Feed, feed, feeds)
		if (repl_pg_facts(feed->table)->id == recipient->table)
			recipient->feed = feed;
	if (recipient->feed != NULL)
		arrange_outlets(fetch, recipient);
	else
		recipient->truncated = NIL;
	MemoryContextSwitchTo(caller);
}

/* What follows FROM, or NULL if no feed takes such entries. */
static char *
entries_sql(const Fetch *fetch, bool in_order)
{
	List *leaves = NIL;
	HASH_SEQ_STATUS scan;
	OutlinedTable *table;

	hash_seq_init(&scan, fetch->outline.tables);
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
		route_to(fetch, feed);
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

static bool
announce_partial_truncation(Recipient *recipient, SourceEvent *event)
{
	*event = (SourceEvent){
		.kind = EVENT_UNSEEN, .feed = recipient->feed, .stamp = recipient->truncation};
	recipient->truncated = list_truncate(recipient->truncated, 0);
	return true;
}

/* Returns whether all of the feed's leaves are truncated now. */
static bool
note_truncation(const Fetch *fetch, Recipient *recipient)
{
	if (recipient->truncated == NIL)
		recipient->truncation = fetch->entry.stamp;
	else if (recipient->truncation.transaction != fetch->entry.stamp.transaction)
		recipient->truncation = (Stamp){0};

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

/*
 * A conversion rewrites each leaf into a new file.  A limit may have been widened before that, with
 * no rewrite: a value that is too long then raises an error, but one that is too fine would not.
 */
static bool
precedes_conversion(const LogEntry *entry, const Outlet *outlet)
{
	const Feed *feed = outlet->recipient->feed;
	SourceEvent event;

	if (entry->filenode != outlet->described_filenode ||
		(outlet->recipient->lag == LAG_CONVERTED && entry->filenode == outlet->leaf->filenode) ||
		!repl_arrangement_is_exact(outlet->arrangement, entry))
		return false;
	return entry->change == CHANGE_DELETE ||
		   !repl_arrangement_apply(outlet->arrangement, entry, &event) ||
		   !repl_trigger_would_round(feed, event.new_cells);
}

static bool
announce_conversion(Fetch *fetch, Recipient *recipient, SourceEvent *event)
{
	*event = (SourceEvent){.kind = EVENT_LAYOUT, .feed = recipient->feed};
	recipient->lag = LAG_NONE;
	fetch->converting = recipient;
	return true;
}

/* No event tells which rows the truncation of only some partitions took. */
static inline bool
serve(Fetch *fetch, const Outlet *outlet, SourceEvent *event)
{
	const LogEntry *entry = &fetch->entry;
	Recipient *recipient = outlet->recipient;
	bool is_truncation = entry->change == CHANGE_TRUNCATE;

	if (unlikely(recipient->feed == NULL))
	{
		fetch->served++;
		return false;
	}
	if (unlikely(recipient->lag != LAG_NONE) && !precedes_conversion(entry, outlet))
		return announce_conversion(fetch, recipient, event);
	if (unlikely(recipient->truncated != NIL) && !is_truncation)
		return announce_partial_truncation(recipient, event);
	if (unlikely(repl_arrangement_is_partial(outlet->arrangement)) && !is_truncation &&
		recipient->lag == LAG_NONE && announce_loss(recipient, event))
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
	if (unlikely(fetch->converting != NULL))
		reroute(fetch, feeds);
	do
	{
		while (fetch->served < list_length(fetch->outlets))
			if (serve(fetch, list_nth(fetch->outlets, fetch->served), event))
				return true;
	} while (receive_entry(fetch));

	foreach_item (Recipient, recipient, fetch->recipients)
		if (recipient->truncated != NIL)
			return announce_partial_truncation(recipient, event);
	return false;
}
