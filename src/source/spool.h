/*
 * spool.h
 *	  Holds a transaction's messages until its outcome is known, in a temporary file if need be.
 */
#ifndef REPL_SPOOL_H
#define REPL_SPOOL_H

#include "source/wire.h"

typedef struct Spool Spool;

/*
 * Lives in the current memory context, through any number of local transactions.  The flag must
 * last as long, and may be set meanwhile.
 */
extern Spool *repl_spool_create(const bool *hides_values);
extern void repl_spool_add(Spool *spool, uint32 label, Wire body);
extern uint64 repl_spool_size(const Spool *spool);
/* Goes back to an earlier size. */
extern void repl_spool_truncate(Spool *spool, uint64 size);
/* Frees its memory. */
extern void repl_spool_spill(Spool *spool);
/* The message at *cursor, which starts at 0; it lives until the next call.  False at the end. */
extern bool repl_spool_next(Spool *spool, uint64 *cursor, uint32 *label, Wire *body);

#endif /* REPL_SPOOL_H */
