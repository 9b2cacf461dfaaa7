/*
 * digest.c
 *	  Writes the SQL that hashes rows.
 *
 * A type's own hash function follows its "=", to which 1.0 and 1.00 are alike.  We use it only
 * where equal means identical, and hash the binary or text form of everything else.
 */
#include "postgres.h"

#include "catalog/pg_type.h"

#include "change/digest.h"

#define NEIGHBOUR_BITS 5

/* NULL for a type that is hashed as text. */
static const char *
send_function(Oid type)
{
	switch (type)
	{
		case BPCHAROID:
			return "bpcharsend";
		case BYTEAOID:
			return "byteasend";
		case DATEOID:
			return "date_send";
		case FLOAT4OID:
			return "float4send";
		case FLOAT8OID:
			return "float8send";
		case NUMERICOID:
			return "numeric_send";
		case TIMESTAMPOID:
			return "timestamp_send";
		case TIMESTAMPTZOID:
			return "timestamptz_send";
		default:
			return NULL;
	}
}

static char *
hash_of_form(Oid type, const char *value, int seed)
{
	const char *send = send_function(type);

	/* No function that SQL can call hashes a bytea, but an array of one will do. */
	if (send != NULL)
		return psprintf("hash_array_extended(ARRAY[%s(%s)], %d)", send, value, seed);
	return psprintf("hashtextextended(CASE num_nulls(%s) WHEN 0 THEN format('%%s', %s) END"
					" COLLATE \"C\", %d)",
					value, value, seed);
}

/* The seed differs per column, so that values which trade places change the sum. */
static char *
hash_of_value(const LayoutColumn *column, const char *value, int seed)
{
	switch (column->type)
	{
		case BOOLOID:
		case INT2OID:
		case INT4OID:
			return psprintf("hashint4extended(%s::int4, %d)", value, seed);
		case INT8OID:
			/* This function folds the halves together, so the whole value goes into the seed. */
			return psprintf("hashint8extended(%s, %s # %d)", value, value, seed);
		case TEXTOID:
		case VARCHAROID:
			return psprintf("hashtextextended(%s COLLATE \"C\", %d)", value, seed);
		case UUIDOID:
			return psprintf("uuid_hash_extended(%s, %d)", value, seed);
		default:
			return hash_of_form(column->type, value, seed);
	}
}

/*
 * Columns are combined by XOR, and the result is hashed once more: without that, rows that trade
 * the values of one column would leave the sum as it was.
 */
static char *
hash_of_columns(const Layout *layout, char *const *columns, bool key_only)
{
	StringInfoData combined;

	initStringInfo(&combined);
	appendStringInfoString(&combined, "0::int8");
	for (int i = 0; i < layout->ncolumns; i++)
	{
		const LayoutColumn *column = &layout->columns[i];

		if (key_only && layout->nkeys > 0 ? repl_layout_is_key(layout, i) : column->comparable)
			appendStringInfo(&combined, " # coalesce(%s, %d)",
							 hash_of_value(column, columns[i], i + 1), i + 1);
	}
	return psprintf("hashint4extended(0, %s)", combined.data);
}

static bool
has_integer_key(const Layout *layout)
{
	Oid type = layout->nkeys == 1 ? layout->columns[layout->keys[0]].type : InvalidOid;

	return type == INT4OID || type == INT8OID;
}

/* Rows with close numbers tend to be neighbours, and then find their range's sum in the cache. */
static char *
range_of_row(const Digest *digest, char *const *columns)
{
	const Layout *layout = digest->layout;

	if (has_integer_key(layout))
		return psprintf("(coalesce(hashint8(%s >> %d), 0) & %d)", columns[layout->keys[0]],
						NEIGHBOUR_BITS, digest->nranges - 1);
	return psprintf("(%s & %d)::int4", hash_of_columns(layout, columns, true), digest->nranges - 1);
}

/*
 * The union hides the key from the planner, which would expect a range for each row, and so keep
 * parallel workers from summing.
 */
char *
repl_digest_query(const Digest *digest, char *const *columns, const char *from)
{
	return psprintf(
		"SELECT range, count(*), (sum(hash) %% 9223372036854775807)::int8"
		" FROM ((SELECT %s, %s FROM %s) UNION ALL SELECT 0, 0::int8 FROM generate_series(1, 0))"
		"   hashed (range, hash) GROUP BY 1",
		range_of_row(digest, columns), hash_of_columns(digest->layout, columns, false), from);
}

char *
repl_digest_condition(const Digest *digest, char *const *columns, const bool *wanted)
{
	char *bits = palloc0(digest->nranges + 1);

	for (int i = 0; i < digest->nranges; i++)
		bits[i] = wanted[i] ? '1' : '0';
	return psprintf("get_bit(B'%s', %s) = 1", bits, range_of_row(digest, columns));
}
