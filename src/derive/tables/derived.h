/*
 * derived.h
 *	  Tables that equal a query.
 */
#ifndef REPL_DERIVED_H
#define REPL_DERIVED_H

#include "catalog/derived.h"
#include "nodes/primnodes.h"

/* While the library loads. */
extern void repl_derived_init(void);

/* As the current user, who will own it.  "schedule" may be NULL. */
extern void repl_derived_create(RangeVar *name, const char *query, const char *schedule);
/* The caller has checked that the current user owns it. */
extern void repl_derived_refresh(const DerivedTable *table);

/*
 * Raises an error if a derived table reads the column, or without one the table.  "action"
 * completes "cannot ...".
 */
extern void repl_derived_protect(Oid relation, AttrNumber column, const char *action);

#endif /* REPL_DERIVED_H */
