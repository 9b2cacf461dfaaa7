/*
 * endpoint.c
 *	  Gathers libpq's options from a foreign server and a user mapping.
 *
 * As in postgres_fdw, a role that is no superuser must prove itself with a password of its own.
 * It could otherwise borrow what the server's operating-system user is trusted with.
 */
#include "postgres.h"

#include <dlfcn.h>
#include <limits.h>

#include "commands/defrem.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"

#include "source/postgres/connection.h"
#include "support/support.h"

/* More than libpq knows, and each stands once. */
#define MAX_OPTIONS 128
#define DEFAULT_CONNECT_TIMEOUT 10

static const Setting default_options[] = {
	{"keepalives_idle", "30"},
	{"keepalives_interval", "10"},
	{"keepalives_count", "3"},
	{"tcp_user_timeout", "60000"},
};

static void
set_option(Endpoint *endpoint, const char *keyword, const char *value)
{
	int position = repl_text_position(endpoint->keywords, keyword);

	if (position >= 0)
	{
		lfirst(list_nth_cell(endpoint->values, position)) = pstrdup(value);
		return;
	}
	if (list_length(endpoint->keywords) == MAX_OPTIONS)
		elog(ERROR, "too many connection options");
	endpoint->keywords = lappend(endpoint->keywords, pstrdup(keyword));
	endpoint->values = lappend(endpoint->values, pstrdup(value));
}

static const char *
option_value(const Endpoint *endpoint, const char *keyword)
{
	int position = repl_text_position(endpoint->keywords, keyword);

	return position < 0 ? "" : list_nth(endpoint->values, position);
}

static bool
is_libpq_option(const char *keyword)
{
	PQconninfoOption *options = PQconninfoParse("", NULL);
	bool found = false;

	if (options == NULL)
		ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"));
	for (const PQconninfoOption *option = options; option->keyword != NULL; option++)
		found |= strcmp(option->keyword, keyword) == 0 && strchr(option->dispchar, 'D') == NULL;
	PQconninfoFree(options);
	return found;
}

/* Only recent minor releases have this list, and they need not be the one we were built with. */
static void
require_safe_option(const Endpoint *endpoint, const char *keyword)
{
	bool (*is_safe)(const char *) = dlsym(RTLD_DEFAULT, "libpqsrv_is_valid_proxy_option");

	if (is_safe != NULL && !is_safe(keyword))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied to set connection option \"%s\"", keyword),
				errhint("Remove it from server \"%s\" or the user mapping.", endpoint->server));
}

static void
add_options(Endpoint *endpoint, List *options)
{
	foreach_item (DefElem, option, options)
	{
		if (!is_libpq_option(option->defname))
			continue;
		require_safe_option(endpoint, option->defname);
		set_option(endpoint, option->defname, defGetString(option));
	}
}

static bool
needs_password(Oid user, const List *mapping)
{
	if (superuser_arg(user))
		return false;
	foreach_item (DefElem, option, mapping)
		if (strcmp(option->defname, "password_required") == 0)
			return defGetBoolean(option);
	return true;
}

static void
refuse_without_password(const Endpoint *endpoint, const char *detail)
{
	ereport(ERROR, errcode(ERRCODE_S_R_E_PROHIBITED_SQL_STATEMENT_ATTEMPTED),
			errmsg("a password is required for server \"%s\"", endpoint->server),
			errdetail_internal("%s", detail),
			errhint("Put a password in the user mapping and make the %s ask for it, or have a "
					"superuser set password_required to false there.",
					repl_pg_side(endpoint)));
}

static void
disconnect(void *endpoint)
{
	repl_pg_disconnect_all(endpoint);
}

static Endpoint *
create_endpoint(const SourceConfig *config, const ForeignServer *server, List *mapping,
				bool is_target)
{
	Endpoint *endpoint = palloc0(sizeof(Endpoint));

	endpoint->context = CurrentMemoryContext;
	endpoint->on_delete = (MemoryContextCallback){.func = disconnect, .arg = endpoint};
	MemoryContextRegisterResetCallback(endpoint->context, &endpoint->on_delete);
	endpoint->is_target = is_target;
	endpoint->server = pstrdup(server->servername);
	endpoint->encoding = config->encoding;
	for (size_t i = 0; i < lengthof(default_options); i++)
		set_option(endpoint, default_options[i].name, default_options[i].value);
	add_options(endpoint, server->options);
	add_options(endpoint, mapping);
	set_option(endpoint, "client_encoding", is_target ? GetDatabaseEncodingName() : "SQL_ASCII");
	set_option(endpoint, "fallback_application_name",
			   psprintf("replication %s", config->flow != NULL ? config->flow : ""));

	long timeout = strtol(option_value(endpoint, "connect_timeout"), NULL, 10);

	endpoint->connect_timeout =
		timeout > 0 ? (int) Min(timeout, INT_MAX / 1000) : DEFAULT_CONNECT_TIMEOUT;
	endpoint->needs_password = needs_password(config->user, mapping);
	if (endpoint->needs_password && option_value(endpoint, "password")[0] == '\0')
		refuse_without_password(endpoint, "The user mapping of a non-superuser has none.");
	return endpoint;
}

Endpoint *
repl_pg_endpoint(const SourceConfig *config, const ForeignServer *server)
{
	return create_endpoint(config, server, repl_source_mapping(config), false);
}

Endpoint *
repl_pg_target_endpoint(const ForeignServer *server, Oid user, const char *flow)
{
	SourceConfig access = {.server = server->servername,
						   .user = user,
						   .flow = flow,
						   .encoding = GetDatabaseEncoding()};

	return create_endpoint(&access, server, repl_source_mapping(&access), true);
}

Endpoint *
repl_pg_shard_endpoint(const ForeignServer *server, Oid user, List *mapping)
{
	return create_endpoint(&(SourceConfig){.user = user, .encoding = GetDatabaseEncoding()}, server,
						   mapping, true);
}

PGconn *
repl_pg_endpoint_dial(const Endpoint *endpoint, bool replication)
{
	const char *keywords[MAX_OPTIONS + 2] = {"replication"};
	const char *values[MAX_OPTIONS + 2] = {replication ? "database" : NULL};

	for (int i = 0; i < list_length(endpoint->keywords); i++)
	{
		keywords[i + 1] = list_nth(endpoint->keywords, i);
		values[i + 1] = list_nth(endpoint->values, i);
	}
	return PQconnectStartParams(keywords, values, false);
}

void
repl_pg_endpoint_check_login(const Endpoint *endpoint, PGconn *pg)
{
	if (endpoint->needs_password && !PQconnectionUsedPassword(pg))
		refuse_without_password(endpoint, psprintf("The %s let a non-superuser in without one.",
												   repl_pg_side(endpoint)));
}
