/*
 * change_table.c
 *	  Reads the keys that triggers on the source have logged, and removes those entries afterwards.
 *
 * A change table's first column tells its entries apart, and the key's columns have their names.
 * We read all that is there, and remove by the ids that we read, so an entry that commits late is
 * simply found later.  Where entries cannot be removed, a trail follows the first column instead.
 */
#include "postgres.h"

#include "access/table.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/tuplestore.h"

#include "source/fdw/fdw_source.h"
#include "support/support.h"

/* Oracle takes no more than 1000 values in a list. */
#define ENTRIES_PER_STATEMENT 500
#define KEPT "kept"
#define PURGED "purged"

struct Entries
{
	FdwSource *source;
	const char *name;			/* of the change table, as the user knows it */
	const char *foreign_name;	/* of its foreign table */
	List *columns;				/* its first, then the key's */
	FormData_pg_attribute *key; /* as the table itself has those */
	Tuplestorestate *store;
	TupleTableSlot *slot;
	bool are_kept;
	List *trail;
};

static void
refuse_change_table(const FdwSource *source, const Feed *feed, const char *problem)
{
	char *sql = repl_fdw_trigger_sql(source, feed);

	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("change table %s %s",
				   quote_qualified_identifier(feed->change_table.schema, feed->change_table.name),
				   problem),
			sql != NULL
				? errhint("%s", sql)
				: errhint("On the source, create it with a unique, growing first column and "
						  "the key's columns, and have triggers insert the old and the new "
						  "key of every changed row."));
}

SourceTable *
repl_fdw_change_table(FdwSource *source, const Feed *feed)
{
	SourceTable *log = repl_fdw_describe_one(source, feed->change_table);

	if (log == NULL)
		refuse_change_table(
			source, feed, psprintf("does not exist on server \"%s\"", source->base.config.server));
	foreach_item (SourceColumn, column, feed->key)
		if (repl_description_find(log, column->name) < 1)
			refuse_change_table(source, feed,
								psprintf("has no column \"%s\" after its first", column->name));
	return log;
}

bool
repl_fdw_entries_are_purged(List *fields)
{
	return fields == NIL || strcmp(llast(fields), KEPT) != 0;
}

/* Importing it again would cost the source more than the poll itself. */
static const SourceTable *
known_change_table(FdwSource *source, const Feed *feed)
{
	char *id = quote_qualified_identifier(feed->change_table.schema, feed->change_table.name);

	foreach_item (SourceTable, known, source->change_tables)
		if (strcmp(known->id, id) == 0)
			return known;

	const char *document = repl_fdw_change_table(source, feed)->document;
	MemoryContext caller = MemoryContextSwitchTo(source->context);

	source->change_tables = lappend(source->change_tables, repl_description_parse(document));
	MemoryContextSwitchTo(caller);
	return llast(source->change_tables);
}

static void
end_store(void *store)
{
	MemoryContext home = GetMemoryChunkContext(store);

	tuplestore_end(store);
	MemoryContextDelete(home);
}

/*
 * It ends with the current context, but must not lie in it: it may have a context of its own, and
 * children are deleted before their parent's callbacks run.
 */
static Tuplestorestate *
begin_store(void)
{
	MemoryContextCallback *on_delete = palloc(sizeof(MemoryContextCallback));
	MemoryContext caller =
		MemoryContextSwitchTo(repl_context_create(TopMemoryContext, "replication entries"));

	*on_delete = (MemoryContextCallback){.func = end_store,
										 .arg = tuplestore_begin_heap(true, true, work_mem)};
	MemoryContextSwitchTo(caller);
	MemoryContextRegisterResetCallback(caller, on_delete);
	return on_delete->arg;
}

static Entries *
create_entries(FdwSource *source, const Feed *feed, Relation table, const SourceTable *log)
{
	Entries *entries = palloc0(sizeof(Entries));

	entries->source = source;
	entries->name = pstrdup(log->id);
	entries->columns = list_make1((char *) log->columns[0].name);
	entries->key = palloc(list_length(feed->key) * sizeof(FormData_pg_attribute));
	foreach_item (SourceColumn, column, feed->key)
	{
		entries->columns = lappend(entries->columns, pstrdup(column->name));
		entries->key[column_index] = *repl_fdw_column(table, column->name);
	}
	entries->store = begin_store();
	return entries;
}

static void
store_entries(Entries *entries, Relation log, List *fields)
{
	Trail *trail = repl_fdw_trail_begin(repl_fdw_column(log, linitial(entries->columns)), fields);
	Cursor *cursor =
		repl_fdw_cursor_open(entries->source, log, entries->columns,
							 entries->are_kept ? repl_fdw_trail_condition(trail) : "true");
	TupleTableSlot *row;

	while ((row = repl_fdw_cursor_next(cursor)) != NULL)
	{
		if (entries->slot == NULL)
			entries->slot = MakeSingleTupleTableSlot(CreateTupleDescCopy(row->tts_tupleDescriptor),
													 &TTSOpsMinimalTuple);
		if (!row->tts_isnull[0])
			repl_fdw_trail_note(trail, row->tts_values[0]);
		tuplestore_puttupleslot(entries->store, row);
	}
	entries->trail = repl_fdw_trail_end(trail);
}

Entries *
repl_fdw_entries_read(FdwSource *source, const Feed *feed, Relation table, List *fields)
{
	const SourceTable *description = known_change_table(source, feed);
	Entries *entries = create_entries(source, feed, table, description);
	Relation log = repl_fdw_open(source, description, false);

	entries->foreign_name = repl_fdw_relation_name(log);
	entries->are_kept = !repl_fdw_entries_are_purged(fields);
	store_entries(entries, log, fields);
	table_close(log, NoLock);
	return entries;
}

static bool
next_entry(Entries *entries)
{
	if (entries->slot == NULL ||
		!tuplestore_gettupleslot(entries->store, true, true, entries->slot))
		return false;
	slot_getallattrs(entries->slot);
	return true;
}

static char *
entry_text(const Entries *entries, int column)
{
	TupleTableSlot *slot = entries->slot;

	if (slot->tts_isnull[column])
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("column \"%s\" is null in an entry of change table %s",
					   (char *) list_nth(entries->columns, column), entries->name),
				errhint("Delete the entry, and correct the trigger that wrote it."));
	return repl_value_text(TupleDescAttr(slot->tts_tupleDescriptor, column)->atttypid,
						   slot->tts_values[column]);
}

/* Spelled as the table's own columns would, whose types may differ from the change table's. */
static List *
entry_key(const Entries *entries)
{
	List *key = NIL;

	for (int i = 1; i < list_length(entries->columns); i++)
	{
		Form_pg_attribute column = &entries->key[i - 1];
		Oid input;
		Oid parameter;

		getTypeInputInfo(column->atttypid, &input, &parameter);
		key = lappend(key, repl_value_text(column->atttypid,
										   OidInputFunctionCall(input, entry_text(entries, i),
																parameter, column->atttypmod)));
	}
	return key;
}

static bool
are_integers(List *keys)
{
	foreach_item (List, key, keys)
		if (list_length(key) > 1 || strspn(linitial(key), "-0123456789") != strlen(linitial(key)))
			return false;
	return true;
}

static char *
equality(List *columns, List *key)
{
	List *terms = NIL;

	foreach_item (char, value, key)
		terms = lappend(terms, psprintf("%s = %s", quote_identifier(list_nth(columns, value_index)),
										quote_literal_cstr(value)));
	return repl_text_join(terms, " AND ", false);
}

/* No wrapper pushes down a comparison of rows, and mysql_fdw leaves the quotes in a list bare. */
static char *
condition_for(List *columns, List *keys)
{
	bool as_list = are_integers(keys);
	List *terms = NIL;

	foreach_item (List, key, keys)
		terms =
			lappend(terms, as_list ? quote_literal_cstr(linitial(key)) : equality(columns, key));
	if (!as_list)
		return repl_text_join(terms, " OR ", false);
	return psprintf("%s IN (%s)", quote_identifier(linitial(columns)),
					repl_text_join(terms, ", ", false));
}

List *
repl_fdw_entries_next(Entries *entries, char **condition)
{
	List *keys = NIL;

	while (list_length(keys) < ENTRIES_PER_STATEMENT && next_entry(entries))
		keys = lappend(keys, entry_key(entries));
	if (entries->slot != NULL)
		ExecClearTuple(entries->slot);
	*condition = condition_for(list_copy_tail(entries->columns, 1), keys);
	return keys;
}

/* Returns false if none was left. */
static bool
delete_some(Entries *entries)
{
	List *ids = NIL;

	while (list_length(ids) < ENTRIES_PER_STATEMENT && next_entry(entries))
		ids = lappend(ids, list_make1(entry_text(entries, 0)));
	ExecClearTuple(entries->slot);
	if (ids == NIL)
		return false;
	repl_fdw_watch_begin(entries->source);
	repl_sql_run("DELETE FROM ONLY %s WHERE %s", entries->foreign_name,
				 condition_for(entries->columns, ids));
	repl_fdw_watch_end();
	return true;
}

static void
delete_entries(void *arg)
{
	Entries *entries = arg;
	MemoryContext scratch = repl_context_create(CurrentMemoryContext, "replication purge");
	MemoryContext caller = MemoryContextSwitchTo(scratch);

	tuplestore_rescan(entries->store);
	while (delete_some(entries))
		MemoryContextReset(scratch);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
}

/* A change table that refuses is asked again by the next connection, as rights may be granted. */
char *
repl_fdw_entries_purge(Entries *entries)
{
	FdwSource *source = entries->source;
	bool were_kept = entries->are_kept;

	if (entries->slot == NULL || repl_text_position(source->unpurged, entries->name) >= 0)
		return NULL;

	ErrorData *error = repl_attempt(delete_entries, entries);

	entries->are_kept = error != NULL;
	if (error == NULL)
		return NULL;

	MemoryContext caller = MemoryContextSwitchTo(source->context);

	source->unpurged = lappend(source->unpurged, pstrdup(entries->name));
	MemoryContextSwitchTo(caller);
	return were_kept
			   ? NULL
			   : psprintf("entries stay in change table %s, which is read by its first column "
						  "from now on: %s",
						  entries->name, error->message);
}

List *
repl_fdw_entries_fields(const Entries *entries)
{
	return entries->are_kept ? lappend(list_copy(entries->trail), KEPT) : list_make1(PURGED);
}
