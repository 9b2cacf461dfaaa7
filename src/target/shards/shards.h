/*
 * shards.h
 *	  Targets that are foreign tables, or are partitioned over some.
 *
 * Their servers commit just before we do, so a crash in between has the same changes written again.
 * Whole rows are therefore written by key, and a window's changes go through the table's queue: a
 * longer run might net to nothing for a row that the first attempt has changed.
 */
#ifndef REPL_SHARDS_H
#define REPL_SHARDS_H

#include "support/watchdog.h"
#include "target/sink.h"

/* The OIDs of its foreign tables, and whether it has any.  No lock is taken; it may be invalid. */
extern List *repl_foreign_parts(Oid relation);
extern bool repl_foreign_has_part(Oid relation);
/* For a select list: is the row outside its partition's bounds?  NULL if none can be. */
extern char *repl_foreign_misplacement(const Target *target);
/* Per column of the layout: does it help to choose a row's partition? */
extern bool *repl_foreign_partition_columns(const Target *target);
/* We do not alter such a table, so its user has added these columns, and they are empty. */
extern bool repl_foreign_has_new_columns(const Target *target, const Layout *before);
/* Raises an error if the "stored" columns would merge keys that the layout's tell apart. */
extern void repl_foreign_check_key(const Target *target, const LayoutColumn *stored);
/* Reads a row of each foreign part, by which its server fixes what this transaction sees. */
extern void repl_foreign_take_snapshots(const Target *target);

/* These stand around whatever may wait for another server. */
static inline void
repl_foreign_watch(const Target *target)
{
	if (target->is_foreign)
		repl_watchdog_begin((Watchdog){"a server of table", target->name, repl_target_timeout,
									   "replication.target_timeout"});
}

static inline void
repl_foreign_unwatch(const Target *target)
{
	if (target->is_foreign)
		repl_watchdog_end();
}

#endif /* REPL_SHARDS_H */
