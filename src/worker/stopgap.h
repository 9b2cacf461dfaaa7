/*
 * stopgap.h
 *	  Reads a column as text while a backlog has values that its new type refuses.
 */
#ifndef REPL_STOPGAP_H
#define REPL_STOPGAP_H

#include "worker/run.h"

/*
 * All inside a transaction.  "column" is the one that a change could not be decoded for, or NULL.
 */

/* Might the table's next changes be older than DDL that has been followed? */
extern bool repl_stopgap_may_be_due(const Run *run, const FlowTable *table);
/* The same, and would text make a difference to the column? */
extern bool repl_stopgap_may_help(const Run *run, const Route *route, const char *column);
/* With "if_retyped", only for a type that is yet to be followed.  Returns whether it has begun. */
extern bool repl_stopgap_begin(Run *run, Route *route, const char *column, bool if_retyped);
/* "now", with the stopgaps of "before". */
extern SourceTable *repl_stopgap_carry_over(const SourceTable *before, SourceTable *now);
/* Has the next survey give the columns their true types. */
extern void repl_stopgaps_end(Run *run);

#endif /* REPL_STOPGAP_H */
