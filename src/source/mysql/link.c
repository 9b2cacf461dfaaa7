/*
 * link.c
 *	  Drives libmariadb without ever blocking in it.
 *
 * The library runs each call on a stack of its own, and hands control back whenever it would wait.
 * No error may be raised on that stack.  A call that an error leaves unfinished is run to its end
 * when the link closes, against a socket that is shut down.
 */
#include "postgres.h"

#include <sys/socket.h>

#include "miscadmin.h"
#include "storage/latch.h"
#include "utils/wait_event.h"

#include "source/mysql/link.h"
#include "support/support.h"

/* The library's headers declare a list of their own. */
#define list_delete mariadb_list_delete
#define list_free mariadb_list_free
#define list_length mariadb_list_length
#include <mysql.h>
#undef list_delete
#undef list_free
#undef list_length

#define CONNECT_TIMEOUT_MS 10000
#define LIBRARY_STACK_BYTES (512 * 1024)
#define MOST_STEPS_TO_FAIL 64
#define END_OF_PACKETS 0xFE
#define LOST_CONNECTION 2013

/* The others read a terminal, or send the password in the clear. */
#define AUTH_PLUGINS "mysql_native_password,caching_sha2_password,sha256_password,client_ed25519"

#define SESSION_SETTINGS                                                                           \
	"SET character_set_results = binary, time_zone = '+00:00', autocommit = 1,"                    \
	" sql_mode = 'ALLOW_INVALID_DATES', sql_quote_show_create = 1, sql_big_selects = 1,"           \
	" sql_select_limit = 18446744073709551615, lock_wait_timeout = 5, wait_timeout = 2147483,"     \
	" net_write_timeout = 3600, "
#define MARIADB_SETTINGS SESSION_SETTINGS "max_statement_time = 0"
#define MYSQL_SETTINGS                                                                             \
	SESSION_SETTINGS "max_execution_time = 0, information_schema_stats_expiry = 0"

typedef enum Call
{
	CALL_CONNECT,
	CALL_QUERY,
	CALL_FETCH,
	CALL_RAW
} Call;

struct Link
{
	MYSQL mysql; /* first, so that the library's callbacks find the link */
	const MysqlEndpoint *endpoint;
	MemoryContext context;
	MemoryContextCallback on_delete;

	Call call;
	int awaited; /* MYSQL_WAIT_* while the call is unfinished, else 0 */
	int failed;	 /* its outcome */

	MYSQL_RES *result;
	MYSQL_ROW row;
	Cell *cells;
	int ncolumns;

	struct st_mariadb_methods raw_methods;
	int command;
	const StringInfoData *arguments; /* until they are sent */
	unsigned long packet_length;
};

static void
resume(Link *link, int ready)
{
	MYSQL *connected = NULL;
	my_bool failed = false;

	switch (link->call)
	{
		case CALL_CONNECT:
			link->awaited = mysql_real_connect_cont(&connected, &link->mysql, ready);
			link->failed = connected == NULL;
			break;
		case CALL_QUERY:
			link->awaited = mysql_real_query_cont(&link->failed, &link->mysql, ready);
			break;
		case CALL_FETCH:
			link->awaited = mysql_fetch_row_cont(&link->row, link->result, ready);
			break;
		case CALL_RAW:
			link->awaited = mysql_read_query_result_cont(&failed, &link->mysql, ready);
			link->failed = failed != 0;
			break;
	}
}

static int
awaited_events(const Link *link)
{
	return (link->awaited & MYSQL_WAIT_READ ? WL_SOCKET_READABLE : 0) |
		   (link->awaited & MYSQL_WAIT_WRITE ? WL_SOCKET_WRITEABLE : 0);
}

static int
connect_timeout(void)
{
	return Min(CONNECT_TIMEOUT_MS, repl_source_timeout);
}

/* Once connected, the library makes its socket block, and under TLS would then wait in it. */
static void
unblock(Link *link)
{
	if (!pg_set_noblock(mysql_get_socket(&link->mysql)))
		ereport(ERROR, errcode_for_socket_access(), errmsg("could not set up a socket: %m"));
}

static void
complete(Link *link, Call call, int awaited)
{
	int limit = call == CALL_CONNECT ? connect_timeout() : repl_source_timeout;

	link->call = call;
	link->awaited = awaited;
	while (link->awaited != 0)
	{
		if (call == CALL_CONNECT)
			unblock(link);
		if (!repl_source_wait_socket(mysql_get_socket(&link->mysql), awaited_events(link), limit))
			repl_mysql_fail_silent(link->endpoint);
		resume(link, link->awaited & ~MYSQL_WAIT_TIMEOUT);
	}
}

static void
close_link(void *arg)
{
	Link *link = arg;

	if (link->awaited != 0 || link->result != NULL || link->call == CALL_RAW)
		shutdown(mysql_get_socket(&link->mysql), SHUT_RDWR);
	for (int i = 0; link->awaited != 0 && i < MOST_STEPS_TO_FAIL; i++)
		resume(link, MYSQL_WAIT_TIMEOUT);
	if (link->result != NULL)
		mysql_free_result(link->result);
	mysql_close(&link->mysql);
}

void
repl_mysql_disconnect(Link *link)
{
	MemoryContextDelete(link->context);
}

void
repl_mysql_fail(Link *link)
{
	repl_mysql_raise(link->endpoint, (int) mysql_errno(&link->mysql), mysql_error(&link->mysql));
}

bool
repl_mysql_is_mariadb(Link *link)
{
	return mariadb_connection(&link->mysql);
}

int
repl_mysql_major(Link *link)
{
	return (int) (mysql_get_server_version(&link->mysql) / 10000);
}

static bool
wants_tls(const MysqlEndpoint *endpoint)
{
	return endpoint->ssl_key != NULL || endpoint->ssl_cert != NULL || endpoint->ssl_ca != NULL ||
		   endpoint->ssl_capath != NULL || endpoint->ssl_cipher != NULL;
}

static bool
set_options(MYSQL *mysql, const MysqlEndpoint *endpoint)
{
	/*
	 * The library does the TLS handshake without us, and there takes its connect timeout for
	 * milliseconds.  Wherever it takes it for seconds, it leaves the waiting to us.
	 */
	unsigned handshake_ms = connect_timeout();
	my_bool checks_host = (my_bool) (endpoint->ssl_ca != NULL || endpoint->ssl_capath != NULL);

	if (wants_tls(endpoint))
		mysql_ssl_set(mysql, endpoint->ssl_key, endpoint->ssl_cert, endpoint->ssl_ca,
					  endpoint->ssl_capath, endpoint->ssl_cipher);
	return mysql_options(mysql, MYSQL_OPT_NONBLOCK, &(size_t){LIBRARY_STACK_BYTES}) == 0 &&
		   mysql_options(mysql, MYSQL_OPT_CONNECT_TIMEOUT, &handshake_ms) == 0 &&
		   mysql_options(mysql, MYSQL_OPT_SSL_VERIFY_SERVER_CERT, &checks_host) == 0 &&
		   mysql_options(mysql, MYSQL_OPT_PROTOCOL, &(unsigned){MYSQL_PROTOCOL_TCP}) == 0 &&
		   mysql_options(mysql, MYSQL_OPT_LOCAL_INFILE, &(unsigned){0}) == 0 &&
		   mysql_options(mysql, MYSQL_OPT_MAX_ALLOWED_PACKET, &(size_t){MaxAllocSize}) == 0 &&
		   mysql_options(mysql, MYSQL_SET_CHARSET_NAME, "utf8mb4") == 0 &&
		   mysql_options(mysql, MARIADB_OPT_RESTRICTED_AUTH, AUTH_PLUGINS) == 0;
}

static void
log_in(Link *link)
{
	const MysqlEndpoint *endpoint = link->endpoint;
	MYSQL *connected = NULL;

	if (!set_options(&link->mysql, endpoint))
		repl_mysql_fail(link);

	int awaited = mysql_real_connect_start(&connected, &link->mysql, endpoint->host, endpoint->user,
										   endpoint->password, NULL, endpoint->port, NULL, 0);

	link->failed = connected == NULL;
	complete(link, CALL_CONNECT, awaited);
	if (link->failed)
		repl_mysql_fail(link);
	unblock(link);
	if (wants_tls(endpoint) && mysql_get_ssl_cipher(&link->mysql) == NULL)
		repl_mysql_raise(endpoint, MYSQL_TLS_FAILURE, "TLS is asked for, but is not offered");
	repl_mysql_run(link, repl_mysql_is_mariadb(link) ? MARIADB_SETTINGS : MYSQL_SETTINGS);
}

Link *
repl_mysql_connect(const MysqlEndpoint *endpoint, MemoryContext parent)
{
	MemoryContext context = AllocSetContextCreate(parent, "replication link", ALLOCSET_SMALL_SIZES);
	Link *link = MemoryContextAllocZero(context, sizeof(Link));

	if (mysql_init(&link->mysql) == NULL)
		ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"));
	link->endpoint = endpoint;
	link->context = context;
	link->on_delete = (MemoryContextCallback){.func = close_link, .arg = link};
	MemoryContextRegisterResetCallback(context, &link->on_delete);
	log_in(link);
	return link;
}

int
repl_mysql_send(Link *link, const char *sql, int ncolumns)
{
	CHECK_FOR_INTERRUPTS();
	complete(link, CALL_QUERY,
			 mysql_real_query_start(&link->failed, &link->mysql, sql, strlen(sql)));
	if (link->failed)
		return (int) Max(mysql_errno(&link->mysql), 1);

	int count = (int) mysql_field_count(&link->mysql);

	if (count > 0 && (link->result = mysql_use_result(&link->mysql)) == NULL)
		repl_mysql_fail(link);
	if (count < ncolumns)
		repl_mysql_fail_protocol(link->endpoint, "a result with too few columns");
	if (link->cells != NULL)
		pfree(link->cells);
	link->cells = MemoryContextAlloc(link->context, ncolumns * sizeof(Cell));
	link->ncolumns = ncolumns;
	return 0;
}

bool
repl_mysql_is_fetching(const Link *link)
{
	return link->result != NULL;
}

const Cell *
repl_mysql_fetch(Link *link)
{
	if (link->result == NULL)
		return NULL;
	complete(link, CALL_FETCH, mysql_fetch_row_start(&link->row, link->result));
	if (link->row == NULL)
	{
		if (mysql_errno(&link->mysql) != 0)
			repl_mysql_fail(link);
		mysql_free_result(link->result);
		link->result = NULL;
		return NULL;
	}

	const unsigned long *lengths = mysql_fetch_lengths(link->result);

	for (int i = 0; i < link->ncolumns; i++)
		link->cells[i] = link->row[i] == NULL ? (Cell){"", 0, CELL_NULL}
											  : (Cell){link->row[i], (int32) lengths[i], CELL_TEXT};
	return link->cells;
}

List *
repl_mysql_rows(Link *link)
{
	List *rows = NIL;
	const Cell *cells;

	while ((cells = repl_mysql_fetch(link)) != NULL)
	{
		char **row = palloc(link->ncolumns * sizeof(char *));

		CHECK_FOR_INTERRUPTS();
		for (int i = 0; i < link->ncolumns; i++)
			row[i] = pnstrdup(cells[i].data, cells[i].length);
		rows = lappend(rows, row);
	}
	return rows;
}

List *
repl_mysql_query(Link *link, const char *sql, int ncolumns)
{
	if (repl_mysql_send(link, sql, ncolumns) != 0)
		repl_mysql_fail(link);
	return repl_mysql_rows(link);
}

void
repl_mysql_run(Link *link, const char *sql)
{
	repl_mysql_query(link, sql, 0);
}

char **
repl_mysql_query_row(Link *link, const char *sql, int ncolumns)
{
	List *rows = repl_mysql_query(link, sql, ncolumns);

	if (rows == NIL)
		repl_mysql_fail_protocol(link->endpoint, "a result without a row");
	return linitial(rows);
}

/*
 * The library sends commands and reads bare packets only in calls that block.  They do not when
 * they run on its stack, so this takes the place of a method that it can call there.
 */
static int
exchange_raw(MYSQL *mysql)
{
	Link *link = (Link *) mysql;

	if (link->arguments != NULL)
		return mysql->methods->db_command(mysql, link->command, link->arguments->data,
										  link->arguments->len, true, NULL);
	link->packet_length = mysql_net_read_packet(mysql);
	return link->packet_length == packet_error;
}

static int
start_raw(Link *link)
{
	my_bool failed = false;
	int awaited = mysql_read_query_result_start(&failed, &link->mysql);

	link->failed = failed != 0;
	return awaited;
}

void
repl_mysql_command(Link *link, int command, const StringInfoData *arguments)
{
	link->raw_methods = *link->mysql.methods;
	link->raw_methods.db_read_query_result = exchange_raw;
	link->mysql.methods = &link->raw_methods;
	link->command = command;
	link->arguments = arguments;
	complete(link, CALL_RAW, start_raw(link));
	link->arguments = NULL;
	if (link->failed)
		repl_mysql_fail(link);
}

bool
repl_mysql_poll_packet(Link *link, Wire *packet)
{
	if (link->awaited != 0)
		resume(link, link->awaited & ~MYSQL_WAIT_TIMEOUT);
	else
		link->awaited = start_raw(link);
	if (link->awaited != 0)
		return false;
	if (link->failed)
		repl_mysql_fail(link);

	*packet = wire_open((const char *) link->mysql.net.read_pos, link->packet_length);
	if ((uint8) wire_char(packet) == END_OF_PACKETS)
		repl_mysql_raise(link->endpoint, LOST_CONNECTION, "the server has ended the stream");
	return true;
}

void
repl_mysql_await_packet(Link *link, long milliseconds)
{
	if (link->awaited != 0)
	{
		WaitLatchOrSocket(MyLatch,
						  awaited_events(link) | WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
						  mysql_get_socket(&link->mysql), Max(milliseconds, 0), PG_WAIT_EXTENSION);
		ResetLatch(MyLatch);
	}
	CHECK_FOR_INTERRUPTS();
}
