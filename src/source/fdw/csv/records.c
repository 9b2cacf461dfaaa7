/*
 * records.c
 *	  Cuts a CSV file into lines, and those into fields.
 *
 * A quote opens a quotation only at the start of a field.  Lines may end in any of the three ways,
 * and are converted before they are split, since some encodings use ASCII within a character.
 */
#include "postgres.h"

#include <poll.h>
#include <unistd.h>

#include "mb/pg_wchar.h"
#include "miscadmin.h"

#include "source/fdw/csv/csv.h"

#define READ_BYTES 65536
#define HEAD_BYTES (1024 * 1024)
#define WAIT_MILLISECONDS 1000

/* It may be a pipe, and a signal ends poll() where it would restart read(). */
static void
read_more(CsvFile *file)
{
	StringInfo bytes = &file->bytes;
	struct pollfd input = {file->descriptor, .events = POLLIN};

	if (!file->keeps_head && bytes->cursor > 0)
	{
		bytes->len -= bytes->cursor;
		memmove(bytes->data, bytes->data + bytes->cursor, bytes->len);
		bytes->cursor = 0;
	}
	enlargeStringInfo(bytes, READ_BYTES);
	do
		CHECK_FOR_INTERRUPTS();
	while (poll(&input, 1, WAIT_MILLISECONDS) <= 0);

	ssize_t count = read(file->descriptor, bytes->data + bytes->len, READ_BYTES);

	if (count < 0)
		ereport(ERROR, errcode_for_file_access(), errmsg("could not read the CSV file: %m"));
	file->is_drained = count == 0;
	bytes->len += (int) count;
	bytes->data[bytes->len] = '\0';
}

/* In bytes, with its line end; 0 if there is none.  A carriage return may be half of one. */
static int
measure_line(CsvFile *file)
{
	for (int length = 0;;)
	{
		const char *line = file->bytes.data + file->bytes.cursor;
		int available = file->bytes.len - file->bytes.cursor;

		length += (int) strcspn(line + length, "\r\n");
		if (length + 1 >= available && !file->is_drained)
			read_more(file);
		else if (length == available)
			return length;
		else if (line[length++] != '\0')
			return length + (line[length - 1] == '\r' && line[length] == '\n');
	}
}

static inline void
put(CsvFile *file, char c)
{
	file->text.data[file->text.len++] = c;
}

static void
begin_field(CsvFile *file)
{
	if (file->nfields == file->room)
	{
		file->room *= 2;
		file->fields = repalloc(file->fields, file->room * sizeof(CsvField));
	}
	file->fields[file->nfields++] = (CsvField){.offset = file->text.len};
}

/* Copies up to the closing quote, and returns what follows that; NULL if the line ends first. */
static const char *
take_quoted(CsvFile *file, const char *at, const char *end)
{
	for (; at < end; at++)
	{
		if (*at == file->escape && at + 1 < end && (at[1] == file->quote || at[1] == file->escape))
			at++;
		else if (*at == file->quote)
			return at + 1;
		put(file, *at);
	}
	return NULL;
}

static const char *
skip_spaces(const CsvFile *file, const char *at, const char *end)
{
	while (at < end && *at == ' ' && file->separator != ' ')
		at++;
	return at;
}

/* Copies the rest of the field, and returns where that ends. */
static const char *
take_plain(CsvFile *file, const char *start, const char *end)
{
	const char separator = file->separator;
	const char *at = start;
	char *to = file->text.data + file->text.len;

	while (at < end && *at != separator && *at != '\n' && *at != '\r')
		*to++ = *at++;
	for (const char *last = at; file->is_padded && last > start && last[-1] == ' '; last--)
		to--;
	*to++ = '\0';
	file->text.len = (int) (to - file->text.data);
	if (file->fields[file->nfields - 1].is_quoted && skip_spaces(file, start, end) != at)
		file->is_misquoted = true;
	return at;
}

/* Adds a line to the record.  Returns whether it ends within a quotation. */
static bool
split_line(CsvFile *file, const char *at, const char *end, bool is_quoting)
{
	enlargeStringInfo(&file->text, (int) (end - at) + 1);
	for (;; at++)
	{
		if (!is_quoting)
		{
			const char *first = skip_spaces(file, at, end);

			begin_field(file);
			is_quoting = first < end && *first == file->quote;
			if (file->is_padded)
				at = first;
			while (is_quoting && at < first)
				put(file, *at++);
			file->fields[file->nfields - 1].is_quoted = is_quoting;
			at += is_quoting;
		}
		if (is_quoting && (at = take_quoted(file, at, end)) == NULL)
			return true;
		is_quoting = false;
		at = take_plain(file, at, end);
		if (at == end || *at != file->separator)
			return false;
	}
}

bool
repl_csv_next_record(CsvFile *file)
{
	bool is_quoting = false;

	resetStringInfo(&file->text);
	file->nfields = 0;
	file->is_misquoted = false;
	file->line = file->lines_read + 1;
	do
	{
		int length = file->keeps_head && file->bytes.cursor > HEAD_BYTES ? 0 : measure_line(file);

		if (length == 0)
			break;

		char *raw = file->bytes.data + file->bytes.cursor;
		char *line = pg_any_to_server(raw, length, file->encoding);

		file->bytes.cursor += length;
		file->lines_read++;
		is_quoting =
			split_line(file, line, line + (line == raw ? length : (int) strlen(line)), is_quoting);
		if (line != raw)
			pfree(line);
	} while (is_quoting);
	file->text.data[file->text.len] = '\0';
	file->is_misquoted |= is_quoting;
	return file->nfields > 0;
}

void
repl_csv_rewind(CsvFile *file)
{
	static const char mark[] = "\xEF\xBB\xBF";

	file->bytes.cursor = 0;
	file->lines_read = 0;
	file->line = 1;
	if ((file->encoding == PG_UTF8 || file->encoding == PG_SQL_ASCII) && measure_line(file) > 0 &&
		strncmp(file->bytes.data, mark, strlen(mark)) == 0)
		file->bytes.cursor = strlen(mark);
}

int
repl_csv_count_filled(const CsvFile *file, int at_most)
{
	int count = 0;

	for (int i = 0; i < file->nfields && count < at_most; i++)
	{
		const char *text = repl_csv_field(file, i);

		count += file->fields[i].is_quoted || text[strspn(text, " \t")] != '\0';
	}
	return count;
}

void
repl_csv_check_quotes(const CsvFile *file)
{
	if (file->is_misquoted)
		ereport(
			ERROR, errcode(ERRCODE_BAD_CSV),
			errmsg("a field begins with a quote, but does not end with one"),
			errhint(
				"Put the whole field in quotes, and double those within it. For a file that quotes nothing, set the option quote to a character that it lacks."));
}
