TRUNCATE idempotency.idempotency_keys;

CREATE TEMP TABLE requests (scope text, key text, fingerprint bytea, operation text, age interval);
INSERT INTO requests VALUES
    ('shop',  'click 1',         fp('a'), 'pay',    '9 h'),
    ('shop',  'click 2',         fp('a'), 'pay',    '8 h'),
    ('shop',  'click 3',         fp('a'), 'pay',    '3 h'),
    ('shop',  'expired',         fp('a'), 'pay',    '30 h'),
    ('shop',  'other payload',   fp('b'), 'pay',    '8 h'),
    ('shop',  'other operation', fp('a'), 'refund', '8 h'),
    ('other', 'other scope',     fp('a'), 'pay',    '8 h'),
    ('shop',  'no payload 1',    NULL,    'pay',    '8 h'),
    ('shop',  'no payload 2',    NULL,    'pay',    '8 h');
SELECT bool_and(idempotency.first_time(scope, key, fingerprint, operation, ttl => '24 h')) FROM requests;
DO $$
DECLARE
    r record;
BEGIN
    FOR r IN SELECT * FROM requests LOOP
        CALL pass_time(r.scope, r.age, r.key);
    END LOOP;
END $$;

-- Each key is paired with the one before it for the same request.
SELECT span, scope, operation, fingerprint = fp('a') AS fingerprint, earlier_key, key,
       hours_to(created_at) AS created, hours(gap) AS gap
  FROM unnest('{1 min, 2 h, 100 h}'::interval[]) span
  LEFT JOIN idempotency.suspected_duplicates(within => span) ON true ORDER BY span, key;

-- An erased record cannot be linked to anything.
SELECT idempotency.erase('shop', key => 'click 2');
SELECT earlier_key, key FROM idempotency.suspected_duplicates('100 h');
