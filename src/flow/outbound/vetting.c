/*
 * vetting.c
 *	  Keeps rows out of the outbox that no record can hold.
 *
 * What is in the outbox must be shipped as it is, so such a row would block its table for good.
 * Found on the way in, it is a bad row like any other: a projection or a quarantine gets past it.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"

#include "compat.h"
#include "flow/outbound/outbound.h"
#include "target/encode/json.h"

/* Escaping makes six bytes of one at most. */
#define SURELY_SMALL_ENOUGH (MaxAllocSize / 8)

static bool
is_large(const Layout *layout, const Row *row)
{
	Size size = 0;

	for (int i = 0; i < layout->ncolumns; i++)
		if (layout->columns[i].typlen == -1 && !row->nulls[i])
			size += VARSIZE_ANY(DatumGetPointer(row->values[i]));
	return size > SURELY_SMALL_ENOUGH;
}

static void
advise(void *arg)
{
	errhint("A record must have a form in UTF-8 of under 1 GB.  Convert or leave out the value in "
			"the table's projection, or set the flow's on_error to 'quarantine'.");
}

void
repl_outlet_vet_row(Route *route, const Row *row)
{
	if (GetDatabaseEncoding() == PG_UTF8 && !is_large(route->layout, row))
		return;
	if (route->trial_plan == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(route->context);

		route->trial_plan = repl_json_plan(route->layout);
		MemoryContextSwitchTo(caller);
	}

	ErrorContextCallback advice = {error_context_stack, advise, NULL};
	StringInfoData trial;

	error_context_stack = &advice;
	initStringInfo(&trial);
	repl_json_write_row(route->trial_plan, row, &trial);
	pfree(trial.data);
	error_context_stack = advice.previous;
}
