-- recover_next looks at every scope, so start from an empty table, and put it back.
CREATE TEMPORARY TABLE others AS SELECT * FROM idempotency.idempotency_keys;
DELETE FROM idempotency.idempotency_keys;
SELECT count(*) FROM idempotency.recover_next();

CALL arrange('next');
CALL pass_time('next', '1 h', 'erased in doubt');
SELECT outcome FROM idempotency.claim('next 2', 'refund', NULL, 'refund', lease => '1 h');
SELECT outcome FROM idempotency.claim('next 2', 'unnamed', NULL, lease => '1 h');
CALL pass_time('next 2', '50 h');

-- One key unless asked for more, the longest in doubt first.
SELECT scope, key, operation, token <> tok('first') AS new_token, attempt, subject, checkpoint, erased,
       hours_to(created_at) AS created
  FROM idempotency.recover_next(lease => '2 h');
SELECT key FROM idempotency.recover_next('no such operation', 10);
SELECT key FROM idempotency.recover_next('', 10, '500 h');
SELECT key, attempt, subject, checkpoint, erased FROM idempotency.recover_next('pay', 2147483647, '5 h');
SELECT key FROM idempotency.idempotency_keys WHERE scope = 'next' AND token <> tok('first') ORDER BY key;

-- Without a lease, each key gets that of its own operation.
INSERT INTO idempotency.policies (operation, lease) VALUES ('refund', '700 h');
SELECT key FROM idempotency.recover_next(max_keys => 10);
DELETE FROM idempotency.policies WHERE operation = 'refund';
SELECT key, hours_to(lease_until) AS lease FROM idempotency.idempotency_keys WHERE attempt = 2 ORDER BY 2, 1;

-- The keys are the caller's for the lease, and the silent owner is fenced off.
SELECT count(*) FROM idempotency.recover_next(max_keys => 10);
SELECT outcome FROM idempotency.claim('next', 'in doubt', fp('a'), 'pay');
SELECT try($$SELECT idempotency.complete('next', 'in doubt', tok('first'))$$);

-- A key that was left unsettled comes back behind those that waited.
SELECT outcome FROM idempotency.claim('next', 'waited', NULL, 'pay', lease => '1 h');
CALL pass_time('next', '3 h', 'waited');
CALL pass_time('next', '3 h', '%past its ttl');
SELECT key, attempt, idempotency.complete(scope, key, token, '"settled"')
  FROM idempotency.recover_next(max_keys => 10);
SELECT outcome, result FROM idempotency.claim('next', 'waited', NULL, 'pay');

-- A call never takes a key twice, however short the lease, and a rollback gives it back.
CALL pass_time('next', '6 h', 'in doubt');
BEGIN;
SELECT key, attempt FROM idempotency.recover_next(max_keys => 10, lease => '1 us');
ROLLBACK;
SELECT key, attempt FROM idempotency.in_doubt;

-- Its cursor takes no name that the caller may be using.
BEGIN;
DECLARE candidates CURSOR FOR SELECT 1;
SELECT count(*) FROM idempotency.recover_next('none');
COMMIT;

-- Arguments are checked even when there is nothing to take.
SELECT arguments, code, message
  FROM unnest(ARRAY[$$repeat('o', 256)$$, $$'none', NULL$$, $$'none', 0$$, $$'none', -1$$,
                    $$'none', 1, '0'$$, $$'none', 1, '101 years'$$]) arguments,
       error_of(format('SELECT idempotency.recover_next(%s)', arguments));
BEGIN READ ONLY;
SELECT code, message FROM error_of($$SELECT idempotency.recover_next('none')$$);
COMMIT;

DELETE FROM idempotency.idempotency_keys;
INSERT INTO idempotency.idempotency_keys SELECT * FROM others;
