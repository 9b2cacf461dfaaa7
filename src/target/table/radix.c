/*
 * radix.c
 *	  Sorts items by their leads alone.
 */
#include "postgres.h"

#include "target/table/order.h"

#define MIN_RADIX_ITEMS 64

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
