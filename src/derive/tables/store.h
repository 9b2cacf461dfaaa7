/*
 * store.h
 *	  A table that holds computed rows: a derived table, or the state of one of its groups.
 *
 * It has no hidden columns.  A row is found by its values, through an index on a hash of them.
 */
#ifndef REPL_STORE_H
#define REPL_STORE_H

#include "change/row.h"

/* What the names of our triggers and indexes start with. */
#define DERIVED_PREFIX "replication_derived_"

typedef struct Store
{
	Oid relation;
	char *name;		  /* qualified and quoted */
	Layout layout;	  /* its keys pair a removal and an addition up as an update */
	List *names;	  /* of char *: the columns, quoted */
	List *hashed;	  /* of int: the positions that the index covers */
	bool by_equality; /* the hash is the types' own, so it finds 1.0 by 1.00 */
} Store;

/* "key" holds positions that tell rows apart, or is NIL. */
extern Store *repl_store_describe(Oid relation, List *key, bool by_equality);
/* SQL for the hash of a row whose columns have these names. */
extern char *repl_store_hash(const Store *store, const char *alias, const List *names);
extern void repl_store_create_index(const Store *store, const char *name);

/* The schema "replication", or InvalidOid. */
extern Oid repl_own_schema(void);

#endif /* REPL_STORE_H */
