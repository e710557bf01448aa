CREATE TABLE run_effects (request jsonb);
CREATE FUNCTION pay(request jsonb) RETURNS jsonb LANGUAGE sql AS $$
    INSERT INTO run_effects VALUES (request) RETURNING jsonb_build_object('paid', request)
$$;

-- The work runs exactly where a claim would acquire the key.
CALL arrange('run');
UPDATE idempotency.idempotency_keys SET fingerprint = idempotency.fingerprint('1') WHERE scope = 'run' AND NOT erased;
SELECT key, other.outcome AS other_request
  FROM situations, idempotency.run('run', key, '2', 'pay', 'pay') other
 WHERE key !~ 'absent|expired' ORDER BY n;
SELECT key, outcome, attempt, state, result, status, num_nonnulls(token, checkpoint) AS secrets
  FROM situations, idempotency.run('run', key, '1', 'pay', 'pay') ORDER BY n;
SELECT request, count(*) FROM run_effects GROUP BY request;

-- It leaves a completed record, which every other call replays.
SELECT key, state, attempt, result, checkpoint, subject, hours_to(expires_at) AS expires
  FROM idempotency.idempotency_keys WHERE scope = 'run' AND token <> tok('first') ORDER BY key;
SELECT outcome, state, result, status, body FROM idempotency.run('run', 'absent', '1.0', 'pay', 'pay')
UNION ALL
SELECT outcome, state, result, status, body FROM idempotency.claim('run', 'absent', idempotency.fingerprint('1'), 'pay');
SELECT outcome FROM idempotency.run('run', 'absent', '1', 'pay', 'refund');

-- The ttl counts from the end of the work, and comes from the policy too.
TRUNCATE run_effects;
INSERT INTO idempotency.policies VALUES ('run', '5 h');
SELECT outcome, hours_to(expires_at) FROM idempotency.run('run', 'policy', '1', 'pay', 'run');
SELECT outcome, hours_to(expires_at) FROM idempotency.run('run', 'ttl', '1', 'pay', 'run', '2 h', subject => 'bob');
SELECT key, subject, expires_at - lease_until AS ttl, created_at <= lease_until AND purge_after <= expires_at AS ordered
  FROM idempotency.idempotency_keys WHERE scope = 'run' AND operation = 'run' ORDER BY key;
DELETE FROM idempotency.policies;
SELECT (idempotency.run('run', 'star', '1', 'pay')).* \gset
SELECT :'outcome', count(*) FROM run_effects;

-- NULL is a result like any other.
CREATE FUNCTION say_nothing(jsonb) RETURNS jsonb RETURN NULL::jsonb;
SELECT outcome, state, result FROM generate_series(1, 2) n, idempotency.run('run', 'null', to_jsonb(n * 0), 'say_nothing');

-- An error undoes the work and the claim, with or without an earlier record.
TRUNCATE run_effects;
CREATE FUNCTION pay_and_fail(request jsonb) RETURNS jsonb LANGUAGE sql AS $$
    SELECT pay(request); SELECT to_jsonb(1 / (request::integer - 1))
$$;
CREATE FUNCTION say_too_much(request jsonb) RETURNS jsonb LANGUAGE sql AS $$
    SELECT pay(request); SELECT to_jsonb(repeat('x', 20000000))
$$;
SELECT idempotency.release('run', 'again', token) FROM idempotency.claim('run', 'again', idempotency.fingerprint('1'));
SELECT key, work, try($$SELECT outcome FROM idempotency.run('run', %L, '1', %L)$$, key, work)
  FROM unnest('{fresh,again}'::text[]) key, unnest('{pay_and_fail,say_too_much}'::text[]) work ORDER BY 1, 2;
BEGIN;
SAVEPOINT attempt;
SELECT key, outcome, attempt FROM unnest('{fresh,again}'::text[]) key, idempotency.run('run', key, '1', 'pay');
ROLLBACK TO attempt;
SELECT count(*) AS effects FROM run_effects;
SELECT key, outcome, attempt FROM unnest('{fresh,again}'::text[]) key, idempotency.run('run', key, '1', 'pay');
COMMIT;
SELECT count(*) AS effects FROM run_effects;

-- From inside the work, the key is being acquired, and nothing waits for it.
CREATE TABLE inside (n serial, call text);
INSERT INTO inside (call) VALUES
    ($$outcome FROM idempotency.run('inside', %L, '1', 'pay', wait => '1 h')$$),
    ($$outcome FROM idempotency.claim('inside', %L, NULL, wait => '1 h')$$),
    ($$outcome FROM idempotency.verify('inside', %L, NULL)$$),
    ($$outcome FROM idempotency.recover('inside', %L)$$),
    ($$idempotency.first_time('inside', %L, wait => '1 h')$$),
    ($$key FROM idempotency.first_time_batch('inside', ARRAY[%L], wait => '1 h')$$),
    ($$idempotency.complete('inside', %L, tok('first'))$$),
    ($$idempotency.extend('inside', %L, tok('first'))$$),
    ($$idempotency.forget('inside', %L)$$),
    ($$outcome FROM idempotency.run('inside', %L || ' too', '1', 'pay')$$);
CREATE FUNCTION call_back(key jsonb) RETURNS jsonb LANGUAGE sql AS $$
    SELECT jsonb_agg(try('SELECT ' || call, key #>> '{}') ORDER BY n) FROM inside
$$;
SELECT idempotency.release('inside', 'old', token)
  FROM idempotency.claim('inside', 'old', idempotency.fingerprint('"old"'), token => tok('first'));
SELECT key, outcome, result FROM unnest('{new,old}'::text[]) key, idempotency.run('inside', key, to_jsonb(key), 'call_back');

-- Endless recursion is an ordinary error.
CREATE FUNCTION recurse(depth jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT result FROM idempotency.run('deep', depth::text, to_jsonb(depth::integer + 1), 'recurse'));
END $$;
SET max_stack_depth = '200kB';
SELECT try($$SELECT recurse('1')$$);
RESET max_stack_depth;
SELECT outcome FROM idempotency.verify('deep', '1', NULL);

-- The work's name is read as SQL reads it, and checked even for a replay.
CREATE SCHEMA "Run Schema";
CREATE FUNCTION "Run Schema"."Who"(jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
    RETURN jsonb_build_array(current_user, current_setting('search_path'));
END $$;
CREATE FUNCTION takes_text(text) RETURNS jsonb RETURN '1'::jsonb;
CREATE FUNCTION gives_text(jsonb) RETURNS text RETURN '1';
CREATE FUNCTION gives_rows(jsonb) RETURNS SETOF jsonb LANGUAGE sql AS 'SELECT $1';
CREATE PROCEDURE gives_nothing(jsonb) LANGUAGE sql AS '';
SELECT work, try($$SELECT outcome FROM idempotency.run('run', 'star', '1', %L)$$, work)
  FROM unnest(ARRAY['PAY', ' public . pay ', '"pay"', '"Run Schema"."Who"', '"Who"', 'absent', 'takes_text',
                    'gives_text', 'gives_rows', 'gives_nothing', 'pay(jsonb)', 'pay; SELECT 1', 'a.b.c', '', NULL]) work;
SELECT try($$SELECT idempotency.run('run', 'k', NULL, 'pay')$$);
BEGIN READ ONLY;
SELECT try($$SELECT idempotency.run('run', 'star', '1', 'pay')$$);
COMMIT;

-- It is found and run with the caller's search path and rights.
CREATE ROLE regress_runner;
SELECT idempotency.grant_access('regress_runner', 'application');
CREATE FUNCTION read_keys(jsonb) RETURNS jsonb LANGUAGE sql AS 'SELECT to_jsonb(count(*)) FROM idempotency.idempotency_keys';
REVOKE EXECUTE ON FUNCTION say_nothing FROM PUBLIC;
SET ROLE regress_runner;
SELECT work, try($$SELECT outcome FROM idempotency.run('run', 'rights', '1', %L)$$, work)
  FROM unnest(ARRAY['"Run Schema"."Who"', 'say_nothing', 'pay', 'read_keys']) work;
RESET ROLE;
GRANT USAGE ON SCHEMA "Run Schema" TO regress_runner;
SET ROLE regress_runner;
SET search_path = "Run Schema";
SELECT outcome, result FROM idempotency.run('run', 'rights', '1', '"Who"');
RESET search_path;
RESET ROLE;
DROP OWNED BY regress_runner;
DROP ROLE regress_runner;

DROP FUNCTION "Run Schema"."Who";
DROP SCHEMA "Run Schema";
DROP TABLE run_effects, inside;
DELETE FROM idempotency.idempotency_keys WHERE scope IN ('run', 'inside');
