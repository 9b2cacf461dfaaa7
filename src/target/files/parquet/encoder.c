/*
 * encoder.c
 *	  Gathers records for one Parquet file.
 *
 * Records are pushed to us, but DuckDB pulls its rows.  So they are turned into batches of vectors,
 * which wait in a temporary file until the last has come.  Memory holds one batch, whatever the
 * size of the file, and nothing that may raise an error is left to do inside the library.
 */
#include "postgres.h"

#include <unistd.h>

#include "catalog/pg_type_d.h"
#include "utils/timestamp.h"

#include "compat.h"
#include "target/files/encoder.h"
#include "target/files/parquet/vector.h"

#define BATCH_BYTES (1024 * 1024)
#define LARGE_BATCH_BYTES (8 * BATCH_BYTES)
#define NFIELDS 3

/* In the spool, the strings of a batch come after this, and then its vectors. */
typedef struct BatchHeader
{
	int rows;
	int vectors_offset;
	int size;
} BatchHeader;

typedef struct ParquetEncoder
{
	Encoder encoder;
	const FilesOptions *options;
	const Layout *layout;
	Draft *draft;

	Vector *vectors; /* the layout's columns, then the record's fields */
	int nvectors;
	int row_width;
	int most_rows;
	int rows;
	Heap heap; /* its strings' buffer also serves to write and read whole batches */

	Draft *spool;
	int64 spooled;
	int64 unspooled;
} ParquetEncoder;

static const LayoutColumn fields[NFIELDS] = {
	{.name = OPERATION_FIELD, .type = CHAROID, .typmod = -1},
	{.name = SEQUENCE_FIELD, .type = INT8OID, .typmod = -1},
	{.name = TIMESTAMP_FIELD, .type = TIMESTAMPTZOID, .typmod = -1},
};

static const LayoutColumn *
column_at(const Layout *layout, int position)
{
	return position < layout->ncolumns ? &layout->columns[position]
									   : &fields[position - layout->ncolumns];
}

/*
 * Into the spool
 */

static void
begin_batch(ParquetEncoder *parquet)
{
	parquet->rows = 0;
	parquet->heap.element_bytes = 0;
	parquet->heap.strings.len = sizeof(BatchHeader);
}

static void
pack_vector(Vector *vector, int count, StringInfo out)
{
	repl_append(out, vector->values, (int) Min((Size) count * vector->width, MaxAllocSize));
	repl_append(out, (const char *) vector->nulls, count);
	if (vector->elements == NULL)
		return;
	repl_append(out, (const char *) &vector->nelements, sizeof(vector->nelements));
	pack_vector(vector->elements, vector->nelements, out);
	vector->nelements = 0;
}

static void
spool_batch(ParquetEncoder *parquet)
{
	StringInfo batch = &parquet->heap.strings;
	BatchHeader header = {.rows = parquet->rows, .vectors_offset = batch->len};

	for (int i = 0; i < parquet->nvectors; i++)
		pack_vector(&parquet->vectors[i], parquet->rows, batch);
	header.size = batch->len;
	memcpy(batch->data, &header, sizeof(header));
	repl_draft_drain(parquet->spool, batch);
	parquet->spooled += header.size;
	begin_batch(parquet);
}

static void
set_fields(ParquetEncoder *parquet, const Record *record)
{
	Vector *vectors = &parquet->vectors[parquet->layout->ncolumns];

	((DuckString *) vectors[0].values)[parquet->rows] =
		(DuckString){.inlined = {1, {(char) record->operation}}};
	vectors[0].nulls[parquet->rows] = false;
	repl_vector_set(&vectors[1], parquet->rows, Int64GetDatum(record->sequence),
					record->operation == OPERATION_LOAD, &parquet->heap);
	repl_vector_set(&vectors[2], parquet->rows, TimestampTzGetDatum(record->stamp.time), false,
					&parquet->heap);
}

static int
put_record(Encoder *encoder, const Record *record)
{
	ParquetEncoder *parquet = (ParquetEncoder *) encoder;
	Heap *heap = &parquet->heap;
	const Row *row = record->row;

	if (parquet->rows == parquet->most_rows ||
		heap->strings.len + heap->element_bytes >= BATCH_BYTES)
		spool_batch(parquet);
	for (int i = 0; i < parquet->layout->ncolumns; i++)
		if (!repl_vector_set(&parquet->vectors[i], parquet->rows, row->values[i], row->nulls[i],
							 heap))
			return i;
	set_fields(parquet, record);
	parquet->rows++;
	encoder->size = parquet->spooled + heap->strings.len + heap->element_bytes +
					(int64) parquet->rows * parquet->row_width;
	return RECORD_TAKEN;
}

/*
 * Out of the spool, inside the library
 */

static void
resolve_strings(DuckString *strings, int count, const char *batch)
{
	for (int i = 0; i < count; i++)
		if (strings[i].apart.length > DUCK_INLINE_LENGTH)
			strings[i].apart.address += (uintptr_t) batch;
}

/* Returns where the next vector starts; NULL after a failure. */
static const char *
unpack_vector(const Vector *vector, int count, const char *at, const char *batch, DuckVector *out)
{
	Size size = (Size) count * vector->width;
	int nelements;

	memcpy(repl_duckdb_values(out), at, size);
	if (vector->type.id == DUCK_VARCHAR || vector->type.id == DUCK_BLOB)
		resolve_strings(repl_duckdb_values(out), count, batch);
	repl_duckdb_set_nulls(out, (const bool *) at + size, count);
	at += size + count;
	if (vector->elements == NULL)
		return at;
	memcpy(&nelements, at, sizeof(nelements));
	DuckVector *elements = repl_duckdb_elements(out, nelements);

	if (elements == NULL)
		return NULL;
	return unpack_vector(vector->elements, nelements, at + sizeof(nelements), batch, elements);
}

static bool
read_spool(const ParquetEncoder *parquet, void *into, int size)
{
	errno = EIO;
	return pread(parquet->spool->file, into, size, parquet->unspooled) == size;
}

/* The library has copied the strings of the last chunk before it asks for this one. */
static int
fill_chunk(void *arg, DuckChunk *chunk)
{
	ParquetEncoder *parquet = arg;
	char *batch = parquet->heap.strings.data;
	BatchHeader header;

	if (parquet->unspooled == parquet->spooled)
		return 0;
	if (!read_spool(parquet, &header, sizeof(header)) || !read_spool(parquet, batch, header.size))
		return -1;
	parquet->unspooled += header.size;
	const char *at = batch + header.vectors_offset;

	for (int i = 0; i < parquet->nvectors && at != NULL; i++)
		at = unpack_vector(&parquet->vectors[i], header.rows, at, batch,
						   repl_duckdb_column(chunk, i));
	return at != NULL ? header.rows : -1;
}

static void
finish_file(Encoder *encoder)
{
	ParquetEncoder *parquet = (ParquetEncoder *) encoder;
	const char *compression = parquet->options->compression;
	DuckCopy copy = {
		.ncolumns = parquet->nvectors,
		.names = palloc(sizeof(char *) * parquet->nvectors),
		.types = palloc(sizeof(DuckColumnType *) * parquet->nvectors),
		.compression = strcmp(compression, "none") == 0 ? "uncompressed" : compression,
		/* They would take it for zero. */
		.uses_dictionaries = !parquet->heap.has_negative_zero,
		.fill = fill_chunk,
		.arg = parquet,
	};

	for (int i = 0; i < parquet->nvectors; i++)
	{
		const char *name = column_at(parquet->layout, i)->name;

		copy.names[i] = repl_utf8(name, (int) strlen(name)).data;
		copy.types[i] = &parquet->vectors[i].type;
	}
	if (parquet->rows > 0)
		spool_batch(parquet);
	repl_duckdb_write_parquet(&copy, parquet->draft);
	if (parquet->heap.strings.maxlen > LARGE_BATCH_BYTES)
		repl_duckdb_release();
}

Encoder *
repl_parquet_encoder(const FilesOptions *options, const Layout *layout, const Bitmapset *as_text,
					 Draft *draft)
{
	ParquetEncoder *parquet = palloc(sizeof(ParquetEncoder));
	int nvectors = layout->ncolumns + NFIELDS;

	*parquet = (ParquetEncoder){
		.encoder = {.put = put_record, .finish = finish_file},
		.options = options,
		.layout = layout,
		.draft = draft,
		.vectors = palloc(sizeof(Vector) * nvectors),
		.nvectors = nvectors,
		.most_rows = Min(DUCK_CHUNK_ROWS, BATCH_BYTES / (nvectors * (int) sizeof(DuckString))),
		.spool = repl_draft_scratch(),
	};
	for (int i = 0; i < nvectors; i++)
	{
		const LayoutColumn *column = column_at(layout, i);

		repl_vector_init(&parquet->vectors[i], column->type, column->typmod,
						 bms_is_member(i, as_text), parquet->most_rows);
		parquet->row_width += parquet->vectors[i].width + (int) sizeof(bool);
	}
	initStringInfo(&parquet->heap.strings);
	begin_batch(parquet);
	return &parquet->encoder;
}

static bool
same_but_for_case(const char *a, const char *b)
{
	for (; pg_ascii_tolower(*a) == pg_ascii_tolower(*b); a++, b++)
		if (*a == '\0')
			return true;
	return false;
}

/* DuckDB would rename one of two such columns. */
void
repl_parquet_check(const Layout *layout)
{
	for (int i = 1; i < layout->ncolumns + NFIELDS; i++)
		for (int j = 0; j < i; j++)
			if (same_but_for_case(column_at(layout, i)->name, column_at(layout, j)->name))
				ereport(ERROR, errcode(ERRCODE_DUPLICATE_COLUMN),
						errmsg("columns \"%s\" and \"%s\" cannot share a Parquet file",
							   column_at(layout, j)->name, column_at(layout, i)->name),
						errdetail("Its writer and many readers ignore the case of names."),
						errhint("Rename one in the table's projection, or choose another format."));
	/* That takes a while, and a worker would learn of a failure soon enough. */
	if (!AmBackgroundWorkerProcess())
		repl_duckdb_load();
}
