/*
 * fields.c
 *	  Writes values as Debezium does by default, and describes them in Kafka Connect's schemas.
 *
 * Where Debezium would put a null in a value's place, we refuse the value.  A type that it does not
 * know, and leaves out, is a string.
 */
#include "postgres.h"

#include "catalog/pg_type_d.h"
#include "common/base64.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/float.h"
#include "utils/geo_decls.h"
#include "utils/lsyscache.h"
#include "utils/varbit.h"

#include "target/kafka/debezium/fields.h"

typedef struct Mapping
{
	Oid type;
	bool (*applies)(int32 typmod); /* NULL for any */
	DebeziumWriter *write;
	const char *literal_type;
	const char *semantic_type; /* or NULL */
} Mapping;

void
repl_debezium_refuse(const DebeziumField *field, const char *what, const char *hint)
{
	ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
			errmsg("Debezium's format cannot hold %s in column \"%s\"", what, field->name),
			errhint("%s", hint));
}

void
repl_debezium_write_integer(int64 number, StringInfo out)
{
	char digits[MAXINT8LEN + 1];

	repl_append(out, digits, pg_lltoa(number, digits));
}

void
repl_debezium_write_base64(const uint8 *bytes, int length, StringInfo out)
{
	enlargeStringInfo(out, pg_b64_enc_len(length) + 2);
	out->data[out->len++] = '"';
	out->len +=
		pg_b64_encode((const void *) bytes, length, out->data + out->len, pg_b64_enc_len(length));
	out->data[out->len++] = '"';
}

static void
write_string(DebeziumField *field, Datum value, StringInfo out)
{
	repl_json_write_string(repl_print(&field->printer, value), out);
}

void
repl_debezium_write_numeral(Utf8 text, StringInfo out)
{
	if (repl_numeral_is_finite(text))
		repl_append(out, text.data, text.length);
	else
		repl_json_write_string(text, out);
}

static void
write_number(DebeziumField *field, Datum value, StringInfo out)
{
	repl_debezium_write_numeral(repl_print(&field->printer, value), out);
}

static void
write_double(double number, StringInfo out)
{
	const char *text = float8out_internal(number);

	repl_debezium_write_numeral((Utf8){text, (int) strlen(text)}, out);
}

static void
write_boolean(DebeziumField *field, Datum value, StringInfo out)
{
	appendStringInfoString(out, DatumGetBool(value) ? "true" : "false");
}

static void
write_bytes(DebeziumField *field, Datum value, StringInfo out)
{
	bytea *bytes = DatumGetByteaPP(value);

	repl_debezium_write_base64((const uint8 *) VARDATA_ANY(bytes), (int) VARSIZE_ANY_EXHDR(bytes),
							   out);
}

static void
write_bit(DebeziumField *field, Datum value, StringInfo out)
{
	VarBit *bits = DatumGetVarBitP(value);

	write_boolean(field, BoolGetDatum(VARBITLEN(bits) > 0 && IS_HIGHBIT_SET(*VARBITS(bits))), out);
}

/* As a little-endian number. */
static void
write_bits(DebeziumField *field, Datum value, StringInfo out)
{
	VarBit *bits = DatumGetVarBitP(value);
	int length = (int) VARBITBYTES(bits);
	int padding = (int) VARBITPAD(bits);
	uint8 *bytes = palloc(length);

	for (int i = 0; i < length; i++)
	{
		unsigned above = i > 0 ? VARBITS(bits)[i - 1] : 0;

		bytes[length - 1 - i] = (above << BITS_PER_BYTE | VARBITS(bits)[i]) >> padding;
	}
	repl_debezium_write_base64(bytes, length, out);
}

static void
write_point(DebeziumField *field, Datum value, StringInfo out)
{
	Point *point = DatumGetPointP(value);
	uint8 wkb[5 + 2 * sizeof(uint64)] = {1, 1}; /* little-endian, and a point */
	uint64 coordinates[2];

	memcpy(coordinates, point, sizeof(coordinates));
	for (size_t i = 0; i < sizeof(coordinates); i++)
		wkb[5 + i] = coordinates[i / sizeof(uint64)] >> i % sizeof(uint64) * BITS_PER_BYTE;
	repl_append_literal(out, "{\"x\":");
	write_double(point->x, out);
	repl_append_literal(out, ",\"y\":");
	write_double(point->y, out);
	repl_append_literal(out, ",\"wkb\":");
	repl_debezium_write_base64(wkb, sizeof(wkb), out);
	repl_append_literal(out, ",\"srid\":null}");
}

static bool
is_one_bit(int32 typmod)
{
	return typmod == 1;
}

static bool
has_no_scale(int32 typmod)
{
	return typmod < (int32) VARHDRSZ;
}

#define DATA "io.debezium.data."
#define TIME "io.debezium.time."
#define CONNECT_DECIMAL "org.apache.kafka.connect.data.Decimal"

/* The first that fits is taken, and the last fits all. */
static const Mapping mappings[] = {
	{BOOLOID, NULL, write_boolean, "boolean", NULL},
	{INT2OID, NULL, write_number, "int16", NULL},
	{INT4OID, NULL, write_number, "int32", NULL},
	{INT8OID, NULL, write_number, "int64", NULL},
	{OIDOID, NULL, write_number, "int64", NULL},
	{FLOAT4OID, NULL, write_number, "float", NULL},
	{FLOAT8OID, NULL, write_number, "double", NULL},
	{NUMERICOID, has_no_scale, repl_debezium_variable_decimal, "struct",
	 DATA "VariableScaleDecimal"},
	{NUMERICOID, NULL, repl_debezium_decimal, "bytes", CONNECT_DECIMAL},
	{CASHOID, NULL, repl_debezium_decimal, "bytes", CONNECT_DECIMAL},
	{BYTEAOID, NULL, write_bytes, "bytes", NULL},
	{BITOID, is_one_bit, write_bit, "boolean", NULL},
	{BITOID, NULL, write_bits, "bytes", DATA "Bits"},
	{VARBITOID, NULL, write_bits, "bytes", DATA "Bits"},
	{DATEOID, NULL, repl_debezium_date, "int32", TIME "Date"},
	{TIMEOID, repl_debezium_counts_milliseconds, repl_debezium_time, "int32", TIME "Time"},
	{TIMEOID, NULL, repl_debezium_time, "int64", TIME "MicroTime"},
	{TIMETZOID, NULL, repl_debezium_zoned_time, "string", TIME "ZonedTime"},
	{TIMESTAMPOID, repl_debezium_counts_milliseconds, repl_debezium_timestamp, "int64",
	 TIME "Timestamp"},
	{TIMESTAMPOID, NULL, repl_debezium_timestamp, "int64", TIME "MicroTimestamp"},
	{TIMESTAMPTZOID, NULL, repl_debezium_zoned_timestamp, "string", TIME "ZonedTimestamp"},
	{INTERVALOID, NULL, repl_debezium_duration, "int64", TIME "MicroDuration"},
	{JSONOID, NULL, write_string, "string", DATA "Json"},
	{JSONBOID, NULL, write_string, "string", DATA "Json"},
	{XMLOID, NULL, write_string, "string", DATA "Xml"},
	{UUIDOID, NULL, write_string, "string", DATA "Uuid"},
	{POINTOID, NULL, write_point, "struct", DATA "geometry.Point"},
	{InvalidOid, NULL, write_string, "string", NULL},
};

static const Mapping decimal_mappings[] = {
	[DECIMAL_STRING] = {NUMERICOID, NULL, repl_debezium_decimal_string, "string", NULL},
	[DECIMAL_DOUBLE] = {NUMERICOID, NULL, repl_debezium_decimal_double, "double", NULL},
};

static const Mapping *
find_mapping(Oid type, int32 typmod, DecimalMode decimals)
{
	const Mapping *mapping = mappings;

	if ((type == NUMERICOID || type == CASHOID) && decimals != DECIMAL_PRECISE)
		return &decimal_mappings[decimals];
	while (mapping->type != InvalidOid &&
		   (mapping->type != type || (mapping->applies != NULL && !mapping->applies(typmod))))
		mapping++;
	return mapping;
}

void
repl_debezium_plan_field(DebeziumField *field, const LayoutColumn *column, DecimalMode decimals)
{
	Oid element = get_element_type(column->type);

	field->name = column->name;
	field->typmod = column->typmod;
	field->is_array = get_array_type(element) == column->type;

	Oid type = field->is_array ? element : column->type;

	initStringInfo(&field->quoted_name);
	repl_json_write_string(repl_utf8(column->name, (int) strlen(column->name)),
						   &field->quoted_name);
	repl_printer_init(&field->printer, type);
	get_typlenbyvalalign(type, &field->typlen, &field->typbyval, &field->typalign);
	field->mapping = find_mapping(type, column->typmod, decimals);
}

/* What a schema says beyond the names of its type. */
static const char *
particulars(const DebeziumField *field)
{
	DebeziumWriter *write = field->mapping->write;

	if (write == repl_debezium_variable_decimal)
		return ",\"fields\":[" MEMBER("scale", "int32", false) "," MEMBER("value", "bytes",
																		  false) "]";
	if (write == write_point)
		return ",\"fields\":[" MEMBER("x", "double", false) "," MEMBER(
			"y", "double", false) "," MEMBER("wkb", "bytes", true) "," MEMBER("srid", "int32",
																			  true) "]";
	if (write == write_bits)
		return psprintf(",\"parameters\":{\"length\":\"%d\"}",
						field->typmod > 0 ? field->typmod : PG_INT32_MAX);
	if (write != repl_debezium_decimal)
		return "";
	if (field->printer.type == CASHOID)
		return psprintf(",\"parameters\":{\"scale\":\"%d\"}", repl_debezium_scale(field));
	return psprintf(",\"parameters\":{\"scale\":\"%d\",\"connect.decimal.precision\":\"%d\"}",
					repl_debezium_scale(field), (field->typmod - (int) VARHDRSZ) >> 16);
}

/* Leaves the object open. */
static void
describe_type(const DebeziumField *field, bool optional, StringInfo out)
{
	const Mapping *mapping = field->mapping;

	appendStringInfo(out, "{\"type\":\"%s\",\"optional\":%s", mapping->literal_type,
					 optional ? "true" : "false");
	if (mapping->semantic_type != NULL)
		appendStringInfo(out, ",\"name\":\"%s\",\"version\":1", mapping->semantic_type);
	appendStringInfoString(out, particulars(field));
}

void
repl_debezium_describe_field(const DebeziumField *field, bool optional, StringInfo out)
{
	if (field->is_array)
		appendStringInfoString(out, "{\"type\":\"array\",\"items\":");
	describe_type(field, optional || field->is_array, out);
	if (field->is_array)
		appendStringInfo(out, "},\"optional\":%s", optional ? "true" : "false");
	appendStringInfo(out, ",\"field\":%s}", field->quoted_name.data);
}

static void
write_array(DebeziumField *field, Datum value, StringInfo out)
{
	ArrayType *array = DatumGetArrayTypeP(value);
	Datum *items;
	bool *nulls;
	int count;

	if (ARR_NDIM(array) > 1)
		repl_debezium_refuse(field, "an array of arrays", CAST_HINT);
	deconstruct_array(array, ARR_ELEMTYPE(array), field->typlen, field->typbyval, field->typalign,
					  &items, &nulls, &count);
	repl_append_literal(out, "[");
	for (int i = 0; i < count; i++)
	{
		if (i > 0)
			repl_append_literal(out, ",");
		if (nulls[i])
			repl_append_literal(out, "null");
		else
			field->mapping->write(field, items[i], out);
	}
	repl_append_literal(out, "]");
}

void
repl_debezium_write_field(DebeziumField *field, Datum value, bool is_null, StringInfo out)
{
	repl_append(out, field->quoted_name.data, field->quoted_name.len);
	repl_append_literal(out, ":");
	if (is_null)
		repl_append_literal(out, "null");
	else if (field->is_array)
		write_array(field, value, out);
	else
		field->mapping->write(field, value, out);
}
