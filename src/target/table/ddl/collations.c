/*
 * collations.c
 *	  Finds or creates the local counterpart of a source's collation.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_collation.h"
#include "nodes/value.h"
#include "utils/builtins.h"

#include "compat.h"
#include "target/table/ddl/ddl.h"

const char *
repl_ddl_home_schema(const char *schema)
{
	return repl_ddl_schema_is_reserved(schema) ? "public" : schema;
}

static Oid
find_in(const char *schema, const char *name)
{
	return get_collation_oid(list_make2(makeString(pstrdup(schema)), makeString(pstrdup(name))),
							 true);
}

static Oid
find(const SourceCollation *collation, const char *home)
{
	Oid found = find_in(home, collation->name);

	return OidIsValid(found) ? found : find_in(collation->schema, collation->name);
}

char *
repl_ddl_collation_definition(const SourceCollation *collation, const char *home)
{
	const char *name = repl_ddl_qualify(home, collation->name);
	const char *locale = quote_literal_cstr(collation->locale != NULL ? collation->locale : "");

	if (collation->provider == COLLPROVIDER_LIBC)
		return psprintf("CREATE COLLATION %s (lc_collate = %s, lc_ctype = %s)", name, locale,
						collation->ctype != NULL ? quote_literal_cstr(collation->ctype) : locale);
	/* The built-in provider's locales all sort by code point, as "C" does in UTF-8. */
	if (collation->provider != COLLPROVIDER_ICU && !HAS_BUILTIN_LOCALES)
		return psprintf("CREATE COLLATION %s (lc_collate = 'C', lc_ctype = '%s')", name,
						repl_text_equal(collation->locale, "C") ? "C" : "C.UTF-8");
	return psprintf("CREATE COLLATION %s (provider = %s, locale = %s, deterministic = %s)", name,
					collation->provider == COLLPROVIDER_ICU ? "icu" : "builtin", locale,
					collation->deterministic ? "true" : "false");
}

static void
create(const SourceCollation *collation, const char *home)
{
	repl_ddl_prepare_schema(home);
	repl_ddl_run(repl_ddl_collation_definition(collation, home), 0,
				 psprintf("Install the locale on this server, or create a collation %s that "
						  "stands in for the source's.",
						  repl_ddl_qualify(home, collation->name)));
}

Oid
repl_ddl_resolve_collation(const SourceCollation *collation, const TypePolicy *policy)
{
	const char *home =
		policy->schema != NULL ? policy->schema : repl_ddl_home_schema(collation->schema);

	if (policy->create && !OidIsValid(find(collation, home)))
	{
		repl_ddl_lock_creation();
		if (!OidIsValid(find(collation, home)))
			create(collation, home);
	}

	Oid found = find(collation, home);

	/* Any other collation would give filters another idea of which values are equal. */
	if (!OidIsValid(found) && !collation->deterministic && !policy->stands_in)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("nondeterministic collation \"%s\" does not exist here", collation->name),
				errhint("Run: %s;", repl_ddl_collation_definition(collation, home)));
	return found;
}
