/*
 * chore.h
 *	  Work that falls due in a database from time to time, and holds no worker in between.
 *
 * When a chore is due is kept in shared memory only.  Every chore therefore runs once after a
 * restart, and must be able to tell from its own tables what is left to do.
 */
#ifndef REPL_CHORE_H
#define REPL_CHORE_H

#include "datatype/timestamp.h"

/*
 * Does what is due, and returns when more will be, or DT_NOEND.  It is called in a worker of its
 * own, as a superuser and outside any transaction, and may be called early.  After an error it is
 * called again a few seconds later.
 */
typedef TimestampTz (*ChoreFunction)(void);

/* From _PG_init().  "name" is what the trigger function replication.wake_chore() takes. */
extern void repl_chore_register(const char *name, ChoreFunction function);

/* For the launcher and its scouts. */

extern void repl_chores_wake_all(void);
/* Under the shared lock.  False if there was no worker for one; may shorten "nap". */
extern bool repl_chores_launch(TimestampTz now, long *nap);

#endif /* REPL_CHORE_H */
