/*
 * own_database.c
 *	  This database as a source.
 *
 * Capture, snapshots and the stream all need sessions beside the one that writes, so we connect as
 * to any other server.  The role is the flow's owner, and pg_hba.conf decides whether it gets in.
 * It needs no password of its own for that, since it borrows nobody else's identity.
 */
#include "postgres.h"

#include "commands/dbcommands.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "postmaster/postmaster.h"
#include "utils/builtins.h"
#include "utils/varlena.h"

#include "source/postgres/own_database.h"
#include "source/postgres/pg_source.h"

static DefElem *
option(const char *name, const char *value)
{
	return makeDefElem(pstrdup(name), (Node *) makeString(pstrdup(value)), -1);
}

static const char *
own_host(void)
{
	List *hosts;

	if (SplitDirectoriesString(pstrdup(Unix_socket_directories), ',', &hosts) && hosts != NIL)
	{
		char *folder = linitial(hosts);

		/* Not make_absolute_path(), whose result no memory context would free. */
		return folder[0] == '@' || is_absolute_path(folder) ? folder
															: psprintf("%s/%s", DataDir, folder);
	}
	if (SplitGUCList(pstrdup(ListenAddresses), ',', &hosts) && hosts != NIL &&
		strcmp(linitial(hosts), "*") != 0)
		return linitial(hosts);
	return "localhost";
}

ForeignServer *
repl_pg_own_server(void)
{
	ForeignServer *server = palloc0(sizeof(ForeignServer));

	server->servername = get_database_name(MyDatabaseId);
	server->options =
		list_make3(option("host", own_host()), option("port", psprintf("%d", PostPortNumber)),
				   option("dbname", server->servername));
	return server;
}

List *
repl_pg_own_mapping(Oid user)
{
	return list_make2(option("user", GetUserNameFromId(user, false)),
					  option("password_required", "false"));
}

static void
advise_on_login(void *role)
{
	if (geterrcode() == ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION ||
		geterrcode() == ERRCODE_INVALID_PASSWORD)
		errhint("A flow without a source connects to this database as role %s. Let it in without "
				"a password in pg_hba.conf, for example by a peer map; or create a postgres_fdw "
				"server with a user mapping that lead here, and pass that as source.",
				quote_identifier(role));
}

Source *
repl_pg_own_source_connect(const SourceConfig *config, const ForeignServer *server)
{
	ErrorContextCallback advice = {error_context_stack, advise_on_login,
								   GetUserNameFromId(config->user, false)};

	error_context_stack = &advice;

	Source *source = repl_pg_source_connect(config, server);

	error_context_stack = advice.previous;
	return source;
}
