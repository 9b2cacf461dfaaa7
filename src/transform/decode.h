/*
 * decode.h
 *	  Turns one cell into a datum.
 *
 * Every value of every row passes here, so the usual values of the usual types are decoded inline.
 * That quick way never raises an error.  It declines whatever is odd, invalid or in need of
 * rounding, and leaves the verdict to the type's own function, with which it agrees to the byte.
 */
#ifndef REPL_DECODE_H
#define REPL_DECODE_H

#include "fmgr.h"
#include "port/pg_bswap.h"
#include "utils/date.h"
#include "utils/uuid.h"

#include "compat.h"
#include "transform/transform.h"

typedef enum QuickWay
{
	QUICK_NONE,
	QUICK_BOOL,
	QUICK_16_BITS,
	QUICK_32_BITS,
	QUICK_64_BITS,
	QUICK_DATE,
	QUICK_TIMESTAMP,
	QUICK_NUMERIC,
	QUICK_UUID,
	QUICK_BYTEA,
	QUICK_STRING
} QuickWay;

typedef struct Decoder
{
	QuickWay quick;
	int32 min_length; /* STRING: in characters */
	int32 max_length;
	int32 unit;			  /* TIMESTAMP: microseconds in its last digit */
	int32 scale;		  /* NUMERIC, if it has a typmod */
	int32 integer_digits; /* likewise */
	int32 typmod;
	int encoding; /* of text cells */
	Oid io_parameter;
	Oid input;
	Oid receive;		/* InvalidOid if only text cells will do */
	FmgrInfo call;		/* of whichever of the two was needed last */
	const char *label;	/* names the column in errors */
	const char *remedy; /* optional, for those errors */
	const char *column; /* optional: their column field, if text would do in the type's place */
	bool conceals;		/* they must not show the value */
} Decoder;

extern void repl_decoder_init(Decoder *decoder, const LocalType *type, int encoding,
							  const char *label);
/* For any text or binary cell.  The type's function may keep things in "cache". */
extern Datum repl_decode_slowly(Decoder *decoder, const Cell *cell, MemoryContext cache);
/* To be called whenever that context is reset. */
extern void repl_decoder_forget(Decoder *decoder);

/* Parts of repl_decode_quickly(). */
extern bool repl_decode_numeric(const Decoder *decoder, const Cell *cell, Datum *value);
extern bool repl_decode_is_wide_string(const Decoder *decoder, const Cell *cell);

static inline uint16
read_16_bits(const char *data)
{
	uint16 bits;

	memcpy(&bits, data, sizeof(bits));
	return pg_ntoh16(bits);
}

static inline uint32
read_32_bits(const char *data)
{
	uint32 bits;

	memcpy(&bits, data, sizeof(bits));
	return pg_ntoh32(bits);
}

static inline uint64
read_64_bits(const char *data)
{
	uint64 bits;

	memcpy(&bits, data, sizeof(bits));
	return pg_ntoh64(bits);
}

/* Are all bytes within 1..127?  Subtracting one sets the high bit of a zero byte. */
static inline bool
is_ascii_cell(const Cell *cell)
{
	uint64 seen = 0;
	uint64 word;
	int32 i = 0;

	for (; i <= cell->length - (int32) sizeof(word); i += sizeof(word))
	{
		memcpy(&word, cell->data + i, sizeof(word));
		seen |= word | (word - UINT64CONST(0x0101010101010101));
	}
	for (; i < cell->length; i++)
	{
		word = (unsigned char) cell->data[i];
		seen |= word | (word - 1);
	}
	return (seen & UINT64CONST(0x8080808080808080)) == 0;
}

static inline Datum
copy_to_varlena(const Cell *cell)
{
	struct varlena *copy = palloc((Size) cell->length + VARHDRSZ);

	SET_VARSIZE(copy, cell->length + VARHDRSZ);
	memcpy(VARDATA(copy), cell->data, cell->length);
	return PointerGetDatum(copy);
}

static inline bool
decode_string(const Decoder *decoder, const Cell *cell, Datum *value)
{
	bool fits = is_ascii_cell(cell)
					? cell->length >= decoder->min_length && cell->length <= decoder->max_length
					: repl_decode_is_wide_string(decoder, cell);

	if (fits)
		*value = copy_to_varlena(cell);
	return fits;
}

static inline bool
decode_date(const Cell *cell, Datum *value)
{
	DateADT date = (DateADT) read_32_bits(cell->data);

	*value = DateADTGetDatum(date);
	return IS_VALID_DATE(date) || DATE_NOT_FINITE(date);
}

static inline bool
decode_timestamp(const Decoder *decoder, const Cell *cell, Datum *value)
{
	Timestamp time = (Timestamp) read_64_bits(cell->data);

	*value = Int64GetDatum(time);
	if (!IS_VALID_TIMESTAMP(time))
		return TIMESTAMP_NOT_FINITE(time);
	return decoder->unit == 1 || time % decoder->unit == 0;
}

/* For a cell in any state.  Looks at no catalog, and leaves "value" undefined if it declines. */
static pg_attribute_always_inline bool
repl_decode_quickly(const Decoder *decoder, const Cell *cell, Datum *value)
{
	if (cell->state != CELL_BINARY)
		return cell->state == CELL_TEXT && decoder->quick == QUICK_STRING &&
			   decode_string(decoder, cell, value);

	switch (decoder->quick)
	{
		case QUICK_BOOL:
			if (cell->length != 1)
				return false;
			*value = BoolGetDatum(cell->data[0] != 0);
			return true;
		case QUICK_16_BITS:
			if (cell->length != sizeof(int16))
				return false;
			*value = Int16GetDatum((int16) read_16_bits(cell->data));
			return true;
		case QUICK_32_BITS:
			if (cell->length != sizeof(int32))
				return false;
			*value = Int32GetDatum((int32) read_32_bits(cell->data));
			return true;
		case QUICK_64_BITS:
			if (cell->length != sizeof(int64))
				return false;
			*value = Int64GetDatum((int64) read_64_bits(cell->data));
			return true;
		case QUICK_DATE:
			return cell->length == sizeof(DateADT) && decode_date(cell, value);
		case QUICK_TIMESTAMP:
			return cell->length == sizeof(Timestamp) && decode_timestamp(decoder, cell, value);
		case QUICK_NUMERIC:
			return repl_decode_numeric(decoder, cell, value);
		case QUICK_UUID:
			if (cell->length != UUID_LEN)
				return false;
			*value = PointerGetDatum(memcpy(palloc(UUID_LEN), cell->data, UUID_LEN));
			return true;
		case QUICK_BYTEA:
			*value = copy_to_varlena(cell);
			return true;
		case QUICK_STRING:
			return decode_string(decoder, cell, value);
		default:
			return false;
	}
}

#endif /* REPL_DECODE_H */
