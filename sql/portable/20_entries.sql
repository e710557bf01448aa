-- SETOF makes "(claim(...)).*" claim once, and not once for each column.  The
-- work_mem keeps a large replay out of a temporary file.
CREATE OR REPLACE FUNCTION idempotency.claim(
    scope text, key text, fingerprint bytea, operation text DEFAULT '',
    ttl interval DEFAULT NULL, lease interval DEFAULT NULL, wait interval DEFAULT NULL,
    takeover boolean DEFAULT false, subject text DEFAULT NULL, token uuid DEFAULT NULL)
    RETURNS SETOF idempotency.claim_result ROWS 1
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path = pg_catalog, pg_temp SET work_mem = '1GB' SET enable_seqscan = off AS $$
#variable_conflict use_variable
DECLARE
    snapshot bytea;
    seen record;
    new_ttl interval;
    new_lease interval;
    at timestamptz;
    expiry timestamptz;
BEGIN
    -- The plainest claim is spared even the calls of _request() and _acquire_at_once().
    IF scope <> '' AND key <> '' AND operation IS NOT NULL AND takeover IS NOT NULL
       AND greatest(octet_length(scope), octet_length(key), octet_length(operation)) <= 255
       AND coalesce(octet_length(fingerprint), 32) = 32 AND subject IS NULL AND coalesce(ttl, lease, wait) IS NULL
       AND current_setting('transaction_read_only') = 'off' AND NOT idempotency._has_citus() THEN
        LOCK ONLY idempotency.idempotency_keys IN ROW EXCLUSIVE MODE;
        snapshot := idempotency._snapshot();
        SELECT k.xmax, k.erased, k.operation, k.fingerprint, k.attempt, k.state, k.result, k.status, k.body,
               k.created_at, k.expires_at
          INTO seen FROM idempotency.idempotency_keys k
         WHERE k.scope = scope COLLATE "C" AND k.key = key COLLATE "C"
           AND (idempotency._has_no_added_index()
                OR (k.scope, k.key) >= (idempotency._by_primary_key(scope COLLATE "C"), key COLLATE "C"));
        IF FOUND THEN
            IF seen.state IN ('completed', 'failed') AND NOT seen.erased AND seen.xmax = '0'
               AND seen.operation = operation COLLATE "C" AND seen.fingerprint IS NOT DISTINCT FROM fingerprint
               AND seen.expires_at > clock_timestamp() THEN
                RETURN NEXT ROW('replay', NULL, seen.attempt, seen.state, seen.result, seen.status, seen.body,
                                NULL, NULL, seen.created_at, seen.expires_at)::idempotency.claim_result;
                RETURN;
            END IF;
        ELSIF NOT idempotency._reserve(scope COLLATE "C", key) THEN
            NULL;
        ELSIF idempotency._is_still_new(scope COLLATE "C", key, snapshot) THEN
            SELECT p.ttl, p.lease INTO new_ttl, new_lease FROM idempotency.policies p
             WHERE p.operation = operation COLLATE "C";
            IF FOUND OR current_setting('idempotency.default_ttl', true) <> ''
                     OR current_setting('idempotency.default_lease', true) <> '' THEN
                new_ttl := idempotency._term('ttl', new_ttl, '24 h');
                new_lease := idempotency._term('lease', new_lease, '60 s');
            ELSE
                new_ttl := '24 h';
                new_lease := '60 s';
            END IF;
            token := coalesce(token, gen_random_uuid());
            at := clock_timestamp();
            expiry := at + new_lease + new_ttl;
            INSERT INTO idempotency.idempotency_keys
                   (scope, key, operation, fingerprint, token, attempt, takeover, erased,
                    state, created_at, purge_after, lease_until, expires_at)
            VALUES (scope, key, operation, fingerprint, token, 1, takeover, false,
                    'processing', at, date_bin('1 s', at + new_ttl, timestamptz 'epoch'), at + new_lease, expiry)
            ON CONFLICT DO NOTHING;
            IF FOUND THEN
                RETURN NEXT ROW('acquired', token, 1, 'processing', NULL, NULL, NULL, NULL, NULL, at, expiry)
                            ::idempotency.claim_result;
                RETURN;
            END IF;
        END IF;
    END IF;
    RETURN NEXT idempotency._request('claim', scope COLLATE "C", key, fingerprint, operation,
                                     ttl, lease, wait, takeover, subject, token);
END $$;

CREATE OR REPLACE FUNCTION idempotency._claim(scope text, key text, fingerprint bytea, operation text)
    RETURNS bytea
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN record_send(idempotency._request('claim', scope COLLATE "C", key, fingerprint, operation));
END $$;

CREATE OR REPLACE FUNCTION idempotency.verify(
    scope text, key text, fingerprint bytea, operation text DEFAULT '')
    RETURNS SETOF idempotency.claim_result ROWS 1
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET work_mem = '1GB' AS $$
BEGIN
    RETURN NEXT idempotency._request('verify', scope COLLATE "C", key, fingerprint, operation);
END $$;

CREATE OR REPLACE FUNCTION idempotency.recover(scope text, key text, lease interval DEFAULT NULL)
    RETURNS SETOF idempotency.claim_result ROWS 1
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET work_mem = '1GB' AS $$
BEGIN
    RETURN NEXT idempotency._request('recover', scope COLLATE "C", key, NULL, '', lease => lease);
END $$;
