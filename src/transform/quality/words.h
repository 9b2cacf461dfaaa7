/*
 * words.h
 *	  Looks words up in lists.  A list is one UTF-8 string, with a space around each folded word.
 */
#ifndef REPL_WORDS_H
#define REPL_WORDS_H

#include "transform/characters.h"

#define LONGEST_WORD 24

/* Folded, without full stops, and with a space at each end.  No list has one that was too long. */
typedef struct WordKey
{
	char text[LONGEST_WORD * MAX_MULTIBYTE_CHAR_LEN + 3];
} WordKey;

extern WordKey repl_word_key(const pg_wchar *codes, int start, int end);
extern bool repl_word_is_in(const WordKey *word, const char *list);
extern bool repl_word_starts_one_of(const WordKey *word, const char *list);
extern bool repl_word_ends_with_one_of(const WordKey *word, const char *list);

#endif /* REPL_WORDS_H */
