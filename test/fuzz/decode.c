/*
 * decode.c
 *	  Fuzzes the inline decoders.  An input is a Column, and the bytes of one cell.
 *
 * The types' own receive and input functions, which take over when these decline, are the server's.
 */
#include "transform/decode.c" /* NOLINT(bugprone-suspicious-include) */

#include "fuzz.h"

typedef struct Column
{
	uint8 type;
	uint8 is_text;
	int32 typmod;
} Column;

static const Oid types[] = {BOOLOID, INT2OID,  INT4OID, INT8OID,	DATEOID,   TIMESTAMPOID,
							UUIDOID, BYTEAOID, TEXTOID, VARCHAROID, BPCHAROID, NUMERICOID};

/* A decoder allocates at most once. */
static void *allocation;
static Size allocation_size;

void *
palloc(Size size)
{
	require(allocation == NULL);
	allocation_size = size;
	return allocation = malloc(size);
}

int
GetDatabaseEncoding(void)
{
	return PG_UTF8;
}

bool
pg_verifymbstr(const char *mbstr, int len, bool noError)
{
	return pg_encoding_verifymbstr(PG_UTF8, mbstr, len) == len;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): majors differ in them */
int
pg_mbstrlen_with_len(const char *mbstr, int len)
{
	int characters = 0;

	for (int i = 0; i < len; i += pg_encoding_mblen(PG_UTF8, mbstr + i))
		characters++;
	return characters;
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

static void
check_value(const Decoder *decoder, const Cell *cell, Datum value)
{
	if (decoder->quick == QUICK_NUMERIC || decoder->quick == QUICK_BYTEA ||
		decoder->quick == QUICK_STRING)
		require(VARSIZE(DatumGetPointer(value)) == allocation_size);
	if (decoder->quick != QUICK_STRING)
		return;
	require(pg_verifymbstr(cell->data, cell->length, true));

	int characters = pg_mbstrlen_with_len(cell->data, cell->length);

	require(characters >= decoder->min_length && characters <= decoder->max_length);
}

int
LLVMFuzzerTestOneInput(const uint8 *data, size_t size)
{
	Column column;
	Datum value;

	if (size < sizeof(column))
		return 0;
	memcpy(&column, data, sizeof(column));

	Oid type = types[column.type % lengthof(types)];
	Decoder decoder = {.quick = quick_way(type), .typmod = column.typmod, .encoding = PG_UTF8};
	Cell cell = {(const char *) data + sizeof(column), (int32) (size - sizeof(column)),
				 column.is_text & 1 ? CELL_TEXT : CELL_BINARY};

	set_limits(&decoder, type, column.typmod);
	if (repl_decode_quickly(&decoder, &cell, &value))
		check_value(&decoder, &cell, value);
	free(allocation);
	allocation = NULL;
	return 0;
}
