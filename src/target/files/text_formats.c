/*
 * text_formats.c
 *	  CSV as COPY writes it, JSON as one array, and JSON with a record a line.  All are in UTF-8.
 */
#include "postgres.h"

#include "catalog/pg_type_d.h"
#include "utils/timestamp.h"

#include "target/encode/json.h"
#include "target/files/encoder.h"

#define BUFFER_SIZE (256 * 1024)

typedef struct TextEncoder
{
	Encoder encoder;
	const FilesOptions *options;
	const Layout *layout;
	Draft *draft;
	StringInfoData buffer;
	int64 written;
} TextEncoder;

typedef struct CsvEncoder
{
	TextEncoder text;
	bool needs_quotes[PG_UINT8_MAX + 1];
	Printer *printers;
	Printer sequence_printer;
	Printer time_printer;

	/* Neighbouring records mostly share their time. */
	TimestampTz last_time;
	StringInfoData last_time_field; /* empty at first */
} CsvEncoder;

typedef struct JsonEncoder
{
	TextEncoder text;
	JsonPlan *plan;
} JsonEncoder;

static void
drain(Encoder *encoder)
{
	TextEncoder *text = (TextEncoder *) encoder;

	text->written += text->buffer.len;
	repl_draft_drain(text->draft, &text->buffer);
}

static void
init_text(TextEncoder *text, const FilesOptions *options, const Layout *layout, Draft *draft)
{
	*text = (TextEncoder){{.finish = drain}, .options = options, .layout = layout, .draft = draft};
	initStringInfo(&text->buffer);
}

static int
end_record(TextEncoder *text)
{
	text->encoder.size = text->written + text->buffer.len;
	if (text->buffer.len >= BUFFER_SIZE)
		drain(&text->encoder);
	return RECORD_TAKEN;
}

/*
 * CSV
 */

static void
write_quoted(Utf8 field, StringInfo out)
{
	const char *at = field.data;
	const char *end = at + field.length;

	repl_append_literal(out, "\"");
	for (const char *quote; (quote = memchr(at, '"', end - at)) != NULL; at = quote + 1)
	{
		repl_append(out, at, (int) (quote - at));
		repl_append_literal(out, "\"\"");
	}
	repl_append(out, at, (int) (end - at));
	repl_append_literal(out, "\"");
}

/* An empty field without quotes is NULL. */
static void
write_field(const CsvEncoder *csv, Utf8 field, StringInfo out)
{
	bool needs_quotes = field.length == 0;

	for (int i = 0; i < field.length; i++)
		needs_quotes |= csv->needs_quotes[(unsigned char) field.data[i]];
	if (needs_quotes)
		write_quoted(field, out);
	else
		repl_append(out, field.data, field.length);
}

static void
write_time(CsvEncoder *csv, TimestampTz time, StringInfo out)
{
	StringInfo field = &csv->last_time_field;

	if (field->len == 0 || csv->last_time != time)
	{
		resetStringInfo(field);
		write_field(csv, repl_print(&csv->time_printer, TimestampTzGetDatum(time)), field);
		csv->last_time = time;
	}
	repl_append(out, field->data, field->len);
}

static int
put_csv(Encoder *encoder, const Record *record)
{
	CsvEncoder *csv = (CsvEncoder *) encoder;
	StringInfo out = &csv->text.buffer;
	char delimiter = csv->text.options->delimiter;

	for (int i = 0; i < csv->text.layout->ncolumns; i++)
	{
		if (!record->row->nulls[i])
			write_field(csv, repl_print(&csv->printers[i], record->row->values[i]), out);
		repl_append(out, &delimiter, 1);
	}
	repl_append(out, (char[]){(char) record->operation, delimiter}, 2);
	if (record->operation != OPERATION_LOAD)
		write_field(csv, repl_print(&csv->sequence_printer, Int64GetDatum(record->sequence)), out);
	repl_append(out, &delimiter, 1);
	write_time(csv, record->stamp.time, out);
	repl_append_literal(out, "\n");
	return end_record(&csv->text);
}

static void
write_name(CsvEncoder *csv, const char *name, char after)
{
	write_field(csv, repl_utf8(name, (int) strlen(name)), &csv->text.buffer);
	repl_append(&csv->text.buffer, &after, 1);
}

static void
write_header(CsvEncoder *csv)
{
	char delimiter = csv->text.options->delimiter;

	for (int i = 0; i < csv->text.layout->ncolumns; i++)
		write_name(csv, csv->text.layout->columns[i].name, delimiter);
	write_name(csv, OPERATION_FIELD, delimiter);
	write_name(csv, SEQUENCE_FIELD, delimiter);
	write_name(csv, TIMESTAMP_FIELD, '\n');
}

Encoder *
repl_csv_encoder(const FilesOptions *options, const Layout *layout, Draft *draft)
{
	CsvEncoder *csv = palloc0(sizeof(CsvEncoder));
	const unsigned char special[] = {options->delimiter, '"', '\r', '\n'};

	init_text(&csv->text, options, layout, draft);
	csv->text.encoder.put = put_csv;
	for (size_t i = 0; i < lengthof(special); i++)
		csv->needs_quotes[special[i]] = true;

	csv->printers = palloc(sizeof(Printer) * layout->ncolumns);
	for (int i = 0; i < layout->ncolumns; i++)
		repl_printer_init(&csv->printers[i], layout->columns[i].type);
	repl_printer_init(&csv->sequence_printer, INT8OID);
	repl_printer_init(&csv->time_printer, TIMESTAMPTZOID);
	initStringInfo(&csv->last_time_field);

	if (options->header)
		write_header(csv);
	return &csv->text.encoder;
}

/*
 * JSON
 */

static int
put_line(Encoder *encoder, const Record *record)
{
	JsonEncoder *json = (JsonEncoder *) encoder;

	repl_json_write_record(json->plan, record, &json->text.buffer);
	repl_append_literal(&json->text.buffer, "\n");
	return end_record(&json->text);
}

static int
put_element(Encoder *encoder, const Record *record)
{
	JsonEncoder *json = (JsonEncoder *) encoder;
	StringInfo out = &json->text.buffer;

	repl_append(out, encoder->size == 0 ? "[\n" : ",\n", 2);
	if (json->text.options->values_only)
		repl_json_write_record_values(json->plan, record, out);
	else
		repl_json_write_record(json->plan, record, out);
	return end_record(&json->text);
}

static void
finish_array(Encoder *encoder)
{
	repl_append_literal(&((TextEncoder *) encoder)->buffer, "\n]\n");
	drain(encoder);
}

Encoder *
repl_json_encoder(const FilesOptions *options, const Layout *layout, Draft *draft)
{
	JsonEncoder *json = palloc(sizeof(JsonEncoder));

	init_text(&json->text, options, layout, draft);
	json->plan = repl_json_plan(layout);
	json->text.encoder.put = options->format == FILE_JSON ? put_element : put_line;
	if (options->format == FILE_JSON)
		json->text.encoder.finish = finish_array;
	return &json->text.encoder;
}
