/*
 * places.c
 *	  Offsets in topics.  As text, each topic's are "topic:reading,offset,offset... ".
 */
#include "postgres.h"

#include "source/common.h"
#include "source/kafka/places.h"

Place *
repl_kafka_place_now(KafkaClient *client, const char *name, int64 which)
{
	KafkaTopic *topic = repl_kafka_topic(client, name);
	Place *place = palloc0(sizeof(Place));

	repl_kafka_topic_require(client, topic);
	place->topic = topic->name;
	place->partitions = topic->partitions;
	place->offsets = repl_kafka_topic_offsets(client, topic, which);
	return place;
}

void
repl_kafka_place_widen(Place *place, int partitions)
{
	if (partitions <= place->partitions)
		return;
	place->offsets = repalloc(place->offsets, sizeof(int64) * partitions);
	while (place->partitions < partitions)
		place->offsets[place->partitions++] = 0;
}

bool
repl_kafka_place_reaches(const Place *place, const Place *mark)
{
	for (int i = 0; i < mark->partitions; i++)
		if ((i < place->partitions ? place->offsets[i] : 0) < mark->offsets[i])
			return false;
	return true;
}

void
repl_kafka_place_require_within(const Place *place, const Place *end)
{
	for (int i = 0; i < Min(place->partitions, end->partitions); i++)
		if (place->offsets[i] > end->offsets[i])
			ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("topic \"%s\" ends before the messages that were read", place->topic),
					errdetail("It was created anew, or the brokers lost some of partition %d.", i),
					errhint("To read it from its beginning, call remove_table and add_table."));
}

Place *
repl_kafka_places_find(List *places, const char *topic)
{
	foreach_item (Place, place, places)
		if (strcmp(place->topic, topic) == 0)
			return place;
	return NULL;
}

char *
repl_kafka_places_text(List *places)
{
	StringInfoData text;

	initStringInfo(&text);
	appendStringInfoString(&text, STORED_VERSION);
	foreach_item (Place, place, places)
	{
		appendStringInfo(&text, "%s:" UINT64_FORMAT, place->topic, place->reading);
		for (int i = 0; i < place->partitions; i++)
			appendStringInfo(&text, "," INT64_FORMAT, place->offsets[i]);
		appendStringInfoChar(&text, ' ');
	}
	return text.data;
}

static Place *
parse_place(const char **cursor, const char *stored)
{
	Place *place = palloc0(sizeof(Place));
	size_t length = strspn(*cursor, TOPIC_CHARACTERS);
	char *at;

	repl_source_stored_require(length > 0 && (*cursor)[length] == ':', stored);
	place->topic = pnstrdup(*cursor, length);
	place->reading = strtoull(*cursor + length + 1, &at, 10);
	place->offsets = palloc(sizeof(int64) * strcspn(at, " "));
	while (at[0] == ',' && isdigit((unsigned char) at[1]))
		place->offsets[place->partitions++] = strtoll(at + 1, &at, 10);
	repl_source_stored_require(*at == ' ', stored);
	*cursor = at + 1;
	return place;
}

List *
repl_kafka_places_parse(const char *stored)
{
	List *places = NIL;

	for (const char *at = repl_source_stored_body(stored); *at != '\0';)
		places = lappend(places, parse_place(&at, stored));
	return places;
}
