/*
 * names.h
 *	  The topic that a table goes to.
 */
#ifndef REPL_KAFKA_NAMES_H
#define REPL_KAFKA_NAMES_H

#include "target/kafka/options.h"
#include "target/sink.h"

#define TOPIC_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

extern bool repl_kafka_is_topic_name(const char *name);
/* May be empty. */
extern const char *repl_kafka_prefix(const KafkaServer *server, const char *flow);
extern char *repl_kafka_topic_name(const KafkaServer *server, const char *flow,
								   const SinkTable *table);

#endif /* REPL_KAFKA_NAMES_H */
