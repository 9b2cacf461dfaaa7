--
-- Masking
--

-- A restore adds the dump's row after the one that is made here, so the last row counts.
CREATE TABLE replication.masking_secret (
    secret bytea NOT NULL
);
ALTER TABLE replication.masking_secret ALTER secret SET STATISTICS 0, ALTER secret SET STORAGE PLAIN;
COMMENT ON TABLE replication.masking_secret IS 'Internal: what pseudonyms and variances are keyed with.';
SELECT pg_catalog.pg_extension_config_dump('replication.masking_secret',
    'WHERE ctid = (SELECT pg_catalog.max(ctid) FROM replication.masking_secret)');
INSERT INTO replication.masking_secret
VALUES (pg_catalog.uuid_send(pg_catalog.gen_random_uuid()) || pg_catalog.uuid_send(pg_catalog.gen_random_uuid()));

-- Default privileges of the installing role must not open it to anyone.
DO $$
DECLARE
    reader text;
BEGIN
    FOR reader IN SELECT DISTINCT CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END
                  FROM pg_catalog.pg_class c, pg_catalog.aclexplode(c.relacl) a
                  WHERE c.oid = 'replication.masking_secret'::regclass AND a.grantee <> c.relowner LOOP
        EXECUTE 'REVOKE ALL ON replication.masking_secret FROM ' || reader;
    END LOOP;
END $$;

-- Types have a privilege that grants nothing else, and that a dump keeps.
CREATE TYPE replication.masking AS ENUM ();
COMMENT ON TYPE replication.masking IS 'USAGE on it lets a role call the keyed masking functions.';
REVOKE ALL ON TYPE replication.masking FROM PUBLIC;

CREATE FUNCTION replication.set_masking_secret(secret text)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'repl_set_masking_secret';
COMMENT ON FUNCTION replication.set_masking_secret IS
    'Replaces the random secret of this database, so that several give the same pseudonyms.';

CREATE FUNCTION replication.mask(value text, keep_first int DEFAULT 0, keep_last int DEFAULT 0,
    mask_character text DEFAULT '*')
RETURNS text IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'repl_mask';
COMMENT ON FUNCTION replication.mask(text, int, int, text) IS
    'Replaces each character, but for those kept at either end.';

CREATE FUNCTION replication.mask(value "any", keep_first int DEFAULT 0, keep_last int DEFAULT 0,
    mask_character text DEFAULT '*')
RETURNS text IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'repl_mask';
COMMENT ON FUNCTION replication.mask("any", int, int, text) IS
    'Replaces each character, but for those kept at either end.';

CREATE FUNCTION replication.mask_pattern(value text, keep_first int DEFAULT 0, keep_last int DEFAULT 0)
RETURNS text IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'repl_mask_pattern';
COMMENT ON FUNCTION replication.mask_pattern(text, int, int) IS
    'Replaces digits with digits and letters with letters, the same way each time.';

CREATE FUNCTION replication.mask_pattern(value "any", keep_first int DEFAULT 0, keep_last int DEFAULT 0)
RETURNS text IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'repl_mask_pattern';
COMMENT ON FUNCTION replication.mask_pattern("any", int, int) IS
    'Replaces digits with digits and letters with letters, the same way each time.';

CREATE FUNCTION replication.pseudonym(value text, scope text DEFAULT '')
RETURNS text IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'repl_pseudonym';
COMMENT ON FUNCTION replication.pseudonym(text, text) IS
    'A keyed hash, equal for equal values within a scope.';

CREATE FUNCTION replication.pseudonym(value "any", scope text DEFAULT '')
RETURNS text IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'repl_pseudonym';
COMMENT ON FUNCTION replication.pseudonym("any", text) IS
    'A keyed hash, equal for equal values within a scope.';

CREATE FUNCTION replication.mask_number(value smallint, variance numeric DEFAULT NULL,
    amount numeric DEFAULT NULL, subject "any" DEFAULT NULL::text)
RETURNS smallint IMMUTABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'repl_mask_number';
COMMENT ON FUNCTION replication.mask_number(smallint, numeric, numeric, "any") IS
    'Moves a number by at most a fraction of itself, or an amount.';

CREATE FUNCTION replication.mask_number(value int, variance numeric DEFAULT NULL,
    amount numeric DEFAULT NULL, subject "any" DEFAULT NULL::text)
RETURNS int IMMUTABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'repl_mask_number';
COMMENT ON FUNCTION replication.mask_number(int, numeric, numeric, "any") IS
    'Moves a number by at most a fraction of itself, or an amount.';

CREATE FUNCTION replication.mask_number(value bigint, variance numeric DEFAULT NULL,
    amount numeric DEFAULT NULL, subject "any" DEFAULT NULL::text)
RETURNS bigint IMMUTABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'repl_mask_number';
COMMENT ON FUNCTION replication.mask_number(bigint, numeric, numeric, "any") IS
    'Moves a number by at most a fraction of itself, or an amount.';

CREATE FUNCTION replication.mask_number(value numeric, variance numeric DEFAULT NULL,
    amount numeric DEFAULT NULL, subject "any" DEFAULT NULL::text)
RETURNS numeric IMMUTABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'repl_mask_number';
COMMENT ON FUNCTION replication.mask_number(numeric, numeric, numeric, "any") IS
    'Moves a number by at most a fraction of itself, or an amount.';

CREATE FUNCTION replication.mask_number(value real, variance numeric DEFAULT NULL,
    amount numeric DEFAULT NULL, subject "any" DEFAULT NULL::text)
RETURNS real IMMUTABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'repl_mask_number';
COMMENT ON FUNCTION replication.mask_number(real, numeric, numeric, "any") IS
    'Moves a number by at most a fraction of itself, or an amount.';

CREATE FUNCTION replication.mask_number(value double precision, variance numeric DEFAULT NULL,
    amount numeric DEFAULT NULL, subject "any" DEFAULT NULL::text)
RETURNS double precision IMMUTABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'repl_mask_number';
COMMENT ON FUNCTION replication.mask_number(double precision, numeric, numeric, "any") IS
    'Moves a number by at most a fraction of itself, or an amount.';

CREATE FUNCTION replication.mask_date(value date, variance "any" DEFAULT 30, subject "any" DEFAULT NULL::text)
RETURNS date IMMUTABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'repl_mask_date';
COMMENT ON FUNCTION replication.mask_date(date, "any", "any") IS
    'Moves a date by at most an interval, or a number of days.';

CREATE FUNCTION replication.mask_date(value timestamp, variance "any" DEFAULT 30, subject "any" DEFAULT NULL::text)
RETURNS timestamp IMMUTABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'repl_mask_date';
COMMENT ON FUNCTION replication.mask_date(timestamp, "any", "any") IS
    'Moves a date by at most an interval, or a number of days.';

CREATE FUNCTION replication.mask_date(value timestamptz, variance "any" DEFAULT 30, subject "any" DEFAULT NULL::text)
RETURNS timestamptz IMMUTABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'repl_mask_date';
COMMENT ON FUNCTION replication.mask_date(timestamptz, "any", "any") IS
    'Moves a date by at most an interval, or a number of days.';
