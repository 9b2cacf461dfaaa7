/*
 * streams.h
 *	  Streams of events, and the windows and patterns that are kept over them.
 *
 *	  statement ──► intake ──► state (fresh) ──► round ──► state (settled), results
 *
 * A writer adds what its events contribute to each output's state table, in its own transaction,
 * and waits for no other writer.  A round, one at a time for each stream, takes the fresh rows that
 * have committed and computes again the results that they touch.  A row is fresh until the round
 * that wrote its results commits, so whatever crashes and whoever commits first, it counts once.
 */
#ifndef REPL_STREAMS_H
#define REPL_STREAMS_H

#include "catalog/streams.h"
#include "nodes/primnodes.h"

/* What a pattern is defined by, as the user wrote it. */
typedef struct PatternText
{
	List *key; /* of char *, the columns' names */
	const char *first;
	const char *second;
} PatternText;

extern void repl_streams_init(void);

/* recipe.c */

/* define_*.c: the first three take an item with the settings, fill in the rest, and store it. */

/* Without "columns" the table exists.  Without "event_time" it has one column of a time type. */
extern void repl_stream_create(StreamItem *stream, RangeVar *name, const char *columns,
							   const char *event_time);
extern void repl_window_create(StreamItem *window, RangeVar *name, const char *query);
extern void repl_pattern_create(StreamItem *pattern, RangeVar *name, const StreamItem *stream,
								const PatternText *text);

extern void repl_stream_alter(const StreamItem *stream, int64 retention);

/* remove.c */

extern void repl_stream_drop(const StreamItem *stream, bool cascade);
extern void repl_output_drop(const StreamItem *output, bool keep_table);

/* upkeep.c */

/* Runs a round of each output in this transaction.  "until" may be DT_NOBEGIN. */
extern void repl_stream_flush(const StreamItem *stream, TimestampTz until);

#endif /* REPL_STREAMS_H */
