\set VERBOSITY sqlstate

SET idempotency.default_ttl = '2h';
SET idempotency.default_lease = '5min';
SELECT expires_at - created_at AS span FROM idempotency.claim('settings', 'k', NULL, token => tok('first'));
SET idempotency.default_ttl = 0;
SET idempotency.default_lease = 0;

SET idempotency.max_result_size = '1MB';
SELECT try($$SELECT idempotency.complete('settings', 'k', tok('first'), body => repeat('b', %s)::bytea)$$, size)
  FROM unnest('{1048577,1048576}'::text[]) size;

-- A lower limit does not keep a stored result from being replayed.
SET idempotency.max_result_size = '64kB';
SELECT outcome, length(body) FROM idempotency.claim('settings', 'k', NULL);

-- Every setting is described, and every number has a range.
SELECT name FROM pg_settings
 WHERE name LIKE 'idempotency.%' AND (short_desc = '' OR (vartype = 'integer' AND min_val::bigint < 0));

-- Only a superuser may install the extension.
SELECT superuser, trusted, relocatable, schema FROM pg_available_extension_versions
 WHERE name = 'pg_idempotency' AND installed;
