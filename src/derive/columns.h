/*
 * columns.h
 *	  Columns that derived tables and streams cannot take as they are.
 */
#ifndef REPL_DERIVE_COLUMNS_H
#define REPL_DERIVE_COLUMNS_H

#include "nodes/primnodes.h"
#include "utils/rel.h"

/* A virtual generated column is null in a row as it is written. */
extern bool repl_column_is_virtual(Oid table, AttrNumber column);
/* What gives a column's value, from the stored columns of the table as range table entry 1. */
extern Expr *repl_column_value(Relation table, AttrNumber column);
/* A query can give null in a domain that forbids it, and a dump of that could not be restored. */
extern bool repl_type_forbids_null(Oid type);
/* For such a domain or an array of it, the same of its base type, with "typmod"; else "type". */
extern Oid repl_type_allowing_null(Oid type, int32 *typmod);

#endif /* REPL_DERIVE_COLUMNS_H */
