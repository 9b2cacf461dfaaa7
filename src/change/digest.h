/*
 * digest.h
 *	  Sums of row hashes per range of key hashes, so that equal ranges need not be fetched.
 *
 * Both sides run the same SQL.  A difference in how they hash can only make equal ranges look
 * unequal, which costs a fetch.
 */
#ifndef REPL_DIGEST_H
#define REPL_DIGEST_H

#include "change/row.h"

/* The work_mem in which the query keeps all its sums. */
#define DIGEST_KILOBYTES 32768

typedef struct Digest
{
	const Layout *layout; /* its comparable columns are hashed */
	int nranges;		  /* a power of two */
} Digest;

typedef struct RangeSum
{
	int64 rows;
	uint64 hash;
} RangeSum;

/*
 * In both functions "columns" holds, per column of the layout, the SQL that reads it.
 *
 * The query yields a range number (int4), its rows (int8) and their hash (int8), for each range
 * that has rows.  "from" is what follows FROM, and may end in a WHERE clause.
 */
extern char *repl_digest_query(const Digest *digest, char *const *columns, const char *from);
/* A condition that holds for the rows of the ranges marked in "wanted". */
extern char *repl_digest_condition(const Digest *digest, char *const *columns, const bool *wanted);

#endif /* REPL_DIGEST_H */
