/*
 * rows.h
 *	  Reads the table or query that a function is given, with the caller's rights and snapshot.
 */
#ifndef REPL_QUALITY_ROWS_H
#define REPL_QUALITY_ROWS_H

#include "executor/spi.h"

/* For a FROM clause, without an alias.  "source" is a table's name or one SELECT. */
extern char *repl_rows_from(const char *source);
/* Between SPI_connect() and SPI_finish(), like the next. */
extern Portal repl_rows_open(const char *query);
extern TupleDesc repl_rows_columns(const char *from);

#endif /* REPL_QUALITY_ROWS_H */
