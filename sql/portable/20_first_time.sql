-- Whether an answer says that its key is new.  A key that is neither new nor
-- finished must not be acknowledged.
CREATE OR REPLACE FUNCTION idempotency._is_new(outcome text, state text, ordinal integer) RETURNS boolean
    LANGUAGE plpgsql AS $$
BEGIN
    IF outcome = 'mismatch' THEN
        RAISE SQLSTATE 'ID004' USING
            MESSAGE = 'key was used for another request',
            DETAIL = concat('Its fingerprint or operation differs.', ' It is at position ' || ordinal || ' of the batch.');
    ELSIF state IN ('completed', 'failed') THEN
        RETURN outcome = 'acquired';
    END IF;
    RAISE SQLSTATE 'ID003' USING
        MESSAGE = 'key is not finished',
        DETAIL = concat(CASE outcome WHEN 'in_progress' THEN 'It is in progress.'
                                     WHEN 'in_doubt' THEN 'It is in doubt.'
                                     ELSE 'It was erased before it finished.' END,
                        ' It is at position ' || ordinal || ' of the batch.'),
        HINT = 'Do not acknowledge the message.';
END $$;

CREATE OR REPLACE FUNCTION idempotency.first_time(
    scope text, key text, fingerprint bytea DEFAULT NULL, operation text DEFAULT '',
    ttl interval DEFAULT NULL, wait interval DEFAULT '5 s')
    RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    answer idempotency.claim_result :=
        idempotency._request('first_time', scope COLLATE "C", key, fingerprint, operation, ttl, wait => wait);
    snapshot bytea;
    is_clear boolean;
BEGIN
    IF idempotency._may_be_ours(answer) THEN
        snapshot := idempotency._snapshot();
        is_clear := idempotency._caller_is_clear(scope COLLATE "C", key, answer, snapshot);
        PERFORM idempotency._refuse_recheck('first_time', scope COLLATE "C", key, is_clear);
    END IF;
    RETURN idempotency._is_new(answer.outcome, answer.state, NULL);
END $$;

-- All batches take their keys in one order, so no two can each be waiting for a
-- key that the other has.
CREATE OR REPLACE FUNCTION idempotency.first_time_batch(
    scope text, keys text[], fingerprints bytea[] DEFAULT NULL, operation text DEFAULT '',
    ttl interval DEFAULT NULL, wait interval DEFAULT '5 s')
    RETURNS TABLE (ordinal integer, key text) ROWS 100
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    fingerprint bytea;
    answer idempotency.claim_result;
    deadline timestamptz;
    snapshot bytea;
    is_clear boolean;
    taken integer[];
BEGIN
    PERFORM idempotency._require_closed(), idempotency._check_text('scope', scope),
            idempotency._check_not_null('keys', keys IS NULL);
    IF array_ndims(keys) > 1 OR array_ndims(fingerprints) > 1 THEN
        RAISE invalid_parameter_value USING MESSAGE = format(
            '%s must be a one-dimensional array', CASE WHEN array_ndims(keys) > 1 THEN 'keys' ELSE 'fingerprints' END);
    ELSIF cardinality(fingerprints) <> cardinality(keys) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'fingerprints must have one element for each key',
            DETAIL = format('It has %s, and keys has %s.', cardinality(fingerprints), cardinality(keys));
    END IF;
    PERFORM idempotency._check_request(scope, k, f, '') FROM unnest(keys, fingerprints) m (k, f);
    PERFORM idempotency._check_text('operation', operation, 0), idempotency._duration('ttl', ttl),
            idempotency._duration('wait', wait), idempotency._check_writable('first_time_batch');
    PERFORM idempotency._is_new('mismatch', NULL, n::integer)
       FROM (SELECT n, f, first_value(f) OVER (PARTITION BY k COLLATE "C" ORDER BY n) AS first
               FROM unnest(keys, fingerprints) WITH ORDINALITY m (k, f, n)) m
      WHERE f IS DISTINCT FROM first;

    FOR key, fingerprint, ordinal IN
        SELECT DISTINCT ON (1) k COLLATE "C", f, n FROM unnest(keys, fingerprints) WITH ORDINALITY m (k, f, n)
         ORDER BY 1, n
    LOOP
        answer := idempotency._request('first_time', scope COLLATE "C", key, fingerprint, operation, ttl);
        -- Only the time spent waiting counts against the wait.
        IF answer.outcome = 'in_progress' AND wait > '0' THEN
            deadline := clock_timestamp() + idempotency._in_hours(wait);
            answer := idempotency._request('first_time', scope COLLATE "C", key, fingerprint, operation, ttl, wait => wait);
            wait := deadline - clock_timestamp();
        END IF;
        IF idempotency._may_be_ours(answer) THEN
            snapshot := idempotency._snapshot();
            is_clear := idempotency._caller_is_clear(scope COLLATE "C", key, answer, snapshot);
            PERFORM idempotency._refuse_recheck('first_time_batch', scope COLLATE "C", key, is_clear);
        END IF;
        IF idempotency._is_new(answer.outcome, answer.state, ordinal) THEN
            taken := taken || ordinal;
        END IF;
    END LOOP;

    RETURN QUERY SELECT n::integer, k FROM unnest(keys) WITH ORDINALITY m (k, n) JOIN unnest(taken) n USING (n) ORDER BY 1;
END $$;

COMMENT ON FUNCTION idempotency._is_new IS 'internal: the answer of first_time(), or its error';
COMMENT ON FUNCTION idempotency.first_time_batch IS 'first_time() for many keys: returns those that are new';
