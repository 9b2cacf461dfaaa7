/*
 * settle.c
 *	  Applies a transaction's backlogs: takes the locks, becomes the owner, and chooses the way.
 *
 * At commit, tables are settled in the order of their ids.  So each comes after those it reads,
 * and transactions that have not read a derived table cannot deadlock over their locks.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "derive/tables/derivation.h"

/* Triggers on a derived table may change inputs in turn. */
#define MAX_SETTLEMENTS_AT_ONCE 10000

/* A derived table that this transaction has written. */
typedef struct Settled
{
	int id;
	List *causes;	   /* of int: per settlement, the command of its oldest change */
	List *effects;	   /* of int: and the first command that sees what it wrote */
	bool is_overtaken; /* another did before, and this transaction's snapshot does not show it */
} Settled;

typedef struct Settlement
{
	Derivation *derivation;
	bool must_recompute;
} Settlement;

static List *settled; /* in TopTransactionContext */
static bool is_settling;
static CommandId cause; /* while it is */

static Settled *
find_settled(int id)
{
	foreach_item (Settled, entry, settled)
		if (entry->id == id)
			return entry;
	return NULL;
}

static bool
is_after_our_snapshot(FullTransactionId writer)
{
	uint64 age =
		U64FromFullTransactionId(ReadNextFullTransactionId()) - U64FromFullTransactionId(writer);
	TransactionId xid = XidFromFullTransactionId(writer);

	return IsolationUsesXactSnapshot() && TransactionIdIsNormal(xid) && age > 0 &&
		   age < PG_INT32_MAX && !TransactionIdIsCurrentTransactionId(xid) &&
		   XidInMVCCSnapshot(xid, GetTransactionSnapshot());
}

static void
note_settled(int id, FullTransactionId former_writer)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	Settled *entry = find_settled(id);

	if (entry == NULL)
	{
		entry = palloc0(sizeof(Settled));
		entry->id = id;
		settled = lappend(settled, entry);
	}
	entry->causes = lappend_int(entry->causes, (int) cause);
	entry->effects = lappend_int(entry->effects, (int) GetCurrentCommandId(false));
	MemoryContextSwitchTo(caller);
	entry->is_overtaken |= is_after_our_snapshot(former_writer);
}

static void
follow_changes(void *arg)
{
	Settlement *settlement = arg;
	Pass *pass = repl_pass_begin(settlement->derivation);

	repl_backlog_take(pass);

	char *delta = repl_delta_sql(pass, pass->tree->root);
	Rows *changes = delta == NULL ? NULL : repl_pass_select(pass, STEP_DELTA, "result", delta);

	if (changes != NULL)
		repl_apply_changes(pass, settlement->derivation->store, changes);
	settlement->must_recompute = pass->must_recompute;
	repl_pass_end(pass);
}

static void
recompute(Derivation *derivation)
{
	repl_backlog_discard(derivation->table.id);

	Pass *pass = repl_pass_begin(derivation);

	if (pass->tree != NULL)
		foreach_item (Operator, group, pass->tree->groups)
			repl_apply_whole(pass, group->grouping->state, repl_group_state_sql(pass->tree, group));
	repl_apply_whole(pass, derivation->store, repl_result_sql(derivation));
	repl_pass_end(pass);
}

/*
 * A delta joins old rows with new ones, and an expression may fail for such a pair although the
 * query does not.  Recomputing tells whether an error is real.
 */
static bool
try_incrementally(Derivation *derivation)
{
	Settlement settlement = {.derivation = derivation};
	ErrorData *error = repl_attempt(follow_changes, &settlement);

	repl_store_being_written = InvalidOid;
	if (error != NULL && !repl_error_is_about_data(error->sqlerrcode))
		ReThrowError(error);
	return error == NULL && !settlement.must_recompute;
}

static void
bring_up_to_date(Derivation *derivation, bool anew)
{
	int id = derivation->table.id;
	DerivedState state = repl_derived_read_state(id);
	char *denial =
		derivation->tree == NULL ? NULL : repl_tree_denial(derivation->tree, GetUserId());
	bool was_suspended = derivation->tree != NULL && state.has_error;

	if (denial != NULL && (anew || !was_suspended))
		repl_suspend(derivation, denial, anew ? ERROR : WARNING);
	if (denial != NULL || (!anew && derivation->tree == NULL))
	{
		repl_backlog_discard(id);
		return;
	}

	bool recomputes = anew || was_suspended || !try_incrementally(derivation);

	if (recomputes)
		recompute(derivation);
	repl_derived_note_written(id, recomputes);
	if (was_suspended)
		repl_suspension_announce();
	note_settled(id, state.written_by);
}

static void
name_table(void *name)
{
	errcontext("keeping derived table %s", (char *) name);
	if (repl_error_is_about_data(geterrcode()))
		errhint("Correct the rows that its query reads, or drop the derived table.");
}

static void
settle_locked(Derivation *derivation, bool anew)
{
	ErrorContextCallback frame = {error_context_stack, name_table, derivation->store->name};
	bool was_read_only = XactReadOnly;

	cause = Min(repl_backlog_since(derivation->table.id), GetCurrentCommandId(false));
	PG_TRY();
	{
		/* The transaction may have been made read-only after it wrote. */
		XactReadOnly = false;
		is_settling = derivation->is_in_use = true;
		error_context_stack = &frame;
		PushCopiedSnapshot(GetLatestSnapshot());

		RoleScope scope = repl_derivation_enter(derivation);

		bring_up_to_date(derivation, anew);
		repl_role_leave(scope);
		PopActiveSnapshot();
	}
	PG_FINALLY();
	{
		XactReadOnly = was_read_only;
		is_settling = derivation->is_in_use = false;
		repl_store_being_written = InvalidOid;
	}
	PG_END_TRY();
}

/* An exclusive lock on the table itself would keep out VACUUM. */
void
repl_derived_lock(Oid relation)
{
	LockRelationOid(relation, RowExclusiveLock);
	LockDatabaseObject(RelationRelationId, relation, 0, ExclusiveLock);
}

/* Otherwise the changed rows are all that a pass reads. */
static bool
reads_inputs(const Tree *tree)
{
	foreach_item (Operator, op, tree->operators)
		if (op->kind == OPERATOR_JOIN || (op->kind == OPERATOR_GROUP && op->grouping->rereads))
			return true;
	return false;
}

/* Inputs first: whoever has one to itself, as after TRUNCATE, will want the derived table too. */
static Derivation *
lock(int id)
{
	Derivation *derivation = repl_derivation_get(id);

	if (derivation == NULL)
		return NULL;
	for (int i = 0; i < list_length(derivation->table.inputs); i++)
	{
		Oid input = list_nth_oid(derivation->table.inputs, i);

		LockRelationOid(input, AccessShareLock);
		if (get_rel_relkind(input) == RELKIND_PARTITIONED_TABLE && reads_inputs(derivation->tree))
			find_all_inheritors(input, AccessShareLock, NULL);
	}
	repl_derived_lock(derivation->table.relation);
	return repl_derivation_get(id);
}

static void
settle(int id, bool anew)
{
	MemoryContext context = repl_context_create(CurrentMemoryContext, "replication settlement");
	MemoryContext caller = MemoryContextSwitchTo(context);

	CommandCounterIncrement();

	Derivation *derivation = lock(id);

	if (derivation != NULL)
		settle_locked(derivation, anew);
	else
		repl_backlog_discard(id);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}

void
repl_settle_all(void)
{
	for (int count = 0, id; !is_settling && (id = repl_backlog_first()) != 0; count++)
	{
		if (count == MAX_SETTLEMENTS_AT_ONCE)
			ereport(ERROR, errcode(ERRCODE_INVALID_RECURSION),
					errmsg("derived tables keep changing their own inputs"),
					errhint("Change the triggers on them so that this comes to an end."));
		settle(id, false);
	}
}

/* "seen" keeps a table that is read along many ways from being visited as often. */
static void
settle_with_inputs(int id, CommandId reader, List **seen)
{
	Derivation *derivation = list_member_int(*seen, id) ? NULL : repl_derivation_get(id);
	List *inputs = derivation == NULL ? NIL : list_copy(derivation->table.inputs);

	*seen = lappend_int(*seen, id);
	for (int i = 0; i < list_length(inputs); i++)
	{
		Oid input = list_nth_oid(inputs, i);

		LockRelationOid(input, AccessShareLock);
		if (repl_guarded_id(input) != 0)
			settle_with_inputs(repl_guarded_id(input), reader, seen);
	}
	if (repl_backlog_since(id) < reader)
		settle(id, false);
}

static CommandId
effect_for(const Settled *entry, CommandId reader)
{
	for (int i = list_length(entry->causes) - 1; i >= 0; i--)
		if ((CommandId) list_nth_int(entry->causes, i) < reader)
			return (CommandId) list_nth_int(entry->effects, i);
	return FirstCommandId;
}

CommandId
repl_settle_to_read(int id, CommandId reader)
{
	CommandId command = reader;
	List *seen = NIL;

	settle_with_inputs(id, reader, &seen);
	foreach_item (Settled, entry, settled)
	{
		if (!list_member_int(seen, entry->id))
			continue;
		if (entry->is_overtaken)
			ereport(
				ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("could not serialize access to a derived table that another transaction "
					   "has changed too"),
				errhint("Run the transaction again, or read the table after it has committed."));
		command = Max(command, effect_for(entry, reader));
	}
	return command;
}

void
repl_settle_anew(int id)
{
	if (is_settling)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot compute a derived table while one is being written"),
				errhint("Do it outside of the derived table's query and triggers."));
	repl_settle_all();
	settle(id, true);
}

/* Marking the command as used gives the next one a higher number. */
CommandId
repl_settle_current_command(void)
{
	return is_settling ? cause : GetCurrentCommandId(true);
}

bool
repl_settle_is_running(void)
{
	return is_settling;
}

bool
repl_settle_concerns_readers(void)
{
	return !is_settling && (settled != NIL || repl_backlog_first() != 0);
}

static void
end_transaction(XactEvent event, void *arg)
{
	settled = NIL;
}

void
repl_settle_init(void)
{
	RegisterXactCallback(end_transaction, NULL);
}
