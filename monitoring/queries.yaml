# Queries for postgres_exporter; see docs/monitoring.md.

replication_flow:
  query: |
    SELECT current_database() AS datname, flow, healthy::int, rejects,
           extract(epoch FROM lag)::float8 AS lag_seconds, source_backlog_bytes
    FROM replication.flow_status
  metrics:
    - datname: {usage: LABEL}
    - flow: {usage: LABEL}
    - healthy: {usage: GAUGE, description: 1 unless the flow needs attention}
    - lag_seconds: {usage: GAUGE, description: How old the target may be}
    - source_backlog_bytes: {usage: GAUGE, description: What the source keeps for the flow}
    - rejects: {usage: GAUGE, description: Rows in quarantine}

replication_flow_state:
  query: |
    SELECT current_database() AS datname, flow, state, capture, 1 AS info FROM replication.flow_status
  metrics:
    - datname: {usage: LABEL}
    - flow: {usage: LABEL}
    - state: {usage: LABEL}
    - capture: {usage: LABEL}
    - info: {usage: GAUGE, description: 1 for the state that the flow is in}

replication_table:
  query: |
    SELECT current_database() AS datname, flow, source_table, rows_loaded,
           inserts AS inserts_total, updates AS updates_total, deletes AS deletes_total
    FROM replication.table_status
  metrics:
    - datname: {usage: LABEL}
    - flow: {usage: LABEL}
    - source_table: {usage: LABEL}
    - rows_loaded: {usage: GAUGE, description: Rows of the latest load}
    - inserts_total: {usage: COUNTER, description: Inserts applied}
    - updates_total: {usage: COUNTER, description: Updates applied}
    - deletes_total: {usage: COUNTER, description: Deletes applied}

replication_load:
  query: |
    SELECT current_database() AS datname, flow, source_table, (percent / 100)::float8 AS done_ratio,
           extract(epoch FROM eta)::float8 AS remaining_seconds
    FROM replication.load_progress
  metrics:
    - datname: {usage: LABEL}
    - flow: {usage: LABEL}
    - source_table: {usage: LABEL}
    - done_ratio: {usage: GAUGE, description: How much of the table is loaded}
    - remaining_seconds: {usage: GAUGE, description: Estimated time to go}

replication_derived_table:
  query: |
    SELECT current_database() AS datname, name, (last_error IS NOT NULL)::int AS failing
    FROM replication.derived_tables
  metrics:
    - datname: {usage: LABEL}
    - name: {usage: LABEL}
    - failing: {usage: GAUGE, description: 1 if the last scheduled refresh failed}

replication_stream:
  query: |
    SELECT current_database() AS datname, name, kind, events AS events_total,
           late_events AS late_events_total, extract(epoch FROM silence)::float8 AS silence_seconds,
           (last_error IS NOT NULL)::int AS failing
    FROM replication.streams
  metrics:
    - datname: {usage: LABEL}
    - name: {usage: LABEL}
    - kind: {usage: LABEL}
    - events_total: {usage: COUNTER, description: Events that have arrived}
    - late_events_total: {usage: COUNTER, description: Events that came too late}
    - silence_seconds: {usage: GAUGE, description: Time since the last event}
    - failing: {usage: GAUGE, description: 1 if its results cannot be computed}
