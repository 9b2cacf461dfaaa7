/*
 * source.h
 *	  What a flow needs from any kind of source.
 *
 * Every call but wait() and close() is made inside a local transaction, as the flow's owner.
 * Results are allocated in the current memory context unless a comment says otherwise.  Every
 * wait can be interrupted, and a dead link ends in an error.  Failures are raised with ereport();
 * support.h has the classes.  After a failure the only call left is close().
 *
 * Positions, barriers, snapshots and marks are text that only the source can read.  They are
 * stored, so each starts with a format version.
 */
#ifndef REPL_SOURCE_H
#define REPL_SOURCE_H

#include "foreign/foreign.h"

#include "change/digest.h"
#include "change/row.h"
#include "source/description.h"
#include "support/options.h"

typedef enum Capture
{
	CAPTURE_AUTO,
	CAPTURE_LOG,
	CAPTURE_TRIGGER,
	CAPTURE_COMPARE,
	CAPTURE_WATERMARK,
	CAPTURE_CHANGE_TABLE,
	CAPTURE_NONE /* the flow only loads, or polls: a source gets this for the last three too */
} Capture;

static inline bool
repl_capture_polls(Capture capture)
{
	return capture >= CAPTURE_COMPARE && capture <= CAPTURE_CHANGE_TABLE;
}

/* How the identity of a source begins that is read through its wrapper. */
#define WRAPPER_IDENTITY "wrapper "

typedef struct SourceConfig
{
	const char *server;		  /* name of the foreign server */
	bool is_local;			  /* or else of this database, which is then the source */
	Oid user;				  /* whose user mapping and rights apply */
	const char *flow;		  /* for messages and the source's activity view */
	const char *capture_name; /* "replication_" and hex digits; prefix of all that we create */
	bool is_name_new;		  /* the capture_name has just been made up */
	Capture capture;
	bool by_wrapper;	  /* it is read through foreign tables, even if we know its protocol */
	int encoding;		  /* what the source's bytes really are, or -1 to believe the source */
	bool converts_values; /* that PostgreSQL cannot hold; else they make bad rows */
	bool sap_dictionary;  /* tables are the logical ones that it describes */
	/* Optional.  Told whom we wait for, and NULL once the wait is over. */
	void (*on_wait)(const char *blocker);
} SourceConfig;

typedef enum CellFormat
{
	FORMAT_UNUSED,
	FORMAT_TEXT,
	FORMAT_ANY /* binary where the source can */
} CellFormat;

typedef struct TableName
{
	const char *schema;
	const char *name;
} TableName;

/* One table as a flow reads it.  Cells come in the order of table->columns. */
typedef struct Feed
{
	SourceTable *table;
	CellFormat *formats; /* per column */
	bool whole_old_rows; /* updates and deletes must carry the whole old row */
	bool every_version;	 /* transactions must come one by one, in an order valid for each row */
	bool needs_backlog;	 /* no reconcile makes up for a change that is lost to later DDL */
	bool hides_values;	 /* a column is masked or excluded, so no message or file may show cells */
	bool hides_key;		 /* even one of the key */
	const char *condition; /* optional SQL over quoted column names that spares a scan rows */
	void *owner;		   /* the caller's */

	/* For polls; each is optional. */
	const char *watermark; /* a column */
	List *filter_columns;  /* of int: positions of those that the filter reads */
	TableName change_table;
	List *key; /* the SourceColumns by which the source may tell of a row that is gone */

	/*
	 * For a source of events.  A table's beginning is the *storage of its first split().  It is
	 * NULL while the table takes no events, which must then be left on the source.
	 */
	const char *(*beginning)(const struct Feed *feed);
	bool skips_backlog; /* it begins at the end */
	bool wants_fields;	/* so an event that is no JSON object is a fault, and a null one is none */
} Feed;

/* The column in which a source of events has their JSON. */
#define EVENT_COLUMN "message"

/* A table as the source's catalog has it now. */
typedef struct Sighting
{
	TableName table;
	const char *id;
	const char *fingerprint;  /* equals SourceTable.fingerprint until the table changes */
	const char *capture_mark; /* changes if capture is disturbed, even briefly; NULL if absent */
	bool standalone;		  /* add_schema takes it: no partition, and not an extension's */
	bool is_view;			  /* as in SourceTable */
} Sighting;

/* For browse(). */
typedef struct SourceListing
{
	TableName table;
	const char *kind; /* "table", "partitioned table", "view" and so on */
	int64 rows;		  /* estimated; -1 if unknown */
	int64 bytes;	  /* likewise */
	const char *key;  /* quoted column names, or NULL */
} SourceListing;

typedef enum Drift
{
	DRIFT_NONE,	  /* nothing that users would call DDL: VACUUM FULL, TRUNCATE, an index, a grant */
	DRIFT_LAYOUT, /* names, new labels, dropped columns, new columns that are NULL in old rows */
	DRIFT_ROWS	  /* rows may have changed without events, or capture must be set up again */
} Drift;

typedef enum Severity
{
	SEVERITY_INFO,
	SEVERITY_WARNING,
	SEVERITY_ERROR
} Severity;

typedef struct Finding
{
	Severity severity;
	const char *table; /* quoted and qualified, or NULL for the whole flow */
	const char *problem;
	const char *remedy;
	bool rules_out_capture; /* for any role and any table */
} Finding;

/* Something that capture creates or changes on the source. */
typedef struct SourceObject
{
	const char *kind; /* "slot", "publication", "replica identity", "schema", "trigger" */
	const char *name;
	const char *removal_sql;
} SourceObject;

typedef struct SourceSnapshot
{
	const char *handle;		/* lets other processes join it; shorter than NAMEDATALEN */
	const char *visibility; /* for contains(); NULL under CAPTURE_NONE */
} SourceSnapshot;

/* A part of a table that one scan reads. */
typedef struct SourceRange
{
	const char *bounds;
	int64 bytes; /* estimated */
} SourceRange;

typedef enum ScanKind
{
	SCAN_ROWS,
	SCAN_TRACKED, /* all rows too, and then a position if the source has such a thing */
	SCAN_CHANGES  /* the rows that may have changed since the position; of a key, the last counts */
} ScanKind;

/* How much a SCAN_CHANGES would find. */
typedef enum Tracking
{
	TRACKS_NOTHING,
	TRACKS_MOST,
	TRACKS_ALL
} Tracking;

typedef struct ScanRequest
{
	const Feed *feed;
	const char *bounds;	  /* of one range, or NULL for the whole table */
	const Digest *digest; /* optional, with "wanted": only the rows of those hash ranges */
	const bool *wanted;
	ScanKind kind;
	const char *position; /* the table's, or NULL */
} ScanRequest;

typedef enum SourceEventKind
{
	EVENT_IDLE,		/* nothing has arrived: wait(), then read again */
	EVENT_CHANGE,	/* feed, change, stamp, and cells */
	EVENT_BOUNDARY, /* all that was read so far is one committed state; position() has moved */
	EVENT_LAYOUT,	/* feed's table no longer matches its description: describe it again and call
					 * set_feeds(); the change comes next, mapped by column name if need be */
	EVENT_UNSEEN	/* feed's table changed in a way that the events do not tell in full; the stamp
					 * is that of the one transaction that did so, or zero */
} SourceEventKind;

/* Belongs to the source, and lives until the next read(). */
typedef struct SourceEvent
{
	SourceEventKind kind;
	Feed *feed;
	ChangeKind change;
	Stamp stamp;
	const Cell *old_cells; /* NULL for an update that left the key alone, unless asked for whole */
	const Cell *new_cells; /* CELL_UNCHANGED only where old_cells lacks the value too */
	const char *fault;	   /* CHANGE: optional; makes it a bad row, and comes with a remedy */
	const char *remedy;
	const char *cause; /* UNSEEN: optional, for the events */
	bool behind;	   /* BOUNDARY, IDLE: more is known to be waiting */
	bool urgent;	   /* BOUNDARY: a barrier passed, or the source wants an acknowledgement */
} SourceEvent;

/* A look at the source that writes nothing there. */
typedef struct SourceProbe
{
	const char *mark;	  /* for reached(), which may then hold only after a delay */
	int64 backlog_bytes;  /* what the source keeps for us */
	const char *activity; /* stays the same while no transaction ends on the source */
} SourceProbe;

typedef struct Source Source;

typedef struct SourceMethods
{
	/* Never throws. */
	void (*close)(Source *source);

	/*
	 * The catalog.  None of these changes the source or waits for a lock on a table.
	 */

	/* Differs after a restore or a promotion, and for another server or database. */
	char *(*identity)(Source *source);
	/*
	 * Optional.  Has it taken over from the source with that identity, up to the position at least?
	 */
	bool (*succeeds)(Source *source, const char *former, const char *position);
	/* Resolves CAPTURE_AUTO to the best that the source and our rights allow, and adopts it. */
	Capture (*choose_capture)(Source *source, List *feeds);
	/* Findings about the source and these feeds, which may be none. */
	List *(*check)(Source *source, List *feeds);
	/* SourceListings of all that we could read. */
	List *(*browse)(Source *source);
	bool (*has_schema)(Source *source, const char *schema);
	/* Optional.  Is the table this very relation of our own database? */
	bool (*is_local_table)(Source *source, SourceTable *table, Oid relation);
	/* For each TableName a SourceTable, or NULL if there is none.  Refuses indexes and the like. */
	List *(*describe)(Source *source, List *names);
	/* Sightings of each table in "schemas" (of char *), and with the id or name of a feed's. */
	List *(*survey)(Source *source, List *schemas, List *feeds);
	Drift (*drift)(Source *source, SourceTable *before, SourceTable *after);

	/*
	 * Capture.  These are idempotent, and the local transaction has no id, since the source may
	 * be this cluster.  They keep trying, through on_wait, while other sessions are in the way.
	 */

	/* Optional.  A hint that open_stream() is to come. */
	void (*expect_stream)(Source *source);
	/* The SourceObjects that install() and capture() would leave, or have left, for "feeds". */
	List *(*objects)(Source *source, List *feeds);
	/* Replaces the flow's own capture objects with fresh ones, and returns the first position. */
	char *(*install)(Source *source);
	/* Captures "feeds", and waits out each transaction that has written to them until now. */
	void (*capture)(Source *source, List *feeds);
	/* Releases every table but those of "feeds", and undoes what those no longer need. */
	void (*release)(Source *source, List *feeds);
	/*
	 * Optional.  For a flow that does not run: keeps capture from failing the application's writes.
	 */
	void (*tend)(Source *source);
	/* Leaves nothing behind. */
	void (*uninstall)(Source *source);

	/*
	 * Snapshots.  One at a time; the other calls go on working beside it.
	 */

	/* Optional.  A hint that begin_snapshot() is to come, with other calls beside it. */
	void (*expect_snapshot)(Source *source);
	/* Contains every transaction that read() has delivered.  Lasts until end_snapshot(). */
	SourceSnapshot (*begin_snapshot)(Source *source);
	/* From now on, scans see another process's snapshot, and need that process no longer. */
	void (*join_snapshot)(Source *source, const char *handle);
	/*
	 * A source that cannot share snapshots has this in place of join_snapshot(), and its
	 * begin_snapshot() returns nothing.  Begins a snapshot in which to scan these TableNames, and
	 * returns its visibility, shorter than NAMEDATALEN.  Every later snapshot contains as much.
	 */
	char *(*begin_own_snapshot)(Source *source, List *tables);
	void (*end_snapshot)(Source *source);
	bool (*contains)(Source *source, const char *visibility, uint64 transaction);
	/*
	 * For each feed, a List of SourceRanges of about "bytes" each that cover the table in this
	 * and any later snapshot.  The same table gives the same *storage (a List of char *) for as
	 * long as earlier ranges stay meaningful.
	 */
	List *(*split)(Source *source, List *feeds, int64 bytes, List **storage);
	/*
	 * A scan locks its table only while it runs.  It raises ERRCODE_REPL_RESCAN if the snapshot
	 * no longer shows the table's rows, or the table is not as described.
	 */
	void (*begin_scan)(Source *source, const ScanRequest *request);
	/* NULL after the last row, once the source has confirmed that it was the last. */
	const Cell *(*scan)(Source *source);
	/* Optional.  Layout columns are the feed's by source_id.  The source sums while we work. */
	void (*begin_digest)(Source *source, const Feed *feed, const Digest *digest);
	void (*end_digest)(Source *source, RangeSum *sums);

	/*
	 * Polls.  A source has all of these or none.  A SCAN_CHANGES raises ERRCODE_REPL_GAP if the
	 * source no longer knows the position.
	 */

	Tracking (*tracking)(Source *source, const Feed *feed, const char *position);
	/* Was the last row deleted?  Then only the cells of the feed's key are set. */
	bool (*row_is_gone)(Source *source);
	/* Once the last scan has ended: where it leaves its table, or NULL. */
	char *(*scan_position)(Source *source);
	/* What it read is durable here.  May move its position, and return something to tell users. */
	char *(*purge)(Source *source);

	/*
	 * The stream.
	 */

	/*
	 * Delivers what committed after "position".  Raises ERRCODE_REPL_GAP, here or in read(), if
	 * some of that is lost, and ERRCODE_REPL_HELD if the source has not come that far itself.
	 */
	void (*open_stream)(Source *source, const char *position, List *feeds);
	/*
	 * Replaces the feeds, which stay the caller's, between any two reads.  False means that the
	 * stream cannot serve them and must be opened again from the last stored position.  That may
	 * be with the former feeds, and the new stream must then be able to take these in their turn.
	 */
	bool (*set_feeds)(Source *source, List *feeds);
	/* Never waits for the source to have changes. */
	const SourceEvent *(*read)(Source *source);
	/* Returns when there may be more to read, when our latch is set, or on timeout. */
	void (*wait)(Source *source, long milliseconds);
	/* As of the last boundary. */
	char *(*position)(Source *source);
	/* "position" is durable here, so the source may discard what lies before it. */
	void (*acknowledge)(Source *source, const char *position);
	/* A mark after all that has committed.  Needs no open stream; the flow's hurries to it. */
	char *(*barrier)(Source *source);
	bool (*reached)(Source *source, const char *position, const char *mark);
	/* Needs no open stream.  Raises ERRCODE_REPL_GAP if the flow's capture is gone or altered. */
	SourceProbe (*probe)(Source *source, const char *position);
	/*
	 * Optional.  The feeds whose rows may have changed without events since the last call.  Unlike
	 * EVENT_UNSEEN this may happen all the time.  Positions remember them until they are taken.
	 */
	List *(*take_stale)(Source *source);

	/*
	 * For a cut-over; each is optional.  handover.h has the types.
	 */

	/* Names a transaction that has written to one of the tables and is still open; or NULL. */
	char *(*find_writer)(Source *source, List *feeds);
	/* The SourceSequences that the tables use, and those in "schemas" that no column owns. */
	List *(*sequences)(Source *source, List *schemas, List *feeds);
	/* The tables' SourceRules, in an order that can run; "unqualified" leaves out their schemas. */
	List *(*rules)(Source *source, List *feeds, bool unqualified);
} SourceMethods;

struct Source
{
	const SourceMethods *methods;
	SourceConfig config;
	int encoding;		/* of text cells; binary cells are sent only if it is the local one */
	bool keeps_order;	/* a row's changes come in order; else old rows are always whole */
	bool ids_are_names; /* so a rename looks like a drop and a creation */
};

static inline bool
repl_source_shares_snapshots(const Source *source)
{
	return source->methods->join_snapshot != NULL;
}

/*
 * Connects to the kind of source that the server's wrapper stands for.  The source lives in a
 * child of the current memory context, and deleting that context closes it too.
 */
extern Source *repl_source_connect(const SourceConfig *config);

/* False if the server exists, and can only be read through its wrapper. */
extern bool repl_source_may_stream(const char *server);
/* Are its tables logs of events, which are only ever added to, and cannot be loaded or compared? */
extern bool repl_source_has_events(const char *server);

/* Changes with all that a connection is made from.  Raises an error if none may be made. */
extern uint64 repl_source_access_mark(const SourceConfig *config);
/* Raises an error unless the server exists, and the user may use it. */
extern ForeignServer *repl_source_server(const SourceConfig *config);
/* The options (DefElems) of the user mapping that applies. */
extern List *repl_source_mapping_if_any(const SourceConfig *config);
extern List *repl_source_mapping(const SourceConfig *config);

/* NULL if the source has no such table. */
extern SourceTable *repl_source_describe(Source *source, TableName name);

#endif /* REPL_SOURCE_H */
