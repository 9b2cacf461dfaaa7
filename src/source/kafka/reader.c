/*
 * reader.c
 *	  Reads partitions from given offsets.  It joins no group, and stores nothing in Kafka.
 *
 * Any message ends a committed state, so boundaries come as often as suits us.  Messages that the
 * brokers deleted before we read them become one bad row, which stops the flow or is quarantined.
 */
#include "postgres.h"

#include "access/xact.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "storage/latch.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"

#include "source/kafka/reader.h"

#define MESSAGES_PER_BOUNDARY 256
#define GO_ON_HINT "To go on, set on_error => 'quarantine'; replication.rejects then tells of it."

struct Reader
{
	KafkaClient *asker;
	KafkaClient *client;
	List *tracks;
	Track *track; /* of the last message, like the next */
	int32 partition;

	int since_boundary;
	bool is_dry; /* the queue was empty when we last looked */
	bool is_spent;
	SourceEvent event;
	Cell cells[MESSAGE_COLUMNS];
	char partition_text[MAXINT8LEN + 1];
	char offset_text[MAXINT8LEN + 1];
};

static const Setting consumer_settings[] = {
	{"enable.auto.commit", "false"},
	{"enable.auto.offset.store", "false"},
	{"auto.offset.reset", "error"},
	{"isolation.level", "read_committed"},
	{"check.crcs", "true"},
	/* The last offsets may hold no message, as after a transaction. */
	{"enable.partition.eof", "true"},
	{"fetch.wait.max.ms", "100"},
	{"fetch.error.backoff.ms", "100"},
	{"fetch.max.bytes", "16777216"},
	{"receive.message.max.bytes", "300000000"},
	{"queued.min.messages", "200000"},
	{NULL, NULL},
};

KafkaClient *
repl_kafka_consumer(const KafkaServer *server)
{
	return repl_kafka_connect(server, RD_KAFKA_CONSUMER, consumer_settings, &repl_source_timeout);
}

Reader *
repl_kafka_reader_open(KafkaClient *asker, List *tracks)
{
	Reader *reader = palloc0(sizeof(Reader));

	reader->asker = asker;
	reader->tracks = tracks;
	reader->client = repl_kafka_consumer(asker->server);
	reader->event.stamp.transaction = 1;
	foreach_item (Track, track, tracks)
	{
		const Place *place = track->place;

		track->topic = repl_kafka_handle_consume(reader->client->handle, place->topic,
												 place->offsets, place->partitions);
		if (track->topic == NULL)
			repl_kafka_fail(reader->client, psprintf("read topic \"%s\"", place->topic),
							rd_kafka_last_error(), NULL);
	}
	return reader;
}

bool
repl_kafka_reader_is_spent(const Reader *reader)
{
	return reader->is_spent;
}

static Track *
track_of(Reader *reader, const rd_kafka_message_t *message)
{
	if (reader->track != NULL && reader->track->topic == message->rkt)
		return reader->track;
	foreach_item (Track, track, reader->tracks)
		if (track->topic == message->rkt)
			return track;
	return NULL;
}

static Cell
text_cell(const char *data, size_t length)
{
	return data == NULL ? (Cell){0} : (Cell){data, (int32) length, CELL_TEXT};
}

/* As text, which messages can show whether or not the column is used. */
static Cell
number_cell(int64 number, char *digits)
{
	return text_cell(digits, pg_lltoa(number, digits));
}

/* A key that is no text looks like a bytea. */
static Cell
key_cell(const rd_kafka_message_t *message)
{
	if (message->key == NULL ||
		pg_verify_mbstr(PG_UTF8, message->key, (int) message->key_len, true))
		return text_cell(message->key, message->key_len);

	char *hex = palloc(2 * message->key_len + 2);

	hex[0] = '\\';
	hex[1] = 'x';
	return text_cell(hex, 2 + hex_encode(message->key, message->key_len, hex + 2));
}

static bool
is_object(const rd_kafka_message_t *message)
{
	const char *at = message->payload;
	const char *end = at + message->len;

	while (at < end && (*at == ' ' || *at == '\t' || *at == '\r' || *at == '\n'))
		at++;
	return at < end && *at == '{';
}

static SourceEvent *
begin_change(Reader *reader, int64 offset)
{
	SourceEvent *event = &reader->event;

	memset(reader->cells, 0, sizeof(reader->cells));
	reader->cells[COLUMN_PARTITION] = number_cell(reader->partition, reader->partition_text);
	reader->cells[COLUMN_OFFSET] = number_cell(offset, reader->offset_text);
	event->kind = EVENT_CHANGE;
	event->change = CHANGE_INSERT;
	event->feed = reader->track->feed;
	event->new_cells = reader->cells;
	event->fault = NULL;
	return event;
}

static void
take_time(Reader *reader, const rd_kafka_message_t *message)
{
	int64 milliseconds = rd_kafka_message_timestamp(message, NULL);

	if (milliseconds < 0 || milliseconds > END_TIMESTAMP / 1000)
	{
		reader->event.stamp.time = GetCurrentTransactionStartTimestamp();
		return;
	}
	reader->event.stamp.time = milliseconds * 1000 - UNIX_EPOCH_MICROSECONDS;
	reader->cells[COLUMN_TIME] = repl_cell_of_datum(TimestampTzGetDatum(reader->event.stamp.time));
}

static void
take_message(Reader *reader, const rd_kafka_message_t *message)
{
	SourceEvent *event = begin_change(reader, message->offset);

	reader->cells[COLUMN_MESSAGE] = text_cell(message->payload, message->len);
	if (event->feed->formats[COLUMN_KEY] != FORMAT_UNUSED)
		reader->cells[COLUMN_KEY] = key_cell(message);
	take_time(reader, message);
	if (event->feed->wants_fields && !is_object(message))
	{
		event->fault = "the message is not a JSON object";
		event->remedy = GO_ON_HINT;
	}
}

/* The library has given up on the partition.  Returns whether messages were lost. */
static bool
take_bad_offset(Reader *reader)
{
	Place *place = reader->track->place;
	int64 *next = &place->offsets[reader->partition];
	Place *first = repl_kafka_place_now(reader->asker, place->topic, RD_KAFKA_OFFSET_BEGINNING);

	repl_kafka_place_require_within(
		place, repl_kafka_place_now(reader->asker, place->topic, RD_KAFKA_OFFSET_END));
	reader->is_spent = true;
	if (reader->partition >= first->partitions || first->offsets[reader->partition] <= *next)
		return false;

	SourceEvent *event = begin_change(reader, *next);

	event->fault = psprintf("the messages from offset " INT64_FORMAT " to " INT64_FORMAT
							" of partition %d were deleted before the flow read them",
							*next, first->offsets[reader->partition] - 1, reader->partition);
	event->remedy = "Give the topic a longer retention. " GO_ON_HINT;
	*next = first->offsets[reader->partition];
	return true;
}

/* Returns whether it has become a change. */
static bool
take_from_partition(Reader *reader, const rd_kafka_message_t *message)
{
	const Track *track = reader->track;
	int64 *next = &track->place->offsets[reader->partition];

	if (message->err == RD_KAFKA_RESP_ERR__AUTO_OFFSET_RESET)
		return take_bad_offset(reader);
	if (message->err == RD_KAFKA_RESP_ERR__PARTITION_EOF)
	{
		*next = Max(*next, message->offset);
		return false;
	}
	if (message->err != RD_KAFKA_RESP_ERR_NO_ERROR)
		repl_kafka_fail(reader->client, psprintf("read topic \"%s\"", track->place->topic),
						message->err, rd_kafka_message_errstr(message));
	if (message->offset < *next)
		return false;
	*next = Min(message->offset, PG_INT64_MAX - 1) + 1;
	if (message->payload == NULL && track->feed->wants_fields)
		return false;
	take_message(reader, message);
	return true;
}

static bool
take(Reader *reader, const rd_kafka_message_t *message)
{
	const Track *track = reader->track = track_of(reader, message);

	reader->partition = message->partition;
	if (track != NULL && message->partition >= 0 && message->partition < track->place->partitions)
		return take_from_partition(reader, message);
	repl_kafka_fail(reader->client, "read messages", message->err,
					rd_kafka_message_errstr(message));
	return false;
}

static rd_kafka_message_t *
next_message(Reader *reader)
{
	KafkaHandle *handle = reader->client->handle;

	if (handle->message != NULL)
		rd_kafka_message_destroy(handle->message);
	handle->message = rd_kafka_consume_queue(handle->messages, 0);
	if (handle->message == NULL)
	{
		repl_kafka_handle_hush(handle);
		handle->message = rd_kafka_consume_queue(handle->messages, 0);
	}
	reader->is_dry = handle->message == NULL;
	return handle->message;
}

static bool
is_behind(const Reader *reader)
{
	const Place *place = reader->track->place;
	int64_t first;
	int64_t end;

	return !reader->is_dry || (rd_kafka_get_watermark_offsets(
								   reader->client->handle->library, place->topic, reader->partition,
								   &first, &end) == RD_KAFKA_RESP_ERR_NO_ERROR &&
							   end > place->offsets[reader->partition]);
}

const SourceEvent *
repl_kafka_reader_read(Reader *reader)
{
	SourceEvent *event = &reader->event;
	const rd_kafka_message_t *message;

	while (reader->since_boundary < MESSAGES_PER_BOUNDARY && !reader->is_spent &&
		   (message = next_message(reader)) != NULL)
	{
		reader->since_boundary++;
		if (take(reader, message))
			return event;
	}
	repl_kafka_serve(reader->client);
	event->kind = reader->since_boundary > 0 ? EVENT_BOUNDARY : EVENT_IDLE;
	event->behind = reader->since_boundary > 0 && is_behind(reader);
	event->stamp.transaction++;
	reader->since_boundary = 0;
	return event;
}

void
repl_kafka_reader_wait(Reader *reader, long milliseconds)
{
	KafkaHandle *handle = reader->client->handle;

	if (!reader->is_spent && rd_kafka_queue_length(handle->messages) == 0)
		(void) WaitLatchOrSocket(
			MyLatch, WL_SOCKET_READABLE | WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
			handle->bell[0], milliseconds, PG_WAIT_EXTENSION);
}
