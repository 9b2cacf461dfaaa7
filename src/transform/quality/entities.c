/*
 * entities.c
 *	  extract_entities(): walks a text once, and tries the rules in turn.
 */
#include "postgres.h"

#include "funcapi.h"
#include "miscadmin.h"
#include "utils/builtins.h"

#include "support/support.h"
#include "transform/quality/entity.h"
#include "transform/spelling.h"

#define LONGEST_TEXT (64 * 1024 * 1024)

/* Those with the surest signs come first. */
static const struct
{
	const char *kind;
	EntityRule matches;
} rules[] = {{"email", repl_entity_email},	 {"url", repl_entity_url},
			 {"iban", repl_entity_iban},	 {"date", repl_entity_date},
			 {"amount", repl_entity_amount}, {"phone", repl_entity_phone}};

static const char *const date_orders[] = {"dmy", "mdy", "ymd", NULL};
static const char *const decimal_marks[] = {".", ",", NULL};

PG_FUNCTION_INFO_V1(repl_extract_entities);

int
repl_skip_digits(const Reading *reading, int at)
{
	for (int limit = at + LONGEST_WORD; at <= limit && digit_at(reading, at);)
		at++;
	return at;
}

int
repl_skip_letters(const Reading *reading, int at)
{
	for (int limit = at + LONGEST_WORD; at <= limit && letter_at(reading, at);)
		at++;
	return at;
}

int
repl_skip_any(const Reading *reading, int at, const char *ascii)
{
	for (int limit = at + LONGEST_WORD; at <= limit && one_of_at(reading, at, ascii);)
		at++;
	return at;
}

/* Also stops at a space, where a word of a list ends. */
static int
skip_text(const Reading *reading, int at, const char *text)
{
	for (const unsigned char *next = (const unsigned char *) text; *next > ' '; at++)
	{
		if (reading->text[at] != (*next < 0x80 ? *next : utf8_to_unicode(next)))
			return -1;
		next += *next < 0x80 ? 1 : pg_utf_mblen(next);
	}
	return at;
}

int
repl_skip_word(const Reading *reading, int at, const char *list)
{
	for (const char *word = list + 1; *word != '\0'; word = strchr(word, ' ') + 1)
	{
		int end = skip_text(reading, at, word);

		if (end >= 0 && !(letter_at(reading, end - 1) && letter_at(reading, end)))
			return end;
	}
	return -1;
}

static Reading
begin_reading(FunctionCallInfo fcinfo, const char *content)
{
	char *order = repl_spell_argument(fcinfo, 1);
	char *mark = repl_spell_argument(fcinfo, 2);
	Characters folded = repl_characters_read(content);
	Reading reading = {repl_characters_read(content).codes, folded.codes, 0, ORDER_UNKNOWN, 0};

	for (int i = 0; i < folded.length; i++)
		folded.codes[i] = repl_character_fold(folded.codes[i]);
	if (order != NULL)
		reading.date_order = repl_choice("date_order", order, date_orders);
	if (mark != NULL)
		reading.decimal_mark = repl_choice("decimal_mark", mark, decimal_marks) == 0 ? '.' : ',';
	return reading;
}

static void
return_entity(FunctionCallInfo fcinfo, const char *const texts[4], int start)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	Datum values[5] = {[4] = Int32GetDatum(start + 1)};
	bool nulls[5] = {0};

	for (int i = 0; i < 4; i++)
	{
		nulls[i] = texts[i] == NULL;
		values[i] = nulls[i] ? 0 : CStringGetTextDatum(texts[i]);
	}
	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

/* Returns where to go on. */
static int
try_rules(FunctionCallInfo fcinfo, Reading *reading, int start)
{
	if (reading->text[start] == ' ' || (word_at(reading, start - 1) && word_at(reading, start)))
		return start + 1;
	for (size_t i = 0; i < lengthof(rules); i++)
	{
		Entity found = {0};

		if (!rules[i].matches(reading, start, &found))
			continue;
		return_entity(fcinfo,
					  (const char *[]){rules[i].kind,
									   repl_characters_text(reading->written, start, found.end),
									   found.normalized, found.currency},
					  start);
		return reading->taken = found.end;
	}
	return start + 1;
}

Datum
repl_extract_entities(PG_FUNCTION_ARGS)
{
	const char *content = PG_ARGISNULL(0) ? "" : repl_spell_argument(fcinfo, 0);

	if (strlen(content) > LONGEST_TEXT)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("extract_entities reads at most 64 MB of text"),
				errhint("Pass it in parts, such as from string_to_table."));
	InitMaterializedSRF(fcinfo, 0);

	Reading reading = begin_reading(fcinfo, content);
	MemoryContext scratch = repl_context_create(CurrentMemoryContext, "replication entity");
	MemoryContext caller = MemoryContextSwitchTo(scratch);

	for (int at = 0; reading.text[at] != 0; at = try_rules(fcinfo, &reading, at))
	{
		CHECK_FOR_INTERRUPTS();
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
	return (Datum) 0;
}
