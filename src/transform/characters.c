/*
 * characters.c
 *	  Decodes text, and classes its characters.
 */
#include "postgres.h"

#include "transform/characters.h"

#define FULL_WIDTH_OFFSET 0xFEE0

typedef struct Range
{
	pg_wchar first;
	pg_wchar last;
} Range;

typedef struct Capitals
{
	Range range;
	int distance; /* to the small letter; if 1, capitals and small letters alternate */
} Capitals;

static const Capitals capitals[] = {{{0xC0, 0xD6}, 32},	  {{0xD8, 0xDE}, 32},
									{{0x100, 0x12E}, 1},  {{0x130, 0x130}, 'i' - 0x130},
									{{0x132, 0x136}, 1},  {{0x139, 0x147}, 1},
									{{0x14A, 0x176}, 1},  {{0x179, 0x17D}, 1},
									{{0x1A0, 0x1A0}, 1},  {{0x1AF, 0x1AF}, 1},
									{{0x218, 0x21A}, 1},  {{0x386, 0x386}, 38},
									{{0x388, 0x38A}, 37}, {{0x391, 0x3AB}, 32},
									{{0x400, 0x40F}, 80}, {{0x410, 0x42F}, 32},
									{{0x490, 0x4BE}, 1},  {{0x1E00, 0x1E94}, 1},
									{{0x1EA0, 0x1EFE}, 1}};

/* The zeros of Arabic, Persian, Devanagari, Bengali and Thai. */
static const pg_wchar zeros[] = {0x660, 0x6F0, 0x966, 0x9E6, 0xE50};

static const Range symbols[] = {
	{0x80, 0xA9},	  {0xAB, 0xB9},		{0xBB, 0xBF},	  {0xD7, 0xD7},
	{0xF7, 0xF7},	  {0x60C, 0x60C},	{0x964, 0x965},	  {0xE3F, 0xE3F},
	{0x2000, 0x2BFF}, {0x3000, 0x3004}, {0x3008, 0x3020}, {0x30FB, 0x30FB},
	{0xFE00, 0xFE0F}, {0xFEFF, 0xFEFF}, {0xFFE0, 0xFFFF}, {0x1F000, 0x1FAFF}};

static const Range unspaced[] = {{0xE01, 0xE5B},   {0x3005, 0x3007}, {0x3041, 0x9FFF},
								 {0xAC00, 0xD7A3}, {0xF900, 0xFAFF}, {0x20000, 0x3FFFF}};

static inline bool
is_within(pg_wchar code, Range range)
{
	return code >= range.first && code <= range.last;
}

static bool
is_within_any(pg_wchar code, const Range *ranges, int count)
{
	for (int i = 0; i < count && code >= ranges[i].first; i++)
		if (code <= ranges[i].last)
			return true;
	return false;
}

Characters
repl_characters_read(const char *text)
{
	const char *utf8 = pg_server_to_any(text, (int) strlen(text), PG_UTF8);
	Size bytes = strlen(utf8);
	pg_wchar *codes = palloc_extended((bytes + 1) * sizeof(pg_wchar), MCXT_ALLOC_HUGE);

	return (Characters){codes, pg_encoding_mb2wchar_with_len(PG_UTF8, utf8, codes, (int) bytes)};
}

char *
repl_characters_text(const pg_wchar *codes, int start, int end)
{
	char *utf8 =
		palloc_extended((Size) (end - start) * MAX_MULTIBYTE_CHAR_LEN + 1, MCXT_ALLOC_HUGE);
	int bytes = pg_encoding_wchar2mb_with_len(PG_UTF8, codes + start, utf8, end - start);

	return pg_any_to_server(utf8, bytes, PG_UTF8);
}

static pg_wchar
to_ascii(pg_wchar code)
{
	if (code < 0xA0)
		return code >= '\t' && code <= '\r' ? ' ' : code;
	if (code == 0xA0 || is_within(code, (Range){0x2000, 0x200B}) || code == 0x202F ||
		code == 0x3000 || code == 0xFEFF)
		return ' ';
	if (is_within(code, (Range){0x2010, 0x2013}) || code == 0x2212)
		return '-';
	if (code == 0x2018 || code == 0x2019)
		return '\'';
	if (is_within(code, (Range){0x201C, 0x201E}))
		return '"';
	if (is_within(code, (Range){0xFF01, 0xFF5E}))
		return code - FULL_WIDTH_OFFSET;
	for (size_t i = 0; i < lengthof(zeros); i++)
		if (is_within(code, (Range){zeros[i], zeros[i] + 9}))
			return '0' + code - zeros[i];
	return code;
}

static pg_wchar
to_lower(pg_wchar code)
{
	if (code < 0x80)
		return pg_ascii_tolower(code);
	for (size_t i = 0; i < lengthof(capitals) && code >= capitals[i].range.first; i++)
		if (code <= capitals[i].range.last &&
			(capitals[i].distance != 1 || (code - capitals[i].range.first) % 2 == 0))
			return code + capitals[i].distance;
	return code;
}

pg_wchar
repl_character_fold(pg_wchar code)
{
	return to_lower(to_ascii(code));
}

bool
repl_character_is_letter(pg_wchar code)
{
	code = to_ascii(code);
	if (code < 0x80)
		return is_within(code | 0x20, (Range){'a', 'z'});
	return !is_within_any(code, symbols, lengthof(symbols));
}

bool
repl_character_is_upper(pg_wchar code)
{
	return repl_character_fold(code) != to_ascii(code);
}

bool
repl_character_is_unspaced(pg_wchar code)
{
	return is_within_any(code, unspaced, lengthof(unspaced));
}

pg_wchar
repl_character_class(pg_wchar code)
{
	if (repl_character_is_letter(code))
		return repl_character_is_upper(code) ? 'A' : 'a';
	return repl_character_is_digit(to_ascii(code)) ? '9' : code;
}
