-- What must hold for every object of the extension, whatever is added to it.
BEGIN;
SELECT plan(6);

SELECT is_empty($$
    SELECT pg_describe_object(classid, objid, 0) FROM pg_depend
    WHERE refobjid = (SELECT oid FROM pg_extension WHERE extname = 'replication') AND deptype = 'e'
      AND NOT EXISTS (SELECT FROM pg_description WHERE classoid = classid AND objoid = objid)
      AND NOT EXISTS (SELECT FROM pg_type WHERE classid = 'pg_type'::regclass AND oid = objid AND (typrelid <> 0 OR typelem <> 0))
    $$, 'every object has a comment, but for the row and array types that come with others');

SELECT is_empty($$
    SELECT relname FROM pg_class WHERE relnamespace = 'replication'::regnamespace AND relkind IN ('r', 'v')
      AND has_table_privilege('public', oid, 'INSERT, UPDATE, DELETE, TRUNCATE, TRIGGER, REFERENCES')
    $$, 'users cannot write our tables');

SELECT set_eq($$
    SELECT relname::text FROM pg_class WHERE relnamespace = 'replication'::regnamespace AND relkind IN ('r', 'v')
      AND has_table_privilege('public', oid, 'SELECT')
    $$, ARRAY['flow_status', 'table_status', 'load_progress', 'source_objects', 'events', 'rejects', 'throughput', 'derived_tables', 'streams'],
    'users read the status views and nothing else');

SELECT is_empty($$
    SELECT relname FROM pg_class WHERE relnamespace = 'replication'::regnamespace AND relkind = 'v'
      AND has_table_privilege('public', oid, 'SELECT') AND ('security_barrier=true' = ANY (reloptions)) IS NOT TRUE
    $$, 'each of those is a security barrier');

SELECT is_empty($$
    SELECT proname FROM pg_proc WHERE pronamespace = 'replication'::regnamespace AND prosecdef AND proconfig IS NULL
    $$, 'no function runs with our rights under the caller''s search_path');

SELECT columns_are('replication', 'flow_status',
    ARRAY['flow', 'state', 'healthy', 'capture', 'lag', 'source_backlog_bytes', 'last_error', 'remedy', 'rejects'],
    'flow_status has the columns that monitoring relies on');

SELECT * FROM finish();
ROLLBACK;
