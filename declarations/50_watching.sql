--
-- Watching.  A role sees its own flows; members of pg_monitor see all, but no rejected rows.
--

CREATE FUNCTION replication.may_watch(owner oid)
RETURNS boolean STABLE STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'repl_may_watch';
COMMENT ON FUNCTION replication.may_watch IS 'Internal: whether the current role sees a role''s flows.';

CREATE FUNCTION replication.home()
RETURNS text STABLE LANGUAGE c AS 'MODULE_PATHNAME', 'repl_home';
COMMENT ON FUNCTION replication.home IS 'Internal: tells this database from any copy of it.';

CREATE FUNCTION replication.activity()
RETURNS TABLE (flow_id int, blocker text, caught_up boolean, fresh_as_of timestamptz,
               backlog_bytes bigint)
ROWS 100 LANGUAGE c AS 'MODULE_PATHNAME', 'repl_activity';
COMMENT ON FUNCTION replication.activity IS 'Internal: what the workers know this instant.';

-- Fails at once if the library is not preloaded.
SELECT FROM replication.activity();

-- Without OFFSET 0, the state would be worked out at each mention, and in table_status for each table.
CREATE VIEW replication.flow_conditions AS
SELECT f.id, f.name, f.owner, f.settings, c.state, s.capture, s.capture_name, s.failed_table,
       s.next_run, a.backlog_bytes, a.caught_up,
       GREATEST(a.fresh_as_of, s.fresh_as_of) AS fresh_as_of,
       CASE WHEN h.orphaned THEN 'the role that owned the flow no longer exists'
            WHEN h.held THEN 'this database is a copy, a restore or a promoted standby of the one that ran the flow'
            WHEN c.state = 'waiting' THEN a.blocker
            WHEN h.fault IS NOT NULL THEN s.last_error
            WHEN c.state IN ('stopping', 'dropping') THEN a.blocker END AS last_error,
       CASE WHEN h.orphaned THEN 'As a superuser, save its definition with export_flow, drop it with drop_flow, and define it as another role.'
            WHEN h.held THEN pg_catalog.format('If the original no longer runs it, SELECT replication.resume_flow(%L, adopt => true); else drop_flow here.', f.name)
            WHEN c.state = 'waiting' THEN 'The flow goes on by itself once that is over.'
            WHEN h.fault IS NOT NULL THEN s.remedy END AS remedy
FROM replication.flows f
JOIN replication.flow_states s ON s.flow_id = f.id
LEFT JOIN replication.activity() a ON a.flow_id = f.id,
LATERAL (SELECT f.home <> replication.home()
                    AND (f.wanted IN ('running', 'paused') OR s.capture_name IS NOT NULL) AS held,
                NOT EXISTS (SELECT FROM pg_catalog.pg_authid WHERE oid = f.owner) AS orphaned,
                CASE WHEN s.revision = f.revision THEN s.fault END AS fault OFFSET 0) h,
LATERAL (SELECT CASE
    WHEN h.orphaned THEN 'failed'
    WHEN f.wanted = 'created' THEN 'created'
    WHEN f.wanted = 'dropped' THEN 'dropping'
    WHEN h.held THEN 'failed'
    WHEN f.wanted = 'stopped' THEN CASE WHEN s.capture_name IS NULL THEN 'stopped' ELSE 'stopping' END
    WHEN f.wanted = 'paused' THEN 'paused'
    WHEN h.fault = 'failed' THEN 'failed'
    WHEN a.blocker IS NOT NULL THEN 'waiting'
    WHEN h.fault IS NOT NULL THEN h.fault
    WHEN s.resting AND s.revision = f.revision
        THEN CASE WHEN f.settings ? 'schedule' THEN 'scheduled' ELSE 'completed' END
    WHEN s.position IS NULL AND COALESCE(s.capture, 'log') IN ('log', 'trigger') OR EXISTS (
        SELECT FROM replication.flow_tables t
        WHERE t.flow_id = f.id AND NOT t.paused
          AND COALESCE((SELECT phase FROM replication.table_states WHERE table_id = t.id), 'pending')
              IN ('pending', 'syncing', 'joining') OFFSET 0) THEN 'loading'
    ELSE 'replicating' END AS state OFFSET 0) c;
COMMENT ON VIEW replication.flow_conditions IS 'Internal: the state of every flow.';

CREATE VIEW replication.flow_status WITH (security_barrier) AS
SELECT c.name AS flow, c.state,
       c.last_error IS NULL AND c.state <> 'paused'
           AND (c.settings ? 'max_source_backlog' OR COALESCE(c.backlog_bytes, 0) <= 10737418240)
           AND (c.settings ? 'schedule' OR COALESCE(l.lag < '5 minutes', true) OR c.state <> 'replicating'
                AND NOT (c.state = 'loading' AND c.capture IN ('log', 'trigger') AND EXISTS (
                    SELECT FROM replication.table_states s
                    WHERE s.flow_id = c.id AND s.loaded AND s.phase IN ('pending', 'syncing', 'joining'))) IS TRUE)
           AND r.rejects IS NULL AS healthy,
       COALESCE(c.capture, pg_catalog.lower(c.settings ->> 'capture'), 'auto') AS capture, l.lag,
       CASE WHEN c.capture_name IS NOT NULL THEN c.backlog_bytes END AS source_backlog_bytes,
       c.last_error, c.remedy, COALESCE(r.rejects, 0) AS rejects
FROM replication.flow_conditions c
LEFT JOIN (SELECT t.flow_id, pg_catalog.count(*) AS rejects FROM replication.rejected_rows r
           JOIN replication.flow_tables t ON t.id = r.table_id GROUP BY 1) r ON r.flow_id = c.id,
LATERAL (SELECT CASE
    WHEN c.state IN ('created', 'completed') THEN NULL
    WHEN c.caught_up AND c.state IN ('replicating', 'loading') THEN interval '0'
    ELSE pg_catalog.date_trunc('milliseconds', pg_catalog.clock_timestamp() - c.fresh_as_of) END AS lag) l
WHERE replication.may_watch(c.owner);
COMMENT ON VIEW replication.flow_status IS 'One row a flow: its state, lag, and any error with its remedy.';

CREATE VIEW replication.table_status WITH (security_barrier) AS
SELECT c.name AS flow, pg_catalog.format('%I.%I', t.source_schema, t.source_name) AS source_table,
       COALESCE((pg_catalog.pg_identify_object('pg_catalog.pg_class'::regclass, s.target, 0)).identity,
                (SELECT location FROM replication.outlets WHERE table_id = t.id),
                t.settings ->> 'target_table',
                COALESCE(c.settings ->> 'target_schema', pg_catalog.quote_ident(t.source_schema))
                    || '.' || pg_catalog.quote_ident(t.source_name)) AS target_table,
       CASE WHEN s.phase = 'gone' THEN 'stopped'
            WHEN t.paused AND c.state NOT IN ('stopping', 'stopped', 'dropping') THEN 'paused'
            WHEN c.state NOT IN ('waiting', 'loading', 'replicating') THEN c.state
            WHEN s.phase IN ('replicating', 'held') THEN 'replicating'
            WHEN s.phase = 'completed' THEN 'completed'
            WHEN c.state = 'waiting' THEN 'waiting'
            ELSE 'loading' END AS state,
       COALESCE(s.rows_loaded, 0) AS rows_loaded, COALESCE(n.inserts, 0) AS inserts,
       COALESCE(n.updates, 0) AS updates, COALESCE(n.deletes, 0) AS deletes,
       s.load_duration, n.last_change,
       CASE WHEN c.failed_table = t.id THEN c.last_error END AS last_error
FROM replication.flow_conditions c
JOIN replication.flow_tables t ON t.flow_id = c.id
LEFT JOIN replication.table_states s ON s.table_id = t.id
LEFT JOIN replication.table_counts n ON n.table_id = t.id
WHERE replication.may_watch(c.owner);
COMMENT ON VIEW replication.table_status IS 'One row a table: its state and what was written to it.';

-- The array keeps the planner from expecting thousands of rows, and compiling the query for them.
-- With that estimate it would join by reading one side again and again, so each row is looked up.
CREATE VIEW replication.load_progress WITH (security_barrier) AS
SELECT f.name AS flow, pg_catalog.format('%I.%I', t.source_schema, t.source_name) AS source_table,
       COALESCE(pg_catalog.round(100 * b.done / NULLIF(b.total, 0), 1), 0) AS percent,
       pg_catalog.round((s.rows_loaded - s.rows_at_start) / e.seconds)::bigint AS rows_per_second,
       pg_catalog.round(e.seconds * (b.total - b.done) / NULLIF(b.recent, 0)) * interval '1 second' AS eta
FROM pg_catalog.unnest(ARRAY(SELECT table_id FROM replication.table_states WHERE phase IN ('pending', 'syncing'))) l (id),
LATERAL (SELECT * FROM replication.table_states WHERE table_id = l.id OFFSET 0) s,
LATERAL (SELECT * FROM replication.flow_tables WHERE id = l.id OFFSET 0) t
JOIN replication.flows f ON f.id = t.flow_id,
LATERAL (SELECT pg_catalog.sum(bytes) AS total,
                COALESCE(pg_catalog.sum(bytes) FILTER (WHERE done), 0) AS done,
                pg_catalog.sum(bytes) FILTER (WHERE done AND NOT earlier) AS recent
         FROM replication.load_tasks WHERE table_id = s.table_id) b,
LATERAL (SELECT CASE WHEN s.phase = 'syncing' AND f.wanted = 'running' THEN GREATEST(
    EXTRACT(epoch FROM pg_catalog.clock_timestamp() - s.snapshot_time), 0.001) END AS seconds) e
WHERE f.wanted IN ('running', 'paused') AND replication.may_watch(f.owner);
COMMENT ON VIEW replication.load_progress IS 'One row for each table that is being loaded or reconciled.';

CREATE VIEW replication.source_objects WITH (security_barrier) AS
SELECT f.name AS flow, f.settings ->> 'source' AS source, o.kind, o.name, o.removal_sql
FROM replication.flows f JOIN replication.held_objects o ON o.flow_id = f.id
WHERE replication.may_watch(f.owner)
ORDER BY f.name, o.position;
COMMENT ON VIEW replication.source_objects IS 'What flows hold on their sources, with the SQL that removes it.';

CREATE VIEW replication.events WITH (security_barrier) AS
SELECT time, flow, source_table, event, message
FROM replication.event_log WHERE replication.may_watch(owner) ORDER BY id;
COMMENT ON VIEW replication.events IS 'What happened to flows and tables, oldest first.';

CREATE VIEW replication.rejects WITH (security_barrier) AS
SELECT r.time, f.name AS flow, pg_catalog.format('%I.%I', t.source_schema, t.source_name) AS source_table,
       r.key, r.sqlstate, r.error, r.row_data
FROM replication.rejected_rows r
JOIN replication.flow_tables t ON t.id = r.table_id
JOIN replication.flows f ON f.id = t.flow_id
WHERE pg_catalog.pg_has_role(f.owner, 'USAGE')
ORDER BY r.id;
COMMENT ON VIEW replication.rejects IS 'Rows in quarantine, with the cause.';

CREATE VIEW replication.throughput WITH (security_barrier) AS
SELECT f.name AS flow, l.minute, l.rows_loaded, l.inserts, l.updates, l.deletes
FROM replication.flows f JOIN replication.throughput_log l ON l.flow_id = f.id
WHERE l.minute >= pg_catalog.now() - interval '1 day' AND replication.may_watch(f.owner)
ORDER BY f.name, l.minute;
COMMENT ON VIEW replication.throughput IS 'Rows per flow and minute, for the last day.';

GRANT SELECT ON replication.flow_status, replication.table_status, replication.load_progress,
    replication.source_objects, replication.events, replication.rejects, replication.throughput
TO PUBLIC;
