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

#define ROWS_PER_READ 128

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

static void
yield_rows(Datum contents, const Layout *layout, RowCallback callback, void *arg)
{
	char *cursor = VARDATA(DatumGetPointer(contents));
	const char *end = DatumGetPointer(contents) + VARSIZE(DatumGetPointer(contents));

	while (cursor < end)
		callback(arg, repl_row_read(layout, &cursor));
}

/* Reads rows from the hash *from on, and moves it to the last of them. */
static bool
read_some(int table, int64 *from, Datum *contents)
{
	Datum row[2];

	if (!repl_query_datums(
			"SELECT max(key_hash), string_agg(content, '') FROM (SELECT key_hash, content"
			" FROM replication.sent_rows WHERE table_id = $1 AND key_hash >= $2"
			" ORDER BY key_hash FETCH FIRST ($3) ROWS WITH TIES) r HAVING count(*) > 0",
			3, (Oid[]){INT4OID, INT8OID, INT4OID},
			(Datum[]){Int32GetDatum(table), Int64GetDatum(*from), Int32GetDatum(ROWS_PER_READ)},
			row))
		return false;
	*from = DatumGetInt64(row[0]);
	*contents = row[1];
	return true;
}

void
repl_sent_rows_read(int table, const Layout *layout, List *keys, RowCallback callback, void *arg)
{
	MemoryContext scratch = repl_context_create(CurrentMemoryContext, "replication sent rows");
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	Datum contents;

	if (keys != NIL &&
		repl_query_datums(
			"SELECT string_agg(content, '') FROM replication.sent_rows"
			" WHERE table_id = $1 AND key_hash = ANY ($2) HAVING count(*) > 0",
			2, (Oid[]){INT4OID, INT8ARRAYOID},
			(Datum[]){Int32GetDatum(table), hashes_of(layout, keys, repl_row_hash_key)}, &contents))
		yield_rows(contents, layout, callback, arg);
	for (int64 from = PG_INT64_MIN; keys == NIL && read_some(table, &from, &contents); from++)
	{
		yield_rows(contents, layout, callback, arg);
		MemoryContextReset(scratch);
		if (from == PG_INT64_MAX)
			break;
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
}

void
repl_sent_rows_clear(int table)
{
	QUERY("DELETE FROM replication.sent_rows WHERE table_id = $1::int", repl_number(table));
}
