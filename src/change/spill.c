/*
 * spill.c
 *	  Sorted runs in a temporary file, which are merged as they are read.
 */
#include "postgres.h"

#include "change/spill.h"
#include "support/support.h"

LogicalTape *
repl_spill_add_run(Spill *spill, Size struct_size)
{
	SortedRun *run = palloc0(struct_size);

	if (spill->tapes == NULL)
		spill->tapes = LogicalTapeSetCreate(false, NULL, -1);
	run->tape = LogicalTapeCreate(spill->tapes);
	spill->runs = lappend(spill->runs, run);
	return run->tape;
}

void
repl_spill_begin_merge(Spill *spill, bool (*read_first)(SortedRun *), binaryheap_comparator compare)
{
	spill->merge = binaryheap_allocate(list_length(spill->runs), compare, NULL);
	foreach_item (SortedRun, run, spill->runs)
	{
		LogicalTapeRewindForRead(run->tape, BLCKSZ);
		if (read_first(run))
			binaryheap_add(spill->merge, PointerGetDatum(run));
	}
}

void
repl_spill_reset(Spill *spill)
{
	if (!repl_spill_has_runs(spill))
		return;
	foreach_item (SortedRun, run, spill->runs)
		LogicalTapeClose(run->tape);
	LogicalTapeSetClose(spill->tapes);
	list_free_deep(spill->runs);
	if (spill->merge != NULL)
		binaryheap_free(spill->merge);
	*spill = (Spill){0};
}
