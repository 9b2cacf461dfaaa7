/*
 * discard.c
 *	  A table access method that takes rows and stores none, for streams without retention.
 *
 * It is a heap that stays empty.  Defaults, constraints, RETURNING, row counts and transition
 * tables work from the row in hand, and so as for any table.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "fmgr.h"

#define REMEDY "Give the stream a retention, with create_stream or alter_stream."

PG_FUNCTION_INFO_V1(repl_discard_handler);

/* Trigger code takes a row without a valid position for no row at all. */
static void
insert_row(Relation table, TupleTableSlot *slot, CommandId command, int options,
		   struct BulkInsertStateData *bulk)
{
	slot->tts_tableOid = RelationGetRelid(table);
	ItemPointerSet(&slot->tts_tid, 0, FirstOffsetNumber);
}

static void
insert_rows(Relation table, TupleTableSlot **slots, int count, CommandId command, int options,
			struct BulkInsertStateData *bulk)
{
	for (int i = 0; i < count; i++)
		insert_row(table, slots[i], command, options, bulk);
}

static bool
fetch_row(Relation table, ItemPointer position, Snapshot snapshot, TupleTableSlot *slot)
{
	ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("stream \"%s\" stores no rows, so it cannot have foreign keys or AFTER ROW "
				   "triggers",
				   RelationGetRelationName(table)),
			errhint(REMEDY));
}

static double
scan_for_index(Relation table, Relation index, struct IndexInfo *info, bool allow_sync,
			   bool any_visible, bool progress, BlockNumber start, BlockNumber blocks,
			   IndexBuildCallback callback, void *state, TableScanDesc scan)
{
	ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("stream \"%s\" stores no rows, so it cannot have a key or an index",
				   RelationGetRelationName(table)),
			errhint(REMEDY));
}

static bool
needs_toast_table(Relation table)
{
	return false;
}

Datum
repl_discard_handler(PG_FUNCTION_ARGS)
{
	static TableAmRoutine methods;

	methods = *GetHeapamTableAmRoutine();
	methods.tuple_insert = insert_row;
	methods.multi_insert = insert_rows;
	methods.tuple_fetch_row_version = fetch_row;
	methods.index_build_range_scan = scan_for_index;
	methods.relation_needs_toast_table = needs_toast_table;
	PG_RETURN_POINTER(&methods);
}
