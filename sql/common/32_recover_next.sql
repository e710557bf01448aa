-- Candidates are read without locks and then taken one at a time, because Citus
-- can lock rows only in one shard per statement.  A cursor is planned for its
-- first rows, so an index on the keys in doubt is read no further than needed.
CREATE OR REPLACE FUNCTION idempotency.recover_next(
    operation text DEFAULT NULL, max_keys integer DEFAULT 1, lease interval DEFAULT NULL)
    RETURNS SETOF idempotency.recovered_key ROWS 10
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    called_at timestamptz := clock_timestamp();
    candidates NO SCROLL CURSOR FOR
        SELECT k.scope, k.key, k.token, k.lease_until FROM idempotency.idempotency_keys k
         WHERE idempotency._in_doubt(k.state, k.takeover, k.lease_until, called_at)
           AND (recover_next.operation IS NULL OR k.operation = recover_next.operation COLLATE "C")
         ORDER BY k.lease_until;
    seen_scope text COLLATE "C";
    seen_key text COLLATE "C";
    seen_token uuid;
    seen_lease timestamptz;
    taken idempotency.recovered_key;
BEGIN
    PERFORM idempotency._require_closed(), idempotency._check_text('operation', coalesce(operation, ''), 0),
            idempotency._check_not_null('max_keys', max_keys IS NULL);
    IF max_keys <= 0 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'max_keys must be positive';
    END IF;
    PERFORM idempotency._duration('lease', lease), idempotency._check_writable('recover_next'),
            idempotency._open();

    -- Before PostgreSQL 16 it would take its variable's name, which the caller may be using.
    candidates := NULL;
    OPEN candidates;
    WHILE max_keys > 0 LOOP
        FETCH candidates INTO seen_scope, seen_key, seen_token, seen_lease;
        EXIT WHEN NOT FOUND;

        -- Pass over a key that is locked, or has moved on since it was read.
        SELECT k.scope, k.key, k.operation, NULL, NULL, k.subject, k.checkpoint, k.erased, k.created_at
          INTO taken FROM idempotency.idempotency_keys k
         WHERE k.scope = seen_scope AND k.key = seen_key AND k.token = seen_token AND k.lease_until = seen_lease
           AND (k.scope, k.key) >= (idempotency._by_primary_key(seen_scope), seen_key)
           FOR NO KEY UPDATE SKIP LOCKED;
        CONTINUE WHEN NOT FOUND;

        SELECT r.token, r.attempt INTO taken.token, taken.attempt
          FROM idempotency.recover(seen_scope, seen_key, lease) r WHERE r.outcome = 'acquired';
        CONTINUE WHEN NOT FOUND;

        RETURN NEXT taken;
        max_keys := max_keys - 1;
    END LOOP;
    CLOSE candidates;
END $$;

COMMENT ON FUNCTION idempotency.recover_next IS 'recover() the keys that have been in doubt longest';
