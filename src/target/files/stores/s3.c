/*
 * s3.c
 *	  The dialect of Amazon S3, with Signature Version 4.
 *
 * libcurl can sign too, but its releases disagree on how to encode the path and the query, and the
 * older ones cannot sign an upload from a file.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "support/support.h"
#include "target/files/stores/dialect.h"

#define ALGORITHM "AWS4-HMAC-SHA256"
#define DATE_LENGTH 8

/* The signature covers Content-MD5 in its place, which buckets with Object Lock demand anyway. */
#define PAYLOAD_HASH "UNSIGNED-PAYLOAD"

static const char *
region_of(const FilesOptions *options)
{
	if (options->region != NULL)
		return options->region;
	return options->place.scheme == SCHEME_GS ? "auto" : "us-east-1";
}

static char *
s3_address(const FilesOptions *options)
{
	const char *bucket = options->place.bucket;

	if (options->place.scheme == SCHEME_GS)
		return psprintf("https://storage.googleapis.com/%s", bucket);
	/* Others are no host names, or none that Amazon's certificates cover. */
	if (bucket[strspn(bucket, "abcdefghijklmnopqrstuvwxyz0123456789-")] != '\0')
		return psprintf("https://s3.%s.amazonaws.com/%s", region_of(options), bucket);
	return psprintf("https://%s.s3.%s.amazonaws.com", bucket, region_of(options));
}

static List *
s3_listing_query(const char *prefix, const char *marker)
{
	List *query = list_make2("list-type=2", psprintf("prefix=%s", repl_url_encode(prefix)));

	if (marker == NULL)
		return query;
	return lcons(psprintf("continuation-token=%s", repl_url_encode(marker)), query);
}

/* The port is left out if it is the scheme's own. */
static char *
host_of(const Url *url)
{
	const char *host = strstr(url->origin, "//") + 2;
	const char *port = strrchr(host, ':');
	bool is_secure = strncmp(url->origin, "https", strlen("https")) == 0;

	return pnstrdup(host, strcmp(port, is_secure ? ":443" : ":80") == 0 ? (Size) (port - host)
																		: strlen(host));
}

/* In the order of their names. */
static List *
headers_to_sign(const FilesOptions *options, const Url *url, const char *checksum, const char *time)
{
	List *headers =
		list_make3(psprintf("host:%s", host_of(url)), "x-amz-content-sha256:" PAYLOAD_HASH,
				   psprintf("x-amz-date:%s", time));

	if (checksum != NULL)
		headers = lcons(psprintf("content-md5:%s", checksum), headers);
	if (options->session_token != NULL)
		headers = lappend(headers, psprintf("x-amz-security-token:%s", options->session_token));
	return headers;
}

static char *
names_of(const List *headers)
{
	List *names = NIL;

	foreach_item (char, header, headers)
		names = lappend(names, pnstrdup(header, strcspn(header, ":")));
	return repl_text_join(names, ";", false);
}

static char *
hexadecimal(Sha256 digest)
{
	char *text = palloc0(2 * sizeof(digest.bytes) + 1);

	hex_encode((const char *) digest.bytes, sizeof(digest.bytes), text);
	return text;
}

/* Each step signs the next with the result of the last. */
static char *
signature_of(const char *secret, const List *scope, const char *text)
{
	char *first_key = psprintf("AWS4%s", secret);
	Sha256 key = repl_hmac_sha256(first_key, strlen(first_key), linitial(scope));

	for (int i = 1; i < list_length(scope); i++)
		key = repl_hmac_sha256(key.bytes, sizeof(key.bytes), list_nth(scope, i));
	return hexadecimal(repl_hmac_sha256(key.bytes, sizeof(key.bytes), text));
}

static void
s3_authorize(const FilesOptions *options, Request *request, const char *checksum)
{
	char *time = repl_time_of_signing("%Y%m%dT%H%M%SZ");
	List *headers = headers_to_sign(options, &request->url, checksum, time);
	List *scope =
		list_make4(pnstrdup(time, DATE_LENGTH), pstrdup(region_of(options)), "s3", "aws4_request");
	char *scope_text = repl_text_join(scope, "/", false);
	char *canonical = psprintf("%s\n%s\n%s\n%s\n\n%s\n" PAYLOAD_HASH, request->method,
							   request->url.path, repl_text_join(request->url.query, "&", false),
							   repl_text_join(headers, "\n", false), names_of(headers));
	char *summary =
		psprintf(ALGORITHM "\n%s\n%s\n%s", time, scope_text, hexadecimal(repl_sha256(canonical)));
	char *authorization =
		psprintf("Authorization: " ALGORITHM " Credential=%s/%s, SignedHeaders=%s, Signature=%s",
				 options->access_key_id, scope_text, names_of(headers),
				 signature_of(options->secret_access_key, scope, summary));

	request->headers = lappend(headers, authorization);
}

const Dialect repl_s3_dialect = {
	.address = s3_address,
	.listing_query = s3_listing_query,
	.authorize = s3_authorize,
	.listing_tag = "ListBucketResult",
	.name_tag = "Key",
	.marker_tag = "NextContinuationToken",
};
