/*
 * apply.c
 *	  Writes signed rows to a store: what cancels is left alone, and the rest goes in as plain SQL.
 *
 * Plain statements keep the user's indexes and constraints, fire their triggers, and are seen by
 * every kind of capture.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "utils/lsyscache.h"

#include "change/tally.h"
#include "derive/tables/derivation.h"
#include "support/options.h"

/* What is left to write.  Each row is a count, and then old values, new ones, or both. */
typedef struct Writes
{
	const Store *store;
	Rows *deletes;
	Rows *updates;
	Rows *inserts;
	int64 deleted;
	Row *repeated; /* a row to delete that may yet come again */
	int64 repeats;
	MemoryContext context;
	Datum *values;
	bool *nulls;
} Writes;

Oid repl_store_being_written;

static List *
numbered_names(const Store *store, const char *prefix)
{
	List *names = NIL;

	for (int i = 0; i < store->layout.ncolumns; i++)
		names = lappend(names, psprintf("%s%d", prefix, i));
	return names;
}

static char *
numbered_sql(const Store *store, const char *prefix)
{
	return repl_text_join(numbered_names(store, prefix), ", ", false);
}

/* "sides" has a letter for each copy of the store's columns, which their names start with. */
static Rows *
add_rows(Pass *pass, const Store *store, const char *purpose, const char *sides)
{
	const Layout *layout = &store->layout;
	TupleDesc descriptor = CreateTemplateTupleDesc(1 + (int) strlen(sides) * layout->ncolumns);
	AttrNumber number = 1;

	TupleDescInitEntry(descriptor, number, "n", INT8OID, -1, 0);
	for (const char *side = sides; *side != '\0'; side++)
		for (int i = 0; i < layout->ncolumns; i++)
		{
			TupleDescInitEntry(descriptor, ++number, psprintf("%c%d", *side, i),
							   layout->columns[i].type, layout->columns[i].typmod, 0);
			TupleDescInitEntryCollation(descriptor, number, layout->columns[i].collation);
		}
	return repl_pass_add_rows(pass, psprintf("%s_%u", purpose, store->relation), descriptor);
}

static void
put(Writes *writes, Rows *rows, int64 count, const Row *first, const Row *second)
{
	int width = writes->store->layout.ncolumns;

	writes->values[0] = Int64GetDatum(count);
	memcpy(writes->values + 1, first->values, width * sizeof(Datum));
	memcpy(writes->nulls + 1, first->nulls, width * sizeof(bool));
	if (second != NULL)
	{
		memcpy(writes->values + 1 + width, second->values, width * sizeof(Datum));
		memcpy(writes->nulls + 1 + width, second->nulls, width * sizeof(bool));
	}
	tuplestore_putvalues(rows->store, rows->descriptor, writes->values, writes->nulls);
}

static void
end_repeats(Writes *writes)
{
	if (writes->repeated == NULL)
		return;
	put(writes, writes->deletes, writes->repeats, writes->repeated, NULL);
	writes->deleted += writes->repeats;
	pfree(writes->repeated);
	writes->repeated = NULL;
}

/* Equal rows must be looked up together, or each would find the same one. */
static void
add_delete(Writes *writes, const Row *row)
{
	const Layout *layout = &writes->store->layout;

	if (writes->repeated == NULL || !repl_row_same_image(layout, writes->repeated, row))
	{
		MemoryContext caller = MemoryContextSwitchTo(writes->context);

		end_repeats(writes);
		writes->repeated = repl_row_copy(layout, row);
		writes->repeats = 0;
		MemoryContextSwitchTo(caller);
	}
	writes->repeats++;
}

static void
sort_out(void *arg, const Change *change)
{
	Writes *writes = arg;

	if (change->kind == CHANGE_DELETE)
		add_delete(writes, change->old_row);
	else if (change->kind == CHANGE_UPDATE)
		put(writes, writes->updates, 1, change->old_row, change->new_row);
	else
		put(writes, writes->inserts, 1, change->new_row, NULL);
}

/* A FROM list that gives "found.place" for the old values of each row of "wanted". */
static char *
lookup_sql(const Store *store, const Rows *wanted)
{
	List *names = numbered_names(store, "o");

	return psprintf("%s w, LATERAL (SELECT ctid AS place FROM ONLY %s s (%s) WHERE %s = %s"
					" AND ROW(%s)::record *= ROW(%s)::record LIMIT w.n) found",
					wanted->name, store->name, numbered_sql(store, "o"),
					repl_store_hash(store, "s.", names), repl_store_hash(store, "w.", names),
					numbered_sql(store, "s.o"), numbered_sql(store, "w.o"));
}

static int64
write_rows(Pass *pass, const Store *store, const Rows *rows, const char *sql)
{
	if (repl_rows_count(rows) == 0)
		return 0;
	repl_store_being_written = store->relation;

	int64 written = repl_pass_write(pass, sql);

	repl_store_being_written = InvalidOid;
	return written;
}

static void
insert_rows(Pass *pass, const Store *store, const Rows *rows)
{
	char *columns = numbered_sql(store, "v");

	write_rows(pass, store, rows,
			   psprintf("INSERT INTO %s SELECT %s FROM %s s (n, %s)", store->name, columns,
						rows->name, columns));
}

/* False if a row was not there. */
static bool
remove_and_update(Pass *pass, const Writes *writes)
{
	const Store *store = writes->store;
	char *delete = psprintf("DELETE FROM ONLY %s t USING %s WHERE t.ctid = found.place",
							store->name, lookup_sql(store, writes->deletes));
	char *update =
		psprintf("UPDATE ONLY %s t SET (%s) = ROW(%s) FROM %s WHERE t.ctid = found.place",
				 store->name, repl_text_join(store->names, ", ", false), numbered_sql(store, "w.v"),
				 lookup_sql(store, writes->updates));

	return write_rows(pass, store, writes->deletes, delete) == writes->deleted &&
		   write_rows(pass, store, writes->updates, update) == repl_rows_count(writes->updates);
}

static void
check_columns(const Store *store, TupleDesc descriptor)
{
	bool fits = descriptor->natts == 1 + store->layout.ncolumns;

	for (int i = 0; fits && i < store->layout.ncolumns; i++)
		fits = getBaseType(TupleDescAttr(descriptor, i + 1)->atttypid) ==
			   getBaseType(store->layout.columns[i].type);
	if (!fits)
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("table %s does not have the columns of its query", store->name),
				errhint("Drop the derived table, and create it again."));
}

static void
add_to_tally(Tally *tally, const Store *store, const Rows *rows)
{
	TupleTableSlot *slot = MakeSingleTupleTableSlot(rows->descriptor, &TTSOpsMinimalTuple);

	check_columns(store, rows->descriptor);
	tuplestore_select_read_pointer(rows->store, 0);
	tuplestore_rescan(rows->store);
	while (tuplestore_gettupleslot(rows->store, true, false, slot))
	{
		Row row = {.values = slot->tts_values + 1, .nulls = slot->tts_isnull + 1};

		CHECK_FOR_INTERRUPTS();
		slot_getallattrs(slot);

		Change change = DatumGetInt32(slot->tts_values[0]) > 0 ? repl_change_between(NULL, &row)
															   : repl_change_between(&row, NULL);

		repl_tally_add(tally, &change);
		if (repl_tally_memory(tally) > repl_window_memory() / 2)
			repl_tally_spill(tally);
	}
	ExecDropSingleTupleTableSlot(slot);
}

void
repl_apply_changes(Pass *pass, const Store *store, Rows *changes)
{
	int width = 1 + 2 * store->layout.ncolumns;
	Tally *tally = repl_tally_create(&store->layout, false);
	Writes writes = {store,
					 .deletes = add_rows(pass, store, "deletes", "o"),
					 .updates = add_rows(pass, store, "updates", "ov"),
					 .inserts = add_rows(pass, store, "inserts", "v"),
					 .context = CurrentMemoryContext,
					 .values = palloc(width * sizeof(Datum)),
					 .nulls = palloc0(width * sizeof(bool))};

	add_to_tally(tally, store, changes);
	repl_tally_drain(tally, &(TallyOutput){sort_out, NULL, &writes}, repl_window_memory_kb / 2);
	end_repeats(&writes);
	if (remove_and_update(pass, &writes))
		insert_rows(pass, store, writes.inserts);
	else
		pass->must_recompute = true;
}

static bool
was_ever_written(const Store *store)
{
	Relation table = table_open(store->relation, RowExclusiveLock);
	bool has_pages = RelationGetNumberOfBlocks(table) > 0;

	table_close(table, NoLock);
	return has_pages;
}

void
repl_apply_whole(Pass *pass, const Store *store, const char *sql)
{
	char *name = psprintf("whole_%u", store->relation);

	if (!was_ever_written(store))
	{
		insert_rows(pass, store, repl_pass_select(pass, STEP_QUERY, name, sql));
		return;
	}
	sql = psprintf("%s UNION ALL SELECT -1, * FROM ONLY %s", sql, store->name);
	repl_apply_changes(pass, store, repl_pass_select(pass, STEP_QUERY, name, sql));
	if (pass->must_recompute)
		ereport(ERROR, errcode(ERRCODE_TRIGGERED_DATA_CHANGE_VIOLATION),
				errmsg("could not remove or update all outdated rows of table %s", store->name),
				errhint("Drop the trigger, rule or policy that holds back changes to it."));
}
