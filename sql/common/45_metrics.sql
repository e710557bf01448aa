-- A label in Prometheus text format, which has these three escapes.
CREATE OR REPLACE FUNCTION idempotency._label(name text, value text) RETURNS text
    LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('%s="%s"', name,
                  replace(replace(replace(value, E'\\', E'\\\\'), '"', E'\\"'), E'\n', E'\\n'))
$$;

COMMENT ON FUNCTION idempotency._label IS 'internal: one escaped label for metrics()';

-- Every series names its database, so that the output of several databases
-- can go through one exporter.
CREATE OR REPLACE FUNCTION idempotency.metrics() RETURNS text
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    h idempotency.health;
    -- The bounds of replay_age_histogram, in seconds.
    bounds constant text[] := '{1,10,60,600,3600,21600,86400,604800,+Inf}';
    database_label text := idempotency._label('database', current_database());
    exposition text;
BEGIN
    PERFORM idempotency._require_closed();
    SELECT * INTO h FROM idempotency.health;

    WITH counters AS (
        SELECT c.*,
               database_label || ',' ||
               coalesce(idempotency._label('operation', c.operation), 'overflow="true"') AS labels
          FROM idempotency._counters() c
         WHERE h.preloaded OR NOT EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_idempotency')
    ), samples (family, type, help, suffix, labels, bucket, value) AS (
        SELECT family, type, help, '', database_label, NULL::bigint, value
          FROM (VALUES
            ('preloaded', 'gauge', 'Whether the purge worker and the counters are loaded.', h.preloaded::int::numeric),
            ('last_purge_timestamp_seconds', 'gauge', 'When a purge last ran.', extract(epoch FROM h.last_purge_at)),
            ('purged_total', 'counter', 'Expired records deleted.', h.purged),
            ('purge_lag_seconds', 'gauge', 'How long the next record to purge has been expired.', extract(epoch FROM h.purge_lag)),
            ('purge_failing', 'gauge', 'Whether the last purge failed.', (h.last_error IS NOT NULL)::int),
            ('keys_in_doubt', 'gauge', 'Keys that wait to be settled with recover().', h.in_doubt),
            ('oldest_in_doubt_timestamp_seconds', 'gauge', 'When the oldest of them fell in doubt.', extract(epoch FROM h.oldest_in_doubt)),
            ('table_size_bytes', 'gauge', 'Size of the keys table with its indexes.', h.table_size)
          ) v (family, type, help, value)
        UNION ALL
        SELECT family, type, help, suffix, labels, NULL, value
          FROM counters, LATERAL (VALUES
            ('acquired_total', 'counter', 'Claims that acquired the key.', '', acquired::numeric),
            ('replayed_total', 'counter', 'Duplicates answered with the stored result.', '', replayed),
            ('in_progress_total', 'counter', 'Duplicates that found the first request running.', '', in_progress),
            ('mismatched_total', 'counter', 'Keys reused for another request.', '', mismatched),
            ('in_doubt_total', 'counter', 'Claims that found the key in doubt.', '', in_doubt),
            ('takeovers_total', 'counter', 'Keys taken from an owner whose lease had lapsed.', '', takeovers),
            ('completed_total', 'counter', 'Successes stored.', '', completed),
            ('failed_total', 'counter', 'Final errors stored.', '', failed),
            ('released_total', 'counter', 'Keys released for another attempt.', '', released),
            ('stale_tokens_total', 'counter', 'Calls refused because the caller was not the owner.', '', stale_tokens),
            ('late_retries_total', 'counter', 'Claims that found an expired record.', '', late_retries),
            ('finish_max_seconds', 'gauge', 'Longest time from claim to finish.', '', extract(epoch FROM max_finish_time)),
            ('finish_seconds', 'summary', 'Time from claim to finish.', '_sum', extract(epoch FROM total_finish_time)),
            ('finish_seconds', 'summary', 'Time from claim to finish.', '_count', CASE WHEN h.preloaded THEN completed + failed END),
            ('replay_age_seconds', 'histogram', 'Age of results when replayed.', '_sum', extract(epoch FROM total_replay_age)),
            ('replay_age_seconds', 'histogram', 'Age of results when replayed.', '_count', CASE WHEN h.preloaded THEN replayed END)
          ) v (family, type, help, suffix, value)
        UNION ALL
        SELECT 'replay_age_seconds', 'histogram', 'Age of results when replayed.',
               '_bucket', labels, bucket, sum(replays) OVER (PARTITION BY labels ORDER BY bucket)
          FROM counters, unnest(replay_age_histogram) WITH ORDINALITY b (replays, bucket)
    ), families AS (
        SELECT family,
               format(E'# HELP idempotency_%1$s %2$s\n# TYPE idempotency_%1$s %3$s\n', family, help, type) ||
               string_agg(format(E'idempotency_%s%s{%s%s} %s\n', family, suffix, labels,
                                 ',' || idempotency._label('le', bounds[bucket]), trim_scale(value)),
                          '' ORDER BY labels COLLATE "C", bucket, suffix) AS lines
          FROM samples
         WHERE value IS NOT NULL
         GROUP BY family, type, help
    )
    SELECT string_agg(lines, '' ORDER BY family COLLATE "C") INTO exposition FROM families;

    RETURN exposition;
END $$;
