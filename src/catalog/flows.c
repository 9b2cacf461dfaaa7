/*
 * flows.c
 *	  A flow's definition, its state, and what it holds on the source.
 */
#include "postgres.h"

#include <unistd.h>

#include "access/xact.h"
#include "access/xlog.h"
#include "commands/async.h"
#include "commands/dbcommands.h"
#include "commands/extension.h"
#include "common/md5.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "postmaster/postmaster.h"
#include "utils/builtins.h"

#include "catalog/records.h"
#include "catalog/query.h"

#define DEFAULT_LOAD_WORKERS 4
#define MAX_LOAD_RATE INT64CONST(1000000000)

static const char *const wanted_names[] = {"created", "running", "paused",
										   "stopped", "dropped", NULL};
static const char *const on_error_names[] = {"stop", "quarantine", NULL};
static const char *const on_invalid_value_names[] = {"reject", "convert", NULL};
static const char *const on_schema_change_names[] = {"follow", "stop", NULL};

#define SELECT_FLOWS                                                                               \
	"SELECT f.id, f.name, f.key, f.owner::oid, f.wanted, f.revision, f.settings,"                  \
	" f.home <> replication.home()"                                                                \
	"  AND (f.wanted IN ('running', 'paused') OR s.capture_name IS NOT NULL),"                     \
	" s.capture, s.capture_name, s.source_identity, s.position, f.adoptions,"                      \
	" f.adoptions <> s.adoptions, s.releases_due, s.fault IS NOT NULL,"                            \
	" s.revision = f.revision AND s.fault = 'failed', s.revision = f.revision AND s.resting,"      \
	" s.failed_table, to_json(s.next_run) #>> '{}'"                                                \
	" FROM replication.flows f JOIN replication.flow_states s ON s.flow_id = f.id "

bool
repl_catalog_exists(void)
{
	return OidIsValid(get_extension_oid("replication", true));
}

/* A physical copy keeps the system identifier, so where it runs is part of the identity. */
char *
repl_home_identity(void)
{
	char host[256] = "";
	char *digest = palloc(33);
	const char *failure;

	if (gethostname(host, sizeof(host) - 1) != 0)
		ereport(ERROR, errcode(ERRCODE_SYSTEM_ERROR), errmsg("could not get the host name: %m"));

	char *identity = psprintf(UINT64_FORMAT " %u %u %s %d %s", GetSystemIdentifier(), MyDatabaseId,
							  RecoveryInProgress() ? 0 : GetWALInsertionTimeLine(), host,
							  PostPortNumber, DataDir);

	if (!pg_md5_hash(identity, strlen(identity), digest, &failure))
		elog(ERROR, "could not compute an MD5 hash: %s", failure);
	return digest;
}

static char *
identifier_setting(Jsonb *settings, const char *name)
{
	char *text = repl_setting_text(settings, name);

	return text == NULL ? NULL : repl_name_parse(text, name);
}

static void
advise_on_backlog(void *arg)
{
	errhint("Give max_source_backlog a size such as '50GB'.");
}

static int64
backlog_setting(Jsonb *settings)
{
	char *text = repl_setting_text(settings, "max_source_backlog");
	ErrorContextCallback advice = {error_context_stack, advise_on_backlog, NULL};

	if (text == NULL)
		return 0;
	error_context_stack = &advice;

	int64 bytes = DatumGetInt64(DirectFunctionCall1(pg_size_bytes, CStringGetTextDatum(text)));

	if (bytes <= 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("max_source_backlog must be more than zero"));
	error_context_stack = advice.previous;
	return bytes;
}

static int
encoding_setting(Jsonb *settings)
{
	char *text = repl_setting_text(settings, "source_encoding");
	int encoding = text == NULL ? -1 : pg_char_to_encoding(text);

	if (text != NULL && encoding < 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("\"%s\" is not a valid source_encoding", text),
				errhint("Use one of PostgreSQL's names, such as 'LATIN1' or 'WIN1252'."));
	return encoding;
}

static void
parse_settings(Flow *flow)
{
	Jsonb *settings = repl_settings_parse(flow->settings);
	int workers = (int) repl_setting_number(settings, "load_workers", MAX_LOAD_WORKERS);

	flow->source = identifier_setting(settings, "source");
	if ((flow->has_local_source = flow->source == NULL))
		flow->source = get_database_name(MyDatabaseId);
	flow->reads_events = !flow->has_local_source && repl_source_has_events(flow->source);
	flow->target = identifier_setting(settings, "target");
	flow->target_kind = repl_sink_target_kind(flow->target);
	flow->target_schema = identifier_setting(settings, "target_schema");
	flow->origin = repl_setting_text(settings, "origin");
	flow->schedule = repl_setting_text(settings, "schedule");
	flow->chosen_capture =
		repl_setting_choice(settings, "capture", repl_capture_names, CAPTURE_AUTO);
	flow->capture = flow->chosen_capture;
	flow->load_type = repl_setting_choice(settings, "load_type", repl_load_type_names, 0);
	flow->write_mode = repl_setting_choice(settings, "write_mode", repl_write_mode_names, 0);
	flow->quarantine = repl_setting_choice(settings, "on_error", on_error_names, 0) == 1;
	flow->follows_ddl =
		repl_setting_choice(settings, "on_schema_change", on_schema_change_names, 0) == 0;
	flow->converts_values =
		repl_setting_choice(settings, "on_invalid_value", on_invalid_value_names, 0) == 1;
	flow->sap_dictionary = repl_to_flag(repl_setting_text(settings, "sap_dictionary"));
	flow->load_workers = workers > 0 ? workers : DEFAULT_LOAD_WORKERS;
	flow->max_load_rate = repl_setting_number(settings, "max_load_rate", MAX_LOAD_RATE);
	flow->max_source_backlog = backlog_setting(settings);
	flow->encoding = encoding_setting(settings);
}

static Flow *
flow_from_row(char **column)
{
	Flow *flow = palloc0(sizeof(Flow));

	flow->id = (int) repl_to_number(*column++);
	flow->name = *column++;
	flow->key = *column++;
	flow->owner = (Oid) repl_to_number(*column++);
	flow->wanted = repl_choice("state", *column++, wanted_names);
	flow->revision = (int) repl_to_number(*column++);
	flow->settings = *column++;
	parse_settings(flow);
	flow->is_held = repl_to_flag(*column++);

	char *capture = *column++;

	flow->capture_name = *column++;
	if (capture != NULL && (flow->capture_name != NULL || flow->capture == CAPTURE_AUTO))
		flow->capture = repl_choice("capture", capture, repl_capture_names);
	if (flow->capture == CAPTURE_AUTO && !flow->has_local_source &&
		!repl_source_may_stream(flow->source))
		flow->capture = CAPTURE_COMPARE;
	flow->source_identity = *column++;
	flow->position = *column++;
	flow->adoptions = (int) repl_to_number(*column++);
	flow->is_adopting = repl_to_flag(*column++);
	flow->releases_due = (int) repl_to_number(*column++);
	flow->has_fault = repl_to_flag(*column++);
	flow->is_failed = repl_to_flag(*column++);
	flow->is_resting = repl_to_flag(*column++);
	flow->failed_table = (int) repl_to_number(*column++);
	flow->next_run = repl_to_time(*column);
	return flow;
}

static Flow *
first_flow(List *rows)
{
	return rows == NIL ? NULL : flow_from_row(linitial(rows));
}

Flow *
repl_flow_read(int id)
{
	return first_flow(QUERY(SELECT_FLOWS "WHERE f.id = $1::int", repl_number(id)));
}

Flow *
repl_flow_find(const char *name)
{
	return first_flow(QUERY(SELECT_FLOWS "WHERE f.name = $1 ORDER BY f.id DESC", name));
}

List *
repl_flow_read_all(void)
{
	List *rows = repl_query(SELECT_FLOWS "ORDER BY f.id", 0, NULL);
	List *flows = NIL;

	foreach_item (char *, row, rows)
		flows = lappend(flows, flow_from_row(row));
	return flows;
}

static void
notify(const char *flow, const char *state)
{
	Async_Notify("replication",
				 QUERY_VALUE("SELECT json_build_object('flow', $1, 'state', $2)", flow, state));
}

int
repl_flow_insert(const char *name, Oid owner, const char *settings)
{
	notify(name, "created");
	return (int) repl_to_number(QUERY_VALUE(
		"WITH f AS (INSERT INTO replication.flows (name, owner, settings)"
		" VALUES ($1, $2::oid, $3::jsonb) RETURNING id)"
		" INSERT INTO replication.flow_states (flow_id) SELECT id FROM f RETURNING flow_id",
		name, repl_number(owner), settings));
}

/* Each further version of the row would lie in the way of every read, until the commit. */
void
repl_flow_revise(int id)
{
	char *writer =
		QUERY_VALUE("SELECT xmin FROM replication.flows WHERE id = $1::int", repl_number(id));

	if (!TransactionIdIsCurrentTransactionId((TransactionId) repl_to_number(writer)))
		QUERY("UPDATE replication.flows SET revision = revision + 1 WHERE id = $1::int",
			  repl_number(id));
}

void
repl_flow_merge_settings(int id, const char *settings, const char *reset)
{
	QUERY("UPDATE replication.flows"
		  " SET settings = settings - COALESCE($3, '{}')::text[] || $2::jsonb WHERE id = $1::int",
		  repl_number(id), settings, reset);
}

void
repl_flow_want(int id, Wanted wanted)
{
	QUERY("UPDATE replication.flows SET wanted = $2 WHERE id = $1::int", repl_number(id),
		  wanted_names[wanted]);
}

void
repl_flow_settle(int id, bool adopt)
{
	QUERY("UPDATE replication.flows SET home = replication.home(),"
		  " adoptions = adoptions + $2::bool::int WHERE id = $1::int",
		  repl_number(id), repl_flag(adopt));
}

void
repl_flow_delete(int id)
{
	char *name = QUERY_VALUE(
		"WITH f AS (DELETE FROM replication.flows WHERE id = $1::int RETURNING name),"
		" s AS (DELETE FROM replication.flow_states WHERE flow_id = $1::int),"
		" c AS (DELETE FROM replication.flow_schemas WHERE flow_id = $1::int),"
		" t AS (DELETE FROM replication.flow_tables WHERE flow_id = $1::int),"
		" o AS (DELETE FROM replication.held_objects WHERE flow_id = $1::int),"
		" l AS (DELETE FROM replication.throughput_log WHERE flow_id = $1::int) TABLE f",
		repl_number(id));
	List *tables = repl_tables_removed(id);

	if (name != NULL)
		notify(name, "dropped");
	for (int i = 0; i < list_length(tables); i++)
		repl_table_forget(list_nth_int(tables, i));
}

char *
repl_flow_export(int id, List *vanished)
{
	return QUERY_VALUE(
		"SELECT string_agg(CASE WHEN c.settings ? 'search_path'"
		"  THEN format(E'SET search_path = %s;\\n', c.settings ->> 'search_path') ELSE '' END"
		" || format(E'SELECT replication.%s(%s);\\n', c.call, concat_ws(', ',"
		"  quote_literal(f.name), quote_literal(c.object),"
		"  (SELECT string_agg(format('%s => %L', key, CASE WHEN starts_with(key, 'exclude_')"
		"    THEN ARRAY(SELECT n FROM unnest(value::text[]) n"
		"     WHERE c.object || '.' || n <> ALL ($2::text[]))::text ELSE value END), ', ' ORDER BY key)"
		"   FROM jsonb_each_text(c.settings - 'search_path'))))"
		" || CASE WHEN c.settings ? 'search_path' THEN E'RESET search_path;\\n' ELSE '' END,"
		" '' ORDER BY c.step, c.object)"
		" FROM replication.flows f, LATERAL ("
		"  SELECT 1 AS step, 'create_flow' AS call, NULL AS object, f.settings"
		"  UNION ALL SELECT 2, 'add_table', format('%I.%I', source_schema, source_name), settings"
		"   FROM replication.flow_tables t WHERE flow_id = f.id AND settings IS NOT NULL"
		"    AND NOT EXISTS (SELECT FROM replication.table_states"
		"     WHERE table_id = t.id AND phase = 'gone')"
		"  UNION ALL SELECT 3, 'add_schema', quote_ident(source_schema), settings"
		"   FROM replication.flow_schemas WHERE flow_id = f.id) c"
		" WHERE f.id = $1::int",
		repl_number(id), repl_texts(vanished));
}

void
repl_flow_store_capture(const Flow *flow)
{
	bool chosen = flow->capture != CAPTURE_AUTO;

	QUERY("UPDATE replication.flow_states SET capture = COALESCE($2, capture), capture_name = $3,"
		  " source_identity = $4, position = $5 WHERE flow_id = $1::int",
		  repl_number(flow->id), chosen ? repl_capture_names[flow->capture] : NULL,
		  flow->capture_name, flow->source_identity, flow->position);
}

void
repl_flow_store_position(int id, const char *position, TimestampTz fresh_as_of)
{
	QUERY("UPDATE replication.flow_states SET position = $2,"
		  " fresh_as_of = COALESCE($3::timestamptz, fresh_as_of) WHERE flow_id = $1::int",
		  repl_number(id), position, repl_time(fresh_as_of));
}

void
repl_flow_store_adoption(const Flow *flow)
{
	QUERY("UPDATE replication.flow_states SET adoptions = $2::int WHERE flow_id = $1::int",
		  repl_number(flow->id), repl_number(flow->adoptions));
}

void
repl_flow_add_releases(int id, int count)
{
	QUERY("UPDATE replication.flow_states SET releases_due = releases_due + $2::int"
		  " WHERE flow_id = $1::int",
		  repl_number(id), repl_number(count));
}

void
repl_flow_store_fault(const Flow *flow, const char *fault, const char *error, const char *remedy,
					  int table)
{
	QUERY("UPDATE replication.flow_states SET revision = $2::int, resting = false, fault = $3,"
		  " last_error = $4, remedy = $5, failed_table = NULLIF($6::int, 0)"
		  " WHERE flow_id = $1::int",
		  repl_number(flow->id), repl_number(flow->revision), fault, error, remedy,
		  repl_number(table));
}

void
repl_flow_store_rest(const Flow *flow, bool resting, TimestampTz next_run)
{
	QUERY("UPDATE replication.flow_states SET revision = $2::int, resting = $3::bool, fault = NULL,"
		  " next_run = $4::timestamptz WHERE flow_id = $1::int",
		  repl_number(flow->id), repl_number(flow->revision), repl_flag(resting),
		  repl_time(next_run));
}

FlowCondition
repl_flow_condition(int id)
{
	List *rows = QUERY("SELECT state, last_error, remedy FROM replication.flow_conditions"
					   " WHERE id = $1::int",
					   repl_number(id));

	if (rows == NIL)
		return (FlowCondition){0};

	char **row = linitial(rows);

	return (FlowCondition){row[0], row[1], row[2]};
}

void
repl_flow_announce(const Flow *flow)
{
	FlowCondition condition = repl_flow_condition(flow->id);

	if (QUERY("UPDATE replication.flow_states SET announced = $2"
			  " WHERE flow_id = $1::int AND announced IS DISTINCT FROM $2 RETURNING 1",
			  repl_number(flow->id), condition.state) == NIL)
		return;
	notify(flow->name, condition.state);
	repl_event(flow, NULL, condition.state,
			   condition.error != NULL ? condition.error
									   : psprintf("the flow is %s", condition.state));
}

void
repl_objects_store(int flow, List *objects, bool only)
{
	if (only)
		QUERY("DELETE FROM replication.held_objects WHERE flow_id = $1::int", repl_number(flow));
	foreach_item (SourceObject, object, objects)
		QUERY("INSERT INTO replication.held_objects VALUES ($1::int, $2, $3, $4)"
			  " ON CONFLICT DO NOTHING",
			  repl_number(flow), object->kind, object->name, object->removal_sql);
}

char *
repl_objects_removal_sql(int flow)
{
	return QUERY_VALUE("SELECT string_agg(rtrim(removal_sql, ';') || ';', E'\\n' ORDER BY position)"
					   " FROM replication.held_objects WHERE flow_id = $1::int",
					   repl_number(flow));
}
