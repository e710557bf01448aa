-- Answer a request without waiting, and acquire the key if that is the answer.
--
-- The first pass only reads, so that other outcomes leave no trace.  To acquire,
-- it locks the record, or the key if there is none, and judges again.
CREATE OR REPLACE FUNCTION idempotency._try(call text, request idempotency._record, ttl interval, lease interval)
    RETURNS idempotency.claim_result LANGUAGE plpgsql AS $$
DECLARE
    wanted_scope text := request.scope;
    wanted_key text := request.key;
    old idempotency._record;
    new idempotency._record;
    at timestamptz;
    outcome text;
    announced boolean := false;
    locked boolean := false;
    inserted boolean;
    conflicts integer := 0;
BEGIN
    LOOP
        IF NOT locked THEN
            -- A visible row whose xmin is open was written by this transaction.
            SELECT k.state = 'processing' AND idempotency._fate(k.xmin) = 'open',
                   CASE WHEN k.xmax <> '0' AND k.xmax <> k.xmin THEN idempotency._fate(k.xmax) END,
                   k.*
              INTO old
              FROM idempotency.idempotency_keys k WHERE k.scope = wanted_scope AND k.key = wanted_key;
            IF old.change = 'unseen' THEN
                CONTINUE WHEN NOT idempotency._keeps_snapshot();
                RAISE serialization_failure USING MESSAGE = 'could not serialize access due to concurrent update';
            END IF;
        END IF;
        at := clock_timestamp();
        outcome := idempotency._decide(call, old, request, at);

        IF old.ours AND idempotency._key_lock(wanted_scope, wanted_key) = ANY (idempotency._at_work()) THEN
            RETURN idempotency._answer('in_progress', NULL, at);
        ELSIF old.change = 'open' AND outcome <> 'replay'
           AND idempotency._key_is_locked(idempotency._key_lock(wanted_scope, wanted_key)) THEN
            RETURN idempotency._answer('in_progress', NULL, at);
        ELSIF outcome IN ('acquired', 'available', 'in_doubt') AND old.ours
              AND old.token IS DISTINCT FROM request.token AND NOT idempotency._is_expired(old, at) THEN
            outcome := 'in_progress';
        ELSIF outcome IN ('available', 'in_doubt') AND old.change = 'open' THEN
            outcome := 'in_progress';
        ELSIF outcome = 'available' AND old.state IS NULL
              AND idempotency._key_is_locked(idempotency._key_lock(wanted_scope, wanted_key)) THEN
            outcome := 'in_progress';
        END IF;
        IF outcome <> 'acquired' THEN
            RETURN idempotency._answer(outcome, old, at);
        END IF;

        IF locked THEN
            new := idempotency._next_attempt(call, old, request, ttl, lease, at);
            PERFORM idempotency._announce(wanted_scope, wanted_key), idempotency._replace(new);
            RETURN idempotency._answer(outcome, new, at);
        ELSIF old.state IS NOT NULL THEN
            SELECT false, NULL, k.* INTO new
              FROM idempotency.idempotency_keys k WHERE k.scope = wanted_scope AND k.key = wanted_key
               FOR UPDATE SKIP LOCKED;
            IF FOUND THEN
                old := new;
                locked := true;
            ELSIF EXISTS (SELECT FROM idempotency.idempotency_keys k
                           WHERE k.scope = wanted_scope AND k.key = wanted_key) THEN
                RETURN idempotency._answer('in_progress', old, at);
            END IF;
        ELSIF NOT announced THEN
            announced := idempotency._announce(wanted_scope, wanted_key);
            IF NOT announced THEN
                RETURN idempotency._answer('in_progress', NULL, at);
            END IF;
        ELSE
            new := idempotency._next_attempt(call, old, request, ttl, lease, at);
            -- An old snapshot may hide a record that its owner is changing.
            IF idempotency._keeps_snapshot() OR idempotency._batch_is_open(idempotency._batch_lock(wanted_scope)) THEN
                inserted := idempotency._insert_or_give_up(new);
            ELSE
                inserted := idempotency._insert(new);
            END IF;
            IF inserted THEN
                RETURN idempotency._answer(outcome, new, at);
            ELSIF inserted IS NULL THEN
                RETURN idempotency._answer('in_progress', NULL, at);
            END IF;

            -- The next pass finds the record that was in the way, unless it was
            -- purged at once, or there never was one.
            conflicts := conflicts + 1;
            IF conflicts = 10 THEN
                PERFORM idempotency._write_was_cancelled();
            END IF;
        END IF;
    END LOOP;
END $$;

-- Check the arguments, then try until the answer is not in_progress or the
-- wait is over.
--
-- Here and in the owner's calls, a plan that was cached while the table was
-- empty must still use the index.
CREATE OR REPLACE FUNCTION idempotency._request(
    call text, scope text, key text, fingerprint bytea, operation text,
    ttl interval DEFAULT NULL, lease interval DEFAULT NULL, wait interval DEFAULT NULL,
    takeover boolean DEFAULT false, subject text DEFAULT NULL, token uuid DEFAULT NULL)
    RETURNS idempotency.claim_result LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    request idempotency._record;
    answer idempotency.claim_result;
    deadline timestamptz;
    pause double precision := 0.002;
BEGIN
    PERFORM idempotency._check_request(scope, key, fingerprint, operation);
    ttl := idempotency._duration('ttl', ttl);
    lease := idempotency._duration('lease', lease);
    deadline := clock_timestamp() + idempotency._duration('wait', wait);
    request.takeover := idempotency._check_not_null('takeover', takeover IS NULL) AND takeover;
    IF subject IS NOT NULL THEN
        PERFORM idempotency._check_text('subject', subject);
    END IF;
    IF call <> 'verify' THEN
        PERFORM idempotency._check_writable(call);
    END IF;

    request.scope := scope;
    request.key := key;
    request.fingerprint := fingerprint;
    request.operation := CASE WHEN call <> 'recover' THEN operation END;
    request.subject := subject;
    request.token := token;

    LOOP
        answer := idempotency._try(call, request, ttl, lease);
        EXIT WHEN answer.outcome <> 'in_progress' OR (clock_timestamp() < deadline) IS NOT TRUE;
        EXIT WHEN (SELECT idempotency._fate(k.xmin) = 'open' FROM idempotency.idempotency_keys k
                    WHERE k.scope = _request.scope AND k.key = _request.key);
        PERFORM pg_sleep(least(pause, date_part('epoch', deadline - clock_timestamp())));
        pause := least(2 * pause, 0.05);
    END LOOP;
    RETURN answer;
END $$;

COMMENT ON FUNCTION idempotency._try IS 'internal: answer a request without waiting';
COMMENT ON FUNCTION idempotency._request IS 'internal: the work of claim(), verify(), recover() and first_time()';

-- SETOF makes "(claim(...)).*" claim once, and not once for each column.
CREATE OR REPLACE FUNCTION idempotency.claim(
    scope text, key text, fingerprint bytea, operation text DEFAULT '',
    ttl interval DEFAULT NULL, lease interval DEFAULT NULL, wait interval DEFAULT NULL,
    takeover boolean DEFAULT false, subject text DEFAULT NULL, token uuid DEFAULT NULL)
    RETURNS SETOF idempotency.claim_result ROWS 1
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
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
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN NEXT idempotency._request('verify', scope, key, fingerprint, operation);
END $$;

CREATE OR REPLACE FUNCTION idempotency.recover(scope text, key text, lease interval DEFAULT NULL)
    RETURNS SETOF idempotency.claim_result ROWS 1
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN NEXT idempotency._request('recover', scope, key, NULL, '', lease => lease);
END $$;
