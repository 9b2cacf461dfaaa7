/*
 * index_merge.c
 *	  Adds all the sorted entries that go to one B-tree leaf, under one lock.
 *
 * Only the leaf's entries change, never its bounds or links, and in the two ways in which
 * PostgreSQL changes them under the same exclusive lock: an entry is put in its place, or equal
 * entries are joined into a posting list.  No row leaves the page, so scans, VACUUM and queries on
 * a standby have nothing new to cope with.  Serializable readers of the page are told as usual.
 *
 * A unique key is checked as PostgreSQL checks it, under the lock of the first leaf that may hold
 * it, which every other inserter of that key needs too.  We accept only the plain proof: no entry
 * there has the key, live or dead, and the high key is greater.
 *
 * All else is left to index_insert(): an equal key under a unique index, an entry that is too large
 * or falls within a posting list, and a full page, which it cleans up or splits.
 *
 * The WAL gets PostgreSQL's record for each entry, or one image of the page if that is about as
 * small, or is due anyway.  Logical decoding reads neither.
 */
#include "postgres.h"

#include "access/nbtxlog.h"
#include "access/xloginsert.h"
#include "miscadmin.h"
#include "storage/predicate.h"

#include "compat.h"
#include "target/table/index_page.h"

/* A record takes half as many bytes, but more time than that many bytes of an image. */
#define IMAGE_BYTES_PER_RECORD 128
/* For fewer entries than this, rewriting a page does not pay. */
#define MIN_ENTRIES_TO_PACK 16

typedef struct Merge
{
	IndexPage *page;
	const SortItem *items;
	int count;
	bool check_unique;
	Merged result;
} Merge;

static inline IndexTuple
next_entry(const Merge *merge)
{
	return merge->items[merge->result.count].owner;
}

static inline Size
space_for(IndexTuple entry)
{
	return MAXALIGN(IndexTupleSize(entry)) + sizeof(ItemIdData);
}

static inline ItemPointer
search_tid(const Merge *merge, int number)
{
	return merge->check_unique ? NULL : &((IndexTuple) merge->items[number].owner)->t_tid;
}

static inline bool
belongs_here(const Merge *merge, int number)
{
	return number < merge->count &&
		   repl_index_page_covers(merge->page, &merge->items[number], search_tid(merge, number));
}

static inline bool
has_key_of(const Merge *merge, IndexTuple entry)
{
	return repl_order_compare_entry(merge->page->order, &merge->items[merge->result.count], entry,
									merge->page->key->keysz) == 0;
}

static inline bool
repeats_key(const Merge *merge)
{
	return merge->result.count > 0 &&
		   has_key_of(merge, merge->items[merge->result.count - 1].owner);
}

/* Moves the page to the place of the next entry.  False if we cannot put it on this page. */
static bool
find_place(Merge *merge)
{
	int number = merge->result.count;

	if (!belongs_here(merge, number))
	{
		merge->result.blocked = number == 0;
		return false;
	}
	repl_order_prefetch(merge->items, number, merge->count);
	merge->result.blocked =
		repl_index_page_advance(merge->page, &merge->items[number], search_tid(merge, number)) ||
		(merge->check_unique && repeats_key(merge)) ||
		IndexTupleSize(next_entry(merge)) > BTMaxItemSize;
	return !merge->result.blocked;
}

/*
 * Adding entries one by one
 */

/* Fills "places" with offsets on the page as it is.  Returns true if it runs out of room. */
static bool
plan_places(Merge *merge, OffsetNumber *places)
{
	Size room = PageGetExactFreeSpace(merge->page->page);

	while (find_place(merge))
	{
		if (space_for(next_entry(merge)) > room)
			return merge->result.blocked = true;
		room -= space_for(next_entry(merge));
		places[merge->result.count++] = merge->page->next;
	}
	return false;
}

static void
log_entry(const IndexPage *page, IndexTuple entry, OffsetNumber offset)
{
	xl_btree_insert record = {.offnum = offset};

	XLogBeginInsert();
	XLogRegisterData((char *) &record, SizeOfBtreeInsert);
	XLogRegisterBuffer(0, page->buffer, REGBUF_STANDARD);
	XLogRegisterBufData(0, (char *) entry, (int) IndexTupleSize(entry));

	XLogRecPtr position = XLogInsert(RM_BTREE_ID, XLOG_BTREE_INSERT_LEAF);

	PageSetLSN(page->page, position);
}

static void
add_in_places(const Merge *merge, const OffsetNumber *places)
{
	const IndexPage *page = merge->page;
	Size used = BLCKSZ - PageGetExactFreeSpace(page->page);
	bool logged = RelationNeedsWAL(page->index);
	bool as_image = (Size) merge->result.count * IMAGE_BYTES_PER_RECORD >= used ||
					XLogCheckBufferNeedsBackup(page->buffer);

	START_CRIT_SECTION();
	MarkBufferDirty(page->buffer);
	for (int i = 0; i < merge->result.count; i++)
	{
		IndexTuple entry = merge->items[i].owner;
		OffsetNumber offset = places[i] + i;

		if (PageAddItem(page->page, (Item) entry, IndexTupleSize(entry), offset, false, false) ==
			InvalidOffsetNumber)
			elog(PANIC, "could not add an entry to index \"%s\"",
				 RelationGetRelationName(page->index));
		if (logged && !as_image)
			log_entry(page, entry, offset);
	}
	if (logged && as_image)
		log_newpage_buffer(page->buffer, true);
	END_CRIT_SECTION();
}

/*
 * Rewriting a page with posting lists
 */

/* A private copy of the page in the making. */
typedef struct Packing
{
	const IndexPage *page;
	Page copy;
	BTDedupState pending;
	OffsetNumber next; /* the first old entry that is not yet copied */
	Size uncopied;	   /* the space that those take now, which joining never increases */
} Packing;

/* Call with the page at the place of the entry that found no room. */
static bool
is_worth_packing(const Merge *merge)
{
	const IndexPage *page = merge->page;
	OffsetNumber first = P_FIRSTDATAKEY(BTPageGetOpaque(page->page));

	if (merge->check_unique || !page->key->allequalimage || !BTGetDeduplicateItems(page->index) ||
		!belongs_here(merge, merge->result.count + MIN_ENTRIES_TO_PACK))
		return false;
	for (OffsetNumber offset = first; offset < page->end; offset++)
		if (ItemIdIsDead(PageGetItemId(page->page, offset)))
			return false;
	return repeats_key(merge) ||
		   (page->next > first && has_key_of(merge, repl_index_page_entry(page, page->next - 1))) ||
		   (page->next < page->end && has_key_of(merge, repl_index_page_entry(page, page->next)));
}

static Packing
begin_packing(const IndexPage *page)
{
	Packing packing = {.page = page,
					   .copy = PageGetTempPageCopySpecial(page->page),
					   .pending = palloc0(sizeof(BTDedupStateData)),
					   .next = P_FIRSTDATAKEY(BTPageGetOpaque(page->page))};

	packing.pending->maxpostingsize = Min(BTMaxItemSize / 2, INDEX_SIZE_MASK);
	packing.pending->htids = palloc(packing.pending->maxpostingsize);
	PageSetLSN(packing.copy, PageGetLSN(page->page));
	if (packing.next != P_HIKEY)
	{
		IndexTuple bound = repl_index_page_entry(page, P_HIKEY);

		if (PageAddItem(packing.copy, (Item) bound, IndexTupleSize(bound), P_HIKEY, false, false) ==
			InvalidOffsetNumber)
			elog(ERROR, "could not copy a high key");
	}
	packing.uncopied = PageGetExactFreeSpace(packing.copy) - PageGetExactFreeSpace(page->page);
	return packing;
}

/* As joining is allowed, keys are equal only if their bytes are. */
static inline bool
joins_pending(BTDedupState pending, IndexTuple entry)
{
	Size size =
		BTreeTupleIsPosting(entry) ? BTreeTupleGetPostingOffset(entry) : IndexTupleSize(entry);

	return size == pending->basetupsize &&
		   IndexTupleHasNulls(entry) == IndexTupleHasNulls(pending->base) &&
		   memcmp(entry + 1, pending->base + 1, size - sizeof(IndexTupleData)) == 0 &&
		   _bt_dedup_save_htid(pending, entry);
}

static void
pack(Packing *packing, IndexTuple entry)
{
	if (packing->pending->nitems > 0)
	{
		if (joins_pending(packing->pending, entry))
			return;
		_bt_dedup_finish_pending(packing->copy, packing->pending);
	}
	_bt_dedup_start_pending(packing->pending, entry, InvalidOffsetNumber);
}

static void
pack_old_entries(Packing *packing, OffsetNumber end)
{
	for (; packing->next < end; packing->next++)
	{
		IndexTuple entry = repl_index_page_entry(packing->page, packing->next);

		packing->uncopied -= space_for(entry);
		pack(packing, entry);
	}
}

static bool
has_room(const Packing *packing, IndexTuple entry)
{
	const BTDedupStateData *pending = packing->pending;
	Size pending_space =
		pending->nitems <= 1
			? pending->phystupsize
			: MAXALIGN(pending->basetupsize + pending->nhtids * sizeof(ItemPointerData)) +
				  sizeof(ItemIdData);

	return pending_space + space_for(entry) + packing->uncopied <=
		   PageGetExactFreeSpace(packing->copy);
}

static void
replace_page(const IndexPage *page, Page copy)
{
	START_CRIT_SECTION();
	PageRestoreTempPage(copy, page->page);
	MarkBufferDirty(page->buffer);
	if (RelationNeedsWAL(page->index))
		log_newpage_buffer(page->buffer, true);
	END_CRIT_SECTION();
}

static void
add_by_packing(Merge *merge)
{
	Packing packing = begin_packing(merge->page);

	merge->result.count = 0;
	merge->page->next = packing.next;
	while (find_place(merge))
	{
		pack_old_entries(&packing, merge->page->next);
		if ((merge->result.blocked = !has_room(&packing, next_entry(merge))))
			break;
		pack(&packing, next_entry(merge));
		merge->result.count++;
	}
	if (merge->result.count == 0)
		return;
	pack_old_entries(&packing, merge->page->end);
	_bt_dedup_finish_pending(packing.copy, packing.pending);
	replace_page(merge->page, packing.copy);
}

Merged
repl_index_merge(IndexPage *page, const SortItem *items, int count, bool check_unique)
{
	Merge merge = {.page = page, .items = items, .count = count, .check_unique = check_unique};
	OffsetNumber places[MaxIndexTuplesPerPage];

	repl_index_page_lock(page, items, search_tid(&merge, 0), BT_WRITE);
	CheckForSerializableConflictIn(page->index, NULL, BufferGetBlockNumber(page->buffer));
	if (plan_places(&merge, places) && is_worth_packing(&merge))
		add_by_packing(&merge);
	else if (merge.result.count > 0)
		add_in_places(&merge, places);
	repl_index_page_unlock(page);
	return merge.result;
}
