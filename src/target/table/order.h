/*
 * order.h
 *	  Sorts rows or index entries as a B-tree index does.
 */
#ifndef REPL_ORDER_H
#define REPL_ORDER_H

#include "access/itup.h"
#include "utils/relcache.h"

#include "change/row.h"

typedef struct SortItem
{
	uint64 lead; /* once sorted, it ascends with the first column and is equal where that is */
	const Row *row;
	void *owner;
} SortItem;

typedef struct KeyOrder KeyOrder;

/*
 * For the index's first "count" columns.  "columns" says where the items' rows hold them.  If it is
 * NULL, the items' owners are index entries, and those with equal keys go by their rows' places.
 */
extern KeyOrder *repl_order_create(Relation index, int count, const int *columns);
extern int repl_order_columns(const KeyOrder *order);
extern Datum repl_order_value(const KeyOrder *order, const SortItem *item, int column,
							  bool *isnull);
/* Sets the leads of one item or more, and sorts. */
extern void repl_order_sort(KeyOrder *order, SortItem *items, int count);

/* These two take items that have been sorted. */
/* How many leading columns of the index are equal in the two. */
extern int repl_order_shared_columns(KeyOrder *order, const SortItem *a, const SortItem *b);
/* Compares the first "count" columns, of which there must be one. */
extern int repl_order_compare_entry(KeyOrder *order, const SortItem *item, IndexTuple entry,
									int count);

/* radix.c: sorts by the leads that the caller has set, and looks at nothing else. */
extern void repl_order_sort_leads(SortItem *items, int count);

static pg_attribute_always_inline void
repl_order_prefetch(const SortItem *items, int current, int count)
{
	if (current + PREFETCH_DISTANCE < count)
		__builtin_prefetch(items[current + PREFETCH_DISTANCE].owner);
}

/* Asking for all of a page at once takes about as long as waiting for five of its lines in turn. */
static pg_attribute_always_inline void
repl_order_prefetch_page(const char *page)
{
	for (int offset = 0; offset < BLCKSZ; offset += 64)
		__builtin_prefetch(page + offset);
}

#endif /* REPL_ORDER_H */
