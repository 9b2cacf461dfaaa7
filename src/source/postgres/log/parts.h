/*
 * parts.h
 *	  Holds the large transactions that the source sends in parts, until they commit.
 */
#ifndef REPL_PG_PARTS_H
#define REPL_PG_PARTS_H

#include "source/postgres/log/log.h"

typedef struct Parts Parts;

typedef enum PartsOutcome
{
	PARTS_TAKEN,
	PARTS_COMMITTED, /* the message is now its BEGIN, and repl_parts_replay() has the rest */
	PARTS_REFUSED	 /* the source must start over, and send each transaction whole */
} PartsOutcome;

/* Lives in the current memory context. */
extern Parts *repl_parts_create(PgSource *source, const Router *router);
/* For a message of PGOUTPUT_PART_START or a later kind. */
extern PartsOutcome repl_parts_take(Parts *parts, PgoutputMessage *message);
/* Gives the next message of the transaction that has committed.  False if that is the COMMIT. */
extern bool repl_parts_replay(Parts *parts, PgoutputMessage *message);
/* For when the rest will come from another process, which starts each transaction anew. */
extern void repl_parts_forget(Parts *parts);

#endif /* REPL_PG_PARTS_H */
