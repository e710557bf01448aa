CALL arrange('recover');

SELECT key, operation, attempt, subject, checkpoint, erased,
       hours_to(created_at) AS created, hours_to(lease_until) AS lease
  FROM idempotency.in_doubt WHERE scope = 'recover' ORDER BY key;

-- recover takes exactly those keys, and reports on the others.
SELECT key, outcome, attempt, token <> tok('first') AS new_token, checkpoint, result,
       hours_to(expires_at) AS expires
  FROM situations, idempotency.recover('recover', key, lease => '2 h') ORDER BY n;
SELECT key FROM idempotency.idempotency_keys WHERE scope = 'recover' AND token <> tok('first') ORDER BY key;
SELECT count(*) FROM idempotency.in_doubt WHERE scope = 'recover';

-- The silent owner is fenced off, and retries and other operators wait.
SELECT try($$SELECT idempotency.complete('recover', 'in doubt', tok('first'))$$);
SELECT outcome FROM idempotency.claim('recover', 'in doubt', fp('a'), 'pay');
SELECT outcome FROM idempotency.recover('recover', 'in doubt');

-- Takeover is off: if the operator goes silent too, the key is in doubt again.
CALL pass_time('recover', '3 h', '%in doubt%');
SELECT key, attempt FROM idempotency.in_doubt WHERE scope = 'recover' ORDER BY key;

-- Settling.
SELECT idempotency.complete('recover', 'in doubt', token, '"found"') FROM idempotency.recover('recover', 'in doubt');
SELECT idempotency.release('recover', 'in doubt, past its ttl', token)
  FROM idempotency.recover('recover', 'in doubt, past its ttl');
SELECT idempotency.fail('recover', 'erased in doubt', token, '"secret"')
  FROM idempotency.recover('recover', 'erased in doubt');
SELECT key, outcome, attempt, state, result, checkpoint
  FROM situations, idempotency.claim('recover', key, fp('a'), 'pay') WHERE key LIKE '%in doubt%' ORDER BY n;
