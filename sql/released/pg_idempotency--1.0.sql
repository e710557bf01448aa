-- pg_idempotency's install script, assembled from sql/common and sql/extension.

\echo Use "CREATE EXTENSION pg_idempotency" to load this file. \quit

-- The schema may have existed already, so nothing in it is trusted.
SET LOCAL search_path = pg_catalog, pg_temp;

-- Whoever owns the schema, or has put objects in it, could replace our
-- functions or capture their callers with an overload.
DO $$
DECLARE
    home pg_namespace := (SELECT n FROM pg_namespace n WHERE nspname = 'idempotency');
    trusted oid[] := ARRAY(SELECT oid FROM pg_roles WHERE rolsuper OR rolname = current_user);
    problem text;
BEGIN
    IF home.nspowner <> ALL (trusted) THEN
        problem := format('It is owned by role %s.', home.nspowner::regrole);
    ELSIF EXISTS (SELECT FROM aclexplode(home.nspacl)
                  WHERE privilege_type = 'CREATE' AND grantee <> ALL (trusted)) THEN
        problem := 'Other roles may create objects in it.';
    ELSIF EXISTS (SELECT FROM pg_depend
                  WHERE refclassid = 'pg_namespace'::regclass AND refobjid = home.oid
                    AND classid NOT IN ('pg_extension'::regclass, 'pg_default_acl'::regclass)) THEN
        problem := 'It already holds objects.';
    END IF;

    IF problem IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = 'schema "idempotency" is not safe to install into',
            DETAIL = problem,
            HINT = 'Drop or rename the schema, and install again.';
    END IF;
END $$;

-- The columns that finishing leaves alone come first, because the WAL record
-- of an update omits the bytes that both versions begin with.
--
-- There are no CHECK constraints: they cost more than the rest of a claim, and
-- a violation prints the row into the log.
--
-- The ttl is not stored: it is always expires_at - lease_until.
CREATE TABLE idempotency.idempotency_keys (
    created_at  timestamptz NOT NULL,
    purge_after timestamptz NOT NULL,
    token       uuid NOT NULL,
    attempt     integer NOT NULL,
    takeover    boolean NOT NULL,
    erased      boolean NOT NULL,
    scope       text COLLATE "C" NOT NULL,
    key         text COLLATE "C" NOT NULL,
    operation   text COLLATE "C" NOT NULL,
    fingerprint bytea,
    subject     text COLLATE "C",
    lease_until timestamptz NOT NULL,
    expires_at  timestamptz NOT NULL,
    status      integer,
    state       text COLLATE "C" NOT NULL,
    checkpoint  jsonb,
    result      jsonb,
    body        bytea,
    PRIMARY KEY (scope, key)
) WITH (
    -- Every row is deleted in the end, so vacuum early.  Truncating would
    -- stop all claims to give back space that new keys are about to use.
    autovacuum_vacuum_scale_factor = 0.05,
    toast.autovacuum_vacuum_scale_factor = 0.05,
    vacuum_truncate = false,
    toast.vacuum_truncate = false
);

-- Finishing changes no indexed column, which keeps it a HOT update.
CREATE INDEX idempotency_keys_purge_after_idx
    ON idempotency.idempotency_keys (purge_after);

COMMENT ON TABLE idempotency.idempotency_keys IS 'one record for each key within its retention';
COMMENT ON INDEX idempotency.idempotency_keys_pkey IS 'the arbiter between application instances';
COMMENT ON INDEX idempotency.idempotency_keys_purge_after_idx IS 'where the purge looks for expired records';
COMMENT ON COLUMN idempotency.idempotency_keys.created_at IS 'time of the first claim';
COMMENT ON COLUMN idempotency.idempotency_keys.purge_after IS 'lower bound of expires_at, fixed at the first claim';
COMMENT ON COLUMN idempotency.idempotency_keys.token IS 'proof of ownership for the latest attempt';
COMMENT ON COLUMN idempotency.idempotency_keys.attempt IS 'number of the latest attempt, from 1';
COMMENT ON COLUMN idempotency.idempotency_keys.takeover IS 'whether a retry may take the key once the lease has lapsed';
COMMENT ON COLUMN idempotency.idempotency_keys.erased IS 'whether erase() has removed the payload';
COMMENT ON COLUMN idempotency.idempotency_keys.scope IS 'whose key it is';
COMMENT ON COLUMN idempotency.idempotency_keys.key IS 'the client''s key, compared bytewise';
COMMENT ON COLUMN idempotency.idempotency_keys.operation IS 'the endpoint that the key was used on';
COMMENT ON COLUMN idempotency.idempotency_keys.fingerprint IS 'SHA-256 of the request, or NULL for no payload';
COMMENT ON COLUMN idempotency.idempotency_keys.subject IS 'whose data the record holds, for erase()';
COMMENT ON COLUMN idempotency.idempotency_keys.lease_until IS 'the lease deadline while processing; afterwards, when the attempt ended';
COMMENT ON COLUMN idempotency.idempotency_keys.expires_at IS 'lease_until plus the ttl; has no force while processing without takeover';
COMMENT ON COLUMN idempotency.idempotency_keys.status IS 'stored status code';
COMMENT ON COLUMN idempotency.idempotency_keys.state IS 'processing, completed, failed or released';
COMMENT ON COLUMN idempotency.idempotency_keys.checkpoint IS 'progress saved for the next attempt';
COMMENT ON COLUMN idempotency.idempotency_keys.result IS 'stored result, as JSON';
COMMENT ON COLUMN idempotency.idempotency_keys.body IS 'stored response body, byte for byte';

CREATE TABLE idempotency.policies (
    operation text COLLATE "C" PRIMARY KEY
        CONSTRAINT operation_is_at_most_255_bytes CHECK (octet_length(operation) <= 255),
    ttl interval
        CONSTRAINT ttl_is_positive_and_at_most_100_years CHECK (ttl > '0' AND ttl <= '100 years'),
    lease interval
        CONSTRAINT lease_is_positive_and_at_most_100_years CHECK (lease > '0' AND lease <= '100 years')
);

COMMENT ON TABLE idempotency.policies IS 'ttl and lease for claims that pass none; NULL means the setting';
COMMENT ON INDEX idempotency.policies_pkey IS 'one policy for each operation';

CREATE TYPE idempotency.claim_result AS (
    outcome     text,
    token       uuid,
    attempt     integer,
    state       text,
    result      jsonb,
    status      integer,
    body        bytea,
    checkpoint  jsonb,
    retry_after interval,
    created_at  timestamptz,
    expires_at  timestamptz
);

COMMENT ON TYPE idempotency.claim_result IS 'the answer of claim(), verify() and recover()';

SELECT pg_extension_config_dump('idempotency.idempotency_keys', '');
SELECT pg_extension_config_dump('idempotency.policies', '');

-- Backends cache the policies.  The row trigger is ALWAYS enabled so that
-- changes applied by logical replication reach them too.
CREATE FUNCTION idempotency._policies_changed() RETURNS trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_policies_changed';

CREATE TRIGGER changed AFTER INSERT OR UPDATE OR DELETE ON idempotency.policies
    FOR EACH ROW EXECUTE FUNCTION idempotency._policies_changed();
ALTER TABLE idempotency.policies ENABLE ALWAYS TRIGGER changed;

COMMENT ON FUNCTION idempotency._policies_changed IS 'internal: makes every connection read the policies again';
COMMENT ON TRIGGER changed ON idempotency.policies IS 'makes every connection read the policies again';

-- None of these is STRICT: a NULL key must be an error, not a silent NULL.
-- Those that touch the table keep the default, VOLATILE and PARALLEL UNSAFE.
--
-- SETOF makes "(claim(...)).*" claim once, and not once for each column.

CREATE FUNCTION idempotency.claim(
    scope text, key text, fingerprint bytea, operation text DEFAULT '',
    ttl interval DEFAULT NULL, lease interval DEFAULT NULL, wait interval DEFAULT NULL,
    takeover boolean DEFAULT false, subject text DEFAULT NULL, token uuid DEFAULT NULL)
    RETURNS SETOF idempotency.claim_result ROWS 1
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_claim';

-- For libpgidem: claim_result in its binary form, which costs less than a set of rows.
-- Released clients call this, so it must stay as it is.
CREATE FUNCTION idempotency._claim(scope text, key text, fingerprint bytea, operation text)
    RETURNS bytea
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_claim_with_defaults';

CREATE FUNCTION idempotency.verify(
    scope text, key text, fingerprint bytea, operation text DEFAULT '')
    RETURNS SETOF idempotency.claim_result ROWS 1
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_verify';

CREATE FUNCTION idempotency.recover(scope text, key text, lease interval DEFAULT NULL)
    RETURNS SETOF idempotency.claim_result ROWS 1
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_recover';

CREATE FUNCTION idempotency.first_time(
    scope text, key text, fingerprint bytea DEFAULT NULL, operation text DEFAULT '',
    ttl interval DEFAULT NULL, wait interval DEFAULT '5 s')
    RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_first_time';

CREATE FUNCTION idempotency.complete(
    scope text, key text, token uuid,
    result jsonb DEFAULT NULL, status integer DEFAULT NULL, body bytea DEFAULT NULL)
    RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_complete';

CREATE FUNCTION idempotency.fail(
    scope text, key text, token uuid,
    result jsonb DEFAULT NULL, status integer DEFAULT NULL, body bytea DEFAULT NULL)
    RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_fail';

CREATE FUNCTION idempotency.release(scope text, key text, token uuid)
    RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_release';

CREATE FUNCTION idempotency.checkpoint(scope text, key text, token uuid, checkpoint jsonb)
    RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_checkpoint';

CREATE FUNCTION idempotency.extend(scope text, key text, token uuid, lease interval DEFAULT NULL)
    RETURNS timestamptz
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_extend';

CREATE FUNCTION idempotency.purge(max_rows integer DEFAULT 10000)
    RETURNS bigint
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_purge';

CREATE FUNCTION idempotency.fingerprint(payload jsonb, ignore text[] DEFAULT '{}')
    RETURNS bytea IMMUTABLE PARALLEL SAFE
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_fingerprint';

CREATE FUNCTION idempotency.canonical_json(payload jsonb)
    RETURNS text IMMUTABLE PARALLEL SAFE
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_canonical_json';

CREATE FUNCTION idempotency.derive_key(scope text, key text, step text DEFAULT '')
    RETURNS uuid IMMUTABLE PARALLEL SAFE
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_derive_key';

-- What the monitoring views read from shared memory and from the settings.

CREATE FUNCTION idempotency._counters(
    OUT operation text, OUT acquired bigint, OUT replayed bigint, OUT in_progress bigint,
    OUT mismatched bigint, OUT in_doubt bigint, OUT takeovers bigint, OUT completed bigint,
    OUT failed bigint, OUT released bigint, OUT stale_tokens bigint, OUT late_retries bigint,
    OUT total_finish_time interval, OUT max_finish_time interval,
    OUT total_replay_age interval, OUT max_replay_age interval, OUT last_ttl interval,
    OUT replay_age_histogram bigint[], OUT stats_reset timestamptz)
    RETURNS SETOF record ROWS 50
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_counters';

CREATE FUNCTION idempotency._worker_status(
    OUT preloaded boolean, OUT last_purge_at timestamptz, OUT purged bigint, OUT last_error text)
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_worker_status';

CREATE FUNCTION idempotency._default_ttl() RETURNS interval STABLE
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_default_ttl';

CREATE FUNCTION idempotency.stats_reset() RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_stats_reset';

CREATE FUNCTION idempotency._check_text(argument text, value text, min_bytes integer DEFAULT 1)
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

-- Plain SQL, so that erasing by subject uses an index on it if there is one.
CREATE FUNCTION idempotency.erase(scope text, key text DEFAULT NULL, subject text DEFAULT NULL)
    RETURNS bigint
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_custom_plan AS $$
DECLARE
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
       AND (erase.key IS NULL OR k.key = erase.key)
       AND (erase.subject IS NULL OR k.subject = erase.subject)
       AND k.expires_at <= called_at AND (k.state <> 'processing' OR k.takeover);

    UPDATE idempotency.idempotency_keys k
       SET erased = true, fingerprint = NULL, subject = NULL,
           checkpoint = NULL, result = NULL, body = NULL
     WHERE k.scope = erase.scope
       AND (erase.key IS NULL OR k.key = erase.key)
       AND (erase.subject IS NULL OR k.subject = erase.subject)
       AND NOT k.erased
       AND (k.expires_at > called_at OR (k.state = 'processing' AND NOT k.takeover));
    GET DIAGNOSTICS erased_rows = ROW_COUNT;

    RETURN erased_rows;
END $$;

-- The subqueries read the wall clock once for each query.

CREATE VIEW idempotency.in_doubt AS
SELECT scope, key, operation, attempt, subject, checkpoint, erased, created_at, lease_until
  FROM idempotency.idempotency_keys
 WHERE state = 'processing' AND NOT takeover AND lease_until <= (SELECT clock_timestamp());

CREATE VIEW idempotency.stats AS
SELECT operation, acquired, replayed, in_progress, mismatched, in_doubt, takeovers,
       completed, failed, released, stale_tokens, late_retries,
       total_finish_time / nullif(completed + failed, 0) AS mean_finish_time,
       max_finish_time, max_replay_age, replay_age_histogram, stats_reset
  FROM idempotency._counters();

-- The planner drops the scan for in-doubt keys unless its columns are read.
CREATE VIEW idempotency.health AS
SELECT worker.preloaded, worker.last_purge_at, worker.purged,
       coalesce((SELECT statement_timestamp() - expires_at
                   FROM idempotency.idempotency_keys
                  WHERE purge_after <= statement_timestamp()
                    AND expires_at <= statement_timestamp()
                    AND (state <> 'processing' OR takeover)
                  ORDER BY purge_after LIMIT 1), '0') AS purge_lag,
       worker.last_error, doubts.in_doubt, doubts.oldest_in_doubt,
       pg_total_relation_size('idempotency.idempotency_keys') AS table_size
  FROM idempotency._worker_status() worker
  LEFT JOIN (SELECT count(*) AS in_doubt, min(lease_until) AS oldest_in_doubt
               FROM idempotency.in_doubt) doubts ON true;

CREATE VIEW idempotency.ttl_report AS
SELECT operation, coalesce(p.ttl, c.last_ttl, idempotency._default_ttl()) AS ttl,
       c.max_replay_age AS oldest_replay,
       coalesce(c.replayed, 0) AS replayed, coalesce(c.late_retries, 0) AS late_retries
  FROM idempotency._counters() c FULL JOIN idempotency.policies p USING (operation);

CREATE FUNCTION idempotency.suspected_duplicates(within interval)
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
             WHERE k.fingerprint IS NOT NULL
               AND (k.expires_at > called_at OR (k.state = 'processing' AND NOT k.takeover))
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
CREATE FUNCTION idempotency._label(name text, value text) RETURNS text
    LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('%s="%s"', name,
                  replace(replace(replace(value, E'\\', E'\\\\'), '"', E'\\"'), E'\n', E'\\n'))
$$;

COMMENT ON FUNCTION idempotency._label IS 'internal: one escaped label for metrics()';

-- Every series names its database, so that the output of several databases
-- can go through one exporter.
CREATE FUNCTION idempotency.metrics() RETURNS text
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
CREATE VIEW idempotency._levels AS
SELECT true AS application, true AS monitor, true AS operator WHERE false;

CREATE VIEW idempotency.access AS
SELECT acl.grantee::regrole AS role, attname::text AS level
  FROM pg_attribute, aclexplode(attacl) acl
 WHERE attrelid = 'idempotency._levels'::regclass;

-- Record a level as given or taken, then make the role's privileges match.
CREATE FUNCTION idempotency._set_access(role regrole, level text, wanted boolean) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    held text[];
    item record;
BEGIN
    IF role IS NULL OR level IS NULL THEN
        RAISE null_value_not_allowed USING
            MESSAGE = format('%s must not be null', CASE WHEN role IS NULL THEN 'role' ELSE 'level' END);
    ELSIF NOT EXISTS (SELECT FROM pg_roles WHERE oid = role) THEN
        RAISE undefined_object USING MESSAGE = format('role with OID %s does not exist', role::oid);
    END IF;
    level := lower(btrim(level) COLLATE "C");
    IF level NOT IN ('application', 'monitor', 'operator') THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('unknown access level %s', to_json(level)),
            HINT = 'The levels are "application", "monitor" and "operator".';
    END IF;
    IF role = (SELECT relowner FROM pg_class WHERE oid = 'idempotency._levels'::regclass) THEN
        RAISE NOTICE 'role % owns pg_idempotency and always has every right', role;
        RETURN;
    END IF;

    EXECUTE format(CASE WHEN wanted THEN 'GRANT %s TO %s' ELSE 'REVOKE %s FROM %s' END,
                   format('SELECT (%I) ON idempotency._levels', level), role);
    held := ARRAY(SELECT a.level FROM idempotency.access a WHERE a.role = _set_access.role);

    FOR item IN
        SELECT * FROM (VALUES
            ('application', 'EXECUTE ON FUNCTION idempotency.claim, idempotency.verify, idempotency.first_time, '
                            'idempotency.complete, idempotency.fail, idempotency.release, '
                            'idempotency.checkpoint, idempotency.extend, idempotency._claim'),
            ('monitor', 'SELECT ON idempotency.stats, idempotency.health, idempotency.ttl_report'),
            ('monitor', 'EXECUTE ON FUNCTION idempotency.metrics, idempotency._counters, '
                        'idempotency._worker_status, idempotency._default_ttl'),
            ('operator', 'SELECT ON idempotency.in_doubt, idempotency.access'),
            ('operator', 'SELECT, INSERT, UPDATE, DELETE ON idempotency.policies'),
            ('operator', 'EXECUTE ON FUNCTION idempotency.recover, idempotency.erase, idempotency.purge, '
                         'idempotency.suspected_duplicates, idempotency.stats_reset')
        ) v (level, privileges)
    LOOP
        EXECUTE format(CASE WHEN held && ARRAY[item.level, 'operator']
                            THEN 'GRANT %s TO %s' ELSE 'REVOKE %s FROM %s' END,
                       item.privileges, role);
    END LOOP;

    IF NOT wanted AND 'operator' = ANY (held) THEN
        RAISE WARNING 'role % keeps these rights through level "operator"', role;
    END IF;
END $$;

CREATE FUNCTION idempotency.grant_access(role regrole, level text) RETURNS void
    LANGUAGE sql AS 'SELECT idempotency._set_access(role, level, true)';

CREATE FUNCTION idempotency.revoke_access(role regrole, level text) RETURNS void
    LANGUAGE sql AS 'SELECT idempotency._set_access(role, level, false)';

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
COMMENT ON FUNCTION idempotency.grant_access IS 'give a role the level application, monitor or operator';
COMMENT ON FUNCTION idempotency.revoke_access IS 'take a level from a role';
COMMENT ON FUNCTION idempotency._claim IS 'internal: claim() with its defaults, answering in binary, for libpgidem';
COMMENT ON FUNCTION idempotency._set_access IS 'internal: the work of grant_access() and revoke_access()';
COMMENT ON FUNCTION idempotency._check_text IS 'internal: refuse a null, empty or over-long argument';
COMMENT ON FUNCTION idempotency._counters IS 'internal: the counters behind the view stats';
COMMENT ON FUNCTION idempotency._worker_status IS 'internal: the purge status behind the view health';
COMMENT ON FUNCTION idempotency._default_ttl IS 'internal: the setting idempotency.default_ttl';

-- Start from nothing, whatever ALTER DEFAULT PRIVILEGES has handed out.
DO $$
DECLARE
    grantee text;
BEGIN
    FOR grantee IN
        SELECT 'PUBLIC'
        UNION
        SELECT acl.grantee::regrole::text
          FROM pg_default_acl, aclexplode(defaclacl) acl
         WHERE acl.grantee NOT IN (0, (SELECT oid FROM pg_roles WHERE rolname = current_user))
    LOOP
        EXECUTE format('REVOKE ALL ON ALL TABLES IN SCHEMA idempotency FROM %s', grantee);
        EXECUTE format('REVOKE ALL ON ALL FUNCTIONS IN SCHEMA idempotency FROM %s', grantee);
    END LOOP;
END $$;

-- These three compute from their arguments alone.
GRANT USAGE ON SCHEMA idempotency TO PUBLIC;
GRANT EXECUTE ON FUNCTION idempotency.fingerprint, idempotency.canonical_json,
    idempotency.derive_key TO PUBLIC;

