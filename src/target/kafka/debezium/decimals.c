/*
 * decimals.c
 *	  numeric and money, in each of Debezium's ways of handling decimals.
 */
#include "postgres.h"

#include "catalog/pg_type_d.h"
#include "utils/cash.h"

#include "target/kafka/debezium/fields.h"

#define MONEY_SCALE 2
#define DECIMAL_HINT "Set the server's decimal_handling to 'string'."

static Utf8
print_decimal(DebeziumField *field, Datum value)
{
	if (field->printer.type != CASHOID)
		return repl_print(&field->printer, value);

	Cash cents = DatumGetCash(value);
	const char *text = psprintf("%s" INT64_FORMAT ".%02d", cents < 0 ? "-" : "",
								(int64) llabs(cents / 100), abs((int) (cents % 100)));

	return (Utf8){text, (int) strlen(text)};
}

/* Multiplies a big-endian number, whose first bytes up to *start are zero, and adds to it. */
static void
multiply_add(uint8 *bytes, int length, int *start, uint64 factor, uint64 carry)
{
	int at = length;

	while (at > *start || carry != 0)
	{
		carry += bytes[--at] * factor;
		bytes[at] = (uint8) carry;
		carry >>= BITS_PER_BYTE;
	}
	*start = at;
}

/* The digits without their point, in two's complement and as few bytes as Java takes. */
static void
write_unscaled(Utf8 text, StringInfo out)
{
	int length = text.length / 2 + 2;
	uint8 *bytes = palloc0(length);
	int start = length;
	uint8 sign = text.data[0] == '-' ? 0xff : 0;

	for (int at = 0; at < text.length;)
	{
		uint64 factor = 1;
		uint64 digits = 0;

		for (; at < text.length && factor < INT64CONST(1000000000000000); at++)
			if (isdigit((unsigned char) text.data[at]))
			{
				digits = digits * 10 + (text.data[at] - '0');
				factor *= 10;
			}
		multiply_add(bytes, length, &start, factor, digits);
	}
	for (int at = length - 1, carry = 1; sign != 0 && at >= 0; at--, carry >>= BITS_PER_BYTE)
		bytes[at] = carry += (uint8) ~bytes[at];
	for (start = 0; start < length - 1; start++)
		if (bytes[start] != sign || ((bytes[start + 1] ^ sign) & HIGHBIT) != 0)
			break;
	repl_debezium_write_base64(bytes + start, length - start, out);
}

static Utf8
print_finite_decimal(DebeziumField *field, Datum value)
{
	Utf8 text = print_decimal(field, value);

	if (!repl_numeral_is_finite(text))
		repl_debezium_refuse(field, "NaN or infinity", DECIMAL_HINT);
	return text;
}

static int
scale_of(Utf8 text)
{
	const char *point = memchr(text.data, '.', text.length);

	return point == NULL ? 0 : (int) (text.data + text.length - point - 1);
}

/* A negative scale has its zeros printed, and so counts as none. */
int
repl_debezium_scale(const DebeziumField *field)
{
	int scale = (field->typmod - (int) VARHDRSZ) & 0x7ff;

	return field->printer.type == CASHOID ? MONEY_SCALE : scale >= 0x400 ? 0 : scale;
}

void
repl_debezium_decimal(DebeziumField *field, Datum value, StringInfo out)
{
	Utf8 text = print_finite_decimal(field, value);

	if (scale_of(text) != repl_debezium_scale(field))
		repl_debezium_refuse(field, "a number of another scale", DECIMAL_HINT);
	write_unscaled(text, out);
}

void
repl_debezium_variable_decimal(DebeziumField *field, Datum value, StringInfo out)
{
	Utf8 text = print_finite_decimal(field, value);

	repl_append_literal(out, "{\"scale\":");
	repl_debezium_write_integer(scale_of(text), out);
	repl_append_literal(out, ",\"value\":");
	write_unscaled(text, out);
	repl_append_literal(out, "}");
}

void
repl_debezium_decimal_string(DebeziumField *field, Datum value, StringInfo out)
{
	Utf8 text = print_decimal(field, value);

	if (repl_numeral_is_finite(text))
		repl_json_write_string(text, out);
	else
		appendStringInfoString(out, text.data[0] == 'N'	  ? "\"NAN\""
									: text.data[0] == '-' ? "\"NEGATIVE_INFINITY\""
														  : "\"POSITIVE_INFINITY\"");
}

void
repl_debezium_decimal_double(DebeziumField *field, Datum value, StringInfo out)
{
	repl_debezium_write_numeral(print_decimal(field, value), out);
}
