/*
 * edm.c
 *	  Turns OData's spelling of values into PostgreSQL's, whatever the session's settings are.
 */
#include "postgres.h"

#include <ctype.h>

#include "catalog/pg_type.h"
#include "lib/stringinfo.h"
#include "miscadmin.h"
#include "parser/parse_coerce.h"
#include "utils/builtins.h"
#include "utils/datetime.h"
#include "utils/fmgrprotos.h"
#include "utils/timestamp.h"

#include "source/http/edm.h"
#include "support/support.h"

#define TICKS_START "/Date("

static void
invalid_value(const char *what, const char *value)
{
	ereport(ERROR, errcode(ERRCODE_INVALID_TEXT_REPRESENTATION),
			errmsg("invalid OData %s: \"%s\"", what, value),
			errhint("Give the column type text to read the value as it is."));
}

/* V2's "/Date(milliseconds)/", or "/Date(local milliseconds+minutes east of UTC)/". */
static char *
from_ticks(const char *value)
{
	const int64 limit = INT64CONST(1) << 50;
	const char *digits = value + strlen(TICKS_START);
	char *end;
	int64 ticks = strtoi64(digits, &end, 10);
	int64 minutes = *end == '+' || *end == '-' ? strtoi64(end, &end, 10) : 0;
	struct pg_tm fields;
	fsec_t fraction;
	char *text = palloc(MAXDATELEN + 1);

	if (end == digits || strcmp(end, ")/") != 0 || ticks < -limit || ticks > limit ||
		minutes < -HOURS_PER_DAY * MINS_PER_HOUR || minutes > HOURS_PER_DAY * MINS_PER_HOUR)
		invalid_value("date", value);
	Timestamp time = ticks * 1000 - minutes * USECS_PER_MINUTE + SetEpochTimestamp();

	if (timestamp2tm(time, NULL, &fields, &fraction, NULL, NULL) != 0)
		invalid_value("date", value);
	fields.tm_isdst = 0;
	EncodeDateTime(&fields, fraction, true, 0, NULL, USE_ISO_DATES, text);
	return text;
}

/* Without an offset, it is UTC. */
static const char *
moment(const char *value)
{
	const char *time = strpbrk(value, "T ");

	if (strncmp(value, TICKS_START, strlen(TICKS_START)) == 0)
		return from_ticks(value);
	if (!isdigit((unsigned char) value[0]))
		invalid_value("date", value);
	return time != NULL && strpbrk(time, "Zz+-") != NULL ? value : psprintf("%s +00", value);
}

/* V2 gives a time of day as the duration since midnight. */
static const char *
time_of_day(const char *value)
{
	if (value[0] != 'P')
		return value;
	Interval *span = DatumGetIntervalP(DirectFunctionCall3(
		interval_in, CStringGetDatum(value), ObjectIdGetDatum(InvalidOid), Int32GetDatum(-1)));

	if (span->month != 0 || span->day != 0 || span->time < 0 || span->time > USECS_PER_DAY)
		invalid_value("time of day", value);
	return DatumGetCString(DirectFunctionCall1(time_out, Int64GetDatum(span->time)));
}

/* "-P1DT2H" becomes "P-1DT-2H". */
static const char *
duration(const char *value)
{
	StringInfoData text;

	if (value[0] != '-')
		return value + (value[0] == '+');
	initStringInfo(&text);
	for (const char *at = value + 1; *at != '\0'; at++)
	{
		if (isdigit((unsigned char) at[0]) && isalpha((unsigned char) at[-1]))
			appendStringInfoChar(&text, '-');
		appendStringInfoChar(&text, *at);
	}
	return text.data;
}

/* Base64 in either alphabet, padded or not; or a V2 key that is in hex already. */
static const char *
binary(const char *value)
{
	if (value[0] == '\\')
		return value;
	char *padded = pstrdup(value);
	int length = 0;

	for (char *at = padded; *at != '\0'; at++)
	{
		length += !isspace((unsigned char) *at);
		if (*at == '-' || *at == '_')
			*at = *at == '-' ? '+' : '/';
	}
	padded = psprintf("%s%.*s", padded, (4 - length % 4) % 4, "===");
	return DatumGetCString(DirectFunctionCall1(
		byteaout, DirectFunctionCall2(binary_decode, CStringGetTextDatum(padded),
									  CStringGetTextDatum("base64"))));
}

const char *
repl_edm_input(const HttpColumn *column, const char *value)
{
	if (value == NULL)
		return NULL;
	switch (column->base_type)
	{
		case DATEOID:
		case TIMESTAMPOID:
		case TIMESTAMPTZOID:
			return moment(value);
		case TIMEOID:
			return time_of_day(value);
		case INTERVALOID:
			return duration(value);
		case BYTEAOID:
			return binary(value);
		default:
			return value;
	}
}

/* The first of "stops" outside quotes, or the end. */
static const char *
find_unquoted(const char *text, const char *stops)
{
	for (bool quoted = false; *text != '\0' && (quoted || strchr(stops, *text) == NULL); text++)
		quoted ^= *text == '\'';
	return text;
}

static char *
quote(const char *value)
{
	return repl_text_quote(value, '\'');
}

char *
repl_edm_id_predicate(const char *id)
{
	const char *slash = strrchr(id, '/');
	char *predicate = NULL;

	/* Parameters of a view come in parentheses too, before the key's. */
	for (const char *at = repl_url_decode(id); *(at = find_unquoted(at, "(")) != '\0';)
	{
		const char *end = find_unquoted(at, ")");

		predicate = strlen(end) == 1 ? pnstrdup(at + 1, end - at - 1) : NULL;
		at = end;
	}
	/* Some services make the key a segment of the path, or the whole id. */
	return predicate != NULL ? predicate : quote(repl_url_decode(slash != NULL ? slash + 1 : id));
}

/* From 'it''s', guid'...', Color'Red', X'00ff', 12L, 1.5M and the like. */
static char *
from_literal(char *literal, const HttpColumn *column, bool is_v2)
{
	char *opening = strchr(literal, '\'');
	size_t length = strlen(literal);

	if (opening == NULL)
	{
		if (length > 1 && strspn(literal, "+-0123456789.Ee") == length - 1 && is_v2 &&
			strchr("LlMmDdFf", literal[length - 1]) != NULL)
			literal[length - 1] = '\0';
		return literal;
	}
	char *value = palloc0(length);

	for (char *from = opening + 1, *to = value; from < literal + length - 1; from++)
		if ((*to++ = *from) == '\'')
			from++;
	return is_v2 && column->base_type == BYTEAOID ? psprintf("\\x%s", value) : value;
}

char *
repl_edm_key_value(const char *predicate, const HttpColumn *column, int key_count, bool is_v2)
{
	for (const char *at = predicate; *at != '\0'; at += *at == ',')
	{
		const char *end = find_unquoted(at, ",");
		char *part = pnstrdup(at, end - at);
		size_t equals = find_unquoted(part, "=") - part;

		if (part[equals] == '\0')
			return key_count == 1 ? from_literal(part, column, is_v2) : NULL;
		part[equals] = '\0';
		if (strcmp(part, column->property) == 0)
			return from_literal(part + equals + 1, column, is_v2);
		at = end;
	}
	return NULL;
}

char *
repl_edm_literal(const HttpColumn *column, const char *value)
{
	if (column->base_type == BYTEAOID)
		return psprintf("binary%s", quote(value));
	if (column->base_type == INTERVALOID)
		return psprintf("duration%s", quote(value));
	return TypeCategory(column->base_type) == TYPCATEGORY_STRING ? quote(value) : pstrdup(value);
}
