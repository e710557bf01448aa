-- The checker: each statement looks for one way to break a promise.
--
-- A client only knows that the server acted between "started" and "ended", so
-- every comparison of times takes the reading that favours the server.  What
-- is left is a violation however slow the machine was.  forget() ends a key's
-- retention early, and so excuses what would follow from an expiry.

CREATE TABLE violations (promise text, key integer, detail text);
CREATE TABLE figures (part numeric, what text, n bigint);

-- No effect twice within retention.

INSERT INTO violations
SELECT 'no effect twice', key, 'the work was done again within the ttl'
  FROM (SELECT key, ended, lag(started) OVER (PARTITION BY key ORDER BY ended) AS earlier
          FROM (SELECT key, started, ended FROM effects
                UNION ALL SELECT key, charged, charged FROM ledger) work) gaps
  JOIN keys USING (key)
 WHERE (ended < earlier + ttl AND NOT was_forgotten(key, earlier, ended))
    OR (earlier IS NOT NULL AND scope = 'lookup');

INSERT INTO violations
SELECT 'no effect twice', key, 'work was done, and the key is free for more'
  FROM answers
  JOIN (SELECT key, max(started) AS done
          FROM (SELECT key, started FROM effects UNION ALL SELECT key, charged FROM ledger) work
         GROUP BY key) latest USING (key)
 WHERE kind = 'sweep' AND outcome = 'available' AND scope <> 'lookup'
   AND NOT was_forgotten(key, done, ended)
   AND ended < (SELECT min(started) FROM offers) + ttl;

-- No acknowledged result lost.  recover() sends no request, so never mismatches.

INSERT INTO violations
SELECT 'no result lost', key, format('%s answered %s after a finish was acknowledged', q.kind, q.outcome)
  FROM acks a JOIN answers q USING (key)
 WHERE a.outcome <> 'released' AND q.started > a.ended AND q.ended < a.started + a.ttl
   AND NOT CASE WHEN q.request = a.request OR q.kind = 'recover'
                THEN q.outcome = 'replay' AND q.digest = a.digest
                ELSE q.outcome IN ('mismatch', 'ID004') END
   AND NOT was_forgotten(key, a.started, q.ended);

INSERT INTO violations
SELECT 'no result lost', key, format('%s found no record after a claim was acknowledged', q.kind)
  FROM grants g JOIN answers q USING (key)
 WHERE q.outcome IN ('available', 'acquired') AND q.attempt = 1
   AND q.started > g.ended AND q.ended < g.started + g.ttl
   AND NOT was_forgotten(key, g.started, q.ended);

INSERT INTO violations
SELECT 'no result lost', key, 'a later attempt did not get an acknowledged checkpoint'
  FROM owner_calls c JOIN grants g USING (key, life)
 WHERE c.kind = 'checkpoint' AND c.outcome = 'ok' AND g.attempt > c.attempt AND g.checkpoint < c.attempt;

INSERT INTO violations
SELECT 'no result lost', key, 'an acknowledged transaction''s work is missing'
  FROM acks a
 WHERE scope IN ('order', 'event') AND outcome = 'completed'
   AND NOT EXISTS (SELECT FROM effects e WHERE e.token = a.token);

-- Every replay identical, and true to what happened.

INSERT INTO violations
SELECT 'replays identical', key, 'one record gave two results'
  FROM answers WHERE outcome = 'replay' AND life <> 0
 GROUP BY key, life HAVING min(digest) <> max(digest);

CREATE UNLOGGED TABLE replays AS
SELECT DISTINCT key, life, digest, CASE WHEN kind <> 'recover' THEN request END AS request
  FROM answers WHERE outcome = 'replay';
ANALYZE replays;

INSERT INTO violations
SELECT 'replays identical', key, 'no owner stored this result for this request'
  FROM replays r
 WHERE NOT EXISTS (SELECT FROM offers o
                    WHERE (o.key, o.digest) = (r.key, r.digest)
                      AND o.request = coalesce(r.request, o.request)
                      AND NOT EXISTS (SELECT FROM history u WHERE u.kind = 'undo' AND u.token = o.token));

INSERT INTO violations
SELECT 'replays identical', key, 'a success was replayed, but its work was not done'
  FROM replays r JOIN offers o USING (key, digest)
 WHERE o.outcome = 'completed'
   AND NOT EXISTS (SELECT FROM effects e WHERE e.key = r.key AND (e.token = o.token OR o.scope = 'event'))
   AND NOT EXISTS (SELECT FROM ledger l WHERE l.key = r.key AND (l.life = o.life OR o.scope = 'lookup'));

-- Never two owners.

INSERT INTO violations
SELECT 'never two owners', key, 'two open transactions held the key at once'
  FROM (SELECT key, started, lag(ended) OVER (PARTITION BY key ORDER BY started) AS other_ended
          FROM history WHERE kind = 'hold') holds
 WHERE started < other_ended;

INSERT INTO violations
SELECT 'never two owners', key, 'one attempt was given out twice'
  FROM grants WHERE (next_life, next_attempt) = (life, attempt);

INSERT INTO violations
SELECT 'never two owners', g.key, 'the key was taken from an owner whose lease was running'
  FROM grants g
  JOIN (SELECT token, max(started) AS renewed FROM history
         WHERE kind = 'grant' OR (kind = 'extend' AND outcome = 'ok') GROUP BY token) leases USING (token)
 WHERE g.next_ended < renewed + g.lease
   AND NOT (g.next_life > g.life AND was_forgotten(g.key, g.started, g.next_ended))
   AND NOT EXISTS (SELECT FROM offers o WHERE o.token = g.token AND o.outcome = 'released');

INSERT INTO violations
SELECT 'never two owners', key, 'a key in doubt was given out without recover()'
  FROM grants g
 WHERE scope = 'charge' AND next_call = 'claim' AND (next_life, next_attempt) = (life, attempt + 1)
   AND NOT EXISTS (SELECT FROM offers o WHERE o.token = g.token AND o.outcome = 'released');

INSERT INTO violations
SELECT 'never two owners', key, 'a key in doubt expired'
  FROM grants g
 WHERE scope = 'charge' AND next_life > life
   AND NOT EXISTS (SELECT FROM offers o WHERE (o.key, o.life) = (g.key, g.life) AND o.attempt >= g.attempt);

INSERT INTO violations
SELECT 'never two owners', g.key, format('%s accepted the token of a replaced owner', c.kind)
  FROM grants g JOIN owner_calls c USING (token)
 WHERE c.outcome = 'ok' AND c.started > g.next_ended;

INSERT INTO violations
SELECT 'never two owners', key, 'two owners finished one record'
  FROM acks WHERE outcome <> 'released' AND scope <> 'event'
 GROUP BY key, life HAVING count(*) > 1;

-- Only documented errors, and only where they are due.

INSERT INTO violations
SELECT 'no undue error', key, format('%s raised %s', kind, outcome)
  FROM history
 WHERE outcome ~ '^[0-9A-Z]{5}$'
   AND outcome NOT IN ('57014', '57P01', '57P02') -- cancelled, terminated, crashed
   AND NOT (outcome = '40001' AND scope IN ('order', 'event'))
   AND NOT (outcome IN ('ID003', 'ID004') AND kind IN ('first_time', 'first_time_batch'))
   AND NOT (outcome = 'ID003' AND kind = 'forget')
   AND NOT (outcome IN ('ID001', 'ID005') AND scope IN ('charge', 'lookup'));

INSERT INTO violations
SELECT 'no undue error', g.key, format('%s refused an owner whose lease was running', c.kind)
  FROM grants g JOIN owner_calls c USING (token)
 WHERE c.outcome = 'ID001' AND c.kind <> 'release' AND c.ended < g.started + g.lease
   AND NOT (c.kind IN ('complete', 'fail') AND was_forgotten(g.key, g.started, c.ended));

INSERT INTO violations
SELECT 'no undue error', NULL, line
  FROM regexp_split_to_table(pg_read_file('server.log'), '\n') line
 WHERE line ~ 'PANIC:|TRAP:|terminated by signal (?!9:)|leak|was not closed';

-- A sound table.  amcheck raises an error for a damaged index.

INSERT INTO violations
SELECT 'table and indexes sound', NULL, format('damage (%s) was reported during the run', outcome)
  FROM history WHERE outcome IN ('XX001', 'XX002');

SELECT count(bt_index_parent_check(indexrelid, heapallindexed => true)) AS indexes_checked
  FROM pg_index JOIN pg_class keys_table ON indrelid IN (keys_table.oid, keys_table.reltoastrelid)
 WHERE keys_table.oid = 'idempotency.idempotency_keys'::regclass AND indisvalid \gset

INSERT INTO violations
SELECT 'table and indexes sound', NULL, msg
  FROM verify_heapam('idempotency.idempotency_keys', check_toast => true);

-- The expressions keep the planner from trusting the primary key.
INSERT INTO violations
SELECT 'table and indexes sound', ltrim(key, 'k')::integer, 'the key has two rows'
  FROM idempotency.idempotency_keys GROUP BY scope || '', 2 HAVING count(*) > 1;
