/*
 * watch.h
 *	  Offers the old and new rows of a flow's writer to whatever is derived from the table.
 *
 * Whoever derives from a table hears of local statements through a trigger with a C function.
 * That trigger is also its subscription here: the writer does not fire it, but opens a watcher for
 * it and calls that directly.  A table without such a trigger costs the writer nothing.
 */
#ifndef REPL_WATCH_H
#define REPL_WATCH_H

#include "executor/tuptable.h"
#include "fmgr.h"
#include "utils/rel.h"

typedef struct Watcher Watcher;

/* The first member of the watcher's own state. */
struct Watcher
{
	/*
	 * A row was inserted (no "old"), deleted (no "new") or updated; a change of key comes as a
	 * delete and a later insert.  Slots have the leaf's columns, may hold toasted values, and last
	 * only for the call, as does the current memory context.  It must not run SQL, since the table
	 * and its indexes are half written.
	 */
	void (*see)(Watcher *watcher, TupleTableSlot *old, TupleTableSlot *new);
	/* Optional.  The writer has written all its rows, and SQL may run.  Not called on abort. */
	void (*end)(Watcher *watcher);
};

/*
 * Allocates in the current memory context, which lasts until after end(); or returns NULL to see
 * nothing.  The trigger is the leaf's own, or a statement trigger of the partitioned target.
 */
typedef Watcher *(*WatcherOpener)(Relation leaf, const Trigger *trigger);

/* To be called while the library loads. */
extern void repl_watch_register(PGFunction trigger_function, WatcherOpener open);

/* Is the trigger a subscription, which the writer must not fire? */
extern bool repl_watch_replaces(const Trigger *trigger);
/* The Watchers of a leaf that is written through "root", which may be the leaf itself. */
extern List *repl_watchers_open(Relation leaf, Relation root);
extern void repl_watchers_end(List *watchers);

static inline void
repl_watchers_see(List *watchers, TupleTableSlot *old, TupleTableSlot *new)
{
	for (int i = 0; i < list_length(watchers); i++)
	{
		Watcher *watcher = list_nth(watchers, i);

		watcher->see(watcher, old, new);
	}
}

#endif /* REPL_WATCH_H */
