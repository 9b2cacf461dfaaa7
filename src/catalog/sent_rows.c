/*
 * sent_rows.c
 *	  The rows that a polled table has sent to a target that cannot be read.
 *
 * They are kept whole, since the record of a delete is whole too.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/array.h"

#include "catalog/outbox.h"
#include "catalog/query.h"

typedef uint64 (*RowHash)(const Layout *layout, const Row *row);

static Datum
hashes_of(const Layout *layout, List *rows, RowHash hash)
{
	ArrayBuildState *hashes = initArrayResult(INT8OID, CurrentMemoryContext, false);

	foreach_item (Row, row, rows)
		accumArrayResult(hashes, UInt64GetDatum(hash(layout, row)), false, INT8OID,
						 CurrentMemoryContext);
	return makeArrayResult(hashes, CurrentMemoryContext);
}

static Datum
contents_of(const Layout *layout, List *rows)
{
	ArrayBuildState *contents = initArrayResult(BYTEAOID, CurrentMemoryContext, false);
	StringInfoData content;

	initStringInfo(&content);
	foreach_item (Row, row, rows)
	{
		content.len = VARHDRSZ;
		repl_row_write(layout, row, &content);
		SET_VARSIZE(content.data, content.len);
		accumArrayResult(contents, PointerGetDatum(content.data), false, BYTEAOID,
						 CurrentMemoryContext);
	}
	return makeArrayResult(contents, CurrentMemoryContext);
}

void
repl_sent_rows_change(int table, const Layout *layout, List *removed, List *added)
{
	Oid types[] = {INT4OID, INT8ARRAYOID, INT8ARRAYOID, BYTEAARRAYOID};

	if (removed != NIL)
		repl_query_datums(
			"DELETE FROM replication.sent_rows WHERE ctid = ANY (ARRAY(SELECT s.ctid"
			" FROM (SELECT k, i, count(*) AS n FROM unnest($2, $3) u (k, i) GROUP BY k, i) r,"
			" LATERAL (SELECT ctid FROM replication.sent_rows"
			"  WHERE table_id = $1 AND key_hash = r.k AND image_hash = r.i LIMIT r.n) s))",
			3, types,
			(Datum[]){Int32GetDatum(table), hashes_of(layout, removed, repl_row_hash_key),
					  hashes_of(layout, removed, repl_row_hash_image)},
			NULL);
	if (added != NIL)
		repl_query_datums(
			"INSERT INTO replication.sent_rows SELECT $1, * FROM unnest($2, $3, $4)", 4, types,
			(Datum[]){Int32GetDatum(table), hashes_of(layout, added, repl_row_hash_key),
					  hashes_of(layout, added, repl_row_hash_image), contents_of(layout, added)},
			NULL);
}

typedef struct Reading
{
	const Layout *layout;
	RowCallback callback;
	void *arg;
} Reading;

static void
yield_row(void *arg, bytea *content)
{
	const Reading *reading = arg;
	char *cursor = VARDATA_ANY(content);

	reading->callback(reading->arg, repl_row_read(reading->layout, &cursor));
}

void
repl_sent_rows_read(int table, const Layout *layout, List *keys, RowCallback callback, void *arg)
{
	Reading reading = {layout, callback, arg};
	Oid types[] = {INT4OID, INT8ARRAYOID};
	Datum arguments[] = {Int32GetDatum(table), hashes_of(layout, keys, repl_row_hash_key)};

	if (keys == NIL)
		repl_query_each("SELECT content FROM replication.sent_rows WHERE table_id = $1", 1, types,
						arguments, yield_row, &reading);
	else
		repl_query_each(
			"SELECT content FROM replication.sent_rows WHERE table_id = $1 AND key_hash = ANY ($2)",
			2, types, arguments, yield_row, &reading);
}

void
repl_sent_rows_clear(int table)
{
	QUERY("DELETE FROM replication.sent_rows WHERE table_id = $1::int", repl_number(table));
}
