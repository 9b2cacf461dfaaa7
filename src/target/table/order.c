/*
 * order.c
 *	  Sorts rows or index entries as a B-tree index does.
 *
 * A comparator is slow, above all under a collation, so each column in turn is made into unsigned
 * numbers, which are sorted by radix.  Integers are such numbers already.  Text is first sorted by
 * its bytes, as most collations order codes and ids; one comparison an item then tells if that
 * guess was right.  All else is sorted by its abbreviation, if it has one, and the comparator.
 */
#include "postgres.h"

#include "access/nbtree.h"
#include "catalog/index.h"
#include "catalog/pg_opfamily.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "port/pg_bswap.h"
#include "utils/sortsupport.h"

#include "compat.h"
#include "target/table/order.h"

#define SIGN_BIT (UINT64CONST(1) << 63)
/* For fewer items than this, the comparator alone is the fastest. */
#define FEW_ITEMS 16
#define MOST_BYTES_TO_GUESS 128

typedef enum LeadKind
{
	LEAD_NONE,
	LEAD_ABBREVIATION,
	LEAD_INT16,
	LEAD_INT32,
	LEAD_INT64
} LeadKind;

typedef struct OrderColumn
{
	int position; /* in the items' rows or entries */
	LeadKind lead;
	bool is_text;
	SortSupportData support;
} OrderColumn;

struct KeyOrder
{
	TupleDesc descriptor; /* of the index */
	bool of_entries;
	bool leads_are_values; /* of the first column, and not its ranks */
	int count;
	OrderColumn columns[FLEXIBLE_ARRAY_MEMBER];
};

/* Some items and the column by which they are being sorted. */
typedef struct Span
{
	KeyOrder *order;
	OrderColumn *column;
	SortItem *items;
	int count;
} Span;

static LeadKind
choose_lead(Relation index, int number, SortSupport support)
{
	if (support->abbrev_converter != NULL)
	{
		bool is_unsigned = support->comparator == ssup_datum_unsigned_cmp;

		support->comparator = support->abbrev_full_comparator;
		return is_unsigned ? LEAD_ABBREVIATION : LEAD_NONE;
	}
	if (index->rd_opfamily[number] == INTEGER_BTREE_FAM_OID &&
		index->rd_opcintype[number] == INT2OID)
		return LEAD_INT16;
	return support->comparator == ssup_datum_int32_cmp	  ? LEAD_INT32
		   : support->comparator == ssup_datum_signed_cmp ? LEAD_INT64
														  : LEAD_NONE;
}

static void
prepare_column(OrderColumn *column, Relation index, int number)
{
	SortSupport support = &column->support;
	Oid type = index->rd_opcintype[number];

	support->ssup_cxt = CurrentMemoryContext;
	support->ssup_collation = index->rd_indcollation[number];
	support->ssup_nulls_first = (index->rd_indoption[number] & INDOPTION_NULLS_FIRST) != 0;
	support->ssup_attno = (AttrNumber) (number + 1);
	support->abbreviate = true;
	PrepareSortSupportFromIndexRel(index, (index->rd_indoption[number] & INDOPTION_DESC) != 0,
								   support);
	column->lead = choose_lead(index, number, support);
	column->is_text = type == TEXTOID || type == BPCHAROID || type == BYTEAOID;
}

KeyOrder *
repl_order_create(Relation index, int count, const int *columns)
{
	KeyOrder *order = palloc0(offsetof(KeyOrder, columns) + count * sizeof(OrderColumn));

	order->descriptor = RelationGetDescr(index);
	order->of_entries = columns == NULL;
	order->count = count;
	for (int i = 0; i < count; i++)
	{
		order->columns[i].position = columns != NULL ? columns[i] : i;
		prepare_column(&order->columns[i], index, i);
	}
	return order;
}

int
repl_order_columns(const KeyOrder *order)
{
	return order->count;
}

static inline Datum
value_of(const KeyOrder *order, const OrderColumn *column, const SortItem *item, bool *isnull)
{
	if (order->of_entries)
		return index_getattr((IndexTuple) item->owner, column->position + 1, order->descriptor,
							 isnull);
	*isnull = item->row->nulls[column->position];
	return item->row->values[column->position];
}

Datum
repl_order_value(const KeyOrder *order, const SortItem *item, int column, bool *isnull)
{
	return value_of(order, &order->columns[column], item, isnull);
}

/*
 * Leads
 */

static inline uint64
ascending_lead(OrderColumn *column, Datum value)
{
	switch (column->lead)
	{
		case LEAD_INT16:
			return (uint64) DatumGetInt16(value) ^ SIGN_BIT;
		case LEAD_INT32:
			return (uint64) DatumGetInt32(value) ^ SIGN_BIT;
		case LEAD_INT64:
			return (uint64) DatumGetInt64(value) ^ SIGN_BIT;
		case LEAD_ABBREVIATION:
			return column->support.abbrev_converter(value, &column->support);
		default:
			return 0;
	}
}

static inline uint64
directed(const OrderColumn *column, uint64 ascending, bool isnull)
{
	if (isnull)
		return column->support.ssup_nulls_first ? 0 : PG_UINT64_MAX;
	return column->support.ssup_reverse ? ~ascending : ascending;
}

static inline uint64
lead_of(OrderColumn *column, Datum value, bool isnull)
{
	return directed(column, isnull ? 0 : ascending_lead(column, value), isnull);
}

static inline bool
may_be_null(uint64 lead)
{
	return lead == 0 || lead == PG_UINT64_MAX;
}

/*
 * Comparing
 */

static inline int
compare_with(const KeyOrder *order, OrderColumn *column, const SortItem *item, Datum other,
			 bool other_is_null)
{
	bool isnull;
	Datum value = value_of(order, column, item, &isnull);

	return ApplySortComparator(value, isnull, other, other_is_null, &column->support);
}

static inline int
compare_items(const KeyOrder *order, OrderColumn *column, const SortItem *a, const SortItem *b)
{
	bool isnull;
	Datum value = value_of(order, column, b, &isnull);

	return compare_with(order, column, a, value, isnull);
}

int
repl_order_shared_columns(KeyOrder *order, const SortItem *a, const SortItem *b)
{
	int shared = a->lead == b->lead;

	while (shared > 0 && shared < order->count &&
		   compare_items(order, &order->columns[shared], a, b) == 0)
		shared++;
	return shared;
}

int
repl_order_compare_entry(KeyOrder *order, const SortItem *item, IndexTuple entry, int count)
{
	int result = 0;

	for (int i = 0; result == 0 && i < count; i++)
	{
		bool isnull;
		Datum value = index_getattr(entry, i + 1, order->descriptor, &isnull);

		if (i == 0 && order->leads_are_values && !may_be_null(item->lead))
		{
			uint64 lead = lead_of(order->columns, value, isnull);

			result = (item->lead > lead) - (item->lead < lead);
		}
		else
			result = compare_with(order, &order->columns[i], item, value, isnull);
	}
	return result;
}

/*
 * Sorting
 */

#define ST_SORT quicksort_values
#define ST_ELEMENT_TYPE SortItem
#define ST_COMPARE(a, b, span) compare_items((span)->order, (span)->column, a, b)
#define ST_COMPARE_ARG_TYPE Span
#define ST_CHECK_FOR_INTERRUPTS
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

/* Moves "tie", which starts as no items at the span's beginning, to the next equal leads. */
static inline bool
next_tie(const Span *span, Span *tie)
{
	const SortItem *end = span->items + span->count;

	for (tie->items += tie->count; tie->items + 1 < end; tie->items++)
	{
		for (tie->count = 1;
			 tie->items + tie->count < end && tie->items[tie->count].lead == tie->items->lead;)
			tie->count++;
		if (tie->count > 1)
			return true;
	}
	return false;
}

#define foreach_tie(tie, span)                                                                     \
	for (Span tie = {(span)->order, (span)->column, (span)->items, 0}; next_tie(span, &(tie));)

static inline Datum
value_at(const Span *span, int number, bool *isnull)
{
	if (span->order->of_entries)
		repl_order_prefetch(span->items, number, span->count);
	else if (number + PREFETCH_DISTANCE < span->count)
		repl_row_prefetch(span->items[number + PREFETCH_DISTANCE].row);
	return value_of(span->order, span->column, &span->items[number], isnull);
}

static void
set_leads(const Span *span, uint64 lead)
{
	for (int i = 0; i < span->count; i++)
		span->items[i].lead = lead;
}

/* Leaves all leads equal.  A compressed value merely spoils the guess. */
static void
sort_by_bytes(const Span *span, int offset)
{
	bool has_more = false;

	for (int i = 0; i < span->count; i++)
	{
		bool isnull;
		Pointer text = DatumGetPointer(value_at(span, i, &isnull));
		int64 left = isnull ? 0 : (int64) VARSIZE_ANY_EXHDR(text) - offset;
		uint64 bytes = 0;

		if (left >= (int64) sizeof(bytes))
			memcpy(&bytes, VARDATA_ANY(text) + offset, sizeof(bytes));
		else if (left > 0)
			memcpy(&bytes, VARDATA_ANY(text) + offset, left);
		has_more |= left > (int64) sizeof(bytes);
		span->items[i].lead = directed(span->column, pg_ntoh64(bytes), isnull);
	}
	repl_order_sort_leads(span->items, span->count);
	if (has_more && offset < MOST_BYTES_TO_GUESS)
		foreach_tie (tie, span)
			sort_by_bytes(&tie, offset + (int) sizeof(uint64));
	set_leads(span, 0);
}

/* Returns whether items with equal leads are sure to have equal values. */
static bool
sort_by_leads(const Span *span)
{
	bool is_exact = span->column->lead >= LEAD_INT16;

	for (int i = 0; i < span->count; i++)
	{
		bool isnull;
		Datum value = value_at(span, i, &isnull);

		span->items[i].lead = lead_of(span->column, value, isnull);
		is_exact &= isnull || !may_be_null(span->items[i].lead);
	}
	repl_order_sort_leads(span->items, span->count);
	return is_exact;
}

/* Replaces ascending leads by the values' ranks.  False if the values turn out not to ascend. */
static bool
rank(const Span *span)
{
	uint64 last_lead = span->items[0].lead;

	span->items[0].lead = 0;
	for (int i = 1; i < span->count; i++)
	{
		SortItem *item = &span->items[i];
		int step = 1;

		CHECK_FOR_INTERRUPTS();
		if (item->lead == last_lead)
		{
			bool isnull;
			Datum value = value_at(span, i, &isnull);

			step = compare_with(span->order, span->column, item - 1, value, isnull);
			if (step > 0)
				return false;
		}
		last_lead = item->lead;
		item->lead = item[-1].lead + (step != 0);
	}
	return true;
}

/* Leaves just the items of equal value with equal leads.  Returns whether those are the values. */
static bool
sort_column(const Span *span)
{
	if (span->column->is_text && span->count >= FEW_ITEMS)
	{
		sort_by_bytes(span, 0);
		if (rank(span))
			return false;
	}
	if (span->column->lead == LEAD_ABBREVIATION && span->count < FEW_ITEMS)
		set_leads(span, 0);
	else if (sort_by_leads(span))
		return true;
	foreach_tie (tie, span)
		quicksort_values(tie.items, tie.count, &tie);
	if (!rank(span))
		ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
				errmsg("the values of index column \"%s\" do not sort consistently",
					   NameStr(TupleDescAttr(span->order->descriptor,
											 span->column->support.ssup_attno - 1)
								   ->attname)),
				errhint("Check the column's collation and operator class."));
	return false;
}

static void
sort_by_place(const Span *span)
{
	for (int i = 0; i < span->count; i++)
	{
		repl_order_prefetch(span->items, i, span->count);
		span->items[i].lead = itemptr_encode(&((IndexTuple) span->items[i].owner)->t_tid);
	}
	repl_order_sort_leads(span->items, span->count);
}

/* Orders the items that are equal in the span's column by the columns after it. */
static void
break_ties(const Span *span)
{
	bool is_last = span->column == &span->order->columns[span->order->count - 1];

	if (is_last && !span->order->of_entries)
		return;
	foreach_tie (tie, span)
	{
		Span next = {tie.order, tie.column + 1, tie.items, tie.count};
		uint64 lead = tie.items->lead;

		if (is_last)
			sort_by_place(&tie);
		else
		{
			sort_column(&next);
			break_ties(&next);
		}
		set_leads(&tie, lead);
	}
}

void
repl_order_sort(KeyOrder *order, SortItem *items, int count)
{
	Span all = {order, order->columns, items, count};

	order->leads_are_values = sort_column(&all);
	break_ties(&all);
}
