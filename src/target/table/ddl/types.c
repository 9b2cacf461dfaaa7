/*
 * types.c
 *	  Finds or creates the local counterpart of a source's type.
 *
 * A type is resolved after those it is made of.  Where one of them has no counterpart, neither has
 * the whole, and its values are carried as text.  Domains get no constraints or defaults: those
 * are the source's SQL, and the source has enforced them already.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "parser/parse_type.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "target/table/ddl/ddl.h"

/* An enum, domain, composite or range, with the local types that it is made of. */
typedef struct Blueprint
{
	const SourceType *type;
	const TypePolicy *policy;
	const char *home;  /* the schema it belongs in */
	LocalType base;	   /* of a domain or range */
	LocalType *fields; /* of a composite */
} Blueprint;

static const LocalType text_stand_in = {TEXTOID, -1, DEFAULT_COLLATION_OID, true};

static LocalType resolve(const SourceType *type, int32 typmod, const SourceCollation *collation,
						 const TypePolicy *policy);

static LocalType
plain_or_stand_in(Oid type)
{
	return OidIsValid(type) ? (LocalType){type, -1, get_typcollation(type), false} : text_stand_in;
}

static Oid
find_type(const char *schema, const char *name)
{
	Oid type = GetSysCacheOid2(TYPENAMENSP, Anum_pg_type_oid, CStringGetDatum(name),
							   ObjectIdGetDatum(get_namespace_oid(schema, true)));

	return OidIsValid(type) && get_typisdefined(type) ? type : InvalidOid;
}

/* Pseudo-types such as "internal" must never get a source's bytes. */
static Oid
find_builtin(const SourceType *type)
{
	Oid found = find_type("pg_catalog", type->name);

	if (!OidIsValid(found) || get_typtype(found) == TYPTYPE_PSEUDO)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("PostgreSQL %s has no column type \"%s\"", PG_MAJORVERSION, type->name),
				errhint("Leave the column out with exclude_columns or a projection."));
	return found;
}

static char *
spell(LocalType type)
{
	return psprintf("%s%s", repl_ddl_type_name(type.type, type.typmod),
					repl_ddl_collate_clause(type.type, type.collation));
}

static List *
field_definitions(const Blueprint *blueprint)
{
	List *definitions = NIL;

	foreach_item (SourceColumn, field, blueprint->type->fields)
		definitions = lappend(definitions, psprintf("%s %s", repl_ddl_quote(field->name),
													spell(blueprint->fields[field_index])));
	return definitions;
}

static char *
label_list(const SourceType *type)
{
	List *literals = NIL;

	foreach_item (SourceLabel, label, type->labels)
		literals = lappend(literals, quote_literal_cstr(label->name));
	return repl_text_join(literals, ", ", false);
}

static char *
range_options(const SourceType *type, const char *home, const TypeParts *parts)
{
	List *options = list_make1(psprintf("subtype = %s", parts->base));

	if (parts->collation != NULL)
		options = lappend(options, psprintf("collation = %s", parts->collation));
	if (type->multirange_name != NULL)
		options = lappend(options, psprintf("multirange_type_name = %s",
											repl_ddl_qualify(home, type->multirange_name)));
	return repl_text_join(options, ", ", false);
}

char *
repl_ddl_type_definition(const SourceType *type, const char *home, const TypeParts *parts)
{
	const char *name = repl_ddl_qualify(home, type->name);

	switch (type->kind)
	{
		case SOURCE_TYPE_ENUM:
			return psprintf("CREATE TYPE %s AS ENUM (%s)", name, label_list(type));
		case SOURCE_TYPE_DOMAIN:
			return psprintf("CREATE DOMAIN %s AS %s", name, parts->base);
		case SOURCE_TYPE_RANGE:
			return psprintf("CREATE TYPE %s AS RANGE (%s)", name, range_options(type, home, parts));
		default:
			return psprintf("CREATE TYPE %s AS (%s)", name,
							repl_text_join(parts->fields, ", ", false));
	}
}

static char *
definition(const Blueprint *blueprint)
{
	LocalType base = blueprint->base;
	TypeParts parts = {.fields = field_definitions(blueprint)};

	if (blueprint->type->kind == SOURCE_TYPE_DOMAIN)
		parts.base = spell(base);
	if (blueprint->type->kind == SOURCE_TYPE_RANGE)
	{
		parts.base = repl_ddl_type_name(base.type, -1);
		parts.collation =
			OidIsValid(base.collation) ? generate_collation_name(base.collation) : NULL;
	}
	return repl_ddl_type_definition(blueprint->type, blueprint->home, &parts);
}

/* Domains aside, is it the wanted type, with no modifier that could round a value? */
static bool
holds(Oid type, int32 typmod, LocalType wanted)
{
	Oid base = getBaseTypeAndTypmod(type, &typmod);

	return base == getBaseTypeAndTypmod(wanted.type, &wanted.typmod) &&
		   (typmod < 0 || typmod == wanted.typmod);
}

static bool
has_fields(Oid local, const Blueprint *blueprint)
{
	const List *fields = blueprint->type->fields;
	TupleDesc descriptor = lookup_rowtype_tupdesc_copy(local, -1);
	int count = 0;

	for (int i = 0; i < descriptor->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(descriptor, i);

		if (attribute->attisdropped)
			continue;
		if (count == list_length(fields) ||
			namestrcmp(&attribute->attname, ((SourceColumn *) list_nth(fields, count))->name) !=
				0 ||
			!holds(attribute->atttypid, attribute->atttypmod, blueprint->fields[count]))
			return false;
		count++;
	}
	return count == list_length(fields);
}

/* Updates the local type as far as the policy allows, and tells whether it then fits. */
static bool
adopt(Oid local, const Blueprint *blueprint)
{
	char kind = get_typtype(local);

	switch (blueprint->type->kind)
	{
		case SOURCE_TYPE_ENUM:
			if (kind == TYPTYPE_ENUM)
				repl_ddl_update_enum(local, blueprint->type, blueprint->policy);
			return kind == TYPTYPE_ENUM;
		case SOURCE_TYPE_DOMAIN:
			return kind == TYPTYPE_DOMAIN && holds(local, -1, blueprint->base);
		case SOURCE_TYPE_RANGE:
			return kind == TYPTYPE_RANGE && holds(get_range_subtype(local), -1, blueprint->base);
		default:
			if (kind != TYPTYPE_COMPOSITE)
				return false;
			repl_ddl_update_composite(local, blueprint->type, field_definitions(blueprint),
									  blueprint->policy);
			return has_fields(local, blueprint);
	}
}

static Oid
find_fitting(const char *schema, const Blueprint *blueprint)
{
	Oid local = find_type(schema, blueprint->type->name);

	return OidIsValid(local) && adopt(local, blueprint) ? local : InvalidOid;
}

static Oid
find_or_create(const Blueprint *blueprint)
{
	const char *name = blueprint->type->name;

	if (!OidIsValid(find_type(blueprint->home, name)))
		repl_ddl_lock_creation();
	if (!OidIsValid(find_type(blueprint->home, name)))
	{
		repl_ddl_prepare_schema(blueprint->home);
		repl_sql_run("%s", definition(blueprint));
	}

	Oid local = find_fitting(blueprint->home, blueprint);

	if (!OidIsValid(local))
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("type %s differs from the source's type of that name",
					   repl_ddl_qualify(blueprint->home, name)),
				errdetail("The source's amounts to: %s.", definition(blueprint)),
				errhint("Alter the local type to match, rename it, or use another target_schema."));
	return local;
}

/* False if one of the parts has only a stand-in. */
static bool
resolve_parts(Blueprint *blueprint)
{
	const SourceType *type = blueprint->type;

	if (type->kind == SOURCE_TYPE_DOMAIN || type->kind == SOURCE_TYPE_RANGE)
		blueprint->base =
			resolve(type->base, type->kind == SOURCE_TYPE_DOMAIN ? type->base_typmod : -1,
					type->base_collation, blueprint->policy);

	bool whole = !blueprint->base.stand_in;

	blueprint->fields = palloc(list_length(type->fields) * sizeof(LocalType));
	foreach_item (SourceColumn, field, type->fields)
	{
		blueprint->fields[field_index] =
			resolve(field->type, field->typmod, field->collation, blueprint->policy);
		whole = whole && !blueprint->fields[field_index].stand_in;
	}
	return whole;
}

static LocalType
resolve_defined(const SourceType *type, const TypePolicy *policy)
{
	Blueprint blueprint = {.type = type,
						   .policy = policy,
						   .home = policy->schema != NULL ? policy->schema : type->schema};
	Oid local = InvalidOid;

	if (resolve_parts(&blueprint) && !policy->stands_in)
	{
		local =
			policy->create ? find_or_create(&blueprint) : find_fitting(blueprint.home, &blueprint);
		if (!OidIsValid(local))
			local = find_fitting(type->schema, &blueprint);
	}
	if (!OidIsValid(local) && type->as_table != NULL)
		return resolve_defined(type->as_table, policy);
	if (OidIsValid(local) || type->kind != SOURCE_TYPE_DOMAIN)
		return plain_or_stand_in(local);

	blueprint.base.stand_in = true;
	return blueprint.base;
}

/* Arrays and multiranges come into being with their base. */
static LocalType
resolve_derived(const SourceType *type, Oid (*derive)(Oid base), const TypePolicy *policy)
{
	LocalType base = resolve(type->base, -1, NULL, policy);

	return plain_or_stand_in(base.stand_in ? InvalidOid : derive(base.type));
}

static LocalType
resolve_unmodified(const SourceType *type, const TypePolicy *policy)
{
	switch (type->kind)
	{
		case SOURCE_TYPE_BUILTIN:
			return plain_or_stand_in(find_builtin(type));
		case SOURCE_TYPE_EXTENSION:
			return plain_or_stand_in(repl_ddl_resolve_extension_type(type, policy));
		case SOURCE_TYPE_ARRAY:
			return resolve_derived(type, get_array_type, policy);
		case SOURCE_TYPE_MULTIRANGE:
			return resolve_derived(type, get_range_multirange, policy);
		case SOURCE_TYPE_LOCAL:
			return plain_or_stand_in(find_type(type->schema, type->name));
		case SOURCE_TYPE_OPAQUE:
			return text_stand_in;
		default:
			return resolve_defined(type, policy);
	}
}

/* Input functions trust their modifier, so it must be one that the parser could have made. */
static void
check_typmod(Oid type, int32 typmod)
{
	Oid parsed_type;
	int32 parsed_typmod;

	parseTypeString(repl_ddl_type_name(type, typmod), &parsed_type, &parsed_typmod, false);
	if (parsed_type != type || parsed_typmod != typmod)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("type %s has no modifier %d here", format_type_be(type), typmod),
				errhint("Leave the column out with exclude_columns or a projection."));
}

static LocalType
resolve(const SourceType *type, int32 typmod, const SourceCollation *collation,
		const TypePolicy *policy)
{
	check_stack_depth();
	CHECK_FOR_INTERRUPTS();

	LocalType local = resolve_unmodified(type, policy);

	if (typmod >= 0 && !local.stand_in)
	{
		check_typmod(local.type, typmod);
		local.typmod = typmod;
	}
	if (collation != NULL && OidIsValid(local.collation))
	{
		Oid found = repl_ddl_resolve_collation(collation, policy);

		if (OidIsValid(found))
			local.collation = found;
	}
	return local;
}

static void
name_column(void *name)
{
	errcontext("while finding the type of source column \"%s\"", (char *) name);
}

LocalType
repl_target_resolve_type(const SourceColumn *column, void *policy)
{
	ErrorContextCallback context = {error_context_stack, name_column,
									unconstify(char *, column->name)};

	error_context_stack = &context;

	LocalType local = resolve(column->type, column->typmod, column->collation, policy);

	error_context_stack = context.previous;
	return local;
}
