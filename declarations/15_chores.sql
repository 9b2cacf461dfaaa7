CREATE FUNCTION replication.wake_chore()
RETURNS trigger LANGUAGE c AS 'MODULE_PATHNAME', 'repl_wake_chore';
COMMENT ON FUNCTION replication.wake_chore IS
    'Internal: has the named background work run once the transaction commits.';
