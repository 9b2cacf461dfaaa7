/*
 * run.h
 *	  A flow worker's state, from one reading of the catalog to the next.
 *
 * A run holds nothing that the catalog and the source could not give again, so on an error, a
 * changed definition or a restart it is simply thrown away.
 */
#ifndef REPL_RUN_H
#define REPL_RUN_H

#include "flow/route.h"
#include "worker/process.h"

/* A position, barrier or the like, which is replaced all the time. */
typedef StringInfoData Mark;

typedef struct Run
{
	MemoryContext context;
	uint32 revision; /* the slot's, when the flow was read */
	uint32 requests; /* the slot's, when they were last looked at */
	Flow *flow;
	List *schemas;
	List *tables;
	List *routes;
	List *feeds; /* that last replaced those of the stream */
	Source *source;
	uint64 access_mark; /* when it was connected */
	bool streams;
	bool polls;
	bool is_stale; /* start over */
	TimestampTz began;

	Mark position;	   /* all before it is applied or queued */
	bool has_news;	   /* worth saving at once */
	bool is_unsaved;   /* that is not yet durable and acknowledged */
	bool has_written;  /* since then */
	Counts throughput; /* likewise */
	TimestampTz saved;

	bool may_have_cargo; /* in the outbox */
	bool holds_cargo;	 /* it had when we last looked, and that was not yet due */
	TimestampTz next_look;
	TimestampTz confirmed; /* when remote tables were last asked for their positions */
	uint64 confirmed_ticket;
	Bitmapset *unbound; /* ids of remote tables that were seen to have no foreign keys */

	bool needs_review;
	Mark review_barrier; /* empty unless a review waits for the stream */
	TimestampTz review_began;
	Bitmapset *unreviewed; /* ids of the tables that have become pending since */
	uint64 granted_ticket; /* whose requests the open transaction takes up */
	uint64 review_ticket;
	uint64 reviewed_ticket;
	bool was_reviewed;

	uint64 swept_ticket;
	TimestampTz sweep_began; /* 0 once its tables have settled */
	TimestampTz next_sweep;

	TimestampTz next_poll;
	uint64 polled_ticket;
	TimestampTz awaited_since; /* its caller waits for all that the source had then */

	TimestampTz probed;
	Mark probe_mark; /* empty once it is reached */
	TimestampTz probe_marked;
	Mark activity;
	TimestampTz next_survey; /* unless a review needs one */
	uint64 invalidations;	 /* of this database's catalog, when the targets were last checked */
} Run;

/* run.c */

/* Runs the flow until it must start over, give way or rest.  Returns when it is due again. */
extern TimestampTz repl_run(Run *run);

/* review.c */

/* Inside a transaction.  The review is under way while run->review_barrier is set. */
extern void repl_review_begin(Run *run);
/* Inside a transaction, once the barrier is reached.  Returns whether there is a job to start. */
extern bool repl_review_end(Run *run);
/* Inside a transaction: has the next review read the completed tables again. */
extern void repl_review_loaded_tables(Run *run);
/* Once the requests that a review took up are committed, and unless more have come since. */
extern void repl_review_clear_requests(Run *run);

/* Has a review found its table dropped, which the next is to follow? */
extern bool repl_review_doubts_existence(const Route *route);
/* Once a review is committed and has left the run stale; and when the next run has its routes. */
extern void repl_review_hand_over(const Run *run);
extern void repl_review_take_over(Run *run);

/* goal.c */

/* Once a review is committed.  An earlier goal stays until it is reached. */
extern void repl_goal_set(const Run *run);
/* For a table that a job has given back. */
extern void repl_goal_note_sync(const FlowTable *table, bool was_loaded);
/* For a table that may no longer show any state of the source. */
extern void repl_goal_owe(const FlowTable *table);
/* Returns the ticket that is done although the flow has not settled, or 0. */
extern uint64 repl_goal_pursue(Run *run);
/* For when tables may have lost what they had. */
extern void repl_goal_forget(void);

/* align.c */

/* Are the tables that verify wants in step with the stream? */
extern bool repl_can_align(const Run *run);
/* Brings the tables to one source snapshot, and stands still until verify has its own of them. */
extern void repl_align(Run *run);
/* Withdraws the offer of an alignment that verify has not taken up. */
extern void repl_end_alignment(void);

/* doze.c: both return when the flow is due again */

/* For a flow that has caught up, and saved its position. */
extern TimestampTz repl_doze_begin(const Run *run);
/* For a flow that is connected.  Returns 0 if it does not doze, or has something to do. */
extern TimestampTz repl_doze_on(const Run *run);

/* poll.c */

/* Outside a transaction: polls the tables that a caller waits for, or all if it is time. */
extern void repl_poll(Run *run);

/* prepare.c */

/* Changes with all that the connections to source and target are made from. */
extern uint64 repl_run_access_mark(const Run *run);
/* Connects, and makes sure that the source is the one we knew. */
extern void repl_run_connect(Run *run, bool will_run);
extern void repl_run_expect_stream(Run *run);
/* Builds the routes, creating and altering targets as needed. */
extern void repl_run_plan(Run *run);
extern void repl_run_open_stream(Run *run);
/* Events have waited on the source, where no mark has counted them.  They come in no order. */
extern void repl_run_expect_events(Run *run);
/* Inside a transaction: starts over if someone has altered or dropped a target. */
extern void repl_run_check_targets(Run *run);

/* capture.c */

/* Installs the flow's capture if it has none, or removes it if it needs none. */
extern void repl_capture_ensure(Run *run);
extern void repl_capture_remove(Run *run);
/* Sets the slot's "holding". */
extern void repl_capture_publish(const Run *run);
/* Inside a transaction: has the next job release what no table needs any more. */
extern void repl_capture_plan_release(Run *run);
/* Inside a transaction: forgets the position, so that every table must be reconciled. */
extern void repl_capture_lose(Run *run, const char *why);
/* Inside a transaction.  Publishes the backlog; true if it is more than the flow may keep. */
extern bool repl_capture_exceeds_limit(Run *run, SourceProbe probe);
/* Looks at the backlog without a stream, and removes capture if it is too much. */
extern void repl_capture_enforce_limit(Run *run);
/* For a flow that does not run, and so does not follow DDL. */
extern void repl_capture_tend(Run *run);

/* phase.c: all inside a transaction */

typedef enum Resync
{
	RESYNC_REPAIR, /* the target is in doubt, but the stream is whole */
	RESYNC_LAYOUT, /* DDL, or a new projection or filter */
	RESYNC_UNSEEN, /* capture could not report a change in full, but the others hold */
	RESYNC_GAP	   /* changes were lost */
} Resync;

/* Makes the table pending.  "why" is for the events, and optional. */
extern void repl_phase_resync(Run *run, FlowTable *table, Resync cause, const char *why);
/* The same for a table that has only fallen behind, unless it has part of a transaction. */
extern void repl_phase_leave_behind(Run *run, FlowTable *table, Resync cause, const char *why,
									bool is_torn);
/* For a table that has become pending. */
extern void repl_phase_await_review(Run *run, const FlowTable *table);
extern void repl_phase_set(FlowTable *table, Phase phase);
/* Ends the sync job if it has the table, which may then be changed. */
extern void repl_phase_reclaim(Run *run, FlowTable *table);
/* Reads what the sync job has done. */
extern void repl_phase_refresh(Run *run);
/* Lets the tables that can do so catch up from their queues. */
extern void repl_phase_join(Run *run);
/* Outside a transaction: applies what a snapshot contains of the queues of foreign targets. */
extern void repl_phase_align_foreign(Run *run, const char *snapshot);
extern void repl_phase_repair_unsettled(Run *run, FlowTable *table, const char *key);
/* Outside a transaction: resyncs the tables that the source calls stale.  False if none is. */
extern bool repl_phase_resync_stale(Run *run);
extern bool repl_phase_is_settled(const FlowTable *table);
/* Is it settled, or will it be with the next repl_phase_join()? */
extern bool repl_phase_follows_stream(const FlowTable *table);
extern bool repl_phase_all_settled(const Run *run);
/*
 * Returns the time that the stream has reached, or 0 if a table that was loaded stands behind it.
 */
extern TimestampTz repl_phase_freshness(const Run *run, TimestampTz streamed);

/* follow.c: all inside a transaction */

/* Fits a table to its new description, and replaces its route, if it has one yet. */
extern void repl_follow_table(Run *run, FlowTable *table, Route *old, SourceTable *now);
extern void repl_follow_creation(Run *run, TableName name);
extern void repl_follow_rename(Run *run, Route *route, TableName name);
extern void repl_follow_recreation(Run *run, Route *route);
/* "what" has happened to it, as in "dropped". */
extern void repl_follow_drop(Run *run, Route *route, const char *what);
/* Hands the stream the feeds of the present routes. */
extern void repl_follow_feeds(Run *run);

/* survey.c: both inside a transaction */

/* Compares the source's catalog with ours.  Returns whether they differ; with "act", mends ours. */
extern bool repl_survey_source(Run *run, bool act);
/* The same for one table, whose stream may not have reached the DDL of the others. */
extern bool repl_survey_route(Run *run, Route *route, bool act);

/* exclusions.c: all inside a transaction */

/* Excludes the new names of the columns that the table withheld. */
extern void repl_exclude_renamed_columns(Run *run, FlowTable *table, const SourceTable *before,
										 const SourceTable *now);
/* Is the table in one of the flow's schemas, and left out neither by its name nor by a former? */
extern bool repl_schemas_take(const Run *run, const Sighting *sighting);
/* Returns whether an excluded table may be among the new ones; with "act", excludes those. */
extern bool repl_exclude_possible_renames(Run *run, List *schemas, List *sightings, bool act);
/* Excludes a new table that would show what one of "routes" hides.  True then, or if it is gone. */
extern bool repl_exclude_lookalike(Run *run, List *routes, Sighting *sighting);
/* Returns whether these Sightings are news about excluded tables; with "act", records that. */
extern bool repl_exclusions_track(Run *run, List *sightings, bool act);

/* triage.c */

/* What is known of one table within a window.  It starts as zero. */
typedef struct Triage
{
	uint64 surveyed; /* the source transaction for which DDL was last ruled out */
	bool knows_rejects;
	bool has_rejects;
} Triage;

typedef enum Outcome
{
	OUTCOME_CHANGE,
	OUTCOME_NOTHING,   /* it is filtered out, or in quarantine */
	OUTCOME_RECONCILE, /* the target may hold a version of the row that no old image leads to */
	OUTCOME_BOTH	   /* that, and a change */
} Outcome;

/* Like repl_route_convert(), for a flow that puts bad rows into quarantine. */
extern Outcome repl_triage(Run *run, Triage *triage, const SourceEvent *event, Change *change);

/* recovery.c */

/* With a run that is only read: mends what the error may be due to, and says if there was any. */
extern bool repl_recover(Run *run, const Fault *fault);

/* window.c */

/*
 * Applies what has arrived, in one transaction.  With "snapshot" it goes on until "barrier", and
 * holds back what the snapshot does not contain.  Returns true if the source should hear of it
 * soon.
 */
extern bool repl_window(Run *run, const char *snapshot, const char *barrier);

/* shipping.c: both outside a transaction */

/* Ships what is due in the outbox, or with "all" everything. */
extern void repl_ship(Run *run, bool all);
/* Tries once for the tables that have left the flow or its target, or with "all" for each. */
extern void repl_ship_leftovers(Run *run, bool all);

/* job.c */

/* Outside a transaction: syncs the tables that are marked for it. */
extern void repl_job_start(Run *run);
/* Outside a transaction: reads the stream past the job's snapshot, if the job waits for that. */
extern void repl_job_fill_queues(Run *run);
extern bool repl_job_is_running(void);
/* Inside a transaction: takes in the job's progress, and raises its error. */
extern void repl_job_poll(Run *run);
extern bool repl_job_has_news(void);
/* Inside a transaction: ends the job for the sake of one table, and takes all of them back. */
extern void repl_job_cut(Run *run, const FlowTable *culprit);
/* Is the table to have the next job without those that keep cutting jobs short? */
extern bool repl_job_favours(const FlowTable *table);
/* Asks the job to end, and returns whether a process of it is left; or waits until none is. */
extern bool repl_job_cancel(void);
extern void repl_job_stop(void);

/* flow.c */

/* When a flow that does not run is due again; "next_run" may be 0. */
extern TimestampTz repl_rest_until(const Flow *flow, TimestampTz next_run);

/* fault.c */

/* Raises the error of another process, as if it were ours. */
extern _Noreturn void repl_fault_raise(const Fault *fault);
/* For each error that is caught: one that was raised that way gets its table back. */
extern Fault repl_fault_caught(Fault fault);
/* Outside a transaction: logs, stores and announces it.  Returns whether the flow will retry. */
extern bool repl_fault_record(Flow *flow, const Fault *fault);

#endif /* REPL_RUN_H */
