/*
 * addresses.c
 *	  The rules for URLs, e-mail addresses and IBANs.
 */
#include "postgres.h"

#include "transform/quality/entity.h"

#define LONGEST_LOCAL_PART 64
#define LONGEST_DOMAIN 253
#define LONGEST_IBAN 34
#define URL_STARTS " http:// https:// ftp:// ftps:// sftp:// www. "
#define CASE_DISTANCE ('a' - 'A')

/* Each country, and the length of its IBANs. */
static const char iban_lengths[] =
	"ad24 ae23 al28 at20 az28 ba20 be16 bg22 bh22 bi27 br29 by28 ch21 cr22 cy28 cz24 de22 dj27 "
	"dk18 do28 ee20 eg29 es24 fi18 fk18 fo18 fr27 gb22 ge22 gi23 gl18 gr27 gt28 hn28 hr21 hu28 "
	"ie22 il23 iq23 is26 it27 jo30 kw30 kz20 lb28 lc32 li21 lt20 lu20 lv21 ly25 mc27 md24 me22 "
	"mk19 mn20 mr27 mt31 mu30 ni28 nl18 no15 om23 pk24 pl28 ps29 pt25 qa29 ro24 rs22 ru33 sa24 "
	"sc31 sd18 se24 si19 sk24 sm27 so23 st25 sv28 tl23 tn24 tr26 ua29 va22 vg24 xk20 ye30 ";

/* Brackets count as far as the URL itself opens them. */
static int
skip_path(const Reading *reading, int at)
{
	int depth = 0;
	int end = at;

	for (; reading->text[at] > ' ' && !one_of_at(reading, at, "<>\"|"); at++)
	{
		pg_wchar code = reading->written[at];
		bool starts_prose = repl_character_is_unspaced(code) && word_at(reading, at - 1);

		depth += one_of_at(reading, at, "([") - one_of_at(reading, at, ")]");
		if (one_of_at(reading, at, ",;") && repl_skip_word(reading, at + 1, URL_STARTS) >= 0)
			break;
		if (depth < 0 || starts_prose || (code >= 0x80 && !repl_character_is_letter(code)))
			break;
		if (!one_of_at(reading, at, ".,;:!?'*(["))
			end = at + 1;
	}
	return end;
}

bool
repl_entity_url(const Reading *reading, int start, Entity *found)
{
	int host = repl_skip_word(reading, start, URL_STARTS);

	if (host < 0 || !(word_at(reading, host) || reading->text[host] == '['))
		return false;
	found->end = skip_path(reading, host);

	int path = host;

	while (path < found->end && !one_of_at(reading, path, "/?#@"))
		path++;
	/* What looked like the host is a login, whose case matters. */
	if (reading->text[path] == '@')
		path = host;
	found->normalized = psprintf("%s%s", repl_characters_text(reading->text, start, path),
								 repl_characters_text(reading->written, path, found->end));
	return true;
}

/* Up to the last label that could be a top-level one, or -1. */
static int
skip_domain(const Reading *reading, int start)
{
	int end = -1;
	int at = start;

	while (word_at(reading, at) && at - start < LONGEST_DOMAIN)
	{
		int label = at;

		while ((word_at(reading, at) ||
				(reading->text[at] == '-' && word_at(reading, repl_skip_any(reading, at, "-")))) &&
			   at - start < LONGEST_DOMAIN)
			at++;
		if (label > start && at - label >= 2 && letter_at(reading, label))
			end = at;
		if (reading->text[at++] != '.')
			break;
	}
	return end;
}

bool
repl_entity_email(const Reading *reading, int start, Entity *found)
{
	int at = start;

	if (!word_at(reading, start))
		return false;
	while (at - start < LONGEST_LOCAL_PART &&
		   (word_at(reading, at) || one_of_at(reading, at, "_%+-'") ||
			(reading->text[at] == '.' && reading->text[at + 1] != '.')))
		at++;
	found->end = reading->text[at] == '@' ? skip_domain(reading, at + 1) : -1;
	if (found->end < 0)
		return false;
	found->normalized = repl_characters_text(reading->text, start, found->end);
	return true;
}

/* 0 if no country's IBAN starts like this. */
static int
iban_length(const Reading *reading, int start)
{
	if (!letter_at(reading, start) || !letter_at(reading, start + 1) ||
		!digit_at(reading, start + 2 + (reading->text[start + 2] == ' ')))
		return 0;
	for (const char *entry = iban_lengths; *entry != '\0'; entry += strlen("ad24 "))
		if (reading->text[start] == (pg_wchar) entry[0] &&
			reading->text[start + 1] == (pg_wchar) entry[1])
			return (entry[2] - '0') * 10 + entry[3] - '0';
	return 0;
}

/* ISO 7064, MOD 97-10, with the first four characters moved to the end. */
static bool
has_right_check_digits(const char *iban, int length)
{
	int rest = 0;

	for (int i = 0; i < length; i++)
	{
		char symbol = iban[(i + 4) % length];

		rest = (symbol <= '9' ? rest * 10 + symbol - '0' : rest * 100 + symbol - 'A' + 10) % 97;
	}
	return rest == 1;
}

bool
repl_entity_iban(const Reading *reading, int start, Entity *found)
{
	int length = iban_length(reading, start);
	char iban[LONGEST_IBAN + 1] = {0};
	int at = start;

	for (int i = 0; i < length; i++, at++)
	{
		at = repl_skip_any(reading, at, " -.");
		if (!word_at(reading, at) || reading->text[at] >= 0x80)
			return false;
		iban[i] = (char) (reading->text[at] - (digit_at(reading, at) ? 0 : CASE_DISTANCE));
	}
	if (length == 0 || word_at(reading, at) || !has_right_check_digits(iban, length))
		return false;
	*found = (Entity){.end = at, .normalized = pstrdup(iban)};
	return true;
}
