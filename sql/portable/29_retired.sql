-- What only earlier releases call.  One of their calls may be running when an update
-- commits, and has by then chosen each function's language, so each keeps the one it had.

CREATE OR REPLACE FUNCTION idempotency._next_attempt(
    call text, old idempotency._record, request idempotency._record,
    ttl interval, lease interval, at timestamptz)
    RETURNS idempotency._record LANGUAGE plpgsql AS $$
BEGIN
    RETURN idempotency._apply_acquire(call, old, request, ttl, lease, at);
END $$;

-- NULL sends its caller the long way.
CREATE OR REPLACE FUNCTION idempotency._acquire_at_once(
    call text, scope text, key text, fingerprint bytea, operation text,
    ttl interval, lease interval, takeover boolean, subject text, token uuid, snapshot bytea)
    RETURNS idempotency.claim_result LANGUAGE plpgsql AS $$
BEGIN
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION idempotency._no_counters() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM idempotency.stats_reset();
END $$;

CREATE OR REPLACE FUNCTION idempotency._utf16_order(name text) RETURNS bytea
    IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql AS $$
BEGIN
    RETURN idempotency._sort_key(name);
END $$;

CREATE OR REPLACE FUNCTION idempotency._url_decode(escaped text) RETURNS bytea IMMUTABLE LANGUAGE plpgsql AS $$
BEGIN
    RETURN decode(idempotency._percents_to_escapes(escaped), 'escape');
END $$;

CREATE OR REPLACE FUNCTION idempotency._canonical_scalar(value jsonb) RETURNS text IMMUTABLE PARALLEL SAFE
    RETURN CASE jsonb_typeof(value) WHEN 'number' THEN idempotency._canonical_number(value::numeric)
                                    WHEN 'object' THEN chr(1) WHEN 'array' THEN chr(1) ELSE value::text END;

COMMENT ON FUNCTION idempotency._next_attempt IS 'internal: for calls of release 1.0';
COMMENT ON FUNCTION idempotency._acquire_at_once IS 'internal: for calls of release 1.1';
COMMENT ON FUNCTION idempotency._no_counters IS 'internal: for calls of releases 1.0 and 1.1';
COMMENT ON FUNCTION idempotency._utf16_order IS 'internal: for calls of releases 1.0 and 1.1';
COMMENT ON FUNCTION idempotency._url_decode IS 'internal: for calls of release 1.1';
COMMENT ON FUNCTION idempotency._canonical_scalar IS 'internal: for calls of release 1.1';
