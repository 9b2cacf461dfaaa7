/*
 * store.c
 *	  Describes a table of computed rows, and how they are found in it.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/table.h"
#include "catalog/namespace.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "derive/tables/store.h"
#include "support/support.h"

/* An index's expression must fit into a catalog row. */
#define MAX_HASHED_COLUMNS 64
/* An update's old and new values must fit into one row. */
#define MAX_UPDATED_COLUMNS 800

Oid
repl_own_schema(void)
{
	return get_namespace_oid("replication", true);
}

static void
describe_columns(Store *store, TupleDesc descriptor)
{
	store->layout.ncolumns = descriptor->natts;
	store->layout.columns = palloc0(descriptor->natts * sizeof(LayoutColumn));
	for (int i = 0; i < descriptor->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(descriptor, i);
		LayoutColumn *column = &store->layout.columns[i];

		column->name = pstrdup(NameStr(attribute->attname));
		column->comparable = true;
		repl_layout_set_type(column, attribute->atttypid, attribute->atttypmod,
							 attribute->attcollation);
		store->names = lappend(store->names, (char *) quote_identifier(column->name));
	}
}

/* An expression counts as position -1, as does a predicate. */
static List *
index_positions(Relation index)
{
	List *positions = RelationGetIndexPredicate(index) != NIL ? list_make1_int(-1) : NIL;

	for (int i = 0; i < index->rd_index->indnkeyatts; i++)
		positions = lappend_int(positions, index->rd_index->indkey.values[i] - 1);
	return positions;
}

/* Updates come in any order, so they must leave alone whatever the user has made unique. */
static List *
choose_update_key(Relation table, List *key)
{
	List *indexes = RelationGetIndexList(table);
	List *guarded = NIL;

	for (int i = 0; i < list_length(indexes); i++)
	{
		Relation index = index_open(list_nth_oid(indexes, i), AccessShareLock);

		if (index->rd_index->indisunique || index->rd_index->indisexclusion)
			guarded = list_concat_unique_int(guarded, index_positions(index));
		if (key == NIL && index->rd_index->indisprimary)
			key = index_positions(index);
		index_close(index, AccessShareLock);
	}
	if (RelationGetNumberOfAttributes(table) > MAX_UPDATED_COLUMNS ||
		list_difference_int(guarded, key) != NIL)
		return NIL;
	return key;
}

static bool
is_hashable(Oid type)
{
	return OidIsValid(lookup_type_cache(type, TYPECACHE_HASH_EXTENDED_PROC)->hash_extended_proc);
}

static List *
choose_hashed(const Store *store, const List *key)
{
	List *hashed = NIL;

	for (int i = 0; i < store->layout.ncolumns && list_length(hashed) < MAX_HASHED_COLUMNS; i++)
		if (store->by_equality
				? list_member_int(key, i) && is_hashable(store->layout.columns[i].type)
				: key == NIL || list_member_int(key, i))
			hashed = lappend_int(hashed, i);
	return hashed;
}

Store *
repl_store_describe(Oid relation, List *key, bool by_equality)
{
	Relation table = table_open(relation, AccessShareLock);
	Store *store = palloc0(sizeof(Store));
	List *update_key = choose_update_key(table, key);

	store->relation = relation;
	store->name = repl_relation_name(relation);
	store->by_equality = by_equality;
	describe_columns(store, RelationGetDescr(table));
	store->hashed = choose_hashed(store, key);
	store->layout.nkeys = list_length(update_key);
	store->layout.keys = palloc(store->layout.nkeys * sizeof(int));
	for (int i = 0; i < store->layout.nkeys; i++)
		store->layout.keys[i] = list_nth_int(update_key, i);
	table_close(table, NoLock);
	return store;
}

char *
repl_store_hash(const Store *store, const char *alias, const List *names)
{
	List *columns = NIL;

	if (store->hashed == NIL)
		return "0";
	for (int i = 0; i < list_length(store->hashed); i++)
		columns =
			lappend(columns, psprintf("%s%s", alias,
									  (char *) list_nth(names, list_nth_int(store->hashed, i))));
	return psprintf(store->by_equality ? "pg_catalog.hash_record_extended(ROW(%s), 0::int8)"
									   : "replication.row_hash(ROW(%s))",
					repl_text_join(columns, ", ", false));
}

void
repl_store_create_index(const Store *store, const char *name)
{
	if (store->hashed != NIL)
		repl_sql_run("CREATE INDEX %s ON %s (%s)", quote_identifier(name), store->name,
					 repl_store_hash(store, "", store->names));
}
