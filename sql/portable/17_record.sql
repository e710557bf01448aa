-- Install only.

-- What was seen of a row, and then its columns in the table's order.  The
-- table's own row type would tie functions to the table, and Citus would drop
-- them when it reshards it.
CREATE TYPE idempotency._record AS (
    ours boolean,  -- processing, and written by this transaction
    change text,   -- 'open' if another transaction has changed or locked the row, or 'acquiring'
    created_at timestamptz, purge_after timestamptz, token uuid, attempt integer,
    takeover boolean, erased boolean, scope text, key text, operation text, fingerprint bytea,
    subject text, lease_until timestamptz, expires_at timestamptz, status integer, state text,
    checkpoint jsonb, result jsonb, body bytea
);

COMMENT ON TYPE idempotency._record IS 'internal: a record as it was read';
