/*
 * pg_source.c
 *	  Puts a PostgreSQL source together from the shared methods and those of its capture.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "source/postgres/pg_source.h"
#include "support/support.h"

Connection *
repl_pg_control(PgSource *source)
{
	if (source->control == NULL)
		source->control = repl_pg_connect(source->endpoint, false);
	return source->control;
}

Connection *
repl_pg_take_control(PgSource *source)
{
	Connection *connection = repl_pg_control(source);

	source->control = NULL;
	return connection;
}

void
repl_pg_expect_connection(Source *source)
{
	repl_pg_dial_ahead(((PgSource *) source)->endpoint, false);
}

int
repl_pg_major(PgSource *source)
{
	return PQserverVersion(repl_pg_control(source)->pg) / 10000;
}

bool
repl_pg_is_working(Connection *connection, void *source)
{
	return repl_pg_is_busy(connection, repl_pg_control(source));
}

List *
repl_pg_add_object(List *objects, const char *kind, const char *name, const char *removal_sql)
{
	SourceObject *object = palloc(sizeof(SourceObject));

	*object = (SourceObject){kind, name, removal_sql};
	return lappend(objects, object);
}

void
repl_pg_fail_to_capture(const char *table, const char *problem, const char *remedy)
{
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("cannot capture source table %s: %s", table, problem), errhint("%s", remedy));
}

/* In a failover, the server's name may lead to the standby before that is promoted. */
static void
await_promotion(const Source *source)
{
	if (source->config.capture == CAPTURE_LOG || source->config.capture == CAPTURE_TRIGGER)
		ereport(ERROR, errcode(ERRCODE_CANNOT_CONNECT_NOW),
				errmsg("server \"%s\" is a standby", source->config.server),
				errhint("Promote it, or point the server at the primary."));
}

/* After a promotion the control file names the old timeline until the next checkpoint. */
static char *
identity(Source *source)
{
	Answer *answer = repl_pg_ask(
		(PgSource *) source,
		"SELECT format('system %s, database %s, timeline %s',"
		"   (pg_control_system()).system_identifier, oid,"
		"   CASE WHEN pg_is_in_recovery() THEN (pg_control_checkpoint()).timeline_id"
		"     ELSE ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int4 END),"
		"   pg_is_in_recovery()"
		" FROM pg_database WHERE datname = current_database()");

	if (repl_pg_flag(answer, 0, 1))
		await_promotion(source);
	return repl_pg_text(answer, 0, 0);
}

static bool
has_schema(Source *source, const char *schema)
{
	char *sql = psprintf("SELECT FROM pg_namespace WHERE nspname = %s", repl_pg_literal(schema));

	return repl_pg_ask((PgSource *) source, sql)->rows > 0;
}

/* A physical copy of this server has all its identifiers, but was started at another time. */
static bool
is_local_table(Source *source, SourceTable *table, Oid relation)
{
	if (repl_pg_facts(table)->id != relation)
		return false;

	char *sql = psprintf("SELECT FROM pg_database WHERE datname = current_database() AND oid = '%u'"
						 " AND pg_postmaster_start_time() = '%s'",
						 MyDatabaseId, timestamptz_to_str(PgStartTime));

	return repl_pg_ask((PgSource *) source, sql)->rows > 0;
}

static const CaptureMethods *
methods_of(Capture capture)
{
	if (capture == CAPTURE_TRIGGER)
		return &repl_pg_trigger_capture;
	return capture == CAPTURE_NONE ? &repl_pg_no_capture : &repl_pg_log_capture;
}

static void
adopt(PgSource *source, const CaptureMethods *capture)
{
	SourceMethods *methods = &source->methods;

	source->capture = capture;
	source->base.keeps_order = capture->keeps_order;
	methods->expect_stream = capture->expect_stream;
	methods->objects = capture->objects;
	methods->install = capture->install;
	methods->capture = capture->capture;
	methods->release = capture->release;
	methods->tend = capture->tend;
	methods->uninstall = capture->uninstall;
	methods->open_stream = capture->open_stream;
	methods->set_feeds = capture->set_feeds;
	methods->read = capture->read;
	methods->wait = capture->wait;
	methods->position = capture->position;
	methods->acknowledge = capture->acknowledge;
	methods->barrier = capture->barrier;
	methods->reached = capture->reached;
	methods->probe = capture->probe;
	methods->succeeds = capture->succeeds;
}

/* A table that no capture can follow is refused, rather than have all the others compared. */
static Capture
best_capture(Source *source, List *all)
{
	if (repl_pg_has_view(all))
		return CAPTURE_NONE;

	List *feeds = repl_pg_logged_feeds((PgSource *) source, all);

	if (feeds == NIL && all != NIL)
		return CAPTURE_NONE;
	if (!repl_pg_has_error(repl_pg_log_capture.check(source, feeds)))
		return CAPTURE_LOG;
	return repl_pg_has_error(repl_pg_trigger_capture.check(source, feeds)) ? CAPTURE_NONE
																		   : CAPTURE_TRIGGER;
}

static Capture
choose_capture(Source *source, List *feeds)
{
	PgSource *self = (PgSource *) source;

	if (source->config.capture == CAPTURE_AUTO)
	{
		source->config.capture = best_capture(source, feeds);
		self->fell_back = source->config.capture != CAPTURE_LOG;
	}
	adopt(self, methods_of(source->config.capture));
	return source->config.capture == CAPTURE_NONE ? CAPTURE_COMPARE : source->config.capture;
}

static void
close_source(Source *source)
{
	MemoryContextDelete(((PgSource *) source)->context);
}

static const SourceMethods shared_methods = {
	.close = close_source,
	.identity = identity,
	.choose_capture = choose_capture,
	.check = repl_pg_check,
	.browse = repl_pg_browse,
	.has_schema = has_schema,
	.is_local_table = is_local_table,
	.describe = repl_pg_describe,
	.survey = repl_pg_survey,
	.drift = repl_pg_drift,
	.expect_snapshot = repl_pg_expect_connection,
	.begin_snapshot = repl_pg_begin_snapshot,
	.join_snapshot = repl_pg_join_snapshot,
	.end_snapshot = repl_pg_end_snapshot,
	.contains = repl_pg_contains,
	.split = repl_pg_split,
	.begin_scan = repl_pg_begin_scan,
	.scan = repl_pg_scan,
	.begin_digest = repl_pg_begin_digest,
	.end_digest = repl_pg_end_digest,
	.find_writer = repl_pg_find_writer,
	.sequences = repl_pg_sequences,
	.rules = repl_pg_rules,
};

Source *
repl_pg_source_connect(const SourceConfig *config, const ForeignServer *server)
{
	PgSource *source = palloc0(sizeof(PgSource));

	source->context = CurrentMemoryContext;
	source->base.methods = &source->methods;
	source->base.config = *config;
	source->is_pristine = config->is_name_new;
	source->methods = shared_methods;
	adopt(source, methods_of(config->capture));

	source->endpoint = repl_pg_endpoint(config, server);
	repl_pg_control(source);
	source->base.encoding = source->endpoint->encoding;
	return &source->base;
}
