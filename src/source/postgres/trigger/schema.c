/*
 * schema.c
 *	  Defines the flow's schema on the source, and notices if anybody else has changed it.
 *
 * The logs have no index, since the application would pay for it.  Each begins with an entry of no
 * transaction, whose absence shows that the log was emptied by hand.  The table "state" says which
 * log is written and how far the logs were purged, and holds a seal over the catalog's rows.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "source/postgres/trigger/trigger.h"
#include "support/support.h"

typedef struct TriggerFunction
{
	const char *name;
	const char *render;			 /* SQL for the bytes of a row, with %s for the row */
	const char *const *settings; /* that those depend on; our own sessions have the right values */
	const char *filenode;		 /* SQL, like the next */
	const char *columns;
} TriggerFunction;

/* A cast to text could be one that the table's owner has defined. */
#define TEXT_SQL "pg_catalog.cstring_send(pg_catalog.record_out(%s))"

/* The writer's snapshot may be older than a drop, which only the privilege function then sees. */
static const char columns_sql[] =
	"ARRAY(SELECT CASE WHEN attisdropped OR xmax <> '0'\n"
	"      AND has_column_privilege(attrelid, attnum, 'SELECT') IS NULL THEN -attnum ELSE attnum END\n"
	"      FROM pg_catalog.pg_attribute WHERE attrelid = (SELECT TG_RELID) AND attnum > 0)";

static const char *const binary_settings[] = {"client_encoding", NULL};
static const char *const text_settings[] = {"client_encoding",
											"search_path",
											"TimeZone",
											"DateStyle",
											"IntervalStyle",
											"extra_float_digits",
											"bytea_output",
											"lc_monetary",
											"quote_all_identifiers",
											NULL};

static const TriggerFunction functions[IMAGE_FORMS] = {
	[IMAGE_BINARY] = {"log_binary", "pg_catalog.record_send(%s)", binary_settings, "0", "NULL"},
	[IMAGE_TEXT] = {"log_text", TEXT_SQL, text_settings, "0", "NULL"},
	[IMAGE_TRACED] = {"log_traced", TEXT_SQL, text_settings,
					  "pg_catalog.pg_relation_filenode(TG_RELID)", columns_sql},
};

const char *
repl_trigger_schema(const PgSource *source)
{
	return quote_identifier(source->base.config.capture_name);
}

char *
repl_trigger_log(const PgSource *source, int log)
{
	return psprintf("%s.log_%d", repl_trigger_schema(source), log);
}

char *
repl_trigger_function(const PgSource *source, ImageForm form)
{
	return psprintf("%s.%s()", repl_trigger_schema(source), functions[form].name);
}

char *
repl_trigger_function_ids_sql(const PgSource *source)
{
	List *ids = NIL;

	for (ImageForm form = 0; form < IMAGE_FORMS; form++)
		ids = lappend(ids, psprintf("(SELECT oid FROM pg_proc"
									" WHERE proname = '%s' AND pronargs = 0 AND pronamespace = %s)",
									functions[form].name, repl_trigger_own_schema_sql(source)));
	return psprintf("ARRAY[%s]", repl_text_join(ids, ", ", false));
}

/*
 * Without search_path, which costs time to set, every name must be qualified.  Rendering fails for
 * a new column whose type has no binary form, and for a huge row; the write must succeed all the
 * same.  That subtransaction writes nothing, so it takes no transaction id.
 */
static char *
function_body(const PgSource *source, ImageForm form, int log)
{
	return psprintf("\nDECLARE\n"
					"  images pg_catalog.bytea;\n"
					"BEGIN\n"
					"  BEGIN\n"
					"    images := pg_catalog.byteacat(coalesce(%s, ''), coalesce(%s, ''));\n"
					"  EXCEPTION WHEN OTHERS THEN\n"
					"  END;\n"
					"  INSERT INTO %s VALUES (pg_catalog.pg_current_xact_id(),\n"
					"    pg_catalog.pg_current_wal_insert_lsn(), pg_catalog.clock_timestamp(),\n"
					"    TG_RELID, %s, TG_OP, %s, images);\n"
					"  RETURN NULL;\n"
					"END\n",
					psprintf(functions[form].render, "OLD"),
					psprintf(functions[form].render, "NEW"), repl_trigger_log(source, log),
					functions[form].filenode, functions[form].columns);
}

static char *
function_sql(const PgSource *source, ImageForm form, int log)
{
	List *clauses = NIL;

	for (const char *const *setting = functions[form].settings; *setting != NULL; setting++)
		clauses = lappend(clauses, psprintf("SET %s FROM CURRENT", *setting));
	return psprintf("CREATE OR REPLACE FUNCTION %s RETURNS trigger LANGUAGE plpgsql"
					" SECURITY DEFINER %s AS %s",
					repl_trigger_function(source, form), repl_text_join(clauses, " ", false),
					repl_pg_literal(function_body(source, form, log)));
}

/* Leaves out what vacuuming and our own truncation change. */
static char *
seal_sql(const PgSource *source)
{
	List *tables = list_make1(psprintf("%s.entries", repl_trigger_schema(source)));
	List *routines = NIL;

	for (ImageForm form = 0; form < IMAGE_FORMS; form++)
		routines = lappend(routines, repl_trigger_function(source, form));
	for (int log = 0; log < LOG_COUNT; log++)
		tables = lappend(tables, repl_trigger_log(source, log));
	return psprintf(
		"hashtextextended(concat("
		" ARRAY(SELECT (oid, xmin)::text FROM pg_proc WHERE oid = ANY (%s::oid[]) ORDER BY oid),"
		" ARRAY(SELECT (c.oid, relpersistence, relhastriggers, relrowsecurity,"
		"     ARRAY(SELECT xmin FROM pg_rewrite WHERE ev_class = c.oid ORDER BY rulename),"
		"     ARRAY(SELECT xmin FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0"
		"       ORDER BY attnum))::text"
		"   FROM pg_class c WHERE c.oid = ANY (%s::oid[]) ORDER BY c.oid)), 0)",
		repl_pg_array(routines, "regprocedure"), repl_pg_array(tables, "regclass"));
}

static char *
functions_sql(const PgSource *source, int log)
{
	List *statements = NIL;

	for (ImageForm form = 0; form < IMAGE_FORMS; form++)
		statements = lappend(statements, function_sql(source, form, log));
	return repl_text_join(statements, "; ", false);
}

static char *
sealing_sql(const PgSource *source, int log)
{
	return psprintf("UPDATE %s.state SET log = %d, since = now(), seal = %s",
					repl_trigger_schema(source), log, seal_sql(source));
}

char *
repl_trigger_switch_sql(const PgSource *source, int log)
{
	return psprintf("%s; %s", functions_sql(source, log), sealing_sql(source, log));
}

char *
repl_trigger_first_entry_sql(const PgSource *source, int log)
{
	return psprintf("INSERT INTO %s (xid) VALUES ('0')", repl_trigger_log(source, log));
}

/* Nothing is ever deleted from a log, and a vacuum would only keep us from truncating it. */
static char *
create_log_sql(const PgSource *source, int log)
{
	const char *name = repl_trigger_log(source, log);

	return psprintf("CREATE TABLE %s (xid xid8, lsn pg_lsn, time timestamptz, leaf oid,"
					"   filenode oid, kind \"char\", columns int2[], images bytea)"
					" WITH (autovacuum_enabled = off, toast_tuple_target = 8160);"
					" ALTER TABLE %s ALTER images SET STORAGE EXTERNAL; %s",
					name, name, repl_trigger_first_entry_sql(source, log));
}

/* Default privileges may have granted anything to anybody. */
static char *
revoke_sql(const PgSource *source)
{
	const char *schema = repl_trigger_schema(source);
	char *body = psprintf(
		"DECLARE roles text := concat_ws(', ', 'PUBLIC', (SELECT string_agg(r.oid::regrole::text, ', ')"
		"   FROM pg_roles r WHERE r.rolname <> current_user"
		"     AND r.oid IN (SELECT (aclexplode(defaclacl)).grantee FROM pg_default_acl)));"
		" BEGIN EXECUTE format('REVOKE ALL ON SCHEMA %%1$s FROM %%2$s;"
		"   REVOKE ALL ON ALL TABLES IN SCHEMA %%1$s FROM %%2$s;"
		"   REVOKE ALL ON ALL FUNCTIONS IN SCHEMA %%1$s FROM %%2$s', %s, roles); END",
		repl_pg_literal(schema));

	return psprintf("DO %s", repl_pg_literal(body));
}

/*
 * The view also keeps a log from being dropped by mistake.  The state has a key so that it can be
 * updated under a publication of all tables.
 */
char *
repl_trigger_create_schema_sql(const PgSource *source)
{
	const char *schema = repl_trigger_schema(source);
	List *statements = list_make1(
		psprintf("%s; CREATE SCHEMA %s; COMMENT ON SCHEMA %s IS 'Used by a replication flow.'",
				 repl_trigger_vacancy_sql(source), schema, schema));
	List *logs = NIL;

	for (int log = 0; log < LOG_COUNT; log++)
	{
		statements = lappend(statements, create_log_sql(source, log));
		logs = lappend(logs, psprintf("TABLE ONLY %s", repl_trigger_log(source, log)));
	}
	return psprintf("%s; CREATE VIEW %s.entries AS %s;"
					" CREATE TABLE %s.state (id int PRIMARY KEY, purged pg_snapshot,"
					"   latest_purged int8, log int, since timestamptz, seal int8);"
					" INSERT INTO %s.state VALUES (1, pg_current_snapshot()); %s; %s; %s",
					repl_text_join(statements, "; ", false), schema,
					repl_text_join(logs, " UNION ALL ", false), schema, schema,
					functions_sql(source, 0), revoke_sql(source), sealing_sql(source, 0));
}

char *
repl_trigger_drop_schema_sql(const PgSource *source)
{
	return psprintf("DROP SCHEMA IF EXISTS %s CASCADE", repl_trigger_schema(source));
}

static void
fail_altered(const PgSource *source)
{
	repl_source_fail_gap(&source->base,
						 psprintf("Schema %s, or something in it, was dropped or altered.",
								  repl_trigger_schema(source)));
}

Answer *
repl_trigger_next_answer(const PgSource *source, Connection *connection)
{
	PGresult *result;

	do
		result = repl_pg_next_result(connection);
	while (PQresultStatus(result) == PGRES_COMMAND_OK);

	int category = ERRCODE_TO_CATEGORY(repl_pg_error_code(result));

	if (category == ERRCODE_SYNTAX_ERROR_OR_ACCESS_RULE_VIOLATION ||
		category == ERRCODE_INVALID_SCHEMA_NAME || category == ERRCODE_FEATURE_NOT_SUPPORTED)
		fail_altered(source);
	if (PQresultStatus(result) != PGRES_TUPLES_OK)
		repl_pg_fail(connection, result);
	return repl_pg_answer(connection, result);
}

Answer *
repl_trigger_ask(PgSource *source, const char *sql)
{
	Connection *control = repl_pg_control(source);

	repl_pg_send(control, repl_trigger_guarded_sql(source, sql));

	Answer *answer = repl_trigger_next_answer(source, control);

	repl_pg_finish(control);
	return answer;
}

typedef enum StateColumn
{
	STATE_SNAPSHOT,
	STATE_WAL_END,
	STATE_ACTIVITY,
	STATE_SEALED,
	STATE_PURGED,
	STATE_CURRENT,
	STATE_CURRENT_SECONDS,
	STATE_FIRST_LOG
} StateColumn;

/* Null if the first entry is gone.  Entries that were rolled back take room too. */
static char *
log_size_sql(const PgSource *source, int log)
{
	const char *name = repl_trigger_log(source, log);

	return psprintf("CASE WHEN NOT EXISTS (SELECT FROM %s WHERE xid = '0') THEN NULL"
					" WHEN pg_relation_size(%s) > current_setting('block_size')::int4"
					"   OR EXISTS (SELECT FROM %s WHERE xid <> '0') THEN pg_table_size(%s)"
					" ELSE 0 END",
					name, repl_pg_literal(name), name, repl_pg_literal(name));
}

/* A truncation hides rows from older snapshots, so callers lock the logs before they take one. */
char *
repl_trigger_state_sql(const PgSource *source)
{
	List *sizes = NIL;

	for (int log = 0; log < LOG_COUNT; log++)
		sizes = lappend(sizes, log_size_sql(source, log));
	return psprintf("SELECT " VISIBILITY_SQL ", pg_current_wal_insert_lsn(), " ACTIVITY_SQL ","
					" seal = %s, '1 ' || purged, log, extract(epoch FROM now() - since)::int8, %s"
					" FROM %s.state",
					seal_sql(source), repl_text_join(sizes, ", ", false),
					repl_trigger_schema(source));
}

static void
require_continuity(PgSource *source, const Answer *answer, const char *position)
{
	if (answer->rows != 1)
		fail_altered(source);

	const char *snapshot = repl_pg_text(answer, 0, STATE_SNAPSHOT);

	if (!repl_trigger_covers(snapshot, position))
		repl_source_fail_rewound(&source->base, psprintf("Its next transaction is " UINT64_FORMAT
														 ", and the flow is at " UINT64_FORMAT ".",
														 repl_trigger_frontier(snapshot),
														 repl_trigger_frontier(position)));
	if (!repl_pg_flag(answer, 0, STATE_SEALED))
		fail_altered(source);
	if (!repl_trigger_covers(position, repl_pg_text(answer, 0, STATE_PURGED)))
		repl_source_fail_gap(&source->base,
							 "The logs were purged of changes that this target lacks.");
}

LogState
repl_trigger_state(PgSource *source, const Answer *answer, const char *position)
{
	require_continuity(source, answer, position);

	LogState state = {
		.snapshot = repl_pg_text(answer, 0, STATE_SNAPSHOT),
		.wal_end = repl_pg_text(answer, 0, STATE_WAL_END),
		.activity = repl_pg_text(answer, 0, STATE_ACTIVITY),
		.current = (int) ((uint64) repl_pg_integer(answer, 0, STATE_CURRENT) % LOG_COUNT),
		.current_seconds = repl_pg_integer(answer, 0, STATE_CURRENT_SECONDS),
	};

	for (int log = 0; log < LOG_COUNT; log++)
	{
		if (repl_pg_optional(answer, 0, STATE_FIRST_LOG + log) == NULL)
			repl_source_fail_gap(&source->base,
								 psprintf("Table %s was emptied.", repl_trigger_log(source, log)));
		state.bytes[log] = repl_pg_integer(answer, 0, STATE_FIRST_LOG + log);
		state.bytes[log] = Min(Max(state.bytes[log], 0), PG_INT64_MAX / LOG_COUNT);
	}
	return state;
}

/* Under READ COMMITTED, a statement takes its snapshot once it has its locks. */
LogState
repl_trigger_inspect(PgSource *source, const char *position)
{
	return repl_trigger_state(source, repl_trigger_ask(source, repl_trigger_state_sql(source)),
							  position);
}
