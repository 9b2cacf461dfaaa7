# For "promtool test rules": each alert fires for the flow that deserves it, and for no other.
rule_files: [../../monitoring/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'replication_flow_state_info{flow="broken",state="failed"}', values: 1x20}
      - {series: 'replication_flow_state_info{flow="stuck",state="retrying"}', values: 1x7 stale}
      - {series: 'replication_flow_state_info{flow="stuck",state="waiting"}', values: _x8 1x12}
      - {series: 'replication_flow_state_info{flow="brief",state="retrying"}', values: _x12 1x8}
      - {series: 'replication_flow_state_info{flow="slow",state="replicating"}', values: 1x20}
      - {series: 'replication_flow_lag_seconds{flow="slow"}', values: 400x20}
      - {series: 'replication_flow_healthy{flow="slow"}', values: 0x20}
      - {series: 'replication_flow_state_info{flow="nightly",state="scheduled"}', values: 1x20}
      - {series: 'replication_flow_lag_seconds{flow="nightly"}', values: 40000x20}
      - {series: 'replication_flow_healthy{flow="nightly"}', values: 1x20}
      - {series: 'replication_flow_source_backlog_bytes{flow="slow"}', values: 6000000000x20}
      - {series: 'replication_flow_source_backlog_bytes{flow="nightly"}', values: 4000000000x20}
      - {series: 'replication_flow_rejects{flow="slow"}', values: 2x20}
      - {series: 'replication_flow_rejects{flow="nightly"}', values: 0x20}
      - {series: 'replication_stream_failing{name="alarms"}', values: 1x20}
      - {series: 'replication_derived_table_failing{name="totals"}', values: 0x20}
    alert_rule_test:
      - alertname: ReplicationFlowFailed
        eval_time: 16m
        exp_alerts:
          - exp_labels: {flow: broken, state: failed, severity: critical}
            exp_annotations:
              summary: Flow broken has failed. replication.flow_status has the error and its remedy.
      - alertname: ReplicationFlowStuck
        eval_time: 16m
        exp_alerts:
          - exp_labels: {flow: stuck, severity: warning}
            exp_annotations:
              summary: Flow stuck has been waiting or retrying for 15 minutes. replication.flow_status says for what.
      - alertname: ReplicationFlowLagging
        eval_time: 16m
        exp_alerts:
          - exp_labels: {flow: slow, severity: warning}
            exp_annotations:
              summary: Flow slow is more than five minutes behind.
      - alertname: ReplicationSourceBacklog
        eval_time: 16m
        exp_alerts:
          - exp_labels: {flow: slow, severity: warning}
            exp_annotations:
              summary: The source keeps more than 5 GB for flow slow. Resume or stop the flow before that disk fills.
      - alertname: ReplicationRowsRejected
        eval_time: 16m
        exp_alerts:
          - exp_labels: {flow: slow, severity: warning}
            exp_annotations:
              summary: Flow slow has rows in quarantine. See replication.rejects.
      - alertname: ReplicationResultFailing
        eval_time: 16m
        exp_alerts:
          - exp_labels: {name: alarms, severity: warning}
            exp_annotations:
              summary: alarms is not kept up to date. See last_error in replication.derived_tables or replication.streams.
      - {alertname: ReplicationMetricsMissing, eval_time: 16m, exp_alerts: []}
  - interval: 1m
    alert_rule_test:
      - alertname: ReplicationMetricsMissing
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: No flow is reported. Check the exporter, and that its role is a member of pg_monitor.
