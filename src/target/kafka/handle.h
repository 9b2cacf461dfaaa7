/*
 * handle.h
 *	  A librdkafka handle and its threads, kept apart from the server.
 *
 * Nothing here allocates from a memory context, raises an error or waits.  A handle outlives its
 * owner for as long as its threads take to end.
 */
#ifndef REPL_KAFKA_HANDLE_H
#define REPL_KAFKA_HANDLE_H

#include <librdkafka/rdkafka.h>
#include <pthread.h>

#include "port/atomics.h"

/* librdkafka can only block for these, so a thread of their own asks them. */
typedef enum Question
{
	ASK_METADATA, /* of "topic", or of all if that is NULL */
	ASK_OFFSETS	  /* replaces the logical ones in "offsets" */
} Question;

/* The pointers that are not NULL are released with the handle, whatever cut their use short. */
typedef struct KafkaHandle
{
	rd_kafka_t *library;
	int bell[2];			   /* a pipe that becomes readable when something has happened */
	rd_kafka_queue_t *events;  /* errors and delivery reports */
	rd_kafka_queue_t *replies; /* to administrative requests */
	rd_kafka_event_t *reply;
	rd_kafka_queue_t *messages;
	rd_kafka_message_t *message;
	struct HeldTopic *topics;

	/* Between asking and the answer, these belong to the asking thread. */
	Question question;
	rd_kafka_topic_t *topic;
	int timeout_ms;
	rd_kafka_topic_partition_list_t *offsets;
	const rd_kafka_metadata_t *metadata;
	rd_kafka_resp_err_t outcome;

	pthread_t asker;
	bool is_asking;
	pg_atomic_uint32 is_answered;
} KafkaHandle;

/* Takes over "conf".  NULL on failure, with the cause. */
extern KafkaHandle *repl_kafka_handle_create(rd_kafka_type_t type, rd_kafka_conf_t *conf,
											 char *cause, size_t size);
/* Drops what has not been sent. */
extern void repl_kafka_handle_release(KafkaHandle *handle);

/* Lasts as long as the handle.  NULL on failure. */
extern rd_kafka_topic_t *repl_kafka_handle_topic(KafkaHandle *handle, const char *name);
/* The same, and has its partitions' messages from those offsets on put into "messages". */
extern rd_kafka_topic_t *repl_kafka_handle_consume(KafkaHandle *handle, const char *name,
												   const int64 *offsets, int count);

/* False if no thread could be started. */
extern bool repl_kafka_handle_ask(KafkaHandle *handle, Question question, int timeout_ms);
extern bool repl_kafka_handle_is_answered(KafkaHandle *handle);
/* The bell rings again only for a queue that was empty, so empty the queues after this. */
extern void repl_kafka_handle_hush(KafkaHandle *handle);

#endif /* REPL_KAFKA_HANDLE_H */
