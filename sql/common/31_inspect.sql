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
    PERFORM idempotency._require_closed(), idempotency._check_key(scope, key);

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

CREATE OR REPLACE FUNCTION idempotency.list_keys(
    scope text, subject text DEFAULT NULL, after_key text DEFAULT '', max_keys integer DEFAULT 100)
    RETURNS SETOF idempotency.key_record ROWS 100
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_custom_plan AS $$
<<list_keys>>
DECLARE
    scope text COLLATE "C" := scope;
    subject text COLLATE "C" := subject;
    after_key text COLLATE "C" := coalesce(after_key, '');
    called_at timestamptz := clock_timestamp();
BEGIN
    PERFORM idempotency._require_closed(), idempotency._check_text('scope', scope),
            CASE WHEN subject IS NOT NULL THEN idempotency._check_text('subject', subject) END,
            idempotency._check_text('after_key', after_key, 0), idempotency._check_not_null('max_keys', max_keys IS NULL);
    IF max_keys <= 0 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'max_keys must be positive';
    END IF;

    RETURN QUERY
    SELECT k.scope, k.key, k.operation, k.state, k.in_doubt, k.erased, k.attempt, k.subject,
           k.status, k.result, k.body, k.checkpoint, k.created_at, k.lease_until,
           CASE WHEN NOT k.in_doubt THEN k.expires_at END
      FROM (SELECT *, idempotency._in_doubt(state, takeover, lease_until, called_at) AS in_doubt
              FROM idempotency.idempotency_keys) k
     WHERE k.scope = list_keys.scope AND k.key > after_key
       AND (list_keys.subject IS NULL OR k.subject = list_keys.subject)
       AND NOT idempotency._expired(k.state, k.takeover, k.expires_at, called_at)
     ORDER BY k.key LIMIT max_keys;
END $$;

COMMENT ON FUNCTION idempotency.list_keys IS 'a page of a scope''s records, in the order of their keys';
COMMENT ON FUNCTION idempotency.inspect IS 'what happened to a key, without its request';
