/*
 * derivation.h
 *	  What the files that keep derived tables share.
 *
 *	  capture, backlog		gather a transaction's changes to the inputs
 *	  readers, commit		decide when those are applied
 *	  settle, suspension	under which lock and as whom, if at all
 *	  delta, groups			compute what they change, as SQL over tree.h
 *	  pass, apply			run that SQL, and write the result
 *	  create, ddl, objects	make derived tables, and keep them whole
 *
 * Changes wait until their transaction commits, or reads the derived table.  It then locks the
 * table until it ends, and applies them with a snapshot that is newer than the lock.  So each
 * writer sees all who committed before it and none who commits later, whatever its isolation
 * level, and writers wait for each other only while they commit.
 */
#ifndef REPL_DERIVATION_H
#define REPL_DERIVATION_H

#include "storage/lockdefs.h"
#include "utils/tuplestore.h"

#include "catalog/derived.h"
#include "derive/tables/tree.h"

/* A derived table, as this session knows it. */
typedef struct Derivation
{
	DerivedTable table;
	MemoryContext context;
	Tree *tree; /* NULL with a schedule */
	Store *store;
	List *relations; /* of Oid: a change to one of them outdates all this */
	bool is_outdated;
	bool is_in_use;
	List *plans; /* of KeptPlan */
	TimestampTz planned_since;
} Derivation;

/* Rows that SQL can read by name.  The first column is their sign. */
typedef struct Rows
{
	char *name;
	TupleDesc descriptor;
	Tuplestorestate *store;
} Rows;

/* One bringing up to date of one derived table. */
typedef struct Pass
{
	Derivation *derivation;
	Tree *tree;
	List *rows;			 /* of Rows: all that it has made */
	Rows **changes;		 /* per input; NULL if it has none */
	double spent;		 /* in the planner's units */
	double budget;		 /* what recomputing would cost; 0 until that matters */
	bool must_recompute; /* it has given up */
} Pass;

static inline int64
repl_rows_count(const Rows *rows)
{
	return tuplestore_tuple_count(rows->store);
}

/* derivation.c */

extern void repl_derivations_init(void);
/* NULL if it was dropped.  Lasts until the next call, unless it is in use. */
extern Derivation *repl_derivation_get(int id);
/* A copy of the view's query. */
extern Query *repl_view_query(Oid view);
/* The current values, as JSON, of the settings that a query's result may depend on. */
extern char *repl_derivation_settings(void);
/* Becomes the owner of the table, with its settings. */
extern RoleScope repl_derivation_enter(const Derivation *derivation);
/* Why the role may not be shown the changes to the query's inputs; NULL if it may. */
extern char *repl_tree_denial(const Tree *tree, Oid role);

/* backlog.c */

/* The changes of this transaction to one input of one derived table. */
typedef struct Backlog Backlog;

extern void repl_backlogs_init(void);
extern Backlog *repl_backlog_open(const Derivation *derivation, int input);
/* A sign, and then the input's attributes. */
extern TupleDesc repl_backlog_descriptor(const Backlog *backlog);
/* Rows have that descriptor, but for the sign's value; either may be NULL. */
extern void repl_backlog_add(Backlog *backlog, Row *old, Row *new);
/* Notes that the inputs have changed in ways that no rows show. */
extern void repl_backlog_upset(int id);
/* The lowest id of a derived table that has a backlog, or 0. */
extern int repl_backlog_first(void);
/* No change that is due for the table was made before this command; InvalidCommandId if none is. */
extern CommandId repl_backlog_since(int id);
/* Empties the table's backlogs into pass->changes, or sets pass->must_recompute. */
extern void repl_backlog_take(Pass *pass);
/* Just empties them. */
extern void repl_backlog_discard(int id);

/* capture.c */

extern void repl_capture_init(void);
extern void repl_capture_install(int id, const Tree *tree);
extern void repl_guard_install(int id, Oid relation);
/* The id of the derived table that this is, going by its guard; else 0. */
extern int repl_guarded_id(Oid relation);
/* The ids (int) of the derived tables that follow the rows of this table or partition. */
extern List *repl_capture_followers(Oid relation);
/* The id of the derived table that a trigger of this name is for; else 0. */
extern int repl_trigger_id(const char *name);
/* Enables again those of our triggers on the table that have been disabled. */
extern void repl_triggers_restore(Oid relation);

/* settle.c */

extern void repl_settle_init(void);
/*
 * Applies the backlogs of a derived table and of those it reads, if the command "reader" sees a
 * change in them.  Returns the first command that sees the effect of all that "reader" sees.
 */
extern CommandId repl_settle_to_read(int id, CommandId reader);
/* The command that a change counts as made by: for one to a derived table, that of its cause. */
extern CommandId repl_settle_current_command(void);
extern bool repl_settle_is_running(void);
extern void repl_settle_all(void);
/* Recomputes the table, which also ends a suspension. */
extern void repl_settle_anew(int id);
/* True once this transaction has changed an input, except while it writes a derived table. */
extern bool repl_settle_concerns_readers(void);
/* Keeps all others from writing the table, until the transaction ends. */
extern void repl_derived_lock(Oid relation);

/* readers.c */

extern void repl_readers_init(void);
/* Readies a table that the command is about to read.  Returns the command to read it as. */
extern CommandId repl_reader_prepare(Oid relation, CommandId reader);
extern void repl_reader_push_snapshot(CommandId command);

/* commit.c */

extern void repl_commit_init(void);
/* Has this transaction settle all when it commits. */
extern void repl_commit_remind(void);
/* Undoes that, so that CLOSE is not taken for a commit.  False if there was nothing to undo. */
extern bool repl_commit_withdraw(void);
/* For a transaction that is about to end: what runs as a table's owner cannot defer a trigger. */
extern void repl_constraints_stop_deferring(void);

/* suspension.c */

extern void repl_suspension_init(void);
/* Reports why at "level", and unless that is ERROR makes the table unreadable. */
extern void repl_suspend(const Derivation *derivation, const char *denial, int level);
/* Tells all sessions that a suspension has begun or ended. */
extern void repl_suspension_announce(void);
/* Also if it is derived from a table that is. */
extern void repl_refuse_if_suspended(int id, Oid relation);

/* pass.c.  All between repl_pass_begin() and repl_pass_end(), with an active snapshot. */

typedef enum StepKind
{
	STEP_DELTA,	 /* reads inputs, unless recomputing would be cheaper */
	STEP_QUERY,	 /* reads inputs, whatever it costs */
	STEP_LOOKUP, /* finds each of its rows in a store */
} StepKind;

extern Pass *repl_pass_begin(Derivation *derivation);
extern void repl_pass_end(Pass *pass);
/* One name must always stand for the same columns. */
extern Rows *repl_pass_add_rows(Pass *pass, char *name, TupleDesc descriptor);
/* NULL if the pass has given up. */
extern Rows *repl_pass_select(Pass *pass, StepKind kind, char *name, const char *sql);
/* Returns the number of rows written. */
extern int64 repl_pass_write(Pass *pass, const char *sql);
/* The columns of a query's result. */
extern TupleDesc repl_tree_describe(Tree *tree, const char *sql);
extern void repl_plans_forget(Derivation *derivation);

/* delta.c */

/* SQL for the operator's rows as they are now. */
extern char *repl_current_sql(Tree *tree, const Operator *op);
/* SQL for what the pass's changes do to them, or NULL for nothing.  Updates the groups beneath. */
extern char *repl_delta_sql(Pass *pass, const Operator *op);
/* SQL for all the rows that the derived table is to hold. */
extern char *repl_result_sql(const Derivation *derivation);

/* groups.c */

/* SQL for the state of all groups, computed from the rows beneath. */
extern char *repl_group_state_sql(Tree *tree, const Operator *group);
/* SQL for the operator's rows, from the signed states in "source". */
extern char *repl_group_result_sql(const Operator *group, const char *source);
/* Brings the state up to date with the signed rows of "delta", and returns how it changed. */
extern Rows *repl_group_follow(Pass *pass, const Operator *group, const char *delta);
/* The positions of the keys among the state's columns. */
extern List *repl_group_key_positions(const Operator *group);

/* apply.c */

/* Gives up if the store lacks a row that is to go. */
extern void repl_apply_changes(Pass *pass, const Store *store, Rows *changes);
/* Makes the store hold just the rows of the query. */
extern void repl_apply_whole(Pass *pass, const Store *store, const char *sql);
/* The table that we are writing, or InvalidOid. */
extern Oid repl_store_being_written;

/* ddl.c */

extern void repl_derived_ddl_init(void);

/* objects.c */

extern void repl_derived_objects_init(void);
/* "action" completes "cannot ..."; the next two add the relation's name to it. */
extern void repl_refuse_if_read(Oid relation, AttrNumber column, bool only_incremental,
								const char *action);
extern void repl_refuse_if_followed(Oid relation, const char *action);
extern void repl_refuse_if_derived(Oid relation, const char *action);
extern void repl_lock_together(const List *relations, LOCKMODE mode);
/* Has the derived tables with these ids (int) recomputed. */
extern void repl_upset_all(const List *ids);
/* Removes from the catalog those that have just been dropped, and their indexes from the inputs. */
extern void repl_derived_forget_dropped(void);
/* Has those recomputed that call a function which the statement in hand has changed. */
extern void repl_derived_follow_function(void);
/* Mends the hashes and results, those of streams too, that depend on the relation's row type. */
extern void repl_derived_follow_row_type(Oid relation);
/* Makes it a plain table, and its parts objects of their own.  Its triggers then refuse writes. */
extern void repl_derived_dissolve(const DerivedTable *table);
/* Ties views, states, indexes and triggers to a derived table, as no restore does; 0 for each. */
extern void repl_derived_tie_parts(int id);

#endif /* REPL_DERIVATION_H */
