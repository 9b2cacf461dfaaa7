/*
 * settings.c
 *	  Whom our code runs as, and under which settings.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "support/support.h"

const Setting repl_pinned_settings[] = {
	{"search_path", "pg_catalog, pg_temp"},
	{"row_security", "off"},
	{"TimeZone", "UTC"},
	{"DateStyle", "ISO, MDY"},
	{"IntervalStyle", "postgres"},
	{"extra_float_digits", "3"},
	{"bytea_output", "hex"},
	{"lc_monetary", "C"},
	{"xmloption", "content"},
	{"array_nulls", "on"},
	{"standard_conforming_strings", "on"},
	{"transform_null_equals", "off"},
	{"quote_all_identifiers", "off"},
	{"jit", "off"},
	{NULL, NULL},
};

void
repl_setting_override(const char *name, const char *value)
{
	set_config_option(name, value, PGC_SUSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
}

static void
pin(const char *name, const char *value, bool for_session)
{
	if (for_session)
		SetConfigOption(name, value, PGC_SUSET, PGC_S_OVERRIDE);
	else
		repl_setting_override(name, value);
}

void
repl_settings_pin(bool for_session)
{
	for (const Setting *setting = repl_pinned_settings; setting->name != NULL; setting++)
		pin(setting->name, setting->value, for_session);

	/* Receive functions convert from the client's encoding. */
	pin("client_encoding", GetDatabaseEncodingName(), for_session);
}

bool
repl_role_exists(Oid role)
{
	return SearchSysCacheExists1(AUTHOID, ObjectIdGetDatum(role));
}

RoleScope
repl_role_enter(Oid role)
{
	RoleScope scope;

	GetUserIdAndSecContext(&scope.user, &scope.security_context);
	SetUserIdAndSecContext(role, scope.security_context | SECURITY_LOCAL_USERID_CHANGE |
									 SECURITY_RESTRICTED_OPERATION);
	scope.settings_level = NewGUCNestLevel();
	return scope;
}

void
repl_role_leave(RoleScope scope)
{
	AtEOXact_GUC(false, scope.settings_level);
	SetUserIdAndSecContext(scope.user, scope.security_context);
}

char *
repl_search_path_text(bool with_implicit)
{
	List *schemas = fetch_search_path(with_implicit);
	List *names = NIL;

	for (int i = 0; i < list_length(schemas); i++)
		if (!isAnyTempNamespace(list_nth_oid(schemas, i)))
			names = lappend(names, get_namespace_name(list_nth_oid(schemas, i)));
	return names == NIL ? "pg_catalog" : repl_text_join(names, ", ", true);
}
