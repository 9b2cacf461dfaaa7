/*
 * spill.h
 *	  Sorted runs in a temporary file, which are merged as they are read.
 */
#ifndef REPL_SPILL_H
#define REPL_SPILL_H

#include "lib/binaryheap.h"
#include "nodes/pg_list.h"
#include "utils/logtape.h"

/* The first member of the caller's struct, which also holds what has been read of the run. */
typedef struct SortedRun
{
	LogicalTape *tape;
} SortedRun;

/* Starts as all zeros. */
typedef struct Spill
{
	LogicalTapeSet *tapes; /* NULL while there is no run */
	List *runs;
	binaryheap *merge;
} Spill;

/*
 * These two allocate in the current memory context, as does the first write to a run's tape.
 * "read_first" returns false for an empty run.  "compare" takes two runs, and returns more than 0
 * if the first one's next item is to come first.
 */
extern LogicalTape *repl_spill_add_run(Spill *spill, Size struct_size);
extern void repl_spill_begin_merge(Spill *spill, bool (*read_first)(SortedRun *),
								   binaryheap_comparator compare);
/* Deletes the file, and leaves the spill as it started. */
extern void repl_spill_reset(Spill *spill);

static inline bool
repl_spill_has_runs(const Spill *spill)
{
	return spill->tapes != NULL;
}

/* The run that has the next item of the merge; NULL at its end. */
static inline SortedRun *
repl_spill_leading_run(const Spill *spill)
{
	return binaryheap_empty(spill->merge)
			   ? NULL
			   : (SortedRun *) DatumGetPointer(binaryheap_first(spill->merge));
}

/* To be called once the leading run has moved on to its next item, or to its end. */
static inline void
repl_spill_advance(const Spill *spill, SortedRun *leading, bool has_next)
{
	if (has_next)
		binaryheap_replace_first(spill->merge, PointerGetDatum(leading));
	else
		binaryheap_remove_first(spill->merge);
}

#endif /* REPL_SPILL_H */
