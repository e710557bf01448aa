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
