/*
 * endpoint.c
 *	  Where a mysql_fdw server is and how to log in, and what its errors mean to us.
 *
 * A role that is no superuser must not borrow what the server's operating-system user is trusted
 * with.  So it needs a password of its own, and may not name a client certificate.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "source/mysql/link.h"
#include "support/support.h"
#include "support/wrapper_options.h"

#define DEFAULT_PORT 3306
#define FIRST_CLIENT_ERROR 2000
#define LAST_CLIENT_ERROR 2999

#define LOGIN_REMEDY "Correct username and password in the user mapping, or the account there."
#define TLS_REMEDY                                                                                 \
	"The source must offer TLS, with a certificate that comes from the authority in ssl_ca "       \
	"and names the server's host."
#define GRANT_REMEDY                                                                               \
	"Grant the account SELECT and LOCK TABLES on the database, and REPLICATION SLAVE and "         \
	"REPLICATION CLIENT on *.*."

static const struct
{
	int numbers[12]; /* ends with 0 */
	int sqlerrcode;
	const char *remedy;
} error_classes[] = {
	{{1045, 1130, 1698, 1820, 1862, 3118, 3159, 4151}, ERRCODE_INVALID_PASSWORD, LOGIN_REMEDY},
	{{1044, 1142, 1143, 1227}, ERRCODE_INSUFFICIENT_PRIVILEGE, GRANT_REMEDY},
	{{1053, 1152, 1158, 1159, 1160, 1161, 1317, 1927, 4031}, ERRCODE_CONNECTION_FAILURE, NULL},
	{{1040, 1041, 1135, 1203, 1226}, ERRCODE_TOO_MANY_CONNECTIONS, NULL},
	{{MYSQL_LOCK_TIMEOUT, MYSQL_DEADLOCK}, ERRCODE_LOCK_NOT_AVAILABLE, NULL},
	{{MYSQL_NO_DATABASE, 1054, MYSQL_NO_TABLE, 1412}, ERRCODE_REPL_RESCAN, NULL},
	{{1236}, ERRCODE_REPL_GAP, NULL},
	{{MYSQL_TLS_FAILURE}, ERRCODE_CONNECTION_FAILURE, TLS_REMEDY},
};

static void
refuse_borrowed_rights(const MysqlEndpoint *endpoint, const ForeignServer *server)
{
	if (endpoint->password[0] == '\0' || endpoint->user[0] == '\0')
		ereport(ERROR, errcode(ERRCODE_S_R_E_PROHIBITED_SQL_STATEMENT_ATTEMPTED),
				errmsg("a password is required for server \"%s\"", endpoint->server),
				errdetail("The user mapping of a non-superuser has none."),
				errhint("Put username and password in the user mapping."));
	if ((endpoint->ssl_key != NULL || endpoint->ssl_cert != NULL) && !superuser_arg(server->owner))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied to use a client certificate for server \"%s\"",
					   endpoint->server),
				errhint("Have a superuser own the server, or remove ssl_key and ssl_cert."));
}

MysqlEndpoint
repl_mysql_endpoint(const SourceConfig *config, const ForeignServer *server)
{
	List *mapping = repl_source_mapping(config);
	const char *port = repl_option_find(server->options, "port", NULL);
	MysqlEndpoint endpoint = {
		.server = pstrdup(server->servername),
		.host = repl_option_find(server->options, "host", "127.0.0.1"),
		.port = port == NULL ? DEFAULT_PORT : (int) strtol(port, NULL, 10),
		.user = repl_option_find(mapping, "username", ""),
		.password = repl_option_find(mapping, "password", ""),
		.ssl_key = repl_option_find(server->options, "ssl_key", NULL),
		.ssl_cert = repl_option_find(server->options, "ssl_cert", NULL),
		.ssl_ca = repl_option_find(server->options, "ssl_ca", NULL),
		.ssl_capath = repl_option_find(server->options, "ssl_capath", NULL),
		.ssl_cipher = repl_option_find(server->options, "ssl_cipher", NULL),
	};

	if (endpoint.port < 1 || endpoint.port > PG_UINT16_MAX)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("\"%s\" is not a valid port for server \"%s\"", port, endpoint.server),
				errhint("Give a number from 1 to 65535 with ALTER SERVER."));
	if (!superuser_arg(config->user))
		refuse_borrowed_rights(&endpoint, server);
	return endpoint;
}

/* A message may quote anything, in any encoding. */
static char *
printable(const char *message)
{
	char *copy = pstrdup(message);

	for (char *c = copy; *c != '\0'; c++)
		if (IS_HIGHBIT_SET(*c))
			*c = '?';
	return copy;
}

void
repl_mysql_raise(const MysqlEndpoint *endpoint, int number, const char *message)
{
	int sqlerrcode = ERRCODE_FDW_ERROR;
	const char *remedy = NULL;

	if (number >= FIRST_CLIENT_ERROR && number <= LAST_CLIENT_ERROR)
	{
		sqlerrcode = ERRCODE_CONNECTION_FAILURE;
		remedy = "Check that the source is running, and the foreign server's options.";
	}
	for (size_t i = 0; i < lengthof(error_classes); i++)
		for (const int *each = error_classes[i].numbers; *each != 0; each++)
			if (*each == number)
			{
				sqlerrcode = error_classes[i].sqlerrcode;
				remedy = error_classes[i].remedy;
			}
	ereport(ERROR, errcode(sqlerrcode),
			errmsg("server \"%s\": %s (error %d)", endpoint->server, printable(message), number),
			remedy != NULL ? errhint("%s", remedy) : 0);
}

void
repl_mysql_fail_silent(const MysqlEndpoint *endpoint)
{
	ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
			errmsg("server \"%s\" does not answer", endpoint->server),
			errhint("Check the source and the network, or raise replication.source_timeout."));
}

void
repl_mysql_fail_protocol(const MysqlEndpoint *endpoint, const char *what)
{
	ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
			errmsg("server \"%s\" sent %s", endpoint->server, what),
			errhint("If that happens again, stop_flow and start_flow go on from the present, and "
					"reconcile the tables."));
}
