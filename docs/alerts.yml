# Prometheus alert rules, for idempotency.metrics() or sql-exporter.yml.
# operations.md says what to do about each.
groups:
  - name: pg_idempotency
    rules:
      - alert: IdempotencyKeysInDoubt
        expr: idempotency_keys_in_doubt > 0
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: Keys in {{ $labels.database }} wait for recover(), and their retries are refused.

      - alert: IdempotencyPurgeLagging
        expr: idempotency_purge_lag_seconds > 3600
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Records in {{ $labels.database }} are still there an hour after they expired.

      - alert: IdempotencyPurgeFailing
        expr: idempotency_purge_failing == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The purge worker fails in {{ $labels.database }}. See last_error in idempotency.health.

      # The second condition keeps a few mistakes on a quiet endpoint from alerting.
      - alert: IdempotencyMismatchRate
        expr: |
          rate(idempotency_mismatched_total[15m])
            > 0.01 * (rate(idempotency_acquired_total[15m]) + rate(idempotency_replayed_total[15m]))
          and increase(idempotency_mismatched_total[15m]) >= 10
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Clients of {{ $labels.operation }} reuse keys for different requests.

      # The exporter goes on serving its last values when its queries fail.
      - alert: IdempotencyExporterFailing
        expr: sql_exporter_last_scrape_failed{sql_job="pg_idempotency"} == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The exporter cannot read {{ $labels.database }}, so the other alerts cannot fire.
