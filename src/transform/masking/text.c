/*
 * text.c
 *	  mask(), mask_pattern() and pseudonym().
 *
 * No error here shows the value.
 */
#include "postgres.h"

#include "lib/stringinfo.h"
#include "miscadmin.h"
#include "utils/builtins.h"

#include "transform/characters.h"
#include "transform/masking/keyed.h"
#include "transform/spelling.h"

/* The positions that are replaced. */
typedef struct Span
{
	int start;
	int end;
} Span;

/* Bytes without end that follow from one value and the secret. */
typedef struct Noise
{
	const Secret *secret;
	KeyedHash block;
	size_t used;
} Noise;

PG_FUNCTION_INFO_V1(repl_mask);
PG_FUNCTION_INFO_V1(repl_mask_pattern);
PG_FUNCTION_INFO_V1(repl_pseudonym);

/* A value so short that all of it would be kept keeps nothing. */
static Span
masked_span(FunctionCallInfo fcinfo, int length)
{
	int first = PG_GETARG_INT32(1);
	int last = PG_GETARG_INT32(2);

	if (first < 0 || last < 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("keep_first and keep_last must not be negative"));
	return (int64) first + last >= length ? (Span){0, length} : (Span){first, length - last};
}

Datum
repl_mask(PG_FUNCTION_ARGS)
{
	const char *value = repl_spell_argument(fcinfo, 0);
	const char *cover = text_to_cstring(PG_GETARG_TEXT_PP(3));
	int bytes = (int) strlen(value);
	Span span = masked_span(fcinfo, pg_mbstrlen(value));
	StringInfoData out;

	if (pg_mbstrlen(cover) != 1)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("mask_character must be one character"));
	initStringInfo(&out);
	appendBinaryStringInfo(&out, value, pg_mbcharcliplen(value, bytes, span.start));
	for (int i = span.start; i < span.end; i++)
		appendStringInfoString(&out, cover);
	appendStringInfoString(&out, value + pg_mbcharcliplen(value, bytes, span.end));
	PG_RETURN_TEXT_P(cstring_to_text_with_len(out.data, out.len));
}

/* Each number below "count" is as likely as any other. */
static int
draw(Noise *noise, int count)
{
	for (;;)
	{
		if (noise->used == sizeof(noise->block))
		{
			CHECK_FOR_INTERRUPTS();
			noise->block =
				repl_keyed_hash(noise->secret, "more", &noise->block, sizeof(noise->block));
			noise->used = 0;
		}

		int byte = noise->block.bytes[noise->used++];

		if (byte < 256 - 256 % count)
			return byte % count;
	}
}

static bool
is_replaceable(pg_wchar class)
{
	return class == '9' || class == 'a' || class == 'A';
}

static int
count_replaceable(Characters value)
{
	int count = 0;

	for (int i = 0; i < value.length; i++)
		count += is_replaceable(repl_character_class(value.codes[i]));
	return count;
}

/* The span counts letters and digits only.  False if each of them happened to stay as it was. */
static bool
scramble(Characters value, Span span, Noise *noise)
{
	bool differs = false;
	int seen = 0;

	for (int i = 0; i < value.length && seen < span.end; i++)
	{
		pg_wchar class = repl_character_class(value.codes[i]);

		if (!is_replaceable(class) || seen++ < span.start)
			continue;

		pg_wchar other = class == '9' ? (pg_wchar) '0' + draw(noise, 10) : class + draw(noise, 26);

		differs |= other != value.codes[i];
		value.codes[i] = other;
	}
	return differs;
}

Datum
repl_mask_pattern(PG_FUNCTION_ARGS)
{
	const Secret *secret = repl_keyed_secret(fcinfo);
	const char *text = repl_spell_argument(fcinfo, 0);
	Characters value = repl_characters_read(text);
	Span span = masked_span(fcinfo, count_replaceable(value));
	Noise noise = {secret, repl_keyed_hash_text(secret, "pattern", text), 0};
	bool is_done = span.start == span.end;

	while (!is_done)
		is_done = scramble(value, span, &noise);
	PG_RETURN_TEXT_P(cstring_to_text(repl_characters_text(value.codes, 0, value.length)));
}

Datum
repl_pseudonym(PG_FUNCTION_ARGS)
{
	char *purpose = psprintf(PSEUDONYM_PURPOSE "%s", text_to_cstring(PG_GETARG_TEXT_PP(1)));
	KeyedHash hash =
		repl_keyed_hash_text(repl_keyed_secret(fcinfo), purpose, repl_spell_argument(fcinfo, 0));

	PG_RETURN_TEXT_P(cstring_to_text(repl_keyed_pseudonym(hash)));
}
