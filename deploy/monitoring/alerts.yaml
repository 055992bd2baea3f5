# docs/monitoring.md says what to do about each. The scrape job is assumed to be named olstream.
groups:
  - name: olstream
    rules:
      - alert: OlstreamWorkerDown
        expr: up{job="olstream"} == 0
        for: 3m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not answer. Its last log line says why it stopped."

      # A worker that stops for good takes its series with it, so look at what was there before.
      - alert: OlstreamJobDown
        expr: >-
          count by (job_name) (max_over_time(olstream_partitions[1d]))
          unless (sum by (job_name) (olstream_partitions) > 0)
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: "No worker holds a partition of {{ $labels.job_name }}."

      - alert: OlstreamStuck
        expr: olstream_loop_age_seconds > 120
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The loop of {{ $labels.instance }} is not going round."

      - alert: OlstreamNotCommitting
        expr: >-
          sum by (job_name, instance) (olstream_lag) > 0
          and sum by (job_name, instance) (increase(olstream_commits_total[5m])) == 0
          and sum by (job_name, instance) (olstream_restoring_partitions) == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has input waiting and commits nothing."

      - alert: OlstreamFallingBehind
        expr: >-
          sum by (job_name) (olstream_lag) > 100000
          and sum by (job_name) (olstream_lag) > sum by (job_name) (olstream_lag offset 10m)
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The lag of {{ $labels.job_name }} keeps growing."

      - alert: OlstreamManyRejects
        expr: >-
          sum by (job_name) (rate(olstream_rejects_total[10m]))
          > 0.01 * sum by (job_name) (rate(olstream_rows_total[10m]))
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job_name }} rejects more than 1 row for each 100 that it fits."

      - alert: OlstreamAborting
        expr: sum by (job_name) (increase(olstream_aborts_total[15m])) > 5
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job_name }} keeps aborting transactions."

      - alert: OlstreamLongRestore
        expr: olstream_restoring_partitions > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has been restoring for 15 minutes."

      - alert: OlstreamCheckpointsFailing
        expr: increase(olstream_checkpoint_failures_total[10m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot write checkpoints, so its next start will be slow."
