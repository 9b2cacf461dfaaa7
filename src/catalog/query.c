/*
 * query.c
 *	  Runs the catalog's statements, with a superuser's rights and none of the caller's names.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/objectaddress.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/hsearch.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "catalog/query.h"

#define MAX_ARGUMENTS 16
#define ROWS_PER_FETCH 128

typedef struct Statement
{
	const char *sql;
	SPIPlanPtr plan;
} Statement;

static SPIPlanPtr
prepare(const char *sql, int count, Oid *types)
{
	static HTAB *statements;
	bool found;

	if (statements == NULL)
		statements =
			hash_create("replication statements", 64,
						&(HASHCTL){.keysize = sizeof(const char *), .entrysize = sizeof(Statement)},
						HASH_ELEM | HASH_BLOBS);

	Statement *statement = hash_search(statements, &sql, HASH_FIND, NULL);

	if (statement == NULL)
	{
		SPIPlanPtr plan = SPI_prepare_cursor(sql, count, types, CURSOR_OPT_GENERIC_PLAN);

		if (plan == NULL || SPI_keepplan(plan) != 0)
			elog(ERROR, "could not prepare \"%s\"", sql);
		statement = hash_search(statements, &sql, HASH_ENTER, &found);
		statement->plan = plan;
	}
	return statement->plan;
}

static RoleScope
begin(void)
{
	RoleScope scope = repl_role_enter(BOOTSTRAP_SUPERUSERID);

	repl_setting_override("search_path", "pg_catalog, pg_temp");
	/* A plan is kept, and these tables grow a thousandfold between two runs of ANALYZE. */
	repl_setting_override("enable_seqscan", "off");
	/* A bitmap scan reads all of a queue to find its head, and never marks dead entries. */
	repl_setting_override("enable_bitmapscan", "off");
	repl_setting_override("jit", "off");
	SPI_connect();
	PushActiveSnapshot(GetLatestSnapshot());
	return scope;
}

/* Leaves the result in SPI_tuptable, and the caller's memory context current, until finish(). */
static RoleScope
execute(const char *sql, int count, Oid *types, Datum *arguments, const char *nulls)
{
	MemoryContext caller = CurrentMemoryContext;
	RoleScope scope = begin();
	int result = SPI_execute_snapshot(prepare(sql, count, types), arguments, nulls,
									  GetActiveSnapshot(), InvalidSnapshot, false, true, 0);

	if (result < 0)
		elog(ERROR, "could not run \"%s\": %s", sql, SPI_result_code_string(result));
	MemoryContextSwitchTo(caller);
	return scope;
}

static void
finish(RoleScope scope)
{
	PopActiveSnapshot();
	SPI_finish();
	CommandCounterIncrement();
	repl_role_leave(scope);
}

List *
repl_query(const char *sql, int count, const char **arguments)
{
	Oid types[MAX_ARGUMENTS];
	Datum values[MAX_ARGUMENTS];
	char nulls[MAX_ARGUMENTS];
	List *rows = NIL;

	for (int i = 0; i < count; i++)
	{
		types[i] = TEXTOID;
		values[i] = arguments[i] == NULL ? 0 : CStringGetTextDatum(arguments[i]);
		nulls[i] = arguments[i] == NULL ? 'n' : ' ';
	}

	RoleScope scope = execute(sql, count, types, values, nulls);

	for (uint64 i = 0; SPI_tuptable != NULL && i < SPI_processed; i++)
	{
		TupleDesc descriptor = SPI_tuptable->tupdesc;
		char **row = palloc(descriptor->natts * sizeof(char *));

		for (int column = 0; column < descriptor->natts; column++)
			row[column] = SPI_getvalue(SPI_tuptable->vals[i], descriptor, column + 1);
		rows = lappend(rows, row);
	}
	finish(scope);
	return rows;
}

char *
repl_query_first(List *rows)
{
	return rows == NIL ? NULL : ((char **) linitial(rows))[0];
}

List *
repl_query_ids(List *rows)
{
	List *ids = NIL;

	foreach_item (char *, row, rows)
		ids = lappend_int(ids, (int) repl_to_number(row[0]));
	return ids;
}

bool
repl_query_datums(const char *sql, int count, Oid *types, Datum *arguments, Datum *result)
{
	RoleScope scope = execute(sql, count, types, arguments, NULL);
	bool found = SPI_tuptable != NULL && SPI_processed > 0;

	for (int i = 0; found && i < SPI_tuptable->tupdesc->natts; i++)
	{
		bool isnull;

		result[i] = SPI_getbinval(SPI_tuptable->vals[0], SPI_tuptable->tupdesc, i + 1, &isnull);
		if (TupleDescAttr(SPI_tuptable->tupdesc, i)->attlen == -1)
			result[i] = PointerGetDatum(PG_DETOAST_DATUM_COPY(result[i]));
	}
	finish(scope);
	return found;
}

/* Large values are fetched as pointers, so only one is in memory at a time. */
void
repl_query_each(const char *sql, int count, Oid *types, Datum *arguments,
				void (*callback)(void *arg, bytea *value), void *arg)
{
	RoleScope scope = begin();
	Portal cursor = SPI_cursor_open(NULL, prepare(sql, count, types), arguments, NULL, true);
	MemoryContext scratch = repl_context_create(CurrentMemoryContext, "replication fetched row");

	repl_role_leave(scope);
	for (uint64 fetched = ROWS_PER_FETCH; fetched == ROWS_PER_FETCH;)
	{
		SPI_cursor_fetch(cursor, true, ROWS_PER_FETCH);

		SPITupleTable *rows = SPI_tuptable;

		fetched = SPI_processed;
		for (uint64 i = 0; i < fetched; i++)
		{
			bool isnull;

			MemoryContextSwitchTo(scratch);
			callback(arg, DatumGetByteaPP(SPI_getbinval(rows->vals[i], rows->tupdesc, 1, &isnull)));
			MemoryContextReset(scratch);
		}
		SPI_freetuptable(rows);
	}
	SPI_cursor_close(cursor);
	PopActiveSnapshot();
	SPI_finish();
}

char *
repl_number(int64 number)
{
	return psprintf(INT64_FORMAT, number);
}

char *
repl_time(TimestampTz time)
{
	return time == 0 ? NULL : pstrdup(timestamptz_to_str(time));
}

char *
repl_texts(List *texts)
{
	return repl_value_text(TEXTARRAYOID, PointerGetDatum(strlist_to_textarray(texts)));
}

int64
repl_to_number(const char *text)
{
	return text == NULL ? 0 : strtoi64(text, NULL, 10);
}

/* Takes a time as to_json() gives it, which no setting changes. */
TimestampTz
repl_to_time(const char *text)
{
	if (text == NULL)
		return 0;
	return DatumGetTimestampTz(
		DirectFunctionCall3(timestamptz_in, CStringGetDatum(text), InvalidOid, Int32GetDatum(-1)));
}
