-- The state machine.  A request has the shape of a record, and "call" is claim,
-- verify, recover or first_time.

-- The outcome that a committed record, or none, gives a request.
CREATE OR REPLACE FUNCTION idempotency._decide(
    call text, old idempotency._record, request idempotency._record, at timestamptz)
    RETURNS text IMMUTABLE LANGUAGE sql AS $$
    SELECT CASE
        WHEN call = 'recover' AND (old).state = 'processing' AND NOT (old).takeover
             AND (old).lease_until <= at THEN 'acquired'
        WHEN (old).state IS NULL OR idempotency._is_expired(old, at)
            THEN CASE WHEN call IN ('verify', 'recover') THEN 'available' ELSE 'acquired' END
        WHEN (old).erased THEN 'erased'
        -- An empty fingerprint, which only an import stores, matches every payload.
        WHEN call <> 'recover' AND ((old).operation <> (request).operation
                                    OR ((old).fingerprint IS DISTINCT FROM (request).fingerprint
                                        AND (old).fingerprint IS DISTINCT FROM '')) THEN 'mismatch'
        WHEN (old).state IN ('completed', 'failed') THEN 'replay'
        WHEN (old).state = 'released' OR (old).token = (request).token
             OR ((old).takeover AND (old).lease_until <= at)
            THEN CASE WHEN call IN ('verify', 'recover') THEN 'available' ELSE 'acquired' END
        WHEN (old).lease_until > at THEN 'in_progress'
        ELSE 'in_doubt'
    END
$$;

-- The record as it is once the request has acquired it.
CREATE OR REPLACE FUNCTION idempotency._next_attempt(
    call text, old idempotency._record, request idempotency._record,
    ttl interval, lease interval, at timestamptz)
    RETURNS idempotency._record LANGUAGE plpgsql AS $$
DECLARE
    new idempotency._record := request;
    terms record := idempotency._apply_policy(coalesce(request.operation, old.operation), ttl, lease);
BEGIN
    IF old.state IS NULL OR idempotency._is_expired(old, at) THEN
        ttl := terms.ttl;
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
        IF k.state <> 'processing' OR k.takeover OR k.lease_until > at THEN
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

COMMENT ON FUNCTION idempotency._decide IS 'internal: the outcome that a record gives a request';
COMMENT ON FUNCTION idempotency._next_attempt IS 'internal: a record as it is once acquired';
COMMENT ON FUNCTION idempotency._answer IS 'internal: the claim_result for an outcome';
