/*
 * progress.c
 *	  What the workers know of each table: its plan, phase, counts, tasks and queue.
 */
#include "postgres.h"

#include "catalog/pg_type.h"

#include "catalog/records.h"
#include "catalog/query.h"

/* How the target of the table with the state "s" has the fed column "c" now. */
#define STORED_AS                                                                                  \
	"(SELECT attnum || ' ' || format_type(atttypid, atttypmod) FROM pg_attribute"                  \
	" WHERE attrelid = s.target AND attname = c.name::name AND NOT attisdropped)"

void
repl_table_store_plan(int flow, const FlowTable *table, const Layout *fed)
{
	char *id = repl_number(table->id);

	QUERY("INSERT INTO replication.table_states"
		  " (table_id, flow_id, target, created, description, placement, shape)"
		  " VALUES ($1::int, $2::int, NULLIF($3::oid, 0), $4::bool, $5, $6, $7)"
		  " ON CONFLICT (table_id) DO UPDATE SET target = excluded.target,"
		  " created = $4::bool, description = $5, placement = $6,"
		  " shape = $7, may_shrink = table_states.may_shrink OR table_states.shape <> $7",
		  id, repl_number(flow), repl_number(table->target), repl_flag(table->created),
		  table->description, table->placement, table->shaping);
	QUERY("DELETE FROM replication.fed_columns WHERE table_id = $1::int", id);
	for (int i = 0; i < fed->ncolumns; i++)
	{
		const LayoutColumn *column = &fed->columns[i];

		QUERY("INSERT INTO replication.fed_columns VALUES ($1::int, $2::int, $3, $4::int, $5::oid,"
			  " $6::int, NULLIF($7::oid, 0)::regcollation, NULLIF($8::int, -1), $9::int)",
			  id, repl_number(i), column->name, repl_number(column->source_id),
			  repl_number(column->type), repl_number(column->typmod),
			  repl_number(column->collation), repl_number(repl_layout_key_position(fed, i)),
			  repl_number(column->doubt));
	}
	QUERY("UPDATE replication.fed_columns c SET stored_as = " STORED_AS
		  " FROM replication.table_states s WHERE c.table_id = $1::int AND s.table_id = $1::int",
		  id);
}

Layout *
repl_table_fed_layout(int id)
{
	List *rows =
		QUERY("SELECT name, source_id, type::oid, typmod,"
			  " to_regcollation(collation_name)::oid, key_position,"
			  " CASE WHEN stored_as IS DISTINCT FROM " STORED_AS " THEN $2::int ELSE doubt END"
			  " FROM replication.fed_columns c JOIN replication.table_states s USING (table_id)"
			  " WHERE table_id = $1::int ORDER BY c.position",
			  repl_number(id), repl_number(DOUBT_REWRITTEN));
	Layout *layout = palloc0(sizeof(Layout));

	layout->columns = palloc0(list_length(rows) * sizeof(LayoutColumn));
	layout->keys = palloc0(list_length(rows) * sizeof(int));
	foreach_item (char *, row, rows)
	{
		if (row[5] != NULL)
		{
			layout->keys[repl_to_number(row[5])] = layout->ncolumns;
			layout->nkeys++;
		}
		layout->columns[layout->ncolumns++] = (LayoutColumn){
			.name = row[0],
			.source_id = (int) repl_to_number(row[1]),
			.type = (Oid) repl_to_number(row[2]),
			.typmod = (int32) repl_to_number(row[3]),
			.collation = (Oid) repl_to_number(row[4]),
			.doubt = (Doubt) repl_to_number(row[6]),
		};
	}
	return layout;
}

void
repl_table_clear_doubts(int id)
{
	QUERY("UPDATE replication.fed_columns SET doubt = 0 WHERE table_id = $1::int AND doubt <> 0",
		  repl_number(id));
}

void
repl_table_store_progress(int id, const TableProgress *progress)
{
	QUERY("UPDATE replication.table_states SET phase = $2, loaded = $3::bool, intact = $4::bool,"
		  " capture_mark = $5, storage = $6, snapshot = $7, snapshot_time = $8::timestamptz,"
		  " barrier = $9, applied_snapshot = $10, rows_at_start = rows_loaded"
		  " WHERE table_id = $1::int",
		  repl_number(id), repl_phase_names[progress->phase], repl_flag(progress->loaded),
		  repl_flag(progress->intact), progress->capture_mark, progress->storage,
		  progress->snapshot, repl_time(progress->snapshot_time), progress->barrier,
		  progress->applied_snapshot);
}

PollState
repl_table_read_poll(int id)
{
	List *rows = QUERY("SELECT position, to_json(comparison_due) #>> '{}', may_shrink"
					   " FROM replication.table_states WHERE table_id = $1::int",
					   repl_number(id));

	if (rows == NIL)
		return (PollState){0};

	char **row = linitial(rows);

	return (PollState){row[0], repl_to_time(row[1]), repl_to_flag(row[2])};
}

void
repl_table_store_poll(int id, const PollState *state)
{
	QUERY("UPDATE replication.table_states SET position = $2, comparison_due = $3::timestamptz,"
		  " may_shrink = $4::bool WHERE table_id = $1::int",
		  repl_number(id), state->position, repl_time(state->comparison_due),
		  repl_flag(state->may_shrink));
}

void
repl_table_let_shrink(int id)
{
	QUERY("UPDATE replication.table_states SET may_shrink = true WHERE table_id = $1::int",
		  repl_number(id));
}

void
repl_table_forget(int id)
{
	QUERY("WITH s AS (DELETE FROM replication.table_states WHERE table_id = $1::int),"
		  " n AS (DELETE FROM replication.table_counts WHERE table_id = $1::int),"
		  " c AS (DELETE FROM replication.fed_columns WHERE table_id = $1::int),"
		  " t AS (DELETE FROM replication.load_tasks WHERE table_id = $1::int),"
		  " o AS (DELETE FROM replication.outlets WHERE table_id = $1::int),"
		  " b AS (DELETE FROM replication.outbox WHERE table_id = $1::int),"
		  " r AS (DELETE FROM replication.sent_rows WHERE table_id = $1::int),"
		  " q AS (DELETE FROM replication.queued_changes WHERE table_id = $1::int)"
		  " DELETE FROM replication.rejected_rows WHERE table_id = $1::int",
		  repl_number(id));
}

List *
repl_tables_removed(int flow)
{
	return repl_query_ids(
		QUERY("SELECT table_id FROM replication.table_states s WHERE flow_id = $1::int"
			  " AND NOT EXISTS (SELECT FROM replication.flow_tables WHERE id = s.table_id)",
			  repl_number(flow)));
}

List *
repl_tables_altered(int flow, int id)
{
	return repl_query_ids(
		QUERY("SELECT table_id FROM replication.table_states s"
			  " WHERE flow_id = $1::int AND $2::int IN (0, table_id)"
			  " AND phase NOT IN ('completed', 'gone')"
			  " AND EXISTS (SELECT FROM replication.fed_columns c WHERE table_id = s.table_id"
			  "  AND stored_as IS DISTINCT FROM " STORED_AS " OFFSET 0)",
			  repl_number(flow), repl_number(id)));
}

List *
repl_tables_not_syncing(int flow)
{
	return repl_query_ids(QUERY("SELECT table_id FROM replication.table_states"
								" WHERE flow_id = $1::int AND phase <> 'syncing'",
								repl_number(flow)));
}

void
repl_tables_abandon_sync(int flow)
{
	QUERY("UPDATE replication.table_states SET phase = 'pending'"
		  " WHERE flow_id = $1::int AND phase = 'syncing'",
		  repl_number(flow));
}

void
repl_table_count_changes(int id, const Counts *counts)
{
	QUERY("INSERT INTO replication.table_counts AS n"
		  " VALUES ($1::int, $2::int8, $3::int8, $4::int8, $5::timestamptz)"
		  " ON CONFLICT (table_id) DO UPDATE SET inserts = n.inserts + excluded.inserts,"
		  " updates = n.updates + excluded.updates, deletes = n.deletes + excluded.deletes,"
		  " last_change = COALESCE(excluded.last_change, n.last_change)",
		  repl_number(id), repl_number(counts->inserts), repl_number(counts->updates),
		  repl_number(counts->deletes), repl_time(counts->last_change));
}

char *
repl_tables_change_mark(int flow)
{
	return QUERY_VALUE(
		"SELECT string_agg(n::text, '' ORDER BY table_id)"
		" FROM replication.table_counts n JOIN replication.table_states USING (table_id)"
		" WHERE flow_id = $1::int",
		repl_number(flow));
}

void
repl_table_count_loaded(int id, int64 rows, bool total)
{
	QUERY("UPDATE replication.table_states"
		  " SET rows_loaded = $2::int8 + CASE WHEN $3::bool THEN 0 ELSE rows_loaded END"
		  " WHERE table_id = $1::int",
		  repl_number(id), repl_number(rows), repl_flag(total));
}

void
repl_table_store_load_end(int id)
{
	QUERY("UPDATE replication.table_states"
		  " SET load_duration = date_trunc('milliseconds', clock_timestamp() - snapshot_time)"
		  " WHERE table_id = $1::int",
		  repl_number(id));
}

void
repl_table_store_differences(int id, const Differences *differences)
{
	QUERY("UPDATE replication.table_states SET repaired = ARRAY[$2, $3, $4, $5]::int8[]"
		  " WHERE table_id = $1::int",
		  repl_number(id), repl_number(differences->rows), repl_number(differences->missing),
		  repl_number(differences->extra), repl_number(differences->different));
}

Differences
repl_table_differences(int id)
{
	List *rows = QUERY("SELECT COALESCE(repaired[1], rows_loaded), repaired[2], repaired[3],"
					   " repaired[4] FROM replication.table_states WHERE table_id = $1::int",
					   repl_number(id));

	if (rows == NIL)
		return (Differences){0};

	char **row = linitial(rows);

	return (Differences){repl_to_number(row[0]), repl_to_number(row[1]), repl_to_number(row[2]),
						 repl_to_number(row[3]), 0};
}

void
repl_task_add(int flow, int table, Stage stage, const char *detail, int64 bytes)
{
	QUERY("INSERT INTO replication.load_tasks (flow_id, table_id, stage, detail, bytes)"
		  " VALUES ($1::int, $2::int, $3::int, $4, $5::int8)",
		  repl_number(flow), repl_number(table), repl_number(stage), detail, repl_number(bytes));
}

bool
repl_tasks_keep_ranges(int table)
{
	return QUERY("WITH t AS (DELETE FROM replication.load_tasks"
				 "  WHERE table_id = $1::int AND stage <> $2::int)"
				 " UPDATE replication.load_tasks SET earlier = true"
				 " WHERE table_id = $1::int AND stage = $2::int AND done RETURNING 1",
				 repl_number(table), repl_number(STAGE_RANGE)) != NIL;
}

void
repl_tasks_clear(int table)
{
	QUERY("DELETE FROM replication.load_tasks WHERE table_id = $1::int", repl_number(table));
}

#define OPEN_TASKS                                                                                 \
	" FROM replication.load_tasks t WHERE flow_id = $1::int AND NOT done AND id >= $2::int8"       \
	" AND (SELECT phase FROM replication.table_states WHERE table_id = t.table_id) = 'syncing'"

int64
repl_tasks_first_open(int flow, int64 from)
{
	char *id = QUERY_VALUE("SELECT id" OPEN_TASKS " ORDER BY id LIMIT 1", repl_number(flow),
						   repl_number(from));

	return id == NULL ? from : repl_to_number(id);
}

bool
repl_task_claim(int flow, int64 from, Task *task)
{
	List *rows = QUERY("SELECT id, table_id, stage, detail" OPEN_TASKS
					   " AND stage = (SELECT min(stage) FROM replication.load_tasks"
					   "  WHERE table_id = t.table_id AND done = false)"
					   " ORDER BY id LIMIT 1 FOR UPDATE OF t SKIP LOCKED",
					   repl_number(flow), repl_number(from));

	if (rows == NIL)
		return false;

	char **row = linitial(rows);

	*task = (Task){repl_to_number(row[0]), (int) repl_to_number(row[1]),
				   (Stage) repl_to_number(row[2]), row[3]};
	return true;
}

void
repl_task_done(const Task *task)
{
	QUERY("UPDATE replication.load_tasks SET done = true WHERE id = $1::int8",
		  repl_number(task->id));
}

bool
repl_tasks_remain(int flow, int64 from, Stage last)
{
	return QUERY("SELECT 1" OPEN_TASKS " AND stage <= $3::int LIMIT 1", repl_number(flow),
				 repl_number(from), repl_number(last)) != NIL;
}

char *
repl_tasks_summary(const char *flow)
{
	return QUERY_VALUE(
		"SELECT format('loading %s: %s%%', source_table, percent)"
		" || COALESCE(', ' || NULLIF(rows_per_second, 0) || ' rows/s', '')"
		" || COALESCE(', ' || NULLIF(eta, '0') || ' to go', '')"
		" || COALESCE(', and ' || NULLIF(count(*) OVER () - 1, 0) || ' more', '')"
		" FROM replication.load_progress WHERE flow = $1 ORDER BY percent DESC LIMIT 1",
		flow);
}

void
repl_queue_put(int table, const bytea *chunk)
{
	repl_query_datums("INSERT INTO replication.queued_changes (table_id, changes) VALUES ($1, $2)",
					  2, (Oid[]){INT4OID, BYTEAOID},
					  (Datum[]){Int32GetDatum(table), PointerGetDatum(chunk)}, NULL);
}

QueueCursor
repl_queue_open(int table)
{
	char *end =
		QUERY_VALUE("SELECT max(id) FROM replication.queued_changes WHERE table_id = $1::int",
					repl_number(table));

	return (QueueCursor){table, .end = repl_to_number(end)};
}

bytea *
repl_queue_next(QueueCursor *cursor)
{
	Datum row[2];

	if (cursor->chunk >= cursor->end ||
		!repl_query_datums("SELECT id, changes FROM replication.queued_changes"
						   " WHERE table_id = $1 AND id > $2 ORDER BY id LIMIT 1",
						   2, (Oid[]){INT4OID, INT8OID},
						   (Datum[]){Int32GetDatum(cursor->table), Int64GetDatum(cursor->chunk)},
						   row))
		return NULL;
	cursor->chunk = DatumGetInt64(row[0]);
	return (bytea *) DatumGetPointer(row[1]);
}

int64
repl_queue_size(int table)
{
	return repl_to_number(QUERY_VALUE("SELECT sum(octet_length(changes))"
									  " FROM replication.queued_changes WHERE table_id = $1::int",
									  repl_number(table)));
}

void
repl_queue_clear(int table)
{
	QUERY("DELETE FROM replication.queued_changes WHERE table_id = $1::int", repl_number(table));
}
