/*
 * snapshot.c
 *	  Takes snapshots, and finds where in the binary log they lie.
 *
 * MariaDB tells us.  Elsewhere we lock the snapshot's tables against writers while we take it and
 * look at the log: every transaction that wrote to them is then both logged and visible, or
 * neither.  Tables of an engine without snapshots stay locked until they have been read.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "source/mysql/mysql_source.h"
#include "support/support.h"

#define SYNTAX_ERROR 1064
#define FIRST_LOCK_PAUSE_MS 500
#define LONGEST_LOCK_PAUSE_MS 8000
#define VISIBILITY_PAUSE_MS 5

Coordinate
repl_mysql_coordinate(const MysqlSource *source, const char *file, uint64 offset)
{
	const char *dot = strrchr(file, '.');
	uint64 number = dot == NULL ? 0 : strtou64(dot + 1, NULL, 10);

	if (number == 0 || number >> (64 - OFFSET_BITS) != 0 || offset >> OFFSET_BITS != 0)
		repl_mysql_fail_protocol(&source->endpoint, "a place in the binary log that we cannot use");
	return number << OFFSET_BITS | offset;
}

char *
repl_mysql_mark(Coordinate coordinate)
{
	return psprintf(STORED_VERSION "%u/" UINT64_FORMAT, coordinate_file(coordinate),
					coordinate_offset(coordinate));
}

Coordinate
repl_mysql_parse_mark(const char *stored)
{
	char *cursor;
	uint64 file = strtou64(repl_source_stored_body(stored), &cursor, 10);

	repl_source_stored_require(*cursor == '/', stored);
	return file << OFFSET_BITS | strtou64(cursor + 1, NULL, 10);
}

/* MySQL 8.2 has renamed the statement. */
LogEnd
repl_mysql_log_end(MysqlSource *source)
{
	Link *control = repl_mysql_control(source);
	int ncolumns = source->is_mariadb ? 4 : 5;
	int error = source->is_mariadb ? SYNTAX_ERROR
								   : repl_mysql_send(control, "SHOW BINARY LOG STATUS", ncolumns);

	if (error == SYNTAX_ERROR)
		error = repl_mysql_send(control, "SHOW MASTER STATUS", ncolumns);
	if (error != 0)
		repl_mysql_fail(control);

	List *rows = repl_mysql_rows(control);

	if (rows == NIL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("server \"%s\" has no binary log", source->endpoint.server),
				errhint("Start it with log-bin, binlog-format=ROW and a server-id."));

	char **row = linitial(rows);

	return (LogEnd){repl_mysql_coordinate(source, row[0], strtou64(row[1], NULL, 10)), row[0],
					row[2], row[3], source->is_mariadb ? NULL : row[4]};
}

bool
repl_mysql_contains(Source *source, const char *visibility, uint64 transaction)
{
	return transaction <= repl_mysql_parse_mark(visibility);
}

static void
leave_transaction(MysqlSource *source)
{
	if (source->reader != NULL && repl_mysql_is_fetching(source->reader))
	{
		repl_mysql_disconnect(source->reader);
		source->reader = NULL;
	}
	else if (source->in_snapshot)
		repl_mysql_run(source->reader, "ROLLBACK");
	source->in_snapshot = false;
}

void
repl_mysql_end_snapshot(Source *source)
{
	MysqlSource *self = (MysqlSource *) source;

	leave_transaction(self);
	if (self->keeper != NULL)
		repl_mysql_disconnect(self->keeper);
	self->keeper = NULL;
}

static void
connect_reader(MysqlSource *source)
{
	if (source->reader != NULL)
		return;
	source->reader = repl_mysql_connect(&source->endpoint, source->context);
	repl_mysql_run(source->reader, "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ");
}

/* Scans roll back to the savepoint, which gives up their locks. */
static void
enter_transaction(MysqlSource *source)
{
	leave_transaction(source);
	connect_reader(source);
	repl_mysql_run(source->reader, "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY");
	source->in_snapshot = true;
	repl_mysql_run(source->reader, "SAVEPOINT scan");
}

SourceSnapshot
repl_mysql_begin_snapshot(Source *source)
{
	repl_mysql_end_snapshot(source);
	enter_transaction((MysqlSource *) source);
	return (SourceSnapshot){0};
}

static bool
try_locking(Link *link, List *tables, const char *mode)
{
	char *list = repl_text_join(tables, psprintf(" %s, ", mode), false);
	int error = repl_mysql_send(link, psprintf("LOCK TABLES %s %s", list, mode), 0);

	if (error != 0 && error != MYSQL_LOCK_TIMEOUT && error != MYSQL_DEADLOCK)
		repl_mysql_fail(link);
	if (error != 0)
		repl_mysql_run(link, "ROLLBACK");
	return error == 0;
}

static void
report_wait(const MysqlSource *source, const char *blocker)
{
	if (source->base.config.on_wait != NULL)
		source->base.config.on_wait(blocker);
}

/*
 * Outside autocommit the lock also waits for prepared transactions.  New writers may overtake a
 * read lock for ever, but not a write lock, which with "may_insist" is tried in turn.
 */
static void
lock_tables(MysqlSource *source, Link *link, List *tables, bool may_insist)
{
	repl_mysql_run(link, "SET autocommit = 0, lock_wait_timeout = 1, innodb_lock_wait_timeout = 1");
	for (long pause = FIRST_LOCK_PAUSE_MS;
		 !try_locking(link, tables, "READ") && !(may_insist && try_locking(link, tables, "WRITE"));
		 pause = Min(2 * pause, LONGEST_LOCK_PAUSE_MS))
	{
		report_wait(source,
					psprintf("open transactions on %s%s", repl_mysql_to_local(linitial(tables)),
							 list_length(tables) > 1 ? " or other tables" : ""));
		repl_source_sleep(pause);
	}
	report_wait(source, NULL);
}

static Coordinate
snapshot_under_locks(MysqlSource *source, List *tables)
{
	Link *control = repl_mysql_control(source);

	leave_transaction(source);
	connect_reader(source);
	if (tables != NIL)
		lock_tables(source, control, tables, true);
	enter_transaction(source);

	Coordinate coordinate = repl_mysql_log_end(source).coordinate;

	repl_mysql_run(control, "UNLOCK TABLES");
	repl_mysql_run(control, "SET autocommit = 1, lock_wait_timeout = 5");
	return coordinate;
}

static char *
status_of(Link *link, const char *scope, const char *name)
{
	return repl_mysql_query_row(link, psprintf("SHOW %s STATUS LIKE '%s'", scope, name), 2)[1];
}

/* A transaction is logged, and may be streamed, before it is visible. */
static Coordinate
snapshot_by_mariadb(MysqlSource *source)
{
	Coordinate logged = repl_mysql_log_end(source).coordinate;
	TimestampTz began = GetCurrentTimestamp();

	while (!repl_time_has_passed(began, repl_source_timeout))
	{
		enter_transaction(source);

		char *offset = status_of(source->reader, "SESSION", "Binlog_snapshot_position");
		Coordinate visible = repl_mysql_coordinate(
			source, status_of(source->reader, "SESSION", "Binlog_snapshot_file"),
			strtou64(offset, NULL, 10));

		if (visible >= logged)
			return visible;
		repl_source_sleep(VISIBILITY_PAUSE_MS);
	}
	repl_mysql_fail_silent(&source->endpoint);
}

/*
 * MariaDB's word does not hold for XA transactions, which it logs and commits in separate steps.
 * One that is prepared already may also lie before the stream's start.  Returns 0 if any is about.
 */
static Coordinate
snapshot_without_locks(MysqlSource *source)
{
	Link *control = repl_mysql_control(source);
	char *prepares = status_of(control, "GLOBAL", "Com_xa_prepare");

	if (repl_mysql_query(control, "XA RECOVER", 0) != NIL)
		return 0;

	Coordinate coordinate = snapshot_by_mariadb(source);

	return strcmp(prepares, status_of(control, "GLOBAL", "Com_xa_prepare")) == 0 ? coordinate : 0;
}

char *
repl_mysql_begin_own_snapshot(Source *source, List *tables)
{
	MysqlSource *self = (MysqlSource *) source;
	List *versioned = NIL;
	List *unversioned = NIL;

	repl_mysql_end_snapshot(source);
	foreach_item (TableName, name, tables)
	{
		MysqlTable *table = repl_mysql_read_table(self, repl_mysql_name_from_local(*name), NULL);

		if (table != NULL && repl_mysql_has_snapshots(table))
			versioned = lappend(versioned, repl_mysql_quote_table(table->name));
		else if (table != NULL)
			unversioned = lappend(unversioned, repl_mysql_quote_table(table->name));
	}
	if (unversioned != NIL)
	{
		self->keeper = repl_mysql_connect(&self->endpoint, self->context);
		lock_tables(self, self->keeper, unversioned, false);
	}

	Coordinate coordinate = self->is_mariadb ? snapshot_without_locks(self) : 0;

	return repl_mysql_mark(coordinate != 0 ? coordinate : snapshot_under_locks(self, versioned));
}
