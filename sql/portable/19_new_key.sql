-- Nearly every call finds no row, a finished row that matches, or its own claim.
-- _request() and complete() deal with just those cases as the machine would, and
-- leave it the rest.
--
-- PL/pgSQL prepares each expression afresh in each transaction that reaches it, and
-- a call costs as much as several.  So these shortcuts have few of either, and no
-- _record.  What they share is in SQL, which the planner inlines.

-- Announce a key that had no row; false if inserting it might wait.
CREATE OR REPLACE FUNCTION idempotency._reserve(scope text, key text) RETURNS boolean
    RETURN NOT idempotency._keeps_snapshot()
       -- The first branch is what _announce() does for a transaction's first key.
       AND CASE WHEN nullif(current_setting('idempotency_portable.keys_locked', true), '') IS NULL
                 AND pg_try_advisory_xact_lock(idempotency._key_lock(scope, key))
                THEN set_config('idempotency_portable.keys_locked', '1', true) IS NOT NULL
                ELSE idempotency._announce(scope, key) END
       AND NOT idempotency._batch_is_open(idempotency._batch_lock(scope));

-- If anything committed before we had the lock, it may have been this key, and the
-- insert would wait for an owner who is finishing it.  An expression has one
-- snapshot, from its start, so this cannot share one with _reserve().
CREATE OR REPLACE FUNCTION idempotency._is_still_new(scope text, key text, snapshot bytea) RETURNS boolean
    RETURN (idempotency._snapshot() = snapshot) IS TRUE OR NOT idempotency._has_row(scope, key);

-- A ttl or lease: the policy's, else the setting's, else the fallback.
CREATE OR REPLACE FUNCTION idempotency._term(name text, policy interval, fallback interval) RETURNS interval STABLE
    RETURN coalesce(idempotency._duration(name, coalesce(
               policy, nullif(current_setting('idempotency.default_' || name, true), '')::interval)), fallback);

COMMENT ON FUNCTION idempotency._reserve IS 'internal: announce a new key, and see that nothing stands in its way';
COMMENT ON FUNCTION idempotency._is_still_new IS 'internal: whether a reserved key still has no row';
COMMENT ON FUNCTION idempotency._term IS 'internal: the ttl or lease of a new key that was given none';
