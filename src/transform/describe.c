/*
 * describe.c
 *	  Names a source row in a message, from its cells.
 *
 * This runs while an error is being reported, perhaps about these very cells.  So it decodes only
 * built-in types without their limits, which reject nothing but a damaged cell.
 */
#include "postgres.h"

#include "access/transam.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "transform/masking/keyed.h"
#include "transform/pipeline.h"

#define SHOWN_BYTES 64
#define LONGEST_SPELLED_CELL BLCKSZ
#define SHOWN_KEYLESS_COLUMNS 8

typedef struct ShownColumn
{
	int input;
	const char *name; /* quoted */
	Decoder decoder;
	Oid output;
	bool is_string;	 /* so its binary form is its text */
	bool may_decode; /* in the slow way */
} ShownColumn;

static void
show_column(Pipeline *pipeline, int position)
{
	const SourceColumn *column = &pipeline->table->columns[position];
	const Input *input = &pipeline->inputs[position];
	ShownColumn *shown = palloc0(sizeof(ShownColumn));
	bool is_varlena;

	shown->input = position;
	shown->name = quote_identifier(column->name);
	pipeline->shown_columns = lappend(pipeline->shown_columns, shown);
	if (column->generated != NULL)
		return;
	if (!input->needed)
	{
		pipeline->transform.feed.formats[position] = FORMAT_TEXT;
		return;
	}

	LocalType base = {.type = getBaseType(input->type.type), .typmod = -1};

	repl_decoder_init(&shown->decoder, &base, pipeline->encoding, input->decoder.label);
	getTypeOutputInfo(base.type, &shown->output, &is_varlena);
	shown->is_string = shown->decoder.quick == QUICK_STRING || type_is_enum(base.type);
	shown->may_decode = base.type < FirstGenbkiObjectId && !shown->is_string;

	/* Decoding any other type may run a domain's checks. */
	if (pipeline->table->key != NIL && !shown->may_decode && !shown->is_string)
		pipeline->transform.feed.formats[position] = FORMAT_TEXT;
}

/* Without a key, shows only columns that the target gets as they are, so nothing masked. */
void
repl_describe_plan(Pipeline *pipeline)
{
	const SourceTable *table = pipeline->table;

	for (int i = 0; i < list_length(table->key); i++)
		show_column(pipeline, list_nth_int(table->key, i));
	for (int i = 0; table->key == NIL && i < table->ncolumns; i++)
		if (list_length(pipeline->shown_columns) < SHOWN_KEYLESS_COLUMNS &&
			table->columns[i].generated == NULL && repl_projection_find(pipeline, i) >= 0)
			show_column(pipeline, i);
}

/* Prints what is readable as it is, and any other byte in hex. */
static void
append_bytes(StringInfo out, const char *data, int length, bool in_local_encoding)
{
	int done = 0;

	while (done < length && done < SHOWN_BYTES)
	{
		unsigned char byte = data[done];
		int size = byte >= ' ' ? 1 : -1;

		if (IS_HIGHBIT_SET(byte))
			size = in_local_encoding
					   ? pg_encoding_verifymbchar(GetDatabaseEncoding(), data + done, length - done)
					   : -1;
		if (size > 0)
			appendBinaryStringInfo(out, data + done, size);
		else
			appendStringInfo(out, "\\x%02x", byte);
		done += Max(size, 1);
	}
	if (done < length)
		appendStringInfoString(out, "...");
}

/* Arrays and ranges do, which is unsafe under a buffer lock, and a cancel may have come amid it. */
static bool
may_read_catalogs(void)
{
	return InterruptHoldoffCount == 0 && CritSectionCount == 0 &&
		   (CurrentMemoryContext != ErrorContext || !repl_error_is_passing(geterrcode()));
}

/* An error in here takes the place of the one being reported, and must not come here again. */
static bool
decode_slowly(const Pipeline *pipeline, ShownColumn *shown, const Cell *cell, Datum *value)
{
	if (!shown->may_decode || !may_read_catalogs())
		return false;
	shown->may_decode = false;
	shown->decoder.conceals = pipeline->inputs[shown->input].is_hidden;
	*value = repl_decode_slowly(&shown->decoder, cell, pipeline->context);
	shown->may_decode = true;
	return true;
}

/* As text if that is safe to find out, and else the cell itself. */
static Cell
spelled_cell(const Pipeline *pipeline, ShownColumn *shown, const Cell *cell)
{
	Datum value = PointerGetDatum(cell->data);
	bool is_hidden = pipeline->inputs[shown->input].is_hidden;

	if (cell->state != CELL_BINARY && cell->state != CELL_DATUM)
		return *cell;
	if (cell->state == CELL_BINARY &&
		(shown->is_string || (cell->length > LONGEST_SPELLED_CELL && !is_hidden) ||
		 !(repl_decode_quickly(&shown->decoder, cell, &value) ||
		   decode_slowly(pipeline, shown, cell, &value))))
		return *cell;

	char *text = OidOutputFunctionCall(shown->output, value);

	return (Cell){text, (int32) strlen(text), CELL_TEXT};
}

/* Bytes tell a reader nothing, but in a key they tell rows apart. */
static bool
is_untold(const Pipeline *pipeline, const ShownColumn *shown, const Cell *text)
{
	if (text->state == CELL_BINARY)
		return pipeline->table->key == NIL && !shown->is_string;
	return text->state != CELL_TEXT;
}

static void
append_cell(StringInfo out, const Pipeline *pipeline, ShownColumn *shown, const Cell *cell)
{
	Cell text = spelled_cell(pipeline, shown, cell);

	if (is_untold(pipeline, shown, &text))
		appendStringInfoString(out, cell->state == CELL_NULL ? "null" : "?");
	else if (pipeline->inputs[shown->input].is_hidden)
		appendStringInfo(out, "pseudonym %s",
						 repl_keyed_pseudonym(repl_keyed_hash(
							 &pipeline->secret, pipeline->key_purpose, text.data, text.length)));
	else
		append_bytes(out, text.data, text.length,
					 cell->state != CELL_TEXT || pipeline->encoding == GetDatabaseEncoding());
}

char *
repl_transform_describe_key(Transform *transform, const Cell *cells)
{
	const Pipeline *pipeline = (Pipeline *) transform;
	StringInfoData names;
	StringInfoData values;

	initStringInfo(&names);
	initStringInfo(&values);
	foreach_item (ShownColumn, shown, pipeline->shown_columns)
	{
		const char *separator = shown_index > 0 ? ", " : "";

		appendStringInfo(&names, "%s%s", separator, shown->name);
		appendStringInfoString(&values, separator);
		append_cell(&values, pipeline, shown, &cells[shown->input]);
	}
	return psprintf("(%s)=(%s)", names.data, values.data);
}
