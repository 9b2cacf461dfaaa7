/*
 * guard.c
 *	  Keeps DROP EXTENSION, DATABASE and SERVER from leaving capture behind on a source unnoticed.
 */
#include "postgres.h"

#include "catalog/pg_database.h"
#include "catalog/pg_foreign_server.h"
#include "commands/dbcommands.h"
#include "commands/extension.h"
#include "foreign/foreign.h"
#include "miscadmin.h"
#include "tcop/utility.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "api/api.h"
#include "compat.h"
#include "worker/process.h"

/* How long we wait for flows that are being dropped or stopped. */
#define CLEAN_UP_MS 10000
#define POLL_MS 50

static ProcessUtility_hook_type next_hook;

static bool
names(const DropStmt *drop, ObjectType type, const char *wanted)
{
	return drop->removeType == type && list_member(drop->objects, makeString((char *) wanted));
}

static bool
drops_extension(const Node *statement)
{
	if (!IsA(statement, DropStmt))
		return false;

	const DropStmt *drop = (const DropStmt *) statement;

	return names(drop, OBJECT_EXTENSION, "replication") ||
		   (drop->behavior == DROP_CASCADE && (names(drop, OBJECT_EXTENSION, "postgres_fdw") ||
											   names(drop, OBJECT_SCHEMA, "replication")));
}

/* Or is about to: its worker may record and install capture before the drop gets its locks. */
static bool
has_capture(const Flow *flow)
{
	return flow->capture_name != NULL ||
		   (flow->wanted == WANT_RUNNING &&
			repl_flow_streams(flow, repl_tables_one_with_changes(flow)));
}

/* Of any server, if "server" is NULL. */
static const Flow *
flow_with_capture(const char *server)
{
	List *flows = repl_flow_read_all();

	foreach_item (Flow, flow, flows)
		if (!flow->is_held && has_capture(flow) &&
			(server == NULL || (!flow->has_local_source && strcmp(flow->source, server) == 0)))
			return flow;
	return NULL;
}

static bool
has_worker(void)
{
	for (int i = 0; i < repl_shared->nslots; i++)
		if (repl_shared->slots[i].database == MyDatabaseId && repl_shared->slots[i].pid != 0)
			return true;
	return false;
}

static bool
is_leaving(const Flow *flow)
{
	return (flow->wanted == WANT_DROPPED || flow->wanted == WANT_STOPPED) &&
		   !repl_flow_is_signalled(flow);
}

/* Also lets workers finish, as their last transactions could deadlock with the drop. */
static void
require_no_capture(void)
{
	TimestampTz since = GetCurrentTimestamp();

	for (;;)
	{
		bool is_late = repl_time_has_passed(since, CLEAN_UP_MS);
		const Flow *flow = flow_with_capture(NULL);

		if (flow == NULL && (is_late || !has_worker()))
			return;
		if (flow != NULL && (is_late || !is_leaving(flow)))
			ereport(ERROR, errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
					errmsg("flow \"%s\" still holds objects on server \"%s\"", flow->name,
						   flow->source),
					errhint("First SELECT replication.drop_flow(%s) and commit; add force => true "
							"if the source is gone for good.",
							quote_literal_cstr(flow->name)));
		repl_process_nap(POLL_MS);
	}
}

static bool
has_flow_that_is(Oid database, Holding holding)
{
	for (int i = 0; i < repl_shared->nslots; i++)
		if (repl_shared->slots[i].database == database && repl_shared->slots[i].holding == holding)
			return true;
	return false;
}

static bool
keeps_capture(Oid database)
{
	TimestampTz since = GetCurrentTimestamp();

	while (has_flow_that_is(database, HOLDING_UNSETTLED) &&
		   !has_flow_that_is(database, HOLDING_CAPTURE))
	{
		if (repl_time_has_passed(since, CLEAN_UP_MS))
			return true;
		repl_process_nap(POLL_MS);
	}
	return has_flow_that_is(database, HOLDING_CAPTURE);
}

/* FORCE is the only option there is.  The server itself refuses all but the database's owner. */
static void
guard_database(const DropdbStmt *drop)
{
	Oid database = get_database_oid(drop->dbname, true);

	if (drop->options == NIL && OidIsValid(database) &&
		object_ownercheck(DatabaseRelationId, database, GetUserId()) && keeps_capture(database))
		ereport(
			ERROR, errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
			errmsg("database \"%s\" has a flow that still holds objects on its source",
				   drop->dbname),
			errdetail("A slot or triggers that are left behind would fill the source's disk."),
			errhint(
				"First drop its flows with replication.drop_flow(). WITH (FORCE) drops the database "
				"all the same, and leaves on the sources what replication.source_objects lists."));
}

/* Gives a flow that was dropped or stopped just now the time to clean up through the server. */
static bool
strands_capture(const char *server)
{
	TimestampTz since = GetCurrentTimestamp();
	const Flow *flow;

	while ((flow = flow_with_capture(server)) != NULL && is_leaving(flow) &&
		   !repl_time_has_passed(since, CLEAN_UP_MS))
		repl_process_nap(POLL_MS);
	return flow != NULL;
}

/*
 * Not refused, since a server may be dropped to be created again, and its owner need own no flow.
 */
static void
guard_servers(const DropStmt *drop)
{
	foreach_item (String, name, drop->objects)
	{
		Oid server = get_foreign_server_oid(name->sval, true);

		if (OidIsValid(server) && object_ownercheck(ForeignServerRelationId, server, GetUserId()) &&
			strands_capture(name->sval))
			ereport(
				WARNING, errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
				errmsg("a flow still holds objects on server \"%s\"", name->sval),
				errdetail("A slot or triggers that are left behind would fill the source's disk."),
				errhint("Create the server and its user mapping again, or run on the source the "
						"removal_sql of replication.source_objects."));
	}
}

static bool
drops_servers(const Node *statement)
{
	return IsA(statement, DropStmt) &&
		   ((const DropStmt *) statement)->removeType == OBJECT_FOREIGN_SERVER;
}

static void
process_utility(PlannedStmt *statement, const char *text, bool read_only,
				ProcessUtilityContext context, ParamListInfo parameters,
				QueryEnvironment *environment, DestReceiver *destination,
				QueryCompletion *completion)
{
	if (drops_extension(statement->utilityStmt) && superuser() && repl_catalog_exists())
		require_no_capture();
	if (drops_servers(statement->utilityStmt) && repl_catalog_exists())
		guard_servers((DropStmt *) statement->utilityStmt);
	if (IsA(statement->utilityStmt, DropdbStmt))
		guard_database((DropdbStmt *) statement->utilityStmt);
	(next_hook != NULL ? next_hook : standard_ProcessUtility)(
		statement, text, read_only, context, parameters, environment, destination, completion);
}

void
repl_guard_init(void)
{
	next_hook = ProcessUtility_hook;
	ProcessUtility_hook = process_utility;
}
