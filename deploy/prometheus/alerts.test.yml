# For `promtool test rules`: each story sets off the alerts that it lists, and no other.
rule_files: [alerts.yml]

tests:
  - name: a takeover, a short outage and an old dead letter
    interval: 1m
    input_series:
      - { series: 'strandline_active{connector="shop",instance="a"}', values: 1x140 0x10 }
      - { series: 'strandline_active{connector="shop",instance="b"}', values: 0x141 1x9 }
      - { series: 'strandline_ready{connector="shop",instance="a"}', values: 1x145 0 0 1x2 }
      - { series: 'strandline_errors_total{connector="shop",instance="a",kind="database"}', values: 0x145 5 9 9x2 }
      - { series: 'strandline_errors_total{connector="shop",instance="a",kind="fenced"}', values: 0x140 1x10 }
      - { series: 'strandline_dead_letter_rows_total{connector="shop",instance="a",table="public.orders"}', values: 0 4x150 }
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 149m
        exp_samples: []

  - name: a first load
    interval: 1m
    input_series:
      - { series: 'strandline_active{connector="shop",instance="a"}', values: 1x20 }
      - { series: 'strandline_ready{connector="shop",instance="a"}', values: 0x20 }
      - { series: 'strandline_errors_total{connector="shop",instance="a",kind="database"}', values: 0x20 }
      - { series: 'strandline_lag_seconds{connector="shop",instance="a"}', values: 0+60x20 }
    promql_expr_test:
      - expr: *firing
        eval_time: 12m
        exp_samples: []

  - name: the standby is down
    interval: 1m
    input_series:
      - { series: 'strandline_active{connector="shop",instance="a"}', values: 1x20 }
      - { series: 'up{job="strandline",instance="b"}', values: 1 0x20 }
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="StrandlineReplicaDown"}', value: 1 }

  - name: a replica behind the annotated service is down, and so is another service
    interval: 1m
    input_series:
      - { series: 'strandline_active{connector="shop",instance="a"}', values: 1x20 }
      - { series: 'up{job="kubernetes-service-endpoints",app_kubernetes_io_name="strandline",instance="b"}', values: 1 0x20 }
      - { series: 'up{job="kubernetes-service-endpoints",app_kubernetes_io_name="other",instance="c"}', values: 1 0x20 }
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="StrandlineReplicaDown"}', value: 1 }

  - name: one table is held, and another is paused
    interval: 1m
    input_series:
      - { series: 'strandline_active{connector="shop",instance="a"}', values: 1x20 }
      - { series: 'strandline_table_lag_seconds{connector="shop",table="public.orders",reason="held"}', values: 0+60x20 }
      - { series: 'strandline_table_lag_seconds{connector="shop",table="public.notes",reason="paused"}', values: 0+60x20 }
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="StrandlineTableHeld"}', value: 1 }

  - name: every replica has vanished
    interval: 1m
    input_series:
      - { series: 'strandline_active{connector="shop",instance="a"}', values: 1 stale }
      - { series: 'strandline_active{connector="shop",instance="b"}', values: 0 stale }
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="StrandlineNoActiveReplica"}', value: 1 }

  - name: a crash loop
    interval: 1m
    input_series:
      - { series: 'strandline_start_time_seconds{connector="shop",instance="a"}', values: 0+60x10 }
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="StrandlineRestarting"}', value: 1 }

  - name: a long outage
    interval: 1m
    input_series:
      - { series: 'strandline_ready{connector="shop",instance="a"}', values: 1 0x20 }
      - { series: 'strandline_errors_total{connector="shop",instance="a",kind="kafka"}', values: 0+2x20 }
      - { series: 'strandline_lag_seconds{connector="shop",instance="a"}', values: 0+60x20 }
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="StrandlineFailing"}', value: 1 }
          - { labels: '{alertname="StrandlineLagging"}', value: 1 }

  - name: max_deletes holds a cycle
    interval: 1m
    input_series:
      - { series: 'strandline_ready{connector="shop",instance="a"}', values: 1 0x20 }
      - { series: 'strandline_errors_total{connector="shop",instance="a",kind="held"}', values: 0+12x20 }
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="StrandlineHeld"}', value: 1 }

  - name: two owners
    interval: 1m
    input_series:
      - { series: 'strandline_errors_total{connector="shop",instance="a",kind="fenced"}', values: 0+1x20 }
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="StrandlineFencedRepeatedly"}', value: 1 }

  - name: rows in the first cycle after a start
    interval: 1m
    input_series:
      - { series: 'strandline_missed_rows_total{connector="shop",instance="a",table="public.orders"}', values: _x5 2x20 }
      - { series: 'strandline_dead_letter_rows_total{connector="shop",instance="a",table="public.orders"}', values: _x5 1x20 }
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="StrandlineSweepFoundChanges"}', value: 1 }
          - { labels: '{alertname="StrandlineDeadLetters"}', value: 1 }

  - name: rows in a later cycle
    interval: 1m
    input_series:
      - { series: 'strandline_missed_rows_total{connector="shop",instance="a",table="public.orders"}', values: 0x130 2x20 }
      - { series: 'strandline_dead_letter_rows_total{connector="shop",instance="a",table="public.orders"}', values: 0x130 1x20 }
    promql_expr_test:
      - expr: *firing
        eval_time: 140m
        exp_samples:
          - { labels: '{alertname="StrandlineSweepFoundChanges"}', value: 1 }
          - { labels: '{alertname="StrandlineDeadLetters"}', value: 1 }

  - name: a subscriber's target is down, and another subscriber has stopped
    interval: 1m
    input_series:
      - { series: 'strandline_apply_ready{connector="shop",instance="c"}', values: 0x20 }
      - { series: 'strandline_apply_errors_total{connector="shop",instance="c",kind="database"}', values: 0+9x20 }
      - { series: 'strandline_apply_lag_seconds{connector="shop",instance="c"}', values: 0+60x20 }
      - { series: 'up{app_kubernetes_io_name="strandline-apply",instance="d"}', values: 1 0x20 }
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 19m
        exp_samples:
          - { labels: '{alertname="StrandlineApplyDown"}', value: 1 }
          - { labels: '{alertname="StrandlineApplyFailing"}', value: 1 }
          - { labels: '{alertname="StrandlineApplyLagging"}', value: 1 }
