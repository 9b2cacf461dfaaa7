/*
 * link.h
 *	  A connection to MySQL or MariaDB, on which every wait can be interrupted and has a limit.
 *
 * Statements and results are in UTF-8, but for a table's values, which come as they are stored.
 */
#ifndef REPL_MYSQL_LINK_H
#define REPL_MYSQL_LINK_H

#include "foreign/foreign.h"

#include "source/common.h"
#include "source/wire.h"

typedef struct MysqlEndpoint
{
	const char *server; /* the foreign server's name */
	const char *host;
	int port;
	const char *user;
	const char *password;
	const char *ssl_key;
	const char *ssl_cert;
	const char *ssl_ca;
	const char *ssl_capath;
	const char *ssl_cipher;
} MysqlEndpoint;

typedef struct Link Link;

/* The server's error numbers that callers expect. */
#define MYSQL_DATABASE_DENIED 1044
#define MYSQL_NO_DATABASE 1049
#define MYSQL_TABLE_DENIED 1142
#define MYSQL_NO_TABLE 1146
#define MYSQL_LOCK_TIMEOUT 1205
#define MYSQL_DEADLOCK 1213
#define MYSQL_TLS_FAILURE 2026

/* endpoint.c */

extern MysqlEndpoint repl_mysql_endpoint(const SourceConfig *config, const ForeignServer *server);
/* Raises the error that the server or the library has reported. */
extern _Noreturn void repl_mysql_raise(const MysqlEndpoint *endpoint, int number,
									   const char *message);
extern _Noreturn void repl_mysql_fail_silent(const MysqlEndpoint *endpoint);
/* "what" is what the server has sent. */
extern _Noreturn void repl_mysql_fail_protocol(const MysqlEndpoint *endpoint, const char *what);

/* link.c */

/* Lives in a child of "parent", and closes with it. */
extern Link *repl_mysql_connect(const MysqlEndpoint *endpoint, MemoryContext parent);
extern void repl_mysql_disconnect(Link *link);
extern bool repl_mysql_is_mariadb(Link *link);
extern int repl_mysql_major(Link *link);
/* Raises the latest error. */
extern _Noreturn void repl_mysql_fail(Link *link);

/* Returns 0 or the error's number.  The result, if any, must have at least "ncolumns". */
extern int repl_mysql_send(Link *link, const char *sql, int ncolumns);
/* The result's next row, of terminated CELL_TEXT and CELL_NULL; NULL after the last. */
extern const Cell *repl_mysql_fetch(Link *link);
extern bool repl_mysql_is_fetching(const Link *link);
/* The rest of the result, as a List of char **, with "" for nulls. */
extern List *repl_mysql_rows(Link *link);

/* These three raise any error. */
extern void repl_mysql_run(Link *link, const char *sql);
extern List *repl_mysql_query(Link *link, const char *sql, int ncolumns);
extern char **repl_mysql_query_row(Link *link, const char *sql, int ncolumns);

/* Sends a command of the protocol, after which the link is good only for what follows here. */
extern void repl_mysql_command(Link *link, int command, const StringInfoData *arguments);
/* Never waits.  The packet lives until the next call. */
extern bool repl_mysql_poll_packet(Link *link, Wire *packet);
/* Returns when a packet may have come, when our latch is set, or on timeout. */
extern void repl_mysql_await_packet(Link *link, long milliseconds);

#endif /* REPL_MYSQL_LINK_H */
