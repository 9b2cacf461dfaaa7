/*
 * names.c
 *	  Names topics "prefix.schema.table", in the few characters that Kafka allows.
 *
 * A name that had to be changed gets a checksum of the true one, so that no two tables share a
 * topic.  Debezium's consumers expect none; there, the flow refuses tables that would collide.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "port/pg_crc32c.h"
#include "utils/builtins.h"

#include "target/kafka/names.h"

#define LONGEST_TOPIC_NAME 249
#define CHECKSUM_FORMAT "-%08x"
#define CHECKSUM_LENGTH 9

bool
repl_kafka_is_topic_name(const char *name)
{
	return name[0] != '\0' && name[strspn(name, TOPIC_CHARACTERS)] == '\0' &&
		   strlen(name) <= LONGEST_TOPIC_NAME && strcmp(name, ".") != 0 && strcmp(name, "..") != 0;
}

const char *
repl_kafka_prefix(const KafkaServer *server, const char *flow)
{
	if (server->topic_prefix != NULL)
		return server->topic_prefix;
	return server->is_debezium ? flow : "";
}

static char *
replace_odd_characters(const char *name)
{
	StringInfoData plain;

	initStringInfo(&plain);
	for (const char *at = name; *at != '\0';
		 at += strnlen(at, pg_encoding_mblen(GetDatabaseEncoding(), at)))
		appendStringInfoChar(&plain, (char) (strchr(TOPIC_CHARACTERS, *at) != NULL ? *at : '_'));
	return pnstrdup(plain.data, LONGEST_TOPIC_NAME);
}

static uint32
checksum_of(const SinkTable *table)
{
	pg_crc32c checksum;

	INIT_CRC32C(checksum);
	COMP_CRC32C(checksum, table->schema, strlen(table->schema) + 1);
	COMP_CRC32C(checksum, table->name, strlen(table->name));
	FIN_CRC32C(checksum);
	return checksum;
}

char *
repl_kafka_topic_name(const KafkaServer *server, const char *flow, const SinkTable *table)
{
	const char *prefix = repl_kafka_prefix(server, flow);
	bool needs_dot = prefix[0] != '\0' &&
					 (server->is_debezium || strchr("._-", prefix[strlen(prefix) - 1]) == NULL);
	const char *rest = table->is_bare ? table->name : psprintf("%s.%s", table->schema, table->name);
	char *wanted = psprintf("%s%s%s", prefix, needs_dot ? "." : "", rest);
	char *plain = replace_odd_characters(wanted);
	bool is_ambiguous = !table->is_bare && strchr(rest, '.') != strrchr(rest, '.');

	if (repl_kafka_is_topic_name(server->is_debezium ? plain : wanted) &&
		(server->is_debezium || !is_ambiguous))
		return plain;
	return psprintf("%.*s" CHECKSUM_FORMAT, LONGEST_TOPIC_NAME - CHECKSUM_LENGTH, plain,
					checksum_of(table));
}
