-- What a response says of its request, as the table in docs/http.md has it.
CREATE OR REPLACE FUNCTION idempotency._http_verdict(status integer, override text) RETURNS text IMMUTABLE PARALLEL SAFE
    RETURN CASE WHEN override = 'release' THEN 'released'
                WHEN status >= 500 THEN 'unknown'
                WHEN status < 400 OR override IN ('keep', 'keep+withhold') THEN 'final'
                WHEN status IN (401, 403, 425, 429) THEN 'not done'
                WHEN status IN (400, 404, 405, 413, 415, 422) THEN 'invalid'
                WHEN status IN (408, 409) THEN 'unknown'
                ELSE 'final' END;

CREATE OR REPLACE FUNCTION idempotency._http_check_response(
    scope text, key text, token uuid, mode text, status integer, headers jsonb, override text, started boolean)
    RETURNS void STABLE LANGUAGE plpgsql AS $$
BEGIN
    PERFORM idempotency._check_key(scope, key), idempotency._check_not_null('token', token IS NULL),
            idempotency._check_not_null('mode', mode IS NULL), idempotency._check_not_null('status', status IS NULL),
            idempotency._check_not_null('started', started IS NULL), idempotency._check_writable('http_finish');
    IF mode NOT IN ('transaction', 'external') THEN
        RAISE invalid_parameter_value USING MESSAGE = 'mode must be "transaction" or "external"';
    ELSIF status NOT BETWEEN 100 AND 999 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'status must be from 100 to 999';
    ELSIF jsonb_typeof(headers) NOT IN ('object', 'null') THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'headers must be a JSON object', HINT = 'Give each name a string, or an array of strings.';
    ELSIF override NOT IN ('keep', 'release', 'withhold', 'keep+withhold') THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'override must be "keep", "release", "withhold" or "keep+withhold"';
    END IF;
END $$;

-- End an attempt in mode external whose response is not stored.
CREATE OR REPLACE FUNCTION idempotency._http_give_up(scope text, key text, token uuid, verdict text, started boolean)
    RETURNS text LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    is_current boolean;
    may_run_again boolean;
BEGIN
    PERFORM idempotency._open();

    -- If nothing has happened, the next request may differ.  The lock keeps out a
    -- checkpoint, which would show that something has.  Erasure hides whether there was one.
    IF verdict = 'released' OR (verdict = 'not done' AND NOT started) THEN
        PERFORM FROM idempotency.idempotency_keys k
          WHERE k.scope = scope AND k.key = key AND (k.scope, k.key) >= (idempotency._by_primary_key(scope), key)
            AND k.token = token AND k.attempt = 1 AND k.checkpoint IS NULL AND NOT k.erased
            FOR UPDATE;
        IF FOUND THEN
            PERFORM idempotency.release(scope, key, token);
            BEGIN
                DELETE FROM idempotency.idempotency_keys k
                 WHERE k.scope = scope AND k.key = key AND (k.scope, k.key) >= (idempotency._by_primary_key(scope), key);
            EXCEPTION WHEN foreign_key_violation OR restrict_violation THEN
                -- A record that a user's row refers to stays, released.
            END;
            RETURN 'free';
        END IF;
    END IF;

    SELECT k.state = 'processing', k.takeover INTO is_current, may_run_again FROM idempotency.idempotency_keys k
     WHERE k.scope = scope AND k.key = key AND (k.scope, k.key) >= (idempotency._by_primary_key(scope), key)
       AND k.token = token;
    IF verdict = 'released' OR may_run_again THEN
        PERFORM idempotency.release(scope, key, token);
        RETURN 'free';
    END IF;

    -- The lease is left to run out, because the outside call may still be under way.
    -- For a token that is not current, extend() raises the error that says why.
    IF is_current IS NOT TRUE THEN
        PERFORM idempotency.extend(scope, key, token);
    END IF;
    RETURN 'in_doubt';
END $$;

CREATE OR REPLACE FUNCTION idempotency.http_finish(
    scope text, key text, token uuid, mode text, status integer, headers jsonb DEFAULT '{}', body bytea DEFAULT '',
    override text DEFAULT NULL, started boolean DEFAULT true)
    RETURNS text
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    verdict text;
    result jsonb;
    -- Unlike PERFORM, an assignment starts no executor.
    done boolean;
BEGIN
    IF (idempotency._require_closed() AND status BETWEEN 200 AND 399 AND mode COLLATE "C" IN ('transaction', 'external')
        AND override IS NULL AND jsonb_typeof(headers) = 'object' AND started IS NOT NULL) IS NOT TRUE THEN
        PERFORM idempotency._http_check_response(scope COLLATE "C", key, token, mode, status, headers, override, started);
        verdict := idempotency._http_verdict(status, override COLLATE "C");

        -- A transaction's rollback frees its key.
        IF verdict <> 'final' AND mode = 'transaction' THEN
            RETURN 'free';
        ELSIF verdict NOT IN ('final', 'invalid') THEN
            RETURN idempotency._http_give_up(scope COLLATE "C", key, token, verdict, started);
        END IF;
    END IF;

    result := jsonb_set('{}', '{headers}', idempotency._http_lasting_headers(headers));
    body := coalesce(body, '');

    -- A transaction whose response is too large can be undone, and so gets an error.
    -- The empty branch spares the usual response the cost of preparing the next test.
    IF override IS NULL AND mode = 'transaction' THEN
        NULL;
    ELSIF override COLLATE "C" IN ('withhold', 'keep+withhold')
          OR (mode = 'external' AND pg_column_size(result) - 4::bigint + octet_length(body)
                                    > idempotency.max_result_size()) THEN
        result := '{"too_large": true}';
        body := NULL;
    END IF;

    IF status < 400 THEN
        done := idempotency.complete(scope COLLATE "C", key, token, result, status, body) IS NULL;
    ELSE
        done := idempotency.fail(scope COLLATE "C", key, token, result, status, body) IS NULL;
    END IF;
    RETURN 'stored';
END $$;

COMMENT ON FUNCTION idempotency._http_verdict IS 'internal: what a response says of its request';
COMMENT ON FUNCTION idempotency._http_check_response IS 'internal: refuse a bad argument of http_finish()';
COMMENT ON FUNCTION idempotency._http_give_up IS 'internal: free a key, or leave it to fall in doubt';
COMMENT ON FUNCTION idempotency.http_finish IS 'store a handler''s response, or free its key, as the status says';
