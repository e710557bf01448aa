-- Only an absent or expired key is imported; a live one is not even locked.
CALL arrange('import');
CREATE TEMPORARY TABLE versions AS
    SELECT key, ctid AS tid, xmax AS locker FROM idempotency.idempotency_keys WHERE scope = 'import';
SELECT key, idempotency.import_key('import', key, fp('b'), 'refund', result => '"imported"')
  FROM situations ORDER BY n;
SELECT key, operation, state, attempt, erased, takeover, subject, status, result, body, checkpoint
  FROM idempotency.idempotency_keys k LEFT JOIN versions USING (key)
 WHERE scope = 'import' AND (k.ctid, k.xmax) IS DISTINCT FROM (tid, locker) ORDER BY key;
SELECT idempotency.import_key('import', 'absent', fp('b'), 'refund', result => '"again"');

-- An imported key answers like any other.
SELECT idempotency.import_key('import', 'paid', fp('a'), 'pay', result => '{"id": 7}', status => 201, body => '\x00ff',
                              finished_at => now() - interval '3 h', ttl => '10 h', subject => 'bo'),
       idempotency.import_key('import', 'declined', NULL, state => 'failed', status => 402);
SELECT outcome, attempt, state, result, status, body, hours_to(created_at) AS created, hours_to(expires_at) AS expires
  FROM idempotency.claim('import', 'paid', fp('a'), 'pay');
SELECT outcome, state, status, hours_to(expires_at) AS expires FROM idempotency.claim('import', 'declined', NULL);
SELECT outcome FROM idempotency.claim('import', 'paid', fp('b'), 'pay');
SELECT outcome FROM idempotency.claim('import', 'declined', fp('a'));
SELECT idempotency.erase('import', subject => 'bo');

-- The ttl counts from finished_at, which is never later than now.
INSERT INTO idempotency.policies (operation, ttl) VALUES ('imported', '100 h');
SELECT key, idempotency.import_key('import times', key, NULL, 'imported', state => state, finished_at => finished_at)
  FROM (VALUES ('recent', 'completed', now() - interval '99 h'), ('too old', 'completed', now() - interval '101 h'),
               ('too old, failed', 'failed', 'epoch'), ('clock ahead', 'completed', '294276-12-31'),
               ('old doubt', 'in_doubt', now() - interval '500 h'), ('new doubt', 'in_doubt', NULL)) v (key, state, finished_at);
DELETE FROM idempotency.policies WHERE operation = 'imported';
SELECT key, state, hours_to(lease_until) AS ended, hours_to(expires_at) AS expires,
       expires_at - purge_after BETWEEN '0' AND '1 s' AS purge_follows
  FROM idempotency.idempotency_keys WHERE scope = 'import times' ORDER BY key;

-- A key in doubt stays so until it is settled, and its ttl counts from then.
SELECT key FROM idempotency.in_doubt WHERE scope = 'import times' ORDER BY key;
SELECT outcome FROM idempotency.claim('import times', 'old doubt', NULL, 'imported');
SELECT attempt, idempotency.complete('import times', 'old doubt', token) FROM idempotency.recover('import times', 'old doubt');
SELECT outcome, hours_to(expires_at) AS expires FROM idempotency.claim('import times', 'old doubt', NULL, 'imported');

-- any_payload matches every payload of its own operation.
SELECT idempotency.import_key('import any', key, NULL, 'pay', any_payload => true, state => key)
  FROM unnest('{completed,failed,in_doubt}'::text[]) key;
SELECT key, payload, operation, c.outcome, v.outcome = c.outcome AS verify_agrees
  FROM unnest('{completed,in_doubt}'::text[]) key,
       (VALUES ('a', 'pay'), ('b', 'pay'), (NULL, 'pay'), ('a', 'refund')) requests (payload, operation),
       idempotency.verify('import any', key, fp(payload), operation) v,
       idempotency.claim('import any', key, fp(payload), operation) c ORDER BY 1, 3, 2;
SELECT idempotency.first_time('import any', 'completed', fp('c'), 'pay');
SELECT count(*) FROM idempotency.suspected_duplicates('1 h') WHERE scope = 'import any';

-- recover brings no fingerprint; the next claim that acquires does.
SELECT idempotency.release('import any', 'in_doubt', token) FROM idempotency.recover('import any', 'in_doubt');
SELECT outcome, attempt FROM idempotency.claim('import any', 'in_doubt', fp('b'), 'pay');
SELECT outcome FROM idempotency.claim('import any', 'in_doubt', fp('a'), 'pay');

-- Any number of keys fits in one transaction, and a rollback takes them back.
BEGIN;
SELECT count(*) FILTER (WHERE idempotency.import_key('import many', (n % 300)::text, NULL)) AS imported
  FROM generate_series(1, 400) n;
SELECT count(*) < 40 AS few_locks FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid();
ROLLBACK;
SELECT count(*) FROM idempotency.inspect('import many', '1');

SET idempotency.max_result_size = '1kB';
SELECT arguments, code, message
  FROM unnest(ARRAY[$$NULL, 'k', NULL$$, $$'s', '', NULL$$, $$'s', 'k', ''$$, $$'s', 'k', NULL, NULL$$,
                    $$'s', 'k', NULL, any_payload => NULL$$, $$'s', 'k', fp('a'), any_payload => true$$,
                    $$'s', 'k', NULL, state => NULL$$, $$'s', 'k', NULL, state => 'released'$$,
                    $$'s', 'k', NULL, state => 'in_doubt', status => 200$$,
                    $$'s', 'k', NULL, state => 'in_doubt', result => 'null'$$,
                    $$'s', 'k', NULL, state => 'in_doubt', body => ''$$,
                    $$'s', 'k', NULL, body => repeat('b', 1025)::bytea$$,
                    $$'s', 'k', NULL, finished_at => 'infinity'$$, $$'s', 'k', NULL, finished_at => '-infinity'$$,
                    $$'s', 'k', NULL, ttl => '0'$$, $$'s', 'k', NULL, subject => ''$$]) arguments,
       error_of(format('SELECT idempotency.import_key(%s)', arguments));
RESET idempotency.max_result_size;
BEGIN READ ONLY;
SELECT code, message FROM error_of($$SELECT idempotency.import_key('import', 'completed', NULL)$$);
COMMIT;

-- An expired record is replaced where it is, as by a claim, so rows that refer to it stay.
SELECT idempotency.import_key('import referenced', 'k', NULL, ttl => '1 h');
CREATE TABLE receipts (scope text, key text, FOREIGN KEY (scope, key) REFERENCES idempotency.idempotency_keys);
INSERT INTO receipts VALUES ('import referenced', 'k');
CALL pass_time('import referenced', '2 h');
SELECT idempotency.import_key('import referenced', 'k', NULL, status => 201);
SELECT status FROM idempotency.inspect('import referenced', 'k');
DROP TABLE receipts;

-- A write that a trigger skips must not pass for a key that was there already.
CREATE FUNCTION skip_import() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
CREATE TRIGGER skip BEFORE INSERT ON idempotency.idempotency_keys FOR EACH ROW EXECUTE FUNCTION skip_import();
SELECT try($$SELECT idempotency.import_key('import', 'skipped', NULL)$$);
DROP TRIGGER skip ON idempotency.idempotency_keys;

DELETE FROM idempotency.idempotency_keys WHERE scope LIKE 'import%';
