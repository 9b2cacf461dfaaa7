/*
 * vector.h
 *	  The values of one column in a batch of rows, in the form that DuckDB takes.
 */
#ifndef REPL_FILES_VECTOR_H
#define REPL_FILES_VECTOR_H

#include "utils/array.h"

#include "target/encode/text.h"
#include "target/files/parquet/duckdb.h"

/* What the vectors of a batch share. */
typedef struct Heap
{
	StringInfoData strings; /* the long ones, whose addresses are offsets into it */
	int64 element_bytes;	/* that lists take besides */
	bool has_negative_zero; /* in this batch or an earlier one */
} Heap;

typedef struct Vector
{
	DuckColumnType type;
	int width; /* of a value */
	int capacity;
	char *values;
	bool *nulls;
	Printer printer;

	/* Of a list. */
	struct Vector *elements;
	int nelements;
	ArrayMetaState storage;
} Vector;

/* A type without a counterpart that holds its usual values is written as text. */
extern void repl_vector_init(Vector *vector, Oid type, int32 typmod, bool as_text, int capacity);
/* False if the vector's type cannot hold the value.  A position may be set again. */
extern bool repl_vector_set(Vector *vector, int position, Datum value, bool is_null, Heap *heap);
/* Names the values that it cannot hold; NULL if there are none. */
extern const char *repl_vector_misfits(const Vector *vector);
/* For a value that is not null.  Overwrites the first position. */
extern bool repl_vector_can_hold(Vector *vector, Datum value);

#endif /* REPL_FILES_VECTOR_H */
