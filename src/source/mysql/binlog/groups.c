/*
 * groups.c
 *	  Collects the events of each group that bear on our tables, until it commits or is undone.
 */
#include "postgres.h"

#include "common/string.h"
#include "miscadmin.h"
#include "utils/timestamp.h"

#include "source/mysql/binlog/stream.h"

#define MARIADB_STANDALONE 0x01
/* In MySQL's GTID event, between the number and the commit time. */
#define GTID_CLOCK_BYTES 17
#define COMMIT_TIME_BYTES 7
#define COMMIT_TIME_BITS ((UINT64CONST(1) << 55) - 1)
#define MOST_PREPARED_IN_MEMORY 16

typedef struct Savepoint
{
	const char *name;
	uint64 size;
} Savepoint;

EventGroup *
repl_binlog_create_group(Stream *stream)
{
	MemoryContext context =
		AllocSetContextCreate(stream->context, "replication group", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	EventGroup *group = palloc(sizeof(EventGroup));

	*group = (EventGroup){.context = context, .spool = repl_spool_create(&stream->hides_values)};
	MemoryContextSwitchTo(caller);
	return group;
}

static void
keep(Spool *spool, const Event *event)
{
	repl_spool_add(spool, (uint32) event->flags << BITS_PER_BYTE | event->type, event->body);
}

bool
repl_binlog_next_kept(Spool *spool, uint64 *cursor, Event *event)
{
	uint32 label;
	Wire body;

	if (!repl_spool_next(spool, cursor, &label, &body))
		return false;
	*event = (Event){.flags = label >> BITS_PER_BYTE, .type = (uint8) label, .body = body};
	return true;
}

static void
clear_group(Stream *stream)
{
	EventGroup *group = stream->group;

	repl_binlog_forget_maps(stream);
	if (group->savepoints != NIL || group->xid != NULL)
	{
		MemoryContextDelete(group->context);
		stream->group = repl_binlog_create_group(stream);
		return;
	}
	repl_spool_truncate(group->spool, 0);
	*group = (EventGroup){.context = group->context, .spool = group->spool};
}

/* A group that a crash has cut short is simply followed by the next. */
static EventGroup *
open_group(Stream *stream)
{
	if (stream->group->is_open)
		clear_group(stream);
	stream->group->is_open = true;
	return stream->group;
}

static void
open_mariadb_group(Stream *stream, const Event *event)
{
	EventGroup *group = open_group(stream);
	Wire body = event->body;

	group->gtid.last = wire_little_endian(&body, 8);
	group->gtid.domain = wire_little_endian(&body, 4);
	group->gtid.server_id = event->server_id;
	group->is_transaction = (wire_char(&body) & MARIADB_STANDALONE) == 0;
	repl_binlog_require(stream, !body.broken);
}

static void
open_mysql_group(Stream *stream, Wire body)
{
	EventGroup *group = open_group(stream);

	wire_char(&body); /* flags */
	wire_copy(&body, group->gtid.server_uuid, UUID_BYTES);
	group->gtid.first = group->gtid.last = wire_little_endian(&body, 8);
	repl_binlog_require(stream, !body.broken);
	wire_bytes(&body, GTID_CLOCK_BYTES);

	uint64 time = wire_little_endian(&body, COMMIT_TIME_BYTES) & COMMIT_TIME_BITS;

	if (time != 0)
		group->time = time_t_to_timestamptz(0) + (int64) time;
}

/*
 * A time in whole seconds is taken as late in its second as it can be, so that it follows a load
 * of the same second.  No two versions of a row may share a time.
 */
static TimestampTz
commit_time(const Stream *stream, const Event *event)
{
	TimestampTz time = stream->group->time;
	TimestampTz second = time_t_to_timestamptz(event->time);

	if (time == 0)
	{
		TimestampTz now = GetCurrentTimestamp();

		time = Max(second, Min(now, second + USECS_PER_SEC - 1));
	}
	return Max(time, stream->position.time + 1);
}

static bool
commit(Stream *stream, EventGroup *rows, const Event *event)
{
	stream->playback.group = rows;
	stream->playback.cursor = 0;
	repl_binlog_forget_maps(stream);
	if (stream->cursor <= stream->position.delivered)
		repl_spool_truncate(rows->spool, 0);
	else if (repl_spool_size(rows->spool) > 0)
		stream->playback.stamp = (Stamp){stream->cursor, commit_time(stream, event)};
	return true;
}

/* Statements stay, since a rollback leaves what they wrote to an engine without transactions. */
static void
undo_rows(const Stream *stream, EventGroup *group, uint64 from)
{
	MemoryContext scratch = repl_context_create(group->context, "replication rollback");
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	Spool *statements = repl_spool_create(&stream->hides_values);
	Event event;

	MemoryContextSwitchTo(caller);
	for (uint64 cursor = from; repl_binlog_next_kept(group->spool, &cursor, &event);)
	{
		CHECK_FOR_INTERRUPTS();
		if (event.type != BINLOG_TABLE_MAP && !repl_binlog_is_rows(event.type))
			keep(statements, &event);
	}
	repl_spool_truncate(group->spool, from);
	for (uint64 cursor = 0; repl_binlog_next_kept(statements, &cursor, &event);)
		keep(group->spool, &event);
	MemoryContextDelete(scratch);
}

static bool
prepare(Stream *stream, const Event *event)
{
	EventGroup *group = stream->group;
	Wire body = event->body;

	if (wire_char(&body) != 0)
		return commit(stream, group, event); /* in one phase */
	repl_binlog_require(stream, group->xid != NULL);
	if (repl_spool_size(group->spool) == 0)
		return true;
	if (list_length(stream->prepared) >= MOST_PREPARED_IN_MEMORY)
		repl_spool_spill(group->spool);

	MemoryContext caller = MemoryContextSwitchTo(group->context);

	group->start = stream->position.bookmark;
	group->start.gtids = repl_binlog_gtids_text(&stream->gtids);
	MemoryContextSwitchTo(stream->context);
	stream->prepared = lappend(stream->prepared, group);
	MemoryContextSwitchTo(caller);

	stream->group = repl_binlog_create_group(stream);
	stream->group->is_open = true;
	stream->group->gtid = group->gtid;
	return true;
}

/*
 * One that we do not know has no rows of ours, or was prepared before the flow began; snapshots
 * wait for those.
 */
static bool
resolve_prepared(Stream *stream, const char *xid, bool commits, const Event *event)
{
	foreach_item (EventGroup, group, stream->prepared)
	{
		if (strcmp(group->xid, xid) != 0)
			continue;
		if (!commits)
			undo_rows(stream, group, 0);
		return commit(stream, group, event);
	}
	return true;
}

/* The source spells an id the same way each time. */
static bool
collect_xa(Stream *stream, Lexer *lexer, const Event *event)
{
	EventGroup *group = stream->group;
	Lexer verb = *lexer;

	repl_lexer_advance(lexer);

	char *xid = pnstrdup(lexer->start, lexer->end - lexer->start);

	if (repl_lexer_is(&verb, "COMMIT ROLLBACK"))
		return resolve_prepared(stream, xid, repl_lexer_is(&verb, "COMMIT"), event);
	group->is_transaction = true;
	group->xid = MemoryContextStrdup(group->context, xid);
	return false;
}

static void
add_savepoint(EventGroup *group, Lexer *lexer)
{
	MemoryContext caller = MemoryContextSwitchTo(group->context);
	Savepoint *savepoint = palloc(sizeof(Savepoint));

	*savepoint = (Savepoint){repl_lexer_text(lexer), repl_spool_size(group->spool)};
	group->savepoints = lappend(group->savepoints, savepoint);
	MemoryContextSwitchTo(caller);
}

/* The server ignores case and accents, by a collation that we can follow only within ASCII. */
static bool
is_named(const Stream *stream, const Savepoint *savepoint, const char *name)
{
	if (pg_strcasecmp(savepoint->name, name) == 0)
		return true;
	if (!pg_is_ascii(savepoint->name) || !pg_is_ascii(name))
		repl_source_fail_gap(&stream->source->base,
							 "A rollback names a savepoint that cannot be told from another.");
	return false;
}

/* MariaDB logs no savepoint that comes before all else. */
static void
roll_back_to(Stream *stream, Lexer *lexer)
{
	EventGroup *group = stream->group;
	const char *name = repl_lexer_text(lexer);
	int kept = list_length(group->savepoints);

	while (kept > 0 && !is_named(stream, list_nth(group->savepoints, kept - 1), name))
		kept--;
	group->savepoints = list_truncate(group->savepoints, kept);
	undo_rows(stream, group, kept == 0 ? 0 : ((Savepoint *) llast(group->savepoints))->size);
}

static bool
collect_query(Stream *stream, const Event *event)
{
	EventGroup *group = stream->group;
	LoggedQuery query;

	repl_binlog_require(stream, repl_binlog_parse_query(event, &query));

	Lexer lexer = repl_lexer_open(query.sql.next, query.sql.left);

	group->is_open = true;
	if (repl_lexer_take(&lexer, "BEGIN"))
		group->is_transaction = true;
	else if (repl_lexer_take(&lexer, "COMMIT"))
		return commit(stream, group, event);
	else if (repl_lexer_take(&lexer, "XA"))
		return collect_xa(stream, &lexer, event);
	else if (repl_lexer_take(&lexer, "SAVEPOINT"))
		add_savepoint(group, &lexer);
	else if (!repl_lexer_take(&lexer, "ROLLBACK"))
		keep(group->spool, event);
	else if (repl_lexer_take(&lexer, "TO"))
		roll_back_to(stream, &lexer);
	else
	{
		undo_rows(stream, group, 0);
		return commit(stream, group, event);
	}
	return !group->is_transaction && commit(stream, group, event);
}

static void
collect_rows(Stream *stream, const Event *event)
{
	Wire fields;
	Rows rows;

	repl_binlog_require(stream, stream->group->is_transaction);
	if (event->type == BINLOG_TABLE_MAP)
	{
		if (repl_binlog_map_table(stream, event->body, &fields) != NULL)
			keep(stream->group->spool, event);
		return;
	}
	repl_binlog_require(stream, repl_binlog_parse_rows(event, &rows));
	if (repl_binlog_mapped_watch(stream, rows.table) != NULL)
		keep(stream->group->spool, event);
}

static bool
is_aside(const Event *event)
{
	static const uint8 types[] = {
		BINLOG_STOP,		   BINLOG_ROTATE,	   BINLOG_HEARTBEAT,   BINLOG_INTVAR,
		BINLOG_RAND,		   BINLOG_USER_VAR,	   BINLOG_BEGIN_LOAD,  BINLOG_APPEND_BLOCK,
		BINLOG_DELETE_FILE,	   BINLOG_ROWS_QUERY,  BINLOG_VIEW_CHANGE, BINLOG_TRANSACTION_CONTEXT,
		BINLOG_PREVIOUS_GTIDS, MARIADB_ANNOTATION, MARIADB_CHECKPOINT, MARIADB_GTID_LIST,
		MARIADB_ENCRYPTION};

	return memchr(types, event->type, sizeof(types)) != NULL || event->flags & EVENT_IS_IGNORABLE;
}

bool
repl_binlog_collect(Stream *stream, const Event *event)
{
	switch (event->type)
	{
		case MARIADB_GTID:
			open_mariadb_group(stream, event);
			break;
		case BINLOG_GTID:
		case BINLOG_ANONYMOUS_GTID:
			open_mysql_group(stream, event->body);
			break;
		case BINLOG_TAGGED_GTID:
			open_group(stream);
			break;
		case BINLOG_QUERY:
		case BINLOG_LOAD_QUERY:
		case MARIADB_COMPRESSED_QUERY:
			return collect_query(stream, event);
		case BINLOG_XID:
			return commit(stream, stream->group, event);
		case BINLOG_XA_PREPARE:
			return prepare(stream, event);
		case BINLOG_FORMAT:
			clear_group(stream);
			break;
		case BINLOG_INCIDENT:
			repl_source_fail_gap(&stream->source->base, "It has logged that it lost changes.");
			break;
		default:
			if (event->type == BINLOG_TABLE_MAP || repl_binlog_is_rows(event->type))
				collect_rows(stream, event);
			else if (!is_aside(event))
				repl_binlog_fail(stream, psprintf("an event of the unknown type %d", event->type));
	}
	return !stream->group->is_open;
}

void
repl_binlog_end_group(Stream *stream)
{
	Position *position = &stream->position;
	EventGroup *played = stream->playback.group;
	MemoryContext caller = MemoryContextSwitchTo(stream->context);

	if (stream->group->gtid.last != 0)
		repl_binlog_add_gtid(&stream->gtids, stream->group->gtid);
	else if (stream->group->is_open)
		stream->gtids.is_known = false;
	MemoryContextSwitchTo(caller);

	if (played != NULL && played != stream->group)
	{
		stream->prepared = list_delete_ptr(stream->prepared, played);
		MemoryContextDelete(played->context);
	}
	stream->playback.group = NULL;
	clear_group(stream);

	/* No position may lie in a file whose time is not known yet. */
	if (stream->file_time != 0 && stream->cursor > position->bookmark.coordinate)
		position->bookmark = (Bookmark){stream->cursor, stream->file_time, NULL};
	position->delivered = Max(position->delivered, position->bookmark.coordinate);
	position->time = Max(position->time, stream->playback.stamp.time);
}
