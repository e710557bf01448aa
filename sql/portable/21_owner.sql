-- Wait for other writers, lock the record and return it if the token owns it.
-- "ending" is the state that the call would leave, with its values, by which a
-- repeated call is recognised.
CREATE OR REPLACE FUNCTION idempotency._lock_as_owner(
    scope text, key text, token uuid,
    ending text DEFAULT NULL, result jsonb DEFAULT NULL, status integer DEFAULT NULL, body bytea DEFAULT NULL)
    RETURNS idempotency._record LANGUAGE plpgsql AS $$
DECLARE
    old idempotency._record;
    at timestamptz;
    standing text;
BEGIN
    PERFORM idempotency._open();
    FOR pass IN 1 .. 2 LOOP
        SELECT false, NULL, k.* INTO old FROM idempotency.idempotency_keys k
         WHERE k.scope = _lock_as_owner.scope AND k.key = _lock_as_owner.key
           AND (k.scope, k.key) >= (idempotency._by_primary_key(_lock_as_owner.scope), _lock_as_owner.key)
           FOR UPDATE;
        EXIT WHEN FOUND OR pass = 2;

        -- Only an insert meets a record that is uncommitted, and waits for it, or
        -- newer than the snapshot, and raises 40001.  ID001 rolls the insert back.
        EXIT WHEN NOT idempotency._keeps_snapshot()
              AND NOT idempotency._key_is_locked(idempotency._key_lock(scope, key));
        INSERT INTO idempotency.idempotency_keys
               (scope, key, token, operation, state, attempt, takeover, erased,
                created_at, purge_after, lease_until, expires_at)
        VALUES (scope, key, token, '', 'released', 0, false, false, 'epoch', 'epoch', 'epoch', 'epoch')
        ON CONFLICT DO NOTHING;
        EXIT WHEN FOUND;
    END LOOP;

    at := clock_timestamp();
    standing := idempotency._decide_standing(old, token, at);
    IF standing = 'current' THEN
        RETURN old;
    ELSIF standing = 'stale' THEN
        PERFORM idempotency._count('stale_token');
        RAISE SQLSTATE 'ID001' USING
            MESSAGE = 'token does not own this key',
            DETAIL = CASE WHEN NOT idempotency._is_expired(old, at) THEN format('Attempt %s has another token.', old.attempt)
                          ELSE 'The key has no record, or it has expired.' END,
            HINT = 'Roll back the transaction.';
    ELSIF old.state = ending AND old.status IS NOT DISTINCT FROM status
          AND (old.erased OR (old.result, old.body) IS NOT DISTINCT FROM (result, body)) THEN
        RAISE SQLSTATE 'ID005' USING
            MESSAGE = 'this outcome is already recorded',
            HINT = 'Roll back the transaction, and treat the call as successful.';
    END IF;
    RAISE SQLSTATE 'ID002' USING
        MESSAGE = 'token is already spent',
        DETAIL = 'Its attempt has ended, and this call does not repeat the one that ended it.';
END $$;

CREATE OR REPLACE FUNCTION idempotency._check_owner_call(call text, scope text, key text, token uuid)
    RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM idempotency._require_closed(), idempotency._check_key(scope, key),
            idempotency._check_not_null('token', token IS NULL), idempotency._check_writable(call);
END $$;

CREATE OR REPLACE FUNCTION idempotency._end_attempt(
    call text, ending text, scope text, key text, token uuid, result jsonb, status integer, body bytea)
    RETURNS void LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    old idempotency._record;
    ended_at timestamptz;
    expiry timestamptz;
BEGIN
    PERFORM idempotency._check_owner_call(call, scope, key, token),
            idempotency._check_payload('result with body', result, body);
    old := idempotency._lock_as_owner(scope, key, token, ending, result, status, body);
    ended_at := clock_timestamp();
    expiry := ended_at + idempotency._in_hours(old.expires_at - old.lease_until);
    IF old.erased THEN
        result := NULL;
        body := NULL;
    END IF;

    UPDATE idempotency.idempotency_keys k
       SET state = ending, lease_until = ended_at, expires_at = expiry,
           result = _end_attempt.result, status = _end_attempt.status, body = _end_attempt.body,
           checkpoint = CASE WHEN ending = 'released' THEN k.checkpoint END
     WHERE k.scope = _end_attempt.scope AND k.key = _end_attempt.key
       AND (k.scope, k.key) >= (idempotency._by_primary_key(_end_attempt.scope), _end_attempt.key);
    IF NOT FOUND THEN
        PERFORM idempotency._write_was_cancelled();
    END IF;
    PERFORM idempotency._count(ending);
END $$;

COMMENT ON FUNCTION idempotency._lock_as_owner IS 'internal: lock a record that a token owns, or raise';
COMMENT ON FUNCTION idempotency._check_owner_call IS 'internal: refuse a bad scope, key or token';
COMMENT ON FUNCTION idempotency._end_attempt IS 'internal: the work of complete(), fail() and release()';

CREATE OR REPLACE FUNCTION idempotency.complete(
    scope text, key text, token uuid,
    result jsonb DEFAULT NULL, status integer DEFAULT NULL, body bytea DEFAULT NULL)
    RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
#variable_conflict use_variable
DECLARE
    at timestamptz;
BEGIN
    -- The shortcut for a small result.  Only good arguments find a row, and one
    -- that nobody has locked is not waited for.  In UTC a day has 24 hours.
    IF idempotency._require_closed() AND coalesce(pg_column_size(result #> '{}'), 0) + coalesce(octet_length(body), 0)
       <= least(60000, pg_size_bytes(nullif(current_setting('idempotency.max_result_size', true), '')))
       AND current_setting('transaction_read_only') = 'off' THEN
        IF NOT idempotency._has_citus() THEN
            LOCK ONLY idempotency.idempotency_keys IN ROW EXCLUSIVE MODE;
        END IF;
        at := clock_timestamp();
        UPDATE idempotency.idempotency_keys k
           SET state = 'completed', result = result, status = status, body = body, checkpoint = NULL, lease_until = at,
               expires_at = timezone(interval '0', timezone(interval '0', at) + (k.expires_at - k.lease_until))
         WHERE k.scope = scope COLLATE "C" AND k.key = key COLLATE "C"
           AND (idempotency._has_no_added_index()
                OR (k.scope, k.key) >= (idempotency._by_primary_key(scope COLLATE "C"), key COLLATE "C"))
           AND k.token = token AND k.state = 'processing' AND k.expires_at > at AND NOT k.erased AND k.xmax = '0';
        IF FOUND THEN
            IF NOT idempotency._has_citus() THEN
                PERFORM FROM idempotency._tally WHERE outcome = 'completed';
            END IF;
            RETURN;
        END IF;
    END IF;
    PERFORM idempotency._end_attempt('complete', 'completed', scope COLLATE "C", key, token, result, status, body);
END $$;

CREATE OR REPLACE FUNCTION idempotency.fail(
    scope text, key text, token uuid,
    result jsonb DEFAULT NULL, status integer DEFAULT NULL, body bytea DEFAULT NULL)
    RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM idempotency._end_attempt('fail', 'failed', scope COLLATE "C", key, token, result, status, body);
END $$;

CREATE OR REPLACE FUNCTION idempotency.release(scope text, key text, token uuid)
    RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM idempotency._end_attempt('release', 'released', scope COLLATE "C", key, token, NULL, NULL, NULL);
END $$;

CREATE OR REPLACE FUNCTION idempotency.checkpoint(scope text, key text, token uuid, checkpoint jsonb)
    RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    wanted_scope text COLLATE "C" := scope;
    wanted_key text COLLATE "C" := key;
    progress ALIAS FOR checkpoint;
BEGIN
    PERFORM idempotency._require_closed(), idempotency._check_owner_call('checkpoint', scope, key, token),
            idempotency._check_not_null('checkpoint', progress IS NULL),
            idempotency._check_payload('checkpoint', progress, NULL),
            idempotency._lock_as_owner(wanted_scope, wanted_key, token);

    UPDATE idempotency.idempotency_keys k SET checkpoint = CASE WHEN NOT k.erased THEN progress END
     WHERE k.scope = wanted_scope AND k.key = wanted_key
       AND (k.scope, k.key) >= (idempotency._by_primary_key(wanted_scope), wanted_key);
    IF NOT FOUND THEN
        PERFORM idempotency._write_was_cancelled();
    END IF;
END $$;

CREATE OR REPLACE FUNCTION idempotency.extend(scope text, key text, token uuid, lease interval DEFAULT NULL)
    RETURNS timestamptz
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
<<extend>>
DECLARE
    scope text COLLATE "C" := scope;
    key text COLLATE "C" := key;
    old idempotency._record;
    ttl interval;
    deadline timestamptz;
    expiry timestamptz;
BEGIN
    PERFORM idempotency._check_owner_call('extend', scope, key, token);
    lease := idempotency._duration('lease', lease);
    old := idempotency._lock_as_owner(scope, key, token);
    ttl := idempotency._in_hours(old.expires_at - old.lease_until);
    deadline := clock_timestamp() + (idempotency._apply_policy(old.operation, ttl, lease)).lease;
    expiry := deadline + ttl;

    UPDATE idempotency.idempotency_keys k SET lease_until = deadline, expires_at = expiry
     WHERE k.scope = extend.scope AND k.key = extend.key
       AND (k.scope, k.key) >= (idempotency._by_primary_key(extend.scope), extend.key);
    IF NOT FOUND THEN
        PERFORM idempotency._write_was_cancelled();
    END IF;
    RETURN deadline;
END $$;
