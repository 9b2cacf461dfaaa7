/*
 * sink.c
 *	  Sends each table's records to a topic.
 *
 * A key always goes to the same partition, the one that Kafka's Java client would choose.  The
 * producer is idempotent and stops at the first message that fails, so a partition has its records
 * in order and without gaps.  After a failure it goes back, and has some of them again.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "target/encode/json.h"
#include "target/kafka/debezium/envelope.h"
#include "target/kafka/topics.h"

#define PARCEL_BYTES (INT64CONST(8) << 20)
/* Of messages that wait for the brokers, with what the library adds to each. */
#define MOST_PENDING_BYTES (INT64CONST(16) << 20)
#define PENDING_OVERHEAD 256
/* A topic's limit is for a batch.  This much comes on top of a lone message's key and value. */
#define BATCH_OVERHEAD 128
#define BATCH_BYTES (256 * 1024)
#define MESSAGES_PER_SERVING 1024
#define STEP_MS 20

typedef struct KafkaSink
{
	Sink sink;
	MemoryContext context;
	const KafkaServer *server;
	KafkaClient *client; /* NULL until it is needed */
	uint32 produced;

	/* Of the current parcel. */
	MemoryContext parcel_context;
	const SinkTable *table;
	KafkaTopic *topic;
	JsonPlan *flat; /* one of the two is set */
	Debezium *debezium;
	StringInfoData key;
	StringInfoData value;
} KafkaSink;

extern PGDLLEXPORT Sink *repl_kafka_sink_open(const SinkConfig *config);

static KafkaClient *
connect_producer(const KafkaServer *server)
{
	int limit = server->max_message_size > 0 ? server->max_message_size : PG_INT32_MAX;
	const Setting settings[] = {
		{"enable.idempotence", "true"},
		{"enable.gapless.guarantee", "true"},
		{"compression.codec", server->compression},
		{"batch.size", psprintf("%d", Min(limit - BATCH_OVERHEAD, BATCH_BYTES))},
		/* Batches go when they are full, or at a commit. */
		{"linger.ms", "100"},
		{"debug", "msg"},
		/* We keep to limits of our own. */
		{"message.timeout.ms", "0"},
		{"message.max.bytes", "1000000000"},
		{"queue.buffering.max.messages", "10000000"},
		{NULL, NULL},
	};

	return repl_kafka_connect(server, RD_KAFKA_PRODUCER, settings, &repl_target_timeout);
}

static KafkaClient *
client_of(KafkaSink *self)
{
	MemoryContext caller = MemoryContextSwitchTo(self->context);

	if (self->client == NULL)
		self->client = connect_producer(self->server);
	MemoryContextSwitchTo(caller);
	return self->client;
}

static void
kafka_close(Sink *sink)
{
	MemoryContextDelete(((KafkaSink *) sink)->context);
}

static char *
kafka_locate(Sink *sink, const SinkTable *table)
{
	return repl_kafka_topic_name(((KafkaSink *) sink)->server, sink->config.flow, table);
}

static KafkaTopic *
topic_of(KafkaSink *self, const SinkTable *table)
{
	return repl_kafka_topic(client_of(self), kafka_locate(&self->sink, table));
}

/* Any name and any type will do. */
static void
kafka_check_table(Sink *sink, const SinkTable *table)
{
}

static void
check_compaction(const SinkTable *table, const KafkaTopic *topic)
{
	if (topic->is_compacted && table->layout->nkeys == 0)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("table \"%s\" has no key, which the compacted topic \"%s\" needs",
					   table->source.name, topic->name),
				errhint("Give the table a key, or the topic the cleanup policy \"delete\"."));
}

static Occupancy
kafka_look(Sink *sink, const SinkTable *table)
{
	KafkaSink *self = (KafkaSink *) sink;
	KafkaTopic *topic = topic_of(self, table);

	if (!repl_kafka_topic_look(self->client, topic))
		return OCCUPANCY_ABSENT;

	int64 *first = repl_kafka_topic_offsets(self->client, topic, RD_KAFKA_OFFSET_BEGINNING);
	int64 *end = repl_kafka_topic_offsets(self->client, topic, RD_KAFKA_OFFSET_END);

	return memcmp(first, end, sizeof(int64) * topic->partitions) == 0 ? OCCUPANCY_EMPTY
																	  : OCCUPANCY_FILLED;
}

static void
kafka_prepare(Sink *sink, const SinkTable *table)
{
	KafkaSink *self = (KafkaSink *) sink;
	KafkaTopic *topic = topic_of(self, table);

	if (!repl_kafka_topic_look(self->client, topic))
		repl_kafka_topic_create(self->client, topic);
	repl_kafka_topic_read_limits(self->client, topic);
	check_compaction(table, topic);
}

static bool
kafka_begin_parcel(Sink *sink, const Parcel *parcel)
{
	KafkaSink *self = (KafkaSink *) sink;
	MemoryContext caller = MemoryContextSwitchTo(self->parcel_context);

	initStringInfo(&self->key);
	initStringInfo(&self->value);
	self->table = parcel->table;
	self->topic = topic_of(self, parcel->table);

	/* Other processes load the table, and we must count the partitions as they do. */
	if (self->topic->partitions == 0 || parcel->previous == 0)
		repl_kafka_topic_require(self->client, self->topic);
	if (!self->topic->has_limits)
		repl_kafka_topic_read_limits(self->client, self->topic);
	if (self->server->is_debezium)
		self->debezium = repl_debezium_plan(self->server, &sink->config, parcel, self->topic->name);
	else
		self->flat = repl_json_plan(parcel->table->layout);
	MemoryContextSwitchTo(caller);
	return true;
}

static void
kafka_end_parcel(Sink *sink)
{
	MemoryContextReset(((KafkaSink *) sink)->parcel_context);
}

/* A compacted topic takes no message without a key. */
static void
encode_key(KafkaSink *self, const Record *record)
{
	bool is_keyed = record->operation != OPERATION_TRUNCATE;

	resetStringInfo(&self->key);
	if (is_keyed ? self->table->layout->nkeys == 0 : !self->topic->is_compacted)
		return;
	if (self->debezium == NULL && is_keyed)
		repl_json_write_key(self->flat, record->row, &self->key);
	else if (self->debezium == NULL)
		appendStringInfoString(&self->key, "null");
	else if (is_keyed)
		repl_debezium_write_key(self->debezium, record->row, &self->key);
	else
		repl_debezium_write_no_key(self->debezium, &self->key);
}

static void
encode(KafkaSink *self, const Record *record)
{
	encode_key(self, record);
	resetStringInfo(&self->value);
	if (self->debezium != NULL)
		repl_debezium_write_value(self->debezium, record, &self->value);
	else
		repl_json_write_record(self->flat, record, &self->value);

	int64 size = (int64) self->key.len + self->value.len + BATCH_OVERHEAD;

	if (size > self->topic->max_message_size)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("a message of " INT64_FORMAT " bytes is too large for topic \"%s\", which "
					   "takes %d",
					   size, self->topic->name, self->topic->max_message_size),
				errhint("Raise the topic's max.message.bytes and the server's max_message_size, or "
						"set on_error => 'quarantine'."));
}

/* Returns what is wrong with the row, or NULL.  Encoding holds nothing that needs a rollback. */
static ErrorData *
try_to_encode(KafkaSink *self, const Record *record)
{
	MemoryContext context = CurrentMemoryContext;
	ErrorData *volatile error = NULL;

	PG_TRY();
	{
		encode(self, record);
	}
	PG_CATCH();
	{
		if (!repl_error_is_about_data(geterrcode()))
			PG_RE_THROW();
		MemoryContextSwitchTo(context);
		error = CopyErrorData();
		FlushErrorState();
	}
	PG_END_TRY();
	return error;
}

/* It must be possible to mend or delete a bad row, so its old values may be left out. */
static bool
encodes_without_old_values(KafkaSink *self, const Record *record)
{
	const Layout *layout = self->table->layout;
	Record lean = *record;

	lean.old_row = NULL;
	if (record->operation == OPERATION_DELETE && layout->nkeys > 0)
	{
		Row *key = repl_row_copy(layout, record->row);

		for (int i = 0; i < layout->ncolumns; i++)
			key->nulls[i] |= !repl_layout_is_key(layout, i);
		lean.row = key;
	}
	else if (record->old_row == NULL)
		return false;
	return try_to_encode(self, &lean) == NULL;
}

static void
drain(KafkaClient *client, int64 most_bytes)
{
	repl_kafka_serve(client);
	repl_kafka_begin_wait(client);
	while (client->pending_bytes + client->pending_messages * PENDING_OVERHEAD > most_bytes)
	{
		(void) rd_kafka_flush(client->handle->library, STEP_MS);
		repl_kafka_wait(client, 0);
	}
}

static void
count_message(KafkaSink *self, rd_kafka_resp_err_t outcome, int64 bytes)
{
	KafkaClient *client = self->client;

	/* The message that failed first tells more than this one. */
	if (outcome == RD_KAFKA_RESP_ERR__FATAL)
		drain(client, 0);
	if (outcome != RD_KAFKA_RESP_ERR_NO_ERROR)
		repl_kafka_fail(client, psprintf("write to topic \"%s\"", self->topic->name), outcome,
						NULL);
	client->pending_messages++;
	client->pending_bytes += bytes;
	if (++self->produced % MESSAGES_PER_SERVING == 0 || client->pending_bytes > MOST_PENDING_BYTES)
		drain(client, MOST_PENDING_BYTES);
}

static void
send_message(KafkaSink *self, int32 partition)
{
	int failed = rd_kafka_produce(self->topic->handle, partition, RD_KAFKA_MSG_F_COPY,
								  self->value.data, self->value.len,
								  self->key.len > 0 ? self->key.data : NULL, self->key.len, NULL);

	count_message(self, failed ? rd_kafka_last_error() : RD_KAFKA_RESP_ERR_NO_ERROR,
				  (int64) self->key.len + self->value.len);
}

/* The header lets a consumer tell a tombstone that is repeated. */
static void
send_tombstone(KafkaSink *self, int32 partition, int64 sequence)
{
	char digits[MAXINT8LEN + 1];
	ssize_t length = pg_lltoa(sequence, digits);
	rd_kafka_resp_err_t outcome = rd_kafka_producev(
		self->client->handle->library, RD_KAFKA_V_RKT(self->topic->handle),
		RD_KAFKA_V_PARTITION(partition), RD_KAFKA_V_KEY(self->key.data, (size_t) self->key.len),
		RD_KAFKA_V_HEADER(SEQUENCE_FIELD, digits, length), RD_KAFKA_V_END);

	count_message(self, outcome, self->key.len);
}

/* Rows without a key have an order only in one partition. */
static int32
partition_of_key(const KafkaSink *self)
{
	if (self->key.len == 0 || self->topic->partitions == 1)
		return 0;
	return rd_kafka_msg_partitioner_murmur2(self->topic->handle, self->key.data, self->key.len,
											self->topic->partitions, NULL, NULL);
}

static void
put_truncation(KafkaSink *self, const Record *record)
{
	repl_kafka_topic_require(self->client, self->topic);
	encode(self, record);
	for (int32 partition = 0; partition < self->topic->partitions; partition++)
		send_message(self, partition);
}

static void
put_row(KafkaSink *self, const Record *record)
{
	ErrorData *error = try_to_encode(self, record);

	if (error != NULL && !encodes_without_old_values(self, record))
	{
		repl_sink_reject(&self->sink, self->table, record->row, error);
		return;
	}

	int32 partition = partition_of_key(self);

	send_message(self, partition);
	if (record->operation == OPERATION_DELETE && self->key.len > 0 && self->server->tombstones)
		send_tombstone(self, partition, record->sequence);
}

static void
kafka_put(Sink *sink, const Record *record)
{
	if (record->operation == OPERATION_TRUNCATE)
		put_truncation((KafkaSink *) sink, record);
	else
		put_row((KafkaSink *) sink, record);
}

static void
kafka_commit(Sink *sink)
{
	KafkaSink *self = (KafkaSink *) sink;

	if (self->client != NULL)
		drain(self->client, 0);
}

static const SinkMethods kafka_methods = {
	.close = kafka_close,
	.check_table = kafka_check_table,
	.look = kafka_look,
	.locate = kafka_locate,
	.prepare = kafka_prepare,
	.begin_parcel = kafka_begin_parcel,
	.put = kafka_put,
	.end_parcel = kafka_end_parcel,
	.commit = kafka_commit,
};

Sink *
repl_kafka_sink_open(const SinkConfig *config)
{
	KafkaSink *self = palloc0(sizeof(KafkaSink));

	self->sink = (Sink){.methods = &kafka_methods, .config = *config, .parcel_bytes = PARCEL_BYTES};
	self->context = CurrentMemoryContext;
	self->parcel_context = repl_context_create(self->context, "replication parcel");
	self->server = repl_kafka_server(config->server, config->mapping);
	self->sink.ignores_old_rows = !self->server->is_debezium;
	return &self->sink;
}
