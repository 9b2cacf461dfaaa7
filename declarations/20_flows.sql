--
-- Defining flows
--

CREATE FUNCTION replication.create_flow(
    flow text, source text DEFAULT NULL, target text DEFAULT NULL,
    target_schema text DEFAULT NULL, origin text DEFAULT NULL, capture text DEFAULT NULL,
    load_type text DEFAULT NULL, schedule anycompatible DEFAULT NULL::text, write_mode text DEFAULT NULL,
    on_error text DEFAULT NULL, on_schema_change text DEFAULT NULL, load_workers int DEFAULT NULL,
    max_load_rate bigint DEFAULT NULL, max_source_backlog text DEFAULT NULL,
    source_encoding text DEFAULT NULL, on_invalid_value text DEFAULT NULL,
    sap_dictionary boolean DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'repl_create_flow';
COMMENT ON FUNCTION replication.create_flow IS
    'Defines a flow, owned by the current role. Source and target are foreign servers, or NULL for this database.';

CREATE FUNCTION replication.alter_flow(
    flow text, source text DEFAULT NULL, target text DEFAULT NULL,
    target_schema text DEFAULT NULL, origin text DEFAULT NULL, capture text DEFAULT NULL,
    load_type text DEFAULT NULL, schedule anycompatible DEFAULT NULL::text, write_mode text DEFAULT NULL,
    on_error text DEFAULT NULL, on_schema_change text DEFAULT NULL, load_workers int DEFAULT NULL,
    max_load_rate bigint DEFAULT NULL, max_source_backlog text DEFAULT NULL,
    source_encoding text DEFAULT NULL, on_invalid_value text DEFAULT NULL,
    sap_dictionary boolean DEFAULT NULL, reset text[] DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'repl_alter_flow';
COMMENT ON FUNCTION replication.alter_flow IS
    'Changes the settings that are given, and returns those in reset to their defaults.';

CREATE FUNCTION replication.drop_flow(flow text, force boolean DEFAULT false)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'repl_drop_flow';
COMMENT ON FUNCTION replication.drop_flow IS
    'Removes a flow and, unless forced, all that it holds on the source. Target data stays.';

CREATE FUNCTION replication.add_table(
    flow text, source_table text,
    target_table text DEFAULT NULL, projection text DEFAULT NULL,
    exclude_columns text[] DEFAULT NULL, filter text DEFAULT NULL, key text[] DEFAULT NULL,
    load_type text DEFAULT NULL, write_mode text DEFAULT NULL, on_existing_rows text DEFAULT NULL,
    on_delete text DEFAULT NULL, partition_by text DEFAULT NULL,
    watermark text DEFAULT NULL, change_table text DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'repl_add_table';
COMMENT ON FUNCTION replication.add_table IS 'Adds one source table to a flow.';

CREATE FUNCTION replication.alter_table(
    flow text, source_table text,
    target_table text DEFAULT NULL, projection text DEFAULT NULL,
    exclude_columns text[] DEFAULT NULL, filter text DEFAULT NULL, key text[] DEFAULT NULL,
    load_type text DEFAULT NULL, write_mode text DEFAULT NULL, on_existing_rows text DEFAULT NULL,
    on_delete text DEFAULT NULL, partition_by text DEFAULT NULL,
    watermark text DEFAULT NULL, change_table text DEFAULT NULL, reset text[] DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'repl_alter_table';
COMMENT ON FUNCTION replication.alter_table IS
    'Changes how a table is replicated; its target is then reconciled.';

CREATE FUNCTION replication.remove_table(flow text, source_table text)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'repl_remove_table';
COMMENT ON FUNCTION replication.remove_table IS 'Takes a table out of a flow. Target data stays.';

CREATE FUNCTION replication.add_schema(
    flow text, source_schema text,
    exclude_tables text[] DEFAULT NULL, filter text DEFAULT NULL,
    on_existing_rows text DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'repl_add_schema';
COMMENT ON FUNCTION replication.add_schema IS
    'Adds every table of a source schema to a flow, and those created there later.';

--
-- Looking before running
--

CREATE FUNCTION replication.check_flow(flow text)
RETURNS TABLE (severity text, source_table text, problem text, remedy text)
LANGUAGE c AS 'MODULE_PATHNAME', 'repl_check_flow';
COMMENT ON FUNCTION replication.check_flow IS
    'Lists what would keep a flow from running, and what starting would change on the source.';

CREATE FUNCTION replication.browse(server text, sap_dictionary boolean DEFAULT NULL)
RETURNS TABLE (source_table text, kind text, rows bigint, bytes bigint, key text)
LANGUAGE c AS 'MODULE_PATHNAME', 'repl_browse';
COMMENT ON FUNCTION replication.browse IS 'Lists the tables of a source, with estimated sizes.';

CREATE FUNCTION replication.preview(flow text, source_table text, max_rows int DEFAULT 10)
RETURNS SETOF json LANGUAGE c AS 'MODULE_PATHNAME', 'repl_preview';
COMMENT ON FUNCTION replication.preview IS
    'Shows rows of a source table as its projection and filter shape them.';

CREATE FUNCTION replication.next_run(schedule anycompatible, after timestamptz DEFAULT pg_catalog.now())
RETURNS timestamptz STABLE STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'repl_next_run';
COMMENT ON FUNCTION replication.next_run IS 'Tells when a schedule is due next after a given time.';

CREATE FUNCTION replication.export_flow(flow text)
RETURNS text LANGUAGE c AS 'MODULE_PATHNAME', 'repl_export_flow';
COMMENT ON FUNCTION replication.export_flow IS
    'Prints the SQL that defines a flow. It holds no secrets.';

--
-- Running flows
--

CREATE FUNCTION replication.start_flow(flow text)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'repl_start_flow';
COMMENT ON FUNCTION replication.start_flow IS 'Checks a flow, and runs it from commit onward.';

CREATE FUNCTION replication.pause_flow(flow text)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'repl_pause_flow';
COMMENT ON FUNCTION replication.pause_flow IS 'Disconnects a flow; changes wait on the source.';

CREATE FUNCTION replication.resume_flow(
    flow text, adopt boolean DEFAULT false, accept_deletes boolean DEFAULT false)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'repl_resume_flow';
COMMENT ON FUNCTION replication.resume_flow IS
    'Runs a paused or failed flow again; with adopt, also after a restore or a failover; with accept_deletes, past a mass deletion.';

CREATE FUNCTION replication.stop_flow(flow text)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'repl_stop_flow';
COMMENT ON FUNCTION replication.stop_flow IS
    'Removes capture from the source; the next start reconciles.';

CREATE FUNCTION replication.pause_table(flow text, source_table text)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'repl_pause_table';
COMMENT ON FUNCTION replication.pause_table IS 'Queues the changes of one table; the others flow.';

CREATE FUNCTION replication.resume_table(flow text, source_table text)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'repl_resume_table';
COMMENT ON FUNCTION replication.resume_table IS 'Lets a paused table catch up.';

CREATE PROCEDURE replication.wait_for_sync(flow text, timeout interval DEFAULT NULL)
LANGUAGE c AS 'MODULE_PATHNAME', 'repl_wait_for_sync';
COMMENT ON PROCEDURE replication.wait_for_sync IS
    'Returns once all that the source committed before the call is visible here.';

CREATE PROCEDURE replication.run_flow(flow text)
LANGUAGE c AS 'MODULE_PATHNAME', 'repl_run_flow';
COMMENT ON PROCEDURE replication.run_flow IS 'Runs a scheduled or completed flow now, and waits.';

CREATE PROCEDURE replication.cut_over(
    flow text, reverse boolean DEFAULT false, timeout interval DEFAULT NULL)
LANGUAGE c AS 'MODULE_PATHNAME', 'repl_cut_over';
COMMENT ON PROCEDURE replication.cut_over IS
    'Drains and verifies a flow, gives its targets their sequences, and stops it; with reverse, starts the way back.';

--
-- Checking and mending
--

CREATE FUNCTION replication.verify(flow text, source_table text DEFAULT NULL)
RETURNS TABLE (source_table text, rows bigint, missing bigint, extra bigint, different bigint)
LANGUAGE c AS 'MODULE_PATHNAME', 'repl_verify';
COMMENT ON FUNCTION replication.verify IS 'Counts the rows in which target and source differ.';

CREATE FUNCTION replication.repair(flow text, source_table text DEFAULT NULL)
RETURNS TABLE (source_table text, rows bigint, missing bigint, extra bigint, different bigint)
LANGUAGE c AS 'MODULE_PATHNAME', 'repl_repair';
COMMENT ON FUNCTION replication.repair IS 'Writes the rows that differ, and counts them.';

CREATE FUNCTION replication.retry_rejects(flow text)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'repl_retry_rejects';
COMMENT ON FUNCTION replication.retry_rejects IS
    'Reads quarantined rows from the source again, and returns how many are still bad.';

CREATE FUNCTION replication.discard_rejects(flow text)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'repl_discard_rejects';
COMMENT ON FUNCTION replication.discard_rejects IS 'Forgets quarantined rows, and counts them.';
