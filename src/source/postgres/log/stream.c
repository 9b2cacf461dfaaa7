/*
 * stream.c
 *	  Turns the source's messages into events, and keeps track of transactions and the position.
 *
 * The position is the end of the last commit, or what a keepalive reported between transactions.
 * The source hears of it only through acknowledge(), once it is durable here.
 *
 * A stream that opens on a backlog may get its first messages from a peek.  That can begin before
 * our position and run past where the walsender begins, so transactions that we have are skipped.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "storage/latch.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"

#include "source/postgres/log/parts.h"
#include "source/postgres/log/peek.h"
#include "support/support.h"

/* A transaction that is sent this long after its commit has others waiting behind it. */
#define BEHIND_US (20 * INT64CONST(1000))
#define NAP_MS 10
#define LONGEST_WAIT_MS 1000
#define WIDE_COLUMNS 80
#define REPLAYED_PER_REPORT 4096

typedef struct Stream
{
	MemoryContext context;
	PgSource *source;
	Peek *peek; /* while it lasts */
	Walsender walsender;
	Parts *parts;
	Router *router;
	uint64 reference; /* see repl_log_set_reference() */

	LogPosition position;

	bool in_transaction;
	bool replaying; /* the transaction came in parts */
	uint32 replayed;
	bool skipping; /* the transaction lies before the position */
	bool routing;  /* the message may have more events */
	bool urgent;   /* the next boundary is */
	bool behind;
	bool dry; /* the last read found nothing */

	SourceEvent event; /* its stamp lasts for the transaction */
	PgoutputMessage message;
} Stream;

/* A binary stream has come upon a column that must be text; a process streams for one flow only. */
static bool reopens_as_text;

/* One choice covers every column that is sent, wanted or not. */
static bool
can_be_binary(const Source *source, List *feeds)
{
	foreach_item (Feed, feed, feeds)
		for (int i = 0; i < feed->table->ncolumns; i++)
			if (feed->table->columns[i].generated == NULL &&
				!repl_pg_allows_binary(source, feed, i))
				return false;
	return source->encoding == GetDatabaseEncoding();
}

static void
end_peek(Stream *stream)
{
	if (stream->peek != NULL)
		repl_peek_close(stream->peek);
	stream->peek = NULL;
}

void
repl_log_close_stream(PgSource *source)
{
	Stream *stream = source->stream;

	if (stream == NULL)
		return;
	source->stream = NULL;
	end_peek(stream);
	repl_walsender_disconnect(&stream->walsender);
	MemoryContextDelete(stream->context);
}

static Stream *
create_stream(PgSource *source)
{
	MemoryContext context = repl_context_create(source->context, "replication stream");
	MemoryContext caller = MemoryContextSwitchTo(context);
	Stream *stream = palloc0(sizeof(Stream));

	stream->context = context;
	stream->source = source;
	stream->router = repl_router_create(source->endpoint);
	stream->parts = repl_parts_create(source, stream->router);
	MemoryContextSwitchTo(caller);
	return stream;
}

/* A walsender's cost for each row then matters less than that it decodes while we write. */
static bool
has_wide_rows(List *feeds)
{
	int64 columns = 0;

	foreach_item (Feed, feed, feeds)
		columns += feed->table->ncolumns;
	return columns > (int64) WIDE_COLUMNS * list_length(feeds);
}

static void
examine_backlog(Stream *stream, bool may_peek)
{
	SlotState slot = repl_log_inspect(stream->source, stream->position);

	repl_log_require_same_past(stream->source, &stream->position, slot.started);
	if (may_peek)
		stream->peek = repl_peek_plan(stream->context, &stream->walsender, stream->position, &slot);
}

void
repl_log_open_stream(Source *source, const char *position, List *feeds)
{
	PgSource *self = (PgSource *) source;

	repl_log_close_stream(self);

	Stream *stream = self->stream = create_stream(self);

	stream->position = repl_log_parse_position(position);
	stream->walsender = (Walsender){.source = self,
									.binary = !reopens_as_text && can_be_binary(source, feeds),
									.takes_parts = true};
	reopens_as_text = false;
	repl_router_set_feeds(stream->router, feeds);
	if (!self->has_new_slot)
		examine_backlog(stream, !has_wide_rows(feeds));
	self->has_new_slot = false;
	if (stream->peek == NULL)
		repl_walsender_start(&stream->walsender, stream->position.lsn, stream->position);
}

bool
repl_log_set_feeds(Source *source, List *feeds)
{
	Stream *stream = repl_pg_stream(source);

	repl_router_set_feeds(stream->router, feeds);
	reopens_as_text = stream->walsender.binary && !can_be_binary(source, feeds);
	return !reopens_as_text;
}

void
repl_log_set_reference(PgSource *source, uint64 transaction)
{
	if (source->stream != NULL)
		((Stream *) source->stream)->reference = transaction;
}

static bool
replay_message(Stream *stream)
{
	if (++stream->replayed % REPLAYED_PER_REPORT == 0)
		repl_walsender_report(&stream->walsender, GetCurrentTimestamp());
	stream->replaying = repl_parts_replay(stream->parts, &stream->message);
	return true;
}

static bool
next_message(Stream *stream)
{
	CHECK_FOR_INTERRUPTS();
	if (unlikely(stream->replaying))
		return replay_message(stream);
	if (stream->peek != NULL)
		return repl_peek_next(stream->peek, &stream->message);
	if (unlikely(!stream->walsender.is_started))
		repl_walsender_start(&stream->walsender, stream->position.lsn, stream->position);
	return repl_walsender_next(&stream->walsender, &stream->message);
}

static void
require_transaction(const Stream *stream, bool open)
{
	if (unlikely(stream->in_transaction != open))
		repl_pg_fail_protocol(stream->source->endpoint, "a replication message out of order");
}

/* Both times are by the source's clock. */
static void
note_delay(Stream *stream)
{
	stream->behind = stream->peek != NULL || stream->replaying ||
					 (int64) ((uint64) stream->message.send_time -
							  (uint64) stream->event.stamp.time) > BEHIND_US;
}

static void
begin_transaction(Stream *stream)
{
	PgSource *source = stream->source;
	int32 distance = (int32) (stream->message.xid - (uint32) stream->reference);

	require_transaction(stream, false);
	if (!IS_VALID_TIMESTAMP(stream->message.commit_time))
		repl_pg_fail_protocol(source->endpoint, "an impossible commit time");
	stream->in_transaction = true;
	stream->skipping = stream->message.lsn < stream->position.lsn;
	if (stream->skipping)
		return;
	stream->event.stamp = (Stamp){stream->reference + distance, stream->message.commit_time};
	source->recent[source->delivered++ % RECENT_TRANSACTIONS] = stream->event.stamp.transaction;
}

static void
make_boundary(Stream *stream)
{
	stream->position.lsn = Max(stream->position.lsn, stream->message.lsn);
	stream->event = (SourceEvent){.kind = EVENT_BOUNDARY,
								  .stamp = stream->event.stamp,
								  .behind = stream->behind,
								  .urgent = stream->urgent};
	stream->in_transaction = stream->urgent = false;
}

static void
forget_parts(Stream *stream)
{
	repl_parts_forget(stream->parts);
	stream->message.in_part = false;
}

static void
start_over_without_parts(Stream *stream)
{
	bool was_peeking = stream->peek != NULL;

	forget_parts(stream);
	end_peek(stream);
	repl_walsender_disconnect(&stream->walsender);
	stream->walsender.takes_parts = false;
	examine_backlog(stream, was_peeking);
}

static void
take_part(Stream *stream)
{
	require_transaction(stream, false);

	PartsOutcome outcome = repl_parts_take(stream->parts, &stream->message);

	if (outcome == PARTS_REFUSED)
		start_over_without_parts(stream);
	else if (outcome == PARTS_COMMITTED)
	{
		begin_transaction(stream);
		stream->replaying = true;
	}
}

/*
 * Returns whether it made a boundary.  A source sends keepalives when it has nothing else, which
 * is news if we were behind.  One that shuts down asks for replies until all is acknowledged.
 */
static bool
take_keepalive(Stream *stream)
{
	const PgoutputMessage *message = &stream->message;

	if (stream->peek != NULL)
	{
		require_transaction(stream, false);
		forget_parts(stream);
		if (!repl_peek_pass_head(stream->peek))
			end_peek(stream);
	}
	stream->urgent |= message->wants_reply && message->lsn > stream->walsender.acknowledged;
	if (stream->in_transaction ||
		!(message->lsn > stream->position.lsn || stream->urgent || stream->behind))
		return false;
	stream->behind = stream->peek != NULL;
	make_boundary(stream);
	return true;
}

/* The source announces a table only once, also if that is in a transaction that we skip. */
static void
skip_message(Stream *stream)
{
	if (stream->message.kind == PGOUTPUT_RELATION)
		repl_router_accept(stream->router, &stream->message);
	else if (stream->message.kind == PGOUTPUT_COMMIT)
		stream->in_transaction = stream->skipping = false;
	else if (stream->message.kind == PGOUTPUT_BEGIN || stream->message.kind >= PGOUTPUT_PART_START)
		require_transaction(stream, false);
}

/* Returns whether it made a boundary. */
static bool
take_message(Stream *stream)
{
	const PgoutputMessage *message = &stream->message;

	if (unlikely(stream->skipping) && message->kind != PGOUTPUT_KEEPALIVE)
	{
		skip_message(stream);
		return false;
	}
	switch (message->kind)
	{
		case PGOUTPUT_KEEPALIVE:
			return take_keepalive(stream);
		case PGOUTPUT_BEGIN:
			begin_transaction(stream);
			break;
		case PGOUTPUT_COMMIT:
			require_transaction(stream, true);
			note_delay(stream);
			stream->position.commit_lsn = message->lsn;
			stream->position.commit_time = stream->event.stamp.time;
			make_boundary(stream);
			return true;
		case PGOUTPUT_RELATION:
		case PGOUTPUT_CHANGE:
		case PGOUTPUT_TRUNCATE:
			require_transaction(stream, true);
			note_delay(stream);
			repl_router_accept(stream->router, message);
			stream->routing = true;
			break;
		case PGOUTPUT_MESSAGE:
			stream->urgent |=
				message->transactional &&
				strcmp(message->prefix, stream->source->base.config.capture_name) == 0;
			break;
		case PGOUTPUT_OTHER:
			break;
		default:
			take_part(stream);
	}
	return false;
}

const SourceEvent *
repl_log_read(Source *source)
{
	static const SourceEvent idle = {.kind = EVENT_IDLE};
	static const SourceEvent decoding = {.kind = EVENT_IDLE, .behind = true};
	Stream *stream = repl_pg_stream(source);

	while (!stream->routing || !repl_router_next(stream->router, &stream->event))
	{
		stream->routing = false;
		stream->dry = !next_message(stream);
		if (!stream->dry && take_message(stream))
			return &stream->event;

		/* What came before a part need not wait for the next. */
		if (stream->dry || stream->message.kind == PGOUTPUT_PART_STOP)
			return stream->peek != NULL ? &decoding : &idle;
	}
	return &stream->event;
}

/*
 * A walsender writes each message by itself, and a packet for each costs more than decoding does.
 * So under a backlog we nap, for long enough that TCP's window closes and it gathers them.
 */
void
repl_log_wait(Source *source, long milliseconds)
{
	Stream *stream = repl_pg_stream(source);
	int events = WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH;
	long longest = Min(LONGEST_WAIT_MS, repl_source_timeout / 4);

	repl_walsender_report(&stream->walsender, GetCurrentTimestamp());
	if (!stream->dry || milliseconds <= 0)
		return;

	pgsocket socket = PQsocket(
		(stream->peek != NULL ? repl_peek_connection(stream->peek) : stream->walsender.connection)
			->pg);

	if (socket == PGINVALID_SOCKET)
		return;
	if ((stream->behind || stream->message.in_part) && stream->walsender.was_heard)
		events = WaitLatch(MyLatch, events, NAP_MS, PG_WAIT_EXTENSION);
	else
		events = WaitLatchOrSocket(MyLatch, events | WL_SOCKET_READABLE, socket,
								   Min(milliseconds, longest), PG_WAIT_EXTENSION);
	if (events & WL_LATCH_SET)
		ResetLatch(MyLatch);
	CHECK_FOR_INTERRUPTS();
}

char *
repl_log_position(Source *source)
{
	const Stream *stream = repl_pg_stream(source);
	LogPosition position = stream->position;

	position.is_amid_peek =
		stream->peek != NULL && repl_peek_is_unfinished(stream->peek, position.lsn);
	return repl_log_format_position(position);
}

/* Only the walsender can move the slot cheaply, so it starts now if it has not yet. */
void
repl_log_acknowledge(Source *source, const char *position)
{
	Stream *stream = repl_pg_stream(source);
	const Peek *peek = stream->peek;

	repl_walsender_acknowledge(&stream->walsender, repl_log_parse_position(position).lsn);
	if (peek == NULL || peek->is_flowing)
		repl_walsender_start(&stream->walsender, peek != NULL ? peek->end : stream->position.lsn,
							 stream->position);
}
