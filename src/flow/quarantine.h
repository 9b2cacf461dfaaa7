/*
 * quarantine.h
 *	  Sets bad rows aside, so that the rest can flow.
 */
#ifndef REPL_QUARANTINE_H
#define REPL_QUARANTINE_H

#include "flow/route.h"

typedef struct WritePlan
{
	WriteOptions options;
	bool inserts_are_new; /* their keys need not be looked for */
	bool supersedes;	  /* the changes may be newer than rejects of their keys */
} WritePlan;

/* Adds "part" to "sum", whose first key is kept in "context". */
extern void repl_report_add(WriteReport *sum, WriteReport part, MemoryContext context);

/* Writes all of the batch that can be written, and rejects the rest. */
extern WriteReport repl_quarantine_write(Route *route, const WritePlan *plan, const Batch *batch);

/* Does this change, once it is written, leave nothing to be done for a reject of its key? */
extern bool repl_quarantine_is_superseded_by(const Route *route, const Change *change);
/* Names both keys of a change that moves its row, so that no later change supersedes its reject. */
extern const char *repl_quarantine_key(const char *old_key, const char *new_key);

/* "row" is JSON, and optional. */
extern void repl_quarantine_store(int table, const char *key, const ErrorData *error,
								  const char *row);
/* A RowReader's bad_row, whose argument is the route. */
extern void repl_quarantine_row(void *route, const char *key, ErrorData *error);
/* Appends the keys (char *) whose rejects that change supersedes, if any. */
extern List *repl_quarantine_add_superseded(List *keys, const Route *route, const Change *change);

#endif /* REPL_QUARANTINE_H */
