/*
 * connect.c
 *	  Opens connections, pins their settings, and closes them.
 *
 * Opening takes several round trips, so a connection that will be needed can be dialled ahead.
 * Such a spare raises no error: if it fails, we dial again when the need comes.
 *
 * Closing also happens during error cleanup and at process exit, so it neither throws nor waits
 * for long.
 */
#include "postgres.h"

#include <poll.h>

#include "mb/pg_wchar.h"
#include "storage/fd.h"
#include "storage/ipc.h"
#include "storage/latch.h"
#include "utils/timestamp.h"

#include "source/postgres/connection.h"
#include "support/options.h"
#include "support/support.h"

#define OLDEST_VERSION 140000
#define CANCEL_TIMEOUT_MS 800
#define SPARE_LOGIN_MS 2000
#define SPARE_POLL_MS 1

/* Whatever the role or database sets must not end our sessions, or change what they do. */
static const Setting session_settings[] = {
	{"idle_in_transaction_session_timeout", "0"},
	{"idle_session_timeout", "0"},
	{"transaction_timeout", "0"},
	{"lock_timeout", "5s"},
	{"default_transaction_read_only", "off"},
	{"default_transaction_isolation", "read committed"},
	{"client_min_messages", "error"},
	{NULL, NULL},
};

static const Setting source_settings[] = {
	{"synchronous_commit", "local"},
	{"synchronize_seqscans", "off"},
	{NULL, NULL},
};

/* A session that has lost us must notice, since it may hold locks that its successor needs. */
static const Setting target_settings[] = {
	{"synchronous_commit", "on"},	   {"tcp_keepalives_idle", "30"},
	{"tcp_keepalives_interval", "10"}, {"tcp_keepalives_count", "3"},
	{"random_page_cost", "1.5"},	   {"work_mem", "32MB"},
	{"temp_buffers", "64MB"},		   {NULL, NULL},
};

static const Setting replication_settings[] = {
	{"wal_sender_timeout", "5min"},
	{NULL, NULL},
};

static dlist_head open_connections = DLIST_STATIC_INIT(open_connections);

static void
ignore_notice(void *arg, const char *message)
{
}

static void
disconnect_at_exit(int code, Datum arg)
{
	while (!dlist_is_empty(&open_connections))
		repl_pg_disconnect(dlist_head_element(Connection, node, &open_connections));
}

static Connection *
register_connection(Endpoint *endpoint)
{
	static bool exit_is_hooked = false;
	Connection *connection = MemoryContextAllocZero(endpoint->context, sizeof(Connection));

	if (!exit_is_hooked)
		on_proc_exit(disconnect_at_exit, 0);
	exit_is_hooked = true;

	if (!AcquireExternalFD())
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_RESOURCES),
				errmsg("could not connect to server \"%s\"", endpoint->server),
				errdetail("This process has too many open files."),
				errhint("Raise max_files_per_process."));
	connection->endpoint = endpoint;
	dlist_push_head(&open_connections, &connection->node);
	return connection;
}

static long
milliseconds_until(TimestampTz deadline)
{
	return TimestampDifferenceMilliseconds(GetCurrentTimestamp(), deadline);
}

static Connection *
dial(Endpoint *endpoint, bool replication)
{
	Connection *connection = register_connection(endpoint);

	connection->is_replication = replication;
	connection->pg = repl_pg_endpoint_dial(endpoint, replication);
	connection->dialled = GetCurrentTimestamp();
	connection->login =
		PQstatus(connection->pg) == CONNECTION_BAD ? PGRES_POLLING_FAILED : PGRES_POLLING_WRITING;

	/* Only verbose messages tell the SQLSTATE of a refusal. */
	PQsetErrorVerbosity(connection->pg, PQERRORS_VERBOSE);
	PQsetNoticeProcessor(connection->pg, ignore_notice, NULL);
	return connection;
}

static void
require_version(const Endpoint *endpoint, PGconn *pg)
{
	if (PQserverVersion(pg) < OLDEST_VERSION)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("server \"%s\" is too old", endpoint->server),
				errhint("Upgrade it to PostgreSQL %d or later.", OLDEST_VERSION / 10000));
}

static int
declared_encoding(PGconn *pg)
{
	const char *name = PQparameterStatus(pg, "server_encoding");
	int encoding = name == NULL ? -1 : pg_char_to_encoding(name);

	return encoding < 0 || encoding == PG_SQL_ASCII ? GetDatabaseEncoding() : encoding;
}

static List *
add_setting(List *rows, const char *name, const char *value)
{
	return lappend(rows, psprintf("('%s', %s)", name, repl_pg_literal(value)));
}

static List *
add_settings(List *rows, const Setting *settings)
{
	for (const Setting *setting = settings; setting->name != NULL; setting++)
		rows = add_setting(rows, setting->name, setting->value);
	return rows;
}

/* Start-up options would save the round trip, but poolers drop them and PGTZ overrides them. */
static char *
settings_sql(const Connection *connection)
{
	List *rows = add_settings(add_settings(NIL, repl_pinned_settings), session_settings);

	rows = add_settings(rows, connection->endpoint->is_target ? target_settings : source_settings);
	rows = add_setting(rows, "logical_decoding_work_mem", psprintf("%d", repl_decoding_memory_kb));
	if (connection->is_replication)
		rows = add_settings(rows, replication_settings);
	return psprintf("SET statement_timeout = 0;"
					" SELECT pg_catalog.pg_backend_pid(), pg_catalog.set_config(name, value, false)"
					" FROM (VALUES %s) setting (name, value)"
					" WHERE pg_catalog.current_setting(name, true) IS NOT NULL",
					repl_text_join(rows, ", ", false));
}

static bool
is_logging_in(const Connection *connection)
{
	return connection->login != PGRES_POLLING_OK && connection->login != PGRES_POLLING_FAILED;
}

/* For a socket that is ready.  The last step sends the settings. */
static void
take_login_step(Connection *connection)
{
	PGconn *pg = connection->pg;

	connection->login = PQconnectPoll(pg);
	if (connection->login != PGRES_POLLING_OK)
		return;
	PQsetErrorVerbosity(pg, PQERRORS_DEFAULT);
	PQsetnonblocking(pg, true);
	if (!PQsendQuery(pg, settings_sql(connection)))
		connection->login = PGRES_POLLING_FAILED;
}

/* A server does not wait for ever for a login that we have neglected. */
static void
advance_spare(Connection *spare)
{
	struct pollfd socket = {.fd = PQsocket(spare->pg),
							.events = spare->login == PGRES_POLLING_READING ? POLLIN : POLLOUT};

	if (TimestampDifferenceExceeds(spare->dialled, GetCurrentTimestamp(), SPARE_LOGIN_MS))
		spare->login = PGRES_POLLING_FAILED;
	else if (poll(&socket, 1, 0) > 0)
		take_login_step(spare);
}

/* Returns whether any is still logging in. */
static bool
advance_spares(void)
{
	dlist_iter iter;
	bool any = false;

	dlist_foreach (iter, &open_connections)
	{
		Connection *connection = dlist_container(Connection, node, iter.cur);

		if (!connection->is_spare || !is_logging_in(connection))
			continue;
		advance_spare(connection);
		any |= is_logging_in(connection);
	}
	return any;
}

int
repl_pg_wait_socket(PGconn *pg, int events, long milliseconds)
{
	TimestampTz deadline = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), milliseconds);

	while (advance_spares() && milliseconds_until(deadline) > SPARE_POLL_MS)
	{
		int occurred = repl_source_wait_socket(PQsocket(pg), events, SPARE_POLL_MS);

		if (occurred != 0)
			return occurred;
	}
	return repl_source_wait_socket(PQsocket(pg), events, milliseconds_until(deadline));
}

void
repl_pg_dial_ahead(Endpoint *endpoint, bool replication)
{
	dial(endpoint, replication)->is_spare = true;
}

static Connection *
take_spare(const Endpoint *endpoint, bool replication)
{
	dlist_mutable_iter iter;

	advance_spares();
	dlist_foreach_modify (iter, &open_connections)
	{
		Connection *spare = dlist_container(Connection, node, iter.cur);

		if (!spare->is_spare || spare->endpoint != endpoint || spare->is_replication != replication)
			continue;
		spare->is_spare = false;
		if (spare->login != PGRES_POLLING_FAILED)
			return spare;
		repl_pg_disconnect(spare);
	}
	return NULL;
}

static void
log_in(Connection *connection)
{
	const Endpoint *endpoint = connection->endpoint;
	TimestampTz deadline = GetCurrentTimestamp() + endpoint->connect_timeout * USECS_PER_SEC;

	while (is_logging_in(connection))
	{
		int event =
			connection->login == PGRES_POLLING_READING ? WL_SOCKET_READABLE : WL_SOCKET_WRITEABLE;

		if (repl_pg_wait_socket(connection->pg, event, milliseconds_until(deadline)) == 0)
			repl_pg_fail_to_connect(endpoint, NULL);
		take_login_step(connection);
	}
	if (connection->login == PGRES_POLLING_FAILED)
		repl_pg_fail_to_connect(endpoint, connection->pg);
	repl_pg_endpoint_check_login(endpoint, connection->pg);
}

Connection *
repl_pg_connect(Endpoint *endpoint, bool replication)
{
	Connection *connection = take_spare(endpoint, replication);

	if (connection == NULL)
		connection = dial(endpoint, replication);
	log_in(connection);
	require_version(endpoint, connection->pg);
	if (endpoint->encoding < 0)
		endpoint->encoding = declared_encoding(connection->pg);
	connection->pid = (int) repl_pg_integer(repl_pg_finish(connection), 0, 0);
	return connection;
}

static bool
poll_until(PGconn *pg, bool reading, TimestampTz deadline)
{
	struct pollfd socket = {.fd = PQsocket(pg), .events = reading ? POLLIN : POLLOUT};
	long left;

	while (socket.fd >= 0 && (left = milliseconds_until(deadline)) > 0)
		if (poll(&socket, 1, (int) left) > 0)
			return true;
	return false;
}

/* PQcancel() blocks for as long as the peer stays silent, so we ask from a session instead. */
static void
cancel_statement(const Connection *connection)
{
	TimestampTz deadline = repl_time_after(CANCEL_TIMEOUT_MS);
	PGconn *pg = repl_pg_endpoint_dial(connection->endpoint, false);
	PostgresPollingStatusType status = PGRES_POLLING_WRITING;
	char sql[256];

	snprintf(sql, sizeof(sql),
			 "SET search_path = pg_catalog, pg_temp; SELECT pg_cancel_backend(pid)"
			 " FROM pg_stat_get_activity(%d)"
			 " WHERE application_name = current_setting('application_name')",
			 connection->pid);
	while (status != PGRES_POLLING_OK && status != PGRES_POLLING_FAILED &&
		   poll_until(pg, status == PGRES_POLLING_READING, deadline))
		status = PQconnectPoll(pg);
	if (status == PGRES_POLLING_OK && PQsendQuery(pg, sql))
		poll_until(pg, true, deadline);
	PQfinish(pg);
}

void
repl_pg_disconnect(Connection *connection)
{
	dlist_delete(&connection->node);
	if (connection->needs_cancel && connection->pid != 0)
		cancel_statement(connection);
	PQclear(connection->result);
	PQfreemem(connection->copy_data);
	PQfinish(connection->pg);
	ReleaseExternalFD();
	pfree(connection);
}

void
repl_pg_disconnect_all(const Endpoint *endpoint)
{
	dlist_mutable_iter iter;

	dlist_foreach_modify (iter, &open_connections)
	{
		Connection *connection = dlist_container(Connection, node, iter.cur);

		if (connection->endpoint == endpoint)
			repl_pg_disconnect(connection);
	}
}
