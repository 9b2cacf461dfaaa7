/*
 * statements.h
 *	  What the writer of a foreign target and its statements share.
 */
#ifndef REPL_SHARDS_STATEMENTS_H
#define REPL_SHARDS_STATEMENTS_H

#include "target/shards/shards.h"

#define BYTES_PER_STATEMENT (4 * 1024 * 1024)

typedef struct ForeignWriter
{
	const Target *target;
	const Layout *layout;
	char *table;
	Oid owner;
	bool repairs;
	List *all; /* of int: positions in the layout, like the next three */
	List *key;
	List *place; /* the key, and what chooses the partition */
	List *rest;
	int rows_per_insert;
	List *changed_by_ctid; /* OIDs of foreign tables for which a statement was not sent on whole */

	MemoryContext load_context;
	List *loaded; /* Rows that wait */
} ForeignWriter;

/* The rows of one statement. */
typedef struct Slice
{
	ForeignWriter *writer;
	List *rows;
} Slice;

/* Each needs an SPI connection.  Only an update sets "done", for each row that it has found. */
extern void repl_slice_delete(const Slice *slice, bool *done);
extern void repl_slice_delete_in_place(const Slice *slice, bool *done); /* takes whole rows */
extern void repl_slice_insert(const Slice *slice, bool *done);
extern void repl_slice_update(const Slice *slice, bool *done);

/* check.c: raises an error if a shard that this transaction has written to may have gone wrong. */
extern void repl_foreign_check_shards(const ForeignWriter *writer);

#endif /* REPL_SHARDS_STATEMENTS_H */
