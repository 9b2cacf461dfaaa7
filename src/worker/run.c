/*
 * run.c
 *	  The loop of a running flow: windows, and the upkeep between them.
 *
 * A caller's ticket is done when a review that began after it has ended, and every table has
 * settled.  If they never all do, goal.c tells.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "support/options.h"
#include "support/support.h"
#include "worker/run.h"
#include "worker/schedule.h"

/* How often the position is made durable and acknowledged: after changes, and without any. */
#define SAVE_INTERVAL_MS 1000
#define IDLE_SAVE_INTERVAL_MS 5000
#define LONGEST_WAIT_MS 1000
/* A flow whose next poll is further off gives up its worker. */
#define LONGEST_PAUSE_MS 10000
/* Looking for DDL in thousands of tables takes no more than a tenth of the time. */
#define SURVEY_SPACING 10
#define LONGEST_SURVEY_PAUSE_US (10 * USECS_PER_SEC)

static bool
has_reached(const Run *run, const Mark *mark)
{
	return !run->streams ||
		   run->source->methods->reached(run->source, run->position.data, mark->data);
}

static void
save(Run *run)
{
	repl_transaction_begin();
	repl_flow_store_position(run->flow->id, run->streams ? run->position.data : NULL,
							 repl_my_slot->fresh_as_of);
	repl_throughput_add(run->flow->id, &run->throughput);
	if (run->flow->has_fault && (run->has_written || run->was_reviewed))
	{
		repl_flow_store_fault(run->flow, NULL, NULL, NULL,
							  run->was_reviewed ? 0 : run->flow->failed_table);
		run->flow->has_fault = false;
	}
	repl_flow_announce(run->flow);
	repl_transaction_commit_durably();

	/* The source keeps its changes until an outbound target has them too. */
	if (run->streams && !run->holds_cargo)
	{
		repl_transaction_begin();
		run->source->methods->acknowledge(run->source, run->position.data);
		repl_transaction_commit();
	}
	run->throughput = (Counts){0};
	run->is_unsaved = run->has_written = false;
	run->saved = GetCurrentTimestamp();
}

static void
cap_queues(Run *run)
{
	foreach_item (Route, route, run->routes)
	{
		if (!route->table->is_paused || repl_table_needs_every_change(route->table) ||
			route->queued_bytes / 1024 < repl_max_queue_size_kb)
			continue;
		repl_phase_resync(run, route->table, RESYNC_GAP,
						  "the paused table's queue passed replication.max_queue_size");
		route->queued_bytes = 0;
	}
}

static void
look_for_ddl(Run *run, const char *activity)
{
	TimestampTz began = GetCurrentTimestamp();

	repl_text_set(&run->activity, activity);
	if (!run->needs_review && repl_survey_source(run, false))
		run->needs_review = true;
	run->next_survey =
		began + Min(SURVEY_SPACING * (GetCurrentTimestamp() - began), LONGEST_SURVEY_PAUSE_US);
}

/* Returns false if the source keeps too much for us. */
static bool
probe(Run *run)
{
	TimestampTz now = GetCurrentTimestamp();
	SourceProbe seen = run->source->methods->probe(run->source, run->position.data);

	if (run->probe_mark.len > 0)
		repl_report_caught_up(false, 0);
	else
	{
		repl_text_set(&run->probe_mark, seen.mark);
		run->probe_marked = now;
	}
	run->probed = now;
	if (run->review_barrier.len == 0 && now >= run->next_survey &&
		strcmp(seen.activity, run->activity.data) != 0)
		look_for_ddl(run, seen.activity);
	repl_run_check_targets(run);
	cap_queues(run);
	return !repl_capture_exceeds_limit(run, seen);
}

static void
tend(Run *run)
{
	bool within_limit = true;
	bool start_job = false;

	repl_transaction_begin();
	/* A connection must not outlast the right to it, nor the options that it was made with. */
	run->is_stale |= repl_run_access_mark(run) != run->access_mark;
	repl_job_poll(run);
	if (run->streams && repl_time_has_passed(run->probed, PROBE_INTERVAL_MS))
		within_limit = probe(run);
	if (run->probe_mark.len > 0 && has_reached(run, &run->probe_mark))
	{
		resetStringInfo(&run->probe_mark);
		repl_report_caught_up(run->probe_marked == run->probed,
							  repl_phase_freshness(run, run->probe_marked));
	}
	if (run->review_barrier.len == 0 &&
		(run->needs_review || repl_my_slot->ticket_asked > run->reviewed_ticket))
		repl_review_begin(run);
	if (run->streams)
		repl_phase_join(run);

	bool ends_review = run->review_barrier.len > 0 && has_reached(run, &run->review_barrier);

	if (ends_review)
		start_job = repl_review_end(run);
	if (start_job && run->streams)
		repl_flow_store_position(run->flow->id, run->position.data, 0);
	repl_transaction_commit();

	if (ends_review)
		repl_goal_set(run);
	if (ends_review && run->is_stale)
		repl_review_hand_over(run);
	if (run->granted_ticket != 0)
		repl_review_clear_requests(run);
	if (!within_limit)
		repl_capture_remove(run);
	else if (start_job)
		repl_job_start(run);
	else
		repl_job_fill_queues(run);
}

static bool
is_settled(const Run *run)
{
	return run->review_barrier.len == 0 && !run->needs_review && !repl_job_is_running() &&
		   repl_phase_all_settled(run);
}

static void
finish_tickets(Run *run, uint64 last)
{
	repl_shared_lock();
	repl_my_slot->ticket_done = Max(repl_my_slot->ticket_done, last);
	repl_my_slot->failures = 0;
	repl_shared_unlock();
	ConditionVariableBroadcast(&repl_my_slot->changed);
}

/*
 * For a settled flow.  Has the tables reconciled that the source calls stale, and returns whether
 * there are any.  They may be stale again by the time that is done, so this happens once for each
 * ticket, and otherwise takes at most half of the time.
 */
static bool
sweep(Run *run)
{
	TimestampTz now = GetCurrentTimestamp();
	TimestampTz soon = TimestampTzPlusMilliseconds(now, PROBE_INTERVAL_MS);

	if (!run->streams || run->source->methods->take_stale == NULL)
		return false;
	if (run->sweep_began != 0)
	{
		run->next_sweep = Max(soon, now + (now - run->sweep_began));
		run->sweep_began = 0;
		repl_ship(run, true);
		save(run);
		finish_tickets(run, run->swept_ticket);
	}
	if (run->reviewed_ticket <= run->swept_ticket && now < run->next_sweep)
		return false;
	run->swept_ticket = run->reviewed_ticket;
	run->next_sweep = soon;
	if (repl_phase_resync_stale(run))
		run->sweep_began = now;
	return run->sweep_began != 0;
}

static TimestampTz
rest(Run *run)
{
	TimestampTz next = 0;

	repl_ship(run, true);
	repl_transaction_begin();
	if (run->flow->schedule != NULL)
		next = repl_schedule_next(run->flow->schedule, run->began);
	repl_flow_store_rest(run->flow, true, next);
	repl_transaction_commit();
	repl_report_caught_up(false, run->streams ? 0 : run->began);
	run->flow->has_fault = false;
	save(run);
	finish_tickets(run, run->reviewed_ticket);
	return repl_rest_until(run->flow, next);
}

static void
begin(Run *run)
{
	Flow *flow = run->flow;

	/* A flow that keeps retrying may never come as far as a probe. */
	if (flow->has_fault && flow->position != NULL)
		repl_capture_enforce_limit(run);
	if (run->is_stale)
		return;
	repl_run_plan(run);
	repl_capture_ensure(run);
	if (run->is_stale)
		return;
	repl_review_take_over(run);

	repl_transaction_begin();
	if (flow->schedule != NULL && flow->next_run <= run->began)
		repl_review_loaded_tables(run);
	if (run->polls)
		repl_flow_store_capture(flow);
	if (flow->is_resting)
		repl_flow_store_rest(flow, false, flow->next_run);
	repl_flow_announce(flow);
	repl_journal_prune(flow->id);
	repl_transaction_commit();

	repl_run_open_stream(run);
	run->reviewed_ticket = repl_my_slot->ticket_done;
	run->needs_review |= flow->has_fault || flow->releases_due > 0 || flow->schedule != NULL ||
						 !run->streams || !repl_phase_all_settled(run);
	run->saved = run->began;
	if (run->needs_review || repl_my_slot->ticket_asked > run->reviewed_ticket)
		run->probed = run->began;
}

/* A flow gives way only when it has looked at the source, and nobody waits for it. */
static bool
may_yield(const Run *run)
{
	return repl_my_slot->yield && !repl_job_is_running() && run->probed != 0 &&
		   repl_my_slot->ticket_asked <= repl_my_slot->ticket_done && !run->needs_review;
}

static TimestampTz
give_way(Run *run, bool is_idle)
{
	repl_ship(run, true);
	if (run->is_unsaved || run->has_news)
		save(run);
	return is_idle ? repl_doze_begin(run) : GetCurrentTimestamp();
}

static long
until_poll(const Run *run)
{
	if (!run->polls || run->flow->schedule != NULL)
		return LONGEST_WAIT_MS;
	return Max(TimestampDifferenceMilliseconds(GetCurrentTimestamp(), run->next_poll), 1);
}

static bool
needs_saving(const Run *run)
{
	return run->has_news ||
		   (run->is_unsaved &&
			repl_time_has_passed(run->saved,
								 run->has_written ? SAVE_INTERVAL_MS : IDLE_SAVE_INTERVAL_MS));
}

static void
catch_up(Run *run, bool is_urgent)
{
	run->requests = repl_my_slot->requests;
	tend(run);
	if (!run->is_stale)
		repl_ship(run, is_urgent);
	/* A poll compares with remote tables, which must have what the last one found. */
	if (run->polls && !run->is_stale &&
		!(run->holds_cargo && run->flow->target_kind == TARGET_REMOTE_TABLES))
		repl_poll(run);
}

/* Ships and saves what is due, and answers up to "ticket".  Returns whether changes were saved. */
static bool
conclude(Run *run, uint64 ticket)
{
	bool finishes = ticket > repl_my_slot->ticket_done;

	repl_ship(run, finishes);

	bool has_written = run->has_written;
	bool saves = finishes || needs_saving(run);

	if (saves)
		save(run);
	run->has_news = false;
	if (finishes)
		finish_tickets(run, ticket);
	if (saves && (repl_my_slot->caught_up || !run->streams))
		repl_process_shrink();
	return has_written;
}

/* Waits for work, and applies what comes.  Returns whether the source wants an acknowledgement. */
static bool
take_window(Run *run)
{
	if (!run->streams)
	{
		repl_process_nap(run->needs_review ? 0 : Min(until_poll(run), LONGEST_WAIT_MS));
		return false;
	}
	if (!run->needs_review && !repl_job_has_news() && run->requests == repl_my_slot->requests)
		run->source->methods->wait(run->source, LONGEST_WAIT_MS);
	run->has_news = repl_window(run, NULL, NULL);
	return run->has_news && run->review_barrier.len == 0;
}

TimestampTz
repl_run(Run *run)
{
	FlowSlot *slot = repl_my_slot;
	bool was_busy = false;
	bool is_urgent = false;
	TimestampTz due = repl_doze_on(run);

	if (due != 0)
		return due;
	begin(run);
	while (!run->is_stale && slot->revision == run->revision)
	{
		repl_process_nap(0);
		catch_up(run, is_urgent);
		if (run->is_stale)
			break;

		bool settled = is_settled(run) && !sweep(run);
		uint64 reached = repl_goal_pursue(run);
		uint64 ticket = settled ? run->reviewed_ticket : reached;
		bool answers = settled && slot->ticket_asked <= ticket;

		if (slot->alignment == ALIGNMENT_ASKED && slot->ticket_asked <= ticket && run->streams &&
			repl_can_align(run))
			repl_align(run);
		if (run->is_stale)
			break;
		if (answers && (run->flow->schedule != NULL || !(run->streams || run->polls)))
			return rest(run);

		was_busy |= conclude(run, ticket);
		if (answers && run->polls && (slot->yield || until_poll(run) > LONGEST_PAUSE_MS))
		{
			repl_ship(run, true);
			return run->next_poll;
		}
		if (may_yield(run) && (was_busy || run->probe_mark.len == 0))
			return give_way(run, settled && !was_busy);

		repl_process_report(run->flow, settled ? "replicating" : "catching up");
		is_urgent = take_window(run);
	}
	return 0;
}
