/*
 * virtual.h
 *	  Virtual generated columns, which are null in a row as it is written.
 */
#ifndef REPL_VIRTUAL_H
#define REPL_VIRTUAL_H

#include "nodes/primnodes.h"
#include "utils/rel.h"

extern bool repl_column_is_virtual(Oid table, AttrNumber column);
/* What gives a column's value, from the stored columns of the table as range table entry 1. */
extern Expr *repl_column_value(Relation table, AttrNumber column);

#endif /* REPL_VIRTUAL_H */
