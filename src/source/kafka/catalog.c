/*
 * catalog.c
 *	  Topics as tables.  All have the same columns, and a table's id is its topic.
 *
 * Topics stand in the schema "public".  A name with another schema is a topic with a dot.
 */
#include "postgres.h"

#include "source/document.h"
#include "source/kafka/kafka_source.h"

#define TOPIC_SCHEMA "public"
#define UNCHANGING "1"
#define BAD_JSON_HINT                                                                              \
	"To go on without this message, set on_error => 'quarantine'; replication.rejects then tells " \
	"of it."

static const struct
{
	const char *name;
	const char *type;
} columns[MESSAGE_COLUMNS] = {
	[COLUMN_MESSAGE] = {EVENT_COLUMN, "jsonb"},		  [COLUMN_KEY] = {"kafka_key", "text"},
	[COLUMN_PARTITION] = {"kafka_partition", "int4"}, [COLUMN_OFFSET] = {"kafka_offset", "int8"},
	[COLUMN_TIME] = {"kafka_time", "timestamptz"},
};

const char *
repl_kafka_feed_topic(const Feed *feed)
{
	return feed->table->id;
}

static SourceTable *
describe_topic(TableName name, const char *topic)
{
	StringInfoData out;

	initStringInfo(&out);
	appendStringInfo(&out,
					 "{\"version\":1,\"fingerprint\":\"" UNCHANGING "\",\"id\":%s,\"schema\":%s,"
					 "\"name\":%s,\"key\":[%d,%d],\"key_is_exact\":true,\"columns\":[",
					 repl_document_quote(topic), repl_document_quote(name.schema),
					 repl_document_quote(name.name), COLUMN_PARTITION + 1, COLUMN_OFFSET + 1);
	for (int i = 0; i < MESSAGE_COLUMNS; i++)
		appendStringInfo(&out,
						 "%s{\"id\":%d,\"name\":\"%s\",\"type\":\"%s\",\"typmod\":-1,"
						 "\"remedy\":\"" BAD_JSON_HINT "\"}",
						 i > 0 ? "," : "", i + 1, columns[i].name, columns[i].type);
	appendStringInfoString(&out, "],\"types\":{");
	for (int i = 0; i < MESSAGE_COLUMNS; i++)
		appendStringInfo(
			&out, "%s\"%s\":{\"kind\":\"builtin\",\"schema\":\"pg_catalog\",\"name\":\"%s\"}",
			i > 0 ? "," : "", columns[i].type, columns[i].type);
	appendStringInfoString(&out, "}}");
	return repl_description_parse(out.data);
}

/* NULL if there is none.  Asking a broker for one topic by name might create it. */
static const char *
find_topic(List *topics, TableName name)
{
	const char *dotted = psprintf("%s.%s", name.schema, name.name);

	if (strcmp(name.schema, TOPIC_SCHEMA) == 0 && repl_text_position(topics, name.name) >= 0)
		return name.name;
	return repl_text_position(topics, dotted) >= 0 ? dotted : NULL;
}

List *
repl_kafka_describe(Source *source, List *names)
{
	List *topics = repl_kafka_topic_names(((KafkaSource *) source)->asker);
	List *tables = NIL;

	foreach_item (TableName, name, names)
	{
		const char *topic = find_topic(topics, *name);

		tables = lappend(tables, topic == NULL ? NULL : describe_topic(*name, topic));
	}
	return tables;
}

bool
repl_kafka_has_schema(Source *source, const char *schema)
{
	return strcmp(schema, TOPIC_SCHEMA) == 0;
}

List *
repl_kafka_browse(Source *source)
{
	List *topics = repl_kafka_topic_names(((KafkaSource *) source)->asker);
	List *listings = NIL;

	foreach_item (char, topic, topics)
	{
		SourceListing *listing = palloc(sizeof(SourceListing));

		*listing = (SourceListing){{TOPIC_SCHEMA, topic}, "topic", -1, -1, NULL};
		listings = lappend(listings, listing);
	}
	return listings;
}

static List *
add_sighting(List *sightings, TableName name, const char *topic)
{
	Sighting *sighting = palloc(sizeof(Sighting));

	*sighting = (Sighting){name, topic, UNCHANGING, UNCHANGING,
						   .standalone = strlen(name.name) < NAMEDATALEN};
	return lappend(sightings, sighting);
}

/* A topic that is being read counts as there, so that its loss is an error and no DDL. */
List *
repl_kafka_survey(Source *source, List *schemas, List *feeds)
{
	List *topics = repl_text_position(schemas, TOPIC_SCHEMA) < 0
					   ? NIL
					   : repl_kafka_topic_names(((KafkaSource *) source)->asker);
	List *sightings = NIL;
	List *fed = NIL;

	foreach_item (Feed, feed, feeds)
	{
		fed = lappend(fed, (char *) repl_kafka_feed_topic(feed));
		sightings = add_sighting(sightings, (TableName){feed->table->schema, feed->table->name},
								 llast(fed));
	}
	foreach_item (char, topic, topics)
		if (repl_text_position(fed, topic) < 0)
			sightings = add_sighting(sightings, (TableName){TOPIC_SCHEMA, topic}, topic);
	return sightings;
}
