# Alert rules for Prometheus. docs/operations.md says what to do for each.
# `namespace` keeps connectors of one name apart, and does no harm where there is no such label.
groups:
  - name: strandline
    rules:
      - alert: StrandlineReplicaDown
        # Annotated services share one job, and are told apart by their labels.
        expr: (up{job=~".*strandline.*"} or up{app_kubernetes_io_name="strandline"}) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The replica {{ $labels.instance }} does not answer."

      - alert: StrandlineNoActiveReplica
        expr: |
          group by (namespace, connector) (last_over_time(strandline_active[1d]))
            unless on (namespace, connector) strandline_active == 1
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: "No replica of {{ $labels.connector }} is running cycles."

      - alert: StrandlineRestarting
        expr: changes(strandline_start_time_seconds[30m]) >= 3
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} of {{ $labels.connector }} has started {{ $value }} times in 30 minutes."

      # Being unready is not enough: a first load is unready too.
      - alert: StrandlineFailing
        expr: increase(strandline_errors_total{kind!="held"}[3m]) > 0 and ignoring (kind) strandline_ready == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.connector }} keeps failing with errors of the kind {{ $labels.kind }}."

      - alert: StrandlineHeld
        expr: increase(strandline_errors_total{kind="held"}[10m]) > 0 and ignoring (kind) strandline_ready == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.connector }} publishes nothing until somebody lets its cycle through."

      # A pause is planned, and a table that waits does so for one of the two.
      - alert: StrandlineTableHeld
        expr: strandline_table_lag_seconds{reason=~"held|stuck"} > 300
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.connector }} has held {{ $labels.table }} for {{ $value | humanizeDuration }}."

      - alert: StrandlineLagging
        expr: strandline_lag_seconds > 600
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The topics of {{ $labels.connector }} are {{ $value | humanizeDuration }} behind the database."

      - alert: StrandlineFencedRepeatedly
        expr: sum by (namespace, connector) (increase(strandline_errors_total{kind="fenced"}[30m])) >= 3
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.connector }} keeps losing its transactional id."

      # A table's counters appear with its first cycle, whose count increase() does not see.
      - alert: StrandlineSweepFoundChanges
        expr: |
          increase(strandline_missed_rows_total[1h]) > 0
            or (strandline_missed_rows_total > 0 unless last_over_time(strandline_missed_rows_total[1h] offset 1h))
        labels: { severity: warning }
        annotations:
          summary: "The method of {{ $labels.table }} in {{ $labels.connector }} overlooks changes, so they arrive late."

      - alert: StrandlineDeadLetters
        expr: |
          increase(strandline_dead_letter_rows_total[1h]) > 0
            or (strandline_dead_letter_rows_total > 0 unless last_over_time(strandline_dead_letter_rows_total[1h] offset 1h))
        labels: { severity: warning }
        annotations:
          summary: "Rows of {{ $labels.table }} went to {{ $labels.connector }}.dead-letter instead of their topic."

  - name: strandline-apply
    rules:
      - alert: StrandlineApplyDown
        expr: up{app_kubernetes_io_name="strandline-apply"} == 0 or changes(strandline_apply_start_time_seconds[30m]) >= 3
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The subscriber {{ $labels.instance }} does not answer, or keeps restarting."

      - alert: StrandlineApplyFailing
        expr: increase(strandline_apply_errors_total[3m]) > 0 and ignoring (kind) strandline_apply_ready == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "A subscriber of {{ $labels.connector }} keeps failing with errors of the kind {{ $labels.kind }}."

      - alert: StrandlineApplyLagging
        expr: strandline_apply_lag_seconds > 600
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A target of {{ $labels.connector }} is {{ $value | humanizeDuration }} behind its topics."
