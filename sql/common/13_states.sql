-- The two states that depend on the clock.  The planner inlines these, and the
-- collation is the column's so that it can match them to a partial index.

CREATE OR REPLACE FUNCTION idempotency._in_doubt(
    state text, takeover boolean, lease_until timestamptz, at timestamptz)
    RETURNS boolean IMMUTABLE PARALLEL SAFE
    RETURN state COLLATE "C" = 'processing' AND NOT takeover AND lease_until <= at;

-- A key that is in doubt, or may come to be, never expires.
CREATE OR REPLACE FUNCTION idempotency._expired(
    state text, takeover boolean, expires_at timestamptz, at timestamptz)
    RETURNS boolean IMMUTABLE PARALLEL SAFE
    RETURN expires_at <= at AND (state COLLATE "C" <> 'processing' OR takeover);

COMMENT ON FUNCTION idempotency._in_doubt IS 'internal: whether a record is in doubt';
COMMENT ON FUNCTION idempotency._expired IS 'internal: whether a record counts as absent';
