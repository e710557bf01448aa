-- A count must survive a rollback, and take no transaction id and no lock that
-- others wait for.  A sequence would change the caller's lastval().  So we scan an
-- index of an empty table, and let the server count the scans.  Each outcome has
-- an index, and not a table, because pg_dump scans tables.  A unique one gets the
-- cheapest plan.
--
-- The tables are unlogged, which keeps them out of publications.  Citus would have
-- them on its coordinator only, so there nothing is counted.
IF to_regclass('idempotency._tally') IS NULL THEN
    CREATE UNLOGGED TABLE idempotency._tally (outcome text COLLATE "C");
    DECLARE
        outcome pg_catalog.text;
    BEGIN
        FOREACH outcome IN ARRAY '{acquired,replay,in_progress,mismatch,in_doubt,takeover,late_retry}'::text[] ||
                                 '{completed,failed,released,stale_token,failed_purge}' LOOP
            EXECUTE format('CREATE UNIQUE INDEX _tally_%s ON idempotency._tally (outcome) WHERE outcome = %1$L', outcome);
            EXECUTE format('COMMENT ON INDEX idempotency._tally_%s IS %L', outcome, 'internal: its scans are a counter');
        END LOOP;
    END;

    -- Each purge adds a row, and folds into it those that no other purge has locked.
    CREATE UNLOGGED TABLE idempotency._purges (
        ended_at timestamptz NOT NULL,
        purged bigint NOT NULL,
        failures bigint NOT NULL,  -- the count of failed purges at that time
        stopped_at timestamptz     -- the last purge_after of a full batch
    );
END IF;

CREATE OR REPLACE FUNCTION idempotency._count(outcome text) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET plan_cache_mode = force_custom_plan AS $$
BEGIN
    IF idempotency._require_closed() AND NOT idempotency._has_citus() AND outcome NOT IN ('available', 'erased') THEN
        PERFORM FROM idempotency._tally t WHERE t.outcome = _count.outcome COLLATE "C";
    END IF;
END $$;

-- A session hands its counts to the server within seconds of going idle.  Until
-- then only it can see them.
CREATE OR REPLACE FUNCTION idempotency._total(outcome text) RETURNS bigint STABLE
    RETURN pg_stat_get_numscans(('idempotency._tally_' || outcome)::regclass) +
           pg_stat_get_xact_numscans(('idempotency._tally_' || outcome)::regclass);

-- One row, for all operations together.
CREATE OR REPLACE FUNCTION idempotency._counters(
    OUT operation text, OUT acquired bigint, OUT replayed bigint, OUT in_progress bigint,
    OUT mismatched bigint, OUT in_doubt bigint, OUT takeovers bigint, OUT completed bigint,
    OUT failed bigint, OUT released bigint, OUT stale_tokens bigint, OUT late_retries bigint,
    OUT total_finish_time interval, OUT max_finish_time interval,
    OUT total_replay_age interval, OUT max_replay_age interval, OUT last_ttl interval,
    OUT replay_age_histogram bigint[], OUT stats_reset timestamptz)
    RETURNS SETOF record ROWS 50
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF idempotency._require_closed() AND NOT idempotency._has_citus() THEN
        SELECT idempotency._total('acquired'), idempotency._total('replay'), idempotency._total('in_progress'),
               idempotency._total('mismatch'), idempotency._total('in_doubt'), idempotency._total('takeover'),
               idempotency._total('completed'), idempotency._total('failed'), idempotency._total('released'),
               idempotency._total('stale_token'), idempotency._total('late_retry')
          INTO acquired, replayed, in_progress, mismatched, in_doubt, takeovers,
               completed, failed, released, stale_tokens, late_retries;
        RETURN NEXT;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION idempotency.stats_reset() RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM idempotency._require_closed();
    RAISE object_not_in_prerequisite_state USING
        MESSAGE = 'the portable edition cannot reset its counters',
        HINT = 'They are among the server''s own statistics, which pg_stat_reset() clears.';
END $$;

-- A standby cannot read an unlogged table.
CREATE OR REPLACE FUNCTION idempotency._worker_status(
    OUT preloaded boolean, OUT last_purge_at timestamptz, OUT purged bigint, OUT last_error text)
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    preloaded := false;
    IF idempotency._require_closed() AND NOT idempotency._has_citus() AND NOT pg_is_in_recovery() THEN
        SELECT max(p.ended_at), coalesce(sum(p.purged), 0),
               CASE WHEN idempotency._total('failed_purge') > coalesce(max(p.failures), 0)
                    THEN 'the last call of purge() failed, and the server''s log says why' END
          INTO last_purge_at, purged, last_error FROM idempotency._purges p;
    END IF;
END $$;

COMMENT ON TABLE idempotency._tally IS 'internal: stays empty, and the scans of its indexes count the outcomes';
COMMENT ON TABLE idempotency._purges IS 'internal: what purge() has done';
COMMENT ON FUNCTION idempotency._count IS 'internal: count an outcome';
COMMENT ON FUNCTION idempotency._total IS 'internal: how often an outcome was counted';
