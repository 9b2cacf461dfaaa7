/*
 * review.c
 *	  A review, which is what everything else in a running flow waits for.
 *
 * We put a barrier into the stream and, when it comes out, follow the source's DDL and mark the
 * tables that need a sync job.  Callers' requests to refresh or repair are taken up as it begins.
 */
#include "postgres.h"

#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "support/support.h"
#include "worker/run.h"
#include "worker/stopgap.h"

/*
 * After so many reviews in a row that call for another, the tables that are ready wait no longer.
 */
#define MOST_VAIN_REVIEWS 2

/* These outlast a run, which ends with each new table. */
static int vain_reviews;
static Bitmapset *missed; /* ids of tables */

void
repl_review_loaded_tables(Run *run)
{
	foreach_item (FlowTable, table, run->tables)
		if (table->progress.phase == PHASE_COMPLETED)
			repl_phase_resync(run, table, RESYNC_REPAIR, NULL);
}

static void
grant_requests(Run *run, bool refresh, int repair)
{
	if (refresh)
		repl_review_loaded_tables(run);
	foreach_item (FlowTable, table, run->tables)
		if (!table->is_paused && table->load_type != LOAD_DELTA_ONLY &&
			(repair == REPAIR_ALL || repair == table->id ||
			 (repair == REPAIR_REJECTS && repl_rejects_count(table->id) > 0)))
			repl_phase_resync(run, table, RESYNC_REPAIR, NULL);
}

/* A job that is under way reads too old a snapshot for a request, which waits until it ends. */
void
repl_review_begin(Run *run)
{
	FlowSlot *slot = repl_my_slot;

	repl_shared_lock();

	uint64 ticket = slot->ticket_asked;
	bool refresh = slot->refresh;
	int repair = slot->repair;

	/* The caller may have changed the definition first, and must be answered under the new one. */
	run->is_stale |= slot->revision != run->revision;
	repl_shared_unlock();
	if (run->is_stale)
		return;

	bool has_request = refresh || repair != REPAIR_NOTHING;

	if (has_request && repl_job_is_running())
		ticket = run->reviewed_ticket;
	else if (has_request)
	{
		grant_requests(run, refresh, repair);
		run->granted_ticket = ticket;
	}
	if (!run->needs_review && ticket <= run->reviewed_ticket)
		return;
	run->needs_review = false;
	bms_free(run->unreviewed);
	run->unreviewed = NULL;
	run->review_ticket = ticket;
	run->review_began = GetCurrentTimestamp();
	repl_text_set(&run->review_barrier,
				  run->streams ? run->source->methods->barrier(run->source) : "none");
}

void
repl_review_clear_requests(Run *run)
{
	repl_shared_lock();
	if (repl_my_slot->ticket_asked == run->granted_ticket)
	{
		repl_my_slot->refresh = false;
		repl_my_slot->repair = REPAIR_NOTHING;
	}
	repl_shared_unlock();
	run->granted_ticket = 0;
}

static void
refuse_gap(const Run *run, const FlowTable *table)
{
	ErrorContextCallback frame;

	repl_route_blame(&frame, table);
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("changes to %s were lost, and a delta_only table cannot make up for a gap",
				   table->label),
			errhint("To go on without them, stop_flow and start_flow. To load the table instead, "
					"change its load_type."));
}

bool
repl_review_doubts_existence(const Route *route)
{
	return route->was_missed && route->table->progress.phase != PHASE_GONE;
}

void
repl_review_hand_over(const Run *run)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	foreach_item (Route, route, run->routes)
		if (repl_review_doubts_existence(route))
			missed = bms_add_member(missed, route->table->id);
	MemoryContextSwitchTo(caller);
}

void
repl_review_take_over(Run *run)
{
	foreach_item (Route, route, run->routes)
		route->was_missed = bms_is_member(route->table->id, missed);
	run->needs_review |= !bms_is_empty(missed);
	bms_free(missed);
	missed = NULL;
}

static List *
tables_for_job(const Run *run)
{
	List *ready = NIL;
	List *favoured = NIL;

	foreach_item (Route, route, run->routes)
	{
		FlowTable *table = route->table;

		if (table->progress.phase != PHASE_PENDING || table->is_paused ||
			(run->needs_review && (route->was_missed || bms_is_member(table->id, run->unreviewed))))
			continue;
		ready = lappend(ready, table);
		if (repl_job_favours(table))
			favoured = lappend(favoured, table);
	}
	return favoured != NIL ? favoured : ready;
}

/* Returns whether there is a job to start. */
static bool
mark_tables_for_job(Run *run)
{
	List *tables = tables_for_job(run);

	foreach_item (FlowTable, table, tables)
	{
		if (table->load_type == LOAD_DELTA_ONLY && table->progress.loaded &&
			!table->progress.intact)
			refuse_gap(run, table);
		repl_phase_set(table, PHASE_SYNCING);

		/* The job takes over the table's outbox, and a reload first declares its rows void. */
		if (table->target_kind != TARGET_LOCAL)
			repl_goal_owe(table);
	}
	return tables != NIL || (run->flow->releases_due > 0 && run->streams);
}

bool
repl_review_end(Run *run)
{
	resetStringInfo(&run->review_barrier);
	if (run->streams)
		run->source->methods->probe(run->source, run->position.data);
	repl_stopgaps_end(run);

	bool differed = repl_survey_source(run, true);

	if (differed && run->streams)
		repl_follow_feeds(run);
	repl_run_check_targets(run);

	/* What was followed just now may have changes of the old layout still in the stream. */
	if (run->is_stale || (run->needs_review && run->streams))
	{
		vain_reviews = Min(vain_reviews + 1, MOST_VAIN_REVIEWS + 1);
		return vain_reviews > MOST_VAIN_REVIEWS && run->streams && !repl_job_is_running() &&
			   mark_tables_for_job(run);
	}
	vain_reviews = 0;
	run->needs_review = false;
	run->reviewed_ticket = run->review_ticket;
	run->was_reviewed = true;
	run->has_news = true;
	repl_report_caught_up(run->streams,
						  run->streams ? repl_phase_freshness(run, run->review_began) : 0);
	return !repl_job_is_running() && mark_tables_for_job(run);
}
