/*
 * window.c
 *	  Applies the stream from one source commit to a later one, in one local transaction.
 *
 * The rows and the position commit together, so a crash loses and repeats nothing, and a reader
 * sees only states that the source had.  When we keep up, a window is whatever has arrived.  Under
 * backlog it grows, since more changes net away and are written in better order.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/lock.h"
#include "utils/timestamp.h"

#include "change/chunk.h"
#include "flow/delivery.h"
#include "flow/queue.h"
#include "support/options.h"
#include "support/support.h"
#include "worker/run.h"

#define LONGEST_WINDOW_MS 2000
/* Only a commit frees room on the target's pages, without which updates bloat its indexes. */
#define WINDOWS_PER_BUDGET 3
/* How long a backlog may run dry before we commit what we have. */
#define DRY_SPELL_MS 50
/* Each table keeps a lock until we commit, and the server's lock table serves all sessions. */
#define WINDOWS_PER_LOCK_TABLE 8
#define BOUNDARIES_PER_CLOCK_READING 256
#define UNSEEN_CAUSE "the table changed in a way that capture does not report in full"
#define CHUNK_BYTES (1024 * 1024)

/* What one table has in the window. */
typedef struct Lane
{
	Route *route;
	Delivery *delivery; /* NULL until it is needed, like chunk.data */
	StringInfoData chunk;
	Size memory;
	Counts counts;
	bool in_transaction;
	Triage triage;
} Lane;

typedef struct Window
{
	Run *run;
	MemoryContext context;
	MemoryContext scratch;
	const char *snapshot;
	const char *barrier;
	TimestampTz began;

	List *lanes;
	List *transaction_lanes; /* those that keep versions, of the current source transaction */
	Size memory;
	Stamp stamp;
	bool holds_back; /* the current source transaction */

	int64 boundaries;
	bool at_boundary;
	bool behind;
	bool urgent;
	bool is_full;
	bool has_changes;
	bool must_last; /* it queues changes that other servers will commit before we do */
} Window;

static Lane *
lane_of(Window *window, Route *route)
{
	if (route->lane == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(window->context);

		route->lane = palloc0(sizeof(Lane));
		route->lane->route = route;
		window->lanes = lappend(window->lanes, route->lane);
		MemoryContextSwitchTo(caller);
	}
	return route->lane;
}

static void
put_chunk(Lane *lane)
{
	if (lane->chunk.data == NULL)
		return;
	repl_queue_put(lane->route->table->id, (bytea *) lane->chunk.data);
	lane->route->queued_bytes += lane->chunk.len;
	pfree(lane->chunk.data);
	lane->chunk.data = NULL;
}

/* With "discard", what is not yet written is dropped.  Returns whether that was only a part. */
static bool
close_lane(Window *window, Route *route, bool discard)
{
	Lane *lane = route->lane;
	FlowTable *table = route->table;
	char *unsettled = NULL;
	bool is_torn = false;

	if (lane == NULL)
		return false;
	route->lane = NULL;
	window->memory -= lane->memory;
	window->lanes = list_delete_ptr(window->lanes, lane);
	window->transaction_lanes = list_delete_ptr(window->transaction_lanes, lane);

	if (lane->delivery != NULL && discard)
		is_torn = repl_delivery_discard(lane->delivery);
	else if (lane->delivery != NULL)
	{
		unsettled = repl_delivery_finish(lane->delivery);
		repl_table_count_changes(table->id, &lane->counts);
		repl_counts_sum(&window->run->throughput, &lane->counts);
	}
	if (!discard)
		put_chunk(lane);
	if (route->queued_bytes > 0 && table->progress.phase == PHASE_REPLICATING)
		repl_phase_set(table, PHASE_HELD);
	repl_phase_repair_unsettled(window->run, table, unsettled);
	return is_torn;
}

static inline void
measure_lane(Window *window, Lane *lane)
{
	Size memory = (lane->delivery == NULL ? 0 : repl_delivery_memory(lane->delivery)) +
				  (lane->chunk.data == NULL ? 0 : lane->chunk.maxlen);

	window->memory += memory - lane->memory;
	lane->memory = memory;
}

/* Largest first, since a lane that is cheap to keep may still net. */
static void
relieve(Window *window)
{
	window->is_full = true;
	for (Size least = repl_window_memory() / 4;
		 least > 0 && window->memory > repl_window_memory() / 2; least /= 4)
	{
		foreach_item (Lane, lane, window->lanes)
		{
			if (lane->memory < least)
				continue;
			if (lane->delivery != NULL)
				repl_delivery_relieve(lane->delivery);
			put_chunk(lane);
			window->memory -= lane->memory;
			lane->memory = 0;
		}
	}
}

static void
begin_source_transaction(Window *window, Stamp stamp)
{
	Source *source = window->run->source;

	foreach_item (Lane, lane, window->transaction_lanes)
	{
		repl_delivery_end_transaction(lane->delivery);
		lane->in_transaction = false;
	}
	window->transaction_lanes = list_truncate(window->transaction_lanes, 0);
	window->holds_back = window->snapshot != NULL &&
						 !source->methods->contains(source, window->snapshot, stamp.transaction);
}

static void
deliver(Window *window, Lane *lane, const Change *change, Stamp stamp)
{
	if (lane->delivery == NULL || (lane->route->feed->every_version && !lane->in_transaction))
	{
		MemoryContext caller = MemoryContextSwitchTo(window->context);

		if (lane->delivery == NULL)
			lane->delivery = repl_delivery_begin(lane->route, DELIVER_CHANGES);
		if ((lane->in_transaction = lane->route->feed->every_version))
			window->transaction_lanes = lappend(window->transaction_lanes, lane);
		MemoryContextSwitchTo(caller);
	}
	repl_counts_add(&lane->counts, change, stamp);
	repl_delivery_add(lane->delivery, change, stamp);
}

/* One that has room for more. */
static StringInfo
chunk_of(Window *window, Lane *lane)
{
	if (lane->chunk.data != NULL && lane->chunk.len >= CHUNK_BYTES)
		put_chunk(lane);
	if (lane->chunk.data == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(window->context);

		initStringInfo(&lane->chunk);
		MemoryContextSwitchTo(caller);
	}
	return &lane->chunk;
}

static bool
wants_no_changes(const FlowTable *table)
{
	return table->progress.phase == PHASE_PENDING && !table->progress.intact;
}

/* Has it a sync to come or to finish, at whose end the gap can be judged? */
static bool
may_queue_gap(const FlowTable *table, Stamp stamp)
{
	Phase phase = table->progress.phase;

	return ((phase == PHASE_PENDING && stamp.transaction != 0) || phase == PHASE_SYNCING ||
			phase == PHASE_JOINING) &&
		   table->load_type != LOAD_DELTA_ONLY && !table->reads_events;
}

/*
 * A gap does not cut a sync short.  If they keep coming none would ever end, and the one that is
 * under way may be about to remove their cause, by having the source send whole rows.
 */
static void
take_gap(Window *window, Route *route, Stamp stamp, Resync cause, const char *why)
{
	if (wants_no_changes(route->table))
		return;
	window->has_changes = true;
	if (may_queue_gap(route->table, stamp))
	{
		Lane *lane = lane_of(window, route);

		repl_chunk_add_gap(chunk_of(window, lane), route->layout, why, stamp);
		measure_lane(window, lane);
		return;
	}

	/* A table that misses changes anyway may as well miss those that are not yet written. */
	bool is_torn = close_lane(window, route, !repl_table_needs_backlog(route->table));

	repl_phase_leave_behind(window->run, route->table, cause, why, is_torn);
}

static bool
convert(Window *window, Route *route, const SourceEvent *event, Change *change)
{
	if (!window->run->flow->quarantine)
		return repl_route_convert(route, event, change);

	Outcome outcome = repl_triage(window->run, &lane_of(window, route)->triage, event, change);

	/* Even a snapshot that has the change does not clear a reject from after its job began. */
	if (outcome == OUTCOME_RECONCILE || outcome == OUTCOME_BOTH)
		take_gap(window, route, (Stamp){0}, RESYNC_LAYOUT, "a row in quarantine was changed");
	return (outcome == OUTCOME_CHANGE || outcome == OUTCOME_BOTH) &&
		   !wants_no_changes(route->table);
}

static void
take_change(Window *window, const SourceEvent *event)
{
	Route *route = event->feed->owner;
	const TableProgress *progress = &route->table->progress;
	Change change;

	window->at_boundary = false;
	if (wants_no_changes(route->table))
		return;
	window->has_changes = true;
	if (event->stamp.transaction != window->stamp.transaction)
		begin_source_transaction(window, event->stamp);
	window->stamp = event->stamp;
	if (!convert(window, route, event, &change))
		return;

	Lane *lane = lane_of(window, route);

	if ((progress->phase == PHASE_REPLICATING || progress->phase == PHASE_HELD) &&
		!window->holds_back && !route->target.is_foreign)
		deliver(window, lane, &change, event->stamp);
	else
		repl_chunk_add(chunk_of(window, lane), route->layout, &change, event->stamp);
	window->must_last |= route->target.is_foreign;
	measure_lane(window, lane);
}

/* If the name now stands for another table or for none, the next review sees to it. */
static void
take_layout(Window *window, Route *route)
{
	Run *run = window->run;
	SourceTable *now = repl_source_describe(run->source, route->table->source);

	if (now != NULL && strcmp(now->id, route->feed->table->id) == 0)
	{
		close_lane(window, route, false);
		repl_follow_table(run, route->table, route, now);
		window->has_changes = true;
	}
	else
		route->feed->table->former = NULL; /* the change may be newer than both descriptions */
	repl_follow_feeds(run);
}

static bool
ends_here(Window *window)
{
	Source *source = window->run->source;

	if (window->barrier != NULL)
		return source->methods->reached(source, source->methods->position(source), window->barrier);
	return window->urgent || window->is_full ||
		   list_length(window->lanes) >
			   (int64) max_locks_per_xact * MaxBackends / WINDOWS_PER_LOCK_TABLE ||
		   window->memory > repl_window_memory() / WINDOWS_PER_BUDGET ||
		   (window->boundaries % BOUNDARIES_PER_CLOCK_READING == 0 &&
			repl_time_has_passed(window->began, LONGEST_WINDOW_MS));
}

/* Returns false when the window is to end instead. */
static bool
wait_for_more(Window *window, TimestampTz *dry_since)
{
	Source *source = window->run->source;

	if (window->at_boundary && window->barrier == NULL)
	{
		if (!window->behind || !window->has_changes)
			return false;
		if (*dry_since == 0)
			*dry_since = GetCurrentTimestamp();
		else if (repl_time_has_passed(*dry_since, DRY_SPELL_MS))
			return false;
	}
	source->methods->wait(source, DRY_SPELL_MS);
	repl_process_nap(0);
	return true;
}

static void
read_window(Window *window)
{
	Source *source = window->run->source;
	TimestampTz dry_since = 0;

	while (!window->run->is_stale)
	{
		/* In this order, or a large row would be held once more while it is written. */
		MemoryContextReset(window->scratch);
		if (window->memory > repl_window_memory())
			relieve(window);

		const SourceEvent *event = source->methods->read(source);

		switch (event->kind)
		{
			case EVENT_CHANGE:
				take_change(window, event);
				break;
			case EVENT_BOUNDARY:
				CHECK_FOR_INTERRUPTS();
				window->boundaries++;
				window->at_boundary = true;
				window->behind = event->behind;
				window->urgent |= event->urgent;
				dry_since = 0;
				if (ends_here(window))
					return;
				break;
			case EVENT_IDLE:
				if (event->behind && repl_process_grow())
					break;
				if (!wait_for_more(window, &dry_since))
					return;
				break;
			case EVENT_LAYOUT:
				take_layout(window, event->feed->owner);
				break;
			case EVENT_UNSEEN:
				take_gap(window, event->feed->owner, event->stamp, RESYNC_UNSEEN,
						 event->cause != NULL ? event->cause : UNSEEN_CAUSE);
				break;
		}
	}
}

static void
report_freshness(const Window *window)
{
	if (!window->behind)
		return;
	repl_report_caught_up(
		false, repl_phase_freshness(window->run, Min(window->stamp.time, window->began)));
}

bool
repl_window(Run *run, const char *snapshot, const char *barrier)
{
	Window window = {.run = run, .snapshot = snapshot, .barrier = barrier, .at_boundary = true};

	repl_transaction_begin();
	window.began = GetCurrentTransactionStartTimestamp();
	window.context = CurrentMemoryContext;
	window.scratch = repl_context_create(window.context, "replication change");
	MemoryContextSwitchTo(window.scratch);

	/* A source that is idle makes no boundary until it is asked about the barrier. */
	if (barrier == NULL || !ends_here(&window))
		read_window(&window);
	MemoryContextSwitchTo(window.context);

	while (window.lanes != NIL && window.at_boundary)
		close_lane(&window, ((Lane *) linitial(window.lanes))->route, false);

	/* Whoever paused the flow or a table was told that it is paused. */
	if (!window.at_boundary || repl_my_slot->revision != run->revision)
	{
		AbortCurrentTransaction();
		run->is_stale = true;
		return false;
	}
	if (window.boundaries > 0)
	{
		repl_text_set(&run->position, run->source->methods->position(run->source));
		run->is_unsaved = true;
	}
	if (window.has_changes)
	{
		repl_flow_store_position(run->flow->id, run->position.data, 0);
		run->has_written = run->may_have_cargo = true;
	}
	if (window.must_last)
		repl_transaction_commit_durably();
	else
		repl_transaction_commit();
	report_freshness(&window);
	return window.urgent;
}
