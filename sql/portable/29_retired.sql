-- What only release 1.0 calls.  One of its calls may be running when an update commits.

CREATE OR REPLACE FUNCTION idempotency._next_attempt(
    call text, old idempotency._record, request idempotency._record,
    ttl interval, lease interval, at timestamptz)
    RETURNS idempotency._record LANGUAGE sql AS $$
    SELECT idempotency._apply_acquire(call, old, request, ttl, lease, at)
$$;

COMMENT ON FUNCTION idempotency._next_attempt IS 'internal: for calls of release 1.0';
