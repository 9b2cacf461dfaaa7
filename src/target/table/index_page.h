/*
 * index_page.h
 *	  Reads and adds the entries of many sorted keys with one visit to each leaf page of a B-tree.
 */
#ifndef REPL_INDEX_PAGE_H
#define REPL_INDEX_PAGE_H

#include "access/nbtree.h"

#include "target/table/order.h"

/* A position in the index that only moves forward, so keys must come in the index's order. */
typedef struct IndexPage
{
	Relation table;
	Relation index;
	KeyOrder *order;
	BTScanInsert key;
	Buffer buffer; /* locked, or invalid; the rest is only valid with it */
	Page page;
	OffsetNumber next; /* all entries before it are less than the keys to come */
	OffsetNumber end;
	int seeks;
} IndexPage;

static inline IndexTuple
repl_index_page_entry(const IndexPage *page, OffsetNumber offset)
{
	return (IndexTuple) PageGetItem(page->page, PageGetItemId(page->page, offset));
}

/* index_page.c.  Where "tid" is NULL, an item stands for all entries with its key. */

/* For the columns that "order" covers.  NULL if the index has the format of PostgreSQL 11. */
extern IndexPage *repl_index_page_create(Relation table, Relation index, KeyOrder *order);
/* Locks the first leaf that may hold the item.  False if, to a reader, the index has none. */
extern bool repl_index_page_lock(IndexPage *page, const SortItem *item, ItemPointer tid,
								 int access);
extern void repl_index_page_unlock(IndexPage *page);
/* True if no leaf to the right may hold the item. */
extern bool repl_index_page_covers(const IndexPage *page, const SortItem *item, ItemPointer tid);
/* Moves to the first entry that is not less than the item, and tells whether that is equal. */
extern bool repl_index_page_advance(IndexPage *page, const SortItem *item, ItemPointer tid);

/* Runs under the page's lock. */
typedef void (*TidCallback)(void *arg, const SortItem *item, ItemPointer tid);
/*
 * Yields the rows that the index has for the item's key, or returns false if they may span pages.
 * The page stays locked for the next item, until repl_index_page_unlock().
 */
extern bool repl_index_page_find(IndexPage *page, const SortItem *item, Snapshot snapshot,
								 TidCallback callback, void *arg);

/* index_merge.c */

typedef struct Merged
{
	int count;	  /* of items that were added, from the first on */
	bool blocked; /* the next one needs index_insert() */
} Merged;

/* Adds the first of the entries that "items" own, as far as they go to one leaf. */
extern Merged repl_index_merge(IndexPage *page, const SortItem *items, int count,
							   bool check_unique);

#endif /* REPL_INDEX_PAGE_H */
