/*
 * writer.h
 *	  Writes one table's records to the other side.
 *
 * Changes are netted, copied into a temporary table, the stage, and applied from there by a few
 * statements.  Inserts that nothing precedes go straight into the table if it can take them.
 */
#ifndef REPL_REMOTE_WRITER_H
#define REPL_REMOTE_WRITER_H

#include "change/net.h"
#include "change/tally.h"
#include "target/postgres/passage.h"

/* When staged changes can be applied. */
typedef enum Timing
{
	APPLY_ANY_TIME,
	APPLY_AT_COMMIT, /* it has a constraint that only a committed state is sure to meet */
	APPLY_TOGETHER	 /* likewise, and in one statement with all others under foreign keys */
} Timing;

/* Its columns are "n", an ordinal, "op", an Operation, and "c0" and so on. */
typedef struct Stage
{
	const char *name; /* NULL until it is created */
	int64 first;	  /* ordinal */
	int64 inserts;
	int64 updates;
	int64 deletes;
	bool may_repeat_keys;
	int64 bytes; /* since it was last truncated */
} Stage;

typedef struct RemoteWriter
{
	MemoryContext context; /* holds the writer, and lasts until the table or its layout changes */
	PgSink *sink;
	SinkTable table;
	const char *signature;
	const RemoteTable *remote;
	Passage *passages;
	Timing timing;
	bool is_direct; /* in all its columns */
	bool has_key_index;
	bool may_move_rows;	  /* by a delete and an insert, which no foreign key acts on */
	bool may_meet_keys;	  /* an insert may replace the row with its key */
	bool has_no_triggers; /* for now: we have disabled them in this transaction */
	bool is_loading;

	MemoryContext batch; /* holds one of the next two */
	Net *net;
	Tally *tally;
	Stage stage;
} RemoteWriter;

static inline int64
repl_stage_count(const Stage *stage)
{
	return stage->inserts + stage->updates + stage->deletes;
}

/* plan.c */

/* NULL if the list has none for the table of that id. */
extern RemoteWriter *repl_remote_writer_find(List *writers, int table);
/*
 * One that fits the table as it is on the other side now.  It stays the sink's until it is dropped.
 */
extern RemoteWriter *repl_remote_writer_plan(PgSink *sink, const SinkTable *table,
											 const Position *position, const char *signature);
extern void repl_remote_writer_drop(RemoteWriter *writer);

/* writer.c */

/* Makes it the sink's writer of the parcel at hand, and gives it a part in the shipment. */
extern void repl_remote_writer_open(PgSink *sink, const Parcel *parcel, const Position *position,
									const char *signature);
extern void repl_remote_put(Sink *base, const Record *record);
extern void repl_remote_end_parcel(Sink *base);
/* Before the table is altered: applies its changes, unless they must wait for other tables. */
extern void repl_remote_writer_yield(PgSink *sink, int table);
/* Applies all that is left, and readies the tables for the commit. */
extern void repl_remote_writers_finish(PgSink *sink);

/* stream.c: one COPY at a time, which nothing else on the main connection may interrupt. */

/* Each begins the COPY if need be. */
extern void repl_stream_insert(RemoteWriter *writer, const Row *row);
extern void repl_stream_stage(RemoteWriter *writer, Operation operation, const Row *row);
/* Ends it, if there is one.  Inserts that the table refuses as a whole are staged. */
extern void repl_stream_end(PgSink *sink);
/* Stages a delete for each row that the table has. */
extern void repl_stage_all_rows(RemoteWriter *writer);
/* Takes over another stage's changes.  "formers" is as repl_ddl_match_columns() gives it. */
extern void repl_stage_inherit(RemoteWriter *writer, const RemoteWriter *former,
							   const int *formers);
extern void repl_stage_clear(RemoteWriter *writer);

/* statements.c */

/* Which staged changes to apply, and how. */
typedef struct Selection
{
	const char *condition; /* on the stage's columns; NULL for all */
	int64 most;			   /* with a condition */
	bool is_careful;	   /* of conflicts that a better order would not have */
} Selection;

/* Leaves one change for each key. */
extern char *repl_remote_netting_sql(const RemoteWriter *writer);
/* Of RemoteWriters; more than one only if they go together. */
extern char *repl_remote_apply_sql(List *writers, const Selection *selection);
/* A query for the position of a column that would alter a value; NULL if none can. */
extern char *repl_remote_misfit_sql(const RemoteWriter *writer, const Selection *selection);
/* A query for a row if the changes have broken the unique index; NULL if that cannot be told. */
extern char *repl_remote_duplicate_sql(const RemoteWriter *writer, const RemoteIndex *index,
									   const Selection *selection);

/* apply.c */

/* Applies the stages, but for the rows that are rejected, and clears them. */
extern void repl_remote_apply(PgSink *sink, List *writers);

#endif /* REPL_REMOTE_WRITER_H */
