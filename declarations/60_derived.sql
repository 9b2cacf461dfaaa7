--
-- Derived tables.  Each has a view and, per GROUP BY or DISTINCT, a table of its own in this schema.
--

CREATE TABLE replication.derivations (
    id         serial PRIMARY KEY,
    relation   regclass NOT NULL UNIQUE,
    definition regclass NOT NULL,
    schedule   text,
    reason     text NOT NULL,
    settings   jsonb NOT NULL,
    inputs     regclass[] NOT NULL,
    states     regclass[] NOT NULL,
    indexes    text[] NOT NULL
);
COMMENT ON TABLE replication.derivations IS 'Internal: each derived table as defined.';
COMMENT ON SEQUENCE replication.derivations_id_seq IS 'Internal: numbers the rows of derivations.';

CREATE TABLE replication.derivation_states (
    id           int PRIMARY KEY,
    written_by   xid8,
    written_at   timestamptz,
    increments   bigint NOT NULL DEFAULT 0,
    recomputes   bigint NOT NULL DEFAULT 0,
    next_refresh timestamptz,
    last_error   text
);
COMMENT ON TABLE replication.derivation_states IS 'Internal: how each derived table has fared.';

SELECT pg_catalog.pg_extension_config_dump('replication.derivations', '');
SELECT pg_catalog.pg_extension_config_dump('replication.derivations_id_seq', '');
SELECT pg_catalog.pg_extension_config_dump('replication.derivation_states', '');

CREATE TRIGGER wake AFTER INSERT ON replication.derivations
EXECUTE FUNCTION replication.wake_chore('derived tables');
CREATE TRIGGER wake AFTER INSERT ON replication.derivation_states
EXECUTE FUNCTION replication.wake_chore('derived tables');
ALTER TABLE replication.derivations ENABLE ALWAYS TRIGGER wake;
ALTER TABLE replication.derivation_states ENABLE ALWAYS TRIGGER wake;

CREATE FUNCTION replication.create_derived_table(
    name text, query text, schedule anycompatible DEFAULT NULL::text)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'repl_create_derived_table';
COMMENT ON FUNCTION replication.create_derived_table IS
    'Creates a table that equals its query: always, or with a schedule as of its last refresh.';

CREATE FUNCTION replication.refresh_derived_table(name text)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'repl_refresh_derived_table';
COMMENT ON FUNCTION replication.refresh_derived_table IS
    'Runs a derived table''s query now, and writes the rows that differ.';

CREATE FUNCTION replication.drop_derived_table(name text, cascade boolean DEFAULT false)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'repl_drop_derived_table';
COMMENT ON FUNCTION replication.drop_derived_table IS
    'Drops a derived table; with cascade, also what depends on it.';

CREATE VIEW replication.derived_tables WITH (security_barrier) AS
SELECT d.relation::text AS name, c.relowner::regrole AS owner,
       CASE WHEN d.schedule IS NULL THEN 'incremental' ELSE 'scheduled' END AS maintenance,
       d.reason, d.schedule, s.next_refresh, s.written_at AS last_refresh, s.increments,
       s.recomputes, s.last_error, pg_catalog.pg_get_viewdef(d.definition) AS query
FROM replication.derivations d
JOIN replication.derivation_states s USING (id)
JOIN pg_catalog.pg_class c ON c.oid = d.relation
WHERE replication.may_watch(c.relowner);
COMMENT ON VIEW replication.derived_tables IS 'Each derived table, how it is kept, and why.';
GRANT SELECT ON replication.derived_tables TO PUBLIC;

CREATE FUNCTION replication.note_change(derived_table int, input int, old_table oid, new_table oid,
                                        old_row record, new_row record)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'repl_note_change';
COMMENT ON FUNCTION replication.note_change IS
    'Internal: a trigger''s condition that keeps a changed row for a derived table, and is false.';

CREATE FUNCTION replication.note_upheaval()
RETURNS trigger LANGUAGE c AS 'MODULE_PATHNAME', 'repl_note_upheaval';
COMMENT ON FUNCTION replication.note_upheaval IS 'Internal: has a derived table recomputed.';

CREATE FUNCTION replication.guard_derived_table()
RETURNS trigger LANGUAGE c AS 'MODULE_PATHNAME', 'repl_guard_derived_table';
COMMENT ON FUNCTION replication.guard_derived_table IS 'Internal: refuses writes to a derived table.';

CREATE FUNCTION replication.row_hash(record)
RETURNS bigint IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'repl_row_hash';
COMMENT ON FUNCTION replication.row_hash IS 'Internal: hashes the bytes of a row''s values.';

CREATE FUNCTION replication.extreme_step(internal, anyelement, weight bigint, direction int)
RETURNS internal IMMUTABLE LANGUAGE c AS 'MODULE_PATHNAME', 'repl_extreme_step';
COMMENT ON FUNCTION replication.extreme_step IS 'Internal: part of the aggregates extreme and ties.';

CREATE FUNCTION replication.extreme_value(internal, anyelement, bigint, int)
RETURNS anyelement IMMUTABLE LANGUAGE c AS 'MODULE_PATHNAME', 'repl_extreme_value';
COMMENT ON FUNCTION replication.extreme_value IS 'Internal: part of the aggregate extreme.';

CREATE FUNCTION replication.extreme_ties(internal)
RETURNS bigint IMMUTABLE STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'repl_extreme_ties';
COMMENT ON FUNCTION replication.extreme_ties IS 'Internal: part of the aggregate ties.';

CREATE AGGREGATE replication.extreme(anyelement, weight bigint, direction int) (
    SFUNC = replication.extreme_step, STYPE = internal, SSPACE = 48,
    FINALFUNC = replication.extreme_value, FINALFUNC_EXTRA);
COMMENT ON AGGREGATE replication.extreme(anyelement, bigint, int) IS
    'Internal: the greatest or the least value.';

CREATE AGGREGATE replication.ties(anyelement, weight bigint, direction int) (
    SFUNC = replication.extreme_step, STYPE = internal, SSPACE = 48,
    FINALFUNC = replication.extreme_ties);
COMMENT ON AGGREGATE replication.ties(anyelement, bigint, int) IS
    'Internal: the sum of the weights of the rows that have the extreme value.';
