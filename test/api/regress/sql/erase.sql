-- By key: 1 for a live record that was not yet erased.
CALL arrange('erase');
CREATE TEMP TABLE before AS SELECT * FROM idempotency.idempotency_keys WHERE scope = 'erase';
SELECT key, idempotency.erase('erase', key => key) FROM situations ORDER BY n;

-- The payload is gone, expired records with it, and all else stays.
SELECT key, k.erased, num_nonnulls(k.result, k.body, k.checkpoint, k.fingerprint, k.subject) AS payload,
       (k.state, k.token, k.attempt, k.takeover, k.status, k.lease_until, k.expires_at) IS NOT DISTINCT FROM
       (b.state, b.token, b.attempt, b.takeover, b.status, b.lease_until, b.expires_at) AS rest_kept
  FROM idempotency.idempotency_keys k JOIN before b USING (scope, key) ORDER BY key;
SELECT key FROM idempotency.in_doubt WHERE scope = 'erase' ORDER BY key;

-- A late retry does not run again, whatever it sends, until the record expires.
SELECT outcome, count(*)
  FROM situations, unnest(ARRAY[fp('a'), fp('b'), NULL]) fingerprint,
       idempotency.claim('erase', key, fingerprint, 'pay')
 WHERE key !~ 'absent|expired' GROUP BY outcome;
CALL pass_time('erase', '7 h', 'completed');
SELECT outcome, attempt, idempotency.complete('erase', 'completed', token, '"new"')
  FROM idempotency.claim('erase', 'completed', fp('b'));
SELECT outcome, result FROM idempotency.claim('erase', 'completed', fp('b'));

-- By subject: within one scope, and that subject only.
CALL arrange('subject');
CALL arrange('neighbour');
SELECT outcome FROM unnest(ARRAY['Ada', 'ada ', NULL]) subject,
       idempotency.claim('subject', concat('of ', subject), fp('a'), subject => subject);
SELECT idempotency.erase('subject', subject => 'a%');
SELECT idempotency.erase('subject', subject => 'ada');
SELECT idempotency.erase('subject', subject => 'ada');
SELECT scope, subject, count(*) FROM idempotency.idempotency_keys
 WHERE scope IN ('subject', 'neighbour') AND NOT erased GROUP BY 1, 2 ORDER BY 1, 2;

-- In the claiming transaction, and rolled back.
BEGIN;
SELECT token FROM idempotency.claim('erase', 'own', fp('a'), subject => 'grace') \gset
SELECT idempotency.erase('erase', subject => 'grace');
SELECT idempotency.complete('erase', 'own', :'token', '"secret"', 200, 'secret');
SELECT outcome, state, result, status, body FROM idempotency.claim('erase', 'own', fp('a'));
SELECT idempotency.erase('neighbour', key => 'completed');
ROLLBACK;
SELECT outcome, result FROM idempotency.claim('neighbour', 'completed', fp('a'), 'pay');
