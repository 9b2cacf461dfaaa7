/*
 * duckdb.h
 *	  Has DuckDB's C library write Parquet.
 *
 * The library is loaded at run time and comes without a header, so this one declares what we use of
 * its stable interface.  Our SQL holds no user's text: columns are declared through a table
 * function, and the file is named by its descriptor.
 */
#ifndef REPL_FILES_DUCKDB_H
#define REPL_FILES_DUCKDB_H

#include "transport/draft.h"

/* Most rows in a chunk. */
#define DUCK_CHUNK_ROWS 2048
#define DUCK_INLINE_LENGTH 12
#define DUCK_MAX_PRECISION 38

typedef enum DuckType
{
	DUCK_BOOLEAN = 1,
	DUCK_SMALLINT = 3,
	DUCK_INTEGER = 4,
	DUCK_BIGINT = 5,
	DUCK_FLOAT = 10,
	DUCK_DOUBLE = 11,
	DUCK_TIMESTAMP = 12,
	DUCK_DATE = 13,
	DUCK_TIME = 14,
	DUCK_VARCHAR = 17,
	DUCK_BLOB = 18,
	DUCK_DECIMAL = 19,
	DUCK_LIST = 24,
	DUCK_UUID = 27,
	DUCK_TIMESTAMP_TZ = 31
} DuckType;

typedef struct DuckHugeInt
{
	uint64 lower;
	int64 upper;
} DuckHugeInt;

/* A short one is in place, and padded with zeros. */
typedef union DuckString
{
	struct
	{
		uint32 length;
		char bytes[DUCK_INLINE_LENGTH];
	} inlined;
	struct
	{
		uint32 length;
		char prefix[4];
		uintptr_t address;
	} apart;
} DuckString;

typedef struct DuckListEntry
{
	uint64 offset;
	uint64 length;
} DuckListEntry;

typedef struct DuckColumnType
{
	DuckType id;
	bool is_json;						  /* DUCK_VARCHAR */
	int precision;						  /* DUCK_DECIMAL */
	int scale;							  /* DUCK_DECIMAL */
	const struct DuckColumnType *element; /* DUCK_LIST */
} DuckColumnType;

typedef struct DuckChunk DuckChunk;
typedef struct DuckVector DuckVector;

typedef struct DuckCopy
{
	int ncolumns;
	const char **names; /* in UTF-8, and different in more than the case of ASCII letters */
	const DuckColumnType **types;
	const char *compression;
	bool uses_dictionaries;

	/*
	 * Fills the chunk and returns its number of rows: 0 at the end, and -1 with errno set after a
	 * failure.  It runs inside the library, so it must not allocate or raise errors.
	 */
	int (*fill)(void *arg, DuckChunk *chunk);
	void *arg;
} DuckCopy;

/* Raises an error that says what to install, if the library cannot be had. */
extern void repl_duckdb_load(void);
extern void repl_duckdb_write_parquet(const DuckCopy *copy, Draft *draft);
/* The library keeps memory for the next file.  This gives it back. */
extern void repl_duckdb_release(void);

/* For fill(). */
extern DuckVector *repl_duckdb_column(DuckChunk *chunk, int column);
/* Makes room for a list's elements; NULL with errno set if there is none. */
extern DuckVector *repl_duckdb_elements(DuckVector *list, int count);
extern void *repl_duckdb_values(DuckVector *vector);
extern void repl_duckdb_set_nulls(DuckVector *vector, const bool *nulls, int count);

#endif /* REPL_FILES_DUCKDB_H */
