/*
 * stream.c
 *	  Decides when to look at the logs, and keeps track of the position.
 *
 * A look is one REPEATABLE READ transaction on a connection of its own.  If it finds entries, or
 * somebody waits for a mark, it goes on as a fetch, and its snapshot becomes the next position.
 */
#include "postgres.h"

#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "source/postgres/trigger/trigger.h"
#include "support/support.h"

/* Between these bounds, we pause for a part of the time for which nothing has come. */
#define SHORTEST_PAUSE_MS 15
#define LONGEST_PAUSE_MS 500
#define SILENCE_PER_PAUSE 8
/* How often an idle stream tries to purge what is left in the logs. */
#define PURGE_INTERVAL_MS 2000

typedef struct Stream
{
	MemoryContext context;
	PgSource *source;
	Connection *connection;
	List *feeds;

	StringInfoData position;
	StringInfoData seen;		 /* the snapshot of the last look */
	StringInfoData acknowledged; /* empty before the first time */

	MemoryContext look_context;
	Fetch *fetch;	  /* NULL between fetches */
	bool has_entries; /* the last look found some */
	long look_ms;	  /* how long it took */
	bool is_awaited;  /* a mark lies ahead of the position */
	bool may_have_litter;
	TimestampTz next_look;
	TimestampTz last_entries;
	TimestampTz last_purge;

	SourceEvent event;
} Stream;

static void
close_stream(PgSource *source)
{
	Stream *stream = source->stream;

	if (stream == NULL)
		return;
	source->stream = NULL;
	if (stream->connection != NULL)
		repl_pg_disconnect(stream->connection);
	MemoryContextDelete(stream->context);
}

static Stream *
create_stream(PgSource *source, const char *position)
{
	MemoryContext context = repl_context_create(source->context, "replication stream");
	MemoryContext caller = MemoryContextSwitchTo(context);
	Stream *stream = palloc0(sizeof(Stream));

	stream->context = context;
	stream->source = source;
	stream->look_context = repl_context_create(context, "replication fetch");
	initStringInfo(&stream->position);
	initStringInfo(&stream->seen);
	initStringInfo(&stream->acknowledged);
	repl_text_set(&stream->position, position);
	stream->may_have_litter = true;
	stream->last_entries = GetCurrentTimestamp();
	MemoryContextSwitchTo(caller);
	return stream;
}

/* A parallel plan would mix ordered entries with the others. */
void
repl_trigger_open_stream(Source *source, const char *position, List *feeds)
{
	PgSource *self = (PgSource *) source;

	close_stream(self);
	repl_trigger_inspect(self, position);
	repl_trigger_require_same_past(self, position);

	Stream *stream = self->stream = create_stream(self, position);

	repl_trigger_set_feeds(source, feeds);
	stream->connection = repl_pg_connect(self->endpoint, false);
	stream->connection->watch = (Watch){repl_pg_is_working, self, repl_source_timeout / 4};

	char *preparation = psprintf("SET max_parallel_workers_per_gather = 0; SET work_mem = '64MB';"
								 " SET plan_cache_mode = force_generic_plan;"
								 " PREPARE state AS %s; PREPARE outline (pg_snapshot) AS %s",
								 repl_trigger_state_sql(self), repl_outline_sql(self));

	repl_pg_query(stream->connection, repl_trigger_guarded_sql(self, preparation));
}

bool
repl_trigger_set_feeds(Source *source, List *feeds)
{
	Stream *stream = repl_pg_stream(source);
	MemoryContext caller = MemoryContextSwitchTo(stream->context);

	list_free(stream->feeds);
	stream->feeds = list_copy(feeds);
	MemoryContextSwitchTo(caller);
	return stream->fetch == NULL || repl_fetch_forget_feeds(stream->fetch);
}

/* Far cheaper than a look, and all that an idle source is asked. */
static bool
has_source_moved(const Stream *stream)
{
	Answer *answer = repl_pg_query(stream->connection, "SELECT " VISIBILITY_SQL);

	return strcmp(repl_pg_text(answer, 0, 0), stream->seen.data) != 0;
}

static void
look(Stream *stream)
{
	PgSource *source = stream->source;
	Connection *connection = stream->connection;
	const char *position = stream->position.data;

	/* The guard would take the snapshot, so the lock, which runs nobody's code, comes first. */
	repl_pg_send(connection, psprintf(BEGIN_SNAPSHOT "; LOCK TABLE %s.entries IN ACCESS SHARE MODE;"
													 " %s; EXECUTE outline (%s)",
									  repl_trigger_schema(source),
									  repl_trigger_guarded_sql(source, "EXECUTE state"),
									  repl_trigger_snapshot_sql(position)));

	LogState state =
		repl_trigger_state(source, repl_trigger_next_answer(source, connection), position);
	Answer *outline = repl_trigger_next_answer(source, connection);

	repl_pg_finish(connection);
	repl_text_set(&stream->seen, state.snapshot);
	stream->has_entries = outline->rows > 0;
	for (int log = 0; log < LOG_COUNT; log++)
		stream->may_have_litter |= state.bytes[log] > 0;
	if (stream->has_entries || stream->is_awaited)
		stream->fetch = repl_fetch_create(source, connection, outline, position, &state);
	else
		repl_pg_query(connection, "COMMIT");
	stream->is_awaited = false;
}

/* Logs that cannot be purged are slow to scan, and that must not keep the source busy. */
static void
plan_next_look(Stream *stream)
{
	TimestampTz now = GetCurrentTimestamp();

	if (stream->has_entries)
		stream->last_entries = now;

	long pause = TimestampDifferenceMilliseconds(stream->last_entries, now) / SILENCE_PER_PAUSE;

	pause = Min(Max(pause, SHORTEST_PAUSE_MS), LONGEST_PAUSE_MS);
	stream->next_look = TimestampTzPlusMilliseconds(now, Max(pause, stream->look_ms));
}

static void
purge(Stream *stream)
{
	if (!stream->may_have_litter || stream->acknowledged.len == 0)
		return;
	stream->may_have_litter = !repl_trigger_purge(stream->source, stream->acknowledged.data);
	stream->last_purge = GetCurrentTimestamp();
}

static void
look_if_due(Stream *stream)
{
	TimestampTz now = GetCurrentTimestamp();

	if (!stream->is_awaited && now < stream->next_look)
		return;
	MemoryContextReset(stream->look_context);

	MemoryContext caller = MemoryContextSwitchTo(stream->look_context);

	if (stream->is_awaited || stream->has_entries || has_source_moved(stream))
		look(stream);
	stream->look_ms = TimestampDifferenceMilliseconds(now, GetCurrentTimestamp());
	if (stream->fetch == NULL)
	{
		if (TimestampDifferenceExceeds(stream->last_purge, now, PURGE_INTERVAL_MS))
			purge(stream);
		plan_next_look(stream);
	}
	MemoryContextSwitchTo(caller);
}

const SourceEvent *
repl_trigger_read(Source *source)
{
	Stream *stream = repl_pg_stream(source);

	if (unlikely(stream->fetch == NULL))
		look_if_due(stream);
	if (unlikely(stream->fetch == NULL))
		stream->event = (SourceEvent){.kind = EVENT_IDLE};
	else if (unlikely(!repl_fetch_next(stream->fetch, stream->feeds, &stream->event)))
	{
		repl_text_set(&stream->position, repl_fetch_position(stream->fetch));
		stream->fetch = NULL;
		stream->event = (SourceEvent){.kind = EVENT_BOUNDARY};
		plan_next_look(stream);
	}
	return &stream->event;
}

void
repl_trigger_wait(Source *source, long milliseconds)
{
	const Stream *stream = repl_pg_stream(source);
	long until_due = TimestampDifferenceMilliseconds(GetCurrentTimestamp(), stream->next_look);

	if (stream->fetch == NULL && !stream->is_awaited && until_due > 0)
		repl_pg_wait_for_latch(source, Min(milliseconds, until_due));
}

char *
repl_trigger_position(Source *source)
{
	const Stream *stream = repl_pg_stream(source);

	return pstrdup(stream->position.data);
}

void
repl_trigger_acknowledge(Source *source, const char *position)
{
	Stream *stream = repl_pg_stream(source);

	repl_text_set(&stream->acknowledged, position);
	purge(stream);
}

/* A mark may have been made in another process, so this is where the stream hears of it. */
bool
repl_trigger_reached(Source *source, const char *position, const char *mark)
{
	Stream *stream = ((PgSource *) source)->stream;
	bool reached = repl_trigger_covers(position, mark);

	if (!reached && stream != NULL)
		stream->is_awaited = true;
	return reached;
}
