/*
 * names.c
 *	  parse_name(): gives each word of a name its part.
 *
 * Titles and suffixes are taken off first.  The rest is divided by the first sign that it shows:
 * a comma, the caller's convention, the script, capitals, initials, a patronymic or a particle.
 */
#include "postgres.h"

#include "funcapi.h"
#include "utils/builtins.h"

#include "catalog/query.h"
#include "transform/quality/name_words.h"
#include "transform/quality/words.h"
#include "transform/spelling.h"

#define LONGEST_NAME 1000
#define HANGUL_START 0xAC00
#define KANA_END 0x30FF
#define KATAKANA_DOT 0x30FB
#define IDEOGRAPHIC_COMMA 0x3001

/* In the order of the result's columns. */
typedef enum Part
{
	PART_TITLE,
	PART_GIVEN,
	PART_FAMILY,
	PART_SUFFIX,
	PART_COUNT
} Part;

typedef enum Convention
{
	CONVENTION_AUTO,
	GIVEN_FIRST,
	FAMILY_FIRST,
	TWO_FAMILY_NAMES
} Convention;

static const char *const convention_names[] = {"auto", "given_first", "family_first",
											   "two_family_names", NULL};

typedef struct Word
{
	const pg_wchar *codes;
	int length;
	WordKey key;
	int segment; /* how many commas come before it */
	int capitals;
	int letters;
	bool has_stop;
	Part part;
} Word;

PG_FUNCTION_INFO_V1(repl_parse_name);

static bool
is_in(const Word *word, const char *list)
{
	return repl_word_is_in(&word->key, list);
}

static Word *
word_at(const List *words, int position)
{
	return list_nth(words, position < 0 ? list_length(words) + position : position);
}

static Word *
make_word(const pg_wchar *codes, int length, int segment)
{
	Word *word = palloc(sizeof(Word));

	*word = (Word){codes, length, repl_word_key(codes, 0, length), segment, .part = PART_GIVEN};
	for (int i = 0; i < length; i++)
	{
		word->letters += repl_character_is_letter(codes[i]);
		word->capitals += repl_character_is_upper(codes[i]);
		word->has_stop |= codes[i] == '.';
	}
	return word;
}

static bool
is_comma(pg_wchar code)
{
	return repl_character_fold(code) == ',' || code == ';' || code == IDEOGRAPHIC_COMMA;
}

static bool
ends_word(pg_wchar code)
{
	return code == 0 || repl_character_fold(code) == ' ' || is_comma(code) || code == '(' ||
		   code == KATAKANA_DOT;
}

/* A title may lack the space after its full stop: Dr.Weber, but Dott.ssa. */
static int
word_length(const pg_wchar *codes)
{
	int length = 1;

	for (; !ends_word(codes[length]) && (codes[length] != '/' || length == 1); length++)
		if (codes[length - 1] == '.' && repl_character_is_upper(codes[length]) &&
			is_in(make_word(codes, length, 0), TITLES))
			break;
	return length;
}

/* Of a nickname, a remark or an address that starts here; else 0. */
static int
aside_length(const pg_wchar *codes)
{
	pg_wchar opener = repl_character_fold(codes[0]);
	pg_wchar closer = opener == '(' ? ')' : opener == '<' ? '>' : opener == '[' ? ']' : opener;

	if (opener == closer && opener != '"')
		return 0;
	for (int i = 1; codes[i] != 0; i++)
		if (repl_character_fold(codes[i]) == closer)
			return i + 1;
	return 1;
}

/* As a spreadsheet or a mail header quotes a whole name. */
static const pg_wchar *
unquote(Characters name)
{
	int close = name.codes[0] == '"' ? aside_length(name.codes) : 0;
	int next = close;

	while (name.codes[next] == ' ')
		next++;
	if (close < 2 || (name.codes[next] != 0 && name.codes[next] != '<'))
		return name.codes;
	name.codes[close - 1] = 0;
	return name.codes + 1;
}

static List *
split_words(const pg_wchar *codes)
{
	List *words = NIL;
	int segment = 0;

	while (*codes != 0)
	{
		int skipped = Max(aside_length(codes), (int) (ends_word(*codes) || *codes == '/'));

		segment += is_comma(*codes) || *codes == '/';
		if (skipped == 0)
			words = lappend(words, make_word(codes, word_length(codes), segment));
		codes += skipped > 0 ? skipped : word_at(words, -1)->length;
	}
	return words;
}

static bool
is_initials(const Word *word)
{
	return word->capitals == word->letters && word->letters > 0 && word->letters <= 3 &&
		   (word->has_stop || word->letters == 1);
}

static bool
is_in_capitals(const Word *word)
{
	return word->capitals == word->letters && word->letters > 1 && !word->has_stop;
}

static const Word *
next_in_segment(const List *words, int position)
{
	const Word *next = position + 1 < list_length(words) ? word_at(words, position + 1) : NULL;

	return next != NULL && next->segment == word_at(words, position)->segment ? next : NULL;
}

static bool
is_title(const List *words, int position, int names_before)
{
	const Word *word = word_at(words, position);
	const Word *previous = position > 0 ? word_at(words, position - 1) : NULL;
	const Word *next = next_in_segment(words, position);
	bool follows_title = previous != NULL && previous->part == PART_TITLE;

	if (previous != NULL && previous->segment == word->segment && !follows_title)
		return next == NULL && names_before > 1 && is_in(word, TRAILING_TITLES);
	if (names_before > 0 && next == NULL)
		return is_in(word, TITLES) && !is_in(word, SUFFIXES) && !is_in(word, WEAK_SUFFIXES) &&
			   names_before > 1;
	if (next == NULL)
		return word->has_stop && is_in(word, TITLES);
	/* M.S. are initials, and so is M. unless a family name in capitals follows, as in France. */
	if (word->length >= 2 && word->codes[1] == '.' && word->codes[0] < 0x80)
		return follows_title ? is_in(word, " hc ")
							 : is_in(word, " m ") && is_in_capitals(next) &&
								   word_at(words, -1)->capitals < word_at(words, -1)->letters;
	return is_in(word, TITLES) ||
		   (is_in(word, STOPPED_TITLES) &&
			(word->has_stop || (follows_title && word->capitals == 0 && next->capitals > 0))) ||
		   (follows_title && is_in(word, TITLE_LINKS) && is_in(next, TITLES)) ||
		   (is_in(word, WEAK_TITLES) && list_length(words) - position > 2);
}

static bool
is_suffix(const List *words, int position, int names_before)
{
	if (names_before == 0)
		return false;

	const Word *word = word_at(words, position);
	const Word *previous = word_at(words, position - 1);
	const Word *next = next_in_segment(words, position);
	bool stands_apart = previous->segment != word->segment || previous->part == PART_SUFFIX;
	bool is_abbreviation = word->capitals > 1 && previous->capitals < previous->letters;

	/* J.R. are initials. */
	if (is_in(word, SUFFIXES))
		return word->letters != 2 || word->codes[1] != '.';
	/* Degrees are too many to list. */
	if (names_before >= 2 && stands_apart && next == NULL && word->capitals > 1 &&
		word->letters <= 5 && !is_initials(word) &&
		word_at(words, 0)->capitals < word_at(words, 0)->letters &&
		!is_in(word_at(words, 0), PARTICLES))
		return true;
	if (names_before < 2 || (next != NULL && !is_in(next, SUFFIXES) && !is_in(next, WEAK_SUFFIXES)))
		return false;
	return is_in(word, KIN_SUFFIXES) ||
		   (is_in(word, WEAK_SUFFIXES) && (stands_apart || is_abbreviation));
}

/* Returns the words that are neither. */
static List *
mark_titles_and_suffixes(List *words)
{
	List *names = NIL;

	foreach_item (Word, word, words)
	{
		if (is_title(words, word_index, list_length(names)))
			word->part = PART_TITLE;
		else if (is_suffix(words, word_index, list_length(names)))
			word->part = PART_SUFFIX;
		else
			names = lappend(names, word);
	}
	return names;
}

static void
mark_family(const List *names, int start, int end)
{
	for (int i = start; i < end; i++)
		word_at(names, i)->part = PART_FAMILY;
}

static bool
is_particle(const Word *word)
{
	return is_in(word, PARTICLES) || (word->capitals == 0 && is_in(word, SMALL_PARTICLES));
}

/* Chinese, Japanese or Korean, but not the kana in which foreign names are written. */
static bool
is_east_asian(const Word *word)
{
	return repl_character_is_unspaced(word->codes[0]) && word->codes[0] > KANA_END;
}

/* Marks the words before the first comma, and particles at the end: Beethoven, Ludwig van. */
static void
divide_at_comma(const List *names)
{
	foreach_item (Word, word, names)
		if (word->segment == word_at(names, 0)->segment)
			word->part = PART_FAMILY;
	for (int i = list_length(names) - 1; word_at(names, i - 1)->part == PART_GIVEN; i--)
	{
		if (!is_particle(word_at(names, i)) || word_at(names, i)->capitals > 0)
			break;
		word_at(names, i)->part = PART_FAMILY;
	}
}

/* DUPONT Jean, and Jean DE LA TOUR; but JK Rowling has initials. */
static bool
divide_by_capitals(const List *names)
{
	int count = list_length(names);
	int leading = 0;
	int trailing = 0;

	while (leading < count && is_in_capitals(word_at(names, leading)))
		leading++;
	while (trailing < count && is_in_capitals(word_at(names, -1 - trailing)))
		trailing++;
	if (leading == count || (leading > 0) == (trailing > 0))
		return false;

	const Word *other = word_at(names, leading > 0 ? leading : -1 - trailing);
	const Word *first = word_at(names, 0);

	if (other->capitals == other->letters || is_particle(other) ||
		(leading == 1 && first->letters <= 3 && strpbrk(first->key.text, "aeiou") == NULL))
		return false;
	mark_family(names, leading > 0 ? 0 : count - trailing, leading > 0 ? leading : count);
	return true;
}

static bool
is_patronymic(const Word *word)
{
	return repl_word_ends_with_one_of(&word->key, PATRONYMIC_ENDINGS);
}

static bool
shows_family_first(const List *names)
{
	const Word *first = word_at(names, 0);
	bool has_three = list_length(names) >= 3;

	return is_east_asian(first) || is_in(first, VIETNAMESE_FAMILIES) ||
		   (has_three && is_in(word_at(names, 1), VIETNAMESE_MIDDLES)) ||
		   (is_initials(word_at(names, -1)) && word_at(names, -1)->has_stop &&
			!is_initials(first)) ||
		   (has_three && is_patronymic(word_at(names, -1)) && !is_patronymic(word_at(names, -2)));
}

/* Of the family name whose main word is at "position", with its particles. */
static int
with_particles(const List *names, int position)
{
	while (position > 1 && is_particle(word_at(names, position - 1)))
		position--;
	return position;
}

static int
family_start(const List *names, Convention convention)
{
	int count = list_length(names);
	int start = with_particles(names, count - 1);

	if (is_particle(word_at(names, 0)) && word_at(names, 0)->capitals == 0 &&
		word_at(names, -1)->capitals > 0)
		return 0;
	if (start > 2 && is_in(word_at(names, start - 1), FAMILY_LINKS) &&
		word_at(names, start - 1)->capitals == 0 && word_at(names, -1)->capitals > 0)
		return with_particles(names, start - 2);
	if (start < 2 || is_in(word_at(names, start - 1), DEVOTIONS))
		return start;

	/* A particle shows that the word before belongs to the family name too. */
	int earlier = with_particles(names, start - 1);

	return convention == TWO_FAMILY_NAMES || earlier < start - 1 ? earlier : start;
}

static void
divide(const List *names, Convention convention, bool has_title)
{
	int count = list_length(names);
	int end = 1;

	if (count == 1)
		mark_family(names, 0, has_title || convention == FAMILY_FIRST ? 1 : 0);
	else if (word_at(names, 0)->segment != word_at(names, -1)->segment)
		divide_at_comma(names);
	else if (convention == CONVENTION_AUTO && divide_by_capitals(names))
		return;
	else if (convention == FAMILY_FIRST ||
			 (convention == CONVENTION_AUTO && shows_family_first(names)))
	{
		while (end < count - 1 && is_particle(word_at(names, end - 1)))
			end++;
		mark_family(names, 0, end);
	}
	else
		mark_family(names, family_start(names, convention), count);
}

/* Splits a word in two, and keeps the first part in its place. */
static List *
split_word(List *words, int position, int at)
{
	Word *word = word_at(words, position);
	Word *rest = make_word(word->codes + at, word->length - at, word->segment);

	*word = *make_word(word->codes, at, word->segment);
	return list_insert_nth(words, position + 1, rest);
}

static List *
split_honorific(List *words)
{
	const Word *last = word_at(words, -1);

	for (int length = 1; length <= 2 && length < last->length; length++)
		if (is_in(make_word(last->codes + last->length - length, length, 0), HONORIFICS))
			return split_word(words, list_length(words) - 1, last->length - length);
	return words;
}

static int
unspaced_family_length(const Word *word)
{
	if (word->length >= 3 && is_in(make_word(word->codes, 3, 0), LONGER_FAMILIES))
		return 3;
	if (word->length >= 2 && is_in(make_word(word->codes, 2, 0), LONG_FAMILIES))
		return 2;
	return word->length <= 3 || word->codes[0] >= HANGUL_START ? 1 : 2;
}

static List *
mark_parts(List *words, Convention convention)
{
	words = split_honorific(words);

	List *names = mark_titles_and_suffixes(words);

	if (list_length(names) == 1 && list_length(words) <= 2 && is_east_asian(linitial(words)))
	{
		int length = unspaced_family_length(linitial(words));

		if (length < word_at(words, 0)->length)
			words = split_word(words, 0, length);
		word_at(words, 0)->part = PART_FAMILY;
	}
	else if (names != NIL)
		divide(names,
			   convention == CONVENTION_AUTO && word_at(words, -1)->part == PART_TITLE
				   ? FAMILY_FIRST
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

	List *words = split_words(unquote(repl_characters_read(name)));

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
