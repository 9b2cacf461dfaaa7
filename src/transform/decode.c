/*
 * decode.c
 *	  Chooses how a column is decoded, and does what is too long to be inline.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "mb/pg_wchar.h"
#include "utils/lsyscache.h"

#include "support/support.h"
#include "transform/decode.h"

/* On the wire a numeric is four 16-bit fields, then groups of four decimal digits. */
#define NUMERIC_WIRE_HEADER 8
#define NUMERIC_WIRE_NEGATIVE 0x4000
#define GROUP_DIGITS 4

/* The compact form in which it is stored, which pg_upgrade keeps from changing. */
#define COMPACT_MARK 0x8000
#define COMPACT_NEGATIVE 0x2000
#define COMPACT_SCALE_SHIFT 7
#define COMPACT_WEIGHT_BITS 0x7F
#define COMPACT_LIMIT 63 /* of both scale and weight */

static const int32 powers_of_ten[] = {1, 10, 100, 1000, 10000, 100000, 1000000};

static QuickWay
quick_way(Oid type)
{
	switch (type)
	{
		case BOOLOID:
			return QUICK_BOOL;
		case INT2OID:
			return QUICK_16_BITS;
		case INT4OID:
		case FLOAT4OID:
			return QUICK_32_BITS;
		case INT8OID:
		case FLOAT8OID:
			return QUICK_64_BITS;
		case DATEOID:
			return QUICK_DATE;
		case TIMESTAMPOID:
		case TIMESTAMPTZOID:
			return QUICK_TIMESTAMP;
		case NUMERICOID:
			return QUICK_NUMERIC;
		case UUIDOID:
			return QUICK_UUID;
		case BYTEAOID:
			return QUICK_BYTEA;
		case TEXTOID:
		case VARCHAROID:
		case BPCHAROID:
			return QUICK_STRING;
		default:
			return QUICK_NONE;
	}
}

static void
set_limits(Decoder *decoder, Oid type, int32 typmod)
{
	decoder->max_length = PG_INT32_MAX;
	decoder->unit = 1;

	if (decoder->quick == QUICK_TIMESTAMP && typmod >= 0 && typmod < MAX_TIMESTAMP_PRECISION)
		decoder->unit = powers_of_ten[MAX_TIMESTAMP_PRECISION - typmod];
	if (typmod < VARHDRSZ)
		return;

	int32 limit = typmod - VARHDRSZ;

	if (type == VARCHAROID || type == BPCHAROID)
		decoder->max_length = limit;
	if (type == BPCHAROID)
		decoder->min_length = limit;
	if (type == NUMERICOID)
	{
		/* A negative scale reads as one above 1000, which no compact value has. */
		decoder->scale = limit & 0x7FF;
		decoder->integer_digits = (limit >> 16) - decoder->scale;
	}
}

void
repl_decoder_init(Decoder *decoder, const LocalType *type, int encoding, const char *label)
{
	int16 typlen;
	bool typbyval;
	char align;
	char delimiter;

	*decoder = (Decoder){.typmod = type->typmod, .encoding = encoding, .label = label};
	getTypeInputInfo(type->type, &decoder->input, &decoder->io_parameter);
	if (type->stand_in)
		return;

	get_type_io_data(type->type, IOFunc_receive, &typlen, &typbyval, &align, &delimiter,
					 &decoder->io_parameter, &decoder->receive);
	decoder->quick = quick_way(type->type);
	set_limits(decoder, type->type, type->typmod);
}

void
repl_decoder_forget(Decoder *decoder)
{
	decoder->call.fn_oid = InvalidOid;
}

/* Is a string that is not ASCII valid as it stands, and of a length that the column takes? */
bool
repl_decode_is_wide_string(const Decoder *decoder, const Cell *cell)
{
	if (cell->state == CELL_TEXT && decoder->encoding != GetDatabaseEncoding())
		return false;
	if (!pg_verifymbstr(cell->data, cell->length, true))
		return false;
	if (decoder->min_length == 0 && cell->length <= decoder->max_length)
		return true;

	int characters = pg_mbstrlen_with_len(cell->data, cell->length);

	return characters >= decoder->min_length && characters <= decoder->max_length;
}

/* No group of zeros at either end, and no digit beyond the scale. */
static bool
groups_are_canonical(const uint16 *groups, int count, int weight, int scale)
{
	if (count == 0)
		return weight == 0;

	int last = groups[count - 1];
	int hidden_digits = (count - weight - 1) * GROUP_DIGITS - scale;

	if (groups[0] == 0 || last == 0 || hidden_digits >= GROUP_DIGITS)
		return false;
	return hidden_digits <= 0 || last % powers_of_ten[hidden_digits] == 0;
}

static bool
fits_numeric_typmod(const Decoder *decoder, int first_group, int weight, int scale)
{
	if (decoder->typmod < VARHDRSZ)
		return true;

	int digits = weight * GROUP_DIGITS + (first_group >= 1) + (first_group >= 10) +
				 (first_group >= 100) + (first_group >= 1000);

	return scale == decoder->scale && digits <= decoder->integer_digits;
}

bool
repl_decode_numeric(const Decoder *decoder, const Cell *cell, Datum *value)
{
	if (cell->length < NUMERIC_WIRE_HEADER)
		return false;

	int count = read_16_bits(cell->data);
	int weight = (int16) read_16_bits(cell->data + 2);
	int sign = read_16_bits(cell->data + 4);
	int scale = read_16_bits(cell->data + 6);
	bool negative = sign == NUMERIC_WIRE_NEGATIVE && count > 0;

	if (cell->length != NUMERIC_WIRE_HEADER + 2 * count || (sign != 0 && !negative) ||
		scale > COMPACT_LIMIT || abs(weight) > COMPACT_LIMIT)
		return false;

	Size size = VARHDRSZ + (1 + count) * sizeof(uint16);
	struct varlena *numeric = palloc(size);
	uint16 *header = (uint16 *) VARDATA(numeric);
	uint16 *groups = header + 1;

	SET_VARSIZE(numeric, size);
	*header = COMPACT_MARK | (negative ? COMPACT_NEGATIVE : 0) | scale << COMPACT_SCALE_SHIFT |
			  (weight & COMPACT_WEIGHT_BITS);
	for (int i = 0; i < count; i++)
	{
		groups[i] = read_16_bits(cell->data + NUMERIC_WIRE_HEADER + i * sizeof(uint16));
		if (groups[i] >= powers_of_ten[GROUP_DIGITS])
			return false;
	}
	*value = PointerGetDatum(numeric);
	return groups_are_canonical(groups, count, weight, scale) &&
		   fits_numeric_typmod(decoder, count > 0 ? groups[0] : 0, weight, scale);
}

static const char *
remedy_for(const Decoder *decoder, int code)
{
	if (decoder->remedy != NULL)
		return decoder->remedy;
	if (code == ERRCODE_CHARACTER_NOT_IN_REPERTOIRE)
		return "Correct the value on the source, or name its true encoding in source_encoding.";
	return "Correct the value on the source, or leave the column out with exclude_columns.";
}

/* As a regclass or the like may. */
static bool
names_missing_object(int code)
{
	return code == ERRCODE_UNDEFINED_TABLE || code == ERRCODE_UNDEFINED_OBJECT ||
		   code == ERRCODE_UNDEFINED_FUNCTION || code == ERRCODE_UNDEFINED_SCHEMA;
}

static void
explain_failure(void *arg)
{
	const Decoder *decoder = arg;

	/* Receive functions blame the connection for a short value, but retrying would not help. */
	if (geterrcode() == ERRCODE_PROTOCOL_VIOLATION)
		errcode(ERRCODE_INVALID_BINARY_REPRESENTATION);

	if (ERRCODE_TO_CATEGORY(geterrcode()) == ERRCODE_DATA_EXCEPTION)
		errhint("%s", remedy_for(decoder, geterrcode()));
	else if (names_missing_object(geterrcode()))
		errhint("The value names an object that this database lacks. Create it, or leave the "
				"column out with exclude_columns.");
	if (decoder->column != NULL && repl_error_is_about_data(geterrcode()) &&
		geterrcode() != ERRCODE_CHARACTER_NOT_IN_REPERTOIRE &&
		geterrcode() != ERRCODE_UNTRANSLATABLE_CHARACTER)
		err_generic_string(PG_DIAG_COLUMN_NAME, decoder->column);
	repl_error_name_part(decoder->label);
}

static FmgrInfo *
prepare_call(Decoder *decoder, Oid function, MemoryContext cache)
{
	if (decoder->call.fn_oid != function)
		fmgr_info_cxt(function, &decoder->call, cache);
	return &decoder->call;
}

/* Input functions need the terminator, and receive functions may write to their buffer. */
static char *
terminated_copy(const Cell *cell)
{
	char *copy = palloc((Size) cell->length + 1);

	memcpy(copy, cell->data, cell->length);
	copy[cell->length] = '\0';
	return copy;
}

static Datum
decode_text(Decoder *decoder, const Cell *cell, MemoryContext cache)
{
	char *text = terminated_copy(cell);

	if (!is_ascii_cell(cell))
		text = pg_any_to_server(text, cell->length, decoder->encoding);
	return InputFunctionCall(prepare_call(decoder, decoder->input, cache), text,
							 decoder->io_parameter, decoder->typmod);
}

static Datum
decode_binary(Decoder *decoder, const Cell *cell, MemoryContext cache)
{
	if (!OidIsValid(decoder->receive))
		ereport(ERROR, errcode(ERRCODE_INVALID_BINARY_REPRESENTATION),
				errmsg("source sent a binary value where text was asked for"));

	StringInfoData buffer = {
		.data = terminated_copy(cell), .len = cell->length, .maxlen = cell->length + 1};
	Datum value = ReceiveFunctionCall(prepare_call(decoder, decoder->receive, cache), &buffer,
									  decoder->io_parameter, decoder->typmod);

	if (buffer.cursor != buffer.len)
		ereport(ERROR, errcode(ERRCODE_INVALID_BINARY_REPRESENTATION),
				errmsg("binary value from the source is longer than its type allows"));
	return value;
}

static Datum
decode_openly(Decoder *decoder, const Cell *cell, MemoryContext cache)
{
	ErrorContextCallback context = {error_context_stack, explain_failure, decoder};

	error_context_stack = &context;

	Datum value = cell->state == CELL_BINARY ? decode_binary(decoder, cell, cache)
											 : decode_text(decoder, cell, cache);

	error_context_stack = context.previous;
	return value;
}

static pg_noinline Datum
decode_concealed(Decoder *decoder, const Cell *cell, MemoryContext cache)
{
	MemoryContext caller = CurrentMemoryContext;
	volatile Datum value = 0;

	PG_TRY();
	{
		value = decode_openly(decoder, cell, cache);
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(caller);
		repl_conceal_error(decoder->label, remedy_for(decoder, geterrcode()));
	}
	PG_END_TRY();
	return value;
}

Datum
repl_decode_slowly(Decoder *decoder, const Cell *cell, MemoryContext cache)
{
	return decoder->conceals ? decode_concealed(decoder, cell, cache)
							 : decode_openly(decoder, cell, cache);
}
