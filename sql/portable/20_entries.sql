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
    answer idempotency.claim_result;
BEGIN
    -- The plainest claim is spared even the call of _request().
    IF scope <> '' AND key <> '' AND operation IS NOT NULL AND takeover IS NOT NULL
       AND greatest(octet_length(scope), octet_length(key), octet_length(operation)) <= 255
       AND coalesce(octet_length(fingerprint), 32) = 32 AND subject IS NULL AND coalesce(ttl, lease, wait) IS NULL
       AND current_setting('transaction_read_only') = 'off' AND NOT idempotency._has_citus() THEN
        LOCK idempotency.idempotency_keys IN ROW EXCLUSIVE MODE;
        snapshot := idempotency._snapshot();
        SELECT k.xmax, k.erased, k.operation, k.fingerprint, k.attempt, k.state, k.result, k.status, k.body,
               k.created_at, k.expires_at
          INTO seen FROM idempotency.idempotency_keys k
         WHERE k.scope = scope AND k.key = key
           AND (idempotency._has_no_added_index() OR (k.scope, k.key) >= (idempotency._by_primary_key(scope), key));
        IF NOT FOUND THEN
            answer := idempotency._acquire_at_once('claim', scope, key, fingerprint, operation,
                                                   NULL, NULL, takeover, NULL, token, snapshot);
            IF answer.outcome IS NOT NULL THEN
                RETURN NEXT answer;
                RETURN;
            END IF;
        ELSIF seen.state IN ('completed', 'failed') AND NOT seen.erased AND seen.xmax = '0' AND seen.operation = operation
              AND seen.fingerprint IS NOT DISTINCT FROM fingerprint AND seen.expires_at > clock_timestamp() THEN
            RETURN NEXT ROW('replay', NULL, seen.attempt, seen.state, seen.result, seen.status, seen.body,
                            NULL, NULL, seen.created_at, seen.expires_at)::idempotency.claim_result;
            RETURN;
        END IF;
    END IF;
    RETURN NEXT idempotency._request('claim', scope, key, fingerprint, operation,
                                     ttl, lease, wait, takeover, subject, token);
END $$;

CREATE OR REPLACE FUNCTION idempotency._claim(scope text, key text, fingerprint bytea, operation text)
    RETURNS bytea
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN record_send(idempotency._request('claim', scope, key, fingerprint, operation));
END $$;

CREATE OR REPLACE FUNCTION idempotency.verify(
    scope text, key text, fingerprint bytea, operation text DEFAULT '')
    RETURNS SETOF idempotency.claim_result ROWS 1
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET work_mem = '1GB' AS $$
BEGIN
    RETURN NEXT idempotency._request('verify', scope, key, fingerprint, operation);
END $$;

CREATE OR REPLACE FUNCTION idempotency.recover(scope text, key text, lease interval DEFAULT NULL)
    RETURNS SETOF idempotency.claim_result ROWS 1
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET work_mem = '1GB' AS $$
BEGIN
    RETURN NEXT idempotency._request('recover', scope, key, NULL, '', lease => lease);
END $$;
