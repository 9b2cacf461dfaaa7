/*
 * options.h
 *	  A Kafka cluster, as the options of its foreign server and user mapping describe it.
 */
#ifndef REPL_KAFKA_OPTIONS_H
#define REPL_KAFKA_OPTIONS_H

#include "foreign/foreign.h"

/* In the order of the option's choices. */
typedef enum DecimalMode
{
	DECIMAL_PRECISE,
	DECIMAL_STRING,
	DECIMAL_DOUBLE
} DecimalMode;

typedef struct KafkaServer
{
	const char *name;
	List *settings; /* of Setting: librdkafka's properties for reaching it */
	const char *password;

	const char *topic_prefix; /* NULL if none was given */
	int partitions;			  /* of new topics; -1 leaves it to the brokers, like the next */
	int replication_factor;
	const char *cleanup_policy; /* NULL leaves it to them */
	int max_message_size;		/* 0 if none was given */
	const char *compression;
	bool tombstones;
	bool is_debezium;
	bool with_schemas;
	DecimalMode decimals;
} KafkaServer;

#define LARGEST_MESSAGE (256 * 1024 * 1024)

/* Kafka counts time from 1970. */
#define UNIX_EPOCH_DAYS (POSTGRES_EPOCH_JDATE - UNIX_EPOCH_JDATE)
#define UNIX_EPOCH_MICROSECONDS (UNIX_EPOCH_DAYS * USECS_PER_DAY)

/* "mapping" has the DefElems of the user mapping. */
extern KafkaServer *repl_kafka_server(const ForeignServer *foreign, List *mapping);

extern PGDLLEXPORT void repl_kafka_validate(List *given, Oid catalog);

#endif /* REPL_KAFKA_OPTIONS_H */
