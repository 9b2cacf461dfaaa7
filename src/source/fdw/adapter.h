/*
 * adapter.h
 *	  What a foreign-data wrapper can tell flows beyond a plain scan.
 *
 * Flows need none of this.  Calls are made inside a transaction, with the foreign table locked, and
 * under the current user's rights and user mapping.  Results are allocated in the current memory
 * context, and failures are raised with ereport().
 */
#ifndef REPL_ADAPTER_H
#define REPL_ADAPTER_H

#include "nodes/pg_list.h"
#include "utils/relcache.h"

typedef struct AdapterRead AdapterRead;

/* Lives until the next call of next().  The arrays have an element for each attribute. */
typedef struct AdapterRow
{
	bool deleted; /* then only the key's columns are set; else the row is whole, new or changed */
	Datum *values;
	bool *nulls;
} AdapterRow;

typedef struct Adapter
{
	/*
	 * The names (char *) of the columns that identify a row, or NIL.  Asks nothing of the source.
	 */
	List *(*key)(Relation table);
	/* Do rows vanish without having been deleted, so that a target should keep them by default? */
	bool (*rows_age_out)(Relation table);
	/* Does the source promise tokens for this table?  Asks nothing of the source. */
	bool (*tracks_changes)(Relation table);

	/*
	 * Without a token, reads every row.  With one, reads what has changed since it was given,
	 * oldest first; a key may come more than once, and a change that an earlier read has shown may
	 * come again.  Raises ERRCODE_REPL_GAP, here or in next(), if the source no longer knows the
	 * token or the table's columns or options have changed.  Deleting the current memory context
	 * ends it.
	 */
	AdapterRead *(*begin)(Relation table, const char *token);
	/* NULL after the last row. */
	const AdapterRow *(*next)(AdapterRead *read);
	/*
	 * Once next() has returned NULL: the token for what changes after this read, or NULL if the
	 * source gave none.  It is text that holds no credentials and can be stored.
	 */
	char *(*token)(AdapterRead *read);
} Adapter;

/* NULL if the wrapper of that name offers none.  Loads its module. */
extern const Adapter *repl_adapter_find(const char *wrapper);

#endif /* REPL_ADAPTER_H */
