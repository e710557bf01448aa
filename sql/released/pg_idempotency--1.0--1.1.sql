-- pg_idempotency 1.1, assembled from sql/common and sql/extension.

\echo Use "CREATE EXTENSION pg_idempotency" or "ALTER EXTENSION pg_idempotency UPDATE" to load this file. \quit

-- The schema may have existed already, so nothing in it is trusted.
SET LOCAL search_path = pg_catalog, pg_temp;

-- Update only.

-- Until it restarts, a server keeps the library that it had loaded.  Creating a
-- C function looks its symbol up, and this one is new in this release.
DO $$
BEGIN
    CREATE FUNCTION idempotency._library_is_current() RETURNS void
        LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_run';
    DROP FUNCTION idempotency._library_is_current();
EXCEPTION WHEN undefined_function THEN
    RAISE object_not_in_prerequisite_state USING
        MESSAGE = 'the library pg_idempotency that is loaded is older than 1.1',
        HINT = 'Restart the server, and update the extension again.';
END $$;

-- Update only.

-- What a user has put under one of this release's new names would be replaced,
-- or would make the name ambiguous.
DO $$
DECLARE
    taken text := (SELECT min(name)
                     FROM unnest('{api_version,update_access,inspect,recover_next,forget,retain,import_key}'::name[] ||
                                 '{first_time_batch,fingerprint_request,run,key_record,recovered_key}') name
                    WHERE to_regtype('idempotency.' || name) IS NOT NULL
                       OR (name, 'idempotency'::regnamespace) IN (SELECT proname, pronamespace FROM pg_proc));
BEGIN
    IF taken IS NOT NULL THEN
        RAISE duplicate_object USING
            MESSAGE = format('pg_idempotency 1.1 needs the name idempotency.%s, which is taken', taken),
            HINT = 'Rename your object, or move it to another schema.';
    END IF;
END $$;

-- Replacing a view locks it, and readers take these views in any order.  So
-- wait for one view at most, while holding no other: if a later one is busy,
-- let all go and wait for that one.  LOCK would lock the keys table too.
DO $$
DECLARE
    views constant text[] := '{health,in_doubt,stats,ttl_report,access,_levels}';
    patience constant text := current_setting('lock_timeout');
    view text := views[1];
    holding boolean;
BEGIN
    LOOP
        holding := false;
        BEGIN
            FOREACH view IN ARRAY view || views LOOP
                EXECUTE format('ALTER VIEW idempotency.%I RESET (check_option)', view);
                SET LOCAL lock_timeout = '1ms';
                holding := true;
            END LOOP;
            EXIT;
        EXCEPTION WHEN lock_not_available THEN
            IF NOT holding THEN
                RAISE;
            END IF;
        END;
    END LOOP;
    PERFORM set_config('lock_timeout', patience, true);
END $$;

-- Note what is there already, whose owners and privileges must stay as they are.
DO $$
BEGIN
    PERFORM set_config('pg_idempotency.existing',
                       ARRAY(SELECT (classid, objid) FROM pg_depend
                              WHERE refclassid = 'pg_namespace'::regclass
                                AND refobjid = 'idempotency'::regnamespace)::text, true);
END $$;

-- The portable script and the clients read the number from this definition,
-- without running it.
CREATE OR REPLACE FUNCTION idempotency.api_version() RETURNS text STABLE PARALLEL SAFE
    RETURN '1.1';

COMMENT ON FUNCTION idempotency.api_version IS 'the release of the SQL in this database';

-- CREATE TYPE has no OR REPLACE.
DO $$
BEGIN
    IF to_regtype('idempotency.key_record') IS NULL THEN
        CREATE TYPE idempotency.key_record AS (
            scope       text,
            key         text,
            operation   text,
            state       text,
            in_doubt    boolean,
            erased      boolean,
            attempt     integer,
            subject     text,
            status      integer,
            result      jsonb,
            body        bytea,
            checkpoint  jsonb,
            created_at  timestamptz,
            lease_until timestamptz,
            expires_at  timestamptz
        );
    END IF;

    IF to_regtype('idempotency.recovered_key') IS NULL THEN
        CREATE TYPE idempotency.recovered_key AS (
            scope      text,
            key        text,
            operation  text,
            token      uuid,
            attempt    integer,
            subject    text,
            checkpoint jsonb,
            erased     boolean,
            created_at timestamptz
        );
    END IF;
END $$;

COMMENT ON TYPE idempotency.key_record IS 'the answer of inspect()';
COMMENT ON TYPE idempotency.recovered_key IS 'a key that recover_next() has taken';

-- The two states that depend on the clock.  The planner inlines these, and the
-- collation is the column's so that it can match them to a partial index.

CREATE OR REPLACE FUNCTION idempotency._in_doubt(
    state text, takeover boolean, lease_until timestamptz, at timestamptz)
    RETURNS boolean IMMUTABLE PARALLEL SAFE
    RETURN state COLLATE "C" = 'processing' AND NOT takeover AND lease_until <= at;

-- A key that is in doubt, or may come to be, never expires.
CREATE OR REPLACE FUNCTION idempotency._expired(
    state text, takeover boolean, expires_at timestamptz, at timestamptz)
    RETURNS boolean IMMUTABLE PARALLEL SAFE
    RETURN expires_at <= at AND (state COLLATE "C" <> 'processing' OR takeover);

COMMENT ON FUNCTION idempotency._in_doubt IS 'internal: whether a record is in doubt';
COMMENT ON FUNCTION idempotency._expired IS 'internal: whether a record counts as absent';

-- Checks of arguments, for the calls that are written in SQL.  They rely on the
-- search path that those calls set.

CREATE OR REPLACE FUNCTION idempotency._check_text(argument text, value text, min_bytes integer DEFAULT 1)
    RETURNS void IMMUTABLE PARALLEL SAFE
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF value IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = format('%s must not be null', argument);
    ELSIF octet_length(value) < min_bytes THEN
        RAISE invalid_parameter_value USING MESSAGE = format('%s must not be empty', argument);
    ELSIF octet_length(value) > 255 THEN
        RAISE program_limit_exceeded USING
            MESSAGE = format('%s is too long', argument),
            DETAIL = format('It has %s bytes, and the limit is 255.', octet_length(value));
    END IF;
END $$;

CREATE OR REPLACE FUNCTION idempotency._check_not_null(argument text, is_null boolean) RETURNS boolean
    IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql AS $$
BEGIN
    IF is_null THEN
        RAISE null_value_not_allowed USING MESSAGE = format('%s must not be null', argument);
    END IF;
    RETURN true;
END $$;

CREATE OR REPLACE FUNCTION idempotency._check_key(scope text, key text) RETURNS void
    IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql AS $$
BEGIN
    IF (octet_length(scope) BETWEEN 1 AND 255 AND octet_length(key) BETWEEN 1 AND 255) IS NOT TRUE THEN
        PERFORM idempotency._check_text('scope', scope), idempotency._check_text('key', key);
    END IF;
END $$;

-- The same span in hours, which daylight saving time cannot stretch.
CREATE OR REPLACE FUNCTION idempotency._in_hours(span interval) RETURNS interval IMMUTABLE
    RETURN span - date_trunc('day', span) + interval '24 h' *
           (360 * date_part('year', span) + 30 * date_part('month', span) + date_part('day', span));

-- A ttl, lease or wait, checked and in hours.
CREATE OR REPLACE FUNCTION idempotency._duration(argument text, span interval) RETURNS interval
    IMMUTABLE STRICT LANGUAGE plpgsql AS $$
BEGIN
    IF NOT isfinite(span) THEN
        RAISE invalid_parameter_value USING MESSAGE = format('%s must be finite', argument);
    ELSIF argument = 'wait' AND span < '0' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'wait must not be negative';
    ELSIF argument <> 'wait' AND span <= '0' THEN
        RAISE invalid_parameter_value USING MESSAGE = format('%s must be positive', argument);
    ELSIF span > '100 years' THEN
        RAISE program_limit_exceeded USING
            MESSAGE = format('%s is too long', argument), DETAIL = 'The limit is 100 years.';
    END IF;
    RETURN idempotency._in_hours(span);
END $$;

-- Also refuses the calls that would turn out not to write.
CREATE OR REPLACE FUNCTION idempotency._check_writable(call text) RETURNS void
    STABLE LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('transaction_read_only')::boolean THEN
        RAISE read_only_sql_transaction USING
            MESSAGE = format('cannot execute idempotency.%s() in a read-only transaction', call);
    END IF;
END $$;

COMMENT ON FUNCTION idempotency._check_not_null IS 'internal: refuse a null argument';
COMMENT ON FUNCTION idempotency._check_key IS 'internal: refuse a bad scope or key';
COMMENT ON FUNCTION idempotency._in_hours IS 'internal: an interval with 24-hour days and 30-day months';
COMMENT ON FUNCTION idempotency._duration IS 'internal: refuse a bad ttl, lease or wait';
COMMENT ON FUNCTION idempotency._check_writable IS 'internal: refuse a read-only transaction';

-- To the planner a user's index on (scope, subject) can look as good as the
-- primary key, and each call would then read its whole scope.  So a query for
-- one key adds
--
--     AND (k.scope, k.key) >= (idempotency._by_primary_key(scope), key)
--
-- which is true of that key.  The primary key settles it and pays this cost
-- once; any other index must check it again, and pays twice.
CREATE OR REPLACE FUNCTION idempotency._by_primary_key(scope text) RETURNS text
    STABLE PARALLEL SAFE COST 1000 LANGUAGE plpgsql AS $$
BEGIN
    RETURN scope;
END $$;

COMMENT ON FUNCTION idempotency._by_primary_key IS 'internal: steers a query for one key to the primary key';

-- IMMUTABLE so that the planner asks, and not each call: a library stays loaded.
CREATE OR REPLACE FUNCTION idempotency._has_citus() RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS $$
BEGIN
    RETURN current_setting('citus.version', true) IS NOT NULL;
END $$;

-- Take the table's lock for writing before reading.  A REINDEX that came between
-- the two would wait for our read, and our write for it.  Citus would send LOCK
-- to every node.
CREATE OR REPLACE FUNCTION idempotency._open() RETURNS boolean
    LANGUAGE plpgsql AS $$
BEGIN
    IF NOT idempotency._has_citus() THEN
        LOCK idempotency.idempotency_keys IN ROW EXCLUSIVE MODE;
    END IF;
    RETURN true;
END $$;

COMMENT ON FUNCTION idempotency._has_citus IS 'internal: whether this server has loaded Citus';
COMMENT ON FUNCTION idempotency._open IS 'internal: lock the keys table for writing';

-- None of these is STRICT: a NULL key must be an error, not a silent NULL.
-- Those that touch the table keep the default, VOLATILE and PARALLEL UNSAFE.
--
-- SETOF makes "(claim(...)).*" claim once, and not once for each column.

CREATE OR REPLACE FUNCTION idempotency._claim_support(internal) RETURNS internal
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_claim_support';

COMMENT ON FUNCTION idempotency._claim_support IS 'internal: leaves claim()''s default options out of a plan';

CREATE OR REPLACE FUNCTION idempotency.claim(
    scope text, key text, fingerprint bytea, operation text DEFAULT '',
    ttl interval DEFAULT NULL, lease interval DEFAULT NULL, wait interval DEFAULT NULL,
    takeover boolean DEFAULT false, subject text DEFAULT NULL, token uuid DEFAULT NULL)
    RETURNS SETOF idempotency.claim_result ROWS 1 SUPPORT idempotency._claim_support
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_claim';

-- For libpgidem: claim_result in its binary form, which costs less than a set of rows.
-- Released clients call this, so it must stay as it is.
CREATE OR REPLACE FUNCTION idempotency._claim(scope text, key text, fingerprint bytea, operation text)
    RETURNS bytea
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_claim_with_defaults';

CREATE OR REPLACE FUNCTION idempotency.verify(
    scope text, key text, fingerprint bytea, operation text DEFAULT '')
    RETURNS SETOF idempotency.claim_result ROWS 1
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_verify';

CREATE OR REPLACE FUNCTION idempotency.recover(scope text, key text, lease interval DEFAULT NULL)
    RETURNS SETOF idempotency.claim_result ROWS 1
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_recover';

CREATE OR REPLACE FUNCTION idempotency.first_time(
    scope text, key text, fingerprint bytea DEFAULT NULL, operation text DEFAULT '',
    ttl interval DEFAULT NULL, wait interval DEFAULT '5 s')
    RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_first_time';

CREATE OR REPLACE FUNCTION idempotency.first_time_batch(
    scope text, keys text[], fingerprints bytea[] DEFAULT NULL, operation text DEFAULT '',
    ttl interval DEFAULT NULL, wait interval DEFAULT '5 s')
    RETURNS TABLE (ordinal integer, key text) ROWS 100
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_first_time_batch';

COMMENT ON FUNCTION idempotency.first_time_batch IS 'first_time() for many keys: returns those that are new';

CREATE OR REPLACE FUNCTION idempotency.run(
    scope text, key text, request jsonb, work text, operation text DEFAULT '',
    ttl interval DEFAULT NULL, wait interval DEFAULT NULL, subject text DEFAULT NULL)
    RETURNS SETOF idempotency.claim_result ROWS 1
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_run';

COMMENT ON FUNCTION idempotency.run IS 'claim a key, call a function with the request and store what it returns';

CREATE OR REPLACE FUNCTION idempotency.complete(
    scope text, key text, token uuid,
    result jsonb DEFAULT NULL, status integer DEFAULT NULL, body bytea DEFAULT NULL)
    RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_complete';

CREATE OR REPLACE FUNCTION idempotency.fail(
    scope text, key text, token uuid,
    result jsonb DEFAULT NULL, status integer DEFAULT NULL, body bytea DEFAULT NULL)
    RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_fail';

CREATE OR REPLACE FUNCTION idempotency.release(scope text, key text, token uuid)
    RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_release';

CREATE OR REPLACE FUNCTION idempotency.checkpoint(scope text, key text, token uuid, checkpoint jsonb)
    RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_checkpoint';

CREATE OR REPLACE FUNCTION idempotency.extend(scope text, key text, token uuid, lease interval DEFAULT NULL)
    RETURNS timestamptz
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_extend';

CREATE OR REPLACE FUNCTION idempotency.purge(max_rows integer DEFAULT 10000)
    RETURNS bigint
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_purge';

CREATE OR REPLACE FUNCTION idempotency.fingerprint(payload jsonb, ignore text[] DEFAULT '{}')
    RETURNS bytea IMMUTABLE PARALLEL SAFE
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_fingerprint';

CREATE OR REPLACE FUNCTION idempotency.canonical_json(payload jsonb)
    RETURNS text IMMUTABLE PARALLEL SAFE
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_canonical_json';

CREATE OR REPLACE FUNCTION idempotency.derive_key(scope text, key text, step text DEFAULT '')
    RETURNS uuid IMMUTABLE PARALLEL SAFE
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_derive_key';

-- Not marked parallel safe, as the portable edition's cannot be.
CREATE OR REPLACE FUNCTION idempotency.fingerprint_request(
        body bytea, content_type text DEFAULT NULL, target text DEFAULT '', ignore text[] DEFAULT '{}')
    RETURNS bytea IMMUTABLE
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_fingerprint_request';

COMMENT ON FUNCTION idempotency.fingerprint_request IS 'the fingerprint of an HTTP request''s body, path and query';

CREATE OR REPLACE FUNCTION idempotency.import_key(
    scope text, key text, fingerprint bytea, operation text DEFAULT '',
    any_payload boolean DEFAULT false, state text DEFAULT 'completed',
    result jsonb DEFAULT NULL, status integer DEFAULT NULL, body bytea DEFAULT NULL,
    finished_at timestamptz DEFAULT NULL, ttl interval DEFAULT NULL, subject text DEFAULT NULL)
    RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_import_key';

COMMENT ON FUNCTION idempotency.import_key IS 'carry over a key from another store';

-- What the monitoring views read from shared memory and from the settings.

CREATE OR REPLACE FUNCTION idempotency._counters(
    OUT operation text, OUT acquired bigint, OUT replayed bigint, OUT in_progress bigint,
    OUT mismatched bigint, OUT in_doubt bigint, OUT takeovers bigint, OUT completed bigint,
    OUT failed bigint, OUT released bigint, OUT stale_tokens bigint, OUT late_retries bigint,
    OUT total_finish_time interval, OUT max_finish_time interval,
    OUT total_replay_age interval, OUT max_replay_age interval, OUT last_ttl interval,
    OUT replay_age_histogram bigint[], OUT stats_reset timestamptz)
    RETURNS SETOF record ROWS 50
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_counters';

CREATE OR REPLACE FUNCTION idempotency._worker_status(
    OUT preloaded boolean, OUT last_purge_at timestamptz, OUT purged bigint, OUT last_error text)
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_worker_status';

CREATE OR REPLACE FUNCTION idempotency._default_ttl() RETURNS interval STABLE
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_default_ttl';

CREATE OR REPLACE FUNCTION idempotency.stats_reset() RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_stats_reset';

-- Plain SQL, so that erasing by subject uses an index on it if there is one.
CREATE OR REPLACE FUNCTION idempotency.erase(scope text, key text DEFAULT NULL, subject text DEFAULT NULL)
    RETURNS bigint
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_custom_plan AS $$
<<erase>>
DECLARE
    scope text COLLATE "C" := scope;
    key text COLLATE "C" := key;
    subject text COLLATE "C" := subject;
    called_at timestamptz := clock_timestamp();
    erased_rows bigint;
BEGIN
    PERFORM idempotency._check_text('scope', scope);
    IF (key IS NULL) = (subject IS NULL) THEN
        RAISE invalid_parameter_value USING MESSAGE = 'exactly one of key and subject must be given';
    END IF;
    PERFORM idempotency._check_text(CASE WHEN key IS NULL THEN 'subject' ELSE 'key' END,
                                    coalesce(key, subject));

    -- An expired record is absent to every caller, but the person's data is
    -- still in it until the purge comes by.  This goes first, so that the update
    -- finds a record that a concurrent writer brought back to life.
    DELETE FROM idempotency.idempotency_keys k
     WHERE k.scope = erase.scope
       AND (erase.key IS NULL
            OR (k.key = erase.key AND (k.scope, k.key) >= (idempotency._by_primary_key(erase.scope), erase.key)))
       AND (erase.subject IS NULL OR k.subject = erase.subject)
       AND idempotency._expired(k.state, k.takeover, k.expires_at, called_at);

    UPDATE idempotency.idempotency_keys k
       SET erased = true, fingerprint = NULL, subject = NULL,
           checkpoint = NULL, result = NULL, body = NULL
     WHERE k.scope = erase.scope
       AND (erase.key IS NULL
            OR (k.key = erase.key AND (k.scope, k.key) >= (idempotency._by_primary_key(erase.scope), erase.key)))
       AND (erase.subject IS NULL OR k.subject = erase.subject)
       AND NOT k.erased
       AND NOT idempotency._expired(k.state, k.takeover, k.expires_at, called_at);
    GET DIAGNOSTICS erased_rows = ROW_COUNT;

    RETURN erased_rows;
END $$;

CREATE OR REPLACE FUNCTION idempotency.inspect(scope text, key text)
    RETURNS SETOF idempotency.key_record ROWS 1
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_custom_plan AS $$
<<inspect>>
DECLARE
    scope text COLLATE "C" := scope;
    key text COLLATE "C" := key;
    called_at timestamptz := clock_timestamp();
BEGIN
    PERFORM idempotency._check_key(scope, key);

    RETURN QUERY
    SELECT k.scope, k.key, k.operation, k.state, k.in_doubt, k.erased, k.attempt, k.subject,
           k.status, k.result, k.body, k.checkpoint, k.created_at, k.lease_until,
           CASE WHEN NOT k.in_doubt THEN k.expires_at END
      FROM (SELECT *, idempotency._in_doubt(state, takeover, lease_until, called_at) AS in_doubt
              FROM idempotency.idempotency_keys) k
     WHERE k.scope = inspect.scope AND k.key = inspect.key
       AND (k.scope, k.key) >= (idempotency._by_primary_key(inspect.scope), inspect.key)
       AND NOT idempotency._expired(k.state, k.takeover, k.expires_at, called_at);
END $$;

COMMENT ON FUNCTION idempotency.inspect IS 'what happened to a key, without its request';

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
    PERFORM idempotency._check_text('operation', coalesce(operation, ''), 0),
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

CREATE OR REPLACE FUNCTION idempotency.forget(scope text, key text) RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_custom_plan AS $$
<<forget>>
DECLARE
    scope text COLLATE "C" := scope;
    key text COLLATE "C" := key;
    called_at timestamptz := clock_timestamp();
    was_live boolean;
    rest idempotency.claim_result;
BEGIN
    PERFORM idempotency._check_key(scope, key), idempotency._check_writable('forget'), idempotency._open();

    -- The delete may wait for a retry that is running.  Its result must stay, so
    -- only the attempt that had ended before the wait is deleted.
    DELETE FROM idempotency.idempotency_keys k
     WHERE k.scope = forget.scope AND k.key = forget.key
       AND (k.scope, k.key) >= (idempotency._by_primary_key(forget.scope), forget.key)
       AND k.token = (SELECT k.token FROM idempotency.idempotency_keys k
                       WHERE k.scope = forget.scope AND k.key = forget.key
                         AND (k.scope, k.key) >= (idempotency._by_primary_key(forget.scope), forget.key))
       AND (k.state <> 'processing' OR idempotency._expired(k.state, k.takeover, k.expires_at, called_at))
    RETURNING k.expires_at > called_at INTO was_live;
    IF FOUND THEN
        RETURN was_live;
    END IF;

    -- Unlike a query, verify() sees a claim that has not committed.
    SELECT * INTO rest FROM idempotency.verify(scope, key, NULL);
    IF rest.outcome <> 'available' OR rest.state IS NOT NULL THEN
        RAISE SQLSTATE 'ID003' USING
            MESSAGE = 'key is not finished',
            DETAIL = CASE WHEN rest.state = 'processing' AND rest.expires_at IS NULL THEN 'It is in doubt.'
                          WHEN rest.state <> 'processing' THEN 'A request has just acquired it.'
                          ELSE 'It is in progress.' END,
            HINT = 'Let it finish, or settle it with idempotency.recover(), and look at it again.';
    END IF;
    RETURN false;
END $$;

COMMENT ON FUNCTION idempotency.forget IS 'delete a finished or released record, so that its key runs again';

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
    PERFORM idempotency._check_text('operation', operation, 0), idempotency._check_not_null('ttl', ttl IS NULL);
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

-- The subquery reads the wall clock once for each query.  The barrier keeps
-- other keys from the functions in a reader's WHERE.
CREATE OR REPLACE VIEW idempotency.in_doubt WITH (security_barrier) AS
SELECT scope, key, operation, attempt, subject, checkpoint, erased, created_at, lease_until
  FROM idempotency.idempotency_keys
 WHERE idempotency._in_doubt(state, takeover, lease_until, (SELECT clock_timestamp()));

CREATE OR REPLACE VIEW idempotency.stats AS
SELECT operation, acquired, replayed, in_progress, mismatched, in_doubt, takeovers,
       completed, failed, released, stale_tokens, late_retries,
       total_finish_time / nullif(completed + failed, 0) AS mean_finish_time,
       max_finish_time, max_replay_age, replay_age_histogram, stats_reset
  FROM idempotency._counters();

-- The planner drops the scan for in-doubt keys unless its columns are read.
CREATE OR REPLACE VIEW idempotency.health AS
SELECT worker.preloaded, worker.last_purge_at, worker.purged,
       coalesce((SELECT statement_timestamp() - expires_at
                   FROM idempotency.idempotency_keys
                  WHERE purge_after <= statement_timestamp()
                    AND idempotency._expired(state, takeover, expires_at, statement_timestamp())
                  ORDER BY purge_after LIMIT 1), '0') AS purge_lag,
       worker.last_error, doubts.in_doubt, doubts.oldest_in_doubt,
       pg_total_relation_size('idempotency.idempotency_keys') AS table_size
  FROM idempotency._worker_status() worker
  LEFT JOIN (SELECT count(*) AS in_doubt, min(lease_until) AS oldest_in_doubt
               FROM idempotency.in_doubt) doubts ON true;

CREATE OR REPLACE VIEW idempotency.ttl_report AS
SELECT operation, coalesce(p.ttl, c.last_ttl, idempotency._default_ttl()) AS ttl,
       c.max_replay_age AS oldest_replay,
       coalesce(c.replayed, 0) AS replayed, coalesce(c.late_retries, 0) AS late_retries
  FROM idempotency._counters() c FULL JOIN idempotency.policies p USING (operation);

-- A key with no payload, or one imported for any payload, equals no other.
CREATE OR REPLACE FUNCTION idempotency.suspected_duplicates(within interval)
    RETURNS TABLE (scope text, operation text, fingerprint bytea,
                   earlier_key text, key text, created_at timestamptz, gap interval)
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    called_at timestamptz := clock_timestamp();
BEGIN
    IF suspected_duplicates.within IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'within must not be null';
    ELSIF suspected_duplicates.within <= '0' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'within must be positive';
    END IF;

    RETURN QUERY
    SELECT *
      FROM (SELECT k.scope, k.operation, k.fingerprint, lag(k.key) OVER same_request, k.key,
                   k.created_at, k.created_at - lag(k.created_at) OVER same_request AS gap
              FROM idempotency.idempotency_keys k
             WHERE k.fingerprint <> ''
               AND NOT idempotency._expired(k.state, k.takeover, k.expires_at, called_at)
            WINDOW same_request AS (PARTITION BY k.scope, k.operation, k.fingerprint
                                    ORDER BY k.created_at, k.key)) pairs
     WHERE pairs.gap <= suspected_duplicates.within
     ORDER BY pairs.created_at;
END $$;

COMMENT ON VIEW idempotency.in_doubt IS 'keys whose owner went silent: settle each with recover()';
COMMENT ON VIEW idempotency.stats IS 'counters for each operation in this database; the overflow row has a NULL operation';
COMMENT ON VIEW idempotency.health IS 'the state of the purge and of the keys table';
COMMENT ON VIEW idempotency.ttl_report IS 'each operation''s ttl beside how late its retries come';

-- A label in Prometheus text format, which has these three escapes.
CREATE OR REPLACE FUNCTION idempotency._label(name text, value text) RETURNS text
    LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('%s="%s"', name,
                  replace(replace(replace(value, E'\\', E'\\\\'), '"', E'\\"'), E'\n', E'\\n'))
$$;

COMMENT ON FUNCTION idempotency._label IS 'internal: one escaped label for metrics()';

-- Every series names its database, so that the output of several databases
-- can go through one exporter.
CREATE OR REPLACE FUNCTION idempotency.metrics() RETURNS text
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    h idempotency.health;
    -- The bounds of replay_age_histogram, in seconds.
    bounds constant text[] := '{1,10,60,600,3600,21600,86400,604800,+Inf}';
    database_label text := idempotency._label('database', current_database());
    exposition text;
BEGIN
    SELECT * INTO h FROM idempotency.health;

    WITH counters AS (
        SELECT c.*,
               database_label || ',' ||
               coalesce(idempotency._label('operation', c.operation), 'overflow="true"') AS labels
          FROM idempotency._counters() c
         WHERE h.preloaded
    ), samples (family, type, help, suffix, labels, bucket, value) AS (
        SELECT family, type, help, '', database_label, NULL::bigint, value
          FROM (VALUES
            ('preloaded', 'gauge', 'Whether the purge worker and the counters are loaded.', h.preloaded::int::numeric),
            ('last_purge_timestamp_seconds', 'gauge', 'When a purge last ran.', extract(epoch FROM h.last_purge_at)),
            ('purged_total', 'counter', 'Expired records deleted.', h.purged),
            ('purge_lag_seconds', 'gauge', 'How long the next record to purge has been expired.', extract(epoch FROM h.purge_lag)),
            ('purge_failing', 'gauge', 'Whether the last visit of the purge worker failed.', (h.last_error IS NOT NULL)::int),
            ('keys_in_doubt', 'gauge', 'Keys that wait to be settled with recover().', h.in_doubt),
            ('oldest_in_doubt_timestamp_seconds', 'gauge', 'When the oldest of them fell in doubt.', extract(epoch FROM h.oldest_in_doubt)),
            ('table_size_bytes', 'gauge', 'Size of the keys table with its indexes.', h.table_size)
          ) v (family, type, help, value)
        UNION ALL
        SELECT family, type, help, suffix, labels, NULL, value
          FROM counters, LATERAL (VALUES
            ('acquired_total', 'counter', 'Claims that acquired the key.', '', acquired::numeric),
            ('replayed_total', 'counter', 'Duplicates answered with the stored result.', '', replayed),
            ('in_progress_total', 'counter', 'Duplicates that found the first request running.', '', in_progress),
            ('mismatched_total', 'counter', 'Keys reused for another request.', '', mismatched),
            ('in_doubt_total', 'counter', 'Claims that found the key in doubt.', '', in_doubt),
            ('takeovers_total', 'counter', 'Keys taken from an owner whose lease had lapsed.', '', takeovers),
            ('completed_total', 'counter', 'Successes stored.', '', completed),
            ('failed_total', 'counter', 'Final errors stored.', '', failed),
            ('released_total', 'counter', 'Keys released for another attempt.', '', released),
            ('stale_tokens_total', 'counter', 'Calls refused because the caller was not the owner.', '', stale_tokens),
            ('late_retries_total', 'counter', 'Claims that found an expired record.', '', late_retries),
            ('finish_max_seconds', 'gauge', 'Longest time from claim to finish.', '', extract(epoch FROM max_finish_time)),
            ('finish_seconds', 'summary', 'Time from claim to finish.', '_sum', extract(epoch FROM total_finish_time)),
            ('finish_seconds', 'summary', 'Time from claim to finish.', '_count', completed + failed),
            ('replay_age_seconds', 'histogram', 'Age of results when replayed.', '_sum', extract(epoch FROM total_replay_age)),
            ('replay_age_seconds', 'histogram', 'Age of results when replayed.', '_count', replayed)
          ) v (family, type, help, suffix, value)
        UNION ALL
        SELECT 'replay_age_seconds', 'histogram', 'Age of results when replayed.',
               '_bucket', labels, bucket, sum(replays) OVER (PARTITION BY labels ORDER BY bucket)
          FROM counters, unnest(replay_age_histogram) WITH ORDINALITY b (replays, bucket)
    ), families AS (
        SELECT family,
               format(E'# HELP idempotency_%1$s %2$s\n# TYPE idempotency_%1$s %3$s\n', family, help, type) ||
               string_agg(format(E'idempotency_%s%s{%s%s} %s\n', family, suffix, labels,
                                 ',' || idempotency._label('le', bounds[bucket]), trim_scale(value)),
                          '' ORDER BY labels COLLATE "C", bucket, suffix) AS lines
          FROM samples
         WHERE value IS NOT NULL
         GROUP BY family, type, help
    )
    SELECT string_agg(lines, '' ORDER BY family COLLATE "C") INTO exposition FROM families;

    RETURN exposition;
END $$;

-- Levels overlap, so revoking one must know which others a role was given.
-- That is recorded as a privilege on a column of this empty view: unlike a
-- table of roles, it follows renames, dumps and DROP OWNED by itself.
CREATE OR REPLACE VIEW idempotency._levels AS
SELECT true AS application, true AS monitor, true AS operator, true AS support, true AS reconciler WHERE false;

CREATE OR REPLACE VIEW idempotency.access AS
SELECT acl.grantee::regrole AS role, attname::text AS level
  FROM pg_attribute, aclexplode(attacl) acl
 WHERE attrelid = 'idempotency._levels'::regclass;

-- What the levels allow, and the release that added it.  An operator has all.
CREATE OR REPLACE FUNCTION idempotency._rights()
    RETURNS TABLE (levels text[], since text, privilege text) STABLE
    LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT levels::text[] || '{operator}', since, format('%s idempotency.%I', coalesce(action, 'EXECUTE ON FUNCTION'), name)
      FROM (VALUES
        ('{application}',            '1.0', NULL, '{claim,_claim,verify,first_time}'),
        ('{application,reconciler}', '1.0', NULL, '{complete,fail,release,checkpoint,extend}'),
        ('{application}',            '1.1', NULL, '{first_time_batch,run}'),
        -- Only the portable run() has parts, which it calls with its caller's rights.
        ('{application}',            '1.1', NULL, ARRAY(
            SELECT proname::text FROM pg_proc
             WHERE pronamespace = 'idempotency'::regnamespace AND starts_with(proname, '_run_'))),
        ('{monitor}',                '1.0', NULL, '{metrics,_counters,_worker_status,_default_ttl}'),
        ('{monitor}',                '1.0', 'SELECT ON', '{stats,health,ttl_report}'),
        ('{support,reconciler}',     '1.0', 'SELECT ON', '{in_doubt}'),
        ('{support,reconciler}',     '1.1', NULL, '{inspect}'),
        ('{reconciler}',             '1.0', NULL, '{recover}'),
        ('{reconciler}',             '1.1', NULL, '{recover_next}'),
        ('{}',                       '1.0', NULL, '{erase,purge,suspected_duplicates,stats_reset}'),
        ('{}',                       '1.1', NULL, '{forget,retain,import_key}'),
        ('{}',                       '1.0', 'SELECT ON', '{access}'),
        ('{}',                       '1.0', 'SELECT, INSERT, UPDATE, DELETE ON', '{policies}')
      ) v (levels, since, action, names), unnest(names) name
$$;

-- Record a level as given or taken, then make the role's privileges match.
CREATE OR REPLACE FUNCTION idempotency._set_access(role regrole, level text, wanted boolean) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    held text[];
    item record;
    wider text;
BEGIN
    IF role IS NULL OR level IS NULL THEN
        RAISE null_value_not_allowed USING
            MESSAGE = format('%s must not be null', CASE WHEN role IS NULL THEN 'role' ELSE 'level' END);
    ELSIF NOT EXISTS (SELECT FROM pg_roles WHERE oid = role) THEN
        RAISE undefined_object USING MESSAGE = format('role with OID %s does not exist', role::oid);
    END IF;
    level := lower(btrim(level) COLLATE "C");
    IF level NOT IN ('application', 'monitor', 'support', 'reconciler', 'operator') THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('unknown access level %s', to_json(level)),
            HINT = 'The levels are "application", "monitor", "support", "reconciler" and "operator".';
    END IF;
    IF role = (SELECT relowner FROM pg_class WHERE oid = 'idempotency._levels'::regclass) THEN
        RAISE NOTICE 'role % owns pg_idempotency and always has every right', role;
        RETURN;
    END IF;

    EXECUTE format(CASE WHEN wanted THEN 'GRANT %s TO %s' ELSE 'REVOKE %s FROM %s' END,
                   format('SELECT (%I) ON idempotency._levels', level), role);
    held := ARRAY(SELECT a.level FROM idempotency.access a WHERE a.role = _set_access.role);

    FOR item IN SELECT * FROM idempotency._rights() LOOP
        EXECUTE format(CASE WHEN held && item.levels THEN 'GRANT %s TO %s' ELSE 'REVOKE %s FROM %s' END,
                       item.privilege, role);
    END LOOP;

    wider := CASE WHEN 'operator' = ANY (held) THEN 'operator'
                  WHEN 'reconciler' = ANY (held) AND level = 'support' THEN 'reconciler' END;
    IF NOT wanted AND wider IS NOT NULL THEN
        RAISE WARNING 'role % keeps these rights through level "%"', role, wider;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION idempotency.grant_access(role regrole, level text) RETURNS void
    LANGUAGE sql AS 'SELECT idempotency._set_access(role, level, true)';

CREATE OR REPLACE FUNCTION idempotency.revoke_access(role regrole, level text) RETURNS void
    LANGUAGE sql AS 'SELECT idempotency._set_access(role, level, false)';

-- An update script cannot do this: what an extension's script grants counts as
-- part of the extension, and pg_dump leaves it out.  Nor can _set_access(),
-- which would undo what was granted or revoked by hand.
CREATE OR REPLACE FUNCTION idempotency.update_access() RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    command text;
BEGIN
    FOR command IN
        SELECT DISTINCT format('GRANT %s TO %s', privilege, role)
          FROM idempotency.access JOIN idempotency._rights() ON level = ANY (levels)
         WHERE since <> '1.0'
    LOOP
        EXECUTE command;
    END LOOP;
END $$;

COMMENT ON FUNCTION idempotency.update_access IS 'give each role the calls that its levels have gained';
COMMENT ON FUNCTION idempotency._rights IS 'internal: what each access level allows';
COMMENT ON VIEW idempotency._levels IS 'internal: its column privileges record the access levels';
COMMENT ON VIEW idempotency.access IS 'the levels given with grant_access()';

COMMENT ON FUNCTION idempotency.claim IS 'acquire a key, or learn why the request must not run';
COMMENT ON FUNCTION idempotency.verify IS 'what claim() would answer, without writing';
COMMENT ON FUNCTION idempotency.recover IS 'take over a key that is in doubt, to settle it';
COMMENT ON FUNCTION idempotency.first_time IS 'claim and complete a key at once; false for a duplicate';
COMMENT ON FUNCTION idempotency.complete IS 'store the owner''s successful result';
COMMENT ON FUNCTION idempotency.fail IS 'store the owner''s final error';
COMMENT ON FUNCTION idempotency.release IS 'give a key up because nothing happened';
COMMENT ON FUNCTION idempotency.checkpoint IS 'save the owner''s progress for a later attempt';
COMMENT ON FUNCTION idempotency.extend IS 'renew the owner''s lease and return its deadline';
COMMENT ON FUNCTION idempotency.purge IS 'delete up to max_rows expired records';
COMMENT ON FUNCTION idempotency.erase IS 'remove the payload of one key, or of all keys of a subject';
COMMENT ON FUNCTION idempotency.fingerprint IS 'SHA-256 of canonical_json(), less the ignored top-level members';
COMMENT ON FUNCTION idempotency.canonical_json IS 'RFC 8785 form of a JSON value, with exact numbers';
COMMENT ON FUNCTION idempotency.derive_key IS 'a UUID for a downstream call, the same on every attempt';
COMMENT ON FUNCTION idempotency.suspected_duplicates IS 'equal requests sent close together under different keys';
COMMENT ON FUNCTION idempotency.metrics IS 'counters and health in Prometheus text format';
COMMENT ON FUNCTION idempotency.stats_reset IS 'clear this database''s counters';
COMMENT ON FUNCTION idempotency.grant_access IS 'give a role the level application, monitor, support, reconciler or operator';
COMMENT ON FUNCTION idempotency.revoke_access IS 'take a level from a role';
COMMENT ON FUNCTION idempotency._claim IS 'internal: claim() with its defaults, answering in binary, for libpgidem';
COMMENT ON FUNCTION idempotency._set_access IS 'internal: the work of grant_access() and revoke_access()';
COMMENT ON FUNCTION idempotency._check_text IS 'internal: refuse a null, empty or over-long argument';
COMMENT ON FUNCTION idempotency._counters IS 'internal: the counters behind the view stats';
COMMENT ON FUNCTION idempotency._worker_status IS 'internal: the purge status behind the view health';
COMMENT ON FUNCTION idempotency._default_ttl IS 'internal: the setting idempotency.default_ttl';

-- Give each new object the owner of the rest, whoever runs an update, and close
-- it to others, whatever ALTER DEFAULT PRIVILEGES has handed out.
--
-- Older objects get no GRANT or REVOKE at all.  In an extension's script either
-- would make all their privileges initial ones, which pg_dump leaves out.
DO $$
DECLARE
    owner regrole := (SELECT proowner FROM pg_proc WHERE oid = 'idempotency.erase(text, text, text)'::regprocedure);
    -- These compute from their arguments alone.
    open_to_all constant name[] :=
        '{api_version,fingerprint,fingerprint_request,canonical_json,derive_key,_in_doubt,_expired}';
    new record;
BEGIN
    FOR new IN
        SELECT o.type, o.identity, p.proname,
               ARRAY(SELECT DISTINCT grantee::regrole::text FROM aclexplode(coalesce(proacl, relacl))
                      WHERE grantee NOT IN (0, owner)) || '{PUBLIC}' AS grantees
          FROM pg_depend
               LEFT JOIN pg_proc p ON (p.tableoid, p.oid) = (classid, objid)
               LEFT JOIN pg_class c ON (c.tableoid, c.oid) = (classid, objid),
               pg_identify_object(classid, objid, 0) o
         WHERE refclassid = 'pg_namespace'::regclass AND refobjid = 'idempotency'::regnamespace
           AND o.type IN ('function', 'table', 'view', 'type')
           AND (classid, objid)::text <> ALL (current_setting('pg_idempotency.existing')::text[])
    LOOP
        IF pg_get_userbyid(owner) <> current_user THEN
            EXECUTE format('ALTER %s %s OWNER TO %s', new.type, new.identity, owner);
        END IF;
        CONTINUE WHEN new.type = 'type';
        EXECUTE format('REVOKE ALL ON %s %s FROM %s', replace(new.type, 'view', 'table'), new.identity,
                       array_to_string(new.grantees, ', '));
        IF new.proname = ANY (open_to_all) THEN
            EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO PUBLIC', new.identity);
        END IF;
    END LOOP;
END $$;

