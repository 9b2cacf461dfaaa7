/*
 * words.c
 *	  Checks, encodes and tames text for HTTP.
 */
#include "postgres.h"

#include "common/base64.h"
#include "mb/pg_wchar.h"

#include "transport/url.h"
#include "transport/words.h"

#define MAX_EXCERPT 400

bool
repl_option_is_url(const WrapperOption *option, const char *value)
{
	Url url;

	return repl_url_parse(value, &url);
}

bool
repl_option_is_token(const WrapperOption *option, const char *value)
{
	return repl_http_is_token(value);
}

bool
repl_http_is_token(const char *text)
{
	for (const unsigned char *at = (const unsigned char *) text; *at != '\0'; at++)
		if (*at <= ' ' || *at > '~')
			return false;
	return text[0] != '\0';
}

char *
repl_http_base64(const void *bytes, int length)
{
	int room = pg_b64_enc_len(length);
	char *encoded = palloc(room + 1);

	encoded[pg_b64_encode(bytes, length, encoded, room)] = '\0';
	return encoded;
}

char *
repl_http_excerpt(const char *text)
{
	char *excerpt = pnstrdup(text, MAX_EXCERPT);

	for (char *at = excerpt; *at != '\0'; at++)
		if ((unsigned char) *at < ' ' || IS_HIGHBIT_SET(*at))
			*at = ' ';
	return excerpt;
}

void
repl_http_malformed(const char *problem, ...)
{
	char detail[256];
	va_list arguments;

	va_start(arguments, problem);
	vsnprintf(detail, sizeof(detail), problem, arguments);
	va_end(arguments);
	detail[pg_mbcliplen(detail, (int) strlen(detail),
						sizeof(detail) - 1 - MAX_MULTIBYTE_CHAR_LEN)] = '\0';
	ereport(
		ERROR, errcode(ERRCODE_FDW_INVALID_STRING_FORMAT),
		errmsg("could not understand the server's reply"), errdetail("%s", detail),
		errhint(
			"Check the server's address, and its protocol and the table's path if it has those."));
}
