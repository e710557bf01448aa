-- The checker of what went over HTTP.  It adds to check.sql's violations, and
-- reads times as that does.  The kinds of route are:
--
--   transaction  the payment commits with the key
--   external     the payment commits by itself, and the key never runs again
--   begin        the same key, but the payment commits with the response
--   takeover     the payment commits by itself, and may be repeated under one derived key

CREATE UNLOGGED TABLE requests (
    number      bigint,  -- the tag of the payments that its handler makes
    key         integer,
    application text,
    kind        text,
    path        text,
    payload     integer, -- which of two bodies it had
    planned     integer, -- the status that its handler was to answer
    withheld    boolean,
    started     bigint,
    ended       bigint,
    outcome     text,    -- "answered", a problem's code, "hung up", "lost" or "timed out"
    status      integer,
    replayed    boolean,
    body        json     -- of a 201 or a 402
);
\copy requests FROM 'requests.tsv' (FORMAT csv, DELIMITER E'\t', QUOTE E'\b')

CREATE UNLOGGED TABLE operations (
    name text, customer integer, after integer, started bigint, ended bigint, outcome text, result text
);
\copy operations FROM 'operations.tsv' (FORMAT csv, DELIMITER E'\t', QUOTE E'\b')

CREATE FUNCTION customer_of(key integer) RETURNS integer IMMUTABLE RETURN key / 40;
CREATE FUNCTION scope_of(key integer) RETURNS text IMMUTABLE RETURN 'customer-' || customer_of(key)::text;
CREATE FUNCTION name_of(key integer) RETURNS text IMMUTABLE RETURN 'k' || lpad(key::text, 9, '0');

CREATE UNLOGGED TABLE paid AS
SELECT p.id, p.derived_key, r.* FROM payments p LEFT JOIN requests r ON r.number = p.tag::bigint;

CREATE UNLOGGED TABLE responses AS
SELECT *, (body ->> 'id')::bigint AS payment FROM requests WHERE body IS NOT NULL;

CREATE UNLOGGED TABLE acknowledged AS
SELECT key, customer_of(key) AS customer, min(ended) AS at, min(status) AS status, min(payload) AS payload
  FROM responses GROUP BY key;

CREATE UNLOGGED TABLE records AS
SELECT substr(key, 2)::integer AS key, state::text, status FROM idempotency.idempotency_keys WHERE scope LIKE 'customer-%';

CREATE INDEX ON acknowledged (customer);
ANALYZE requests, operations, paid, responses, acknowledged, records;

-- Each response belongs to its own request.

INSERT INTO violations
SELECT 'own response', key, application || ': the handler was given another request''s key'
  FROM responses WHERE body ->> 'key' IS DISTINCT FROM name_of(key);

INSERT INTO violations
SELECT 'own response', key, application || ': the handler did not have this request''s body'
  FROM responses, format(CASE WHEN path LIKE '/json/%' THEN '%s/%s' ELSE '{"text": "%s/%s"}' END, key, payload) sent
 WHERE body ->> 'sha256' IS DISTINCT FROM encode(sha256(convert_to(sent, 'UTF8')), 'hex');

INSERT INTO violations
SELECT 'own response', r.key, r.application || ': the response names another request''s payment'
  FROM responses r JOIN paid p ON p.id = r.payment
 WHERE p.key <> r.key OR (NOT r.replayed AND p.number <> r.number);

INSERT INTO violations
SELECT 'own response', key, application || ': a payment was made under another derived key'
  FROM paid
 WHERE derived_key IS DISTINCT FROM
       CASE WHEN kind <> 'transaction' THEN idempotency.derive_key(scope_of(key), name_of(key)) END;

-- No effect twice, and none that should have been rolled back.

INSERT INTO violations
SELECT 'no effect twice', key, 'a key has two payments'
  FROM paid WHERE kind <> 'takeover' GROUP BY key HAVING count(*) > 1;

INSERT INTO violations
SELECT 'no effect twice', key, 'two handlers gave a final response'
  FROM responses WHERE NOT replayed GROUP BY key HAVING count(*) > 1;

INSERT INTO violations
SELECT 'no effect twice', key, application || ': a handler ran after the key was finished'
  FROM paid JOIN acknowledged a USING (key) WHERE started > a.at;

INSERT INTO violations
SELECT 'no effect twice', key, application || ': a payment committed without its key'
  FROM paid LEFT JOIN records USING (key)
 WHERE state IS NULL OR (kind IN ('transaction', 'begin') AND (planned <> 201 OR state <> 'completed'));

-- No acknowledged result lost.

INSERT INTO violations
SELECT 'no result lost', key, application || ': a 2xx was acknowledged, and its payment is missing'
  FROM responses r WHERE status = 201 AND NOT EXISTS (SELECT FROM paid p WHERE p.id = r.payment);

INSERT INTO violations
SELECT 'no result lost', key, 'a key is completed, and has no payment'
  FROM records r WHERE state = 'completed' AND NOT EXISTS (SELECT FROM paid p WHERE p.key = r.key);

INSERT INTO violations
SELECT 'no result lost', key, 'a response was acknowledged, and its key is not finished'
  FROM acknowledged a LEFT JOIN records r USING (key)
 WHERE r.state IS DISTINCT FROM CASE a.status WHEN 201 THEN 'completed' ELSE 'failed' END;

INSERT INTO violations
SELECT 'no result lost', key, format('%s: %s %s after a response was acknowledged', application, r.status, outcome)
  FROM requests r JOIN acknowledged a USING (key)
 WHERE started > a.at AND r.status BETWEEN 1 AND 499
   AND NOT (outcome = 'erased' OR CASE WHEN r.payload = a.payload THEN replayed ELSE outcome = 'mismatch' END);

INSERT INTO violations
SELECT 'replays identical', key, 'one key gave two responses'
  FROM responses GROUP BY key HAVING min(status || body::text) <> max(status || body::text);

-- Only the problems that are due.  A 500 or a 503 may follow any fault.

INSERT INTO violations
SELECT 'no undue error', key, format('%s: %s %s', application, status, outcome)
  FROM requests
 WHERE outcome = 'timed out'
    OR (outcome = 'answered' AND status NOT IN (planned, 500) AND NOT replayed)
    OR (outcome = 'in_doubt' AND kind IN ('transaction', 'takeover'));

INSERT INTO violations
SELECT 'no undue error', key, application || ': mismatch, though no other body had been sent'
  FROM requests r
 WHERE outcome = 'mismatch'
   AND NOT EXISTS (SELECT FROM requests o WHERE o.key = r.key AND o.payload <> r.payload AND o.started < r.ended);

INSERT INTO violations
SELECT 'no undue error', key, 'a key of mode transaction is left unfinished'
  FROM records JOIN requests USING (key) WHERE kind = 'transaction' AND state NOT IN ('completed', 'failed');

-- What is erased or withheld stays so, and nothing else is.

INSERT INTO violations
SELECT 'erasure exact', key, application || ': a withheld response was replayed'
  FROM responses WHERE withheld AND replayed;

INSERT INTO violations
SELECT 'erasure exact', r.key, r.application || ': an erased response was replayed'
  FROM responses r
  JOIN acknowledged a USING (key)
  JOIN operations o ON (o.name, o.outcome, o.customer) = ('erase_scope', 'ok', a.customer)
 WHERE a.at < o.started AND o.ended < r.started;

INSERT INTO violations
SELECT 'erasure exact', key, application || ': a response is gone that nobody erased'
  FROM requests r
 WHERE outcome = 'erased'
   AND NOT EXISTS (SELECT FROM requests w WHERE w.key = r.key AND w.withheld)
   AND NOT EXISTS (SELECT FROM operations o
                    WHERE (o.name, o.customer) = ('erase_scope', customer_of(r.key)) AND o.started < r.ended);

-- A page of list_keys, which has at most ten keys, is in order and has no gap.

CREATE VIEW pages AS
SELECT *, result::integer[] AS listed FROM operations WHERE (name, outcome) = ('list_keys', 'ok');

INSERT INTO violations
SELECT 'lists exact', after, 'a page is out of order, or has a key that does not belong'
  FROM pages
 WHERE listed <> ARRAY(SELECT DISTINCT key FROM unnest(listed) key
                        WHERE key > after AND customer_of(key) = customer ORDER BY key LIMIT 10);

INSERT INTO violations
SELECT 'lists exact', key, 'a page lacks a key that had been acknowledged'
  FROM pages JOIN acknowledged a USING (customer)
 WHERE a.at < started AND key > after AND (listed[10] IS NULL OR key < listed[10]) AND key <> ALL (listed);

INSERT INTO figures
SELECT 0.1, 'HTTP requests', count(*) FROM requests
UNION ALL SELECT 0.2, '- to ' || application, count(*) FROM requests GROUP BY application
UNION ALL SELECT 0.3, '- ' || CASE WHEN replayed THEN 'replayed'
                                   WHEN outcome <> 'answered' THEN outcome
                                   WHEN status = planned THEN 'answered ' || status
                                   ELSE 'handler broken by a fault' END, count(*)
            FROM requests GROUP BY 2
UNION ALL SELECT 0.4, '201 from ' || application, count(*) FILTER (WHERE status = 201 AND NOT replayed)
            FROM requests GROUP BY application
UNION ALL SELECT 0.5, 'payments of kind ' || wanted, count(kind)
            FROM unnest('{transaction,external,begin,takeover}'::text[]) wanted LEFT JOIN paid ON kind = wanted
           GROUP BY wanted
UNION ALL SELECT 0.6, 'calls of ' || wanted, count(name)
            FROM unnest('{list_keys,erase_scope}'::text[]) wanted
            LEFT JOIN operations ON (name, outcome) = (wanted, 'ok') GROUP BY wanted;
