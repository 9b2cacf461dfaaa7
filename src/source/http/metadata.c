/*
 * metadata.c
 *	  Makes foreign tables from a service's $metadata.
 *
 * V2 and V4 use different XML namespaces for the same elements, so only local names count.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "foreign/fdwapi.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "parser/scansup.h"
#include "utils/builtins.h"

#include "source/http/reader.h"
#include "source/http/xml.h"
#include "support/support.h"

/* Complex types can contain themselves; what is nested deeper than this stays JSON. */
#define MAX_NESTING 3
/* Many sets may share a type, and many properties a long path. */
#define MOST_IMPORT_MB 128
#define MAX_ANCESTORS 50

typedef struct Definition
{
	List *schemas; /* the service's Schema elements */
	const char *table;
	List *key;	   /* paths of properties */
	List *names;   /* of the columns so far */
	List *columns; /* as SQL */
	int properties;
} Definition;

/* Decimals get no precision or scale, since services do not keep to theirs. */
static const struct
{
	const char *edm;
	const char *sql;
} types[] = {
	{"Edm.Binary", "pg_catalog.bytea"},
	{"Edm.Boolean", "boolean"},
	{"Edm.Byte", "smallint"},
	{"Edm.Date", "pg_catalog.date"},
	{"Edm.DateTime", "timestamp"},
	{"Edm.DateTimeOffset", "timestamp with time zone"},
	{"Edm.Decimal", "numeric"},
	{"Edm.Double", "double precision"},
	{"Edm.Duration", "interval"},
	{"Edm.Guid", "pg_catalog.uuid"},
	{"Edm.Int16", "smallint"},
	{"Edm.Int32", "integer"},
	{"Edm.Int64", "bigint"},
	{"Edm.SByte", "smallint"},
	{"Edm.Single", "real"},
	{"Edm.String", "pg_catalog.text"},
	{"Edm.Time", "time"},
	{"Edm.TimeOfDay", "time"},
};

static bool
has(const xmlNode *node, const char *attribute, const char *value)
{
	char *given = repl_xml_attribute(node, attribute);
	bool equal = repl_text_equal(given, value);

	if (given != NULL)
		pfree(given);
	return equal;
}

static char *
required(const xmlNode *node, const char *attribute)
{
	char *value = repl_xml_attribute(node, attribute);

	if (value == NULL || value[0] == '\0')
		repl_http_malformed("An element %s in $metadata has no %s.", repl_xml_name(node),
							attribute);
	return value;
}

/* The element that declares a type of that qualified name, or NULL. */
static xmlNode *
find_type(const List *schemas, const char *name)
{
	const char *dot = strrchr(name, '.');

	if (dot == NULL)
		return NULL;
	char *qualifier = pnstrdup(name, dot - name);

	CHECK_FOR_INTERRUPTS();
	foreach_item (xmlNode, schema, schemas)
		if (has(schema, "Namespace", qualifier) || has(schema, "Alias", qualifier))
			foreach_element (type, schema)
				if (xmlStrstr(type->name, BAD_CAST "Type") != NULL && has(type, "Name", dot + 1))
					return type;
	return NULL;
}

/* A type's declaration and those of its base types, the most basic first. */
static List *
lineage(const Definition *definition, const char *name)
{
	List *ancestors = NIL;

	while (name != NULL)
	{
		xmlNode *type = find_type(definition->schemas, name);

		if (type == NULL || list_length(ancestors) == MAX_ANCESTORS)
			ereport(ERROR, errcode(ERRCODE_FDW_INVALID_DATA_TYPE),
					errmsg("$metadata does not define type \"%s\" of entity set \"%s\"", name,
						   definition->table),
					errhint("Leave the set out with EXCEPT, and use CREATE FOREIGN TABLE for it."));
		ancestors = lcons(type, ancestors);
		name = repl_xml_attribute(type, "BaseType");
	}
	return ancestors;
}

static const char *
sql_type(const xmlNode *property, const char *name, const xmlNode *declaration)
{
	if (repl_xml_is(declaration, "EnumType"))
		name = "Edm.String";
	else if (repl_xml_is(declaration, "TypeDefinition"))
		name = required(declaration, "UnderlyingType");
	else if (strcmp(name, "Edm.DateTime") == 0 && has(property, "display-format", "Date"))
		name = "Edm.Date";
	for (size_t i = 0; i < lengthof(types); i++)
		if (strcmp(types[i].edm, name) == 0)
			return types[i].sql;
	return "pg_catalog.jsonb";
}

/* "Address/City" becomes "Address_City", with a number if that is taken. */
static char *
column_name(Definition *definition, const char *path)
{
	char *name = pstrdup(path);

	for (char *slash = strchr(name, '/'); slash != NULL; slash = strchr(slash, '/'))
		*slash = '_';
	truncate_identifier(name, (int) strlen(name), false);
	char *stem = pnstrdup(name, pg_mbcliplen(name, (int) strlen(name), NAMEDATALEN - 6));

	for (int number = 2; repl_text_position(definition->names, name) >= 0; number++)
		name = psprintf("%s_%d", stem, number);
	definition->names = lappend(definition->names, name);
	return name;
}

static void
add_column(Definition *definition, const char *path, const char *type)
{
	bool key = repl_text_position(definition->key, path) >= 0;

	definition->columns = lappend(
		definition->columns,
		psprintf("%s %s OPTIONS (property %s%s", quote_identifier(column_name(definition, path)),
				 type, quote_literal_cstr(path), key ? ", key 'true') NOT NULL" : ")"));
}

/* Streams are not part of an entity, and SAP's ODQ_ properties describe a change, not the row. */
static bool
is_data(const char *path, const char *type)
{
	return strcmp(type, "Edm.Stream") != 0 && strcmp(path, "ODQ_CHANGEMODE") != 0 &&
		   strcmp(path, "ODQ_ENTITYCNTR") != 0;
}

static void
require_room(Size bytes)
{
	if (bytes > (Size) MOST_IMPORT_MB * 1024 * 1024)
		ereport(ERROR, errcode(ERRCODE_FDW_ERROR),
				errmsg("the tables that $metadata describes take more than %d MB", MOST_IMPORT_MB),
				errhint("Import fewer sets with LIMIT TO, or use CREATE FOREIGN TABLE."));
}

static void add_columns(Definition *definition, const char *type, const char *prefix, int nesting);

static void
add_property(Definition *definition, const xmlNode *property, const char *prefix, int nesting)
{
	char *path = psprintf("%s%s", prefix, required(property, "Name"));
	char *type = required(property, "Type");
	xmlNode *declaration = find_type(definition->schemas, type);

	require_room(MemoryContextMemAllocated(CurrentMemoryContext, false));
	if (++definition->properties > MaxHeapAttributeNumber)
		ereport(ERROR, errcode(ERRCODE_TOO_MANY_COLUMNS),
				errmsg("entity set \"%s\" has more than %d properties", definition->table,
					   MaxHeapAttributeNumber),
				errhint("Leave the set out with EXCEPT, and use CREATE FOREIGN TABLE for it."));
	if (repl_xml_is(declaration, "ComplexType") && nesting < MAX_NESTING)
		add_columns(definition, type, psprintf("%s/", path), nesting + 1);
	else if (is_data(path, type))
		add_column(definition, path, sql_type(property, type, declaration));
}

static void
add_columns(Definition *definition, const char *type, const char *prefix, int nesting)
{
	List *ancestors = lineage(definition, type);

	foreach_item (xmlNode, ancestor, ancestors)
	{
		foreach_element (part, repl_xml_child(ancestor, "Key"))
			definition->key = lappend(definition->key, required(part, "Name"));
		foreach_element (property, ancestor)
			if (repl_xml_is(property, "Property"))
				add_property(definition, property, prefix, nesting);
	}
}

static bool
is_named(const xmlNode *node, const char *attribute, const char *last_part)
{
	const char *name = repl_xml_attribute(node, attribute);
	size_t start = name != NULL ? strlen(name) - strlen(last_part) : 0;

	return name != NULL && strlen(name) > strlen(last_part) &&
		   strchr("./", name[start - 1]) != NULL && strcmp(name + start, last_part) == 0;
}

/* V4's term Capabilities.ChangeTracking, whose "Supported" is true unless it says otherwise. */
static bool
promises_tracking(xmlNode *annotated)
{
	foreach_element (annotation, annotated)
	{
		if (!is_named(annotation, "Term", "ChangeTracking"))
			continue;
		foreach_element (value, repl_xml_child(annotation, "Record"))
			if (has(value, "Property", "Supported"))
				return has(value, "Bool", "true") ||
					   repl_text_equal(repl_xml_text(repl_xml_child(value, "Bool")), "true");
		return true;
	}
	return false;
}

static const char *
tracking_options(const Definition *definition, xmlNode *set)
{
	bool tracked = promises_tracking(set);

	if (has(set, "change-tracking", "true"))
		return ", track_changes 'true', format 'atom'";
	foreach_item (xmlNode, schema, definition->schemas)
		foreach_element (group, schema)
			if (repl_xml_is(group, "Annotations") && is_named(group, "Target", definition->table))
				tracked |= promises_tracking(group);
	return tracked ? ", track_changes 'true'" : "";
}

static char *
define_table(List *schemas, xmlNode *set, const char *server)
{
	MemoryContext scratch = repl_context_create(CurrentMemoryContext, "replication_http import");
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	Definition definition = {.schemas = schemas, .table = required(set, "Name")};

	add_columns(&definition, required(set, "EntityType"), "", 0);
	char *columns = repl_text_join(definition.columns, ", ", false);
	const char *options = definition.key != NIL ? tracking_options(&definition, set) : "";

	MemoryContextSwitchTo(caller);
	char *statement =
		psprintf("CREATE FOREIGN TABLE %s (%s) SERVER %s OPTIONS (path %s%s)",
				 quote_identifier(definition.table), columns, quote_identifier(server),
				 quote_literal_cstr(definition.table), options);

	MemoryContextDelete(scratch);
	return statement;
}

static List *
fetch_schemas(const HttpServer *server)
{
	Client *client = repl_client_create(server);
	Url url = repl_url_below(&server->url, "$metadata");
	Reply reply = repl_client_get(client, &url, list_make1("Accept: application/xml"));
	List *schemas = NIL;

	repl_client_require_success(client, &reply);
	foreach_element (schema, repl_xml_child(repl_xml_parse(&reply), "DataServices"))
		schemas = lappend(schemas, schema);
	if (schemas == NIL)
		repl_http_malformed("Its $metadata has no schema.");
	return schemas;
}

/* SAP lists the tokens of an extractor in a set of their own. */
static bool
is_wanted(const xmlNode *set, ImportForeignSchemaStmt *import)
{
	if (!repl_xml_is(set, "EntitySet"))
		return false;
	char *name = required(set, "Name");

	truncate_identifier(name, (int) strlen(name), false);
	return IsImportableForeignTable(name, import) &&
		   strncmp(name, "DeltaLinksOf", strlen("DeltaLinksOf")) != 0;
}

List *
repl_odata_import(const HttpServer *server, ImportForeignSchemaStmt *import)
{
	List *schemas = fetch_schemas(server);
	List *statements = NIL;
	Size bytes = 0;

	foreach_item (xmlNode, schema, schemas)
		foreach_element (set, repl_xml_child(schema, "EntityContainer"))
			if (is_wanted(set, import))
			{
				statements = lappend(statements, define_table(schemas, set, server->name));
				bytes += strlen(llast(statements));
				require_room(bytes);
			}
	return statements;
}
