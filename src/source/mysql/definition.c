/*
 * definition.c
 *	  Reads what SHOW CREATE TABLE prints.
 *
 * Unlike information_schema, that shows all of a table as of one moment, and hides no column or
 * foreign key from an account that may only read.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"

#include "source/mysql/table.h"
#include "support/support.h"

#define LONGEST_STRING 65535
/* A B-tree takes entries of 2,704 bytes, with their headers; MySQL's take more. */
#define MAX_INDEXED_BYTES 2600

static const struct
{
	const char *names;
	ColumnKind kind;
	int size; /* if it is not an argument */
	bool is_binary;
} types[] = {
	{"tinyint", COLUMN_INTEGER, 1, false},
	{"smallint", COLUMN_INTEGER, 2, false},
	{"mediumint", COLUMN_INTEGER, 3, false},
	{"int", COLUMN_INTEGER, 4, false},
	{"bigint", COLUMN_INTEGER, 8, false},
	{"year", COLUMN_YEAR, 2, false},
	{"decimal", COLUMN_DECIMAL, 0, false},
	{"float", COLUMN_FLOAT, 4, false},
	{"double", COLUMN_DOUBLE, 8, false},
	{"bit", COLUMN_BIT, 0, false},
	{"date", COLUMN_DATE, 0, false},
	{"datetime", COLUMN_DATETIME, 0, false},
	{"timestamp", COLUMN_TIMESTAMP, 0, false},
	{"time", COLUMN_TIME, 0, false},
	{"char", COLUMN_CHAR, 0, false},
	{"binary", COLUMN_CHAR, 0, true},
	{"varchar", COLUMN_VARCHAR, 0, false},
	{"varbinary", COLUMN_VARCHAR, 0, true},
	{"tinytext text mediumtext longtext", COLUMN_TEXT, 0, false},
	{"tinyblob blob mediumblob longblob vector", COLUMN_TEXT, 0, true},
	{"enum", COLUMN_ENUM, 0, false},
	{"set", COLUMN_SET, 0, false},
	{"json", COLUMN_JSON, 0, false},
	{"geometry point linestring polygon multipoint multilinestring multipolygon "
	 "geometrycollection geomcollection",
	 COLUMN_GEOMETRY, 0, false},
	{"uuid", COLUMN_UUID, 16, false},
	{"inet4", COLUMN_INET, 4, false},
	{"inet6", COLUMN_INET, 16, false},
};

static int
take_number(Lexer *lexer)
{
	unsigned long number = strtoul(repl_lexer_text(lexer), NULL, 10);

	return (int) Min(number, LONGEST_STRING);
}

/* The catalog is in utf8mb3, and has '?' or a hexadecimal string for what that lacks. */
static void
parse_labels(Lexer *lexer, MysqlColumn *column)
{
	int capacity = 8;

	column->labels = palloc(capacity * sizeof(Cell));
	do
	{
		bool is_hex = repl_lexer_take(lexer, "x");
		char *label = repl_lexer_text(lexer);

		if (column->nlabels == capacity)
			column->labels = repalloc(column->labels, (capacity *= 2) * sizeof(Cell));
		column->labels[column->nlabels++] = (Cell){
			label, (int32) strlen(label), is_hex || strchr(label, '?') ? CELL_ABSENT : CELL_TEXT};
	} while (repl_lexer_take(lexer, ","));
}

static void
parse_arguments(Lexer *lexer, MysqlColumn *column)
{
	if (column->kind == COLUMN_ENUM || column->kind == COLUMN_SET)
	{
		parse_labels(lexer, column);
		return;
	}

	int first = take_number(lexer);

	if (column->size == 0)
		column->size = first;
	if (repl_lexer_take(lexer, ","))
		column->scale = take_number(lexer);
}

void
repl_mysql_parse_type(Lexer *lexer, MysqlColumn *column)
{
	const char *start = lexer->start;
	const char *end = lexer->next;

	for (size_t i = 0; i < lengthof(types); i++)
	{
		if (!repl_lexer_is(lexer, types[i].names))
			continue;
		column->kind = types[i].kind;
		column->size = types[i].size;
		column->charset_name = types[i].is_binary ? "binary" : NULL;
	}
	repl_lexer_advance(lexer);
	if (repl_lexer_take(lexer, "("))
	{
		parse_arguments(lexer, column);
		end = lexer->next;
		repl_lexer_take(lexer, ")");
	}
	column->type = pnstrdup(start, end - start);
}

/* A collation's name starts with that of its character set. */
static char *
take_charset(Lexer *lexer)
{
	char *name = repl_lexer_text(lexer);

	name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789")] = '\0';
	return name;
}

/* Of char *: the names in the parentheses that the lexer stands at. */
static List *
names_in_expression(Lexer lexer)
{
	Lexer end = lexer;
	List *names = NIL;

	repl_lexer_skip(&end);
	while (lexer.kind != TOKEN_END && lexer.start < end.start)
	{
		if (lexer.kind == TOKEN_NAME)
			names = lappend(names, repl_lexer_text(&lexer));
		else
			repl_lexer_advance(&lexer);
	}
	return names;
}

/* Adds to "arguments" the names that a generated column reads. */
static void
parse_column(Lexer *lexer, MysqlColumn *column, List **arguments)
{
	*column = (MysqlColumn){.name = repl_lexer_text(lexer)};
	repl_mysql_parse_type(lexer, column);
	while (!repl_lexer_ends_item(lexer))
	{
		if (repl_lexer_take(lexer, "unsigned"))
			column->is_unsigned = true;
		else if (repl_lexer_take(lexer, "SET COLLATE"))
			column->charset_name = take_charset(lexer);
		else if (repl_lexer_take(lexer, "NOT"))
			column->not_null |= repl_lexer_is(lexer, "NULL");
		else if (repl_lexer_take(lexer, "AS"))
		{
			column->has_default = column->is_generated = true;
			*arguments = list_concat(*arguments, names_in_expression(*lexer));
		}
		else if (repl_lexer_take(lexer, "DEFAULT"))
			column->has_default |= !repl_lexer_is(lexer, "NULL");
		else
			repl_lexer_skip(lexer);
	}
}

int
repl_mysql_find_column(const MysqlTable *table, const char *name)
{
	for (int i = 0; i < table->ncolumns; i++)
		if (pg_strcasecmp(table->columns[i].name, name) == 0)
			return i;
	return -1;
}

/* Of char *; NIL if an expression is among them.  "is_whole" is cleared by a prefix length. */
static List *
parse_names(Lexer *lexer, bool *is_whole)
{
	List *names = NIL;
	bool is_plain = true;

	while (!repl_lexer_ends_item(lexer) && !repl_lexer_take(lexer, "("))
		repl_lexer_advance(lexer);
	do
	{
		is_plain &= lexer->kind == TOKEN_NAME;
		if (is_plain)
			names = lappend(names, repl_lexer_text(lexer));
		*is_whole &= !repl_lexer_is(lexer, "(");
		is_plain &= !repl_lexer_is(lexer, "WITHOUT");
		while (!repl_lexer_ends_item(lexer))
			repl_lexer_skip(lexer);
	} while (repl_lexer_take(lexer, ","));
	repl_lexer_take(lexer, ")");
	return is_plain ? names : NIL;
}

static List *
parse_positions(Lexer *lexer, const MysqlTable *table, bool *is_whole)
{
	List *names = parse_names(lexer, is_whole);
	List *positions = NIL;

	foreach_item (char, name, names)
		positions = lappend_int(positions, repl_mysql_find_column(table, name));
	return list_member_int(positions, -1) ? NIL : positions;
}

static int
most_bytes(const MysqlColumn *column)
{
	bool is_string = column->kind == COLUMN_CHAR || column->kind == COLUMN_VARCHAR;

	if (is_string && !repl_text_equal(column->charset_name, "binary"))
		return column->size * MAX_MULTIBYTE_CHAR_LEN;
	return Max(column->size, (int) sizeof(int64));
}

/* The primary key comes first.  A value of any length may not fit an index of PostgreSQL's. */
static void
parse_index(Lexer *lexer, MysqlTable *table)
{
	bool is_primary = repl_lexer_is(lexer, "PRIMARY");
	bool is_key = is_primary || repl_lexer_is(lexer, "UNIQUE");
	bool is_whole = true;
	List *columns = parse_positions(lexer, table, &is_whole);
	int bytes = 0;

	table->hides_columns |=
		columns == NIL || (repl_lexer_take(lexer, "USING") && repl_lexer_is(lexer, "HASH"));
	for (int i = 0; i < list_length(columns); i++)
	{
		const MysqlColumn *column = &table->columns[list_nth_int(columns, i)];

		is_key &= column->not_null;
		is_whole &= column->kind != COLUMN_TEXT;
		bytes += most_bytes(column);
	}
	if (is_key && table->key == NIL && (is_whole || is_primary))
		table->key = columns;
	else if (columns != NIL && is_whole && bytes <= MAX_INDEXED_BYTES)
		table->indexes = lappend(table->indexes, columns);
}

static void
parse_reference(Lexer *lexer, MysqlTable *table)
{
	Reference *reference = palloc0(sizeof(Reference));
	bool is_whole = true;

	reference->columns = parse_positions(lexer, table, &is_whole);
	repl_lexer_take(lexer, "REFERENCES");
	reference->parent = repl_lexer_table(lexer, table->name.schema);
	reference->parent_columns = parse_names(lexer, &is_whole);
	while (!repl_lexer_ends_item(lexer))
	{
		Action *action = repl_lexer_is(lexer, "DELETE")	  ? &reference->on_delete
						 : repl_lexer_is(lexer, "UPDATE") ? &reference->on_update
														  : NULL;

		repl_lexer_advance(lexer);
		if (action != NULL && repl_lexer_is(lexer, "CASCADE SET"))
			*action = repl_lexer_is(lexer, "SET") ? ACTION_SET : ACTION_CASCADE;
	}
	table->references = lappend(table->references, reference);
}

static void
parse_item(Lexer *lexer, MysqlTable *table, List **arguments)
{
	if (lexer->kind == TOKEN_NAME && table->ncolumns < MYSQL_MAX_COLUMNS)
	{
		table->columns = repalloc(table->columns, (table->ncolumns + 1) * sizeof(MysqlColumn));
		parse_column(lexer, &table->columns[table->ncolumns++], arguments);
	}
	else if (repl_lexer_is(lexer, "PRIMARY UNIQUE KEY"))
		parse_index(lexer, table);
	while (!repl_lexer_ends_item(lexer))
	{
		if (repl_lexer_take(lexer, "FOREIGN"))
			parse_reference(lexer, table);
		else
			repl_lexer_skip(lexer);
	}
}

/* Returns the default character set. */
static const char *
parse_options(Lexer *lexer, MysqlTable *table)
{
	const char *charset = "utf8mb4";

	while (lexer->kind != TOKEN_END)
	{
		if (repl_lexer_take(lexer, "ENGINE") && repl_lexer_take(lexer, "="))
			table->engine = repl_lexer_text(lexer);
		else if (repl_lexer_take(lexer, "CHARSET") && repl_lexer_take(lexer, "="))
			charset = take_charset(lexer);
		else if (repl_lexer_take(lexer, "SEQUENCE"))
			table->oddity = "sequence";
		else if (repl_lexer_take(lexer, "VERSIONING"))
			table->oddity = "system-versioned table";
		else
			repl_lexer_skip(lexer);
	}
	return charset;
}

/* Each update computes them anew in its session's time zone, so a TIMESTAMP makes any one count. */
static void
mark_arguments(MysqlTable *table, List *names)
{
	bool depends_on_zone = false;

	foreach_item (char, name, names)
	{
		int position = repl_mysql_find_column(table, name);

		if (position >= 0)
			table->columns[position].is_argument = true;
	}
	for (MysqlColumn *column = table->columns; column < table->columns + table->ncolumns; column++)
		depends_on_zone |=
			column->kind == COLUMN_TIMESTAMP && (column->is_argument || column->is_generated);
	for (int i = 0; i < table->ncolumns; i++)
		table->columns[i].is_argument =
			depends_on_zone || (table->columns[i].is_argument && !table->columns[i].is_generated);
}

MysqlTable *
repl_mysql_parse_definition(TableName name, const char *sql)
{
	Lexer lexer = repl_lexer_open(sql, strlen(sql));
	MysqlTable *table = palloc(sizeof(MysqlTable));
	List *arguments = NIL;

	*table = (MysqlTable){.name = name, .engine = "", .columns = palloc(sizeof(MysqlColumn))};
	if (!repl_lexer_take(&lexer, "CREATE") || !repl_lexer_take(&lexer, "TABLE"))
	{
		table->oddity = "view";
		return table;
	}
	repl_lexer_table(&lexer, NULL);
	while (repl_lexer_take(&lexer, "( ,"))
		parse_item(&lexer, table, &arguments);
	repl_lexer_take(&lexer, ")");
	mark_arguments(table, arguments);

	const char *charset = parse_options(&lexer, table);

	for (MysqlColumn *column = table->columns; column < table->columns + table->ncolumns; column++)
	{
		if (column->kind < COLUMN_CHAR || column->kind > COLUMN_SET)
			column->charset_name = NULL;
		else if (column->charset_name == NULL)
			column->charset_name = charset;
		column->is_binary = repl_text_equal(column->charset_name, "binary");
	}
	return table;
}
