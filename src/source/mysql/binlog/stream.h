/*
 * stream.h
 *	  The binary log as a stream of changes.
 *
 * The log is a run of groups, each a transaction or one DDL statement.  It may hold rows that are
 * rolled back later, so a group is first collected (groups.c), and played when it has committed
 * (playback.c).  A prepared XA transaction waits for the group that commits it.  Until then the
 * position goes back to its start, and what lies between is read again but not delivered.
 */
#ifndef REPL_BINLOG_STREAM_H
#define REPL_BINLOG_STREAM_H

#include "lib/ilist.h"
#include "utils/hsearch.h"

#include "source/mysql/binlog/event.h"
#include "source/mysql/mysql_source.h"
#include "source/spool.h"

#define UUID_BYTES 16

/* MySQL: a server's transactions from "first" to "last".  MariaDB: a domain's last transaction. */
typedef struct GtidRange
{
	uint8 server_uuid[UUID_BYTES];
	uint32 domain;
	uint32 server_id;
	uint64 first;
	uint64 last;
} GtidRange;

typedef struct Gtids
{
	bool is_known; /* every transaction so far had a GTID that we can name */
	bool is_mariadb;
	List *ranges;
} Gtids;

/* Where to start reading. */
typedef struct Bookmark
{
	Coordinate coordinate;
	uint32 file_time;  /* tells the file from a later one of the same name; 0 if unknown */
	const char *gtids; /* of all before it, or NULL */
} Bookmark;

typedef struct Position
{
	Coordinate delivered;
	TimestampTz time; /* of the last transaction */
	Bookmark bookmark;
	List *stale; /* of char *: tables' ids */
} Position;

typedef struct WatchKey
{
	char name[2 * BINLOG_NAME_BYTES];
} WatchKey;

/* A table whose rows we read: one of the feeds, or one from which foreign keys lead to a feed. */
typedef struct Watch
{
	WatchKey key;
	Feed *feed; /* NULL, like the next, if it is none */
	MysqlTable *table;
	List *dependents; /* of Dependent */

	slist_node next_mapped;
	uint64 mapping; /* the stream's, when it was last given its id */
	uint64 id;
	StringInfoData map; /* from which the next two were parsed */
	Field *fields;
	int nfields;
	bool is_checked;   /* against the feed */
	uint64 widened_id; /* under which it was last described for having more columns */
	Coordinate unseen; /* the last group that was given up on */
} Watch;

typedef struct Dependent
{
	Feed *feed;
	int column; /* as in Cause */
} Dependent;

typedef struct EventGroup
{
	MemoryContext context;
	Spool *spool;
	bool is_open;
	bool is_transaction; /* else its one statement ends it */
	GtidRange gtid;		 /* "last" is 0 if it has none */
	TimestampTz time;
	List *savepoints;
	char *xid;
	Bookmark start; /* once it is prepared */
} EventGroup;

/* What a statement means for one feed. */
typedef struct Notice
{
	Feed *feed;
	const char *cause; /* NULL for a TRUNCATE */
} Notice;

typedef struct Playback
{
	EventGroup *group; /* NULL between groups */
	uint64 cursor;
	Stamp stamp;
	List *notices;
	Watch *watch; /* whose rows are at hand, or NULL */
	Rows rows;
	char *inflated;
	LoggedValue old_values[MYSQL_MAX_COLUMNS];
	LoggedValue new_values[MYSQL_MAX_COLUMNS];
	Cell old_cells[MYSQL_MAX_COLUMNS];
	Cell new_cells[MYSQL_MAX_COLUMNS];
} Playback;

typedef struct Stream
{
	MysqlSource *source;
	MemoryContext context;
	Link *link;
	bool has_checksums;
	TimestampTz silent_since; /* 0 if something has come since we last looked */

	Coordinate cursor; /* after the last event */
	uint32 file_time;
	Position position; /* its bookmark has no GTIDs, and ignores prepared transactions */
	Gtids gtids;
	Coordinate known_end;
	Coordinate barrier; /* 0 once it has passed */
	bool owes_boundary;
	bool has_delivered; /* a change since the last urgent boundary */
	uint64 statements;	/* how many were played */

	HTAB *watches;
	List *feeds;
	bool hides_values; /* some feed does, or did while its rows may have been spooled */
	slist_head mapped; /* the watches that the group at hand has given an id */
	uint64 mapping;	   /* moves when those are forgotten */
	EventGroup *group;
	List *prepared; /* of EventGroup, oldest first */
	Playback playback;
	SourceEvent event;
} Stream;

/* "what" is what the source has sent. */
extern _Noreturn void repl_binlog_fail(const Stream *stream, const char *what);

/* For a cut or corrupt event. */
static inline void
repl_binlog_require(const Stream *stream, bool is_sound)
{
	if (unlikely(!is_sound))
		repl_binlog_fail(stream, "a malformed event");
}

/* position.c */

/* From the text that the source has for them, or NULL. */
extern Gtids repl_binlog_parse_gtids(const char *text, bool is_mariadb);
/* NULL if they are not known. */
extern char *repl_binlog_gtids_text(const Gtids *gtids);
/* Allocates in the current memory context. */
extern void repl_binlog_add_gtid(Gtids *gtids, GtidRange gtid);
extern Position repl_binlog_parse_position(const char *text);
extern char *repl_binlog_position_text(const Position *position);

/* dump.c */

/* Where the log ends now; its file's time is left to be found. */
extern Bookmark repl_binlog_last_bookmark(MysqlSource *source);
/* Connects, and asks for the log from the stream's position. */
extern void repl_binlog_start_dump(Stream *stream);
/* Takes the next event that has arrived, and moves the cursor past it. */
extern bool repl_binlog_receive(Stream *stream, Event *event);

/* groups.c */

extern EventGroup *repl_binlog_create_group(Stream *stream);
/* Returns true if the stream is between groups now.  If one is to be played, that is begun. */
extern bool repl_binlog_collect(Stream *stream, const Event *event);
/* After that, and after any playback: moves the position. */
extern void repl_binlog_end_group(Stream *stream);
/* As repl_spool_next().  A spool keeps only an event's type, flags and body. */
extern bool repl_binlog_next_kept(Spool *spool, uint64 *cursor, Event *event);

/* payload.c */

/* Collects the events of a compressed transaction. */
extern bool repl_binlog_collect_payload(Stream *stream, Wire body);

/* watches.c */

extern void repl_binlog_watch_feeds(Stream *stream, List *feeds);
/* Takes a table map, and returns its watch or NULL. */
extern Watch *repl_binlog_map_table(Stream *stream, Wire body, Wire *fields);
extern Watch *repl_binlog_mapped_watch(Stream *stream, uint64 id);
extern void repl_binlog_forget_maps(Stream *stream);
extern void repl_binlog_mark_stale(Stream *stream, const Feed *feed);
/* Sets the playback's notices. */
extern void repl_binlog_notice_statement(Stream *stream, const Event *event);

/* playback.c */

/* Sets the stream's event; false at the end of the group. */
extern bool repl_binlog_play(Stream *stream);

/* json_edits.c */

/* False if the new value cannot be worked out. */
extern bool repl_binlog_edit_json(const MysqlColumn *column, Cell old, LoggedValue logged,
								  Cell *cell);

#endif /* REPL_BINLOG_STREAM_H */
