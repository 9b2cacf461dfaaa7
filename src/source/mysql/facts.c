/*
 * facts.c
 *	  Writes the document that describes a table, and reads MySQL's side of it back.
 *
 * MySQL has no id for a table or a column that survives a rename, so ours are made from the names.
 * To the flow, what was renamed is therefore something dropped and something new.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "utils/timestamp.h"

#include "compat.h"
#include "source/document.h"
#include "source/mysql/mysql_source.h"
#include "support/support.h"

#define UNSIGNED_BIGINT_DIGITS 20

#define DATE_REMEDY                                                                                \
	"Correct the value on the source, or set on_invalid_value => 'convert' with alter_flow. That " \
	"makes such dates NULL; in a key it makes the zero date -infinity, and converts no other."
#define TEXT_REMEDY                                                                                \
	"Correct the value on the source, or set on_invalid_value => 'convert' with alter_flow. "      \
	"Outside the key, that puts U+FFFD for NUL and for characters that are not valid."

typedef struct PostgresType
{
	const char *name;
	int32 typmod;
	const char *remedy;
} PostgresType;

static PostgresType
numeric_type(int precision, int scale)
{
	return (PostgresType){"numeric", (int32) ((uint32) precision << 16 | scale) + VARHDRSZ, NULL};
}

static PostgresType
integer_type(const MysqlColumn *column)
{
	int bytes = repl_mysql_integer_bytes(column);

	if (bytes > (int) sizeof(int64))
		return numeric_type(UNSIGNED_BIGINT_DIGITS, 0);
	return (PostgresType){psprintf("int%d", bytes), -1, NULL};
}

/* CHAR does not keep its trailing blanks, so it is no different from VARCHAR. */
static PostgresType
string_type(const MysqlColumn *column)
{
	if (column->is_binary)
		return (PostgresType){"bytea", -1, NULL};
	if (column->kind <= COLUMN_VARCHAR && column->size > 0)
		return (PostgresType){"varchar", column->size + VARHDRSZ, TEXT_REMEDY};
	return (PostgresType){"text", -1, TEXT_REMEDY};
}

static PostgresType
postgres_type(const MysqlColumn *column)
{
	static const char *const plain_names[] = {
		[COLUMN_FLOAT] = "float4",	 [COLUMN_DOUBLE] = "float8", [COLUMN_TIME] = "interval",
		[COLUMN_GEOMETRY] = "bytea", [COLUMN_UUID] = "uuid",	 [COLUMN_INET] = "inet",
	};

	switch (column->kind)
	{
		case COLUMN_UNKNOWN:
			return (PostgresType){psprintf("MySQL %s", column->type), -1, NULL};
		case COLUMN_INTEGER:
		case COLUMN_YEAR:
			return integer_type(column);
		case COLUMN_DECIMAL:
			return numeric_type(column->size, column->scale);
		case COLUMN_BIT:
			return (PostgresType){"bit", column->size, NULL};
		case COLUMN_DATE:
			return (PostgresType){"date", -1, DATE_REMEDY};
		case COLUMN_DATETIME:
			return (PostgresType){"timestamp", column->size, DATE_REMEDY};
		case COLUMN_TIMESTAMP:
			return (PostgresType){"timestamptz", column->size, DATE_REMEDY};
		case COLUMN_JSON:
			return (PostgresType){"jsonb", -1, TEXT_REMEDY};
		default:
			if (column->charset_name != NULL)
				return string_type(column);
			return (PostgresType){plain_names[column->kind], -1, NULL};
	}
}

static const char *
json_flag(bool flag)
{
	return flag ? "true" : "false";
}

static char *
hash_text(const char *text)
{
	return psprintf("%016" PRIx64, repl_text_hash(text, 0));
}

/* Of int. */
static List *
column_ids(const MysqlTable *table)
{
	List *ids = NIL;

	for (int i = 0; i < table->ncolumns; i++)
	{
		const char *name = table->columns[i].name;
		int id = (int) (hash_bytes((const unsigned char *) name, (int) strlen(name)) >> 2) + 1;

		while (list_member_int(ids, id))
			id++;
		ids = lappend_int(ids, id);
	}
	return ids;
}

static char *
ids_json(const List *ids, const List *positions)
{
	List *texts = NIL;

	for (int i = 0; i < list_length(positions); i++)
		texts = lappend(texts, psprintf("%d", list_nth_int(ids, list_nth_int(positions, i))));
	return psprintf("[%s]", repl_text_join(texts, ",", false));
}

static char *
columns_json(const MysqlTable *table, const List *ids)
{
	List *columns = NIL;
	List *types = NIL;

	for (int i = 0; i < table->ncolumns; i++)
	{
		const MysqlColumn *column = &table->columns[i];
		PostgresType type = postgres_type(column);
		char *name = repl_document_quote(type.name);
		char *definition = psprintf(
			"%s:{\"kind\":\"builtin\",\"schema\":\"pg_catalog\",\"name\":%s,\"binary\":true}", name,
			name);

		if (repl_text_position(types, definition) < 0)
			types = lappend(types, definition);
		columns = lappend(
			columns,
			psprintf("{\"id\":%d,\"name\":%s,\"type\":%s,\"typmod\":%d,\"not_null\":%s,"
					 "\"remedy\":%s,\"declared\":%s,\"unsigned\":%s,\"charset\":%s,"
					 "\"has_default\":%s,\"may_be_unsent\":%s,\"is_argument\":%s}",
					 list_nth_int(ids, i), repl_document_quote(column->name), name, type.typmod,
					 json_flag(column->not_null), repl_document_quote(type.remedy),
					 repl_document_quote(column->type), json_flag(column->is_unsigned),
					 repl_document_quote(column->charset_name), json_flag(column->has_default),
					 json_flag(column->is_generated && table->omits_generated),
					 json_flag(column->is_argument)));
	}
	return psprintf("\"columns\":[%s],\"types\":{%s}", repl_text_join(columns, ",", false),
					repl_text_join(types, ",", false));
}

static char *
indexes_json(const MysqlTable *table, const List *ids)
{
	List *texts = NIL;

	foreach_item (List, index, table->indexes)
		texts =
			lappend(texts, psprintf("{\"method\":\"btree\",\"columns\":%s}", ids_json(ids, index)));
	return repl_text_join(texts, ",", false);
}

static char *
causes_json(const List *causes)
{
	List *texts = NIL;

	foreach_item (Cause, cause, causes)
		texts = lappend(texts, psprintf("{\"schema\":%s,\"name\":%s,\"column\":%d}",
										repl_document_quote(cause->table.schema),
										repl_document_quote(cause->table.name), cause->column));
	return repl_text_join(texts, ",", false);
}

char *
repl_mysql_document(const MysqlTable *table, List *causes)
{
	List *ids = column_ids(table);
	char *members = psprintf(
		"\"version\":1,\"id\":\"%s\",\"schema\":%s,\"name\":%s,\"engine\":%s,%s,\"key\":%s,"
		"\"key_is_exact\":true,\"indexes\":[%s],\"causes\":[%s],\"hides_columns\":%s",
		hash_text(repl_mysql_quote_table(table->name)), repl_document_quote(table->name.schema),
		repl_document_quote(table->name.name), repl_document_quote(table->engine),
		columns_json(table, ids), ids_json(ids, table->key), indexes_json(table, ids),
		causes_json(causes), json_flag(table->hides_columns));

	return repl_mysql_to_local(
		psprintf("{\"fingerprint\":\"%s\",%s}", hash_text(members), members));
}

static char *
member_text(JsonbContainer *object, const char *member)
{
	return repl_mysql_from_local(repl_document_text(object, member));
}

static void
read_column(JsonbContainer *object, MysqlTable *table, int position)
{
	MysqlColumn *column = &table->columns[position];
	const char *declared = member_text(object, "declared");
	Lexer lexer = repl_lexer_open(declared, strlen(declared));

	repl_mysql_parse_type(&lexer, column);
	column->name = member_text(object, "name");
	column->is_unsigned = repl_document_flag(object, "unsigned");
	column->not_null = repl_document_flag(object, "not_null");
	column->has_default = repl_document_flag(object, "has_default");
	column->is_argument = repl_document_flag(object, "is_argument");
	column->charset_name = repl_document_optional_text(object, "charset");
	column->is_binary = repl_text_equal(column->charset_name, "binary");
	column->table = table;
	column->converts = table->source->base.config.converts_values;
	column->is_key = list_member_int(table->key, position);
	if (column->charset_name != NULL)
		column->charset = repl_mysql_charset(table->source, column->charset_name);
}

static List *
read_causes(JsonbContainer *root)
{
	List *objects = repl_document_objects(root, "causes");
	List *causes = NIL;

	foreach_item (JsonbContainer, object, objects)
	{
		Cause *cause = palloc(sizeof(Cause));

		*cause = (Cause){{member_text(object, "schema"), member_text(object, "name")},
						 (int) repl_document_integer(object, "column")};
		causes = lappend(causes, cause);
	}
	return causes;
}

MysqlTable *
repl_mysql_facts(MysqlSource *source, SourceTable *description)
{
	if (description->private_facts != NULL)
		return description->private_facts;

	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(description));
	Jsonb *document = repl_document_parse(description->document);
	List *columns = repl_document_objects(&document->root, "columns");
	MysqlTable *table = palloc(sizeof(MysqlTable));

	*table = (MysqlTable){
		.name = repl_mysql_name_from_local((TableName){description->schema, description->name}),
		.engine = repl_document_text(&document->root, "engine"),
		.ncolumns = list_length(columns),
		.columns = palloc0(list_length(columns) * sizeof(MysqlColumn)),
		.key = description->key,
		.hides_columns = repl_document_flag(&document->root, "hides_columns"),
		.source = source,
		.causes = read_causes(&document->root),
	};
	foreach_item (JsonbContainer, object, columns)
		read_column(object, table, object_index);
	pfree(document);
	MemoryContextSwitchTo(caller);
	return description->private_facts = table;
}
