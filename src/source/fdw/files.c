/*
 * files.c
 *	  Notices what wrappers misread without a word in files as people save them.
 *
 * A last line of totals could also be a row, and a workbook's dates may hide in any column.  So we
 * correct neither, but stop and name the cause.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "source/fdw/fdw_source.h"
#include "support/wrapper_options.h"

/* A workbook's properties come before its lists of sheets and names. */
#define WORKBOOK_HEAD_BYTES 65536

static const char *const totals_labels[] = {
	"total",		  "totals", "grand total", "sum",	"summe", "gesamt", "gesamtsumme",
	"gesamtergebnis", "totale", "totaal",	   "somme", "suma",	 "summa",  "total general",
};

struct Totals
{
	const Feed *feed;
	List *fields; /* of int: those with text */
	List *names;  /* of all fields */
	int64 labelled_rows;
	const char *label; /* of the latest row, or NULL */
	const char *column;
};

static const char *
server_option(const FdwSource *source, const char *name)
{
	return repl_option_find(GetForeignServer(source->server)->options, name, NULL);
}

/* Without the option, the wrapper tells the format by the file's name. */
static bool
has_ogr_format(const FdwSource *source, const char *wanted)
{
	if (strcmp(source->wrapper, "ogr_fdw") != 0)
		return false;

	const char *format = server_option(source, "format");
	const char *path = server_option(source, "datasource");
	const char *dot = path == NULL ? NULL : strrchr(path, '.');

	if (format == NULL && dot != NULL)
		format = pg_strcasecmp(dot, ".xlsm") == 0 ? "xlsx" : dot + 1;
	return format != NULL && pg_strcasecmp(format, wanted) == 0;
}

/* The wrapper has brought GDAL along, which opens whatever the wrapper can, and unzips it. */
static void *
gdal_function(const FdwSource *source, const char *name)
{
	char *library;
	char *handler;

	fmgr_symbol(GetForeignDataWrapper(GetForeignServer(source->server)->fdwid)->fdwhandler,
				&library, &handler);
	return (void *) load_external_function(library, name, true, NULL);
}

/* Empty if it cannot be opened, which is for the wrapper to report. */
static char *
read_workbook_head(const FdwSource *source)
{
	void *(*open_file)(const char *, const char *) = gdal_function(source, "VSIFOpenL");
	size_t (*read_file)(void *, size_t, size_t, void *) = gdal_function(source, "VSIFReadL");
	int (*close_file)(void *) = gdal_function(source, "VSIFCloseL");
	char *path = psprintf("/vsizip/{%s}/xl/workbook.xml", server_option(source, "datasource"));
	char *head = palloc0(WORKBOOK_HEAD_BYTES + 1);

	repl_fdw_watch_begin(source);

	void *file = open_file(path, "rb");

	if (file != NULL)
	{
		read_file(head, 1, WORKBOOK_HEAD_BYTES, file);
		close_file(file);
	}
	repl_fdw_watch_end();
	return head;
}

static bool
counts_from_1904(const char *head)
{
	const char *properties = strstr(head, "workbookPr");
	const char *attribute = properties == NULL ? NULL : strstr(properties, "date1904");

	if (attribute == NULL || attribute > properties + strcspn(properties, ">"))
		return false;
	attribute += strlen("date1904");
	attribute += strspn(attribute, " \t\r\n=\"'");
	return *attribute == '1' || *attribute == 't';
}

void
repl_fdw_check_workbook(const FdwSource *source)
{
	if (has_ogr_format(source, "xlsx") && counts_from_1904(read_workbook_head(source)))
		ereport(
			ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("the workbook of server \"%s\" uses the 1904 date system",
				   source->base.config.server),
			errdetail("The wrapper would read its dates four years and a day early."),
			errhint(
				"Save the sheet as CSV, or clear \"Use 1904 date system\" in the workbook's options and add 1462 to its dates."));
}

static bool
reads_sheets(const FdwSource *source)
{
	return strcmp(source->wrapper, "file_fdw") == 0 || has_ogr_format(source, "xlsx") ||
		   has_ogr_format(source, "xls") || has_ogr_format(source, "ods") ||
		   has_ogr_format(source, "csv");
}

Totals *
repl_fdw_totals_begin(const FdwSource *source, const Feed *feed, Relation table, List *names)
{
	if (!reads_sheets(source))
		return NULL;

	Totals *totals = palloc(sizeof(Totals));

	*totals = (Totals){.feed = feed, .names = names};
	foreach_item (char, name, names)
	{
		Oid type = getBaseType(repl_fdw_column(table, name)->atttypid);

		if (type == TEXTOID || type == VARCHAROID || type == BPCHAROID)
			totals->fields = lappend_int(totals->fields, name_index);
	}
	return totals;
}

static const char *
find_label(const char *text, size_t length)
{
	for (size_t i = 0; i < lengthof(totals_labels); i++)
		if (strlen(totals_labels[i]) == length &&
			pg_strncasecmp(text, totals_labels[i], length) == 0)
			return totals_labels[i];
	return NULL;
}

/* Only the first text of a row can be its label. */
void
repl_fdw_totals_note(Totals *totals, const TupleTableSlot *row)
{
	totals->label = NULL;
	for (int i = 0; i < list_length(totals->fields); i++)
	{
		int field = list_nth_int(totals->fields, i);

		if (row->tts_isnull[field])
			continue;

		const text *value = DatumGetTextPP(row->tts_values[field]);
		const char *start = VARDATA_ANY(value);
		const char *end = start + VARSIZE_ANY_EXHDR(value);

		while (start < end && *start == ' ')
			start++;
		while (start < end && (end[-1] == ' ' || end[-1] == ':'))
			end--;
		if (start == end)
			continue;
		totals->label = find_label(start, end - start);
		totals->column = list_nth(totals->names, field);
		totals->labelled_rows += totals->label != NULL;
		return;
	}
}

static bool
is_filtered_by(const Feed *feed, const char *column)
{
	for (int i = 0; i < list_length(feed->filter_columns); i++)
		if (strcmp(feed->table->columns[list_nth_int(feed->filter_columns, i)].name, column) == 0)
			return true;
	return false;
}

/* A word that other rows have too is data, and a filter on its column shows that the user knows. */
void
repl_fdw_totals_end(const Totals *totals)
{
	if (totals->label == NULL || totals->labelled_rows > 1 ||
		is_filtered_by(totals->feed, totals->column))
		return;

	const char *column = quote_identifier(totals->column);

	ereport(
		ERROR, errcode(ERRCODE_FDW_ERROR),
		errmsg("the last row of source table %s looks like a line of totals",
			   totals->feed->table->id),
		errdetail("Its column %s says \"%s\".", column, totals->label),
		errhint(
			"Remove the line, or give the table a filter on that column: coalesce(%s, '') !~* '^ *%s[ :]*$' leaves the line out, and coalesce(%s, '') IS NOT NULL keeps it.",
			column, totals->label, column));
}
