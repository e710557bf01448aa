-- Candidates are read without locks and then deleted a scope at a time, because
-- Citus can lock rows only in one shard per statement.
CREATE OR REPLACE FUNCTION idempotency.purge(max_rows integer DEFAULT 10000)
    RETURNS bigint
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    called_at timestamptz := clock_timestamp();
    purged bigint := 0;
    skipped bigint := 0;
    deleted bigint;
    one_scope text;
    its_keys text[];
BEGIN
    PERFORM idempotency._check_not_null('max_rows', max_rows IS NULL);
    IF max_rows <= 0 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'max_rows must be positive';
    END IF;
    PERFORM idempotency._check_writable('purge');

    LOOP
        FOR one_scope, its_keys IN
            SELECT scope, array_agg(key)
              FROM (SELECT scope, key FROM idempotency.idempotency_keys
                     WHERE purge_after <= called_at AND expires_at <= called_at
                       AND (state <> 'processing' OR takeover)
                     ORDER BY purge_after OFFSET skipped LIMIT max_rows - purged) candidates
             GROUP BY scope
        LOOP
            DELETE FROM idempotency.idempotency_keys
             WHERE scope = one_scope
               AND key = ANY (ARRAY(SELECT key FROM idempotency.idempotency_keys
                                     WHERE scope = one_scope AND key = ANY (its_keys)
                                       AND expires_at <= called_at AND (state <> 'processing' OR takeover)
                                       FOR UPDATE SKIP LOCKED));
            GET DIAGNOSTICS deleted = ROW_COUNT;
            purged := purged + deleted;
            skipped := skipped + cardinality(its_keys) - deleted;
        END LOOP;
        EXIT WHEN NOT FOUND OR purged = max_rows;
    END LOOP;
    RETURN purged;
END $$;
