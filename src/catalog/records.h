/*
 * records.h
 *	  The only way to our own tables.
 *
 * Calls are made inside a transaction, see the latest committed rows, and allocate in the current
 * memory context.  They check no rights: that is done before.
 */
#ifndef REPL_RECORDS_H
#define REPL_RECORDS_H

#include "source/source.h"
#include "target/sink.h"
#include "target/target.h"

/*
 * Flows: flows.c
 */

typedef enum Wanted
{
	WANT_CREATED,
	WANT_RUNNING,
	WANT_PAUSED,
	WANT_STOPPED,
	WANT_DROPPED
} Wanted;

typedef enum LoadType
{
	LOAD_INITIAL_AND_DELTA,
	LOAD_INITIAL_ONLY,
	LOAD_DELTA_ONLY
} LoadType;

#define MAX_LOAD_WORKERS 32

typedef struct Flow
{
	int id;
	const char *name;
	const char *key; /* random, so that targets can tell it from every other flow */
	Oid owner;
	Wanted wanted;
	int revision;
	bool is_held; /* it was started in another database, of which this is a copy */

	const char *settings; /* as given, in JSON; what follows is parsed from it */
	const char *source;	  /* a server, or the name of this database */
	bool has_local_source;
	const char *target; /* a server, or NULL for this database */
	TargetKind target_kind;
	const char *target_schema;
	const char *origin;
	const char *schedule;
	Capture chosen_capture;
	Capture capture; /* the one in use, once there is one */
	LoadType load_type;
	WriteMode write_mode;
	bool reads_events; /* see repl_source_has_events() */
	bool quarantine;
	bool follows_ddl;
	bool converts_values;
	bool sap_dictionary;
	int load_workers;
	int64 max_load_rate;	  /* 0 for none */
	int64 max_source_backlog; /* 0 if not given */
	int encoding;			  /* -1 if not given */

	const char *capture_name; /* NULL while we hold nothing on the source */
	const char *source_identity;
	const char *position;
	int adoptions;
	bool is_adopting;
	int releases_due;
	bool has_fault; /* perhaps of an earlier revision */
	bool is_failed;
	bool is_resting;
	int failed_table; /* whose bad row stopped it last, or 0 */
	TimestampTz next_run;

	Sink *sink; /* see repl_flow_sink() */
} Flow;

extern bool repl_catalog_exists(void);
/* These return NULL if there is none, and raise an error about a setting that is not valid. */
extern Flow *repl_flow_read(int id);
extern Flow *repl_flow_find(const char *name);
extern List *repl_flow_read_all(void);
extern char *repl_home_identity(void);

extern int repl_flow_insert(const char *name, Oid owner, const char *settings);
/*
 * Makes other sessions' changes to the definition wait, and starts a new revision, once in
 * a transaction.
 */
extern void repl_flow_revise(int id);
/* "reset" is the text of an array of names, or NULL. */
extern void repl_flow_merge_settings(int id, const char *settings, const char *reset);
extern void repl_flow_want(int id, Wanted wanted);
/* Makes this database the flow's home; with "adopt", the worker accepts the source as it is. */
extern void repl_flow_settle(int id, bool adopt);
extern void repl_flow_delete(int id);
/* Leaves out the exclusions in "vanished", each given as its schema or table, a dot, and itself. */
extern char *repl_flow_export(int id, List *vanished);

/* Stores capture, capture_name, source_identity and position. */
extern void repl_flow_store_capture(const Flow *flow);
extern void repl_flow_store_position(int id, const char *position, TimestampTz fresh_as_of);
extern void repl_flow_store_adoption(const Flow *flow);
extern void repl_flow_add_releases(int id, int count);
/* "fault" is "failed", "retrying" or NULL. */
extern void repl_flow_store_fault(const Flow *flow, const char *fault, const char *error,
								  const char *remedy, int table);
extern void repl_flow_store_rest(const Flow *flow, bool resting, TimestampTz next_run);

typedef struct FlowCondition
{
	const char *state; /* NULL if the flow is gone */
	const char *error;
	const char *remedy;
} FlowCondition;

extern FlowCondition repl_flow_condition(int id);
/* Records the flow's state and sends a notification, if it is not the one last announced. */
extern void repl_flow_announce(const Flow *flow);

/* Records SourceObjects; with "only", forgets all others. */
extern void repl_objects_store(int flow, List *objects, bool only);
extern char *repl_objects_removal_sql(int flow);

/*
 * Schemas and tables: tables.c
 */

typedef struct FlowSchema
{
	const char *name;
	List *excluded;		/* of char *, unquoted */
	List *excluded_ids; /* of char *: the tables that were last seen under those names */
} FlowSchema;

/*
 * pending -> syncing -> joining -> replicating, or -> completed if it is only loaded.  Changes
 * are applied while it is replicating; queued while it is syncing, joining or held, or pending
 * and intact; and dropped otherwise.  A polled table has no queue, and so never joins.
 */
typedef enum Phase
{
	PHASE_PENDING,	   /* waits for a sync job */
	PHASE_SYNCING,	   /* belongs to the job */
	PHASE_JOINING,	   /* equals its snapshot or is paused, and waits for its queue */
	PHASE_REPLICATING, /* moves with the flow's position */
	PHASE_HELD,		   /* stands still for a moment, with all the others, for verify */
	PHASE_COMPLETED,
	PHASE_GONE /* dropped on the source */
} Phase;

typedef enum ExistingRows
{
	EXISTING_STOP,
	EXISTING_REPLACE,
	EXISTING_KEEP,
	EXISTING_TRUST /* they equal the source's when the table is first captured */
} ExistingRows;

typedef struct TableProgress
{
	Phase phase;
	bool loaded; /* its first sync has finished */
	bool intact; /* the queue goes on from where the target stands */
	const char *capture_mark;
	const char *storage;
	const char *snapshot; /* of the latest sync job, like the next two */
	TimestampTz snapshot_time;
	const char *barrier;
	const char *applied_snapshot; /* queued changes that it contains are on the target already */
} TableProgress;

typedef struct FlowTable
{
	int id;
	TableName source;
	const char *label; /* the source's name, quoted and qualified */
	bool is_listed;	   /* by add_table */
	bool is_paused;

	/*
	 * The table's settings, over its schema's and its flow's.  Names are as the user quoted them.
	 */
	const char *target_table;
	const char *partition_by;
	const char *watermark;
	const char *change_table;
	Shape shape;
	LoadType load_type;
	WriteMode write_mode;
	ExistingRows on_existing_rows;
	bool ignores_deletes;
	bool has_on_delete; /* else the source has a say in that */
	bool is_polled;
	bool reads_events;	/* then load_type is delta_only, whatever was asked for */
	bool skips_backlog; /* and this says whether that was */
	TargetKind target_kind;
	const char *placement; /* sums up the settings that choose the target */
	const char *shaping;   /* and those that decide its rows */

	bool has_new_exclusions; /* exclude_columns has yet to be checked against the source */

	bool is_placed;	  /* it was given a target under this placement; else what follows is zero */
	bool is_reshaped; /* that was under another shaping */
	Oid target;		  /* InvalidOid for an outbound one */
	bool created;
	const char *description;
	TableProgress progress;
	MemoryContext progress_context; /* holds its texts, once they have been read again */
} FlowTable;

extern List *repl_schemas_read(int flow);
/* "excluded" has a Sighting of each table that the settings exclude. */
extern void repl_schema_put(int flow, const char *schema, const char *settings, List *excluded);
/* Adds the name to its schema's exclude_tables if need be, and remembers which table bears it. */
extern void repl_schema_exclude(int flow, TableName name, const char *id);
/* The name that the table bore stays excluded. */
extern void repl_schema_forget_excluded(int flow, const char *id);

/* All of the flow's, or with "id" just that one. */
extern List *repl_tables_read(const Flow *flow, int id);
/* A copy, with the projection and the like that its target was last fitted to. */
extern FlowTable *repl_table_as_planned(const Flow *flow, const FlowTable *table);
/* Of any schema, if the name has none. */
extern List *repl_tables_named(const Flow *flow, TableName name);
extern List *repl_tables_of_schema(const Flow *flow, const char *schema);
/* At most one of those that ask for changes by a load_type of their own. */
extern List *repl_tables_one_with_changes(const Flow *flow);
/* Returns its id, or 0 if it is there already.  With settings, it replaces one that has none. */
extern int repl_table_put(int flow, TableName source, const char *settings);
extern void repl_table_merge_settings(int id, const char *settings, const char *reset);
extern void repl_table_pause(int id, bool paused);
extern void repl_table_rename(int id, TableName source);
/* Adds to exclude_columns, and returns the table's shaping with that addition. */
extern char *repl_table_exclude_column(const FlowTable *table, const char *column);
/* Respells partition_by, and returns the table's placement with that. */
extern char *repl_table_respell_partition_by(const FlowTable *table, const char *partition_by);
/* With "exclude", add_schema will not bring it back. */
extern void repl_table_delete(int id, bool exclude);

/* A table whose target another table feeds too, with no origin to tell their rows apart. */
typedef struct Contest
{
	int table;
	const char *target;
	const char *other_table;
	const char *other_flow;
} Contest;

/* The Contests of those of the flow's "tables" that are not yet placed, and perhaps of others. */
extern List *repl_tables_contested(int flow, List *tables);
/* Is one of the flow's source tables a foreign table of its server, in this database? */
extern bool repl_tables_are_foreign(const Flow *flow);
/* Does another table of this database name the same change table? */
extern bool repl_table_shares_change_table(int id);

/*
 * What the workers know of tables: progress.c
 */

/* Stores target, created and description, and the present settings as those in force. */
extern void repl_table_store_plan(int flow, const FlowTable *table, const Layout *fed);
/* A column that was altered or dropped on the target since is in doubt too. */
extern Layout *repl_table_fed_layout(int id);
extern void repl_table_clear_doubts(int id);
/* The ids of fed tables whose target has lost or changed a fed column; "id" may be 0 for all. */
extern List *repl_tables_altered(int flow, int id);
extern void repl_table_store_progress(int id, const TableProgress *progress);
extern TableProgress repl_table_read_progress(int id);
/* Forgets all but the table's definition. */
extern void repl_table_forget(int id);
/* The ids of tables that have state but no definition any more. */
extern List *repl_tables_removed(int flow);
extern List *repl_tables_not_syncing(int flow);
/* Makes the flow's syncing tables pending. */
extern void repl_tables_abandon_sync(int flow);
/* Forgets the descriptions, so that the source's tables are found by name alone. */
extern void repl_tables_unbind(int flow);

typedef struct PollState
{
	const char *position;
	TimestampTz comparison_due;
	bool may_shrink; /* the next comparison may delete most rows */
} PollState;

extern PollState repl_table_read_poll(int id);
extern void repl_table_store_poll(int id, const PollState *state);
extern void repl_table_let_shrink(int id);

typedef struct Counts
{
	int64 loaded;
	int64 inserts;
	int64 updates;
	int64 deletes;
	TimestampTz last_change;
} Counts;

typedef struct Differences
{
	int64 rows;
	int64 missing;
	int64 extra;
	int64 different;
	int64 bad; /* of the missing, those that cannot be written; not stored */
} Differences;

extern void repl_table_count_changes(int id, const Counts *counts);
/* Moves whenever a change is applied to one of the flow's tables; NULL before the first. */
extern char *repl_tables_change_mark(int flow);
/* Adds to the rows loaded; with "total", replaces them. */
extern void repl_table_count_loaded(int id, int64 rows, bool total);
extern void repl_table_store_load_end(int id);
extern void repl_table_store_differences(int id, const Differences *differences);
extern Differences repl_table_differences(int id);

/* A table's tasks of one stage may run at once, after those of earlier stages. */
typedef enum Stage
{
	STAGE_SEAL, /* for outbound tables, like the next */
	STAGE_PREPARE,
	STAGE_RANGE,
	STAGE_RECONCILE,
	STAGE_INDEX,
	STAGE_FINISH
} Stage;

typedef struct Task
{
	int64 id;
	int table;
	Stage stage;
	const char *detail;
} Task;

extern void repl_task_add(int flow, int table, Stage stage, const char *detail, int64 bytes);
/* Deletes a table's tasks but for its ranges.  True if one of those is done. */
extern bool repl_tasks_keep_ranges(int table);
extern void repl_tasks_clear(int table);
/*
 * Tasks before the id "from" are passed over.  Done ones stay in the index for as long as any
 * snapshot is open, such as that of a caller of repair.
 */
extern int64 repl_tasks_first_open(int flow, int64 from);
/* Locks a task that is ready, for this transaction. */
extern bool repl_task_claim(int flow, int64 from, Task *task);
extern void repl_task_done(const Task *task);
extern bool repl_tasks_remain(int flow, int64 from, Stage last);
/* One line on the tables being loaded, or NULL. */
extern char *repl_tasks_summary(const char *flow);

typedef struct QueueCursor
{
	int table;
	int64 chunk; /* that was read last */
	int64 end;
} QueueCursor;

extern void repl_queue_put(int table, const bytea *chunk);
/* Covers the chunks that are there now, since the flow worker may add more as fast as we read. */
extern QueueCursor repl_queue_open(int table);
extern bytea *repl_queue_next(QueueCursor *cursor); /* NULL at the end */
extern int64 repl_queue_size(int table);
extern void repl_queue_clear(int table);

/*
 * What users are told: journal.c
 */

/* "table" may be NULL. */
extern void repl_event(const Flow *flow, const char *table, const char *event, const char *message);
/* Keeps the SQL that removes whatever the flow leaves on its source. */
extern void repl_event_dropped(const Flow *flow);
extern void repl_throughput_add(int flow, const Counts *counts);
extern void repl_journal_prune(int flow);
extern void repl_reject_add(int table, const char *key, int sqlerrcode, const char *error,
							const char *row);
/* Count or delete the rejects of one table. */
extern int64 repl_rejects_count(int table);
extern int64 repl_rejects_clear(int table);
extern bool repl_rejects_exist(int table);
/* Deletes those that a snapshot taken after "time" has made up for. */
extern void repl_rejects_clear_until(int table, TimestampTz time);
/* The same for those of rows that have, or were to get, one of these keys (char *). */
extern void repl_rejects_clear_keys(int table, TimestampTz time, List *keys);
/* Deletes those with these keys (char *) that the target refused, or else that never reached it. */
extern void repl_rejects_supersede(int table, List *keys, bool by_target);
extern Oid repl_change_sequence(void);

#endif /* REPL_RECORDS_H */
