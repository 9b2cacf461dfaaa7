/*
 * remove.c
 *	  Drops streams, windows and patterns, also when a DROP statement has taken a part of one.
 */
#include "postgres.h"

#include "catalog/dependency.h"
#include "catalog/pg_class.h"
#include "commands/event_trigger.h"
#include "storage/lmgr.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "catalog/records.h"
#include "derive/streams/define.h"

PG_FUNCTION_INFO_V1(repl_forget_dropped_streams);

static bool
lock_if_exists(Oid relation, LOCKMODE lock)
{
	LockRelationOid(relation, lock);
	return SearchSysCacheExists1(RELOID, ObjectIdGetDatum(relation));
}

static void
drop_internal(Oid relation)
{
	if (lock_if_exists(relation, AccessExclusiveLock))
		performDeletion(&(ObjectAddress){RelationRelationId, relation, 0}, DROP_RESTRICT, 0);
}

static void
forget(const StreamItem *item)
{
	const StreamItem *stream = repl_item_read(item->stream_id);

	if (stream != NULL && lock_if_exists(stream->relation, ShareRowExclusiveLock))
	{
		repl_stream_lock(stream->relation);
		CacheInvalidateRelcacheByRelid(stream->relation);
	}
	repl_item_delete(item);
	if (item->kind == ITEM_STREAM)
		return;
	drop_internal(item->definition);
	drop_internal(item->state);
}

/* Results stay, unless it is they that were dropped. */
Datum
repl_forget_dropped_streams(PG_FUNCTION_ARGS)
{
	if (!CALLED_AS_EVENT_TRIGGER(fcinfo))
		elog(ERROR, "forget_dropped_streams() was not called as an event trigger");

	List *items = repl_catalog_exists() ? repl_items_broken() : NIL;

	foreach_item (StreamItem, item, items)
		forget(item);
	PG_RETURN_VOID();
}

void
repl_output_drop(const StreamItem *output, bool keep_table)
{
	forget(output);
	if (!keep_table)
		repl_sql_run("DROP TABLE %s", repl_relation_name(output->relation));
}

static void
detach(const StreamItem *stream)
{
	const char *table = repl_relation_name(stream->relation);

	repl_sql_run("DROP TRIGGER IF EXISTS " INTAKE_TRIGGER " ON %s", table);
	repl_sql_run("ALTER TABLE %s DROP CONSTRAINT IF EXISTS " TIME_CONSTRAINT, table);
	repl_stream_fit_storage(stream->relation, NO_DURATION);
}

void
repl_stream_drop(const StreamItem *stream, bool cascade)
{
	repl_stream_lock_to_change(stream->relation);

	List *outputs = repl_items_of_stream(stream->id);

	foreach_item (StreamItem, output, outputs)
	{
		if (!cascade)
			ereport(ERROR, errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
					errmsg("%s \"%s\" reads stream \"%s\"", repl_item_noun(output),
						   get_rel_name(output->relation), get_rel_name(stream->relation)),
					errhint("Drop it first, or pass cascade => true."));
		repl_output_drop(output, false);
	}
	forget(stream);
	if (stream->is_ours)
		repl_sql_run("DROP TABLE %s", repl_relation_name(stream->relation));
	else
		detach(stream);
}
