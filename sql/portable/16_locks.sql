-- SQL cannot see another transaction's uncommitted row, and an INSERT waits for
-- it.  So whoever acquires a key announces that with an advisory lock, which a
-- duplicate merely tries.  The locks only prevent waiting: the primary key
-- decides who owns a key.
--
-- A lock for each key of a batch would fill the server's lock table.  After 32
-- keys a transaction takes a shared "batch" lock for the scope instead.  Others
-- who find that lock taken cannot tell which keys it stands for, and insert
-- under a lock timeout.

CREATE OR REPLACE FUNCTION idempotency._key_lock(scope text, key text) RETURNS bigint IMMUTABLE
    RETURN hashtextextended(key COLLATE "C", hashtextextended(scope COLLATE "C", 0));

-- Sixteen batch locks serve all scopes.
CREATE OR REPLACE FUNCTION idempotency._batch_lock(scope text) RETURNS bigint IMMUTABLE
    RETURN x'6964656d706f7400'::bigint + (hashtext(scope COLLATE "C") & 15);

-- These two look at a lock without keeping it.  The server checks for no
-- interrupt inside such an expression, so the session's lock cannot leak.
CREATE OR REPLACE FUNCTION idempotency._key_is_locked(lock bigint) RETURNS boolean
    RETURN CASE WHEN pg_try_advisory_lock_shared(lock) THEN NOT pg_advisory_unlock_shared(lock) ELSE true END;

CREATE OR REPLACE FUNCTION idempotency._batch_is_open(lock bigint) RETURNS boolean
    RETURN CASE WHEN pg_try_advisory_lock(lock) THEN NOT pg_advisory_unlock(lock) ELSE true END;

CREATE OR REPLACE FUNCTION idempotency._keeps_snapshot() RETURNS boolean STABLE
    RETURN current_setting('transaction_isolation') IN ('repeatable read', 'serializable');

-- Announce that this transaction is acquiring a key; false if another one is.
--
-- A try also fails at the instant when someone looks at the lock.  If it keeps
-- failing, a stranger has the lock, and we go on without it.
CREATE OR REPLACE FUNCTION idempotency._announce(scope text, key text) RETURNS boolean
    LANGUAGE plpgsql AS $$
DECLARE
    -- Like the locks that it counts, this is undone with a savepoint.
    held integer := coalesce(nullif(current_setting('idempotency_portable.keys_locked', true), '')::integer, 0);
    tries integer;
BEGIN
    LOOP
        IF held < 32 AND pg_try_advisory_xact_lock(idempotency._key_lock(scope, key)) THEN
            RETURN set_config('idempotency_portable.keys_locked', (held + 1)::text, true) IS NOT NULL;
        END IF;
        EXIT WHEN CASE WHEN held < 32 THEN idempotency._key_is_locked(idempotency._key_lock(scope, key))
                       ELSE pg_try_advisory_xact_lock_shared(idempotency._batch_lock(scope)) OR held > 32 END;
        PERFORM pg_sleep(0.001);
        tries := coalesce(tries, 0) + 1;
        IF tries = 100 THEN
            -- Counting past 32 spares the rest of a batch this delay.
            PERFORM set_config('idempotency_portable.keys_locked', (held + 1)::text, true);
            EXIT;
        END IF;
    END LOOP;
    RETURN (held >= 32 OR tries = 100) IS TRUE AND NOT idempotency._key_is_locked(idempotency._key_lock(scope, key));
END $$;

-- The locks of the keys whose work run() is doing, innermost first.
CREATE OR REPLACE FUNCTION idempotency._at_work() RETURNS bigint[] STABLE
    RETURN nullif(current_setting('idempotency_portable.at_work', true), '')::bigint[];

-- What became of the transaction in a visible row's xmin or xmax: 'open',
-- 'unseen' if it committed after the calling query's snapshot, else NULL.
-- Locking the row would tell too, but would take a transaction id.
CREATE OR REPLACE FUNCTION idempotency._fate(writer xid) RETURNS text
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    horizon bigint := pg_snapshot_xmax(pg_current_snapshot())::text;
    -- The 64-bit id that is nearest to the horizon and has these low bits.
    full_id xid8 := greatest(0, horizon + (writer::text::bigint - horizon)::bit(32)::integer)::text;
BEGIN
    RETURN CASE pg_xact_status(full_id)
               WHEN 'in progress' THEN 'open'
               WHEN 'committed' THEN CASE WHEN NOT pg_visible_in_snapshot(full_id, pg_current_snapshot())
                                          THEN 'unseen' END
           END;
EXCEPTION WHEN invalid_parameter_value THEN
    -- It is "in the future": a multixact, or the xmin of a frozen row.
    RETURN NULL;
END $$;

COMMENT ON FUNCTION idempotency._key_lock IS 'internal: the advisory lock of a key';
COMMENT ON FUNCTION idempotency._batch_lock IS 'internal: the advisory lock of the batches in a scope';
COMMENT ON FUNCTION idempotency._key_is_locked IS 'internal: whether another transaction holds a key''s lock';
COMMENT ON FUNCTION idempotency._batch_is_open IS 'internal: whether another transaction holds a batch lock';
COMMENT ON FUNCTION idempotency._keeps_snapshot IS 'internal: whether later commits stay hidden from this transaction';
COMMENT ON FUNCTION idempotency._announce IS 'internal: take a key''s lock without waiting';
COMMENT ON FUNCTION idempotency._at_work IS 'internal: the keys whose work is running';
COMMENT ON FUNCTION idempotency._fate IS 'internal: whether a transaction is open, or newer than the snapshot';
