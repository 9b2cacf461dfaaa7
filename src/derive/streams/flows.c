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

int
repl_stream_time_column(const Route *route)
{
	Oid stream = route->target.relation;

	if (stream_of(route) == NULL)
		return -1;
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

	*expiry = (Expiry){repl_stream_time_column(route), stream->pruned_until};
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
