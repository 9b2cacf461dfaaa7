/*
 * azure.c
 *	  The dialect of Azure Blob Storage, with a shared key or a shared access signature.
 */
#include "postgres.h"

#include "common/base64.h"

#include "support/support.h"
#include "target/encode/text.h"
#include "target/files/stores/dialect.h"
#include "transport/words.h"

/* From the version of 2019-12-12 on, one request can carry 5000 MiB. */
#define VERSION_HEADER "x-ms-version:2021-08-06"

static char *
azure_address(const FilesOptions *options)
{
	return psprintf("https://%s.blob.core.windows.net/%s", options->account_name,
					options->place.bucket);
}

static List *
azure_listing_query(const char *prefix, const char *marker)
{
	List *query = list_make4("comp=list", "maxresults=1000",
							 psprintf("prefix=%s", repl_url_encode(prefix)), "restype=container");

	if (marker == NULL)
		return query;
	return list_insert_nth(query, 1, psprintf("marker=%s", repl_url_encode(marker)));
}

/* The empty lines stand for headers that we never send. */
static const char *
text_to_sign(const FilesOptions *options, const Request *request, const char *checksum)
{
	int64 size = request->upload != NULL ? request->upload->size : 0;
	char *text = psprintf(
		"%s\n\n\n%s\n%s\n\n\n\n\n\n\n\n%s\n/%s%s", request->method,
		size > 0 ? psprintf(INT64_FORMAT, size) : "", checksum != NULL ? checksum : "",
		repl_text_join(request->headers, "\n", false), options->account_name, request->url.path);

	foreach_item (char, parameter, request->url.query)
	{
		int name_length = (int) strcspn(parameter, "=");

		text = psprintf("%s\n%.*s:%s", text, name_length, parameter,
						repl_url_decode(parameter + name_length + 1));
	}
	return repl_utf8(text, (int) strlen(text)).data;
}

static char *
shared_key_header(const FilesOptions *options, const char *text)
{
	int encoded_length = (int) strlen(options->account_key);
	void *key = palloc(encoded_length);
	int key_length = pg_b64_decode(options->account_key, encoded_length, key, encoded_length);
	Sha256 signature = repl_hmac_sha256(key, Max(key_length, 0), text);

	return psprintf("Authorization: SharedKey %s:%s", options->account_name,
					repl_http_base64(signature.bytes, sizeof(signature.bytes)));
}

static void
azure_authorize(const FilesOptions *options, Request *request, const char *checksum)
{
	const char *token = options->sas_token;
	char *date = psprintf("x-ms-date:%s", repl_time_of_signing("%a, %d %b %Y %H:%M:%S GMT"));

	/* In the order of their names. */
	request->headers = list_make2(date, VERSION_HEADER);
	if (request->upload != NULL)
		request->headers = lcons("x-ms-blob-type:BlockBlob", request->headers);

	if (token != NULL)
		request->url.query = lappend(request->url.query, repl_url_tidy(token + (*token == '?')));
	else
		request->headers = lappend(
			request->headers, shared_key_header(options, text_to_sign(options, request, checksum)));
	if (checksum != NULL)
		request->headers = lappend(request->headers, psprintf("Content-MD5: %s", checksum));
}

const Dialect repl_azure_dialect = {
	.address = azure_address,
	.listing_query = azure_listing_query,
	.authorize = azure_authorize,
	.listing_tag = "EnumerationResults",
	.name_tag = "Name",
	.marker_tag = "NextMarker",
};
