/*
 * first_load.h
 *	  Tells the rows of a first load that was cut from all others, and deletes them.
 *
 * The records of a load share their timestamp.  A label of the table has it before any of them is
 * sent, and has those of the last cut loads after it.  A job whose upload had just ended when its
 * process died may show up only after we have looked, so cut loads are deleted once more when a
 * load is complete.
 */
#ifndef REPL_BIGQUERY_FIRST_LOAD_H
#define REPL_BIGQUERY_FIRST_LOAD_H

#include "target/bigquery/tables.h"

extern void repl_bq_first_load_announce(BqTable *table, const char *family, TimestampTz time);
extern void repl_bq_first_load_discard(BqTable *table, const char *family);
extern void repl_bq_first_load_complete(BqTable *table, const char *family);

#endif /* REPL_BIGQUERY_FIRST_LOAD_H */
