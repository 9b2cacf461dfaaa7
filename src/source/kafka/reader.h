/*
 * reader.h
 *	  Turns the messages of some topics into events, and moves their places on.
 */
#ifndef REPL_KAFKA_READER_H
#define REPL_KAFKA_READER_H

#include "source/kafka/places.h"
#include "source/source.h"

/* Of every topic, as a table. */
typedef enum MessageColumn
{
	COLUMN_MESSAGE,
	COLUMN_KEY,
	COLUMN_PARTITION,
	COLUMN_OFFSET,
	COLUMN_TIME,
	MESSAGE_COLUMNS
} MessageColumn;

/* The feed and the place stay the caller's. */
typedef struct Track
{
	Feed *feed;
	Place *place;
	rd_kafka_topic_t *topic; /* the reader's */
} Track;

typedef struct Reader Reader;

/* The settings of every consumer.  Deleting the current memory context closes it. */
extern KafkaClient *repl_kafka_consumer(const KafkaServer *server);

/*
 * "asker" takes the questions, which would wait behind the reader's own requests.  Deleting the
 * current memory context closes the reader.
 */
extern Reader *repl_kafka_reader_open(KafkaClient *asker, List *tracks);
/* As a source's read() and wait(). */
extern const SourceEvent *repl_kafka_reader_read(Reader *reader);
extern void repl_kafka_reader_wait(Reader *reader, long milliseconds);
/* Must it be opened again to go on?  Only at a boundary. */
extern bool repl_kafka_reader_is_spent(const Reader *reader);

#endif /* REPL_KAFKA_READER_H */
