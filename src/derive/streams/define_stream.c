/*
 * define_stream.c
 *	  Makes a stream of a new or an existing table, as the caller.
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/namespace.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_type.h"
#include "commands/defrem.h"
#include "commands/tablecmds.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "derive/streams/define.h"

#define USUAL_MAX_SILENCE USECS_PER_MINUTE
#define DISCARDING "replication_discard"

static Oid
create_events_table(const RangeVar *name, const char *columns)
{
	NewName table = repl_name_resolve(name);
	char *statement = psprintf("CREATE TABLE %s (%s\n) USING heap", table.text, columns);

	if (repl_parse_one(statement, T_CreateStmt) == NULL)
		ereport(ERROR, errcode(ERRCODE_SYNTAX_ERROR),
				errmsg("columns must be a list of column definitions"));
	repl_sql_run("%s", statement);
	return repl_name_created(table);
}

/* Rows that are written to a partition or child would pass the trigger of its parent by. */
static void
check_events_table(Oid table)
{
	const StreamItem *item = repl_item_find(table);
	Relation relation = relation_open(table, NoLock);

	if (item != NULL)
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
				errmsg("\"%s\" is a %s already", get_rel_name(table), repl_item_noun(item)));
	if (relation->rd_rel->relkind != RELKIND_RELATION || has_superclass(table) ||
		relation->rd_rel->relpersistence == RELPERSISTENCE_TEMP ||
		find_inheritance_children(table, NoLock) != NIL)
		ereport(
			ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
			errmsg("\"%s\" cannot be a stream", get_rel_name(table)),
			errhint("Use a table that is not temporary, and has no partitions, parent or child."));
	relation_close(relation, NoLock);
}

static const char *
choose_event_time(Oid table, const char *given)
{
	Relation relation = relation_open(table, NoLock);
	List *times = NIL;

	for (int i = 0; i < RelationGetNumberOfAttributes(relation); i++)
	{
		Form_pg_attribute column = TupleDescAttr(RelationGetDescr(relation), i);
		Oid type = column->attisdropped ? InvalidOid : getBaseType(column->atttypid);

		if (type == TIMESTAMPTZOID || type == TIMESTAMPOID)
			times = lappend(times, pstrdup(NameStr(column->attname)));
	}
	relation_close(relation, NoLock);
	if (given != NULL ? repl_text_position(times, given) >= 0 : list_length(times) == 1)
		return given != NULL ? given : linitial(times);
	ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
			given != NULL ? errmsg("\"%s\" is not a timestamp column of stream \"%s\"", given,
								   get_rel_name(table))
						  : errmsg("stream \"%s\" needs an event_time", get_rel_name(table)),
			times != NIL ? errhint("Use one of %s.", repl_text_join(times, ", ", true))
						 : errhint("Give it a column of type timestamptz or timestamp."));
}

static void
stop_storing(Oid table)
{
	const char *name = repl_relation_name(table);

	LockRelationOid(table, AccessExclusiveLock);

	Round *round = repl_round_begin(NULL, DT_NOBEGIN);

	if (repl_round_read(psprintf("SELECT FROM %s LIMIT 1", name)) > 0)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("table \"%s\" holds rows, which a stream without retention would lose",
					   get_rel_name(table)),
				errhint("Give the stream a retention, or empty the table."));
	repl_round_end(round);
	repl_sql_run("ALTER TABLE %s SET ACCESS METHOD " DISCARDING, name);
}

/* Old events are deleted, which a published table allows only if it has an identity. */
static void
start_storing(Oid table, bool deletes)
{
	Relation relation = relation_open(table, NoLock);
	bool has_identity = OidIsValid(RelationGetReplicaIndex(relation));
	bool discards = relation->rd_rel->relam == get_table_am_oid(DISCARDING, false);

	relation_close(relation, NoLock);
	if (discards)
		repl_sql_run("ALTER TABLE %s SET ACCESS METHOD heap", repl_relation_name(table));
	if (deletes && !has_identity)
		repl_sql_run("ALTER TABLE %s REPLICA IDENTITY FULL", repl_relation_name(table));
}

void
repl_stream_fit_storage(Oid table, int64 retention)
{
	RoleScope scope = repl_role_enter(repl_relation_owner(table));

	repl_settings_pin(false);
	if (retention == 0)
		stop_storing(table);
	else
		start_storing(table, retention != NO_DURATION);
	repl_role_leave(scope);
}

static void
attach(const StreamItem *stream, const char *column)
{
	const char *table = repl_relation_name(stream->relation);

	repl_sql_run("ALTER TABLE %1$s DROP CONSTRAINT IF EXISTS " TIME_CONSTRAINT
				 ", ADD CONSTRAINT " TIME_CONSTRAINT
				 " CHECK ((%2$s >= '0001-01-01' AND %2$s < '10000-01-01') IS TRUE)",
				 table, column);
	repl_sql_run("CREATE OR REPLACE TRIGGER " INTAKE_TRIGGER " AFTER INSERT ON %s REFERENCING"
				 " NEW TABLE AS " EVENTS_NAME " EXECUTE FUNCTION replication.take_events()",
				 table);
	repl_sql_run("ALTER TABLE %s ENABLE ALWAYS TRIGGER " INTAKE_TRIGGER, table);
	repl_stream_fit_storage(stream->relation, stream->retention);
}

static void
start_clock(const StreamItem *stream, const char *column)
{
	Round *round = repl_round_begin(NULL, DT_NOBEGIN);
	TimestampTz newest =
		repl_round_time(psprintf("SELECT max(%1$s) FROM %2$s WHERE %1$s <= clock_timestamp()",
								 column, repl_relation_name(stream->relation)));

	repl_round_end(round);
	if (newest != DT_NOEND)
		repl_arrival_insert(stream->id, &(Arrival){.clock = newest});
}

void
repl_stream_create(StreamItem *stream, RangeVar *name, const char *columns, const char *event_time)
{
	stream->is_ours = columns != NULL;
	stream->relation = columns != NULL
						   ? create_events_table(name, columns)
						   : RangeVarGetRelidExtended(name, AccessExclusiveLock, 0,
													  RangeVarCallbackOwnsRelation, NULL);
	if (stream->max_silence == NO_DURATION)
		stream->max_silence = USUAL_MAX_SILENCE;
	check_events_table(stream->relation);

	const char *column = quote_identifier(choose_event_time(stream->relation, event_time));
	RoleScope scope = repl_role_enter(repl_relation_owner(stream->relation));

	repl_settings_pin(false);
	repl_setting_override("client_min_messages", "warning");
	attach(stream, column);
	repl_item_insert(stream);
	start_clock(stream, column);
	repl_role_leave(scope);
}

void
repl_stream_alter(const StreamItem *stream, int64 retention)
{
	repl_stream_lock_to_change(stream->relation);
	repl_arrivals_fold(stream->id);
	repl_stream_fit_storage(stream->relation, retention);
	repl_stream_store_retention(stream->id, retention);

	/* Wakes the worker. */
	repl_arrival_insert(stream->id, &(Arrival){.clock = DT_NOBEGIN});
}
