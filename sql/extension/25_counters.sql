-- What the monitoring views read from shared memory.

CREATE OR REPLACE FUNCTION idempotency._counters(
    OUT operation text, OUT acquired bigint, OUT replayed bigint, OUT in_progress bigint,
    OUT mismatched bigint, OUT in_doubt bigint, OUT takeovers bigint, OUT completed bigint,
    OUT failed bigint, OUT released bigint, OUT stale_tokens bigint, OUT late_retries bigint,
    OUT total_finish_time interval, OUT max_finish_time interval,
    OUT total_replay_age interval, OUT max_replay_age interval, OUT last_ttl interval,
    OUT replay_age_histogram bigint[], OUT stats_reset timestamptz)
    RETURNS SETOF record ROWS 50
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_counters';

CREATE OR REPLACE FUNCTION idempotency._worker_status(
    OUT preloaded boolean, OUT last_purge_at timestamptz, OUT purged bigint, OUT last_error text)
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_worker_status';

CREATE OR REPLACE FUNCTION idempotency.stats_reset() RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_stats_reset';
