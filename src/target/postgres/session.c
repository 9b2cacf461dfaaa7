/*
 * session.c
 *	  The sink's connections, and the transaction on the main one.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "utils/builtins.h"

#include "target/postgres/remote.h"
#include "target/table/ddl/ddl.h"

#define WATCHES_PER_TIMEOUT 4

/* Services that have no superuser allow the setting in ways of their own, so we just try. */
static const char replica_role_sql[] = "DO 'BEGIN SET session_replication_role = replica;"
									   " EXCEPTION WHEN insufficient_privilege THEN NULL; END'";

typedef struct Statement
{
	PgSink *sink;
	const char *sql;
} Statement;

Connection *
repl_remote_side(PgSink *sink)
{
	if (sink->side == NULL)
		sink->side = repl_pg_connect(sink->endpoint, false);
	return sink->side;
}

static bool
is_working(Connection *connection, void *sink)
{
	return repl_pg_is_busy(connection, repl_remote_side(sink));
}

static Connection *
connect_watched(PgSink *sink)
{
	Connection *connection = repl_pg_connect(sink->endpoint, false);

	connection->watch = (Watch){is_working, sink, repl_target_timeout / WATCHES_PER_TIMEOUT};
	return connection;
}

Connection *
repl_remote_reader(PgSink *sink)
{
	if (sink->reader == NULL)
		sink->reader = connect_watched(sink);
	return sink->reader;
}

Connection *
repl_remote_main(PgSink *sink)
{
	if (sink->main != NULL)
		return sink->main;
	sink->main = connect_watched(sink);

	Answer *answer = repl_pg_query(
		sink->main, psprintf("%s; %s; SET plan_cache_mode = force_generic_plan;"
							 " SELECT current_setting('session_replication_role') = 'replica',"
							 " current_setting('server_encoding')",
							 replica_role_sql, repl_remote_inspection_sql()));

	sink->is_replica = repl_pg_flag(answer, 0, 0);
	sink->converts = pg_char_to_encoding(repl_pg_text(answer, 0, 1)) != GetDatabaseEncoding();
	sink->same_major = PQserverVersion(sink->main->pg) / 10000 == PG_MAJORVERSION_NUM;
	return sink->main;
}

void
repl_remote_defer(PgSink *sink, const char *sql)
{
	appendStringInfo(&sink->deferred, "%s; ", sql);
}

void
repl_remote_send(PgSink *sink, const char *sql)
{
	Connection *connection = repl_remote_main(sink);

	appendStringInfoString(&sink->deferred, sql);
	repl_pg_send(connection, sink->deferred.data);
	resetStringInfo(&sink->deferred);
}

Answer *
repl_remote_query(PgSink *sink, const char *sql)
{
	repl_remote_send(sink, sql);
	return repl_pg_finish(sink->main);
}

/* A constraint that waited for the commit could not be traced to its row. */
void
repl_remote_begin(PgSink *sink)
{
	if (!sink->in_transaction)
		repl_remote_defer(sink, "BEGIN; SET CONSTRAINTS ALL IMMEDIATE");
	sink->in_transaction = true;
}

void
repl_remote_commit(PgSink *sink)
{
	if (sink->in_transaction)
		repl_remote_query(sink, "COMMIT");
	sink->in_transaction = false;
}

void
repl_remote_savepoint(PgSink *sink)
{
	repl_remote_defer(sink, "SAVEPOINT attempt");
}

ErrorData *
repl_remote_attempt(PgSink *sink, void (*work)(void *arg), void *arg)
{
	ErrorData *error = repl_attempt(work, arg);

	if (error != NULL && error->sqlerrcode == ERRCODE_INTERNAL_ERROR)
		ReThrowError(error);
	if (error != NULL)
	{
		while (repl_pg_next_result(sink->main) != NULL)
			continue;
		repl_remote_defer(sink, "ROLLBACK TO attempt");
	}
	repl_remote_defer(sink, "RELEASE attempt");
	return error;
}

static void
run_on_main(void *arg)
{
	const Statement *statement = arg;

	repl_remote_query(statement->sink, statement->sql);
}

static void
run_on_side(void *arg)
{
	const Statement *statement = arg;

	repl_pg_query(repl_remote_side(statement->sink), statement->sql);
}

ErrorData *
repl_remote_try(PgSink *sink, const char *sql)
{
	repl_remote_savepoint(sink);
	return repl_remote_attempt(sink, run_on_main, &(Statement){sink, sql});
}

void
repl_remote_run(PgSink *sink, const char *sql, const char *remedy)
{
	repl_ddl_advise(run_on_main, &(Statement){sink, sql}, 0, remedy);
}

void
repl_remote_run_aside(PgSink *sink, const char *sql, const char *remedy)
{
	repl_ddl_advise(run_on_side, &(Statement){sink, sql}, 0, remedy);
}

char *
repl_remote_quote(const char *name)
{
	const char *quoted = repl_ddl_quote(name);

	return quoted[0] == '"' ? pstrdup(quoted) : psprintf("\"%s\"", quoted);
}

char *
repl_remote_quote_all(const List *names)
{
	List *quoted = NIL;

	foreach_item (char, name, names)
		quoted = lappend(quoted, repl_remote_quote(name));
	return repl_text_join(quoted, ", ", false);
}

char *
repl_remote_label(const PgSink *sink, const SinkTable *table)
{
	return psprintf("table %s on server \"%s\"",
					quote_qualified_identifier(table->schema, table->name), sink->endpoint->server);
}
