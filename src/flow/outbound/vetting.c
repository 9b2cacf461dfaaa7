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

typedef struct Vetting
{
	JsonPlan *trial_plan;
	Vetter *vetter; /* the sink's, or NULL */
} Vetting;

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

static void
try_as_json(const Vetting *vetting, const Row *row)
{
	ErrorContextCallback advice = {error_context_stack, advise, NULL};
	StringInfoData trial;

	error_context_stack = &advice;
	initStringInfo(&trial);
	repl_json_write_row(vetting->trial_plan, row, &trial);
	pfree(trial.data);
	error_context_stack = advice.previous;
}

static Vetting *
plan_vetting(const Route *route)
{
	Sink *sink = repl_flow_sink(route->flow);
	MemoryContext caller = MemoryContextSwitchTo(route->context);
	Vetting *vetting = palloc0(sizeof(Vetting));

	vetting->trial_plan = repl_json_plan(route->layout);
	if (sink->methods->plan_vetting != NULL)
		vetting->vetter = sink->methods->plan_vetting(sink, route->outlet);
	MemoryContextSwitchTo(caller);
	return vetting;
}

void
repl_outlet_vet_row(Route *route, const Row *row)
{
	if (unlikely(route->vetting == NULL))
		route->vetting = plan_vetting(route);
	if (GetDatabaseEncoding() != PG_UTF8 || is_large(route->layout, row))
		try_as_json(route->vetting, row);
	if (route->vetting->vetter != NULL)
		route->vetting->vetter->vet(route->vetting->vetter, row);
}
