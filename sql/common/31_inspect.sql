CREATE OR REPLACE FUNCTION idempotency.inspect(scope text, key text)
    RETURNS SETOF idempotency.key_record ROWS 1
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_custom_plan AS $$
<<inspect>>
DECLARE
    scope text COLLATE "C" := scope;
    key text COLLATE "C" := key;
    called_at timestamptz := clock_timestamp();
BEGIN
    PERFORM idempotency._check_key(scope, key);

    RETURN QUERY
    SELECT k.scope, k.key, k.operation, k.state, k.in_doubt, k.erased, k.attempt, k.subject,
           k.status, k.result, k.body, k.checkpoint, k.created_at, k.lease_until,
           CASE WHEN NOT k.in_doubt THEN k.expires_at END
      FROM (SELECT *, idempotency._in_doubt(state, takeover, lease_until, called_at) AS in_doubt
              FROM idempotency.idempotency_keys) k
     WHERE k.scope = inspect.scope AND k.key = inspect.key
       AND (k.scope, k.key) >= (idempotency._by_primary_key(inspect.scope), inspect.key)
       AND NOT idempotency._expired(k.state, k.takeover, k.expires_at, called_at);
END $$;

COMMENT ON FUNCTION idempotency.inspect IS 'what happened to a key, without its request';
