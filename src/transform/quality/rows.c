/*
 * rows.c
 *	  Turns a table's name or a query into something to select from.
 */
#include "postgres.h"

#include "parser/parser.h"

#include "support/support.h"
#include "transform/quality/rows.h"

/* It parses by itself, so it cannot reach beyond the brackets that it is put in. */
static char *
subquery(const char *source)
{
	List *statements = raw_parser(source, RAW_PARSE_DEFAULT);
	const RawStmt *only = list_length(statements) == 1 ? linitial(statements) : NULL;

	if (only == NULL || !IsA(only->stmt, SelectStmt))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("source must be the name of a table, or one SELECT"));
	return psprintf("(%.*s\n)", only->stmt_len > 0 ? only->stmt_len : (int) strlen(source),
					source + only->stmt_location);
}

char *
repl_rows_from(const char *source)
{
	List *parts = repl_name_parts(source);

	return parts != NIL ? repl_text_join(parts, ".", true) : subquery(source);
}

Portal
repl_rows_open(const char *query)
{
	return SPI_cursor_open_with_args(NULL, query, 0, NULL, NULL, NULL, true, CURSOR_OPT_NO_SCROLL);
}

TupleDesc
repl_rows_columns(const char *from)
{
	Portal portal = repl_rows_open(psprintf("SELECT * FROM %s source LIMIT 0", from));
	TupleDesc columns = CreateTupleDescCopy(portal->tupDesc);

	SPI_cursor_close(portal);
	return columns;
}
