--
-- For projections
--

CREATE FUNCTION replication.sap_date(value text)
RETURNS date IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'repl_sap_date';
COMMENT ON FUNCTION replication.sap_date IS 'Reads SAP''s YYYYMMDD; zeros and blanks are NULL.';

CREATE FUNCTION replication.sap_time(value text)
RETURNS time IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'repl_sap_time';
COMMENT ON FUNCTION replication.sap_time IS 'Reads SAP''s HHMMSS; blanks are NULL.';
