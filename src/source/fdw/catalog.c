/*
 * catalog.c
 *	  Describes and lists the tables that a wrapper can read.
 *
 * A wrapper shows no identity of a table or a column but its name, so ids are made from names, and
 * a rename counts as a drop and a creation.  A description of an imported table holds its command.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/transam.h"
#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "compat.h"
#include "source/document.h"
#include "source/fdw/fdw_source.h"
#include "support/support.h"

/* All that a description is made from. */
typedef struct Outline
{
	TableName name;
	const char *command; /* NULL for the user's foreign table */
	TupleDesc columns;
	List *key; /* of char * */
	bool rows_age_out;
} Outline;

static int
column_id(const char *name)
{
	return 1 + (int) (repl_text_hash(name, 0) % PG_INT32_MAX);
}

static char *
type_member(Oid type)
{
	HeapTuple tuple = SearchSysCacheCopy1(TYPEOID, ObjectIdGetDatum(type));
	Form_pg_type form = (Form_pg_type) GETSTRUCT(tuple);

	return psprintf("%s: {\"kind\": \"%s\", \"schema\": %s, \"name\": %s}",
					repl_document_quote(format_type_be_qualified(type)),
					type < FirstGenbkiObjectId ? "builtin" : "local",
					repl_document_quote(get_namespace_name(form->typnamespace)),
					repl_document_quote(NameStr(form->typname)));
}

/* A wrapper enforces no NOT NULL and no domain's constraints, so the target gets none. */
static char *
column_members(TupleDesc descriptor)
{
	List *columns = NIL;
	List *types = NIL;

	for (int i = 0; i < descriptor->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(descriptor, i);
		const char *name = NameStr(attribute->attname);
		int32 typmod = attribute->atttypmod;

		if (attribute->attisdropped)
			continue;

		Oid type = getBaseTypeAndTypmod(attribute->atttypid, &typmod);

		types = lappend(types, type_member(type));
		columns =
			lappend(columns, psprintf("{\"id\": %d, \"name\": %s, \"type\": %s, \"typmod\": %d}",
									  column_id(name), repl_document_quote(name),
									  repl_document_quote(format_type_be_qualified(type)), typmod));
	}
	return psprintf("\"columns\": [%s], \"types\": {%s}", repl_text_join(columns, ", ", false),
					repl_text_join(types, ", ", false));
}

static SourceTable *
describe_outline(const Outline *outline)
{
	List *key = NIL;

	foreach_item (char, name, outline->key)
		key = lappend(key, psprintf("%d", column_id(name)));

	char *body = psprintf(
		"\"version\": 1, \"id\": %s, \"schema\": %s, \"name\": %s, %s, \"key\": [%s],"
		" \"key_is_exact\": true, \"rows_age_out\": %s, \"command\": %s",
		repl_document_quote(quote_qualified_identifier(outline->name.schema, outline->name.name)),
		repl_document_quote(outline->name.schema), repl_document_quote(outline->name.name),
		column_members(outline->columns), repl_text_join(key, ", ", false),
		outline->rows_age_out ? "true" : "false", repl_document_quote(outline->command));

	return repl_description_parse(
		psprintf("{\"fingerprint\": \"%016" PRIx64 "\", %s}", repl_text_hash(body, 0), body));
}

static SourceTable *
describe_relation(FdwSource *source, TableName name, const char *command, Relation relation)
{
	Outline outline = {name, command, .columns = RelationGetDescr(relation)};

	if (source->adapter != NULL)
	{
		outline.key = source->adapter->key(relation);
		outline.rows_age_out = source->adapter->rows_age_out(relation);
	}

	SourceTable *table = describe_outline(&outline);

	table_close(relation, AccessShareLock);
	return table;
}

static SourceTable *
describe_import(FdwSource *source, const Import *import)
{
	if (source->adapter != NULL)
		return describe_relation(source, import->name, import->command,
								 repl_fdw_import_open(source, import->command));
	return describe_outline(&(Outline){import->name, import->command,
									   .columns = repl_fdw_import_columns(import->command)});
}

Oid
repl_fdw_local_table(Oid server, TableName name)
{
	Oid table = get_relname_relid(name.name, LookupNamespaceNoError(name.schema));
	bool is_foreign = OidIsValid(table) && get_rel_relkind(table) == RELKIND_FOREIGN_TABLE;

	return is_foreign && GetForeignTable(table)->serverid == server ? table : InvalidOid;
}

static SourceTable *
describe_local(FdwSource *source, TableName name)
{
	Oid local = repl_fdw_local_table(source->server, name);

	return OidIsValid(local)
			   ? describe_relation(source, name, NULL, table_open(local, AccessShareLock))
			   : NULL;
}

static SourceTable *
find_named(List *tables, const char *name)
{
	foreach_item (SourceTable, table, tables)
		if (strcmp(table->name, name) == 0)
			return table;
	return NULL;
}

/* The schemas, or with "schema" the names, of the user's foreign tables. */
static List *
local_names(const FdwSource *source, const char *schema)
{
	return repl_sql_texts(
		"SELECT DISTINCT %s FROM pg_foreign_table f JOIN pg_class c ON c.oid = f.ftrelid"
		" JOIN pg_namespace n ON n.oid = c.relnamespace"
		" WHERE f.ftserver = %u AND c.relpersistence <> 't' AND n.nspname = %s ORDER BY 1",
		schema == NULL ? "n.nspname" : "c.relname", source->server,
		schema == NULL ? "n.nspname" : quote_literal_cstr(schema));
}

/* Those of "names" that the schema has; with NIL all, which are the user's if there are any. */
static List *
describe_schema(FdwSource *source, const char *schema, List *names)
{
	List *wanted = names != NIL ? names : local_names(source, schema);
	List *tables = NIL;
	List *remote = NIL;

	foreach_item (char, name, wanted)
	{
		SourceTable *table = describe_local(source, (TableName){schema, name});

		if (table != NULL)
			tables = lappend(tables, table);
		else
			remote = lappend(remote, name);
	}

	List *imports = wanted == NIL || remote != NIL ? repl_fdw_import(source, schema, remote) : NIL;

	foreach_item (Import, import, imports)
		tables = lappend(tables, describe_import(source, import));
	return tables;
}

SourceTable *
repl_fdw_describe_one(FdwSource *source, TableName name)
{
	return find_named(describe_schema(source, name.schema, list_make1((char *) name.name)),
					  name.name);
}

/* Asks once for each schema. */
List *
repl_fdw_describe(Source *source, List *names)
{
	List *schemas = NIL;
	List *found = NIL; /* for each of them, a List of SourceTables */
	List *tables = NIL;

	foreach_item (TableName, name, names)
	{
		if (repl_text_position(schemas, name->schema) < 0)
		{
			List *siblings = NIL;

			foreach_item (TableName, other, names)
				if (strcmp(other->schema, name->schema) == 0)
					siblings = lappend(siblings, (char *) other->name);
			schemas = lappend(schemas, (char *) name->schema);
			found = lappend(found, describe_schema((FdwSource *) source, name->schema, siblings));
		}
		tables =
			lappend(tables, find_named(list_nth(found, repl_text_position(schemas, name->schema)),
									   name->name));
	}
	return tables;
}

static void
require_unchanged(const SourceTable *table, const SourceTable *now)
{
	if (now == NULL || strcmp(now->fingerprint, table->fingerprint) != 0)
		ereport(ERROR, errcode(ERRCODE_REPL_RESCAN),
				errmsg("source table %s was altered or dropped before it could be read", table->id),
				errhint("The table is described and read again."));
}

Relation
repl_fdw_open(FdwSource *source, const SourceTable *table, bool imports_again)
{
	TableName name = {table->schema, table->name};
	char *command =
		repl_document_optional_text(&repl_document_parse(table->document)->root, "command");

	if (command != NULL && imports_again)
		require_unchanged(table, repl_fdw_describe_one(source, name));
	if (command != NULL)
		return repl_fdw_import_open(source, command);

	Relation relation = try_table_open(repl_fdw_local_table(source->server, name), AccessShareLock);

	require_unchanged(table, relation == NULL ? NULL : describe_local(source, name));
	return relation;
}

static List *
add_sightings(List *sightings, List *tables, bool standalone)
{
	foreach_item (SourceTable, table, tables)
	{
		if (table == NULL)
			continue;

		Sighting *sighting = palloc(sizeof(Sighting));

		*sighting = (Sighting){
			{table->schema, table->name}, table->id, table->fingerprint, .standalone = standalone};
		sightings = lappend(sightings, sighting);
	}
	return sightings;
}

static bool
is_sighted(List *sightings, const char *id)
{
	foreach_item (Sighting, sighting, sightings)
		if (strcmp(sighting->id, id) == 0)
			return true;
	return false;
}

List *
repl_fdw_survey(Source *source, List *schemas, List *feeds)
{
	List *sightings = NIL;
	List *names = NIL;

	foreach_item (char, schema, schemas)
		sightings =
			add_sightings(sightings, describe_schema((FdwSource *) source, schema, NIL), true);
	foreach_item (Feed, feed, feeds)
	{
		TableName *name = palloc(sizeof(TableName));

		*name = (TableName){feed->table->schema, feed->table->name};
		if (!is_sighted(sightings, feed->table->id))
			names = lappend(names, name);
	}
	return add_sightings(sightings, repl_fdw_describe(source, names), false);
}

static List *
add_listing(List *listings, const SourceTable *table, const char *kind)
{
	SourceListing *listing = palloc(sizeof(SourceListing));
	List *key = NIL;

	for (int i = 0; i < list_length(table->key); i++)
		key = lappend(key, (char *) table->columns[list_nth_int(table->key, i)].name);
	*listing = (SourceListing){{table->schema, table->name},
							   kind,
							   .rows = -1,
							   .bytes = -1,
							   .key = key == NIL ? NULL : repl_text_join(key, ", ", true)};
	return lappend(listings, listing);
}

/* No wrapper can be asked for its schemas, so only the usual one is imported. */
List *
repl_fdw_browse(Source *source)
{
	FdwSource *self = (FdwSource *) source;
	List *schemas = local_names(self, NULL);
	List *imports =
		repl_fdw_import(self, strcmp(self->wrapper, "ogr_fdw") == 0 ? "ogr_all" : "public", NIL);
	List *listings = NIL;

	foreach_item (char, schema, schemas)
	{
		List *tables = describe_schema(self, schema, NIL);

		foreach_item (SourceTable, table, tables)
			listings = add_listing(listings, table, "foreign table");
	}
	foreach_item (Import, import, imports)
		if (!OidIsValid(repl_fdw_local_table(self->server, import->name)))
			listings = add_listing(listings, describe_import(self, import), "table");
	return listings;
}
