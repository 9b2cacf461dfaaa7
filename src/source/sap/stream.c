/*
 * stream.c
 *	  Turns events about physical tables into events about logical ones.
 *
 * The pages that a transaction writes are gathered until it ends.  Where they make up a record both
 * as it was and as it is, the difference between its rows is the change, exactly.
 *
 * Where they do not, the source as it is now cannot tell what the other pages held then.  The table
 * is stale instead: it gets no more changes, so that what it got stays an unbroken run, until the
 * flow takes it to be reconciled.  That is also what becomes of a record that does not fit, so the
 * flow stops only if it still does not, and goes on once it is mended.  A position lists the stale
 * tables, by hashes of their ids, ahead of the wrapped source's own.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "miscadmin.h"

#include "source/common.h"
#include "source/sap/sap.h"
#include "support/support.h"

#define STALE_PREFIX "stale "
#define REST_OF_TRANSACTION_MS 100

/* One logical table's rows in a record, on their way to being compared. */
typedef struct Comparison
{
	Feed *feed;
	RecordRows old;
	RecordRows new;
	int next_old;
	int next_new;
} Comparison;

typedef struct SapStream
{
	Source *source;
	MemoryContext context;
	MemoryContext feeds_context;
	MemoryContext record_context;
	MemoryContext event_context;
	List *feeds; /* physical */
	List *stale; /* of int */

	const SourceEvent *held; /* the wrapped source's, until we are done with it */
	int served;				 /* logical feeds that have had it */

	Pages *pages; /* NULL if there are none */
	Stamp stamp;  /* of their transaction */
	RecordChange *record;
	int compared; /* logical feeds of that record's container */
	Comparison comparison;

	SourceEvent event;
} SapStream;

static int
tag_of(const Feed *logical)
{
	const char *id = logical->table->id;

	return (int) (hash_bytes((const unsigned char *) id, (int) strlen(id)) >> 1);
}

static bool
is_stale(const SapStream *stream, const Feed *logical)
{
	return stream->stale != NIL && list_member_int(stream->stale, tag_of(logical));
}

static void
mark_stale(SapStream *stream, int tag)
{
	MemoryContext caller = MemoryContextSwitchTo(stream->context);

	stream->stale = list_append_unique_int(stream->stale, tag);
	MemoryContextSwitchTo(caller);
}

/* Tells the stream, if there is one, of the stale tables. */
static const char *
read_position(const char *position, SapStream *stream)
{
	while (position != NULL && strncmp(position, STALE_PREFIX, strlen(STALE_PREFIX)) == 0)
	{
		char *end;
		int tag = (int) strtol(position + strlen(STALE_PREFIX), &end, 10);

		repl_source_stored_require(*end == ' ', position);
		if (stream != NULL)
			mark_stale(stream, tag);
		position = end + 1;
	}
	return position;
}

const char *
repl_sap_inner_position(const char *position)
{
	return read_position(position, NULL);
}

char *
repl_sap_position(Source *source)
{
	SapSource *self = (SapSource *) source;
	List *stale = self->stream->stale;
	StringInfoData position;

	initStringInfo(&position);
	for (int i = 0; i < list_length(stale); i++)
		appendStringInfo(&position, STALE_PREFIX "%d ", list_nth_int(stale, i));
	appendStringInfoString(&position, self->inner->methods->position(self->inner));
	return position.data;
}

List *
repl_sap_take_stale(Source *source)
{
	Source *inner = repl_sap_inner(source);
	SapStream *stream = ((SapSource *) source)->stream;
	List *physical = inner->methods->take_stale != NULL ? inner->methods->take_stale(inner) : NIL;
	List *taken = NIL;

	foreach_item (Feed, feed, stream->feeds)
		foreach_item (Feed, logical, (List *) feed->owner)
			if (is_stale(stream, logical) || list_member_ptr(physical, feed))
				taken = lappend(taken, logical);
	list_free(stream->stale);
	stream->stale = NIL;
	return taken;
}

static void
translate_feeds(SapStream *stream, List *feeds)
{
	stream->feeds_context = repl_context_create(stream->context, "replication physical feeds");

	MemoryContext caller = MemoryContextSwitchTo(stream->feeds_context);

	stream->feeds = repl_sap_physical_feeds(feeds);
	MemoryContextSwitchTo(caller);
}

/* Pages that an earlier stream left went with their transaction. */
void
repl_sap_open_stream(Source *source, const char *position, List *feeds)
{
	SapSource *self = (SapSource *) source;
	SapStream *earlier = self->stream;
	MemoryContext context = repl_context_create(self->context, "replication logical stream");
	SapStream *stream = self->stream = MemoryContextAllocZero(context, sizeof(SapStream));

	stream->source = source;
	stream->context = context;
	stream->record_context = repl_context_create(context, "replication record");
	stream->event_context = repl_context_create(context, "replication logical event");
	translate_feeds(stream, feeds);
	self->inner->methods->open_stream(self->inner, read_position(position, stream), stream->feeds);
	if (earlier != NULL)
		MemoryContextDelete(earlier->context);
}

bool
repl_sap_set_feeds(Source *source, List *feeds)
{
	SapSource *self = (SapSource *) source;
	SapStream *stream = self->stream;
	MemoryContext earlier = stream->feeds_context;

	if (stream->pages != NULL || stream->held != NULL)
		return false;
	translate_feeds(stream, feeds);

	bool goes_on = self->inner->methods->set_feeds(self->inner, stream->feeds);

	MemoryContextDelete(earlier);
	return goes_on;
}

static void
begin_comparison(SapStream *stream, Feed *logical)
{
	const RecordLayout *layout = &repl_sap_table(logical->table)->layout;
	Comparison comparison = {.feed = logical};
	RecordChange *record = stream->record;

	if (is_stale(stream, logical))
		return;

	MemoryContext caller = MemoryContextSwitchTo(stream->record_context);

	if (repl_sap_find_rows(stream->source, layout, &record->old, &comparison.old) == NULL &&
		repl_sap_find_rows(stream->source, layout, &record->new, &comparison.new) == NULL)
		stream->comparison = comparison;
	else
		mark_stale(stream, tag_of(logical));
	MemoryContextSwitchTo(caller);
}

static const Cell *
unpack(const SapStream *stream, const Record *record, const char *row)
{
	const Feed *feed = stream->comparison.feed;

	return row == NULL ? NULL
					   : repl_sap_unpack_row(stream->source, &repl_sap_table(feed->table)->layout,
											 record, row, feed->formats);
}

/* Takes the rows with the next key.  Returns whether they differ, and so have made an event. */
static bool
compare_next_rows(SapStream *stream)
{
	Comparison *at = &stream->comparison;
	const RecordLayout *layout = &repl_sap_table(at->feed->table)->layout;
	const char *old = at->next_old < at->old.count ? at->old.rows[at->next_old] : NULL;
	const char *new = at->next_new < at->new.count ? at->new.rows[at->next_new] : NULL;
	int order = old == NULL ? 1 : new == NULL ? -1 : memcmp(old, new, layout->key_width);

	at->next_old += order <= 0;
	at->next_new += order >= 0;
	if (order == 0 && memcmp(old, new, layout->width) == 0)
		return false;
	stream->event =
		(SourceEvent){.kind = EVENT_CHANGE,
					  .feed = at->feed,
					  .change = order < 0	? CHANGE_DELETE
								: order > 0 ? CHANGE_INSERT
											: CHANGE_UPDATE,
					  .stamp = stream->stamp,
					  .old_cells = unpack(stream, &stream->record->old, order <= 0 ? old : NULL),
					  .new_cells = unpack(stream, &stream->record->new, order >= 0 ? new : NULL)};
	return true;
}

/* The logical feeds that have rows in the current record's container. */
static List *
record_feeds(const SapStream *stream)
{
	if (stream->record == NULL)
		return NIL;
	return ((Feed *) list_nth(stream->feeds, stream->record->container_number))->owner;
}

/* Takes one step through the gathered pages.  Returns whether that has made an event. */
static bool
drain_pages(SapStream *stream)
{
	const Comparison *at = &stream->comparison;

	if (at->next_old < at->old.count || at->next_new < at->new.count)
		return compare_next_rows(stream);
	if (stream->compared < list_length(record_feeds(stream)))
	{
		begin_comparison(stream, list_nth(record_feeds(stream), stream->compared++));
		return false;
	}
	MemoryContextReset(stream->record_context);
	stream->compared = 0;
	stream->record = repl_sap_pages_next(stream->pages);
	if (stream->record == NULL)
	{
		repl_sap_pages_end(stream->pages);
		stream->pages = NULL;
	}
	return false;
}

static bool
hides_values(const SapStream *stream)
{
	foreach_item (Feed, feed, stream->feeds)
		if (feed->hides_values)
			return true;
	return false;
}

/* Containers come first among the feeds, so their numbers are quickly found. */
static void
gather_pages(SapStream *stream, const Container *container, const SourceEvent *event)
{
	int number = 0;

	while (list_nth(stream->feeds, number) != event->feed)
		number++;
	if (stream->pages == NULL)
		stream->pages = repl_sap_pages_begin(hides_values(stream));
	stream->stamp = event->stamp;
	if ((event->change == CHANGE_INSERT ||
		 repl_sap_pages_add(stream->pages, number, container, event->old_cells, -1)) &&
		(event->change == CHANGE_DELETE ||
		 repl_sap_pages_add(stream->pages, number, container, event->new_cells, 1)))
		return;
	foreach_item (Feed, logical, (List *) event->feed->owner)
		mark_stale(stream, tag_of(logical));
}

static bool
is_row_change(const SourceEvent *event)
{
	return event->kind == EVENT_CHANGE && event->change != CHANGE_TRUNCATE;
}

/* Returns whether it has made an event. */
static bool
take_row_change(SapStream *stream, const SourceEvent *event)
{
	Feed *logical = linitial((List *) event->feed->owner);
	const SapTable *table = repl_sap_table(logical->table);

	if (repl_sap_is_packed(table->class))
	{
		gather_pages(stream, &table->container, event);
		return false;
	}
	stream->event = *event;
	stream->event.feed = logical;
	stream->event.old_cells =
		repl_sap_convert_row(stream->source, logical->table, event->old_cells);
	stream->event.new_cells =
		repl_sap_convert_row(stream->source, logical->table, event->new_cells);
	return true;
}

/* A new layout is for the feed that gave the description; the others follow by a survey. */
static bool
pass_on(SapStream *stream, const SourceEvent *event)
{
	List *feeds = event->feed->owner;

	stream->event = *event;
	stream->event.feed = list_nth(feeds, stream->served++);
	if (event->kind != EVENT_LAYOUT && stream->served < list_length(feeds))
		stream->held = event;
	return event->kind != EVENT_CHANGE || !is_stale(stream, stream->event.feed);
}

/* Pages must not outlive the flow's window, which may end when we are idle. */
static bool
take_event(SapStream *stream, const SourceEvent *event)
{
	Source *inner = repl_sap_inner(stream->source);

	stream->held = NULL;
	if (is_row_change(event))
		return take_row_change(stream, event);
	if (event->kind != EVENT_IDLE && event->kind != EVENT_BOUNDARY)
		return pass_on(stream, event);
	if (stream->pages != NULL)
		inner->methods->wait(inner, REST_OF_TRANSACTION_MS);
	stream->event = *event;
	return stream->pages == NULL;
}

/* To drain in the middle of a transaction is safe: at worst a record then seems to lack pages. */
static bool
comes_after_pages(const SapStream *stream, const SourceEvent *event)
{
	if (stream->pages == NULL || event->kind == EVENT_IDLE)
		return false;
	return !is_row_change(event) || event->stamp.transaction != stream->stamp.transaction;
}

const SourceEvent *
repl_sap_read(Source *source)
{
	Source *inner = repl_sap_inner(source);
	SapStream *stream = ((SapSource *) source)->stream;
	MemoryContext caller = MemoryContextSwitchTo(stream->event_context);

	do
	{
		CHECK_FOR_INTERRUPTS();
		MemoryContextReset(stream->event_context);
		if (stream->held == NULL)
		{
			stream->held = inner->methods->read(inner);
			stream->served = 0;
		}
	} while (!(comes_after_pages(stream, stream->held) ? drain_pages(stream)
													   : take_event(stream, stream->held)));
	MemoryContextSwitchTo(caller);
	return &stream->event;
}
