CALL arrange('list');
CALL arrange('list too');

-- The live records of one scope, as inspect() shows them, in the order of their bytes.
SELECT idempotency.first_time('list', 'Z');
SELECT key, state, in_doubt, erased, subject FROM idempotency.list_keys('list');
SELECT bool_and(l::text = i::text) AS as_inspected FROM idempotency.list_keys('list') l, idempotency.inspect('list', l.key) i;

-- Pages, and one subject.
SELECT key FROM idempotency.list_keys('list', after_key => 'failed', max_keys => 2);
SELECT key FROM idempotency.list_keys('list', 'ada', NULL, 2);
SELECT count(*) FROM idempotency.list_keys('list', 'bob');
SELECT count(idempotency.first_time('list long', n::text)) FROM generate_series(1, 101) n;
SELECT count(*) FROM idempotency.list_keys('list long');

-- erase_scope leaves no payload in the scope, lets no key run again, and spares other scopes.
SELECT row_versions('list too') AS before \gset
SELECT idempotency.erase_scope('list') AS first, idempotency.erase_scope('list') AS again, idempotency.erase_scope('none') AS absent;
SELECT count(*), bool_and(erased) AS erased, sum(num_nonnulls(fingerprint, subject, checkpoint, result, body)) AS payloads
  FROM idempotency.idempotency_keys WHERE scope = 'list';
SELECT outcome, count(*) FROM idempotency.list_keys('list') l, idempotency.claim('list', l.key, fp('a'), 'pay') GROUP BY 1;
SELECT key FROM idempotency.in_doubt WHERE scope = 'list' ORDER BY 1;
SELECT row_versions('list too') = :'before' AS untouched;
DELETE FROM idempotency.idempotency_keys WHERE scope LIKE 'list%';
