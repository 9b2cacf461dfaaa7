/*
 * refresh.c
 *	  Refreshes derived tables when they are asked to be, or when their schedule says so.
 */
#include "postgres.h"

#include "utils/lsyscache.h"
#include "utils/timestamp.h"

#include "derive/tables/derivation.h"
#include "derive/tables/derived.h"
#include "support/support.h"
#include "worker/chore.h"
#include "worker/process.h"
#include "worker/schedule.h"

/* After a passing fault, and while a restore has yet to bring the table's rows. */
#define RETRY_MS 1000

typedef struct Refresh
{
	int id;
	TimestampTz due;
	Fault fault;
} Refresh;

void
repl_derived_refresh(const DerivedTable *table)
{
	TimestampTz next =
		table->schedule == NULL ? 0 : repl_schedule_next(table->schedule, GetCurrentTimestamp());

	repl_settle_anew(table->id);
	repl_derived_store_next_refresh(table->id, next);
}

static TimestampTz
soon(void)
{
	return repl_time_after(RETRY_MS);
}

/* NULL if it is gone. */
static DerivedTable *
begin_and_lock(int id)
{
	repl_transaction_begin();

	DerivedTable *table = repl_derived_read(id);

	if (table == NULL)
		return NULL;
	repl_derived_lock(table->relation);
	return repl_derived_read(id);
}

/* A restore creates the guard only after it has loaded the table. */
static void
refresh_due(void *arg)
{
	const Refresh *refresh = arg;
	DerivedTable *table = begin_and_lock(refresh->id);

	repl_constraints_stop_deferring();
	if (table != NULL && repl_guarded_id(table->relation) == table->id)
		repl_derived_refresh(table);
	else
		repl_derived_store_next_refresh(refresh->id, soon());
	repl_transaction_commit();
}

static void
note_fault(const Refresh *refresh)
{
	DerivedTable *table = begin_and_lock(refresh->id);

	if (table != NULL)
	{
		TimestampTz next = repl_schedule_next(table->schedule, GetCurrentTimestamp());

		repl_derived_note_error(table->id, refresh->fault.text);
		repl_derived_store_next_refresh(
			table->id, repl_error_is_passing(refresh->fault.sqlerrcode) ? Min(next, soon()) : next);
	}
	repl_transaction_commit();
}

/* One table at a time, so that the worker is given back in between. */
static TimestampTz
refresh_first_due(void)
{
	Refresh refresh = {0};

	repl_transaction_begin();
	refresh.id = repl_derived_next_due(&refresh.due);
	repl_transaction_commit();
	if (refresh.id == 0)
		return DT_NOEND;
	if (refresh.due <= GetCurrentTimestamp() &&
		!repl_process_try(refresh_due, &refresh, &refresh.fault))
		note_fault(&refresh);
	return refresh.due;
}

void
repl_derived_init(void)
{
	repl_derivations_init();
	/* Callbacks run last to first, and backlogs must be settled before they are freed. */
	repl_backlogs_init();
	repl_settle_init();
	repl_commit_init();
	repl_capture_init();
	repl_readers_init();
	repl_suspension_init();
	repl_derived_objects_init();
	repl_derived_ddl_init();
	repl_chore_register("derived tables", refresh_first_due);
}
