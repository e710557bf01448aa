-- The subquery reads the wall clock once for each query.  The barrier keeps
-- other keys from the functions in a reader's WHERE.
CREATE OR REPLACE VIEW idempotency.in_doubt WITH (security_barrier) AS
SELECT scope, key, operation, attempt, subject, checkpoint, erased, created_at, lease_until
  FROM idempotency.idempotency_keys
 WHERE idempotency._in_doubt(state, takeover, lease_until, (SELECT clock_timestamp()));

CREATE OR REPLACE VIEW idempotency.stats AS
SELECT operation, acquired, replayed, in_progress, mismatched, in_doubt, takeovers,
       completed, failed, released, stale_tokens, late_retries,
       total_finish_time / nullif(completed + failed, 0) AS mean_finish_time,
       max_finish_time, max_replay_age, replay_age_histogram, stats_reset
  FROM idempotency._counters();

-- The planner drops the scan for in-doubt keys unless its columns are read.
CREATE OR REPLACE VIEW idempotency.health AS
SELECT worker.preloaded, worker.last_purge_at, worker.purged,
       coalesce((SELECT statement_timestamp() - expires_at
                   FROM idempotency.idempotency_keys
                  WHERE purge_after <= statement_timestamp()
                    AND idempotency._expired(state, takeover, expires_at, statement_timestamp())
                  ORDER BY purge_after LIMIT 1), '0') AS purge_lag,
       worker.last_error, doubts.in_doubt, doubts.oldest_in_doubt,
       pg_total_relation_size('idempotency.idempotency_keys') AS table_size
  FROM idempotency._worker_status() worker
  LEFT JOIN (SELECT count(*) AS in_doubt, min(lease_until) AS oldest_in_doubt
               FROM idempotency.in_doubt) doubts ON true;

-- Only a preloaded library counts each operation apart.
CREATE OR REPLACE VIEW idempotency.ttl_report AS
SELECT operation, coalesce(p.ttl, c.last_ttl, idempotency._default_ttl()) AS ttl,
       c.max_replay_age AS oldest_replay,
       coalesce(c.replayed, uncounted) AS replayed, coalesce(c.late_retries, uncounted) AS late_retries
  FROM idempotency._counters() c FULL JOIN idempotency.policies p USING (operation),
       (SELECT CASE WHEN preloaded THEN 0 END FROM idempotency._worker_status()) w (uncounted);

-- A key with no payload, or one imported for any payload, equals no other.
CREATE OR REPLACE FUNCTION idempotency.suspected_duplicates(within interval)
    RETURNS TABLE (scope text, operation text, fingerprint bytea,
                   earlier_key text, key text, created_at timestamptz, gap interval)
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    called_at timestamptz := clock_timestamp();
BEGIN
    PERFORM idempotency._require_closed();
    IF suspected_duplicates.within IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'within must not be null';
    ELSIF suspected_duplicates.within <= '0' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'within must be positive';
    END IF;

    RETURN QUERY
    SELECT *
      FROM (SELECT k.scope, k.operation, k.fingerprint, lag(k.key) OVER same_request, k.key,
                   k.created_at, k.created_at - lag(k.created_at) OVER same_request AS gap
              FROM idempotency.idempotency_keys k
             WHERE k.fingerprint <> ''
               AND NOT idempotency._expired(k.state, k.takeover, k.expires_at, called_at)
            WINDOW same_request AS (PARTITION BY k.scope, k.operation, k.fingerprint
                                    ORDER BY k.created_at, k.key)) pairs
     WHERE pairs.gap <= suspected_duplicates.within
     ORDER BY pairs.created_at;
END $$;

COMMENT ON VIEW idempotency.in_doubt IS 'keys whose owner went silent: settle each with recover()';
COMMENT ON VIEW idempotency.stats IS 'counters for each operation in this database; those that share a row have a NULL operation';
COMMENT ON VIEW idempotency.health IS 'the state of the purge and of the keys table';
COMMENT ON VIEW idempotency.ttl_report IS 'each operation''s ttl beside how late its retries come';
