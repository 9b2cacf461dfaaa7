/*
 * wrapper_options.c
 *	  Checks and reads the options of a foreign-data wrapper.
 */
#include "postgres.h"

#include "catalog/pg_authid.h"
#include "commands/defrem.h"
#include "foreign/foreign.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/syscache.h"

#include "support/support.h"
#include "support/wrapper_options.h"

static int
find_choice(const WrapperOption *option, const char *value)
{
	for (int i = 0; option->choices[i] != NULL; i++)
		if (pg_strcasecmp(option->choices[i], value) == 0)
			return i;
	return -1;
}

bool
repl_option_is_choice(const WrapperOption *option, const char *value)
{
	return find_choice(option, value) >= 0;
}

bool
repl_option_is_flag(const WrapperOption *option, const char *value)
{
	bool flag;

	return parse_bool(value, &flag);
}

bool
repl_option_is_number(const WrapperOption *option, const char *value)
{
	int number;

	return parse_int(value, &number, option->unit, NULL) && number >= option->least &&
		   number <= option->most;
}

static const WrapperOption *
find_option(const WrapperOption *known, const char *name)
{
	for (const WrapperOption *option = known; option->name != NULL; option++)
		if (strcmp(option->name, name) == 0)
			return option;
	return NULL;
}

static const WrapperOption *
known_option(WrapperOptions options, const char *name)
{
	const WrapperOption *option = find_option(options.known, name);

	if (option == NULL)
		elog(ERROR, "there is no option \"%s\"", name);
	return option;
}

static char *
option_names(const WrapperOption *known, Oid catalog)
{
	List *names = NIL;

	for (const WrapperOption *option = known; option->name != NULL; option++)
		if (option->catalog == catalog)
			names = lappend(names, pstrdup(option->name));
	return names == NIL ? "none" : repl_text_join(names, ", ", false);
}

static const char *
expectation(const WrapperOption *option)
{
	if (option->expected != NULL)
		return option->expected;
	if (option->choices == NULL)
		return "it a value";

	const char *text = option->choices[0];

	for (const char *const *choice = option->choices + 1; *choice != NULL; choice++)
		text = psprintf("%s%s%s", text, choice[1] == NULL ? " or " : ", ", *choice);
	return text;
}

static void
check_value(const WrapperOption *option, const char *value)
{
	if (option->accepts != NULL && !option->accepts(option, value))
		ereport(ERROR, errcode(ERRCODE_FDW_INVALID_ATTRIBUTE_VALUE),
				errmsg("invalid value for option \"%s\"", option->name),
				errhint("Give %s.", expectation(option)));
}

static const char *
place_of(const WrapperOption *option)
{
	switch (option->catalog)
	{
		case ForeignServerRelationId:
			return "the server";
		case UserMappingRelationId:
			return "the user mapping";
		case ForeignTableRelationId:
			return "a foreign table";
		default:
			return "a column";
	}
}

static void
check_option(const WrapperOption *known, DefElem *given, Oid catalog)
{
	const WrapperOption *option = find_option(known, given->defname);

	if (option == NULL || option->catalog != catalog)
		ereport(ERROR, errcode(ERRCODE_FDW_INVALID_OPTION_NAME),
				errmsg("invalid option \"%s\"", given->defname),
				option == NULL ? 0 : errdetail("It is an option of %s.", place_of(option)),
				errhint("Valid options here: %s.", option_names(known, catalog)));
	check_value(option, defGetString(given));
	if (option->names_file && !has_privs_of_role(GetUserId(), ROLE_PG_READ_SERVER_FILES))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied to set option \"%s\"", option->name),
				errhint("Have a superuser or a member of pg_read_server_files set it."));
}

void
repl_wrapper_options_check(WrapperOptions options, Oid catalog)
{
	foreach_item (DefElem, given, options.given)
		check_option(options.known, given, catalog);
	for (const WrapperOption *option = options.known; option->name != NULL; option++)
		if (option->required && option->catalog == catalog &&
			!repl_option_given(options, option->name))
			ereport(ERROR, errcode(ERRCODE_FDW_OPTION_NAME_NOT_FOUND),
					errmsg("option \"%s\" is required", option->name),
					errhint("Give %s.", expectation(option)));
}

const char *
repl_option_find(const List *options, const char *name, const char *fallback)
{
	foreach_item (DefElem, option, options)
		if (strcmp(option->defname, name) == 0)
			return pstrdup(defGetString(option));
	return fallback;
}

static const char *
given_text(WrapperOptions options, const char *name)
{
	return repl_option_find(options.given, name, NULL);
}

bool
repl_option_given(WrapperOptions options, const char *name)
{
	return given_text(options, name) != NULL;
}

const char *
repl_option_text(WrapperOptions options, const char *name)
{
	const WrapperOption *option = known_option(options, name);
	const char *value = given_text(options, name);

	if (value == NULL)
		return option->usual;
	/* A wrapper's validator can be taken away. */
	check_value(option, value);
	return option->choices != NULL ? option->choices[find_choice(option, value)] : value;
}

bool
repl_option_equals(WrapperOptions options, const char *name, const char *value)
{
	return repl_text_equal(repl_option_text(options, name), value);
}

int
repl_option_choice(WrapperOptions options, const char *name)
{
	return find_choice(known_option(options, name), repl_option_text(options, name));
}

bool
repl_option_flag(WrapperOptions options, const char *name)
{
	bool flag;

	return parse_bool(repl_option_text(options, name), &flag) && flag;
}

int
repl_option_number(WrapperOptions options, const char *name)
{
	int number = 0;

	(void) parse_int(repl_option_text(options, name), &number, known_option(options, name)->unit,
					 NULL);
	return number;
}

List *
repl_mapping_options(Oid server, Oid user)
{
	Datum id = ObjectIdGetDatum(server);

	if (!SearchSysCacheExists2(USERMAPPINGUSERSERVER, ObjectIdGetDatum(user), id) &&
		!SearchSysCacheExists2(USERMAPPINGUSERSERVER, ObjectIdGetDatum(InvalidOid), id))
		return NIL;
	return GetUserMapping(user, server)->options;
}
