/*
 * tables.h
 *	  Reads, creates and extends BigQuery tables.
 */
#ifndef REPL_BIGQUERY_TABLES_H
#define REPL_BIGQUERY_TABLES_H

#include "target/bigquery/client.h"
#include "target/bigquery/fields.h"
#include "target/bigquery/names.h"

typedef struct BqTable
{
	BqClient *client;
	Destination destination;
	Json resource; /* as last seen; missing if there is no such table */
} BqTable;

extern BqTable repl_bq_table_read(BqClient *client, const SinkTable *table);

static inline bool
repl_bq_table_exists(const BqTable *table)
{
	return table->resource.length > 0;
}

extern bool repl_bq_table_has_rows(const BqTable *table);
/* Raises an error if the table cannot take the layout, and changes nothing. */
extern FieldPlan repl_bq_table_plan(const BqTable *table, const Layout *layout);

/* With its dataset, if that is missing. */
extern void repl_bq_table_create(BqTable *table, const Layout *layout);
/* Adds the fields that the layout needs. */
extern FieldPlan repl_bq_table_extend(BqTable *table, const Layout *layout);
/* Leaves its other labels alone. */
extern void repl_bq_table_set_label(BqTable *table, const char *key, const char *value);

#endif /* REPL_BIGQUERY_TABLES_H */
