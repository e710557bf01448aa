CALL arrange('forget');
CALL arrange('forget, another scope');
SELECT row_versions('forget, another scope') AS before \gset

SELECT key, try($$SELECT idempotency.forget('forget', %L)$$, key) AS forgot FROM situations ORDER BY n;
SELECT row_versions('forget, another scope') = :'before' AS untouched;

-- Only what was refused is left.
SELECT key, detail
  FROM idempotency.idempotency_keys JOIN situations USING (key),
       error_of(format($$SELECT idempotency.forget('forget', %L)$$, key))
 WHERE scope = 'forget' ORDER BY n;
SELECT code, message, hint FROM error_of($$SELECT idempotency.forget('forget', 'in doubt')$$);

-- A forgotten key has no past: no owner, fingerprint, attempt or checkpoint.
SELECT idempotency.forget('forget', 'completed');
SELECT try($$SELECT idempotency.complete('forget', 'completed', tok('first'), '"paid"', 201, 'P')$$);
SELECT key, outcome, attempt, checkpoint
  FROM unnest('{completed,failed,released,erased completed}'::text[]) key,
       idempotency.claim('forget', key, fp('b'), 'refund');

-- Settle, forget and run again, all in one transaction; a rollback undoes it.
BEGIN;
SELECT idempotency.release('forget', 'in doubt', token) FROM idempotency.recover('forget', 'in doubt');
SELECT idempotency.forget('forget', 'in doubt');
SELECT outcome, attempt, checkpoint FROM idempotency.claim('forget', 'in doubt', fp('a'), 'pay');
SELECT try($$SELECT idempotency.forget('forget', 'in doubt')$$);
ROLLBACK;
SELECT in_doubt, checkpoint FROM idempotency.inspect('forget', 'in doubt');

SELECT arguments, code, message
  FROM unnest(ARRAY[$$NULL, 'k'$$, $$'s', NULL$$, $$'', 'k'$$, $$'s', ''$$, $$repeat('s', 256), 'k'$$]) arguments,
       error_of(format('SELECT idempotency.forget(%s)', arguments));
BEGIN READ ONLY;
SELECT code, message FROM error_of($$SELECT idempotency.forget('forget', 'absent')$$);
COMMIT;

DELETE FROM idempotency.idempotency_keys WHERE scope LIKE 'forget%';
