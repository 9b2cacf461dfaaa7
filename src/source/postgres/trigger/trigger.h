/*
 * trigger.h
 *	  Capture through triggers, which write whole rows to logs in a schema named after the flow.
 *
 * A position, like a mark, is a snapshot of the source.  Each entry of a log names its transaction,
 * so what lies between two positions is the entries that the later one sees and the earlier one
 * does not contain.  The order in which transactions began or wrote plays no part in that.
 */
#ifndef REPL_PG_TRIGGER_H
#define REPL_PG_TRIGGER_H

#include "access/htup_details.h"
#include "utils/hsearch.h"

#include "source/postgres/copy.h"
#include "source/postgres/pg_source.h"

/* While one log is written, another may be held by a long transaction and the third be emptied. */
#define LOG_COUNT 3

/* Each serves all the feeds that the former ones do, and costs the writer more. */
typedef enum ImageForm
{
	IMAGE_BINARY,
	IMAGE_TEXT,
	IMAGE_TRACED /* text, with the file and the columns that the leaf has at the time */
} ImageForm;

#define IMAGE_FORMS (IMAGE_TRACED + 1)

/* schema.c */

typedef struct LogState
{
	const char *snapshot; /* under which this was read, as a mark */
	const char *wal_end;  /* lies after the commit of all that it contains */
	const char *activity;
	int current;			/* the log that the triggers write to */
	int64 current_seconds;	/* for how long they have done so */
	int64 bytes[LOG_COUNT]; /* 0 for an empty log */
} LogState;

extern const char *repl_trigger_schema(const PgSource *source);
/* Qualified names; that of a function has its parentheses. */
extern char *repl_trigger_log(const PgSource *source, int log);
extern char *repl_trigger_function(const PgSource *source, ImageForm form);
/* SQL for an array of the functions' oids, by form.  One that is missing is null. */
extern char *repl_trigger_function_ids_sql(const PgSource *source);
extern char *repl_trigger_create_schema_sql(const PgSource *source);
extern char *repl_trigger_drop_schema_sql(const PgSource *source);
/* Statements that make the triggers write to "log", and that make an emptied log valid. */
extern char *repl_trigger_switch_sql(const PgSource *source, int log);
extern char *repl_trigger_first_entry_sql(const PgSource *source, int log);
/* The next result set of statements on our schema.  If they do not fit it, that is a gap. */
extern Answer *repl_trigger_next_answer(const PgSource *source, Connection *connection);
/* Runs such statements on the control connection, and returns their only result set. */
extern Answer *repl_trigger_ask(PgSource *source, const char *sql);
extern char *repl_trigger_state_sql(const PgSource *source);
/* Reads that query's answer.  Raises an error unless the logs hold all that follows "position". */
extern LogState repl_trigger_state(PgSource *source, const Answer *answer, const char *position);
extern LogState repl_trigger_inspect(PgSource *source, const char *position);

/* owner.c */

/* SQL for the oid of the flow's schema; null if there is none, or it is another role's. */
extern char *repl_trigger_own_schema_sql(const PgSource *source);
/* A statement that fails if another role's schema has the name. */
extern char *repl_trigger_vacancy_sql(const PgSource *source);
/* Statements that name anything in the schema must go through this, once in each transaction. */
extern char *repl_trigger_guarded_sql(const PgSource *source, const char *sql);
extern char *repl_trigger_drop_own_schema_sql(const PgSource *source);

/* position.c */

/* SQL for the time of the newest of some entries, as positions and the state record it. */
#define LATEST_SQL "coalesce((extract(epoch FROM max(time)) * 1e6)::int8, 0)"

/*
 * The position at "snapshot", after the entries since "earlier", of which "latest" is the newest.
 */
extern char *repl_trigger_advance(const char *earlier, const char *snapshot, int64 latest);
/* Raises ERRCODE_REPL_HELD unless the entries that "position" contains are those that we read. */
extern void repl_trigger_require_same_past(PgSource *source, const char *position);
/* SQL for the pg_snapshot of a position. */
extern char *repl_trigger_snapshot_sql(const char *position);
/* The first transaction that had not ended at "position", nor had any later one. */
extern uint64 repl_trigger_frontier(const char *position);
/* A transaction that ended between the two, or a subtransaction of one, is no older than this. */
extern uint64 repl_trigger_oldest_between(const char *earlier, const char *later);
extern bool repl_trigger_covers(const char *position, const char *other);
/* A query that commits only once the source's WAL is on disk up to "wal_end", which is SQL. */
extern char *repl_trigger_flush_sql(const PgSource *source, const char *wal_end);
extern char *repl_trigger_barrier(Source *source);

/* purge.c */

/* Discards what it can of all that "position" contains.  True if the logs were empty already. */
extern bool repl_trigger_purge(PgSource *source, const char *position);

/* leaves.c */

extern List *repl_trigger_check_leaves(PgSource *source, List *feeds);
extern char *repl_trigger_mark_sql(Source *source);
extern List *repl_trigger_objects(Source *source, List *feeds);
extern char *repl_trigger_install(Source *source);
extern void repl_trigger_capture(Source *source, List *feeds);
extern void repl_trigger_release(Source *source, List *feeds);
extern void repl_trigger_uninstall(Source *source);

/* stream.c */

extern void repl_trigger_open_stream(Source *source, const char *position, List *feeds);
extern bool repl_trigger_set_feeds(Source *source, List *feeds);
extern const SourceEvent *repl_trigger_read(Source *source);
extern void repl_trigger_wait(Source *source, long milliseconds);
extern char *repl_trigger_position(Source *source);
extern void repl_trigger_acknowledge(Source *source, const char *position);
extern bool repl_trigger_reached(Source *source, const char *position, const char *mark);

/* entry.c */

#define ENTRY_COLUMNS "xid, time, leaf, filenode, kind, columns, images"
#define ENTRY_COLUMN_COUNT 7

/* A row in the layout that its leaf had at the time, without the dropped columns. */
typedef struct RowImage
{
	int count;
	Cell cells[MaxHeapAttributeNumber];
	Oid types[MaxHeapAttributeNumber]; /* of binary cells */
} RowImage;

typedef struct LogEntry
{
	Stamp stamp;
	Oid leaf;
	Oid filenode; /* that the leaf had at the time, if it is traced */
	Cell trace;	  /* likewise an int2[] of its columns' numbers, negative for dropped ones */
	ChangeKind change;
	bool is_lost; /* the trigger could not render the rows */
	RowImage old_row;
	RowImage new_row;
} LogEntry;

/* Takes a row of ENTRY_COLUMNS, whose bytes it may change.  False if that is malformed. */
extern bool repl_trigger_parse_entry(Wire *row, LogEntry *entry);
/* Sets "dropped" for the columns up to the one that it returns; that is -1 for a bad trace. */
extern int repl_trigger_parse_trace(Cell trace, bool dropped[MaxHeapAttributeNumber + 1]);

/* columns.c: from the fields of a leaf's images to a feed's columns */

/* A pg_attribute row, as of the end of a fetch. */
typedef struct LeafColumn
{
	int id;
	const char *name;
	Oid type;
	int32 typmod;
	int64 stamp; /* its xmin */
	bool is_dropped;
	bool is_recent; /* it may have been added or dropped after the first entry of the fetch */
} LeafColumn;

typedef struct Arrangement Arrangement;

/* These take Lists of LeafColumn, which are NIL for a table that is gone. */
extern bool repl_trigger_is_as_described(const Feed *feed, List *columns);
extern Arrangement *repl_arrangement_create(const Source *source, const Feed *feed, Oid leaf,
											List *leaf_columns, List *table_columns);
/* Does the leaf have a column that the feed's description lacks? */
extern bool repl_arrangement_is_partial(const Arrangement *arrangement);
/* Is it certain that the entry has the described columns, and no others? */
extern bool repl_arrangement_is_exact(Arrangement *arrangement, const LogEntry *entry);
/* Fills in the event's cells.  False if the entry cannot be read with certainty. */
extern bool repl_arrangement_apply(Arrangement *arrangement, const LogEntry *entry,
								   SourceEvent *event);

/* conversion.c */

/* Why the entries from before a table's DDL may have values that only its description holds. */
typedef enum Lag
{
	LAG_NONE,
	LAG_DROPPED,
	LAG_CONVERTED
} Lag;

extern Lag repl_trigger_lag(const Feed *feed, List *columns);
/* Has a cell more digits than its described type keeps? */
extern bool repl_trigger_would_round(const Feed *feed, const Cell *cells);

/* outline.c */

/* A leaf that has entries, or a table that it is part of. */
typedef struct OutlinedTable
{
	Oid id; /* hash key */
	Oid filenode;
	bool has_entries;
	bool was_truncated;
	List *columns; /* of LeafColumn */

	/* For the fetch to fill in. */
	bool needs_order;
	List *outlets;
} OutlinedTable;

typedef struct Outline
{
	HTAB *tables;	 /* of OutlinedTable */
	int64 latest;	 /* as in LATEST_SQL */
	uint64 frontier; /* of the transaction ids */
	int64 span;		 /* how far before that the fetch's oldest transaction lies */
} Outline;

/* A query for what the entries after the snapshot $1 are about. */
extern char *repl_outline_sql(const PgSource *source);
extern Outline repl_outline_read(const Answer *answer, const char *from, const char *to);
/* Clears is_recent in those of its table's columns that the feed knows from before the fetch. */
extern void repl_outline_recognize(const Outline *outline, const Feed *feed, List *columns);

/* fetch.c: from the entries between two positions to events about feeds */

typedef struct Fetch Fetch;

/* Goes on in the outline's transaction, and in the current memory context. */
extern Fetch *repl_fetch_create(PgSource *source, Connection *connection, const Answer *outline,
								const char *from, const LogState *to);
/* Fills in the next event.  False once the transaction has ended. */
extern bool repl_fetch_next(Fetch *fetch, List *feeds, SourceEvent *event);
/* Where the fetch leads to; safe to store once it has ended. */
extern char *repl_fetch_position(const Fetch *fetch);
/* False if it is too late for the feeds to change. */
extern bool repl_fetch_forget_feeds(Fetch *fetch);

#endif /* REPL_PG_TRIGGER_H */
