\set VERBOSITY sqlstate
CREATE TEMP TABLE charges (key text);

-- The whole pattern, as an application would write it.
CREATE FUNCTION pg_temp.pay(key text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    c idempotency.claim_result;
BEGIN
    SELECT * INTO STRICT c FROM idempotency.claim('xact', key, fp('a'));
    IF c.outcome = 'acquired' THEN
        INSERT INTO charges VALUES (key);
        PERFORM idempotency.complete('xact', key, c.token, to_jsonb(key));
    END IF;
    RETURN concat_ws(' ', c.outcome, c.attempt, c.result);
END $$;

-- At each isolation level: a rollback forgets the key, and a retry after a
-- lost response gets the stored result.
BEGIN ISOLATION LEVEL READ COMMITTED;
SELECT pg_temp.pay('committed') AS first, pg_temp.pay('committed') AS again;
ROLLBACK AND CHAIN;
SELECT pg_temp.pay('committed');
COMMIT AND CHAIN;
SELECT pg_temp.pay('committed');
COMMIT;
BEGIN ISOLATION LEVEL REPEATABLE READ;
SELECT pg_temp.pay('repeatable') AS first, pg_temp.pay('repeatable') AS again;
ROLLBACK AND CHAIN;
SELECT pg_temp.pay('repeatable');
COMMIT AND CHAIN;
SELECT pg_temp.pay('repeatable');
COMMIT;
BEGIN ISOLATION LEVEL SERIALIZABLE;
SELECT pg_temp.pay('serializable') AS first, pg_temp.pay('serializable') AS again;
ROLLBACK AND CHAIN;
SELECT pg_temp.pay('serializable');
COMMIT AND CHAIN;
SELECT pg_temp.pay('serializable');
COMMIT;
SELECT key, count(*) FROM charges GROUP BY key ORDER BY key;

-- A transaction's snapshot never hides its own writes, even in one statement.
BEGIN ISOLATION LEVEL REPEATABLE READ;
SELECT idempotency.release('xact', 'own', token) FROM idempotency.claim('xact', 'own', NULL);
SELECT b.attempt
  FROM idempotency.claim('xact', 'own', NULL) a,
       idempotency.release('xact', 'own', a.token) released,
       idempotency.claim('xact', 'own' || released, NULL) b;
COMMIT;

-- Savepoints undo a claim, and undo a finish without spending the token.
BEGIN;
SAVEPOINT before_claim;
SELECT token FROM idempotency.claim('xact', 'savepoint', fp('a')) \gset
ROLLBACK TO before_claim;
SELECT try($$SELECT idempotency.complete('xact', 'savepoint', %L)$$, :'token');
SELECT outcome, attempt FROM idempotency.claim('xact', 'savepoint', fp('b'), token => tok('first'));
RELEASE before_claim;
SAVEPOINT before_work;
SELECT idempotency.complete('xact', 'savepoint', tok('first'), '"paid"');
SELECT 1 / 0;
ROLLBACK TO before_work;
SELECT idempotency.fail('xact', 'savepoint', tok('first'), '"declined"', 402);
COMMIT;
SELECT outcome, state, result, status FROM idempotency.claim('xact', 'savepoint', fp('b'));

-- An attempt that was rolled back is not counted, and a takeover that was
-- rolled back leaves the old owner in place.
CALL arrange('undone');
BEGIN;
SELECT key, attempt FROM situations, idempotency.claim('undone', key, fp('a'), 'pay')
 WHERE key IN ('released', 'lapsed, takeover') ORDER BY n;
ROLLBACK;
SELECT attempt FROM idempotency.claim('undone', 'released', fp('a'), 'pay');
SELECT idempotency.complete('undone', 'lapsed, takeover', tok('first'));

-- A transaction neither waits for itself nor takes over from itself, also from
-- a subtransaction, and even after the lease has run out.
SET statement_timeout = '5 min';
BEGIN;
SAVEPOINT s;
SELECT outcome FROM unnest('{t,f}'::boolean[]) takeover,
       idempotency.claim('self', takeover::text, NULL, lease => '1 ms', takeover => takeover, token => tok('first'));
RELEASE s;
SELECT pg_sleep(0.01);
SELECT key, outcome, retry_after,
       try($$SELECT idempotency.first_time('self', %L, wait => '1 h')$$, key) AS first_time,
       (SELECT outcome FROM idempotency.recover('self', key)) AS recover
  FROM unnest('{true,false}'::text[]) key, idempotency.claim('self', key, NULL, wait => '1 h');
SELECT outcome FROM idempotency.claim('self', 'true', fp('b'));
SELECT outcome, attempt FROM idempotency.claim('self', 'true', NULL, token => tok('first'));
COMMIT;
RESET statement_timeout;

-- Work in the claiming transaction may outlast both lease and ttl.
BEGIN;
SELECT token FROM idempotency.claim('self', 'slow', NULL, ttl => '1 ms', lease => '1 ms') \gset
SELECT pg_sleep(0.01);
SELECT idempotency.complete('self', 'slow', :'token');
COMMIT;

-- A transaction finishes the claim that it names, in any order, and wherever
-- the row has gone in the meantime.
BEGIN;
SELECT outcome FROM (VALUES ('order', 'a'), ('order', 'b'), ('order, too', 'b')) v (scope, key),
       idempotency.claim(scope, key, NULL, token => tok('first'));
SELECT idempotency.complete('order', 'b', tok('first'), status => 2);
SELECT try($$SELECT idempotency.complete('order, too', 'a', tok('first'))$$);
SELECT count(idempotency.checkpoint('order, too', 'b', tok('first'), to_jsonb(i))) FROM generate_series(1, 300) i;
SELECT idempotency.complete('order, too', 'b', tok('first'), status => 3);
SELECT scope, key, state, status FROM idempotency.idempotency_keys WHERE scope LIKE 'order%' ORDER BY 1, 2;
SELECT token FROM idempotency.claim('order', 'truncated', NULL) \gset
TRUNCATE idempotency.idempotency_keys;
SELECT try($$SELECT idempotency.complete('order', 'truncated', %L)$$, :'token');
SELECT token FROM idempotency.claim('order', 'truncated', NULL) \gset
TRUNCATE idempotency.idempotency_keys;
SELECT try($$SELECT idempotency.complete('order', 'truncated', %L)$$, :'token');
ROLLBACK;

-- Every call that may write refuses a read-only transaction, whatever it would have found.
BEGIN READ ONLY;
SELECT call, try('SELECT idempotency.' || call)
  FROM (VALUES ($$claim('undone', 'absent', NULL)$$), ($$claim('undone', 'completed', fp('a'), 'pay')$$),
               ($$first_time('undone', 'completed', fp('a'), 'pay')$$), ($$recover('undone', 'absent')$$),
               ($$complete('undone', 'running', tok('first'))$$), ($$fail('undone', 'running', tok('first'))$$),
               ($$release('undone', 'running', tok('first'))$$), ($$extend('undone', 'running', tok('first'))$$),
               ($$checkpoint('undone', 'running', tok('first'), '1')$$),
               ($$erase('undone', 'running')$$), ($$purge()$$)) v (call);
COMMIT;

-- A cursor claims when its row is fetched, and not again when it is read back.
BEGIN;
DECLARE claims SCROLL CURSOR FOR SELECT outcome FROM idempotency.claim('xact', 'cursor', NULL);
FETCH ALL claims;
FETCH FIRST claims;
COMMIT;
