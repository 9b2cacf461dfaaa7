/*
 * part.c
 *	  Opens the target table or one of its partitions, and maps the layout's rows to its own.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "executor/nodeModifyTable.h"
#include "nodes/makefuncs.h"
#include "parser/parse_coerce.h"
#include "rewrite/rewriteHandler.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "target/table/access.h"
#include "target/table/writer.h"

typedef struct ColumnDefault
{
	int attribute;
	ExprState *value;
} ColumnDefault;

static void
check_kind(Relation relation)
{
	char kind = relation->rd_rel->relkind;

	/* The flow then plans anew, and writes the table another way. */
	if (kind == RELKIND_FOREIGN_TABLE)
		ereport(ERROR, errcode(ERRCODE_REPL_RESCAN),
				errmsg("foreign table \"%s\" has become a partition of the target",
					   RelationGetRelationName(relation)));
	if ((kind != RELKIND_RELATION && kind != RELKIND_PARTITIONED_TABLE) ||
		!RelationIsPermanent(relation))
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("cannot replicate into relation \"%s\"", RelationGetRelationName(relation)),
				errdetail("A target and its partitions must be logged tables."),
				errhint("Make it logged, detach the partition, or choose another target table."));
}

/* It would fire at the commit, with the rights of the flow's owner in place of the table's. */
static void
refuse_deferred(Relation relation, const Trigger *trigger)
{
	ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("trigger \"%s\" of table \"%s\" is deferred, and a flow cannot fire such a one",
				   trigger->tgname, RelationGetRelationName(relation)),
			errhint("Create it anew as INITIALLY IMMEDIATE, or have flows pass over it with "
					"ALTER TABLE ... ENABLE TRIGGER."));
}

/*
 * Makes our copy of the triggers fire as under session_replication_role = replica.  Setting that
 * would also lift foreign keys and triggers from whatever those triggers write to other tables.
 */
static bool
enable_replica_triggers(Relation relation, TriggerDesc *triggers)
{
	bool any = false;

	for (int i = 0; triggers != NULL && i < triggers->numtriggers; i++)
	{
		Trigger *trigger = &triggers->triggers[i];
		bool fires = TRIGGER_FOR_ROW(trigger->tgtype) &&
					 (trigger->tgenabled == TRIGGER_FIRES_ON_REPLICA ||
					  trigger->tgenabled == TRIGGER_FIRES_ALWAYS) &&
					 !repl_watch_replaces(trigger);

		if (fires && trigger->tginitdeferred)
			refuse_deferred(relation, trigger);
		trigger->tgenabled = fires ? TRIGGER_FIRES_ALWAYS : TRIGGER_DISABLED;
		any |= fires;
	}
	return any;
}

/*
 * The executor would look a function up at its first call, and leave its state in the memory of
 * that row or batch.  A SECURITY DEFINER one would find it gone at the next.
 */
static void
look_up_triggers(ResultRelInfo *info)
{
	for (int i = 0; i < info->ri_TrigDesc->numtriggers; i++)
		if (info->ri_TrigDesc->triggers[i].tgenabled != TRIGGER_DISABLED)
			fmgr_info(info->ri_TrigDesc->triggers[i].tgfoid, &info->ri_TrigFunctions[i]);
}

/* UPDATE OF triggers learn from the range table which columns are set: all that we feed. */
static void
declare_updated_columns(Writer *writer, Part *leaf)
{
	EState *estate = writer->estate;
	RangeTblEntry *entry = makeNode(RangeTblEntry);

	entry->rtekind = RTE_RELATION;
	entry->relid = RelationGetRelid(leaf->relation);

	RTEPermissionInfo *rights = addRTEPermissionInfo(&estate->es_rteperminfos, entry);

	for (int i = 0; i < writer->layout->ncolumns; i++)
		rights->updatedCols = bms_add_member(
			rights->updatedCols, leaf->attributes[i] + 1 - FirstLowInvalidHeapAttributeNumber);
	estate->es_range_table = lappend(estate->es_range_table, entry);
	leaf->info->ri_RangeTableIndex = list_length(estate->es_range_table);
}

static void
prepare_leaf(Writer *writer, Part *leaf)
{
	EState *estate = writer->estate;

	leaf->old_slot = table_slot_create(leaf->relation, &estate->es_tupleTable);
	leaf->changed = palloc(RelationGetNumberOfAttributes(leaf->relation) * sizeof(bool));
	leaf->watchers =
		repl_watchers_open(leaf->relation, (writer->root != NULL ? writer->root : leaf)->relation);
	leaf->fires_triggers = enable_replica_triggers(leaf->relation, leaf->info->ri_TrigDesc);
	if (leaf->fires_triggers)
	{
		look_up_triggers(leaf->info);
		declare_updated_columns(writer, leaf);
	}

	/* Prepared as for an insert, so that every generated column is always computed. */
	ExecInitGenerated(leaf->info, estate, CMD_INSERT);
	ExecOpenIndices(leaf->info, false);
	estate->es_opened_result_relations = lappend(estate->es_opened_result_relations, leaf->info);
}

static void
relate_to_root(Writer *writer, Part *part, const Part *parent)
{
	TupleDesc root = writer->root->new_slot->tts_tupleDescriptor;

	part->from_root = build_attrmap_by_name_if_req(root, RelationGetDescr(part->relation), false);
	part->to_root = build_attrmap_by_name(RelationGetDescr(part->relation), root, false);
	part->check_bound = parent->check_bound;
}

/* Planning a table's expressions may run its functions, which must not be done as the caller. */
static void
prepare(Writer *writer, Part *part)
{
	RoleScope scope = repl_role_enter(part->relation->rd_rel->relowner);

	if (part->relation->rd_rel->relkind == RELKIND_PARTITIONED_TABLE)
		repl_routing_prepare(writer, part);
	else
		prepare_leaf(writer, part);
	repl_role_leave(scope);
}

Part *
repl_part_open(Writer *writer, Oid relation, const Part *parent)
{
	MemoryContext caller = MemoryContextSwitchTo(writer->estate->es_query_cxt);
	Part *part = palloc0(sizeof(Part));

	part->relation = parent == NULL ? repl_access_open(writer->target, RowExclusiveLock)
									: table_open(relation, RowExclusiveLock);
	check_kind(part->relation);
	part->attributes = repl_access_attributes(part->relation, writer->layout);
	part->info = makeNode(ResultRelInfo);
	InitResultRelInfo(part->info, part->relation, 0, NULL, 0);
	part->new_slot =
		ExecInitExtraTupleSlot(writer->estate, RelationGetDescr(part->relation), &TTSOpsHeapTuple);
	if (parent == NULL)
		part->check_bound = part->relation->rd_rel->relispartition;
	else
		relate_to_root(writer, part, parent);
	prepare(writer, part);
	writer->parts = lappend(writer->parts, part);
	MemoryContextSwitchTo(caller);
	return part;
}

TupleTableSlot *
repl_part_fill(Writer *writer, Part *part, const Row *row)
{
	TupleTableSlot *slot = part->new_slot;

	ExecClearTuple(slot);
	memset(slot->tts_isnull, true, slot->tts_tupleDescriptor->natts);
	for (int i = 0; i < writer->layout->ncolumns; i++)
	{
		slot->tts_values[part->attributes[i]] = row->values[i];
		slot->tts_isnull[part->attributes[i]] = row->nulls[i];
	}
	return ExecStoreVirtualTuple(slot);
}

/* With no default it is null, which a domain may refuse. */
static Expr *
default_value(Relation relation, Form_pg_attribute attribute)
{
	Node *value = build_column_default(relation, attribute->attnum);

	if (value != NULL)
		return (Expr *) value;

	Oid base = getBaseType(attribute->atttypid);

	value = (Node *) makeNullConst(base, -1, attribute->attcollation);
	return (Expr *) coerce_to_domain(value, base, -1, attribute->atttypid, COERCION_IMPLICIT,
									 COERCE_IMPLICIT_CAST, -1, false);
}

static void
prepare_defaults(Writer *writer)
{
	MemoryContext caller = MemoryContextSwitchTo(writer->estate->es_query_cxt);
	Relation relation = writer->root->relation;
	bool *fed = palloc0(RelationGetNumberOfAttributes(relation) * sizeof(bool));

	for (int i = 0; i < writer->layout->ncolumns; i++)
		fed[writer->root->attributes[i]] = true;
	for (int i = 0; i < RelationGetNumberOfAttributes(relation); i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(RelationGetDescr(relation), i);

		if (fed[i] || attribute->attisdropped || attribute->attgenerated)
			continue;

		ColumnDefault *column = palloc(sizeof(ColumnDefault));

		*column =
			(ColumnDefault){i, ExecPrepareExpr(default_value(relation, attribute), writer->estate)};
		writer->defaults = lappend(writer->defaults, column);
	}
	writer->defaults_known = true;
	MemoryContextSwitchTo(caller);
}

TupleTableSlot *
repl_part_fill_new(Writer *writer, const Row *row)
{
	TupleTableSlot *slot = repl_part_fill(writer, writer->root, row);

	if (!writer->defaults_known)
		prepare_defaults(writer);
	foreach_item (ColumnDefault, column, writer->defaults)
		slot->tts_values[column->attribute] =
			ExecEvalExpr(column->value, GetPerTupleExprContext(writer->estate),
						 &slot->tts_isnull[column->attribute]);
	return slot;
}

void
repl_part_view(Writer *writer, const Part *part, TupleTableSlot *slot, Row *row)
{
	slot_getallattrs(slot);
	for (int i = 0; i < writer->layout->ncolumns; i++)
	{
		row->values[i] = slot->tts_values[part->attributes[i]];
		row->nulls[i] = slot->tts_isnull[part->attributes[i]];
	}
}
