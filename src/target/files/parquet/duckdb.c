/*
 * duckdb.c
 *	  Runs DuckDB's COPY over rows that a table function of ours supplies.
 *
 * A process keeps one empty database in memory.  No error is raised while the library is running.
 */
#include "postgres.h"

#include <signal.h>

#include "miscadmin.h"

#include "target/files/parquet/library.h"
#include "transport/words.h"

/* The library holds one row group in memory. */
#define ROW_GROUP_BYTES "32MB"

static const char *const settings[][2] = {
	{"threads", "1"},
	{"autoinstall_known_extensions", "false"},
	{"autoload_known_extensions", "false"},
	{"temp_directory", ""},
	/* Or row groups could not be bounded in bytes.  One thread keeps the order anyway. */
	{"preserve_insertion_order", "false"},
};

static DuckHandle database;
static DuckHandle connection;

/* Of the COPY under way. */
static const DuckCopy *current;
static int fill_errno;

static DuckHandle
create_type(const DuckColumnType *type)
{
	if (type->id == DUCK_DECIMAL)
		return repl_duckdb.create_decimal_type(type->precision, type->scale);
	if (type->id == DUCK_LIST)
	{
		DuckHandle element = create_type(type->element);
		DuckHandle list = repl_duckdb.create_list_type(element);

		repl_duckdb.destroy_logical_type(&element);
		return list;
	}
	DuckHandle plain = repl_duckdb.create_logical_type(type->id);

	if (type->is_json)
		repl_duckdb.logical_type_set_alias(plain, "JSON");
	return plain;
}

static void
declare_columns(DuckHandle call)
{
	for (int i = 0; i < current->ncolumns; i++)
	{
		DuckHandle type = create_type(current->types[i]);

		repl_duckdb.bind_add_result_column(call, current->names[i], type);
		repl_duckdb.destroy_logical_type(&type);
	}
}

static void
begin_scan(DuckHandle call)
{
	repl_duckdb.init_set_max_threads(call, 1);
}

static void
scan(DuckHandle call, DuckChunk *chunk)
{
	if ((QueryCancelPending || ProcDiePending) && INTERRUPTS_CAN_BE_PROCESSED())
	{
		repl_duckdb.function_set_error(call, "interrupted");
		return;
	}
	int rows = current->fill(current->arg, chunk);

	if (rows >= 0)
		repl_duckdb.data_chunk_set_size(chunk, rows);
	else
	{
		fill_errno = errno;
		repl_duckdb.function_set_error(call, "no rows");
	}
}

static bool
register_function(void)
{
	DuckHandle function = repl_duckdb.create_table_function();

	repl_duckdb.table_function_set_name(function, "records");
	repl_duckdb.table_function_set_bind(function, declare_columns);
	repl_duckdb.table_function_set_init(function, begin_scan);
	repl_duckdb.table_function_set_function(function, scan);
	bool works = repl_duckdb.register_table_function(connection, function) == 0;

	repl_duckdb.destroy_table_function(&function);
	return works;
}

static bool
open_database(void)
{
	DuckHandle config = NULL;
	bool works = repl_duckdb.create_config(&config) == 0;

	for (size_t i = 0; i < lengthof(settings); i++)
		works = works && repl_duckdb.set_config(config, settings[i][0], settings[i][1]) == 0;
	works = works && repl_duckdb.open_ext(NULL, &database, config, NULL) == 0;
	repl_duckdb.destroy_config(&config);
	return works && repl_duckdb.connect(database, &connection) == 0 && register_function();
}

void
repl_duckdb_release(void)
{
	repl_duckdb.disconnect(&connection);
	repl_duckdb.close(&database);
}

/* Any thread that the library starts inherits our signal mask, and must not run our handlers. */
static void
start_database(void)
{
	sigset_t all, before;

	repl_duckdb_load();
	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, &before);
	bool works = open_database();

	sigprocmask(SIG_SETMASK, &before, NULL);
	if (works)
		return;
	repl_duckdb_release();
	ereport(ERROR, errcode(ERRCODE_EXTERNAL_ROUTINE_EXCEPTION), errmsg("could not start DuckDB"),
			errhint("Check that the library is of DuckDB 1.5."));
}

static _Noreturn void
report_failure(const char *message, const Draft *draft)
{
	static const int about_room[] = {ENOSPC, EDQUOT};

	CHECK_FOR_INTERRUPTS();
	errno = fill_errno;
	if (errno != 0)
		repl_file_failure("read", NULL);
	for (size_t i = 0; i < lengthof(about_room); i++)
		if (strstr(message, strerror(about_room[i])) != NULL)
		{
			errno = about_room[i];
			repl_file_failure("write to", draft->path);
		}
	ereport(ERROR,
			errcode(strstr(message, "Out of Memory") != NULL ? ERRCODE_OUT_OF_MEMORY
															 : ERRCODE_EXTERNAL_ROUTINE_EXCEPTION),
			errmsg("could not write a Parquet file"),
			errdetail("DuckDB said: %s", repl_http_excerpt(message)),
			errhint("Check the disk and the free memory, or choose another format."));
}

void
repl_duckdb_write_parquet(const DuckCopy *copy, Draft *draft)
{
	char *sql = psprintf(
		"COPY (FROM records()) TO '/dev/fd/%d' (FORMAT parquet, USE_TMP_FILE false, "
		"COMPRESSION %s, ROW_GROUP_SIZE_BYTES '" ROW_GROUP_BYTES "'%s)",
		draft->file, copy->compression, copy->uses_dictionaries ? "" : ", DICTIONARY_SIZE_LIMIT 0");
	char message[512] = "";
	DuckResult result = {0};

	if (connection == NULL)
		start_database();
	current = copy;
	fill_errno = 0;
	bool works = repl_duckdb.query(connection, sql, &result) == 0;

	if (!works && repl_duckdb.result_error(&result) != NULL)
		strlcpy(message, repl_duckdb.result_error(&result), sizeof(message));
	repl_duckdb.destroy_result(&result);
	if (works)
		return;
	/* Some errors leave the database unusable. */
	repl_duckdb_release();
	report_failure(message, draft);
}

DuckVector *
repl_duckdb_column(DuckChunk *chunk, int column)
{
	return repl_duckdb.data_chunk_get_vector(chunk, column);
}

DuckVector *
repl_duckdb_elements(DuckVector *list, int count)
{
	errno = ENOMEM;
	if (repl_duckdb.list_vector_reserve(list, count) != 0 ||
		repl_duckdb.list_vector_set_size(list, count) != 0)
		return NULL;
	return repl_duckdb.list_vector_get_child(list);
}

void *
repl_duckdb_values(DuckVector *vector)
{
	return repl_duckdb.vector_get_data(vector);
}

void
repl_duckdb_set_nulls(DuckVector *vector, const bool *nulls, int count)
{
	if (memchr(nulls, true, count) == NULL)
		return;
	repl_duckdb.vector_ensure_validity_writable(vector);
	uint64 *valid = repl_duckdb.vector_get_validity(vector);

	for (int i = 0; i < count; i++)
		valid[i / 64] &= ~((uint64) nulls[i] << (i % 64));
}
