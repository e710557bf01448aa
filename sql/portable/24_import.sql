CREATE OR REPLACE FUNCTION idempotency.import_key(
    scope text, key text, fingerprint bytea, operation text DEFAULT '',
    any_payload boolean DEFAULT false, state text DEFAULT 'completed',
    result jsonb DEFAULT NULL, status integer DEFAULT NULL, body bytea DEFAULT NULL,
    finished_at timestamptz DEFAULT NULL, ttl interval DEFAULT NULL, subject text DEFAULT NULL)
    RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
<<import_key>>
DECLARE
    scope text COLLATE "C" := scope;
    key text COLLATE "C" := key;
    operation text COLLATE "C" := operation;
    state text COLLATE "C" := state;
    called_at timestamptz := clock_timestamp();
    new_token uuid := gen_random_uuid();
    expiry timestamptz;
    earliest_purge timestamptz;
BEGIN
    PERFORM idempotency._require_closed(), idempotency._check_request(scope, key, fingerprint, operation),
            idempotency._check_not_null('any_payload', any_payload IS NULL),
            idempotency._check_not_null('state', state IS NULL);
    IF any_payload AND fingerprint IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'fingerprint must be null with any_payload';
    ELSIF state NOT IN ('completed', 'failed', 'in_doubt') THEN
        RAISE invalid_parameter_value USING MESSAGE = 'state must be "completed", "failed" or "in_doubt"';
    ELSIF state = 'in_doubt' AND num_nonnulls(result, status, body) > 0 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'a key in doubt has no result, status or body';
    ELSIF NOT isfinite(finished_at) THEN
        RAISE invalid_parameter_value USING MESSAGE = 'finished_at must be finite';
    ELSIF subject IS NOT NULL THEN
        PERFORM idempotency._check_text('subject', subject);
    END IF;
    PERFORM idempotency._check_payload('result with body', result, body);
    ttl := (idempotency._apply_policy(operation, idempotency._duration('ttl', ttl), '0')).ttl;
    PERFORM idempotency._check_writable('import_key'), idempotency._open();

    -- The old store's clock may be ahead of ours.
    finished_at := least(finished_at, called_at);
    expiry := finished_at + ttl;
    earliest_purge := date_bin('1 s', expiry, timestamptz 'epoch');
    IF state = 'in_doubt' THEN
        state := 'processing';
    END IF;
    IF any_payload THEN
        fingerprint := '';
    END IF;

    IF idempotency._expired(state, false, expiry, called_at)
       OR EXISTS (SELECT FROM idempotency.idempotency_keys k
                   WHERE k.scope = import_key.scope AND k.key = import_key.key
                     AND (k.scope, k.key) >= (idempotency._by_primary_key(import_key.scope), import_key.key)
                     AND NOT idempotency._expired(k.state, k.takeover, k.expires_at, called_at)) THEN
        RETURN false;
    ELSIF NOT idempotency._announce(scope, key) THEN
        RETURN false;
    END IF;

    -- Wait for the purge: giving up would leave the key with no record.
    UPDATE idempotency.idempotency_keys k
       SET operation = import_key.operation, fingerprint = import_key.fingerprint, subject = import_key.subject,
           state = import_key.state, token = new_token, attempt = 1, takeover = false, erased = false,
           created_at = finished_at, purge_after = earliest_purge, lease_until = finished_at, expires_at = expiry,
           checkpoint = NULL, result = import_key.result, status = import_key.status, body = import_key.body
     WHERE k.scope = import_key.scope AND k.key = import_key.key
       AND (k.scope, k.key) >= (idempotency._by_primary_key(import_key.scope), import_key.key)
       AND idempotency._expired(k.state, k.takeover, k.expires_at, called_at);
    IF FOUND THEN
        RETURN true;
    END IF;

    INSERT INTO idempotency.idempotency_keys
           (scope, key, operation, fingerprint, subject, state, token, attempt, takeover, erased,
            created_at, purge_after, lease_until, expires_at, result, status, body)
    VALUES (scope, key, operation, fingerprint, subject, state, new_token, 1, false, false,
            finished_at, earliest_purge, finished_at, expiry, result, status, body)
    ON CONFLICT DO NOTHING;
    IF FOUND THEN
        RETURN true;
    ELSIF NOT idempotency._has_row(scope, key) THEN
        PERFORM idempotency._write_was_cancelled();
    END IF;
    RETURN false;
END $$;

COMMENT ON FUNCTION idempotency.import_key IS 'carry over a key from another store';
