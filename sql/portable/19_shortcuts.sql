-- Nearly every call finds no row, a finished row that matches, or its own claim.
-- These two answer just those cases, as the machine would, and leave it the rest.
--
-- PL/pgSQL prepares each expression afresh in each transaction, and runs PERFORM
-- as a whole query.  So they have few expressions, and build no _record.

-- NULL unless this is a replay or a new key.  The arguments have been checked.
CREATE OR REPLACE FUNCTION idempotency._claim_at_once(
    call text, scope text, key text, fingerprint bytea, operation text,
    ttl interval, lease interval, takeover boolean, subject text, token uuid)
    RETURNS idempotency.claim_result LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    answer idempotency.claim_result;
    has_row boolean;
    policy_ttl interval;
    policy_lease interval;
    state text := 'processing';
    at timestamptz;
    lease_until timestamptz;
    expires_at timestamptz;
    purge_after timestamptz;
BEGIN
    IF call = 'verify' OR idempotency._open() THEN
        SELECT CASE WHEN k.state IN ('completed', 'failed') AND NOT k.erased AND (k.xmax = '0' OR k.xmax = k.xmin)
                     AND k.operation = operation AND k.fingerprint IS NOT DISTINCT FROM fingerprint THEN 'replay' END,
               NULL::uuid, k.attempt, k.state, k.result, k.status, k.body, NULL::jsonb, NULL::interval,
               k.created_at, k.expires_at
          INTO answer FROM idempotency.idempotency_keys k
         WHERE k.scope = scope AND k.key = key AND (k.scope, k.key) >= (idempotency._by_primary_key(scope), key);
    END IF;
    IF FOUND THEN
        RETURN CASE WHEN answer.expires_at > clock_timestamp() THEN answer END;
    ELSIF call IN ('verify', 'recover') THEN
        IF NOT idempotency._key_is_locked(idempotency._key_lock(scope, key)) THEN
            answer.outcome := 'available';
            answer.attempt := 1;
        END IF;
        RETURN answer;
    ELSIF idempotency._keeps_snapshot() OR NOT idempotency._announce(scope, key)
          OR idempotency._batch_is_open(idempotency._batch_lock(scope)) THEN
        RETURN NULL;
    END IF;

    -- A row may have come before we had the lock, and the insert would wait for its owner.
    SELECT EXISTS (SELECT FROM idempotency.idempotency_keys k
                    WHERE k.scope = scope AND k.key = key
                      AND (k.scope, k.key) >= (idempotency._by_primary_key(scope), key)),
           p.ttl, p.lease
      INTO has_row, policy_ttl, policy_lease
      FROM (SELECT) one LEFT JOIN idempotency.policies p ON p.operation = operation;
    IF has_row THEN
        RETURN NULL;
    END IF;
    ttl := coalesce(ttl, idempotency._duration('ttl', coalesce(
               policy_ttl, nullif(current_setting('idempotency.default_ttl', true), '')::interval)), '24 h');
    lease := coalesce(lease, idempotency._duration('lease', coalesce(
                 policy_lease, nullif(current_setting('idempotency.default_lease', true), '')::interval)), '60 s');
    IF call = 'first_time' THEN
        state := 'completed';
        lease := '0';
    END IF;

    at := clock_timestamp();
    token := coalesce(token, gen_random_uuid());
    lease_until := at + lease;
    expires_at := lease_until + ttl;
    purge_after := date_bin('1 s', at + ttl, timestamptz 'epoch');
    INSERT INTO idempotency.idempotency_keys
           (scope, key, operation, fingerprint, subject, state, token, attempt, takeover, erased,
            created_at, purge_after, lease_until, expires_at)
    VALUES (scope, key, operation, fingerprint, subject, state, token, 1, takeover, false,
            at, purge_after, lease_until, expires_at)
    ON CONFLICT DO NOTHING;
    RETURN CASE WHEN FOUND THEN ROW('acquired', token, 1, state, NULL, NULL, NULL, NULL, NULL, at, expires_at)
                                ::idempotency.claim_result END;
END $$;

-- False unless a small result has ended an attempt whose row nobody has locked,
-- so that the clock was not read before a wait.  Only good arguments find a row.
CREATE OR REPLACE FUNCTION idempotency._end_at_once(
    ending text, scope text, key text, token uuid, result jsonb, status integer, body bytea)
    RETURNS boolean LANGUAGE plpgsql SET enable_seqscan = off AS $$
#variable_conflict use_variable
DECLARE
    at timestamptz;
BEGIN
    IF idempotency._json_size(result) + coalesce(octet_length(body), 0)
       > least(60000, pg_size_bytes(nullif(current_setting('idempotency.max_result_size', true), '')))
       OR current_setting('transaction_read_only') = 'on' OR NOT idempotency._open() THEN
        RETURN false;
    END IF;

    -- The sum is done in UTC, where a day has 24 hours.
    at := clock_timestamp();
    UPDATE idempotency.idempotency_keys k
       SET state = ending, result = result, status = status, body = body, checkpoint = NULL, lease_until = at,
           expires_at = timezone(interval '0', timezone(interval '0', at) + (k.expires_at - k.lease_until))
     WHERE k.scope = scope AND k.key = key AND (k.scope, k.key) >= (idempotency._by_primary_key(scope), key)
       AND k.token = token AND k.state = 'processing' AND k.expires_at > at AND NOT k.erased AND k.xmax = '0';
    RETURN FOUND;
END $$;

COMMENT ON FUNCTION idempotency._claim_at_once IS 'internal: answer a replay or acquire a new key';
COMMENT ON FUNCTION idempotency._end_at_once IS 'internal: end an attempt that nothing stands in the way of';
