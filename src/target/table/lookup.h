/*
 * lookup.h
 *	  Finds many rows at once, as they stood when the present command began.
 */
#ifndef REPL_LOOKUP_H
#define REPL_LOOKUP_H

#include "access/genam.h"

#include "target/table/order.h"
#include "target/table/writer.h"

/* Takes at most one row, and no row is taken twice. */
typedef struct Wanted
{
	const Row *row;
	void *owner;
	bool found;
} Wanted;

typedef struct Lookup
{
	Writer *writer;
	bool whole_rows; /* the wanted rows hold every column */
	bool new_rows;	 /* they are to be added, so two with one key are an error */
	/* Runs as the work on one row, which is in the leaf's old_slot, and may change that row. */
	void (*on_found)(const struct Lookup *lookup, Part *leaf, Wanted *wanted);
	void *arg;
} Lookup;

static pg_attribute_always_inline void
repl_lookup_prefetch(const Wanted *wanted, int current, int count)
{
	if (current + PREFETCH_DISTANCE < count)
		repl_row_prefetch(wanted[current + PREFETCH_DISTANCE].row);
}

/* Leaves "wanted" in the order of the key, where an index was used. */
extern void repl_lookup(const Lookup *lookup, Wanted *wanted, int count);

/*
 * The rest is for the ways of looking in one leaf.
 */

/* A B-tree whose first "count" columns can be searched for. */
typedef struct Probe
{
	Relation index;
	int count;
	int columns[INDEX_MAX_KEYS]; /* positions in the layout */
	bool unique;				 /* on those columns */

	/* Set by repl_probe_begin(). */
	IndexScanDesc scan;
	ScanKey keys;
	KeyOrder *order; /* NULL for a single row */
	SortItem *items; /* the wanted rows, in the index's order */
	int nitems;
} Probe;

/* lookup.c */
extern void repl_lookup_found(const Lookup *lookup, Part *leaf, Wanted *wanted);
extern _Noreturn void repl_lookup_duplicate(Writer *writer, const Row *row);

/* probe.c */
/* The index that narrows the search most; "index" is NULL if none helps. */
extern Probe repl_probe_choose(Writer *writer, const Part *leaf);
/* Sorts "wanted". */
extern void repl_probe_begin(Probe *probe, Writer *writer, Part *leaf, Wanted *wanted, int count);
/* Points the scan at the key of item "first". */
extern void repl_probe_seek(Probe *probe, int first);
/* The next item with another key. */
extern int repl_probe_next_key(const Probe *probe, int first);
/* True if the index certainly has no entry from the first item's key to the last one's. */
extern bool repl_probe_span_is_empty(const Probe *probe, Writer *writer, Part *leaf);
extern void repl_probe_end(Probe *probe);

/* lookup_key.c: through an index on the whole key, whose equality decides. */
extern void repl_lookup_by_key(const Lookup *lookup, Part *leaf, Probe *probe, Wanted *wanted,
							   int count);
/* lookup_bytes.c: among the rows that the probe yields, or among all if it is NULL. */
extern void repl_lookup_by_bytes(const Lookup *lookup, Part *leaf, Probe *probe, Wanted *wanted,
								 int count);

#endif /* REPL_LOOKUP_H */
