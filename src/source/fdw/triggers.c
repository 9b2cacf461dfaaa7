/*
 * triggers.c
 *	  Writes the SQL that gives a source table its change table, for a person to run there.
 *
 * An update logs the old key and the new one, since the source's idea of equal keys is not ours.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "source/fdw/fdw_source.h"

/*
 * In the SQL, $T is the table and $L its change table; $I, $U and $D name triggers and $F a
 * function, whose body $B quotes; $G names a trigger without a schema; $K lists the key's columns,
 * $C defines them, $O gives their old values and $N their new ones.
 */
typedef struct Dialect
{
	const char *wrapper;
	char opening_quote;
	char closing_quote;
	bool folds_to_upper;	/* and its wrapper imports such names in lower case */
	const char *row_prefix; /* before OLD and NEW */
	const char *sql;
} Dialect;

static const Dialect dialects[] = {
	{"mysql_fdw", '`', '`', false, "",
	 "CREATE TABLE $L (change_id bigint NOT NULL AUTO_INCREMENT PRIMARY KEY)"
	 " SELECT $K FROM $T LIMIT 0;\n"
	 "CREATE TRIGGER $I AFTER INSERT ON $T FOR EACH ROW INSERT INTO $L ($K) VALUES ($N);\n"
	 "CREATE TRIGGER $U AFTER UPDATE ON $T FOR EACH ROW INSERT INTO $L ($K) VALUES ($O), ($N);\n"
	 "CREATE TRIGGER $D AFTER DELETE ON $T FOR EACH ROW INSERT INTO $L ($K) VALUES ($O);"},
	{"postgres_fdw", '"', '"', false, "",
	 "CREATE TABLE $L AS SELECT 0::bigint AS change_id, $K FROM $T LIMIT 0;\n"
	 "ALTER TABLE $L ADD PRIMARY KEY (change_id);\n"
	 "ALTER TABLE $L ALTER change_id ADD GENERATED ALWAYS AS IDENTITY;\n"
	 "CREATE FUNCTION $F() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER"
	 " SET search_path = pg_catalog, pg_temp AS $B\nBEGIN\n"
	 "  IF TG_OP <> 'INSERT' THEN INSERT INTO $L ($K) VALUES ($O); END IF;\n"
	 "  IF TG_OP <> 'DELETE' THEN INSERT INTO $L ($K) VALUES ($N); END IF;\n"
	 "  RETURN NULL;\nEND $B;\n"
	 "CREATE TRIGGER $G AFTER INSERT OR UPDATE OR DELETE ON $T FOR EACH ROW"
	 " EXECUTE FUNCTION $F();"},
	{"oracle_fdw", '"', '"', true, ":",
	 "CREATE TABLE $L (change_id NUMBER(18) GENERATED ALWAYS AS IDENTITY PRIMARY KEY, $C);\n"
	 "CREATE TRIGGER $F AFTER INSERT OR UPDATE OR DELETE ON $T FOR EACH ROW\nBEGIN\n"
	 "  IF NOT INSERTING THEN INSERT INTO $L ($K) VALUES ($O); END IF;\n"
	 "  IF NOT DELETING THEN INSERT INTO $L ($K) VALUES ($N); END IF;\nEND;\n/"},
	{"tds_fdw", '[', ']', false, "",
	 "CREATE TABLE $L (change_id bigint IDENTITY PRIMARY KEY, $C);\nGO\n"
	 "CREATE TRIGGER $F ON $T AFTER INSERT, UPDATE, DELETE AS\n  SET NOCOUNT ON;\n"
	 "  INSERT INTO $L ($K) SELECT $K FROM deleted UNION ALL SELECT $K FROM inserted;\nGO"},
	{"db2_fdw", '"', '"', true, "",
	 "CREATE TABLE $L (change_id BIGINT NOT NULL GENERATED ALWAYS AS IDENTITY PRIMARY KEY, $C);\n"
	 "CREATE TRIGGER $I AFTER INSERT ON $T REFERENCING NEW AS NEW FOR EACH ROW"
	 " INSERT INTO $L ($K) VALUES ($N);\n"
	 "CREATE TRIGGER $U AFTER UPDATE ON $T REFERENCING OLD AS OLD NEW AS NEW FOR EACH ROW"
	 " INSERT INTO $L ($K) VALUES ($O), ($N);\n"
	 "CREATE TRIGGER $D AFTER DELETE ON $T REFERENCING OLD AS OLD FOR EACH ROW"
	 " INSERT INTO $L ($K) VALUES ($O);"},
};

static char *
quote(const Dialect *dialect, const char *name)
{
	bool folds = dialect->folds_to_upper && strpbrk(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZ") == NULL;
	StringInfoData quoted;

	initStringInfo(&quoted);
	appendStringInfoChar(&quoted, dialect->opening_quote);
	for (const char *c = name; *c != '\0'; c++)
	{
		if (*c == dialect->closing_quote)
			appendStringInfoChar(&quoted, *c);
		appendStringInfoChar(&quoted, folds ? (char) pg_ascii_toupper(*c) : *c);
	}
	appendStringInfoChar(&quoted, dialect->closing_quote);
	return quoted.data;
}

static char *
qualify(const Dialect *dialect, TableName name, const char *suffix)
{
	return psprintf("%s.%s", quote(dialect, name.schema),
					quote(dialect, psprintf("%s%s", name.name, suffix)));
}

/* Standard SQL that takes any value of the column, for dialects that cannot copy its type. */
static const char *
standard_type(const SourceColumn *column)
{
	const char *name = column->type->name;

	if (strncmp(name, "int", strlen("int")) == 0)
		return "NUMERIC(19)";
	if (strcmp(name, "numeric") == 0)
		return "NUMERIC(31, 6)";
	return strcmp(name, "date") == 0 ? "DATE" : "VARCHAR(900)";
}

static char *
key_list(const Dialect *dialect, const Feed *feed, const char *row, bool with_types)
{
	List *items = NIL;

	foreach_item (SourceColumn, column, feed->key)
		items = lappend(items, psprintf("%s%s%s%s%s", row[0] != '\0' ? dialect->row_prefix : "",
										row, quote(dialect, column->name), with_types ? " " : "",
										with_types ? standard_type(column) : ""));
	return repl_text_join(items, ", ", false);
}

/* A tag that none of the names holds. */
static char *
body_quote(const Dialect *dialect, const Feed *feed)
{
	char *names = psprintf("%s %s", qualify(dialect, feed->change_table, ""),
						   key_list(dialect, feed, "", false));
	char *tag = "$$";

	for (int i = 1; strstr(names, tag) != NULL; i++)
		tag = psprintf("$body%d$", i);
	return tag;
}

static char *
expand(const Dialect *dialect, const Feed *feed, char placeholder)
{
	switch (placeholder)
	{
		case 'T':
			return qualify(dialect, (TableName){feed->table->schema, feed->table->name}, "");
		case 'L':
			return qualify(dialect, feed->change_table, "");
		case 'G':
			return quote(dialect, feed->change_table.name);
		case 'K':
		case 'C':
			return key_list(dialect, feed, "", placeholder == 'C');
		case 'O':
			return key_list(dialect, feed, "OLD.", false);
		case 'N':
			return key_list(dialect, feed, "NEW.", false);
		case 'B':
			return body_quote(dialect, feed);
		default:
			return qualify(dialect, (TableName){feed->table->schema, feed->change_table.name},
						   psprintf("_%c", pg_ascii_tolower(placeholder)));
	}
}

static char *
fill_in(const Dialect *dialect, const Feed *feed)
{
	StringInfoData sql;

	initStringInfo(&sql);
	for (const char *c = dialect->sql; *c != '\0'; c++)
	{
		if (*c == '$')
			appendStringInfoString(&sql, expand(dialect, feed, *++c));
		else
			appendStringInfoChar(&sql, *c);
	}
	return sql.data;
}

/* The names of the user's own foreign table need not be the source's. */
char *
repl_fdw_trigger_sql(const FdwSource *source, const Feed *feed)
{
	if (OidIsValid(repl_fdw_local_table(source->server,
										(TableName){feed->table->schema, feed->table->name})))
		return NULL;
	for (size_t i = 0; i < lengthof(dialects); i++)
		if (strcmp(dialects[i].wrapper, source->wrapper) == 0)
			return fill_in(&dialects[i], feed);
	return NULL;
}
