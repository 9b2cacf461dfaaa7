/*
 * mysql_source.c
 *	  The module's entry, and the methods that are too short for a file.
 */
#include "postgres.h"

#include "fmgr.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"

#include "source/mysql/mysql_source.h"
#include "support/support.h"

PG_MODULE_MAGIC;

Link *
repl_mysql_control(MysqlSource *source)
{
	if (source->control == NULL)
		source->control = repl_mysql_connect(&source->endpoint, source->context);
	return source->control;
}

char *
repl_mysql_quote(const char *name)
{
	return repl_text_quote(name, '`');
}

char *
repl_mysql_quote_table(TableName name)
{
	return psprintf("%s.%s", repl_mysql_quote(name.schema), repl_mysql_quote(name.name));
}

char *
repl_mysql_literal(const char *text)
{
	char *hex = palloc0(2 * strlen(text) + 1);

	hex_encode(text, strlen(text), hex);
	return psprintf("_utf8mb4 x'%s'", hex);
}

char *
repl_mysql_from_local(const char *text)
{
	return pstrdup(pg_server_to_any(text, (int) strlen(text), PG_UTF8));
}

char *
repl_mysql_to_local(const char *text)
{
	return pstrdup(pg_any_to_server(text, (int) strlen(text), PG_UTF8));
}

TableName
repl_mysql_name_from_local(TableName name)
{
	return (TableName){repl_mysql_from_local(name.schema), repl_mysql_from_local(name.name)};
}

char *
repl_mysql_label_of(TableName name)
{
	return quote_qualified_identifier(repl_mysql_to_local(name.schema),
									  repl_mysql_to_local(name.name));
}

static void
close_source(Source *source)
{
	MemoryContextDelete(((MysqlSource *) source)->context);
}

/* A restore keeps this, but not the binary log's files, which each stream checks. */
static char *
identity(Source *source)
{
	MysqlSource *self = (MysqlSource *) source;
	const char *sql = self->is_mariadb ? "SELECT CONCAT('MariaDB server ', @@server_id)"
									   : "SELECT CONCAT('MySQL server ', @@server_uuid)";

	return repl_mysql_to_local(*repl_mysql_query_row(repl_mysql_control(self), sql, 1));
}

static Capture
choose_capture(Source *source, List *feeds)
{
	if (source->config.capture == CAPTURE_AUTO)
	{
		MysqlSource *self = (MysqlSource *) source;

		self->fell_back = repl_mysql_check_log(self) != NIL;
		source->config.capture = self->fell_back ? CAPTURE_NONE : CAPTURE_LOG;
	}
	return source->config.capture == CAPTURE_NONE ? CAPTURE_COMPARE : source->config.capture;
}

static List *
no_objects(Source *source, List *feeds)
{
	return NIL;
}

static void
leave_tables_alone(Source *source, List *feeds)
{
}

static void
uninstall(Source *source)
{
}

/* The source purges its log by age, whoever still needs it. */
static void
acknowledge(Source *source, const char *position)
{
}

static bool
reached(Source *source, const char *position, const char *mark)
{
	return repl_mysql_parse_mark(position) >= repl_mysql_parse_mark(mark);
}

static const SourceMethods methods = {
	.close = close_source,
	.identity = identity,
	.choose_capture = choose_capture,
	.check = repl_mysql_check,
	.browse = repl_mysql_browse,
	.has_schema = repl_mysql_has_schema,
	.describe = repl_mysql_describe,
	.survey = repl_mysql_survey,
	.drift = repl_mysql_drift,
	.objects = no_objects,
	.install = repl_mysql_install,
	.capture = leave_tables_alone,
	.release = leave_tables_alone,
	.uninstall = uninstall,
	.begin_snapshot = repl_mysql_begin_snapshot,
	.begin_own_snapshot = repl_mysql_begin_own_snapshot,
	.end_snapshot = repl_mysql_end_snapshot,
	.contains = repl_mysql_contains,
	.split = repl_mysql_split,
	.begin_scan = repl_mysql_begin_scan,
	.scan = repl_mysql_scan,
	.open_stream = repl_mysql_open_stream,
	.set_feeds = repl_mysql_set_feeds,
	.read = repl_mysql_read,
	.wait = repl_mysql_wait,
	.position = repl_mysql_position,
	.acknowledge = acknowledge,
	.barrier = repl_mysql_barrier,
	.reached = reached,
	.probe = repl_mysql_probe,
	.take_stale = repl_mysql_take_stale,
};

Source *
repl_mysql_source_connect(const SourceConfig *config, const ForeignServer *server)
{
	if (config->encoding >= 0 && config->encoding != PG_UTF8)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("source_encoding must be UTF8 for server \"%s\"", config->server),
				errhint("Leave it out, unless single-byte columns there really hold UTF-8."));

	MysqlSource *source = palloc0(sizeof(MysqlSource));

	source->context = CurrentMemoryContext;
	source->base = (Source){&methods, *config, .encoding = PG_UTF8, .keeps_order = true,
							.ids_are_names = true};
	source->endpoint = repl_mysql_endpoint(config, server);

	Link *control = repl_mysql_control(source);

	source->is_mariadb = repl_mysql_is_mariadb(control);
	source->folds_names =
		**repl_mysql_query_row(control, "SELECT @@lower_case_table_names", 1) != '0';
	return &source->base;
}
