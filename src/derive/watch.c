/*
 * watch.c
 *	  Finds the triggers that subscribe to a writer's rows, by the address of their function.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_language.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "utils/syscache.h"

#include "derive/watch.h"
#include "support/support.h"

typedef struct WatcherKind
{
	PGFunction trigger_function;
	WatcherOpener open;
} WatcherKind;

static List *kinds;

void
repl_watch_register(PGFunction trigger_function, WatcherOpener open)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	WatcherKind *kind = palloc(sizeof(WatcherKind));

	*kind = (WatcherKind){trigger_function, open};
	kinds = lappend(kinds, kind);
	MemoryContextSwitchTo(caller);
}

/* Looking up a function of another language would load its handler. */
static bool
is_written_in_c(Oid function)
{
	HeapTuple tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));

	if (tuple == NULL)
		elog(ERROR, "cache lookup failed for function %u", function);

	bool in_c = ((Form_pg_proc) GETSTRUCT(tuple))->prolang == ClanguageId;

	ReleaseSysCache(tuple);
	return in_c;
}

static const WatcherKind *
kind_of(const Trigger *trigger)
{
	FmgrInfo function;

	if (!is_written_in_c(trigger->tgfoid))
		return NULL;
	fmgr_info(trigger->tgfoid, &function);
	foreach_item (WatcherKind, kind, kinds)
		if (kind->trigger_function == function.fn_addr)
			return kind;
	return NULL;
}

bool
repl_watch_replaces(const Trigger *trigger)
{
	return kind_of(trigger) != NULL;
}

static List *
add_watchers(List *watchers, Relation leaf, const TriggerDesc *triggers, bool with_row_triggers)
{
	for (int i = 0; triggers != NULL && i < triggers->numtriggers; i++)
	{
		const Trigger *trigger = &triggers->triggers[i];
		const WatcherKind *kind =
			with_row_triggers || !TRIGGER_FOR_ROW(trigger->tgtype) ? kind_of(trigger) : NULL;
		Watcher *watcher = kind == NULL ? NULL : kind->open(leaf, trigger);

		if (watcher != NULL)
			watchers = lappend(watchers, watcher);
	}
	return watchers;
}

/* The descriptors are copied, since opening a watcher may rebuild the relation's own. */
List *
repl_watchers_open(Relation leaf, Relation root)
{
	List *watchers = add_watchers(NIL, leaf, CopyTriggerDesc(leaf->trigdesc), true);

	return leaf == root ? watchers
						: add_watchers(watchers, leaf, CopyTriggerDesc(root->trigdesc), false);
}

void
repl_watchers_end(List *watchers)
{
	foreach_item (Watcher, watcher, watchers)
		if (watcher->end != NULL)
			watcher->end(watcher);
}
