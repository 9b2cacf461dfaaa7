/*
 * intake.c
 *	  Takes the events of one statement, or of one flow's writer, into the state of each output.
 *
 * An event is late or not by the clock as it stood before its statement, so the order within a
 * statement does not matter.  A writer is known by a lock from before it reads that clock, and
 * nothing that it might add to is pruned until it has ended.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_class.h"
#include "commands/trigger.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "derive/streams/recipe.h"
#include "derive/watch.h"
#include "worker/shared.h"

#define WRITERS_LOCK 1
/* Up to this many events go through a kept plan, and more are worth a plan of their own. */
#define FEW_EVENTS 200
/* A time further ahead than this is a mistake, and no sign of how far the stream has come. */
#define MOST_AHEAD USECS_PER_DAY

typedef struct Outlet
{
	StreamItem *output;
	SPIPlanPtr plan; /* for few events; may be NULL */
} Outlet;

/* What this process knows of a stream. */
typedef struct Inlet
{
	MemoryContext context;
	MemoryContextCallback on_delete;
	bool is_stale;
	StreamItem *stream;
	EventTime time;
	List *outlets;
} Inlet;

typedef struct Events
{
	Relation table;
	Tuplestorestate *rows;
} Events;

typedef struct FlowWatcher
{
	Watcher base;
	Events events;
} FlowWatcher;

PG_FUNCTION_INFO_V1(repl_take_events);

static List *inlets;
static uint64 invalidations;

/*
 * Inlets
 */

static void
invalidate(Datum arg, Oid relation)
{
	invalidations++;
	foreach_item (Inlet, inlet, inlets)
	{
		inlet->is_stale |= !OidIsValid(relation) || relation == inlet->stream->relation;
		foreach_item (Outlet, outlet, inlet->outlets)
			inlet->is_stale |= relation == outlet->output->definition;
	}
}

static void
free_plans(void *arg)
{
	foreach_item (Outlet, outlet, ((Inlet *) arg)->outlets)
		if (outlet->plan != NULL)
			SPI_freeplan(outlet->plan);
}

/* A plan's text has names in it, which may be why the plan was invalidated. */
static bool
is_current(const Inlet *inlet)
{
	foreach_item (Outlet, outlet, inlet->outlets)
		if (outlet->plan != NULL && !SPI_plan_is_valid(outlet->plan))
			return false;
	return !inlet->is_stale;
}

static Inlet *
read_inlet(Relation table)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "replication stream", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Inlet *inlet = palloc0(sizeof(Inlet));
	uint64 invalidations_before = invalidations;

	inlet->context = context;
	inlet->stream = repl_item_find(RelationGetRelid(table));
	if (inlet->stream == NULL || inlet->stream->kind != ITEM_STREAM)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("table \"%s\" has the trigger of a stream, but is none",
					   RelationGetRelationName(table)),
				errhint("Call create_stream for it, or drop the trigger."));
	inlet->time = repl_event_time(RelationGetRelid(table));

	List *outputs = repl_items_of_stream(inlet->stream->id);

	foreach_item (StreamItem, output, outputs)
	{
		Outlet *outlet = palloc0(sizeof(Outlet));

		outlet->output = output;
		inlet->outlets = lappend(inlet->outlets, outlet);
	}
	inlet->on_delete = (MemoryContextCallback){.func = free_plans, .arg = inlet};
	MemoryContextRegisterResetCallback(context, &inlet->on_delete);
	MemoryContextSwitchTo(CacheMemoryContext);
	inlets = lappend(inlets, inlet);
	inlet->is_stale = invalidations != invalidations_before;
	MemoryContextSetParent(context, CacheMemoryContext);
	MemoryContextSwitchTo(caller);
	return inlet;
}

/* A stale one lasts until the transaction ends, since an outer statement may be using it. */
static Inlet *
find_inlet(Relation table)
{
	for (int i = list_length(inlets) - 1; i >= 0; i--)
	{
		Inlet *inlet = list_nth(inlets, i);
		bool is_wanted = inlet->stream->relation == RelationGetRelid(table);

		if (is_wanted && is_current(inlet))
			return inlet;
		if (!is_wanted && !inlet->is_stale)
			continue;
		inlets = list_delete_nth_cell(inlets, i);
		MemoryContextSetParent(inlet->context, TopTransactionContext);
	}
	return read_inlet(table);
}

/*
 * Counting
 */

static LateCount *
add_late_count(Arrival *arrival, const StreamItem *item)
{
	LateCount *count = palloc(sizeof(LateCount));

	*count = (LateCount){item->id, 0};
	arrival->late = lappend(arrival->late, count);
	return count;
}

static void
count_late(Arrival *arrival, const TimestampTz *cutoffs, TimestampTz time)
{
	foreach_item (LateCount, count, arrival->late)
		count->events += time < cutoffs[count_index];
}

/* The outputs' cutoffs, and after them the latest of these, which is the stream's. */
static TimestampTz *
find_cutoffs(const Inlet *inlet, TimestampTz clock, Arrival *arrival)
{
	int count = list_length(inlet->outlets);
	TimestampTz *cutoffs = palloc((count + 1) * sizeof(TimestampTz));

	cutoffs[count] = DT_NOBEGIN;
	foreach_item (Outlet, outlet, inlet->outlets)
	{
		cutoffs[outlet_index] = repl_output_cutoff(outlet->output, clock);
		cutoffs[count] = Max(cutoffs[count], cutoffs[outlet_index]);
		add_late_count(arrival, outlet->output);
	}
	add_late_count(arrival, inlet->stream);
	return cutoffs;
}

static TimestampTz
time_of(TupleTableSlot *event, AttrNumber column)
{
	bool isnull;
	TimestampTz time = DatumGetTimestampTz(slot_getattr(event, column, &isnull));

	if (unlikely(isnull || TIMESTAMP_NOT_FINITE(time)))
		ereport(ERROR, errcode(ERRCODE_CHECK_VIOLATION), errmsg("an event needs a finite time"));
	return time;
}

/* The clock never runs ahead of the server's, or one bad time would make all others late. */
static void
survey(const Inlet *inlet, const Events *events, const TimestampTz *cutoffs, TimestampTz clock,
	   Arrival *arrival)
{
	TupleTableSlot *event =
		MakeSingleTupleTableSlot(RelationGetDescr(events->table), &TTSOpsMinimalTuple);
	TimestampTz timely = cutoffs[list_length(inlet->outlets)];
	TimestampTz now = GetCurrentTimestamp();
	TimestampTz oldest = DT_NOEND;
	TimestampTz newest = DT_NOBEGIN;

	tuplestore_select_read_pointer(events->rows,
								   tuplestore_alloc_read_pointer(events->rows, EXEC_FLAG_REWIND));
	tuplestore_rescan(events->rows);
	while (tuplestore_gettupleslot(events->rows, true, false, event))
	{
		TimestampTz time = time_of(event, inlet->time.column);

		CHECK_FOR_INTERRUPTS();
		oldest = Min(oldest, time);
		if (time > newest && time <= now + MOST_AHEAD)
			newest = time;
		if (time < timely)
			count_late(arrival, cutoffs, time);
	}
	ExecDropSingleTupleTableSlot(event);
	arrival->clock = Min(newest, now) > clock ? Min(newest, now) : DT_NOBEGIN;
	arrival->delay = oldest < clock ? clock - oldest : 0;
}

/*
 * Feeding the outputs
 */

/* The events reach an output without being read from their table. */
static void
require_reader(const StreamItem *output, Oid stream)
{
	if (pg_class_aclcheck(stream, GetUserId(), ACL_SELECT) == ACLCHECK_OK &&
		check_enable_rls(stream, InvalidOid, true) != RLS_ENABLED)
		return;
	ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			errmsg("the owner of %s \"%s\" may not read all of stream \"%s\"",
				   repl_item_noun(output), get_rel_name(output->relation), get_rel_name(stream)),
			errhint("Grant SELECT to role \"%s\" and exempt it from row security, or drop the %s.",
					GetUserNameFromId(GetUserId(), false), repl_item_noun(output)));
}

static SPIPlanPtr
plan_intake(const Inlet *inlet, StreamItem *output)
{
	const Recipe *recipe = repl_recipe_make(output, inlet->stream->relation);
	Oid type = recipe->time.type;
	SPIPlanPtr plan = SPI_prepare_cursor(
		psprintf("INSERT INTO %s %s", recipe->state, recipe->methods->intake(recipe, "$1")), 1,
		&type, CURSOR_OPT_GENERIC_PLAN);

	if (plan == NULL)
		elog(ERROR, "could not plan an intake: %s", SPI_result_code_string(SPI_result));
	return plan;
}

static void
describe_output(void *arg)
{
	errcontext("adding events to %s", (const char *) arg);
}

static void
feed(const Inlet *inlet, Outlet *outlet, int64 events, TimestampTz cutoff)
{
	const StreamItem *output = outlet->output;
	ErrorContextCallback frame = {
		error_context_stack, describe_output,
		psprintf("%s \"%s\"", repl_item_noun(output), get_rel_name(output->relation))};
	RoleScope scope = repl_output_enter(output);
	Datum argument = TimestampTzGetDatum(cutoff);

	error_context_stack = &frame;
	require_reader(output, inlet->stream->relation);

	SPIPlanPtr plan = events <= FEW_EVENTS && outlet->plan != NULL
						  ? outlet->plan
						  : plan_intake(inlet, outlet->output);

	if (events <= FEW_EVENTS && outlet->plan == NULL && SPI_keepplan(plan) == 0)
		outlet->plan = plan;

	int result = SPI_execute_plan(plan, &argument, NULL, false, 0);

	if (result < 0)
		elog(ERROR, "could not run an intake: %s", SPI_result_code_string(result));
	error_context_stack = frame.previous;
	repl_role_leave(scope);
}

/*
 * How a flow divides its transaction among writers is chance, so all of them go by one clock.
 * While a flow loads or catches up, that is the clock from before.
 */
static TimestampTz
clock_to_go_by(const StreamItem *stream, bool is_from_flow)
{
	if (is_from_flow && repl_stream_awaits_flow(stream->relation))
		return repl_item_read(stream->id)->held_clock;
	return repl_stream_clock(stream->id, !is_from_flow);
}

static void
take_events(const Events *events, bool is_from_flow)
{
	Oid relation = RelationGetRelid(events->table);
	Arrival arrival = {.events = tuplestore_tuple_count(events->rows)};
	EphemeralNamedRelationData named = {
		{EVENTS_NAME, relation, NULL, ENR_NAMED_TUPLESTORE, (double) arrival.events}, events->rows};

	if (arrival.events == 0)
		return;
	SPI_connect();
	SPI_register_relation(&named);
	GetTopTransactionId();
	LockDatabaseObject(RelationRelationId, relation, WRITERS_LOCK, RowExclusiveLock);

	const Inlet *inlet = find_inlet(events->table);
	TimestampTz clock = clock_to_go_by(inlet->stream, is_from_flow);
	TimestampTz *cutoffs = find_cutoffs(inlet, clock, &arrival);

	survey(inlet, events, cutoffs, clock, &arrival);
	foreach_item (Outlet, outlet, inlet->outlets)
		feed(inlet, outlet, arrival.events, cutoffs[outlet_index]);
	repl_arrival_insert(inlet->stream->id, &arrival);
	SPI_finish();
}

bool
repl_stream_has_writers(Oid stream)
{
	LOCKTAG tag;
	int count;

	SET_LOCKTAG_OBJECT(tag, MyDatabaseId, RelationRelationId, stream, WRITERS_LOCK);
	pfree(GetLockConflicts(&tag, ShareLock, &count));
	return count > 0;
}

/*
 * The two ways in
 */

Datum
repl_take_events(PG_FUNCTION_ARGS)
{
	const TriggerData *trigger = (TriggerData *) fcinfo->context;

	if (!CALLED_AS_TRIGGER(fcinfo) || !TRIGGER_FIRED_FOR_STATEMENT(trigger->tg_event) ||
		!TRIGGER_FIRED_BY_INSERT(trigger->tg_event) || trigger->tg_newtable == NULL)
		ereport(ERROR, errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
				errmsg("take_events() is only for the trigger that create_stream makes"));
	repl_shared_require();
	take_events(&(Events){trigger->tg_relation, trigger->tg_newtable}, false);
	return PointerGetDatum(NULL);
}

static void
see_row(Watcher *watcher, TupleTableSlot *old, TupleTableSlot *new)
{
	if (old == NULL)
		tuplestore_puttupleslot(((FlowWatcher *) watcher)->events.rows, new);
}

static void
end_watching(Watcher *watcher)
{
	const Events *events = &((FlowWatcher *) watcher)->events;

	PushActiveSnapshot(GetTransactionSnapshot());
	take_events(events, true);
	PopActiveSnapshot();
	tuplestore_end(events->rows);
}

static Watcher *
open_watcher(Relation table, const Trigger *trigger)
{
	if (trigger->tgenabled == TRIGGER_DISABLED)
		return NULL;

	FlowWatcher *watcher = palloc(sizeof(FlowWatcher));

	watcher->base = (Watcher){see_row, end_watching};
	watcher->events = (Events){table, tuplestore_begin_heap(false, false, work_mem)};
	return &watcher->base;
}

void
repl_intake_init(void)
{
	CacheRegisterRelcacheCallback(invalidate, 0);
	repl_watch_register(repl_take_events, open_watcher);
}
