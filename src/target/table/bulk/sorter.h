/*
 * sorter.h
 *	  Sorts pairs of 64-bit numbers, in bounded memory.
 */
#ifndef REPL_SORTER_H
#define REPL_SORTER_H

typedef struct Pair
{
	uint64 major;
	uint64 minor;
} Pair;

typedef struct Sorter Sorter;

/* Lives in the current memory context.  Fastest if pairs are added in the order of "minor". */
extern Sorter *repl_sorter_create(Size memory);
extern void repl_sorter_add(Sorter *sorter, Pair pair);
/*
 * The first call ends the adding.  NULL after the last pair, when the sorter has let go of files.
 */
extern const Pair *repl_sorter_next(Sorter *sorter);

#endif /* REPL_SORTER_H */
