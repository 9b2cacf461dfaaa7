/*
 * probe.c
 *	  Searches a B-tree for the keys of many rows, in the index's own order.
 */
#include "postgres.h"

#include "access/stratnum.h"
#include "catalog/pg_am.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "target/table/lookup.h"

/* The layout's column under an index column, if rows can be searched for by it; else -1. */
static int
searchable_column(const Layout *layout, const Part *leaf, Relation index, int number)
{
	int position = index->rd_index->indkey.values[number] - 1;
	Oid collation = index->rd_indcollation[number];

	for (int i = 0; i < layout->ncolumns; i++)
	{
		if (leaf->attributes[i] != position)
			continue;

		/* An index must not take for equal what the column tells apart. */
		bool as_strict =
			collation == TupleDescAttr(RelationGetDescr(leaf->relation), position)->attcollation ||
			!OidIsValid(collation) || get_collation_isdeterministic(collation);

		return as_strict && repl_layout_identifies(layout, i) ? i : -1;
	}
	return -1;
}

static Probe
consider(const Layout *layout, const Part *leaf, Relation index, const IndexInfo *info)
{
	Probe probe = {.index = index};

	if (info->ii_Am != BTREE_AM_OID || !index->rd_index->indisvalid || info->ii_Predicate != NIL)
		return probe;
	for (; probe.count < info->ii_NumIndexKeyAttrs; probe.count++)
	{
		int column = searchable_column(layout, leaf, index, probe.count);

		for (int i = 0; i < probe.count; i++)
			if (probe.columns[i] == column)
				return probe;
		if (column < 0)
			return probe;
		probe.columns[probe.count] = column;
	}
	probe.unique = info->ii_Unique;
	return probe;
}

static int
merit(const Layout *layout, const Probe *probe)
{
	bool covers_key = layout->nkeys > 0 && probe->count == layout->nkeys;

	return (covers_key * 2 + probe->unique) * (INDEX_MAX_KEYS + 1) + probe->count;
}

Probe
repl_probe_choose(Writer *writer, const Part *leaf)
{
	Probe best = {0};

	for (int i = 0; i < leaf->info->ri_NumIndices; i++)
	{
		Probe probe = consider(writer->layout, leaf, leaf->info->ri_IndexRelationDescs[i],
							   leaf->info->ri_IndexRelationInfo[i]);

		if (merit(writer->layout, &probe) > merit(writer->layout, &best))
			best = probe;
	}
	return best;
}

static void
prepare_key(ScanKey key, Relation index, int number, StrategyNumber strategy)
{
	Oid type = index->rd_opcintype[number];
	Oid comparison = get_opfamily_member(index->rd_opfamily[number], type, type, (int16) strategy);

	if (!OidIsValid(comparison))
		elog(ERROR, "index \"%s\" lacks operator %d", RelationGetRelationName(index), strategy);
	ScanKeyEntryInitialize(key, 0, (AttrNumber) (number + 1), strategy, InvalidOid,
						   index->rd_indcollation[number], get_opcode(comparison), (Datum) 0);
}

static inline void
set_key(const Probe *probe, ScanKey key, const Row *row)
{
	int column = probe->columns[key->sk_attno - 1];

	key->sk_argument = row->values[column];
	key->sk_flags = row->nulls[column] ? SK_ISNULL | SK_SEARCHNULL : 0;
}

static void
sort_wanted(Probe *probe, Wanted *wanted, int count)
{
	Wanted *unsorted = memcpy(palloc(count * sizeof(Wanted)), wanted, count * sizeof(Wanted));

	for (int i = 0; i < count; i++)
		probe->items[i] = (SortItem){.row = wanted[i].row, .owner = &unsorted[i]};
	if (count > 1)
	{
		probe->order = repl_order_create(probe->index, probe->count, probe->columns);
		repl_order_sort(probe->order, probe->items, count);
	}
	for (int i = 0; i < count; i++)
		wanted[i] = *(Wanted *) probe->items[i].owner;
	pfree(unsorted);
}

void
repl_probe_begin(Probe *probe, Writer *writer, Part *leaf, Wanted *wanted, int count)
{
	probe->items = palloc(count * sizeof(SortItem));
	probe->nitems = count;
	sort_wanted(probe, wanted, count);

	probe->keys = palloc(probe->count * sizeof(ScanKeyData));
	for (int i = 0; i < probe->count; i++)
		prepare_key(&probe->keys[i], probe->index, i, BTEqualStrategyNumber);
	probe->scan = index_beginscan(leaf->relation, probe->index, writer->estate->es_snapshot, NULL,
								  probe->count, 0);
}

int
repl_probe_next_key(const Probe *probe, int first)
{
	const SortItem *items = probe->items;
	int next = first + 1;

	while (next < probe->nitems &&
		   repl_order_shared_columns(probe->order, &items[first], &items[next]) == probe->count)
		next++;
	return next;
}

void
repl_probe_seek(Probe *probe, int first)
{
	CHECK_FOR_INTERRUPTS();
	for (int i = 0; i < probe->count; i++)
		set_key(probe, &probe->keys[i], probe->items[first].row);
	index_rescan(probe->scan, probe->keys, probe->count, NULL, 0);
}

/* Asks for the columns that all keys share, and for a range of the first in which they differ. */
bool
repl_probe_span_is_empty(const Probe *probe, Writer *writer, Part *leaf)
{
	if (probe->order == NULL)
		return false;

	const Row *first = probe->items[0].row;
	const Row *last = probe->items[probe->nitems - 1].row;
	int shared =
		repl_order_shared_columns(probe->order, probe->items, &probe->items[probe->nitems - 1]);

	if (shared == probe->count || first->nulls[probe->columns[shared]] ||
		last->nulls[probe->columns[shared]])
		return false;

	bool descending = (probe->index->rd_indoption[shared] & INDOPTION_DESC) != 0;
	ScanKeyData keys[INDEX_MAX_KEYS + 1];

	for (int i = 0; i < shared; i++)
	{
		keys[i] = probe->keys[i];
		set_key(probe, &keys[i], first);
	}
	prepare_key(&keys[shared], probe->index, shared, BTGreaterEqualStrategyNumber);
	set_key(probe, &keys[shared], descending ? last : first);
	prepare_key(&keys[shared + 1], probe->index, shared, BTLessEqualStrategyNumber);
	set_key(probe, &keys[shared + 1], descending ? first : last);

	IndexScanDesc scan = index_beginscan(leaf->relation, probe->index, writer->estate->es_snapshot,
										 NULL, shared + 2, 0);

	index_rescan(scan, keys, shared + 2, NULL, 0);
	bool is_empty = index_getnext_tid(scan, ForwardScanDirection) == NULL;

	index_endscan(scan);
	return is_empty;
}

void
repl_probe_end(Probe *probe)
{
	index_endscan(probe->scan);
	pfree(probe->items);
}
