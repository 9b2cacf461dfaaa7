/*
 * objects.c
 *	  Knows which objects a derived table needs, and hears of those that come and go.
 *
 * The server tells us of partitions and drops one by one, whichever statement is behind them.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/objectaccess.h"
#include "catalog/partition.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_proc.h"
#include "common/string.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"

#include "derive/tables/derivation.h"
#include "derive/tables/derived.h"

/* After that, tables that are never free at once are waited for in turn. */
#define LOCK_ATTEMPTS 200

static object_access_hook_type next_access;

/* The derived tables (int) whose views the statement in hand has dropped; in TopMemoryContext. */
static List *dropped;
/* The function that was last created, replaced or altered. */
static Oid changed_function;

static _Noreturn void
refuse_for(Oid derived_table, const char *action)
{
	char *name = repl_relation_name(derived_table);

	ereport(
		ERROR, errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
		errmsg("cannot %s, because derived table %s depends on it", action, name),
		errhint("First SELECT replication.drop_derived_table(%s), and create it again afterwards.",
				quote_literal_cstr(name)));
}

void
repl_refuse_if_read(Oid relation, AttrNumber column, bool only_incremental, const char *action)
{
	Oid reader = repl_derived_reader(relation, column, only_incremental);

	if (OidIsValid(reader))
		refuse_for(reader, action);
}

void
repl_derived_protect(Oid relation, AttrNumber column, const char *action)
{
	repl_refuse_if_read(relation, column, false, action);
}

/* A partition has its ancestors' triggers, unless it is being dropped or attached. */
static List *
followers_of(Oid relation)
{
	List *tables = lappend_oid(get_partition_ancestors(relation), relation);
	List *ids = NIL;

	for (int i = 0; i < list_length(tables); i++)
		ids = list_concat_unique_int(ids, repl_capture_followers(list_nth_oid(tables, i)));
	return ids;
}

void
repl_refuse_if_followed(Oid relation, const char *action)
{
	List *ids = followers_of(relation);
	DerivedTable *table = ids == NIL ? NULL : repl_derived_read(linitial_int(ids));

	if (table != NULL)
		refuse_for(table->relation, psprintf("%s \"%s\"", action, get_rel_name(relation)));
}

void
repl_refuse_if_derived(Oid relation, const char *action)
{
	if (repl_guarded_id(relation) != 0)
		ereport(
			ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
			errmsg("cannot %s derived table \"%s\"", action, get_rel_name(relation)),
			errhint("Its query decides what it holds. Drop it, and create it with another query."));
}

void
repl_upset_all(const List *ids)
{
	for (int i = 0; i < list_length(ids); i++)
		repl_backlog_upset(list_nth_int(ids, i));
}

static bool
may_have_rows(Oid relation)
{
	Relation table = table_open(relation, NoLock);
	bool may = table->rd_rel->relkind != RELKIND_RELATION || RelationGetNumberOfBlocks(table) > 0;

	table_close(table, NoLock);
	return may;
}

static void
check_new_partition(Oid parent, Oid partition)
{
	List *tables = find_all_inheritors(partition, AccessShareLock, NULL);

	for (int i = 0; i < list_length(tables); i++)
		if (get_rel_relkind(list_nth_oid(tables, i)) == RELKIND_FOREIGN_TABLE ||
			get_rel_persistence(list_nth_oid(tables, i)) != RELPERSISTENCE_PERMANENT)
			repl_refuse_if_followed(parent, "add a foreign or unlogged partition to");
}

/* A child was added or removed; until the next command, pg_inherits still shows how it was. */
static void
follow_inheritance(Oid child, Oid parent)
{
	List *followers = followers_of(parent);

	repl_refuse_if_derived(parent, "add a child to");
	repl_refuse_if_derived(child, "give a parent to");
	if (followers == NIL)
		return;

	bool is_added = !list_member_oid(find_inheritance_children(parent, NoLock), child);

	if (is_added && get_rel_relkind(parent) != RELKIND_PARTITIONED_TABLE)
		repl_refuse_if_followed(parent, "add an inheritance child to");
	if (is_added)
		check_new_partition(parent, child);
	if (may_have_rows(child))
		repl_upset_all(followers);
}

static void
follow_drop(Oid relation)
{
	char *name = get_rel_name(relation);
	char *rest = "";
	int id = strncmp(name, "derived_", strlen("derived_")) == 0
				 ? strtoint(name + strlen("derived_"), &rest, 10)
				 : 0;

	if (strcmp(rest, "_query") == 0 && get_rel_namespace(relation) == repl_own_schema())
	{
		MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

		dropped = lappend_int(dropped, id);
		MemoryContextSwitchTo(caller);
	}
	else if (get_rel_relkind(relation) == RELKIND_RELATION && get_rel_relispartition(relation) &&
			 followers_of(relation) != NIL && may_have_rows(relation))
		repl_upset_all(followers_of(relation));
}

static void
access_object(ObjectAccessType access, Oid class, Oid object, int part, void *arg)
{
	if (next_access != NULL)
		next_access(access, class, object, part, arg);
	if (IsBinaryUpgrade || !IsNormalProcessingMode())
		return;
	if (access == OAT_POST_ALTER && class == InheritsRelationId)
		follow_inheritance(object, ((ObjectAccessPostAlter *) arg)->auxiliary_id);
	else if (access == OAT_DROP && class == RelationRelationId && part == 0)
		follow_drop(object);
	else if ((access == OAT_POST_CREATE || access == OAT_POST_ALTER) &&
			 class == ProcedureRelationId)
		changed_function = object;
	else if (access == OAT_TRUNCATE && get_rel_relispartition(object))
		repl_upset_all(followers_of(object));
}

/* The list may hold more, from a statement that failed. */
void
repl_derived_forget_dropped(void)
{
	while (dropped != NIL)
	{
		int id = llast_int(dropped);

		dropped = list_delete_last(dropped);

		DerivedTable *table = repl_derived_read(id);

		if (table == NULL || get_rel_name(table->definition) != NULL)
			continue;

		List *unused = repl_derived_delete(id);

		foreach_item (char, index, unused)
			repl_index_release(index, table->inputs);
	}
}

/* If the query can no longer be followed, the statement fails, and not every later writer. */
void
repl_derived_follow_function(void)
{
	CommandCounterIncrement();

	List *ids = repl_derived_callers(changed_function);

	for (int i = 0; i < list_length(ids); i++)
		repl_derivation_get(list_nth_int(ids, i));
	repl_upset_all(ids);
}

/* A composite value hashes, compares and prints by the attributes that its type has now. */
void
repl_derived_follow_row_type(Oid relation)
{
	List *holders = repl_row_type_holders(relation);

	for (int i = 0; i < list_length(holders); i++)
	{
		List *indexes = repl_hashing_indexes(list_nth_oid(holders, i));
		RoleScope scope = repl_role_enter(BOOTSTRAP_SUPERUSERID);

		for (int j = 0; j < list_length(indexes); j++)
			repl_sql_run("REINDEX INDEX %s", repl_relation_name(list_nth_oid(indexes, j)));
		repl_role_leave(scope);
		repl_upset_all(followers_of(list_nth_oid(holders, i)));
	}
}

void
repl_derived_dissolve(const DerivedTable *table)
{
	List *parts = repl_derived_parts(table->id, true);

	foreach_item (DerivedPart, part, parts)
		deleteDependencyRecordsForSpecific(part->object.classId, part->object.objectId,
										   DEPENDENCY_INTERNAL, RelationRelationId, part->table);
	repl_derived_delete(table->id);
	CacheInvalidateRelcacheByRelid(table->relation);
}

void
repl_derived_tie_parts(int id)
{
	List *parts = repl_derived_parts(id, false);

	foreach_item (DerivedPart, part, parts)
		recordDependencyOn(&part->object, &(ObjectAddress){RelationRelationId, part->table, 0},
						   DEPENDENCY_INTERNAL);
	CommandCounterIncrement();
}

/* Returns 0, or releases what it took and returns the relation that was not free. */
static Oid
lock_all_or_none(const List *relations, Oid awaited, LOCKMODE mode)
{
	LockRelationOid(awaited, mode);
	for (int i = 0; i < list_length(relations); i++)
	{
		if (ConditionalLockRelationOid(list_nth_oid(relations, i), mode))
			continue;
		for (int taken = 0; taken < i; taken++)
			UnlockRelationOid(list_nth_oid(relations, taken), mode);
		UnlockRelationOid(awaited, mode);
		return list_nth_oid(relations, i);
	}
	return InvalidOid;
}

/* Writers take these in any order, so waiting for one while holding another invites a deadlock. */
void
repl_lock_together(const List *relations, LOCKMODE mode)
{
	Oid awaited = relations == NIL ? InvalidOid : linitial_oid(relations);

	for (int attempt = 0; OidIsValid(awaited) && attempt < LOCK_ATTEMPTS; attempt++)
	{
		CHECK_FOR_INTERRUPTS();
		awaited = lock_all_or_none(relations, awaited, mode);
	}
	for (int i = 0; i < list_length(relations); i++)
		LockRelationOid(list_nth_oid(relations, i), mode);
}

void
repl_derived_objects_init(void)
{
	next_access = object_access_hook;
	object_access_hook = access_object;
}
