/*
 * lines.h
 *	  Records as the lines of JSON that a load job reads.
 */
#ifndef REPL_BIGQUERY_LINES_H
#define REPL_BIGQUERY_LINES_H

#include "target/bigquery/fields.h"
#include "target/sink.h"

typedef struct LineWriter LineWriter;

/* Lives in the current memory context.  The layout must outlive it. */
extern LineWriter *repl_bq_line_writer(const Layout *layout, FieldPlan fields,
									   bool clamps_decimals);
/* Returns NULL; or why BigQuery cannot hold the row, and then "out" is as it was. */
extern ErrorData *repl_bq_write_line(LineWriter *writer, const Record *record, StringInfo out);

#endif /* REPL_BIGQUERY_LINES_H */
