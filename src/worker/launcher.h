/*
 * launcher.h
 *	  The one process that starts flow workers.
 */
#ifndef REPL_LAUNCHER_H
#define REPL_LAUNCHER_H

#include "worker/process.h"

extern void repl_launcher_register(void);
/* Whether the database and role still exist.  Lets go of the shared lock while it looks. */
extern bool repl_launcher_can_connect(Assignment assignment);

#endif /* REPL_LAUNCHER_H */
