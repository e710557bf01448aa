-- PL/pgSQL prepares each expression afresh in each transaction that reaches it, so
-- a plain key reaches few, and what is rare stands in functions of its own.

CREATE OR REPLACE FUNCTION idempotency._http_check_request(method text, target text, documentation_url text)
    RETURNS void IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql AS $$
BEGIN
    PERFORM idempotency._check_text('method', method), idempotency._check_not_null('target', target IS NULL);
    IF method !~ '^[A-Za-z-]+$' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'method is not an HTTP method', HINT = 'Pass the method alone, such as POST.';
    ELSIF documentation_url !~ E'^[!#-;=\x3f-~]+$' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'documentation_url is not a URL', HINT = 'Percent-encode spaces, quotes and what is not ASCII.';
    END IF;
END $$;

-- The name of the policy that a route without an operation prefers.  The method is in capitals.
CREATE OR REPLACE FUNCTION idempotency._http_route(method text, target text) RETURNS text IMMUTABLE PARALLEL SAFE
    RETURN method || ' ' || split_part(target COLLATE "C", chr(63), 1);

-- The operation under which a request that met a mismatch claims again.  A route
-- may be given a name, or lose it, between a request and its retry.  So for the
-- same fingerprint, its bare method and a name stand for each other.
CREATE OR REPLACE FUNCTION idempotency._http_operation(
    scope text, key text, fingerprint bytea, method text, operation text) RETURNS text
    LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    unnamed constant text[] := ARRAY['', 'GET', 'HEAD', 'POST', 'PUT', 'PATCH', 'DELETE', 'OPTIONS', method];
    stored record;
BEGIN
    SELECT k.operation, k.fingerprint INTO stored FROM idempotency.idempotency_keys k
     WHERE k.scope = scope AND k.key = key AND (k.scope, k.key) >= (idempotency._by_primary_key(scope), key)
       AND NOT idempotency._expired(k.state, k.takeover, k.expires_at, statement_timestamp());

    -- The extension's claim sees a record that is newer than the snapshot.
    IF NOT FOUND AND current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
        RAISE serialization_failure USING MESSAGE = 'could not serialize access due to concurrent update';
    END IF;
    RETURN CASE WHEN stored.fingerprint = fingerprint
                 AND ((operation = method AND stored.operation <> ALL (unnamed))
                      OR (stored.operation = method AND operation <> ALL (unnamed)))
                THEN stored.operation ELSE operation END;
END $$;

-- SETOF makes "(http_begin(...)).*" claim once, and not once for each column.
-- The work_mem keeps a large replay out of a temporary file.
CREATE OR REPLACE FUNCTION idempotency.http_begin(
    scope text, key_header text, method text, target text, content_type text DEFAULT NULL, body bytea DEFAULT NULL,
    operation text DEFAULT NULL, ignore text[] DEFAULT '{}',
    ttl interval DEFAULT NULL, lease interval DEFAULT NULL, wait interval DEFAULT NULL,
    takeover boolean DEFAULT false, subject text DEFAULT NULL, token uuid DEFAULT NULL,
    documentation_url text DEFAULT NULL)
    RETURNS SETOF idempotency.http_answer ROWS 1
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET work_mem = '1GB' AS $$
#variable_conflict use_variable
DECLARE
    key text COLLATE "C" := key_header;
    header record;
    policy record;
    fingerprint bytea;
    claimed idempotency.claim_result;
BEGIN
    IF (idempotency._require_closed() AND method COLLATE "C" IN ('POST', 'PATCH', 'PUT', 'DELETE') AND target IS NOT NULL
        AND (documentation_url IS NULL OR documentation_url COLLATE "C" ~ '^[0-9A-Za-z_.:/#-]+$')
        AND octet_length(key) <= 255 AND key ~ '^[0-9A-Za-z_.:-]+$') IS NOT TRUE THEN
        PERFORM idempotency._check_text('scope', scope),
                idempotency._http_check_request(method COLLATE "C", target, documentation_url);
        method := upper(method COLLATE "C");
        header := idempotency._http_key(key);
        IF header.problem IS NOT NULL THEN
            RETURN NEXT idempotency._http_problem(header.problem COLLATE "C", NULL, documentation_url, NULL);
            RETURN;
        END IF;
        key := header.key;
    END IF;

    -- The record is filed under the method all the same: 1.1 compares it exactly.
    IF operation IS NULL AND idempotency._may_have_policy(idempotency._http_route(method, target)) THEN
        SELECT p.ttl, p.lease INTO policy FROM idempotency.policies p
         WHERE p.operation = idempotency._http_route(method, target) COLLATE "C";
        IF FOUND THEN
            ttl := coalesce(ttl, policy.ttl);
            lease := coalesce(lease, policy.lease);
        END IF;
    END IF;

    fingerprint := idempotency._fingerprint_request(body, content_type COLLATE "C", target, ignore);
    claimed := idempotency._claim_for_http(scope COLLATE "C", key, fingerprint, coalesce(operation, method),
                                           ttl, lease, wait, takeover, subject, token);
    IF claimed.outcome = 'mismatch' THEN
        operation := idempotency._http_operation(scope COLLATE "C", key, fingerprint, method, coalesce(operation, method));
        SELECT * INTO claimed FROM idempotency.claim(scope COLLATE "C", key, fingerprint, operation,
                                                     ttl, lease, wait, takeover, subject, token);
    END IF;

    IF claimed.token IS NOT NULL THEN
        RETURN NEXT ROW('acquired', key, claimed.token, claimed.attempt, claimed.checkpoint,
                        idempotency._derive_key(scope, key, ''), NULL, NULL, NULL)::idempotency.http_answer;
    ELSIF claimed.outcome = 'replay'
          AND (claimed.body <> '' OR claimed.result -> 'too_large' IS DISTINCT FROM 'true') THEN
        RETURN NEXT ROW('replay', key, NULL, claimed.attempt, NULL, NULL, coalesce(claimed.status, 200),
                        idempotency._http_lasting_headers(claimed.result -> 'headers') || '{"idempotent-replayed": "true"}',
                        coalesce(claimed.body, ''))::idempotency.http_answer;
    ELSE
        RETURN NEXT idempotency._http_problem(replace(claimed.outcome, 'replay', 'erased') COLLATE "C", key,
                                              documentation_url, claimed.retry_after);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION idempotency.http_lease(method text, target text, operation text DEFAULT NULL)
    RETURNS interval
    STABLE LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
BEGIN
    PERFORM idempotency._require_closed(), idempotency._http_check_request(method COLLATE "C", target, NULL),
            idempotency._check_text('operation', coalesce(operation, ''), 0);
    method := upper(method COLLATE "C");
    RETURN coalesce(
        (SELECT p.lease FROM idempotency.policies p
          WHERE p.operation = coalesce(operation COLLATE "C", idempotency._http_route(method, target))),
        (SELECT p.lease FROM idempotency.policies p WHERE operation IS NULL AND p.operation = method COLLATE "C"),
        idempotency._default_lease());
END $$;

COMMENT ON FUNCTION idempotency._http_check_request IS 'internal: refuse a bad method, target or documentation_url';
COMMENT ON FUNCTION idempotency._http_route IS 'internal: a request''s method and path, as a policy names them';
COMMENT ON FUNCTION idempotency._http_operation IS 'internal: the operation that a request shares with its record, else its own';
COMMENT ON FUNCTION idempotency.http_begin IS 'claim the key of an HTTP request, or get the response to send instead';
COMMENT ON FUNCTION idempotency.http_lease IS 'the lease that http_begin() uses when it is given none';
