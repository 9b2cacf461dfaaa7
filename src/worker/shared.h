/*
 * shared.h
 *	  What a flow's processes and users' sessions tell each other through shared memory.
 *
 * Nothing here must survive a restart.  A slot's members change under repl_shared_lock(); single
 * words may be read without it.
 */
#ifndef REPL_SHARED_H
#define REPL_SHARED_H

#include "storage/condition_variable.h"
#include "storage/latch.h"
#include "storage/lwlock.h"

#include "catalog/records.h"

/* How often a flow looks at the source's catalog and backlog. */
#define PROBE_INTERVAL_MS 2000

#define MAX_CHORES 4096

/* For FlowSlot.repair, beside a table's id. */
#define REPAIR_NOTHING 0
#define REPAIR_ALL (-1)
#define REPAIR_REJECTS (-2)

/* verify asks the flow to bring its tables to one source snapshot, and to stand still there. */
typedef enum Alignment
{
	ALIGNMENT_NONE,
	ALIGNMENT_ASKED,
	ALIGNMENT_WAITING, /* for verify to take a snapshot that the source cannot share */
	ALIGNMENT_OFFERED, /* which it has */
	ALIGNMENT_READY
} Alignment;

/* Does a flow keep objects on its source?  For DROP DATABASE, which cannot read its catalog. */
typedef enum Holding
{
	HOLDING_UNSETTLED, /* its worker has yet to look, or to remove them */
	HOLDING_NOTHING,
	HOLDING_CAPTURE
} Holding;

/* An error in a form that outlives its process. */
typedef struct Fault
{
	int sqlerrcode; /* 0 for none */
	int table;
	char column[NAMEDATALEN]; /* that could not be decoded, or empty */
	TimestampTz earliest_retry;
	char text[2048];
	char remedy[512];
} Fault;

/* What a flow knew when it gave way with nothing to do. */
typedef struct Doze
{
	int milliseconds; /* until its next look at the source; 0 if it does not doze */
	uint32 requests;
	uint64 activity; /* a hash of the source's */
} Doze;

typedef struct FlowSlot
{
	Oid database; /* InvalidOid if the slot is free */
	int flow;
	Oid owner;

	/* The flow worker */
	int pid;
	Latch *latch;
	TimestampTz started;
	TimestampTz due;	/* when one is to be started, or DT_NOEND */
	TimestampTz patrol; /* when a flow that does not run looks at its backlog, or 0 */
	int failures;
	bool yield;			  /* another flow needs its place */
	volatile int evictor; /* the process whose transaction keeps workers away, or 0 */
	Doze doze;
	Holding holding;

	/* Requests */
	volatile uint32 revision; /* moves when a change to the definition commits */
	volatile uint32 requests; /* moves with each of these */
	uint64 ticket_asked;	  /* a sync, and what follows */
	uint64 ticket_done;
	bool refresh; /* read the tables that are only loaded again */
	int repair;
	Alignment alignment;
	int aligned_table; /* the only one that will be compared, or 0 */
	char aligned_snapshot[NAMEDATALEN];

	/* The sync job */
	volatile uint32 job;		  /* moves when a job must end */
	volatile uint32 job_progress; /* moves when it finishes a table */
	int job_pids[MAX_LOAD_WORKERS];
	char job_snapshot[NAMEDATALEN];
	TimestampTz paced_until;
	volatile bool job_awaits_queue; /* until it holds all that the job's snapshot contains */
	bool job_is_done;
	Fault job_fault;

	/* For the views */
	char blocker[256];
	bool needs_herald; /* the blocker came or went, and whoever waits cannot commit to say so */
	bool caught_up;
	TimestampTz last_caught_up;
	TimestampTz fresh_as_of;
	int64 backlog_bytes; /* -1 if unknown */

	ConditionVariable changed;	 /* for users' sessions */
	ConditionVariable task_done; /* for the job's processes */
} FlowSlot;

/* One kind of chore in one database; see chore.h. */
typedef struct ChoreSlot
{
	Oid database; /* InvalidOid if the slot is free */
	int kind;
	TimestampTz due;
	Latch *latch;		/* of its worker */
	bool is_unfinished; /* a worker was started, and has not ended in good order */
} ChoreSlot;

typedef struct SharedState
{
	Latch *launcher;
	bool is_crowded; /* some flow waits for a worker */
	uint64 last_ticket;
	int nchores; /* slots that were ever used */
	ChoreSlot chores[MAX_CHORES];
	int nslots; /* that were ever used */
	FlowSlot slots[FLEXIBLE_ARRAY_MEMBER];
} SharedState;

extern SharedState *repl_shared;

extern void repl_shared_init(void);
/* Raises an error unless the library was preloaded. */
extern void repl_shared_require(void);
extern void repl_shared_lock(void);
extern void repl_shared_unlock(void);

/* Under the lock: makes sure that a worker looks at the slot. */
extern void repl_slot_wake(FlowSlot *slot);
/* Under the lock.  NULL ends the wait. */
extern void repl_slot_set_blocker(FlowSlot *slot, const char *blocker);
/* Takes the lock and returns the flow's slot, or raises an error if none is left. */
extern FlowSlot *repl_slot_lock(const Flow *flow);
/* Tells the worker, on commit, to read the flow again; with "interrupt", whatever it is doing. */
extern void repl_flow_signal_at_commit(const Flow *flow, bool interrupt);
extern bool repl_flow_is_signalled(const Flow *flow);
/* Returns once the locked flow has no process left.  It gets none until the transaction ends. */
extern void repl_flow_evict(const Flow *flow);

/* The slot of the flow that this worker serves. */
extern FlowSlot *repl_my_slot;
/* A SourceConfig's on_wait. */
extern void repl_report_blocker(const char *blocker);
/* For the lag.  The target has all that the source had at "as_of", which may be 0. */
extern void repl_report_caught_up(bool caught_up, TimestampTz as_of);

/* The source column whose type has refused a value that is only copied, or NULL. */
extern const char *repl_undecoded_column(const ErrorData *error);
extern void repl_fault_capture(Fault *fault, const ErrorData *error);

#endif /* REPL_SHARED_H */
