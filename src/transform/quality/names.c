/*
 * names.c
 *	  parse_name(): takes off titles and suffixes, and divides the rest.
 */
#include "postgres.h"

#include "funcapi.h"
#include "utils/builtins.h"

#include "support/support.h"
#include "transform/quality/name.h"
#include "transform/spelling.h"

#define LONGEST_NAME 1000
#define HANGUL_START 0xAC00

static const char *const convention_names[] = {"auto", "given_first", "family_first",
											   "two_family_names", NULL};

PG_FUNCTION_INFO_V1(repl_parse_name);

/* Splits a word in two, and keeps the first part in its place. */
static List *
split_word(List *words, int position, int at)
{
	Word *word = word_at(words, position);
	Word *rest = repl_name_word(word->codes + at, word->length - at, word->segment);

	*word = *repl_name_word(word->codes, at, word->segment);
	return list_insert_nth(words, position + 1, rest);
}

static List *
split_honorific(List *words)
{
	const Word *last = word_at(words, -1);

	for (int length = 1; length <= 2 && length < last->length; length++)
		if (is_in(repl_name_word(last->codes + last->length - length, length, 0), HONORIFICS))
			return split_word(words, list_length(words) - 1, last->length - length);
	return words;
}

static int
unspaced_family_length(const Word *word)
{
	if (word->length >= 3 && is_in(repl_name_word(word->codes, 3, 0), LONGER_FAMILIES))
		return 3;
	if (word->length >= 2 && is_in(repl_name_word(word->codes, 2, 0), LONG_FAMILIES))
		return 2;
	return word->length <= 3 || word->codes[0] >= HANGUL_START ? 1 : 2;
}

static List *
mark_parts(List *words, Convention convention)
{
	words = split_honorific(words);

	List *names = repl_name_mark_titles(words);

	if (list_length(names) == 1 && list_length(words) <= 2 && is_east_asian(linitial(words)))
	{
		int length = unspaced_family_length(linitial(words));

		if (length < word_at(words, 0)->length)
			words = split_word(words, 0, length);
		word_at(words, 0)->part = PART_FAMILY;
	}
	else if (names != NIL)
		repl_name_mark_family(
			names,
			convention == CONVENTION_AUTO && word_at(words, -1)->part == PART_TITLE ? FAMILY_FIRST
																					: convention,
			word_at(words, 0)->part == PART_TITLE);
	return words;
}

/* NULL if the part has no words.  Particles that were put last come first again. */
static char *
join_part(const List *words, Part part)
{
	List *texts = NIL;
	int moved = 0;
	bool has_gap = false;

	foreach_item (Word, word, words)
	{
		has_gap |= part == PART_FAMILY && texts != NIL && word->part == PART_GIVEN;
		if (word->part == part)
			texts = list_insert_nth(texts, has_gap ? moved++ : list_length(texts),
									repl_characters_text(word->codes, 0, word->length));
	}
	return texts == NIL ? NULL : repl_text_join(texts, " ", false);
}

Datum
repl_parse_name(PG_FUNCTION_ARGS)
{
	const char *name = repl_spell_argument(fcinfo, 0);
	const char *choice = repl_spell_argument(fcinfo, 1);
	Convention convention =
		choice == NULL ? CONVENTION_AUTO : repl_choice("convention", choice, convention_names);
	Datum values[PART_COUNT];
	bool nulls[PART_COUNT];
	TupleDesc columns;

	if (name == NULL || pg_mbstrlen(name) > LONGEST_NAME)
		PG_RETURN_NULL();

	List *words = repl_name_words(repl_characters_read(name));

	if (words != NIL)
		words = mark_parts(words, convention);
	for (Part part = 0; part < PART_COUNT; part++)
	{
		const char *text = join_part(words, part);

		nulls[part] = text == NULL;
		values[part] = text == NULL ? 0 : CStringGetTextDatum(text);
	}
	get_call_result_type(fcinfo, NULL, &columns);
	return HeapTupleGetDatum(heap_form_tuple(BlessTupleDesc(columns), values, nulls));
}
