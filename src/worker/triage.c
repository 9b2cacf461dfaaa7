/*
 * triage.c
 *	  Transforms the changes of a flow with a quarantine, and keeps its rejects up to date.
 *
 * This happens in the stream's order, so a change that meets a reject of its key is the newer one.
 * Rows that the target refuses are dealt with when they are written, in quarantine.c.
 */
#include "postgres.h"

#include "flow/quarantine.h"
#include "support/support.h"
#include "worker/run.h"
#include "worker/stopgap.h"

typedef struct Conversion
{
	Route *route;
	SourceEvent event;
	Change change;
	bool has_change;
} Conversion;

static void
convert(void *arg)
{
	Conversion *conversion = arg;

	conversion->has_change =
		repl_route_convert(conversion->route, &conversion->event, &conversion->change);
}

/* Returns NULL or an error about the row. */
static ErrorData *
try_converting(Run *run, Triage *triage, Conversion *conversion)
{
	ErrorData *error = repl_attempt(convert, conversion);
	uint64 transaction = conversion->event.stamp.transaction;

	if (error == NULL)
		return NULL;

	/* A new enum label looks like bad data until its DDL is followed. */
	if (!repl_error_is_about_data(error->sqlerrcode) ||
		repl_stopgap_may_help(run, conversion->route, repl_undecoded_column(error)) ||
		(triage->surveyed != transaction && repl_survey_route(run, conversion->route, false)))
		ReThrowError(error);
	triage->surveyed = transaction;
	return error;
}

static char *
key_of(const Route *route, const Cell *cells)
{
	return cells == NULL ? NULL : repl_transform_describe_key(route->transform, cells);
}

static const Cell *
old_cells_of(const SourceEvent *event)
{
	return event->change == CHANGE_INSERT ? NULL : event->old_cells;
}

static const Cell *
new_cells_of(const SourceEvent *event)
{
	return event->change == CHANGE_DELETE ? NULL : event->new_cells;
}

static bool
has_rejects(Triage *triage, const Route *route)
{
	if (!triage->knows_rejects)
		triage->has_rejects = repl_rejects_exist(route->table->id);
	triage->knows_rejects = true;
	return triage->has_rejects;
}

static void
supersede_key(const Route *route, const Cell *cells)
{
	if (cells != NULL)
		repl_rejects_supersede(route->table->id, list_make1(key_of(route, cells)), false);
}

/* A sync job may hold locks on the rejects of its table. */
static void
supersede_all(const FlowTable *table)
{
	if (!repl_table_needs_every_change(table) && table->progress.phase != PHASE_SYNCING)
		repl_rejects_clear(table->id);
}

static void
supersede_rejects(const Route *route, const SourceEvent *event, const Change *change)
{
	if (repl_table_keeps_deleted(route->table) && change->new_row == NULL)
		return;
	if (change->kind == CHANGE_TRUNCATE)
		supersede_all(route->table);
	else if (repl_quarantine_is_superseded_by(route, change))
	{
		supersede_key(route, old_cells_of(event));
		supersede_key(route, new_cells_of(event));
	}
}

/* It takes the place of an earlier reject of the row. */
static void
reject(Triage *triage, Route *route, const SourceEvent *event, ErrorData *error)
{
	const Cell *old_cells = route->transform->key_is_unique ? old_cells_of(event) : NULL;

	if (repl_quarantine_is_superseded_by(route, &(Change){.kind = CHANGE_DELETE}))
		supersede_key(route, event->new_cells);
	repl_quarantine_row(
		route, repl_quarantine_key(key_of(route, old_cells), key_of(route, event->new_cells)),
		error);
	triage->knows_rejects = triage->has_rejects = true;
}

/*
 * An update whose old row is bad.  By the time of the reconcile its new row may be gone, so an
 * archive gets that now.  Another basis keeps the stand-in for the old row from cancelling it.
 */
static Outcome
take_mended(const Route *route, const SourceEvent *event, const Conversion *conversion,
			Change *change)
{
	if (!conversion->has_change || !repl_table_keeps_deleted(route->table) ||
		route->table->target_kind != TARGET_LOCAL)
		return OUTCOME_RECONCILE;
	if (!repl_table_needs_every_change(route->table))
		supersede_key(route, event->old_cells);
	*change = conversion->change;
	if (route->layout->nkeys > 0)
	{
		*change =
			repl_change_between(repl_row_copy(route->layout, change->new_row), change->new_row);
		change->old_row->basis++;
	}
	return OUTCOME_BOTH;
}

Outcome
repl_triage(Run *run, Triage *triage, const SourceEvent *event, Change *change)
{
	Route *route = event->feed->owner;
	Conversion conversion = {.route = route, .event = *event};

	if (try_converting(run, triage, &conversion) == NULL)
	{
		*change = conversion.change;
		if (conversion.has_change && has_rejects(triage, route))
			supersede_rejects(route, event, change);
		return conversion.has_change ? OUTCOME_CHANGE : OUTCOME_NOTHING;
	}
	if (event->change == CHANGE_DELETE)
		return route->table->ignores_deletes ? OUTCOME_NOTHING : OUTCOME_RECONCILE;

	conversion.event.change = CHANGE_INSERT;

	ErrorData *error = try_converting(run, triage, &conversion);

	if (error == NULL)
		return take_mended(route, event, &conversion, change);
	reject(triage, route, event, error);
	return OUTCOME_NOTHING;
}
