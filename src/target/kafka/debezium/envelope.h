/*
 * envelope.h
 *	  Keys and values as Debezium's PostgreSQL connector writes them through the JSON converter.
 *
 * A value that they cannot hold raises an error about data.
 */
#ifndef REPL_DEBEZIUM_ENVELOPE_H
#define REPL_DEBEZIUM_ENVELOPE_H

#include "target/kafka/options.h"
#include "target/sink.h"

typedef struct Debezium Debezium;

/* Lives in the current memory context.  Records of a part count as read from a snapshot. */
extern Debezium *repl_debezium_plan(const KafkaServer *server, const SinkConfig *config,
									const Parcel *parcel, const char *topic);

extern void repl_debezium_write_key(Debezium *plan, const Row *row, StringInfo out);
/* A key that the converter reads as none. */
extern void repl_debezium_write_no_key(Debezium *plan, StringInfo out);
/* An update may lack its old row. */
extern void repl_debezium_write_value(Debezium *plan, const Record *record, StringInfo out);

#endif /* REPL_DEBEZIUM_ENVELOPE_H */
