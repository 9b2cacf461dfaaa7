/*
 * btree.c
 *	  Builds a B-tree on one column of whole numbers, dates or times, faster than the server does.
 *
 * Such keys sort as integers, so an entry is two numbers and no comparison is ever called.  The
 * server still defines the index and decides which rows belong in it; we only stand in for the
 * access method's build function.
 */
#include "postgres.h"

#include "access/nbtree.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/index.h"
#include "catalog/pg_type.h"
#include "commands/defrem.h"
#include "parser/parser.h"
#include "storage/bufmgr.h"
#include "utils/rel.h"

#include "compat.h"
#include "support/options.h"
#include "support/support.h"
#include "target/table/bulk/btree.h"
#include "target/table/bulk/btree_pages.h"
#include "target/table/bulk/sorter.h"

/* Below this size our temporary files cost more than the sort saves. */
#define FEWEST_BLOCKS 64

/* Flipping this bit makes signed numbers sort as unsigned ones. */
#define SIGN_BIT (UINT64CONST(1) << 63)

/* A pair's minor part is the row's block, its offset, and whether the row is alive. */
#define ALIVE_BIT 1
#define OFFSET_SHIFT 1
#define BLOCK_SHIFT 17

/* A list of equal keys' rows takes at most a tenth of a page, as in the server's own builds. */
#define MOST_ROWS_PER_TUPLE ((BLCKSZ / 10 - 32) / (int) sizeof(ItemPointerData))

typedef struct Build
{
	Relation table;
	Relation index;
	int16 width; /* of the key */
	bool unique;
	Sorter *keys;
	Sorter *nulls;
	double entries;
	TreeWriter *tree;
} Build;

/* The rows of one key that go into one leaf tuple. */
typedef struct KeyGroup
{
	IndexTuple tuple;
	int count;
	ItemPointerData rows[MOST_ROWS_PER_TUPLE];
} KeyGroup;

bool
repl_btree_suits(Oid table, AttrNumber column)
{
	Relation relation = table_open(table, AccessShareLock);
	Form_pg_attribute attribute = TupleDescAttr(RelationGetDescr(relation), column - 1);
	Oid type = attribute->atttypid;
	bool suits = relation->rd_rel->relkind == RELKIND_RELATION && attribute->attbyval &&
				 (type == INT2OID || type == INT4OID || type == INT8OID || type == DATEOID ||
				  type == TIMEOID || type == TIMESTAMPOID || type == TIMESTAMPTZOID) &&
				 RelationGetNumberOfBlocks(relation) >= FEWEST_BLOCKS;

	table_close(relation, NoLock);
	return suits;
}

static void
collect_row(Relation index, ItemPointer row, Datum *values, bool *nulls, bool alive, void *arg)
{
	Build *build = arg;
	int64 key = nulls[0]						? 0
				: build->width == sizeof(int64) ? DatumGetInt64(values[0])
				: build->width == sizeof(int32) ? DatumGetInt32(values[0])
												: DatumGetInt16(values[0]);
	uint64 place = (uint64) ItemPointerGetBlockNumber(row) << BLOCK_SHIFT |
				   (uint64) ItemPointerGetOffsetNumber(row) << OFFSET_SHIFT | alive;

	repl_sorter_add(nulls[0] ? build->nulls : build->keys, (Pair){(uint64) key ^ SIGN_BIT, place});
	build->entries++;
}

static void
report_duplicate(const Build *build, Datum key)
{
	bool isnull = false;
	char *described = BuildIndexValueDescription(build->index, &key, &isnull);

	ereport(ERROR, errcode(ERRCODE_UNIQUE_VIOLATION),
			errmsg("could not create unique index \"%s\"", RelationGetRelationName(build->index)),
			described != NULL ? errdetail("Key %s is duplicated.", described) : 0,
			errtableconstraint(build->table, RelationGetRelationName(build->index)));
}

static inline void
write_group(const Build *build, KeyGroup *group)
{
	if (group->count == 1)
	{
		group->tuple->t_tid = group->rows[0];
		repl_tree_add(build->tree, group->tuple);
	}
	else if (group->count > 1)
	{
		IndexTuple list = _bt_form_posting(group->tuple, group->rows, group->count);

		repl_tree_add(build->tree, list);
		pfree(list);
	}
	group->count = 0;
}

static void
write_entries(const Build *build, Sorter *sorter, bool isnull)
{
	Datum key = 0;
	KeyGroup group = {.tuple = index_form_tuple(RelationGetDescr(build->index), &key, &isnull)};
	char *stored_key = (char *) group.tuple + IndexInfoFindDataOffset(group.tuple->t_info);
	int most = build->unique || !BTGetDeduplicateItems(build->index) ? 1 : MOST_ROWS_PER_TUPLE;
	uint64 alive = 0; /* rows of this key */
	const Pair *pair;

	while ((pair = repl_sorter_next(sorter)) != NULL)
	{
		Datum next = Int64GetDatum((int64) (pair->major ^ SIGN_BIT));

		if (next != key || group.count == most)
			write_group(build, &group);
		alive = (next == key ? alive : 0) + (pair->minor & ALIVE_BIT);
		key = next;
		if (alive > 1 && build->unique && !isnull)
			report_duplicate(build, key);
		if (!isnull)
			store_att_byval(stored_key, key, build->width);
		ItemPointerSet(&group.rows[group.count], (BlockNumber) (pair->minor >> BLOCK_SHIFT),
					   (OffsetNumber) (pair->minor >> OFFSET_SHIFT));
		group.count++;
	}
	write_group(build, &group);
}

static IndexBuildResult *
build_index(Relation table, Relation index, IndexInfo *info)
{
	IndexBuildResult *result = palloc(sizeof(IndexBuildResult));
	MemoryContext context = repl_context_create(CurrentMemoryContext, "replication index build");
	MemoryContext caller = MemoryContextSwitchTo(context);
	Build build = {
		.table = table,
		.index = index,
		.width = TupleDescAttr(RelationGetDescr(index), 0)->attlen,
		.unique = info->ii_Unique,
		.keys = repl_sorter_create(repl_window_memory()),
		.nulls = repl_sorter_create(repl_window_memory() / 4),
	};

	result->heap_tuples =
		table_index_build_scan(table, index, info, false, true, collect_row, &build, NULL);
	result->index_tuples = build.entries;
	build.tree = repl_tree_begin(index);
	write_entries(&build, build.keys, false);
	write_entries(&build, build.nulls, true);
	repl_tree_end(build.tree);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	return result;
}

void
repl_btree_create(Oid table, const char *statement)
{
	RawStmt *parsed = linitial(raw_parser(statement, RAW_PARSE_DEFAULT));
	ObjectAddress address = DefineIndex(table, castNode(IndexStmt, parsed->stmt), InvalidOid,
										InvalidOid, InvalidOid, -1, false, true, true, true, true);

	CommandCounterIncrement();

	Relation heap = table_open(table, NoLock);
	Relation index = index_open(address.objectId, AccessExclusiveLock);

	/*
	 * This copy of the methods is the new index's own; a cache reset merely puts the usual one
	 * back.
	 */
	index->rd_indam->ambuild = build_index;
	index_build(heap, index, BuildIndexInfo(index), false, false);
	index->rd_indam->ambuild = btbuild;
	index_close(index, NoLock);
	table_close(heap, NoLock);
}
