-- verify answers as claim would, and writes nothing.
CALL arrange('verify');
SELECT row_versions('verify') AS before \gset

BEGIN READ ONLY;
SELECT key, v.outcome, v.attempt, num_nonnulls(v.token, v.checkpoint) AS secrets, v.result, v.status, v.body,
       hours(v.retry_after) AS retry, a.outcome AS other_payload, b.outcome AS other_operation
  FROM situations,
       idempotency.verify('verify', key, fp('a'), 'pay') v,
       idempotency.verify('verify', key, fp('b'), 'pay') a,
       idempotency.verify('verify', key, fp('a')) b
 ORDER BY n;
SELECT pg_current_xact_id_if_assigned() IS NULL AS no_xid;
COMMIT;

-- Neither does any outcome of claim, recover or first_time that acquires nothing.
BEGIN;
SELECT outcome, count(*)
  FROM situations, unnest(ARRAY[fp('a'), fp('b')]) fingerprint,
       idempotency.claim('verify', key, fingerprint, 'pay', wait => '1 ms')
 WHERE key !~ 'absent|expired|^released|^lapsed' GROUP BY outcome ORDER BY outcome;
SELECT count(*) FROM situations, idempotency.recover('verify', key) WHERE key !~ 'in doubt';
SELECT idempotency.first_time('verify', 'completed', fp('a'), 'pay');
SELECT pg_current_xact_id_if_assigned() IS NULL AS no_xid;
COMMIT;
SELECT row_versions('verify') = :'before' AS untouched;

-- Wherever claim acquires nothing, the two answers agree in every column.
CREATE TEMP TABLE verified AS SELECT key, v FROM situations, idempotency.verify('verify', key, fp('a'), 'pay') v;
SELECT (v).outcome AS verify, c.outcome AS claim, bool_and((v).attempt = c.attempt) AS same_attempt,
       bool_and(to_jsonb(v) - 'retry_after' = to_jsonb(c) - 'retry_after') AS same_row
  FROM verified, idempotency.claim('verify', key, fp('a'), 'pay') c GROUP BY 1, 2 ORDER BY 1;
