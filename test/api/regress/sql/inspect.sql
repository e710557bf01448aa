CALL arrange('inspect');
SELECT row_versions('inspect') AS before \gset

-- One row for a live record, and none for an absent or expired one.
SELECT s.key, i.state, in_doubt, i.erased, attempt, subject, status, result, body, checkpoint,
       hours_to(created_at) AS created, hours_to(lease_until) AS lease, hours_to(expires_at) AS expires
  FROM situations s LEFT JOIN idempotency.inspect('inspect', s.key) i ON true ORDER BY n;
SELECT scope, key, operation FROM idempotency.inspect('inspect', 'completed');
SELECT count(*) FROM idempotency.inspect('another scope', 'completed');
SELECT count(*) FROM idempotency.inspect('inspect', 'Completed');
SELECT count(*) FROM idempotency.inspect('inspect', '%');

-- It neither writes nor locks.
SELECT row_versions('inspect') = :'before' AS untouched;
BEGIN READ ONLY;
SELECT state, pg_current_xact_id_if_assigned() AS xid FROM idempotency.inspect('inspect', 'in doubt');
COMMIT;

-- It follows the wall clock, and the transaction's own writes.
BEGIN;
SELECT outcome FROM idempotency.claim('inspect', 'own', NULL, ttl => '1 ms', token => tok('own'));
SELECT state FROM idempotency.inspect('inspect', 'own');
SELECT idempotency.complete('inspect', 'own', tok('own')), pg_sleep(0.002);
SELECT state FROM idempotency.inspect('inspect', 'own');
ROLLBACK;

SELECT arguments, code, message
  FROM unnest(ARRAY[$$NULL, 'k'$$, $$'s', NULL$$, $$'', 'k'$$, $$'s', ''$$, $$'s', repeat('k', 256)$$]) arguments,
       error_of(format('SELECT idempotency.inspect(%s)', arguments));

DELETE FROM idempotency.idempotency_keys WHERE scope LIKE 'inspect%';
