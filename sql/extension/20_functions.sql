-- None of these is STRICT: a NULL key must be an error, not a silent NULL.
-- Those that touch the table keep the default, VOLATILE and PARALLEL UNSAFE.
--
-- SETOF makes "(claim(...)).*" claim once, and not once for each column.

CREATE OR REPLACE FUNCTION idempotency.claim(
    scope text, key text, fingerprint bytea, operation text DEFAULT '',
    ttl interval DEFAULT NULL, lease interval DEFAULT NULL, wait interval DEFAULT NULL,
    takeover boolean DEFAULT false, subject text DEFAULT NULL, token uuid DEFAULT NULL)
    RETURNS SETOF idempotency.claim_result ROWS 1
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_claim';

CREATE OR REPLACE FUNCTION idempotency._claim_for_http(
    scope text, key text, fingerprint bytea, operation text,
    ttl interval, lease interval, wait interval, takeover boolean, subject text, token uuid)
    RETURNS idempotency.claim_result
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_claim_for_http';

-- For libpgidem: claim_result in its binary form, which costs less than a set of rows.
-- Released clients call this, so it must stay as it is.
CREATE OR REPLACE FUNCTION idempotency._claim(scope text, key text, fingerprint bytea, operation text)
    RETURNS bytea
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_claim_with_defaults';

CREATE OR REPLACE FUNCTION idempotency.verify(
    scope text, key text, fingerprint bytea, operation text DEFAULT '')
    RETURNS SETOF idempotency.claim_result ROWS 1
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_verify';

CREATE OR REPLACE FUNCTION idempotency.recover(scope text, key text, lease interval DEFAULT NULL)
    RETURNS SETOF idempotency.claim_result ROWS 1
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_recover';

CREATE OR REPLACE FUNCTION idempotency.first_time(
    scope text, key text, fingerprint bytea DEFAULT NULL, operation text DEFAULT '',
    ttl interval DEFAULT NULL, wait interval DEFAULT '5 s')
    RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_first_time';

CREATE OR REPLACE FUNCTION idempotency.first_time_batch(
    scope text, keys text[], fingerprints bytea[] DEFAULT NULL, operation text DEFAULT '',
    ttl interval DEFAULT NULL, wait interval DEFAULT '5 s')
    RETURNS TABLE (ordinal integer, key text) ROWS 100
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_first_time_batch';

COMMENT ON FUNCTION idempotency.first_time_batch IS 'first_time() for many keys: returns those that are new';

CREATE OR REPLACE FUNCTION idempotency.run(
    scope text, key text, request jsonb, work text, operation text DEFAULT '',
    ttl interval DEFAULT NULL, wait interval DEFAULT NULL, subject text DEFAULT NULL)
    RETURNS SETOF idempotency.claim_result ROWS 1
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_run';

COMMENT ON FUNCTION idempotency.run IS 'claim a key, call a function with the request and store what it returns';

CREATE OR REPLACE FUNCTION idempotency.complete(
    scope text, key text, token uuid,
    result jsonb DEFAULT NULL, status integer DEFAULT NULL, body bytea DEFAULT NULL)
    RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_complete';

CREATE OR REPLACE FUNCTION idempotency.fail(
    scope text, key text, token uuid,
    result jsonb DEFAULT NULL, status integer DEFAULT NULL, body bytea DEFAULT NULL)
    RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_fail';

CREATE OR REPLACE FUNCTION idempotency.release(scope text, key text, token uuid)
    RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_release';

CREATE OR REPLACE FUNCTION idempotency.checkpoint(scope text, key text, token uuid, checkpoint jsonb)
    RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_checkpoint';

CREATE OR REPLACE FUNCTION idempotency.extend(scope text, key text, token uuid, lease interval DEFAULT NULL)
    RETURNS timestamptz
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_extend';

CREATE OR REPLACE FUNCTION idempotency.purge(max_rows integer DEFAULT 10000)
    RETURNS bigint
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_purge';

CREATE OR REPLACE FUNCTION idempotency.fingerprint(payload jsonb, ignore text[] DEFAULT '{}')
    RETURNS bytea IMMUTABLE PARALLEL SAFE
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_fingerprint';

CREATE OR REPLACE FUNCTION idempotency.canonical_json(payload jsonb)
    RETURNS text IMMUTABLE PARALLEL SAFE
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_canonical_json';

CREATE OR REPLACE FUNCTION idempotency.derive_key(scope text, key text, step text DEFAULT '')
    RETURNS uuid IMMUTABLE PARALLEL SAFE
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_derive_key';
