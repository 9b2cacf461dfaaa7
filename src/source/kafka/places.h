/*
 * places.h
 *	  Offsets in topics, and the text in which positions, marks and beginnings hold them.
 */
#ifndef REPL_KAFKA_PLACES_H
#define REPL_KAFKA_PLACES_H

#include "target/kafka/topics.h"

typedef struct Place
{
	const char *topic;
	/* Random, and new each time that a table begins to read the topic.  A mark's means nothing. */
	uint64 reading;
	int partitions;
	int64 *offsets; /* of the next message */
} Place;

/* "which" is RD_KAFKA_OFFSET_BEGINNING or RD_KAFKA_OFFSET_END.  The topic must exist. */
extern Place *repl_kafka_place_now(KafkaClient *client, const char *name, int64 which);
/* Partitions that it did not know are read from their first offset. */
extern void repl_kafka_place_widen(Place *place, int partitions);
extern bool repl_kafka_place_reaches(const Place *place, const Place *mark);
/* Raises an error if the topic has gone back. */
extern void repl_kafka_place_require_within(const Place *place, const Place *end);

/* These take and give a List of Places, at most one for each topic. */
extern Place *repl_kafka_places_find(List *places, const char *topic); /* or NULL */
extern char *repl_kafka_places_text(List *places);
extern List *repl_kafka_places_parse(const char *stored);

#endif /* REPL_KAFKA_PLACES_H */
