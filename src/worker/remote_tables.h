/*
 * remote_tables.h
 *	  What shipping adds for a target that holds tables, and not records.
 */
#ifndef REPL_REMOTE_TABLES_H
#define REPL_REMOTE_TABLES_H

#include "worker/run.h"

/* These are called outside a transaction. */

/* Raises ERRCODE_REPL_GAP if the target has lost what it was sent.  Does not ask every time. */
extern void repl_remote_tables_confirm(Run *run, bool for_ticket);
/* Before each shipment.  False while the tables' changes would not add up to a valid state. */
extern bool repl_remote_tables_may_ship(Run *run);
/* For a flow that is being dropped.  A target that is out of order only gets an event. */
extern void repl_remote_tables_forget(Run *run);

#endif /* REPL_REMOTE_TABLES_H */
