/*
 * indexes.c
 *	  Makes the index entries for new rows.
 *
 * Entries for a B-tree are queued, and inserted in the index's order, so that each of its pages is
 * read and dirtied once.  Other kinds of index, and exclusion constraints, get theirs at once.
 *
 * No row is added before the removals that make room for it, so a conflict is final when it is met.
 * Deferrable constraints, whose own triggers do not fire for a replica, are thus checked on the
 * spot like all others.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/sysattr.h"
#include "catalog/index.h"
#include "catalog/pg_am.h"
#include "optimizer/optimizer.h"
#include "utils/memutils.h"

#include "compat.h"
#include "target/table/index_page.h"
#include "target/table/writer.h"

/* Fewer entries than this may each have the index look for old versions to remove. */
#define FEW_ENTRIES 1000
#define LONGEST_DETOUR 64

typedef struct IndexQueue
{
	Relation index;
	IndexInfo *info;
	SortItem *items; /* their owners are entries; their rows are for messages, and may be NULL */
	int count;
	int capacity;
	int versions;  /* entries for a new version of a row */
	int same_keys; /* of those, with the key of the last version */
} IndexQueue;

Bitmapset *
repl_indexes_constrained(const Part *leaf)
{
	Bitmapset *attributes = NULL;

	for (int i = 0; i < leaf->info->ri_NumIndices; i++)
	{
		IndexInfo *info = leaf->info->ri_IndexRelationInfo[i];

		if (!info->ii_Unique && info->ii_ExclusionOps == NULL)
			continue;
		for (int column = 0; column < info->ii_NumIndexKeyAttrs; column++)
			if (info->ii_IndexAttrNumbers[column] != 0)
				attributes = bms_add_member(attributes, info->ii_IndexAttrNumbers[column] -
															FirstLowInvalidHeapAttributeNumber);
		pull_varattnos((Node *) info->ii_Expressions, 1, &attributes);
		pull_varattnos((Node *) info->ii_Predicate, 1, &attributes);
	}
	return attributes;
}

static void
insert_at_once(Writer *writer, Part *leaf, IndexQueue *queue, Row *key, ItemPointer tid,
			   bool same_key)
{
	index_insert(queue->index, key->values, key->nulls, tid, leaf->relation,
				 queue->info->ii_Unique ? UNIQUE_CHECK_YES : UNIQUE_CHECK_NO, same_key,
				 queue->info);
	if (queue->info->ii_ExclusionOps != NULL)
		check_exclusion_constraint(leaf->relation, queue->index, queue->info, tid, key->values,
								   key->nulls, writer->estate, false);
}

/* The commonest key, one number, needs none of the work of index_form_tuple(). */
static IndexTuple
form_entry(Arena *arena, TupleDesc columns, Row *key)
{
	Form_pg_attribute first = TupleDescAttr(columns, 0);

	if (columns->natts > 1 || !first->attbyval || key->nulls[0])
	{
		IndexTuple entry = index_form_tuple(columns, key->values, key->nulls);

		return memcpy(repl_arena_take(arena, IndexTupleSize(entry)), entry, IndexTupleSize(entry));
	}

	Size size = MAXALIGN(IndexInfoFindDataOffset(0) + first->attlen);
	IndexTuple entry = repl_arena_take(arena, size);
	char *data = (char *) entry + IndexInfoFindDataOffset(0);

	memset(entry, 0, size);
	entry->t_info = size;
	store_att_byval(data, key->values[0], first->attlen);
	return entry;
}

static void
enqueue(Writer *writer, IndexQueue *queue, Row *key, ItemPointer tid)
{
	IndexTuple entry = form_entry(&writer->entries, RelationGetDescr(queue->index), key);

	entry->t_tid = *tid;
	if (queue->count == 0)
	{
		queue->capacity = 16;
		queue->items =
			MemoryContextAlloc(writer->entries.context, queue->capacity * sizeof(SortItem));
	}
	else if (queue->count == queue->capacity)
	{
		queue->capacity *= 2;
		queue->items = repalloc(queue->items, queue->capacity * sizeof(SortItem));
	}
	queue->items[queue->count++] = (SortItem){.row = writer->current, .owner = entry};
	writer->entry_bytes += IndexTupleSize(entry) + sizeof(SortItem);
}

/* Only a hint, so an expression is simply taken to have kept its value. */
static bool
keeps_key(const IndexInfo *info, const bool *changed)
{
	for (int i = 0; changed != NULL && i < info->ii_NumIndexKeyAttrs; i++)
		if (info->ii_IndexAttrNumbers[i] != 0 && changed[info->ii_IndexAttrNumbers[i] - 1])
			return false;
	return changed != NULL;
}

static void
create_queues(Writer *writer, Part *leaf)
{
	leaf->queues = MemoryContextAllocZero(writer->estate->es_query_cxt,
										  leaf->info->ri_NumIndices * sizeof(IndexQueue));
	for (int i = 0; i < leaf->info->ri_NumIndices; i++)
	{
		IndexInfo *info = leaf->info->ri_IndexRelationInfo[i];

		leaf->queues[i].index = leaf->info->ri_IndexRelationDescs[i];
		leaf->queues[i].info = info;
		info->ii_PredicateState = ExecPrepareQual(info->ii_Predicate, writer->estate);
	}
}

void
repl_indexes_add(Writer *writer, Part *leaf, TupleTableSlot *slot, const bool *changed,
				 bool only_summaries)
{
	ExprContext *context = GetPerTupleExprContext(writer->estate);
	Datum values[INDEX_MAX_KEYS];
	bool nulls[INDEX_MAX_KEYS];
	Row key = {.values = values, .nulls = nulls};

	if (leaf->queues == NULL)
		create_queues(writer, leaf);
	context->ecxt_scantuple = slot;
	for (int i = 0; i < leaf->info->ri_NumIndices; i++)
	{
		IndexQueue *queue = &leaf->queues[i];

		if (only_summaries && !repl_index_summarizes(queue->info))
			continue;
		if (!queue->info->ii_ReadyForInserts || !ExecQual(queue->info->ii_PredicateState, context))
			continue;
		FormIndexDatum(queue->info, slot, writer->estate, values, nulls);
		if (queue->info->ii_Am != BTREE_AM_OID || queue->info->ii_ExclusionOps != NULL)
		{
			insert_at_once(writer, leaf, queue, &key, &slot->tts_tid,
						   keeps_key(queue->info, changed));
			continue;
		}
		enqueue(writer, queue, &key, &slot->tts_tid);
		queue->versions += changed != NULL;
		queue->same_keys += keeps_key(queue->info, changed);
	}
}

/*
 * A new version has the unique key of the last, which a valid index has checked.  That one keeps
 * other sessions from the key until we commit, but does not keep out new rows of our own.
 */
static bool
must_check_uniqueness(const IndexQueue *queue)
{
	return queue->info->ii_Unique &&
		   (queue->versions < queue->count || !queue->index->rd_index->indisvalid);
}

/*
 * Before it splits a page, an index can search the table for versions that nobody sees any more.
 * That is slow, and in vain for the ones that we have just replaced.
 */
static bool
invites_cleanup(const Part *leaf, const IndexQueue *queue)
{
	return queue->same_keys > 0 && (queue->count < FEW_ENTRIES || leaf->has_old_entries);
}

static void
insert_queued(Writer *writer, Part *leaf, IndexQueue *queue, const SortItem *item)
{
	IndexTuple entry = item->owner;
	Datum values[INDEX_MAX_KEYS];
	bool nulls[INDEX_MAX_KEYS];

	repl_writer_begin_row(writer, item->row);
	index_deform_tuple(entry, RelationGetDescr(queue->index), values, nulls);
	index_insert(queue->index, values, nulls, &entry->t_tid, leaf->relation,
				 must_check_uniqueness(queue) ? UNIQUE_CHECK_YES : UNIQUE_CHECK_NO,
				 invites_cleanup(leaf, queue), queue->info);
	writer->current = NULL;
	ResetPerTupleExprContext(writer->estate);
}

/* Each merge that achieves nothing doubles the number of entries that then go the slow way. */
static void
merge_queued(Writer *writer, Part *leaf, IndexQueue *queue, IndexPage *page)
{
	for (int done = 0, detour = 1; done < queue->count;)
	{
		repl_writer_begin_row(writer, NULL);

		Merged merged = repl_index_merge(page, queue->items + done, queue->count - done,
										 must_check_uniqueness(queue));

		ResetPerTupleExprContext(writer->estate);
		done += merged.count;
		detour = merged.count > 0 ? 1 : Min(2 * detour, LONGEST_DETOUR);
		for (int i = 0; merged.blocked && i < detour && done < queue->count; i++)
			insert_queued(writer, leaf, queue, &queue->items[done++]);
	}
}

static void
drain(Writer *writer, Part *leaf, IndexQueue *queue)
{
	IndexPage *page = NULL;

	MemoryContextSwitchTo(writer->entries.context);
	if (queue->count > 1)
	{
		KeyOrder *order = repl_order_create(queue->index, queue->info->ii_NumIndexKeyAttrs, NULL);

		repl_order_sort(order, queue->items, queue->count);
		page = repl_index_page_create(leaf->relation, queue->index, order);
	}
	if (page != NULL)
		merge_queued(writer, leaf, queue, page);
	else
		for (int i = 0; i < queue->count; i++)
			insert_queued(writer, leaf, queue, &queue->items[i]);
	queue->count = queue->versions = queue->same_keys = 0;
	MemoryContextSwitchTo(writer->work);
}

void
repl_indexes_flush(Writer *writer)
{
	if (writer->entry_bytes == 0)
		return;
	foreach_item (Part, part, writer->parts)
		for (int i = 0; part->queues != NULL && i < part->info->ri_NumIndices; i++)
			drain(writer, part, &part->queues[i]);
	MemoryContextReset(writer->entries.context);
	writer->entries = (Arena){.context = writer->entries.context};
	writer->entry_bytes = 0;
}
