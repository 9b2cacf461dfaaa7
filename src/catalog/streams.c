/*
 * streams.c
 *	  Reads and writes stream_items and stream_arrivals.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "catalog/query.h"
#include "catalog/streams.h"

#define MICROSECONDS(column) "(extract(epoch FROM " column ") * 1000000)::bigint"
#define TIME(column) "to_json(" column ") #>> '{}'"
#define IS_GONE(column) "NOT EXISTS (SELECT FROM pg_class WHERE oid = " column ")"

/* clang-format off */
#define SELECT_ITEMS \
	"SELECT id, stream_id, kind, relation::oid, is_ours, " MICROSECONDS("lateness") ", " \
	MICROSECONDS("max_silence") ", " MICROSECONDS("retention") ", " TIME("clock") ", " \
	TIME("clock_set") ", " TIME("held_clock") ", " TIME("fence_clock") ", fence_xid, " \
	TIME("safe_clock") ", definition::oid, state::oid, search_path, " MICROSECONDS("span") ", " \
	MICROSECONDS("slide") ", is_final, channel, " TIME("emitted_until") ", " \
	TIME("pruned_until") ", " TIME("due") " FROM replication.stream_items i "
/* clang-format on */

static const char *const kind_names[] = {"stream",		"tumbling",		   "hopping", "session",
										 "followed_by", "not_followed_by", NULL};

/* Unlike repl_time(), since 0 is an event time like any other. */
static char *
time_text(TimestampTz time)
{
	return pstrdup(timestamptz_to_str(time));
}

static char *
duration_text(int64 duration)
{
	return duration == NO_DURATION ? NULL : psprintf(INT64_FORMAT " microseconds", duration);
}

static int64
to_duration(const char *text)
{
	return text == NULL ? NO_DURATION : repl_to_number(text);
}

static StreamItem *
to_item(char **row)
{
	StreamItem *item = palloc(sizeof(StreamItem));

	item->id = (int) repl_to_number(*row++);
	item->stream_id = (int) repl_to_number(*row++);
	item->kind = repl_choice("kind", *row++, kind_names);
	item->relation = (Oid) repl_to_number(*row++);
	item->is_ours = repl_to_flag(*row++);
	item->lateness = to_duration(*row++);
	item->max_silence = to_duration(*row++);
	item->retention = to_duration(*row++);
	item->clock = repl_to_time(*row++);
	item->clock_set = repl_to_time(*row++);
	item->held_clock = repl_to_time(*row++);
	item->fence_clock = repl_to_time(*row++);
	item->fence_xid = repl_to_number(*row++);
	item->safe_clock = repl_to_time(*row++);
	item->definition = (Oid) repl_to_number(*row++);
	item->state = (Oid) repl_to_number(*row++);
	item->search_path = *row++;
	item->span = repl_to_number(*row++);
	item->slide = repl_to_number(*row++);
	item->is_final = repl_to_flag(*row++);
	item->channel = *row++;
	item->emitted_until = repl_to_time(*row++);
	item->pruned_until = repl_to_time(*row++);
	item->due = repl_to_time(*row);
	return item;
}

static List *
to_items(List *rows)
{
	List *items = NIL;

	foreach_item (char *, row, rows)
		items = lappend(items, to_item(row));
	return items;
}

static StreamItem *
first_item(List *rows)
{
	return rows == NIL ? NULL : to_item(linitial(rows));
}

/* An output starts with its stream's clock, so that the view shows one. */
void
repl_item_insert(StreamItem *item)
{
	item->id = (int) repl_to_number(QUERY_VALUE(
		"INSERT INTO replication.stream_items (id, stream_id, kind, relation, is_ours, lateness,"
		" max_silence, retention, definition, state, search_path, span, slide, is_final, channel,"
		" clock) SELECT n.id, COALESCE(s.id, n.id), $2, $3::oid, $4::boolean,"
		" justify_hours($5::interval), justify_hours($6::interval), justify_hours($7::interval),"
		" NULLIF($8::oid, 0), NULLIF($9::oid, 0), $10, $11::interval, $12::interval,"
		" $13::boolean, $14,"
		" COALESCE(s.clock, '-infinity') FROM nextval('replication.stream_items_id_seq') n (id)"
		" LEFT JOIN replication.stream_items s ON s.id = $1::int RETURNING id",
		repl_number(item->stream_id), kind_names[item->kind], repl_number(item->relation),
		repl_flag(item->is_ours), duration_text(item->lateness), duration_text(item->max_silence),
		duration_text(item->retention), repl_number(item->definition), repl_number(item->state),
		item->search_path, duration_text(item->span), duration_text(item->slide),
		repl_flag(item->is_final), item->channel));
	if (item->kind == ITEM_STREAM)
		item->stream_id = item->id;
}

void
repl_item_delete(const StreamItem *item)
{
	QUERY("WITH arrivals AS (DELETE FROM replication.stream_arrivals WHERE stream_id = $1::int)"
		  " DELETE FROM replication.stream_items WHERE id = $1::int",
		  repl_number(item->id));
}

StreamItem *
repl_item_read(int id)
{
	return first_item(QUERY(SELECT_ITEMS "WHERE id = $1::int", repl_number(id)));
}

StreamItem *
repl_item_find(Oid relation)
{
	return first_item(QUERY(SELECT_ITEMS "WHERE relation = $1::oid", repl_number(relation)));
}

StreamItem *
repl_item_reading(Oid relation, AttrNumber column)
{
	return first_item(QUERY(WITH_READERS SELECT_ITEMS
							"WHERE definition IN (SELECT id FROM readers) ORDER BY id",
							repl_number(relation), repl_number(column)));
}

StreamItem *
repl_item_defined_by(Oid view)
{
	return first_item(QUERY(SELECT_ITEMS "WHERE definition = $1::oid", repl_number(view)));
}

List *
repl_items_of_stream(int stream)
{
	return to_items(QUERY(SELECT_ITEMS "WHERE stream_id = $1::int AND id <> stream_id ORDER BY id",
						  repl_number(stream)));
}

List *
repl_items_broken(void)
{
	/* clang-format off */
	return to_items(repl_query(
		SELECT_ITEMS "WHERE " IS_GONE("i.relation") " OR id <> stream_id AND ("
		IS_GONE("i.definition") " OR " IS_GONE("i.state") ") ORDER BY id DESC", 0, NULL));
	/* clang-format on */
}

List *
repl_item_ids(bool of_streams)
{
	return repl_query_ids(
		QUERY("SELECT id FROM replication.stream_items WHERE CASE WHEN $1::boolean"
			  " THEN id = stream_id ELSE due <= clock_timestamp() END ORDER BY id",
			  repl_flag(of_streams)));
}

TimestampTz
repl_items_next_due(void)
{
	return repl_to_time(repl_query_first(repl_query(
		"SELECT " TIME("COALESCE(min(due), 'infinity')") " FROM replication.stream_items", 0,
		NULL)));
}

void
repl_item_store_progress(const StreamItem *item, TimestampTz rest_until)
{
	QUERY("UPDATE replication.stream_items SET emitted_until = $2::timestamptz,"
		  " pruned_until = $3::timestamptz, due = GREATEST($4::timestamptz, $5::timestamptz),"
		  " rests_until = $5::timestamptz, last_error = NULL WHERE id = $1::int",
		  repl_number(item->id), time_text(item->emitted_until), time_text(item->pruned_until),
		  time_text(item->due), time_text(rest_until));
}

/* Whoever has the row locked is at work on the item. */
void
repl_item_store_error(int id, const char *error, TimestampTz retry)
{
	QUERY("UPDATE replication.stream_items SET last_error = $2, due = $3::timestamptz,"
		  " rests_until = $3::timestamptz WHERE id = (SELECT id FROM replication.stream_items"
		  " WHERE id = $1::int FOR UPDATE SKIP LOCKED)",
		  repl_number(id), error, time_text(retry));
}

void
repl_stream_store_clocks(const StreamItem *stream)
{
	QUERY("UPDATE replication.stream_items SET held_clock = $2::timestamptz,"
		  " fence_clock = $3::timestamptz, fence_xid = $4::bigint, safe_clock = $5::timestamptz"
		  " WHERE id = $1::int",
		  repl_number(stream->id), time_text(stream->held_clock), time_text(stream->fence_clock),
		  repl_number((int64) stream->fence_xid), time_text(stream->safe_clock));
}

/* What a stream without retention has had counts as deleted. */
void
repl_stream_store_retention(int stream, int64 retention)
{
	QUERY("UPDATE replication.stream_items SET retention = justify_hours($2::interval),"
		  " rests_until = '-infinity', pruned_until = CASE WHEN retention = '0'"
		  " THEN clock + '1 microsecond' ELSE pruned_until END WHERE id = $1::int",
		  repl_number(stream), duration_text(retention));
}

void
repl_stream_wake_outputs(int stream)
{
	QUERY("UPDATE replication.stream_items SET due = rests_until"
		  " WHERE stream_id = $1::int AND id <> stream_id",
		  repl_number(stream));
}

void
repl_arrival_insert(int stream, const Arrival *arrival)
{
	List *late = NIL;

	foreach_item (LateCount, count, arrival->late)
		if (count->events > 0)
			late = lappend(late, psprintf("\"%d\":" INT64_FORMAT, count->item, count->events));
	QUERY("INSERT INTO replication.stream_arrivals (stream_id, events, clock, delay, late)"
		  " VALUES ($1::int, $2::bigint, $3::timestamptz, justify_hours($4::interval), $5::jsonb)",
		  repl_number(stream), repl_number(arrival->events), time_text(arrival->clock),
		  duration_text(arrival->delay), psprintf("{%s}", repl_text_join(late, ",", false)));
}

/* Both parts of the statement see the same arrivals. */
bool
repl_arrivals_fold(int stream)
{
	return QUERY("WITH folded AS (DELETE FROM replication.stream_arrivals"
				 " WHERE stream_id = $1::int RETURNING 1)"
				 " UPDATE replication.stream_items i SET (events, late_events, max_delay, silences,"
				 " last_arrival, clock, clock_set, rate) = (SELECT events, late_events, max_delay,"
				 " silences, last_arrival, clock, clock_set, rate FROM replication.stream_totals"
				 " WHERE id = i.id), rate_time = clock_timestamp(), due = rests_until"
				 " WHERE stream_id = $1::int AND EXISTS (SELECT FROM folded) RETURNING id",
				 repl_number(stream)) != NIL;
}

TimestampTz
repl_stream_clock(int stream, bool with_own)
{
	return repl_to_time(QUERY_VALUE(
		"SELECT to_json(GREATEST(clock, (SELECT max(clock) FROM replication.stream_arrivals"
		" WHERE stream_id = $1::int AND ($2::boolean OR writer <> pg_current_xact_id())))) #>> '{}'"
		" FROM replication.stream_items WHERE id = $1::int",
		repl_number(stream), repl_flag(with_own)));
}

List *
repl_stream_feeders(Oid relation)
{
	List *rows = QUERY(
		"SELECT f.id, t.phase <> 'replicating' FROM replication.table_states t"
		" JOIN replication.flows f ON f.id = t.flow_id"
		" JOIN replication.flow_states s ON s.flow_id = f.id"
		" WHERE t.target = $1::oid AND f.wanted = 'running' AND (t.phase IN ('syncing', 'joining')"
		" OR t.phase = 'replicating' AND s.capture IN ('log', 'trigger')"
		" AND NOT f.settings ? 'schedule' AND s.fault IS DISTINCT FROM 'failed')",
		repl_number(relation));
	List *feeders = NIL;

	foreach_item (char *, row, rows)
	{
		Feeder *feeder = palloc(sizeof(Feeder));

		*feeder = (Feeder){(int) repl_to_number(row[0]), repl_to_flag(row[1])};
		feeders = lappend(feeders, feeder);
	}
	return feeders;
}

bool
repl_feeder_has_written(int table)
{
	return repl_to_flag(QUERY_VALUE("SELECT loaded OR rows_loaded > 0 FROM replication.table_states"
									" WHERE table_id = $1::int",
									repl_number(table)));
}
