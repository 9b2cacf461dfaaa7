/*
 * sieve.c
 *	  Keeps rows that both sides have out of a tally, by the hashes of the target's.
 *
 * The hashes stand in the order of the target's rows, which is mostly the source's too.  So the one
 * after the last match is tried first, and the index, where each look misses the processor's
 * caches, only then.  A row that finds no room is simply not cancelled: it and its twin meet in the
 * tally, which spills.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "port/pg_bitutils.h"
#include "utils/memutils.h"

#include "reconcile/sieve.h"

#define FIRST_CAPACITY 256
/* A hash, its state, and its share of the index at the emptiest. */
#define BYTES_PER_ROW 20
#define MOST_ROWS (PG_INT32_MAX / 4)
/* Keeps many equal rows from making the index slow. */
#define MOST_PROBES 64
#define HASHES_AHEAD 16

/* Bits, so that a search can ask for several. */
#define UNUSABLE 0 /* not in the index, or the target has shown its row again */
#define WAITING 1
#define CANCELLED 2

struct Sieve
{
	const Layout *layout;
	MemoryContext context;
	uint32 most;
	uint32 capacity;
	uint32 count;
	uint64 *hashes;
	uint32 next; /* the likeliest match */

	/* These are made when the first row of the source comes. */
	uint8 *states;
	uint32 *index; /* places in "hashes", counted from 1 */
	uint32 mask;
	uint8 *contested; /* a bit per range of key hashes */
};

Sieve *
repl_sieve_create(const Layout *layout, Size bytes)
{
	Sieve *sieve = palloc(sizeof(Sieve));

	*sieve = (Sieve){layout, CurrentMemoryContext, .most = Min(bytes / BYTES_PER_ROW, MOST_ROWS),
					 .capacity = FIRST_CAPACITY, .hashes = palloc(FIRST_CAPACITY * sizeof(uint64))};
	return sieve;
}

void
repl_sieve_add_target_row(Sieve *sieve, const Row *row)
{
	if (sieve->count == sieve->most)
		return;
	if (sieve->count == sieve->capacity)
	{
		sieve->capacity = Min(2 * sieve->capacity, sieve->most);
		sieve->hashes = repalloc_huge(sieve->hashes, sieve->capacity * sizeof(uint64));
	}
	sieve->hashes[sieve->count++] = repl_row_hash_image(sieve->layout, row);
}

static void *
allocate(const Sieve *sieve, Size size)
{
	return MemoryContextAllocExtended(sieve->context, size, MCXT_ALLOC_HUGE | MCXT_ALLOC_ZERO);
}

static inline void
index_hash(Sieve *sieve, uint32 place)
{
	for (uint64 probe = 0; probe < MOST_PROBES; probe++)
	{
		uint32 *slot = &sieve->index[(sieve->hashes[place] + probe) & sieve->mask];

		if (*slot == 0)
		{
			*slot = place + 1;
			sieve->states[place] = WAITING;
			return;
		}
	}
}

static void
build_index(Sieve *sieve)
{
	Size slots = pg_nextpower2_32(Max(sieve->count + sieve->count / 3, FIRST_CAPACITY));

	sieve->mask = slots - 1;
	sieve->index = allocate(sieve, slots * sizeof(uint32));
	sieve->states = allocate(sieve, sieve->count);
	sieve->contested = allocate(sieve, slots / BITS_PER_BYTE);
	for (uint32 i = 0; i < sieve->count; i++)
	{
		CHECK_FOR_INTERRUPTS();
		if (i + HASHES_AHEAD < sieve->count)
			__builtin_prefetch(&sieve->index[sieve->hashes[i + HASHES_AHEAD] & sieve->mask]);
		index_hash(sieve, i);
	}
}

static inline bool
matches(const Sieve *sieve, uint32 place, uint64 hash, uint8 states)
{
	return sieve->hashes[place] == hash && (sieve->states[place] & states) != 0;
}

/* The state of a hash of the row's that is in one of "states", or NULL. */
static inline uint8 *
find_state(Sieve *sieve, const Row *row, uint8 states)
{
	uint64 hash = repl_row_hash_image(sieve->layout, row);

	if (unlikely(sieve->index == NULL))
		build_index(sieve);
	if (sieve->next < sieve->count && matches(sieve, sieve->next, hash, states))
		return &sieve->states[sieve->next++];
	for (uint64 probe = 0; probe < MOST_PROBES; probe++)
	{
		uint32 slot = sieve->index[(hash + probe) & sieve->mask];

		if (slot == 0)
			break;
		if (matches(sieve, slot - 1, hash, states))
		{
			sieve->next = slot;
			return &sieve->states[slot - 1];
		}
	}
	return NULL;
}

/* A key that is wrongly taken for contested only costs the tally a row. */
static inline uint32
key_bit(const Sieve *sieve, const Row *row)
{
	return repl_row_hash_key(sieve->layout, row) & sieve->mask;
}

bool
repl_sieve_take_source_row(Sieve *sieve, const Row *row)
{
	uint8 *state = find_state(sieve, row, WAITING);

	if (state != NULL)
	{
		*state = CANCELLED;
		return true;
	}

	uint32 bit = key_bit(sieve, row);

	sieve->contested[bit / BITS_PER_BYTE] |= 1 << bit % BITS_PER_BYTE;
	return false;
}

bool
repl_sieve_take_target_row(Sieve *sieve, const Row *row)
{
	uint8 *state = find_state(sieve, row, WAITING | CANCELLED);
	bool was_cancelled = state != NULL && *state == CANCELLED;

	if (state != NULL)
		*state = UNUSABLE;
	return was_cancelled;
}

bool
repl_sieve_key_is_contested(const Sieve *sieve, const Row *row)
{
	uint32 bit = key_bit(sieve, row);

	return (sieve->contested[bit / BITS_PER_BYTE] & 1 << bit % BITS_PER_BYTE) != 0;
}
