-- What is stored comes back byte for byte.
CREATE TEMP TABLE responses (key text, result jsonb, status integer, body bytea);
INSERT INTO responses VALUES
    ('nothing', NULL, NULL, NULL),
    ('empty', '{}', 0, ''),
    ('JSON null', 'null', -2147483648, '\x00'),
    ('every byte', '[1.50, "\\x00"]', 2147483647,
     (SELECT string_agg(set_byte('\x00', 0, i), '' ORDER BY i) FROM generate_series(0, 255) i)),
    ('compressible', to_jsonb(repeat('r', 100000)), 200, convert_to(repeat('b', 100000), 'UTF8')),
    ('incompressible', (SELECT jsonb_agg(fp(i::text)) FROM generate_series(1, 3000) i), 200,
     (SELECT string_agg(fp(i::text), '') FROM generate_series(1, 3000) i)),
    ('at the limit', NULL, 200, convert_to(repeat('b', 16 * 1024 * 1024), 'UTF8'));
SELECT count(idempotency.complete('payloads', key, c.token, r.result, r.status, r.body))
  FROM responses r, idempotency.claim('payloads', key, NULL, token => tok('first')) c;
SELECT key, length(c.body),
       (c.result::text, c.status, c.body) IS NOT DISTINCT FROM (r.result::text, r.status, r.body) AS same,
       try($$SELECT idempotency.complete('payloads', key, tok('first'), result, status, body)
               FROM responses WHERE key = %L$$, key) AS repeated
  FROM responses r, idempotency.claim('payloads', key, NULL) c;

-- The record owns its copy: it outlives the table that the values came from.
SELECT fp(result::text) AS result_hash, sha256(body) AS body_hash FROM responses WHERE key = 'incompressible' \gset
SELECT idempotency.checkpoint('payloads', 'resumed', token, r.result), idempotency.release('payloads', 'resumed', token)
  FROM responses r, idempotency.claim('payloads', 'resumed', NULL) WHERE key = 'incompressible';
DROP TABLE responses;
VACUUM idempotency.idempotency_keys;
SELECT fp(result::text) = :'result_hash' AS result, sha256(body) = :'body_hash' AS body
  FROM idempotency.claim('payloads', 'incompressible', NULL);
SELECT fp(checkpoint::text) = :'result_hash' AS checkpoint FROM idempotency.claim('payloads', 'resumed', NULL);

-- Over the limit, alone or together, compressed or not.  The token stays good.
CREATE TEMP TABLE big AS
SELECT convert_to(repeat('b', 16 * 1024 * 1024 + 1), 'UTF8') AS body,
       to_jsonb(repeat('r', 16 * 1024 * 1024)) AS json,
       convert_to(repeat('b', 9 * 1024 * 1024), 'UTF8') AS half_body,
       to_jsonb(repeat('r', 9 * 1024 * 1024)) AS half_json;
SELECT outcome FROM idempotency.claim('payloads', 'big', NULL, token => tok('first'));
SELECT name, arguments, try($$SELECT idempotency.%s('payloads', 'big', tok('first'), %s) FROM big$$, name, arguments)
  FROM (VALUES ('complete', 'body => body'), ('complete', 'result => json'),
               ('complete', 'result => half_json, body => half_body'),
               ('fail', 'body => body'), ('checkpoint', 'json'),
               ('checkpoint', 'half_json'), ('complete', 'body => half_body')) v (name, arguments);
DELETE FROM idempotency.idempotency_keys WHERE scope = 'payloads';

-- No error repeats a payload, a subject or a token, passed or stored.
CREATE TEMP TABLE secrets AS
SELECT '{"card": "HIDDEN"}'::jsonb AS json, 'HIDDEN'::bytea AS bytes, tok('secret') AS token,
       to_jsonb(repeat('HIDDEN', 3000000)) AS big_json, convert_to(repeat('HIDDEN', 3000000), 'UTF8') AS big_bytes,
       (repeat('["HIDDEN", ', 1001) || '1' || repeat(']', 1001))::jsonb AS deep_json, 'HIDDEN' AS subject;
SELECT key, idempotency.checkpoint('leaks', key, c.token, json)
  FROM secrets s, unnest('{running,done}'::text[]) key,
       idempotency.claim('leaks', key, fp('a'), lease => '1 h', subject => subject, token => s.token) c;
SELECT idempotency.complete('leaks', 'done', token, json, 200, bytes) FROM secrets;
SELECT call, code, e::text ~* concat_ws('|', 'HIDDEN', encode('HIDDEN', 'hex'), tok('secret')) AS leaks
  FROM (VALUES ($$complete('leaks', 'running', tok('wrong'), json, 200, bytes)$$),
               ($$complete('leaks', 'absent', token, json, 200, bytes)$$),
               ($$complete('leaks', 'done', token, json, 200, bytes)$$),
               ($$fail('leaks', 'done', token, json, 200, bytes)$$),
               ($$complete('leaks', 'running', token, big_json)$$),
               ($$complete('leaks', 'running', token, body => big_bytes)$$),
               ($$checkpoint('leaks', 'running', token, big_json)$$),
               ($$checkpoint('leaks', 'done', token, json)$$),
               ($$first_time('leaks', 'running', fp('a'), wait => '0')$$),
               ($$first_time('leaks', 'done', fp('b'))$$),
               ($$claim('leaks', 'new', bytes)$$),
               ($$claim('leaks', repeat(subject, 50), NULL)$$),
               ($$claim('leaks', 'new', NULL, subject => repeat(subject, 50))$$),
               ($$erase('leaks', 'done', subject)$$),
               ($$fingerprint(deep_json)$$)) v (call),
       error_of(format('SELECT idempotency.%s FROM secrets', call)) e;
