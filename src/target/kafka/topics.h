/*
 * topics.h
 *	  Asks a Kafka cluster about its topics, and creates them.
 */
#ifndef REPL_KAFKA_TOPICS_H
#define REPL_KAFKA_TOPICS_H

#include "target/kafka/client.h"

/* Lives as long as its client. */
typedef struct KafkaTopic
{
	const char *name;
	rd_kafka_topic_t *handle;
	int partitions; /* as of the last look; 0 before it, and if there is no such topic */
	int32 leader;	/* of one of them, or -1 */

	/* What the brokers' defaults would be, if they do not let us read these. */
	bool has_limits;
	int max_message_size;
	bool is_compacted;
} KafkaTopic;

/* Asks nothing. */
extern KafkaTopic *repl_kafka_topic(KafkaClient *client, const char *name);

/* Counts the partitions.  False if there is no such topic. */
extern bool repl_kafka_topic_look(KafkaClient *client, KafkaTopic *topic);
/* The same, but that is an error. */
extern void repl_kafka_topic_require(KafkaClient *client, KafkaTopic *topic);
extern void repl_kafka_topic_create(KafkaClient *client, KafkaTopic *topic);
extern void repl_kafka_topic_read_limits(KafkaClient *client, KafkaTopic *topic);

/* An offset for each partition.  "which" is RD_KAFKA_OFFSET_BEGINNING or RD_KAFKA_OFFSET_END. */
extern int64 *repl_kafka_topic_offsets(KafkaClient *client, const KafkaTopic *topic, int64 which);

/* The names (char *) of all topics that we may see, but for Kafka's own. */
extern List *repl_kafka_topic_names(KafkaClient *client);
/* Empty if the cluster has none. */
extern char *repl_kafka_cluster_id(KafkaClient *client);

#endif /* REPL_KAFKA_TOPICS_H */
