# For Debian's prometheus-sql-exporter, as /etc/prometheus-sql-exporter.yml.
# It works with either edition.  List a connection for each database, as a role
# with the level "monitor".  prometheus.yml turns each column into a metric.
jobs:
  - name: pg_idempotency
    # Counting the keys in doubt scans the table, unless you index them.
    interval: 1m
    connections:
      - postgres://exporter@localhost:5432/shop?sslmode=disable
    queries:
      - name: idempotency_health
        help: The state of the purge and of the keys table.
        values: [preloaded, purge_lag_seconds, purge_failing, keys_in_doubt, table_size_bytes]
        query: |
          SELECT preloaded::int,
                 extract(epoch FROM purge_lag) AS purge_lag_seconds,
                 (last_error IS NOT NULL)::int AS purge_failing,
                 in_doubt AS keys_in_doubt,
                 table_size AS table_size_bytes
            FROM idempotency.health

      # The extension has counters only where it is preloaded.
      - name: idempotency_counters
        help: How calls were answered.
        allow_zero_rows: true
        labels: [operation, overflow]
        values: [acquired_total, replayed_total, in_progress_total, mismatched_total, in_doubt_total,
                 takeovers_total, completed_total, failed_total, released_total, stale_tokens_total,
                 late_retries_total]
        query: |
          SELECT coalesce(operation, '') AS operation,
                 CASE WHEN operation IS NULL THEN 'true' ELSE '' END AS overflow,
                 acquired AS acquired_total, replayed AS replayed_total,
                 in_progress AS in_progress_total, mismatched AS mismatched_total,
                 in_doubt AS in_doubt_total, takeovers AS takeovers_total,
                 completed AS completed_total, failed AS failed_total, released AS released_total,
                 stale_tokens AS stale_tokens_total, late_retries AS late_retries_total
            FROM idempotency.stats
           WHERE (SELECT preloaded FROM idempotency.health)
              OR NOT EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_idempotency')
