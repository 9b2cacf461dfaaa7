/*
 * names.c
 *	  Makes and reads the names of folders and files.
 */
#include "postgres.h"

#include <ctype.h>

#include "utils/timestamp.h"

#include "target/encode/text.h"
#include "target/files/names.h"

/* Sequence numbers have no more, so names sort as they do. */
#define NUMBER_DIGITS 16

#define MAX_STEP_BYTES 255
/* Stores allow 1024, of which the folders and names below a table's take under 100. */
#define MAX_FOLDER_BYTES 900

static bool
is_plain(const char *name, const char *at)
{
	if (*at == ' ')
		return at > name && at[1] != '\0';
	return IS_HIGHBIT_SET(*at) || isalnum((unsigned char) *at) || *at == '_' || *at == '-' ||
		   *at == '$';
}

/* With every dot escaped, no folder leads upwards, is hidden, or looks like a data file. */
static void
append_step(StringInfo path, const char *name)
{
	for (const char *at = name; *at != '\0'; at++)
		if (is_plain(name, at))
			appendStringInfoChar(path, *at);
		else
			appendStringInfo(path, "%%%02X", *at);
	appendStringInfoString(path, name[0] == '\0' ? "%/" : "/");
}

char *
repl_table_folder(const SinkTable *table)
{
	StringInfoData path;

	initStringInfo(&path);
	append_step(&path, table->schema);
	append_step(&path, table->name);
	return path.data;
}

void
repl_table_folder_check(const FilesOptions *options, const SinkTable *table)
{
	const char *folder = repl_table_folder(table);
	const char *path = psprintf("%s%s", options->place.prefix, folder);
	size_t schema_length = strcspn(folder, "/");
	size_t name_length = strcspn(folder + schema_length + 1, "/");

	if (Max(schema_length, name_length) > MAX_STEP_BYTES ||
		repl_utf8(path, (int) strlen(path)).length > MAX_FOLDER_BYTES)
		ereport(ERROR, errcode(ERRCODE_NAME_TOO_LONG),
				errmsg("the path \"%s\" is too long", repl_files_url(options, folder)),
				errhint("Give the table a shorter target_table, or the server a shorter url."));
}

char *
repl_load_folder(const SinkTable *table)
{
	return psprintf("%sinitial/", repl_table_folder(table));
}

char *
repl_load_file_start(const char *flow_key)
{
	return psprintf(DATA_FILE_START "%s-", flow_key);
}

char *
repl_load_file(const char *flow_key, int64 parcel, int count, const char *extension)
{
	return psprintf("%s%0*lld-%04d.%s", repl_load_file_start(flow_key), NUMBER_DIGITS,
					(long long) parcel, count, extension);
}

int64
repl_change_period(Grouping grouping, TimestampTz time)
{
	if (grouping == GROUP_NONE)
		return 0;
	int64 length = grouping == GROUP_DATE ? USECS_PER_DAY : USECS_PER_HOUR;

	return time / length - (time % length < 0);
}

char *
repl_change_folder(const SinkTable *table, Grouping grouping, TimestampTz time)
{
	char *folder = psprintf("%sdelta/", repl_table_folder(table));
	struct pg_tm utc = {0};
	fsec_t fraction;

	if (grouping == GROUP_NONE || timestamp2tm(time, NULL, &utc, &fraction, NULL, NULL) != 0)
		return folder;
	folder =
		psprintf("%scommit_date=%04d-%02d-%02d/", folder, utc.tm_year, utc.tm_mon, utc.tm_mday);
	return grouping == GROUP_DATE ? folder : psprintf("%scommit_hour=%02d/", folder, utc.tm_hour);
}

char *
repl_change_file_start(int64 first)
{
	return psprintf(DATA_FILE_START "%0*lld-", NUMBER_DIGITS, (long long) first);
}

char *
repl_change_file(int64 first, int64 last, const char *extension)
{
	return psprintf("%s%0*lld.%s", repl_change_file_start(first), NUMBER_DIGITS, (long long) last,
					extension);
}

int64
repl_change_file_last(const char *name)
{
	const char *last = name + strlen(repl_change_file_start(0));

	if (strspn(last, "0123456789") != NUMBER_DIGITS || last[NUMBER_DIGITS] != '.')
		return 0;
	return strtoll(last, NULL, 10);
}

char *
repl_change_draft(const char *flow_key)
{
	return psprintf(".%s-changes.draft", flow_key);
}

char *
repl_part_draft_start(const char *flow_key)
{
	return psprintf(".%s-load-", flow_key);
}

char *
repl_part_draft(const char *flow_key, int64 parcel)
{
	return psprintf("%s" INT64_FORMAT ".draft", repl_part_draft_start(flow_key), parcel);
}
