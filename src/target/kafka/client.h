/*
 * client.h
 *	  A connection to a Kafka cluster, with interruptible waits and classed errors.
 */
#ifndef REPL_KAFKA_CLIENT_H
#define REPL_KAFKA_CLIENT_H

#include "datatype/timestamp.h"

#include "support/support.h"
#include "target/kafka/handle.h"
#include "target/kafka/names.h"

typedef struct Trouble
{
	rd_kafka_resp_err_t code;
	char text[512];
} Trouble;

typedef struct KafkaClient
{
	const KafkaServer *server;
	KafkaHandle *handle;
	MemoryContext context;
	MemoryContextCallback on_delete;
	const int *timeout_ms;
	List *topics; /* of KafkaTopic */

	/* Of a producer: what the brokers have yet to confirm. */
	int64 pending_messages;
	int64 pending_bytes;
	Trouble refusal; /* of the first message that failed; the text is its topic */

	/* Since the brokers last answered. */
	TimestampTz silent_since;
	bool all_down;
	Trouble trouble;
	int throttle_ms;
} KafkaClient;

/*
 * "settings" ends with a NULL name.  "timeout_ms" is read at each wait.  Deleting the current
 * memory context closes the client.
 */
extern KafkaClient *repl_kafka_connect(const KafkaServer *server, rd_kafka_type_t type,
									   const Setting *settings, const int *timeout_ms);

/* Takes the library's news, and raises an error if they leave no hope. */
extern void repl_kafka_serve(KafkaClient *client);
/* The brokers have answered, so earlier troubles are over. */
extern void repl_kafka_note_answer(KafkaClient *client);

/* A wait is begun, and then takes steps.  Each also raises an error after too long a silence. */
extern void repl_kafka_begin_wait(KafkaClient *client);
extern void repl_kafka_wait(KafkaClient *client, long milliseconds);

/* Might the same request succeed later? */
extern bool repl_kafka_is_passing(rd_kafka_resp_err_t code);
/* Remembers what to blame if the wait runs out. */
extern void repl_kafka_note_trouble(KafkaClient *client, rd_kafka_resp_err_t code,
									const char *text);
/* Raises an error.  "action" is as in "could not ... on server"; "text" may be NULL. */
extern void repl_kafka_fail(KafkaClient *client, const char *action, rd_kafka_resp_err_t code,
							const char *text);

#endif /* REPL_KAFKA_CLIENT_H */
