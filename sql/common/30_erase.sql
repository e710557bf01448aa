-- A whole scope, or its records of one key or subject.  Plain SQL, so that erasing
-- by subject uses an index on it if there is one.
CREATE OR REPLACE FUNCTION idempotency._erase(scope text, key text, subject text) RETURNS bigint
    LANGUAGE plpgsql SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    called_at timestamptz := clock_timestamp();
    erased_rows bigint;
BEGIN
    -- An expired record is absent to every caller, but the person's data is
    -- still in it until the purge comes by.  This goes first, so that the update
    -- finds a record that a concurrent writer brought back to life.
    DELETE FROM idempotency.idempotency_keys k
     WHERE k.scope = _erase.scope
       AND (_erase.key IS NULL
            OR (k.key = _erase.key AND (k.scope, k.key) >= (idempotency._by_primary_key(_erase.scope), _erase.key)))
       AND (_erase.subject IS NULL OR k.subject = _erase.subject)
       AND idempotency._expired(k.state, k.takeover, k.expires_at, called_at);

    UPDATE idempotency.idempotency_keys k
       SET erased = true, fingerprint = NULL, subject = NULL,
           checkpoint = NULL, result = NULL, body = NULL
     WHERE k.scope = _erase.scope
       AND (_erase.key IS NULL
            OR (k.key = _erase.key AND (k.scope, k.key) >= (idempotency._by_primary_key(_erase.scope), _erase.key)))
       AND (_erase.subject IS NULL OR k.subject = _erase.subject)
       AND NOT k.erased
       AND NOT idempotency._expired(k.state, k.takeover, k.expires_at, called_at);
    GET DIAGNOSTICS erased_rows = ROW_COUNT;

    RETURN erased_rows;
END $$;

CREATE OR REPLACE FUNCTION idempotency.erase(scope text, key text DEFAULT NULL, subject text DEFAULT NULL)
    RETURNS bigint
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM idempotency._require_closed(), idempotency._check_text('scope', scope);
    IF (key IS NULL) = (subject IS NULL) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'exactly one of key and subject must be given',
            HINT = 'To erase a whole scope, call idempotency.erase_scope().';
    END IF;
    PERFORM idempotency._check_text(CASE WHEN key IS NULL THEN 'subject' ELSE 'key' END,
                                    coalesce(key, subject));
    RETURN idempotency._erase(scope COLLATE "C", key, subject);
END $$;

CREATE OR REPLACE FUNCTION idempotency.erase_scope(scope text) RETURNS bigint
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM idempotency._require_closed(), idempotency._check_text('scope', scope);
    RETURN idempotency._erase(scope COLLATE "C", NULL, NULL);
END $$;

COMMENT ON FUNCTION idempotency._erase IS 'internal: the work of erase() and erase_scope()';
COMMENT ON FUNCTION idempotency.erase_scope IS 'remove the payload of all keys of a scope';
