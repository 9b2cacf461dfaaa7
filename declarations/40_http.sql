--
-- The wrapper for OData and feeds.  Whoever has USAGE on it can make this server request any URL,
-- so that is left for superusers to grant.
--

CREATE FUNCTION replication.http_handler()
RETURNS fdw_handler STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'repl_http_handler';
COMMENT ON FUNCTION replication.http_handler IS 'Internal: the handler of replication_http.';

CREATE FUNCTION replication.http_validator(options text[], catalog oid)
RETURNS void STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'repl_http_validator';
COMMENT ON FUNCTION replication.http_validator IS 'Internal: checks the options of replication_http.';

CREATE FOREIGN DATA WRAPPER replication_http
    HANDLER replication.http_handler VALIDATOR replication.http_validator;
COMMENT ON FOREIGN DATA WRAPPER replication_http IS 'Reads OData services, and RSS and Atom feeds.';
