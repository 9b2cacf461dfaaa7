/*
 * failure.c
 *	  Turns what went wrong on a connection into an error of the right class.
 *
 * The class decides whether a flow tries again by itself: a source that is down may come back,
 * but a wrong password stays wrong.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"

#include "source/postgres/connection.h"
#include "support/support.h"

#define SQLSTATE_LENGTH 5
#define MAX_MESSAGE_LENGTH 4000

/* Messages may come in any encoding, and a failure to convert one would hide it. */
static char *
readable(const Endpoint *endpoint, const char *message)
{
	char *copy = pchomp(pnstrdup(message, MAX_MESSAGE_LENGTH));

	if (endpoint->encoding == GetDatabaseEncoding() &&
		pg_verifymbstr(copy, (int) strlen(copy), true))
		return copy;
	for (char *c = copy; *c != '\0'; c++)
		if (IS_HIGHBIT_SET(*c))
			*c = '?';
	return copy;
}

static bool
starts_with_sqlstate(const char *text)
{
	return strspn(text, "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ") == SQLSTATE_LENGTH &&
		   strncmp(text, "00", 2) != 0;
}

static int
sqlstate_code(const char *text)
{
	return MAKE_SQLSTATE(text[0], text[1], text[2], text[3], text[4]);
}

int
repl_pg_error_code(const PGresult *result)
{
	if (result == NULL || PQresultStatus(result) != PGRES_FATAL_ERROR)
		return 0;

	const char *sqlstate = PQresultErrorField(result, PG_DIAG_SQLSTATE);

	return sqlstate != NULL && starts_with_sqlstate(sqlstate) ? sqlstate_code(sqlstate)
															  : ERRCODE_CONNECTION_FAILURE;
}

static const char *
usual_remedy(const Endpoint *endpoint, int code)
{
	const char *side = repl_pg_side(endpoint);

	if (code == ERRCODE_INSUFFICIENT_PRIVILEGE)
		return psprintf("Give the role of the user mapping that right on the %s.", side);
	if (code == ERRCODE_LOCK_NOT_AVAILABLE)
		return psprintf("End the transaction that holds the lock on the %s.", side);
	return psprintf("See the %s's log for the cause.", side);
}

void
repl_pg_fail(Connection *connection, const PGresult *result)
{
	const Endpoint *endpoint = connection->endpoint;
	const char *message = PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
	const char *detail = PQresultErrorField(result, PG_DIAG_MESSAGE_DETAIL);
	const char *hint = PQresultErrorField(result, PG_DIAG_MESSAGE_HINT);
	int code = repl_pg_error_code(result);

	connection->needs_cancel = false;
	if (message == NULL || code == 0)
		ereport(
			ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
			errmsg("lost the connection to server \"%s\"", endpoint->server),
			errdetail_internal("%s", readable(endpoint, PQerrorMessage(connection->pg))),
			errhint("Check that the %s is running and can be reached.", repl_pg_side(endpoint)));
	ereport(ERROR, errcode(code),
			errmsg("server \"%s\" reported: %s", endpoint->server, readable(endpoint, message)),
			detail != NULL ? errdetail_internal("%s", readable(endpoint, detail)) : 0,
			errhint("%s", hint != NULL ? readable(endpoint, hint) : usual_remedy(endpoint, code)));
}

/*
 * A verbose refusal reads "FATAL:  28P01: text\nLOCATION:  ...", once for each attempt.  Cuts the
 * message down to the last one's text, and returns its code; or returns 0.
 */
static int
take_refusal(char **message)
{
	int code = 0;

	for (char *at = strstr(*message, ":  "); at != NULL; at = strstr(at + 1, ":  "))
	{
		char *sqlstate = at + strlen(":  ");

		if (starts_with_sqlstate(sqlstate) && strncmp(sqlstate + SQLSTATE_LENGTH, ": ", 2) == 0)
		{
			code = sqlstate_code(sqlstate);
			*message = sqlstate + SQLSTATE_LENGTH + 2;
		}
	}
	if (code != 0)
		(*message)[strcspn(*message, "\n")] = '\0';
	return code;
}

/* NULL if the refusal may pass by itself. */
static const char *
remedy_for_refusal(const Endpoint *endpoint, int code)
{
	switch (code)
	{
		case ERRCODE_INVALID_PASSWORD:
			return "Correct the user and password in the user mapping.";
		case ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION:
			return psprintf(
				"Correct the user in the user mapping, or admit it in the %s's pg_hba.conf.",
				repl_pg_side(endpoint));
		case ERRCODE_UNDEFINED_DATABASE:
			return "Correct the server's dbname option.";
		case ERRCODE_INSUFFICIENT_PRIVILEGE:
			if (endpoint->is_target)
				return "Give the role of the user mapping CONNECT on the target's database.";
			return "Give the role of the user mapping CONNECT on the source's database and, for log "
				   "capture, REPLICATION.";
		default:
			return NULL;
	}
}

/* "pg" is NULL after a timeout. */
void
repl_pg_fail_to_connect(const Endpoint *endpoint, PGconn *pg)
{
	char *message = pg == NULL ? psprintf("no answer within %d seconds", endpoint->connect_timeout)
							   : readable(endpoint, PQerrorMessage(pg));
	int code = take_refusal(&message);

	if (code == 0 && pg != NULL && PQconnectionNeedsPassword(pg))
		code = ERRCODE_INVALID_PASSWORD;

	const char *remedy = remedy_for_refusal(endpoint, code);

	if (remedy == NULL)
	{
		code = ERRCODE_SQLCLIENT_UNABLE_TO_ESTABLISH_SQLCONNECTION;
		remedy = psprintf(
			"Check the server's options, and that the %s is running and takes connections.",
			repl_pg_side(endpoint));
	}
	ereport(ERROR, errcode(code), errmsg("could not connect to server \"%s\"", endpoint->server),
			errdetail_internal("%s", message), errhint("%s", remedy));
}

void
repl_pg_fail_silent(const Endpoint *endpoint)
{
	ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
			errmsg("server \"%s\" has not answered for %d ms", endpoint->server,
				   repl_pg_timeout(endpoint)),
			errhint("Check the %s and the network, or raise replication.%s_timeout.",
					repl_pg_side(endpoint), repl_pg_side(endpoint)));
}

void
repl_pg_fail_protocol(const Endpoint *endpoint, const char *what)
{
	ereport(
		ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
		errmsg("server \"%s\" sent %s", endpoint->server, what),
		errhint("Check that it is PostgreSQL, and that nothing on the way alters the traffic."));
}
