/*
 * ddl.c
 *	  Keeps derived tables whole under DDL: follows what can be followed, and refuses the rest.
 *
 * Dependencies do most of it.  Statements are looked at for what those cannot know, and to give the
 * remedy; partitions are heard of as they come and go, whichever statement moves them.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/catalog.h"
#include "catalog/dependency.h"
#include "catalog/namespace.h"
#include "catalog/objectaccess.h"
#include "catalog/partition.h"
#include "catalog/pg_inherits.h"
#include "commands/extension.h"
#include "commands/tablecmds.h"
#include "common/string.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "tcop/utility.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "catalog/records.h"
#include "derive/tables/derivation.h"
#include "derive/tables/derived.h"

static ProcessUtility_hook_type next_utility;
static object_access_hook_type next_access;

/* The derived tables (int) whose views the statement in hand has dropped; in TopMemoryContext. */
static List *dropped;

static bool
has_catalog(void)
{
	return !IsBinaryUpgrade && !creating_extension && repl_catalog_exists();
}

static Oid
find_relation(const RangeVar *name)
{
	return name == NULL ? InvalidOid : RangeVarGetRelid(name, NoLock, true);
}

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

static void
protect(Oid relation, AttrNumber column, bool only_incremental, const char *action)
{
	Oid reader = repl_derived_reader(relation, column, only_incremental);

	if (OidIsValid(reader))
		refuse_for(reader, action);
}

void
repl_derived_protect(Oid relation, AttrNumber column, const char *action)
{
	protect(relation, column, false, action);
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

static void
refuse_if_followed(Oid relation, const char *action)
{
	List *ids = followers_of(relation);
	DerivedTable *table = ids == NIL ? NULL : repl_derived_read(linitial_int(ids));

	if (table != NULL)
		refuse_for(table->relation, psprintf("%s \"%s\"", action, get_rel_name(relation)));
}

static void
refuse_if_derived(Oid relation, const char *action)
{
	if (repl_guarded_id(relation) != 0)
		ereport(
			ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
			errmsg("cannot %s derived table \"%s\"", action, get_rel_name(relation)),
			errhint("Its query decides what it holds. Drop it, and create it with another query."));
}

static void
upset(const List *ids)
{
	for (int i = 0; i < list_length(ids); i++)
		repl_backlog_upset(list_nth_int(ids, i));
}

/*
 * Partitions and drops
 */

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
			refuse_if_followed(parent, "add a foreign or unlogged partition to");
}

/* A child was added or removed; until the next command, pg_inherits still shows how it was. */
static void
follow_inheritance(Oid child, Oid parent)
{
	bool is_added = !list_member_oid(find_inheritance_children(parent, NoLock), child);
	List *followers = followers_of(parent);

	refuse_if_derived(parent, "add a child to");
	refuse_if_derived(child, "give a parent to");
	if (followers == NIL)
		return;
	if (is_added && get_rel_relkind(parent) != RELKIND_PARTITIONED_TABLE)
		refuse_if_followed(parent, "add an inheritance child to");
	if (is_added)
		check_new_partition(parent, child);
	if (may_have_rows(child))
		upset(followers);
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
			 may_have_rows(relation))
		upset(followers_of(relation));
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
	else if (access == OAT_TRUNCATE && get_rel_relispartition(object))
		upset(followers_of(object));
}

/* The list may hold more, from a statement that failed. */
static void
forget_dropped(void)
{
	while (dropped != NIL)
	{
		int id = llast_int(dropped);

		dropped = list_delete_last(dropped);

		DerivedTable *table = has_catalog() ? repl_derived_read(id) : NULL;

		if (table == NULL || get_rel_name(table->definition) != NULL)
			continue;

		List *unused = repl_derived_delete(id);

		foreach_item (char, index, unused)
			repl_index_release(index, table->inputs);
	}
}

void
repl_derived_tie_parts(void)
{
	List *parts = repl_derived_loose_parts();

	foreach_item (DerivedPart, part, parts)
		recordDependencyOn(&part->object, &(ObjectAddress){RelationRelationId, part->table, 0},
						   DEPENDENCY_INTERNAL);
	CommandCounterIncrement();
}

/* Writers lock an input before the derived table, so whoever drops its triggers must do so too. */
static void
lock_inputs_first(const DropStmt *drop)
{
	foreach_item (List, name, drop->objects)
	{
		Oid relation = find_relation(makeRangeVarFromNameList(name));
		DerivedTable *table = OidIsValid(relation) ? repl_derived_find(relation) : NULL;

		if (table == NULL || !has_privs_of_role(GetUserId(), repl_relation_owner(relation)))
			continue;
		for (int i = 0; i < list_length(table->inputs); i++)
			LockRelationOid(list_nth_oid(table->inputs, i), AccessExclusiveLock);
	}
}

/*
 * Statements
 */

static void
protect_column(Oid relation, const char *name, const char *action)
{
	AttrNumber column = get_attnum(relation, name);

	if (column > 0)
		protect(relation, column, false,
				psprintf("%s column \"%s\" of table \"%s\"", action, name, get_rel_name(relation)));
}

static void
check_alteration(Oid relation, const AlterTableCmd *command)
{
	switch (command->subtype)
	{
		case AT_AddColumn:
			refuse_if_derived(relation, "add a column to");
			break;
		case AT_DropColumn:
			refuse_if_derived(relation, "drop a column of");
			if (command->behavior == DROP_CASCADE)
				repl_derived_tie_parts();
			else
				protect_column(relation, command->name, "drop");
			break;
		case AT_AlterColumnType:
			refuse_if_derived(relation, "change a column's type in");
			protect_column(relation, command->name, "change the type of");
			break;
		case AT_SetUnLogged:
			refuse_if_derived(relation, "stop logging");
			refuse_if_followed(relation, "stop logging");
			break;
		case AT_SetAccessMethod:
			if (!repl_text_equal(command->name, "heap"))
				refuse_if_followed(relation, "change the access method of");
			break;
		case AT_ForceRowSecurity:
			refuse_if_derived(relation, "force row-level security on");
			break;
		case AT_DetachPartition:
			if (castNode(PartitionCmd, command->def)->concurrent)
				refuse_if_followed(relation, "concurrently detach a partition from");
			break;
		default:
			break;
	}
}

static void
protect_trigger(const char *name)
{
	if (strncmp(name, DERIVED_PREFIX, strlen(DERIVED_PREFIX)) == 0)
		ereport(ERROR, errcode(ERRCODE_RESERVED_NAME),
				errmsg("trigger name \"%s\" is reserved for derived tables", name),
				errhint("Such triggers come and go with their derived table."));
}

/* Others than its owner are refused by the statement itself, and need not learn more. */
static Oid
find_own_relation(const RangeVar *name)
{
	Oid relation = find_relation(name);

	if (!OidIsValid(relation) || !has_privs_of_role(GetUserId(), repl_relation_owner(relation)))
		return InvalidOid;
	return relation;
}

static void
check_alter_table(const AlterTableStmt *statement)
{
	Oid relation = find_own_relation(statement->relation);

	if (OidIsValid(relation))
		foreach_item (AlterTableCmd, command, statement->cmds)
			check_alteration(relation, command);
}

/* Stops at the first constant, which under a cast is its operand. */
static bool
find_constant(Node *node, Const **constant)
{
	if (node == NULL || !IsA(node, Const))
		return expression_tree_walker(node, find_constant, constant);
	*constant = (Const *) node;
	return true;
}

/* A restore creates a view as a row of nulls, if its query needs a key that comes later. */
static bool
is_placeholder(Oid view)
{
	const Query *query = repl_view_query(view);

	foreach_item (TargetEntry, target, query->targetList)
	{
		Const *constant;

		if (!find_constant((Node *) target->expr, &constant) || !constant->constisnull)
			return false;
	}
	return query->jointree->fromlist == NIL;
}

static void
check_replaced_view(const ViewStmt *statement)
{
	Oid view = statement->replace ? find_own_relation(statement->view) : InvalidOid;

	if (OidIsValid(view) && get_rel_relkind(view) == RELKIND_VIEW && !is_placeholder(view))
		protect(view, InvalidAttrNumber, true, psprintf("replace view \"%s\"", get_rel_name(view)));
}

static void
before_statement(Node *statement)
{
	if (IsA(statement, DropStmt) ? !((DropStmt *) statement)->concurrent
								 : IsA(statement, DropOwnedStmt))
		repl_derived_tie_parts();
	if (IsA(statement, DropStmt) && ((DropStmt *) statement)->removeType == OBJECT_TABLE)
		lock_inputs_first((DropStmt *) statement);
	else if (IsA(statement, AlterTableStmt))
		check_alter_table((AlterTableStmt *) statement);
	else if (IsA(statement, ViewStmt))
		check_replaced_view((ViewStmt *) statement);
	else if (IsA(statement, CreateTrigStmt) && ((CreateTrigStmt *) statement)->replace)
		protect_trigger(((CreateTrigStmt *) statement)->trigname);
	else if (IsA(statement, RenameStmt) && ((RenameStmt *) statement)->renameType == OBJECT_TRIGGER)
	{
		protect_trigger(((RenameStmt *) statement)->subname);
		protect_trigger(((RenameStmt *) statement)->newname);
	}
}

static void
follow_owner(Oid relation)
{
	DerivedTable *table = repl_derived_find(relation);
	List *parts = table == NULL ? NIL : lappend_oid(table->states, table->definition);

	for (int i = 0; i < list_length(parts); i++)
		ATExecChangeOwner(list_nth_oid(parts, i), repl_relation_owner(relation), true,
						  AccessExclusiveLock);
}

static void
follow_alteration(Oid relation, const AlterTableCmd *command)
{
	switch (command->subtype)
	{
		case AT_ChangeOwner:
			follow_owner(relation);
			break;
		case AT_EnableTrig:
		case AT_EnableReplicaTrig:
		case AT_EnableTrigAll:
		case AT_EnableTrigUser:
		case AT_DisableTrig:
		case AT_DisableTrigAll:
		case AT_DisableTrigUser:
			repl_triggers_restore(relation);
			break;
		default:
			break;
	}
}

static void
after_statement(Node *statement)
{
	if (IsA(statement, AlterTableStmt))
	{
		Oid relation = find_relation(((AlterTableStmt *) statement)->relation);

		CommandCounterIncrement();
		if (OidIsValid(relation))
			foreach_item (AlterTableCmd, command, ((AlterTableStmt *) statement)->cmds)
				follow_alteration(relation, command);
	}
	else if (IsA(statement, AlterEnumStmt) && ((AlterEnumStmt *) statement)->oldVal != NULL)
		upset(repl_derived_incremental());
}

static bool
is_of_interest(const Node *statement)
{
	switch (nodeTag(statement))
	{
		case T_AlterEnumStmt:
		case T_AlterTableStmt:
		case T_CreateTrigStmt:
		case T_DropOwnedStmt:
		case T_DropStmt:
		case T_RenameStmt:
		case T_ViewStmt:
			return !XactReadOnly && has_catalog();
		default:
			return false;
	}
}

/* COPY reads a table without the executor. */
static bool
prepare_copy(const Node *statement)
{
	const CopyStmt *copy = (const CopyStmt *) statement;

	if (!IsA(statement, CopyStmt) || copy->is_from || copy->relation == NULL ||
		!repl_settle_concerns_readers())
		return false;
	return repl_reader_prepare(RangeVarGetRelid(copy->relation, AccessShareLock, false),
							   GetActiveSnapshot());
}

static void
process_utility(PlannedStmt *statement, const char *text, bool read_only,
				ProcessUtilityContext context, ParamListInfo parameters,
				QueryEnvironment *environment, DestReceiver *destination,
				QueryCompletion *completion)
{
	bool is_watched = is_of_interest(statement->utilityStmt);
	bool renews = prepare_copy(statement->utilityStmt);

	if (is_watched)
		before_statement(statement->utilityStmt);
	if (renews)
		PushCopiedSnapshot(GetTransactionSnapshot());
	(next_utility != NULL ? next_utility : standard_ProcessUtility)(
		statement, text, read_only, context, parameters, environment, destination, completion);
	if (renews)
		PopActiveSnapshot();
	if (is_watched)
	{
		after_statement(statement->utilityStmt);
		CommandCounterIncrement();
		forget_dropped();
	}
}

void
repl_derived_ddl_init(void)
{
	next_utility = ProcessUtility_hook;
	ProcessUtility_hook = process_utility;
	next_access = object_access_hook;
	object_access_hook = access_object;
}
