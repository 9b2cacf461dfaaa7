/*
 * outbox.c
 *	  The changes that outbound targets have yet to confirm.
 *
 * An entry is a chunk of records that are numbered from its own number on, or a new layout.  A
 * parcel is a table's entries up to the first that ends one.
 *
 * The server copies a value twice to store it, so a large chunk is cut into several entries.  The
 * last of them has the records' number.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "catalog/pg_type.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"

#include "catalog/outbox.h"
#include "catalog/query.h"
#include "compat.h"

#define PIECE_BYTES (4 * 1024 * 1024)

/* Numbers keep up with the clock, so they also ascend across a restore, or from flow to flow. */
int64
repl_outbox_reserve(int64 count)
{
	Oid lock = repl_change_sequence();

	LockDatabaseObject(RelationRelationId, lock, 0, ExclusiveLock);

	char *last = QUERY_VALUE("SELECT setval('replication.record_seq', $1::int8 - 1 + GREATEST("
							 " nextval('replication.record_seq'),"
							 " (extract(epoch FROM clock_timestamp()) * 1000000)::int8))",
							 repl_number(count));

	UnlockDatabaseObject(RelationRelationId, lock, 0, ExclusiveLock);
	return repl_to_number(last) - count + 1;
}

static void
put_entry(int table, int64 count, const bytea *records, bool continues)
{
	repl_query_datums("INSERT INTO replication.outbox (table_id, number, records, continues)"
					  " VALUES ($1, $2, $3, $4)",
					  4, (Oid[]){INT4OID, INT8OID, BYTEAOID, BOOLOID},
					  (Datum[]){Int32GetDatum(table), Int64GetDatum(repl_outbox_reserve(count)),
								PointerGetDatum(records), BoolGetDatum(continues)},
					  NULL);
}

void
repl_outbox_put(int table, int64 count, const bytea *records)
{
	int length = (int) VARSIZE_ANY_EXHDR(records);

	for (int done = 0; done < length; done += PIECE_BYTES)
	{
		bool continues = length - done > PIECE_BYTES;
		bytea *piece =
			cstring_to_text_with_len(VARDATA_ANY(records) + done, Min(length - done, PIECE_BYTES));

		put_entry(table, continues ? 1 : count, piece, continues);
		pfree(piece);
	}
}

void
repl_outbox_put_layout(int table, const char *layout)
{
	QUERY(
		"INSERT INTO replication.outbox (table_id, number, layout) VALUES ($1::int, $2::int8, $3)",
		repl_number(table), repl_number(repl_outbox_reserve(1)), layout);
}

/* Starting after what was shipped skips the dead entries. */
List *
repl_outbox_survey(int flow)
{
	List *rows =
		QUERY("SELECT o.table_id, b.bytes, b.has_parcel, to_json(b.since) #>> '{}'"
			  " FROM replication.outlets o, LATERAL (SELECT sum(octet_length(records)) AS bytes,"
			  "  bool_or(ends_parcel) AS has_parcel, min(time) AS since FROM replication.outbox"
			  "  WHERE table_id = o.table_id AND number > o.shipped) b"
			  " WHERE o.flow_id = $1::int AND b.since IS NOT NULL AND (SELECT phase"
			  "  FROM replication.table_states WHERE table_id = o.table_id) <> 'syncing'"
			  " ORDER BY o.table_id",
			  repl_number(flow));
	List *cargos = NIL;

	foreach_item (char *, row, rows)
	{
		Cargo *cargo = palloc(sizeof(Cargo));

		*cargo = (Cargo){(int) repl_to_number(row[0]), repl_to_number(row[1]), repl_to_flag(row[2]),
						 repl_to_time(row[3])};
		cargos = lappend(cargos, cargo);
	}
	return cargos;
}

void
repl_outbox_seal(int table, int64 bytes, bool all)
{
	char *id = repl_number(table);
	List *rows = QUERY("SELECT number, octet_length(records), ends_parcel,"
					   " lead(layout IS NOT NULL, 1, $2::bool) OVER (ORDER BY number), continues"
					   " FROM replication.outbox WHERE table_id = $1::int AND number >"
					   "  (SELECT shipped FROM replication.outlets WHERE table_id = $1::int)"
					   " ORDER BY number",
					   id, repl_flag(all));
	int sealed = 0;
	int64 gathered = 0;

	/* A parcel that may have been shipped must stay as it is. */
	foreach_item (char *, row, rows)
		if (repl_to_flag(row[2]))
			sealed = row_index + 1;
	for (int i = sealed; i < list_length(rows); i++)
	{
		char **row = list_nth(rows, i);

		gathered += repl_to_number(row[1]);
		if (repl_to_flag(row[4]) || (gathered < bytes && !repl_to_flag(row[3])))
			continue;
		QUERY("UPDATE replication.outbox SET ends_parcel = true"
			  " WHERE table_id = $1::int AND number = $2::int8",
			  id, row[0]);
		gathered = 0;
	}
}

bool
repl_outbox_next_parcel(int table, int64 after, ParcelBounds *bounds)
{
	List *rows = QUERY("SELECT a.number, z.number, a.layout FROM"
					   " (SELECT number, layout FROM replication.outbox WHERE table_id = $1::int"
					   "  AND number > $2::int8 ORDER BY number LIMIT 1) a,"
					   " (SELECT number FROM replication.outbox WHERE table_id = $1::int"
					   "  AND number > $2::int8 AND ends_parcel ORDER BY number LIMIT 1) z",
					   repl_number(table), repl_number(after));

	if (rows == NIL)
		return false;

	char **row = linitial(rows);

	*bounds = (ParcelBounds){repl_to_number(row[0]), repl_to_number(row[1]), row[2]};
	return true;
}

static bytea *
next_entry(int table, const ParcelBounds *bounds, int64 *number, bool *continues)
{
	Datum row[3];

	if (*number >= bounds->last ||
		!repl_query_datums("SELECT number, records, continues FROM replication.outbox"
						   " WHERE table_id = $1 AND number > $2 AND number <= $3"
						   " AND records IS NOT NULL ORDER BY number LIMIT 1",
						   3, (Oid[]){INT4OID, INT8OID, INT8OID},
						   (Datum[]){Int32GetDatum(table),
									 Int64GetDatum(Max(*number, bounds->first - 1)),
									 Int64GetDatum(bounds->last)},
						   row))
		return NULL;
	*number = DatumGetInt64(row[0]);
	*continues = DatumGetBool(row[2]);
	return (bytea *) DatumGetPointer(row[1]);
}

bytea *
repl_outbox_next_records(int table, const ParcelBounds *bounds, int64 *number)
{
	bool continues = false;
	bytea *records = next_entry(table, bounds, number, &continues);

	while (continues)
	{
		bytea *piece = next_entry(table, bounds, number, &continues);
		Size size = VARSIZE(records);

		if (piece == NULL)
			elog(ERROR, "the outbox lacks the end of a chunk");
		records = repalloc(records, size + VARSIZE_ANY_EXHDR(piece));
		memcpy((char *) records + size, VARDATA_ANY(piece), VARSIZE_ANY_EXHDR(piece));
		SET_VARSIZE(records, size + VARSIZE_ANY_EXHDR(piece));
		pfree(piece);
	}
	return records;
}

void
repl_outbox_delete(int table, const ParcelBounds *bounds)
{
	QUERY("DELETE FROM replication.outbox"
		  " WHERE table_id = $1::int AND number BETWEEN $2::int8 AND $3::int8",
		  repl_number(table), repl_number(bounds->first), repl_number(bounds->last));
}

void
repl_outbox_renew_layouts(int table)
{
	QUERY("WITH o AS (UPDATE replication.outlets SET layout = latest_layout"
		  "  WHERE table_id = $1::int RETURNING layout)"
		  " UPDATE replication.outbox b SET layout = o.layout FROM o"
		  " WHERE table_id = $1::int AND b.layout <> o.layout",
		  repl_number(table));
}

bool
repl_outbox_discard(int table)
{
	return QUERY("WITH o AS (UPDATE replication.outlets SET shipped = 0, layout = latest_layout"
				 "  WHERE table_id = $1::int), gone AS (DELETE FROM replication.outbox"
				 "  WHERE table_id = $1::int RETURNING records IS NOT NULL AS has_records)"
				 " SELECT 1 FROM gone WHERE has_records LIMIT 1",
				 repl_number(table)) != NIL;
}
