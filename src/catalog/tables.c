/*
 * tables.c
 *	  The schemas and tables that a flow was given, and the target that each table was given.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "utils/builtins.h"

#include "catalog/records.h"
#include "catalog/query.h"

static const char *const existing_rows_names[] = {"stop", "replace", "keep", "trust", NULL};
static const char *const on_delete_names[] = {"follow", "ignore", NULL};

/*
 * Each table "t" with "e": its settings over those of its schema and flow, and digests of the
 * ones that choose its target and that decide its rows.
 */
#define FROM_TABLES                                                                                \
	" FROM replication.flow_tables t JOIN replication.flows f ON f.id = t.flow_id"                 \
	" LEFT JOIN replication.flow_schemas c USING (flow_id, source_schema)"                         \
	" CROSS JOIN LATERAL (SELECT f.settings || COALESCE(c.settings, '{}')"                         \
	"  || COALESCE(t.settings, '{}') AS j OFFSET 0) m"                                             \
	" CROSS JOIN LATERAL (SELECT j AS settings,"                                                   \
	"  jsonb_build_array(j -> 'target_schema', j -> 'target_table', j -> 'origin',"                \
	"   j -> 'target', j -> 'partition_by',"                                                       \
	"   lower(COALESCE(j ->> 'write_mode', 'mirror')))::text AS placement,"                        \
	"  jsonb_build_object('projection', j -> 'projection', 'filter', j -> 'filter',"               \
	"   'exclude_columns', j -> 'exclude_columns', 'key', j -> 'key',"                             \
	"   'search_path', j -> 'search_path', 'source_encoding', j -> 'source_encoding',"             \
	"   'on_delete', lower(COALESCE(j ->> 'on_delete', 'follow')),"                                \
	"   'load_type', lower(COALESCE(j ->> 'load_type', 'initial_and_delta')),"                     \
	"   'sap_dictionary', COALESCE(j ->> 'sap_dictionary', 'f'))::text AS shape) e"                \
	" LEFT JOIN replication.table_states s ON s.table_id = t.id "

#define PROGRESS_COLUMNS                                                                           \
	"s.phase, s.loaded, s.intact, s.capture_mark, s.storage, s.snapshot,"                          \
	" to_json(s.snapshot_time) #>> '{}', s.barrier, s.applied_snapshot"

#define SELECT_TABLES                                                                              \
	"SELECT t.id, t.source_schema, t.source_name, t.settings IS NOT NULL, t.paused, e.settings,"   \
	" t.settings ? 'filter',"                                                                      \
	" s.shape::jsonb -> 'exclude_columns' IS DISTINCT FROM e.shape::jsonb -> 'exclude_columns',"   \
	" e.placement, e.shape, s.placement, s.shape, s.target::oid,"                                  \
	" s.created, s.description, " PROGRESS_COLUMNS FROM_TABLES

/* As QUERY, for the statements by which workers, too, change a definition. */
#define REDEFINE(sql, ...)                                                                         \
	redefine(sql, lengthof(((const char *[]){__VA_ARGS__})), (const char *[]){__VA_ARGS__})

static void
explain_giving_way(void *arg)
{
	if (geterrcode() == ERRCODE_LOCK_NOT_AVAILABLE)
		errcontext("another transaction is changing the flow");
}

/*
 * A caller who has such a row may ask for any lock next, so a worker tries again, but never waits.
 */
static List *
redefine(const char *sql, int count, const char **arguments)
{
	if (MyBgworkerEntry == NULL || strcmp(MyBgworkerEntry->bgw_library_name, "replication") != 0)
		return repl_query(sql, count, arguments);

	RoleScope scope = repl_role_enter(GetUserId());
	ErrorContextCallback frame = {error_context_stack, explain_giving_way, NULL};

	repl_setting_override("lock_timeout", "1ms");
	error_context_stack = &frame;

	List *rows = repl_query(sql, count, arguments);

	error_context_stack = frame.previous;
	repl_role_leave(scope);
	return rows;
}

List *
repl_schemas_read(int flow)
{
	List *rows = QUERY("SELECT source_schema, settings, jsonb_build_object('ids',"
					   "  ARRAY(SELECT value FROM jsonb_each_text(excluded_ids))::text)"
					   " FROM replication.flow_schemas"
					   " WHERE flow_id = $1::int",
					   repl_number(flow));
	List *schemas = NIL;

	foreach_item (char *, row, rows)
	{
		FlowSchema *schema = palloc0(sizeof(FlowSchema));
		Jsonb *settings = repl_settings_parse(row[1]);
		List *excluded = repl_setting_list(settings, "exclude_tables");

		repl_setting_choice(settings, "on_existing_rows", existing_rows_names, 0);
		schema->name = row[0];
		schema->excluded_ids = repl_setting_list(repl_settings_parse(row[2]), "ids");
		foreach_item (char, name, excluded)
			schema->excluded = lappend(schema->excluded, linitial(repl_name_parts(name)));
		schemas = lappend(schemas, schema);
	}
	return schemas;
}

void
repl_schema_put(int flow, const char *schema, const char *settings, List *excluded)
{
	List *pairs = NIL;

	foreach_item (Sighting, sighting, excluded)
		pairs = lappend(lappend(pairs, (char *) sighting->table.name), (char *) sighting->id);
	QUERY("INSERT INTO replication.flow_schemas"
		  " VALUES ($1::int, $2, $3::jsonb, jsonb_strip_nulls(jsonb_object($4::text[])))"
		  " ON CONFLICT (flow_id, source_schema) DO UPDATE"
		  " SET settings = excluded.settings, excluded_ids = excluded.excluded_ids",
		  repl_number(flow), schema, settings, repl_texts(pairs));
}

void
repl_schema_exclude(int flow, TableName name, const char *id)
{
	REDEFINE(
		"UPDATE replication.flow_schemas SET"
		" excluded_ids = excluded_ids || jsonb_strip_nulls(jsonb_build_object($3, $4)),"
		" settings = settings || jsonb_build_object('exclude_tables', (array_remove("
		"  (settings ->> 'exclude_tables')::text[], quote_ident($3)) || quote_ident($3))::text)"
		" WHERE flow_id = $1::int AND source_schema = $2",
		repl_number(flow), name.schema, name.name, id);
}

void
repl_schema_forget_excluded(int flow, const char *id)
{
	REDEFINE("UPDATE replication.flow_schemas SET excluded_ids = excluded_ids"
			 " - ARRAY(SELECT key FROM jsonb_each_text(excluded_ids) WHERE value = $2)"
			 " WHERE flow_id = $1::int",
			 repl_number(flow), id);
}

void
repl_tables_unbind(int flow)
{
	REDEFINE("WITH c AS (UPDATE replication.flow_schemas SET excluded_ids = '{}'"
			 "  WHERE flow_id = $1::int)"
			 " UPDATE replication.table_states SET description = NULL WHERE flow_id = $1::int",
			 repl_number(flow));
}

static void
adapt_to_events(FlowTable *table, const Flow *flow)
{
	if (table->load_type == LOAD_INITIAL_ONLY || table->on_existing_rows == EXISTING_REPLACE ||
		(table->write_mode != WRITE_MIRROR && table->write_mode != WRITE_APPEND) ||
		flow->chosen_capture > CAPTURE_LOG)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("server \"%s\" has events, which can only be added to a table as they come",
					   flow->source),
				errhint("Leave out capture, load_type, write_mode and on_existing_rows."));
	table->reads_events = true;
	table->skips_backlog = table->load_type == LOAD_DELTA_ONLY;
	table->load_type = LOAD_DELTA_ONLY;
}

static void
parse_settings(FlowTable *table, const Flow *flow, Jsonb *settings)
{
	table->target_table = repl_setting_text(settings, "target_table");
	table->partition_by = repl_setting_text(settings, "partition_by");
	table->watermark = repl_setting_text(settings, "watermark");
	table->change_table = repl_setting_text(settings, "change_table");
	table->shape.projection = repl_setting_text(settings, "projection");
	table->shape.exclude_columns = repl_setting_list(settings, "exclude_columns");
	table->shape.filter = repl_setting_text(settings, "filter");
	table->shape.key = repl_setting_list(settings, "key");
	table->shape.origin = flow->origin;
	table->shape.search_path = repl_setting_text(settings, "search_path");
	table->load_type = repl_setting_choice(settings, "load_type", repl_load_type_names, 0);
	table->write_mode = repl_setting_choice(settings, "write_mode", repl_write_mode_names, 0);
	table->on_existing_rows =
		repl_setting_choice(settings, "on_existing_rows", existing_rows_names, 0);
	table->ignores_deletes = repl_setting_choice(settings, "on_delete", on_delete_names, 0) == 1;
	table->has_on_delete = repl_setting_text(settings, "on_delete") != NULL;
	table->target_kind = flow->target_kind;
	table->is_polled = repl_capture_polls(flow->capture) && table->load_type != LOAD_INITIAL_ONLY;
	if (flow->reads_events)
		adapt_to_events(table, flow);
}

static void
parse_progress(TableProgress *progress, char **column)
{
	progress->phase = repl_choice("phase", *column++, repl_phase_names);
	progress->loaded = repl_to_flag(*column++);
	progress->intact = repl_to_flag(*column++);
	progress->capture_mark = *column++;
	progress->storage = *column++;
	progress->snapshot = *column++;
	progress->snapshot_time = repl_to_time(*column++);
	progress->barrier = *column++;
	progress->applied_snapshot = *column;
}

TableProgress
repl_table_read_progress(int id)
{
	List *rows = QUERY("SELECT " PROGRESS_COLUMNS
					   " FROM replication.table_states s WHERE table_id = $1::int",
					   repl_number(id));
	TableProgress progress = {0};

	if (rows != NIL)
		parse_progress(&progress, linitial(rows));
	return progress;
}

static FlowTable *
table_from_row(const Flow *flow, char **column)
{
	FlowTable *table = palloc0(sizeof(FlowTable));

	table->id = (int) repl_to_number(*column++);
	table->source.schema = *column++;
	table->source.name = *column++;
	table->label = quote_qualified_identifier(table->source.schema, table->source.name);
	table->is_listed = repl_to_flag(*column++);
	table->is_paused = repl_to_flag(*column++);
	parse_settings(table, flow, repl_settings_parse(*column++));
	table->shape.filter_is_optional = !repl_to_flag(*column++);
	table->has_new_exclusions = repl_to_flag(*column++);
	table->placement = *column++;
	table->shaping = *column++;
	table->is_placed = repl_text_equal(*column++, table->placement);
	if (!table->is_placed)
		return table;

	table->is_reshaped = !repl_text_equal(*column++, table->shaping);
	table->target = (Oid) repl_to_number(*column++);
	table->created = repl_to_flag(*column++);
	table->description = *column++;
	parse_progress(&table->progress, column);
	return table;
}

List *
repl_tables_read(const Flow *flow, int id)
{
	List *rows = id != 0 ? QUERY(SELECT_TABLES "WHERE t.id = $1::int", repl_number(id))
						 : QUERY(SELECT_TABLES "WHERE t.flow_id = $1::int"
											   " ORDER BY t.source_schema, t.source_name",
								 repl_number(flow->id));
	List *tables = NIL;

	foreach_item (char *, row, rows)
		tables = lappend(tables, table_from_row(flow, row));
	return tables;
}

FlowTable *
repl_table_as_planned(const Flow *flow, const FlowTable *table)
{
	FlowTable *planned = memcpy(palloc(sizeof(FlowTable)), table, sizeof(FlowTable));
	char *settings = QUERY_VALUE(
		"SELECT jsonb_strip_nulls(e.settings || s.shape::jsonb)" FROM_TABLES "WHERE t.id = $1::int",
		repl_number(table->id));

	if (settings != NULL)
		parse_settings(planned, flow, repl_settings_parse(settings));
	planned->shape.filter_is_optional = true;
	planned->is_reshaped = planned->has_new_exclusions = false;
	return planned;
}

/* One by one, since a kept plan for the join may date from when the tables were nearly empty. */
static List *
tables_from_ids(const Flow *flow, List *rows)
{
	List *tables = NIL;

	foreach_item (char *, row, rows)
		tables = list_concat(tables, repl_tables_read(flow, (int) repl_to_number(row[0])));
	return tables;
}

List *
repl_tables_named(const Flow *flow, TableName name)
{
	return tables_from_ids(flow, QUERY("SELECT id FROM replication.flow_tables"
									   " WHERE flow_id = $1::int AND source_name = $2"
									   " AND ($3 IS NULL OR source_schema = $3)",
									   repl_number(flow->id), name.name, name.schema));
}

List *
repl_tables_of_schema(const Flow *flow, const char *schema)
{
	return tables_from_ids(flow, QUERY("SELECT id FROM replication.flow_tables"
									   " WHERE flow_id = $1::int AND source_schema = $2"
									   " ORDER BY source_name",
									   repl_number(flow->id), schema));
}

List *
repl_tables_one_with_changes(const Flow *flow)
{
	return tables_from_ids(
		flow, QUERY("SELECT id FROM replication.flow_tables t WHERE flow_id = $1::int"
					" AND lower(settings ->> 'load_type') <> 'initial_only' AND (SELECT phase"
					"  FROM replication.table_states WHERE table_id = t.id) IS DISTINCT FROM 'gone'"
					" LIMIT 1",
					repl_number(flow->id)));
}

int
repl_table_put(int flow, TableName source, const char *settings)
{
	return (int) repl_to_number(repl_query_first(REDEFINE(
		"INSERT INTO replication.flow_tables AS t (flow_id, source_schema, source_name, settings)"
		" VALUES ($1::int, $2, $3, $4::jsonb) ON CONFLICT (flow_id, source_schema, source_name)"
		" DO UPDATE SET settings = excluded.settings"
		" WHERE t.settings IS NULL AND excluded.settings IS NOT NULL RETURNING id",
		repl_number(flow), source.schema, source.name, settings)));
}

void
repl_table_merge_settings(int id, const char *settings, const char *reset)
{
	QUERY("UPDATE replication.flow_tables"
		  " SET settings = COALESCE(settings, '{}') - COALESCE($3, '{}')::text[] || $2::jsonb"
		  " WHERE id = $1::int",
		  repl_number(id), settings, reset);
}

void
repl_table_pause(int id, bool paused)
{
	QUERY("UPDATE replication.flow_tables SET paused = $2::bool WHERE id = $1::int",
		  repl_number(id), repl_flag(paused));
}

void
repl_table_rename(int id, TableName source)
{
	REDEFINE("UPDATE replication.flow_tables SET source_schema = $2, source_name = $3"
			 " WHERE id = $1::int",
			 repl_number(id), source.schema, source.name);
}

char *
repl_table_exclude_column(const FlowTable *table, const char *column)
{
	return repl_query_first(REDEFINE(
		"WITH t AS (UPDATE replication.flow_tables SET settings = settings || jsonb_build_object("
		"  'exclude_columns', ((settings ->> 'exclude_columns')::text[] || $2)::text)"
		"  WHERE id = $1::int)"
		" SELECT $3::jsonb || jsonb_build_object("
		"  'exclude_columns', (($3::jsonb ->> 'exclude_columns')::text[] || $2)::text)",
		repl_number(table->id), column, table->shaping));
}

char *
repl_table_respell_partition_by(const FlowTable *table, const char *partition_by)
{
	return repl_query_first(
		REDEFINE("WITH t AS (UPDATE replication.flow_tables"
				 "  SET settings = settings || jsonb_build_object('partition_by', $2)"
				 "  WHERE id = $1::int AND settings ->> 'partition_by' = $3)"
				 " SELECT jsonb_set($4::jsonb, '{4}', to_jsonb($2))",
				 repl_number(table->id), partition_by, table->partition_by, table->placement));
}

void
repl_table_delete(int id, bool exclude)
{
	List *rows = REDEFINE("DELETE FROM replication.flow_tables t WHERE id = $1::int"
						  " RETURNING flow_id, source_schema, source_name,"
						  " (SELECT description::jsonb ->> 'id' FROM replication.table_states"
						  "  WHERE table_id = t.id)",
						  repl_number(id));

	if (!exclude || rows == NIL)
		return;

	char **row = linitial(rows);

	repl_schema_exclude((int) repl_to_number(row[0]), (TableName){row[1], row[2]}, row[3]);
}

/* A target that does not exist yet goes by the name that it will be given. */
#define TARGET_NAME                                                                                \
	"COALESCE((SELECT s.target::text WHERE s.placement = e.placement),"                            \
	" (SELECT format('%I.%I', target_schema, target_name) FROM replication.outlets"                \
	"  WHERE table_id = t.id AND s.placement = e.placement),"                                      \
	" CASE WHEN cardinality(parse_ident(e.settings ->> 'target_table')) = 2"                       \
	"  THEN e.settings ->> 'target_table'"                                                         \
	"  ELSE COALESCE(e.settings ->> 'target_schema', quote_ident(t.source_schema)) || '.'"         \
	"   || COALESCE(e.settings ->> 'target_table', quote_ident(t.source_name)) END)"

/* The same less its schema, as in the index flow_tables_target_name. */
#define BARE_TARGET_NAME                                                                           \
	"COALESCE((parse_ident(settings ->> 'target_table'))[2],"                                      \
	" (parse_ident(settings ->> 'target_table'))[1], source_name)"

/* The ids of all tables whose target has, or is to get, the bare name of one of those in $2. */
#define NAMESAKES                                                                                  \
	"SELECT DISTINCT found.id FROM (SELECT DISTINCT (SELECT " BARE_TARGET_NAME                     \
	"  FROM replication.flow_tables WHERE id = given) AS name"                                     \
	"  FROM unnest($2::int[]) given) bare,"                                                        \
	" LATERAL (SELECT id FROM replication.flow_tables WHERE " BARE_TARGET_NAME " = bare.name"      \
	"  UNION ALL SELECT table_id FROM replication.outlets WHERE target_name = bare.name"           \
	"  UNION ALL SELECT table_id FROM replication.table_states"                                    \
	"   WHERE target = ANY (ARRAY(SELECT oid FROM pg_class WHERE relname = bare.name::name))"      \
	"  OFFSET 0) found"

static char *
unplaced_ids(List *tables)
{
	List *ids = NIL;

	foreach_item (FlowTable, table, tables)
		if (!table->is_placed)
			ids = lappend(ids, repl_number(table->id));
	return repl_texts(ids);
}

List *
repl_tables_contested(int flow, List *tables)
{
	List *rows = QUERY(
		"WITH fed AS (SELECT one.* FROM (" NAMESAKES ") namesake, LATERAL ("
		"  SELECT t.id, f.id AS flow_id, f.name, f.settings ->> 'origin' AS origin,"
		"  format('%I.%I', t.source_schema, t.source_name) AS label, " TARGET_NAME
		" || COALESCE(' on server ' || quote_ident((parse_ident(f.settings ->> 'target'))[1]), '')"
		" AS target" FROM_TABLES "WHERE t.id = namesake.id"
		"  AND f.wanted <> 'dropped' AND s.phase IS DISTINCT FROM 'gone' OFFSET 0) one),"
		" shared AS (SELECT * FROM fed"
		"  WHERE target = ANY (ARRAY(SELECT target FROM fed GROUP BY 1 HAVING count(*) > 1)))"
		" SELECT a.id, a.target, b.label, b.name FROM shared a JOIN shared b USING (target)"
		" WHERE a.flow_id = $1::int AND a.id <> b.id AND (a.origin <> b.origin) IS NOT TRUE",
		repl_number(flow), unplaced_ids(tables));
	List *contests = NIL;

	foreach_item (char *, row, rows)
	{
		Contest *contest = palloc(sizeof(Contest));

		*contest = (Contest){(int) repl_to_number(row[0]), row[1], row[2], row[3]};
		contests = lappend(contests, contest);
	}
	return contests;
}

bool
repl_tables_are_foreign(const Flow *flow)
{
	return !flow->has_local_source &&
		   QUERY(
			   "SELECT 1 FROM pg_foreign_server s JOIN pg_foreign_table f ON f.ftserver = s.oid"
			   " JOIN pg_class c ON c.oid = f.ftrelid JOIN pg_namespace n ON n.oid = c.relnamespace"
			   " JOIN replication.flow_tables t"
			   "  ON t.source_schema = n.nspname::text AND t.source_name = c.relname::text"
			   " WHERE t.flow_id = $1::int AND s.srvname = $2::name LIMIT 1",
			   repl_number(flow->id), flow->source) != NIL;
}

bool
repl_table_shares_change_table(int id)
{
	return QUERY(
			   "WITH logged AS (SELECT t.id, parse_ident(f.settings ->> 'source') AS server,"
			   "  CASE cardinality(parts) WHEN 1 THEN t.source_schema || parts ELSE parts END AS name"
			   "  FROM replication.flow_tables t JOIN replication.flows f ON f.id = t.flow_id,"
			   "   parse_ident(t.settings ->> 'change_table', false) parts WHERE f.wanted <> 'dropped')"
			   " SELECT 1 FROM logged a JOIN logged b USING (server, name)"
			   " WHERE a.id = $1::int AND b.id <> a.id",
			   repl_number(id)) != NIL;
}
