/*
 * record.c
 *	  The layout of pool and cluster records.
 *
 * SAP has published the containers' columns, but not what is inside VARDATA.  All that we assume
 * about that stands here and in field.c.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"

#include "source/sap/lzh/lzh.h"
#include "source/sap/record.h"
#include "source/wire.h"
#include "support/support.h"

#define MOST_ROWS 1000000
#define COMPRESSION_MARK 0x1F9D
#define ALGORITHM_BITS 0x0F
#define ALGORITHM_LZH 2

typedef struct CompressedData
{
	uint32 length;
	int algorithm;
	Wire stream;
} CompressedData;

/* False if there is none. */
static bool
read_compression_header(const Record *record, CompressedData *data)
{
	Wire wire = wire_open(record->bytes.data, record->bytes.len);

	data->length = (uint32) wire_little_endian(&wire, sizeof(uint32));
	data->algorithm = wire_char(&wire) & ALGORITHM_BITS;

	bool is_marked = wire_uint16(&wire) == COMPRESSION_MARK;

	wire_char(&wire);
	data->stream = wire;
	return is_marked && !wire.broken;
}

/* Returns a problem, or NULL. */
static const char *
expand(Record *record, const CompressedData *data)
{
	static LzhExpander expander;

	if (data->algorithm != ALGORITHM_LZH)
		return psprintf("It is compressed with algorithm %d, and only LZH can be read.",
						data->algorithm);
	if (data->length > LARGEST_RECORD)
		return psprintf("It claims to hold %u bytes, and the limit is %d.", data->length,
						LARGEST_RECORD);
	if (expander == NULL)
		expander = (LzhExpander) repl_module_function("lzh", "repl_lzh_expand", "zlib1g-dev");

	char *bytes = palloc(data->length);

	if (!expander(data->stream.next, data->stream.left, bytes, data->length))
		return psprintf("Its compressed data is damaged, or does not hold just the %u bytes that "
						"it claims.",
						data->length);
	record->bytes = (StringInfoData){.data = bytes, .len = (int) data->length};
	record->is_expanded = true;
	return NULL;
}

static const char *
report_width(const RecordLayout *layout, uint64 width)
{
	return psprintf("Its rows have " UINT64_FORMAT " bytes, and by the dictionary they have %d.",
					width, layout->width);
}

static bool
is_label(const RecordLayout *layout, Cell name)
{
	name = repl_sap_trim(name);
	return (size_t) name.length == strlen(layout->label) &&
		   memcmp(name.data, layout->label, name.length) == 0;
}

static RecordRows
rows_at(const char *start, int count, int width)
{
	RecordRows rows = {count, palloc(count * sizeof(char *))};

	for (int i = 0; i < count; i++)
		rows.rows[i] = start + (Size) i * width;
	return rows;
}

/* Takes a field's characters from a pool's key, which may have lost its trailing blanks. */
static Cell
take_characters(Wire *key, int count, int encoding)
{
	const char *start = key->next;

	for (; count > 0 && key->left > 0; count--)
	{
		int length = pg_encoding_verifymbchar(encoding, key->next, (int) key->left);

		wire_bytes(key, Max(length, 1));
	}
	return repl_sap_trim((Cell){start, (int32) (key->next - start), CELL_TEXT});
}

static Wire
open_pool_key(const Record *record)
{
	return wire_open(record->key[POOL_KEY].data, record->key[POOL_KEY].length);
}

static const char *
find_pooled_row(const RecordLayout *layout, Record *record, int encoding, RecordRows *rows)
{
	Wire key = open_pool_key(record);
	CompressedData data;

	foreach_item (SapField, field, layout->fields)
		if (field->is_key)
			take_characters(&key, field->length, encoding);
	if (key.left > 0)
		return "Its VARKEY is longer than the key fields in the dictionary.";
	if (read_compression_header(record, &data) && data.length == (uint32) layout->width)
		record->problem = expand(record, &data);
	if (record->problem != NULL)
		return record->problem;
	if (record->bytes.len != layout->width)
		return report_width(layout, record->bytes.len);
	*rows = rows_at(record->bytes.data, 1, layout->width);
	return NULL;
}

static int
compare_keys(const void *a, const void *b, void *layout)
{
	return memcmp(*(const char *const *) a, *(const char *const *) b,
				  ((RecordLayout *) layout)->key_width);
}

static const char *
sort_rows(const RecordLayout *layout, RecordRows *rows)
{
	void *arg = unconstify(RecordLayout *, layout);

	qsort_arg(rows->rows, rows->count, sizeof(char *), compare_keys, arg);
	for (int i = 1; i < rows->count; i++)
		if (compare_keys(&rows->rows[i - 1], &rows->rows[i], arg) == 0)
			return "Two of its rows have the same key.";
	return NULL;
}

/* A section for each table: its name, the width and the number of its rows, and the rows. */
static const char *
find_section(const RecordLayout *layout, const Record *record, RecordRows *rows)
{
	Wire wire = wire_open(record->bytes.data, record->bytes.len);

	while (wire.left > 0)
	{
		Cell name = {wire_bytes(&wire, LABEL_LENGTH), LABEL_LENGTH, CELL_TEXT};
		uint64 width = wire_little_endian(&wire, sizeof(uint32));
		uint64 count = wire_little_endian(&wire, sizeof(uint32));
		const char *start = wire_bytes(&wire, Min(width * count, (uint64) LARGEST_RECORD + 1));

		if (name.data == NULL || wire.broken)
			return "It ends in the middle of a table's rows.";
		if (!is_label(layout, name))
			continue;
		if (rows->rows != NULL)
			return "It holds the table twice.";
		if (width != (uint64) layout->width)
			return report_width(layout, width);
		if (count > MOST_ROWS)
			return psprintf("It holds more than %d rows of the table.", MOST_ROWS);
		*rows = rows_at(start, (int) count, layout->width);
	}
	return rows->rows == NULL ? NULL : sort_rows(layout, rows);
}

static const char *
find_clustered_rows(const RecordLayout *layout, Record *record, RecordRows *rows)
{
	CompressedData data;

	if (!record->is_expanded)
		record->problem = read_compression_header(record, &data)
							  ? expand(record, &data)
							  : "It does not begin as compressed data does.";
	return record->problem != NULL ? record->problem : find_section(layout, record, rows);
}

const char *
repl_sap_find_rows(const Source *source, const RecordLayout *layout, Record *record,
				   RecordRows *rows)
{
	*rows = (RecordRows){0};
	if (layout->is_pooled && !is_label(layout, record->key[POOL_TABLE]))
		return NULL;
	if (record->problem != NULL || record->pages == 0)
		return record->problem;
	return layout->is_pooled ? find_pooled_row(layout, record, source->encoding, rows)
							 : find_clustered_rows(layout, record, rows);
}

Cell *
repl_sap_unpack_row(const Source *source, const RecordLayout *layout, const Record *record,
					const char *row, const CellFormat *formats)
{
	Cell *cells = palloc(list_length(layout->fields) * sizeof(Cell));
	Wire pool_key = layout->is_pooled ? open_pool_key(record) : (Wire){0};
	bool lenient = source->config.converts_values;

	foreach_item (SapField, field, layout->fields)
	{
		int place = layout->key_places[field_index];
		Cell *cell = &cells[field_index];

		if (place >= 0)
		{
			*cell = layout->is_pooled ? take_characters(&pool_key, field->length, source->encoding)
									  : record->key[place];
			*cell = repl_sap_convert(field, *cell, lenient);
			continue;
		}
		*cell = formats[field_index] == FORMAT_UNUSED ? (Cell){.state = CELL_ABSENT}
													  : repl_sap_unpack_field(field, row, lenient);
		row += field->width;
	}
	return cells;
}
