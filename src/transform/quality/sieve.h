/*
 * sieve.h
 *	  Rules out pairs whose trigrams are too unlike for a rule, without calling pg_trgm on them.
 */
#ifndef REPL_QUALITY_SIEVE_H
#define REPL_QUALITY_SIEVE_H

#include "nodes/primnodes.h"

#define SKETCH_WORDS 4

/* A demand that similarity(x of a, x of b) is at least "threshold". */
typedef struct TrigramSieve
{
	Expr *trigrams; /* of x of row "a", as a text[] */
	double threshold;
} TrigramSieve;

/* A bit for the hash of each trigram. */
typedef struct Sketch
{
	uint64 bits[SKETCH_WORDS];
	int count;
} Sketch;

/* Row "a" has the odd parameters, and "b" the even.  NULL if the rule makes no such demand. */
extern TrigramSieve *repl_trigram_sieve_find(Expr *rule);
extern Sketch repl_trigram_sketch(Datum trigrams, bool isnull);
/* False only if the demand cannot be met. */
extern bool repl_trigram_sieve_passes(const TrigramSieve *sieve, const Sketch *a, const Sketch *b);

#endif /* REPL_QUALITY_SIEVE_H */
