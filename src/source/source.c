/*
 * source.c
 *	  Picks the kind of source that a foreign server stands for.
 */
#include "postgres.h"

#include "foreign/foreign.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/fmgrprotos.h"
#include "utils/syscache.h"

#include "source/fdw/fdw_source.h"
#include "source/postgres/own_database.h"
#include "source/postgres/pg_source.h"
#include "source/sap/sap.h"
#include "source/source.h"
#include "support/support.h"

/* The current memory context is the source's own, and holds the strings of "config". */
typedef Source *(*Connector)(const SourceConfig *config, const ForeignServer *server);

static void
require_usage(const ForeignServer *server, Oid user)
{
	if (!repl_role_exists(user))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("the role that owned the flow no longer exists"),
				errhint("Save its definition with export_flow, drop it with drop_flow, and define "
						"it as another role."));
	if (!DatumGetBool(DirectFunctionCall3(has_server_privilege_id_id, ObjectIdGetDatum(user),
										  ObjectIdGetDatum(server->serverid),
										  CStringGetTextDatum("USAGE"))))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for foreign server %s", server->servername),
				errhint("Run: GRANT USAGE ON FOREIGN SERVER %s TO %s;",
						quote_identifier(server->servername),
						quote_identifier(GetUserNameFromId(user, false))));
}

ForeignServer *
repl_source_server(const SourceConfig *config)
{
	if (config->is_local)
		return repl_pg_own_server();

	ForeignServer *server = GetForeignServerByName(config->server, true);

	if (server == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("server \"%s\" does not exist", config->server),
				errhint("Name a foreign server, or run: CREATE SERVER %s FOREIGN DATA WRAPPER "
						"postgres_fdw OPTIONS (host '...', dbname '...');",
						quote_identifier(config->server)));
	require_usage(server, config->user);
	return server;
}

static bool
has_mapping(const ForeignServer *server, Oid user)
{
	Datum id = ObjectIdGetDatum(server->serverid);

	return SearchSysCacheExists2(USERMAPPINGUSERSERVER, ObjectIdGetDatum(user), id) ||
		   SearchSysCacheExists2(USERMAPPINGUSERSERVER, ObjectIdGetDatum(InvalidOid), id);
}

List *
repl_source_mapping(const SourceConfig *config)
{
	ForeignServer *server = repl_source_server(config);
	Oid user = config->user;

	if (config->is_local)
		return repl_pg_own_mapping(user);
	if (!has_mapping(server, user))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("role \"%s\" has no user mapping for server \"%s\"",
					   GetUserNameFromId(user, false), server->servername),
				errhint("Run: CREATE USER MAPPING FOR %s SERVER %s OPTIONS (user '...', password "
						"'...');",
						quote_identifier(GetUserNameFromId(user, false)),
						quote_identifier(server->servername)));
	return GetUserMapping(user, server->serverid)->options;
}

List *
repl_source_mapping_if_any(const SourceConfig *config)
{
	return has_mapping(repl_source_server(config), config->user) ? repl_source_mapping(config)
																 : NIL;
}

uint64
repl_source_access_mark(const SourceConfig *config)
{
	ForeignServer *server = repl_source_server(config);
	List *mapping =
		config->by_wrapper || (!config->is_local && repl_source_has_events(config->server))
			? repl_source_mapping_if_any(config)
			: repl_source_mapping(config);
	char *options = nodeToString(list_make2(server->options, mapping));

	return repl_text_hash(options, superuser_arg(config->user));
}

static Source *
connect_mysql(const SourceConfig *config, const ForeignServer *server)
{
	Connector connect =
		repl_module_function("mysql", "repl_mysql_source_connect", "libmariadb-dev");

	return connect(config, server);
}

static Source *
connect_kafka(const SourceConfig *config, const ForeignServer *server)
{
	Connector connect =
		repl_module_function("kafka", "repl_kafka_source_connect", "librdkafka-dev");

	return connect(config, server);
}

/* NULL unless we speak the protocol of the server's kind of source ourselves. */
static Connector
own_connector(const ForeignServer *server)
{
	const char *wrapper = GetForeignDataWrapper(server->fdwid)->fdwname;

	if (strcmp(wrapper, "mysql_fdw") == 0)
		return connect_mysql;
	if (strcmp(wrapper, "replication_kafka") == 0)
		return connect_kafka;
	return strcmp(wrapper, "postgres_fdw") == 0 ? repl_pg_source_connect : NULL;
}

bool
repl_source_may_stream(const char *server)
{
	ForeignServer *found = GetForeignServerByName(server, true);

	return found == NULL || own_connector(found) != NULL;
}

bool
repl_source_has_events(const char *server)
{
	ForeignServer *found = GetForeignServerByName(server, true);

	return found != NULL && own_connector(found) == connect_kafka;
}

/* The caller gets nothing to close if this fails. */
static Source *
connect_in_own_context(Connector connect, SourceConfig config, const ForeignServer *server)
{
	MemoryContext context = repl_context_create(CurrentMemoryContext, "replication source");
	MemoryContext caller = MemoryContextSwitchTo(context);
	Source *volatile source = NULL;

	config.server = repl_text_copy(context, config.server);
	config.flow = repl_text_copy(context, config.flow);
	config.capture_name = repl_text_copy(context, config.capture_name);
	PG_TRY();
	{
		source = connect(&config, server);
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(caller);
		MemoryContextDelete(context);
		PG_RE_THROW();
	}
	PG_END_TRY();
	MemoryContextSwitchTo(caller);
	return source;
}

Source *
repl_source_connect(const SourceConfig *config)
{
	if (config->sap_dictionary)
		return repl_sap_source_connect(config);

	ForeignServer *server = repl_source_server(config);
	Connector connect = config->is_local	 ? repl_pg_own_source_connect
						: config->by_wrapper ? NULL
											 : own_connector(server);

	return connect_in_own_context(connect != NULL ? connect : repl_fdw_source_connect, *config,
								  server);
}

SourceTable *
repl_source_describe(Source *source, TableName name)
{
	return linitial(source->methods->describe(source, list_make1(&name)));
}
