# For `promtool test rules`. Each case lists every alert that fires, so none may fire by mistake.
rule_files: [../../deploy/monitoring/alerts.yaml]

tests:
  - name: a healthy job, busy and then idle
    interval: 1m
    input_series:
      - { series: 'up{job="olstream"}', values: 1x40 }
      - { series: 'olstream_partitions{job_name="j"}', values: 4x40 }
      - { series: 'olstream_restoring_partitions{job_name="j"}', values: 0x40 }
      - { series: 'olstream_lag{job_name="j"}', values: 50x20 0x19 }
      - { series: 'olstream_commits_total{job_name="j"}', values: 0+60x20 1200x19 }
      - { series: 'olstream_rows_total{job_name="j"}', values: 0+1000x20 20000x19 }
      - { series: 'olstream_rejects_total{job_name="j"}', values: 0+1x20 20x19 }
    promql_expr_test:
      - { expr: 'max_over_time(ALERTS{alertstate="firing"}[40m])', eval_time: 40m }

  - name: the only worker has stopped, and left service discovery
    interval: 1m
    input_series:
      - { series: 'olstream_partitions{job_name="j"}', values: 4x5 stale }
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="OlstreamJobDown"}', value: 1 }

  - name: a worker that is stuck while its input grows
    interval: 1m
    input_series:
      - { series: 'olstream_loop_age_seconds{job_name="j"}', values: 0+60x30 }
      - { series: 'olstream_lag{job_name="j"}', values: 0+100000x30 }
      - { series: 'olstream_commits_total{job_name="j"}', values: 7x30 }
      - { series: 'olstream_restoring_partitions{job_name="j"}', values: 0x30 }
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="OlstreamStuck"}', value: 1 }
          - { labels: '{alertname="OlstreamNotCommitting"}', value: 1 }
          - { labels: '{alertname="OlstreamFallingBehind"}', value: 1 }

  - name: everything else at once
    interval: 1m
    input_series:
      - { series: 'up{job="olstream"}', values: 0x30 }
      - { series: 'olstream_rows_total{job_name="j"}', values: 0x30 }
      - { series: 'olstream_rejects_total{job_name="j"}', values: 0+10x30 }
      - { series: 'olstream_aborts_total{job_name="j"}', values: 0+1x30 }
      - { series: 'olstream_restoring_partitions{job_name="j"}', values: 1x30 }
      - { series: 'olstream_checkpoint_failures_total{job_name="j"}', values: 0+1x30 }
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="OlstreamWorkerDown"}', value: 1 }
          - { labels: '{alertname="OlstreamManyRejects"}', value: 1 }
          - { labels: '{alertname="OlstreamAborting"}', value: 1 }
          - { labels: '{alertname="OlstreamLongRestore"}', value: 1 }
          - { labels: '{alertname="OlstreamCheckpointsFailing"}', value: 1 }
