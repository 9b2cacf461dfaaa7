/*
 * lines.c
 *	  Writes values as BigQuery reads them, and finds those that it would refuse or change.
 *
 * One such value would fail the whole job, with no word on whose row it was.
 */
#include "postgres.h"

#include "catalog/pg_type_d.h"
#include "common/base64.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/date.h"
#include "utils/lsyscache.h"
#include "utils/numeric.h"
#include "utils/timestamp.h"

#include "compat.h"
#include "target/bigquery/lines.h"
#include "target/encode/json.h"

#define MAX_LINE_BYTES (100 * 1000 * 1000)
#define BIGNUMERIC_WHOLE_DIGITS 38 /* and a part of one more */
#define BIGNUMERIC_STEM                                                                            \
	"578960446186580977117854925043439539266.3499233282028201972879200395656481996"
#define BIGNUMERIC_LEAST "-" BIGNUMERIC_STEM "8"
#define BIGNUMERIC_MOST BIGNUMERIC_STEM "7"

/* 0001-01-01 and 10000-01-01, in days from 2000-01-01. */
#define FIRST_DAY (-730119)
#define END_DAY 2921940

/* A change that is in the outbox stays as it is, so a projection alone would not help. */
#define REMEDY                                                                                     \
	"Set on_error to 'quarantine'. To keep such values, also cast the column to text in a projection."

typedef struct Misfit
{
	int sqlerrcode;
	const char *detail;
	const char *hint;
} Misfit;

static const Misfit wide_decimal = {
	ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE,
	"A BIGNUMERIC has 38 decimal places, and lies within about 5.79e38 of zero.",
	"Set the server's clamp_decimals, or set on_error to 'quarantine'."};
static const Misfit not_a_number = {ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE, "Its decimals have no NaN.",
									REMEDY};
static const Misfit far_time = {ERRCODE_DATETIME_FIELD_OVERFLOW,
								"Its years run from 1 to 9999, and its days end before 24:00.",
								REMEDY};
static const Misfit null_element = {ERRCODE_NULL_VALUE_NOT_ALLOWED,
									"Its arrays have no null elements.", REMEDY};
static const Misfit odd_array = {ERRCODE_ARRAY_SUBSCRIPT_ERROR,
								 "Its arrays have one dimension, and no lower bound of their own.",
								 REMEDY};
static const Misfit long_row = {
	ERRCODE_PROGRAM_LIMIT_EXCEEDED, "A row may take 100 MB as JSON.",
	"Set on_error to 'quarantine'. To keep such rows, also leave the column out with exclude_columns."};

typedef struct LineColumn
{
	Field field;
	Utf8 key;				/* the quoted name, and a colon */
	ArrayMetaState storage; /* of an array */
} LineColumn;

struct LineWriter
{
	Layout scalars; /* the layout, with the types of elements in place of arrays */
	JsonPlan *json; /* for that */
	Row row;		/* to hand it one value at a time */
	LineColumn *columns;
	bool has_arrays;
	bool clamps_decimals;
	StringInfoData empty_arrays; /* their quoted names, each after a comma */
};

static void
write_usual(LineWriter *writer, int column, Datum value, StringInfo out)
{
	writer->row.values[column] = value;
	repl_json_write_value(writer->json, &writer->row, column, out);
}

/* A bare number would pass through a double. */
static void
write_quoted(LineWriter *writer, int column, Datum value, StringInfo out)
{
	repl_append_literal(out, "\"");
	write_usual(writer, column, value, out);
	repl_append_literal(out, "\"");
}

/* As "-0" it could be read as an integer, which has no sign. */
static void
write_float(LineWriter *writer, int column, Datum value, StringInfo out)
{
	int start = out->len;

	write_usual(writer, column, value, out);
	if (strcmp(out->data + start, "-0") == 0)
		repl_append_literal(out, ".0");
}

static void
write_bytes(Datum value, StringInfo out)
{
	bytea *bytes = DatumGetByteaPP(value);
	int length = (int) VARSIZE_ANY_EXHDR(bytes);
	int room = pg_b64_enc_len(length);

	repl_append_literal(out, "\"");
	enlargeStringInfo(out, room);
	out->len += pg_b64_encode((void *) VARDATA_ANY(bytes), length, out->data + out->len, room);
	repl_append_literal(out, "\"");
}

static Datum
numeric_from(const char *text)
{
	return DirectFunctionCall3(numeric_in, CStringGetDatum(text), ObjectIdGetDatum(InvalidOid),
							   Int32GetDatum(-1));
}

static char *
numeric_text(Datum value)
{
	return DatumGetCString(DirectFunctionCall1(numeric_out, value));
}

static Datum
nearest_bignumeric(Datum value)
{
	value = DirectFunctionCall2(numeric_larger, value, numeric_from(BIGNUMERIC_LEAST));
	value = DirectFunctionCall2(numeric_smaller, value, numeric_from(BIGNUMERIC_MOST));
	return DirectFunctionCall2(numeric_round, value, Int32GetDatum(BIGNUMERIC_SCALE));
}

static bool
surely_fits(const char *digits)
{
	size_t whole = strcspn(digits, ".");

	return whole <= BIGNUMERIC_WHOLE_DIGITS && strlen(digits + whole) <= 1 + BIGNUMERIC_SCALE;
}

/* A column is a NUMERIC only if all its numbers fit one. */
static const Misfit *
write_decimal(const LineWriter *writer, Datum value, StringInfo out)
{
	Numeric number = DatumGetNumeric(value);
	char *digits = numeric_text(NumericGetDatum(number));

	if (numeric_is_nan(number))
		return &not_a_number;
	if (numeric_is_inf(number) || !surely_fits(digits))
	{
		Datum nearest = nearest_bignumeric(value);

		if (!writer->clamps_decimals &&
			!DatumGetBool(DirectFunctionCall2(numeric_eq, nearest, value)))
			return &wide_decimal;
		digits = numeric_text(nearest);
	}
	repl_json_write_string((Utf8){digits, (int) strlen(digits)}, out);
	return NULL;
}

static bool
is_in_calendar(FieldType type, Datum value)
{
	switch (type)
	{
		case FIELD_DATE:
			return DatumGetDateADT(value) >= FIRST_DAY && DatumGetDateADT(value) < END_DAY;
		case FIELD_TIME:
			return DatumGetTimeADT(value) < USECS_PER_DAY;
		case FIELD_DATETIME:
		case FIELD_TIMESTAMP:
			return DatumGetTimestamp(value) >= FIRST_DAY * USECS_PER_DAY &&
				   DatumGetTimestamp(value) < END_DAY * USECS_PER_DAY;
		default:
			return true;
	}
}

static const Misfit *
write_scalar(LineWriter *writer, int column, Datum value, StringInfo out)
{
	FieldType type = writer->columns[column].field.type;

	if (!is_in_calendar(type, value))
		return &far_time;
	if (type == FIELD_NUMERIC || type == FIELD_BIGNUMERIC)
		return write_decimal(writer, value, out);
	if (type == FIELD_BYTES)
		write_bytes(value, out);
	else if (type == FIELD_FLOAT)
		write_float(writer, column, value, out);
	else if (writer->scalars.columns[column].type == INT8OID)
		write_quoted(writer, column, value, out);
	else
		write_usual(writer, column, value, out);
	return NULL;
}

static const Misfit *
write_array(LineWriter *writer, int column, ArrayType *array, StringInfo out)
{
	LineColumn *planned = &writer->columns[column];
	ArrayIterator items = array_create_iterator(array, 0, &planned->storage);
	const Misfit *misfit = NULL;
	Datum value;
	bool is_null;

	if (ARR_NDIM(array) == 0)
		appendStringInfo(&writer->empty_arrays, ",\"%s\"", planned->field.name);
	else if (ARR_NDIM(array) > 1 || ARR_LBOUND(array)[0] != 1)
		return &odd_array;
	repl_append_literal(out, "[");
	for (int i = 0; misfit == NULL && array_iterate(items, &value, &is_null); i++)
	{
		if (i > 0)
			repl_append_literal(out, ",");
		misfit = is_null ? &null_element : write_scalar(writer, column, value, out);
	}
	repl_append_literal(out, "]");
	return misfit;
}

static const Misfit *
write_member(LineWriter *writer, const Row *row, int column, StringInfo out)
{
	const LineColumn *planned = &writer->columns[column];
	Datum value = row->values[column];

	repl_append(out, planned->key.data, planned->key.length);
	if (row->nulls[column])
	{
		appendStringInfoString(out, planned->field.is_repeated ? "[]" : "null");
		return NULL;
	}
	/* Its text might not even fit in memory. */
	if (writer->scalars.columns[column].typlen == -1 &&
		VARSIZE_ANY(DatumGetPointer(value)) > MAX_LINE_BYTES)
		return &long_row;
	if (planned->field.is_repeated)
		return write_array(writer, column, DatumGetArrayTypeP(value), out);
	return write_scalar(writer, column, value, out);
}

static void
write_own_fields(LineWriter *writer, const Record *record, StringInfo out)
{
	const StringInfoData *names = &writer->empty_arrays;

	repl_json_write_fields(writer->json, record, out);
	if (writer->has_arrays)
		appendStringInfo(out, ",\"" EMPTY_ARRAYS_FIELD "\":[%s]",
						 names->len > 0 ? names->data + 1 : "");
}

static ErrorData *
error_about(const Misfit *misfit, const char *column)
{
	ErrorData *error = palloc(sizeof(ErrorData));

	*error = (ErrorData){
		.elevel = ERROR,
		.sqlerrcode = misfit->sqlerrcode,
		.message = psprintf("BigQuery cannot hold a value of column \"%s\"", column),
		.detail = pstrdup(misfit->detail),
		.hint = pstrdup(misfit->hint),
	};
	return error;
}

ErrorData *
repl_bq_write_line(LineWriter *writer, const Record *record, StringInfo out)
{
	int start = out->len;

	resetStringInfo(&writer->empty_arrays);
	repl_append_literal(out, "{");
	for (int i = 0; i < writer->scalars.ncolumns; i++)
	{
		const Misfit *misfit = write_member(writer, record->row, i, out);

		if (misfit != NULL || out->len - start > MAX_LINE_BYTES)
		{
			out->len = start;
			return error_about(misfit != NULL ? misfit : &long_row,
							   writer->scalars.columns[i].name);
		}
		repl_append_literal(out, ",");
	}
	write_own_fields(writer, record, out);
	repl_append_literal(out, "}\n");
	return NULL;
}

static void
plan_column(LineColumn *planned, LayoutColumn *scalar, Field field)
{
	ArrayMetaState *storage = &planned->storage;
	char *key = psprintf("\"%s\":", field.name);

	planned->field = field;
	planned->key = (Utf8){key, (int) strlen(key)};
	if (!field.is_repeated)
		return;
	scalar->type = storage->element_type = get_element_type(scalar->type);
	get_typlenbyvalalign(scalar->type, &storage->typlen, &storage->typbyval, &storage->typalign);
}

LineWriter *
repl_bq_line_writer(const Layout *layout, FieldPlan fields, bool clamps_decimals)
{
	LineWriter *writer = palloc(sizeof(LineWriter));
	int count = layout->ncolumns;

	*writer = (LineWriter){
		.scalars = {.ncolumns = count, .columns = palloc(sizeof(LayoutColumn) * count)},
		.row = {.values = palloc(sizeof(Datum) * count), .nulls = palloc0(sizeof(bool) * count)},
		.columns = palloc0(sizeof(LineColumn) * count),
		.has_arrays = fields.has_arrays,
		.clamps_decimals = clamps_decimals,
	};
	for (int i = 0; i < count; i++)
	{
		writer->scalars.columns[i] = layout->columns[i];
		plan_column(&writer->columns[i], &writer->scalars.columns[i], fields.columns[i]);
	}
	writer->json = repl_json_plan(&writer->scalars);
	initStringInfo(&writer->empty_arrays);
	return writer;
}
