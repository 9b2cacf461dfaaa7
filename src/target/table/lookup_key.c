/*
 * lookup_key.c
 *	  Finds rows through an index on their key: first all index entries, then the rows by block.
 *
 * Under a unique index at most one entry of a key leads to a visible row, so the table is left
 * alone until the second pass, which reads each page once and changes it while it is at hand.
 */
#include "postgres.h"

#include "target/table/index_page.h"
#include "target/table/lookup.h"

/* Places to visit.  A lead is a block, an offset, and whether that is the very row version. */
typedef struct Visits
{
	SortItem *items; /* their owners are the wanted rows */
	int count;
	int capacity;
	const SortItem *keys; /* the probe's items, which are in the order of "wanted" */
	Wanted *wanted;
} Visits;

#define EXACT_BIT 1
#define OFFSET_SHIFT 1
#define BLOCK_SHIFT 17
#define FEW_VERSIONS 4

static inline void
plan_visit(Visits *visits, Wanted *wanted, ItemPointer tid, bool exact)
{
	if (visits->count == visits->capacity)
	{
		visits->capacity *= 2;
		visits->items = repalloc_huge(visits->items, visits->capacity * sizeof(SortItem));
	}
	visits->items[visits->count++] =
		(SortItem){.lead = (uint64) ItemPointerGetBlockNumber(tid) << BLOCK_SHIFT |
						   (uint64) ItemPointerGetOffsetNumber(tid) << OFFSET_SHIFT | exact,
				   .owner = wanted};
}

/* The first of the unfound rows that the leaf's old_slot suits in every way we can tell. */
static Wanted *
best_taker(const Lookup *lookup, Part *leaf, Wanted *wanted, int count)
{
	Writer *writer = lookup->writer;
	Wanted *taker = NULL;

	repl_writer_begin_row(writer, wanted->row);
	Row *stored = repl_row_create(writer->layout);

	repl_part_view(writer, leaf, leaf->old_slot, stored);
	for (int i = 0; taker == NULL && i < count; i++)
		if (!wanted[i].found &&
			(!lookup->whole_rows || repl_row_same_image(writer->layout, wanted[i].row, stored)))
			taker = &wanted[i];
	repl_writer_end_row(writer);
	return taker;
}

/* Shares out the rows of a key that may repeat.  Equal images pair up first, the rest anyhow. */
static void
share_rows(const Lookup *lookup, Part *leaf, Probe *probe, Wanted *wanted, int count,
		   Visits *visits)
{
	ItemPointer spares = palloc(count * sizeof(ItemPointerData));
	int nspares = 0;
	int unfound = count;

	while (unfound > 0 && index_getnext_slot(probe->scan, ForwardScanDirection, leaf->old_slot))
	{
		Wanted *taker = best_taker(lookup, leaf, wanted, count);

		if (taker != NULL)
		{
			plan_visit(visits, taker, &leaf->old_slot->tts_tid, true);
			taker->found = true;
			unfound--;
		}
		else if (nspares < count)
			spares[nspares++] = leaf->old_slot->tts_tid;
	}
	for (int i = 0; i < count; i++)
	{
		if (!wanted[i].found && nspares > 0)
			plan_visit(visits, &wanted[i], &spares[--nspares], true);
		wanted[i].found = false;
	}
	pfree(spares);
}

static bool
is_unique_key(const Probe *probe, const Row *row)
{
	for (int i = 0; i < probe->count; i++)
		if (row->nulls[probe->columns[i]])
			return false;
	return probe->unique;
}

static void
visit_entry(void *arg, const SortItem *key, ItemPointer tid)
{
	Visits *visits = arg;

	plan_visit(visits, &visits->wanted[key - visits->keys], tid, false);
}

/*
 * For one row whose key may repeat, as in a history, any visible match will do.  But only a scan
 * marks dead entries, so a key that has gathered several is left to that.
 */
static bool
find_on_page(IndexPage *page, const SortItem *key, bool is_unique, Snapshot snapshot,
			 Visits *visits)
{
	int before = visits->count;

	if (repl_index_page_find(page, key, snapshot, visit_entry, visits) &&
		(is_unique || visits->count - before <= FEW_VERSIONS))
		return true;
	visits->count = before;
	return false;
}

static void
read_index(const Lookup *lookup, Part *leaf, Probe *probe, Wanted *wanted, Visits *visits)
{
	IndexPage *page =
		probe->order ? repl_index_page_create(leaf->relation, probe->index, probe->order) : NULL;
	Snapshot snapshot = lookup->writer->estate->es_snapshot;

	for (int first = 0, next; first < probe->nitems; first = next)
	{
		ItemPointer tid;

		next = repl_probe_next_key(probe, first);
		repl_lookup_prefetch(wanted, first, probe->nitems);

		bool is_single = next == first + 1 && is_unique_key(probe, wanted[first].row);

		if (page != NULL)
		{
			if ((is_single || (next == first + 1 && !lookup->whole_rows)) &&
				find_on_page(page, &probe->items[first], is_single, snapshot, visits))
				continue;
			repl_index_page_unlock(page);
		}
		repl_probe_seek(probe, first);
		if (!is_single)
			share_rows(lookup, leaf, probe, wanted + first, next - first, visits);
		else
			while ((tid = index_getnext_tid(probe->scan, ForwardScanDirection)) != NULL)
				plan_visit(visits, &wanted[first], tid, false);
	}
	if (page != NULL)
		repl_index_page_unlock(page);
}

static bool
fetch_row(Part *leaf, IndexFetchTableData *fetch, Snapshot snapshot, uint64 place)
{
	ItemPointerData tid;
	bool call_again = false;

	ItemPointerSet(&tid, (BlockNumber) (place >> BLOCK_SHIFT),
				   (OffsetNumber) (place >> OFFSET_SHIFT));
	if (place & EXACT_BIT)
		return table_tuple_fetch_row_version(leaf->relation, &tid, snapshot, leaf->old_slot);
	return table_index_fetch_tuple(fetch, &tid, snapshot, leaf->old_slot, &call_again, NULL);
}

/* In two steps, since the addresses are in memory that has to be fetched itself. */
static pg_attribute_always_inline void
prefetch_visits(const Visits *visits, int current)
{
	repl_order_prefetch(visits->items, current + PREFETCH_DISTANCE, visits->count);
	if (current + PREFETCH_DISTANCE < visits->count)
	{
		const Wanted *wanted = visits->items[current + PREFETCH_DISTANCE].owner;

		repl_row_prefetch(wanted->row);
		__builtin_prefetch(wanted->owner);
	}
}

static inline BlockNumber
block_of(const Visits *visits, int number)
{
	return (BlockNumber) (visits->items[number].lead >> BLOCK_SHIFT);
}

/*
 * Has the next page read from disk or from memory while we work on that of visit "current".
 * Returns the first visit to it.
 */
static int
prefetch_next_page(Relation table, const Visits *visits, int current)
{
	int next = current + 1;

	while (next < visits->count && block_of(visits, next) == block_of(visits, current))
		next++;
	if (next == visits->count || table->rd_tableam != GetHeapamTableAmRoutine())
		return visits->count;

	Buffer buffer = PrefetchBuffer(table, MAIN_FORKNUM, block_of(visits, next)).recent_buffer;

	if (BufferIsValid(buffer))
		repl_order_prefetch_page(BufferGetPage(buffer));
	return next;
}

static void
read_table(const Lookup *lookup, Part *leaf, Visits *visits)
{
	IndexFetchTableData *fetch = table_index_fetch_begin(leaf->relation);

	/* A pin of our own would keep the first page from being pruned. */
	ExecClearTuple(leaf->old_slot);
	repl_order_sort_leads(visits->items, visits->count);
	for (int i = 0, next_page = 0; i < visits->count; i++)
	{
		Wanted *wanted = visits->items[i].owner;

		if (i == next_page)
			next_page = prefetch_next_page(leaf->relation, visits, i);
		prefetch_visits(visits, i);
		if (!wanted->found &&
			fetch_row(leaf, fetch, lookup->writer->estate->es_snapshot, visits->items[i].lead))
			repl_lookup_found(lookup, leaf, wanted);
	}
	table_index_fetch_end(fetch);
}

static void
refuse_equal_keys(Writer *writer, const Probe *probe)
{
	for (int i = 0; i < probe->nitems; i++)
		if (repl_probe_next_key(probe, i) > i + 1)
			repl_lookup_duplicate(writer, probe->items[i].row);
}

void
repl_lookup_by_key(const Lookup *lookup, Part *leaf, Probe *probe, Wanted *wanted, int count)
{
	repl_probe_begin(probe, lookup->writer, leaf, wanted, count);
	if (lookup->new_rows)
		refuse_equal_keys(lookup->writer, probe);

	Visits visits = {.items = palloc(count * sizeof(SortItem)),
					 .capacity = count,
					 .keys = probe->items,
					 .wanted = wanted};

	if (!lookup->new_rows || !repl_probe_span_is_empty(probe, lookup->writer, leaf))
		read_index(lookup, leaf, probe, wanted, &visits);
	repl_probe_end(probe);
	leaf->has_old_entries |= visits.count > count + count / 2;
	read_table(lookup, leaf, &visits);
	pfree(visits.items);
}
