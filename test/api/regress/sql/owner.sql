-- The five calls that need the token.
CREATE TEMP TABLE calls (name text, query text);
INSERT INTO calls VALUES
    ('complete',   $$SELECT idempotency.complete(%L, %L, %L, '"paid"', 201, 'P')$$),
    ('fail',       $$SELECT idempotency.fail(%L, %L, %L, '"declined"', 402, 'D')$$),
    ('release',    $$SELECT idempotency.release(%L, %L, %L)$$),
    ('checkpoint', $$SELECT idempotency.checkpoint(%L, %L, %L, '"more"')$$),
    ('extend',     $$SELECT hours_to(idempotency.extend(%L, %L, %L, '7 h'))$$);
SELECT format('CALL arrange(%L)', name) FROM calls \gexec

-- A wrong token is refused in every situation.
SELECT try(query, name, key, tok('wrong')::text) AS answer, count(*) FROM calls, situations GROUP BY 1;

-- The right one works until it is spent or the record is gone, even after its
-- lease has lapsed.  A repeat is ID005, and any other second use ID002.
CREATE TEMP TABLE answers AS
SELECT n, key, name, try(query, name, key, tok('first')::text) AS answer FROM calls, situations;
SELECT key, name, answer FROM answers ORDER BY n, name \crosstabview

-- What those calls left behind.
SELECT name, key, state, k.attempt, checkpoint, result, status, body,
       hours_to(lease_until) AS lease, hours_to(expires_at) AS expires
  FROM calls JOIN idempotency.idempotency_keys k ON scope = name
 WHERE key IN ('running', 'in doubt, past its ttl', 'erased running') ORDER BY key, name;

-- A repeat must have every value the same.  JSON is compared as jsonb.
SELECT idempotency.complete('repeat', 'k', token, '{"a": 1, "b": 2}', 200, 'x')
  FROM idempotency.claim('repeat', 'k', NULL, token => tok('first'));
SELECT arguments, try($$SELECT idempotency.complete('repeat', 'k', tok('first'), %s)$$, arguments)
  FROM (VALUES ($$'{"a": 1, "b": 2}', 200, 'x'$$), ($$'{"b":2,"a":1.0}', 200, 'x'$$),
               ($$'{"a": 1, "b": 3}', 200, 'x'$$), ($$NULL, 200, 'x'$$),
               ($$'{"a": 1, "b": 2}', 201, 'x'$$), ($$'{"a": 1, "b": 2}', NULL, 'x'$$),
               ($$'{"a": 1, "b": 2}', 200, 'y'$$), ($$'{"a": 1, "b": 2}', 200, 'xx'$$),
               ($$'{"a": 1, "b": 2}', 200, NULL$$)) v (arguments);
SELECT try($$SELECT idempotency.fail('repeat', 'k', tok('first'), '{"a": 1, "b": 2}', 200, 'x')$$);

-- NULL is not the same as empty.
SELECT idempotency.complete('repeat', 'null', token)
  FROM idempotency.claim('repeat', 'null', NULL, token => tok('first'));
SELECT arguments, try($$SELECT idempotency.complete('repeat', 'null', tok('first'), %s)$$, arguments)
  FROM (VALUES ('NULL'), ($$result => 'null'$$), ('status => 0'), ($$body => ''$$)) v (arguments);

-- A replaced owner can do nothing, before or after its successor has finished.
CALL arrange('replaced');
SELECT outcome FROM idempotency.claim('replaced', 'lapsed, takeover', fp('a'), 'pay', token => tok('second'));
SELECT name, try(query, 'replaced', 'lapsed, takeover', tok('first')::text) FROM calls;
SELECT idempotency.complete('replaced', 'lapsed, takeover', tok('second'), '"paid"', 201, 'P');
SELECT name, try(query, 'replaced', 'lapsed, takeover', tok('first')::text) FROM calls;

-- A token belongs to one key.
SELECT token FROM idempotency.claim('replaced', 'mine', NULL) \gset
SELECT try($$SELECT idempotency.complete('replaced', 'running', %L)$$, :'token') AS other_key,
       try($$SELECT idempotency.complete('elsewhere', 'mine', %L)$$, :'token') AS other_scope;

-- extend sets the deadline, so it can shorten a lease too.
SELECT hours_to(idempotency.extend('replaced', 'running', tok('first'), '1 h'));
SELECT outcome, hours(retry_after) FROM idempotency.verify('replaced', 'running', fp('a'), 'pay');

-- Each attempt gets the latest checkpoint, through any number of releases.
SELECT attempt, checkpoint, idempotency.checkpoint('steps', 'k', token, '{"step": 1}'),
       idempotency.checkpoint('steps', 'k', token, '{"step": 2}'), idempotency.release('steps', 'k', token)
  FROM idempotency.claim('steps', 'k', NULL);
SELECT attempt, checkpoint, idempotency.release('steps', 'k', token) FROM idempotency.claim('steps', 'k', NULL);
SELECT attempt, checkpoint FROM idempotency.claim('steps', 'k', NULL);
