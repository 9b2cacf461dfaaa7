# Alert rules for Prometheus; see docs/monitoring.md.
groups:
  - name: replication
    rules:
      - alert: ReplicationFlowFailed
        expr: >-
          replication_flow_state_info{state="failed"}
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            Flow {{ $labels.flow }} has failed. replication.flow_status has the error and its remedy.
      - alert: ReplicationFlowStuck
        expr: >-
          max without (state) (replication_flow_state_info{state=~"retrying|waiting|stopping|dropping"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            Flow {{ $labels.flow }} has been waiting or retrying for 15 minutes. replication.flow_status says for what.
      - alert: ReplicationFlowLagging
        expr: >-
          replication_flow_lag_seconds > 300 and replication_flow_healthy == 0
          and ignoring (state, capture) replication_flow_state_info{state="replicating"}
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            Flow {{ $labels.flow }} is more than five minutes behind.
      - alert: ReplicationSourceBacklog
        expr: >-
          replication_flow_source_backlog_bytes > 5 * 1024 ^ 3
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            The source keeps more than 5 GB for flow {{ $labels.flow }}. Resume or stop the flow before that disk fills.
      - alert: ReplicationRowsRejected
        expr: >-
          replication_flow_rejects > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            Flow {{ $labels.flow }} has rows in quarantine. See replication.rejects.
      - alert: ReplicationResultFailing
        expr: >-
          replication_derived_table_failing == 1 or replication_stream_failing == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.name }} is not kept up to date. See last_error in replication.derived_tables or replication.streams.
      - alert: ReplicationMetricsMissing
        expr: >-
          absent(replication_flow_healthy)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            No flow is reported. Check the exporter, and that its role is a member of pg_monitor.
