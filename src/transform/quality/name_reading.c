/*
 * name_reading.c
 *	  Cuts a name into words.
 */
#include "postgres.h"

#include "transform/quality/name.h"

#define KATAKANA_DOT 0x30FB
#define IDEOGRAPHIC_COMMA 0x3001

Word *
repl_name_word(const pg_wchar *codes, int length, int segment)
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
			is_in(repl_name_word(codes, length, 0), TITLES))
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

List *
repl_name_words(Characters name)
{
	const pg_wchar *codes = unquote(name);
	List *words = NIL;
	int segment = 0;

	while (*codes != 0)
	{
		int skipped = Max(aside_length(codes), (int) (ends_word(*codes) || *codes == '/'));

		segment += is_comma(*codes) || *codes == '/';
		if (skipped == 0)
			words = lappend(words, repl_name_word(codes, word_length(codes), segment));
		codes += skipped > 0 ? skipped : word_at(words, -1)->length;
	}
	return words;
}
