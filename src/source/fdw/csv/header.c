/*
 * header.c
 *	  Finds the line of a CSV file that names the foreign table's columns.
 *
 * That line tells the separator, the order of the columns, and where the titles end.  Without one,
 * fields are taken in the order of the columns.
 */
#include "postgres.h"

#include "catalog/pg_collation.h"
#include "utils/formatting.h"

#include "compat.h"
#include "source/fdw/csv/csv.h"

#define SEPARATORS ",;\t|"
#define MOST_TITLE_LINES 50

typedef struct Search
{
	CsvFile *file;
	List *names;
	List *loose_names;
	int *places;

	/* The line that has come closest. */
	int most_found;
	int64 closest_line;
	const char *lacking;
} Search;

/* So that "Valid From" is valid_from. */
static char *
loosen(const char *name)
{
	char *loose = str_tolower(name, strlen(name), DEFAULT_COLLATION_OID);
	char *to = loose;

	for (const char *at = loose; *at != '\0'; at++)
		if (strchr(" \t\r\n_-", *at) == NULL)
			*to++ = *at;
	*to = '\0';
	return loose;
}

static int
column_named(const Search *search, const char *name)
{
	int column = repl_text_position(search->names, name);

	if (column >= 0)
		return column;

	char *loose = loosen(name);

	column = *loose == '\0' ? -1 : repl_text_position(search->loose_names, loose);
	pfree(loose);
	return column;
}

/* Sets the places, as far as the record has them. */
static bool
is_header(Search *search)
{
	const CsvFile *file = search->file;
	const char *repeated = NULL;
	int found = 0;

	memset(search->places, -1, list_length(search->names) * sizeof(int));
	for (int i = 0; i < file->nfields && !file->is_misquoted; i++)
	{
		int column = column_named(search, repl_csv_field(file, i));

		if (column >= 0 && search->places[column] >= 0)
			repeated = list_nth(search->names, column);
		else if (column >= 0)
		{
			search->places[column] = i;
			found++;
		}
	}
	if (found == list_length(search->names) && repeated != NULL)
		ereport(ERROR, errcode(ERRCODE_BAD_CSV),
				errmsg("the header line names column \"%s\" twice", repeated),
				errhint("Rename or remove one of the two in the file."));
	foreach_item (char, name, search->names)
		if (found > search->most_found && search->places[name_index] < 0)
		{
			search->most_found = found;
			search->closest_line = file->line;
			search->lacking = name;
		}
	return found == list_length(search->names);
}

static void
restart(CsvFile *file, char separator)
{
	file->separator = separator;
	repl_csv_rewind(file);
}

/* Leaves it as the latest record.  A row further down must not win by another separator. */
static bool
find_header(Search *search, const char *separators)
{
	CsvFile *file = search->file;
	int64 line = MOST_TITLE_LINES + 2;
	char best = '\0';

	for (const char *separator = separators; *separator != '\0'; separator++)
		for (restart(file, *separator); file->lines_read + 1 < line && repl_csv_next_record(file);)
			if (is_header(search))
			{
				line = file->line;
				best = *separator;
			}
	if (best == '\0')
		return false;
	restart(file, best);
	while (repl_csv_next_record(file) && file->line < line)
		continue;
	return is_header(search);
}

/* A sorted file, or two that were joined, has rows above its header. */
static void
skip_titles(CsvFile *file, int64 header, int width)
{
	for (repl_csv_rewind(file); repl_csv_next_record(file) && file->line < header;)
		if (file->nfields == width && repl_csv_count_filled(file, width) > width / 2)
			ereport(ERROR, errcode(ERRCODE_BAD_CSV),
					errmsg("a line above the header could be a title or a row"),
					errdetail("The header is line " INT64_FORMAT ".", header),
					errhint("Remove the line, or move it below the header."));
}

static bool
is_padded(const CsvFile *file)
{
	for (int i = 1; i < file->nfields; i++)
		if (*repl_csv_field(file, i) != ' ')
			return false;
	return file->nfields > 1;
}

/* The first separator if it gives the first line its width, or else the only one that does. */
static char
separator_by_width(CsvFile *file, const char *separators, int width)
{
	const char *fitting = NULL;

	for (const char *separator = separators; *separator != '\0'; separator++)
	{
		restart(file, *separator);
		while (repl_csv_next_record(file) && repl_csv_count_filled(file, 1) == 0)
			continue;
		if (file->nfields != width || file->is_misquoted)
			continue;
		if (separator == separators || fitting != NULL)
			return *separators;
		fitting = separator;
	}
	return *(fitting != NULL ? fitting : separators);
}

/*
 * The latest record is the header.  Returns its width, or 0 if it is a first line that is to be
 * skipped and has more fields than the rows.
 */
static int
follow_header(CsvFile *file, CopyHeaderChoice header, int columns)
{
	int64 line = file->line;
	int width = file->nfields;

	if (header == COPY_HEADER_TRUE && line == 1 && width > columns && repl_csv_next_record(file) &&
		file->nfields == columns)
		return 0;
	skip_titles(file, line, width);
	file->is_padded = is_padded(file);
	return width;
}

int
repl_csv_read_header(CsvFile *file, CopyHeaderChoice header, bool separator_is_given, List *names,
					 int *places)
{
	Search search = {file, names, .places = places, .closest_line = 1, .lacking = linitial(names)};
	int columns = list_length(names);
	/* One column may be meant to take whole lines, whatever they say. */
	bool takes_lines = columns == 1 && header != COPY_HEADER_MATCH;
	char only[] = {file->separator, '\0'};
	const char *separators = separator_is_given || takes_lines ? only : SEPARATORS;
	int width;

	foreach_item (char, name, names)
		search.loose_names = lappend(search.loose_names, loosen(name));
	if (header != COPY_HEADER_FALSE && !takes_lines && find_header(&search, separators) &&
		(width = follow_header(file, header, columns)) > 0)
		return width;
	file->line = search.closest_line;
	if (header == COPY_HEADER_MATCH)
		ereport(
			ERROR, errcode(ERRCODE_BAD_CSV),
			errmsg("the file has no header line with column \"%s\"", search.lacking),
			errhint(
				"Make the names in the file and the foreign table agree, and check its option delimiter. With header 'true', names may differ if the order is the same."));
	for (int i = 0; i < columns; i++)
		places[i] = i;
	restart(file, separator_by_width(file, separators, columns));
	/* A quote that is left open would take rows with it. */
	if (header == COPY_HEADER_TRUE && repl_csv_next_record(file) && file->lines_read > file->line)
		repl_csv_check_quotes(file);
	return columns;
}
