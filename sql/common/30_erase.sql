-- Plain SQL, so that erasing by subject uses an index on it if there is one.
CREATE OR REPLACE FUNCTION idempotency.erase(scope text, key text DEFAULT NULL, subject text DEFAULT NULL)
    RETURNS bigint
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_custom_plan AS $$
<<erase>>
DECLARE
    scope text COLLATE "C" := scope;
    key text COLLATE "C" := key;
    subject text COLLATE "C" := subject;
    called_at timestamptz := clock_timestamp();
    erased_rows bigint;
BEGIN
    PERFORM idempotency._check_text('scope', scope);
    IF (key IS NULL) = (subject IS NULL) THEN
        RAISE invalid_parameter_value USING MESSAGE = 'exactly one of key and subject must be given';
    END IF;
    PERFORM idempotency._check_text(CASE WHEN key IS NULL THEN 'subject' ELSE 'key' END,
                                    coalesce(key, subject));

    -- An expired record is absent to every caller, but the person's data is
    -- still in it until the purge comes by.  This goes first, so that the update
    -- finds a record that a concurrent writer brought back to life.
    DELETE FROM idempotency.idempotency_keys k
     WHERE k.scope = erase.scope
       AND (erase.key IS NULL
            OR (k.key = erase.key AND (k.scope, k.key) >= (idempotency._by_primary_key(erase.scope), erase.key)))
       AND (erase.subject IS NULL OR k.subject = erase.subject)
       AND idempotency._expired(k.state, k.takeover, k.expires_at, called_at);

    UPDATE idempotency.idempotency_keys k
       SET erased = true, fingerprint = NULL, subject = NULL,
           checkpoint = NULL, result = NULL, body = NULL
     WHERE k.scope = erase.scope
       AND (erase.key IS NULL
            OR (k.key = erase.key AND (k.scope, k.key) >= (idempotency._by_primary_key(erase.scope), erase.key)))
       AND (erase.subject IS NULL OR k.subject = erase.subject)
       AND NOT k.erased
       AND NOT idempotency._expired(k.state, k.takeover, k.expires_at, called_at);
    GET DIAGNOSTICS erased_rows = ROW_COUNT;

    RETURN erased_rows;
END $$;
