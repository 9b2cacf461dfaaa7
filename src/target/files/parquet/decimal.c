/*
 * decimal.c
 *	  Reads a numeric as it is stored, a form that pg_upgrade keeps from changing.
 *
 * It is a header, and then groups of four decimal digits without zero groups at either end.  The
 * weight is the power of 10000 that the first group counts.
 */
#include "postgres.h"

#include "compat.h"
#include "target/files/parquet/decimal.h"

#define KIND_BITS 0xC000
#define KIND_NEGATIVE 0x4000
#define KIND_COMPACT 0x8000
#define KIND_NOT_FINITE 0xC000
#define COMPACT_NEGATIVE 0x2000
#define COMPACT_WEIGHT_SIGN 0x40
#define COMPACT_WEIGHT_BITS 0x3F

#define GROUP_DIGITS 4
#define TYPMOD_SCALE_SIGN 0x400
#define TYPMOD_SCALE_BITS 0x3FF

typedef struct Digits
{
	bool is_negative;
	int weight;
	const char *groups; /* perhaps not aligned */
	int count;
} Digits;

static const int powers_of_ten[] = {1, 10, 100, 1000, 10000};

/* Parquet's scale lies between zero and the precision; PostgreSQL's need not. */
bool
repl_decimal_type(int32 typmod, DuckColumnType *type)
{
	if (typmod < VARHDRSZ)
		return false;
	int32 limits = typmod - VARHDRSZ;
	int scale = (limits & TYPMOD_SCALE_BITS) - (limits & TYPMOD_SCALE_SIGN);
	int precision = Max((limits >> 16) - Min(scale, 0), scale);

	if (precision > DUCK_MAX_PRECISION)
		return false;
	*type = (DuckColumnType){DUCK_DECIMAL, .precision = precision, .scale = Max(scale, 0)};
	return true;
}

int
repl_decimal_width(const DuckColumnType *type)
{
	return type->precision <= 4	   ? sizeof(int16)
		   : type->precision <= 9  ? sizeof(int32)
		   : type->precision <= 18 ? sizeof(int64)
								   : sizeof(DuckHugeInt);
}

static inline uint16
word_at(const char *words, int position)
{
	uint16 word;

	memcpy(&word, words + position * sizeof(word), sizeof(word));
	return word;
}

static bool
take_apart(Pointer numeric, Digits *digits)
{
	const char *words = VARDATA_ANY(numeric);
	uint16 header = word_at(words, 0);
	bool is_compact = (header & KIND_BITS) == KIND_COMPACT;
	int header_words = is_compact ? 1 : 2;

	if ((header & KIND_BITS) == KIND_NOT_FINITE)
		return false;
	*digits = (Digits){
		.is_negative = (header & (is_compact ? COMPACT_NEGATIVE : KIND_NEGATIVE)) != 0,
		.weight = is_compact ? (header & COMPACT_WEIGHT_BITS) - (header & COMPACT_WEIGHT_SIGN)
							 : (int16) word_at(words, 1),
		.groups = words + header_words * sizeof(uint16),
		.count = (int) (VARSIZE_ANY_EXHDR(numeric) / sizeof(uint16)) - header_words,
	};
	return true;
}

static int
digits_before_point(const Digits *digits)
{
	int first = word_at(digits->groups, 0);

	return GROUP_DIGITS * digits->weight + 1 + (first >= 10) + (first >= 100) + (first >= 1000);
}

static bool
count_units(const Digits *digits, const DuckColumnType *type, int128 *units)
{
	/* The digits from the top of the next group down to the unit. */
	int wanted = GROUP_DIGITS * (digits->weight + 1) + type->scale;
	int next = 0;

	*units = 0;
	if (digits->count == 0)
		return true;
	if (digits_before_point(digits) > type->precision - type->scale)
		return false;
	for (; wanted > 0; wanted -= GROUP_DIGITS, next++)
	{
		int group = next < digits->count ? word_at(digits->groups, next) : 0;
		int taken = Min(wanted, GROUP_DIGITS);
		int divisor = powers_of_ten[GROUP_DIGITS - taken];

		if (group % divisor != 0)
			return false;
		*units = *units * powers_of_ten[taken] + group / divisor;
	}
	if (digits->is_negative)
		*units = -*units;
	return next >= digits->count;
}

bool
repl_decimal_set(const DuckColumnType *type, void *slot, Datum numeric)
{
	Digits digits;
	int128 units;

	if (!take_apart(DatumGetPointer(numeric), &digits) || !count_units(&digits, type, &units))
		return false;
	switch (repl_decimal_width(type))
	{
		case sizeof(int16):
			*(int16 *) slot = (int16) units;
			break;
		case sizeof(int32):
			*(int32 *) slot = (int32) units;
			break;
		case sizeof(int64):
			*(int64 *) slot = (int64) units;
			break;
		default:
			*(DuckHugeInt *) slot = (DuckHugeInt){(uint64) units, (int64) (units >> 64)};
			break;
	}
	return true;
}
