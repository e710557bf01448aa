-- Counters that survive a rollback and make no row hot need shared memory, so
-- the views answer as those of an extension that was not preloaded.

CREATE OR REPLACE FUNCTION idempotency._no_counters() RETURNS void
    LANGUAGE plpgsql AS $$
BEGIN
    RAISE object_not_in_prerequisite_state USING
        MESSAGE = 'the portable edition has no counters',
        HINT = 'Counters need the extension pg_idempotency in shared_preload_libraries.';
END $$;

COMMENT ON FUNCTION idempotency._no_counters IS 'internal: explain that this edition has no counters';

CREATE OR REPLACE FUNCTION idempotency._counters(
    OUT operation text, OUT acquired bigint, OUT replayed bigint, OUT in_progress bigint,
    OUT mismatched bigint, OUT in_doubt bigint, OUT takeovers bigint, OUT completed bigint,
    OUT failed bigint, OUT released bigint, OUT stale_tokens bigint, OUT late_retries bigint,
    OUT total_finish_time interval, OUT max_finish_time interval,
    OUT total_replay_age interval, OUT max_replay_age interval, OUT last_ttl interval,
    OUT replay_age_histogram bigint[], OUT stats_reset timestamptz)
    RETURNS SETOF record ROWS 50
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM idempotency._no_counters();
END $$;

CREATE OR REPLACE FUNCTION idempotency.stats_reset() RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM idempotency._no_counters();
END $$;

CREATE OR REPLACE FUNCTION idempotency._worker_status(
    OUT preloaded boolean, OUT last_purge_at timestamptz, OUT purged bigint, OUT last_error text)
    RETURN (false, NULL::timestamptz, NULL::bigint, NULL::text);
