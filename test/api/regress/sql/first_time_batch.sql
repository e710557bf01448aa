CREATE FUNCTION batch(arguments text) RETURNS text
    RETURN try($$SELECT coalesce(string_agg(ordinal || ':' || key, ' '), 'none') FROM idempotency.first_time_batch(%s)$$,
               arguments);

-- Each key gets first_time()'s answer.
CALL arrange('many');
CALL arrange('many, singly');
SELECT key, batch(format($$'many', ARRAY[%L], ARRAY[fp('a')], 'pay', wait => '1 ms'$$, key)),
       try($$SELECT idempotency.first_time('many, singly', %L, fp('a'), 'pay', wait => NULL)$$, key) AS first_time
  FROM situations ORDER BY n;

-- New keys come once each, in the array's order, with their first position.
SELECT * FROM idempotency.first_time_batch('many', '{z,b,z,a,B,b}', ttl => '2 h');
SELECT * FROM idempotency.first_time_batch('many', '[-3:0]={a,y,z,x}');
SELECT key, state, attempt, fingerprint, hours_to(expires_at) AS expires
  FROM idempotency.idempotency_keys WHERE scope = 'many' AND length(key) = 1 ORDER BY key;
SELECT idempotency.first_time('many', 'z'), batch($$'many', '{}'$$) AS empty, batch($$'many', '{}', '{}'$$) AS empty_too;

-- An error takes none of the keys.
SELECT arguments, batch($$'many', $$ || arguments) FROM unnest(ARRAY[
    $$'{m,n,m}', ARRAY[fp('a'), NULL, fp('b')]$$,
    $$'{m,n,m}', ARRAY[fp('a'), NULL, NULL]$$,
    $$'{m,n,z}', ARRAY[fp('a'), NULL, fp('a')]$$,
    $$'{m,n,z}', operation => 'other'$$,
    $$'{m,n,running}', ARRAY[NULL, NULL, fp('a')], 'pay', wait => NULL$$,
    $$NULL$$, $$'{m,NULL}'$$, $$'{m,""}'$$, $$ARRAY['m', repeat('x', 256)]$$, $$'{{m},{n}}'$$,
    $$'{m,n}', ARRAY[fp('a')]$$, $$'{m,n}', '{}'$$, $$'{m}', ARRAY[fp('a'), fp('a')]$$,
    $$'{m,n}', ARRAY[[fp('a'), fp('a')]]$$, $$'{m,n}', ARRAY[fp('a'), 'short']$$,
    $$'{m,n,m}', ARRAY[fp('a'), NULL, fp('a')]$$]) arguments;
BEGIN READ ONLY;
SELECT batch($$'many', '{}'$$);
COMMIT;

-- It takes every key, however few rows are read.
SELECT idempotency.first_time_batch('many', '{p,q,r}') LIMIT 1;
SELECT batch($$'many', '{p,q,r,s}'$$);

-- 20,000 keys, some of them twice, on default settings.
BEGIN;
SELECT count(*), max(ordinal) FROM idempotency.first_time_batch(
    'many, large', ARRAY(SELECT (id % 20000)::text FROM generate_series(1, 21000) id));
SELECT count(*) < 1000 AS few_locks FROM pg_locks WHERE pid = pg_backend_pid();
ROLLBACK;

DROP FUNCTION batch;
DELETE FROM idempotency.idempotency_keys WHERE scope LIKE 'many%';
