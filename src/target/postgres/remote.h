/*
 * remote.h
 *	  What the parts of the PostgreSQL sink share.
 *
 * A shipment, which is all parcels up to a commit, is one transaction there.  It moves each table's
 * position too, so a parcel that comes again is known.  We need no more than an ordinary role.
 */
#ifndef REPL_REMOTE_H
#define REPL_REMOTE_H

#include "source/postgres/connection.h"
#include "support/support.h"
#include "target/sink.h"

typedef struct PgSink
{
	Sink base;
	MemoryContext context;
	Endpoint *endpoint;

	/* Each opens on first use. */
	Connection *main;	/* holds the shipment */
	Connection *side;	/* for what must commit ahead of it, and for watching the others */
	Connection *reader; /* for scans */

	/* Known once the main connection is open. */
	bool is_replica; /* its session is in replica role, where no foreign key or trigger acts */
	bool converts;	 /* the database has another encoding, and so may refuse text */
	bool same_major;

	StringInfoData deferred; /* statements that go ahead of the next on the main connection */
	bool in_transaction;
	const char *positions; /* the name of their table, once it is found */

	/* What checks have found of the database, and need not ask for each table. */
	bool is_not_source;
	bool suits_existing_tables;

	List *writers;				 /* of RemoteWriter, one for each table that was shipped */
	List *open_writers;			 /* those that have a part in this shipment */
	struct RemoteWriter *writer; /* of the parcel at hand */
	struct CopyIn *copy;
	int64 last_ordinal; /* numbers the staged changes */
	int stages;
} PgSink;

/*
 * session.c
 */

/* The main connection, and the others. */
extern Connection *repl_remote_main(PgSink *sink);
extern Connection *repl_remote_side(PgSink *sink);
extern Connection *repl_remote_reader(PgSink *sink);

/* These use the main connection.  The first saves a round trip, and tells of errors only later. */
extern void repl_remote_defer(PgSink *sink, const char *sql);
extern void repl_remote_send(PgSink *sink, const char *sql);
extern Answer *repl_remote_query(PgSink *sink, const char *sql);
/* Does nothing inside a transaction. */
extern void repl_remote_begin(PgSink *sink);
extern void repl_remote_commit(PgSink *sink);

/*
 * What follows the first is undone if "work" raises a lasting error, which is then returned.  The
 * third does both for a statement.
 */
extern void repl_remote_savepoint(PgSink *sink);
extern ErrorData *repl_remote_attempt(PgSink *sink, void (*work)(void *arg), void *arg);
extern ErrorData *repl_remote_try(PgSink *sink, const char *sql);
/* On the main and on the side connection.  A lasting error gets the remedy as its hint. */
extern void repl_remote_run(PgSink *sink, const char *sql, const char *remedy);
extern void repl_remote_run_aside(PgSink *sink, const char *sql, const char *remedy);

/* Always in quotes, since the other server may have more keywords. */
extern char *repl_remote_quote(const char *name);
/* The same for a List of char *, with commas. */
extern char *repl_remote_quote_all(const List *names);
/* "table s.t on server "x"", for messages. */
extern char *repl_remote_label(const PgSink *sink, const SinkTable *table);

/*
 * inspect.c
 */

typedef struct RemoteColumn
{
	const char *name;
	const char *type;
	/* The next are about the type below all domains. */
	const char *base;  /* without a modifier, so that a cast to it neither rounds nor cuts */
	const char *sized; /* with it */
	Oid base_id;
	int32 base_typmod;
	bool holds_labels; /* an enum, or an array of one */
	bool is_enum;
	const char *equality;		 /* its operator */
	const char *loose_collation; /* the column's, if it is nondeterministic; else NULL */
	bool is_generated;
	bool is_identity;
	bool is_always_identity;
	bool not_null;
	bool has_default;
} RemoteColumn;

typedef struct RemoteIndex
{
	const char *name;		/* quoted and qualified */
	const char *constraint; /* quoted, or NULL */
	const char *method;
	List *columns; /* of char *; NIL unless they are plain, and all rows are in it */
	bool is_unique;
	bool is_primary;
	bool excludes;
	bool is_deferrable;
	bool is_of_partition; /* and not of the whole table */
} RemoteIndex;

typedef struct RemoteForeignKey
{
	const char *name;
	bool leaves; /* from this table; it may also lead to it */
	bool arrives;
	bool cascades; /* or sets null or the default, on delete */
	bool cascades_updates;
	List *referenced; /* of char * */
} RemoteForeignKey;

typedef struct RemoteTrigger
{
	const char *table; /* quoted, like the name */
	const char *name;
} RemoteTrigger;

typedef struct RemoteTable
{
	const char *document; /* changes if any of the rest does */
	const char *name;	  /* quoted and qualified */
	const char *rows;	  /* the same, without the tables that inherit from it */
	bool is_table;
	bool is_durable; /* logged, and local in all its partitions */
	bool is_partitioned;
	bool is_ours;
	bool may_write;
	bool has_row_security;
	List *columns;
	List *indexes;
	/* Only those that act on our session. */
	List *foreign_keys;
	List *triggers;
	bool has_rules;
} RemoteTable;

/* SQL that prepares the main connection for the others. */
extern const char *repl_remote_inspection_sql(void);
/* A query whose value is a table's document, or null if there is none. */
extern char *repl_remote_document_sql(const SinkTable *table);
extern RemoteTable *repl_remote_parse(const PgSink *sink, const SinkTable *table,
									  const char *document);
/* NULL if there is none. */
extern RemoteTable *repl_remote_inspect(PgSink *sink, const SinkTable *table);
extern RemoteColumn *repl_remote_find_column(const RemoteTable *remote, const char *name);
/* The names (char *) of a layout's key. */
extern List *repl_remote_key_names(const Layout *layout);
extern bool repl_remote_same_names(const List *a, const List *b);
/* Has it a unique index on the key?  The first is content with one of a partition. */
extern bool repl_remote_indexes_key(const RemoteTable *remote, const Layout *layout);
extern bool repl_remote_guards_key(const RemoteTable *remote, const Layout *layout);

/*
 * check.c: the checks raise an error that tells what to do.
 */

#define REPLICA_ROLE_REMEDY                                                                        \
	"GRANT SET ON PARAMETER session_replication_role there to the role of the user mapping."

/* Checks the database too.  "remote" is NULL for a table that is yet to be created. */
extern void repl_remote_check_place(PgSink *sink, const SinkTable *table,
									const RemoteTable *remote);
extern void repl_remote_check_table(PgSink *sink, const SinkTable *table,
									const RemoteTable *remote);
extern void repl_remote_check_columns(PgSink *sink, const SinkTable *table,
									  const RemoteTable *remote);

extern _Noreturn void repl_remote_fail_gap(const PgSink *sink, const SinkTable *table,
										   const char *detail);

/* Does deleting one of its rows change rows that refer to it? */
extern bool repl_remote_cascades(const RemoteTable *remote);
/* The first that the table lacks, or NULL. */
extern const LayoutColumn *repl_remote_missing_column(const Layout *layout,
													  const RemoteTable *remote);

/*
 * positions.c
 */

/* A table's row in the table of positions. */
typedef struct Position
{
	int64 parcel;
	bool created;
	const char *signature; /* of the layout that it was last fitted to */
	const char *fitting;   /* what follow.c needs to know of that */
} Position;

extern bool repl_remote_has_positions(PgSink *sink);
/* NULL if there is none for the table that now bears the name.  May lock it. */
extern Position *repl_remote_position(PgSink *sink, const SinkTable *table, bool lock);
/* Creates the table of positions if need be, in a transaction of its own. */
extern void repl_remote_prepare_positions(PgSink *sink, const SinkTable *table);
/* These are deferred. */
extern void repl_remote_store_position(PgSink *sink, const SinkTable *table,
									   const Position *position);
extern void repl_remote_store_parcel(PgSink *sink, const SinkTable *table, int64 parcel);
/* Commits at once. */
extern void repl_remote_drop_positions(PgSink *sink);

/*
 * types.c
 */

typedef struct RemoteType
{
	const char *name;	   /* as the other server prints it */
	const char *collation; /* " COLLATE name", or "" */
} RemoteType;

/* The labels and fields that a table's types have, by which a later fitting tells renames. */
typedef struct TypeMember
{
	const char *type;
	SourceLabel member;
} TypeMember;

typedef struct TypeSearch
{
	PgSink *sink;
	const SinkTable *table;
	bool create;  /* missing types, collations and extensions */
	List *former; /* of TypeMember */
	List *found;  /* likewise; grows */
} TypeSearch;

/* What the column would be in a created table.  Commits what it creates or updates at once. */
extern RemoteType repl_remote_resolve_type(TypeSearch *search, const LayoutColumn *column);
/* Also commits at once. */
extern void repl_remote_prepare_schema(PgSink *sink, const char *schema);

/*
 * define.c and follow.c
 */

/* A layout as a table was fitted to it. */
typedef struct Fitting
{
	const char *source_id;
	const char *fingerprint;
	Layout layout; /* of its columns, only names and source ids are known */
	RemoteType *types;
	List *members; /* of TypeMember */
} Fitting;

extern char *repl_remote_signature(const SinkTable *table);
/*
 * Creates the table or alters it to the layout, in the open transaction, and stores the position.
 */
extern RemoteTable *repl_remote_fit(PgSink *sink, const SinkTable *table, RemoteTable *remote,
									Position *position);
/* Builds the key and the indexes that a created table lacks, each in a transaction of its own. */
extern void repl_remote_complete(PgSink *sink, const SinkTable *table, RemoteTable *remote);
extern void repl_remote_follow(PgSink *sink, const SinkTable *table, RemoteTable *remote,
							   const Fitting *before, const Fitting *now, bool created);

/*
 * scan.c
 */

extern void repl_remote_scan(Sink *base, const SinkTable *table, List *keys, RowCallback callback,
							 void *arg);
/* Raises an error unless the table is there, with all its columns. */
extern RemoteTable *repl_remote_inspect_for_scan(PgSink *sink, const SinkTable *table);

/*
 * strays.c
 */

extern void repl_remote_remove_strays(Sink *base, const SinkTable *table, List *keys);

#endif /* REPL_REMOTE_H */
