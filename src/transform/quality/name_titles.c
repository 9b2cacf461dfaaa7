/*
 * name_titles.c
 *	  Finds the titles and suffixes among the words of a name.
 */
#include "postgres.h"

#include "transform/quality/name.h"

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

List *
repl_name_mark_titles(List *words)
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
