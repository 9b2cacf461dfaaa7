/*
 * table.h
 *	  A table in MySQL's terms, and its values as cells.
 *
 * Names are in UTF-8.  Loaded and streamed values come in different forms, but become cells by the
 * same functions, in the current memory context.
 */
#ifndef REPL_MYSQL_TABLE_H
#define REPL_MYSQL_TABLE_H

#include "source/mysql/lexer.h"

#define MYSQL_MAX_COLUMNS 4096

typedef enum ColumnKind
{
	COLUMN_UNKNOWN,
	COLUMN_INTEGER,
	COLUMN_YEAR,
	COLUMN_DECIMAL,
	COLUMN_FLOAT,
	COLUMN_DOUBLE,
	COLUMN_BIT,
	COLUMN_DATE,
	COLUMN_DATETIME,
	COLUMN_TIMESTAMP,
	COLUMN_TIME,
	COLUMN_CHAR,
	COLUMN_VARCHAR,
	COLUMN_TEXT,
	COLUMN_ENUM,
	COLUMN_SET,
	COLUMN_JSON,
	COLUMN_GEOMETRY,
	COLUMN_UUID,
	COLUMN_INET
} ColumnKind;

typedef struct Charset Charset;
typedef struct MysqlSource MysqlSource;

typedef struct MysqlColumn
{
	const char *name;
	const char *type; /* as declared, with its arguments */
	ColumnKind kind;
	int size; /* an integer's or address's bytes; else the type's first argument */
	int scale;
	bool is_unsigned;
	bool not_null;
	bool has_default;		  /* other than NULL */
	const char *charset_name; /* NULL unless it holds strings */
	bool is_binary;			  /* those are bytes */
	Cell *labels;			  /* ENUM, SET; CELL_ABSENT where the catalog may have garbled one */
	int nlabels;
	bool is_generated;
	bool is_argument; /* of generated columns; one of those is if any update may change it */

	/* Only in the result of repl_mysql_facts(). */
	struct MysqlTable *table;
	Charset *charset; /* NULL if its strings need no recoding */
	bool converts;	  /* what PostgreSQL cannot hold */
	bool is_key;
} MysqlColumn;

typedef enum Action
{
	ACTION_NONE,
	ACTION_CASCADE,
	ACTION_SET /* to null or a default */
} Action;

typedef struct Reference
{
	List *columns; /* of int: positions */
	TableName parent;
	List *parent_columns; /* of char * */
	Action on_delete;
	Action on_update;
} Reference;

/* For Cause.column, beside a position. */
#define CAUSE_DELETE (-1)
#define CAUSE_ANY_UPDATE (-2)

/* A delete in a table, or an update of one of its columns, that foreign keys may pass on. */
typedef struct Cause
{
	TableName table;
	int column;
} Cause;

typedef struct MysqlTable
{
	TableName name;
	const char *engine;
	const char *oddity; /* "view" or the like, if it is no plain table */
	int ncolumns;
	MysqlColumn *columns;
	List *key;			  /* of int: positions */
	List *indexes;		  /* of such lists */
	List *references;	  /* of Reference */
	bool hides_columns;	  /* some index keeps one, which the log has after all others */
	bool omits_generated; /* from the log's updates and deletes */

	/* Only in the result of repl_mysql_facts(), which lacks the indexes and references. */
	MysqlSource *source;
	List *causes;		/* of Cause: what may change its rows without events */
	bool guessed_label; /* a cell was made with a label that may be garbled */
} MysqlTable;

static inline bool
repl_mysql_has_snapshots(const MysqlTable *table)
{
	return pg_strcasecmp(table->engine, "InnoDB") == 0;
}

/* definition.c */

/* From the text of SHOW CREATE TABLE. */
extern MysqlTable *repl_mysql_parse_definition(TableName name, const char *sql);
/*
 * Reads a type with its arguments.  The column's charset_name and is_unsigned are for the caller.
 */
extern void repl_mysql_parse_type(Lexer *lexer, MysqlColumn *column);
extern int repl_mysql_find_column(const MysqlTable *table, const char *name); /* or -1 */

/* charset.c */

/* NULL if the bytes are to be taken as they are. */
extern Charset *repl_mysql_charset(MysqlSource *source, const char *name);
/* To UTF-8.  A character that Unicode lacks becomes a byte that is not valid. */
extern Cell repl_mysql_recode(Charset *charset, Cell text);
/* The label at a position, which the column has. */
extern Cell repl_mysql_label(const MysqlColumn *column, int position);

/* cells.c */

typedef struct Moment
{
	int year;
	int month;
	int day;
	int64 microseconds; /* into the day */
} Moment;

/* Of the PostgreSQL integer that holds the column's values; more than 8 if none does. */
static inline int
repl_mysql_integer_bytes(const MysqlColumn *column)
{
	int needed = column->size + column->is_unsigned;

	return needed <= 2 ? 2 : needed <= 4 ? 4 : needed <= 8 ? 8 : needed;
}

extern Cell repl_mysql_integer_cell(const MysqlColumn *column, uint64 value);
extern Cell repl_mysql_float_cell(const MysqlColumn *column, double value);
/* From digits, with an optional sign and point. */
extern Cell repl_mysql_decimal_cell(const char *text);
extern Cell repl_mysql_bit_cell(const MysqlColumn *column, uint64 bits);
extern Cell repl_mysql_moment_cell(const MysqlColumn *column, Moment moment);
extern Cell repl_mysql_timestamp_cell(Timestamp time);
extern Cell repl_mysql_interval_cell(int64 microseconds);
/* For all other kinds, from the stored bytes; for JSON, from its text. */
extern Cell repl_mysql_string_cell(const MysqlColumn *column, Cell stored);
/* The same for text that is in UTF-8 already. */
extern Cell repl_mysql_text_cell(const MysqlColumn *column, Cell text);

#endif /* REPL_MYSQL_TABLE_H */
