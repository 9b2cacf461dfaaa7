/*
 * replies.c
 *	  Reads what object stores answer: a few plain elements of XML, and refusals.
 */
#include "postgres.h"

#include "target/files/stores/dialect.h"
#include "transport/words.h"

typedef struct Verdict
{
	int sqlerrcode;
	const char *remedy;
} Verdict;

/* The character that is written at "cursor", which advances. */
static char
next_character(const char **cursor)
{
	static const char *const entities[] = {"&amp;",	 "&lt;",  "&gt;", "&quot;",
										   "&apos;", "&#34;", "&#39;"};
	static const char meanings[] = "&<>\"'\"'";

	for (size_t i = 0; **cursor == '&' && i < lengthof(entities); i++)
		if (strncmp(*cursor, entities[i], strlen(entities[i])) == 0)
		{
			*cursor += strlen(entities[i]);
			return meanings[i];
		}
	return *(*cursor)++;
}

char *
repl_reply_element(const char **cursor, const char *tag)
{
	char *opening = psprintf("<%s>", tag);
	const char *at = strstr(*cursor, opening);

	if (at == NULL)
		return NULL;
	at += strlen(opening);
	char *text = palloc0(strcspn(at, "<") + 1);

	for (char *end = text; *at != '<' && *at != '\0'; end++)
		*end = next_character(&at);
	*cursor = at;
	return text;
}

static bool
repeats_secret(const FilesOptions *options, const char *text)
{
	const char *signature = options->sas_token ? strstr(options->sas_token, "sig=") : NULL;
	const char *secrets[] = {options->access_key_id, options->secret_access_key,
							 options->session_token, options->account_key,
							 signature ? pnstrdup(signature, strcspn(signature, "&")) : NULL};

	for (size_t i = 0; i < lengthof(secrets); i++)
		if (secrets[i] != NULL && strstr(text, secrets[i]) != NULL)
			return true;
	return false;
}

/* Empty if the reply has no such element that may be shown. */
static const char *
quotation(const FilesOptions *options, const Reply *reply, const char *tag)
{
	const char *cursor = reply->body;
	char *text = repl_reply_element(&cursor, tag);

	if (text == NULL || repeats_secret(options, text))
		return "";
	text[strcspn(text, "\n")] = '\0';
	return repl_http_excerpt(text);
}

/* Stores blame the client for these, but the next try may work. */
static bool
is_mishap(const char *code)
{
	static const char *const mishaps[] = {"BadDigest",		  "IncompleteBody", "Md5Mismatch",
										  "OperationAborted", "RequestTimeout", "SlowDown"};

	for (size_t i = 0; i < lengthof(mishaps); i++)
		if (strcmp(code, mishaps[i]) == 0)
			return true;
	return false;
}

static Verdict
judge(int status, const char *code)
{
	if (status == 507 || strstr(code, "Quota") != NULL)
		return (Verdict){ERRCODE_DISK_FULL, "Make room in the store, or raise its quota."};
	if (strcmp(code, "RequestTimeTooSkewed") == 0)
		return (Verdict){ERRCODE_CONNECTION_FAILURE, "Check this machine's clock."};
	if ((repl_http_status_may_pass(status) && status != 501) || is_mishap(code))
		return (Verdict){ERRCODE_CONNECTION_FAILURE, "Check the store's health and rate limits."};
	if (status == 401 || status == 403 || strstr(code, "Token") != NULL)
		return (Verdict){ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION,
						 "Check the credentials in the user mapping.  They must allow listing, "
						 "writing and deleting below the server's url."};
	if (status == 404)
		return (Verdict){ERRCODE_UNDEFINED_OBJECT,
						 "Create the bucket or container, or correct the server's url."};
	return (Verdict){ERRCODE_FDW_ERROR, "Check the server's url, endpoint and region."};
}

void
repl_bucket_refusal(const FilesOptions *options, const Reply *reply, const char *action,
					const char *path)
{
	const char *code = quotation(options, reply, "Code");
	Verdict verdict = judge(reply->status, code);

	ereport(
		ERROR, errcode(verdict.sqlerrcode),
		errmsg("could not %s \"%s\"", action, repl_files_url(options, path)),
		code[0] == '\0'
			? errdetail("Server \"%s\" answered with status %d, and not as an object store does.",
						options->server, reply->status)
			: errdetail("Server \"%s\" answered with status %d, %s: %s", options->server,
						reply->status, code, quotation(options, reply, "Message")),
		errhint("%s", verdict.remedy));
}
