/*
 * cipher.c
 *	  Holds this process's keys, and numbers its streams.
 */
#include "postgres.h"

#include "common/hashfn.h"

#include "support/chacha20.h"
#include "support/cipher.h"

typedef struct Keys
{
	ChachaKey cipher;
	uint64 hash;
} Keys;

static const Keys *
get_keys(void)
{
	static Keys keys;
	static bool is_made;

	if (!is_made && !pg_strong_random(&keys, sizeof(keys)))
		ereport(ERROR, errcode(ERRCODE_SYSTEM_ERROR), errmsg("could not generate a random key"));
	is_made = true;
	return &keys;
}

uint64
repl_cipher_new_stream(void)
{
	static uint64 streams;

	return ++streams;
}

uint64
repl_cipher_stream_for(const char *data, int length)
{
	return hash_bytes_extended((const unsigned char *) data, length, get_keys()->hash) | 1;
}

void
repl_cipher_apply(uint64 stream, uint64 offset, char *data, size_t length)
{
	if (stream != CIPHER_NONE)
		repl_chacha20(&get_keys()->cipher, stream, offset, data, length);
}
