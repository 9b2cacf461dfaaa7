/*
 * capture.c
 *	  The triggers that hear of changes to inputs, and those that keep others from writing results.
 *
 * Rows are taken in a trigger's WHEN condition, which is evaluated as soon as a row is written;
 * the trigger itself would fire only after the statement.  So the backlog agrees with the table at
 * any moment, also amid cascades and other triggers, and no event is queued in memory.
 *
 * A trigger's name says what it is for: PREFIX, the derived table's id, and then "guard" or the
 * input's position and an event.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/table.h"
#include "catalog/partition.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "common/string.h"
#include "executor/executor.h"
#include "optimizer/optimizer.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "compat.h"
#include "derive/columns.h"
#include "derive/tables/derivation.h"
#include "derive/watch.h"
#include "worker/shared.h"

PG_FUNCTION_INFO_V1(repl_note_change);
PG_FUNCTION_INFO_V1(repl_note_upheaval);
PG_FUNCTION_INFO_V1(repl_guard_derived_table);

typedef struct TriggerName
{
	int id;	   /* 0 if the trigger is not ours */
	int input; /* -1 for a guard */
} TriggerName;

/* What takes the rows of one table or partition for one backlog. */
typedef struct Tap
{
	Watcher watcher;
	Backlog *backlog;
	TupleDesc descriptor;
	Row old;
	Row new;
	AttrNumber *attributes; /* for a watcher: per column of the backlog, the leaf's */
	ExprState **formulas;	/* likewise; NULL but for a virtual column */
	ExprContext *context;	/* for those, if there is one */
} Tap;

static TriggerName
parse_name(const char *name)
{
	char *rest;

	if (strncmp(name, DERIVED_PREFIX, strlen(DERIVED_PREFIX)) != 0)
		return (TriggerName){0};

	int id = strtoint(name + strlen(DERIVED_PREFIX), &rest, 10);

	if (*rest != '_')
		return (TriggerName){0};
	return (TriggerName){id, strcmp(rest, "_guard") == 0 ? -1 : strtoint(rest + 1, NULL, 10)};
}

int
repl_trigger_id(const char *name)
{
	return parse_name(name).id;
}

/* The derived table, if the leaf holds rows of that input of it. */
static Derivation *
follower(TriggerName name, Oid leaf)
{
	Derivation *derivation = repl_derivation_get(name.id);

	if (derivation == NULL || name.input < 0 || name.input >= list_length(derivation->table.inputs))
		return NULL;

	Oid input = list_nth_oid(derivation->table.inputs, name.input);

	return input == leaf || list_member_oid(get_partition_ancestors(leaf), input) ? derivation
																				  : NULL;
}

static Row
blank_row(TupleDesc descriptor)
{
	return (Row){.values = palloc(descriptor->natts * sizeof(Datum)),
				 .nulls = palloc(descriptor->natts * sizeof(bool))};
}

static Tap *
open_tap(const Derivation *derivation, int input)
{
	Tap *tap = palloc0(sizeof(Tap));

	tap->backlog = repl_backlog_open(derivation, input);
	tap->descriptor = repl_backlog_descriptor(tap->backlog);
	tap->old = blank_row(tap->descriptor);
	tap->new = blank_row(tap->descriptor);
	return tap;
}

/*
 * Local statements
 */

/* Only in a trigger's condition is a system column read from the inner or the outer row. */
static bool
is_from_trigger(FunctionCallInfo fcinfo, int position)
{
	const FuncExpr *call = (FuncExpr *) fcinfo->flinfo->fn_expr;
	const Var *table = call != NULL && IsA(call, FuncExpr) ? list_nth(call->args, position) : NULL;

	return table != NULL && IsA(table, Var) && table->varattno == TableOidAttributeNumber &&
		   (table->varno == INNER_VAR || table->varno == OUTER_VAR);
}

static _Noreturn void
refuse_call(void)
{
	ereport(ERROR, errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
			errmsg("this function is only for the triggers of a derived table"),
			errhint("If a trigger has outlived its derived table, drop the trigger."));
}

static Row *
take_record(FunctionCallInfo fcinfo, int position, const Tap *tap, Row *row)
{
	if (PG_ARGISNULL(position))
		return NULL;

	HeapTupleHeader record = PG_GETARG_HEAPTUPLEHEADER(position);
	HeapTupleData tuple = {.t_len = HeapTupleHeaderGetDatumLength(record), .t_data = record};
	TupleDesc given =
		lookup_rowtype_tupdesc(HeapTupleHeaderGetTypeId(record), HeapTupleHeaderGetTypMod(record));

	if (given->natts != tap->descriptor->natts - 1)
		refuse_call();
	for (int i = 0; i < given->natts; i++)
		if (TupleDescAttr(given, i)->atttypid != TupleDescAttr(tap->descriptor, i + 1)->atttypid)
			refuse_call();
	heap_deform_tuple(&tuple, given, row->values + 1, row->nulls + 1);
	ReleaseTupleDesc(given);
	return row;
}

static Tap *
tap_for_call(FunctionCallInfo fcinfo, int table_position)
{
	repl_shared_require();
	if (PG_ARGISNULL(0) || PG_ARGISNULL(1) || !is_from_trigger(fcinfo, table_position))
		refuse_call();

	TriggerName name = {PG_GETARG_INT32(0), PG_GETARG_INT32(1)};
	Derivation *derivation = follower(name, PG_GETARG_OID(table_position));

	if (derivation == NULL)
		refuse_call();

	MemoryContext caller = MemoryContextSwitchTo(fcinfo->flinfo->fn_mcxt);
	Tap *tap = open_tap(derivation, name.input);

	MemoryContextSwitchTo(caller);
	return tap;
}

/* For foreign keys' sake, a row that has left one partition for another is shown once more. */
static bool
repeats_move(FunctionCallInfo fcinfo)
{
	if (PG_ARGISNULL(2) || PG_ARGISNULL(3))
		return false;
	return PG_GETARG_OID(2) != PG_GETARG_OID(3) ||
		   (fcinfo->flinfo->fn_extra == NULL &&
			get_rel_relkind(PG_GETARG_OID(2)) != RELKIND_RELATION);
}

Datum
repl_note_change(PG_FUNCTION_ARGS)
{
	if (repeats_move(fcinfo))
		PG_RETURN_BOOL(false);
	if (fcinfo->flinfo->fn_extra == NULL)
		fcinfo->flinfo->fn_extra = tap_for_call(fcinfo, PG_ARGISNULL(2) ? 3 : 2);

	Tap *tap = fcinfo->flinfo->fn_extra;

	repl_backlog_add(tap->backlog, take_record(fcinfo, 4, tap, &tap->old),
					 take_record(fcinfo, 5, tap, &tap->new));
	PG_RETURN_BOOL(false);
}

static const TriggerData *
trigger_call(FunctionCallInfo fcinfo)
{
	if (!CALLED_AS_TRIGGER(fcinfo))
		refuse_call();
	return (TriggerData *) fcinfo->context;
}

Datum
repl_note_upheaval(PG_FUNCTION_ARGS)
{
	const TriggerData *call = trigger_call(fcinfo);
	TriggerName name = parse_name(call->tg_trigger->tgname);

	if (follower(name, RelationGetRelid(call->tg_relation)) == NULL)
		refuse_call();
	repl_backlog_upset(name.id);
	PG_RETURN_POINTER(NULL);
}

static _Noreturn void
refuse_write(Relation table)
{
	ereport(
		ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
		errmsg("cannot change the rows of derived table \"%s\"", RelationGetRelationName(table)),
		errhint("Change the tables that its query reads."));
}

Datum
repl_guard_derived_table(PG_FUNCTION_ARGS)
{
	Relation table = trigger_call(fcinfo)->tg_relation;

	if (RelationGetRelid(table) != repl_store_being_written)
		refuse_write(table);
	PG_RETURN_POINTER(NULL);
}

/*
 * Flows
 */

static Row *
take_slot(const Tap *tap, TupleTableSlot *slot, Row *row)
{
	if (slot == NULL)
		return NULL;
	for (int i = 1; i < tap->descriptor->natts; i++)
	{
		if (tap->formulas[i] == NULL)
			row->values[i] = slot_getattr(slot, tap->attributes[i], &row->nulls[i]);
		else
		{
			tap->context->ecxt_scantuple = slot;
			row->values[i] = ExecEvalExpr(tap->formulas[i], tap->context, &row->nulls[i]);
		}
	}
	return row;
}

static void
see(Watcher *watcher, TupleTableSlot *old, TupleTableSlot *new)
{
	Tap *tap = (Tap *) watcher;

	repl_backlog_add(tap->backlog, take_slot(tap, old, &tap->old), take_slot(tap, new, &tap->new));
}

static Watcher *
watch_input(Relation leaf, const Trigger *trigger)
{
	TriggerName name = parse_name(trigger->tgname);
	Derivation *derivation =
		TRIGGER_FOR_INSERT(trigger->tgtype) ? follower(name, RelationGetRelid(leaf)) : NULL;

	if (derivation == NULL)
		return NULL;

	const InputTable *input = list_nth(derivation->tree->inputs, name.input);
	Tap *tap = open_tap(derivation, name.input);

	tap->watcher.see = see;
	tap->attributes = palloc(tap->descriptor->natts * sizeof(AttrNumber));
	tap->formulas = palloc0(tap->descriptor->natts * sizeof(ExprState *));
	for (int i = 1; i < tap->descriptor->natts; i++)
	{
		tap->attributes[i] =
			get_attnum(RelationGetRelid(leaf),
					   get_attname(input->relation,
								   (AttrNumber) list_nth_int(input->attributes, i - 1), false));
		if (!repl_column_is_virtual(RelationGetRelid(leaf), tap->attributes[i]))
			continue;
		tap->formulas[i] =
			ExecInitExpr(expression_planner(repl_column_value(leaf, tap->attributes[i])), NULL);
		if (tap->context == NULL)
			tap->context = CreateStandaloneExprContext();
	}
	return &tap->watcher;
}

static Watcher *
watch_result(Relation leaf, const Trigger *trigger)
{
	refuse_write(leaf);
}

void
repl_capture_init(void)
{
	repl_watch_register(repl_note_upheaval, watch_input);
	repl_watch_register(repl_guard_derived_table, watch_result);
}

/*
 * The triggers
 */

/* Only a table's owner could enable a trigger, and the right to create one is to suffice. */
static void
enable_always(Oid relation, const char *name)
{
	RoleScope scope = repl_role_enter(BOOTSTRAP_SUPERUSERID);

	repl_sql_run("ALTER TABLE %s ENABLE ALWAYS TRIGGER %s", repl_relation_name(relation),
				 quote_identifier(name));
	repl_role_leave(scope);
}

static void
create_trigger(Oid relation, const char *name, const char *events, const char *action)
{
	repl_sql_run("CREATE TRIGGER %s %s ON %s %s", name, events, repl_relation_name(relation),
				 action);
	enable_always(relation, name);
}

static char *
row_sql(const InputTable *input, const char *which)
{
	List *columns = NIL;

	for (int i = 0; i < list_length(input->attributes); i++)
		columns = lappend(columns,
						  psprintf("%s.%s", which,
								   quote_identifier(get_attname(
									   input->relation,
									   (AttrNumber) list_nth_int(input->attributes, i), false))));
	return psprintf("ROW(%s)", repl_text_join(columns, ", ", false));
}

static void
create_row_trigger(TriggerName name, const InputTable *input, const char *event, bool old, bool new)
{
	create_trigger(input->relation, psprintf(DERIVED_PREFIX "%d_%d_%s", name.id, name.input, event),
				   psprintf("AFTER %s", event),
				   psprintf("FOR EACH ROW WHEN (replication.note_change(%d, %d, %s, %s, %s, %s))"
							" EXECUTE FUNCTION replication.note_upheaval()",
							name.id, name.input, old ? "old.tableoid" : "NULL",
							new ? "new.tableoid" : "NULL",
							old ? row_sql(input, "old") : "NULL::record",
							new ? row_sql(input, "new") : "NULL::record"));
}

void
repl_capture_install(int id, const Tree *tree)
{
	foreach_item (InputTable, input, tree->inputs)
	{
		TriggerName name = {id, input_index};

		create_row_trigger(name, input, "insert", false, true);
		create_row_trigger(name, input, "update", true, true);
		create_row_trigger(name, input, "delete", true, false);
		create_trigger(input->relation, psprintf(DERIVED_PREFIX "%d_%d_truncate", id, name.input),
					   "AFTER TRUNCATE", "EXECUTE FUNCTION replication.note_upheaval()");
	}
}

void
repl_guard_install(int id, Oid relation)
{
	create_trigger(relation, psprintf(DERIVED_PREFIX "%d_guard", id),
				   "BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE",
				   "EXECUTE FUNCTION replication.guard_derived_table()");
}

int
repl_guarded_id(Oid relation)
{
	Relation table = RelationIdGetRelation(relation);
	int id = 0;

	if (table == NULL)
		return 0;
	for (int i = 0; table->trigdesc != NULL && i < table->trigdesc->numtriggers && id == 0; i++)
	{
		TriggerName name = parse_name(table->trigdesc->triggers[i].tgname);

		id = name.input < 0 ? name.id : 0;
	}
	RelationClose(table);
	return id;
}

/* Copies of their catalog rows, which can be read without a lock on the table. */
static List *
own_triggers(Oid relation)
{
	Relation catalog = table_open(TriggerRelationId, AccessShareLock);
	List *triggers = NIL;
	ScanKeyData key;
	HeapTuple tuple;

	ScanKeyInit(&key, Anum_pg_trigger_tgrelid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(relation));

	SysScanDesc scan = systable_beginscan(catalog, TriggerRelidNameIndexId, true, NULL, 1, &key);

	while ((tuple = systable_getnext(scan)) != NULL)
		if (parse_name(NameStr(((Form_pg_trigger) GETSTRUCT(tuple))->tgname)).id != 0)
			triggers = lappend(triggers, GETSTRUCT(heap_copytuple(tuple)));
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return triggers;
}

List *
repl_capture_followers(Oid relation)
{
	List *triggers = own_triggers(relation);
	List *ids = NIL;

	foreach_item (FormData_pg_trigger, trigger, triggers)
	{
		TriggerName name = parse_name(NameStr(trigger->tgname));

		if (name.input >= 0)
			ids = list_append_unique_int(ids, name.id);
	}
	return ids;
}

void
repl_triggers_restore(Oid relation)
{
	List *triggers = own_triggers(relation);

	foreach_item (FormData_pg_trigger, trigger, triggers)
		if (trigger->tgenabled != TRIGGER_FIRES_ALWAYS)
			enable_always(relation, NameStr(trigger->tgname));
}
