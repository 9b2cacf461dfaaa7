/*
 * way_back.h
 *	  The flow that leads from a migration's targets back to its source.
 */
#ifndef REPL_WAY_BACK_H
#define REPL_WAY_BACK_H

#include "flow/route.h"

/*
 * Returns the definitions of its tables, or raises an error if the routes cannot be reversed.
 * Is called as the flow's owner.
 */
extern List *repl_way_back_plan(const Flow *flow, List *routes);
/* Stops the flow, and defines, checks and starts the other, all from commit onward. */
extern Flow *repl_way_back_start(const Flow *flow, List *tables);
/* Returns once it captures every write.  Commits, so only a procedure may call it. */
extern void repl_way_back_await(const Flow *back, TimestampTz deadline);

/* A Finding for each route whose rows a running flow would bring back to where they came from. */
extern List *repl_echo_findings(const Flow *flow, List *routes);

#endif /* REPL_WAY_BACK_H */
