/*
 * chunk.h
 *	  The stored form of a run of changes.
 */
#ifndef REPL_CHUNK_H
#define REPL_CHUNK_H

#include "change/row.h"

typedef void (*ChangeCallback)(void *arg, const Change *change, Stamp stamp);
typedef void (*GapCallback)(void *arg, const char *cause, Stamp stamp);

/* Appends a change to "chunk", which is a bytea in the making and starts out empty. */
extern void repl_chunk_add(StringInfo chunk, const Layout *layout, const Change *change,
						   Stamp stamp);
/* Notes changes that the chunks lack.  With a zero stamp, no snapshot counts as having them. */
extern void repl_chunk_add_gap(StringInfo chunk, const Layout *layout, const char *cause,
							   Stamp stamp);
/*
 * Yields the changes in "layout", which need not be the one that they were written in.  "on_gap"
 * may be NULL if no gap was added.
 */
extern void repl_chunk_read(const bytea *chunk, const Layout *layout, ChangeCallback callback,
							GapCallback on_gap, void *arg);

#endif /* REPL_CHUNK_H */
