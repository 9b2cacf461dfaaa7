/*
 * vector.c
 *	  Maps PostgreSQL's types and values to DuckDB's, and never rounds.
 */
#include "postgres.h"

#include <math.h>

#include "catalog/pg_type_d.h"
#include "common/int.h"
#include "port/pg_bswap.h"
#include "utils/date.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"
#include "utils/uuid.h"

#include "compat.h"
#include "target/files/parquet/decimal.h"
#include "target/files/parquet/vector.h"

#define DAYS_FROM_1970_TO_2000 (POSTGRES_EPOCH_JDATE - UNIX_EPOCH_JDATE)

/* Intervals are not here: Parquet's have no sign, and no microseconds. */
static const struct
{
	Oid type;
	DuckType counterpart;
	int width;
} counterparts[] = {
	{BOOLOID, DUCK_BOOLEAN, sizeof(bool)},
	{INT2OID, DUCK_SMALLINT, sizeof(int16)},
	{INT4OID, DUCK_INTEGER, sizeof(int32)},
	{INT8OID, DUCK_BIGINT, sizeof(int64)},
	{OIDOID, DUCK_BIGINT, sizeof(int64)},
	{FLOAT4OID, DUCK_FLOAT, sizeof(float4)},
	{FLOAT8OID, DUCK_DOUBLE, sizeof(float8)},
	{DATEOID, DUCK_DATE, sizeof(int32)},
	{TIMEOID, DUCK_TIME, sizeof(int64)},
	{TIMESTAMPOID, DUCK_TIMESTAMP, sizeof(int64)},
	{TIMESTAMPTZOID, DUCK_TIMESTAMP_TZ, sizeof(int64)},
	{UUIDOID, DUCK_UUID, sizeof(DuckHugeInt)},
	{BYTEAOID, DUCK_BLOB, sizeof(DuckString)},
};

static void
choose_list(Vector *vector, Oid element_type, int32 typmod)
{
	ArrayMetaState *storage = &vector->storage;

	storage->element_type = element_type;
	get_typlenbyvalalign(element_type, &storage->typlen, &storage->typbyval, &storage->typalign);
	vector->elements = palloc(sizeof(Vector));
	repl_vector_init(vector->elements, element_type, typmod, false, 1);
	vector->type = (DuckColumnType){DUCK_LIST, .element = &vector->elements->type};
	vector->width = sizeof(DuckListEntry);
}

static void
choose_type(Vector *vector, Oid type, int32 typmod)
{
	vector->type.is_json = type == JSONOID || type == JSONBOID;
	for (size_t i = 0; i < lengthof(counterparts); i++)
		if (counterparts[i].type == type)
		{
			vector->type.id = counterparts[i].counterpart;
			vector->width = counterparts[i].width;
		}
	if (type == NUMERICOID && repl_decimal_type(typmod, &vector->type))
		vector->width = repl_decimal_width(&vector->type);
	if (get_array_type(get_element_type(type)) == type)
		choose_list(vector, get_element_type(type), typmod);
}

void
repl_vector_init(Vector *vector, Oid type, int32 typmod, bool as_text, int capacity)
{
	*vector = (Vector){.type.id = DUCK_VARCHAR, .width = sizeof(DuckString), .capacity = capacity};
	if (!as_text)
		choose_type(vector, type, typmod);
	vector->values = palloc((Size) capacity * vector->width);
	vector->nulls = palloc(capacity * sizeof(bool));
	repl_printer_init(&vector->printer, type);
}

static void
set_string(DuckString *slot, const char *bytes, int length, Heap *heap)
{
	*slot = (DuckString){.inlined.length = length};
	if (length <= DUCK_INLINE_LENGTH)
	{
		memcpy(slot->inlined.bytes, bytes, length);
		return;
	}
	memcpy(slot->apart.prefix, bytes, sizeof(slot->apart.prefix));
	slot->apart.address = heap->strings.len;
	repl_append(&heap->strings, bytes, length);
}

/* DuckDB flips the top bit, so that they sort as their bytes do. */
static void
set_uuid(DuckHugeInt *slot, const pg_uuid_t *uuid)
{
	uint64 halves[2];

	memcpy(halves, uuid->data, sizeof(halves));
	slot->upper = (int64) (pg_ntoh64(halves[0]) ^ (UINT64CONST(1) << 63));
	slot->lower = pg_ntoh64(halves[1]);
}

/* Infinity is the largest number, here and for timestamps, as DuckDB has it. */
static int32
days_since_1970(DateADT date)
{
	if (DATE_NOT_FINITE(date))
		return date > 0 ? PG_INT32_MAX : -PG_INT32_MAX;
	return date + DAYS_FROM_1970_TO_2000;
}

static bool
set_timestamp(int64 *slot, Timestamp time)
{
	if (TIMESTAMP_NOT_FINITE(time))
	{
		*slot = time > 0 ? PG_INT64_MAX : -PG_INT64_MAX;
		return true;
	}
	return !pg_add_s64_overflow(time, DAYS_FROM_1970_TO_2000 * USECS_PER_DAY, slot) &&
		   *slot != PG_INT64_MAX;
}

static float8
note_float(float8 value, Heap *heap)
{
	heap->has_negative_zero |= value == 0 && signbit(value);
	return value;
}

static void
reserve(Vector *vector, int count)
{
	if (count <= vector->capacity)
		return;
	vector->capacity = Max(count, 2 * vector->capacity);
	vector->values = repalloc_huge(vector->values, (Size) vector->capacity * vector->width);
	vector->nulls = repalloc(vector->nulls, vector->capacity * sizeof(bool));
}

static bool
is_list(const ArrayType *array)
{
	return ARR_NDIM(array) == 0 || (ARR_NDIM(array) == 1 && ARR_LBOUND(array)[0] == 1);
}

static bool
set_list(Vector *vector, DuckListEntry *slot, ArrayType *array, Heap *heap)
{
	if (!is_list(array))
		return false;
	int count = ARR_NDIM(array) == 0 ? 0 : ARR_DIMS(array)[0];
	ArrayIterator items = array_create_iterator(array, 0, &vector->storage);
	Datum value;
	bool is_null;

	reserve(vector->elements, vector->nelements + count);
	for (int i = 0; array_iterate(items, &value, &is_null); i++)
		if (!repl_vector_set(vector->elements, vector->nelements + i, value, is_null, heap))
			return false;
	*slot = (DuckListEntry){vector->nelements, count};
	vector->nelements += count;
	heap->element_bytes += (int64) count * vector->elements->width;
	return true;
}

bool
repl_vector_set(Vector *vector, int position, Datum value, bool is_null, Heap *heap)
{
	void *slot = vector->values + (Size) position * vector->width;
	Utf8 text;

	vector->nulls[position] = is_null;
	if (is_null)
	{
		memset(slot, 0, vector->width);
		return true;
	}
	switch (vector->type.id)
	{
		case DUCK_BOOLEAN:
			*(bool *) slot = DatumGetBool(value);
			break;
		case DUCK_SMALLINT:
			*(int16 *) slot = DatumGetInt16(value);
			break;
		case DUCK_INTEGER:
			*(int32 *) slot = DatumGetInt32(value);
			break;
		case DUCK_BIGINT:
			*(int64 *) slot =
				vector->printer.type == OIDOID ? DatumGetObjectId(value) : DatumGetInt64(value);
			break;
		case DUCK_FLOAT:
			*(float4 *) slot = (float4) note_float(DatumGetFloat4(value), heap);
			break;
		case DUCK_DOUBLE:
			*(float8 *) slot = note_float(DatumGetFloat8(value), heap);
			break;
		case DUCK_DATE:
			*(int32 *) slot = days_since_1970(DatumGetDateADT(value));
			break;
		case DUCK_UUID:
			set_uuid(slot, DatumGetUUIDP(value));
			break;
		case DUCK_BLOB:
			set_string(slot, VARDATA_ANY(DatumGetPointer(value)),
					   (int) VARSIZE_ANY_EXHDR(DatumGetPointer(value)), heap);
			break;
		case DUCK_VARCHAR:
			text = repl_print(&vector->printer, value);
			set_string(slot, text.data, text.length, heap);
			break;
		case DUCK_TIME:
			return (*(int64 *) slot = DatumGetTimeADT(value)) < USECS_PER_DAY;
		case DUCK_TIMESTAMP:
		case DUCK_TIMESTAMP_TZ:
			return set_timestamp(slot, DatumGetTimestamp(value));
		case DUCK_DECIMAL:
			return repl_decimal_set(&vector->type, slot, value);
		case DUCK_LIST:
			return set_list(vector, slot, DatumGetArrayTypeP(value), heap);
	}
	return true;
}

const char *
repl_vector_misfits(const Vector *vector)
{
	const char *of_elements;

	switch (vector->type.id)
	{
		case DUCK_TIME:
			return "the time 24:00";
		case DUCK_TIMESTAMP:
		case DUCK_TIMESTAMP_TZ:
			return "a timestamp after the year 294246";
		case DUCK_DECIMAL:
			return "NaN";
		case DUCK_LIST:
			of_elements = repl_vector_misfits(vector->elements);
			return psprintf("%s%san array that has several dimensions or does not start at 1",
							of_elements != NULL ? of_elements : "",
							of_elements != NULL ? ", or " : "");
		default:
			return NULL;
	}
}

/* The types that may not hold a value need no heap. */
bool
repl_vector_can_hold(Vector *vector, Datum value)
{
	if (vector->type.id != DUCK_LIST)
		return repl_vector_misfits(vector) == NULL ||
			   repl_vector_set(vector, 0, value, false, &(Heap){0});

	ArrayType *array = DatumGetArrayTypeP(value);

	if (!is_list(array) || repl_vector_misfits(vector->elements) == NULL)
		return is_list(array);

	ArrayIterator items = array_create_iterator(array, 0, &vector->storage);
	bool is_null;

	while (array_iterate(items, &value, &is_null))
		if (!is_null && !repl_vector_can_hold(vector->elements, value))
			return false;
	return true;
}
