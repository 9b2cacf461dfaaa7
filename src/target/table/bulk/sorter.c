/*
 * sorter.c
 *	  Sorts pairs of 64-bit numbers, in bounded memory.
 *
 * A radix sort that looks only at the bits in which the numbers differ, and at none if they came
 * in order.  What does not fit in memory is written out in sorted runs, which are then merged.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "port/pg_bitutils.h"

#include "change/spill.h"
#include "target/table/bulk/sorter.h"

/* As many places to write to as the processor's cache can follow. */
#define DIGIT_BITS 11
#define DIGITS (1 << DIGIT_BITS)
#define PAIRS_PER_READ 1024

typedef struct PairRun
{
	SortedRun base;
	int next;
	int count;
	Pair pairs[PAIRS_PER_READ];
} PairRun;

struct Sorter
{
	MemoryContext context;
	Pair *pairs;
	Pair *spare;
	Size count;
	Size capacity;
	bool is_reading;
	Size next;

	Spill spill;
	Pair merged;
};

Sorter *
repl_sorter_create(Size memory)
{
	Sorter *sorter = palloc0(sizeof(Sorter));

	sorter->context = CurrentMemoryContext;
	sorter->capacity = memory / (2 * sizeof(Pair));
	return sorter;
}

/* The system gives us a page only when we first touch it, so few pairs cost little. */
static Pair *
allocate_pairs(const Sorter *sorter)
{
	return MemoryContextAllocHuge(sorter->context, sorter->capacity * sizeof(Pair));
}

static pg_attribute_always_inline uint64
part_of(const Pair *pair, bool major)
{
	return major ? pair->major : pair->minor;
}

static pg_attribute_always_inline void
sort_by_digit(Sorter *sorter, bool major, uint64 least, int shift)
{
	Size places[DIGITS] = {0};
	Pair *from = sorter->pairs;
	Pair *to = sorter->spare != NULL ? sorter->spare : allocate_pairs(sorter);
	Size count = sorter->count;

	CHECK_FOR_INTERRUPTS();
	for (Size i = 0; i < count; i++)
		places[((part_of(&from[i], major) - least) >> shift) % DIGITS]++;
	for (Size digit = 0, place = 0; digit < DIGITS; digit++)
	{
		place += places[digit];
		places[digit] = place - places[digit];
	}
	for (Size i = 0; i < count; i++)
		to[places[((part_of(&from[i], major) - least) >> shift) % DIGITS]++] = from[i];
	sorter->pairs = to;
	sorter->spare = from;
}

/* Pairs with equal parts keep their order. */
static pg_attribute_always_inline void
sort_by_part(Sorter *sorter, bool major)
{
	uint64 first = part_of(&sorter->pairs[0], major);
	uint64 least = first;
	uint64 most = first;
	uint64 varying = 0;
	bool in_order = true;

	for (Size i = 1; i < sorter->count; i++)
	{
		uint64 part = part_of(&sorter->pairs[i], major);

		in_order &= part >= most;
		least = Min(least, part);
		most = Max(most, part);
		varying |= part ^ first;
	}
	if (in_order)
		return;
	for (int shift = pg_rightmost_one_pos64(varying); shift <= pg_leftmost_one_pos64(most - least);
		 shift += DIGIT_BITS)
		sort_by_digit(sorter, major, least, shift);
}

static void
sort_pairs(Sorter *sorter)
{
	if (sorter->count == 0)
		return;
	sort_by_part(sorter, false);
	sort_by_part(sorter, true);
}

static void
write_run(Sorter *sorter)
{
	MemoryContext caller = MemoryContextSwitchTo(sorter->context);
	LogicalTape *tape = repl_spill_add_run(&sorter->spill, sizeof(PairRun));

	sort_pairs(sorter);
	LogicalTapeWrite(tape, sorter->pairs, sorter->count * sizeof(Pair));
	sorter->count = 0;
	MemoryContextSwitchTo(caller);
}

void
repl_sorter_add(Sorter *sorter, Pair pair)
{
	if (unlikely(sorter->pairs == NULL))
		sorter->pairs = allocate_pairs(sorter);
	if (unlikely(sorter->count == sorter->capacity))
		write_run(sorter);
	sorter->pairs[sorter->count++] = pair;
}

/* False at the end of the run. */
static bool
fill_run(SortedRun *base)
{
	PairRun *run = (PairRun *) base;

	CHECK_FOR_INTERRUPTS();
	run->next = 0;
	run->count = (int) (LogicalTapeRead(base->tape, run->pairs, sizeof(run->pairs)) / sizeof(Pair));
	return run->count > 0;
}

static inline const Pair *
next_pair(Datum pointer)
{
	const PairRun *run = (PairRun *) DatumGetPointer(pointer);

	return &run->pairs[run->next];
}

static int
compare_runs(Datum first, Datum second, void *arg)
{
	const Pair *a = next_pair(first);
	const Pair *b = next_pair(second);

	if (a->major != b->major)
		return a->major < b->major ? 1 : -1;
	return (a->minor < b->minor) - (a->minor > b->minor);
}

static void
begin_merge(Sorter *sorter)
{
	write_run(sorter);

	MemoryContext caller = MemoryContextSwitchTo(sorter->context);

	repl_spill_begin_merge(&sorter->spill, fill_run, compare_runs);
	MemoryContextSwitchTo(caller);
}

static const Pair *
next_merged(Sorter *sorter)
{
	PairRun *run = (PairRun *) repl_spill_leading_run(&sorter->spill);

	if (run == NULL)
	{
		repl_spill_reset(&sorter->spill);
		return NULL;
	}
	sorter->merged = run->pairs[run->next++];
	repl_spill_advance(&sorter->spill, &run->base, run->next < run->count || fill_run(&run->base));
	return &sorter->merged;
}

const Pair *
repl_sorter_next(Sorter *sorter)
{
	if (unlikely(!sorter->is_reading))
	{
		sorter->is_reading = true;
		if (repl_spill_has_runs(&sorter->spill))
			begin_merge(sorter);
		else
			sort_pairs(sorter);
	}
	if (repl_spill_has_runs(&sorter->spill))
		return next_merged(sorter);
	return sorter->next < sorter->count ? &sorter->pairs[sorter->next++] : NULL;
}
