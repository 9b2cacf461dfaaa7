/*
 * connection.h
 *	  Talks to a PostgreSQL source or target through libpq, without ever blocking.
 *
 * A source sends its bytes unconverted.  SQL and answers are converted here; COPY data is not.
 * A target is spoken to in our encoding, and converts all by itself.
 * Whatever libpq allocates belongs to the connection, so an error leaks nothing.
 */
#ifndef REPL_PG_CONNECTION_H
#define REPL_PG_CONNECTION_H

#include "datatype/timestamp.h"
#include "foreign/foreign.h"
#include "lib/ilist.h"
#include "libpq-fe.h"

#include "source/common.h"

/* Where and as whom to connect. */
typedef struct Endpoint
{
	MemoryContext context; /* holds the endpoint and its connections */
	MemoryContextCallback on_delete;
	const char *server;
	List *keywords; /* libpq's, of char * */
	List *values;
	bool is_target;
	bool needs_password;
	int connect_timeout; /* seconds */
	int encoding;		 /* -1 until the first connection tells */
} Endpoint;

/* For messages. */
static inline const char *
repl_pg_side(const Endpoint *endpoint)
{
	return endpoint->is_target ? "target" : "source";
}

typedef struct Connection Connection;

/* Tells, by other means, a source that is silent because it works from one that is lost. */
typedef struct Watch
{
	bool (*is_working)(Connection *connection, void *arg);
	void *arg;
	int interval; /* milliseconds */
} Watch;

struct Connection
{
	Endpoint *endpoint;
	PGconn *pg;
	bool is_replication;
	bool is_spare; /* dialled ahead, and not yet asked for */
	PostgresPollingStatusType login;
	TimestampTz dialled;
	bool is_told;			 /* the results of repl_pg_tell() are still to come */
	int pid;				 /* of the source's process */
	bool needs_cancel;		 /* a statement may be running that would not notice our leaving */
	Watch watch;			 /* optional */
	int64 lone_descriptions; /* how often it was asked to describe a single table */
	PGresult *result;
	char *copy_data;
	dlist_node node;
};

/* A result set in local memory and encoding. */
typedef struct Answer
{
	int rows;
	int columns;
	char **values;
} Answer;

/* endpoint.c */

/* Its connections end when the current memory context does. */
extern Endpoint *repl_pg_endpoint(const SourceConfig *config, const ForeignServer *server);
extern Endpoint *repl_pg_target_endpoint(const ForeignServer *server, Oid user, const char *flow);
/* As for a foreign table, the user needs no USAGE on the server. */
extern Endpoint *repl_pg_shard_endpoint(const ForeignServer *server, Oid user, List *mapping);
/* Starts to connect; NULL if libpq is out of memory.  Never throws. */
extern PGconn *repl_pg_endpoint_dial(const Endpoint *endpoint, bool replication);
extern void repl_pg_endpoint_check_login(const Endpoint *endpoint, PGconn *pg);

/* connect.c */

extern Connection *repl_pg_connect(Endpoint *endpoint, bool replication);
/* Starts a connection for a later repl_pg_connect().  It opens while we wait on others. */
extern void repl_pg_dial_ahead(Endpoint *endpoint, bool replication);
/* As repl_source_wait_socket(), and meanwhile opens what was dialled ahead. */
extern int repl_pg_wait_socket(PGconn *pg, int events, long milliseconds);
/* These cancel what is running, and never throw. */
extern void repl_pg_disconnect(Connection *connection);
extern void repl_pg_disconnect_all(const Endpoint *endpoint);

/* connection.c */

/* For how many milliseconds the other side may leave us without a reply. */
extern int repl_pg_timeout(const Endpoint *endpoint);
/* For a Watch: is the connection's process busy with anything but us?  Asks on "observer". */
extern bool repl_pg_is_busy(const Connection *connection, Connection *observer);

/* Runs any number of statements, and returns the last result set. */
extern Answer *repl_pg_query(Connection *connection, const char *sql);
/* Runs a brief command without waiting for it.  If it fails, the next statement does. */
extern void repl_pg_tell(Connection *connection, const char *sql);

/* A query in steps.  A result lives until the next; NULL follows the last. */
extern void repl_pg_send(Connection *connection, const char *sql);
extern PGresult *repl_pg_next_result(Connection *connection);
extern PGresult *repl_pg_expect(Connection *connection, ExecStatusType status);
extern Answer *repl_pg_answer(Connection *connection, const PGresult *result);
extern Answer *repl_pg_finish(Connection *connection);

/*
 * Puts the next COPY message into connection->copy_data, and returns its length: -1 after the
 * last, and 0 if none has arrived.  The first looks only at what has been received already.
 */
extern int repl_pg_copy_buffered(Connection *connection);
extern int repl_pg_copy_await(Connection *connection);
extern void repl_pg_receive(Connection *connection);
/* Send a part of what a COPY reads, and its end.  Whether it was taken shows only after that. */
extern void repl_pg_copy_put(Connection *connection, const char *data, int length);
extern void repl_pg_copy_end(Connection *connection);

/* An answer of another shape than asked for raises an error; only the first allows a null. */
extern char *repl_pg_optional(const Answer *answer, int row, int column);
extern char *repl_pg_text(const Answer *answer, int row, int column);
extern int64 repl_pg_integer(const Answer *answer, int row, int column);
extern bool repl_pg_flag(const Answer *answer, int row, int column);

/* SQL for a string, for an array of "type" from a List of char *, and for an array of oids. */
extern char *repl_pg_literal(const char *text);
extern char *repl_pg_array(const List *texts, const char *type);
extern char *repl_pg_oid_array(const List *oids);

/* failure.c */

/* The SQLSTATE of a failure, or 0 for any other result. */
extern int repl_pg_error_code(const PGresult *result);
/* Each of these raises an error.  The first passes on the source's own. */
extern void repl_pg_fail(Connection *connection, const PGresult *result);
extern void repl_pg_fail_to_connect(const Endpoint *endpoint, PGconn *pg);
extern void repl_pg_fail_silent(const Endpoint *endpoint);
extern void repl_pg_fail_protocol(const Endpoint *endpoint, const char *what);

#endif /* REPL_PG_CONNECTION_H */
