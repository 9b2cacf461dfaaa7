/*
 * library.h
 *	  The functions of libduckdb that we call.  Those that return int give 0 for success.
 */
#ifndef REPL_FILES_LIBRARY_H
#define REPL_FILES_LIBRARY_H

#include "target/files/parquet/duckdb.h"

/* For databases, connections, types and the like. */
typedef void *DuckHandle;

typedef struct DuckResult
{
	uint64 opaque[6];
} DuckResult;

/* clang-format off */
#define DUCKDB_FUNCTIONS(F) \
	F(int, create_config, DuckHandle *config) \
	F(int, set_config, DuckHandle config, const char *name, const char *value) \
	F(void, destroy_config, DuckHandle *config) \
	F(int, open_ext, const char *path, DuckHandle *database, DuckHandle config, char **error) \
	F(void, close, DuckHandle *database) \
	F(int, connect, DuckHandle database, DuckHandle *connection) \
	F(void, disconnect, DuckHandle *connection) \
	F(int, query, DuckHandle connection, const char *sql, DuckResult *result) \
	F(const char *, result_error, DuckResult *result) \
	F(void, destroy_result, DuckResult *result) \
	F(DuckHandle, create_logical_type, DuckType type) \
	F(DuckHandle, create_decimal_type, uint8 precision, uint8 scale) \
	F(DuckHandle, create_list_type, DuckHandle element) \
	F(void, logical_type_set_alias, DuckHandle type, const char *alias) \
	F(void, destroy_logical_type, DuckHandle *type) \
	F(DuckHandle, create_table_function, void) \
	F(void, table_function_set_name, DuckHandle function, const char *name) \
	F(void, table_function_set_bind, DuckHandle function, void (*bind)(DuckHandle call)) \
	F(void, table_function_set_init, DuckHandle function, void (*init)(DuckHandle call)) \
	F(void, table_function_set_function, DuckHandle function, \
	  void (*scan)(DuckHandle call, DuckChunk *chunk)) \
	F(int, register_table_function, DuckHandle connection, DuckHandle function) \
	F(void, destroy_table_function, DuckHandle *function) \
	F(void, bind_add_result_column, DuckHandle call, const char *name, DuckHandle type) \
	F(void, init_set_max_threads, DuckHandle call, uint64 threads) \
	F(void, function_set_error, DuckHandle call, const char *message) \
	F(uint64, vector_size, void) \
	F(DuckVector *, data_chunk_get_vector, DuckChunk *chunk, uint64 column) \
	F(void, data_chunk_set_size, DuckChunk *chunk, uint64 rows) \
	F(void *, vector_get_data, DuckVector *vector) \
	F(void, vector_ensure_validity_writable, DuckVector *vector) \
	F(uint64 *, vector_get_validity, DuckVector *vector) \
	F(int, list_vector_reserve, DuckVector *list, uint64 count) \
	F(int, list_vector_set_size, DuckVector *list, uint64 count) \
	F(DuckVector *, list_vector_get_child, DuckVector *list)
/* clang-format on */

typedef struct DuckLibrary
{
#define DECLARE(result, name, ...) result (*name)(__VA_ARGS__);
	DUCKDB_FUNCTIONS(DECLARE)
#undef DECLARE
} DuckLibrary;

/* Valid after repl_duckdb_load(). */
extern DuckLibrary repl_duckdb;

#endif /* REPL_FILES_LIBRARY_H */
