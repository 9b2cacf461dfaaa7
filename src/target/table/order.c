/*
 * order.c
 *	  Sorts rows or index entries as a B-tree index does.
 *
 * An integer-like first column, or the abbreviation of a uuid or text, is turned into an unsigned
 * number of the same order.  Those are sorted by radix, and only ties need the type's comparator.
 */
#include "postgres.h"

#include "access/nbtree.h"
#include "catalog/index.h"
#include "catalog/pg_opfamily.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/sortsupport.h"

#include "compat.h"
#include "target/table/order.h"

#define MIN_RADIX_ITEMS 64
#define SIGN_BIT (UINT64CONST(1) << 63)

typedef enum LeadKind
{
	LEAD_NONE,
	LEAD_INT16,
	LEAD_INT32,
	LEAD_INT64,
	LEAD_ABBREVIATION
} LeadKind;

struct KeyOrder
{
	LeadKind lead;
	TupleDesc descriptor; /* of the index */
	bool of_entries;
	int count;
	int columns[INDEX_MAX_KEYS];
	SortSupportData support[FLEXIBLE_ARRAY_MEMBER];
};

static LeadKind
choose_lead(Relation index, SortSupport first)
{
	if (first->abbrev_converter != NULL)
	{
		bool is_unsigned = first->comparator == ssup_datum_unsigned_cmp;

		first->comparator = first->abbrev_full_comparator;
		return is_unsigned ? LEAD_ABBREVIATION : LEAD_NONE;
	}
	if (index->rd_opfamily[0] != INTEGER_BTREE_FAM_OID || index->rd_opcintype[0] != INT2OID)
		return first->comparator == ssup_datum_int32_cmp	? LEAD_INT32
			   : first->comparator == ssup_datum_signed_cmp ? LEAD_INT64
															: LEAD_NONE;
	return LEAD_INT16;
}

KeyOrder *
repl_order_create(Relation index, int count, const int *columns)
{
	KeyOrder *order = palloc0(offsetof(KeyOrder, support) + count * sizeof(SortSupportData));

	order->descriptor = RelationGetDescr(index);
	order->of_entries = columns == NULL;
	order->count = count;
	for (int i = 0; i < count; i++)
	{
		SortSupport support = &order->support[i];
		bool descending = (index->rd_indoption[i] & INDOPTION_DESC) != 0;

		order->columns[i] = columns != NULL ? columns[i] : i;
		support->ssup_cxt = CurrentMemoryContext;
		support->ssup_collation = index->rd_indcollation[i];
		support->ssup_nulls_first = (index->rd_indoption[i] & INDOPTION_NULLS_FIRST) != 0;
		support->ssup_attno = (AttrNumber) (i + 1);
		support->abbreviate = i == 0;
		PrepareSortSupportFromIndexRel(index, descending, support);
	}
	order->lead = choose_lead(index, &order->support[0]);
	return order;
}

int
repl_order_columns(const KeyOrder *order)
{
	return order->count;
}

static inline Datum
value_of(const KeyOrder *order, const SortItem *item, int column, bool *isnull)
{
	if (order->of_entries)
		return index_getattr((IndexTuple) item->owner, column + 1, order->descriptor, isnull);
	*isnull = item->row->nulls[order->columns[column]];
	return item->row->values[order->columns[column]];
}

Datum
repl_order_value(const KeyOrder *order, const SortItem *item, int column, bool *isnull)
{
	return value_of(order, item, column, isnull);
}

static inline uint64
ascending_lead(KeyOrder *order, Datum value)
{
	switch (order->lead)
	{
		case LEAD_INT16:
			return (uint64) DatumGetInt16(value) ^ SIGN_BIT;
		case LEAD_INT32:
			return (uint64) DatumGetInt32(value) ^ SIGN_BIT;
		case LEAD_INT64:
			return (uint64) DatumGetInt64(value) ^ SIGN_BIT;
		case LEAD_ABBREVIATION:
			return order->support->abbrev_converter(value, order->support);
		default:
			return 0;
	}
}

static inline uint64
lead_of(KeyOrder *order, Datum value, bool isnull)
{
	if (isnull)
		return order->support->ssup_nulls_first ? 0 : PG_UINT64_MAX;

	uint64 lead = ascending_lead(order, value);

	return order->support->ssup_reverse ? ~lead : lead;
}

/* Does the lead tell the value of the first column?  The two extremes may also stand for null. */
static inline bool
is_exact(const KeyOrder *order, uint64 lead)
{
	return order->lead != LEAD_NONE && order->lead != LEAD_ABBREVIATION && lead != 0 &&
		   lead != PG_UINT64_MAX;
}

static inline int
compare_column(KeyOrder *order, const SortItem *item, int column, Datum other, bool other_is_null)
{
	bool isnull;
	Datum value = value_of(order, item, column, &isnull);

	return ApplySortComparator(value, isnull, other, other_is_null, &order->support[column]);
}

/* Returns the first column in which they differ, and sets "result" by it. */
static inline int
compare_items(KeyOrder *order, const SortItem *a, const SortItem *b, int *result)
{
	*result = (a->lead > b->lead) - (a->lead < b->lead);
	if (*result != 0)
		return 0;
	for (int column = is_exact(order, a->lead); column < order->count; column++)
	{
		bool isnull;
		Datum value = value_of(order, b, column, &isnull);

		if ((*result = compare_column(order, a, column, value, isnull)) != 0)
			return column;
	}
	return order->count;
}

int
repl_order_shared_columns(KeyOrder *order, const SortItem *a, const SortItem *b)
{
	int result;

	return compare_items(order, a, b, &result);
}

int
repl_order_compare_entry(KeyOrder *order, const SortItem *item, IndexTuple entry, int count)
{
	int result = 0;

	for (int column = 0; result == 0 && column < count; column++)
	{
		bool isnull;
		Datum value = index_getattr(entry, column + 1, order->descriptor, &isnull);

		if (column == 0 && is_exact(order, item->lead))
		{
			uint64 lead = lead_of(order, value, isnull);

			result = (item->lead > lead) - (item->lead < lead);
		}
		else
			result = compare_column(order, item, column, value, isnull);
	}
	return result;
}

static inline int
break_tie(KeyOrder *order, const SortItem *a, const SortItem *b)
{
	int result;

	if (compare_items(order, a, b, &result) < order->count || !order->of_entries)
		return result;

	int64 a_place = itemptr_encode(&((IndexTuple) a->owner)->t_tid);
	int64 b_place = itemptr_encode(&((IndexTuple) b->owner)->t_tid);

	return (a_place > b_place) - (a_place < b_place);
}

#define ST_SORT quicksort_ties
#define ST_ELEMENT_TYPE SortItem
#define ST_COMPARE(a, b, order) break_tie(order, a, b)
#define ST_COMPARE_ARG_TYPE KeyOrder
#define ST_CHECK_FOR_INTERRUPTS
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

#define ST_SORT quicksort_leads
#define ST_ELEMENT_TYPE SortItem
#define ST_COMPARE(a, b) (((a)->lead > (b)->lead) - ((a)->lead < (b)->lead))
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

static void
distribute_by_byte(const SortItem *from, SortItem *to, int count, int shift)
{
	int next[256] = {0};
	int start = 0;

	for (int i = 0; i < count; i++)
		next[(uint8) (from[i].lead >> shift)]++;
	for (int value = 0; value < 256; value++)
	{
		int size = next[value];

		next[value] = start;
		start += size;
	}
	for (int i = 0; i < count; i++)
		to[next[(uint8) (from[i].lead >> shift)]++] = from[i];
}

/* One pass for each byte in which the leads vary. */
static void
radix_sort(SortItem *items, int count, uint64 varying)
{
	SortItem *spare = MemoryContextAllocHuge(CurrentMemoryContext, count * sizeof(SortItem));
	SortItem *sorted = items;

	for (int shift = 0; shift < 64; shift += 8)
	{
		SortItem *other = sorted == items ? spare : items;

		if ((uint8) (varying >> shift) == 0)
			continue;
		distribute_by_byte(sorted, other, count, shift);
		sorted = other;
	}
	if (sorted != items)
		memcpy(items, sorted, count * sizeof(SortItem));
	pfree(spare);
}

void
repl_order_sort_leads(SortItem *items, int count)
{
	uint64 varying = 0;
	bool sorted = true;

	for (int i = 1; i < count; i++)
	{
		varying |= items[i].lead ^ items[0].lead;
		sorted &= items[i - 1].lead <= items[i].lead;
	}
	if (sorted)
		return;
	if (count < MIN_RADIX_ITEMS)
		quicksort_leads(items, count);
	else
		radix_sort(items, count, varying);
}

void
repl_order_sort(KeyOrder *order, SortItem *items, int count)
{
	for (int i = 0; i < count; i++)
	{
		bool isnull;
		Datum value = value_of(order, &items[i], 0, &isnull);

		items[i].lead = lead_of(order, value, isnull);
	}
	repl_order_sort_leads(items, count);

	for (int start = 0, end = 0; start < count; start = end)
	{
		while (end < count && items[end].lead == items[start].lead)
			repl_order_prefetch(items, end++, count);
		if (end - start > 1)
			quicksort_ties(items + start, end - start, order);
	}
}
