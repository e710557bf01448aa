-- IMMUTABLE so that the planner asks, and not each call: a library stays loaded.
CREATE OR REPLACE FUNCTION idempotency._has_citus() RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS $$
BEGIN
    RETURN current_setting('citus.version', true) IS NOT NULL;
END $$;

-- Take the table's lock for writing before reading.  A REINDEX that came between
-- the two would wait for our read, and our write for it.  Citus would send LOCK
-- to every node.
CREATE OR REPLACE FUNCTION idempotency._open() RETURNS boolean
    LANGUAGE plpgsql AS $$
BEGIN
    IF NOT idempotency._has_citus() THEN
        LOCK idempotency.idempotency_keys IN ROW EXCLUSIVE MODE;
    END IF;
    RETURN true;
END $$;

COMMENT ON FUNCTION idempotency._has_citus IS 'internal: whether this server has loaded Citus';
COMMENT ON FUNCTION idempotency._open IS 'internal: lock the keys table for writing';
