-- A record in every state, a policy, and a role at every level.
SET search_path = idempotency, public;

SELECT grant_access('app', 'application'), grant_access('watcher', 'monitor'),
       grant_access('oncall', 'operator'), grant_access('oncall', 'monitor');
INSERT INTO policies VALUES ('pay', '30 days', '2 hours');

CREATE TABLE public.tokens AS
SELECT key, token
  FROM (VALUES ('completed', NULL::interval, NULL::interval, false),
               ('failed', NULL, NULL, false),
               ('released', NULL, NULL, false),
               ('erased', NULL, NULL, false),
               ('running', NULL, NULL, false),
               ('in doubt', '1 us', '1 us', false),
               ('lapsed', NULL, '1 us', true),
               ('expired', '1 us', NULL, false)) v (key, ttl, lease, takeover),
       claim('shöp', key, fingerprint('{"amount": 149.99}'), 'pay', ttl, lease,
             takeover => takeover, subject => 'customer 7');

-- Large and incompressible, so that it is stored out of line.
CREATE TABLE public.response AS
SELECT string_agg(sha256(int4send(i)), '' ORDER BY i) AS body FROM generate_series(1, 4000) i;

SELECT checkpoint('shöp', key, token, '{"step": 2}')
  FROM tokens WHERE key IN ('released', 'in doubt', 'lapsed');
SELECT complete('shöp', key, token, '{"id": 1}', 201, body)
  FROM tokens, response WHERE key IN ('completed', 'erased', 'expired');
SELECT fail('shöp', key, token, '{"error": "declined"}', 402) FROM tokens WHERE key = 'failed';
SELECT release('shöp', key, token) FROM tokens WHERE key = 'released';
SELECT erase('shöp', 'erased');
SELECT first_time('queue', i::text) FROM generate_series(1, 1000) i;

GRANT SELECT ON tokens, response TO app;
