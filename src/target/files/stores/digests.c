/*
 * digests.c
 *	  What signatures and checksums are made of.
 */
#include "postgres.h"

#include <time.h>
#include <unistd.h>

#include "common/cryptohash.h"
#include "common/hmac.h"
#include "common/md5.h"
#include "miscadmin.h"
#include "pgtime.h"

#include "transport/draft.h"
#include "target/files/stores/dialect.h"
#include "transport/words.h"

#define READ_SIZE (64 * 1024)
#define MAX_TIME_LENGTH 64

Sha256
repl_sha256(const char *text)
{
	pg_cryptohash_ctx *hash = pg_cryptohash_create(PG_SHA256);
	Sha256 digest;

	if (pg_cryptohash_init(hash) < 0 ||
		pg_cryptohash_update(hash, (const uint8 *) text, strlen(text)) < 0 ||
		pg_cryptohash_final(hash, digest.bytes, sizeof(digest.bytes)) < 0)
		elog(ERROR, "could not compute SHA-256: %s", pg_cryptohash_error(hash));
	pg_cryptohash_free(hash);
	return digest;
}

Sha256
repl_hmac_sha256(const void *key, size_t key_length, const char *text)
{
	pg_hmac_ctx *hmac = pg_hmac_create(PG_SHA256);
	Sha256 digest;

	if (pg_hmac_init(hmac, key, key_length) < 0 ||
		pg_hmac_update(hmac, (const uint8 *) text, strlen(text)) < 0 ||
		pg_hmac_final(hmac, digest.bytes, sizeof(digest.bytes)) < 0)
		elog(ERROR, "could not compute HMAC: %s", pg_hmac_error(hmac));
	pg_hmac_free(hmac);
	return digest;
}

char *
repl_upload_md5(const Upload *upload)
{
	pg_cryptohash_ctx *hash = pg_cryptohash_create(PG_MD5);
	uint8 *bytes = palloc(READ_SIZE);
	uint8 digest[MD5_DIGEST_LENGTH];
	bool works = pg_cryptohash_init(hash) == 0;

	for (int64 done = 0; works && done < upload->size;)
	{
		CHECK_FOR_INTERRUPTS();
		ssize_t count = pread(upload->file, bytes, READ_SIZE, done);

		if (count <= 0)
			repl_file_failure("read", NULL);
		works = pg_cryptohash_update(hash, bytes, count) == 0;
		done += count;
	}
	works = works && pg_cryptohash_final(hash, digest, sizeof(digest)) == 0;
	pg_cryptohash_free(hash);
	pfree(bytes);
	return works ? repl_http_base64(digest, sizeof(digest)) : NULL;
}

char *
repl_time_of_signing(const char *format)
{
	pg_time_t now = time(NULL);
	char *text = palloc(MAX_TIME_LENGTH);

	pg_strftime(text, MAX_TIME_LENGTH, format, pg_gmtime(&now));
	return text;
}
