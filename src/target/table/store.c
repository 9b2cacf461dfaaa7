/*
 * store.c
 *	  Every insert, update and delete of a target's rows, with their triggers and constraints.
 *
 * An update is made in place only if it cannot collide with another row.  Otherwise the old row is
 * removed at once and the new one waits for close, when all room has been made; so keys may trade
 * places, and whoever decodes this table never sees a duplicate.  Triggers still see an update,
 * unless the row changes partition.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/tupconvert.h"
#include "commands/trigger.h"
#include "executor/nodeModifyTable.h"
#include "utils/datum.h"

#include "compat.h"
#include "target/table/writer.h"

#define ROWS_PER_INSERT 512

static void
check_outcome(const Part *leaf, TM_Result result)
{
	if (result == TM_Ok)
		return;
	if (result == TM_SelfModified)
		ereport(ERROR, errcode(ERRCODE_TRIGGERED_DATA_CHANGE_VIOLATION),
				errmsg("a trigger changed a row of table \"%s\" that was about to be written",
					   RelationGetRelationName(leaf->relation)),
				errhint("Change other rows in an AFTER trigger, not in a BEFORE trigger."));
	ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
			errmsg("another session changed a row of table \"%s\" that was about to be written",
				   RelationGetRelationName(leaf->relation)),
			errhint("Leave the replicated rows of a target table to its flow."));
}

static inline bool
has_generated_columns(const Part *leaf)
{
	const TupleConstr *constraints = RelationGetDescr(leaf->relation)->constr;

	return constraints != NULL && constraints->has_generated_stored;
}

/* Computes the generated columns of the row in new_slot, and checks it. */
static void
finish_row(Writer *writer, Part *leaf)
{
	if (has_generated_columns(leaf))
		ExecComputeStoredGenerated(leaf->info, writer->estate, leaf->new_slot, CMD_INSERT);
	if (RelationGetDescr(leaf->relation)->constr != NULL)
		ExecConstraints(leaf->info, leaf->new_slot, writer->estate);
}

/*
 * Inserting
 */

void
repl_store_add(Writer *writer, Part *leaf, NewTuple row)
{
	if (leaf->nwaiting == 0)
	{
		MemoryContext caller = MemoryContextSwitchTo(writer->estate->es_query_cxt);

		leaf->max_waiting = 16;
		leaf->waiting = palloc(leaf->max_waiting * sizeof(NewTuple));
		writer->waiting_leaves = lappend(writer->waiting_leaves, leaf);
		MemoryContextSwitchTo(caller);
	}
	else if (leaf->nwaiting == leaf->max_waiting)
	{
		leaf->max_waiting *= 2;
		leaf->waiting = repalloc(leaf->waiting, leaf->max_waiting * sizeof(NewTuple));
	}
	leaf->waiting[leaf->nwaiting++] = row;
	writer->waiting_bytes += sizeof(NewTuple) + HEAPTUPLESIZE + row.tuple->t_len;
	writer->flush_due |= leaf->fires_triggers;
}

void
repl_store_add_new_slot(Writer *writer, Part *leaf, ItemPointerData replaces)
{
	MemoryContext caller = MemoryContextSwitchTo(writer->estate->es_query_cxt);
	TupleTableSlot *slot = leaf->new_slot;

	slot_getallattrs(slot);
	HeapTuple tuple =
		heap_form_tuple(slot->tts_tupleDescriptor, slot->tts_values, slot->tts_isnull);

	MemoryContextSwitchTo(caller);
	repl_store_add(writer, leaf, (NewTuple){tuple, writer->current, replaces});
}

void
repl_store_insert(Writer *writer)
{
	Part *leaf = repl_routing_new_row(writer);

	if (leaf->fires_triggers && !ExecBRInsertTriggers(writer->estate, leaf->info, leaf->new_slot))
		return;
	finish_row(writer, leaf);
	if (leaf->check_bound || leaf->fires_triggers)
		ExecPartitionCheck(leaf->info, leaf->new_slot, writer->estate, true);
	repl_store_add_new_slot(writer, leaf, (ItemPointerData){0});
}

/*
 * A slot that owns its tuple hands it to the access method without a copy.  Changing its descriptor
 * is slow, so partitions use the root's where they can.
 */
static void
fill_insert_slot(Writer *writer, Part *leaf, int number, HeapTuple tuple)
{
	const Part *model = leaf->from_root == NULL ? writer->root : leaf;
	TupleDesc descriptor = model->new_slot->tts_tupleDescriptor;
	TupleTableSlot **slot = &writer->insert_slots[number];

	if (*slot == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(writer->estate->es_query_cxt);

		*slot = ExecInitExtraTupleSlot(writer->estate, NULL, &TTSOpsHeapTuple);
		MemoryContextSwitchTo(caller);
	}
	if ((*slot)->tts_tupleDescriptor != descriptor)
		ExecSetSlotDescriptor(*slot, descriptor);
	ExecStoreHeapTuple(tuple, *slot, true);
}

static void
after_update(Writer *writer, Part *leaf, ItemPointer old, TupleTableSlot *slot)
{
	ExecARUpdateTriggers(writer->estate, leaf->info, NULL, NULL, old, NULL, slot, NIL, NULL, false);
}

static void
after_insert(Writer *writer, Part *leaf, NewTuple *row, TupleTableSlot *slot)
{
	writer->current = row->source;
	repl_indexes_add(writer, leaf, slot, NULL, false);
	repl_watchers_see(leaf->watchers, NULL, slot);
	if (leaf->fires_triggers && ItemPointerIsValid(&row->replaces))
		after_update(writer, leaf, &row->replaces, slot);
	else if (leaf->fires_triggers)
		ExecARInsertTriggers(writer->estate, leaf->info, slot, NIL, NULL);
	writer->current = NULL;
}

static void
insert_rows(Writer *writer, Part *leaf, NewTuple *rows, int count)
{
	repl_writer_begin_row(writer, count == 1 ? rows->source : NULL);
	for (int i = 0; i < count; i++)
		fill_insert_slot(writer, leaf, i, rows[i].tuple);
	table_multi_insert(leaf->relation, writer->insert_slots, count, writer->estate->es_output_cid,
					   0, writer->bulk);
	for (int i = 0; i < count; i++)
	{
		after_insert(writer, leaf, &rows[i], writer->insert_slots[i]);
		ExecClearTuple(writer->insert_slots[i]);
		ResetPerTupleExprContext(writer->estate);
	}
	MemoryContextSwitchTo(writer->work);
}

void
repl_store_flush(Writer *writer)
{
	if (writer->waiting_leaves != NIL && writer->insert_slots == NULL)
		writer->insert_slots = MemoryContextAllocZero(writer->estate->es_query_cxt,
													  ROWS_PER_INSERT * sizeof(TupleTableSlot *));
	foreach_item (Part, leaf, writer->waiting_leaves)
	{
		for (int done = 0; done < leaf->nwaiting; done += ROWS_PER_INSERT)
			insert_rows(writer, leaf, leaf->waiting + done,
						Min(leaf->nwaiting - done, ROWS_PER_INSERT));
		if (writer->bulk != NULL)
			ReleaseBulkInsertStatePin(writer->bulk);
		pfree(leaf->waiting);
		leaf->nwaiting = 0;
	}
	list_free(writer->waiting_leaves);
	writer->waiting_leaves = NIL;
	writer->waiting_bytes = 0;
}

/*
 * Deleting
 */

static void
remove_row(Writer *writer, Part *leaf)
{
	EState *estate = writer->estate;
	TM_FailureData failure;

	if (!leaf->may_delete)
		CheckCmdReplicaIdentity(leaf->relation, CMD_DELETE);
	leaf->may_delete = true;
	check_outcome(leaf, table_tuple_delete(leaf->relation, &leaf->old_slot->tts_tid,
										   estate->es_output_cid, estate->es_snapshot,
										   InvalidSnapshot, true, &failure, false));
	repl_watchers_see(leaf->watchers, leaf->old_slot, NULL);
}

/*
 * BEFORE triggers are handed the old row, so that they do not lock it and follow it to a newer
 * version: a concurrent change must fail the write instead.
 */
static HeapTuple
old_row_for_triggers(Part *leaf)
{
	return ExecCopySlotHeapTuple(leaf->old_slot);
}

bool
repl_store_delete(Writer *writer, Part *leaf)
{
	if (leaf->fires_triggers &&
		!ExecBRDeleteTriggers(writer->estate, NULL, leaf->info, NULL, old_row_for_triggers(leaf),
							  NULL, NULL, NULL, false))
		return false;
	remove_row(writer, leaf);
	if (leaf->fires_triggers)
		ExecARDeleteTriggers(writer->estate, leaf->info, &leaf->old_slot->tts_tid, NULL, NULL,
							 false);
	return true;
}

/*
 * Updating
 */

static inline bool
differs(const TupleTableSlot *old, int position, Datum value, bool isnull)
{
	Form_pg_attribute attribute = TupleDescAttr(old->tts_tupleDescriptor, position);
	Datum old_value = old->tts_values[position];

	if (isnull || old->tts_isnull[position])
		return isnull != old->tts_isnull[position];
	if (attribute->attbyval)
		return value != old_value;
	return !datumIsEqual(value, old_value, false, attribute->attlen) &&
		   !datum_image_eq(value, old_value, false, attribute->attlen);
}

/* Lays the row over the old one.  Equal values stay as stored, so they are not toasted again. */
static bool
merge(Writer *writer, Part *leaf, const Row *row)
{
	TupleTableSlot *old = leaf->old_slot;
	TupleTableSlot *new = leaf->new_slot;
	bool any_changed = false;

	slot_getallattrs(old);
	ExecClearTuple(new);
	for (int i = 0; i < old->tts_nvalid; i++)
	{
		new->tts_values[i] = old->tts_values[i];
		new->tts_isnull[i] =
			old->tts_isnull[i] || TupleDescAttr(old->tts_tupleDescriptor, i)->attisdropped;
		leaf->changed[i] = false;
	}
	for (int i = 0; i < writer->layout->ncolumns; i++)
	{
		int position = leaf->attributes[i];

		if ((row->unchanged != NULL && row->unchanged[i]) ||
			!differs(old, position, row->values[i], row->nulls[i]))
			continue;
		new->tts_values[position] = row->values[i];
		new->tts_isnull[position] = row->nulls[i];
		leaf->changed[position] = any_changed = true;
	}
	ExecStoreVirtualTuple(new);
	return any_changed;
}

static void
compare_again(Part *leaf)
{
	TupleTableSlot *new = leaf->new_slot;

	slot_getallattrs(new);
	for (int i = 0; i < new->tts_nvalid; i++)
		leaf->changed[i] = differs(leaf->old_slot, i, new->tts_values[i], new->tts_isnull[i]);
}

static bool
changes_key(Writer *writer, const Part *leaf)
{
	for (int i = 0; i < writer->layout->nkeys; i++)
		if (leaf->changed[leaf->attributes[writer->layout->keys[i]]])
			return true;
	return false;
}

static bool
changes_guarded_column(const Part *leaf)
{
	for (int member = -1; (member = bms_next_member(leaf->guarded, member)) >= 0;)
	{
		int attribute = member + FirstLowInvalidHeapAttributeNumber;

		/* Attribute 0 is the whole row. */
		if (attribute <= 0 || leaf->changed[attribute - 1])
			return true;
	}
	return false;
}

static void
prepare_updates(Writer *writer, Part *leaf)
{
	MemoryContext caller = MemoryContextSwitchTo(writer->estate->es_query_cxt);

	CheckCmdReplicaIdentity(leaf->relation, CMD_UPDATE);
	leaf->guarded = repl_indexes_constrained(leaf);
	leaf->may_update = true;
	MemoryContextSwitchTo(caller);
}

static void
update_in_place(Writer *writer, Part *leaf)
{
	EState *estate = writer->estate;
	ItemPointer old = &leaf->old_slot->tts_tid;
	TM_FailureData failure;
	LockTupleMode lock;
	TU_UpdateIndexes indexes;

	check_outcome(leaf, table_tuple_update(leaf->relation, old, leaf->new_slot,
										   estate->es_output_cid, estate->es_snapshot,
										   InvalidSnapshot, true, &failure, &lock, &indexes));
	if (indexes != TU_None)
		repl_indexes_add(writer, leaf, leaf->new_slot, leaf->changed, indexes != TU_All);
	repl_watchers_see(leaf->watchers, leaf->old_slot, leaf->new_slot);
	if (leaf->fires_triggers)
		after_update(writer, leaf, old, leaf->new_slot);
	writer->flush_due |= leaf->fires_triggers;
}

static void
leave_partition(Writer *writer, Part *leaf)
{
	/* A target that is itself a partition leaves the row nowhere to go. */
	if (leaf == writer->root)
		ExecPartitionCheckEmitError(leaf->info, leaf->new_slot, writer->estate);
	if (!repl_store_delete(writer, leaf))
		return;
	execute_attr_map_slot(leaf->to_root, leaf->new_slot, writer->root->new_slot);
	repl_additions_keep(writer, writer->root, NULL, changes_key(writer, leaf));
}

void
repl_store_update(Writer *writer, Part *leaf, const Row *row, bool even_if_same)
{
	if (!merge(writer, leaf, row) && !even_if_same && !leaf->fires_triggers)
		return;
	if (!leaf->may_update)
		prepare_updates(writer, leaf);
	if (leaf->fires_triggers &&
		!ExecBRUpdateTriggers(writer->estate, NULL, leaf->info, NULL, old_row_for_triggers(leaf),
							  leaf->new_slot, NULL, NULL, false))
		return;

	bool stays = !leaf->relation->rd_rel->relispartition ||
				 ExecPartitionCheck(leaf->info, leaf->new_slot, writer->estate, false);

	if (stays)
		finish_row(writer, leaf);
	if (leaf->fires_triggers || has_generated_columns(leaf))
		compare_again(leaf);

	if (!stays)
		leave_partition(writer, leaf);
	else if (changes_key(writer, leaf) || changes_guarded_column(leaf))
	{
		remove_row(writer, leaf);
		repl_additions_keep(writer, leaf, &leaf->old_slot->tts_tid, changes_key(writer, leaf));
	}
	else
		update_in_place(writer, leaf);
}
