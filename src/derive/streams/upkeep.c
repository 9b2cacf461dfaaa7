/*
 * upkeep.c
 *	  Runs the rounds that are due, deletes old events, and decides what state may be forgotten.
 *
 * A stream's clock is its newest event time.  While no event moves it, time is taken to pass as it
 * does on the wall, so that deadlines and retention run out in silence too.  That only brings
 * results early: it makes no event late, so a backlog after an outage is counted in full.
 *
 * State is pruned by the safe clock, which no open writer has gone by an earlier one than.  The
 * held clock becomes safe when there is no writer, or when all transactions from before have ended.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/transam.h"
#include "access/xact.h"
#include "catalog/pg_class.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "derive/streams/recipe.h"
#include "worker/chore.h"
#include "worker/process.h"

#define ROUND_LOCK 2
/* One table that is locked must not hold up the database's other streams. */
#define LOCK_TIMEOUT "500ms"
#define PUT_OFF_MS 250
#define RETRY_MS 2000
/* Old events are looked for this many times in one retention, but within the next two. */
#define SWEEPS_PER_RETENTION 10
#define SHORTEST_SWEEP USECS_PER_SEC
#define LONGEST_SWEEP USECS_PER_HOUR

/* The item in hand, and what the steps so far have left undone. */
typedef struct Step
{
	int item;
	bool sifts;		 /* as in Round */
	bool is_put_off; /* for a lock or an error */
	bool is_watched; /* a stream may move on with no commit to wake us */
} Step;

void
repl_stream_lock(Oid stream)
{
	LockDatabaseObject(RelationRelationId, stream, ROUND_LOCK, ExclusiveLock);
}

static TimestampTz
present_time(const StreamItem *stream)
{
	return repl_time_shift(stream->clock, Max(GetCurrentTimestamp() - stream->clock_set, 0));
}

/* When the present will be "time", if nothing arrives. */
static TimestampTz
wall_time(const StreamItem *stream, TimestampTz time)
{
	if (TIMESTAMP_NOT_FINITE(stream->clock))
		return DT_NOEND;
	return repl_time_shift(time, stream->clock_set - stream->clock);
}

/*
 * Rounds
 */

/* A restore creates indexes once it has filled their tables. */
static void
require_restored(const StreamItem *output, Oid table)
{
	Relation relation = relation_open(table, RowExclusiveLock);

	if (RelationGetIndexList(relation) == NIL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("table \"%s\" has no index", RelationGetRelationName(relation)),
				errhint("Let the restore finish, or else drop the %s and create it again.",
						repl_item_noun(output)));
	relation_close(relation, NoLock);
}

static void
prune_state(Round *round, const StreamItem *stream)
{
	StreamItem *output = round->recipe->output;
	TimestampTz cutoff = repl_output_cutoff(output, stream->safe_clock);
	int64 step = output->slide > 0 ? 0 : output->span / 4;

	if (cutoff <= repl_time_shift(output->pruned_until, step))
		return;
	round->recipe->methods->prune(round, cutoff);
	output->pruned_until = cutoff;
}

/* Returns NULL, or if it sifts, why a row was left out. */
static char *
run_round(const StreamItem *stream, StreamItem *output, bool sifts)
{
	require_restored(output, output->relation);
	require_restored(output, output->state);

	MemoryContext caller = CurrentMemoryContext;
	RoleScope scope = repl_output_enter(output);
	Recipe *recipe = repl_recipe_make(output, stream->relation);
	Round *round =
		repl_round_begin(recipe, repl_time_shift(present_time(stream), -output->lateness));

	repl_output_lock_table(output, output->relation);
	round->sifts = sifts;

	TimestampTz next = recipe->methods->settle(round);
	char *error = repl_text_copy(caller, round->error);

	if (error == NULL)
		prune_state(round, stream);
	repl_round_end(round);
	repl_role_leave(scope);
	output->due = wall_time(stream, repl_time_shift(next, output->lateness));
	return error;
}

/* The column has no index of ours, which would slow every writer down. */
static void
delete_events(StreamItem *stream, TimestampTz until)
{
	EventTime time = repl_event_time(stream->relation);
	const char *table = repl_relation_name(stream->relation);
	const char *column = quote_identifier(get_attname(stream->relation, time.column, false));
	const char *old =
		psprintf("FROM ONLY %s WHERE %s < %s", table, column, repl_sql_time(time, until));
	TimestampTz newest = repl_round_time(psprintf("SELECT max(%s) %s", column, old));

	if (newest != DT_NOEND)
	{
		repl_round_run(psprintf("DELETE %s", old));
		stream->pruned_until = Max(stream->pruned_until, newest + 1);
	}
	if (repl_round_read(psprintf("SELECT FROM ONLY %s LIMIT 1", table)) > 0)
		stream->due = GetCurrentTimestamp();
}

static void
sweep(StreamItem *stream)
{
	stream->due = DT_NOEND;
	if (stream->retention <= 0 || TIMESTAMP_NOT_FINITE(stream->clock))
		return;
	LockRelationOid(stream->relation, RowExclusiveLock);

	RoleScope scope = repl_role_enter(repl_relation_owner(stream->relation));

	repl_settings_pin(false);

	Round *round = repl_round_begin(NULL, DT_NOBEGIN);

	delete_events(stream, present_time(stream) - stream->retention);
	repl_round_end(round);
	repl_role_leave(scope);
}

/* An output rests for as long as it has worked, so that it cannot keep a processor to itself. */
static void
work_on(const StreamItem *stream, StreamItem *item, bool sifts)
{
	TimestampTz began = GetCurrentTimestamp();
	int64 rest = Max(Min(item->retention / SWEEPS_PER_RETENTION, LONGEST_SWEEP), SHORTEST_SWEEP);
	const char *error = NULL;

	if (item->kind == ITEM_STREAM)
		sweep(item);
	else
		error = run_round(stream, item, sifts);

	TimestampTz ended = GetCurrentTimestamp();

	repl_item_store_progress(item, ended + Max(ended - began, item == stream ? rest : 0));
	if (error != NULL)
		repl_item_store_error(item->id, error,
							  TimestampTzPlusMilliseconds(ended + (ended - began), RETRY_MS));
}

void
repl_item_work(const StreamItem *stream, StreamItem *item)
{
	work_on(stream, item, false);
}

void
repl_stream_flush(const StreamItem *stream, TimestampTz until)
{
	repl_stream_lock(stream->relation);
	if (repl_item_read(stream->id) == NULL)
		return;
	repl_arrival_insert(stream->id, &(Arrival){.clock = until});
	repl_arrivals_fold(stream->id);

	StreamItem *folded = repl_item_read(stream->id);
	List *outputs = repl_items_of_stream(stream->id);

	foreach_item (StreamItem, output, outputs)
		repl_item_work(folded, output);
	repl_item_work(folded, folded);
}

/*
 * The chore
 */

static bool
have_earlier_ended(uint64 fence)
{
	uint64 next = U64FromFullTransactionId(ReadNextFullTransactionId());
	uint32 running = (uint32) next - GetLatestSnapshot()->xmin;

	/* A fence in the future is from the cluster that a dump was taken in. */
	return fence > next || next - running >= fence;
}

static void
move_clocks(StreamItem *stream)
{
	StreamItem before = *stream;

	if (!repl_stream_has_writers(stream->relation))
		stream->safe_clock = stream->held_clock;
	else if (have_earlier_ended(stream->fence_xid))
	{
		stream->safe_clock = Max(stream->safe_clock, stream->fence_clock);
		stream->fence_clock = stream->held_clock;
		stream->fence_xid = U64FromFullTransactionId(ReadNextFullTransactionId());
	}
	if (stream->held_clock < stream->clock && !repl_stream_awaits_flow(stream->relation))
		stream->held_clock = stream->clock;
	if (stream->safe_clock != before.safe_clock || stream->held_clock != before.held_clock ||
		stream->fence_clock != before.fence_clock)
		repl_stream_store_clocks(stream);
	if (stream->safe_clock != before.safe_clock)
		repl_stream_wake_outputs(stream->id);
}

static bool
try_lock(Oid stream)
{
	LOCKTAG tag;

	SET_LOCKTAG_OBJECT(tag, MyDatabaseId, RelationRelationId, stream, ROUND_LOCK);
	return LockAcquire(&tag, ExclusiveLock, false, true) != LOCKACQUIRE_NOT_AVAIL;
}

/* Returns the item's stream, locked; or NULL if one of the two is gone, or a user is at it. */
static StreamItem *
begin_step(Step *step)
{
	repl_transaction_begin();

	const StreamItem *item = repl_item_read(step->item);
	const StreamItem *stream = item == NULL ? NULL : repl_item_read(item->stream_id);

	if (stream != NULL && try_lock(stream->relation))
		return repl_item_read(stream->id);
	step->is_put_off = true;
	return NULL;
}

/*
 * Nothing wakes us when a prepared transaction commits, so we look again while there are writers.
 */
static void
gather(void *arg)
{
	Step *step = arg;
	StreamItem *stream = begin_step(step);

	if (stream != NULL)
	{
		step->is_watched |= repl_stream_has_writers(stream->relation);
		if (repl_arrivals_fold(stream->id))
			stream = repl_item_read(stream->id);
		move_clocks(stream);
		step->is_watched |= stream->safe_clock < stream->clock;
	}
	repl_transaction_commit();
}

static void
do_due_work(void *arg)
{
	Step *step = arg;
	StreamItem *stream = begin_step(step);
	StreamItem *item =
		stream == NULL || stream->id == step->item ? stream : repl_item_read(step->item);

	if (item != NULL)
		work_on(stream, item, step->sifts);
	repl_transaction_commit();
}

/* The statement that failed is of our making, and would tell the reader nothing. */
static void
report_fault(Step *step, Fault *fault)
{
	char *statement = strstr(fault->text, " (SQL statement");

	step->is_put_off = true;
	if (fault->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE ||
		ERRCODE_TO_CATEGORY(fault->sqlerrcode) == ERRCODE_TRANSACTION_ROLLBACK)
		return;
	if (statement != NULL)
		*statement = '\0';
	repl_transaction_begin();
	repl_item_store_error(
		step->item, psprintf("%s%s%s", fault->text, fault->remedy[0] ? ". " : "", fault->remedy),
		repl_time_after(RETRY_MS));
	repl_transaction_commit();
}

static void
take_step(void (*work)(void *arg), Step *step)
{
	Fault fault;

	step->sifts = false;
	if (repl_process_try(work, step, &fault))
		return;
	step->sifts = repl_error_is_about_data(fault.sqlerrcode);
	if (!step->sifts || !repl_process_try(work, step, &fault))
		report_fault(step, &fault);
}

static void
take_steps(void (*work)(void *arg), bool streams, Step *step)
{
	MemoryContext context = repl_context_create(TopMemoryContext, "replication streams");

	repl_transaction_begin();
	MemoryContextSwitchTo(context);

	List *items = repl_item_ids(streams);

	repl_transaction_commit();
	for (int i = 0; i < list_length(items); i++)
	{
		step->item = list_nth_int(items, i);
		take_step(work, step);
	}
	MemoryContextSwitchTo(TopMemoryContext);
	MemoryContextDelete(context);
}

static TimestampTz
keep_up(void)
{
	Step step = {0};

	SetConfigOption("lock_timeout", LOCK_TIMEOUT, PGC_SUSET, PGC_S_OVERRIDE);
	take_steps(gather, true, &step);
	take_steps(do_due_work, false, &step);
	repl_transaction_begin();

	TimestampTz due = repl_items_next_due();

	repl_transaction_commit();
	if (step.is_put_off)
		return repl_time_after(PUT_OFF_MS);
	return step.is_watched ? Min(due, repl_time_after(RETRY_MS)) : due;
}

void
repl_streams_init(void)
{
	repl_intake_init();
	repl_chore_register("streams", keep_up);
}
