/*
 * characters.h
 *	  Text as Unicode code points, and what kind each is.
 *
 * The answers depend on no locale and no library version, so the functions that build on them give
 * the same result on every server.
 */
#ifndef REPL_CHARACTERS_H
#define REPL_CHARACTERS_H

#include "mb/pg_wchar.h"

typedef struct Characters
{
	pg_wchar *codes; /* followed by a zero */
	int length;
} Characters;

extern Characters repl_characters_read(const char *text);
/* Those from "start" up to "end", in the database's encoding. */
extern char *repl_characters_text(const pg_wchar *codes, int start, int end);

/* Lower case in Latin, Greek and Cyrillic; ASCII for other digits, spaces, dashes and quotes. */
extern pg_wchar repl_character_fold(pg_wchar code);
/* Whatever is not known to be a digit, space, symbol or punctuation counts as a letter. */
extern bool repl_character_is_letter(pg_wchar code);
extern bool repl_character_is_upper(pg_wchar code);
/* Of Chinese, Japanese, Korean or Thai, where no space need stand between words. */
extern bool repl_character_is_unspaced(pg_wchar code);

/* For a folded character. */
static inline bool
repl_character_is_digit(pg_wchar code)
{
	return code >= '0' && code <= '9';
}

/* '9' for a digit, 'A' or 'a' for a letter, and anything else as it is. */
extern pg_wchar repl_character_class(pg_wchar code);

#endif /* REPL_CHARACTERS_H */
