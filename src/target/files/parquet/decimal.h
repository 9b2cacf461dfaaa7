/*
 * decimal.h
 *	  A numeric as a whole number of its smallest unit.
 */
#ifndef REPL_FILES_DECIMAL_H
#define REPL_FILES_DECIMAL_H

#include "target/files/parquet/duckdb.h"

/* Sets the decimal type that holds every finite numeric of this typmod, or returns false. */
extern bool repl_decimal_type(int32 typmod, DuckColumnType *type);
extern int repl_decimal_width(const DuckColumnType *type);
/* False unless the type holds the value exactly. */
extern bool repl_decimal_set(const DuckColumnType *type, void *slot, Datum numeric);

#endif /* REPL_FILES_DECIMAL_H */
