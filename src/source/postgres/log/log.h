/*
 * log.h
 *	  Capture through logical decoding: a publication and a slot, both named after the flow.
 */
#ifndef REPL_PG_LOG_H
#define REPL_PG_LOG_H

#include "access/xlogdefs.h"

#include "source/postgres/log/pgoutput.h"
#include "source/postgres/pg_source.h"

/* slot.c */

typedef struct LogPosition
{
	XLogRecPtr lsn;
	/* The publication's oid and xmin, which show that it was altered even if that was undone. */
	Oid publication;
	TransactionId publication_stamp;
	/* For rewind.c: the last commit that was read, and when the source was started. */
	XLogRecPtr commit_lsn;
	TimestampTz commit_time;
	int64 started;
	/* A stream that starts here does not peek, or one that is often cut would never get far. */
	bool is_amid_peek;
} LogPosition;

typedef struct SlotState
{
	SourceProbe probe;
	XLogRecPtr flushed; /* the end of the source's WAL */
	int64 started;		/* when the source was */
} SlotState;

/* SQL: would the source make its commits wait for our stream? */
extern const char repl_log_synchronous_sql[];
#define SYNCHRONOUS_PROBLEM "the flow would become a synchronous standby of the source"
#define SYNCHRONOUS_REMEDY                                                                         \
	"On the source, list the real standbys by name in synchronous_standby_names."

/* The name of the slot and the publication, as an SQL string and as an identifier. */
extern char *repl_log_literal(const PgSource *source);
extern const char *repl_log_identifier(const PgSource *source);
extern LogPosition repl_log_parse_position(const char *position);
extern char *repl_log_format_position(LogPosition position);
extern char *repl_log_install(Source *source);
extern void repl_log_uninstall(Source *source);
extern char *repl_log_barrier(Source *source);
extern bool repl_log_reached(Source *source, const char *position, const char *mark);
/* Both raise an error unless the slot can still serve the position. */
extern SlotState repl_log_inspect(PgSource *source, LogPosition position);
extern SourceProbe repl_log_probe(Source *source, const char *position);

/* rewind.c */

/* Raises ERRCODE_REPL_HELD if the source's past is not what we read.  Updates "started". */
extern void repl_log_require_same_past(PgSource *source, LogPosition *position, int64 started);

/* failover.c */

extern bool repl_log_succeeds(Source *source, const char *former, const char *position);

/* leaves.c */

/* A leaf that the feeds want, that we publish, or whose replica identity we remember. */
typedef struct LeafState
{
	Oid id;
	const char *name; /* quoted and qualified */
	bool wanted;
	bool needs_full; /* wanted, and its own replica identity will not do */
	bool is_full;
	bool published;
	bool narrowed; /* published with a row filter or a column list */
	bool remembered;
	bool remembered_by_others;
	const char *own_identity; /* as we remember it */
	const char *restore_sql;
	bool has_publication; /* the flow's publication exists */
	bool obstructs;		  /* while it is published, the source refuses its updates */
	const char *problem;  /* why it cannot be captured, or NULL */
	const char *remedy;
} LeafState;

extern bool repl_log_needs_whole_rows(const Feed *feed);
extern List *repl_log_leaf_states(PgSource *source, List *feeds);
/* The same, as if just those leaves were wanted that are published and have lost their identity. */
extern List *repl_log_stranded_states(PgSource *source);
extern char *repl_log_mark_sql(Source *source);

/* publication.c */

extern void repl_log_create_publication(PgSource *source);
extern void repl_log_drop_publication(PgSource *source);
extern void repl_log_capture(Source *source, List *feeds);
extern void repl_log_tend(Source *source);
extern void repl_log_release(Source *source, List *feeds);
extern List *repl_log_objects(Source *source, List *feeds);

/* stream.c */

extern void repl_log_open_stream(Source *source, const char *position, List *feeds);
extern void repl_log_close_stream(PgSource *source);
extern bool repl_log_set_feeds(Source *source, List *feeds);
extern const SourceEvent *repl_log_read(Source *source);
extern void repl_log_wait(Source *source, long milliseconds);
extern char *repl_log_position(Source *source);
extern void repl_log_acknowledge(Source *source, const char *position);
/* Tells an open stream of a recent 64-bit transaction id, by which it widens those it receives. */
extern void repl_log_set_reference(PgSource *source, uint64 transaction);

/* router.c: from messages about leaves to events about feeds */

typedef struct Router Router;

extern Router *repl_router_create(const Endpoint *endpoint);
extern void repl_router_set_feeds(Router *router, List *feeds);
/* For a relation message: could its rows have values that are to be in no file as they are? */
extern bool repl_router_may_hide(const Router *router, const PgoutputMessage *message);
/* Takes a relation, change or truncate message, which must last until next() returns false. */
extern void repl_router_accept(Router *router, const PgoutputMessage *message);
/* Fills in the message's next event.  The stamp is the caller's to set, beforehand. */
extern bool repl_router_next(Router *router, SourceEvent *event);

/* identities.c */

/* For each described column its place among those sent, or -1.  Needs a former description. */
extern int *repl_log_identify_columns(const Feed *feed, const PgoutputColumn *columns,
									  int ncolumns);

/* mapping.c: from a leaf's columns to a feed's */

typedef struct Mapping Mapping;

extern Mapping *repl_mapping_create(const Feed *feed, const PgoutputColumn *columns, int ncolumns);
/* Are the leaf's columns those of the feed's description? */
extern bool repl_mapping_is_exact(const Mapping *mapping);
/* Fills in the event's cells.  False if the change does not tell all that the feed needs. */
extern bool repl_mapping_apply(Mapping *mapping, const PgoutputMessage *message,
							   SourceEvent *event);

#endif /* REPL_PG_LOG_H */
