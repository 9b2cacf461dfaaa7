/*
 * process.h
 *	  What all of our background workers do alike.
 */
#ifndef REPL_PROCESS_H
#define REPL_PROCESS_H

#include "postmaster/bgworker.h"

#include "worker/shared.h"

/* Where we go through all tables, we commit this often, so as not to run out of locks. */
#define TABLES_PER_TRANSACTION 64

/* What a worker is told when it is started. */
typedef struct Assignment
{
	Oid database;
	Oid role; /* InvalidOid for a superuser */
	int slot;
	int flow;
	uint32 job;
} Assignment;

extern BackgroundWorker repl_process_describe(const char *function, const char *type);
/* NULL if the server has no worker to spare.  The handle is in TopMemoryContext. */
extern BackgroundWorkerHandle *repl_process_start(const char *function, const char *type,
												  Assignment assignment);
extern bool repl_process_has_ended(BackgroundWorkerHandle *handle);

extern void repl_process_connect(Oid database, Oid role);
/* Connects, pins the settings, and sets repl_my_slot. */
extern Assignment repl_process_begin(void);
/* Has the system provide some more of a window's memory ahead of need.  False if that is done. */
extern bool repl_process_grow(void);
/* Gives freed memory back to the system. */
extern void repl_process_shrink(void);
extern void repl_process_report(const Flow *flow, const char *activity);
/* Handles interrupts and configuration reloads, after waiting for the latch if asked to. */
extern void repl_process_nap(long milliseconds);

/* With an active snapshot.  Commits do not wait for the disk unless they are durable. */
extern void repl_transaction_begin(void);
extern void repl_transaction_commit(void);
extern void repl_transaction_commit_durably(void);

/* Runs "work".  If it fails, aborts the transaction, fills in "fault" and returns false. */
extern bool repl_process_try(void (*work)(void *arg), void *arg, Fault *fault);

#endif /* REPL_PROCESS_H */
