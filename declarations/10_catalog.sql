--
-- Definitions.  Users' calls write these tables; workers only follow the source's table names.
-- "settings" holds the arguments that were given, by name and as text.
--

CREATE TABLE replication.flows (
    id        serial PRIMARY KEY,
    name      text NOT NULL,
    key       text NOT NULL DEFAULT pg_catalog.left(pg_catalog.translate(pg_catalog.gen_random_uuid()::text, '-', ''), 16),
    owner     regrole NOT NULL,
    settings  jsonb NOT NULL,
    wanted    text NOT NULL DEFAULT 'created',
    revision  int NOT NULL DEFAULT 1,
    home      text,
    adoptions int NOT NULL DEFAULT 0
);
CREATE UNIQUE INDEX flows_name ON replication.flows (name) WHERE wanted <> 'dropped';
COMMENT ON TABLE replication.flows IS 'Internal: each flow as defined, and what it was told to do.';
COMMENT ON SEQUENCE replication.flows_id_seq IS 'Internal: numbers the rows of flows.';

CREATE TABLE replication.flow_schemas (
    flow_id       int,
    source_schema text,
    settings      jsonb NOT NULL,
    excluded_ids  jsonb NOT NULL DEFAULT '{}',  -- by name, the tables last seen under exclude_tables
    PRIMARY KEY (flow_id, source_schema)
);
COMMENT ON TABLE replication.flow_schemas IS 'Internal: the schemas given to add_schema.';

CREATE TABLE replication.flow_tables (
    id            serial PRIMARY KEY,
    flow_id       int NOT NULL,
    source_schema text NOT NULL,
    source_name   text NOT NULL,
    settings      jsonb,  -- NULL if only add_schema names it
    paused        boolean NOT NULL DEFAULT false,
    UNIQUE (flow_id, source_name, source_schema)
);
-- By the name that the target is given, less its schema.
CREATE INDEX flow_tables_target_name ON replication.flow_tables (COALESCE(
    (pg_catalog.parse_ident(settings ->> 'target_table'))[2],
    (pg_catalog.parse_ident(settings ->> 'target_table'))[1], source_name));
CREATE INDEX flow_tables_with_changes ON replication.flow_tables (flow_id)
    WHERE pg_catalog.lower(settings ->> 'load_type') <> 'initial_only';
COMMENT ON TABLE replication.flow_tables IS 'Internal: the source tables of each flow.';
COMMENT ON SEQUENCE replication.flow_tables_id_seq IS 'Internal: numbers the rows of flow_tables.';

--
-- State.  Workers write these tables, so a user's open transaction never holds them up.
--

CREATE TABLE replication.flow_states (
    flow_id         int PRIMARY KEY,
    capture         text,
    capture_name    text,  -- NULL while we hold nothing on the source
    source_identity text,
    position        text,
    fresh_as_of     timestamptz,
    adoptions       int NOT NULL DEFAULT 0,
    releases_due    int NOT NULL DEFAULT 0,
    revision        int NOT NULL DEFAULT 0,  -- of the definition that the next three are about
    fault           text,
    resting         boolean NOT NULL DEFAULT false,
    next_run        timestamptz,
    last_error      text,
    remedy          text,
    failed_table    int,
    announced       text
) WITH (fillfactor = 10);
COMMENT ON TABLE replication.flow_states IS 'Internal: the position and condition of each flow.';

CREATE TABLE replication.table_states (
    table_id         int PRIMARY KEY,
    flow_id          int NOT NULL,
    phase            text NOT NULL DEFAULT 'pending',
    target           regclass,
    created          boolean NOT NULL DEFAULT false,
    loaded           boolean NOT NULL DEFAULT false,
    intact           boolean NOT NULL DEFAULT false,
    placement        text,
    shape            text,
    description      text,
    capture_mark     text,
    storage          text,
    snapshot         text,
    snapshot_time    timestamptz,
    barrier          text,
    applied_snapshot text,
    position         text,  -- of a polled table
    comparison_due   timestamptz,
    may_shrink       boolean NOT NULL DEFAULT false,
    load_duration    interval,
    rows_at_start    bigint NOT NULL DEFAULT 0,
    rows_loaded      bigint NOT NULL DEFAULT 0,
    repaired         bigint[]  -- rows, missing, extra and different, as last reconciled
);
CREATE INDEX ON replication.table_states (flow_id);
CREATE INDEX ON replication.table_states (target);
COMMENT ON TABLE replication.table_states IS 'Internal: how far each table has come.';

CREATE TABLE replication.table_counts (
    table_id    int PRIMARY KEY,
    inserts     bigint NOT NULL,
    updates     bigint NOT NULL,
    deletes     bigint NOT NULL,
    last_change timestamptz
) WITH (fillfactor = 20);
COMMENT ON TABLE replication.table_counts IS 'Internal: the changes applied to each table.';

CREATE TABLE replication.fed_columns (
    table_id       int,
    position       int,
    name           text NOT NULL,
    source_id      int NOT NULL,
    type           regtype NOT NULL,
    typmod         int NOT NULL,
    collation_name text,
    key_position   int,
    doubt          int NOT NULL,  -- until the next sync: 1 if its values may have changed, 2 if it is new
    stored_as      text,  -- its number and type in the target
    PRIMARY KEY (table_id, position)
);
COMMENT ON TABLE replication.fed_columns IS 'Internal: the columns that each target was last fed.';

CREATE TABLE replication.load_tasks (
    id       bigserial PRIMARY KEY,
    flow_id  int NOT NULL,
    table_id int NOT NULL,
    stage    int NOT NULL,
    detail   text,
    bytes    bigint NOT NULL,
    done     boolean NOT NULL DEFAULT false,
    earlier  boolean NOT NULL DEFAULT false  -- done under an earlier snapshot
);
CREATE INDEX ON replication.load_tasks (table_id, done, stage);
CREATE INDEX ON replication.load_tasks (flow_id, id) WHERE NOT done;
COMMENT ON TABLE replication.load_tasks IS 'Internal: the steps that bring a table in step.';
COMMENT ON SEQUENCE replication.load_tasks_id_seq IS 'Internal: numbers the rows of load_tasks.';

CREATE TABLE replication.queued_changes (
    table_id int,
    id       bigserial,
    changes  bytea NOT NULL,
    PRIMARY KEY (table_id, id)
);
ALTER TABLE replication.queued_changes ALTER changes SET STORAGE EXTERNAL;
COMMENT ON TABLE replication.queued_changes IS 'Internal: changes for loading and paused tables.';
COMMENT ON SEQUENCE replication.queued_changes_id_seq IS 'Internal: numbers the rows of queued_changes.';

CREATE TABLE replication.held_objects (
    flow_id     int,
    kind        text,
    name        text,
    removal_sql text NOT NULL,
    position    bigserial,
    PRIMARY KEY (flow_id, kind, name)
);
COMMENT ON TABLE replication.held_objects IS 'Internal: what may exist on a source because of us.';
COMMENT ON SEQUENCE replication.held_objects_position_seq IS 'Internal: numbers the rows of held_objects.';

CREATE TABLE replication.rejected_rows (
    id       bigserial PRIMARY KEY,
    table_id int NOT NULL,
    time     timestamptz NOT NULL DEFAULT pg_catalog.clock_timestamp(),
    key      text,
    sqlstate text NOT NULL,
    error    text NOT NULL,
    row_data json
);
CREATE INDEX ON replication.rejected_rows (table_id, pg_catalog.hashtext(key));
COMMENT ON TABLE replication.rejected_rows IS 'Internal: rows in quarantine.';
COMMENT ON SEQUENCE replication.rejected_rows_id_seq IS 'Internal: numbers the rows of rejected_rows.';

CREATE TABLE replication.event_log (
    id           bigserial PRIMARY KEY,
    time         timestamptz NOT NULL DEFAULT pg_catalog.clock_timestamp(),
    flow         text NOT NULL,
    owner        oid NOT NULL,
    source_table text,
    event        text NOT NULL,
    message      text NOT NULL
);
COMMENT ON TABLE replication.event_log IS 'Internal: what happened.';
COMMENT ON SEQUENCE replication.event_log_id_seq IS 'Internal: numbers the rows of event_log.';

CREATE TABLE replication.throughput_log (
    flow_id     int,
    minute      timestamptz,
    rows_loaded bigint NOT NULL,
    inserts     bigint NOT NULL,
    updates     bigint NOT NULL,
    deletes     bigint NOT NULL,
    PRIMARY KEY (flow_id, minute)
);
COMMENT ON TABLE replication.throughput_log IS 'Internal: rows per flow and minute.';

CREATE SEQUENCE replication.change_seq;
COMMENT ON SEQUENCE replication.change_seq IS 'Internal: numbers the changes of the write modes.';

-- Queues and tasks mean nothing in another cluster: a restored table is reconciled instead.
SELECT pg_catalog.pg_extension_config_dump('replication.flows', '');
SELECT pg_catalog.pg_extension_config_dump('replication.flows_id_seq', '');
SELECT pg_catalog.pg_extension_config_dump('replication.flow_schemas', '');
SELECT pg_catalog.pg_extension_config_dump('replication.flow_tables', '');
SELECT pg_catalog.pg_extension_config_dump('replication.flow_tables_id_seq', '');
SELECT pg_catalog.pg_extension_config_dump('replication.flow_states', '');
-- A dropped target would be dumped as a bare OID, which another table may have after the restore.
SELECT pg_catalog.pg_extension_config_dump('replication.table_states',
    'WHERE target IS NULL OR target IN (SELECT oid FROM pg_catalog.pg_class)');
SELECT pg_catalog.pg_extension_config_dump('replication.table_counts', '');
SELECT pg_catalog.pg_extension_config_dump('replication.fed_columns', '');
SELECT pg_catalog.pg_extension_config_dump('replication.held_objects', '');
SELECT pg_catalog.pg_extension_config_dump('replication.held_objects_position_seq', '');
SELECT pg_catalog.pg_extension_config_dump('replication.rejected_rows', '');
SELECT pg_catalog.pg_extension_config_dump('replication.rejected_rows_id_seq', '');
SELECT pg_catalog.pg_extension_config_dump('replication.change_seq', '');
