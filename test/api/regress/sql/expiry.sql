-- The defaults, and how intervals are read.  While processing, a record
-- expires ttl after its lease.
SET timezone = 'Europe/London';
SELECT ttl, lease, extract(epoch FROM expires_at - created_at)::numeric(20, 6) AS seconds
  FROM (VALUES (NULL::interval, NULL::interval), ('1 h', NULL), (NULL, '1 h'), ('1 us', '1 us'),
               ('1 month', '1 day'), ('100 days', '100 days'), ('1 year', '1 s'), ('1 day -1 h', '1 s'),
               ('100 years', '100 years')) v (ttl, lease),
       idempotency.claim('spans', concat(ttl, '/', lease), NULL, ttl => ttl, lease => lease, takeover => true);
RESET timezone;

-- Finishing starts the ttl, however long the work took.  Replays don't move it.
SELECT token FROM idempotency.claim('expiry', 'k', fp('a'), ttl => '10 h', lease => '50 h') \gset
CALL pass_time('expiry', '30 h');
SELECT idempotency.complete('expiry', 'k', :'token', '"old"', 200, 'old');
CALL pass_time('expiry', '9 h');
SELECT outcome, hours_to(created_at) AS created, hours_to(expires_at) AS expires
  FROM idempotency.claim('expiry', 'k', fp('a'), ttl => '1000 h');

-- Expired but not purged: the key is new, and nothing of the old record is left.
CALL pass_time('expiry', '2 h');
SELECT outcome, attempt, hours_to(created_at) AS created, hours_to(expires_at) AS expires
  FROM idempotency.claim('expiry', 'k', fp('b'), 'other', ttl => '2 h', lease => '1 h');
SELECT operation, fingerprint = fp('b') AS new_fingerprint, num_nonnulls(result, status, body) AS payload
  FROM idempotency.idempotency_keys WHERE scope = 'expiry';
SELECT try($$SELECT idempotency.complete('expiry', 'k', %L, '"old"', 200, 'old')$$, :'token');

-- Time is the wall clock at the call: a record expires under an open
-- transaction, and even within a statement.
BEGIN;
SELECT idempotency.first_time('clock', 'k', ttl => '10 ms') AS first, pg_sleep(0.02),
       idempotency.first_time('clock', 'k', ttl => '1 h') AS after_its_ttl;
SELECT created_at >= now() + '20 ms' AS later_than_begin FROM idempotency.verify('clock', 'k', NULL);
COMMIT;

-- A wait ends when the lease does, and otherwise lasts as long as it was given.
SELECT outcome FROM idempotency.claim('wait', 'doubt', NULL, lease => '50 ms');
SELECT outcome FROM idempotency.claim('wait', 'doubt', NULL, wait => '1 h');
SELECT outcome FROM idempotency.claim('wait', 'takeover', NULL, lease => '50 ms', takeover => true);
SELECT outcome, attempt FROM idempotency.claim('wait', 'takeover', NULL, lease => '1 h', wait => '1 h');
SELECT outcome, clock_timestamp() >= statement_timestamp() + '100 ms' AS waited
  FROM idempotency.claim('wait', 'takeover', NULL, wait => '100 ms');

-- It stays cancellable.
\set VERBOSITY sqlstate
BEGIN;
SET LOCAL statement_timeout = '100 ms';
SELECT outcome FROM idempotency.claim('wait', 'takeover', NULL, wait => '100 years');
ROLLBACK;
