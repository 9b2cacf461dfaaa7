/*
 * fields.h
 *	  Which field of a BigQuery table takes which column.
 *
 * Fields are only ever added, and the choice depends on nothing but the table's schema and the
 * layout.  So every process makes the same one, and a field never changes its meaning.
 */
#ifndef REPL_BIGQUERY_FIELDS_H
#define REPL_BIGQUERY_FIELDS_H

#include "change/row.h"
#include "transport/json.h"

/* BigQuery stores a null array as an empty one.  This field names those that truly are empty. */
#define EMPTY_ARRAYS_FIELD "__empty_arrays"

#define BIGNUMERIC_SCALE 38

typedef enum FieldType
{
	FIELD_STRING,
	FIELD_BYTES,
	FIELD_BOOLEAN,
	FIELD_INTEGER,
	FIELD_FLOAT,
	FIELD_NUMERIC,
	FIELD_BIGNUMERIC,
	FIELD_DATE,
	FIELD_TIME,
	FIELD_DATETIME,
	FIELD_TIMESTAMP,
	FIELD_OTHER /* one that we never write */
} FieldType;

typedef struct Field
{
	const char *name;
	FieldType type;
	bool is_repeated;
	int scale; /* the decimal places that it keeps, or that a column needs */
} Field;

typedef struct FieldPlan
{
	Field *columns; /* for each column of the layout */
	bool has_arrays;
	char *schema; /* the TableSchema that has them all, in JSON; NULL if the table's does */
} FieldPlan;

/* "described" is the table's present TableSchema, or missing.  "table" is for messages. */
extern FieldPlan repl_bq_plan_fields(const Layout *layout, Json described, const char *table);

#endif /* REPL_BIGQUERY_FIELDS_H */
