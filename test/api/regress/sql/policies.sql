-- Seconds from a new claim to its lease deadline, and from there to its expiry.
CREATE FUNCTION pg_temp.spans(operation text, ttl interval DEFAULT NULL, lease interval DEFAULT NULL)
    RETURNS TABLE (lease_given interval, ttl_given interval) LANGUAGE plpgsql AS $$
DECLARE
    fresh text := gen_random_uuid();
BEGIN
    PERFORM idempotency.claim('policies', fresh, NULL, operation, ttl, lease);
    RETURN QUERY SELECT lease_until - created_at, expires_at - lease_until
                   FROM idempotency.idempotency_keys WHERE scope = 'policies' AND key = fresh;
END $$;

SELECT * FROM pg_temp.spans('both');
INSERT INTO idempotency.policies VALUES
    ('both', '1 month', '2 h'), ('ttl', '5 h', NULL), ('lease', NULL, '3 h'), ('', '7 h', '4 h');

-- The argument wins, then the policy, then the setting.
SELECT operation, s.* FROM unnest('{both,ttl,lease,"",Both,none}'::text[]) operation, pg_temp.spans(operation) s;
SELECT * FROM pg_temp.spans('both', ttl => '1 h');
SELECT * FROM pg_temp.spans('both', lease => '1 h');

-- extend and recover use the record's operation; first_time uses its own.
SELECT token FROM idempotency.claim('policies', 'k', NULL, 'both', lease => '1 h') \gset
SELECT hours_to(idempotency.extend('policies', 'k', :'token'));
CALL pass_time('policies', '3 h', 'k');
SELECT outcome FROM idempotency.recover('policies', 'k');
SELECT hours(retry_after) FROM idempotency.verify('policies', 'k', NULL, 'both');
SELECT idempotency.first_time('policies', 'once', operation => 'ttl');
SELECT expires_at - created_at AS ttl FROM idempotency.verify('policies', 'once', NULL, 'ttl');

-- A change holds at once, and no longer than its transaction or savepoint.
BEGIN;
UPDATE idempotency.policies SET ttl = '6 h' WHERE operation = 'both';
SELECT * FROM pg_temp.spans('both');
SAVEPOINT s;
DELETE FROM idempotency.policies WHERE operation = 'both';
SELECT * FROM pg_temp.spans('both');
ROLLBACK TO s;
SELECT * FROM pg_temp.spans('both');
ROLLBACK;
SELECT * FROM pg_temp.spans('both');

-- Bad values are refused.
SELECT row, try('INSERT INTO idempotency.policies VALUES (%s) RETURNING 1', row)
  FROM (VALUES ($$'x', '0', NULL$$), ($$'x', '-1 s', NULL$$), ($$'x', '101 years', NULL$$),
               ($$'x', NULL, '0'$$), ($$'x', NULL, '-1 s'$$), ($$'x', NULL, '101 years'$$),
               ($$NULL, '1 h', NULL$$), ($$repeat('x', 256), '1 h', NULL$$), ($$'both', '1 h', NULL$$)) v (row);

-- A record keeps the ttl that it was claimed with.
TRUNCATE idempotency.policies;
SELECT * FROM pg_temp.spans('both');
SELECT expires_at - created_at AS ttl FROM idempotency.verify('policies', 'once', NULL, 'ttl');
