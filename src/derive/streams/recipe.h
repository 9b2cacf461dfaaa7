/*
 * recipe.h
 *	  What the files of this folder share.
 *
 *	  define*, redefine, remove	create, change and drop the tables and views
 *	  intake, discard			take events in
 *	  flows						tells flows what they must know of a stream
 *	  upkeep					decides when rounds are run, and what may be forgotten
 *	  window, pattern			write the SQL of an output; breakdown takes a window's query apart
 *	  recipe, round, results	are what those two have in common
 *	  sift						writes the results that can be computed when others cannot
 *
 * An output's query is kept as a view, so that PostgreSQL follows renames, guards what it depends
 * on, and dumps it.  All of our SQL is derived from that view, and runs as its owner.
 *
 * A state table has the columns fresh, first_at, last_at, the keys k1..., and the values v1....
 */
#ifndef REPL_RECIPE_H
#define REPL_RECIPE_H

#include "nodes/parsenodes.h"
#include "utils/rel.h"

#include "derive/streams/streams.h"
#include "support/support.h"

/* The names under which users' queries, as we rewrite them, find our rows. */
#define EVENTS_NAME "replication_events"
#define MEMBERS_NAME "replication_members"

#define INTAKE_TRIGGER "replication_stream"
/* The check constraint that marks the column of event times. */
#define TIME_CONSTRAINT "replication_event_time"

typedef struct EventTime
{
	AttrNumber column;
	Oid type; /* timestamp or timestamptz */
} EventTime;

/* A window's query, in the steps that it is computed in. */
typedef struct Breakdown
{
	List *stored;	  /* the expressions of the keys and values */
	int stream_index; /* in the range table that they refer to */
	int nvalues;	  /* in the state */
	int nfinished;	  /* in MEMBERS_NAME */
	char *inputs;	  /* for FROM: the columns at, k1... and v1... of each event in EVENTS_NAME */
	/* These four are NULL if the aggregates cannot be merged, and the values are their inputs. */
	char *partial; /* aggregates that make the values from the inputs */
	char *combine; /* aggregates that make one row of values from several */
	char *running; /* the same as window functions over "w", with the values' names */
	char *finish;  /* the query's own aggregates, from the values */
	char *results; /* a query over MEMBERS_NAME: window_start, window_end, keys and the former */
} Breakdown;

typedef struct Recipe
{
	StreamItem *output;
	Oid stream;
	EventTime time;
	const struct OutputMethods *methods;
	const char *state; /* quoted and qualified, once it exists */

	int nkeys;
	/* Of the results, counted from 0: */
	int ncolumns;
	List *key_columns;
	int time_column;
	int order_column; /* tells rows of the same key and time apart */

	Breakdown breakdown; /* of a window */
	char *events;		 /* of a pattern: its definition, over EVENTS_NAME */
} Recipe;

typedef struct Round
{
	Recipe *recipe;
	TimestampTz horizon; /* no event is expected any more before this time */
	List *kept;			 /* of EphemeralNamedRelationData */
	bool sifts;			 /* a row that cannot be computed does not hold up the others */
	char *error;		 /* of such a row */
} Round;

typedef struct OutputMethods
{
	/* Checks the definition, and fills in the rest of the recipe. */
	void (*prepare)(Recipe *recipe, Query *definition);
	/* A query for the state rows of the events in EVENTS_NAME whose time is "cutoff" or later. */
	char *(*intake)(const Recipe *recipe, const char *cutoff);
	/* Takes fresh rows and writes results.  Returns the horizon that brings more, or DT_NOEND. */
	TimestampTz (*settle)(Round *round);
	/* Removes the state that no event from "cutoff" on has to do with. */
	void (*prune)(Round *round, TimestampTz cutoff);
} OutputMethods;

extern const OutputMethods repl_window_methods;
extern const OutputMethods repl_pattern_methods;

/* recipe.c */

extern EventTime repl_event_time(Oid stream);
/* A copy of a view's query. */
extern Query *repl_definition_read(Oid view);
/* The range table indexes of the tables that the query's own FROM names. */
extern List *repl_definition_tables(const Query *query);
/* Prints the query, with EVENTS_NAME in place of that entry of its range table. */
extern char *repl_definition_over_events(Query *query, int stream_index);
extern RangeTblEntry *repl_named_entry(const char *name, const char *alias, List *columns);

/* Acts as the output's owner, until repl_role_leave(). */
extern RoleScope repl_output_enter(const StreamItem *output);
/* Between those two, like the next. */
extern Recipe *repl_recipe_make(StreamItem *output, Oid stream);
/* Locks the output's state or results, which must not be in other hands, for writing. */
extern void repl_output_lock_table(const StreamItem *output, Oid table);

/* The earliest event time that is not late for the output, when its stream's clock is "clock". */
extern TimestampTz repl_output_cutoff(const StreamItem *output, TimestampTz clock);
/* Leaves the infinities as they are. */
extern TimestampTz repl_time_shift(TimestampTz time, int64 microseconds);

/* Pieces of SQL.  A list has a comma before each member, since it may be empty. */

extern char *repl_sql_numbered(const char *stem, int count);
extern char *repl_sql_duration(int64 microseconds);
extern char *repl_sql_time(EventTime like, TimestampTz time);
/* Like the next, it takes lists of keys. */
extern char *repl_sql_hash(const char *keys);
extern char *repl_sql_same_keys(const char *keys, const char *others);
/* For FROM: the settled rows "s" that have the keys of "outer", each with its ctid as "id". */
extern char *repl_sql_lookup(const Recipe *recipe, const char *outer, const char *condition);

/* breakdown.c */

extern void repl_window_break_down(Recipe *recipe, Query *query);

/* window.c */

/* The end of the last tumbling or hopping window that ends by "time". */
extern TimestampTz repl_window_last_end(const StreamItem *window, TimestampTz time);

/* round.c: the statements of a round all see the same commits, and each other's changes. */

/* "recipe" is NULL for work on the stream's own table. */
extern Round *repl_round_begin(Recipe *recipe, TimestampTz horizon);
extern void repl_round_end(Round *round);
/* Returns the number of rows. */
extern uint64 repl_round_run(const char *sql);
/* Keeps a query's rows under a name that later statements can read.  Returns their number. */
extern uint64 repl_round_keep(Round *round, const char *name, const char *sql);
/* The first column of a query's rows is left in SPI_tuptable. */
extern uint64 repl_round_read(const char *sql);
/* The value of a query for one time, or DT_NOEND for a null. */
extern TimestampTz repl_round_time(const char *sql);

/* results.c */

#define SCOPE_NAME "replication_scope"

/*
 * Makes the results equal "query" within the scope: the rows kept as SCOPE_NAME, of which each has
 * the keys, and the range of times from "since" to "until".
 */
extern void repl_results_write(Round *round, const char *query);
/* The list of the results' key columns, each after "prefix". */
extern char *repl_results_keys(const Recipe *recipe, const char *prefix);

/* sift.c */

#define FAILED_NAME "replication_failed"

/*
 * Like repl_results_write(), but leaves out the rows of the scope that raise an error.  If there
 * are any, sets round->error and keeps them as FAILED_NAME.
 */
extern void repl_results_sift(Round *round, const char *query);

/* flows.c */

/* Is a flow yet to bring events that may be older than those the stream has had? */
extern bool repl_stream_awaits_flow(Oid stream);

/* intake.c */

/* Has a statement of any other transaction brought events, that may be yet to commit? */
extern bool repl_stream_has_writers(Oid stream);
extern void repl_intake_init(void);

/* upkeep.c */

/* Waits for the stream's round to end, and keeps others from starting. */
extern void repl_stream_lock(Oid stream);
/* Under that lock: runs an output's round, or if "item" is "stream", deletes its old events. */
extern void repl_item_work(const StreamItem *stream, StreamItem *item);

#endif /* REPL_RECIPE_H */
