-- Whoever finishes a key waits for its row.  So the first pass takes the finished
-- records, which are nearly all, and the second locks the few others only briefly.
--
-- purge_after must stay a lower bound of the expiry, and a running attempt may
-- end at once.  The sums are done in UTC because Citus allows only immutable
-- functions of a column in an UPDATE.
CREATE OR REPLACE FUNCTION idempotency.retain(operation text, ttl interval, scope text DEFAULT NULL)
    RETURNS bigint
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_custom_plan AS $$
<<retain>>
DECLARE
    operation text COLLATE "C" := operation;
    scope text COLLATE "C" := scope;
    finished_only boolean;
    began_at timestamptz;
    raised bigint;
    total bigint := 0;
BEGIN
    PERFORM idempotency._require_closed(), idempotency._check_text('operation', operation, 0),
            idempotency._check_not_null('ttl', ttl IS NULL);
    ttl := idempotency._duration('ttl', ttl);
    IF scope IS NOT NULL THEN
        PERFORM idempotency._check_text('scope', scope);
    END IF;
    PERFORM idempotency._check_writable('retain');

    FOREACH finished_only IN ARRAY '{true,false}'::boolean[] LOOP
        began_at := clock_timestamp();
        UPDATE idempotency.idempotency_keys k
           SET expires_at = timezone('UTC', timezone('UTC', k.lease_until) + ttl),
               purge_after = timezone('UTC', date_trunc('second', timezone('UTC', least(k.lease_until, began_at)) + ttl))
         WHERE k.operation = retain.operation
           AND (retain.scope IS NULL OR k.scope = retain.scope)
           AND (NOT finished_only OR k.state IN ('completed', 'failed'))
           AND k.expires_at - k.lease_until < ttl
           AND NOT idempotency._expired(k.state, k.takeover, k.expires_at, began_at);
        GET DIAGNOSTICS raised = ROW_COUNT;
        total := total + raised;
    END LOOP;
    RETURN total;
END $$;

COMMENT ON FUNCTION idempotency.retain IS 'raise the ttl of an operation''s live records';
