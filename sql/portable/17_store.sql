CREATE OR REPLACE FUNCTION idempotency._is_expired(k idempotency._record, at timestamptz)
    RETURNS boolean IMMUTABLE LANGUAGE sql AS $$
    SELECT (k).expires_at <= at AND ((k).state <> 'processing' OR (k).takeover)
$$;

CREATE OR REPLACE FUNCTION idempotency._write_was_cancelled() RETURNS void
    LANGUAGE plpgsql AS $$
BEGIN
    RAISE object_not_in_prerequisite_state USING
        MESSAGE = 'table "idempotency.idempotency_keys" is no longer the one that pg_idempotency installed',
        DETAIL = 'A trigger has cancelled a write to it.', HINT = 'Undo the change.';
END $$;

-- Insert a record; false if the key has one.
CREATE OR REPLACE FUNCTION idempotency._insert(new idempotency._record) RETURNS boolean
    LANGUAGE plpgsql AS $$
DECLARE
    -- Citus routes by a plain parameter, and not by a field of one.
    new_scope text := new.scope;
BEGIN
    INSERT INTO idempotency.idempotency_keys
           (scope, key, operation, fingerprint, subject, state, token, attempt, takeover, erased,
            created_at, purge_after, lease_until, expires_at)
    VALUES (new_scope, new.key, new.operation, new.fingerprint, new.subject, new.state,
            new.token, new.attempt, new.takeover, new.erased,
            new.created_at, new.purge_after, new.lease_until, new.expires_at)
    ON CONFLICT DO NOTHING;
    RETURN FOUND;
END $$;

-- The same where an unannounced writer may be in the way; NULL if one is.
CREATE OR REPLACE FUNCTION idempotency._insert_or_give_up(new idempotency._record) RETURNS boolean
    LANGUAGE plpgsql SET lock_timeout = '100ms' AS $$
BEGIN
    RETURN idempotency._insert(new);
EXCEPTION WHEN lock_not_available THEN
    RETURN NULL;
END $$;

-- Replace a record that this transaction has locked.  No attempt starts with a
-- result.
CREATE OR REPLACE FUNCTION idempotency._replace(new idempotency._record) RETURNS void
    LANGUAGE plpgsql AS $$
DECLARE
    new_scope text := new.scope;
BEGIN
    UPDATE idempotency.idempotency_keys k
       SET operation = new.operation, fingerprint = new.fingerprint, subject = new.subject,
           state = new.state, token = new.token, attempt = new.attempt,
           takeover = new.takeover, erased = new.erased,
           created_at = new.created_at, purge_after = new.purge_after,
           lease_until = new.lease_until, expires_at = new.expires_at,
           checkpoint = CASE WHEN new.checkpoint IS NOT NULL THEN k.checkpoint END,
           status = NULL, result = NULL, body = NULL
     WHERE k.scope = new_scope AND k.key = new.key;
    IF NOT FOUND THEN
        PERFORM idempotency._write_was_cancelled();
    END IF;
END $$;

COMMENT ON FUNCTION idempotency._is_expired IS 'internal: whether a record counts as absent';
COMMENT ON FUNCTION idempotency._write_was_cancelled IS 'internal: raise the error for a write that a trigger skipped';
COMMENT ON FUNCTION idempotency._insert IS 'internal: insert a record unless the key has one';
COMMENT ON FUNCTION idempotency._insert_or_give_up IS 'internal: insert a record under a lock timeout';
COMMENT ON FUNCTION idempotency._replace IS 'internal: store a new attempt over a locked record';
