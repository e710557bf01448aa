-- Nearly every call finds no row, a finished row that matches, or its own claim.
-- _acquire_at_once(), _request(), claim() and complete() deal with just those cases
-- as the machine would, and leave it the rest.
--
-- PL/pgSQL prepares each expression afresh in each transaction that reaches it, and
-- a call costs as much as several.  So these shortcuts have few of either, and no
-- _record.  What they share is in SQL, which the planner inlines.

-- Announce a key that had no row; false if inserting it might wait.
CREATE OR REPLACE FUNCTION idempotency._reserve(scope text, key text) RETURNS boolean
    RETURN NOT idempotency._keeps_snapshot()
       -- The first branch is what _announce() does for a transaction's first key.
       AND CASE WHEN nullif(current_setting('idempotency_portable.keys_locked', true), '') IS NULL
                 AND pg_try_advisory_xact_lock(idempotency._key_lock(scope, key))
                THEN set_config('idempotency_portable.keys_locked', '1', true) IS NOT NULL
                ELSE idempotency._announce(scope, key) END
       AND NOT idempotency._batch_is_open(idempotency._batch_lock(scope));

-- If anything committed before we had the lock, it may have been this key, and the
-- insert would wait for an owner who is finishing it.  An expression has one
-- snapshot, from its start, so this cannot share one with _reserve().
CREATE OR REPLACE FUNCTION idempotency._is_still_new(scope text, key text, snapshot bytea) RETURNS boolean
    RETURN (idempotency._snapshot() = snapshot) IS TRUE OR NOT idempotency._has_row(scope, key);

-- A ttl or lease: the policy's, else the setting's, else the fallback.
CREATE OR REPLACE FUNCTION idempotency._term(name text, policy interval, fallback interval) RETURNS interval STABLE
    RETURN coalesce(idempotency._duration(name, coalesce(
               policy, nullif(current_setting('idempotency.default_' || name, true), '')::interval)), fallback);

-- Acquire a key that had no row in a snapshot; NULL if anything is in the way.
CREATE OR REPLACE FUNCTION idempotency._acquire_at_once(
    call text, scope text, key text, fingerprint bytea, operation text,
    ttl interval, lease interval, takeover boolean, subject text, token uuid, snapshot bytea)
    RETURNS idempotency.claim_result LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    policy_ttl interval;
    policy_lease interval;
    at timestamptz;
BEGIN
    IF NOT idempotency._reserve(scope, key) THEN
        RETURN NULL;
    ELSIF NOT idempotency._is_still_new(scope, key, snapshot) THEN
        RETURN NULL;
    END IF;

    SELECT p.ttl, p.lease INTO policy_ttl, policy_lease FROM idempotency.policies p WHERE p.operation = operation;
    ttl := coalesce(ttl, idempotency._term('ttl', policy_ttl, '24 h'));
    lease := CASE call WHEN 'first_time' THEN '0' ELSE coalesce(lease, idempotency._term('lease', policy_lease, '60 s')) END;
    token := coalesce(token, gen_random_uuid());
    at := clock_timestamp();

    INSERT INTO idempotency.idempotency_keys
           (scope, key, operation, fingerprint, subject, token, attempt, takeover, erased,
            state, created_at, purge_after, lease_until, expires_at)
    VALUES (scope, key, operation, fingerprint, subject, token, 1, takeover, false,
            CASE WHEN call = 'first_time' THEN 'completed' ELSE 'processing' END,
            at, date_bin('1 s', at + ttl, timestamptz 'epoch'), at + lease, at + lease + ttl)
    ON CONFLICT DO NOTHING;
    RETURN CASE WHEN FOUND THEN
        ROW('acquired', token, 1, CASE WHEN call = 'first_time' THEN 'completed' ELSE 'processing' END,
            NULL, NULL, NULL, NULL, NULL, at, at + lease + ttl)::idempotency.claim_result END;
END $$;

COMMENT ON FUNCTION idempotency._reserve IS 'internal: announce a new key, and see that nothing stands in its way';
COMMENT ON FUNCTION idempotency._is_still_new IS 'internal: whether a reserved key still has no row';
COMMENT ON FUNCTION idempotency._term IS 'internal: the ttl or lease of a new key that was given none';
COMMENT ON FUNCTION idempotency._acquire_at_once IS 'internal: acquire a new key that nothing stands in the way of';
