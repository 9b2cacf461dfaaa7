/*
 * watches.c
 *	  Finds the feeds that a table's rows or a statement bear on.
 */
#include "postgres.h"

#include "common/string.h"

#include "source/mysql/binlog/stream.h"

#define DDL_CAUSE "DDL on the source may have changed rows"
#define STATEMENT_CAUSE "the source logged a statement in place of rows; set binlog_format to ROW"

typedef struct Noticing
{
	Stream *stream;
	bool is_certain; /* that a name does not stand for a temporary table */
} Noticing;

static Watch *
find_watch(const Stream *stream, TableName table, HASHACTION action, bool *found)
{
	WatchKey key;
	size_t length = Min(strlcpy(key.name, table.schema, BINLOG_NAME_BYTES), BINLOG_NAME_BYTES - 1);

	/* No name has this byte. */
	key.name[length++] = '\xFF';
	strlcpy(key.name + length, table.name, BINLOG_NAME_BYTES);
	for (char *c = key.name; stream->source->folds_names && *c != '\0'; c++)
		*c = (char) pg_ascii_tolower(*c);
	return hash_search(stream->watches, &key, action, found);
}

static Watch *
enter_watch(Stream *stream, TableName table)
{
	bool found;
	Watch *watch = find_watch(stream, table, HASH_ENTER, &found);

	if (!found)
	{
		*watch = (Watch){.key = watch->key};
		initStringInfo(&watch->map);
	}
	return watch;
}

static void
watch_feed(Stream *stream, Feed *feed)
{
	MysqlTable *table = repl_mysql_facts(stream->source, feed->table);
	Watch *watch = enter_watch(stream, table->name);

	watch->feed = feed;
	watch->table = table;
	foreach_item (Cause, cause, table->causes)
	{
		Watch *parent = enter_watch(stream, cause->table);
		Dependent *dependent = palloc(sizeof(Dependent));

		*dependent = (Dependent){feed, cause->column};
		parent->dependents = lappend(parent->dependents, dependent);
	}
}

/* Watches stay, since a group that is being played has some in hand. */
void
repl_binlog_watch_feeds(Stream *stream, List *feeds)
{
	MemoryContext caller = MemoryContextSwitchTo(stream->context);
	HASH_SEQ_STATUS all;
	Watch *watch;

	hash_seq_init(&all, stream->watches);
	while ((watch = hash_seq_search(&all)) != NULL)
	{
		list_free_deep(watch->dependents);
		watch->dependents = NIL;
		watch->feed = NULL;
		watch->table = NULL;
		watch->is_checked = false;
	}
	list_free(stream->feeds);
	stream->feeds = list_copy(feeds);
	foreach_item (Feed, feed, feeds)
	{
		watch_feed(stream, feed);
		stream->hides_values |= feed->hides_values;
	}
	MemoryContextSwitchTo(caller);
}

Watch *
repl_binlog_map_table(Stream *stream, Wire body, Wire *fields)
{
	TableMap map;

	repl_binlog_require(stream, repl_binlog_parse_map(body, &map));

	Watch *watch = find_watch(stream, (TableName){map.schema, map.name}, HASH_FIND, NULL);

	if (watch == NULL || (watch->feed == NULL && watch->dependents == NIL))
		return NULL;
	watch->id = map.id;
	*fields = map.fields;
	if (watch->mapping != stream->mapping)
		slist_push_head(&stream->mapped, &watch->next_mapped);
	watch->mapping = stream->mapping;
	return watch;
}

Watch *
repl_binlog_mapped_watch(Stream *stream, uint64 id)
{
	slist_iter each;

	slist_foreach(each, &stream->mapped) if (slist_container(Watch, next_mapped, each.cur)->id ==
											 id) return slist_container(Watch, next_mapped,
																		each.cur);
	return NULL;
}

void
repl_binlog_forget_maps(Stream *stream)
{
	slist_init(&stream->mapped);
	stream->mapping++;
}

void
repl_binlog_mark_stale(Stream *stream, const Feed *feed)
{
	Position *position = &stream->position;

	if (repl_text_position(position->stale, feed->table->id) >= 0)
		return;

	MemoryContext caller = MemoryContextSwitchTo(stream->context);

	position->stale = lappend(position->stale, pstrdup(feed->table->id));
	MemoryContextSwitchTo(caller);
}

/* A statement is in its client's character set, and its case may not matter. */
static bool
may_name(const char *written, const char *name)
{
	return written == NULL || pg_strcasecmp(written, name) == 0 ||
		   (!pg_is_ascii(written) && !pg_is_ascii(name));
}

static void
add_notice(Stream *stream, Feed *feed, const char *cause)
{
	Playback *playback = &stream->playback;

	foreach_item (Notice, known, playback->notices)
		if (known->feed == feed)
			return;

	MemoryContext caller = MemoryContextSwitchTo(stream->context);
	Notice *notice = palloc(sizeof(Notice));

	*notice = (Notice){feed, cause};
	playback->notices = lappend(playback->notices, notice);
	MemoryContextSwitchTo(caller);
}

static void
notice_effect(void *arg, Effect effect, TableName written)
{
	const Noticing *noticing = arg;
	Stream *stream = noticing->stream;

	foreach_item (Feed, feed, stream->feeds)
	{
		const MysqlTable *table = repl_mysql_facts(stream->source, feed->table);

		foreach_item (Cause, cause, table->causes)
			if (effect == EFFECT_WRITES && may_name(written.schema, cause->table.schema))
				repl_binlog_mark_stale(stream, feed);
		if (!may_name(written.schema, table->name.schema) ||
			!may_name(written.name, table->name.name))
			continue;
		if (effect == EFFECT_TRUNCATE && noticing->is_certain &&
			strcmp(written.schema, table->name.schema) == 0 &&
			strcmp(written.name, table->name.name) == 0)
			add_notice(stream, feed, NULL);
		else
			add_notice(stream, feed, effect == EFFECT_WRITES ? STATEMENT_CAUSE : DDL_CAUSE);
	}
}

void
repl_binlog_notice_statement(Stream *stream, const Event *event)
{
	Noticing noticing = {stream, (event->flags & EVENT_USES_TEMPORARY_TABLE) == 0};
	LoggedQuery query;

	repl_binlog_require(stream, repl_binlog_parse_query(event, &query));
	repl_binlog_find_effects(query, notice_effect, &noticing);
	stream->statements++;
}
