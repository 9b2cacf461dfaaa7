/*
 * words.c
 *	  Looks words up in lists.
 */
#include "postgres.h"

#include "transform/quality/words.h"

WordKey
repl_word_key(const pg_wchar *codes, int start, int end)
{
	WordKey key = {" "};
	unsigned char *out = (unsigned char *) key.text + 1;

	for (int i = start; end - start <= LONGEST_WORD && i < end; i++)
		if (codes[i] != '.')
			out += pg_utf_mblen(unicode_to_utf8(repl_character_fold(codes[i]), out));
	*out = ' ';
	return key;
}

bool
repl_word_is_in(const WordKey *word, const char *list)
{
	return strstr(list, word->text) != NULL;
}

bool
repl_word_starts_one_of(const WordKey *word, const char *list)
{
	WordKey open = *word;
	size_t length = strlen(open.text);

	open.text[length - 1] = '\0';
	return length > 2 && repl_word_is_in(&open, list);
}

bool
repl_word_ends_with_one_of(const WordKey *word, const char *list)
{
	WordKey ending = *word;

	for (size_t i = 1; word->text[i + 1] != '\0' && word->text[i + 1] != ' '; i++)
	{
		strlcpy(ending.text + 1, word->text + i + 1, sizeof(ending.text) - 1);
		if (repl_word_is_in(&ending, list))
			return true;
	}
	return false;
}
