-- Calls that follow a write to their key in the same statement or transaction.
CALL arrange('same');

WITH changed AS (
    UPDATE idempotency.idempotency_keys SET subject = 'x'
     WHERE scope = 'same' AND key IN ('running', 'in doubt') RETURNING scope, key, token)
SELECT count(idempotency.complete(scope, key, token, '1')) FROM changed;
WITH changed AS (
    UPDATE idempotency.idempotency_keys SET subject = 'x'
     WHERE scope = 'same' AND key IN ('released', 'expired completed') RETURNING scope, key)
SELECT key, outcome, attempt FROM changed, idempotency.claim(scope, key, fp('a'), 'pay') ORDER BY key;
SELECT key, state, result FROM idempotency.idempotency_keys WHERE scope = 'same' AND subject = 'x' ORDER BY key;

-- A record that this transaction has written is not in doubt to it.
BEGIN;
SELECT idempotency.erase('same', 'in doubt, past its ttl');
SELECT outcome FROM idempotency.recover('same', 'in doubt, past its ttl');
COMMIT;
SELECT outcome FROM idempotency.recover('same', 'in doubt, past its ttl');

-- What is stored must be fit to send again.  A refusal leaves the token good.
CREATE FUNCTION huge_as_text(numbers jsonb DEFAULT '8300') RETURNS jsonb
    RETURN (SELECT jsonb_agg(1e131071) FROM generate_series(1, numbers::integer));
SELECT call, try('SELECT idempotency.' || call) FROM unnest(ARRAY[
    $$complete('same', 'running, takeover', tok('first'), huge_as_text())$$,
    $$fail('same', 'running, takeover', tok('first'), huge_as_text())$$,
    $$checkpoint('same', 'running, takeover', tok('first'), huge_as_text())$$,
    $$import_key('same', 'absent', NULL, result => huge_as_text())$$,
    $$run('same', 'absent', '8300', 'huge_as_text')$$,
    $$complete('same', 'running, takeover', tok('first'), huge_as_text('7000'))$$]) call;

DROP FUNCTION huge_as_text;
DELETE FROM idempotency.idempotency_keys WHERE scope = 'same';
