/*
 * inspect.c
 *	  Looks at an existing table: its columns, its indexes, and whether a flow may feed it.
 *
 * What a route needs to transform rows is read without a lock, since the target of a paused table
 * may be under maintenance.
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/catalog.h"
#include "catalog/index.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/catcache.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "target/shards/shards.h"
#include "target/table/access.h"
#include "target/table/ddl/ddl.h"

/* NULL unless the index is valid, on plain columns, and covers every row. */
static TableIndex *
describe_index(Relation relation)
{
	Form_pg_index form = relation->rd_index;

	/* Reading its expressions would fold their constants, and so run the table owner's code. */
	if (!form->indisvalid ||
		!heap_attisnull(relation->rd_indextuple, Anum_pg_index_indexprs, NULL) ||
		!heap_attisnull(relation->rd_indextuple, Anum_pg_index_indpred, NULL))
		return NULL;

	TableIndex *index = palloc(sizeof(TableIndex));

	*index = (TableIndex){.index = form->indexrelid,
						  .method = relation->rd_rel->relam,
						  .unique = form->indisunique,
						  .deferrable = !form->indimmediate,
						  .primary = form->indisprimary};
	for (int i = 0; i < form->indnkeyatts; i++)
		index->columns = lappend_int(index->columns, form->indkey.values[i]);
	return index;
}

List *
repl_ddl_indexes(Oid relation)
{
	Relation table = relation_open(relation, AccessShareLock);
	List *oids = RelationGetIndexList(table);
	List *indexes = NIL;

	for (int i = 0; i < list_length(oids); i++)
	{
		Relation opened = relation_open(list_nth_oid(oids, i), AccessShareLock);
		TableIndex *index = describe_index(opened);

		if (index != NULL)
			indexes = lappend(indexes, index);
		relation_close(opened, AccessShareLock);
	}
	relation_close(table, AccessShareLock);
	return indexes;
}

TableIndex *
repl_ddl_primary_key(Oid relation)
{
	List *indexes = repl_ddl_indexes(relation);

	foreach_item (TableIndex, index, indexes)
		if (index->primary)
			return index;
	return NULL;
}

bool
repl_ddl_same_columns(const List *a, const List *b)
{
	return list_difference_int(a, b) == NIL && list_difference_int(b, a) == NIL;
}

AttrNumber
repl_ddl_find_column(Oid relation, const char *name)
{
	AttrNumber column = get_attnum(relation, name);

	return AttrNumberIsForUserDefinedAttr(column) ? column : InvalidAttrNumber;
}

static bool
is_added_column(const Target *target, const char *name)
{
	if (target->origin != NULL && strcmp(name, ORIGIN_COLUMN) == 0)
		return true;
	if (target->mode == WRITE_HISTORY)
		return strcmp(name, VALID_FROM_COLUMN) == 0 || strcmp(name, VALID_TO_COLUMN) == 0;
	return target->mode != WRITE_MIRROR &&
		   (strcmp(name, CHANGE_TYPE_COLUMN) == 0 || strcmp(name, CHANGE_DATE_COLUMN) == 0 ||
			strcmp(name, CHANGE_SEQ_COLUMN) == 0);
}

static const char *
other_remedy(const Target *target, const char *column)
{
	return is_added_column(target, column)
			   ? "or name a new target_table, which is created for this write_mode and origin"
			   : "or leave a source column out with exclude_columns or a projection";
}

AttrNumber
repl_ddl_fed_column(const Target *target, int position)
{
	const LayoutColumn *column = &target->layout->columns[position];
	AttrNumber found = repl_ddl_find_column(target->relation, column->name);

	if (found == InvalidAttrNumber)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
				errmsg("target table %s has no column \"%s\"",
					   repl_ddl_table_name(target->relation), column->name),
				errhint("Run: ALTER TABLE %s ADD %s %s; %s.", repl_ddl_table_name(target->relation),
						quote_identifier(column->name), repl_ddl_column_type(column),
						other_remedy(target, column->name)));
	return found;
}

static void
check_kind(Relation table, const char *name)
{
	Form_pg_class form = table->rd_rel;
	const char *reason = NULL;

	if (form->relkind != RELKIND_RELATION && form->relkind != RELKIND_PARTITIONED_TABLE &&
		form->relkind != RELKIND_FOREIGN_TABLE)
		reason = "It is neither an ordinary, a partitioned nor a foreign table.";
	else if (form->relpersistence == RELPERSISTENCE_TEMP)
		reason = "It is temporary.";
	else if (form->relpersistence == RELPERSISTENCE_UNLOGGED)
		reason = "It is unlogged, so a crash or a failover would empty it unnoticed.";
	else if (IsSystemRelation(table) ||
			 repl_ddl_schema_is_reserved(get_namespace_name(form->relnamespace)))
		reason = "It belongs to the server or to this extension.";

	if (reason != NULL)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE), errmsg("cannot replicate into %s", name),
				errdetail("%s", reason), errhint("Name another table with target_table."));
}

/* Rows are written as the table's owner, and without regard to policies. */
static void
check_rights(Relation table, const char *name)
{
	Form_pg_class form = table->rd_rel;

	repl_ddl_require_on_schema(form->relnamespace, "USAGE");
	repl_ddl_require_owner(form->relowner, "table", name);
	if (form->relrowsecurity && form->relforcerowsecurity &&
		!has_bypassrls_privilege(form->relowner))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("target table %s forces row-level security on its owner", name),
				errhint("Run: ALTER TABLE %s NO FORCE ROW LEVEL SECURITY;", name));
}

static bool
needs_value(Form_pg_attribute column)
{
	return !column->attisdropped && column->attnotnull && !column->atthasdef &&
		   !column->attidentity && get_typdefault(column->atttypid) == NULL;
}

static void
check_columns(const Target *target, TupleDesc descriptor, const char *name)
{
	for (int i = 0; i < target->layout->ncolumns; i++)
		repl_ddl_fed_column(target, i);

	for (int i = 0; i < descriptor->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(descriptor, i);

		if (needs_value(column) && repl_layout_find(target->layout, NameStr(column->attname)) < 0)
			ereport(ERROR, errcode(ERRCODE_INVALID_TABLE_DEFINITION),
					errmsg("column \"%s\" of target table %s is NOT NULL and would get no value",
						   NameStr(column->attname), name),
					errhint("Give it a default, drop its NOT NULL, or fill it in a projection."));
	}
}

/* A row's second version would be refused, long after the flow was defined. */
static void
check_room_for_versions(const Target *target, const char *name)
{
	List *indexes = repl_ddl_indexes(target->relation);
	List *key = NIL;

	for (int i = 0; i < target->layout->nkeys; i++)
	{
		const char *column = target->layout->columns[target->layout->keys[i]].name;

		if (strcmp(column, VALID_TO_COLUMN) != 0)
			key = lappend_int(key, repl_ddl_find_column(target->relation, column));
	}
	foreach_item (TableIndex, index, indexes)
		if (index->unique && list_difference_int(index->columns, key) == NIL)
			ereport(
				ERROR, errcode(ERRCODE_INVALID_TABLE_DEFINITION),
				errmsg("target table %s cannot hold the history of a row", name),
				errdetail("Its index \"%s\" allows only one version.", get_rel_name(index->index)),
				errhint("Name a new target_table, or make that index one that is not unique."));
}

void
repl_target_check(const Target *target)
{
	const char *name = repl_ddl_table_name(target->relation);
	Relation table = relation_open(target->relation, AccessShareLock);

	check_kind(table, name);
	check_rights(table, name);
	if (target->layout != NULL && target->mode == WRITE_HISTORY && !target->created)
		check_room_for_versions(target, name);
	if (target->layout != NULL)
		check_columns(target, RelationGetDescr(table), name);
	relation_close(table, NoLock);
}

List *
repl_target_own_key(const Target *target)
{
	Oid constraint;
	List *names = NIL;

	if (get_primary_key_attnos(target->relation, true, &constraint) == NULL)
		return NIL;

	HeapTuple index =
		SearchSysCacheCopy1(INDEXRELID, ObjectIdGetDatum(get_constraint_index(constraint)));
	Form_pg_index key = index == NULL ? NULL : (Form_pg_index) GETSTRUCT(index);

	for (int i = 0; key != NULL && i < key->indnkeyatts; i++)
	{
		char *name = get_attname(target->relation, key->indkey.values[i], false);

		if (!is_added_column(target, name))
			names = lappend(names, name);
	}
	return names;
}

List *
repl_target_generated_columns(const Target *target)
{
	CatCList *columns = SearchSysCacheList1(ATTNUM, ObjectIdGetDatum(target->relation));
	List *names = NIL;

	for (int i = 0; i < columns->n_members; i++)
	{
		Form_pg_attribute column = (Form_pg_attribute) GETSTRUCT(&columns->members[i]->tuple);

		if (column->attgenerated && !column->attisdropped)
			names = lappend(names, pstrdup(NameStr(column->attname)));
	}
	ReleaseSysCacheList(columns);
	return names;
}

bool
repl_target_has_rows(const Target *target)
{
	RoleScope scope = repl_role_enter(repl_target_owner(target));

	repl_foreign_watch(target);

	bool has_rows = repl_sql_run("SELECT FROM %s LIMIT 1", repl_ddl_own_rows(target)) > 0;

	repl_foreign_unwatch(target);
	repl_role_leave(scope);
	return has_rows;
}

Oid
repl_target_owner(const Target *target)
{
	Relation table = repl_access_open(target, AccessShareLock);
	Oid owner = table->rd_rel->relowner;

	relation_close(table, NoLock);
	return owner;
}

static bool
is_owned_by_stranger(Oid type)
{
	Oid owner = GetSysCacheOid1(TYPEOID, Anum_pg_type_typowner, ObjectIdGetDatum(type));

	return OidIsValid(owner) && owner != GetUserId() && !superuser_arg(owner);
}

Oid
repl_target_role_for_values(const Target *target)
{
	HeapTuple tuple = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(target->relation));
	Form_pg_class table = tuple == NULL ? NULL : (Form_pg_class) GETSTRUCT(tuple);

	if (table == NULL || table->relowner == GetUserId())
		return InvalidOid;
	repl_ddl_require_owner(table->relowner, "table", repl_ddl_table_name(target->relation));
	for (int column = 1; column <= table->relnatts; column++)
		if (is_owned_by_stranger(get_atttype(target->relation, (AttrNumber) column)))
			return table->relowner;
	return InvalidOid;
}

LayoutColumn *
repl_target_stored_columns(const Target *target)
{
	const Layout *layout = target->layout;
	LayoutColumn *stored = palloc(layout->ncolumns * sizeof(LayoutColumn));

	for (int i = 0; i < layout->ncolumns; i++)
	{
		LocalType column;

		get_atttypetypmodcoll(target->relation, repl_ddl_fed_column(target, i), &column.type,
							  &column.typmod, &column.collation);
		stored[i] = layout->columns[i];
		repl_layout_set_type(&stored[i], column.type, column.typmod, column.collation);
	}
	return stored;
}
