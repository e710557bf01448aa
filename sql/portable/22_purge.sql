CREATE OR REPLACE FUNCTION idempotency._is_referenced() RETURNS boolean STABLE LANGUAGE sql AS $$
    SELECT EXISTS (SELECT FROM pg_constraint
                    WHERE confdeltype IN ('a', 'r') AND confrelid = 'idempotency.idempotency_keys'::regclass)
$$;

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
CREATE OR REPLACE FUNCTION idempotency._purge_by_scope(max_rows integer, called_at timestamptz) RETURNS bigint
    LANGUAGE plpgsql AS $$
DECLARE
    purged bigint := 0;
    skipped bigint := 0;
    deleted bigint;
    one_scope text;
    its_keys text[];
    its_count bigint;
    is_referenced boolean := idempotency._is_referenced();
BEGIN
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

-- Delete the records that have expired, earliest first from a purge_after.
CREATE OR REPLACE FUNCTION idempotency._purge_from(
    start timestamptz, max_rows bigint, called_at timestamptz, OUT purged bigint, OUT stopped_at timestamptz)
    LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    places tid[];
    deleted bigint;
    passed bigint := 0;
    is_referenced boolean := idempotency._is_referenced();
BEGIN
    purged := 0;
    WHILE purged < max_rows LOOP
        IF is_referenced THEN
            -- OFFSET keeps the trial, which locks its row, behind the sort.
            SELECT array_agg(ctid), max(purge_after) INTO places, stopped_at
              FROM (SELECT * FROM (SELECT ctid, scope, key, purge_after FROM idempotency.idempotency_keys
                                    WHERE purge_after BETWEEN start AND called_at
                                      AND idempotency._expired(state, takeover, expires_at, called_at)
                                    ORDER BY purge_after OFFSET passed) expired
                     WHERE idempotency._can_purge(scope, key, called_at) LIMIT max_rows - purged) free;
        ELSE
            SELECT array_agg(ctid), max(purge_after) INTO places, stopped_at
              FROM (SELECT ctid, purge_after FROM idempotency.idempotency_keys
                     WHERE purge_after BETWEEN start AND called_at
                       AND idempotency._expired(state, takeover, expires_at, called_at)
                     ORDER BY purge_after OFFSET passed LIMIT max_rows - purged FOR UPDATE SKIP LOCKED) locked;
        END IF;
        EXIT WHEN places IS NULL;

        DELETE FROM idempotency.idempotency_keys
         WHERE ctid = ANY (places) AND idempotency._expired(state, takeover, expires_at, called_at);
        GET DIAGNOSTICS deleted = ROW_COUNT;
        purged := purged + deleted;

        -- Only if a trigger has kept rows is there more to do, behind those.
        EXIT WHEN deleted = cardinality(places);
        passed := passed + cardinality(places) - deleted;
    END LOOP;
END $$;

-- Deleted rows stay in the index for as long as an old snapshot can see them.  So
-- that a series of batches steps over them once, each goes on where a full one has
-- just stopped.  If it runs out, it starts over, for the rows that were locked.
CREATE OR REPLACE FUNCTION idempotency._purge_in_series(max_rows integer, called_at timestamptz) RETURNS bigint
    LANGUAGE plpgsql AS $$
DECLARE
    start timestamptz := (SELECT max(stopped_at) FROM idempotency._purges WHERE ended_at > called_at - interval '10 s');
    batch record;
    total bigint := 0;
BEGIN
    FOREACH start IN ARRAY array_remove(ARRAY[start, '-infinity'], NULL) LOOP
        batch := idempotency._purge_from(start, max_rows - total, called_at);
        total := total + batch.purged;
        EXIT WHEN total = max_rows;
    END LOOP;

    WITH earlier AS (
        DELETE FROM idempotency._purges
         WHERE ctid = ANY (ARRAY(SELECT ctid FROM idempotency._purges FOR UPDATE SKIP LOCKED)) RETURNING purged)
    INSERT INTO idempotency._purges
    SELECT clock_timestamp(), total + coalesce(sum(purged), 0), idempotency._total('failed_purge'),
           CASE WHEN total = max_rows THEN batch.stopped_at END
      FROM earlier;
    RETURN total;
END $$;

CREATE OR REPLACE FUNCTION idempotency.purge(max_rows integer DEFAULT 10000)
    RETURNS bigint
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_custom_plan AS $$
BEGIN
    PERFORM idempotency._require_closed(), idempotency._check_not_null('max_rows', max_rows IS NULL);
    IF max_rows <= 0 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'max_rows must be positive';
    END IF;
    PERFORM idempotency._check_writable('purge');

    BEGIN
        PERFORM idempotency._open();
        RETURN CASE WHEN idempotency._is_subscriber() THEN 0
                    WHEN idempotency._has_citus() THEN idempotency._purge_by_scope(max_rows, clock_timestamp())
                    ELSE idempotency._purge_in_series(max_rows, clock_timestamp()) END;
    EXCEPTION WHEN OTHERS OR query_canceled THEN
        PERFORM idempotency._count('failed_purge');
        RAISE;
    END;
END $$;

COMMENT ON FUNCTION idempotency._purge_by_scope IS 'internal: purge() on Citus';
COMMENT ON FUNCTION idempotency._purge_from IS 'internal: delete expired records, from a place in their index';
COMMENT ON FUNCTION idempotency._purge_in_series IS 'internal: purge() on one server';
COMMENT ON FUNCTION idempotency._is_referenced IS 'internal: whether a foreign key can hold on to a record';
