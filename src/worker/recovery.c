/*
 * recovery.c
 *	  Looks for a cause of an error that the flow can remove by itself.
 *
 * DDL that the stream has not yet reached can make good rows look bad, and a scan fail.  So can DDL
 * on the target.
 */
#include "postgres.h"

#include "support/support.h"
#include "worker/run.h"
#include "worker/stopgap.h"

static Route *
blamed_route(const Run *run, const Fault *fault)
{
	foreach_item (Route, route, run->routes)
		if (route->table->id == fault->table)
			return route;
	return NULL;
}

/* A bad row stays in the stream even when it is mended on the source; a reconcile gets past it. */
static bool
bypass_bad_change(Run *run, FlowTable *table)
{
	/* One from before DDL may not fit the table's present shape, which nobody can mend. */
	bool is_due = table->id == run->flow->failed_table ||
				  (table->progress.phase == PHASE_PENDING && repl_table_needs_backlog(table));

	if (!is_due || !table->progress.loaded || table->progress.phase == PHASE_GONE ||
		repl_table_needs_every_change(table) ||
		(table->progress.phase == PHASE_PENDING && !table->progress.intact))
		return false;
	if (table->id != run->flow->failed_table)
		repl_event(
			run->flow, table->label, "gap",
			"a change could not be read, so the reconcile stands for those that were waiting");
	repl_phase_resync(run, table, RESYNC_GAP, "a change still fails, so the table is read afresh");
	return true;
}

static bool
is_unreadable_value(int code)
{
	return ERRCODE_TO_CATEGORY(code) == ERRCODE_DATA_EXCEPTION && code != ERRCODE_DATA_EXCEPTION &&
		   code != ERRCODE_DIVISION_BY_ZERO;
}

/*
 * Changes from before DDL may have values that the new types refuse.  Records that are about to be
 * declared void by a reload are not worth stopping for.
 */
static bool
bypass_voided_change(Run *run, FlowTable *table)
{
	TableProgress *progress = &table->progress;

	if (table->target_kind != TARGET_RECORDS || table->load_type == LOAD_DELTA_ONLY ||
		table->is_paused || progress->phase != PHASE_PENDING || !progress->intact)
		return false;
	repl_event(run->flow, table->label, "gap",
			   "a change could not be read, so the reload stands for the last changes before it");
	progress->intact = false;
	repl_phase_resync(run, table, RESYNC_GAP, NULL);
	return true;
}

static bool
is_with_job(const Run *run, int id)
{
	foreach_item (FlowTable, table, run->tables)
		if (table->id == id)
			return table->progress.phase == PHASE_SYNCING;
	return false;
}

/* Nothing that is done on the source mends a value that is in the backlog. */
static void
advise_on_backlog(Fault fault)
{
	strlcpy(
		fault.remedy,
		"If the value is from before a change of its column's type, take the expressions that "
		"read the column out of the projection with alter_table, resume_flow, and put them back "
		"once the flow is in sync. Or else on_error => 'quarantine' leaves such versions out.",
		sizeof(fault.remedy));
	repl_fault_raise(&fault);
}

/* A quarantine lets such an error through only if a stopgap may help. */
static bool
read_as_text(Run *run, Route *route, const char *column)
{
	return (run->flow->quarantine || repl_stopgap_may_help(run, route, column)) &&
		   repl_stopgap_begin(run, route, column, false);
}

/* Only the table at fault follows its DDL early, as the others may have changes before theirs. */
static bool
mend_route(Run *run, Route *route, int code, const char *column)
{
	FlowTable *table = route->table;

	return repl_stopgap_begin(run, route, column, true) || repl_survey_route(run, route, true) ||
		   read_as_text(run, route, column) ||
		   (repl_error_is_about_data(code) && bypass_bad_change(run, table)) ||
		   (is_unreadable_value(code) && bypass_voided_change(run, table));
}

static bool
has_altered_target(const Run *run)
{
	repl_transaction_begin();

	bool altered = repl_tables_altered(run->flow->id, 0) != NIL;

	repl_transaction_commit();
	return altered;
}

bool
repl_recover(Run *run, const Fault *fault)
{
	int code = fault->sqlerrcode;
	bool rescans = code == ERRCODE_REPL_RESCAN;
	/* A job reads only present values, which no stopgap would get past. */
	bool is_streamed = !is_with_job(run, fault->table);
	const char *column = is_streamed && fault->column[0] != '\0' ? fault->column : NULL;

	if (!rescans && (repl_error_is_passing(code) || code == ERRCODE_REPL_HELD))
		return false;

	bool recovered = rescans || has_altered_target(run);

	if (!recovered && fault->table == 0)
		return false;
	repl_run_connect(run, false);
	repl_run_plan(run);
	repl_transaction_begin();

	Route *route = blamed_route(run, fault);

	if (rescans)
		repl_survey_source(run, true);
	else if (!recovered && route != NULL)
		recovered = mend_route(run, route, code, column);
	if (!recovered && route != NULL && is_streamed && is_unreadable_value(code) &&
		repl_stopgap_may_be_due(run, route->table))
		advise_on_backlog(*fault);
	repl_transaction_commit();
	return recovered;
}
