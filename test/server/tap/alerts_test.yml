# promtool's unit tests for docs/alerts.yml, run by 213_metrics.pl.
rule_files:
  - ../../../docs/alerts.yml

tests:
  - name: keys that stay in doubt alert, and those settled soon do not
    interval: 1m
    input_series:
      - series: idempotency_keys_in_doubt{database="stuck"}
        values: 1+0x30
      - series: idempotency_keys_in_doubt{database="settled"}
        values: 1+0x10 0+0x20
    alert_rule_test:
      - eval_time: 10m
        alertname: IdempotencyKeysInDoubt
      - eval_time: 20m
        alertname: IdempotencyKeysInDoubt
        exp_alerts:
          - exp_labels: {severity: critical, database: stuck}
            exp_annotations:
              summary: Keys in stuck wait for recover(), and their retries are refused.

  - name: a stopped or failing purge alerts, and one lock timeout does not
    interval: 1m
    input_series:
      - series: idempotency_purge_lag_seconds{database="stopped"}
        values: 0+60x90
      - series: idempotency_purge_lag_seconds{database="healthy"}
        values: 59+0x90
      - series: idempotency_purge_failing{database="stopped"}
        values: 1+0x90
      - series: idempotency_purge_failing{database="healthy"}
        values: 0+0x18 1 1 0+0x70
    alert_rule_test:
      - eval_time: 70m
        alertname: IdempotencyPurgeLagging
      - eval_time: 80m
        alertname: IdempotencyPurgeLagging
        exp_alerts:
          - exp_labels: {severity: warning, database: stopped}
            exp_annotations:
              summary: Records in stopped are still there an hour after they expired.
      - eval_time: 20m
        alertname: IdempotencyPurgeFailing
        exp_alerts:
          - exp_labels: {severity: warning, database: stopped}
            exp_annotations:
              summary: The purge worker fails in stopped. See last_error in idempotency.health.

  - name: mismatches alert when they are both many and a large share
    interval: 1m
    input_series:
      - series: idempotency_mismatched_total{operation="broken"}
        values: 0+5x40
      - series: idempotency_acquired_total{operation="broken"}
        values: 0+100x40
      - series: idempotency_replayed_total{operation="broken"}
        values: 0+0x40
      - series: idempotency_mismatched_total{operation="busy"}
        values: 0+5x40
      - series: idempotency_acquired_total{operation="busy"}
        values: 0+300x40
      - series: idempotency_replayed_total{operation="busy"}
        values: 0+300x40
      - series: idempotency_mismatched_total{operation="quiet"}
        values: 0+0.25x40
      - series: idempotency_acquired_total{operation="quiet"}
        values: 0+1x40
      - series: idempotency_replayed_total{operation="quiet"}
        values: 0+0x40
    alert_rule_test:
      - eval_time: 35m
        alertname: IdempotencyMismatchRate
        exp_alerts:
          - exp_labels: {severity: warning, operation: broken}
            exp_annotations:
              summary: Clients of broken reuse keys for different requests.
