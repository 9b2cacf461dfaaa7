/*
 * seal.c
 *	  Enciphers the position of a table whose watermark column may be hidden.
 *
 * The position holds values of that column, and must outlive the process, so the key is the masking
 * secret.  A keyed hash of the text both checks it and seeds its pad: equal positions stay equal.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "transform/masking/keyed.h"
#include "transform/pipeline.h"

static const Secret *
sealing_secret(const Transform *transform)
{
	return transform->feed.watermark != NULL && transform->feed.hides_values
			   ? &((const Pipeline *) transform)->secret
			   : NULL;
}

static KeyedHash
seal_of(const Secret *secret, const char *text, size_t length)
{
	return repl_keyed_hash(secret, "seal", text, length);
}

/* Enciphers or deciphers, in place, what follows the seal. */
static void
apply_pad(const Secret *secret, char *sealed, size_t length)
{
	KeyedHash pad;

	memcpy(&pad, sealed, sizeof(pad));
	for (size_t i = sizeof(pad); i < length; i++)
	{
		if (i % sizeof(pad) == 0)
			pad = repl_keyed_hash(secret, "pad", &pad, sizeof(pad));
		sealed[i] = (char) (sealed[i] ^ pad.bytes[i % sizeof(pad)]);
	}
}

const char *
repl_transform_seal(const Transform *transform, const char *position)
{
	const Secret *secret = sealing_secret(transform);

	if (secret == NULL || position == NULL)
		return position;

	KeyedHash seal = seal_of(secret, position, strlen(position));
	size_t length = sizeof(seal) + strlen(position);
	char *sealed = palloc(length + 1);
	char *stored = palloc0(2 * length + 1);

	memcpy(sealed, &seal, sizeof(seal));
	strlcpy(sealed + sizeof(seal), position, strlen(position) + 1);
	apply_pad(secret, sealed, length);
	hex_encode(sealed, length, stored);
	return stored;
}

const char *
repl_transform_unseal(const Transform *transform, const char *stored)
{
	const Secret *secret = sealing_secret(transform);

	if (secret == NULL || stored == NULL)
		return stored;

	size_t length = strlen(stored) / 2;

	if (length < sizeof(KeyedHash) || strspn(stored, "0123456789abcdef") != 2 * length)
		return NULL;

	char *sealed = palloc0(length + 1);
	const char *position = sealed + sizeof(KeyedHash);

	hex_decode(stored, 2 * length, sealed);
	apply_pad(secret, sealed, length);

	KeyedHash seal = seal_of(secret, position, length - sizeof(seal));

	return memcmp(seal.bytes, sealed, sizeof(seal)) == 0 ? position : NULL;
}
