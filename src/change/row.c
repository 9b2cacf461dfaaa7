/*
 * row.c
 *	  Copies, compares, prints and serializes rows.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "common/hashfn.h"
#include "funcapi.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"

#include "change/row.h"
#include "compat.h"
#include "support/support.h"

#define DESCRIBED_VALUE_BYTES 64
#define DESCRIBED_COLUMNS 8

/* What a serialized row has before its values. */
#define HAS_UNCHANGED 0x01
#define HAS_BASIS 0x02

void
repl_layout_set_type(LayoutColumn *column, Oid type, int32 typmod, Oid collation)
{
	column->type = type;
	column->typmod = typmod;
	column->collation = collation;
	get_typlenbyval(type, &column->typlen, &column->typbyval);
}

int
repl_layout_find(const Layout *layout, const char *name)
{
	for (int i = 0; i < layout->ncolumns; i++)
		if (strcmp(layout->columns[i].name, name) == 0)
			return i;
	return -1;
}

int
repl_layout_key_position(const Layout *layout, int column)
{
	for (int i = 0; i < layout->nkeys; i++)
		if (layout->keys[i] == column)
			return i;
	return -1;
}

bool
repl_layout_is_key(const Layout *layout, int column)
{
	return repl_layout_key_position(layout, column) >= 0;
}

bool
repl_layout_identifies(const Layout *layout, int column)
{
	return layout->nkeys > 0 ? repl_layout_is_key(layout, column)
							 : layout->columns[column].comparable;
}

/* A row's chunk holds the struct, the values, the null flags, the unchanged flags, the data. */
static inline Size
header_size(const Layout *layout)
{
	return MAXALIGN(sizeof(Row) + layout->ncolumns * (sizeof(Datum) + 2 * sizeof(bool)));
}

static inline Row *
begin_row(const Layout *layout, void *chunk)
{
	Row *row = chunk;

	row->values = (Datum *) (row + 1);
	row->nulls = (bool *) (row->values + layout->ncolumns);
	row->unchanged = NULL;
	row->basis = 0;
	return row;
}

static inline Row *
allocate_row(const Layout *layout)
{
	return begin_row(layout, palloc(header_size(layout)));
}

static inline Size
value_size(const LayoutColumn *column, Datum value)
{
	return column->typlen == -1 ? VARSIZE_ANY(DatumGetPointer(value))
								: datumGetSize(value, false, column->typlen);
}

Row *
repl_row_create(const Layout *layout)
{
	Row *row = allocate_row(layout);

	memset(row->values, 0, layout->ncolumns * sizeof(Datum));
	memset(row->nulls, true, layout->ncolumns);
	return row;
}

Size
repl_row_size(const Layout *layout, const Row *row)
{
	Size size = header_size(layout);

	for (int i = 0; i < layout->ncolumns; i++)
		if (!layout->columns[i].typbyval && !row->nulls[i])
			size += MAXALIGN(value_size(&layout->columns[i], row->values[i]));
	return size;
}

Row *
repl_row_copy_into(const Layout *layout, const Row *row, void *chunk)
{
	Row *copy = begin_row(layout, chunk);
	char *data = (char *) copy + header_size(layout);

	for (int i = 0; i < layout->ncolumns; i++)
	{
		copy->nulls[i] = row->nulls[i];
		copy->values[i] = row->values[i];
		if (layout->columns[i].typbyval || row->nulls[i])
			continue;

		Size size = value_size(&layout->columns[i], row->values[i]);

		copy->values[i] = PointerGetDatum(memcpy(data, DatumGetPointer(row->values[i]), size));
		data += MAXALIGN(size);
	}
	if (row->unchanged != NULL)
		copy->unchanged = memcpy(copy->nulls + layout->ncolumns, row->unchanged, layout->ncolumns);
	copy->basis = row->basis;
	return copy;
}

Row *
repl_row_copy(const Layout *layout, const Row *row)
{
	return repl_row_copy_into(
		layout, row, MemoryContextAllocHuge(CurrentMemoryContext, repl_row_size(layout, row)));
}

void
repl_row_relocate(const Layout *layout, Row *row, const Row *former)
{
	Row moved = *row;

	begin_row(layout, row)->basis = moved.basis;
	if (moved.unchanged != NULL)
		row->unchanged = row->nulls + layout->ncolumns;
	for (int i = 0; i < layout->ncolumns; i++)
		if (!layout->columns[i].typbyval && !row->nulls[i])
			row->values[i] += PointerGetDatum(row) - PointerGetDatum(former);
}

/* Bits beyond a short type's length are sign or zero, depending on who made the datum. */
static inline uint64
significant_bits(const LayoutColumn *column, Datum value)
{
	return column->typlen == sizeof(uint64)
			   ? value
			   : value & ((UINT64CONST(1) << (8 * column->typlen)) - 1);
}

static inline uint64
hash_value(const LayoutColumn *column, Datum value)
{
	if (column->typbyval)
		return significant_bits(column, value);
	if (column->typlen != -1)
		return hash_bytes_extended((unsigned char *) DatumGetPointer(value),
								   (int) value_size(column, value), 0);

	struct varlena *plain = PG_DETOAST_DATUM_PACKED(value);
	uint64 hash = hash_bytes_extended((unsigned char *) VARDATA_ANY(plain),
									  (int) VARSIZE_ANY_EXHDR(plain), 0);

	if (PointerGetDatum(plain) != value)
		pfree(plain);
	return hash;
}

static inline uint64
hash_column(const Layout *layout, const Row *row, int column, uint64 hash)
{
	hash += row->nulls[column] ? UINT64CONST(0x5bd1e9955bd1e995)
							   : hash_value(&layout->columns[column], row->values[column]);
	hash = (hash ^ (hash >> 32)) * UINT64CONST(0x9e3779b97f4a7c15);
	return hash ^ (hash >> 29);
}

static inline bool
same_column(const Layout *layout, const Row *a, const Row *b, int i)
{
	const LayoutColumn *column = &layout->columns[i];

	if (a->nulls[i] || b->nulls[i])
		return a->nulls[i] == b->nulls[i];
	if (column->typbyval)
		return significant_bits(column, a->values[i]) == significant_bits(column, b->values[i]);
	return datum_image_eq(a->values[i], b->values[i], false, column->typlen);
}

uint64
repl_row_hash_image(const Layout *layout, const Row *row)
{
	uint64 hash = row->basis == BASIS_OF_STRAY ? 2 : 1;

	for (int i = 0; i < layout->ncolumns; i++)
		if (layout->columns[i].comparable)
			hash = hash_column(layout, row, i, hash);
	return hash;
}

uint64
repl_row_hash_key(const Layout *layout, const Row *row)
{
	uint64 hash = 1;

	if (layout->nkeys == 0)
		return repl_row_hash_image(layout, row);
	for (int i = 0; i < layout->nkeys; i++)
		hash = hash_column(layout, row, layout->keys[i], hash);
	return hash;
}

uint64
repl_row_rank_key(const Layout *layout, const Row *row)
{
	int first = layout->keys[0];

	if (!layout->columns[first].typbyval || row->nulls[first])
		return repl_row_hash_key(layout, row);

	uint64 lead = significant_bits(&layout->columns[first], row->values[first]);

	return layout->nkeys == 1 ? lead : lead << 32 ^ (uint32) (repl_row_hash_key(layout, row) >> 32);
}

bool
repl_row_same_image(const Layout *layout, const Row *a, const Row *b)
{
	for (int i = 0; i < layout->ncolumns; i++)
		if (layout->columns[i].comparable && !same_column(layout, a, b, i))
			return false;
	return true;
}

bool
repl_row_same_key(const Layout *layout, const Row *a, const Row *b)
{
	if (layout->nkeys == 0)
		return repl_row_same_image(layout, a, b);
	for (int i = 0; i < layout->nkeys; i++)
		if (!same_column(layout, a, b, layout->keys[i]))
			return false;
	return true;
}

static void
describe_value(StringInfo out, const LayoutColumn *column, Datum value)
{

	char *text = repl_value_text(column->type, value);
	int length = (int) strlen(text);
	int shown = pg_mbcliplen(text, length, DESCRIBED_VALUE_BYTES);

	appendStringInfo(out, "%.*s%s", shown, text, shown < length ? "..." : "");
}

char *
repl_row_describe_key(const Layout *layout, const Row *row)
{
	int count = layout->nkeys > 0 ? layout->nkeys : Min(layout->ncolumns, DESCRIBED_COLUMNS);
	StringInfoData names;
	StringInfoData values;

	initStringInfo(&names);
	initStringInfo(&values);
	for (int i = 0; i < count; i++)
	{
		int column = layout->nkeys > 0 ? layout->keys[i] : i;
		const char *separator = i > 0 ? ", " : "";

		appendStringInfo(&names, "%s%s", separator, quote_identifier(layout->columns[column].name));
		appendStringInfoString(&values, separator);
		if (row->nulls[column])
			appendStringInfoString(&values, "null");
		else
			describe_value(&values, &layout->columns[column], row->values[column]);
	}
	return psprintf("(%s)=(%s)", names.data, values.data);
}

char *
repl_row_to_json(const Layout *layout, const Row *row)
{
	TupleDesc descriptor = CreateTemplateTupleDesc(layout->ncolumns);

	for (int i = 0; i < layout->ncolumns; i++)
	{
		TupleDescInitEntry(descriptor, (AttrNumber) (i + 1), layout->columns[i].name,
						   layout->columns[i].type, layout->columns[i].typmod, 0);
		TupleDescAttr(descriptor, i)->attisdropped = row->unchanged != NULL && row->unchanged[i];
		populate_compact_attribute(descriptor, i);
	}

	HeapTuple tuple = heap_form_tuple(BlessTupleDesc(descriptor), row->values, row->nulls);

	return TextDatumGetCString(DirectFunctionCall1(row_to_json, HeapTupleGetDatum(tuple)));
}

void
repl_row_write(const Layout *layout, const Row *row, StringInfo out)
{
	int parts = (row->unchanged != NULL ? HAS_UNCHANGED : 0) | (row->basis != 0 ? HAS_BASIS : 0);

	appendStringInfoCharMacro(out, (char) parts);
	if (parts & HAS_UNCHANGED)
		appendBinaryStringInfo(out, (char *) row->unchanged, layout->ncolumns);
	if (parts & HAS_BASIS)
		appendBinaryStringInfo(out, (const char *) &row->basis, sizeof(row->basis));
	for (int i = 0; i < layout->ncolumns; i++)
	{
		const LayoutColumn *column = &layout->columns[i];
		int size = (int) datumEstimateSpace(row->values[i], row->nulls[i], column->typbyval,
											column->typlen);

		enlargeStringInfo(out, size);

		char *end = out->data + out->len;

		datumSerialize(row->values[i], row->nulls[i], column->typbyval, column->typlen, &end);
		out->len += size;
	}
}

Row *
repl_row_read(const Layout *layout, char **cursor)
{
	Row *row = allocate_row(layout);
	char parts = *(*cursor)++;

	if (parts & HAS_UNCHANGED)
	{
		row->unchanged = memcpy(row->nulls + layout->ncolumns, *cursor, layout->ncolumns);
		*cursor += layout->ncolumns;
	}
	if (parts & HAS_BASIS)
	{
		memcpy(&row->basis, *cursor, sizeof(row->basis));
		*cursor += sizeof(row->basis);
	}
	for (int i = 0; i < layout->ncolumns; i++)
		row->values[i] = datumRestore(cursor, &row->nulls[i]);
	return row;
}
