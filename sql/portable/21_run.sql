-- run() keeps its caller's rights and search path for the work, and leaves the
-- rest to these three.  The level application may call them, so they do nothing
-- that claim() and complete() would not.

-- The work's name, which is spelled as in SQL, as a regprocedure's text.
CREATE OR REPLACE FUNCTION idempotency._run_signature(work text) RETURNS text
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    names text[];
BEGIN
    PERFORM idempotency._require_closed(), idempotency._check_text('work', work);
    names := parse_ident(work);
    IF cardinality(names) > 2 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'work has too many dotted names',
            HINT = 'Give a function''s name, with or without its schema.';
    END IF;
    RETURN concat(quote_ident(names[1]), '.' || quote_ident(names[2]), '(pg_catalog.jsonb)');
END $$;

CREATE OR REPLACE FUNCTION idempotency._run_claim(
    scope text, key text, request jsonb, work text, operation text, ttl interval, wait interval, subject text,
    routine oid, caller name)
    RETURNS idempotency.claim_result
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    fits boolean;
    routine_name name;
    answer idempotency.claim_result;
BEGIN
    IF idempotency._require_closed() AND request IS NULL THEN
        PERFORM idempotency._check_not_null('request', true);
    END IF;
    SELECT prokind = 'f' AND prorettype = 'jsonb'::regtype AND NOT proretset, proname INTO fits, routine_name
      FROM pg_proc WHERE oid = routine AND prokind <> 'p';
    IF NOT FOUND THEN
        RAISE undefined_function USING
            MESSAGE = format('function %s(jsonb) does not exist', work),
            HINT = 'The work must be a function of one jsonb argument, on your search path or named with its schema.';
    ELSIF NOT fits THEN
        RAISE wrong_object_type USING MESSAGE = format('%s(jsonb) is not a function that returns one jsonb', work);
    ELSIF NOT has_function_privilege(caller, routine, 'EXECUTE') THEN
        RAISE insufficient_privilege USING MESSAGE = format('permission denied for function %s', routine_name);
    END IF;

    answer := idempotency._request('run', scope COLLATE "C", key, idempotency.fingerprint(request), operation,
                                   ttl, wait => wait, subject => subject);
    IF answer.outcome = 'acquired' THEN
        PERFORM set_config('idempotency_portable.at_work',
                           (idempotency._key_lock(scope, key) || idempotency._at_work())::text, true);
    END IF;
    RETURN answer;
END $$;

CREATE OR REPLACE FUNCTION idempotency._run_complete(scope text, key text, token uuid, result jsonb)
    RETURNS idempotency.claim_result
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    answer idempotency.claim_result;
BEGIN
    PERFORM idempotency.complete(scope, key, token, result),
            set_config('idempotency_portable.at_work', (idempotency._at_work())[2:]::text, true);
    SELECT 'acquired', NULL, k.attempt, k.state, k.result, NULL, NULL, NULL, NULL, k.created_at, k.expires_at
      INTO answer FROM idempotency.idempotency_keys k
     WHERE k.scope = _run_complete.scope COLLATE "C" AND k.key = _run_complete.key COLLATE "C"
       AND (k.scope, k.key) >= (idempotency._by_primary_key(_run_complete.scope COLLATE "C"), _run_complete.key COLLATE "C");
    RETURN answer;
END $$;

-- The search path is the caller's, so every name here has its schema.
CREATE OR REPLACE FUNCTION idempotency.run(
    scope text, key text, request jsonb, work text, operation text DEFAULT '',
    ttl interval DEFAULT NULL, wait interval DEFAULT NULL, subject text DEFAULT NULL)
    RETURNS SETOF idempotency.claim_result ROWS 1 LANGUAGE plpgsql AS $$
DECLARE
    routine pg_catalog.regproc := pg_catalog.to_regprocedure(idempotency._run_signature(work));
    answer idempotency.claim_result :=
        idempotency._run_claim(scope, key, request, work, operation, ttl, wait, subject, routine, current_user);
    result pg_catalog.jsonb;
    work_mem pg_catalog.text;
BEGIN
    IF answer.token IS NOT NULL THEN
        EXECUTE pg_catalog.format('SELECT %s($1)', routine) INTO result USING request;
        answer := idempotency._run_complete(scope, key, answer.token, result);
    END IF;

    -- As in claim(), but a SET clause would reach the work.
    IF pg_catalog.pg_column_size(answer) OPERATOR(pg_catalog.>) 60000 THEN
        work_mem := pg_catalog.current_setting('work_mem');
        SET LOCAL work_mem = '1GB';
    END IF;
    RETURN NEXT answer;
    IF work_mem IS NOT NULL THEN
        PERFORM pg_catalog.set_config('work_mem', work_mem, true);
    END IF;
END $$;

COMMENT ON FUNCTION idempotency._run_signature IS 'internal: the signature that run() looks for';
COMMENT ON FUNCTION idempotency._run_claim IS 'internal: what run() does before the work';
COMMENT ON FUNCTION idempotency._run_complete IS 'internal: what run() does after the work';
COMMENT ON FUNCTION idempotency.run IS 'claim a key, call a function with the request and store what it returns';
