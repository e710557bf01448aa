-- Lock an expired record, and find out whether the foreign keys would let it go.
-- Only deleting it tells, whoever owns the tables that refer to it.
CREATE OR REPLACE FUNCTION idempotency._can_purge(scope text, key text, at timestamptz) RETURNS boolean
    LANGUAGE plpgsql SET plan_cache_mode = auto SET enable_seqscan = off AS $$
#variable_conflict use_variable
BEGIN
    PERFORM FROM idempotency.idempotency_keys k
      WHERE k.scope = scope AND k.key = key AND (k.scope, k.key) >= (idempotency._by_primary_key(scope), key)
        AND idempotency._expired(k.state, k.takeover, k.expires_at, at)
        FOR UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN false;
    END IF;

    BEGIN
        DELETE FROM idempotency.idempotency_keys k
         WHERE k.scope = scope AND k.key = key AND (k.scope, k.key) >= (idempotency._by_primary_key(scope), key);
        SET CONSTRAINTS ALL IMMEDIATE;
        RAISE SQLSTATE 'ID000';
    EXCEPTION WHEN SQLSTATE 'ID000' OR foreign_key_violation OR restrict_violation THEN
        RETURN SQLSTATE = 'ID000';
    END;
END $$;

COMMENT ON FUNCTION idempotency._can_purge IS 'internal: whether no foreign key holds on to an expired record';

-- Candidates are read without locks and then deleted a scope at a time, because
-- Citus can lock rows only in one shard per statement.  Each pass reads at least
-- as many as it steps over, so that locked records cost linear time.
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
    its_count bigint;
    is_referenced boolean := EXISTS (SELECT FROM pg_constraint WHERE confdeltype IN ('a', 'r')
                                        AND confrelid = 'idempotency.idempotency_keys'::regclass);
BEGIN
    PERFORM idempotency._check_not_null('max_rows', max_rows IS NULL);
    IF max_rows <= 0 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'max_rows must be positive';
    END IF;
    PERFORM idempotency._check_writable('purge'), idempotency._open();

    LOOP
        FOR one_scope, its_keys, its_count IN
            SELECT scope, array_agg(key), count(*)
              FROM (SELECT scope, key FROM idempotency.idempotency_keys
                     WHERE purge_after <= called_at AND idempotency._expired(state, takeover, expires_at, called_at)
                     ORDER BY purge_after OFFSET skipped LIMIT greatest(max_rows - purged, skipped)) candidates
             GROUP BY scope
        LOOP
            IF is_referenced THEN
                its_keys := ARRAY(SELECT key FROM unnest(its_keys) key
                                   WHERE idempotency._can_purge(one_scope, key, called_at) LIMIT max_rows - purged);
            END IF;
            DELETE FROM idempotency.idempotency_keys
             WHERE scope = one_scope
               AND key = ANY (ARRAY(SELECT key FROM idempotency.idempotency_keys
                                     WHERE scope = one_scope AND key = ANY (its_keys)
                                       AND idempotency._expired(state, takeover, expires_at, called_at)
                                     LIMIT max_rows - purged FOR UPDATE SKIP LOCKED));
            GET DIAGNOSTICS deleted = ROW_COUNT;
            purged := purged + deleted;
            skipped := skipped + its_count - deleted;
            EXIT WHEN purged = max_rows;
        END LOOP;
        EXIT WHEN NOT FOUND OR purged = max_rows;
    END LOOP;
    RETURN purged;
END $$;
