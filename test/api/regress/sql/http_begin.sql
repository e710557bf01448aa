-- A request, and the whole of its answer as text.
CREATE FUNCTION pg_temp.post(scope text, header text, body bytea DEFAULT '{"a":1,"b":2}', operation text DEFAULT NULL,
                             method text DEFAULT 'POST', target text DEFAULT '/payments')
    RETURNS TABLE (outcome text, key text, owns boolean, status integer, headers jsonb, body text) LANGUAGE sql AS $$
    SELECT outcome, key, token IS NOT NULL, status, headers, encode(body, 'escape')
      FROM idempotency.http_begin(scope, header, method, target, 'application/json', $3, operation, token => tok(header))
$$;

-- A new key gets a token and no response; its duplicates get a response and no token.
SELECT outcome, key, token = tok('first') AS token, attempt, checkpoint,
       derived_key = idempotency.derive_key('begin', 'k') AS derived, status, headers, body
  FROM idempotency.http_begin('begin', 'k', 'POST', '/payments', 'application/json', '{"a":1,"b":2}', token => tok('first'));
SELECT operation, fingerprint = idempotency.fingerprint_request('{"a":1,"b":2}', 'application/json', '/payments') AS as_in_1_1
  FROM idempotency.idempotency_keys WHERE scope = 'begin';
\x on
SELECT * FROM pg_temp.post('begin', 'k');
SELECT idempotency.http_finish('begin', 'k', tok('first'), 'external', 201, '{"Location": "/payments/1"}', 'paid');
SELECT * FROM pg_temp.post('begin', ' "k";v=1', '{ "b": 2, "a": 1.0 }', method => 'post');
SELECT * FROM pg_temp.post('begin', 'k', '{"card": "4111"}');
SELECT * FROM pg_temp.post('begin', NULL);
SELECT headers, encode(body, 'escape') AS body
  FROM idempotency.http_begin('begin', '"', 'POST', '/', documentation_url => 'https://example.com/keys?a=\b');
\x off
SELECT (idempotency.http_begin('begin', 'once', 'POST', '/')).* \gset
\echo :outcome :attempt

-- Every state of a record.
CALL arrange('begin states');
UPDATE idempotency.idempotency_keys SET fingerprint = idempotency.fingerprint_request('', NULL, '/')
 WHERE scope = 'begin states' AND NOT erased;
SELECT s.key, outcome, attempt, checkpoint, status, headers - 'content-type' AS headers
  FROM (SELECT * FROM situations ORDER BY n) s,
       idempotency.http_begin('begin states', to_json(s.key)::text, 'POST', '/', operation => 'pay');

-- Of an imported result only the headers are sent, and only those that can be.
SELECT n, status, headers - 'idempotent-replayed' AS headers, a.body
  FROM unnest(ARRAY[NULL, '"secret"', '[1]', '{"card": "4111"}', '{"headers": null}', '{"headers": ["a"]}', '{"too_large": 1}',
                    '{"headers": {"Set-Cookie": "a", "authorization": "b", "ETag": "\"c\"", "Idempotent-Replayed": "no"}}',
                    '{"headers": {"a": "1\r\nb: 2", "b c": "1", "": "1", "d": null, "e": {}, "f": ["1", true], "g": "\u0100"}}'
                   ]::jsonb[]) WITH ORDINALITY r (result, n),
       idempotency.import_key('begin imports', n::text, NULL, 'POST', any_payload => true, result => result) imported,
       idempotency.http_begin('begin imports', CASE WHEN imported THEN n::text END, 'POST', '/') a;

-- A route may gain or lose its name between a request and its retry.
SELECT first, retry, v.body, a.outcome
  FROM (VALUES ('POST', 'POST', NULL, 'POST', 'pay', '1'), ('POST pay', 'POST', 'pay', 'POST', NULL, '1'),
               ('POST', 'POST', NULL, 'POST', 'pay', '2'), ('POST pay', 'POST', 'pay', 'POST', NULL, '2'),
               ('POST pay', 'POST', 'pay', 'POST', 'refund', '1'),
               ('POST', 'POST', NULL, 'PATCH', NULL, '1'), ('POST', 'POST', NULL, 'PATCH', 'pay', '1'),
               ('POST empty', 'POST', '', 'POST', NULL, '1')
       ) v (first, method, operation, retry_method, retry_operation, body),
       concat_ws(' ', retry_method, retry_operation) retry, concat_ws('/', first, retry, body) name,
       idempotency.http_begin('begin names', name, method, '/', NULL, '1', operation) b,
       idempotency.http_finish('begin names', b.key, b.token, 'external', 201) stored,
       idempotency.http_begin('begin names', CASE stored WHEN 'stored' THEN name END, retry_method, '/', NULL, v.body::bytea,
                              retry_operation) a;
SELECT outcome FROM pg_temp.post('begin names', 'running');
SELECT outcome FROM pg_temp.post('begin names', '"running"', operation => 'pay');
SELECT idempotency.release('begin names', 'running', tok('running'));
SELECT outcome FROM pg_temp.post('begin names', '"running"', operation => 'pay');

-- An unnamed route prefers its own policy, then its method's.  An argument comes first.
INSERT INTO idempotency.policies VALUES ('POST /payments', '7 h', '2 h'), ('POST /refunds', '8 h', NULL),
                                        ('POST', '9 h', '3 h'), ('pay', '10 h', '4 h');
SELECT target, v.operation, v.ttl, i.operation AS filed_under, hours(i.expires_at - i.lease_until) AS kept,
       hours(i.lease_until - i.created_at) AS lease, hours(idempotency.http_lease(method, target, v.operation)) AS http_lease
  FROM (VALUES (1, 'POST', '/payments', NULL, NULL), (2, 'POST', '/payments?a=1', NULL, NULL), (3, 'POST', '/refunds', NULL, NULL),
               (4, 'POST', '/other', NULL, NULL), (5, 'POST', '/payments', 'pay', NULL), (6, 'POST', '/payments', 'other', NULL),
               (7, 'POST', '/payments', NULL, interval '5 h'), (8, 'PUT', '/payments', NULL, NULL)
       ) v (n, method, target, operation, ttl),
       idempotency.http_begin('begin policies', n::text, method, target, operation => v.operation, ttl => v.ttl) b,
       idempotency.inspect('begin policies', b.key) i;
DELETE FROM idempotency.policies;

-- The other options reach the fingerprint and the claim.
SELECT outcome FROM idempotency.http_begin('begin', 'options', 'POST', '/', 'application/json', '{"at": 1}',
                                           ignore => '{/at}', lease => '1 us', takeover => true, subject => 'ada');
SELECT outcome, attempt FROM idempotency.http_begin('begin', 'options', 'POST', '/', 'application/json', '{"at": 2}',
                                                    ignore => '{/at}');
SELECT subject FROM idempotency.inspect('begin', 'options');

-- No error quotes the header or the body.
SELECT code, concat(message, detail, hint) !~ '4111' AND context !~ '4111' AS discreet
  FROM unnest(ARRAY[$$ignore => '{a}'$$, $$ttl => '-1 s'$$, $$documentation_url => ' '$$]) option,
       error_of(format($$SELECT idempotency.http_begin('begin', '41' || '11', 'POST', '/', 'application/json',
                                                       '{"card": 41'::bytea || '11', %s)$$, option));
