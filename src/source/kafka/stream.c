/*
 * stream.c
 *	  Reads the topics whose tables are ready, each from its place in the flow's position.
 *
 * A table that is new or paused needs no queue, since its messages wait in Kafka.  A place counts
 * only for the reading that the table's beginning names, so a table that is added again, or whose
 * target was dropped, starts over.
 */
#include "postgres.h"

#include "common/pg_prng.h"
#include "miscadmin.h"
#include "storage/latch.h"
#include "utils/wait_event.h"

#include "source/kafka/kafka_source.h"

#define SCAN_STEP_MS 10

List *
repl_kafka_split(Source *source, List *feeds, int64 bytes, List **storage)
{
	List *ranges = NIL;

	*storage = NIL;
	foreach_item (Feed, feed, feeds)
	{
		Place *place = repl_kafka_place_now(
			((KafkaSource *) source)->asker, repl_kafka_feed_topic(feed),
			feed->skips_backlog ? RD_KAFKA_OFFSET_END : RD_KAFKA_OFFSET_BEGINNING);

		place->reading = pg_prng_uint64(&pg_global_prng_state);
		*storage = lappend(*storage, repl_kafka_places_text(list_make1(place)));
		ranges = lappend(ranges, NIL);
	}
	return ranges;
}

static void
close_reader(KafkaSource *self)
{
	MemoryContextReset(self->reader_context);
	self->reader = NULL;
	self->tracks = NIL;
}

static void
add_track(KafkaSource *self, const Feed *feed, Place *place)
{
	Track *track = palloc(sizeof(Track));

	foreach_item (Track, other, self->tracks)
		if (other->place == place)
			ereport(ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
					errmsg("topic \"%s\" is in the flow under two names", place->topic),
					errhint("Take one of them out with remove_table."));
	*track = (Track){(Feed *) feed, place, NULL};
	self->tracks = lappend(self->tracks, track);
}

void
repl_kafka_begin_scan(Source *source, const ScanRequest *request)
{
	KafkaSource *self = (KafkaSource *) source;
	const char *topic = repl_kafka_feed_topic(request->feed);

	close_reader(self);

	MemoryContext caller = MemoryContextSwitchTo(self->reader_context);

	self->scan_end = repl_kafka_place_now(self->asker, topic, RD_KAFKA_OFFSET_END);
	add_track(self, request->feed,
			  repl_kafka_place_now(self->asker, topic, RD_KAFKA_OFFSET_BEGINNING));
	self->reader = repl_kafka_reader_open(self->asker, self->tracks);
	MemoryContextSwitchTo(caller);
}

/* Only a preview scans, so it may end where retention overtakes it. */
const Cell *
repl_kafka_scan(Source *source)
{
	KafkaSource *self = (KafkaSource *) source;
	const Track *track = linitial(self->tracks);

	repl_kafka_begin_wait(self->asker);
	while (!repl_kafka_place_reaches(track->place, self->scan_end))
	{
		const SourceEvent *event = repl_kafka_reader_read(self->reader);

		if (repl_kafka_reader_is_spent(self->reader))
			break;
		if (event->kind == EVENT_CHANGE)
			return event->new_cells;
		repl_kafka_wait(self->asker, event->kind == EVENT_IDLE ? SCAN_STEP_MS : 0);
	}
	return NULL;
}

bool
repl_kafka_set_feeds(Source *source, List *feeds)
{
	KafkaSource *self = (KafkaSource *) source;
	MemoryContext caller = MemoryContextSwitchTo(self->context);
	List *places = NIL;

	close_reader(self);
	foreach_item (Feed, feed, feeds)
	{
		Place *place = repl_kafka_places_find(self->places, repl_kafka_feed_topic(feed));

		if (place != NULL)
			places = list_append_unique_ptr(places, place);
	}
	list_free(self->places);
	self->places = places;
	self->feeds = feeds;
	MemoryContextSwitchTo(caller);
	return true;
}

void
repl_kafka_open_stream(Source *source, const char *position, List *feeds)
{
	KafkaSource *self = (KafkaSource *) source;
	MemoryContext caller = MemoryContextSwitchTo(self->context);

	self->places = repl_kafka_places_parse(position);
	self->has_stream = true;
	MemoryContextSwitchTo(caller);
	repl_kafka_set_feeds(source, feeds);
}

/* Where a feed that is ready stands, by these places or else by its beginning. */
static Place *
place_of(const Feed *feed, List *places)
{
	Place *beginning = linitial(repl_kafka_places_parse(feed->beginning(feed)));
	Place *place = repl_kafka_places_find(places, beginning->topic);

	return place != NULL && place->reading == beginning->reading ? place : beginning;
}

static Place *
keep_place(KafkaSource *self, const Feed *feed)
{
	const char *topic = repl_kafka_feed_topic(feed);
	Place *known = repl_kafka_places_find(self->places, topic);
	Place *place = place_of(feed, self->places);

	if (place != known)
	{
		MemoryContext caller = MemoryContextSwitchTo(self->context);

		place = place_of(feed, NIL);
		self->places = lappend(list_delete_ptr(self->places, known), place);
		MemoryContextSwitchTo(caller);
	}
	repl_kafka_place_widen(place, repl_kafka_topic(self->asker, topic)->partitions);
	return place;
}

/* Does the reader have just the feeds that are ready? */
static bool
is_current(const KafkaSource *self)
{
	int count = 0;

	foreach_item (Feed, feed, self->feeds)
		if (feed->beginning(feed) != NULL &&
			(count == list_length(self->tracks) ||
			 ((Track *) list_nth(self->tracks, count++))->feed != feed))
			return false;
	return count == list_length(self->tracks) &&
		   (self->reader == NULL || !repl_kafka_reader_is_spent(self->reader));
}

static void
renew_reader(KafkaSource *self)
{
	close_reader(self);

	MemoryContext caller = MemoryContextSwitchTo(self->reader_context);

	foreach_item (Feed, feed, self->feeds)
		if (feed->beginning(feed) != NULL)
			add_track(self, feed, keep_place(self, feed));
	if (self->tracks != NIL)
		self->reader = repl_kafka_reader_open(self->asker, self->tracks);
	MemoryContextSwitchTo(caller);
}

const SourceEvent *
repl_kafka_read(Source *source)
{
	static const SourceEvent idle = {.kind = EVENT_IDLE};
	KafkaSource *self = (KafkaSource *) source;

	if (!self->in_batch && !is_current(self))
		renew_reader(self);

	const SourceEvent *event = self->reader != NULL ? repl_kafka_reader_read(self->reader) : &idle;

	self->in_batch = event->kind == EVENT_CHANGE;
	return event;
}

void
repl_kafka_await(Source *source, long milliseconds)
{
	KafkaSource *self = (KafkaSource *) source;

	if (!is_current(self))
		return;
	if (self->reader != NULL)
		repl_kafka_reader_wait(self->reader, milliseconds);
	else
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, milliseconds,
						 PG_WAIT_EXTENSION);
}

char *
repl_kafka_position(Source *source)
{
	return repl_kafka_places_text(((KafkaSource *) source)->places);
}

/* This is also how new partitions are noticed. */
static Place *
find_end(KafkaSource *self, const char *topic)
{
	Place *end = repl_kafka_place_now(self->asker, topic, RD_KAFKA_OFFSET_END);
	Place *place = repl_kafka_places_find(self->places, topic);

	if (place != NULL && place->partitions < end->partitions)
		close_reader(self);
	return end;
}

char *
repl_kafka_barrier(Source *source)
{
	KafkaSource *self = (KafkaSource *) source;
	List *ends = NIL;

	foreach_item (Feed, feed, self->feeds)
		if (feed->beginning(feed) != NULL)
		{
			ends = lappend(ends, find_end(self, repl_kafka_feed_topic(feed)));
			repl_kafka_place_require_within(place_of(feed, self->places), llast(ends));
		}
	return repl_kafka_places_text(ends);
}

bool
repl_kafka_reached(Source *source, const char *position, const char *mark)
{
	KafkaSource *self = (KafkaSource *) source;
	List *places = repl_kafka_places_parse(position);
	List *ends = repl_kafka_places_parse(mark);
	List *wanted = self->has_stream ? NIL : places;

	foreach_item (Feed, feed, self->feeds)
		if (feed->beginning(feed) != NULL)
			wanted = lappend(wanted, place_of(feed, places));
	foreach_item (Place, place, wanted)
	{
		Place *end = repl_kafka_places_find(ends, place->topic);

		if (end != NULL && !repl_kafka_place_reaches(place, end))
			return false;
	}
	return true;
}

SourceProbe
repl_kafka_probe(Source *source, const char *position)
{
	KafkaSource *self = (KafkaSource *) source;
	List *places = self->has_stream ? NIL : repl_kafka_places_parse(position);
	List *ends = NIL;

	foreach_item (Place, place, places)
		ends = lappend(ends, find_end(self, place->topic));

	const char *mark = self->has_stream ? repl_kafka_barrier(source) : repl_kafka_places_text(ends);

	return (SourceProbe){.mark = mark, .activity = mark};
}
