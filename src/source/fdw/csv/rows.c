/*
 * rows.c
 *	  Takes over a scan of file_fdw, and fills its rows from the CSV file.
 *
 * The executor still checks privileges, and applies the query's condition and list of columns.
 */
#include "postgres.h"

#include <fcntl.h>

#include "foreign/fdwapi.h"
#include "mb/pg_wchar.h"
#include "storage/fd.h"

#include "compat.h"
#include "source/fdw/csv/csv.h"
#include "support/wrapper_options.h"

#define SHOWN_BYTES 100

/* A table with another option, such as on_error, is left to the wrapper. */
static const char *const known_options[] = {"filename", "program", "format", "header",	"delimiter",
											"quote",	"escape",  "null",	 "encoding"};

typedef struct Column
{
	const char *name;
	int attribute;
	CsvType *type; /* NULL if the query does not need it */
	bool force_null;
	bool force_not_null;
} Column;

typedef struct Reader
{
	Relation table;
	CsvFile file;
	const char *program;
	FILE *pipe; /* from that */
	CopyFormatOptions format;
	bool null_is_given;
	bool separator_is_given;
	List *columns;
	int *places; /* of the columns among the fields */
	int width;

	/* What is being converted, for errors. */
	const Column *column;
	const char *value;
} Reader;

static bool
is_known(const char *option)
{
	for (size_t i = 0; i < lengthof(known_options); i++)
		if (strcmp(option, known_options[i]) == 0)
			return true;
	return false;
}

/* COPY passes over the others. */
static List *
columns_in_file(Relation table)
{
	return CopyGetAttnums(RelationGetDescr(table), table, NIL);
}

bool
repl_csv_can_read(const FdwSource *source, Relation table)
{
	if (strcmp(source->wrapper, "file_fdw") != 0 || columns_in_file(table) == NIL)
		return false;

	List *options = GetForeignTable(RelationGetRelid(table))->options;

	foreach_item (DefElem, option, options)
		if (!is_known(option->defname))
			return false;
	return strcmp(repl_option_find(options, "format", ""), "csv") == 0;
}

/* In the words of COPY, of which repl_conceal_error() keeps the place and drops the value. */
static void
name_place(void *arg)
{
	const Reader *reader = arg;
	const char *table = RelationGetRelationName(reader->table);
	const char *value = reader->value == NULL ? "" : reader->value;

	if (reader->column == NULL)
		errcontext("COPY %s, line " INT64_FORMAT, table, reader->file.line);
	else
		errcontext("COPY %s, line " INT64_FORMAT ", column %s: \"%.*s\"", table, reader->file.line,
				   reader->column->name, pg_mbcliplen(value, (int) strlen(value), SHOWN_BYTES),
				   value);
}

/* It could also be a row of nulls: for certain if null '' says so, and likely in one column. */
static bool
is_empty_row(const Reader *reader)
{
	const CsvFile *file = &reader->file;
	const Column *column = linitial(reader->columns);
	const char *first = repl_csv_field(file, 0);

	if (reader->null_is_given && *reader->format.null_print == '\0' &&
		file->nfields == reader->width)
		return false;
	if (reader->width > 1)
		return repl_csv_count_filled(file, 1) == 0 ||
			   (file->nfields == 1 && strcmp(first, "\\.") == 0);
	if (file->nfields == 1 && *first == '\0' && !file->fields[0].is_quoted &&
		!reader->null_is_given && !column->force_not_null && !column->force_null)
		ereport(
			ERROR, errcode(ERRCODE_BAD_CSV),
			errmsg("an empty line in a file of one column could be a null or no row"),
			errhint(
				"Remove the line, or give the foreign table the option null '' to read it as a null, which a filter can leave out."));
	return false;
}

static void
check_width(const Reader *reader)
{
	const CsvFile *file = &reader->file;

	if (file->nfields != reader->width)
		ereport(
			ERROR, errcode(ERRCODE_BAD_CSV),
			file->nfields > reader->width ? errmsg("extra data after the last column")
										  : errmsg("missing data for the last column"),
			errdetail("The line has %d of %d fields, and begins with \"%.*s\".", file->nfields,
					  reader->width,
					  pg_mbcliplen(file->text.data, (int) strlen(file->text.data), SHOWN_BYTES),
					  file->text.data),
			errhint(
				"Put a value that holds the separator in quotes, remove notes from among the rows, and check the foreign table's columns and its options delimiter and header."));
}

static void
fill_row(Reader *reader, TupleTableSlot *row)
{
	const char *null = reader->format.null_print;

	memset(row->tts_isnull, true, row->tts_tupleDescriptor->natts);
	foreach_item (Column, column, reader->columns)
	{
		int place = reader->places[column_index];
		char *text = repl_csv_field(&reader->file, place);

		if (column->type == NULL)
			continue;
		if (*text == *null && strcmp(text, null) == 0 &&
			(reader->file.fields[place].is_quoted ? column->force_null : !column->force_not_null))
			text = NULL;
		reader->column = column;
		reader->value = text;
		row->tts_values[column->attribute] = repl_csv_value(column->type, text, reader->file.line);
		row->tts_isnull[column->attribute] = text == NULL;
	}
	reader->column = NULL;
	ExecStoreVirtualTuple(row);
}

/* Where files are saved with another separator, a point often stands between thousands. */
static void
check_doubts(Reader *reader)
{
	bool expects_points = reader->separator_is_given || reader->file.separator == ',';

	foreach_item (Column, column, reader->columns)
	{
		int64 line = column->type == NULL
						 ? 0
						 : repl_csv_doubtful_value(column->type, expects_points, &reader->value);

		if (line == 0)
			continue;
		reader->column = column;
		reader->file.line = line;
		repl_csv_refuse_doubt(column->type, reader->value);
	}
}

static TupleTableSlot *
next_row(ForeignScanState *scan)
{
	Reader *reader = scan->fdw_state;
	TupleTableSlot *row = ExecClearTuple(scan->ss.ss_ScanTupleSlot);
	ErrorContextCallback frame = {error_context_stack, name_place, reader};
	bool found;

	error_context_stack = &frame;
	while ((found = repl_csv_next_record(&reader->file)) && is_empty_row(reader))
		continue;
	if (found)
	{
		repl_csv_check_quotes(&reader->file);
		check_width(reader);
		fill_row(reader, row);
	}
	else
		check_doubts(reader);
	error_context_stack = frame.previous;
	return row;
}

static void
close_file(ForeignScanState *scan)
{
	Reader *reader = scan->fdw_state;
	int status = reader->pipe == NULL ? 0 : ClosePipeStream(reader->pipe);

	if (reader->pipe == NULL)
		CloseTransientFile(reader->file.descriptor);
	if (status != 0)
		ereport(ERROR, errcode(ERRCODE_EXTERNAL_ROUTINE_EXCEPTION),
				errmsg("program \"%s\" failed", reader->program),
				errdetail_internal("%s", wait_result_to_str(status)));
}

/* As for the wrapper, the right to do so was checked when the option was set. */
static int
open_file(Reader *reader, List *options)
{
	const char *path = repl_option_find(options, "filename", NULL);
	int descriptor = -1;

	reader->program = repl_option_find(options, "program", NULL);
	if (path != NULL)
		descriptor = OpenTransientFile(path, O_RDONLY | O_NONBLOCK);
	else if ((reader->pipe = OpenPipeStream(reader->program, PG_BINARY_R)) != NULL)
		descriptor = fileno(reader->pipe);
	if (descriptor < 0)
		ereport(ERROR, errcode_for_file_access(),
				errmsg("could not open \"%s\" for reading: %m", path ? path : reader->program),
				errhint("The database server reads it, on its machine and as its user."));
	return descriptor;
}

static bool
has_flag(const Reader *reader, Form_pg_attribute attribute, const char *name)
{
	List *options = GetForeignColumnOptions(RelationGetRelid(reader->table), attribute->attnum);

	foreach_item (DefElem, option, options)
		if (strcmp(option->defname, name) == 0)
			return defGetBoolean(option);
	return false;
}

static List *
plan_columns(Reader *reader)
{
	List *numbers = columns_in_file(reader->table);
	List *names = NIL;

	for (int i = 0; i < list_length(numbers); i++)
	{
		Form_pg_attribute attribute =
			TupleDescAttr(RelationGetDescr(reader->table), list_nth_int(numbers, i) - 1);
		char *name = pstrdup(NameStr(attribute->attname));
		Column *column = palloc(sizeof(Column));
		bool is_needed = !reader->format.convert_selectively ||
						 list_member(reader->format.convert_select, makeString(name));

		*column = (Column){name, attribute->attnum - 1, is_needed ? repl_csv_type(attribute) : NULL,
						   has_flag(reader, attribute, "force_null"),
						   has_flag(reader, attribute, "force_not_null")};
		reader->columns = lappend(reader->columns, column);
		names = lappend(names, name);
	}
	return names;
}

static void
begin_rows(Reader *reader)
{
	List *names = plan_columns(reader);
	ErrorContextCallback frame = {error_context_stack, name_place, reader};

	reader->places = palloc(list_length(names) * sizeof(int));
	error_context_stack = &frame;
	reader->width = repl_csv_read_header(&reader->file, reader->format.header_line,
										 reader->separator_is_given, names, reader->places);
	error_context_stack = frame.previous;
	reader->file.keeps_head = false;
}

void
repl_csv_take_over(ForeignScanState *scan)
{
	Reader *reader = palloc0(sizeof(Reader));
	const CopyFormatOptions *format = &reader->format;
	List *options = GetForeignTable(RelationGetRelid(scan->ss.ss_currentRelation))->options;
	/* The wrapper has planned an option of COPY, which names the columns that are needed. */
	List *copy_options = list_copy(castNode(ForeignScan, scan->ss.ps.plan)->fdw_private);

	foreach_item (DefElem, option, options)
		if (strcmp(option->defname, "filename") != 0 && strcmp(option->defname, "program") != 0)
			copy_options = lappend(copy_options, option);
	ProcessCopyOptions(NULL, &reader->format, true, copy_options);
	reader->table = scan->ss.ss_currentRelation;
	reader->null_is_given = repl_option_find(options, "null", NULL) != NULL;
	reader->separator_is_given = repl_option_find(options, "delimiter", NULL) != NULL;
	reader->file = (CsvFile){
		.descriptor = open_file(reader, options),
		.encoding = format->file_encoding < 0 ? pg_get_client_encoding() : format->file_encoding,
		.separator = *format->delim,
		.quote = *format->quote,
		.escape = *format->escape,
		.keeps_head = true,
		.fields = palloc(sizeof(CsvField)),
		.room = 1,
	};
	initStringInfo(&reader->file.bytes);
	initStringInfo(&reader->file.text);
	begin_rows(reader);

	scan->fdw_state = reader;
	scan->fdwroutine = makeNode(FdwRoutine);
	scan->fdwroutine->IterateForeignScan = next_row;
	scan->fdwroutine->EndForeignScan = close_file;
}
