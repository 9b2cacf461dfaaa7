/*
 * dialect.h
 *	  What differs between object stores: addresses, listings and signatures.
 */
#ifndef REPL_FILES_DIALECT_H
#define REPL_FILES_DIALECT_H

#include "common/sha2.h"

#include "target/files/options.h"
#include "transport/transfer.h"

typedef struct Dialect
{
	/* The bucket's URL at the provider itself, for a server without an endpoint. */
	char *(*address)(const FilesOptions *options);
	/* The query that lists names, sorted and encoded.  "marker" is NULL for the first page. */
	List *(*listing_query)(const char *prefix, const char *marker);
	/* Adds what proves who we are.  "checksum" is the upload's Content-MD5, or NULL. */
	void (*authorize)(const FilesOptions *options, Request *request, const char *checksum);

	/* The elements of a listing. */
	const char *listing_tag;
	const char *name_tag;
	const char *marker_tag;
} Dialect;

/* Google Cloud Storage speaks the first too. */
extern const Dialect repl_s3_dialect;
extern const Dialect repl_azure_dialect;

/* digests.c */

typedef struct Sha256
{
	uint8 bytes[PG_SHA256_DIGEST_LENGTH];
} Sha256;

extern Sha256 repl_sha256(const char *text);
extern Sha256 repl_hmac_sha256(const void *key, size_t key_length, const char *text);
/* In Base64; NULL where the system forbids MD5. */
extern char *repl_upload_md5(const Upload *upload);
/* The present time in UTC, in a format of strftime(). */
extern char *repl_time_of_signing(const char *format);

/* replies.c */

/* Advances "cursor" past the next such element, and returns its text; NULL if there is none. */
extern char *repl_reply_element(const char **cursor, const char *tag);
/* Raises the error that the reply stands for.  "action" is as in "could not ...". */
extern _Noreturn void repl_bucket_refusal(const FilesOptions *options, const Reply *reply,
										  const char *action, const char *path);

#endif /* REPL_FILES_DIALECT_H */
