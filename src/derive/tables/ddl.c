/*
 * ddl.c
 *	  Keeps derived tables whole under DDL: follows what can be followed, and refuses the rest.
 *
 * Dependencies do most of it.  Statements are looked at for what those cannot know, and to give the
 * remedy.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/namespace.h"
#include "commands/extension.h"
#include "commands/tablecmds.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "tcop/utility.h"
#include "utils/acl.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"
#include "utils/snapmgr.h"

#include "catalog/records.h"
#include "compat.h"
#include "derive/tables/derivation.h"

static ProcessUtility_hook_type next_utility;

static Oid
find_relation(const RangeVar *name)
{
	return name == NULL ? InvalidOid : RangeVarGetRelid(name, NoLock, true);
}

/* Dropping a derived table drops the triggers on its inputs. */
static void
lock_with_inputs(const DropStmt *drop)
{
	List *relations = NIL;

	foreach_item (List, name, drop->objects)
	{
		Oid relation = find_relation(makeRangeVarFromNameList(name));
		DerivedTable *table = OidIsValid(relation) ? repl_derived_find(relation) : NULL;

		if (table != NULL && has_privs_of_role(GetUserId(), repl_relation_owner(relation)))
			relations = lappend_oid(list_concat(relations, table->inputs), relation);
	}
	repl_lock_together(relations, AccessExclusiveLock);
}

static void
protect_column(Oid relation, const char *name, const char *action)
{
	AttrNumber column = get_attnum(relation, name);

	if (column > 0)
		repl_refuse_if_read(
			relation, column, false,
			psprintf("%s column \"%s\" of table \"%s\"", action, name, get_rel_name(relation)));
}

static void
check_alteration(Oid relation, const AlterTableCmd *command)
{
	switch (command->subtype)
	{
		case AT_AddColumn:
			repl_refuse_if_derived(relation, "add a column to");
			break;
		case AT_DropColumn:
			repl_refuse_if_derived(relation, "drop a column of");
			if (command->behavior == DROP_CASCADE)
				repl_derived_tie_parts(0);
			else
				protect_column(relation, command->name, "drop");
			break;
		case AT_AlterColumnType:
			repl_refuse_if_derived(relation, "change a column's type in");
			protect_column(relation, command->name, "change the type of");
			break;
		case AT_SetUnLogged:
			repl_refuse_if_derived(relation, "stop logging");
			repl_refuse_if_followed(relation, "stop logging");
			break;
		case AT_SetAccessMethod:
			if (!repl_text_equal(command->name, "heap"))
				repl_refuse_if_followed(relation, "change the access method of");
			break;
		case AT_ForceRowSecurity:
			repl_refuse_if_derived(relation, "force row-level security on");
			break;
		case AT_DetachPartition:
			if (castNode(PartitionCmd, command->def)->concurrent)
				repl_refuse_if_followed(relation, "concurrently detach a partition from");
			break;
		default:
			if (repl_alteration_sets_expression(command))
				protect_column(relation, command->name, "change the expression of");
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
		repl_refuse_if_read(view, InvalidAttrNumber, true,
							psprintf("replace view \"%s\"", get_rel_name(view)));
}

/*
 * pg_restore --clean drops the parts of a derived table one by one, and the triggers first.  It is
 * known by the settings that each dump begins with.
 */
static void
release_parts_for_restore(const DropStmt *drop)
{
	if (drop->removeType != OBJECT_TRIGGER || check_function_bodies || row_security)
		return;

	DerivedTable *table =
		repl_derived_read(repl_trigger_id(strVal(llast(linitial(drop->objects)))));

	if (table != NULL && has_privs_of_role(GetUserId(), repl_relation_owner(table->relation)))
		repl_derived_dissolve(table);
}

static void
before_statement(Node *statement)
{
	if (IsA(statement, DropStmt))
		release_parts_for_restore((DropStmt *) statement);
	if (IsA(statement, DropStmt) ? !((DropStmt *) statement)->concurrent
								 : IsA(statement, DropOwnedStmt))
		repl_derived_tie_parts(0);
	if (IsA(statement, DropStmt) && ((DropStmt *) statement)->removeType == OBJECT_TABLE)
		lock_with_inputs((DropStmt *) statement);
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
		repl_upset_all(repl_derived_incremental());
	else if (IsA(statement, CreateFunctionStmt) || IsA(statement, AlterFunctionStmt))
		repl_derived_follow_function();
}

static bool
is_of_interest(const Node *statement)
{
	switch (nodeTag(statement))
	{
		case T_AlterEnumStmt:
		case T_AlterFunctionStmt:
		case T_AlterTableStmt:
		case T_CreateFunctionStmt:
		case T_CreateTrigStmt:
		case T_DropOwnedStmt:
		case T_DropStmt:
		case T_RenameStmt:
		case T_ViewStmt:
			return !XactReadOnly && !IsBinaryUpgrade && !creating_extension &&
				   repl_derived_may_exist();
		default:
			return false;
	}
}

/* The table or composite type whose attributes the statement adds, drops or renames; or NULL. */
static const RangeVar *
reshaped_relation(const Node *statement)
{
	const RenameStmt *rename = (const RenameStmt *) statement;

	if (IsA(statement, RenameStmt) &&
		(rename->renameType == OBJECT_ATTRIBUTE || rename->renameType == OBJECT_COLUMN))
		return rename->relation;
	if (IsA(statement, AlterTableStmt))
		foreach_item (AlterTableCmd, command, ((const AlterTableStmt *) statement)->cmds)
			if (command->subtype == AT_AddColumn || command->subtype == AT_DropColumn)
				return ((const AlterTableStmt *) statement)->relation;
	return NULL;
}

static void
follow_reshaping(const Node *statement)
{
	Oid relation = find_relation(reshaped_relation(statement));

	if (!OidIsValid(relation) || IsBinaryUpgrade || creating_extension || !repl_catalog_exists())
		return;
	CommandCounterIncrement();
	repl_derived_follow_row_type(relation);
}

/* COPY reads a table without the executor.  True if a newer snapshot was pushed for it. */
static bool
prepare_copy(const Node *statement)
{
	const CopyStmt *copy = (const CopyStmt *) statement;

	if (!IsA(statement, CopyStmt) || copy->is_from || copy->relation == NULL ||
		!ActiveSnapshotSet() || IsInParallelMode())
		return false;

	Oid relation = RangeVarGetRelid(copy->relation, AccessShareLock, true);
	CommandId reader = GetActiveSnapshot()->curcid;
	CommandId command = OidIsValid(relation) ? repl_reader_prepare(relation, reader) : reader;

	if (command != reader)
		repl_reader_push_snapshot(command);
	return command != reader;
}

/* Closing a cursor by its name leaves the others alone. */
static bool
closes_all(const Node *statement)
{
	return IsA(statement, ClosePortalStmt) &&
		   ((const ClosePortalStmt *) statement)->portalname == NULL;
}

static void
process_utility(PlannedStmt *statement, const char *text, bool read_only,
				ProcessUtilityContext context, ParamListInfo parameters,
				QueryEnvironment *environment, DestReceiver *destination,
				QueryCompletion *completion)
{
	bool is_watched = is_of_interest(statement->utilityStmt);
	bool renews = prepare_copy(statement->utilityStmt);
	bool withdrew = closes_all(statement->utilityStmt) && repl_commit_withdraw();

	if (is_watched)
		before_statement(statement->utilityStmt);
	(next_utility != NULL ? next_utility : standard_ProcessUtility)(
		statement, text, read_only, context, parameters, environment, destination, completion);
	if (renews)
		PopActiveSnapshot();
	if (withdrew)
		repl_commit_remind();
	follow_reshaping(statement->utilityStmt);
	if (is_watched)
	{
		after_statement(statement->utilityStmt);
		CommandCounterIncrement();
		repl_derived_forget_dropped();
	}
}

void
repl_derived_ddl_init(void)
{
	next_utility = ProcessUtility_hook;
	ProcessUtility_hook = process_utility;
}
