-- Here and in forget(), a plan that was cached while the table was empty must
-- still use the index.
CREATE OR REPLACE FUNCTION idempotency.inspect(scope text, key text)
    RETURNS SETOF idempotency.key_record ROWS 1
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    called_at timestamptz := clock_timestamp();
BEGIN
    PERFORM idempotency._check_key(scope, key);

    RETURN QUERY
    SELECT k.scope, k.key, k.operation, k.state, k.in_doubt, k.erased, k.attempt, k.subject,
           k.status, k.result, k.body, k.checkpoint, k.created_at, k.lease_until,
           CASE WHEN NOT k.in_doubt THEN k.expires_at END
      FROM (SELECT *, state = 'processing' AND NOT takeover AND lease_until <= called_at AS in_doubt
              FROM idempotency.idempotency_keys) k
     WHERE k.scope = inspect.scope AND k.key = inspect.key
       AND (k.expires_at > called_at OR k.in_doubt);
END $$;

COMMENT ON FUNCTION idempotency.inspect IS 'what happened to a key, without its request';
