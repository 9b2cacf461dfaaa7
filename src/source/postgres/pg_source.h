/*
 * pg_source.h
 *	  What the parts of a PostgreSQL source share, and what a way of capturing must provide.
 *
 * The control connection runs short statements, and holds no transaction between calls.  The
 * reader holds the snapshot and runs scans.  A capture may open more.  Each opens on first use.
 */
#ifndef REPL_PG_SOURCE_H
#define REPL_PG_SOURCE_H

#include "source/postgres/connection.h"
#include "source/source.h"

#define RECENT_TRANSACTIONS 4096

typedef struct PgSource PgSource;
typedef struct Question Question;

/* Members without a comment are as in SourceMethods. */
typedef struct CaptureMethods
{
	bool keeps_order;
	/* Findings beyond those about reading the tables. */
	List *(*check)(Source *source, List *feeds);
	/* SQL for Sighting.capture_mark, from "parts.leaves" (oid[]) and the CTE "remembered". */
	char *(*mark_sql)(Source *source);

	void (*expect_stream)(Source *source);
	List *(*objects)(Source *source, List *feeds);
	char *(*install)(Source *source);
	void (*capture)(Source *source, List *feeds);
	void (*release)(Source *source, List *feeds);
	void (*tend)(Source *source);
	void (*uninstall)(Source *source);

	void (*open_stream)(Source *source, const char *position, List *feeds);
	bool (*set_feeds)(Source *source, List *feeds);
	const SourceEvent *(*read)(Source *source);
	void (*wait)(Source *source, long milliseconds);
	char *(*position)(Source *source);
	void (*acknowledge)(Source *source, const char *position);
	char *(*barrier)(Source *source);
	bool (*reached)(Source *source, const char *position, const char *mark);
	SourceProbe (*probe)(Source *source, const char *position);
	bool (*succeeds)(Source *source, const char *former, const char *position);
} CaptureMethods;

struct PgSource
{
	Source base;
	SourceMethods methods; /* the shared ones, and those of the capture */
	const CaptureMethods *capture;
	MemoryContext context;
	Endpoint *endpoint;
	Connection *control;
	Connection *reader;
	List *questions;   /* posed, and not yet sent */
	bool is_pristine;  /* nothing on the source has the capture's name yet */
	bool has_new_slot; /* install() has made it, and no stream has been opened since */
	bool in_snapshot;
	bool waiting; /* on_wait has been told of a blocker */
	struct TableRead *scan;
	bool fell_back; /* CAPTURE_AUTO found that log capture will not do */
	void *stream;	/* the capture's own; NULL unless it is open */

	/* A ring of transactions that read() has delivered, and that may not be visible yet. */
	uint64 recent[RECENT_TRANSACTIONS];
	uint64 delivered;
};

static inline void *
repl_pg_stream(Source *source)
{
	void *stream = ((PgSource *) source)->stream;

	if (unlikely(stream == NULL))
		elog(ERROR, "the stream is not open");
	return stream;
}

extern const CaptureMethods repl_pg_log_capture;
extern const CaptureMethods repl_pg_trigger_capture;
extern const CaptureMethods repl_pg_no_capture;

#define BEGIN_SNAPSHOT "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"

#define UNLOGGED_REMEDY                                                                            \
	"Make it an ordinary logged table, or take it out with remove_table. A flow with capture => 'compare' can copy it."

/* SQL for SourceSnapshot.visibility. */
#define VISIBILITY_SQL "'1 ' || pg_current_snapshot()"

/* SQL for SourceProbe.activity. */
#define ACTIVITY_SQL "hashtextextended(pg_current_snapshot()::text, 0)"

/* SQL for the column numbers of the pg_index row "i", without those that are only included. */
#define KEY_COLUMNS "(i.indkey::int2[])[0:i.indnkeyatts - 1]"

/* pg_source.c */

extern Source *repl_pg_source_connect(const SourceConfig *config, const ForeignServer *server);
extern Connection *repl_pg_control(PgSource *source);
/* Takes the control connection for other work; another opens if one is needed. */
extern Connection *repl_pg_take_control(PgSource *source);
/* Dials ahead for that, or for any other ordinary connection. */
extern void repl_pg_expect_connection(Source *source);
/* For a Watch, with the source as argument: is that process busy with anything but us? */
extern bool repl_pg_is_working(Connection *connection, void *source);
extern List *repl_pg_add_object(List *objects, const char *kind, const char *name,
								const char *removal_sql);
extern int repl_pg_major(PgSource *source);
/* Raises an error. */
extern void repl_pg_fail_to_capture(const char *table, const char *problem, const char *remedy);

/* questions.c */

/* Runs SQL on the control connection, after the questions that have been posed. */
extern Answer *repl_pg_ask(PgSource *source, const char *sql);
/* Has one query go with the next repl_pg_ask(), in its transaction and round trip. */
extern Question *repl_pg_pose(PgSource *source, const char *sql);
/* Ends the question.  Its answer lives in the memory context in which it was sent. */
extern Answer *repl_pg_hear(PgSource *source, Question *question);

/* no_capture.c */

extern void repl_pg_wait_for_latch(Source *source, long milliseconds);

/* catalog.c */

/* Of the pg_attribute row "a".  From 18 on, a NOT NULL can be NOT VALID. */
#define HAS_NO_NULLS                                                                               \
	"(a.attnotnull AND NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = a.attrelid"          \
	" AND contype = 'n' AND conkey[1] = a.attnum AND NOT convalidated OFFSET 0))"
/* Names this database and its physical copies, which agree on what each oid stands for. */
#define OID_SCOPE_SQL                                                                              \
	"(SELECT format('(system %s, database %s)', (pg_control_system()).system_identifier, oid)"     \
	" FROM pg_database WHERE datname = current_database())"
/*
 * A CTE, remembered (publication, relid, identity, index), of the replica identities that tables
 * had before a flow set them to FULL.
 */
extern const char repl_pg_remembered_sql[];
/* SQL for TableFacts' marks, from the table's oid and from an oid[] of its types. */
extern char *repl_pg_columns_mark_sql(const char *table);
extern char *repl_pg_types_mark_sql(const char *types);
extern List *repl_pg_describe(Source *source, List *names);
extern List *repl_pg_survey(Source *source, List *schemas, List *feeds);
extern List *repl_pg_browse(Source *source);

/* facts.c */

/* A table that holds rows: an ordinary one itself, or a partition. */
typedef struct Leaf
{
	Oid id;
	const char *name; /* quoted and qualified */
	Oid filenode;
} Leaf;

typedef struct ColumnFacts
{
	Oid type;
	Oid collation;
	int64 stamp;			/* xmin of its pg_attribute row */
	Oid default_id;			/* of its pg_attrdef row, if any */
	const char *generation; /* hash of its generation expression, if any */
	bool has_missing;		/* old rows of some leaf take their value from the catalog */
} ColumnFacts;

/* What a description says beyond SourceTable. */
typedef struct TableFacts
{
	Oid id;
	const char *name; /* quoted and qualified */
	bool partitioned;
	List *leaves;		  /* of Leaf, by id */
	ColumnFacts *columns; /* as SourceTable.columns */
	int last_column;	  /* the highest number, be it of a dropped one */
	const char *columns_mark;
	const char *types; /* the types that users defined and their parts, as the text of an oid[] */
	const char *types_mark; /* NULL if there are none */
} TableFacts;

extern const TableFacts *repl_pg_facts(SourceTable *table);
/* The oids of the feeds' leaves; one may stand twice. */
extern List *repl_pg_leaf_ids(List *feeds);
extern Drift repl_pg_drift(Source *source, SourceTable *before, SourceTable *after);

/* check.c */

/* Something that a capture asks of the source as a whole. */
typedef struct Requirement
{
	const char *unmet_sql; /* may use "ours", which is the flow's capture_name */
	const char *problem;
	const char *remedy;
	Severity severity;
	bool rules_out_capture;
} Requirement;

/* Asks which are unmet, and makes Findings of the answer.  The last has no SQL. */
extern Question *repl_pg_pose_requirements(PgSource *source, const Requirement *requirements);
extern List *repl_pg_unmet_requirements(const Answer *answer, const Requirement *requirements);
extern bool repl_pg_has_error(List *findings);
extern bool repl_pg_has_view(List *feeds);
/* Those that have no unlogged or foreign leaf. */
extern List *repl_pg_logged_feeds(PgSource *source, List *feeds);
extern List *repl_pg_check(Source *source, List *feeds);

/* snapshot.c */

extern Connection *repl_pg_reader(PgSource *source);
/* Returns once queries see every transaction that read() has begun to deliver. */
extern void repl_pg_await_deliveries(PgSource *source, Connection *connection);
extern SourceSnapshot repl_pg_begin_snapshot(Source *source);
extern void repl_pg_join_snapshot(Source *source, const char *handle);
extern void repl_pg_end_snapshot(Source *source);
extern bool repl_pg_contains(Source *source, const char *visibility, uint64 transaction);

/* ranges.c */

typedef struct Range
{
	const Leaf *leaf;	   /* NULL for the whole table */
	const char *condition; /* on ctid, or NULL */
} Range;

/* SQL for the size in bytes of the pg_class row "l", without and with TOAST.  Never waits. */
extern char *repl_pg_size_sql(bool with_toast);
extern List *repl_pg_split(Source *source, List *feeds, int64 bytes, List **storage);
extern Range repl_pg_range(const TableFacts *facts, const char *bounds);

/* guard.c */

/* Statements that lock what a scan reads, and tell whether it is what we expect. */
extern char *repl_pg_guard_sql(const Feed *feed, const Range *range);
/* Receives their results. */
extern void repl_pg_guard_check(Connection *reader, const Feed *feed);
extern void repl_pg_fail_rescan(const TableFacts *facts);

/* scan.c */

/* Does this column come in binary form, when the source has the choice? */
extern bool repl_pg_allows_binary(const Source *source, const Feed *feed, int column);
/* For a binary cell of a type that its column no longer has.  False if we cannot read it. */
extern bool repl_pg_cell_to_text(Cell *cell, Oid type);
extern bool repl_pg_is_sent(const Feed *feed, int column);
extern void repl_pg_begin_scan(Source *source, const ScanRequest *request);
extern const Cell *repl_pg_scan(Source *source);
extern void repl_pg_begin_digest(Source *source, const Feed *feed, const Digest *digest);
extern void repl_pg_end_digest(Source *source, RangeSum *sums);

/* handover.c */

extern char *repl_pg_find_writer(Source *source, List *feeds);
extern List *repl_pg_sequences(Source *source, List *schemas, List *feeds);
extern List *repl_pg_rules(Source *source, List *feeds, bool unqualified);

/* locks.c */

/* Statements that make one transaction, and the oids of the tables that they lock. */
typedef struct Step
{
	const char *sql;
	List *tables;
} Step;

/* Looks at the source, and returns the Steps that remain to be taken. */
typedef List *(*Planner)(PgSource *source, void *arg);

/* Returns NULL on success, and else whom it would have to wait for. */
typedef const char *(*Attempt)(PgSource *source, void *arg);

/* Repeats an attempt until it succeeds; less often if it takes locks that others queue behind. */
extern void repl_pg_keep_trying(PgSource *source, Attempt attempt, void *arg, bool takes_locks);
extern List *repl_pg_add_step(List *steps, const char *sql, List *tables);
/* Plans and takes steps until all succeed.  One flow at a time does so in a database. */
extern void repl_pg_alter(PgSource *source, Planner plan, void *arg);
/* Returns once every transaction that has written to these tables (oids) has ended. */
extern void repl_pg_wait_out_writers(PgSource *source, List *tables);
/* A condition on the pg_locks row "l": its holder has written to one of these tables (oids). */
extern char *repl_pg_writes_sql(List *tables);
/* Names a holder of a lock for which "condition" on the pg_locks row "l" holds; or NULL. */
extern char *repl_pg_lock_holder(PgSource *source, const char *condition);
/* Tells on_wait of a blocker, or with NULL that the wait is over. */
extern void repl_pg_report_wait(PgSource *source, const char *blocker);

#endif /* REPL_PG_SOURCE_H */
