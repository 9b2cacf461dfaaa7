/*
 * fields.c
 *	  Gives columns their types and names in BigQuery.
 *
 * A column whose field has another type gets a second field, with the type after its name.
 */
#include "postgres.h"

#include "catalog/pg_type_d.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/formatting.h"
#include "utils/lsyscache.h"

#include "support/support.h"
#include "target/bigquery/client.h"
#include "target/bigquery/fields.h"
#include "target/bigquery/names.h"

#define NUMERIC_WHOLE_DIGITS 29
#define NUMERIC_PLACES 9
#define MAX_FIELDS 10000
#define ARRAY_SUFFIX "_array"

/* The API replies with the first name, and takes both. */
static const char *const type_names[FIELD_OTHER][2] = {
	[FIELD_STRING] = {"STRING"},
	[FIELD_BYTES] = {"BYTES"},
	[FIELD_BOOLEAN] = {"BOOLEAN", "BOOL"},
	[FIELD_INTEGER] = {"INTEGER", "INT64"},
	[FIELD_FLOAT] = {"FLOAT", "FLOAT64"},
	[FIELD_NUMERIC] = {"NUMERIC", "DECIMAL"},
	[FIELD_BIGNUMERIC] = {"BIGNUMERIC", "BIGDECIMAL"},
	[FIELD_DATE] = {"DATE"},
	[FIELD_TIME] = {"TIME"},
	[FIELD_DATETIME] = {"DATETIME"},
	[FIELD_TIMESTAMP] = {"TIMESTAMP"},
};

typedef struct Schema
{
	const char *table;
	List *fields;
	List *texts; /* of each field, in JSON */
} Schema;

static FieldType
type_named(const char *name)
{
	FieldType type = 0;

	while (type < FIELD_OTHER && !repl_text_equal(name, type_names[type][0]) &&
		   (name == NULL || !repl_text_equal(name, type_names[type][1])))
		type++;
	return type;
}

static Field
decimal_field(int32 typmod)
{
	if (typmod < VARHDRSZ)
		return (Field){.type = FIELD_BIGNUMERIC, .scale = BIGNUMERIC_SCALE};

	int32 limits = typmod - VARHDRSZ;
	int scale = ((limits & 0x7ff) ^ 0x400) - 0x400; /* eleven bits, with a sign */
	bool is_small = (limits >> 16) - scale <= NUMERIC_WHOLE_DIGITS && scale <= NUMERIC_PLACES;

	return (Field){.type = is_small ? FIELD_NUMERIC : FIELD_BIGNUMERIC,
				   .scale = Min(scale, BIGNUMERIC_SCALE)};
}

/* BigQuery's JSON rounds long numbers, so json and jsonb are among the strings. */
static FieldType
plain_type(Oid type)
{
	switch (type)
	{
		case BOOLOID:
			return FIELD_BOOLEAN;
		case INT2OID:
		case INT4OID:
		case INT8OID:
		case OIDOID:
			return FIELD_INTEGER;
		case FLOAT4OID:
		case FLOAT8OID:
			return FIELD_FLOAT;
		case BYTEAOID:
			return FIELD_BYTES;
		case DATEOID:
			return FIELD_DATE;
		case TIMEOID:
			return FIELD_TIME;
		case TIMESTAMPOID:
			return FIELD_DATETIME;
		case TIMESTAMPTZOID:
			return FIELD_TIMESTAMP;
		default:
			return FIELD_STRING;
	}
}

/* Vectors have an element type too, but a notation of their own. */
static Field
field_for(const LayoutColumn *column)
{
	Oid element = get_element_type(column->type);
	bool is_array = OidIsValid(element) && get_array_type(element) == column->type;
	Oid type = is_array ? element : column->type;
	Field field =
		type == NUMERICOID ? decimal_field(column->typmod) : (Field){.type = plain_type(type)};

	field.is_repeated = is_array;
	return field;
}

static void
append_field(Schema *schema, Field field, char *text)
{
	if (list_length(schema->fields) == MAX_FIELDS)
		ereport(ERROR, errcode(ERRCODE_FDW_ERROR),
				errmsg("BigQuery table \"%s\" would have more than %d columns", schema->table,
					   MAX_FIELDS),
				errhint("Drop the columns that are no longer fed there."));
	schema->fields = lappend(schema->fields, memcpy(palloc(sizeof(Field)), &field, sizeof(Field)));
	schema->texts = lappend(schema->texts, text);
}

static void
read_field(Schema *schema, Json described)
{
	const char *mode = repl_json_member_text(described, "mode");
	Field field = {
		.name = repl_json_member_text(described, "name"),
		.type = type_named(repl_json_member_text(described, "type")),
		.is_repeated = repl_text_equal(mode, "REPEATED"),
		.scale = repl_bq_number(described, "precision") > 0
					 ? (int) repl_bq_number(described, "scale")
					 : BIGNUMERIC_SCALE,
	};

	if (field.name == NULL)
		field.name = "";
	if (repl_text_equal(mode, "REQUIRED") &&
		repl_json_member_text(described, "defaultValueExpression") == NULL)
		ereport(
			ERROR, errcode(ERRCODE_INVALID_TABLE_DEFINITION),
			errmsg("column \"%s\" of BigQuery table \"%s\" is REQUIRED", field.name, schema->table),
			errdetail("The record of a TRUNCATE or a reload is null in each column."),
			errhint("Run ALTER COLUMN ... DROP NOT NULL there."));
	append_field(schema, field, pnstrdup(described.start, described.length));
}

static Schema
read_schema(Json described, const char *table)
{
	Schema schema = {.table = table};
	Json fields = repl_json_member(described, "fields");
	Json field;

	if (repl_json_is_array(fields))
		for (JsonCursor *cursor = repl_json_enter(fields); repl_json_next(cursor, NULL, &field);)
			read_field(&schema, field);
	return schema;
}

/* BigQuery keeps the case of a name, but does not tell names apart by it. */
static const Field *
find_field(const Schema *schema, const char *name)
{
	CHECK_FOR_INTERRUPTS();
	foreach_item (Field, field, schema->fields)
		if (pg_strcasecmp(field->name, name) == 0)
			return field;
	return NULL;
}

static bool
holds(const Field *field, const Field *wanted)
{
	return (field->type == wanted->type ||
			(field->type == FIELD_BIGNUMERIC && wanted->type == FIELD_NUMERIC)) &&
		   field->is_repeated == wanted->is_repeated && field->scale >= wanted->scale;
}

/* Adds the field unless it is there.  One that is named otherwise says which column it is for. */
static void
provide(Schema *schema, Field wanted, const char *column)
{
	const Field *present = find_field(schema, wanted.name);
	const char *type = type_names[wanted.type][0];

	if (present != NULL && !holds(present, &wanted))
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("column \"%s\" of BigQuery table \"%s\" is not of type %s%s", wanted.name,
					   schema->table, wanted.is_repeated ? "REPEATED " : "", type),
				errhint("Rename or drop that column there."));
	if (present != NULL)
		return;
	append_field(schema, wanted,
				 psprintf("{\"name\":\"%s\",\"type\":\"%s\",\"mode\":\"%s\"%s}", wanted.name, type,
						  wanted.is_repeated ? "REPEATED" : "NULLABLE",
						  strcmp(wanted.name, column) == 0
							  ? ""
							  : psprintf(",\"description\":%s", repl_bq_quote(column))));
}

static void
provide_own(Schema *schema, const char *name, FieldType type, bool is_repeated)
{
	provide(schema, (Field){.name = name, .type = type, .is_repeated = is_repeated}, name);
}

static char *
type_suffix(FieldType type, bool is_repeated)
{
	const char *name = type_names[type][0];

	return psprintf("__%s%s", asc_tolower(name, strlen(name)), is_repeated ? ARRAY_SUFFIX : "");
}

static bool
ends_with(const char *name, const char *suffix)
{
	size_t length = strlen(name);

	return length > strlen(suffix) && pg_strcasecmp(name + length - strlen(suffix), suffix) == 0;
}

/* Might we give this name to a field of our own, or to another column's second one? */
static bool
is_kept_back(const char *name)
{
	if (strstr(name, "__") == NULL)
		return false;
	for (FieldType type = 0; type < FIELD_OTHER; type++)
		if (ends_with(name, type_suffix(type, false)) || ends_with(name, type_suffix(type, true)))
			return true;
	return pg_strcasecmp(name, EMPTY_ARRAYS_FIELD) == 0 ||
		   pg_strcasecmp(name, OPERATION_FIELD) == 0 || pg_strcasecmp(name, SEQUENCE_FIELD) == 0 ||
		   pg_strcasecmp(name, TIMESTAMP_FIELD) == 0;
}

/* Of names that differ only in case, the first to come keeps its own. */
static const char *
first_name(const Schema *schema, const char *column)
{
	const Field *namesake = find_field(schema, column);
	bool is_taken = namesake != NULL && strcmp(namesake->name, column) != 0;

	return repl_bq_is_field_name(column) && !is_kept_back(column) && !is_taken
			   ? column
			   : repl_bq_changed_field_name(column);
}

/* With the type behind it, a name such as _file gets a beginning that is reserved. */
static const char *
second_name(const Field *field)
{
	char *name = psprintf("%s%s", field->name, type_suffix(field->type, field->is_repeated));

	return repl_bq_is_field_name(name) ? name : repl_bq_changed_field_name(name);
}

static Field
place_column(Schema *schema, const LayoutColumn *column)
{
	Field wanted = field_for(column);

	wanted.name = first_name(schema, column->name);

	const Field *present = find_field(schema, wanted.name);

	if (present != NULL && !holds(present, &wanted))
		wanted.name = second_name(&wanted);
	provide(schema, wanted, column->name);
	return wanted;
}

/* It takes two odd names with one checksum. */
static void
check_is_alone(const Layout *layout, const Field *fields, int column)
{
	for (int i = 0; i < column; i++)
		if (pg_strcasecmp(fields[i].name, fields[column].name) == 0)
			ereport(ERROR, errcode(ERRCODE_DUPLICATE_COLUMN),
					errmsg("columns \"%s\" and \"%s\" would have one name in BigQuery",
						   layout->columns[i].name, layout->columns[column].name),
					errhint("Give one of them another name in a projection."));
}

FieldPlan
repl_bq_plan_fields(const Layout *layout, Json described, const char *table)
{
	Schema schema = read_schema(described, table);
	int count_before = list_length(schema.fields);
	FieldPlan plan = {.columns = palloc(sizeof(Field) * layout->ncolumns)};

	for (int i = 0; i < layout->ncolumns; i++)
	{
		plan.columns[i] = place_column(&schema, &layout->columns[i]);
		plan.has_arrays |= plan.columns[i].is_repeated;
		check_is_alone(layout, plan.columns, i);
	}
	provide_own(&schema, OPERATION_FIELD, FIELD_STRING, false);
	provide_own(&schema, SEQUENCE_FIELD, FIELD_INTEGER, false);
	provide_own(&schema, TIMESTAMP_FIELD, FIELD_TIMESTAMP, false);
	if (plan.has_arrays)
		provide_own(&schema, EMPTY_ARRAYS_FIELD, FIELD_STRING, true);
	if (list_length(schema.fields) > count_before)
		plan.schema = psprintf("{\"fields\":[%s]}", repl_text_join(schema.texts, ",", false));
	return plan;
}
