/*
 * journal.c
 *	  What users are told afterwards: events, throughput and rejected rows.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/objectaddress.h"
#include "catalog/pg_type.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"

#include "catalog/records.h"
#include "catalog/query.h"

#define EVENTS_KEPT "100000"
#define THROUGHPUT_KEPT "1 day"

void
repl_event(const Flow *flow, const char *table, const char *event, const char *message)
{
	QUERY("INSERT INTO replication.event_log (flow, owner, source_table, event, message)"
		  " VALUES ($1, $2::oid, $3, $4, $5)",
		  flow->name, repl_number(flow->owner), table, event, message);
}

void
repl_event_dropped(const Flow *flow)
{
	char *removal = repl_objects_removal_sql(flow->id);

	repl_event(flow, NULL, "dropped",
			   removal == NULL ? "the flow is dropped"
							   : psprintf("the flow is dropped without cleaning up server \"%s\", "
										  "which this would do:\n%s",
										  flow->source, removal));
}

void
repl_throughput_add(int flow, const Counts *counts)
{
	if (counts->loaded + counts->inserts + counts->updates + counts->deletes == 0)
		return;

	char *is_new_minute = QUERY_VALUE(
		"INSERT INTO replication.throughput_log AS l VALUES ($1::int,"
		" date_trunc('minute', clock_timestamp()), $2::int8, $3::int8, $4::int8, $5::int8)"
		" ON CONFLICT (flow_id, minute) DO UPDATE"
		" SET rows_loaded = l.rows_loaded + excluded.rows_loaded,"
		" inserts = l.inserts + excluded.inserts, updates = l.updates + excluded.updates,"
		" deletes = l.deletes + excluded.deletes RETURNING xmax = 0",
		repl_number(flow), repl_number(counts->loaded), repl_number(counts->inserts),
		repl_number(counts->updates), repl_number(counts->deletes));

	if (repl_to_flag(is_new_minute))
		repl_journal_prune(flow);
}

void
repl_journal_prune(int flow)
{
	QUERY("WITH e AS (DELETE FROM replication.event_log"
		  "  WHERE id <= (SELECT max(id) - " EVENTS_KEPT " FROM replication.event_log))"
		  " DELETE FROM replication.throughput_log"
		  " WHERE flow_id = $1::int AND minute < now() - interval '" THROUGHPUT_KEPT "'",
		  repl_number(flow));
}

void
repl_reject_add(int table, const char *key, int sqlerrcode, const char *error, const char *row)
{
	QUERY("INSERT INTO replication.rejected_rows (table_id, key, sqlstate, error, row_data)"
		  " VALUES ($1::int, $2, $3, $4, $5::json)",
		  repl_number(table), key, unpack_sql_state(sqlerrcode), error, row);
}

int64
repl_rejects_count(int table)
{
	return repl_to_number(
		QUERY_VALUE("SELECT count(*) FROM replication.rejected_rows WHERE table_id = $1::int",
					repl_number(table)));
}

/* Whoever has locked a reject is removing it, and may go on to remove the others. */
int64
repl_rejects_clear(int table)
{
	return repl_to_number(QUERY_VALUE(
		"WITH r AS (DELETE FROM replication.rejected_rows WHERE id IN (SELECT id"
		"  FROM replication.rejected_rows WHERE table_id = $1::int FOR UPDATE SKIP LOCKED) RETURNING 1)"
		" SELECT count(*) FROM r",
		repl_number(table)));
}

bool
repl_rejects_exist(int table)
{
	return QUERY("SELECT 1 FROM replication.rejected_rows WHERE table_id = $1::int LIMIT 1",
				 repl_number(table)) != NIL;
}

/* A later change that the transform refuses is in no queue, so its reject is all that is left. */
void
repl_rejects_clear_until(int table, TimestampTz time)
{
	QUERY("DELETE FROM replication.rejected_rows"
		  " WHERE table_id = $1::int AND (time < $2::timestamptz OR row_data IS NOT NULL)",
		  repl_number(table), repl_time(time));
}

/* It groups, as a join would be a nested loop while the statistics know of few rejects. */
void
repl_rejects_clear_keys(int table, TimestampTz time, List *keys)
{
	repl_query_datums("DELETE FROM replication.rejected_rows WHERE id = ANY (ARRAY("
					  " SELECT unnest(array_agg(id) FILTER (WHERE id IS NOT NULL)) FROM ("
					  "  SELECT id, regexp_replace(key, '[)], was [(].*', ')') AS key"
					  "  FROM replication.rejected_rows"
					  "  WHERE table_id = $1 AND (time < $2 OR row_data IS NOT NULL)"
					  "  UNION ALL SELECT NULL, unnest($3)) k"
					  " GROUP BY key COLLATE \"C\" HAVING bool_or(id IS NULL)))",
					  3, (Oid[]){INT4OID, TIMESTAMPTZOID, TEXTARRAYOID},
					  (Datum[]){Int32GetDatum(table), TimestampTzGetDatum(time),
								PointerGetDatum(strlist_to_textarray(keys))},
					  NULL);
}

/* A key that was cut or is partly unknown may be another row's.  Locks are a reconcile's. */
void
repl_rejects_supersede(int table, List *keys, bool by_target)
{
	repl_query_datums(
		"DELETE FROM replication.rejected_rows WHERE id = ANY (ARRAY("
		" SELECT id FROM unnest($2) k, LATERAL (SELECT id FROM replication.rejected_rows"
		"  WHERE table_id = $1 AND hashtext(key) = hashtext(k) AND key = k"
		"  AND (row_data IS NOT NULL) = $3 AND key !~ '[.]{3}|[?]' FOR UPDATE SKIP LOCKED) r))",
		3, (Oid[]){INT4OID, TEXTARRAYOID, BOOLOID},
		(Datum[]){Int32GetDatum(table), PointerGetDatum(strlist_to_textarray(keys)),
				  BoolGetDatum(by_target)},
		NULL);
}

Oid
repl_change_sequence(void)
{
	return get_relname_relid("change_seq", get_namespace_oid("replication", false));
}
