/*
 * describe.c
 *	  Writes the document that describes a logical table.
 *
 * Its member "sap" holds the dictionary's rows and the physical table's own document, so that a
 * stored description is all it takes to read the table.
 */
#include "postgres.h"

#include "common/hashfn.h"

#include "compat.h"
#include "source/document.h"
#include "source/sap/sap.h"
#include "support/support.h"

#define DATE_REMEDY                                                                                \
	"Correct the value on the source, leave the column out with exclude_columns, or set "          \
	"on_invalid_value => 'convert', which makes it NULL outside the key."

static const char *const type_names[] = {"bytea", "date",	 "float8", "int2",	 "int4",
										 "int8",  "numeric", "time",   "varchar"};

static char *
json_array(List *elements)
{
	return psprintf("[%s]", repl_text_join(elements, ", ", false));
}

/* Of two members with one name, the later one counts. */
static char *
amended(JsonbContainer *object, const char *members)
{
	if (object == NULL || JsonContainerSize(object) == 0)
		return psprintf("{%s}", members);

	char *json = JsonbToCString(NULL, object, 0);

	json[strlen(json) - 1] = '\0';
	return members == NULL ? psprintf("%s}", json) : psprintf("%s, %s}", json, members);
}

static char *
dictionary_members(const SapEntry *entry)
{
	List *fields = NIL;

	foreach_item (SapField, field, entry->fields)
		fields = lappend(fields, psprintf("{\"name\": %s, \"datatype\": %s, \"key\": %s,"
										  " \"length\": %d, \"decimals\": %d, \"width\": %d}",
										  repl_document_quote(field->name),
										  repl_document_quote(field->datatype),
										  field->is_key ? "true" : "false", field->length,
										  field->decimals, field->width));
	return psprintf("\"class\": %d, \"label\": %s, \"fields\": %s", entry->class,
					repl_document_quote(entry->label), json_array(fields));
}

static char *
dictionary_mark(const SapEntry *entry)
{
	const char *members = dictionary_members(entry);

	return psprintf("%016" PRIx64, repl_text_hash(members, 0));
}

char *
repl_sap_id(const SapEntry *entry, const char *physical_id)
{
	return repl_sap_is_packed(entry->class) ? psprintf("%s in %s", entry->label, physical_id)
											: pstrdup(physical_id);
}

char *
repl_sap_fingerprint(const SapEntry *entry, const char *physical_fingerprint)
{
	return psprintf("%s %s", dictionary_mark(entry), physical_fingerprint);
}

static const char *
type_of(const SapField *field)
{
	switch (field->kind)
	{
		case SAP_DATE:
			return "date";
		case SAP_TIME:
			return "time";
		case SAP_DECIMAL:
			return "numeric";
		case SAP_INTEGER:
			return field->width <= 2 ? "int2" : field->width == 4 ? "int4" : "int8";
		case SAP_FLOAT:
			return "float8";
		case SAP_BYTES:
			return "bytea";
		default:
			return "varchar";
	}
}

static char *
type_members(const SapField *field)
{
	bool is_temporal = field->kind == SAP_DATE || field->kind == SAP_TIME;

	return psprintf("\"type\": \"sap %s\", \"typmod\": %d, \"collation\": null, \"not_null\": %s,"
					" \"remedy\": %s",
					type_of(field), repl_sap_typmod(field), field->is_key ? "true" : "false",
					is_temporal ? repl_document_quote(DATE_REMEDY) : "null");
}

static char *
types_json(JsonbContainer *physical_types)
{
	List *types = NIL;

	for (size_t i = 0; i < lengthof(type_names); i++)
		types = lappend(types, psprintf("\"sap %s\": {\"kind\": \"builtin\", \"binary\": true,"
										" \"schema\": \"pg_catalog\", \"name\": \"%s\"}",
										type_names[i], type_names[i]));
	return amended(physical_types, repl_text_join(types, ", ", false));
}

/* A wrapper tells of no key, so the dictionary's stands in if the table has all its columns. */
static char *
key_json(const SapEntry *entry, const SourceTable *physical)
{
	List *key = list_copy(physical->key);
	List *ids = NIL;

	foreach_item (SapField, field, entry->fields)
		if (field->is_key && physical->key == NIL)
			key = lappend_int(key, repl_sap_find_column(physical, field->name));
	for (int i = 0; i < list_length(key) && !list_member_int(key, -1); i++)
		ids = lappend(ids, psprintf("%d", physical->columns[list_nth_int(key, i)].id));
	return json_array(ids);
}

static char *
transparent_members(const SapEntry *entry, const SourceTable *physical, JsonbContainer *root)
{
	List *objects = repl_document_objects(root, "columns");
	List *columns = NIL;

	foreach_item (JsonbContainer, object, objects)
	{
		const SapField *field = repl_sap_conversion(entry->fields, physical, object_index);

		columns = lappend(columns, amended(object, field == NULL ? NULL : type_members(field)));
	}
	return psprintf("\"columns\": %s, \"types\": %s, \"key\": %s", json_array(columns),
					types_json(repl_document_object(root, "types")), key_json(entry, physical));
}

/* A field has no number that lasts, so its name must make one. */
static int
column_id(const SapField *field, List *taken)
{
	uint32 hash = hash_bytes((const unsigned char *) field->name, (int) strlen(field->name));
	int id = (int) (hash >> 2) + 1;

	while (list_member_int(taken, id))
		id++;
	return id;
}

static char *
packed_members(const SapEntry *entry, const SourceTable *physical)
{
	List *ids = NIL;
	List *columns = NIL;
	List *key = NIL;

	foreach_item (SapField, field, entry->fields)
	{
		int id = column_id(field, ids);

		ids = lappend_int(ids, id);
		columns = lappend(columns, psprintf("{\"id\": %d, \"name\": %s, %s}", id,
											repl_document_quote(field->name), type_members(field)));
		if (field->is_key)
			key = lappend(key, psprintf("%d", id));
	}
	return psprintf("\"version\": 1, \"schema\": %s, \"name\": %s, \"columns\": %s, \"types\": %s,"
					" \"key\": %s, \"key_is_exact\": true, \"is_view\": %s",
					repl_document_quote(entry->table.schema),
					repl_document_quote(entry->table.name), json_array(columns), types_json(NULL),
					json_array(key), physical->is_view ? "true" : "false");
}

SourceTable *
repl_sap_describe_table(const SapEntry *entry, const SourceTable *physical)
{
	JsonbContainer *root =
		repl_sap_is_packed(entry->class) ? NULL : &repl_document_parse(physical->document)->root;
	char *members = psprintf(
		"%s, \"id\": %s, \"fingerprint\": %s,"
		" \"sap\": {%s, \"mark\": \"%s\", \"physical\": %s}",
		root == NULL ? packed_members(entry, physical) : transparent_members(entry, physical, root),
		repl_document_quote(repl_sap_id(entry, physical->id)),
		repl_document_quote(repl_sap_fingerprint(entry, physical->fingerprint)),
		dictionary_members(entry), dictionary_mark(entry), repl_document_quote(physical->document));

	return repl_description_parse(amended(root, members));
}
