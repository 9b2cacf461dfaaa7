/*
 * fields.h
 *	  One column in the terms of Debezium's default type mappings.
 */
#ifndef REPL_DEBEZIUM_FIELDS_H
#define REPL_DEBEZIUM_FIELDS_H

#include "target/encode/json.h"
#include "target/kafka/options.h"

#define CAST_HINT "Cast the column to text in the table's projection."

/* A field of a struct, in a schema. */
#define MEMBER(name, type, optional)                                                               \
	"{\"type\":\"" type "\",\"optional\":" #optional ",\"field\":\"" name "\"}"

/* For an array, all but the name is about its elements. */
typedef struct DebeziumField
{
	const char *name;
	StringInfoData quoted_name;
	bool is_array;
	int32 typmod;
	Printer printer;
	const struct Mapping *mapping;
	int16 typlen;
	bool typbyval;
	char typalign;
} DebeziumField;

extern void repl_debezium_plan_field(DebeziumField *field, const LayoutColumn *column,
									 DecimalMode decimals);
/* As an element of a struct's "fields". */
extern void repl_debezium_describe_field(const DebeziumField *field, bool optional, StringInfo out);
/* As a member of an object. */
extern void repl_debezium_write_field(DebeziumField *field, Datum value, bool is_null,
									  StringInfo out);

/*
 * For the writers of single types.
 */

typedef void DebeziumWriter(DebeziumField *field, Datum value, StringInfo out);

static inline bool
repl_numeral_is_finite(Utf8 number)
{
	return isdigit((unsigned char) number.data[number.length - 1]);
}

extern void repl_debezium_write_integer(int64 number, StringInfo out);
/* NaN and the infinities become strings. */
extern void repl_debezium_write_numeral(Utf8 text, StringInfo out);
extern void repl_debezium_write_base64(const uint8 *bytes, int length, StringInfo out);
/* Raises an error about data. */
extern void repl_debezium_refuse(const DebeziumField *field, const char *what, const char *hint);

/* decimals.c */
extern int repl_debezium_scale(const DebeziumField *field);
extern DebeziumWriter repl_debezium_decimal;
extern DebeziumWriter repl_debezium_variable_decimal;
extern DebeziumWriter repl_debezium_decimal_string;
extern DebeziumWriter repl_debezium_decimal_double;

/* times.c */
extern bool repl_debezium_counts_milliseconds(int32 typmod);
extern DebeziumWriter repl_debezium_date;
extern DebeziumWriter repl_debezium_time;
extern DebeziumWriter repl_debezium_timestamp;
extern DebeziumWriter repl_debezium_zoned_timestamp;
extern DebeziumWriter repl_debezium_zoned_time;
extern DebeziumWriter repl_debezium_duration;

#endif /* REPL_DEBEZIUM_FIELDS_H */
