/*
 * rejects.h
 *	  Clears the rejects that a reconcile makes up for, and leaves those of rows that are gone.
 */
#ifndef REPL_REJECTS_H
#define REPL_REJECTS_H

#include "flow/route.h"

typedef struct RejectSweep RejectSweep;

/* Lives in the current memory context.  "time" is just before the source's snapshot. */
extern RejectSweep *repl_sweep_begin(const Route *route, TimestampTz time);
/* Takes the key of a row that the source has. */
extern void repl_sweep_source_key(RejectSweep *sweep, const char *key);
/* Takes a row of the target, whose removal may have been refused. */
extern void repl_sweep_target_row(RejectSweep *sweep, const Row *row);
/* Comes before the differences are written, which may leave new rejects. */
extern void repl_sweep_flush(RejectSweep *sweep);

#endif /* REPL_REJECTS_H */
