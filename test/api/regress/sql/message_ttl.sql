-- How many hours each way of taking a message keeps its key, and then an ordinary claim.
CREATE FUNCTION pg_temp.kept(operation text DEFAULT '', ttl interval DEFAULT NULL) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    scope text := gen_random_uuid();
BEGIN
    PERFORM idempotency.first_time(scope, '1 alone', NULL, operation, ttl),
            idempotency.first_time_batch(scope, '{2 in a batch}', NULL, operation, ttl),
            idempotency.first_time(scope, '3 again', NULL, operation, '1 us'), pg_sleep(0.001),
            idempotency.claim(scope, '4 external', NULL, operation, coalesce(ttl, idempotency.message_ttl(operation))),
            idempotency.claim(scope, '5 claim', NULL, operation, ttl);
    PERFORM idempotency.first_time(scope, '3 again', NULL, operation, ttl);
    RETURN (SELECT string_agg(hours(expires_at - lease_until)::text, ' ' ORDER BY key) FROM idempotency.list_keys(scope));
END $$;

SELECT pg_temp.kept() AS by_default;
SET idempotency.default_message_ttl = '48h';
SELECT pg_temp.kept() AS setting;
SET idempotency.default_ttl = '72h';
SELECT pg_temp.kept() AS longer_default_ttl;
INSERT INTO idempotency.policies VALUES ('short', '2 h', NULL), ('lease only', NULL, '1 h');
SELECT pg_temp.kept('short') AS policy, pg_temp.kept('lease only') AS open_policy, pg_temp.kept('short', '1 h') AS argument;
DELETE FROM idempotency.policies;
RESET ALL;

-- A webhook that is delivered again on day three.
SELECT idempotency.first_time('webhooks', 'event');
CALL pass_time('webhooks', '3 days');
SELECT idempotency.first_time('webhooks', 'event');
