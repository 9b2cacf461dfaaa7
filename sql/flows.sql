-- Defining flows: each bad argument is refused at once, and leaves nothing behind.
\set ECHO none
\getenv root PG_ABS_SRCDIR
\include :root/sql/include/setup.sql

-- Names
SELECT replication.create_flow(NULL, 'shop');
SELECT replication.create_flow('', 'shop');
SELECT replication.create_flow(repeat('x', 129), 'shop');
SELECT replication.create_flow('f', 'a.b');

-- Servers that cannot be a source
SELECT replication.create_flow('f', 'nowhere');
CREATE FOREIGN DATA WRAPPER other_fdw;
CREATE SERVER other FOREIGN DATA WRAPPER other_fdw;
SELECT replication.create_flow('f', 'other');
DROP SERVER other;
DROP FOREIGN DATA WRAPPER other_fdw;
CREATE SERVER broken FOREIGN DATA WRAPPER postgres_fdw
    OPTIONS (host :'HOST', port :'PORT', dbname 'regress_missing');
CREATE ROLE regress_clerk;
SET ROLE regress_clerk;
SELECT replication.create_flow('f', 'broken');
RESET ROLE;
GRANT USAGE ON FOREIGN SERVER broken TO regress_clerk;
SET ROLE regress_clerk;
SELECT replication.create_flow('f', 'broken');
CREATE USER MAPPING FOR regress_clerk SERVER broken;
SELECT replication.create_flow('f', 'broken');
RESET ROLE;
DROP OWNED BY regress_clerk;
DROP ROLE regress_clerk;
CREATE USER MAPPING FOR CURRENT_USER SERVER broken OPTIONS (user :'USER');
SELECT replication.create_flow('f', 'broken');
ALTER USER MAPPING FOR CURRENT_USER SERVER broken OPTIONS (SET user 'regress_nobody');
SELECT replication.create_flow('f', 'broken');

-- Nothing listens in this folder.  The detail is the operating system's.
\getenv folder PG_ABS_BUILDDIR
ALTER SERVER broken OPTIONS (SET host :'folder');
DO $$
DECLARE hint text;
BEGIN
    PERFORM replication.create_flow('f', 'broken');
EXCEPTION WHEN connection_exception THEN
    GET STACKED DIAGNOSTICS hint = pg_exception_hint;
    RAISE NOTICE '%', SQLERRM USING HINT = hint;
END $$;

-- Settings
SELECT replication.create_flow('f', 'shop', target_schema => 'a.b');
SELECT replication.create_flow('f', 'shop', target_schema => '');
SELECT replication.create_flow('f', 'shop', target_schema => 'pg_catalog');
SELECT replication.create_flow('f', 'shop', target_schema => 'replication');
SELECT replication.create_flow('f', 'shop', origin => '');
SELECT replication.create_flow('f', 'shop', capture => 'magic');
SELECT replication.create_flow('f', 'shop', load_type => 'full');
SELECT replication.create_flow('f', 'shop', schedule => 'often');
SELECT replication.create_flow('f', 'shop', schedule => '-1 hour');
SELECT replication.create_flow('f', 'shop', schedule => time '02:00');
SELECT replication.create_flow('f', 'shop', schedule => '61 * * * *');
SELECT replication.create_flow('f', 'shop', schedule => '0 2 * * * Mars/Olympus');
SELECT replication.create_flow('f', 'shop', write_mode => 'upsert');
SELECT replication.create_flow('f', 'shop', on_error => 'skip');
SELECT replication.create_flow('f', 'shop', on_schema_change => 'ignore');
SELECT replication.create_flow('f', 'shop', load_workers => 0);
SELECT replication.create_flow('f', 'shop', load_workers => 33);
SELECT replication.create_flow('f', 'shop', max_load_rate => -1);
SELECT replication.create_flow('f', 'shop', max_source_backlog => 'plenty');
SELECT replication.create_flow('f', 'shop', max_source_backlog => '10 buckets');
SELECT replication.create_flow('f', 'shop', max_source_backlog => '0');
SELECT replication.create_flow('f', 'shop', source_encoding => 'KLINGON');
SELECT flow FROM replication.flow_status;

-- NULL means the default, and choices ignore case.
SELECT replication.create_flow('f', 'shop', target_schema => NULL, capture => 'LOG', load_workers => NULL);
SELECT replication.create_flow('f', 'shop');
TABLE replication.flow_status;

-- alter_flow
SELECT replication.alter_flow('f', load_workers => 2, on_error => 'quarantine');
SELECT replication.alter_flow('f', load_workers => 99);
SELECT replication.alter_flow('f', source => 'nowhere');
SELECT replication.alter_flow('f', target_schema => 'pg_toast');
SELECT replication.alter_flow('f', schedule => 'often');
SELECT replication.alter_flow('f', schedule => 3 * interval '5 minutes');
SELECT replication.next_run(interval '1 hour', '2030-01-01 UTC') = '2030-01-01 01:00 UTC' AS is_due;
SELECT replication.alter_flow('f', reset => '{source}');
SELECT replication.alter_flow('f', reset => '{NULL}');
SELECT replication.alter_flow('f', load_workers => 3, reset => '{load_workers}');
SELECT replication.alter_flow('f', reset => '{on_error}');
SELECT replication.export_flow('f');
SELECT replication.alter_flow('f', reset => '{schedule}');

-- Definitions are transactional.
BEGIN;
SELECT replication.create_flow('undone', 'shop', target_schema => 'undone');
SELECT replication.add_schema('undone', 'public');
SELECT replication.start_flow('undone');
SELECT replication.drop_flow('f');
SELECT flow, state FROM replication.flow_status;
ROLLBACK;
BEGIN;
SELECT replication.add_table('f', 'public.customers');
SAVEPOINT before_orders;
SELECT replication.add_table('f', 'public.orders');
ROLLBACK TO before_orders;
COMMIT;
SELECT flow, source_table, state FROM replication.table_status;
BEGIN READ ONLY;
SELECT replication.drop_flow('f');
ROLLBACK;

-- Every call on a flow knows a null and an unknown name.
CREATE FUNCTION outcome(call text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE call;
    RETURN 'accepted';
EXCEPTION WHEN OTHERS THEN
    RETURN SQLERRM;
END $$;
SELECT DISTINCT outcome(format('SELECT replication.%I(%L%s)', proname, flow,
                               repeat(', ''x''', pronargs - pronargdefaults - 1)))
FROM pg_proc, (VALUES (NULL), ('F')) given (flow)
WHERE pronamespace = 'replication'::regnamespace AND prokind = 'f'
  AND proargnames[1] = 'flow' AND proname <> 'create_flow'
ORDER BY 1;
SELECT replication.drop_flow('F');
SELECT replication.drop_flow('f', force => NULL);

-- Nothing is left on either side.
SELECT flow FROM replication.flow_status;
SELECT nspname FROM pg_namespace WHERE nspname = 'undone';
SELECT slot_name FROM pg_replication_slots WHERE database = 'regress_shop';

\set ECHO none
\include :root/sql/include/teardown.sql
