CREATE OR REPLACE FUNCTION idempotency.forget(scope text, key text) RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_custom_plan AS $$
<<forget>>
DECLARE
    scope text COLLATE "C" := scope;
    key text COLLATE "C" := key;
    called_at timestamptz := clock_timestamp();
    was_live boolean;
    rest idempotency.claim_result;
BEGIN
    PERFORM idempotency._require_closed(), idempotency._check_key(scope, key),
            idempotency._check_writable('forget'), idempotency._open();

    -- The delete may wait for a retry that is running.  Its result must stay, so
    -- only the attempt that had ended before the wait is deleted.
    DELETE FROM idempotency.idempotency_keys k
     WHERE k.scope = forget.scope AND k.key = forget.key
       AND (k.scope, k.key) >= (idempotency._by_primary_key(forget.scope), forget.key)
       AND k.token = (SELECT k.token FROM idempotency.idempotency_keys k
                       WHERE k.scope = forget.scope AND k.key = forget.key
                         AND (k.scope, k.key) >= (idempotency._by_primary_key(forget.scope), forget.key))
       AND (k.state <> 'processing' OR idempotency._expired(k.state, k.takeover, k.expires_at, called_at))
    RETURNING k.expires_at > called_at INTO was_live;
    IF FOUND THEN
        RETURN was_live;
    END IF;

    -- Unlike a query, verify() sees a claim that has not committed.
    SELECT * INTO rest FROM idempotency.verify(scope, key, NULL);
    IF rest.outcome <> 'available' OR rest.state IS NOT NULL THEN
        RAISE SQLSTATE 'ID003' USING
            MESSAGE = 'key is not finished',
            DETAIL = CASE WHEN rest.state = 'processing' AND rest.expires_at IS NULL THEN 'It is in doubt.'
                          WHEN rest.state <> 'processing' THEN 'A request has just acquired it.'
                          ELSE 'It is in progress.' END,
            HINT = 'Let it finish, or settle it with idempotency.recover(), and look at it again.';
    END IF;
    RETURN false;
END $$;

COMMENT ON FUNCTION idempotency.forget IS 'delete a finished or released record, so that its key runs again';
