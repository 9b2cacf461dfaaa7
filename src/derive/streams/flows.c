/*
 * flows.c
 *	  Keeps a flow from giving a stream an event twice, and its loads and backlogs from being late.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"

#include "derive/streams/flows.h"
#include "derive/streams/recipe.h"
#include "support/support.h"
#include "worker/shared.h"

/* A flow that has not caught up for this long is working off a backlog, or cut off. */
#define BEHIND_MS (3 * PROBE_INTERVAL_MS)

struct RepeatGuard
{
	const Route *route;
	int column;
	TimestampTz latest_gone;
};

static StreamItem *
find_stream(Oid relation)
{
	StreamItem *item = repl_item_find(relation);

	return item != NULL && item->kind == ITEM_STREAM ? item : NULL;
}

static StreamItem *
stream_of(const Route *route)
{
	return route->outlet == NULL ? find_stream(route->target.relation) : NULL;
}

bool
repl_streams_use(Oid relation)
{
	return find_stream(relation) != NULL || repl_item_reading(relation, InvalidAttrNumber) != NULL;
}

void
repl_streams_protect(Oid relation, AttrNumber column, const char *action)
{
	const StreamItem *reader = repl_item_reading(relation, column);

	if (reader == NULL)
		return;

	const char *noun = repl_item_noun(reader);
	const char *name = repl_relation_name(reader->relation);

	ereport(
		ERROR, errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
		errmsg("cannot %s, because %s %s depends on it", action, noun, name),
		errhint(
			"First SELECT replication.drop_%s(%s, keep_table => true), and create a new one afterwards.",
			noun, quote_literal_cstr(name)));
}

bool
repl_stream_discards(const Route *route)
{
	const StreamItem *stream = stream_of(route);

	return stream != NULL && stream->retention == 0;
}

bool
repl_stream_has_let_go(const Route *route)
{
	const StreamItem *stream = stream_of(route);

	return stream != NULL && (stream->retention == 0 || stream->pruned_until != DT_NOBEGIN) &&
		   repl_feeder_has_written(route->table->id);
}

/* In the route's layout; -1 if the source does not give it. */
static int
time_column(const Route *route)
{
	Oid stream = route->target.relation;

	return repl_layout_find(route->layout,
							get_attname(stream, repl_event_time(stream).column, false));
}

Expiry *
repl_stream_expiry(const Route *route)
{
	if (!repl_stream_has_let_go(route))
		return NULL;

	const StreamItem *stream = stream_of(route);
	Expiry *expiry = palloc(sizeof(Expiry));

	*expiry = (Expiry){time_column(route), stream->pruned_until};
	if (stream->retention == 0 || expiry->column < 0)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("cannot tell which rows of %s stream \"%s\" has had", route->table->label,
				   get_rel_name(stream->relation)),
			stream->retention == 0 ? errdetail("The stream has no retention.")
								   : errdetail("The source does not give their event time."),
			errhint("Polling and reconciling need a retention, and the source's event time. To go "
					"on with new changes only, call alter_table with load_type => 'delta_only'."));
	return expiry;
}

RepeatGuard *
repl_stream_repeat_guard(const Route *route)
{
	if (route->layout->nkeys > 0 || route->table->write_mode != WRITE_MIRROR ||
		stream_of(route) == NULL || time_column(route) < 0)
		return NULL;

	RepeatGuard *guard = palloc(sizeof(RepeatGuard));

	*guard = (RepeatGuard){route, time_column(route), DT_NOBEGIN};
	return guard;
}

/* After a purge no time comes back, whereas after DDL all do; so the latest tells them apart. */
void
repl_stream_refuse_repeat(RepeatGuard *guard, const Change *change)
{
	const Row *row = change->kind == CHANGE_DELETE ? change->old_row : change->new_row;

	if (row->nulls[guard->column])
		return;

	TimestampTz time = DatumGetInt64(row->values[guard->column]);

	if (change->kind == CHANGE_DELETE)
		guard->latest_gone = Max(guard->latest_gone, time);
	else if (time == guard->latest_gone && time != DT_NOBEGIN)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("stream \"%s\" would count rows of %s twice",
				   get_rel_name(guard->route->target.relation), guard->route->table->label),
			errdetail("The table has no key, so rows that have changed look like new events."),
			errhint(
				"Call alter_table with a key, or with a projection that gives the rows as they were. To go on with new changes only, pass load_type => 'delta_only'."));
}

static bool
is_behind(int flow)
{
	bool behind = true;

	repl_shared_lock();
	for (int i = 0; i < repl_shared->nslots; i++)
	{
		const FlowSlot *slot = &repl_shared->slots[i];

		if (slot->database == MyDatabaseId && slot->flow == flow)
			behind = !slot->caught_up && repl_time_has_passed(slot->last_caught_up, BEHIND_MS);
	}
	repl_shared_unlock();
	return behind;
}

/* A load has no order, and a backlog none among its partitions, or among flows. */
bool
repl_stream_awaits_flow(Oid stream)
{
	List *feeders = repl_stream_feeders(stream);

	foreach_item (Feeder, feeder, feeders)
		if (feeder->is_loading || is_behind(feeder->flow))
			return true;
	return false;
}
