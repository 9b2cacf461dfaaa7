/*
 * description.c
 *	  Turns the document that describes a source table into a SourceTable.
 *
 * Members are named as in the structs, with these differences.  "types" is an object that holds
 * each type once, and "type" and "base" are keys into it.  "key" and an index's "columns" hold
 * column ids.  A type's "binary" speaks for the type alone, and a column is binary if all that its
 * type is made of is.  "is_row" marks the type of a table or view, and "former" is a document in a
 * string.  A source may add others.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_type.h"
#include "commands/defrem.h"
#include "miscadmin.h"
#include "utils/builtins.h"

#include "source/description.h"
#include "source/document.h"
#include "support/support.h"

#define DOCUMENT_VERSION 1

typedef struct ParsedType
{
	SourceType type;
	const char *key;
	bool binary;
	bool complete; /* false while its parts are being parsed */
} ParsedType;

typedef struct TypeCatalog
{
	JsonbContainer *definitions;
	List *parsed; /* of ParsedType */
} TypeCatalog;

static const char *const kind_names[] = {
	[SOURCE_TYPE_BUILTIN] = "builtin",
	[SOURCE_TYPE_EXTENSION] = "extension",
	[SOURCE_TYPE_ENUM] = "enum",
	[SOURCE_TYPE_DOMAIN] = "domain",
	[SOURCE_TYPE_COMPOSITE] = "composite",
	[SOURCE_TYPE_RANGE] = "range",
	[SOURCE_TYPE_MULTIRANGE] = "multirange",
	[SOURCE_TYPE_ARRAY] = "array",
	[SOURCE_TYPE_LOCAL] = "local",
	[SOURCE_TYPE_OPAQUE] = "opaque",
};

static ParsedType *find_type(TypeCatalog *types, const char *key);

static SourceTypeKind
parse_kind(const char *name)
{
	size_t kind = 0;

	while (kind < lengthof(kind_names) && strcmp(kind_names[kind], name) != 0)
		kind++;
	repl_document_require(kind < lengthof(kind_names), "kind");
	return (SourceTypeKind) kind;
}

static SourceCollation *
parse_collation(JsonbContainer *object)
{
	if (object == NULL)
		return NULL;

	SourceCollation *collation = palloc(sizeof(SourceCollation));

	collation->schema = repl_document_text(object, "schema");
	collation->name = repl_document_text(object, "name");
	collation->provider = repl_document_text(object, "provider")[0];
	collation->locale = repl_document_optional_text(object, "locale");
	collation->ctype = repl_document_optional_text(object, "ctype");
	collation->deterministic = repl_document_flag(object, "deterministic");
	return collation;
}

static void
parse_column(TypeCatalog *types, JsonbContainer *object, SourceColumn *column)
{
	ParsedType *type = find_type(types, repl_document_text(object, "type"));

	column->id = (int) repl_document_integer(object, "id");
	column->name = repl_document_text(object, "name");
	column->type = &type->type;
	column->typmod = (int32) repl_document_integer(object, "typmod");
	column->collation = parse_collation(repl_document_object(object, "collation"));
	column->not_null = repl_document_flag(object, "not_null");
	column->binary = type->binary;
	column->may_be_unsent = repl_document_flag(object, "may_be_unsent");
	column->is_rewritten = false;
	column->remedy = repl_document_optional_text(object, "remedy");
	column->generated = repl_document_optional_text(object, "generated");
	repl_document_require(column->id > 0, "id");
}

static void
parse_labels(JsonbContainer *object, SourceType *type)
{
	List *labels = repl_document_objects(object, "labels");

	foreach_item (JsonbContainer, member, labels)
	{
		SourceLabel *label = palloc(sizeof(SourceLabel));

		label->id = repl_document_integer(member, "id");
		label->name = repl_document_text(member, "name");
		type->labels = lappend(type->labels, label);
	}
}

static void
parse_fields(TypeCatalog *types, JsonbContainer *object, ParsedType *parsed)
{
	List *fields = repl_document_objects(object, "fields");

	foreach_item (JsonbContainer, member, fields)
	{
		SourceColumn *field = palloc(sizeof(SourceColumn));

		parse_column(types, member, field);
		parsed->binary &= field->binary;
		parsed->type.fields = lappend(parsed->type.fields, field);
	}
}

static void
parse_base(TypeCatalog *types, JsonbContainer *object, ParsedType *parsed)
{
	ParsedType *base = find_type(types, repl_document_text(object, "base"));
	SourceType *type = &parsed->type;

	parsed->binary &= base->binary;
	type->base = &base->type;
	type->base_collation = parse_collation(repl_document_object(object, "base_collation"));
	if (type->kind == SOURCE_TYPE_DOMAIN)
		type->base_typmod = (int32) repl_document_integer(object, "base_typmod");
	if (type->kind == SOURCE_TYPE_RANGE)
		type->multirange_name = repl_document_text(object, "multirange_name");
}

/* The table's name is needed for its copy, which may have other columns. */
static void
name_row_type(SourceType *type)
{
	type->as_table = memcpy(palloc(sizeof(SourceType)), type, sizeof(SourceType));
	type->name = makeObjectName(type->name, NULL, "row");
}

static void
parse_type(TypeCatalog *types, JsonbContainer *object, ParsedType *parsed)
{
	SourceType *type = &parsed->type;

	type->kind = parse_kind(repl_document_text(object, "kind"));
	type->schema = repl_document_text(object, "schema");
	type->name = repl_document_text(object, "name");
	type->base_typmod = -1;
	parsed->binary = repl_document_flag(object, "binary");

	if (type->kind == SOURCE_TYPE_EXTENSION)
		type->extension = repl_document_text(object, "extension");
	else if (type->kind == SOURCE_TYPE_ENUM)
		parse_labels(object, type);
	else if (type->kind == SOURCE_TYPE_COMPOSITE)
		parse_fields(types, object, parsed);
	else if (type->kind != SOURCE_TYPE_BUILTIN && type->kind != SOURCE_TYPE_LOCAL &&
			 type->kind != SOURCE_TYPE_OPAQUE)
		parse_base(types, object, parsed);
	if (type->kind == SOURCE_TYPE_COMPOSITE && repl_document_flag(object, "is_row"))
		name_row_type(type);
	parsed->complete = true;
}

static ParsedType *
find_type(TypeCatalog *types, const char *key)
{
	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	foreach_item (ParsedType, known, types->parsed)
	{
		if (strcmp(known->key, key) != 0)
			continue;
		repl_document_require(known->complete, "types"); /* else it contains itself */
		return known;
	}

	JsonbContainer *object = repl_document_object(types->definitions, key);
	ParsedType *parsed = palloc0(sizeof(ParsedType));

	repl_document_require(object != NULL, "types");
	parsed->key = key;
	types->parsed = lappend(types->parsed, parsed);
	parse_type(types, object, parsed);
	return parsed;
}

static void
parse_columns(JsonbContainer *root, SourceTable *table)
{
	List *columns = repl_document_objects(root, "columns");
	TypeCatalog types = {.definitions = repl_document_object(root, "types")};

	repl_document_require(columns == NIL || types.definitions != NULL, "types");
	repl_document_require(list_length(columns) <= MaxHeapAttributeNumber, "columns");
	table->ncolumns = list_length(columns);
	table->columns = palloc(table->ncolumns * sizeof(SourceColumn));
	for (int i = 0; i < table->ncolumns; i++)
		parse_column(&types, list_nth(columns, i), &table->columns[i]);
}

int
repl_description_position(const SourceTable *table, int column_id)
{
	for (int i = 0; i < table->ncolumns; i++)
		if (table->columns[i].id == column_id)
			return i;
	return -1;
}

static List *
parse_positions(const SourceTable *table, JsonbContainer *object, const char *member)
{
	List *ids = repl_document_integers(object, member);
	List *positions = NIL;

	for (int i = 0; i < list_length(ids); i++)
	{
		int position = repl_description_position(table, list_nth_int(ids, i));

		repl_document_require(position >= 0, member);
		positions = lappend_int(positions, position);
	}
	return positions;
}

static void
parse_indexes(JsonbContainer *root, SourceTable *table)
{
	List *indexes = repl_document_objects(root, "indexes");

	foreach_item (JsonbContainer, member, indexes)
	{
		SourceIndex *index = palloc(sizeof(SourceIndex));

		index->method = repl_document_text(member, "method");
		index->columns = parse_positions(table, member, "columns");
		repl_document_require(index->columns != NIL, "indexes");
		table->indexes = lappend(table->indexes, index);
	}
}

SourceTable *
repl_description_parse(const char *document)
{
	Jsonb *parsed = repl_document_parse(document);
	JsonbContainer *root = &parsed->root;
	SourceTable *table = palloc0(sizeof(SourceTable));

	repl_document_require(repl_document_integer(root, "version") == DOCUMENT_VERSION, "version");
	table->document = pstrdup(document);
	table->fingerprint = repl_document_text(root, "fingerprint");
	table->id = repl_document_text(root, "id");
	table->schema = repl_document_text(root, "schema");
	table->name = repl_document_text(root, "name");
	parse_columns(root, table);
	table->key = list_concat_unique_int(NIL, parse_positions(table, root, "key"));
	table->key_is_exact = repl_document_flag(root, "key_is_exact");
	table->is_view = repl_document_flag(root, "is_view");
	table->rows_age_out = repl_document_flag(root, "rows_age_out");
	table->locale = parse_collation(repl_document_object(root, "locale"));
	parse_indexes(root, table);

	char *former = repl_document_optional_text(root, "former");

	table->former = former == NULL ? NULL : repl_description_parse(former);
	pfree(parsed);
	return table;
}

static char *
document_without_former(const SourceTable *table)
{
	return repl_value_text(JSONBOID,
						   DirectFunctionCall2(jsonb_delete,
											   JsonbPGetDatum(repl_document_parse(table->document)),
											   CStringGetTextDatum("former")));
}

SourceTable *
repl_description_with_former(const SourceTable *table, const SourceTable *former)
{
	return repl_description_parse(psprintf("{\"former\": %s, %s",
										   repl_document_quote(document_without_former(former)),
										   document_without_former(table) + strlen("{")));
}

int
repl_description_find(const SourceTable *table, const char *name)
{
	for (int i = 0; i < table->ncolumns; i++)
		if (strcmp(table->columns[i].name, name) == 0)
			return i;
	return -1;
}
