/*
 * json.c
 *	  Writes JSON with no lookup and, for the common types, no allocation per value.
 */
#include "postgres.h"

#include <ctype.h>

#include "catalog/pg_type_d.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/json.h"
#include "utils/lsyscache.h"

#include "target/encode/json.h"

typedef struct JsonColumn
{
	StringInfoData name; /* quoted, with the colon */
	Printer printer;
	Printer *element; /* of an array; else NULL */
	ArrayMetaState storage;
} JsonColumn;

struct JsonPlan
{
	const Layout *layout;
	JsonColumn *columns;

	/* Neighbouring records mostly share the second of their time. */
	TimestampTz last_second;
	StringInfoData last_second_text; /* empty at first */
};

static inline void
write_char(StringInfo out, char c)
{
	repl_append(out, &c, 1);
}

static inline void
terminate(StringInfo out)
{
	out->data[out->len] = '\0';
}

static inline bool
needs_escape(unsigned char c)
{
	return c < ' ' || c == '"' || c == '\\';
}

/* The same for any of eight bytes.  Subtracting sets the top bit of a byte that was below. */
static inline bool
word_needs_escape(const char *bytes)
{
	const uint64 ones = UINT64CONST(0x0101010101010101);
	uint64 word;

	memcpy(&word, bytes, sizeof(word));
	uint64 below =
		(word - ones * ' ') | ((word ^ ones * '"') - ones) | ((word ^ ones * '\\') - ones);

	return (below & ~word & ones * 0x80) != 0;
}

static inline const char *
find_escape(const char *at, const char *end)
{
	while (end - at >= (int) sizeof(uint64) && !word_needs_escape(at))
		at += sizeof(uint64);
	while (at < end && !needs_escape(*at))
		at++;
	return at;
}

static void
write_escape(StringInfo out, char c)
{
	static const char plain[] = "\"\\\n\r\t";
	static const char escaped[] = "\"\\nrt";
	const char *known = memchr(plain, c, sizeof(plain) - 1);

	if (known != NULL)
		repl_append(out, (char[]){'\\', escaped[known - plain]}, 2);
	else
		appendStringInfo(out, "\\u%04x", c);
}

void
repl_json_write_string(Utf8 text, StringInfo out)
{
	const char *end = text.data + text.length;

	write_char(out, '"');
	for (const char *at = text.data;;)
	{
		const char *special = find_escape(at, end);

		repl_append(out, at, (int) (special - at));
		if (special == end)
			break;
		write_escape(out, *special);
		at = special + 1;
	}
	write_char(out, '"');
	terminate(out);
}

/* JSON has no NaN and no infinity. */
static void
write_number(Utf8 text, StringInfo out)
{
	if (isdigit((unsigned char) text.data[text.length - 1]))
		repl_append(out, text.data, text.length);
	else
		repl_json_write_string(text, out);
}

static void
write_time(Oid type, Datum value, StringInfo out)
{
	const int utc = 0;
	char text[MAXDATELEN + 1];

	JsonEncodeDateTime(text, value, type, &utc);
	write_char(out, '"');
	repl_append(out, text, (int) strlen(text));
	write_char(out, '"');
}

static void
write_scalar(Printer *printer, Datum value, StringInfo out)
{
	switch (printer->type)
	{
		case BOOLOID:
			if (DatumGetBool(value))
				repl_append_literal(out, "true");
			else
				repl_append_literal(out, "false");
			break;
		case INT2OID:
		case INT4OID:
		case INT8OID:
		case OIDOID:
		case FLOAT4OID:
		case FLOAT8OID:
		case NUMERICOID:
			write_number(repl_print(printer, value), out);
			break;
		case DATEOID:
		case TIMESTAMPOID:
		case TIMESTAMPTZOID:
			write_time(printer->type, value, out);
			break;
		default:
			repl_json_write_string(repl_print(printer, value), out);
			break;
	}
}

static void
write_dimension(Printer *element, ArrayIterator items, const int *lengths, int depth,
				StringInfo out)
{
	write_char(out, '[');
	for (int i = 0; depth > 0 && i < lengths[0]; i++)
	{
		Datum value;
		bool is_null;

		if (i > 0)
			write_char(out, ',');
		if (depth > 1)
			write_dimension(element, items, lengths + 1, depth - 1, out);
		else if (array_iterate(items, &value, &is_null) && !is_null)
			write_scalar(element, value, out);
		else
			repl_append_literal(out, "null");
	}
	write_char(out, ']');
}

static void
write_array(JsonColumn *column, Datum value, StringInfo out)
{
	ArrayType *array = DatumGetArrayTypeP(value);

	for (int i = 0; i < ARR_NDIM(array); i++)
		if (ARR_LBOUND(array)[i] != 1)
		{
			write_scalar(&column->printer, value, out);
			return;
		}
	write_dimension(column->element, array_create_iterator(array, 0, &column->storage),
					ARR_DIMS(array), ARR_NDIM(array), out);
}

static void
plan_column(JsonColumn *column, const LayoutColumn *described)
{
	ArrayMetaState *storage = &column->storage;

	initStringInfo(&column->name);
	repl_json_write_string(repl_utf8(described->name, (int) strlen(described->name)),
						   &column->name);
	write_char(&column->name, ':');
	repl_printer_init(&column->printer, described->type);

	/* Vectors have an element type too, but a notation of their own. */
	storage->element_type = get_element_type(described->type);
	if (get_array_type(storage->element_type) != described->type)
		return;
	get_typlenbyvalalign(storage->element_type, &storage->typlen, &storage->typbyval,
						 &storage->typalign);
	column->element = palloc(sizeof(Printer));
	repl_printer_init(column->element, storage->element_type);
}

JsonPlan *
repl_json_plan(const Layout *layout)
{
	JsonPlan *plan = palloc0(sizeof(JsonPlan));

	plan->layout = layout;
	plan->columns = palloc0(sizeof(JsonColumn) * layout->ncolumns);
	for (int i = 0; i < layout->ncolumns; i++)
		plan_column(&plan->columns[i], &layout->columns[i]);
	initStringInfo(&plan->last_second_text);
	return plan;
}

static void
write_name(JsonPlan *plan, int column, StringInfo out)
{
	repl_append(out, plan->columns[column].name.data, plan->columns[column].name.len);
	terminate(out);
}

void
repl_json_write_value(JsonPlan *plan, const Row *row, int column, StringInfo out)
{
	JsonColumn *planned = &plan->columns[column];

	if (row->nulls[column])
		repl_append_literal(out, "null");
	else if (planned->element != NULL)
		write_array(planned, row->values[column], out);
	else
		write_scalar(&planned->printer, row->values[column], out);
	terminate(out);
}

static void
write_operation(const Record *record, StringInfo out)
{
	repl_append(out, (char[]){'"', (char) record->operation, '"'}, 3);
}

static void
write_sequence(const Record *record, StringInfo out)
{
	char digits[MAXINT8LEN + 1];

	if (record->operation == OPERATION_LOAD)
		repl_append_literal(out, "null");
	else
		repl_append(out, digits, pg_lltoa(record->sequence, digits));
}

/* Goes between the seconds and the zone of the time that was just written. */
static void
insert_fraction(int microseconds, StringInfo out)
{
	static const char zone[] = "+00:00\"";
	char digits[1 + MAX_TIMESTAMP_PRECISION] = ".";
	char *end = pg_ultostr_zeropad(digits + 1, microseconds, MAX_TIMESTAMP_PRECISION);

	while (end[-1] == '0')
		end--;
	out->len -= (int) strlen(zone);
	repl_append(out, digits, (int) (end - digits));
	repl_append_literal(out, zone);
}

static void
write_stamp(JsonPlan *plan, const Record *record, StringInfo out)
{
	StringInfo text = &plan->last_second_text;
	TimestampTz time = record->stamp.time;
	int fraction = time > 0 && !TIMESTAMP_IS_NOEND(time) ? (int) (time % USECS_PER_SEC) : 0;

	if (text->len == 0 || plan->last_second != time - fraction)
	{
		plan->last_second = time - fraction;
		resetStringInfo(text);
		write_time(TIMESTAMPTZOID, TimestampTzGetDatum(plan->last_second), text);
	}
	repl_append(out, text->data, text->len);
	if (fraction > 0)
		insert_fraction(fraction, out);
}

void
repl_json_write_fields(JsonPlan *plan, const Record *record, StringInfo out)
{
	repl_append_literal(out, "\"" OPERATION_FIELD "\":");
	write_operation(record, out);
	repl_append_literal(out, ",\"" SEQUENCE_FIELD "\":");
	write_sequence(record, out);
	repl_append_literal(out, ",\"" TIMESTAMP_FIELD "\":");
	write_stamp(plan, record, out);
	terminate(out);
}

/* Of the columns at "positions", or of all if that is NULL.  A comma follows each. */
static void
write_members(JsonPlan *plan, const Row *row, const int *positions, int count, StringInfo out)
{
	for (int i = 0; i < count; i++)
	{
		int column = positions != NULL ? positions[i] : i;

		write_name(plan, column, out);
		repl_json_write_value(plan, row, column, out);
		write_char(out, ',');
	}
}

static void
write_object(JsonPlan *plan, const Row *row, const int *positions, int count, StringInfo out)
{
	write_char(out, '{');
	write_members(plan, row, positions, count, out);
	if (count > 0)
		out->len--;
	appendStringInfoCharMacro(out, '}');
}

void
repl_json_write_row(JsonPlan *plan, const Row *row, StringInfo out)
{
	write_object(plan, row, NULL, plan->layout->ncolumns, out);
}

void
repl_json_write_key(JsonPlan *plan, const Row *row, StringInfo out)
{
	write_object(plan, row, plan->layout->keys, plan->layout->nkeys, out);
}

void
repl_json_write_record(JsonPlan *plan, const Record *record, StringInfo out)
{
	write_char(out, '{');
	write_members(plan, record->row, NULL, plan->layout->ncolumns, out);
	repl_json_write_fields(plan, record, out);
	appendStringInfoCharMacro(out, '}');
}

void
repl_json_write_record_values(JsonPlan *plan, const Record *record, StringInfo out)
{
	write_char(out, '[');
	for (int i = 0; i < plan->layout->ncolumns; i++)
	{
		repl_json_write_value(plan, record->row, i, out);
		write_char(out, ',');
	}
	write_operation(record, out);
	write_char(out, ',');
	write_sequence(record, out);
	write_char(out, ',');
	write_stamp(plan, record, out);
	appendStringInfoCharMacro(out, ']');
}
