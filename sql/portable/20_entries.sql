-- SETOF makes "(claim(...)).*" claim once, and not once for each column.  The
-- work_mem keeps a large replay out of a temporary file.
CREATE OR REPLACE FUNCTION idempotency.claim(
    scope text, key text, fingerprint bytea, operation text DEFAULT '',
    ttl interval DEFAULT NULL, lease interval DEFAULT NULL, wait interval DEFAULT NULL,
    takeover boolean DEFAULT false, subject text DEFAULT NULL, token uuid DEFAULT NULL)
    RETURNS SETOF idempotency.claim_result ROWS 1
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path = pg_catalog, pg_temp SET work_mem = '1GB' AS $$
DECLARE
    answer idempotency.claim_result := idempotency._request('claim', scope COLLATE "C", key, fingerprint, operation,
                                                            ttl, lease, wait, takeover, subject, token);
    snapshot bytea;
    is_clear boolean;
BEGIN
    IF answer.outcome = 'in_progress' THEN
        snapshot := idempotency._snapshot();
        is_clear := idempotency._caller_is_clear(scope COLLATE "C", key, answer, snapshot);
        PERFORM idempotency._refuse_recheck('claim', scope COLLATE "C", key, is_clear)
          WHERE idempotency._may_be_ours(answer);
    END IF;
    RETURN NEXT answer;
END $$;

-- The planner inlines this.
CREATE OR REPLACE FUNCTION idempotency._claim_for_http(
    scope text, key text, fingerprint bytea, operation text,
    ttl interval, lease interval, wait interval, takeover boolean, subject text, token uuid)
    RETURNS idempotency.claim_result LANGUAGE sql AS $$
    SELECT idempotency._request('http_begin', scope, key, fingerprint, operation, ttl, lease, wait, takeover, subject, token)
$$;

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
