/*
 * chacha20.c
 *	  The ChaCha20 stream cipher of RFC 8439, four blocks at a time.
 *
 * The server offers extensions no cipher, and the core links no library that has one.
 */
#include "postgres.h"

#include "port/pg_bswap.h"

#include "support/chacha20.h"

#define STATE_WORDS 16
#define LANES 4
#define DOUBLE_ROUNDS 10

typedef uint32 Lanes __attribute__((vector_size(LANES * sizeof(uint32))));

typedef struct Pad
{
	uint32 blocks[LANES][STATE_WORDS];
} Pad;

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

static pg_attribute_always_inline void
double_round(Lanes *x)
{
	quarter_round(x, 0, 4, 8, 12);
	quarter_round(x, 1, 5, 9, 13);
	quarter_round(x, 2, 6, 10, 14);
	quarter_round(x, 3, 7, 11, 15);
	quarter_round(x, 0, 5, 10, 15);
	quarter_round(x, 1, 6, 11, 12);
	quarter_round(x, 2, 7, 8, 13);
	quarter_round(x, 3, 4, 9, 14);
}

static inline uint32
little_endian(uint32 word)
{
	return pg_bswap32(pg_hton32(word));
}

static Pad
make_pad(const ChachaKey *key, uint64 stream, uint64 number)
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
	Lanes first[STATE_WORDS];
	Lanes words[STATE_WORDS];
	Pad pad;

	memcpy(&state[4], key->words, sizeof(key->words));
	for (int i = 0; i < STATE_WORDS; i++)
		first[i] = (Lanes){0} + state[i];
	first[12] += (Lanes){0, 1, 2, 3};
	memcpy(words, first, sizeof(words));
	for (int round = 0; round < DOUBLE_ROUNDS; round++)
		double_round(words);
	for (int i = 0; i < STATE_WORDS; i++)
		for (int lane = 0; lane < LANES; lane++)
			pad.blocks[lane][i] = little_endian(words[i][lane] + first[i][lane]);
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
repl_chacha20(const ChachaKey *key, uint64 stream, uint64 offset, char *data, size_t length)
{
	while (length > 0)
	{
		Pad pad = make_pad(key, stream, offset / sizeof(Pad));
		size_t skipped = offset % sizeof(Pad);
		size_t count = Min(length, sizeof(Pad) - skipped);

		add_pad(data, (const char *) &pad + skipped, count);
		data += count;
		offset += count;
		length -= count;
	}
}
