CALL arrange('once');
CALL arrange('once, other');
SELECT key,
       try($$SELECT idempotency.first_time('once', %L, fp('a'), 'pay', wait => '1 ms')$$, key) AS first,
       try($$SELECT idempotency.first_time('once', %L, fp('a'), 'pay', wait => NULL)$$, key) AS again,
       try($$SELECT idempotency.first_time('once, other', %L, fp('b'), 'pay')$$, key) AS other_payload
  FROM situations ORDER BY n;

-- It leaves a completed record, with no result and no checkpoint.
SELECT key, state, attempt, num_nonnulls(result, status, body, checkpoint) AS payload,
       hours_to(expires_at) AS expires
  FROM idempotency.idempotency_keys WHERE scope = 'once' AND token <> tok('first') ORDER BY key;
SELECT outcome, state FROM idempotency.claim('once', 'absent', fp('a'), 'pay');
SELECT try($$SELECT idempotency.first_time('once', 'absent', fp('a'), 'refund')$$);

SELECT idempotency.first_time('once', 'ttl', ttl => '2 h');
SELECT outcome, expires_at - created_at AS ttl FROM idempotency.verify('once', 'ttl', NULL);

-- A message whose transaction rolled back was not handled.
BEGIN;
SELECT idempotency.first_time('once', 'undone') AS first, idempotency.first_time('once', 'undone') AS again;
ROLLBACK;
SELECT idempotency.first_time('once', 'undone');

-- 50,000 keys in one transaction, some of them twice, on default settings.
BEGIN;
WITH batch AS MATERIALIZED (
    SELECT id, idempotency.first_time('batch', (id % 50000)::text) AS is_new FROM generate_series(1, 51000) id)
SELECT count(*) AS handled, max(id) FROM batch WHERE is_new;
SELECT count(*) < 1000 AS few_locks FROM pg_locks WHERE pid = pg_backend_pid();
COMMIT;
SELECT count(*) FILTER (WHERE idempotency.first_time('batch', id::text)) AS new_in_next_batch
  FROM generate_series(49000, 50009) id;
DELETE FROM idempotency.idempotency_keys WHERE scope = 'batch';
