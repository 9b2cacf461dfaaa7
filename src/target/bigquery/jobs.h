/*
 * jobs.h
 *	  Jobs that take effect once, however often they are started.
 *
 * BigQuery runs a job wholly or not at all, and refuses a second one with the same ID.  Ours is
 * made of the flow's key, the table, a parcel's number and a count of attempts.  The count rises
 * only once the last attempt is known to have failed, so at most one attempt succeeds.
 */
#ifndef REPL_BIGQUERY_JOBS_H
#define REPL_BIGQUERY_JOBS_H

#include "target/bigquery/tables.h"

typedef struct Job Job;

/* What the IDs of a table's jobs start with.  It is also fit to be the key of a label. */
extern char *repl_bq_job_family(const Sink *sink, const SinkTable *table);

/* A job lives in the current memory context, with its temporary file.  Only parts have pieces. */
extern Job *repl_bq_load_job(const BqTable *table, const char *family, const Parcel *parcel,
							 int piece);
/* Moves lines to the end of what it is to load, and returns the size of that. */
extern int64 repl_bq_job_add(Job *job, StringInfo lines);
extern void repl_bq_job_start(Job *job);
/* Returns when it has succeeded. */
extern void repl_bq_job_finish(Job *job);

/* Runs a statement that is harmless to repeat. */
extern void repl_bq_run(const BqTable *table, const char *family, const char *action,
						const char *sql);
/* Returns when no job of the family is under way, such as one of a process that has died. */
extern void repl_bq_await_family(const BqTable *table, const char *family);

#endif /* REPL_BIGQUERY_JOBS_H */
