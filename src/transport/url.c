/*
 * url.c
 *	  Takes addresses apart with libcurl's parser, so that it and we agree on the host.
 */
#include "postgres.h"

#include <ctype.h>
#include <curl/curl.h>

#include "mb/pg_wchar.h"
#include "utils/builtins.h"

#include "transport/url.h"
#include "support/support.h"

#define UNRESERVED "-._~"
#define DELIMITERS "%:/?#[]@!$&'()*+,;="

static char *
encode_all_but(const char *text, const char *kept)
{
	StringInfoData encoded;

	initStringInfo(&encoded);
	for (const char *at = pg_server_to_any(text, (int) strlen(text), PG_UTF8); *at != '\0'; at++)
		if (!IS_HIGHBIT_SET(*at) && (isalnum((unsigned char) *at) || strchr(kept, *at) != NULL))
			appendStringInfoChar(&encoded, *at);
		else
			appendStringInfo(&encoded, "%%%02X", (unsigned char) *at);
	return encoded.data;
}

char *
repl_url_encode(const char *text)
{
	return encode_all_but(text, UNRESERVED);
}

char *
repl_url_encode_key(const char *predicate)
{
	return encode_all_but(predicate, UNRESERVED "',=");
}

char *
repl_url_encode_path(const char *path)
{
	return encode_all_but(path, UNRESERVED "/");
}

char *
repl_url_tidy(const char *link)
{
	return encode_all_but(link, UNRESERVED DELIMITERS);
}

bool
repl_url_has_scheme(const char *link)
{
	return link[strcspn(link, ":/?(")] == ':';
}

char *
repl_url_decode(const char *text)
{
	char *bytes = palloc(strlen(text) + 1);
	int length = 0;

	for (const char *at = text; *at != '\0'; at++)
		if (at[0] == '%' && isxdigit((unsigned char) at[1]) && isxdigit((unsigned char) at[2]))
		{
			length += (int) hex_decode(at + 1, 2, bytes + length);
			at += 2;
		}
		else
			bytes[length++] = *at;
	bytes[length] = '\0';
	return pg_any_to_server(bytes, length, PG_UTF8);
}

/* Empty if there is no such part. */
static char *
part_of(CURLU *parsed, CURLUPart part)
{
	char *theirs = NULL;

	if (curl_url_get(parsed, part, &theirs, CURLU_DEFAULT_PORT) != CURLUE_OK)
		return pstrdup("");
	char *ours = pstrdup(theirs);

	curl_free(theirs);
	return ours;
}

static List *
split_query(char *query)
{
	List *parameters = NIL;
	char *rest;

	for (char *one = strtok_r(query, "&", &rest); one != NULL; one = strtok_r(NULL, "&", &rest))
		parameters = lappend(parameters, one);
	return parameters;
}

static bool
take_apart(CURLU *parsed, Url *url)
{
	char *scheme = part_of(parsed, CURLUPART_SCHEME);

	url->origin = psprintf("%s://%s:%s", scheme, part_of(parsed, CURLUPART_HOST),
						   part_of(parsed, CURLUPART_PORT));
	url->path = part_of(parsed, CURLUPART_PATH);
	url->query = split_query(part_of(parsed, CURLUPART_QUERY));
	return (strcmp(scheme, "http") == 0 || strcmp(scheme, "https") == 0) && url->path[0] == '/' &&
		   *part_of(parsed, CURLUPART_USER) == '\0' && *part_of(parsed, CURLUPART_PASSWORD) == '\0';
}

static bool
parse(const char *base, const char *link, Url *url)
{
	char *clean = repl_url_tidy(link);
	CURLU *parsed = curl_url();
	bool valid = parsed != NULL &&
				 (base == NULL || curl_url_set(parsed, CURLUPART_URL, base, 0) == CURLUE_OK) &&
				 curl_url_set(parsed, CURLUPART_URL, clean, 0) == CURLUE_OK &&
				 take_apart(parsed, url);

	curl_url_cleanup(parsed);
	return valid;
}

bool
repl_url_parse(const char *text, Url *url)
{
	return parse(NULL, text, url);
}

bool
repl_url_resolve(const Url *base, const char *link, Url *url)
{
	return parse(psprintf("%s%s", base->origin, base->path), link, url);
}

static bool
has_parameter(const List *query, const char *parameter)
{
	size_t length = strcspn(parameter, "=");

	foreach_item (char, other, query)
		if (strcspn(other, "=") == length && strncmp(other, parameter, length) == 0)
			return true;
	return false;
}

Url
repl_url_at(const Url *root, const Url *place)
{
	Url url = {root->origin, place->path, list_copy(place->query)};

	foreach_item (char, parameter, root->query)
		if (!has_parameter(place->query, parameter))
			url.query = lappend(url.query, parameter);
	return url;
}

Url
repl_url_below(const Url *root, const char *path)
{
	char *clean = encode_all_but(path, UNRESERVED "%:/?@!$&'()*+,;=");
	char *query = strchr(clean, '?');
	Url place = {.path = clean};

	if (query != NULL)
	{
		*query = '\0';
		place.query = split_query(query + 1);
	}
	if (clean[0] != '/')
	{
		bool needs_slash = clean[0] != '\0' && root->path[strlen(root->path) - 1] != '/';

		place.path = psprintf("%s%s%s", root->path, needs_slash ? "/" : "", clean);
	}
	return repl_url_at(root, &place);
}

void
repl_url_add(Url *url, const char *name, const char *value)
{
	url->query =
		lappend(url->query, psprintf("%s=%s", name, encode_all_but(value, UNRESERVED ",/")));
}

static char *
join(const char *origin, const char *path, const List *query)
{
	return psprintf("%s%s%s%s", origin, path, query == NIL ? "" : "?",
					repl_text_join(query, "&", false));
}

char *
repl_url_text(const Url *url)
{
	return join(url->origin, url->path, url->query);
}

char *
repl_url_without(const Url *url, const Url *root)
{
	List *query = NIL;

	foreach_item (char, parameter, url->query)
		if (!has_parameter(root->query, parameter))
			query = lappend(query, parameter);
	return join("", url->path, query);
}
