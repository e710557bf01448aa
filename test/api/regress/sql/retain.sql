-- retain can reach every scope, so these records get an operation of their own.
CALL arrange('retain');
CALL arrange('retain 2');
UPDATE idempotency.idempotency_keys SET operation = 'kept' WHERE scope IN ('retain', 'retain 2');
SELECT idempotency.first_time('retain', 'another operation', ttl => '10 h');
CREATE TEMPORARY TABLE before AS SELECT * FROM idempotency.idempotency_keys WHERE scope = 'retain';

-- It never shortens, and writes nothing that it does not raise.
SELECT row_versions('retain') AS versions \gset
SELECT idempotency.retain('kept', '1 h'), idempotency.retain('kept', '10 h'), idempotency.retain('Kept', '50 h');
SELECT row_versions('retain') = :'versions' AS untouched;

-- The ttl counts from where it always did, and expired records stay so.
SELECT idempotency.retain('kept', '50 h', 'retain');
SELECT key, hours(k.expires_at - k.lease_until) AS ttl, hours_to(k.expires_at) AS expires,
       hours_to(k.purge_after) AS purge_after,
       to_jsonb(k) - 'expires_at' - 'purge_after' = to_jsonb(b) - 'expires_at' - 'purge_after' AS rest_same
  FROM idempotency.idempotency_keys k JOIN before b USING (scope, key) LEFT JOIN situations USING (key) ORDER BY n;
SELECT idempotency.retain('kept', '50 h', 'retain') AS again, idempotency.retain('kept', '50 h') AS other_scopes;

-- An attempt that ends now keeps the new ttl, and the purge's bound holds.
SELECT idempotency.complete('retain', key, tok('first')) FROM unnest('{running,in doubt}'::text[]) key;
SELECT key, hours_to(expires_at) AS expires, purge_after <= expires_at AS bounded
  FROM idempotency.idempotency_keys WHERE scope = 'retain' AND key IN ('running', 'in doubt') ORDER BY key;

-- A retained record outlives its old ttl, and is purged after the new one.
CALL pass_time('retain', '45 h');
SELECT idempotency.purge() > 0 AS purged;
SELECT outcome, result FROM idempotency.claim('retain', 'completed', fp('a'), 'kept');
CALL pass_time('retain', '2 h');
SELECT idempotency.purge() > 0 AS purged;
SELECT count(*) FROM idempotency.idempotency_keys WHERE scope = 'retain' AND key = 'completed';

-- New claims are as before.
SELECT count(*) FROM idempotency.policies WHERE operation = 'kept';
SELECT hours_to(expires_at) FROM idempotency.claim('retain', 'new', NULL, 'kept');

-- A day has 24 hours and a month 30 days, in any time zone.
SET timezone = 'America/New_York';
SELECT idempotency.retain('kept', '100 days', 'retain 2');
SELECT hours(expires_at - lease_until) FROM idempotency.inspect('retain 2', 'completed');
SELECT idempotency.retain('kept', '7 months', 'retain 2');
SELECT hours(expires_at - lease_until) FROM idempotency.inspect('retain 2', 'completed');
SELECT idempotency.retain('kept', '9 months', 'retain 2');
SELECT hours(expires_at - lease_until) FROM idempotency.inspect('retain 2', 'completed');
RESET timezone;

SELECT arguments, code, message
  FROM unnest(ARRAY[$$NULL, '1 h'$$, $$repeat('o', 256), '1 h'$$, $$'o', NULL$$, $$'o', '0'$$, $$'o', '-1 h'$$,
                    $$'o', '101 years'$$, $$'o', '1 h', ''$$, $$'o', '1 h', repeat('s', 256)$$]) arguments,
       error_of(format('SELECT idempotency.retain(%s)', arguments));
BEGIN READ ONLY;
SELECT code, message FROM error_of($$SELECT idempotency.retain('none', '1 h')$$);
COMMIT;

DELETE FROM idempotency.idempotency_keys WHERE scope LIKE 'retain%';
