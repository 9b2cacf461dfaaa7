/*
 * names.c
 *	  Names datasets, tables and fields.
 */
#include "postgres.h"

#include <ctype.h>

#include "port/pg_crc32c.h"

#include "target/bigquery/names.h"
#include "target/encode/text.h"

#define LONGEST_ID 1024
/* Of a field's 300 characters, this leaves room for a checksum and a type. */
#define LONGEST_NAME 256
#define CHECKSUM_DIGITS 8
#define TABLE_CHARACTERS BQ_NAME_CHARACTERS "-"

static const char *const reserved_prefixes[] = {
	"_TABLE_",		  "_FILE_",		  "_PARTITION",		   "_ROW_TIMESTAMP",		 "__ROOT__",
	"_COLIDENTIFIER", "_CHANGE_TYPE", "_CHANGE_TIMESTAMP", "_CHANGE_SEQUENCE_NUMBER"};

bool
repl_bq_consists_of(const char *text, const char *characters)
{
	size_t length = strspn(text, characters);

	return length > 0 && length <= LONGEST_ID && text[length] == '\0';
}

static bool
looks_changed(const char *name)
{
	const char *end = strrchr(name, '_');

	return end != NULL && end > name && end[-1] == '_' && strlen(end + 1) == CHECKSUM_DIGITS &&
		   repl_bq_consists_of(end + 1, "0123456789abcdefABCDEF");
}

static bool
can_stay(const char *name, const char *characters)
{
	return repl_bq_consists_of(name, characters) && strlen(name) <= LONGEST_NAME &&
		   !looks_changed(name);
}

static char *
changed(const char *name, const char *characters)
{
	Utf8 text = repl_utf8(name, (int) strlen(name));
	StringInfo plain = makeStringInfo();
	pg_crc32c checksum;

	for (int i = 0; i < text.length && plain->len < LONGEST_NAME; i++)
	{
		bool continues_character = (text.data[i] & 0xC0) == 0x80;

		if (!continues_character)
			appendStringInfoChar(plain,
								 (char) (strchr(characters, text.data[i]) ? text.data[i] : '_'));
	}
	INIT_CRC32C(checksum);
	COMP_CRC32C(checksum, text.data, text.length);
	FIN_CRC32C(checksum);
	appendStringInfo(plain, "__%0*x", CHECKSUM_DIGITS, checksum);
	return plain->data;
}

static const char *
fitted(const char *name, const char *characters)
{
	return can_stay(name, characters) ? name : changed(name, characters);
}

/* In one dataset, the tables of other schemas than public have theirs in front. */
Destination
repl_bq_destination(const BqOptions *options, const SinkTable *table)
{
	Destination destination = {.project = options->project,
							   .dataset = options->dataset,
							   .table = fitted(table->name, TABLE_CHARACTERS)};

	if (options->dataset == NULL)
		destination.dataset = fitted(table->schema, BQ_NAME_CHARACTERS);
	else if (!table->is_bare && strcmp(table->schema, "public") != 0 &&
			 strcmp(table->schema, options->dataset) != 0)
		destination.table =
			psprintf("%s__%s", fitted(table->schema, TABLE_CHARACTERS), destination.table);
	destination.text =
		psprintf("%s.%s.%s", destination.project, destination.dataset, destination.table);
	return destination;
}

char *
repl_bq_reference(const Destination *destination)
{
	return psprintf("{\"projectId\":\"%s\",\"datasetId\":\"%s\",\"tableId\":\"%s\"}",
					destination->project, destination->dataset, destination->table);
}

static bool
can_start_field(const char *name)
{
	for (size_t i = 0; i < lengthof(reserved_prefixes); i++)
		if (pg_strncasecmp(name, reserved_prefixes[i], strlen(reserved_prefixes[i])) == 0)
			return false;
	return !isdigit((unsigned char) name[0]);
}

bool
repl_bq_is_field_name(const char *name)
{
	return can_stay(name, BQ_NAME_CHARACTERS) && can_start_field(name);
}

char *
repl_bq_changed_field_name(const char *name)
{
	char *plain = changed(name, BQ_NAME_CHARACTERS);

	return can_start_field(plain) ? plain : psprintf("x%s", plain);
}
