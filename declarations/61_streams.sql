--
-- Streams, and the windows and patterns over them
--

CREATE TABLE replication.stream_items (
    id            serial PRIMARY KEY,
    stream_id     int NOT NULL,              -- a stream's is its own
    kind          text NOT NULL,
    relation      regclass NOT NULL UNIQUE,  -- the events, or the results
    is_ours       boolean NOT NULL,          -- we created that table
    lateness      interval,
    max_silence   interval NOT NULL,

    -- Of a stream.  Its clock is the newest event time.
    retention     interval,                  -- NULL for ever
    clock         timestamptz NOT NULL DEFAULT '-infinity',
    clock_set     timestamptz,
    held_clock    timestamptz NOT NULL DEFAULT '-infinity',  -- stands still while a flow is behind
    fence_clock   timestamptz NOT NULL DEFAULT '-infinity',  -- which all writers from fence_xid on go by
    fence_xid     bigint NOT NULL DEFAULT 0,
    safe_clock    timestamptz NOT NULL DEFAULT '-infinity',  -- which no writer is behind

    -- Of a window or pattern
    definition    regclass,
    state         regclass,
    search_path   text,
    span          interval,                  -- size, gap or within
    slide         interval,
    is_final      boolean NOT NULL DEFAULT false,
    channel       text,
    emitted_until timestamptz NOT NULL DEFAULT '-infinity',

    pruned_until  timestamptz NOT NULL DEFAULT '-infinity',
    due           timestamptz NOT NULL DEFAULT '-infinity',
    rests_until   timestamptz NOT NULL DEFAULT '-infinity',
    last_error    text,

    events        bigint NOT NULL DEFAULT 0,
    late_events   bigint NOT NULL DEFAULT 0,
    max_delay     interval NOT NULL DEFAULT '0',
    silences      bigint NOT NULL DEFAULT 0,
    last_arrival  timestamptz NOT NULL DEFAULT pg_catalog.clock_timestamp(),
    rate          numeric NOT NULL DEFAULT 0,
    rate_time     timestamptz NOT NULL DEFAULT pg_catalog.clock_timestamp()
) WITH (fillfactor = 20);
CREATE INDEX ON replication.stream_items (stream_id);
COMMENT ON TABLE replication.stream_items IS 'Internal: each stream, window and pattern.';
COMMENT ON SEQUENCE replication.stream_items_id_seq IS 'Internal: numbers the rows of stream_items.';

-- Writers only add rows here, so they never wait for each other.
CREATE TABLE replication.stream_arrivals (
    stream_id int NOT NULL,
    arrived   timestamptz NOT NULL DEFAULT pg_catalog.clock_timestamp(),
    writer    xid8 NOT NULL DEFAULT pg_catalog.pg_current_xact_id(),
    events    bigint NOT NULL,
    clock     timestamptz NOT NULL,  -- -infinity if it did not move
    delay     interval NOT NULL,
    late      jsonb NOT NULL         -- counts, by item
);
CREATE INDEX ON replication.stream_arrivals (stream_id, clock);
ALTER TABLE replication.stream_arrivals REPLICA IDENTITY FULL;
COMMENT ON TABLE replication.stream_arrivals IS 'Internal: the statements that are yet to be added up in stream_items.';

SELECT pg_catalog.pg_extension_config_dump('replication.stream_items', '');
SELECT pg_catalog.pg_extension_config_dump('replication.stream_items_id_seq', '');
SELECT pg_catalog.pg_extension_config_dump('replication.stream_arrivals', '');

CREATE TRIGGER wake AFTER INSERT ON replication.stream_items
    EXECUTE FUNCTION replication.wake_chore('streams');
CREATE TRIGGER wake AFTER INSERT ON replication.stream_arrivals
    EXECUTE FUNCTION replication.wake_chore('streams');
ALTER TABLE replication.stream_items ENABLE ALWAYS TRIGGER wake;
ALTER TABLE replication.stream_arrivals ENABLE ALWAYS TRIGGER wake;

CREATE FUNCTION replication.take_events()
RETURNS trigger LANGUAGE c AS 'MODULE_PATHNAME', 'repl_take_events';
COMMENT ON FUNCTION replication.take_events IS 'Internal: hands new events to a stream''s windows and patterns.';

CREATE FUNCTION replication.discard_handler(internal)
RETURNS table_am_handler LANGUAGE c AS 'MODULE_PATHNAME', 'repl_discard_handler';
COMMENT ON FUNCTION replication.discard_handler IS 'Internal: implements replication_discard.';
CREATE ACCESS METHOD replication_discard TYPE TABLE HANDLER replication.discard_handler;
COMMENT ON ACCESS METHOD replication_discard IS 'Takes rows and stores none, for streams without retention.';

CREATE FUNCTION replication.forget_dropped_streams()
RETURNS event_trigger LANGUAGE c AS 'MODULE_PATHNAME', 'repl_forget_dropped_streams';
COMMENT ON FUNCTION replication.forget_dropped_streams IS
    'Internal: removes what is left of a stream, window or pattern whose table was dropped.';
CREATE EVENT TRIGGER replication_streams ON sql_drop EXECUTE FUNCTION replication.forget_dropped_streams();
ALTER EVENT TRIGGER replication_streams ENABLE ALWAYS;
COMMENT ON EVENT TRIGGER replication_streams IS 'Internal: see replication.forget_dropped_streams.';

CREATE FUNCTION replication.check_redefinition()
RETURNS event_trigger LANGUAGE c AS 'MODULE_PATHNAME', 'repl_check_redefinition';
COMMENT ON FUNCTION replication.check_redefinition IS
    'Internal: refuses a new query for a window if its state would not fit, and a stream as a partition.';
CREATE EVENT TRIGGER replication_windows ON ddl_command_start WHEN TAG IN ('CREATE VIEW', 'ALTER TABLE')
    EXECUTE FUNCTION replication.check_redefinition();
ALTER EVENT TRIGGER replication_windows ENABLE ALWAYS;
COMMENT ON EVENT TRIGGER replication_windows IS 'Internal: see replication.check_redefinition.';

-- anycompatible lets "retention" be an interval or a word, and "notify" a channel or a boolean.
CREATE FUNCTION replication.create_stream(
    name text, columns text DEFAULT NULL, event_time text DEFAULT NULL,
    retention anycompatible DEFAULT NULL::text, lateness interval DEFAULT NULL,
    max_silence interval DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'repl_create_stream';
COMMENT ON FUNCTION replication.create_stream IS
    'Creates a table whose new rows are events; without columns, makes a stream of an existing table.';

CREATE FUNCTION replication.create_window(
    name text, query text, size interval DEFAULT NULL, slide interval DEFAULT NULL,
    gap interval DEFAULT NULL, emit text DEFAULT NULL, lateness interval DEFAULT NULL,
    max_silence interval DEFAULT NULL, notify anycompatible DEFAULT NULL::text)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'repl_create_window';
COMMENT ON FUNCTION replication.create_window IS
    'Creates a table that holds an aggregate query over a stream, for each window of time.';

CREATE FUNCTION replication.create_pattern(
    name text, stream text, first text, within interval,
    followed_by text DEFAULT NULL, not_followed_by text DEFAULT NULL, key text[] DEFAULT NULL,
    lateness interval DEFAULT NULL, max_silence interval DEFAULT NULL,
    notify anycompatible DEFAULT NULL::text)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'repl_create_pattern';
COMMENT ON FUNCTION replication.create_pattern IS
    'Creates a table of the events that another follows in time, or fails to.';

CREATE FUNCTION replication.alter_stream(name text, retention anycompatible DEFAULT NULL::text)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'repl_alter_stream';
COMMENT ON FUNCTION replication.alter_stream IS 'Changes for how long a stream keeps its events.';

CREATE FUNCTION replication.flush_stream(name text, until timestamptz DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'repl_flush_stream';
COMMENT ON FUNCTION replication.flush_stream IS
    'Brings a stream''s results up to date now, after moving its clock on to "until".';

CREATE FUNCTION replication.drop_stream(name text, cascade boolean DEFAULT false)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'repl_drop_stream';
COMMENT ON FUNCTION replication.drop_stream IS
    'Removes a stream, with its table if create_stream made that; with cascade, its windows and patterns too.';

CREATE FUNCTION replication.drop_window(name text, keep_table boolean DEFAULT false)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'repl_drop_window';
COMMENT ON FUNCTION replication.drop_window IS 'Removes a window and, unless it is kept, its table.';

CREATE FUNCTION replication.drop_pattern(name text, keep_table boolean DEFAULT false)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'repl_drop_pattern';
COMMENT ON FUNCTION replication.drop_pattern IS 'Removes a pattern and, unless it is kept, its table.';

-- The rate is an average in which an event's weight falls by e every ten seconds.
CREATE VIEW replication.stream_totals AS
SELECT i.id, i.stream_id, i.events + a.events AS events, i.late_events + a.late_events AS late_events,
       GREATEST(i.max_delay, a.max_delay) AS max_delay, i.silences + a.silences AS silences,
       GREATEST(i.last_arrival, a.last_arrival) AS last_arrival, GREATEST(i.clock, a.clock) AS clock,
       CASE WHEN a.clock > i.clock THEN a.clock_set ELSE i.clock_set END AS clock_set,
       pg_catalog.round(i.rate * pg_catalog.exp(LEAST(GREATEST(
           pg_catalog.date_part('epoch', i.rate_time - pg_catalog.clock_timestamp()) / 10, -50), 0))::numeric
           + a.rate::numeric, 9) AS rate
FROM replication.stream_items i,
LATERAL (
    SELECT COALESCE(pg_catalog.sum(events), 0)::bigint AS events,
           COALESCE(pg_catalog.sum((late ->> i.id::text)::bigint), 0)::bigint AS late_events,
           pg_catalog.max(delay) AS max_delay,
           pg_catalog.count(*) FILTER (WHERE events > 0 AND arrived - before > i.max_silence) AS silences,
           pg_catalog.max(arrived) FILTER (WHERE events > 0) AS last_arrival,
           pg_catalog.max(clock) AS clock,
           pg_catalog.max(arrived) FILTER (WHERE clock > i.clock) AS clock_set,
           COALESCE(pg_catalog.sum(events * pg_catalog.exp(LEAST(GREATEST(
               pg_catalog.date_part('epoch', arrived - pg_catalog.clock_timestamp()) / 10, -50), 0))) / 10, 0) AS rate
    FROM (SELECT *, GREATEST(i.last_arrival, pg_catalog.lag(arrived) OVER (PARTITION BY events > 0 ORDER BY arrived)) AS before
          FROM replication.stream_arrivals WHERE stream_id = i.stream_id) a) a;
COMMENT ON VIEW replication.stream_totals IS 'Internal: the counters of stream_items, with the arrivals added.';

CREATE VIEW replication.streams WITH (security_barrier) AS
SELECT i.relation::text AS name, i.kind, s.relation::text AS stream, t.events,
       pg_catalog.round(t.rate, 3)::float8 AS rate, NULLIF(t.clock, '-infinity') AS clock,
       i.lateness, t.late_events, t.max_delay, q.silence,
       t.silences + (q.silence > i.max_silence)::int AS silences, i.retention, i.last_error
FROM replication.stream_items i
JOIN replication.stream_items s ON s.id = i.stream_id
JOIN replication.stream_totals t ON t.id = i.id
JOIN pg_catalog.pg_class c ON c.oid = i.relation,
LATERAL (SELECT GREATEST(pg_catalog.clock_timestamp() - t.last_arrival, '0') AS silence) q
WHERE replication.may_watch(c.relowner)
ORDER BY i.stream_id, i.id;
COMMENT ON VIEW replication.streams IS 'Each stream, window and pattern, with its rate, lateness and silence.';
GRANT SELECT ON replication.streams TO PUBLIC;
