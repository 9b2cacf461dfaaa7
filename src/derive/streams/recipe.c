/*
 * recipe.c
 *	  What windows and patterns have in common: their definition, their owner, and pieces of SQL.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/relation.h"
#include "access/sysattr.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "parser/analyze.h"
#include "parser/parser.h"
#include "parser/parsetree.h"
#include "rewrite/rewriteHandler.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"
#include "utils/timestamp.h"

#include "derive/columns.h"
#include "derive/streams/recipe.h"

EventTime
repl_event_time(Oid stream)
{
	Oid constraint;
	Bitmapset *columns = get_relation_constraint_attnos(stream, TIME_CONSTRAINT, true, &constraint);
	EventTime time = {InvalidAttrNumber, InvalidOid};
	int member;

	if (bms_get_singleton_member(columns, &member))
	{
		time.column = (AttrNumber) (member + FirstLowInvalidHeapAttributeNumber);
		time.type = getBaseType(get_atttype(stream, time.column));
	}
	if (time.type != TIMESTAMPTZOID && time.type != TIMESTAMPOID)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("stream \"%s\" has lost its event time", get_rel_name(stream)),
				errdetail("The column, or its constraint \"%s\", was altered or dropped.",
						  TIME_CONSTRAINT),
				errhint("Undo that, or call drop_stream and create the stream again."));
	return time;
}

/*
 * Definitions
 */

static bool
joins_grown_table(const Query *query)
{
	bool has_join = false;
	bool has_grown = false;

	foreach_item (RangeTblEntry, entry, query->rtable)
	{
		has_join |= entry->rtekind == RTE_JOIN;
		has_grown |=
			entry->rtekind == RTE_RELATION && entry->inFromCl &&
			get_attname(entry->relid, (AttrNumber) (list_length(entry->eref->colnames) + 1),
						true) != NULL;
	}
	return has_join && has_grown;
}

/*
 * The deparser allows only a real table to have more columns than the join above it knows of, and
 * the stream will be replaced.  Parsed anew, the joins know all.
 */
static Query *
parse_anew(Query *query)
{
	char *text = pg_get_querydef(query, false);

	return parse_analyze_fixedparams(linitial(raw_parser(text, RAW_PARSE_DEFAULT)), text, NULL, 0,
									 NULL);
}

Query *
repl_definition_read(Oid view)
{
	Relation relation = relation_open(view, AccessShareLock);
	Query *query = copyObject(get_view_query(relation));

	relation_close(relation, NoLock);
	AcquireRewriteLocks(query, true, false);
	return joins_grown_table(query) ? parse_anew(query) : query;
}

List *
repl_definition_tables(const Query *query)
{
	List *indexes = NIL;

	for (int i = 1; i <= list_length(query->rtable); i++)
	{
		const RangeTblEntry *entry = rt_fetch(i, query->rtable);

		if (entry->rtekind == RTE_RELATION && entry->inFromCl)
			indexes = lappend_int(indexes, i);
	}
	return indexes;
}

/* The deparser prints the entry of a WITH query as its bare name, whatever that stands for. */
RangeTblEntry *
repl_named_entry(const char *name, const char *alias, List *columns)
{
	RangeTblEntry *entry = makeNode(RangeTblEntry);

	entry->rtekind = RTE_CTE;
	entry->ctename = pstrdup(name);
	entry->alias = makeAlias(alias, NIL);
	entry->eref = makeAlias(alias, columns);
	entry->inFromCl = true;
	return entry;
}

/* A subquery over the stream's named entry that gives each column its value, virtual ones too. */
static RangeTblEntry *
subquery_entry(RangeTblEntry *named, Relation stream)
{
	RangeTblEntry *entry = makeNode(RangeTblEntry);
	RangeTblRef *reference = makeNode(RangeTblRef);
	Query *query = makeNode(Query);
	List *names = named->eref->colnames;

	reference->rtindex = 1;
	query->commandType = CMD_SELECT;
	query->rtable = list_make1(named);
	query->jointree = makeFromExpr(list_make1(reference), NULL);
	foreach_item (String, name, names)
	{
		AttrNumber column = (AttrNumber) (name_index + 1);

		if (strVal(name)[0] != '\0')
			query->targetList =
				lappend(query->targetList, makeTargetEntry(repl_column_value(stream, column),
														   column, strVal(name), false));
	}
	entry->rtekind = RTE_SUBQUERY;
	entry->subquery = query;
	entry->alias = named->alias;
	entry->eref = named->eref;
	entry->inFromCl = true;
	return entry;
}

char *
repl_definition_over_events(Query *query, int stream_index)
{
	RangeTblEntry *entry = rt_fetch(stream_index, query->rtable);
	Relation stream = relation_open(entry->relid, AccessShareLock);
	List *columns = NIL;

	for (int i = 0; i < RelationGetNumberOfAttributes(stream); i++)
	{
		Form_pg_attribute column = TupleDescAttr(RelationGetDescr(stream), i);

		columns = lappend(
			columns, makeString(pstrdup(column->attisdropped ? "" : NameStr(column->attname))));
	}
	*entry =
		*subquery_entry(repl_named_entry(EVENTS_NAME, entry->eref->aliasname, columns), stream);
	relation_close(stream, NoLock);
	return pg_get_querydef(query, false);
}

/*
 * Recipes
 */

RoleScope
repl_output_enter(const StreamItem *output)
{
	RoleScope scope = repl_role_enter(repl_relation_owner(output->definition));

	repl_settings_pin(false);
	repl_setting_override("search_path", psprintf("%s, pg_temp", output->search_path));
	return scope;
}

/* A table's owner could have a trigger run as whoever writes it. */
void
repl_output_lock_table(const StreamItem *output, Oid table)
{
	LockRelationOid(table, RowExclusiveLock);
	if (!has_privs_of_role(repl_relation_owner(table), GetUserId()))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("table \"%s\" has another owner than view \"%s\", which defines it",
					   get_rel_name(table), get_rel_name(output->definition)),
				errhint("Give %s, %s and %s the same owner.", repl_relation_name(output->relation),
						repl_relation_name(output->state), repl_relation_name(output->definition)));
}

/* With no schema in the path, the deparser gives each name its own. */
Recipe *
repl_recipe_make(StreamItem *output, Oid stream)
{
	Recipe *recipe = palloc0(sizeof(Recipe));
	RoleScope scope = repl_role_enter(GetUserId());

	repl_setting_override("search_path", "pg_catalog, pg_temp");
	recipe->output = output;
	recipe->stream = stream;
	recipe->time = repl_event_time(stream);
	recipe->methods = repl_item_is_pattern(output) ? &repl_pattern_methods : &repl_window_methods;
	if (OidIsValid(output->state))
	{
		repl_output_lock_table(output, output->state);
		recipe->state = repl_relation_name(output->state);
	}
	recipe->methods->prepare(recipe, repl_definition_read(output->definition));
	repl_role_leave(scope);
	return recipe;
}

TimestampTz
repl_time_shift(TimestampTz time, int64 microseconds)
{
	return TIMESTAMP_NOT_FINITE(time) ? time : time + microseconds;
}

/* An event is late once a window that it falls into, or that it would open, has closed. */
TimestampTz
repl_output_cutoff(const StreamItem *output, TimestampTz clock)
{
	TimestampTz closed = repl_time_shift(clock, -output->lateness);

	return output->slide > 0 ? repl_window_last_end(output, closed)
							 : repl_time_shift(closed, -output->span);
}

/*
 * Pieces of SQL
 */

char *
repl_sql_numbered(const char *stem, int count)
{
	StringInfoData list;

	initStringInfo(&list);
	for (int i = 1; i <= count; i++)
		appendStringInfo(&list, ", %s%d", stem, i);
	return list.data;
}

char *
repl_sql_duration(int64 microseconds)
{
	return psprintf("interval '" INT64_FORMAT " microseconds'", microseconds);
}

/* The time zone is pinned to UTC, so both types read the text alike. */
char *
repl_sql_time(EventTime like, TimestampTz time)
{
	return psprintf("%s '%s'", like.type == TIMESTAMPOID ? "timestamp" : "timestamptz",
					timestamptz_to_str(time));
}

/* Keys are indexed by their hash, since they may be null, and of any length. */
char *
repl_sql_hash(const char *keys)
{
	return psprintf("pg_catalog.hash_record_extended(ROW(%s), 0)", keys + strlen(", "));
}

/* record_eq() takes nulls for equal, and each type's own idea of equality. */
char *
repl_sql_same_keys(const char *keys, const char *others)
{
	if (keys[0] == '\0')
		return "true";
	return psprintf("%s = %s AND pg_catalog.record_eq(ROW(%s), ROW(%s))", repl_sql_hash(keys),
					repl_sql_hash(others), keys + strlen(", "), others + strlen(", "));
}

/* OFFSET makes it one index scan for each outer row, whatever the statistics say. */
char *
repl_sql_lookup(const Recipe *recipe, const char *outer, const char *condition)
{
	return psprintf("LATERAL (SELECT s.ctid AS id, s.* FROM %s s WHERE NOT s.fresh AND %s AND %s"
					" OFFSET 0)",
					recipe->state,
					repl_sql_same_keys(repl_sql_numbered("s.k", recipe->nkeys),
									   repl_sql_numbered(psprintf("%s.k", outer), recipe->nkeys)),
					condition);
}
