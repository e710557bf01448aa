-- Calls that follow a write to their key in the same statement or transaction.
CALL arrange('own');

WITH changed AS (
    UPDATE idempotency.idempotency_keys SET subject = 'x'
     WHERE scope = 'own' AND key IN ('running', 'in doubt') RETURNING scope, key, token)
SELECT count(idempotency.complete(scope, key, token, '1')) FROM changed;
WITH changed AS (
    UPDATE idempotency.idempotency_keys SET subject = 'x'
     WHERE scope = 'own' AND key IN ('released', 'expired completed') RETURNING scope, key)
SELECT key, outcome, attempt FROM changed, idempotency.claim(scope, key, fp('a'), 'pay') ORDER BY key;
SELECT key, state, result FROM idempotency.idempotency_keys WHERE scope = 'own' AND subject = 'x' ORDER BY key;

-- A record that this transaction has written is not in doubt to it.
BEGIN;
SELECT idempotency.erase('own', 'in doubt, past its ttl');
SELECT outcome FROM idempotency.recover('own', 'in doubt, past its ttl');
COMMIT;
SELECT outcome FROM idempotency.recover('own', 'in doubt, past its ttl');

-- What is stored must be fit to send again.  A refusal leaves the token good.
CREATE FUNCTION huge_as_text(numbers jsonb DEFAULT '8300') RETURNS jsonb
    RETURN concat('[', repeat('1e131071,', numbers::integer), '0]')::jsonb;
SELECT call, try('SELECT idempotency.' || call) FROM unnest(ARRAY[
    $$complete('own', 'running, takeover', tok('first'), huge_as_text())$$,
    $$fail('own', 'running, takeover', tok('first'), huge_as_text())$$,
    $$checkpoint('own', 'running, takeover', tok('first'), huge_as_text())$$,
    $$import_key('own', 'absent', NULL, result => huge_as_text())$$,
    $$run('own', 'absent', '8300', 'huge_as_text')$$,
    $$complete('own', 'running, takeover', tok('first'), huge_as_text('7000'))$$]) call;

DROP FUNCTION huge_as_text;
DELETE FROM idempotency.idempotency_keys WHERE scope = 'own';

-- The lock that one of its savepoints took is not another transaction's.
SELECT outcome FROM idempotency.claim('one', 'savepoints', NULL, token => tok('first'));
BEGIN;
SELECT try($$SELECT idempotency.checkpoint('one', 'savepoints', tok('first'), '1')$$);
SELECT try($$SELECT idempotency.release('one', 'savepoints', tok('first'))$$);
SELECT outcome FROM idempotency.verify('one', 'savepoints', NULL);
COMMIT;
