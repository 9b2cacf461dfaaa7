/*
 * kafka_source.h
 *	  Kafka as a source of events: each topic is a table whose rows are only ever inserted.
 */
#ifndef REPL_KAFKA_SOURCE_H
#define REPL_KAFKA_SOURCE_H

#include "source/kafka/reader.h"

typedef struct KafkaSource
{
	Source source;
	MemoryContext context;
	KafkaClient *asker;

	bool has_stream;
	List *feeds;  /* the caller's */
	List *places; /* of the feeds that have been read */

	/* Of the stream, or of a scan. */
	MemoryContext reader_context;
	Reader *reader; /* NULL while there are no tracks */
	List *tracks;
	bool in_batch; /* a boundary is yet to come */
	Place *scan_end;
} KafkaSource;

extern PGDLLEXPORT Source *repl_kafka_source_connect(const SourceConfig *config,
													 const ForeignServer *server);

/* catalog.c */

extern const char *repl_kafka_feed_topic(const Feed *feed);
extern List *repl_kafka_browse(Source *source);
extern List *repl_kafka_describe(Source *source, List *names);
extern List *repl_kafka_survey(Source *source, List *schemas, List *feeds);
extern bool repl_kafka_has_schema(Source *source, const char *schema);

/* stream.c */

extern List *repl_kafka_split(Source *source, List *feeds, int64 bytes, List **storage);
extern void repl_kafka_begin_scan(Source *source, const ScanRequest *request);
extern const Cell *repl_kafka_scan(Source *source);
extern void repl_kafka_open_stream(Source *source, const char *position, List *feeds);
extern bool repl_kafka_set_feeds(Source *source, List *feeds);
extern const SourceEvent *repl_kafka_read(Source *source);
extern void repl_kafka_await(Source *source, long milliseconds);
extern char *repl_kafka_position(Source *source);
extern char *repl_kafka_barrier(Source *source);
extern bool repl_kafka_reached(Source *source, const char *position, const char *mark);
extern SourceProbe repl_kafka_probe(Source *source, const char *position);

#endif /* REPL_KAFKA_SOURCE_H */
