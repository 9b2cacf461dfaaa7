/*
 * streams.h
 *	  The records of streams, windows and patterns.
 *
 * Event times are in microseconds like any timestamp, and DT_NOBEGIN before the first event.
 */
#ifndef REPL_CATALOG_STREAMS_H
#define REPL_CATALOG_STREAMS_H

#include "access/attnum.h"
#include "datatype/timestamp.h"
#include "nodes/pg_list.h"

/* For a lateness that was not given, and a retention without end. */
#define NO_DURATION (-1)

typedef enum ItemKind
{
	ITEM_STREAM,
	ITEM_TUMBLING,
	ITEM_HOPPING,
	ITEM_SESSION,
	ITEM_FOLLOWED,
	ITEM_NOT_FOLLOWED
} ItemKind;

/* A stream, or one of its outputs: a window or a pattern.  Durations are in microseconds. */
typedef struct StreamItem
{
	int id;
	int stream_id;
	ItemKind kind;
	Oid relation; /* the events, or the results */
	bool is_ours; /* we created it */
	int64 lateness;
	int64 max_silence;

	/* Of a stream; see upkeep.c for the clocks. */
	int64 retention;
	TimestampTz clock;
	TimestampTz clock_set; /* by the wall clock */
	TimestampTz held_clock;
	TimestampTz fence_clock;
	uint64 fence_xid;
	TimestampTz safe_clock;

	/* Of an output */
	Oid definition;
	Oid state;
	const char *search_path;
	int64 span;	 /* size, gap or within */
	int64 slide; /* 0 unless it is tumbling or hopping */
	bool is_final;
	const char *channel;
	TimestampTz emitted_until;

	TimestampTz pruned_until;
	TimestampTz due;
} StreamItem;

/* What one statement brought to a stream. */
typedef struct Arrival
{
	int64 events;
	TimestampTz clock; /* DT_NOBEGIN if it does not move */
	int64 delay;	   /* how far its oldest event was behind the clock */
	List *late;		   /* of LateCount */
} Arrival;

typedef struct LateCount
{
	int item;
	int64 events;
} LateCount;

/* A running flow that has a stream for a target. */
typedef struct Feeder
{
	int flow;
	bool is_loading;
} Feeder;

static inline bool
repl_item_is_pattern(const StreamItem *item)
{
	return item->kind == ITEM_FOLLOWED || item->kind == ITEM_NOT_FOLLOWED;
}

static inline const char *
repl_item_noun(const StreamItem *item)
{
	return item->kind == ITEM_STREAM ? "stream" : repl_item_is_pattern(item) ? "pattern" : "window";
}

/* Sets the item's id, and a stream's stream_id. */
extern void repl_item_insert(StreamItem *item);
extern void repl_item_delete(const StreamItem *item);
/* These four return NULL if there is none. */
extern StreamItem *repl_item_read(int id);
extern StreamItem *repl_item_find(Oid relation);
extern StreamItem *repl_item_defined_by(Oid view);
/* An output whose query reads that column, or any for InvalidAttrNumber, also through views. */
extern StreamItem *repl_item_reading(Oid relation, AttrNumber column);
extern List *repl_items_of_stream(int stream); /* its outputs */
/* The items that have lost a table or view of theirs; a stream comes after its outputs. */
extern List *repl_items_broken(void);
/* The ids of all streams, or else of the items that are due. */
extern List *repl_item_ids(bool of_streams);
extern TimestampTz repl_items_next_due(void);

/* Stores how far an item has come.  It is not due again before "rest_until". */
extern void repl_item_store_progress(const StreamItem *item, TimestampTz rest_until);
extern void repl_item_store_error(int id, const char *error, TimestampTz retry);
extern void repl_stream_store_clocks(const StreamItem *stream);
extern void repl_stream_store_retention(int stream, int64 retention);
extern void repl_stream_wake_outputs(int stream);

extern void repl_arrival_insert(int stream, const Arrival *arrival);
/* Adds the committed arrivals to the items' counters and clock.  False if there were none. */
extern bool repl_arrivals_fold(int stream);
/* With the arrivals that are not yet added up; those of this transaction only "with_own". */
extern TimestampTz repl_stream_clock(int stream, bool with_own);

/* The Feeders of the table that are loading it, or ought to be keeping up with their source. */
extern List *repl_stream_feeders(Oid relation);
/* Has that table of a flow finished a load, or committed a part of one? */
extern bool repl_feeder_has_written(int table);

#endif /* REPL_CATALOG_STREAMS_H */
