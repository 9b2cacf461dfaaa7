/*
 * name.h
 *	  A person's name as words, and the steps of parse_name() that give each word its part.
 */
#ifndef REPL_NAME_H
#define REPL_NAME_H

#include "support/support.h"
#include "transform/quality/name_words.h"
#include "transform/quality/words.h"

#define KANA_END 0x30FF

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

/* name_reading.c: words start as PART_GIVEN */

extern Word *repl_name_word(const pg_wchar *codes, int length, int segment);
/* Leaves out nicknames, remarks and addresses. */
extern List *repl_name_words(Characters name);

/* name_titles.c */

/* Marks titles and suffixes, and returns the other words. */
extern List *repl_name_mark_titles(List *words);

/* name_family.c */

extern void repl_name_mark_family(const List *names, Convention convention, bool has_title);

static inline bool
is_in(const Word *word, const char *list)
{
	return repl_word_is_in(&word->key, list);
}

/* A negative position counts from the end. */
static inline Word *
word_at(const List *words, int position)
{
	return list_nth(words, position < 0 ? list_length(words) + position : position);
}

static inline bool
is_initials(const Word *word)
{
	return word->capitals == word->letters && word->letters > 0 && word->letters <= 3 &&
		   (word->has_stop || word->letters == 1);
}

static inline bool
is_in_capitals(const Word *word)
{
	return word->capitals == word->letters && word->letters > 1 && !word->has_stop;
}

/* Chinese, Japanese or Korean, but not the kana in which foreign names are written. */
static inline bool
is_east_asian(const Word *word)
{
	return repl_character_is_unspaced(word->codes[0]) && word->codes[0] > KANA_END;
}

#endif /* REPL_NAME_H */
