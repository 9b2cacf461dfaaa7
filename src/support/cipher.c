/*
 * cipher.c
 *	  The ChaCha20 stream cipher, four blocks at a time.
 *
 * The server offers extensions no cipher, and the core links no library that has one.  No other
 * process reads the result, so the four blocks are left interleaved, in the machine's byte order.
 */
#include "postgres.h"

#include "common/hashfn.h"

#include "support/cipher.h"

#define STATE_WORDS 16
#define LANES 4
#define DOUBLE_ROUNDS 10

typedef uint32 Lanes __attribute__((vector_size(LANES * sizeof(uint32))));

typedef struct Pad
{
	Lanes words[STATE_WORDS];
} Pad;

typedef struct Keys
{
	uint32 cipher[8];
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
	return hash_bytes_extended((const unsigned char *) data, length, get_keys()->hash);
}

static pg_attribute_always_inline void
mix(Lanes *sum, Lanes addend, Lanes *mixed, int rotation)
{
	*sum += addend;
	*mixed ^= *sum;
	*mixed = *mixed << rotation | *mixed >> (32 - rotation);
}

static pg_attribute_always_inline void
quarter_round(Lanes *x, int a, int b, int c, int d)
{
	mix(&x[a], x[b], &x[d], 16);
	mix(&x[c], x[d], &x[b], 12);
	mix(&x[a], x[b], &x[d], 8);
	mix(&x[c], x[d], &x[b], 7);
}

static Pad
make_pad(uint64 stream, uint64 number)
{
	uint64 block = number * LANES;
	uint32 state[STATE_WORDS] = {0x61707865,
								 0x3320646e,
								 0x79622d32,
								 0x6b206574,
								 [12] = (uint32) block,
								 (uint32) (block >> 32),
								 (uint32) stream,
								 (uint32) (stream >> 32)};
	Pad first;

	memcpy(&state[4], get_keys()->cipher, sizeof(get_keys()->cipher));
	for (int i = 0; i < STATE_WORDS; i++)
		first.words[i] = (Lanes){0} + state[i];
	first.words[12] += (Lanes){0, 1, 2, 3};

	Pad pad = first;

	for (int round = 0; round < DOUBLE_ROUNDS; round++)
	{
		quarter_round(pad.words, 0, 4, 8, 12);
		quarter_round(pad.words, 1, 5, 9, 13);
		quarter_round(pad.words, 2, 6, 10, 14);
		quarter_round(pad.words, 3, 7, 11, 15);
		quarter_round(pad.words, 0, 5, 10, 15);
		quarter_round(pad.words, 1, 6, 11, 12);
		quarter_round(pad.words, 2, 7, 8, 13);
		quarter_round(pad.words, 3, 4, 9, 14);
	}
	for (int i = 0; i < STATE_WORDS; i++)
		pad.words[i] += first.words[i];
	return pad;
}

static inline void
add_pad(char *data, const char *pad, size_t length)
{
	size_t i = 0;

	for (; i + sizeof(Lanes) <= length; i += sizeof(Lanes))
	{
		Lanes text;
		Lanes noise;

		memcpy(&text, data + i, sizeof(text));
		memcpy(&noise, pad + i, sizeof(noise));
		text ^= noise;
		memcpy(data + i, &text, sizeof(text));
	}
	for (; i < length; i++)
		data[i] = (char) (data[i] ^ pad[i]);
}

void
repl_cipher_apply(uint64 stream, uint64 offset, char *data, size_t length)
{
	while (length > 0)
	{
		Pad pad = make_pad(stream, offset / sizeof(Pad));
		size_t skipped = offset % sizeof(Pad);
		size_t count = Min(length, sizeof(Pad) - skipped);

		add_pad(data, (const char *) &pad + skipped, count);
		data += count;
		offset += count;
		length -= count;
	}
}
