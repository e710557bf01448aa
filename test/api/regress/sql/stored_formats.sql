-- Fingerprints and derived keys must never change.  The answers here were
-- computed with Python's hashlib and uuid, from the definitions in the manual.
SELECT idempotency.fingerprint(payload::jsonb) = decode(answer, 'hex') AS known FROM (VALUES
    ('null', '74234e98afe7498fb5daf1f36ac2d78acc339464f950703b8c019892f982b90b'),
    ('{ }', '44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a'),
    ('{"amount": 149.99, "currency": "EUR"}', '71717628764df1d33237dceafe6356042c173bb6b7d488ee8ed70ad8919f5d66'),
    ('{"currency":"\u0045UR","amount":1.49990e2}', '71717628764df1d33237dceafe6356042c173bb6b7d488ee8ed70ad8919f5d66'),
    ('["\u00e9\u20ac\ud83d\ude00"]', '81559b9c2833a8ae0ae46733e23be2697c625f8c42641c26928e86db5094d306')
) v (payload, answer);

SELECT idempotency.derive_key(scope, key, step) = answer::uuid AS known FROM (VALUES
    ('shop', 'order-1', '', '518bfeee-d50f-82ff-aa95-70f0665cf9cc'),
    ('shop', 'order-1', 'charge', '5830c308-c5db-8959-838c-27792e6378a1'),
    ('shopo', 'rder-1', '', '81ed7378-6da0-893d-af63-c94f0dcdfdbb'),
    ('shop', 'order-1c', 'harge', '340dce5f-6aee-8cf9-bab3-8e5b5bf9b911'),
    (U&'caf\00E9', U&'\20AC', U&'\+01F600', '5958b37c-df3e-8f1a-9da1-3a9638bbc2e1'),
    (repeat('s', 255), repeat('k', 255), repeat('x', 255), '59008dfc-3b8e-8dd8-a6a9-b7af2d629037')
) v (scope, key, step, answer);
SELECT idempotency.derive_key('shop', 'order-1');

-- "ignore" names whole members of a top-level object, and nothing else.
SELECT payload, ignore, idempotency.fingerprint(payload::jsonb, ignore::text[]) = fp(hashed) AS right FROM (VALUES
    ('{"a": 1, "ts": 2}', '{ts}', '{"a":1}'),
    ('{"a": 1, "ts": 2}', '{a,a,absent}', '{"ts":2}'),
    ('{"a": 1, "ts": 2}', '{{ts},{a}}', '{}'),
    ('{"a": 1, "ts": 2}', '{t,TS,"ts "}', '{"a":1,"ts":2}'),
    ('{"a": 1, "ts": 2}', NULL, '{"a":1,"ts":2}'),
    ('{"": 1, "ts": 2}', '{NULL,ts}', '{"":1}'),
    ('{"a": {"ts": 2}}', '{ts}', '{"a":{"ts":2}}'),
    ('["ts", {"ts": 2}]', '{ts}', '["ts",{"ts":2}]'),
    ('"ts"', '{ts}', '"ts"')) v (payload, ignore, hashed);

-- No setting of the session has a say.
SET bytea_output = escape;
SET extra_float_digits = -15;
SET standard_conforming_strings = off;
SET client_encoding = LATIN1;
SELECT idempotency.derive_key('shop', 'order-1'), idempotency.canonical_json(E'{"b\\n": 1.25e-9, "a": "\\\\"}');
RESET ALL;

-- A payload of many buffers, read from TOAST.
CREATE TEMP TABLE large AS
SELECT jsonb_object_agg(i, jsonb_build_array(i, repeat('x', i % 100))) AS payload,
       '{' || string_agg(format('"%s":[%1$s,"%s"]', i, repeat('x', i % 100)), ',' ORDER BY i::text COLLATE "C") || '}'
       AS canonical
  FROM generate_series(1, 5000) i;
SELECT idempotency.canonical_json(payload) = canonical AS text,
       idempotency.fingerprint(payload) = fp(canonical) AS hash FROM large;
