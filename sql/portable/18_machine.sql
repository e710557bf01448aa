-- The life of a key, as extension/machine has it and under its names.  The
-- _decide functions say what a call answers, and _apply_acquire what it writes.
-- A request has the shape of a record, and "call" names the entry point.

CREATE OR REPLACE FUNCTION idempotency._is_expired(k idempotency._record, at timestamptz)
    RETURNS boolean IMMUTABLE LANGUAGE sql AS $$
    SELECT idempotency._expired((k).state, (k).takeover, (k).expires_at, at)
$$;

-- The outcome table of docs/sql-reference.md, line by line.  A row that is being
-- changed may be acquired here: only trying its lock tells whose change it is.
CREATE OR REPLACE FUNCTION idempotency._decide_claim(
    seen idempotency._record, request idempotency._record, at timestamptz)
    RETURNS text IMMUTABLE LANGUAGE plpgsql AS $$
BEGIN
    RETURN CASE
        WHEN seen.change = 'acquiring' THEN 'in_progress'
        WHEN seen.state IS NULL OR idempotency._is_expired(seen, at) THEN 'acquired'
        WHEN seen.erased THEN 'erased'
        WHEN seen.operation <> request.operation THEN 'mismatch'
        -- An empty fingerprint, which only an import stores, matches every payload.
        WHEN seen.fingerprint IS DISTINCT FROM request.fingerprint
             AND seen.fingerprint IS DISTINCT FROM '' THEN 'mismatch'
        WHEN seen.state IN ('completed', 'failed') THEN 'replay'
        WHEN seen.state = 'released' OR seen.token = request.token THEN 'acquired'
        WHEN seen.lease_until > at OR seen.ours THEN 'in_progress'
        WHEN seen.takeover THEN 'acquired'
        WHEN seen.change = 'open' THEN 'in_progress'
        ELSE 'in_doubt'
    END;
END $$;

-- What a claim would answer, for a caller that acquires nothing.
CREATE OR REPLACE FUNCTION idempotency._decide_verify(
    seen idempotency._record, request idempotency._record, at timestamptz)
    RETURNS text IMMUTABLE LANGUAGE sql AS $$
    SELECT replace(idempotency._decide_claim(seen, request, at), 'acquired',
                   CASE WHEN (seen).change = 'open' THEN 'in_progress' ELSE 'available' END)
$$;

-- Acquire the key if it is in doubt, and this transaction has not written it.
-- Otherwise answer as verify would, given the record's own request.
CREATE OR REPLACE FUNCTION idempotency._decide_recover(seen idempotency._record, at timestamptz)
    RETURNS text IMMUTABLE LANGUAGE plpgsql AS $$
DECLARE
    original idempotency._record;
BEGIN
    IF seen.ours IS NOT TRUE AND idempotency._in_doubt(seen.state, seen.takeover, seen.lease_until, at) THEN
        RETURN 'acquired';
    END IF;
    original.operation := seen.operation;
    original.fingerprint := seen.fingerprint;
    RETURN idempotency._decide_verify(seen, original, at);
END $$;

CREATE OR REPLACE FUNCTION idempotency._decide(
    call text, old idempotency._record, request idempotency._record, at timestamptz)
    RETURNS text IMMUTABLE LANGUAGE sql AS $$
    SELECT CASE call WHEN 'verify' THEN idempotency._decide_verify(old, request, at)
                     WHEN 'recover' THEN idempotency._decide_recover(old, at)
                     ELSE idempotency._decide_claim(old, request, at) END
$$;

-- A token is current while its attempt is processing, spent once that has ended,
-- and stale if the record is gone or has another token.
CREATE OR REPLACE FUNCTION idempotency._decide_standing(k idempotency._record, token uuid, at timestamptz)
    RETURNS text IMMUTABLE LANGUAGE sql AS $$
    SELECT CASE WHEN (k).token IS DISTINCT FROM token OR idempotency._is_expired(k, at) THEN 'stale'
                WHEN (k).state = 'processing' THEN 'current'
                ELSE 'spent' END
$$;

-- The new owner's record.  first_time ends its attempt at once.
CREATE OR REPLACE FUNCTION idempotency._apply_acquire(
    call text, old idempotency._record, request idempotency._record,
    ttl interval, lease interval, at timestamptz)
    RETURNS idempotency._record LANGUAGE plpgsql AS $$
DECLARE
    new idempotency._record := request;
    terms record := idempotency._apply_policy(coalesce(request.operation, old.operation), ttl, lease);
BEGIN
    IF old.state IS NULL OR idempotency._is_expired(old, at) THEN
        IF call = 'first_time' AND ttl IS NULL THEN
            ttl := idempotency._duration('ttl', idempotency._message_term(
                       (SELECT p.ttl FROM idempotency.policies p WHERE p.operation = request.operation)));
        END IF;
        ttl := coalesce(ttl, terms.ttl);
        new.attempt := 1;
        new.erased := false;
        new.created_at := at;
        new.purge_after := date_bin('1 s', at + ttl, timestamptz 'epoch');
    ELSIF old.state = 'released' AND old.token = request.token THEN
        RAISE SQLSTATE 'ID002' USING
            MESSAGE = 'token is already spent',
            DETAIL = 'It was used to release this key.', HINT = 'Use a fresh token for each attempt.';
    ELSE
        ttl := idempotency._in_hours(old.expires_at - old.lease_until);
        new := old;
        new.attempt := old.attempt + (old.token IS DISTINCT FROM request.token)::integer;
        new.takeover := request.takeover;
        -- A claim says what an imported key's request is; recover has none.
        IF call <> 'recover' THEN
            new.fingerprint := request.fingerprint;
        END IF;
    END IF;

    new.token := coalesce(request.token, gen_random_uuid());
    IF call = 'first_time' THEN
        new.state := 'completed';
        new.lease_until := at;
        new.checkpoint := NULL;
    ELSE
        new.state := 'processing';
        new.lease_until := at + terms.lease;
    END IF;
    new.expires_at := new.lease_until + ttl;
    RETURN new;
END $$;

-- What the caller is told of an outcome and its record, if there is one.
CREATE OR REPLACE FUNCTION idempotency._answer(outcome text, k idempotency._record, at timestamptz)
    RETURNS idempotency.claim_result LANGUAGE plpgsql AS $$
DECLARE
    answer idempotency.claim_result;
BEGIN
    answer.outcome := outcome;
    IF NOT idempotency._is_expired(k, at) THEN
        answer.attempt := k.attempt;
        answer.state := k.state;
        answer.created_at := k.created_at;
        IF NOT idempotency._in_doubt(k.state, k.takeover, k.lease_until, at) THEN
            answer.expires_at := k.expires_at;
        END IF;
    END IF;

    IF outcome = 'acquired' THEN
        answer.token := k.token;
        answer.checkpoint := k.checkpoint;
    ELSIF outcome = 'replay' THEN
        answer.result := k.result;
        answer.status := k.status;
        answer.body := k.body;
    ELSIF outcome = 'available' THEN
        answer.attempt := coalesce(answer.attempt, 0) + 1;
    ELSIF outcome = 'in_progress' THEN
        answer.retry_after := CASE WHEN k.state = 'processing' AND k.lease_until > at
                                   THEN k.lease_until - at ELSE '1 s' END;
    END IF;
    RETURN answer;
END $$;

COMMENT ON FUNCTION idempotency._is_expired IS 'internal: whether a record counts as absent';
COMMENT ON FUNCTION idempotency._decide_claim IS 'internal: the outcome of a claim';
COMMENT ON FUNCTION idempotency._decide_verify IS 'internal: the outcome of verify()';
COMMENT ON FUNCTION idempotency._decide_recover IS 'internal: the outcome of recover()';
COMMENT ON FUNCTION idempotency._decide IS 'internal: the outcome that a record gives a request';
COMMENT ON FUNCTION idempotency._decide_standing IS 'internal: whether a token is current, spent or stale';
COMMENT ON FUNCTION idempotency._apply_acquire IS 'internal: a record as it is once acquired';
COMMENT ON FUNCTION idempotency._answer IS 'internal: the claim_result for an outcome';
