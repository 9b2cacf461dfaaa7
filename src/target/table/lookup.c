/*
 * lookup.c
 *	  Takes wanted rows to the partitions that may hold them, and chooses how to look in each.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "optimizer/optimizer.h"
#include "partitioning/partdesc.h"
#include "storage/bufmgr.h"
#include "utils/partcache.h"

#include "target/table/lookup.h"

static void look_in(const Lookup *lookup, Part *part, Wanted *wanted, int count);

void
repl_lookup_found(const Lookup *lookup, Part *leaf, Wanted *wanted)
{
	wanted->found = true;
	repl_writer_begin_row(lookup->writer, wanted->row);
	lookup->on_found(lookup, leaf, wanted);
	repl_writer_end_row(lookup->writer);
}

void
repl_lookup_duplicate(Writer *writer, const Row *row)
{
	ereport(ERROR, errcode(ERRCODE_UNIQUE_VIOLATION),
			errmsg("two rows for table \"%s\" have the same key", writer->target->name),
			errdetail("The key is %s.", repl_row_describe_key(writer->layout, row)),
			errhint("Give the table a key that is unique among the source's rows."));
}

static void
look_in_leaf(const Lookup *lookup, Part *leaf, Wanted *wanted, int count)
{
	Probe probe = repl_probe_choose(lookup->writer, leaf);

	if (probe.index == NULL)
		repl_lookup_by_bytes(lookup, leaf, NULL, wanted, count);
	else if (probe.count == lookup->writer->layout->nkeys)
		repl_lookup_by_key(lookup, leaf, &probe, wanted, count);
	else
	{
		/* A probe costs about as much as scanning a page. */
		bool is_few = (BlockNumber) count <= RelationGetNumberOfBlocks(leaf->relation);

		repl_lookup_by_bytes(lookup, leaf, is_few ? &probe : NULL, wanted, count);
	}
	ExecClearTuple(leaf->old_slot);
}

/* Do the columns that identify a row also decide its partition? */
static bool
can_route(const Layout *layout, const Part *part)
{
	PartitionKey key = RelationGetPartitionKey(part->relation);
	Bitmapset *needed = NULL;

	pull_varattnos((Node *) key->partexprs, 1, &needed);
	for (int i = 0; i < key->partnatts; i++)
		if (key->partattrs[i] != 0)
			needed = bms_add_member(needed, key->partattrs[i] - FirstLowInvalidHeapAttributeNumber);
	for (int i = 0; i < layout->ncolumns; i++)
		if (repl_layout_identifies(layout, i))
			needed = bms_del_member(needed,
									part->attributes[i] + 1 - FirstLowInvalidHeapAttributeNumber);
	return bms_is_empty(needed);
}

/* Orders "wanted" by partition.  The leads of the result are child numbers plus one, or 0. */
static SortItem *
sort_by_child(Writer *writer, Part *part, Wanted *wanted, int count)
{
	SortItem *items = palloc(count * sizeof(SortItem));
	Wanted *unsorted = memcpy(palloc(count * sizeof(Wanted)), wanted, count * sizeof(Wanted));

	for (int i = 0; i < count; i++)
	{
		repl_writer_begin_row(writer, wanted[i].row);
		items[i].lead =
			repl_routing_choose(writer, part, repl_part_fill(writer, part, wanted[i].row)) + 1;
		items[i].owner = &unsorted[i];
		repl_writer_end_row(writer);
	}
	repl_order_sort_leads(items, count);
	for (int i = 0; i < count; i++)
		wanted[i] = *(Wanted *) items[i].owner;
	pfree(unsorted);
	return items;
}

static void
look_where_routed(const Lookup *lookup, Part *part, Wanted *wanted, int count)
{
	SortItem *items = sort_by_child(lookup->writer, part, wanted, count);

	for (int start = 0, end = 0; start < count; start = end)
	{
		int child = (int) items[start].lead - 1;

		while (end < count && items[end].lead == items[start].lead)
			end++;
		if (child >= 0)
			look_in(lookup, repl_routing_child(lookup->writer, part, child), wanted + start,
					end - start);
	}
	pfree(items);
}

/* Moves the rows not yet found to the front, in their order, and counts them. */
static int
keep_unfound(Wanted *wanted, int count)
{
	int kept = 0;

	for (int i = 0; i < count; i++)
	{
		Wanted one = wanted[i];

		if (one.found)
			continue;
		wanted[i] = wanted[kept];
		wanted[kept++] = one;
	}
	return kept;
}

static void
look_in(const Lookup *lookup, Part *part, Wanted *wanted, int count)
{
	if (repl_part_is_leaf(part))
		look_in_leaf(lookup, part, wanted, count);
	else if (can_route(lookup->writer->layout, part))
		look_where_routed(lookup, part, wanted, count);
	else
		for (int child = 0; count > 0 && child < part->partitions->nparts; child++)
		{
			look_in(lookup, repl_routing_child(lookup->writer, part, child), wanted, count);
			count = keep_unfound(wanted, count);
		}
}

void
repl_lookup(const Lookup *lookup, Wanted *wanted, int count)
{
	if (count > 0)
		look_in(lookup, lookup->writer->root, wanted, count);
}
