-- The outcome table, line by line.

-- The same request again.
CALL arrange('same');
SELECT key, outcome, attempt, state, token <> tok('first') AS new_token, checkpoint, result, status, body,
       hours(retry_after) AS retry, hours_to(created_at) AS created, hours_to(expires_at) AS expires
  FROM situations, idempotency.claim('same', key, fp('a'), operation => 'pay', ttl => '20 h', lease => '5 h')
 ORDER BY n;

-- Another payload, no payload or another operation is a mismatch in every
-- state, and learns nothing of the result.
CALL arrange('payload');
CALL arrange('no payload');
CALL arrange('operation');
SELECT key, a.outcome AS payload, b.outcome AS no_payload, c.outcome AS operation,
       num_nonnulls(a.result, a.status, a.body, a.checkpoint, a.retry_after) AS disclosed,
       a.token IS NOT NULL AS token
  FROM situations,
       idempotency.claim('payload', key, fp('b'), operation => 'pay') a,
       idempotency.claim('no payload', key, NULL, operation => 'pay') b,
       idempotency.claim('operation', key, fp('a'), operation => 'refund') c
 ORDER BY n;

-- The owner resends a claim whose reply was lost: same attempt, lease renewed.
-- The token that released a key cannot claim it again.
CALL arrange('resent');
SELECT key, try($$SELECT concat_ws(' ', outcome, attempt, token = tok('first'), checkpoint, hours_to(expires_at))
                    FROM idempotency.claim('resent', %L, fp('a'), operation => 'pay',
                                           lease => '5 h', token => tok('first'))$$, key)
       AS "outcome, attempt, same token, checkpoint, expires"
  FROM situations ORDER BY n;

-- The token does not excuse another payload, and another token is no owner's.
SELECT outcome FROM idempotency.claim('resent', 'running', fp('b'), operation => 'pay', token => tok('first'));
SELECT outcome FROM idempotency.claim('resent', 'running', fp('a'), operation => 'pay', token => tok('second'));

-- A later attempt takes the caller's token, replaces takeover, and keeps the subject.
CALL arrange('later');
SELECT key, outcome, token = tok('second') AS own_token
  FROM situations,
       idempotency.claim('later', key, fp('a'), operation => 'pay', lease => '1 h',
                         takeover => NOT takeover, subject => 'grace', token => tok('second'))
 WHERE key IN ('released', 'lapsed, takeover', 'expired completed') ORDER BY n;
CALL pass_time('later', '2 h');
SELECT key, subject, outcome, v.attempt
  FROM idempotency.idempotency_keys k, idempotency.verify(scope, key, fp('a'), 'pay') v
 WHERE scope = 'later' AND k.token = tok('second') ORDER BY key;

-- Only the attempt that ran can say that repeating it is safe.
SELECT outcome FROM idempotency.claim('later', 'in doubt', fp('a'), operation => 'pay', takeover => true);

-- No payload matches only no payload.
SELECT idempotency.complete('null', 'k', token) FROM idempotency.claim('null', 'k', NULL);
SELECT a.outcome AS again, b.outcome AS zeroes
  FROM idempotency.claim('null', 'k', NULL) a,
       idempotency.claim('null', 'k', decode(repeat('00', 32), 'hex')) b;

-- Keys are opaque.  All of these are new, although their payload is the same.
CREATE TEMP TABLE lookalikes (scope text, key text);
INSERT INTO lookalikes VALUES
    ('opaque', 'key'), ('Opaque', 'key'), ('opaque ', 'key'), ('opaquek', 'ey'), ('key', 'opaque'),
    ('opaque', 'Key'), ('opaque', 'key '), ('opaque', ' key'), ('opaque', E'key\n'), ('opaque', ' '),
    ('opaque', 'k%'), ('opaque', 'k_y'), ('opaque', $$'); DROP TABLE situations; --$$), ('opaque', '\'),
    ('opaque', U&'\00E9'), ('opaque', U&'e\0301'),
    ('opaque', repeat('k', 254)), ('opaque', repeat('k', 255)), ('opaque', repeat('k', 254) || 'x'),
    (repeat('s', 255), repeat('k', 255));
SELECT outcome, count(*), count(DISTINCT token) AS tokens
  FROM lookalikes, idempotency.claim(scope, key, fp('a'), lease => '1 h') GROUP BY outcome;
SELECT outcome, count(*) FROM lookalikes, idempotency.claim(scope, key, fp('a')) GROUP BY outcome;

-- Arguments that arrive compressed or from TOAST are the same arguments.
CREATE TEMP TABLE toasted (scope text, key text, fingerprint bytea, operation text, padding text)
    WITH (toast_tuple_target = 128);
ALTER TABLE toasted ALTER padding SET STORAGE PLAIN, ALTER operation SET STORAGE EXTERNAL;
INSERT INTO toasted VALUES (repeat('t', 255), repeat('k', 255), fp('a'), repeat('o', 255), repeat('-', 4000));
SELECT pg_column_size(key) < 255 AS compressed, outcome
  FROM toasted, idempotency.claim(scope, key, fingerprint, operation, lease => '1 h', subject => key);
DROP TABLE toasted;
SELECT outcome FROM idempotency.claim(repeat('t', 255), repeat('k', 255), fp('a'), repeat('o', 255));

-- Expanding the result claims once, not once for each column.
SELECT outcome, attempt, state, token IS NOT NULL AS token
  FROM (SELECT (idempotency.claim('star', 'k', NULL)).*) c;

-- Tokens do not follow the session's random seed.
SELECT setseed(0);
SELECT token AS seeded FROM idempotency.claim('random', '1', NULL) \gset
SELECT setseed(0);
SELECT token <> :'seeded' AS differs FROM idempotency.claim('random', '2', NULL);
SELECT count(DISTINCT token) FROM generate_series(3, 1002) i, idempotency.claim('random', i::text, NULL);

-- There is no session state: the token alone finishes a claim.
\connect
SELECT idempotency.complete('random', '1', :'seeded', status => 204);
SELECT outcome, status FROM idempotency.claim('random', '1', NULL);
