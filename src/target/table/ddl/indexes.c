/*
 * indexes.c
 *	  The key and the other indexes of a created table.
 *
 * What is missing follows from the layout and the catalog alone, so a build that was cut short is
 * simply found again.  The key is built as a unique index, which takes only a share lock and so
 * runs beside the other builds, and is declared the primary key once they are done.
 */
#include "postgres.h"

#include "access/amapi.h"
#include "access/relation.h"
#include "catalog/dependency.h"
#include "catalog/pg_am.h"
#include "catalog/pg_class.h"
#include "commands/defrem.h"
#include "utils/builtins.h"
#include "utils/formatting.h"
#include "utils/lsyscache.h"
#include "utils/partcache.h"
#include "utils/rel.h"
#include "utils/typcache.h"

#include "target/table/bulk/btree.h"
#include "target/table/ddl/ddl.h"

#define KEY_REMEDY                                                                                 \
	"The flow's key must be unique and never null. Change key or projection with alter_table. "    \
	"If the target has kept rows from before a change of key, move out those that lack or share it."

static bool
is_partitioned(Oid relation)
{
	return get_rel_relkind(relation) == RELKIND_PARTITIONED_TABLE;
}

/* Unlike a default operator class, this tells json[] from integer[]. */
static bool
can_be_sorted(Oid type)
{
	return OidIsValid(lookup_type_cache(type, TYPECACHE_CMP_PROC)->cmp_proc);
}

void
repl_ddl_check_key(const Target *target)
{
	for (int i = 0; i < target->layout->nkeys; i++)
	{
		const LayoutColumn *column = &target->layout->columns[target->layout->keys[i]];

		if (!can_be_sorted(column->type))
			ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
					errmsg("column \"%s\" cannot be in the key of table %s", column->name,
						   quote_qualified_identifier(target->schema, target->name)),
					errdetail("Values of type %s cannot be sorted.", format_type_be(column->type)),
					errhint("Choose another key, or cast the column in a projection."));
	}
}

static List *
key_columns(const Target *target)
{
	List *columns = NIL;

	for (int i = 0; i < target->layout->nkeys; i++)
		columns = lappend_int(columns, repl_ddl_fed_column(target, target->layout->keys[i]));
	return columns;
}

/* The column may have been renamed since partition_by was written. */
static const char *
partition_column(const Target *target)
{
	if (!OidIsValid(target->relation))
		return repl_ddl_parse_scheme(target->partition_by).column;

	Relation table = relation_open(target->relation, AccessShareLock);
	AttrNumber column = get_partition_col_attnum(RelationGetPartitionKey(table), 0);

	relation_close(table, AccessShareLock);
	return column == InvalidAttrNumber ? "" : get_attname(target->relation, column, false);
}

char *
repl_target_renamed_partition_by(const Target *target)
{
	if (target->partition_by == NULL || !is_partitioned(target->relation))
		return NULL;

	PartitionScheme scheme = repl_ddl_parse_scheme(target->partition_by);
	const char *column = partition_column(target);

	if (strcmp(column, scheme.column) == 0 || repl_layout_find(target->layout, column) < 0)
		return NULL;
	return psprintf(
		"%s (%s%s)", asc_toupper(scheme.method, strlen(scheme.method)), quote_identifier(column),
		scheme.argument == NULL ? "" : psprintf(", %s", quote_literal_cstr(scheme.argument)));
}

static bool
key_can_be_unique(const Target *target)
{
	const Layout *layout = target->layout;
	bool partitioned = OidIsValid(target->relation) ? is_partitioned(target->relation)
													: target->partition_by != NULL;

	return layout->nkeys > 0 && !layout->key_may_be_null &&
		   (!partitioned ||
			repl_layout_is_key(layout, repl_layout_find(layout, partition_column(target))));
}

static bool
can_be_built(Oid relation, const TableIndex *index)
{
	int count = list_length(index->columns);

	if (!OidIsValid(index->method) || count == 0 || count > INDEX_MAX_KEYS)
		return false;

	const IndexAmRoutine *routine = GetIndexAmRoutineByAmId(index->method, true);

	if (routine == NULL || (count > 1 && !routine->amcanmulticol))
		return false;
	for (int i = 0; i < count; i++)
	{
		Oid type = get_atttype(relation, (AttrNumber) list_nth_int(index->columns, i));

		if (index->method == BTREE_AM_OID ? !can_be_sorted(type)
										  : !OidIsValid(GetDefaultOpClass(type, index->method)))
			return false;
	}
	return true;
}

/* The one of "indexes" that does the job of "wanted", or NULL. */
static TableIndex *
find_equivalent(const List *indexes, const TableIndex *wanted)
{
	foreach_item (TableIndex, index, indexes)
		if (index->method == wanted->method &&
			(wanted->unique
				 ? index->unique && repl_ddl_same_columns(index->columns, wanted->columns)
				 : equal(index->columns, wanted->columns)))
			return index;
	return NULL;
}

static TableIndex *
key_index(const Target *target)
{
	TableIndex *index = palloc(sizeof(TableIndex));

	*index = (TableIndex){.method = BTREE_AM_OID,
						  .columns = key_columns(target),
						  .unique = key_can_be_unique(target)};
	return index;
}

static TableIndex *
plain_index(const Target *target, const LayoutIndex *wanted)
{
	TableIndex *index = palloc0(sizeof(TableIndex));

	index->method = get_am_oid(wanted->method, true);
	for (int i = 0; i < list_length(wanted->columns); i++)
		index->columns = lappend_int(index->columns,
									 repl_ddl_fed_column(target, list_nth_int(wanted->columns, i)));
	return index;
}

/* Of TableIndex, the key's first. */
static List *
missing_indexes(const Target *target)
{
	if (!target->created)
		return NIL;

	List *existing = repl_ddl_indexes(target->relation);
	List *wanted = list_make1(key_index(target));
	List *missing = NIL;

	foreach_item (LayoutIndex, index, target->layout->indexes)
		wanted = lappend(wanted, plain_index(target, index));
	foreach_item (TableIndex, index, wanted)
		if (can_be_built(target->relation, index) && find_equivalent(existing, index) == NULL &&
			find_equivalent(missing, index) == NULL)
			missing = lappend(missing, index);
	return missing;
}

static char *
join_columns(Oid relation, const TableIndex *index, const char *separator, bool quote)
{
	List *names = NIL;

	for (int i = 0; i < list_length(index->columns); i++)
		names = lappend(names,
						get_attname(relation, (AttrNumber) list_nth_int(index->columns, i), false));
	return repl_text_join(names, separator, quote);
}

static char *
describe(Oid relation, const TableIndex *index)
{
	return psprintf("%s (%s)", index->unique ? "primary key" : get_am_name(index->method),
					join_columns(relation, index, ", ", true));
}

List *
repl_target_missing_indexes(const Target *target)
{
	List *missing = missing_indexes(target);
	List *descriptions = NIL;

	foreach_item (TableIndex, index, missing)
		descriptions = lappend(descriptions, describe(target->relation, index));
	return descriptions;
}

typedef struct Creation
{
	Oid relation;
	const TableIndex *index;
	const char *name;
} Creation;

static void
create_index(void *arg)
{
	const Creation *creation = arg;
	Oid relation = creation->relation;
	const TableIndex *index = creation->index;
	char *statement = psprintf(
		"CREATE %sINDEX %s ON %s USING %s (%s)", index->unique ? "UNIQUE " : "",
		quote_identifier(creation->name), repl_ddl_table_name(relation),
		quote_identifier(get_am_name(index->method)), join_columns(relation, index, ", ", true));

	if (index->method == BTREE_AM_OID && list_length(index->columns) == 1 &&
		repl_btree_suits(relation, (AttrNumber) linitial_int(index->columns)))
		repl_btree_create(relation, statement);
	else
		repl_sql_run("%s", statement);
}

static void
add_primary_key(Oid relation, const char *name, const char *definition)
{
	repl_ddl_run(psprintf("ALTER TABLE %s ADD CONSTRAINT %s PRIMARY KEY %s",
						  repl_ddl_table_name(relation), quote_identifier(name), definition),
				 0, KEY_REMEDY);
}

static void
build(Oid relation, const TableIndex *index)
{
	const char *name =
		index->unique
			? repl_ddl_reserve_name(relation, NULL, "pkey")
			: repl_ddl_reserve_name(relation, join_columns(relation, index, "_", false), "idx");

	/* A partitioned index cannot become a primary key later. */
	if (index->unique && is_partitioned(relation) && repl_ddl_primary_key(relation) == NULL)
		add_primary_key(relation, name,
						psprintf("(%s)", join_columns(relation, index, ", ", true)));
	else
		repl_ddl_advise(create_index, &(Creation){relation, index, name}, ERRCODE_UNIQUE_VIOLATION,
						KEY_REMEDY);
}

void
repl_target_build_index(const Target *target, const char *description)
{
	/* Other flows may want the same index, and the server names those of partitions itself. */
	if (target->origin != NULL || is_partitioned(target->relation))
		repl_ddl_lock_indexing(target->relation);

	List *missing = missing_indexes(target);

	foreach_item (TableIndex, index, missing)
		if (strcmp(describe(target->relation, index), description) == 0)
			build(target->relation, index);
}

void
repl_target_complete(const Target *target)
{
	if (!target->created || !key_can_be_unique(target) || is_partitioned(target->relation) ||
		repl_ddl_primary_key(target->relation) != NULL)
		return;

	TableIndex *index = find_equivalent(repl_ddl_indexes(target->relation), key_index(target));

	/* A unique constraint that the user has added serves as it is. */
	if (index != NULL && !OidIsValid(get_index_constraint(index->index)))
	{
		const char *name = get_rel_name(index->index);

		add_primary_key(target->relation, name, psprintf("USING INDEX %s", quote_identifier(name)));
	}
}

bool
repl_target_guards_key(const Target *target)
{
	if (target->layout->nkeys == 0 || target->layout->key_may_be_null)
		return false;
	if (target->created || !OidIsValid(target->relation))
		return key_can_be_unique(target);

	List *key = key_columns(target);
	List *indexes = repl_ddl_indexes(target->relation);

	foreach_item (TableIndex, index, indexes)
		if (index->unique && !index->deferrable && list_difference_int(index->columns, key) == NIL)
			return true;
	return false;
}

void
repl_ddl_drop_key(const Target *target, const List *key)
{
	const char *table = repl_ddl_table_name(target->relation);
	List *indexes = repl_ddl_indexes(target->relation);

	foreach_item (TableIndex, index, indexes)
	{
		if (!index->unique || !repl_ddl_same_columns(index->columns, key))
			continue;

		Oid constraint = get_index_constraint(index->index);

		repl_ddl_run(OidIsValid(constraint)
						 ? psprintf("ALTER TABLE %s DROP CONSTRAINT %s", table,
									quote_identifier(get_constraint_name(constraint)))
						 : psprintf("DROP INDEX %s", repl_ddl_table_name(index->index)),
					 ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST,
					 "The table's key has changed. Drop what depends on the old one.");
	}
}
