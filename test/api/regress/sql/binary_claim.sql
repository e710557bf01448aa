-- libpgidem's _claim() answers with the binary form of what claim() would.

-- A binary record is a count, then each field's type, length and bytes.
CREATE FUNCTION pg_temp.fields(record bytea) RETURNS TABLE (n integer, head bytea, value bytea)
    LANGUAGE plpgsql AS $$
DECLARE
    start integer := 5;
    size integer;
BEGIN
    FOR i IN 1 .. get_byte(record, 3) LOOP
        size := greatest(('x' || encode(substr(record, start + 4, 4), 'hex'))::bit(32)::integer, 0);
        RETURN QUERY SELECT i, substr(record, start, 8), substr(record, start + 8, size);
        start := start + 8 + size;
    END LOOP;
    ASSERT start = length(record) + 1;
END $$;

-- Of two scopes' tokens (field 2) and times (9 to 11), only the lengths can agree.
CALL arrange('binary');
CALL arrange('rows');
CREATE TEMP TABLE answers AS
SELECT n, key, idempotency._claim('binary', key, fp('a'), 'pay') AS packed,
       (SELECT record_send(c) FROM idempotency.claim('rows', key, fp('a'), 'pay') c) AS expected
  FROM situations;
SELECT key, max(encode(p.value, 'escape')) FILTER (WHERE p.n = 1) AS outcome,
       count(*) FILTER (WHERE p.head = e.head AND (p.value = e.value OR p.n IN (2, 9, 10, 11))) AS fields_agreeing
  FROM answers a, pg_temp.fields(packed) p JOIN pg_temp.fields(expected) e USING (n)
 GROUP BY a.n, key ORDER BY a.n;

-- A replay and a mismatch agree to the byte: from TOAST, and in another client encoding.
SELECT count(idempotency.complete('binary', 'large', token, jsonb_build_array(U&'caf\00E9', repeat('x', 100000)), 200,
                                  (SELECT string_agg(fp(i::text), '') FROM generate_series(1, 10000) i)))
  FROM idempotency.claim('binary', 'large', NULL);
SET client_encoding = LATIN1;
SELECT outcome, idempotency._claim('binary', 'large', NULL, operation) = record_send(c) AS same
  FROM unnest('{"",other}'::text[]) operation, idempotency.claim('binary', 'large', NULL, operation) c;
RESET client_encoding;

-- It makes the checks that claim() makes.
SELECT try($$SELECT idempotency._claim('binary', NULL, NULL, '')$$) AS no_key,
       try($$SELECT idempotency._claim('binary', 'k', 'short', '')$$) AS bad_fingerprint;
BEGIN READ ONLY;
SELECT try($$SELECT idempotency._claim('binary', 'k', NULL, '')$$) AS read_only;
ROLLBACK;
