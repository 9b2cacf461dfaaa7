/*
 * sink.h
 *	  What a flow needs from a target outside this database.
 *
 * Such a target cannot commit with us.  So a window numbers its changes and commits them to an
 * outbox, together with the position.  They are then sealed into parcels, made durable, shipped,
 * and deleted.  After any failure a parcel is shipped again with the very same records and numbers,
 * which is all that a sink needs to make a repeat harmless.  Only loads bypass the outbox.
 *
 * Every call but close() is made inside a local transaction, as the flow's owner, under the pinned
 * settings.  Every wait can be interrupted, and every remote call has a time limit.  Failures are
 * raised with ereport(); support.h has the classes.  After one, the only call left is close().
 * Several processes may each have a sink for the same flow, but only loads share a table.
 */
#ifndef REPL_SINK_H
#define REPL_SINK_H

#include "foreign/foreign.h"

#include "source/source.h"
#include "support/options.h"
#include "target/target.h"

/* Fields that a record adds to its row. */
#define OPERATION_FIELD "__operation_type"
#define SEQUENCE_FIELD "__sequence_number"
#define TIMESTAMP_FIELD "__timestamp"

typedef enum Operation
{
	OPERATION_LOAD = 'L',
	OPERATION_INSERT = 'I',
	OPERATION_UPDATE = 'U', /* keeps the key; all others come as a delete and an insert */
	OPERATION_DELETE = 'D',
	OPERATION_TRUNCATE = 'T' /* all earlier records are void; a reload is this, and inserts */
} Operation;

/* Lives until the call that takes it returns.  Applied in order, records give the source's rows. */
typedef struct Record
{
	Operation operation;
	int64 sequence;		/* below 2^53, and ascending within a table, with gaps; 0 for a load */
	Stamp stamp;		/* of the source's commit, or of a load's snapshot */
	const Row *row;		/* whole, also for a delete; all null for a truncation */
	const Row *old_row; /* of an update, and whole too; else NULL */
} Record;

typedef struct SinkTable
{
	int id;				/* stays the same while the table is in the flow */
	const char *schema; /* any text at all, like the name */
	const char *name;	/* with the schema, fixed when the table was first placed */
	bool is_bare;		/* the user gave that name, and no schema */
	TableName source;
	/*
	 * Only pg_catalog's types, and no domains: others come as text, or text[].  source_id leads to
	 * a column of the description, which may since have been dropped.
	 */
	const Layout *layout;
	const SourceTable *description;
	bool created; /* the target had nothing of this name before the flow came */
} SinkTable;

/* One table's records in one layout. */
typedef struct Parcel
{
	const SinkTable *table; /* lives until end_parcel(), like the rest */
	/*
	 * Different for each parcel of a table, also across flows, and the same when it is repeated.
	 * Later parcels have higher ones, and the sequence numbers of a parcel start here.
	 */
	int64 number;
	/*
	 * A part of a first load or of a reload.  Parts go side by side, and none is repeated: a load
	 * that is cut starts over.  They may be of any size.
	 */
	bool is_part;
	bool is_first_load;	  /* so its records are loads */
	int64 previous;		  /* number of the table's last parcel that was no part; 0 after a load */
	const Layout *before; /* the layout of that one, or of the load, if it differs; else NULL */
} Parcel;

typedef enum Occupancy
{
	OCCUPANCY_ABSENT,
	OCCUPANCY_EMPTY,
	OCCUPANCY_FILLED
} Occupancy;

typedef struct Vetter Vetter;

struct Vetter
{
	/* Raises an error about the data if the target could never take the row. */
	void (*vet)(Vetter *vetter, const Row *row);
};

typedef struct Sink Sink;

/* Those marked optional may be NULL. */
typedef struct SinkMethods
{
	/* Never throws.  Deleting the sink's memory context must release as much. */
	void (*close)(Sink *sink);

	/*
	 * These change nothing on the target, and also run in users' sessions.
	 */

	/* Raises an error if the table's name or columns cannot work there.  Asks nothing remote. */
	void (*check_table)(Sink *sink, const SinkTable *table);
	/* What the target has under the table's name.  Raises an error if we could not write to it. */
	Occupancy (*look)(Sink *sink, const SinkTable *table);
	/*
	 * Optional.  The text by which the target tells this table from the server's others, for the
	 * views and to find two that collide; schema.name otherwise.  Asks nothing remote.  If it
	 * starts as a URL does, it must mean the same place on every server.
	 */
	char *(*locate)(Sink *sink, const SinkTable *table);
	/*
	 * Optional.  What stops bad rows before the outbox, where a projection can still mend them; or
	 * NULL if every row will do.  It lives in the current memory context.
	 */
	Vetter *(*plan_vetting)(Sink *sink, const SinkTable *table);

	/*
	 * Loads.  Each of these is idempotent, and durable when it returns.
	 */

	/* Creates or extends what is to hold the table, before each load, reload or reconcile. */
	void (*prepare)(Sink *sink, const SinkTable *table);
	/* Optional.  Removes the parts of a first load that was cut; without it, a reload follows. */
	void (*discard_load)(Sink *sink, const SinkTable *table);
	/* Optional.  Has complete_load() told readers that they may use those parts? */
	bool (*has_whole_load)(Sink *sink, const SinkTable *table);
	/* Optional.  After the last part of each load or reload, and after a reconcile. */
	void (*complete_load)(Sink *sink, const SinkTable *table);

	/*
	 * Shipping: any number of parcels, one at a time and each table's in order, then commit(), all
	 * in one local transaction.
	 * A parcel has no records if it only brings a new layout.
	 */

	/*
	 * Returns false if the target has it already, and then put() and end_parcel() are left out.  A
	 * sink that can be scanned raises ERRCODE_REPL_GAP if the target lacks the previous one.
	 */
	bool (*begin_parcel)(Sink *sink, const Parcel *parcel);
	/* Called in a memory context that is reset after each record. */
	void (*put)(Sink *sink, const Record *record);
	void (*end_parcel)(Sink *sink);
	/* Returns when all parcels since the last call are durable on the target. */
	void (*commit)(Sink *sink);

	/*
	 * Reading.  A sink has the first three, or none.  With them it is reconciled in place of a
	 * reload, can be verified, and needs no record of a change that a later one makes up for.
	 */

	/* Until end_snapshot(), reads see one state of the target.  Without, each sees the latest. */
	void (*begin_snapshot)(Sink *sink);
	void (*end_snapshot)(Sink *sink);
	/* All rows in table->layout; or with "keys", a List of Rows, only those with such a key. */
	void (*scan)(Sink *sink, const SinkTable *table, List *keys, RowCallback callback, void *arg);

	/*
	 * A sink with those has these too.
	 */

	/* Raises ERRCODE_REPL_GAP unless the target has the table's parcel of that number. */
	void (*confirm)(Sink *sink, const SinkTable *table, int64 parcel);
	/* Deletes, at once, the rows that no record could single out.  "keys" is as for scan(). */
	void (*remove_strays)(Sink *sink, const SinkTable *table, List *keys);
	/* Must the table's rows fit those of others at each commit(), as under a foreign key? */
	bool (*is_bound)(Sink *sink, const SinkTable *table);
	/* Keeps a copy of the rows, which those of another source table are about to replace. */
	void (*set_aside)(Sink *sink, const SinkTable *table);
	/* Removes all that the flow keeps on the target beside its tables. */
	void (*forget)(Sink *sink);
} SinkMethods;

typedef struct SinkConfig
{
	const ForeignServer *server;
	List *mapping; /* the DefElems of the owner's user mapping; NIL if there is none */
	Oid user;
	const char *flow;
	const char *flow_key; /* 16 random hex digits, that stay the same for the life of the flow */
	const char *source;	  /* the name of its server */
	bool has_local_source;
	/* NULL unless the flow has a quarantine; see repl_sink_reject(). */
	void (*reject)(const SinkTable *table, const Row *row, ErrorData *error);
	/* Pushes a frame that makes errors name the table, for work that is put off past its parcel. */
	void (*blame)(ErrorContextCallback *frame, const SinkTable *table);
} SinkConfig;

struct Sink
{
	const SinkMethods *methods;
	SinkConfig config;

	/* Changes gather for this long, unless a caller waits or a parcel is full; may be 0. */
	int linger_ms;
	/* A parcel ends once its rows take about this many bytes in memory. */
	int64 parcel_bytes;
	/* For a target that counts its writes: the least of a source table that makes a part. */
	int64 part_bytes;
	/* Each commit() must take all tables from one committed state of the source to another. */
	bool is_atomic;
	/* The old_row of an update may then be its new one, which halves the outbox. */
	bool ignores_old_rows;
};

/*
 * Each kind of sink has one of these.  The current memory context is the sink's own, and holds
 * "config".  It checks options and the user's rights, and need not connect yet.
 */
typedef Sink *(*SinkOpener)(const SinkConfig *config);

/*
 * Opens the kind of sink that the server's wrapper stands for, in a child of the current context.
 */
extern Sink *repl_sink_open(const char *server, SinkConfig config);
/* Checks the options (DefElems) of an object in that system catalog. */
extern void repl_sink_validate(const char *wrapper, List *options, Oid catalog);

typedef enum TargetKind
{
	TARGET_LOCAL,
	TARGET_REMOTE_TABLES, /* a sink that can be scanned */
	TARGET_RECORDS
} TargetKind;

/* For a server that may be NULL, or may not exist. */
extern TargetKind repl_sink_target_kind(const char *server);

/*
 * For a row that the target can never take.  Raises the error, with the table and the key, unless
 * the flow has a quarantine: then the row goes there, and the sink leaves it out.
 */
extern void repl_sink_reject(Sink *sink, const SinkTable *table, const Row *row, ErrorData *error);

#endif /* REPL_SINK_H */
