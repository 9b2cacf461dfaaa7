/*
 * types.c
 *	  Finds or creates the other side's counterpart of a source's type.
 *
 * Values of such types reach us as text, so the description says what they are.  All of this runs
 * on the side connection and commits at once, because a transaction cannot use a label that it has
 * added itself.  Where a type has no counterpart, the column takes that of the layout.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "target/postgres/remote.h"
#include "target/table/ddl/ddl.h"

/* Until the statements that were sent with it end, no other flow creates a schema or a type. */
#define LOCK_CREATION "SELECT pg_advisory_xact_lock(hashtextextended('replication creates', 0))"

static const char *resolve(TypeSearch *search, const SourceType *type, int32 typmod);

/* The first value of the answer, or NULL. */
static char *
ask(PgSink *sink, const char *sql)
{
	Answer *answer = repl_pg_query(repl_remote_side(sink), sql);

	return answer->rows == 0 ? NULL : repl_pg_optional(answer, 0, 0);
}

/* Returns the value of "query", after running "statement" if there was none. */
static char *
find_or_create(PgSink *sink, const char *query, const char *statement, const char *remedy)
{
	char *found = ask(sink, query);

	if (found != NULL)
		return found;
	ask(sink, "BEGIN; " LOCK_CREATION);
	if (ask(sink, query) == NULL)
		repl_remote_run_aside(sink, statement, remedy);
	ask(sink, "COMMIT");
	return ask(sink, query);
}

void
repl_remote_prepare_schema(PgSink *sink, const char *schema)
{
	find_or_create(
		sink, psprintf("SELECT oid FROM pg_namespace WHERE nspname = %s", repl_pg_literal(schema)),
		psprintf("CREATE SCHEMA %s", repl_remote_quote(schema)),
		"Create the schema there, or give the role of the user mapping CREATE on the database.");
}

/* A table that leaves its schema takes its types along. */
static const char *
home_of(const TypeSearch *search, const char *schema)
{
	const SinkTable *table = search->table;

	return strcmp(table->schema, table->source.schema) != 0 ? table->schema
															: repl_ddl_home_schema(schema);
}

static char *
collation_query(const char *schema, const char *name)
{
	return psprintf("SELECT to_regcollation(%s)", repl_pg_literal(repl_ddl_qualify(schema, name)));
}

/* NULL for the type's own. */
static const char *
resolve_collation(TypeSearch *search, const SourceCollation *collation)
{
	if (collation == NULL)
		return NULL;

	const char *home = home_of(search, collation->schema);
	const char *query =
		psprintf("SELECT coalesce((%s), (%s))", collation_query(home, collation->name),
				 collation_query(collation->schema, collation->name));
	const char *found = ask(search->sink, query);

	if (found != NULL || !search->create)
		return found;
	repl_remote_prepare_schema(search->sink, home);
	return find_or_create(search->sink, query, repl_ddl_collation_definition(collation, home),
						  psprintf("Install the locale on that server, or create a collation %s "
								   "there that stands in for the source's.",
								   repl_ddl_qualify(home, collation->name)));
}

static const char *
collate_clause(TypeSearch *search, const SourceCollation *collation)
{
	const char *name = resolve_collation(search, collation);

	return name == NULL ? "" : psprintf(" COLLATE %s", name);
}

/* A query for the name of the type whose pg_type row "t" meets the condition. */
static char *
type_query(const char *condition, int32 typmod)
{
	return psprintf("SELECT format_type(t.oid, %d) FROM pg_type t WHERE t.typtype <> 'p' AND %s",
					typmod, condition);
}

static char *
is_named(const char *schema, const char *name)
{
	return psprintf("t.typname = %s AND t.typnamespace ="
					" (SELECT oid FROM pg_namespace WHERE nspname = %s)",
					repl_pg_literal(name), repl_pg_literal(schema));
}

/* A source chooses the name, so only a trusted extension is installed, even by a superuser. */
static void
install_extension(TypeSearch *search, const SourceType *type)
{
	const char *name = repl_pg_literal(type->extension);
	const char *query = psprintf("SELECT oid FROM pg_extension WHERE extname = %s", name);
	const char *remedy = psprintf("Run there as a superuser: CREATE EXTENSION %s CASCADE;",
								  quote_identifier(type->extension));

	if (ask(search->sink, query) != NULL)
		return;

	const char *schema = ask(
		search->sink,
		psprintf(
			"SELECT coalesce(v.schema, %s) FROM pg_available_extensions e"
			" JOIN pg_available_extension_versions v"
			" ON (v.name, v.version) = (e.name, e.default_version) WHERE e.name = %s AND v.trusted",
			repl_pg_literal(repl_ddl_home_schema(type->schema)), name));

	if (schema == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("type \"%s\" needs extension \"%s\" on server \"%s\"", type->name,
					   type->extension, search->sink->endpoint->server),
				errdetail("Only trusted extensions that the server has are installed unasked."),
				errhint("%s", remedy));
	repl_remote_prepare_schema(search->sink, schema);
	find_or_create(search->sink, query,
				   psprintf("CREATE EXTENSION %s SCHEMA %s", repl_remote_quote(type->extension),
							repl_remote_quote(schema)),
				   remedy);
}

static const char *
resolve_extension_type(TypeSearch *search, const SourceType *type, int32 typmod)
{
	char *condition =
		psprintf("t.typname = %s AND t.oid IN (SELECT objid FROM pg_depend d, pg_extension e"
				 " WHERE classid = 'pg_type'::regclass AND deptype = 'e' AND refobjid = e.oid"
				 " AND extname = %s)",
				 repl_pg_literal(type->name), repl_pg_literal(type->extension));

	if (search->create)
		install_extension(search, type);
	return ask(search->sink, type_query(condition, typmod));
}

/* False if one of them has no counterpart. */
static bool
resolve_parts(TypeSearch *search, const SourceType *type, TypeParts *parts)
{
	foreach_item (SourceColumn, field, type->fields)
	{
		const char *name = resolve(search, field->type, field->typmod);

		if (name == NULL)
			return false;
		parts->fields =
			lappend(parts->fields, psprintf("%s %s%s", repl_remote_quote(field->name), name,
											collate_clause(search, field->collation)));
	}
	if (type->base == NULL)
		return true;
	parts->base = resolve(search, type->base, type->base_typmod);
	if (parts->base == NULL)
		return false;
	if (type->kind == SOURCE_TYPE_RANGE)
		parts->collation = resolve_collation(search, type->base_collation);
	else
		parts->base = psprintf("%s%s", parts->base, collate_clause(search, type->base_collation));
	return true;
}

/* Of char *, in order. */
static List *
remote_members(PgSink *sink, const char *name)
{
	const char *type = psprintf("%s::regtype", repl_pg_literal(name));
	Answer *answer = repl_pg_query(
		repl_remote_side(sink),
		psprintf("SELECT enumlabel, enumsortorder FROM pg_enum WHERE enumtypid = %s"
				 " UNION ALL SELECT attname, attnum FROM pg_attribute a, pg_class c"
				 " WHERE attrelid = c.oid AND c.oid = (SELECT typrelid FROM pg_type WHERE oid = %s)"
				 " AND attnum > 0 AND NOT attisdropped ORDER BY 2",
				 type, type));
	List *names = NIL;

	for (int i = 0; i < answer->rows; i++)
		names = lappend(names, repl_pg_text(answer, i, 0));
	return names;
}

/* Notes the type's present members, and returns its former ones as SourceLabels. */
static List *
exchange_members(TypeSearch *search, const SourceType *type, const char *name)
{
	List *members = repl_ddl_members(type);
	List *former = NIL;

	foreach_item (TypeMember, known, search->found)
		if (strcmp(known->type, name) == 0)
			return NIL;
	foreach_item (SourceLabel, member, members)
	{
		TypeMember *found = palloc(sizeof(TypeMember));

		*found = (TypeMember){name, *member};
		search->found = lappend(search->found, found);
	}
	foreach_item (TypeMember, known, search->former)
		if (strcmp(known->type, name) == 0)
			former = lappend(former, &known->member);
	return former;
}

static void
update_members(TypeSearch *search, const SourceType *type, const char *name, const List *fields)
{
	PgSink *sink = search->sink;
	List *former = exchange_members(search, type, name);

	ask(sink, "BEGIN; " LOCK_CREATION);

	List *actions = repl_ddl_member_changes(type, remote_members(sink, name), former, fields);

	foreach_item (char, action, actions)
		repl_remote_run_aside(sink, psprintf("ALTER TYPE %s %s", name, action),
							  psprintf("Run there as its owner: ALTER TYPE %s %s;", name, action));
	ask(sink, "COMMIT");
}

static char
kind_letter(const SourceType *type)
{
	switch (type->kind)
	{
		case SOURCE_TYPE_ENUM:
			return 'e';
		case SOURCE_TYPE_DOMAIN:
			return 'd';
		case SOURCE_TYPE_RANGE:
			return 'r';
		default:
			return 'c';
	}
}

/* A namesake that is made otherwise does no harm, since each value must survive the way into it. */
static const char *
resolve_defined(TypeSearch *search, const SourceType *type)
{
	const char *home = home_of(search, type->schema);
	const char *kind = psprintf("t.typtype = '%c'", kind_letter(type));
	const char *query = type_query(psprintf("%s AND %s", kind, is_named(home, type->name)), -1);
	TypeParts parts = {0};

	if (!resolve_parts(search, type, &parts))
		return NULL;
	if (search->create)
	{
		repl_remote_prepare_schema(search->sink, home);
		find_or_create(search->sink, query, repl_ddl_type_definition(type, home, &parts),
					   "Create the type there, rename what has its name, or use another "
					   "target_schema.");
	}

	const char *name = ask(search->sink, query);

	if (name == NULL)
		name = ask(search->sink,
				   type_query(psprintf("%s AND %s", kind, is_named(type->schema, type->name)), -1));
	if (name == NULL && type->as_table != NULL)
		return resolve_defined(search, type->as_table);
	if (name != NULL && type->base == NULL)
		update_members(search, type, name, parts.fields);
	return name;
}

/* Arrays and multiranges come into being with their base, to which "query" is compared. */
static const char *
resolve_derived(TypeSearch *search, const SourceType *type, int32 typmod, const char *query)
{
	const char *base = resolve(search, type->base, -1);

	if (base == NULL)
		return NULL;
	return ask(
		search->sink,
		type_query(psprintf("t.oid = (%s = %s::regtype)", query, repl_pg_literal(base)), typmod));
}

/* NULL if it has no counterpart. */
static const char *
resolve(TypeSearch *search, const SourceType *type, int32 typmod)
{
	check_stack_depth();
	switch (type->kind)
	{
		case SOURCE_TYPE_BUILTIN:
			return ask(search->sink, type_query(is_named("pg_catalog", type->name), typmod));
		case SOURCE_TYPE_EXTENSION:
			return resolve_extension_type(search, type, typmod);
		case SOURCE_TYPE_ARRAY:
			return resolve_derived(search, type, typmod, "SELECT typarray FROM pg_type WHERE oid");
		case SOURCE_TYPE_MULTIRANGE:
			return resolve_derived(search, type, -1,
								   "SELECT rngmultitypid FROM pg_range WHERE rngtypid");
		case SOURCE_TYPE_LOCAL:
		case SOURCE_TYPE_OPAQUE:
			return NULL;
		default:
			return resolve_defined(search, type);
	}
}

RemoteType
repl_remote_resolve_type(TypeSearch *search, const LayoutColumn *column)
{
	const SourceTable *description = search->table->description;
	int position = repl_description_position(description, column->source_id);
	const SourceColumn *source = position < 0 ? NULL : &description->columns[position];
	RemoteType type = {.name = repl_ddl_type_name(column->type, column->typmod), .collation = ""};

	if (source == NULL)
		return type;

	const char *own = source->type->kind == SOURCE_TYPE_BUILTIN
						  ? NULL
						  : resolve(search, source->type, source->typmod);

	if (own != NULL)
		type.name = own;
	if (own != NULL || type_is_collatable(column->type))
		type.collation = collate_clause(search, source->collation);
	return type;
}
