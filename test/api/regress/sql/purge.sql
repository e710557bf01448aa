TRUNCATE idempotency.idempotency_keys;
SELECT idempotency.purge();

-- Exactly the expired records go, and at most max_rows at a time.
CALL arrange('purge');
SELECT idempotency.purge(max_rows => 2);
SELECT idempotency.purge(2147483647);
SELECT idempotency.purge();
SELECT key AS gone FROM situations
 WHERE key NOT IN (SELECT key FROM idempotency.idempotency_keys) ORDER BY n;
SELECT outcome, attempt FROM idempotency.claim('purge', 'expired completed', fp('b'), takeover => true);

-- In the end only the keys in doubt are left.
CALL pass_time('purge', '1000 h');
SELECT idempotency.purge();
SELECT key FROM idempotency.idempotency_keys ORDER BY key;

-- They do not hide expired records behind them, and go once they are settled.
SELECT idempotency.first_time('behind', 'k', ttl => '1 h');
CALL pass_time('behind', '2 h');
SELECT idempotency.purge(1);
SELECT count(idempotency.fail(d.scope, d.key, r.token))
  FROM idempotency.in_doubt d, idempotency.recover(d.scope, d.key) r;
SELECT idempotency.purge();
CALL pass_time('purge', '11 h');
SELECT idempotency.purge();

-- A record whose expiry moved, either way, goes when it expires and not before.
SELECT outcome FROM idempotency.claim('moved', 'extended', NULL, ttl => '1 h', lease => '1 h',
                                      takeover => true, token => tok('first'));
SELECT hours_to(idempotency.extend('moved', 'extended', tok('first'), '10 h'));
SELECT idempotency.complete('moved', 'finished early', token)
  FROM idempotency.claim('moved', 'finished early', NULL, ttl => '1 h', lease => '100 h');
CALL pass_time('moved', '5 h');
SELECT idempotency.purge();
SELECT key FROM idempotency.idempotency_keys;
CALL pass_time('moved', '7 h');
SELECT idempotency.purge();

-- A key used again after its expiry is judged by its new ttl.
SELECT idempotency.first_time('reused', 'k', ttl => '100 h');
CALL pass_time('reused', '101 h');
SELECT idempotency.first_time('reused', 'k', ttl => '1 h');
SELECT idempotency.purge();
CALL pass_time('reused', '2 h');
BEGIN;
SELECT idempotency.purge();
ROLLBACK;

-- Purged and claimed again in one transaction.
BEGIN;
SELECT idempotency.purge();
SELECT outcome, attempt FROM idempotency.claim('reused', 'k', NULL);
COMMIT;

-- The default batch.
SELECT count(*) FILTER (WHERE idempotency.first_time('backlog', i::text, ttl => '1 us'))
  FROM generate_series(1, 10005) i;
SELECT idempotency.purge();
SELECT idempotency.purge();
