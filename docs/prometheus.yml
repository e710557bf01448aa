# What Prometheus needs to scrape sql-exporter.yml and to apply alerts.yml.
rule_files:
  - alerts.yml

scrape_configs:
  - job_name: pg_idempotency
    static_configs:
      - targets: ['localhost:9237']
    # The exporter names a series after its query.  Give it the name that
    # idempotency.metrics() would, which is the one that the alerts use.
    metric_relabel_configs:
      - source_labels: [__name__, col]
        regex: sql_idempotency_\w+;(\w+)
        target_label: __name__
        replacement: idempotency_$1
      - source_labels: [__name__]
        regex: idempotency_\w+
        target_label: col
        replacement: ''
