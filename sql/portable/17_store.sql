-- IMMUTABLE so that the planner asks, and not each call: a new index makes it
-- plan again.
CREATE OR REPLACE FUNCTION idempotency._has_no_added_index() RETURNS boolean
    IMMUTABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN count(*) <= 2 FROM pg_index WHERE indrelid = 'idempotency.idempotency_keys'::regclass;
END $$;

-- Two of these are equal only if nothing committed in between.  On Citus, where
-- the commits are other servers', it is NULL.
CREATE OR REPLACE FUNCTION idempotency._snapshot() RETURNS bytea STABLE
    RETURN CASE WHEN NOT idempotency._has_citus() THEN pg_snapshot_send(pg_current_snapshot()) END;

-- Look a key up without locking it.  While it is being acquired, by another
-- transaction or by a run() that we are inside, its record says nothing.
CREATE OR REPLACE FUNCTION idempotency._find(scope text, key text) RETURNS idempotency._record
    LANGUAGE plpgsql AS $$
DECLARE
    lock bigint := idempotency._key_lock(scope, key);
    seen idempotency._record;
    acquiring idempotency._record;
BEGIN
    LOOP
        -- A visible row whose xmin is open was written by this transaction, so any
        -- xmax is the lock of one of its savepoints.
        SELECT k.state = 'processing' AND idempotency._fate(k.xmin) = 'open',
               CASE WHEN k.xmax <> '0' AND k.xmax <> k.xmin
                     AND k.xmax IS DISTINCT FROM pg_current_xact_id_if_assigned()::xid
                     AND idempotency._fate(k.xmin) IS DISTINCT FROM 'open'
                    THEN idempotency._fate(k.xmax) END,
               k.*
          INTO seen FROM idempotency.idempotency_keys k
         WHERE k.scope = _find.scope AND k.key = _find.key
           AND (k.scope, k.key) >= (idempotency._by_primary_key(_find.scope), _find.key);
        EXIT WHEN seen.change IS DISTINCT FROM 'unseen';
        IF idempotency._keeps_snapshot() THEN
            RAISE serialization_failure USING MESSAGE = 'could not serialize access due to concurrent update';
        END IF;
    END LOOP;

    acquiring.change := 'acquiring';
    acquiring.ours := seen.ours AND lock = ANY (idempotency._at_work());
    IF acquiring.ours THEN
        RETURN acquiring;
    ELSIF seen.state IN ('completed', 'failed') AND seen.expires_at > clock_timestamp() THEN
        RETURN seen;
    ELSIF (seen.state IS NULL OR seen.change = 'open') AND idempotency._key_is_locked(lock) THEN
        RETURN acquiring;
    END IF;
    RETURN seen;
END $$;

CREATE OR REPLACE FUNCTION idempotency._has_row(scope text, key text) RETURNS boolean
    LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM idempotency.idempotency_keys k
      WHERE k.scope = _has_row.scope AND k.key = _has_row.key
        AND (k.scope, k.key) >= (idempotency._by_primary_key(_has_row.scope), _has_row.key);
    RETURN FOUND;
END $$;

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
     WHERE k.scope = new_scope AND k.key = new.key
       AND (k.scope, k.key) >= (idempotency._by_primary_key(new_scope), new.key);
    IF NOT FOUND THEN
        PERFORM idempotency._write_was_cancelled();
    END IF;
END $$;

COMMENT ON FUNCTION idempotency._has_no_added_index IS 'internal: whether the keys table has just its own indexes';
COMMENT ON FUNCTION idempotency._snapshot IS 'internal: what has committed so far, for comparing';
COMMENT ON FUNCTION idempotency._find IS 'internal: a key''s record, and who else is at it';
COMMENT ON FUNCTION idempotency._has_row IS 'internal: whether a key has a row, expired or not';
COMMENT ON FUNCTION idempotency._write_was_cancelled IS 'internal: raise the error for a write that a trigger skipped';
COMMENT ON FUNCTION idempotency._insert IS 'internal: insert a record unless the key has one';
COMMENT ON FUNCTION idempotency._insert_or_give_up IS 'internal: insert a record under a lock timeout';
COMMENT ON FUNCTION idempotency._replace IS 'internal: store a new attempt over a locked record';
