\echo Use "CREATE EXTENSION replication CASCADE" to load this file. \quit

-- Our statements on the tables below run with a superuser's rights, and find them by name.
DO $$
BEGIN
    IF EXISTS (SELECT FROM pg_catalog.pg_namespace n, pg_catalog.pg_roles r
               WHERE n.nspname = 'replication' AND NOT r.rolsuper
                 AND (r.oid = n.nspowner OR pg_catalog.has_schema_privilege(r.oid, n.oid, 'CREATE'))) THEN
        RAISE 'schema "replication" exists, and roles other than superusers can change it'
            USING ERRCODE = 'insufficient_privilege',
                  HINT = 'Rename or drop the schema; the extension creates its own.';
    END IF;
END $$;

GRANT USAGE ON SCHEMA replication TO PUBLIC;
