/*
 * poll.c
 *	  Keeps tables in step that have no stream, by asking the source again and again.
 *
 * A poll reads what the source can tell has changed, or else compares the whole table.  Its rows
 * and the table's position commit together, and one that finds nothing writes nothing.  Where the
 * source may fail to tell of a change, the table is also compared now and then, and for every
 * caller who waits.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/timestamp.h"

#include "support/options.h"
#include "support/support.h"
#include "worker/run.h"
#include "worker/sync.h"

/* The source rests this many times as long as it has worked for polls, and for comparisons. */
#define POLL_REST 9
#define COMPARISON_REST 100
#define REVIEW_INTERVAL_MS 30000

typedef struct Poll
{
	Route *route;
	Reconciliation how;
	Differences found;
} Poll;

static TimestampTz
after_rest(int64 worked, int factor, int least_ms)
{
	return GetCurrentTimestamp() + Max(worked * factor, (int64) least_ms * 1000);
}

Reconciliation
repl_poll_plan(const Route *route, const PollState *state, TimestampTz time)
{
	const FlowTable *table = route->table;

	return (Reconciliation){
		.writes = true,
		.time = time,
		.scan = {.kind = table->is_polled ? SCAN_TRACKED : SCAN_ROWS,
				 .position = repl_transform_unseal(route->transform, state->position)},
		.guards_rows = table->progress.loaded && !state->may_shrink &&
					   (table->is_polled || route->source->config.by_wrapper),
	};
}

void
repl_poll_note(const Route *route, PollState state, const Reconciliation *how)
{
	Source *source = route->source;
	const char *position =
		source->methods->scan_position == NULL
			? NULL
			: repl_transform_seal(route->transform, source->methods->scan_position(source));
	bool reschedules = how->scan.kind == SCAN_TRACKED && position != NULL;

	if (!reschedules && !state.may_shrink && repl_text_equal(position, state.position))
		return;
	if (reschedules)
		state.comparison_due = after_rest(GetCurrentTimestamp() - how->time, COMPARISON_REST,
										  repl_comparison_interval_ms);
	state.position = position;
	state.may_shrink &= how->scan.kind == SCAN_CHANGES;
	repl_table_store_poll(route->table->id, &state);
}

static Tracking
tracking_of(const Route *route, const PollState *state)
{
	Source *source = route->source;

	return source->methods->tracking == NULL
			   ? TRACKS_NOTHING
			   : source->methods->tracking(
					 source, route->feed, repl_transform_unseal(route->transform, state->position));
}

/* Triggers miss a TRUNCATE, whereas tokens under compare are the source's own word. */
static bool
is_comparison_due(const Route *route, const PollState *state)
{
	return route->flow->capture != CAPTURE_COMPARE &&
		   state->comparison_due <= GetCurrentTimestamp();
}

static void
reconcile(void *arg)
{
	Poll *poll = arg;

	poll->found = repl_reconcile(poll->route, poll->how);
}

/* False if the source no longer knows the position. */
static bool
read_changes(Poll *poll)
{
	const Route *route = poll->route;

	poll->how.scan.kind = SCAN_CHANGES;

	ErrorData *error = repl_attempt(reconcile, poll);

	if (error == NULL)
		return true;
	if (error->sqlerrcode != ERRCODE_REPL_GAP)
		ReThrowError(error);
	repl_route_take_blame();
	repl_event(route->flow, route->table->label, "gap",
			   psprintf("%s; the table is compared", error->message));
	poll->how.scan.kind = SCAN_TRACKED;
	return false;
}

static void
count_changes(const Poll *poll)
{
	Counts counts = {.inserts = poll->found.missing - poll->found.bad,
					 .updates = poll->found.different,
					 .deletes = poll->found.extra,
					 .last_change = poll->how.time};

	if (counts.inserts + counts.updates + counts.deletes == 0)
		return;
	repl_table_count_changes(poll->route->table->id, &counts);
	repl_throughput_add(poll->route->flow->id, &counts);
}

/* The source may forget changes only once their rows are safe here. */
static void
purge(const Route *route)
{
	Source *source = route->source;

	repl_transaction_begin();

	char *notice = source->methods->purge(source);

	if (notice != NULL)
		repl_event(route->flow, route->table->label, "change table", notice);
	repl_poll_note(route, repl_table_read_poll(route->table->id),
				   &(Reconciliation){.scan.kind = SCAN_CHANGES});
	repl_transaction_commit();
}

/* Returns false if it was a comparison in place of the changes that the source could have told. */
static bool
poll_table(Run *run, Route *route, bool must_be_exact)
{
	Source *source = run->source;

	repl_process_report(run->flow, psprintf("polling %s", route->table->label));

	PollState state = repl_table_read_poll(route->table->id);
	Poll poll = {route, .how = repl_poll_plan(route, &state, GetCurrentTimestamp())};
	Tracking tracking = tracking_of(route, &state);
	bool wants_changes =
		tracking >= (must_be_exact ? TRACKS_ALL : TRACKS_MOST) && !is_comparison_due(route, &state);

	source->methods->begin_snapshot(source);
	if (!wants_changes || !read_changes(&poll))
		reconcile(&poll);
	source->methods->end_snapshot(source);
	count_changes(&poll);
	repl_poll_note(route, state, &poll.how);

	route->polled = poll.how.time;
	if (must_be_exact)
		route->polled_exactly = poll.how.time;
	return tracking == TRACKS_NOTHING || poll.how.scan.kind == SCAN_CHANGES;
}

/* Returns the time that counts towards the source's rest. */
static int64
commit_poll(Run *run, Route *route, bool must_be_exact)
{
	TimestampTz began = GetCurrentTimestamp();

	repl_transaction_begin();

	bool is_routine = poll_table(run, route, must_be_exact);

	/* Whoever paused the flow or the table was told that it is paused. */
	if (repl_my_slot->revision != run->revision)
	{
		AbortCurrentTransaction();
		run->is_stale = true;
		return 0;
	}
	repl_transaction_commit_durably();
	run->may_have_cargo = true;
	if (route->feed->change_table.name != NULL)
		purge(route);
	return is_routine ? GetCurrentTimestamp() - began : 0;
}

static bool
is_flowing(const Route *route)
{
	const FlowTable *table = route->table;

	return table->is_polled && !table->is_paused && table->progress.phase != PHASE_GONE;
}

/* What the table equals the source as of, given its last poll; 0 while it is with a sync job. */
static TimestampTz
as_of(const Route *route, TimestampTz polled)
{
	const TableProgress *progress = &route->table->progress;

	return progress->phase == PHASE_REPLICATING ? Max(polled, progress->snapshot_time) : 0;
}

static void
report_freshness(const Run *run)
{
	TimestampTz oldest = GetCurrentTimestamp();

	foreach_item (Route, route, run->routes)
		if (is_flowing(route))
			oldest = Min(oldest, as_of(route, route->polled));
	repl_shared_lock();
	repl_my_slot->fresh_as_of = Max(repl_my_slot->fresh_as_of, oldest);
	repl_shared_unlock();
}

/* Callers who wait get polls of their own, unless a sync job keeps them waiting anyway. */
static bool
is_round_due(const Run *run)
{
	return run->next_poll <= GetCurrentTimestamp() &&
		   (run->next_poll == 0 || repl_my_slot->ticket_asked <= repl_my_slot->ticket_done ||
			repl_job_is_running());
}

static void
poll_tables(Run *run, bool all)
{
	int64 worked = 0;
	bool any = all;

	foreach_item (Route, route, run->routes)
	{
		bool is_awaited = as_of(route, route->polled_exactly) < run->awaited_since;

		if (run->is_stale || !is_flowing(route) ||
			route->table->progress.phase != PHASE_REPLICATING || !(all || is_awaited))
			continue;
		worked += commit_poll(run, route, is_awaited);
		any = true;
	}
	if (any)
		run->next_poll = run->flow->schedule != NULL
							 ? DT_NOEND
							 : after_rest(worked, POLL_REST, repl_poll_interval_ms);
}

void
repl_poll(Run *run)
{
	bool is_due = is_round_due(run);

	run->needs_review |= is_due && repl_time_has_passed(run->review_began, REVIEW_INTERVAL_MS);
	if (run->needs_review)
		return;
	if (run->reviewed_ticket > Max(run->polled_ticket, repl_my_slot->ticket_done))
		run->awaited_since = run->review_began;
	run->polled_ticket = run->reviewed_ticket;
	poll_tables(run, is_due);
	report_freshness(run);
}
