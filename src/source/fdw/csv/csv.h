/*
 * csv.h
 *	  What the parts of the reader of CSV files share.
 *
 * It stands in for file_fdw, whose parser is that of COPY.  That one wants a file as COPY writes
 * it, and takes any quote for the start of a quotation, so that a 12" nail swallows the next line.
 * What COPY has written is read the same way here, but for rows without any value.
 */
#ifndef REPL_CSV_H
#define REPL_CSV_H

#include "commands/copy.h"
#include "fmgr.h"

#include "source/fdw/fdw_source.h"

/* Errors of this code keep their hint, which must not quote the file. */
#define ERRCODE_BAD_CSV ERRCODE_BAD_COPY_FILE_FORMAT

/* records.c */

typedef struct CsvField
{
	int offset; /* in the record's text */
	bool is_quoted;
} CsvField;

typedef struct CsvFile
{
	int descriptor;
	int encoding;
	char separator;
	char quote;
	char escape;
	bool is_padded; /* spaces around fields are no part of them */

	StringInfoData bytes; /* those before its cursor have been used */
	bool keeps_head;	  /* so it can be rewound; the file then seems to end after a megabyte */
	bool is_drained;
	int64 lines_read;

	/* The latest record. */
	int64 line; /* where it begins */
	StringInfoData text;
	CsvField *fields;
	int nfields;
	int room;
	bool is_misquoted;
} CsvFile;

/* False after the last. */
extern bool repl_csv_next_record(CsvFile *file);
extern void repl_csv_rewind(CsvFile *file);
/* How many of the record's fields hold more than unquoted spaces. */
extern int repl_csv_count_filled(const CsvFile *file, int at_most);
extern void repl_csv_check_quotes(const CsvFile *file);

static inline char *
repl_csv_field(const CsvFile *file, int field)
{
	return file->text.data + file->fields[field].offset;
}

/* header.c */

/*
 * Chooses the separator unless it is given, and reads on to the first row.  Returns how many fields
 * a row has, and sets the place among them of each of the columns "names" (char *).
 */
extern int repl_csv_read_header(CsvFile *file, CopyHeaderChoice header, bool separator_is_given,
								List *names, int *places);

/* values.c */

typedef struct CsvType CsvType;

extern CsvType *repl_csv_type(Form_pg_attribute column);
/* "text" is NULL for a null. */
extern Datum repl_csv_value(CsvType *type, char *text, int64 line);
/*
 * After the last row: the line and text of a value that may be read in two ways, or 0.  With
 * "expects_points", 1.234 is a fraction unless the column also has decimal commas.
 */
extern int64 repl_csv_doubtful_value(CsvType *type, bool expects_points, const char **text);
extern _Noreturn void repl_csv_refuse_doubt(const CsvType *type, const char *text);

#endif /* REPL_CSV_H */
