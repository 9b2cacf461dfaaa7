/*
 * btree_pages.c
 *	  Writes a new B-tree from its leaf tuples.
 *
 * One level is written after the other, so a page's neighbours are the blocks next to it.  Each
 * page leaves its lower bound in a file, from which the level above is made.
 *
 * The pages bypass shared buffers, which is safe because nobody else can see the index yet.  Their
 * images go to the WAL, for standbys; and since a checkpoint would not know to flush them, we sync
 * the file ourselves before the transaction can commit.
 */
#include "postgres.h"

#include "access/nbtree.h"
#include "access/xloginsert.h"
#include "miscadmin.h"
#include "storage/buffile.h"
#include "storage/smgr.h"
#include "utils/rel.h"

#include "compat.h"
#include "target/table/bulk/btree_pages.h"

/* A separator: a tuple header, the key, and perhaps a row's address to part equal keys. */
typedef union Pivot
{
	IndexTupleData tuple;
	uint64 words[3];
} Pivot;

struct TreeWriter
{
	Relation index;
	BTScanInsert order;

	uint32 level;
	Size left_free; /* on each page, by the fill factor */
	BufFile *downlinks;
	BlockNumber first_block; /* of the level */

	BlockNumber block; /* of the page being filled */
	int nfinished;	   /* pages before it that wait to be written */
	PGIOAlignedBlock pages[XLR_MAX_BLOCK_ID];
};

static inline Page
current_page(TreeWriter *tree)
{
	return tree->pages[tree->nfinished].data;
}

static void
write_pages(TreeWriter *tree, BlockNumber first, int count)
{
	Relation index = tree->index;
	BlockNumber blocks[XLR_MAX_BLOCK_ID];
	Page pages[XLR_MAX_BLOCK_ID];

	CHECK_FOR_INTERRUPTS();
	for (int i = 0; i < count; i++)
	{
		blocks[i] = first + i;
		pages[i] = tree->pages[i].data;
	}
	if (RelationNeedsWAL(index))
		log_newpages(&index->rd_locator, MAIN_FORKNUM, count, blocks, pages, true);
	for (int i = 0; i < count; i++)
	{
		PageSetChecksumInplace(pages[i], blocks[i]);
		if (blocks[i] == BTREE_METAPAGE)
			smgrwrite(RelationGetSmgr(index), MAIN_FORKNUM, blocks[i], pages[i], true);
		else
			smgrextend(RelationGetSmgr(index), MAIN_FORKNUM, blocks[i], pages[i], true);
	}
	tree->nfinished = 0;
}

static void
put_item(Page page, IndexTuple tuple, OffsetNumber place)
{
	if (PageAddItem(page, (Item) tuple, IndexTupleSize(tuple), place, false, false) ==
		InvalidOffsetNumber)
		elog(ERROR, "could not add an item to a new index page");
}

/* Without a lower bound, the page is the first of its level. */
static void
begin_page(TreeWriter *tree, IndexTuple lower_bound)
{
	Page page = current_page(tree);
	Pivot downlink = {0};

	_bt_pageinit(page, BLCKSZ);
	*BTPageGetOpaque(page) = (BTPageOpaqueData){
		.btpo_prev = lower_bound == NULL ? P_NONE : tree->block - 1,
		.btpo_next = P_NONE,
		.btpo_level = tree->level,
		.btpo_flags = tree->level == 0 ? BTP_LEAF : 0,
	};
	if (lower_bound != NULL)
		memcpy(&downlink, lower_bound, IndexTupleSize(lower_bound));
	BTreeTupleSetDownLink(&downlink.tuple, tree->block);
	BufFileWrite(tree->downlinks, &downlink, sizeof(downlink));
}

static void
end_page(TreeWriter *tree)
{
	tree->block++;
	if (++tree->nfinished == XLR_MAX_BLOCK_ID)
		write_pages(tree, tree->block - tree->nfinished, tree->nfinished);
}

/* What bounds one page from above bounds the next from below. */
static void
turn_page(TreeWriter *tree, IndexTuple bound)
{
	if (IndexTupleSize(bound) > sizeof(Pivot))
		elog(ERROR, "the separator of two index pages is too large");
	put_item(current_page(tree), bound, P_HIKEY);
	BTPageGetOpaque(current_page(tree))->btpo_next = tree->block + 1;
	end_page(tree);
	begin_page(tree, bound);
}

/* The high key must still fit.  The fill factor is a soft limit, which the last tuple may cross. */
static inline bool
has_room(TreeWriter *tree, IndexTuple tuple)
{
	PageHeader header = (PageHeader) current_page(tree);
	Size room = header->pd_upper - header->pd_lower - sizeof(ItemIdData) - sizeof(Pivot);

	return room >= tree->left_free && room >= sizeof(ItemIdData) + IndexTupleSize(tuple);
}

static void
begin_level(TreeWriter *tree, uint32 level, int fill_factor)
{
	tree->level = level;
	tree->left_free = BLCKSZ * (100 - fill_factor) / 100;
	tree->downlinks = BufFileCreateTemp(false);
	tree->first_block = tree->block;
	begin_page(tree, NULL);
}

TreeWriter *
repl_tree_begin(Relation index)
{
	TreeWriter *tree = palloc_aligned(sizeof(TreeWriter), PG_IO_ALIGN_SIZE, MCXT_ALLOC_ZERO);

	tree->index = index;
	tree->order = _bt_mkscankey(index, NULL);
	tree->order->allequalimage = _bt_allequalimage(index, false);

	/* The metapage is filled in last. */
	smgrextend(RelationGetSmgr(index), MAIN_FORKNUM, BTREE_METAPAGE, current_page(tree), true);
	tree->block = BTREE_METAPAGE + 1;
	begin_level(tree, 0, BTGetFillFactor(index));
	return tree;
}

void
repl_tree_add(TreeWriter *tree, IndexTuple tuple)
{
	if (unlikely(!has_room(tree, tuple)))
	{
		Page page = current_page(tree);
		IndexTuple last =
			(IndexTuple) PageGetItem(page, PageGetItemId(page, PageGetMaxOffsetNumber(page)));
		IndexTuple bound = _bt_truncate(tree->index, last, tuple, tree->order);

		turn_page(tree, bound);
		pfree(bound);
	}

	/* PageAddItem(), without its search for a free line pointer and its checks. */
	PageHeader header = (PageHeader) current_page(tree);
	Size size = IndexTupleSize(tuple);
	ItemId line = (ItemId) ((char *) header + header->pd_lower);

	header->pd_lower += sizeof(ItemIdData);
	header->pd_upper -= size;
	ItemIdSetNormal(line, header->pd_upper, size);
	memcpy((char *) header + header->pd_upper, tuple, size);
}

/* The first downlink of a page has no key: the page's own lower bound stands for it. */
static void
add_downlink(TreeWriter *tree, IndexTuple downlink)
{
	if (!has_room(tree, downlink))
		turn_page(tree, downlink);
	if (PageIsEmpty(current_page(tree)))
	{
		downlink->t_info = sizeof(IndexTupleData);
		BTreeTupleSetNAtts(downlink, 0, false);
	}
	put_item(current_page(tree), downlink, InvalidOffsetNumber);
}

static void
write_next_level(TreeWriter *tree)
{
	BufFile *children = tree->downlinks;
	Pivot downlink;

	end_page(tree);
	begin_level(tree, tree->level + 1, BTREE_NONLEAF_FILLFACTOR);
	if (BufFileSeek(children, 0, 0, SEEK_SET) != 0)
		ereport(ERROR, errcode_for_file_access(), errmsg("could not rewind a temporary file"));
	while (BufFileRead(children, &downlink, sizeof(downlink)) == sizeof(downlink))
		add_downlink(tree, &downlink.tuple);
	BufFileClose(children);
}

void
repl_tree_end(TreeWriter *tree)
{
	while (tree->block > tree->first_block)
		write_next_level(tree);
	BufFileClose(tree->downlinks);
	BTPageGetOpaque(current_page(tree))->btpo_flags |= BTP_ROOT;
	write_pages(tree, tree->block - tree->nfinished, tree->nfinished + 1);

	_bt_initmetapage(current_page(tree), tree->block, tree->level, tree->order->allequalimage);
	write_pages(tree, BTREE_METAPAGE, 1);
	if (RelationNeedsWAL(tree->index))
		smgrimmedsync(RelationGetSmgr(tree->index), MAIN_FORKNUM);
}
