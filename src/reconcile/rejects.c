/*
 * rejects.c
 *	  Clears the rejects that a reconcile makes up for, and leaves those of rows that are gone.
 *
 * A target that keeps deleted rows would otherwise have neither such a row nor a word of it.
 */
#include "postgres.h"

#include "reconcile/rejects.h"
#include "support/options.h"
#include "support/support.h"

struct RejectSweep
{
	const Route *route;
	TimestampTz time;
	MemoryContext context; /* of the keys */
	MemoryContext scratch;
	List *source_keys;
	List *target_keys;
};

RejectSweep *
repl_sweep_begin(const Route *route, TimestampTz time)
{
	RejectSweep *sweep = palloc(sizeof(RejectSweep));

	*sweep = (RejectSweep){
		route, time,
		.context = repl_context_create(CurrentMemoryContext, "replication reject keys"),
		.scratch = repl_context_create(CurrentMemoryContext, "replication reject key")};
	return sweep;
}

void
repl_sweep_flush(RejectSweep *sweep)
{
	MemoryContext caller = MemoryContextSwitchTo(sweep->context);

	repl_rejects_clear_keys(sweep->route->table->id, sweep->time, sweep->source_keys);
	repl_rejects_clear_keys(sweep->route->table->id, DT_NOBEGIN, sweep->target_keys);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(sweep->context);
	sweep->source_keys = sweep->target_keys = NIL;
}

static void
add_key(RejectSweep *sweep, List **keys, const char *key)
{
	MemoryContext caller = MemoryContextSwitchTo(sweep->context);

	*keys = lappend(*keys, pstrdup(key));
	MemoryContextSwitchTo(caller);
	if (MemoryContextMemAllocated(sweep->context, false) > repl_window_memory() / 8)
		repl_sweep_flush(sweep);
}

void
repl_sweep_source_key(RejectSweep *sweep, const char *key)
{
	add_key(sweep, &sweep->source_keys, key);
}

void
repl_sweep_target_row(RejectSweep *sweep, const Row *row)
{
	if (repl_table_retains_rows(sweep->route->table))
		return;

	MemoryContext caller = MemoryContextSwitchTo(sweep->scratch);

	add_key(sweep, &sweep->target_keys, repl_row_describe_key(sweep->route->layout, row));
	MemoryContextSwitchTo(caller);
	MemoryContextReset(sweep->scratch);
}
