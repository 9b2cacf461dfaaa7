--
-- What flows keep for targets outside this database
--

CREATE TABLE replication.outlets (
    table_id      int PRIMARY KEY,
    flow_id       int NOT NULL,
    server        text NOT NULL,
    target_schema text NOT NULL,
    target_name   text NOT NULL,
    is_bare       boolean NOT NULL,
    location      text NOT NULL,
    state         text NOT NULL DEFAULT 'new',
    shipped       bigint NOT NULL DEFAULT 0,  -- the number of the last parcel
    layout        text NOT NULL,              -- of that parcel
    latest_layout text NOT NULL,
    description   text NOT NULL,
    names         text[] NOT NULL             -- of all columns that it ever had
) WITH (fillfactor = 30, toast_tuple_target = 512);
CREATE INDEX ON replication.outlets (flow_id);
CREATE INDEX ON replication.outlets (location);
CREATE INDEX ON replication.outlets (target_name);
COMMENT ON TABLE replication.outlets IS 'Internal: where each outbound table goes, and what was shipped.';

CREATE TABLE replication.outbox (
    table_id    int,
    number      bigint,  -- of the first record
    time        timestamptz NOT NULL DEFAULT pg_catalog.clock_timestamp(),
    ends_parcel boolean NOT NULL DEFAULT false,
    layout      text,    -- in place of records: that of the following ones
    records     bytea,
    continues   boolean NOT NULL DEFAULT false,  -- the next entry has more of the same chunk
    PRIMARY KEY (table_id, number)
);
COMMENT ON TABLE replication.outbox IS 'Internal: changes that an outbound target has yet to confirm.';

-- PostgreSQL's own compression would cost more time than it saves.
DO $$
BEGIN
    ALTER TABLE replication.outbox ALTER records SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN
    ALTER TABLE replication.outbox ALTER records SET STORAGE EXTERNAL;
END $$;

CREATE TABLE replication.sent_rows (
    table_id   int NOT NULL,
    key_hash   bigint NOT NULL,
    image_hash bigint NOT NULL,
    content    bytea NOT NULL
);
CREATE INDEX ON replication.sent_rows (table_id, key_hash);
COMMENT ON TABLE replication.sent_rows IS 'Internal: what polls compare with when a target cannot be read.';

CREATE SEQUENCE replication.record_seq;
COMMENT ON SEQUENCE replication.record_seq IS 'Internal: numbers the records of outbound targets.';

SELECT pg_catalog.pg_extension_config_dump('replication.outlets', '');
SELECT pg_catalog.pg_extension_config_dump('replication.outbox', '');
SELECT pg_catalog.pg_extension_config_dump('replication.sent_rows', '');
SELECT pg_catalog.pg_extension_config_dump('replication.record_seq', '');

--
-- Wrappers for such targets.  Whoever has USAGE on one can make this server send data anywhere,
-- so that is left for superusers to grant.
--

CREATE FUNCTION replication.files_validator(options text[], catalog oid)
RETURNS void STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'repl_files_validator';
COMMENT ON FUNCTION replication.files_validator IS 'Internal: checks the options of replication_files.';
CREATE FOREIGN DATA WRAPPER replication_files VALIDATOR replication.files_validator;
COMMENT ON FOREIGN DATA WRAPPER replication_files IS 'Writes Parquet, CSV or JSON files to a folder or an object store.';

CREATE FUNCTION replication.kafka_validator(options text[], catalog oid)
RETURNS void STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'repl_kafka_validator';
COMMENT ON FUNCTION replication.kafka_validator IS 'Internal: checks the options of replication_kafka.';
CREATE FOREIGN DATA WRAPPER replication_kafka VALIDATOR replication.kafka_validator;
COMMENT ON FOREIGN DATA WRAPPER replication_kafka IS 'Writes changes to Kafka topics, and reads topics of JSON.';

CREATE FUNCTION replication.bigquery_validator(options text[], catalog oid)
RETURNS void STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'repl_bigquery_validator';
COMMENT ON FUNCTION replication.bigquery_validator IS 'Internal: checks the options of replication_bigquery.';
CREATE FOREIGN DATA WRAPPER replication_bigquery VALIDATOR replication.bigquery_validator;
COMMENT ON FOREIGN DATA WRAPPER replication_bigquery IS 'Appends changes to BigQuery tables.';
