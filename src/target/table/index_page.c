/*
 * index_page.c
 *	  Finds the place of sorted keys in a B-tree, descending once for each leaf.
 *
 * The descent is PostgreSQL's own, so it copes with concurrent splits and deleted pages, and a
 * writer's finishes incomplete splits.  It ends with the first leaf that may hold a key locked.
 * While that lock is held the leaf's bounds cannot move: a greater key cannot be to its left, and
 * is to its right only if the high key says so.
 *
 * What a search finds is used after the page is let go, when VACUUM may have given the row's place
 * to another.  That one is too new for the searcher's snapshot, as with any scan that drops its
 * pin.
 */
#include "postgres.h"

#include "catalog/index.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/predicate.h"

#include "compat.h"
#include "target/table/index_page.h"

/* A locked page holds off interrupts and other sessions. */
#define SEEKS_PER_LOCK 1024

IndexPage *
repl_index_page_create(Relation table, Relation index, KeyOrder *order)
{
	IndexPage *page = palloc(sizeof(IndexPage));

	*page = (IndexPage){
		.table = table, .index = index, .order = order, .key = _bt_mkscankey(index, NULL)};
	page->key->keysz = repl_order_columns(order);
	_bt_metaversion(index, &page->key->heapkeyspace, &page->key->allequalimage);
	return page->key->heapkeyspace ? page : NULL;
}

static void
set_search_key(IndexPage *page, const SortItem *item, ItemPointer tid)
{
	page->key->scantid = tid;
	for (int i = 0; i < page->key->keysz; i++)
	{
		ScanKey column = &page->key->scankeys[i];
		bool isnull;

		column->sk_argument = repl_order_value(page->order, item, i, &isnull);
		column->sk_flags = (column->sk_flags & ~SK_ISNULL) | (isnull ? SK_ISNULL : 0);
	}
}

bool
repl_index_page_lock(IndexPage *page, const SortItem *item, ItemPointer tid, int access)
{
	CHECK_FOR_INTERRUPTS();
	set_search_key(page, item, tid);
	_bt_freestack(_bt_search(page->index, page->table, page->key, &page->buffer, access));
	if (!BufferIsValid(page->buffer))
		return false;
	page->page = BufferGetPage(page->buffer);
	repl_order_prefetch_page(page->page);
	page->next = P_FIRSTDATAKEY(BTPageGetOpaque(page->page));
	page->end = OffsetNumberNext(PageGetMaxOffsetNumber(page->page));
	page->seeks = 0;
	return true;
}

void
repl_index_page_unlock(IndexPage *page)
{
	if (BufferIsValid(page->buffer))
		_bt_relbuf(page->index, page->buffer);
	page->buffer = InvalidBuffer;
}

/* What a high key lacks, columns or row, counts as less than any value. */
bool
repl_index_page_covers(const IndexPage *page, const SortItem *item, ItemPointer tid)
{
	if (P_RIGHTMOST(BTPageGetOpaque(page->page)))
		return true;

	IndexTuple bound = repl_index_page_entry(page, P_HIKEY);
	int columns = Min(page->key->keysz, (int) BTreeTupleGetNAtts(bound, page->index));
	int order = repl_order_compare_entry(page->order, item, bound, columns);

	if (order != 0 || tid == NULL || BTreeTupleGetHeapTID(bound) == NULL)
		return order < 0;
	return itemptr_encode(tid) <= itemptr_encode(BTreeTupleGetHeapTID(bound));
}

/* A row within the range of a posting list is equal to it. */
static inline int
compare_at(const IndexPage *page, const SortItem *item, ItemPointer tid, OffsetNumber offset)
{
	IndexTuple entry = repl_index_page_entry(page, offset);
	int order = repl_order_compare_entry(page->order, item, entry, page->key->keysz);

	if (order != 0 || tid == NULL)
		return order;
	if (itemptr_encode(tid) > itemptr_encode(BTreeTupleGetMaxHeapTID(entry)))
		return 1;
	return itemptr_encode(tid) < itemptr_encode(BTreeTupleGetHeapTID(entry)) ? -1 : 0;
}

/* The place is usually near, so steps double until they pass it, and then halve. */
bool
repl_index_page_advance(IndexPage *page, const SortItem *item, ItemPointer tid)
{
	int high = page->end;
	bool equal = false;

	for (int step = page->seeks++ == 0 ? high : 1; page->next < high; step = Min(2 * step, high))
	{
		OffsetNumber offset = page->next + Min(step - 1, (high - page->next) / 2);
		int order = compare_at(page, item, tid, offset);

		if (order > 0)
			page->next = OffsetNumberNext(offset);
		else
		{
			high = offset;
			equal = order == 0;
		}
	}
	return equal;
}

static bool
lock_to_read(IndexPage *page, const SortItem *item, Snapshot snapshot)
{
	if (BufferIsValid(page->buffer) && page->seeks < SEEKS_PER_LOCK &&
		repl_index_page_covers(page, item, NULL))
		return true;
	repl_index_page_unlock(page);
	if (repl_index_page_lock(page, item, NULL, BT_READ) && repl_index_page_covers(page, item, NULL))
	{
		PredicateLockPage(page->index, BufferGetBlockNumber(page->buffer), snapshot);
		return true;
	}
	repl_index_page_unlock(page);
	return false;
}

static inline void
yield_rows(IndexTuple entry, const SortItem *item, TidCallback callback, void *arg)
{
	int count = BTreeTupleIsPosting(entry) ? BTreeTupleGetNPosting(entry) : 1;

	for (int i = 0; i < count; i++)
		callback(arg, item, BTreeTupleGetHeapTID(entry) + i);
}

bool
repl_index_page_find(IndexPage *page, const SortItem *item, Snapshot snapshot, TidCallback callback,
					 void *arg)
{
	if (!lock_to_read(page, item, snapshot))
		return false;
	pgstat_count_index_scan(page->index);
	for (bool equal = repl_index_page_advance(page, item, NULL); equal;)
	{
		if (!ItemIdIsDead(PageGetItemId(page->page, page->next)))
			yield_rows(repl_index_page_entry(page, page->next), item, callback, arg);
		equal = ++page->next < page->end && compare_at(page, item, NULL, page->next) == 0;
	}
	return true;
}
