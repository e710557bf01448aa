-- Carry out a decision to acquire a key that has no row.  NULL if it has one now.
CREATE OR REPLACE FUNCTION idempotency._acquire_new(
    call text, request idempotency._record, ttl interval, lease interval)
    RETURNS idempotency.claim_result LANGUAGE plpgsql AS $$
DECLARE
    new idempotency._record;
    inserted boolean;
BEGIN
    IF NOT idempotency._announce(request.scope, request.key) THEN
        RETURN idempotency._answer('in_progress', NULL, NULL);
    END IF;

    -- A row that was in the way is found by the next pass, unless it was purged
    -- at once, or there never was one.
    FOR pass IN 1 .. 10 LOOP
        IF idempotency._has_row(request.scope, request.key) THEN
            RETURN NULL;
        END IF;
        new := idempotency._apply_acquire(call, NULL, request, ttl, lease, clock_timestamp());
        -- An old snapshot may hide a record that its owner is changing.
        inserted := CASE WHEN idempotency._keeps_snapshot()
                           OR idempotency._batch_is_open(idempotency._batch_lock(request.scope))
                         THEN idempotency._insert_or_give_up(new) ELSE idempotency._insert(new) END;
        IF inserted THEN
            RETURN idempotency._answer('acquired', new, new.created_at);
        ELSIF inserted IS NULL THEN
            RETURN idempotency._answer('in_progress', NULL, NULL);
        END IF;
    END LOOP;
    PERFORM idempotency._write_was_cancelled();
END $$;

-- The same for a row, which is locked and judged again.  NULL if it has gone.
CREATE OR REPLACE FUNCTION idempotency._acquire(
    call text, seen idempotency._record, request idempotency._record, ttl interval, lease interval)
    RETURNS idempotency.claim_result LANGUAGE plpgsql AS $$
DECLARE
    wanted_scope text := request.scope;
    locked idempotency._record;
    at timestamptz;
    outcome text;
BEGIN
    SELECT false, NULL, k.* INTO locked FROM idempotency.idempotency_keys k
     WHERE k.scope = wanted_scope AND k.key = request.key
       AND (k.scope, k.key) >= (idempotency._by_primary_key(wanted_scope), request.key)
       FOR UPDATE SKIP LOCKED;
    at := clock_timestamp();
    IF NOT FOUND THEN
        RETURN CASE WHEN idempotency._has_row(request.scope, request.key)
                    THEN idempotency._answer('in_progress', seen, at) END;
    END IF;

    outcome := idempotency._decide(call, locked, request, at);
    IF outcome = 'acquired' THEN
        IF idempotency._is_expired(locked, at) THEN
            PERFORM idempotency._count('late_retry');
        ELSIF locked.state = 'processing' AND locked.token IS DISTINCT FROM request.token THEN
            PERFORM idempotency._count('takeover');
        END IF;
        locked := idempotency._apply_acquire(call, locked, request, ttl, lease, at);
        PERFORM idempotency._announce(request.scope, request.key), idempotency._replace(locked);
    END IF;
    RETURN idempotency._answer(outcome, locked, at);
END $$;

-- Count an answer as the extension does.  http_begin() claims again after a mismatch.
CREATE OR REPLACE FUNCTION idempotency._count_answer(call text, outcome text) RETURNS void
    LANGUAGE plpgsql AS $$
BEGIN
    IF call <> 'verify' AND (call <> 'recover' OR outcome = 'acquired') AND (call, outcome) <> ('http_begin', 'mismatch') THEN
        PERFORM idempotency._count(outcome),
                CASE WHEN call = 'first_time' AND outcome = 'acquired' THEN idempotency._count('completed') END;
    END IF;
END $$;

-- Decide and act without waiting, over again if the row changes in between.
-- Only an acquisition leaves a trace.
CREATE OR REPLACE FUNCTION idempotency._try(call text, request idempotency._record, ttl interval, lease interval)
    RETURNS idempotency.claim_result LANGUAGE plpgsql AS $$
DECLARE
    seen idempotency._record;
    at timestamptz;
    outcome text;
    answer idempotency.claim_result;
BEGIN
    WHILE answer.outcome IS NULL LOOP
        seen := idempotency._find(request.scope, request.key);
        at := clock_timestamp();
        outcome := idempotency._decide(call, seen, request, at);

        IF outcome <> 'acquired' THEN
            answer := idempotency._answer(outcome, seen, at);
        ELSIF seen.state IS NULL THEN
            answer := idempotency._acquire_new(call, request, ttl, lease);
        ELSE
            answer := idempotency._acquire(call, seen, request, ttl, lease);
        END IF;
    END LOOP;
    PERFORM idempotency._count_answer(call, answer.outcome);
    RETURN answer;
END $$;

-- Try until the answer is not in_progress, or the wait is over.
--
-- Asleep we must hold no lock on the table, or whoever queued behind it would
-- hold up the owner.  Only a rollback gives one back, so each try begins with a
-- look in a subtransaction.  That writes nothing, and so takes no id.
CREATE OR REPLACE FUNCTION idempotency._wait_for_key(
    call text, scope text, key text, fingerprint bytea, operation text,
    ttl interval, lease interval, wait interval, takeover boolean, subject text, token uuid)
    RETURNS idempotency.claim_result LANGUAGE plpgsql AS $$
DECLARE
    deadline timestamptz := clock_timestamp() + idempotency._in_hours(wait);
    pause double precision := 0.002;
    answer idempotency.claim_result;
    ours boolean;
BEGIN
    LOOP
        BEGIN
            IF idempotency._open() THEN
                answer := idempotency._request('verify', scope, key, fingerprint, operation, token => token);
            END IF;
            IF answer.outcome = 'in_progress' THEN
                ours := (idempotency._find(scope, key)).ours;
                RAISE SQLSTATE 'ID003';
            END IF;
        EXCEPTION WHEN SQLSTATE 'ID003' THEN
        END;

        IF answer.outcome NOT IN ('available', 'in_progress') THEN
            PERFORM idempotency._count_answer(call, answer.outcome);
            EXIT;
        ELSIF answer.outcome = 'available' OR ours OR clock_timestamp() >= deadline THEN
            answer := idempotency._request(call, scope, key, fingerprint, operation,
                                           ttl, lease, NULL, takeover, subject, token);
            EXIT WHEN answer.outcome <> 'in_progress' OR ours OR clock_timestamp() >= deadline;
        END IF;
        PERFORM pg_sleep(least(pause, date_part('epoch', deadline - clock_timestamp())));
        pause := least(2 * pause, 0.05);
    END LOOP;
    RETURN answer;
END $$;

-- Check the arguments, and answer.
--
-- Released scripts and clients know this edition by the function's name, so it
-- keeps that name, and has no overload.
--
-- Here and in the owner's calls, a plan that was cached while the table was
-- empty must still use the index.
CREATE OR REPLACE FUNCTION idempotency._request(
    call text, scope text, key text, fingerprint bytea, operation text,
    ttl interval DEFAULT NULL, lease interval DEFAULT NULL, wait interval DEFAULT NULL,
    takeover boolean DEFAULT false, subject text DEFAULT NULL, token uuid DEFAULT NULL)
    RETURNS idempotency.claim_result LANGUAGE plpgsql SET enable_seqscan = off AS $$
#variable_conflict use_variable
DECLARE
    snapshot bytea;
    seen record;
    policy record;
    state text := 'processing';
    expiry timestamptz;
    at timestamptz;
    request idempotency._record;
BEGIN
    -- Calling the checks costs more than finding that they would pass.
    IF (idempotency._require_closed() AND scope <> '' AND key <> '' AND (subject IS NULL OR subject <> '')
        AND operation IS NOT NULL AND takeover IS NOT NULL AND coalesce(octet_length(fingerprint), 32) = 32
        AND greatest(octet_length(scope), octet_length(key), octet_length(operation), octet_length(subject)) <= 255
        AND current_setting('transaction_read_only') = 'off') IS NOT TRUE THEN
        PERFORM idempotency._check_request(scope, key, fingerprint, operation),
                idempotency._check_not_null('takeover', takeover IS NULL),
                CASE WHEN subject IS NOT NULL THEN idempotency._check_text('subject', subject) END,
                CASE WHEN call <> 'verify' THEN idempotency._check_writable(call) END;
    END IF;
    IF coalesce(ttl, lease, wait) IS NOT NULL THEN
        ttl := idempotency._duration('ttl', ttl);
        lease := idempotency._duration('lease', lease);
        IF idempotency._duration('wait', wait) > '0' THEN
            RETURN idempotency._wait_for_key(call, scope, key, fingerprint, operation,
                                             ttl, lease, wait, takeover, subject, token);
        END IF;
    END IF;

    -- The shortcuts: see _reserve().  They count without a call of _count().
    IF call <> 'verify' AND NOT idempotency._has_citus() THEN
        LOCK ONLY idempotency.idempotency_keys IN ROW EXCLUSIVE MODE;
    END IF;
    snapshot := idempotency._snapshot();
    SELECT k.xmin, k.xmax, k.erased, k.operation, k.fingerprint,
           k.attempt, k.state, k.result, k.status, k.body, k.created_at, k.expires_at
      INTO seen FROM idempotency.idempotency_keys k
     WHERE k.scope = scope AND k.key = key
       AND (idempotency._has_no_added_index() OR (k.scope, k.key) >= (idempotency._by_primary_key(scope), key));
    IF FOUND THEN
        IF seen.state IN ('completed', 'failed') AND NOT seen.erased AND (seen.xmax = '0' OR seen.xmax = seen.xmin)
           AND seen.operation = operation AND seen.fingerprint IS NOT DISTINCT FROM fingerprint
           AND seen.expires_at > clock_timestamp() THEN
            IF call NOT IN ('verify', 'recover') AND NOT idempotency._has_citus() THEN
                PERFORM FROM idempotency._tally WHERE outcome = 'replay';
            END IF;
            RETURN ROW('replay', NULL, seen.attempt, seen.state, seen.result, seen.status, seen.body,
                       NULL, NULL, seen.created_at, seen.expires_at)::idempotency.claim_result;
        END IF;
    ELSIF call IN ('verify', 'recover') THEN
        IF NOT idempotency._key_is_locked(idempotency._key_lock(scope, key)) THEN
            RETURN ROW('available', NULL, 1, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL)::idempotency.claim_result;
        END IF;
    ELSIF NOT idempotency._reserve(scope, key) THEN
        NULL;
    ELSIF idempotency._is_still_new(scope, key, snapshot) THEN
        SELECT p.ttl, p.lease INTO policy FROM idempotency.policies p WHERE p.operation = operation;
        IF call = 'first_time' THEN
            ttl := coalesce(ttl, idempotency._duration('ttl', idempotency._message_term(policy.ttl)));
            lease := '0';
            state := 'completed';
        ELSIF FOUND OR current_setting('idempotency.default_ttl', true) <> ''
                    OR current_setting('idempotency.default_lease', true) <> '' THEN
            ttl := coalesce(ttl, idempotency._term('ttl', policy.ttl, '24 h'));
            lease := coalesce(lease, idempotency._term('lease', policy.lease, '60 s'));
        ELSE
            ttl := coalesce(ttl, '24 h');
            lease := coalesce(lease, '60 s');
        END IF;
        token := coalesce(token, gen_random_uuid());
        at := clock_timestamp();
        expiry := at + lease + ttl;

        INSERT INTO idempotency.idempotency_keys
               (scope, key, operation, fingerprint, subject, token, attempt, takeover, erased,
                state, created_at, purge_after, lease_until, expires_at)
        VALUES (scope, key, operation, fingerprint, subject, token, 1, takeover, false,
                state, at, date_bin('1 s', at + ttl, timestamptz 'epoch'), at + lease, expiry)
        ON CONFLICT DO NOTHING;
        IF FOUND THEN
            IF call <> 'first_time' AND NOT idempotency._has_citus() THEN
                PERFORM FROM idempotency._tally WHERE outcome = 'acquired';
            ELSIF NOT idempotency._has_citus() THEN
                PERFORM FROM idempotency._tally WHERE outcome = 'acquired'
                UNION ALL SELECT FROM idempotency._tally WHERE outcome = 'completed';
            END IF;
            RETURN ROW('acquired', token, 1, state, NULL, NULL, NULL, NULL, NULL, at, expiry)::idempotency.claim_result;
        END IF;
    END IF;

    request.scope := scope;
    request.key := key;
    request.fingerprint := fingerprint;
    request.operation := CASE WHEN call <> 'recover' THEN operation END;
    request.takeover := takeover;
    request.subject := subject;
    request.token := token;
    RETURN idempotency._try(call, request, ttl, lease);
END $$;

COMMENT ON FUNCTION idempotency._acquire_new IS 'internal: acquire a key that has no row';
COMMENT ON FUNCTION idempotency._acquire IS 'internal: acquire a key that has a row';
COMMENT ON FUNCTION idempotency._count_answer IS 'internal: count the outcome of a request';
COMMENT ON FUNCTION idempotency._try IS 'internal: answer a request without waiting';
COMMENT ON FUNCTION idempotency._wait_for_key IS 'internal: answer a request once its key is not in progress';
COMMENT ON FUNCTION idempotency._request IS 'internal: the work of every call that asks for a key';
