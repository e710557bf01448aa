-- What only earlier releases call.  One of their calls may be running when an update commits.

CREATE OR REPLACE FUNCTION idempotency._next_attempt(
    call text, old idempotency._record, request idempotency._record,
    ttl interval, lease interval, at timestamptz)
    RETURNS idempotency._record LANGUAGE sql AS $$
    SELECT idempotency._apply_acquire(call, old, request, ttl, lease, at)
$$;

-- NULL sends its caller the long way.
CREATE OR REPLACE FUNCTION idempotency._acquire_at_once(
    call text, scope text, key text, fingerprint bytea, operation text,
    ttl interval, lease interval, takeover boolean, subject text, token uuid, snapshot bytea)
    RETURNS idempotency.claim_result RETURN NULL::idempotency.claim_result;

CREATE OR REPLACE FUNCTION idempotency._no_counters() RETURNS void
    LANGUAGE sql AS 'SELECT idempotency.stats_reset()';

COMMENT ON FUNCTION idempotency._acquire_at_once IS 'internal: for calls of release 1.1';
COMMENT ON FUNCTION idempotency._no_counters IS 'internal: for calls of releases 1.0 and 1.1';
COMMENT ON FUNCTION idempotency._next_attempt IS 'internal: for calls of release 1.0';

CREATE OR REPLACE FUNCTION idempotency._canonical_scalar(value jsonb) RETURNS text IMMUTABLE PARALLEL SAFE
    RETURN CASE jsonb_typeof(value) WHEN 'number' THEN idempotency._canonical_number(value::numeric)
                                    WHEN 'object' THEN chr(1) WHEN 'array' THEN chr(1) ELSE value::text END;

CREATE OR REPLACE FUNCTION idempotency._url_decode(escaped text) RETURNS bytea IMMUTABLE
    RETURN decode(idempotency._percents_to_escapes(escaped), 'escape');

COMMENT ON FUNCTION idempotency._canonical_scalar IS 'internal: for calls of release 1.1';
COMMENT ON FUNCTION idempotency._url_decode IS 'internal: for calls of release 1.1';
