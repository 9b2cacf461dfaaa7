/*
 * watchdog.h
 *	  Puts a time limit on calls into foreign-data wrappers, which have none of their own.
 */
#ifndef REPL_WATCHDOG_H
#define REPL_WATCHDOG_H

typedef struct Watchdog
{
	const char *kind; /* of the peer, like its name */
	const char *name;
	int milliseconds;
	const char *setting; /* that gives those */
} Watchdog;

/* Stands around one call, inside a transaction.  Its error is made a passing one if it may pass. */
extern void repl_watchdog_begin(Watchdog watchdog);
extern void repl_watchdog_end(void);

#endif /* REPL_WATCHDOG_H */
