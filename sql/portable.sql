-- pg_idempotency 1.2, the portable edition: the same API in PL/pgSQL, for
-- servers that cannot load the extension.  Run it as the owner of the database,
-- on PostgreSQL 14 or later.  It installs, updates an older release in place,
-- closes functions that a restore has left open, or does nothing.  After an update,
-- call idempotency.update_access().
--
-- It is one statement, so that any client runs all of it or nothing, inside a
-- transaction of its own or not.
--
-- "make portable" assembles this file from sql/common and sql/portable.
DO $install$
DECLARE
    callers_path pg_catalog.text := pg_catalog.current_setting('search_path');
    installed pg_catalog.text;
    installer pg_catalog.regrole;
    invokers pg_catalog.oid[];
    rights_were_lost pg_catalog.bool;
    needs_repair pg_catalog.bool;
BEGIN

-- The schema may have existed already, so nothing in it is trusted.
SET LOCAL search_path = pg_catalog, pg_temp;

-- Look, and if there is work to do, wait for any other run and look again.
-- The to_reg functions see what that run committed at any isolation level.
FOR look IN 1..2 LOOP
    IF EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_idempotency') THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = 'this database has the extension pg_idempotency, not the portable edition',
            HINT = 'Update it with ALTER EXTENSION pg_idempotency UPDATE, or follow docs/editions.md to change the edition.';
    END IF;

    IF has_schema_privilege(to_regnamespace('idempotency'), 'USAGE') THEN
        installed := coalesce(substring(pg_get_functiondef(to_regprocedure('idempotency.api_version()'))
                                        FROM '''([0-9]+[.][0-9]+)'''),
                              CASE WHEN to_regproc('idempotency._request') IS NOT NULL THEN '1.0' END);
        SELECT has_function_privilege('public', p.oid, 'EXECUTE') OR nspacl IS NULL,
               current_setting('citus.version', true) IS NOT NULL AND pg_has_role(proowner, 'USAGE')
          INTO rights_were_lost, needs_repair FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace
         WHERE p.oid = to_regproc('idempotency._set_access') AND installed IS NOT NULL;
        needs_repair := needs_repair OR rights_were_lost;
    END IF;
    IF installed = '1.2' AND needs_repair IS NOT TRUE THEN
        PERFORM set_config('search_path', callers_path, true);
        RETURN;
    ELSIF string_to_array(installed, '.')::integer[] > string_to_array('1.2', '.')::integer[] THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('this database has pg_idempotency %s, which is newer than this script''s 1.2', installed),
            HINT = 'Nothing needs doing: a newer release serves the clients of an older one.';
    END IF;

    -- Unlike an advisory lock, that on an object renews the catalog caches.
    PERFORM pg_advisory_xact_lock(7594306396727371124);
    PERFORM pg_get_object_address('schema', '{pg_catalog}', '{}');
END LOOP;

IF to_regnamespace('idempotency') IS NULL THEN
    CREATE SCHEMA idempotency;
END IF;

IF installed IS NOT NULL THEN
    installer := (SELECT proowner FROM pg_proc WHERE oid = 'idempotency.erase(text, text, text)'::regprocedure);
    IF NOT pg_has_role(installer, 'USAGE') THEN
        RAISE insufficient_privilege USING
            MESSAGE = CASE installed WHEN '1.2' THEN format('only role %s can repair pg_idempotency', installer)
                      ELSE format('only role %s can update pg_idempotency from %s to 1.2', installer, installed) END,
            HINT = 'Run the script as that role, or as one that inherits its rights.';
    END IF;
    invokers := ARRAY(SELECT oid FROM pg_proc WHERE pronamespace = 'idempotency'::regnamespace AND NOT prosecdef);
END IF;

-- The functions that anyone may call.  They read no table.
SET LOCAL pg_idempotency.open_to_all =
    '{api_version,max_result_size,fingerprint,fingerprint_request,canonical_json,derive_key,_in_doubt,_expired,_parse_json}';

-- Close the functions again after a restore that left the rights out.  A Citus
-- node that was added later has the same gap, which we cannot see from here, so
-- on Citus we revoke again whatever is revoked here.
IF needs_repair THEN
    DECLARE
        open_to_all pg_catalog.name[] := current_setting('pg_idempotency.open_to_all');
        command pg_catalog.text;
    BEGIN
        FOR command IN
            -- The restore has also handed out the default privileges.  Those show on
            -- a function and a view that no level includes.
            SELECT DISTINCT format('REVOKE ALL ON ALL %s IN SCHEMA idempotency FROM %s CASCADE',
                                   kind, coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC'))
              FROM (SELECT 'ROUTINES', proacl FROM pg_proc WHERE oid = 'idempotency._set_access'::regproc
                    UNION ALL
                    SELECT 'TABLES', relacl FROM pg_class WHERE oid = 'idempotency._levels'::regclass) o (kind, acl),
                   aclexplode(acl)
             WHERE rights_were_lost AND grantee <> installer
               AND grantee IN (SELECT d.grantee FROM pg_default_acl, aclexplode(defaclacl) d)
        LOOP
            EXECUTE command;
        END LOOP;
        FOR command IN
            SELECT format(CASE WHEN proname = ANY (open_to_all) THEN 'GRANT EXECUTE ON ROUTINE %s TO PUBLIC'
                               ELSE 'REVOKE ALL ON ROUTINE %s FROM PUBLIC' END, oid::regprocedure)
              FROM pg_proc
             WHERE pronamespace = 'idempotency'::regnamespace AND proowner = installer
               AND (rights_were_lost OR (proname <> ALL (open_to_all) AND NOT has_function_privilege('public', oid, 'EXECUTE')))
        LOOP
            EXECUTE command;
        END LOOP;
    END;
    IF rights_were_lost THEN
        GRANT USAGE ON SCHEMA idempotency TO PUBLIC;
        RAISE NOTICE 'repaired the rights on the functions of pg_idempotency'
            USING HINT = 'If idempotency.access has lost its roles, give them their levels with idempotency.grant_access().';
    END IF;
    IF installed = '1.2' THEN
        PERFORM set_config('search_path', callers_path, true);
        RETURN;
    END IF;
END IF;

IF installed IS NULL THEN
-- Install only.

-- Whoever owns the schema, or has put objects in it, could replace our
-- functions or capture their callers with an overload.
DO $$
DECLARE
    home pg_namespace := (SELECT n FROM pg_namespace n WHERE nspname = 'idempotency');
    trusted oid[] := ARRAY(SELECT oid FROM pg_roles WHERE rolsuper OR rolname = current_user);
    problem text;
    remedy text;
BEGIN
    IF EXISTS (SELECT FROM pg_proc WHERE (pronamespace, proname) = (home.oid, '_request')) THEN
        problem := 'It holds the portable edition.';
        remedy := 'To change the edition and keep the keys, follow docs/editions.md.';
    ELSIF home.nspowner <> ALL (trusted) THEN
        problem := format('It is owned by role %s.', home.nspowner::regrole);
        remedy := 'Install as that role, or change the owner.';
    ELSIF EXISTS (SELECT FROM aclexplode(home.nspacl)
                  WHERE privilege_type = 'CREATE' AND grantee <> ALL (trusted)) THEN
        problem := 'Other roles may create objects in it.';
        remedy := 'Revoke CREATE on the schema from them.';
    ELSIF EXISTS (SELECT FROM pg_depend
                  WHERE refclassid = 'pg_namespace'::regclass AND refobjid = home.oid
                    AND classid NOT IN ('pg_extension'::regclass, 'pg_default_acl'::regclass)) THEN
        problem := 'It already holds objects.';
        remedy := 'Move them to another schema.';
    END IF;

    IF problem IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = 'schema "idempotency" is not safe to install into',
            DETAIL = problem, HINT = remedy;
    END IF;
END $$;

GRANT USAGE ON SCHEMA idempotency TO PUBLIC;
END IF;

IF string_to_array(installed, '.')::integer[] < string_to_array('1.1', '.')::integer[] THEN
-- What a user has put under one of 1.1's new names would be replaced,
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
            MESSAGE = format('pg_idempotency 1.2 needs the name idempotency.%s, which is taken', taken),
            HINT = 'Rename your object, or move it to another schema.';
    END IF;
END $$;
END IF;

IF string_to_array(installed, '.')::integer[] < string_to_array('1.2', '.')::integer[] THEN
-- What a user has put under one of 1.2's new names would be replaced,
-- or would make the name ambiguous.
DO $$
DECLARE
    taken text := (SELECT min(name)
                     FROM unnest('{http_begin,http_finish,http_lease,http_answer,max_result_size}'::name[] ||
                                 '{list_keys,erase_scope,message_ttl,needs_purging}') name
                    WHERE to_regtype('idempotency.' || name) IS NOT NULL
                       OR (name, 'idempotency'::regnamespace) IN (SELECT proname, pronamespace FROM pg_proc));
BEGIN
    IF taken IS NOT NULL THEN
        RAISE duplicate_object USING
            MESSAGE = format('pg_idempotency 1.2 needs the name idempotency.%s, which is taken', taken),
            HINT = 'Rename your object, or move it to another schema.';
    END IF;
END $$;
END IF;

IF installed IS NOT NULL THEN
-- Update only.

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
END IF;

-- Note what is there already, whose owners and privileges must stay as they are.
DO $$
BEGIN
    PERFORM set_config('pg_idempotency.existing',
                       ARRAY(SELECT (classid, objid) FROM pg_depend
                              WHERE refclassid = 'pg_namespace'::regclass
                                AND refobjid = 'idempotency'::regnamespace)::text, true);
END $$;

IF installed IS NULL THEN
-- Install only.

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
END IF;

-- The portable script and the clients read the number from this definition,
-- without running it.
CREATE OR REPLACE FUNCTION idempotency.api_version() RETURNS text STABLE PARALLEL SAFE
    RETURN '1.2';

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

    IF to_regtype('idempotency.http_answer') IS NULL THEN
        CREATE TYPE idempotency.http_answer AS (
            outcome     text,
            key         text,
            token       uuid,
            attempt     integer,
            checkpoint  jsonb,
            derived_key uuid,
            status      integer,
            headers     jsonb,
            body        bytea
        );
    END IF;
END $$;

COMMENT ON TYPE idempotency.key_record IS 'the answer of inspect() and list_keys()';
COMMENT ON TYPE idempotency.recovered_key IS 'a key that recover_next() has taken';
COMMENT ON TYPE idempotency.http_answer IS 'the answer of http_begin(): a token, or a whole response';

-- A function is open to PUBLIC until that is revoked, and a restore without
-- rights, or a new Citus node, revokes nothing.  So every function that reaches
-- a table with its owner's rights calls this first.  _set_access() stands for
-- them all, because no level includes it.
--
-- IMMUTABLE so that the planner asks, and not each call: an error leaves no plan.
CREATE OR REPLACE FUNCTION idempotency._require_closed() RETURNS boolean
    IMMUTABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF has_function_privilege('public', 'idempotency._set_access'::regproc, 'EXECUTE') THEN
        RAISE insufficient_privilege USING
            MESSAGE = 'pg_idempotency refuses calls while every role may make them',
            DETAIL = 'Its functions are open to PUBLIC, as after a restore with --no-acl or on a new Citus node.',
            HINT = CASE WHEN to_regproc('idempotency._request') IS NULL
                        THEN 'Revoke what was granted to PUBLIC in schema "idempotency", and use idempotency.grant_access().'
                        ELSE 'As their owner, run sql/portable.sql or "pgidem install" again.' END;
    END IF;
    RETURN true;
END $$;

COMMENT ON FUNCTION idempotency._require_closed IS 'internal: refuse a call while the functions are open to PUBLIC';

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

-- Functions whose names begin with an underscore are internal.  They rely on the
-- search path that the entry points set, which lets those in SQL be inlined.

-- Without the library the settings are placeholders, which hold any text.
CREATE OR REPLACE FUNCTION idempotency._setting(name text, fallback text) RETURNS text STABLE
    RETURN coalesce(nullif(current_setting('idempotency.' || name, true), ''), fallback);

-- The view ttl_report calls this with its reader's rights.
CREATE OR REPLACE FUNCTION idempotency._default_ttl() RETURNS interval
    STABLE LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN CASE WHEN idempotency._require_closed() THEN idempotency._setting('default_ttl', '24 h') END;
END $$;

CREATE OR REPLACE FUNCTION idempotency._default_message_ttl() RETURNS interval STABLE
    RETURN idempotency._setting('default_message_ttl', '720 h')::interval;

CREATE OR REPLACE FUNCTION idempotency._default_lease() RETURNS interval STABLE
    RETURN idempotency._setting('default_lease', '60 s')::interval;

-- Only the extension can tell without a query.
CREATE OR REPLACE FUNCTION idempotency._may_have_policy(operation text) RETURNS boolean IMMUTABLE
    RETURN true;

CREATE OR REPLACE FUNCTION idempotency.max_result_size() RETURNS integer STABLE
    RETURN least(pg_size_bytes(coalesce(nullif(current_setting('idempotency.max_result_size', true), ''), '16MB')),
                 2147483647);

CREATE OR REPLACE FUNCTION idempotency._check_request(scope text, key text, fingerprint bytea, operation text)
    RETURNS void IMMUTABLE LANGUAGE plpgsql AS $$
BEGIN
    PERFORM idempotency._check_key(scope, key);
    IF octet_length(fingerprint) <> 32 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'fingerprint must be 32 bytes long',
            DETAIL = format('It has %s bytes.', octet_length(fingerprint)),
            HINT = 'Use idempotency.fingerprint() for JSON, or sha256() for other payloads.';
    ELSIF operation IS NULL OR octet_length(operation) > 255 THEN
        PERFORM idempotency._check_text('operation', operation, 0);
    END IF;
END $$;

-- Fill in a missing ttl or lease from the policy, else from the setting.
CREATE OR REPLACE FUNCTION idempotency._apply_policy(operation text, INOUT ttl interval, INOUT lease interval)
    LANGUAGE plpgsql AS $$
DECLARE
    policy idempotency.policies;
BEGIN
    IF ttl IS NULL OR lease IS NULL THEN
        SELECT * INTO policy FROM idempotency.policies p WHERE p.operation = _apply_policy.operation;
        ttl := coalesce(ttl, idempotency._duration('ttl', coalesce(policy.ttl, idempotency._default_ttl())));
        lease := coalesce(lease, idempotency._duration('lease', coalesce(policy.lease, idempotency._default_lease())));
    END IF;
END $$;

-- Extracting the empty path decompresses a value that was read from a table.
-- Its four-byte header does not count.
CREATE OR REPLACE FUNCTION idempotency._json_size(value jsonb) RETURNS bigint STABLE
    RETURN coalesce(pg_column_size(value #> '{}') - 4, 0);

CREATE OR REPLACE FUNCTION idempotency._check_size(argument text, bytes bigint) RETURNS void
    STABLE LANGUAGE plpgsql AS $$
DECLARE
    max_bytes bigint := idempotency.max_result_size();
BEGIN
    IF bytes > max_bytes THEN
        RAISE program_limit_exceeded USING
            MESSAGE = format('%s is too large', argument),
            DETAIL = format('It has %s bytes, and the limit is %s.', bytes, max_bytes),
            HINT = 'Store less, or raise idempotency.max_result_size.';
    END IF;
END $$;

-- What is stored must be fit to send again.  As text, a byte of a body takes two,
-- a byte of a string six at most, and the number 1e131071 has 131,072 digits.
CREATE OR REPLACE FUNCTION idempotency._check_payload(argument text, value jsonb, body bytea) RETURNS void
    STABLE LANGUAGE plpgsql AS $$
DECLARE
    json_bytes bigint := idempotency._json_size(value);
    body_bytes bigint := coalesce(octet_length(body), 0);
    room bigint := 1000000000 - 2 * body_bytes;
    digits bigint;
BEGIN
    PERFORM idempotency._check_size(argument, json_bytes + body_bytes);
    IF 15000 * json_bytes <= room THEN
        RETURN;
    END IF;

    -- The third and fourth bytes that are sent hold the weight, in base 10,000.
    SELECT coalesce(sum(scale(n) + CASE WHEN abs(n) < 1 THEN 0 ELSE
               4 * (256 * get_byte(numeric_send(n), 2) + get_byte(numeric_send(n), 3)) END), 0)
      INTO digits
      FROM (SELECT leaf::numeric FROM (SELECT jsonb_path_query(value, 'strict $.**{last}')) leaves (leaf)
             WHERE jsonb_typeof(leaf) = 'number') numbers (n);
    IF digits > room OR (digits + 6 * json_bytes > room AND octet_length(value::text) > room) THEN
        RAISE program_limit_exceeded USING
            MESSAGE = format('%s is too large', argument),
            DETAIL = 'As text it has over 1000000000 bytes, and could not be sent again.',
            HINT = 'Store less. A number is sent with all its digits, and no exponent.';
    END IF;
END $$;

COMMENT ON FUNCTION idempotency._setting IS 'internal: a setting, or its default';
COMMENT ON FUNCTION idempotency._check_request IS 'internal: refuse a bad scope, key, fingerprint or operation';
COMMENT ON FUNCTION idempotency._apply_policy IS 'internal: the ttl and lease of a claim';
COMMENT ON FUNCTION idempotency._json_size IS 'internal: the uncompressed size of a jsonb value';
COMMENT ON FUNCTION idempotency._check_size IS 'internal: refuse a payload over idempotency.max_result_size';
COMMENT ON FUNCTION idempotency._check_payload IS 'internal: refuse a payload that is too large to store or to send';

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

CREATE OR REPLACE FUNCTION idempotency._message_term(policy interval) RETURNS interval STABLE
    RETURN coalesce(policy, greatest(idempotency._default_ttl(), idempotency._default_message_ttl()));

CREATE OR REPLACE FUNCTION idempotency.message_ttl(operation text DEFAULT '') RETURNS interval
    STABLE LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM idempotency._require_closed(), idempotency._check_text('operation', operation, 0);
    RETURN idempotency._message_term(
        (SELECT p.ttl FROM idempotency.policies p WHERE p.operation = message_ttl.operation COLLATE "C"));
END $$;

COMMENT ON FUNCTION idempotency._message_term IS 'internal: the ttl of a message, given its policy''s';
COMMENT ON FUNCTION idempotency.message_ttl IS 'the ttl that first_time() uses when it is given none';

IF installed IS NULL THEN
-- Install only.

-- What was seen of a row, and then its columns in the table's order.  The
-- table's own row type would tie functions to the table, and Citus would drop
-- them when it reshards it.
CREATE TYPE idempotency._record AS (
    ours boolean,  -- processing, and written by this transaction
    change text,   -- 'open' if another transaction has changed or locked the row, or 'acquiring'
    created_at timestamptz, purge_after timestamptz, token uuid, attempt integer,
    takeover boolean, erased boolean, scope text, key text, operation text, fingerprint bytea,
    subject text, lease_until timestamptz, expires_at timestamptz, status integer, state text,
    checkpoint jsonb, result jsonb, body bytea
);

COMMENT ON TYPE idempotency._record IS 'internal: a record as it was read';
END IF;

-- IMMUTABLE so that the planner asks, and not each call: a new index makes it
-- plan again.
CREATE OR REPLACE FUNCTION idempotency._has_no_added_index() RETURNS boolean
    IMMUTABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN count(*) <= 2 FROM pg_index WHERE indrelid = 'idempotency.idempotency_keys'::regclass;
END $$;

-- Two of these are equal only if nothing committed in between.  On Citus, where
-- the commits are other servers', it is NULL.
CREATE OR REPLACE FUNCTION idempotency._snapshot() RETURNS bytea STABLE
    RETURN CASE WHEN NOT idempotency._has_citus() THEN pg_snapshot_send(pg_current_snapshot()) END;

-- Look a key up without locking it.  While it is being acquired, by another
-- transaction or by a run() that we are inside, its record says nothing.
CREATE OR REPLACE FUNCTION idempotency._find(scope text, key text) RETURNS idempotency._record
    LANGUAGE plpgsql AS $$
DECLARE
    lock bigint := idempotency._key_lock(scope, key);
    seen idempotency._record;
    acquiring idempotency._record;
BEGIN
    LOOP
        -- A visible row whose xmin is open was written by this transaction, so any
        -- xmax is the lock of one of its savepoints.
        SELECT k.state = 'processing' AND idempotency._fate(k.xmin) = 'open',
               CASE WHEN k.xmax <> '0' AND k.xmax <> k.xmin
                     AND k.xmax IS DISTINCT FROM pg_current_xact_id_if_assigned()::xid
                     AND idempotency._fate(k.xmin) IS DISTINCT FROM 'open'
                    THEN idempotency._fate(k.xmax) END,
               k.*
          INTO seen FROM idempotency.idempotency_keys k
         WHERE k.scope = _find.scope AND k.key = _find.key
           AND (k.scope, k.key) >= (idempotency._by_primary_key(_find.scope), _find.key);
        EXIT WHEN seen.change IS DISTINCT FROM 'unseen';
        IF idempotency._keeps_snapshot() THEN
            RAISE serialization_failure USING MESSAGE = 'could not serialize access due to concurrent update';
        END IF;
    END LOOP;

    acquiring.change := 'acquiring';
    acquiring.ours := seen.ours AND lock = ANY (idempotency._at_work());
    IF acquiring.ours THEN
        RETURN acquiring;
    ELSIF seen.state IN ('completed', 'failed') AND seen.expires_at > clock_timestamp() THEN
        RETURN seen;
    ELSIF (seen.state IS NULL OR seen.change = 'open') AND idempotency._key_is_locked(lock) THEN
        RETURN acquiring;
    END IF;
    RETURN seen;
END $$;

CREATE OR REPLACE FUNCTION idempotency._has_row(scope text, key text) RETURNS boolean
    LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM idempotency.idempotency_keys k
      WHERE k.scope = _has_row.scope AND k.key = _has_row.key
        AND (k.scope, k.key) >= (idempotency._by_primary_key(_has_row.scope), _has_row.key);
    RETURN FOUND;
END $$;

CREATE OR REPLACE FUNCTION idempotency._write_was_cancelled() RETURNS void
    LANGUAGE plpgsql AS $$
BEGIN
    RAISE object_not_in_prerequisite_state USING
        MESSAGE = 'table "idempotency.idempotency_keys" is no longer the one that pg_idempotency installed',
        DETAIL = 'A trigger has cancelled a write to it.', HINT = 'Undo the change.';
END $$;

-- Insert a record; false if the key has one.
CREATE OR REPLACE FUNCTION idempotency._insert(new idempotency._record) RETURNS boolean
    LANGUAGE plpgsql AS $$
DECLARE
    -- Citus routes by a plain parameter, and not by a field of one.
    new_scope text := new.scope;
BEGIN
    INSERT INTO idempotency.idempotency_keys
           (scope, key, operation, fingerprint, subject, state, token, attempt, takeover, erased,
            created_at, purge_after, lease_until, expires_at)
    VALUES (new_scope, new.key, new.operation, new.fingerprint, new.subject, new.state,
            new.token, new.attempt, new.takeover, new.erased,
            new.created_at, new.purge_after, new.lease_until, new.expires_at)
    ON CONFLICT DO NOTHING;
    RETURN FOUND;
END $$;

-- The same where an unannounced writer may be in the way; NULL if one is.
CREATE OR REPLACE FUNCTION idempotency._insert_or_give_up(new idempotency._record) RETURNS boolean
    LANGUAGE plpgsql SET lock_timeout = '100ms' AS $$
BEGIN
    RETURN idempotency._insert(new);
EXCEPTION WHEN lock_not_available THEN
    RETURN NULL;
END $$;

-- Replace a record that this transaction has locked.  No attempt starts with a
-- result.
CREATE OR REPLACE FUNCTION idempotency._replace(new idempotency._record) RETURNS void
    LANGUAGE plpgsql AS $$
DECLARE
    new_scope text := new.scope;
BEGIN
    UPDATE idempotency.idempotency_keys k
       SET operation = new.operation, fingerprint = new.fingerprint, subject = new.subject,
           state = new.state, token = new.token, attempt = new.attempt,
           takeover = new.takeover, erased = new.erased,
           created_at = new.created_at, purge_after = new.purge_after,
           lease_until = new.lease_until, expires_at = new.expires_at,
           checkpoint = CASE WHEN new.checkpoint IS NOT NULL THEN k.checkpoint END,
           status = NULL, result = NULL, body = NULL
     WHERE k.scope = new_scope AND k.key = new.key
       AND (k.scope, k.key) >= (idempotency._by_primary_key(new_scope), new.key);
    IF NOT FOUND THEN
        PERFORM idempotency._write_was_cancelled();
    END IF;
END $$;

COMMENT ON FUNCTION idempotency._has_no_added_index IS 'internal: whether the keys table has just its own indexes';
COMMENT ON FUNCTION idempotency._snapshot IS 'internal: what has committed so far, for comparing';
COMMENT ON FUNCTION idempotency._find IS 'internal: a key''s record, and who else is at it';
COMMENT ON FUNCTION idempotency._has_row IS 'internal: whether a key has a row, expired or not';
COMMENT ON FUNCTION idempotency._write_was_cancelled IS 'internal: raise the error for a write that a trigger skipped';
COMMENT ON FUNCTION idempotency._insert IS 'internal: insert a record unless the key has one';
COMMENT ON FUNCTION idempotency._insert_or_give_up IS 'internal: insert a record under a lock timeout';
COMMENT ON FUNCTION idempotency._replace IS 'internal: store a new attempt over a locked record';

-- The life of a key, as extension/machine has it and under its names.  The
-- _decide functions say what a call answers, and _apply_acquire what it writes.
-- A request has the shape of a record, and "call" names the entry point.

CREATE OR REPLACE FUNCTION idempotency._is_expired(k idempotency._record, at timestamptz)
    RETURNS boolean IMMUTABLE LANGUAGE sql AS $$
    SELECT idempotency._expired((k).state, (k).takeover, (k).expires_at, at)
$$;

-- The outcome table of docs/sql-reference.md, line by line.  A row that is being
-- changed may be acquired here: only trying its lock tells whose change it is.
CREATE OR REPLACE FUNCTION idempotency._decide_claim(
    seen idempotency._record, request idempotency._record, at timestamptz)
    RETURNS text IMMUTABLE LANGUAGE plpgsql AS $$
BEGIN
    RETURN CASE
        WHEN seen.change = 'acquiring' THEN 'in_progress'
        WHEN seen.state IS NULL OR idempotency._is_expired(seen, at) THEN 'acquired'
        WHEN seen.erased THEN 'erased'
        WHEN seen.operation <> request.operation THEN 'mismatch'
        -- An empty fingerprint, which only an import stores, matches every payload.
        WHEN seen.fingerprint IS DISTINCT FROM request.fingerprint
             AND seen.fingerprint IS DISTINCT FROM '' THEN 'mismatch'
        WHEN seen.state IN ('completed', 'failed') THEN 'replay'
        WHEN seen.state = 'released' OR seen.token = request.token THEN 'acquired'
        WHEN seen.lease_until > at OR seen.ours THEN 'in_progress'
        WHEN seen.takeover THEN 'acquired'
        WHEN seen.change = 'open' THEN 'in_progress'
        ELSE 'in_doubt'
    END;
END $$;

-- What a claim would answer, for a caller that acquires nothing.
CREATE OR REPLACE FUNCTION idempotency._decide_verify(
    seen idempotency._record, request idempotency._record, at timestamptz)
    RETURNS text IMMUTABLE LANGUAGE sql AS $$
    SELECT replace(idempotency._decide_claim(seen, request, at), 'acquired',
                   CASE WHEN (seen).change = 'open' THEN 'in_progress' ELSE 'available' END)
$$;

-- Acquire the key if it is in doubt, and this transaction has not written it.
-- Otherwise answer as verify would, given the record's own request.
CREATE OR REPLACE FUNCTION idempotency._decide_recover(seen idempotency._record, at timestamptz)
    RETURNS text IMMUTABLE LANGUAGE plpgsql AS $$
DECLARE
    original idempotency._record;
BEGIN
    IF seen.ours IS NOT TRUE AND idempotency._in_doubt(seen.state, seen.takeover, seen.lease_until, at) THEN
        RETURN 'acquired';
    END IF;
    original.operation := seen.operation;
    original.fingerprint := seen.fingerprint;
    RETURN idempotency._decide_verify(seen, original, at);
END $$;

CREATE OR REPLACE FUNCTION idempotency._decide(
    call text, old idempotency._record, request idempotency._record, at timestamptz)
    RETURNS text IMMUTABLE LANGUAGE sql AS $$
    SELECT CASE call WHEN 'verify' THEN idempotency._decide_verify(old, request, at)
                     WHEN 'recover' THEN idempotency._decide_recover(old, at)
                     ELSE idempotency._decide_claim(old, request, at) END
$$;

-- A token is current while its attempt is processing, spent once that has ended,
-- and stale if the record is gone or has another token.
CREATE OR REPLACE FUNCTION idempotency._decide_standing(k idempotency._record, token uuid, at timestamptz)
    RETURNS text IMMUTABLE LANGUAGE sql AS $$
    SELECT CASE WHEN (k).token IS DISTINCT FROM token OR idempotency._is_expired(k, at) THEN 'stale'
                WHEN (k).state = 'processing' THEN 'current'
                ELSE 'spent' END
$$;

-- The new owner's record.  first_time ends its attempt at once.
CREATE OR REPLACE FUNCTION idempotency._apply_acquire(
    call text, old idempotency._record, request idempotency._record,
    ttl interval, lease interval, at timestamptz)
    RETURNS idempotency._record LANGUAGE plpgsql AS $$
DECLARE
    new idempotency._record := request;
    terms record := idempotency._apply_policy(coalesce(request.operation, old.operation), ttl, lease);
BEGIN
    IF old.state IS NULL OR idempotency._is_expired(old, at) THEN
        IF call = 'first_time' AND ttl IS NULL THEN
            ttl := idempotency._duration('ttl', idempotency._message_term(
                       (SELECT p.ttl FROM idempotency.policies p WHERE p.operation = request.operation)));
        END IF;
        ttl := coalesce(ttl, terms.ttl);
        new.attempt := 1;
        new.erased := false;
        new.created_at := at;
        new.purge_after := date_bin('1 s', at + ttl, timestamptz 'epoch');
    ELSIF old.state = 'released' AND old.token = request.token THEN
        RAISE SQLSTATE 'ID002' USING
            MESSAGE = 'token is already spent',
            DETAIL = 'It was used to release this key.', HINT = 'Use a fresh token for each attempt.';
    ELSE
        ttl := idempotency._in_hours(old.expires_at - old.lease_until);
        new := old;
        new.attempt := old.attempt + (old.token IS DISTINCT FROM request.token)::integer;
        new.takeover := request.takeover;
        -- A claim says what an imported key's request is; recover has none.
        IF call <> 'recover' THEN
            new.fingerprint := request.fingerprint;
        END IF;
    END IF;

    new.token := coalesce(request.token, gen_random_uuid());
    IF call = 'first_time' THEN
        new.state := 'completed';
        new.lease_until := at;
        new.checkpoint := NULL;
    ELSE
        new.state := 'processing';
        new.lease_until := at + terms.lease;
    END IF;
    new.expires_at := new.lease_until + ttl;
    RETURN new;
END $$;

-- What the caller is told of an outcome and its record, if there is one.
CREATE OR REPLACE FUNCTION idempotency._answer(outcome text, k idempotency._record, at timestamptz)
    RETURNS idempotency.claim_result LANGUAGE plpgsql AS $$
DECLARE
    answer idempotency.claim_result;
BEGIN
    answer.outcome := outcome;
    IF NOT idempotency._is_expired(k, at) THEN
        answer.attempt := k.attempt;
        answer.state := k.state;
        answer.created_at := k.created_at;
        IF NOT idempotency._in_doubt(k.state, k.takeover, k.lease_until, at) THEN
            answer.expires_at := k.expires_at;
        END IF;
    END IF;

    IF outcome = 'acquired' THEN
        answer.token := k.token;
        answer.checkpoint := k.checkpoint;
    ELSIF outcome = 'replay' THEN
        answer.result := k.result;
        answer.status := k.status;
        answer.body := k.body;
    ELSIF outcome = 'available' THEN
        answer.attempt := coalesce(answer.attempt, 0) + 1;
    ELSIF outcome = 'in_progress' THEN
        answer.retry_after := CASE WHEN k.state = 'processing' AND k.lease_until > at
                                   THEN k.lease_until - at ELSE '1 s' END;
    END IF;
    RETURN answer;
END $$;

COMMENT ON FUNCTION idempotency._is_expired IS 'internal: whether a record counts as absent';
COMMENT ON FUNCTION idempotency._decide_claim IS 'internal: the outcome of a claim';
COMMENT ON FUNCTION idempotency._decide_verify IS 'internal: the outcome of verify()';
COMMENT ON FUNCTION idempotency._decide_recover IS 'internal: the outcome of recover()';
COMMENT ON FUNCTION idempotency._decide IS 'internal: the outcome that a record gives a request';
COMMENT ON FUNCTION idempotency._decide_standing IS 'internal: whether a token is current, spent or stale';
COMMENT ON FUNCTION idempotency._apply_acquire IS 'internal: a record as it is once acquired';
COMMENT ON FUNCTION idempotency._answer IS 'internal: the claim_result for an outcome';

-- A subscriber leaves the purge to its publisher.  That reuses an expired key
-- with an UPDATE, which would find no row here, and the key would be forgotten.
CREATE OR REPLACE FUNCTION idempotency._is_subscriber() RETURNS boolean
    STABLE LANGUAGE plpgsql AS $$
BEGIN
    RETURN EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = 'idempotency.idempotency_keys'::regclass);
END $$;

CREATE OR REPLACE FUNCTION idempotency.needs_purging() RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    has_worker boolean;
BEGIN
    PERFORM idempotency._require_closed();
    has_worker := (idempotency._worker_status()).preloaded AND current_setting('idempotency.purge_interval', true) <> '0';
    RETURN NOT (has_worker OR pg_is_in_recovery() OR idempotency._is_subscriber())
       AND coalesce(nullif(current_setting('idempotency.purge_enabled', true), '')::boolean, true);
END $$;

COMMENT ON FUNCTION idempotency._is_subscriber IS 'internal: whether a logical subscription feeds the keys table';
COMMENT ON FUNCTION idempotency.needs_purging IS 'whether clients should call purge(), because no worker does';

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

-- A cast to jsonb whose errors quote nothing, for clients that have no parser:
-- PostgreSQL's own would put a piece of the payload in the server's log.  It takes
-- bytes, because text in a bad encoding is refused, and quoted, while it is bound.
-- Anyone may call it, as fingerprint(), and it runs under the caller's search path.
CREATE OR REPLACE FUNCTION idempotency._parse_json(bytes bytea) RETURNS jsonb
    STABLE STRICT LANGUAGE plpgsql AS $$
BEGIN
    RETURN pg_catalog.convert_from(bytes, pg_catalog.pg_client_encoding())::pg_catalog.jsonb;
EXCEPTION
    WHEN invalid_text_representation THEN
        RAISE invalid_text_representation USING MESSAGE = 'invalid input syntax for type json';
    WHEN character_not_in_repertoire THEN
        RAISE character_not_in_repertoire USING MESSAGE = 'invalid byte sequence in JSON';
    WHEN untranslatable_character THEN
        RAISE untranslatable_character USING
            MESSAGE = 'unsupported Unicode escape sequence or character in JSON',
            HINT = 'Type jsonb cannot hold U+0000, or a character that the database''s encoding lacks.';
END $$;

COMMENT ON FUNCTION idempotency._parse_json IS 'internal: a cast to jsonb whose errors quote nothing, for clients';

-- Under READ COMMITTED, a statement that locks rows evaluates its expressions again
-- for a row that another transaction has changed.  The second call would look like a
-- duplicate: the key would be gone, and its work undone.  The extension sees such
-- a recheck in the executor.  PL/pgSQL cannot, so a call that meets its own
-- transaction's claim goes on only if it can rule one out, and otherwise raises an
-- error, which gives the key back.

-- Whether the very statement that made our call is not rechecking: nothing has
-- committed since it began, or it sees this attempt, which an earlier statement
-- must then have begun.  IMMUTABLE so that PL/pgSQL takes no new snapshot for it:
-- the entry point must call it directly, in an expression of its own.
CREATE OR REPLACE FUNCTION idempotency._caller_is_clear(
    scope text, key text, answer idempotency.claim_result, latest_snapshot bytea)
    RETURNS boolean IMMUTABLE LANGUAGE plpgsql SET enable_seqscan = off AS $$
#variable_conflict use_variable
BEGIN
    -- Citus reads the row on another server, with another snapshot.
    IF idempotency._has_citus() THEN
        RETURN false;
    END IF;
    RETURN idempotency._snapshot() = latest_snapshot
        OR EXISTS (SELECT FROM idempotency.idempotency_keys k
                    WHERE k.scope = scope AND k.key = key AND (k.scope, k.key) >= (idempotency._by_primary_key(scope), key)
                      AND k.attempt = answer.attempt AND k.created_at = answer.created_at);
END $$;

-- Whether an answer can rest on what this transaction has written.
CREATE OR REPLACE FUNCTION idempotency._may_be_ours(answer idempotency.claim_result) RETURNS boolean STABLE
    RETURN (answer).outcome <> 'acquired' AND ((answer).created_at >= now() OR (answer).attempt > 1)
       AND NOT idempotency._keeps_snapshot();

-- SQL without its strings, quoted names and comments, where data could pass for
-- keywords.  If it has any that the pattern cannot read, it stays as it is.
CREATE OR REPLACE FUNCTION idempotency._without_literals(sql text) RETURNS text
    STABLE LANGUAGE plpgsql AS $$
DECLARE
    bare text := regexp_replace(sql, $re$\m[Ee]'([^'\\]|\\.|'')*'|'[^']*'|"[^"]*"|--[^\r\n]*|/[*][^*]*[^*/][*]/$re$, ' ', 'g');
BEGIN
    RETURN CASE WHEN bare ~ $re$[$][^\s$,)]*[$]|/[*]|['"]$re$ OR current_setting('standard_conforming_strings') = 'off'
                THEN sql ELSE bare END;
END $$;

-- Whether the text of a statement that is running around a call says that it locks
-- rows.  "stack" is the part of PG_CONTEXT above the entry point, in the server's
-- language.  The definition of any function, cursor or prepared statement that it
-- may name counts too.
CREATE OR REPLACE FUNCTION idempotency._may_lock_rows(stack text, but_innermost boolean) RETURNS boolean
    LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    question text := concat(extract(epoch FROM statement_timestamp()), but_innermost, hashtextextended(stack, 0));
    sql_functions text;
    statements text;
    is_indirect boolean := false;
BEGIN
    -- A long statement can have many duplicates, and must not be read for each.
    IF current_setting('idempotency_portable.locks_no_rows', true) = question THEN
        RETURN false;
    ELSIF stack <> '' THEN
        SELECT string_agg(pg_get_functiondef(oid), ' ') INTO sql_functions FROM pg_proc
         WHERE proname = ANY ((regexp_split_to_array(stack, '[^[:alnum:]_]+') || string_to_array(stack, '"'))::name[])
           AND prolang = (SELECT oid FROM pg_language WHERE lanname = 'sql') AND provolatile = 'v';
    END IF;

    -- Every statement of a DO block that is running is on the stack.
    IF split_part(stack, E'\n', -1) !~ 'PL/pgSQL.*inline_code_block' THEN
        statements := idempotency._without_literals(current_query());
    END IF;
    IF but_innermost AND sql_functions IS NULL THEN
        stack := substr(stack, strpos(stack, 'PL/pgSQL'));
    END IF;
    statements := concat_ws(' ', stack, sql_functions, statements);

    IF statements ~* $re$\m(fetch|move)\M|PL/pgSQL[^\n]*\mfor\M$re$ THEN
        is_indirect := true;
        statements := concat_ws(' ', statements,
            (SELECT string_agg(idempotency._without_literals(statement), ' ') FROM pg_cursors));
    END IF;
    IF statements ~* $re$\mexecute\M$re$ THEN
        statements := concat_ws(' ', statements,
            (SELECT string_agg(idempotency._without_literals(statement), ' ') FROM pg_prepared_statements
              WHERE strpos(lower(concat(stack, current_query())), lower(name)) > 0));
    END IF;

    -- An upsert evaluates nothing again.
    IF regexp_replace(statements, $re$\mdo\s+update\s+set\M$re$, '', 'gi') ~* (
           $re$\m(update\M.*\mset|delete\s+from|merge\s+into|(for|key)\s+(update|share))\M|$re$ ||
           $re$\m(delete|merge|for|key)\s*(/[*]|--)$re$) THEN
        RETURN true;
    ELSIF NOT is_indirect THEN
        PERFORM set_config('idempotency_portable.locks_no_rows', question, true);
    END IF;
    RETURN false;
END $$;

CREATE OR REPLACE FUNCTION idempotency._refuse_recheck(call text, scope text, key text, caller_is_clear boolean)
    RETURNS void LANGUAGE plpgsql SET enable_seqscan = off AS $$
#variable_conflict use_variable
DECLARE
    stack text;
    claimed_at timestamptz;
BEGIN
    SELECT CASE WHEN k.state = 'processing' AND k.attempt = 1 THEN k.created_at ELSE k.lease_until END
      INTO claimed_at FROM idempotency.idempotency_keys k
     WHERE k.scope = scope AND k.key = key AND (k.scope, k.key) >= (idempotency._by_primary_key(scope), key)
       AND idempotency._fate(k.xmin) = 'open';
    IF NOT FOUND THEN
        RETURN;
    END IF;

    -- Only a cursor or a portal outlasts the client's message.
    IF claimed_at < statement_timestamp() AND NOT EXISTS (SELECT FROM pg_cursors WHERE creation_time <= claimed_at) THEN
        RETURN;
    END IF;

    -- The first three lines are this function, its call and the entry point.
    GET DIAGNOSTICS stack = PG_CONTEXT;
    stack := array_to_string((string_to_array(stack, E'\n'))[4:], E'\n');
    IF stack = '' AND caller_is_clear THEN
        RETURN;
    END IF;

    -- A view, or a rule for INSERT, can hide a lock on rows.
    IF idempotency._may_lock_rows(stack, caller_is_clear) OR EXISTS (
           SELECT FROM pg_rewrite
            WHERE ev_class = ANY (ARRAY(SELECT relation FROM pg_locks WHERE pid = pg_backend_pid() AND relation >= 16384))
              AND (strpos(ev_action, ':hasForUpdate true') > 0
                   OR (ev_type = '3' AND ev_action::text ~ ':commandType [24]'))) THEN
        RAISE serialization_failure USING
            MESSAGE = 'could not serialize access due to concurrent update',
            DETAIL = format('A statement that locks rows has called idempotency.%s() twice for one key.', call) ||
                     ' PostgreSQL does that for a row that another transaction has changed,' ||
                     ' and the portable edition cannot tell it from a duplicate.',
            HINT = 'Make the call once for each key: in a statement of its own, in a MATERIALIZED CTE,' ||
                   ' or in a sub-SELECT that does not refer to the row.';
    END IF;
END $$;

COMMENT ON FUNCTION idempotency._caller_is_clear IS 'internal: whether the calling statement is known not to be rechecking';
COMMENT ON FUNCTION idempotency._may_be_ours IS 'internal: whether an answer can rest on this transaction''s own claim';
COMMENT ON FUNCTION idempotency._without_literals IS 'internal: SQL without its strings and comments';
COMMENT ON FUNCTION idempotency._may_lock_rows IS 'internal: whether a statement around a call locks rows';
COMMENT ON FUNCTION idempotency._refuse_recheck IS 'internal: refuse a call that PostgreSQL may be making for the second time';

-- Carry out a decision to acquire a key that has no row.  NULL if it has one now.
CREATE OR REPLACE FUNCTION idempotency._acquire_new(
    call text, request idempotency._record, ttl interval, lease interval)
    RETURNS idempotency.claim_result LANGUAGE plpgsql AS $$
DECLARE
    new idempotency._record;
    inserted boolean;
BEGIN
    IF NOT idempotency._announce(request.scope, request.key) THEN
        RETURN idempotency._answer('in_progress', NULL, NULL);
    END IF;

    -- A row that was in the way is found by the next pass, unless it was purged
    -- at once, or there never was one.
    FOR pass IN 1 .. 10 LOOP
        IF idempotency._has_row(request.scope, request.key) THEN
            RETURN NULL;
        END IF;
        new := idempotency._apply_acquire(call, NULL, request, ttl, lease, clock_timestamp());
        -- An old snapshot may hide a record that its owner is changing.
        inserted := CASE WHEN idempotency._keeps_snapshot()
                           OR idempotency._batch_is_open(idempotency._batch_lock(request.scope))
                         THEN idempotency._insert_or_give_up(new) ELSE idempotency._insert(new) END;
        IF inserted THEN
            RETURN idempotency._answer('acquired', new, new.created_at);
        ELSIF inserted IS NULL THEN
            RETURN idempotency._answer('in_progress', NULL, NULL);
        END IF;
    END LOOP;
    PERFORM idempotency._write_was_cancelled();
END $$;

-- The same for a row, which is locked and judged again.  NULL if it has gone.
CREATE OR REPLACE FUNCTION idempotency._acquire(
    call text, seen idempotency._record, request idempotency._record, ttl interval, lease interval)
    RETURNS idempotency.claim_result LANGUAGE plpgsql AS $$
DECLARE
    wanted_scope text := request.scope;
    locked idempotency._record;
    at timestamptz;
    outcome text;
BEGIN
    SELECT false, NULL, k.* INTO locked FROM idempotency.idempotency_keys k
     WHERE k.scope = wanted_scope AND k.key = request.key
       AND (k.scope, k.key) >= (idempotency._by_primary_key(wanted_scope), request.key)
       FOR UPDATE SKIP LOCKED;
    at := clock_timestamp();
    IF NOT FOUND THEN
        RETURN CASE WHEN idempotency._has_row(request.scope, request.key)
                    THEN idempotency._answer('in_progress', seen, at) END;
    END IF;

    outcome := idempotency._decide(call, locked, request, at);
    IF outcome = 'acquired' THEN
        IF idempotency._is_expired(locked, at) THEN
            PERFORM idempotency._count('late_retry');
        ELSIF locked.state = 'processing' AND locked.token IS DISTINCT FROM request.token THEN
            PERFORM idempotency._count('takeover');
        END IF;
        locked := idempotency._apply_acquire(call, locked, request, ttl, lease, at);
        PERFORM idempotency._announce(request.scope, request.key), idempotency._replace(locked);
    END IF;
    RETURN idempotency._answer(outcome, locked, at);
END $$;

-- Count an answer as the extension does.  http_begin() claims again after a mismatch.
CREATE OR REPLACE FUNCTION idempotency._count_answer(call text, outcome text) RETURNS void
    LANGUAGE plpgsql AS $$
BEGIN
    IF call <> 'verify' AND (call <> 'recover' OR outcome = 'acquired') AND (call, outcome) <> ('http_begin', 'mismatch') THEN
        PERFORM idempotency._count(outcome),
                CASE WHEN call = 'first_time' AND outcome = 'acquired' THEN idempotency._count('completed') END;
    END IF;
END $$;

-- Decide and act without waiting, over again if the row changes in between.
-- Only an acquisition leaves a trace.
CREATE OR REPLACE FUNCTION idempotency._try(call text, request idempotency._record, ttl interval, lease interval)
    RETURNS idempotency.claim_result LANGUAGE plpgsql AS $$
DECLARE
    seen idempotency._record;
    at timestamptz;
    outcome text;
    answer idempotency.claim_result;
BEGIN
    WHILE answer.outcome IS NULL LOOP
        seen := idempotency._find(request.scope, request.key);
        at := clock_timestamp();
        outcome := idempotency._decide(call, seen, request, at);

        IF outcome <> 'acquired' THEN
            answer := idempotency._answer(outcome, seen, at);
        ELSIF seen.state IS NULL THEN
            answer := idempotency._acquire_new(call, request, ttl, lease);
        ELSE
            answer := idempotency._acquire(call, seen, request, ttl, lease);
        END IF;
    END LOOP;
    PERFORM idempotency._count_answer(call, answer.outcome);
    RETURN answer;
END $$;

-- Try until the answer is not in_progress, or the wait is over.
--
-- Asleep we must hold no lock on the table, or whoever queued behind it would
-- hold up the owner.  Only a rollback gives one back, so each try begins with a
-- look in a subtransaction.  That writes nothing, and so takes no id.
CREATE OR REPLACE FUNCTION idempotency._wait_for_key(
    call text, scope text, key text, fingerprint bytea, operation text,
    ttl interval, lease interval, wait interval, takeover boolean, subject text, token uuid)
    RETURNS idempotency.claim_result LANGUAGE plpgsql AS $$
DECLARE
    deadline timestamptz := clock_timestamp() + idempotency._in_hours(wait);
    pause double precision := 0.002;
    answer idempotency.claim_result;
    ours boolean;
BEGIN
    LOOP
        BEGIN
            IF idempotency._open() THEN
                answer := idempotency._request('verify', scope, key, fingerprint, operation, token => token);
            END IF;
            IF answer.outcome = 'in_progress' THEN
                ours := (idempotency._find(scope, key)).ours;
                RAISE SQLSTATE 'ID003';
            END IF;
        EXCEPTION WHEN SQLSTATE 'ID003' THEN
        END;

        IF answer.outcome NOT IN ('available', 'in_progress') THEN
            PERFORM idempotency._count_answer(call, answer.outcome);
            EXIT;
        ELSIF answer.outcome = 'available' OR ours OR clock_timestamp() >= deadline THEN
            answer := idempotency._request(call, scope, key, fingerprint, operation,
                                           ttl, lease, NULL, takeover, subject, token);
            EXIT WHEN answer.outcome <> 'in_progress' OR ours OR clock_timestamp() >= deadline;
        END IF;
        PERFORM pg_sleep(least(pause, date_part('epoch', deadline - clock_timestamp())));
        pause := least(2 * pause, 0.05);
    END LOOP;
    RETURN answer;
END $$;

-- Check the arguments, and answer.
--
-- Released scripts and clients know this edition by the function's name, so it
-- keeps that name, and has no overload.
--
-- Here and in the owner's calls, a plan that was cached while the table was
-- empty must still use the index.
CREATE OR REPLACE FUNCTION idempotency._request(
    call text, scope text, key text, fingerprint bytea, operation text,
    ttl interval DEFAULT NULL, lease interval DEFAULT NULL, wait interval DEFAULT NULL,
    takeover boolean DEFAULT false, subject text DEFAULT NULL, token uuid DEFAULT NULL)
    RETURNS idempotency.claim_result LANGUAGE plpgsql SET enable_seqscan = off AS $$
#variable_conflict use_variable
DECLARE
    snapshot bytea;
    seen record;
    policy record;
    state text := 'processing';
    expiry timestamptz;
    at timestamptz;
    request idempotency._record;
BEGIN
    -- Calling the checks costs more than finding that they would pass.
    IF (idempotency._require_closed() AND scope <> '' AND key <> '' AND (subject IS NULL OR subject <> '')
        AND operation IS NOT NULL AND takeover IS NOT NULL AND coalesce(octet_length(fingerprint), 32) = 32
        AND greatest(octet_length(scope), octet_length(key), octet_length(operation), octet_length(subject)) <= 255
        AND current_setting('transaction_read_only') = 'off') IS NOT TRUE THEN
        PERFORM idempotency._check_request(scope, key, fingerprint, operation),
                idempotency._check_not_null('takeover', takeover IS NULL),
                CASE WHEN subject IS NOT NULL THEN idempotency._check_text('subject', subject) END,
                CASE WHEN call <> 'verify' THEN idempotency._check_writable(call) END;
    END IF;
    IF coalesce(ttl, lease, wait) IS NOT NULL THEN
        ttl := idempotency._duration('ttl', ttl);
        lease := idempotency._duration('lease', lease);
        IF idempotency._duration('wait', wait) > '0' THEN
            RETURN idempotency._wait_for_key(call, scope, key, fingerprint, operation,
                                             ttl, lease, wait, takeover, subject, token);
        END IF;
    END IF;

    -- The shortcuts: see _reserve().  They count without a call of _count().
    IF call <> 'verify' AND NOT idempotency._has_citus() THEN
        LOCK ONLY idempotency.idempotency_keys IN ROW EXCLUSIVE MODE;
    END IF;
    snapshot := idempotency._snapshot();
    SELECT k.xmin, k.xmax, k.erased, k.operation, k.fingerprint,
           k.attempt, k.state, k.result, k.status, k.body, k.created_at, k.expires_at
      INTO seen FROM idempotency.idempotency_keys k
     WHERE k.scope = scope AND k.key = key
       AND (idempotency._has_no_added_index() OR (k.scope, k.key) >= (idempotency._by_primary_key(scope), key));
    IF FOUND THEN
        IF seen.state IN ('completed', 'failed') AND NOT seen.erased AND (seen.xmax = '0' OR seen.xmax = seen.xmin)
           AND seen.operation = operation AND seen.fingerprint IS NOT DISTINCT FROM fingerprint
           AND seen.expires_at > clock_timestamp() THEN
            IF call NOT IN ('verify', 'recover') AND NOT idempotency._has_citus() THEN
                PERFORM FROM idempotency._tally WHERE outcome = 'replay';
            END IF;
            RETURN ROW('replay', NULL, seen.attempt, seen.state, seen.result, seen.status, seen.body,
                       NULL, NULL, seen.created_at, seen.expires_at)::idempotency.claim_result;
        END IF;
    ELSIF call IN ('verify', 'recover') THEN
        IF NOT idempotency._key_is_locked(idempotency._key_lock(scope, key)) THEN
            RETURN ROW('available', NULL, 1, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL)::idempotency.claim_result;
        END IF;
    ELSIF NOT idempotency._reserve(scope, key) THEN
        NULL;
    ELSIF idempotency._is_still_new(scope, key, snapshot) THEN
        SELECT p.ttl, p.lease INTO policy FROM idempotency.policies p WHERE p.operation = operation;
        IF call = 'first_time' THEN
            ttl := coalesce(ttl, idempotency._duration('ttl', idempotency._message_term(policy.ttl)));
            lease := '0';
            state := 'completed';
        ELSIF FOUND OR current_setting('idempotency.default_ttl', true) <> ''
                    OR current_setting('idempotency.default_lease', true) <> '' THEN
            ttl := coalesce(ttl, idempotency._term('ttl', policy.ttl, '24 h'));
            lease := coalesce(lease, idempotency._term('lease', policy.lease, '60 s'));
        ELSE
            ttl := coalesce(ttl, '24 h');
            lease := coalesce(lease, '60 s');
        END IF;
        token := coalesce(token, gen_random_uuid());
        at := clock_timestamp();
        expiry := at + lease + ttl;

        INSERT INTO idempotency.idempotency_keys
               (scope, key, operation, fingerprint, subject, token, attempt, takeover, erased,
                state, created_at, purge_after, lease_until, expires_at)
        VALUES (scope, key, operation, fingerprint, subject, token, 1, takeover, false,
                state, at, date_bin('1 s', at + ttl, timestamptz 'epoch'), at + lease, expiry)
        ON CONFLICT DO NOTHING;
        IF FOUND THEN
            IF call <> 'first_time' AND NOT idempotency._has_citus() THEN
                PERFORM FROM idempotency._tally WHERE outcome = 'acquired';
            ELSIF NOT idempotency._has_citus() THEN
                PERFORM FROM idempotency._tally WHERE outcome = 'acquired'
                UNION ALL SELECT FROM idempotency._tally WHERE outcome = 'completed';
            END IF;
            RETURN ROW('acquired', token, 1, state, NULL, NULL, NULL, NULL, NULL, at, expiry)::idempotency.claim_result;
        END IF;
    END IF;

    request.scope := scope;
    request.key := key;
    request.fingerprint := fingerprint;
    request.operation := CASE WHEN call <> 'recover' THEN operation END;
    request.takeover := takeover;
    request.subject := subject;
    request.token := token;
    RETURN idempotency._try(call, request, ttl, lease);
END $$;

COMMENT ON FUNCTION idempotency._acquire_new IS 'internal: acquire a key that has no row';
COMMENT ON FUNCTION idempotency._acquire IS 'internal: acquire a key that has a row';
COMMENT ON FUNCTION idempotency._count_answer IS 'internal: count the outcome of a request';
COMMENT ON FUNCTION idempotency._try IS 'internal: answer a request without waiting';
COMMENT ON FUNCTION idempotency._wait_for_key IS 'internal: answer a request once its key is not in progress';
COMMENT ON FUNCTION idempotency._request IS 'internal: the work of every call that asks for a key';

-- SETOF makes "(claim(...)).*" claim once, and not once for each column.  The
-- work_mem keeps a large replay out of a temporary file.
CREATE OR REPLACE FUNCTION idempotency.claim(
    scope text, key text, fingerprint bytea, operation text DEFAULT '',
    ttl interval DEFAULT NULL, lease interval DEFAULT NULL, wait interval DEFAULT NULL,
    takeover boolean DEFAULT false, subject text DEFAULT NULL, token uuid DEFAULT NULL)
    RETURNS SETOF idempotency.claim_result ROWS 1
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path = pg_catalog, pg_temp SET work_mem = '1GB' AS $$
DECLARE
    answer idempotency.claim_result := idempotency._request('claim', scope COLLATE "C", key, fingerprint, operation,
                                                            ttl, lease, wait, takeover, subject, token);
    snapshot bytea;
    is_clear boolean;
BEGIN
    IF answer.outcome = 'in_progress' THEN
        snapshot := idempotency._snapshot();
        is_clear := idempotency._caller_is_clear(scope COLLATE "C", key, answer, snapshot);
        PERFORM idempotency._refuse_recheck('claim', scope COLLATE "C", key, is_clear)
          WHERE idempotency._may_be_ours(answer);
    END IF;
    RETURN NEXT answer;
END $$;

-- The planner inlines this.
CREATE OR REPLACE FUNCTION idempotency._claim_for_http(
    scope text, key text, fingerprint bytea, operation text,
    ttl interval, lease interval, wait interval, takeover boolean, subject text, token uuid)
    RETURNS idempotency.claim_result LANGUAGE sql AS $$
    SELECT idempotency._request('http_begin', scope, key, fingerprint, operation, ttl, lease, wait, takeover, subject, token)
$$;

CREATE OR REPLACE FUNCTION idempotency._claim(scope text, key text, fingerprint bytea, operation text)
    RETURNS bytea
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN record_send(idempotency._request('claim', scope COLLATE "C", key, fingerprint, operation));
END $$;

CREATE OR REPLACE FUNCTION idempotency.verify(
    scope text, key text, fingerprint bytea, operation text DEFAULT '')
    RETURNS SETOF idempotency.claim_result ROWS 1
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET work_mem = '1GB' AS $$
BEGIN
    RETURN NEXT idempotency._request('verify', scope COLLATE "C", key, fingerprint, operation);
END $$;

CREATE OR REPLACE FUNCTION idempotency.recover(scope text, key text, lease interval DEFAULT NULL)
    RETURNS SETOF idempotency.claim_result ROWS 1
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET work_mem = '1GB' AS $$
BEGIN
    RETURN NEXT idempotency._request('recover', scope COLLATE "C", key, NULL, '', lease => lease);
END $$;

-- Whether an answer says that its key is new.  A key that is neither new nor
-- finished must not be acknowledged.
CREATE OR REPLACE FUNCTION idempotency._is_new(outcome text, state text, ordinal integer) RETURNS boolean
    LANGUAGE plpgsql AS $$
BEGIN
    IF outcome = 'mismatch' THEN
        RAISE SQLSTATE 'ID004' USING
            MESSAGE = 'key was used for another request',
            DETAIL = concat('Its fingerprint or operation differs.', ' It is at position ' || ordinal || ' of the batch.');
    ELSIF state IN ('completed', 'failed') THEN
        RETURN outcome = 'acquired';
    END IF;
    RAISE SQLSTATE 'ID003' USING
        MESSAGE = 'key is not finished',
        DETAIL = concat(CASE outcome WHEN 'in_progress' THEN 'It is in progress.'
                                     WHEN 'in_doubt' THEN 'It is in doubt.'
                                     ELSE 'It was erased before it finished.' END,
                        ' It is at position ' || ordinal || ' of the batch.'),
        HINT = 'Do not acknowledge the message.';
END $$;

CREATE OR REPLACE FUNCTION idempotency.first_time(
    scope text, key text, fingerprint bytea DEFAULT NULL, operation text DEFAULT '',
    ttl interval DEFAULT NULL, wait interval DEFAULT '5 s')
    RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    answer idempotency.claim_result :=
        idempotency._request('first_time', scope COLLATE "C", key, fingerprint, operation, ttl, wait => wait);
    snapshot bytea;
    is_clear boolean;
BEGIN
    IF idempotency._may_be_ours(answer) THEN
        snapshot := idempotency._snapshot();
        is_clear := idempotency._caller_is_clear(scope COLLATE "C", key, answer, snapshot);
        PERFORM idempotency._refuse_recheck('first_time', scope COLLATE "C", key, is_clear);
    END IF;
    RETURN idempotency._is_new(answer.outcome, answer.state, NULL);
END $$;

-- All batches take their keys in one order, so no two can each be waiting for a
-- key that the other has.
CREATE OR REPLACE FUNCTION idempotency.first_time_batch(
    scope text, keys text[], fingerprints bytea[] DEFAULT NULL, operation text DEFAULT '',
    ttl interval DEFAULT NULL, wait interval DEFAULT '5 s')
    RETURNS TABLE (ordinal integer, key text) ROWS 100
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    fingerprint bytea;
    answer idempotency.claim_result;
    deadline timestamptz;
    snapshot bytea;
    is_clear boolean;
    taken integer[];
BEGIN
    PERFORM idempotency._require_closed(), idempotency._check_text('scope', scope),
            idempotency._check_not_null('keys', keys IS NULL);
    IF array_ndims(keys) > 1 OR array_ndims(fingerprints) > 1 THEN
        RAISE invalid_parameter_value USING MESSAGE = format(
            '%s must be a one-dimensional array', CASE WHEN array_ndims(keys) > 1 THEN 'keys' ELSE 'fingerprints' END);
    ELSIF cardinality(fingerprints) <> cardinality(keys) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'fingerprints must have one element for each key',
            DETAIL = format('It has %s, and keys has %s.', cardinality(fingerprints), cardinality(keys));
    END IF;
    PERFORM idempotency._check_request(scope, k, f, '') FROM unnest(keys, fingerprints) m (k, f);
    PERFORM idempotency._check_text('operation', operation, 0), idempotency._duration('ttl', ttl),
            idempotency._duration('wait', wait), idempotency._check_writable('first_time_batch');
    PERFORM idempotency._is_new('mismatch', NULL, n::integer)
       FROM (SELECT n, f, first_value(f) OVER (PARTITION BY k COLLATE "C" ORDER BY n) AS first
               FROM unnest(keys, fingerprints) WITH ORDINALITY m (k, f, n)) m
      WHERE f IS DISTINCT FROM first;

    FOR key, fingerprint, ordinal IN
        SELECT DISTINCT ON (1) k COLLATE "C", f, n FROM unnest(keys, fingerprints) WITH ORDINALITY m (k, f, n)
         ORDER BY 1, n
    LOOP
        answer := idempotency._request('first_time', scope COLLATE "C", key, fingerprint, operation, ttl);
        -- Only the time spent waiting counts against the wait.
        IF answer.outcome = 'in_progress' AND wait > '0' THEN
            deadline := clock_timestamp() + idempotency._in_hours(wait);
            answer := idempotency._request('first_time', scope COLLATE "C", key, fingerprint, operation, ttl, wait => wait);
            wait := deadline - clock_timestamp();
        END IF;
        IF idempotency._may_be_ours(answer) THEN
            snapshot := idempotency._snapshot();
            is_clear := idempotency._caller_is_clear(scope COLLATE "C", key, answer, snapshot);
            PERFORM idempotency._refuse_recheck('first_time_batch', scope COLLATE "C", key, is_clear);
        END IF;
        IF idempotency._is_new(answer.outcome, answer.state, ordinal) THEN
            taken := taken || ordinal;
        END IF;
    END LOOP;

    RETURN QUERY SELECT n::integer, k FROM unnest(keys) WITH ORDINALITY m (k, n) JOIN unnest(taken) n USING (n) ORDER BY 1;
END $$;

COMMENT ON FUNCTION idempotency._is_new IS 'internal: the answer of first_time(), or its error';
COMMENT ON FUNCTION idempotency.first_time_batch IS 'first_time() for many keys: returns those that are new';

-- Wait for other writers, lock the record and return it if the token owns it.
-- "ending" is the state that the call would leave, with its values, by which a
-- repeated call is recognised.
CREATE OR REPLACE FUNCTION idempotency._lock_as_owner(
    scope text, key text, token uuid,
    ending text DEFAULT NULL, result jsonb DEFAULT NULL, status integer DEFAULT NULL, body bytea DEFAULT NULL)
    RETURNS idempotency._record LANGUAGE plpgsql AS $$
DECLARE
    old idempotency._record;
    at timestamptz;
    standing text;
BEGIN
    PERFORM idempotency._open();
    FOR pass IN 1 .. 2 LOOP
        SELECT false, NULL, k.* INTO old FROM idempotency.idempotency_keys k
         WHERE k.scope = _lock_as_owner.scope AND k.key = _lock_as_owner.key
           AND (k.scope, k.key) >= (idempotency._by_primary_key(_lock_as_owner.scope), _lock_as_owner.key)
           FOR UPDATE;
        EXIT WHEN FOUND OR pass = 2;

        -- Only an insert meets a record that is uncommitted, and waits for it, or
        -- newer than the snapshot, and raises 40001.  ID001 rolls the insert back.
        EXIT WHEN NOT idempotency._keeps_snapshot()
              AND NOT idempotency._key_is_locked(idempotency._key_lock(scope, key));
        INSERT INTO idempotency.idempotency_keys
               (scope, key, token, operation, state, attempt, takeover, erased,
                created_at, purge_after, lease_until, expires_at)
        VALUES (scope, key, token, '', 'released', 0, false, false, 'epoch', 'epoch', 'epoch', 'epoch')
        ON CONFLICT DO NOTHING;
        EXIT WHEN FOUND;
    END LOOP;

    at := clock_timestamp();
    standing := idempotency._decide_standing(old, token, at);
    IF standing = 'current' THEN
        RETURN old;
    ELSIF standing = 'stale' THEN
        PERFORM idempotency._count('stale_token');
        RAISE SQLSTATE 'ID001' USING
            MESSAGE = 'token does not own this key',
            DETAIL = CASE WHEN NOT idempotency._is_expired(old, at) THEN format('Attempt %s has another token.', old.attempt)
                          ELSE 'The key has no record, or it has expired.' END,
            HINT = 'Roll back the transaction.';
    ELSIF old.state = ending AND old.status IS NOT DISTINCT FROM status
          AND (old.erased OR (old.result, old.body) IS NOT DISTINCT FROM (result, body)) THEN
        RAISE SQLSTATE 'ID005' USING
            MESSAGE = 'this outcome is already recorded',
            HINT = 'Roll back the transaction, and treat the call as successful.';
    END IF;
    RAISE SQLSTATE 'ID002' USING
        MESSAGE = 'token is already spent',
        DETAIL = 'Its attempt has ended, and this call does not repeat the one that ended it.';
END $$;

CREATE OR REPLACE FUNCTION idempotency._check_owner_call(call text, scope text, key text, token uuid)
    RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM idempotency._require_closed(), idempotency._check_key(scope, key),
            idempotency._check_not_null('token', token IS NULL), idempotency._check_writable(call);
END $$;

CREATE OR REPLACE FUNCTION idempotency._end_attempt(
    call text, ending text, scope text, key text, token uuid, result jsonb, status integer, body bytea)
    RETURNS void LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    old idempotency._record;
    ended_at timestamptz;
    expiry timestamptz;
BEGIN
    PERFORM idempotency._check_owner_call(call, scope, key, token),
            idempotency._check_payload('result with body', result, body);
    old := idempotency._lock_as_owner(scope, key, token, ending, result, status, body);
    ended_at := clock_timestamp();
    expiry := ended_at + idempotency._in_hours(old.expires_at - old.lease_until);
    IF old.erased THEN
        result := NULL;
        body := NULL;
    END IF;

    UPDATE idempotency.idempotency_keys k
       SET state = ending, lease_until = ended_at, expires_at = expiry,
           result = _end_attempt.result, status = _end_attempt.status, body = _end_attempt.body,
           checkpoint = CASE WHEN ending = 'released' THEN k.checkpoint END
     WHERE k.scope = _end_attempt.scope AND k.key = _end_attempt.key
       AND (k.scope, k.key) >= (idempotency._by_primary_key(_end_attempt.scope), _end_attempt.key);
    IF NOT FOUND THEN
        PERFORM idempotency._write_was_cancelled();
    END IF;
    PERFORM idempotency._count(ending);
END $$;

COMMENT ON FUNCTION idempotency._lock_as_owner IS 'internal: lock a record that a token owns, or raise';
COMMENT ON FUNCTION idempotency._check_owner_call IS 'internal: refuse a bad scope, key or token';
COMMENT ON FUNCTION idempotency._end_attempt IS 'internal: the work of complete(), fail() and release()';

CREATE OR REPLACE FUNCTION idempotency.complete(
    scope text, key text, token uuid,
    result jsonb DEFAULT NULL, status integer DEFAULT NULL, body bytea DEFAULT NULL)
    RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
#variable_conflict use_variable
DECLARE
    at timestamptz;
BEGIN
    -- The shortcut for a small result.  Only good arguments find a row, and one
    -- that nobody has locked is not waited for.  In UTC a day has 24 hours.
    IF idempotency._require_closed() AND coalesce(pg_column_size(result #> '{}'), 0) + coalesce(octet_length(body), 0)
       <= least(60000, pg_size_bytes(nullif(current_setting('idempotency.max_result_size', true), '')))
       AND current_setting('transaction_read_only') = 'off' THEN
        IF NOT idempotency._has_citus() THEN
            LOCK ONLY idempotency.idempotency_keys IN ROW EXCLUSIVE MODE;
        END IF;
        at := clock_timestamp();
        UPDATE idempotency.idempotency_keys k
           SET state = 'completed', result = result, status = status, body = body, checkpoint = NULL, lease_until = at,
               expires_at = timezone(interval '0', timezone(interval '0', at) + (k.expires_at - k.lease_until))
         WHERE k.scope = scope COLLATE "C" AND k.key = key COLLATE "C"
           AND (idempotency._has_no_added_index()
                OR (k.scope, k.key) >= (idempotency._by_primary_key(scope COLLATE "C"), key COLLATE "C"))
           AND k.token = token AND k.state = 'processing' AND k.expires_at > at AND NOT k.erased AND k.xmax = '0';
        IF FOUND THEN
            IF NOT idempotency._has_citus() THEN
                PERFORM FROM idempotency._tally WHERE outcome = 'completed';
            END IF;
            RETURN;
        END IF;
    END IF;
    PERFORM idempotency._end_attempt('complete', 'completed', scope COLLATE "C", key, token, result, status, body);
END $$;

CREATE OR REPLACE FUNCTION idempotency.fail(
    scope text, key text, token uuid,
    result jsonb DEFAULT NULL, status integer DEFAULT NULL, body bytea DEFAULT NULL)
    RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM idempotency._end_attempt('fail', 'failed', scope COLLATE "C", key, token, result, status, body);
END $$;

CREATE OR REPLACE FUNCTION idempotency.release(scope text, key text, token uuid)
    RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM idempotency._end_attempt('release', 'released', scope COLLATE "C", key, token, NULL, NULL, NULL);
END $$;

CREATE OR REPLACE FUNCTION idempotency.checkpoint(scope text, key text, token uuid, checkpoint jsonb)
    RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    wanted_scope text COLLATE "C" := scope;
    wanted_key text COLLATE "C" := key;
    progress ALIAS FOR checkpoint;
BEGIN
    PERFORM idempotency._require_closed(), idempotency._check_owner_call('checkpoint', scope, key, token),
            idempotency._check_not_null('checkpoint', progress IS NULL),
            idempotency._check_payload('checkpoint', progress, NULL),
            idempotency._lock_as_owner(wanted_scope, wanted_key, token);

    UPDATE idempotency.idempotency_keys k SET checkpoint = CASE WHEN NOT k.erased THEN progress END
     WHERE k.scope = wanted_scope AND k.key = wanted_key
       AND (k.scope, k.key) >= (idempotency._by_primary_key(wanted_scope), wanted_key);
    IF NOT FOUND THEN
        PERFORM idempotency._write_was_cancelled();
    END IF;
END $$;

CREATE OR REPLACE FUNCTION idempotency.extend(scope text, key text, token uuid, lease interval DEFAULT NULL)
    RETURNS timestamptz
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
<<extend>>
DECLARE
    scope text COLLATE "C" := scope;
    key text COLLATE "C" := key;
    old idempotency._record;
    ttl interval;
    deadline timestamptz;
    expiry timestamptz;
BEGIN
    PERFORM idempotency._check_owner_call('extend', scope, key, token);
    lease := idempotency._duration('lease', lease);
    old := idempotency._lock_as_owner(scope, key, token);
    ttl := idempotency._in_hours(old.expires_at - old.lease_until);
    deadline := clock_timestamp() + (idempotency._apply_policy(old.operation, ttl, lease)).lease;
    expiry := deadline + ttl;

    UPDATE idempotency.idempotency_keys k SET lease_until = deadline, expires_at = expiry
     WHERE k.scope = extend.scope AND k.key = extend.key
       AND (k.scope, k.key) >= (idempotency._by_primary_key(extend.scope), extend.key);
    IF NOT FOUND THEN
        PERFORM idempotency._write_was_cancelled();
    END IF;
    RETURN deadline;
END $$;

-- run() keeps its caller's rights and search path for the work, and leaves the
-- rest to these three.  The level application may call them, so they do nothing
-- that claim() and complete() would not.

-- The work's name, which is spelled as in SQL, as a regprocedure's text.
CREATE OR REPLACE FUNCTION idempotency._run_signature(work text) RETURNS text
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    names text[];
BEGIN
    PERFORM idempotency._require_closed(), idempotency._check_text('work', work);
    names := parse_ident(work);
    IF cardinality(names) > 2 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'work has too many dotted names',
            HINT = 'Give a function''s name, with or without its schema.';
    END IF;
    RETURN concat(quote_ident(names[1]), '.' || quote_ident(names[2]), '(pg_catalog.jsonb)');
END $$;

CREATE OR REPLACE FUNCTION idempotency._run_claim(
    scope text, key text, request jsonb, work text, operation text, ttl interval, wait interval, subject text,
    routine oid, caller name)
    RETURNS idempotency.claim_result
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    fits boolean;
    routine_name name;
    answer idempotency.claim_result;
BEGIN
    IF idempotency._require_closed() AND request IS NULL THEN
        PERFORM idempotency._check_not_null('request', true);
    END IF;
    SELECT prokind = 'f' AND prorettype = 'jsonb'::regtype AND NOT proretset, proname INTO fits, routine_name
      FROM pg_proc WHERE oid = routine AND prokind <> 'p';
    IF NOT FOUND THEN
        RAISE undefined_function USING
            MESSAGE = format('function %s(jsonb) does not exist', work),
            HINT = 'The work must be a function of one jsonb argument, on your search path or named with its schema.';
    ELSIF NOT fits THEN
        RAISE wrong_object_type USING MESSAGE = format('%s(jsonb) is not a function that returns one jsonb', work);
    ELSIF NOT has_function_privilege(caller, routine, 'EXECUTE') THEN
        RAISE insufficient_privilege USING MESSAGE = format('permission denied for function %s', routine_name);
    END IF;

    answer := idempotency._request('run', scope COLLATE "C", key, idempotency.fingerprint(request), operation,
                                   ttl, wait => wait, subject => subject);
    IF answer.outcome = 'acquired' THEN
        PERFORM set_config('idempotency_portable.at_work',
                           (idempotency._key_lock(scope, key) || idempotency._at_work())::text, true);
    END IF;
    RETURN answer;
END $$;

CREATE OR REPLACE FUNCTION idempotency._run_complete(scope text, key text, token uuid, result jsonb)
    RETURNS idempotency.claim_result
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    answer idempotency.claim_result;
BEGIN
    PERFORM idempotency.complete(scope, key, token, result),
            set_config('idempotency_portable.at_work', (idempotency._at_work())[2:]::text, true);
    SELECT 'acquired', NULL, k.attempt, k.state, k.result, NULL, NULL, NULL, NULL, k.created_at, k.expires_at
      INTO answer FROM idempotency.idempotency_keys k
     WHERE k.scope = _run_complete.scope COLLATE "C" AND k.key = _run_complete.key COLLATE "C"
       AND (k.scope, k.key) >= (idempotency._by_primary_key(_run_complete.scope COLLATE "C"), _run_complete.key COLLATE "C");
    RETURN answer;
END $$;

-- The search path is the caller's, so every name here has its schema.
CREATE OR REPLACE FUNCTION idempotency.run(
    scope text, key text, request jsonb, work text, operation text DEFAULT '',
    ttl interval DEFAULT NULL, wait interval DEFAULT NULL, subject text DEFAULT NULL)
    RETURNS SETOF idempotency.claim_result ROWS 1 LANGUAGE plpgsql AS $$
DECLARE
    routine pg_catalog.regproc := pg_catalog.to_regprocedure(idempotency._run_signature(work));
    answer idempotency.claim_result :=
        idempotency._run_claim(scope, key, request, work, operation, ttl, wait, subject, routine, current_user);
    result pg_catalog.jsonb;
    work_mem pg_catalog.text;
BEGIN
    IF answer.token IS NOT NULL THEN
        EXECUTE pg_catalog.format('SELECT %s($1)', routine) INTO result USING request;
        answer := idempotency._run_complete(scope, key, answer.token, result);
    END IF;

    -- As in claim(), but a SET clause would reach the work.
    IF pg_catalog.pg_column_size(answer) OPERATOR(pg_catalog.>) 60000 THEN
        work_mem := pg_catalog.current_setting('work_mem');
        SET LOCAL work_mem = '1GB';
    END IF;
    RETURN NEXT answer;
    IF work_mem IS NOT NULL THEN
        PERFORM pg_catalog.set_config('work_mem', work_mem, true);
    END IF;
END $$;

COMMENT ON FUNCTION idempotency._run_signature IS 'internal: the signature that run() looks for';
COMMENT ON FUNCTION idempotency._run_claim IS 'internal: what run() does before the work';
COMMENT ON FUNCTION idempotency._run_complete IS 'internal: what run() does after the work';
COMMENT ON FUNCTION idempotency.run IS 'claim a key, call a function with the request and store what it returns';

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

-- The payload's text, with exponents in its long numbers.  Each value comes
-- before those in it, whose places are marked with U+0001: JSON always escapes that.
CREATE OR REPLACE FUNCTION idempotency._short_text(payload jsonb) RETURNS text
    IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql AS $$
DECLARE
    marked text;
    parts text[];
    written text[];
    -- A stack of the text that follows each open mark.
    following text[] := '{""}';
    top integer := 1;
BEGIN
    FOR marked IN
        SELECT CASE jsonb_typeof(value)
               WHEN 'object' THEN '{' || array_to_string(ARRAY(SELECT to_json(jsonb_object_keys(value)) || E':\x01'), ',') || '}'
               WHEN 'array' THEN '[' || rtrim(repeat(E'\x01,', jsonb_array_length(value)), ',') || ']'
               WHEN 'number' THEN idempotency._canonical_number(value::numeric)
               ELSE value::text END
          FROM (SELECT jsonb_path_query(payload, 'strict $.**')) nodes (value)
    LOOP
        parts := string_to_array(marked, E'\x01');
        following[top] := parts[cardinality(parts)] || following[top];
        FOR i IN REVERSE cardinality(parts) - 1 .. 1 LOOP
            top := top + 1;
            following[top] := parts[i];
        END LOOP;
        written := array_append(written, following[top]);
        top := top - 1;
    END LOOP;
    RETURN array_to_string(written, '');
END $$;

-- The paths spell their question mark as an escape, since some drivers would
-- take it for a parameter.
CREATE OR REPLACE FUNCTION idempotency._canonical(payload jsonb) RETURNS text
    IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql AS $$
BEGIN
    IF payload IS NULL THEN
        PERFORM idempotency._check_not_null('payload', true);
    ELSIF jsonb_path_exists(payload, E'strict $.**{1000} \x3f (@.type() == "object" || @.type() == "array")') THEN
        RAISE program_limit_exceeded USING
            MESSAGE = 'payload is nested too deeply', DETAIL = 'The limit is 1000 levels.';
    END IF;

    -- A cast writes out every zero of 1e131000, or of 0e-16000.  A path cannot ask
    -- for a number's scale, but a quotient has as many places as its dividend.
    IF jsonb_path_exists(payload, E'strict $.** \x3f (@.type() == "number"
           && (@.abs() > 1e40 || (@ * 0 + 1) / 3 > 0.3333333333333333333333333333333333333333))') THEN
        RETURN idempotency._canonical_source(idempotency._short_text(payload), NULL);
    END IF;
    RETURN idempotency._canonical_source(payload::text, NULL);
END $$;

-- After 20 bytes, the binary form of an array has each element behind its length.
-- The bits are those of version 8, and of RFC 9562's variant.
CREATE OR REPLACE FUNCTION idempotency._derive_key(scope text, key text, step text) RETURNS uuid STABLE PARALLEL SAFE
    RETURN encode(set_bit(set_bit(set_bit(set_bit(set_bit(set_bit(
               substr(sha256(substr(array_send(
                   ARRAY[convert_to(scope, 'UTF8'), convert_to(key, 'UTF8'), convert_to(step, 'UTF8')]), 21)), 1, 16),
               55, 1), 54, 0), 53, 0), 52, 0), 71, 1), 70, 0), 'hex')::uuid;

COMMENT ON FUNCTION idempotency._short_text IS 'internal: the text of a payload that has long numbers';
COMMENT ON FUNCTION idempotency._canonical IS 'internal: the work of canonical_json()';

-- These three are SECURITY DEFINER only to reach the internal functions.

CREATE OR REPLACE FUNCTION idempotency.canonical_json(payload jsonb)
    RETURNS text IMMUTABLE PARALLEL SAFE
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN idempotency._canonical(payload);
END $$;

CREATE OR REPLACE FUNCTION idempotency.fingerprint(payload jsonb, ignore text[] DEFAULT '{}')
    RETURNS bytea IMMUTABLE PARALLEL SAFE
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF cardinality(ignore) > 0 AND jsonb_typeof(payload) = 'object' THEN
        payload := payload - ARRAY(SELECT unnest(ignore));
    END IF;
    RETURN sha256(convert_to(idempotency._canonical(payload), 'UTF8'));
END $$;

CREATE OR REPLACE FUNCTION idempotency.derive_key(scope text, key text, step text DEFAULT '')
    RETURNS uuid IMMUTABLE PARALLEL SAFE
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF (octet_length(scope) BETWEEN 1 AND 255 AND octet_length(key) BETWEEN 1 AND 255
        AND octet_length(step) <= 255) IS NOT TRUE THEN
        PERFORM idempotency._check_key(scope, key), idempotency._check_text('step', step, 0);
    END IF;
    RETURN idempotency._derive_key(scope, key, step);
END $$;

-- JSON text in canonical form.
--
-- A query for each object would be slow, so jsonb is made to do the work.  It
-- drops repeated names, and orders names of equal length by their bytes.  Each
-- string is therefore replaced by a slot for format().  The slots have one
-- width, and are numbered in the order of the names:
--
--     {"b": "x", "aa": 1}   becomes   {"% 2$s": "% 3$s", "% 1$s": 1}
--
-- jsonb sorts this template, its spaces are dropped, and format() fills the
-- slots.  So the cost depends on the size of the text, and not on its depth.
--
-- PL/pgSQL prepares an expression anew in each transaction that reaches it,
-- which is most of the cost of a small payload.  Rare work stays behind an IF.

-- IMMUTABLE so that the planner asks, and not each call.
CREATE OR REPLACE FUNCTION idempotency._in_utf8() RETURNS boolean IMMUTABLE PARALLEL SAFE
    RETURN getdatabaseencoding() = 'UTF8';

CREATE OR REPLACE FUNCTION idempotency._slot(number integer, width integer) RETURNS text STABLE PARALLEL SAFE
    RETURN format('%%%*s$s', width, number);

-- ECMAScript's notation, with every digit of the exact value.  An exponent's
-- digits come from the binary form, as the text of 1e131000 is 131 kB long.
CREATE OR REPLACE FUNCTION idempotency._canonical_number(number numeric) RETURNS text
    IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql AS $$
DECLARE
    sent bytea;
    groups text[];
    digits text;
    exponent integer;
BEGIN
    IF number = 0 OR abs(number) >= 1e-6 AND abs(number) < 1e21 THEN
        RETURN trim_scale(number);
    END IF;

    -- Two bytes each: a count, the weight, the sign, the scale, and digits to base 10,000.
    sent := numeric_send(number);
    FOR i IN 8 .. length(sent) - 1 BY 2 LOOP
        groups := array_append(groups, lpad((get_byte(sent, i) * 256 + get_byte(sent, i + 1))::text, 4, '0'));
    END LOOP;
    exponent := ((get_byte(sent, 2) # 128) * 256 + get_byte(sent, 3) - 32768) * 4 + length(ltrim(groups[1], '0')) - 1;
    digits := btrim(array_to_string(groups, ''), '0');
    RETURN concat(CASE WHEN number < 0 THEN '-' END, left(digits, 1), '.' || nullif(substr(digits, 2), ''),
                  CASE WHEN exponent > 0 THEN 'e+' ELSE 'e' END, exponent);
END $$;

-- Bytes that sort as the name does in UTF-16.  That is UTF-8's order, except
-- that U+E000 to U+FFFF, which begin with the byte EE or EF, come last.
CREATE OR REPLACE FUNCTION idempotency._sort_key(name text) RETURNS bytea STABLE PARALLEL SAFE
    RETURN decode(replace(replace(replace(encode(convert_to(name, 'UTF8'), 'escape'),
        E'\\\\', E'\\134'), E'\\356', E'\\376'), E'\\357', E'\\377'), 'escape');

-- Where the strings are in JSON that was split at its quotes: first the names,
-- in their order, and then the values.  The sort takes less memory than jsonb
-- does, and must not write the payload to disk.
CREATE OR REPLACE FUNCTION idempotency._string_places(parts text[]) RETURNS integer[]
    IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql SET work_mem = '1GB' SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN ARRAY(SELECT place
                   FROM (SELECT generate_series(0, cardinality(parts)), unnest(''::text || parts), unnest(parts))
                        neighbours (place, part, following)
                  WHERE place % 2 = 0 AND place > 0
                  ORDER BY CASE WHEN strpos(following, ':') > 0 THEN idempotency._sort_key(part) END);
END $$;

-- A template less what the JSON Pointers name.
CREATE OR REPLACE FUNCTION idempotency._without(template jsonb, fillers text[], width integer, ignore text[])
    RETURNS jsonb IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql AS $$
DECLARE
    pointer text;
    step text;
    path text[];
    in_array boolean;
BEGIN
    <<pointers>>
    FOREACH pointer IN ARRAY ignore LOOP
        path := '{}';
        FOREACH step IN ARRAY (string_to_array(pointer, '/'))[2:] LOOP
            in_array := jsonb_typeof(template #> path) = 'array';
            IF in_array THEN
                -- The operators take more for an index than a pointer does.
                CONTINUE pointers WHEN step !~ '^(0|[1-9][0-9]*)$';
            ELSE
                step := replace(replace(step, '~1', '/'), '~0', '~');
                IF NOT idempotency._in_utf8() THEN
                    step := idempotency._to_ascii(convert_to(step, 'UTF8'));
                END IF;
                -- A name that is nowhere in the text gets a slot with no number.
                step := idempotency._slot(array_position(fillers, step), width);
            END IF;
            path := path || step;
        END LOOP;
        IF pointer <> '' AND template #> path IS NOT NULL THEN
            template := CASE WHEN in_array THEN jsonb_set(template, path, 'null') ELSE template #- path END;
        END IF;
    END LOOP;
    RETURN template;
END $$;

-- The source must be valid as json.  An escape or a number that jsonb would
-- refuse raises jsonb's error.
CREATE OR REPLACE FUNCTION idempotency._canonical_source(source text, ignore text[]) RETURNS text
    IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql AS $$
DECLARE
    escaped boolean := source LIKE E'%\\\\%';
    width integer := 4;
    has_marks boolean;
    parts text[];
    place integer;
    fillers text[];
    template text;
BEGIN
    -- The strings come to lie at the even places.
    IF escaped THEN
        parts := string_to_array(replace(replace(source, E'\\\\', E'\\u005c'), E'\\"', E'\\u0022'), '"');
        FOR i IN 2 .. cardinality(parts) BY 2 LOOP
            CONTINUE WHEN strpos(parts[i], E'\\') = 0;
            parts[i] := ('"' || parts[i] || '"')::jsonb #>> '{}';
        END LOOP;
        source := array_to_string(parts, '');
    ELSE
        parts := string_to_array(source, '"');
    END IF;

    -- A tsvector sorts by bytes with no query, but its entries must be short and not empty.
    IF octet_length(source) < 2000 AND idempotency._in_utf8() AND source !~ $r$[\ue000-\uffff]$r$ THEN
        fillers := '{""}' || tsvector_to_array(array_to_tsvector(array_remove(parts, '')));
        FOR i IN 2 .. cardinality(parts) BY 2 LOOP
            parts[i] := idempotency._slot(width_bucket(parts[i] COLLATE "C", fillers), width);
        END LOOP;
    ELSE
        width := length(cardinality(parts)::text);
        fillers := '{""}';
        FOREACH place IN ARRAY idempotency._string_places(parts) LOOP
            IF parts[place] <> fillers[cardinality(fillers)] THEN
                fillers := array_append(fillers, parts[place]);
            END IF;
            parts[place] := idempotency._slot(cardinality(fillers), width);
        END LOOP;
    END IF;
    template := array_to_string(parts, '"');

    -- If jsonb might write a number in another way, each but the plain integers
    -- gets a slot too.  Its marks say which quotes are to be dropped.
    has_marks := template ~ '[0-9][eE]|[.][0-9]*0[^0-9]|[.][0-9]*0$|[.]0{6}|[0-9]{22}';
    IF has_marks THEN
        parts := string_to_array(regexp_replace(template, '-*[0-9]+[.eE][-+eE0-9]+|-*[0-9]{22,}', E'#\\&#', 'g'), '#');
        FOR i IN 2 .. cardinality(parts) BY 2 LOOP
            fillers := array_append(fillers, idempotency._canonical_number(parts[i]::numeric));
            parts[i] := '"<' || idempotency._slot(cardinality(fillers), 0) || '>"';
        END LOOP;
        template := array_to_string(parts, '');
    END IF;

    IF ignore <> '{}' THEN
        template := idempotency._without(template::jsonb, fillers, width, ignore);
    ELSE
        template := template::jsonb;
    END IF;

    IF escaped THEN
        FOR i IN 1 .. cardinality(fillers) LOOP
            fillers[i] := left(substr(to_json(fillers[i])::text, 2), -1);
        END LOOP;
    END IF;
    IF has_marks THEN
        template := replace(replace(template, '"<', ''), '>"', '');
    END IF;
    RETURN format(replace(template, ' ', ''), VARIADIC fillers);
END $$;

COMMENT ON FUNCTION idempotency._in_utf8 IS 'internal: whether the database is in UTF-8';
COMMENT ON FUNCTION idempotency._slot IS 'internal: the place of a string in a template';
COMMENT ON FUNCTION idempotency._canonical_number IS 'internal: a number as canonical_json() writes it';
COMMENT ON FUNCTION idempotency._sort_key IS 'internal: the sort key of a member name';
COMMENT ON FUNCTION idempotency._string_places IS 'internal: the order of the strings in JSON text';
COMMENT ON FUNCTION idempotency._without IS 'internal: a template less its ignored members';
COMMENT ON FUNCTION idempotency._canonical_source IS 'internal: valid JSON text in canonical form';

-- Most requests are JSON as libraries write it: with no spacing, no escapes, short
-- names and plain numbers.  That needs no slots, and so no loop over its strings.
-- jsonb orders names of equal length by their bytes, so it is enough to pad each
-- string with spaces.  Its own spaces are meanwhile written as DEL:
--
--     {"b":"x y","aa":1}   becomes   {"b    ":"x_y  ","aa   ":1}
--
-- Returns NULL for any other text.  Text that is not JSON may instead raise an error.
CREATE OR REPLACE FUNCTION idempotency._canonical_compact(source text) RETURNS text
    IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql AS $$
DECLARE
    parts text[];
    padded text;
BEGIN
    IF octet_length(source) < 65536 AND source !~ $r$[\\\x7f]|": |[0-9]{22}|[.]0{6}$r$ THEN
        parts := string_to_array(replace(source, ' ', E'\x7f'), '"');
        padded := format(repeat('%s"%-24s"', cardinality(parts) / 2) || '%s', VARIADIC parts);

        -- Each name is ASCII and was padded, and jsonb writes each number as we do.
        IF padded ~ E'^([][{},\n]|"[!#-~]* +":|("[^"]*"|[a-z]+|[-0-9]+([.][0-9]*[1-9])*)[]},])*$' THEN
            -- Runs go first, because each match costs the same.
            RETURN replace(replace(replace(padded::jsonb::text, '      ', ''), ' ', ''), E'\x7f', ' ');
        END IF;
    END IF;
    RETURN NULL;
END $$;

COMMENT ON FUNCTION idempotency._canonical_compact IS 'internal: compact JSON text in canonical form';

-- fingerprint_request(), as docs/fingerprints.md defines it.  Bytes are handled
-- as text in encode()'s "escape" form, which is ASCII in every database.

CREATE OR REPLACE FUNCTION idempotency._counted(value bytea) RETURNS bytea IMMUTABLE
    RETURN int4send(length(value)) || value;

-- Rewrites each %XX in the escape form.  An encoded "&" or "=" stays an escape,
-- so that it is not taken for a separator.
CREATE OR REPLACE FUNCTION idempotency._percents_to_escapes(escaped text) RETURNS text
    IMMUTABLE LANGUAGE plpgsql AS $$
DECLARE
    parts text[] := string_to_array(escaped, '%');
BEGIN
    FOR i IN 2 .. cardinality(parts) LOOP
        parts[i] := CASE WHEN length(parts[i]) < 2 OR ltrim(left(parts[i], 2), '0123456789abcdefABCDEF') <> ''
                         THEN '%' || parts[i]
                         ELSE CASE left(parts[i], 2) WHEN '26' THEN E'\\046' WHEN '3d' THEN E'\\075' WHEN '3D' THEN E'\\075'
                                  ELSE encode(decode(left(parts[i], 2), 'hex'), 'escape') END || substr(parts[i], 3) END;
    END LOOP;
    RETURN array_to_string(parts, '');
END $$;

CREATE OR REPLACE FUNCTION idempotency._pairs(form bytea, ignore text[]) RETURNS bytea
    IMMUTABLE LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    escaped text := replace(encode(form, 'escape'), '+', ' ');
    ignored bytea[] := '{}';
BEGIN
    IF strpos(escaped, '%') > 0 THEN
        escaped := idempotency._percents_to_escapes(escaped);
    END IF;
    IF cardinality(ignore) > 0 THEN
        ignored := ARRAY(SELECT convert_to(replace(replace(substr(p, 2), '~1', '/'), '~0', '~'), 'UTF8')
                           FROM unnest(ignore) p WHERE p ~ '^/[^/]*$');
    END IF;
    RETURN (SELECT coalesce(string_agg(idempotency._counted(name) || idempotency._counted(value), '' ORDER BY name, n), '')
              FROM (SELECT decode(split_part(pair, '=', 1), 'escape'),
                           decode(substr(pair, strpos(pair || '=', '=') + 1), 'escape'), n
                      FROM string_to_table(escaped, '&') WITH ORDINALITY sent (pair, n)
                     WHERE pair <> '' OFFSET 0) pairs (name, value, n)
             WHERE name <> ALL (ignored));
END $$;

-- Where the database is not in UTF-8, jsonb cannot hold every character.  There
-- each byte from DEL up becomes DEL and its three octal digits.  The bytes EE
-- and EF become FE and FF, so that names keep their order in UTF-16.
CREATE OR REPLACE FUNCTION idempotency._to_ascii(utf8 bytea) RETURNS text IMMUTABLE
    RETURN replace(replace(replace(replace(replace(replace(encode(utf8, 'escape'),
        E'\\\\', E'\\134'), E'\x7f', E'\\177'), E'\\356', E'\\376'), E'\\357', E'\\377'), E'\\', E'\x7f'), E'\x7f134', E'\\');

CREATE OR REPLACE FUNCTION idempotency._from_ascii(ascii text) RETURNS bytea IMMUTABLE
    RETURN decode(replace(replace(replace(replace(ascii,
        E'\\', E'\\\\'), E'\x7f', E'\\'), E'\\376', E'\\356'), E'\\377', E'\\357'), 'escape');

-- The same for JSON, whose escapes can stand for such characters too.
CREATE OR REPLACE FUNCTION idempotency._json_to_ascii(utf8 bytea) RETURNS text
    IMMUTABLE LANGUAGE sql AS $$
    SELECT string_agg(CASE WHEN c >= 127 AND c NOT BETWEEN 55296 AND 57343 THEN idempotency._to_ascii(btrim(int8send(
               CASE WHEN c = 127 THEN 64 WHEN c < 2048 THEN 49280 WHEN c < 65536 THEN 14712960 ELSE 4034953344 END
               + CASE WHEN c = 127 THEN 63 ELSE c % 64 + c / 64 % 64 * 256 + c / 4096 % 64 * 65536 + c / 262144 * 16777216 END),
               decode('00', 'hex'))) ELSE m[1] END, '' ORDER BY n)
      FROM regexp_matches(idempotency._to_ascii(utf8),
               $r$(\\u([dD][89abAB][0-9a-fA-F]{2})\\u([dD][c-fC-F][0-9a-fA-F]{2})|\\u([0-9a-fA-F]{4})|\\.{0,1}|[^\\]+)$r$,
               'g') WITH ORDINALITY tokens (m, n),
           coalesce(('x' || m[4])::bit(16)::integer,
                    ('x' || m[2])::bit(16)::integer % 1024 * 1024 + ('x' || m[3])::bit(16)::integer % 1024 + 65536) c
$$;

-- Whether text that may be JSON has more than 1000 levels.
CREATE OR REPLACE FUNCTION idempotency._too_deep(source text) RETURNS boolean
    IMMUTABLE LANGUAGE plpgsql AS $$
DECLARE
    brackets bytea;
    stretch text;
    start integer := 1;
    depth integer := 0;
BEGIN
    source := replace(source, '{', '[');
    IF octet_length(source) - octet_length(replace(source, '[', '')) <= 1000 THEN
        RETURN false;
    END IF;

    -- Escapes go before strings do, so that only one quote can be left without its twin.
    source := replace(replace(replace(source, E'\\\\', ''), E'\\"', ''), '}', ']');
    brackets := convert_to(regexp_replace(replace(source, ',', ''), '"[^"]*"|[^]["]+', '', 'g'), 'UTF8');
    -- A stretch is so long that only its last bracket can pass the limit.
    WHILE depth BETWEEN 0 AND 1000 AND start <= length(brackets) LOOP
        stretch := encode(substr(brackets, start, 1001 - depth), 'escape');
        start := start + octet_length(stretch);
        depth := depth + octet_length(stretch) - 2 * octet_length(replace(stretch, '[', ''));
    END LOOP;
    RETURN depth > 1000;
END $$;

-- JSON text in canonical form, or NULL if it is refused.
CREATE OR REPLACE FUNCTION idempotency._canonical_text(body bytea, ignore text[]) RETURNS bytea
    IMMUTABLE LANGUAGE plpgsql AS $$
DECLARE
    source text;
    canonical text;
BEGIN
    BEGIN
        IF idempotency._in_utf8() THEN
            source := convert_from(body, 'UTF8');
        ELSE
            source := idempotency._json_to_ascii(convert(body, 'UTF8', 'UTF8'));
        END IF;
        -- Count the levels first, or max_stack_depth would decide.
        IF length(body) > 1000 THEN
            IF idempotency._too_deep(source) THEN
                RETURN NULL;
            END IF;
        END IF;
        IF idempotency._in_utf8() AND ignore IS NULL THEN
            canonical := idempotency._canonical_compact(source);
            IF canonical IS NOT NULL THEN
                RETURN convert_to(canonical, 'UTF8');
            END IF;
        END IF;
        -- Only PostgreSQL 16 and later take this exponent, and none takes the next.
        IF source LIKE '%1073741823%' THEN
            PERFORM replace(source, '1073741823', '1073741824')::jsonb;
        END IF;
        IF idempotency._in_utf8() THEN
            RETURN convert_to(idempotency._canonical_source(source::json::text, ignore), 'UTF8');
        END IF;
        PERFORM source::jsonb;
    EXCEPTION WHEN data_exception THEN
        RETURN NULL;
    END;

    -- Here a pointer may have no UTF-8 form, and that error is the caller's.
    RETURN idempotency._from_ascii(idempotency._canonical_source(source, ignore));
END $$;

-- An upload's pieces, each behind its length, or NULL if it has no boundary.
CREATE OR REPLACE FUNCTION idempotency._pieces(body bytea, content_type text) RETURNS bytea
    IMMUTABLE LANGUAGE plpgsql AS $$
DECLARE
    boundary bytea := convert_to(btrim((regexp_match(content_type || ';',
                                        E';[ \t]*boundary[ \t]*(=([^;]*))*;', 'i'))[2], E' \t"'), 'UTF8');
BEGIN
    IF (length(body) BETWEEN 1 AND 134217728 AND length(boundary) BETWEEN 1 AND 255
        AND position(E'\n' IN boundary) = 0) IS NOT TRUE THEN
        RETURN NULL;
    END IF;
    -- A line feed in front lets the first line be a delimiter.  Every piece but
    -- the last gets back the one that ended it, and that first one is dropped.
    RETURN (SELECT string_agg(idempotency._counted(piece), '' ORDER BY place)
              FROM (SELECT substr(decode(part || CASE WHEN lead(true) OVER () THEN E'\n' ELSE '' END, 'escape'),
                                  1 + (place = 1)::integer), place
                      FROM string_to_table(E'\n' || encode(body, 'escape'), E'\n--' || encode(boundary, 'escape'))
                           WITH ORDINALITY parts (part, place)) pieces (piece, place));
END $$;

CREATE OR REPLACE FUNCTION idempotency._check_pointers(ignore text[]) RETURNS void
    IMMUTABLE LANGUAGE plpgsql AS $$
DECLARE
    pointer text;
    n integer := 0;
BEGIN
    FOREACH pointer IN ARRAY ignore LOOP
        n := n + 1;
        IF (pointer ~ '^(/([^~]|~[01])*)*$') IS NOT TRUE THEN
            RAISE invalid_parameter_value USING MESSAGE = format('entry %s of ignore is not a JSON Pointer', n),
                HINT = 'Begin each name with "/", as in /data/sent_at. In a name, write ~0 for "~" and ~1 for "/".';
        END IF;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION idempotency._fingerprint_request(body bytea, content_type text, target text, ignore text[])
    RETURNS bytea IMMUTABLE LANGUAGE plpgsql AS $$
DECLARE
    is_json boolean := content_type = 'application/json';
    type text;
    kind bytea := 'j';
    content bytea;
    path bytea := convert_to(target, 'UTF8');
    mark integer;
    pairs bytea := '';
BEGIN
    -- NULL costs less to test for than an empty array.
    IF ignore <> '{}' THEN
        PERFORM idempotency._check_pointers(ignore);
    ELSE
        ignore := NULL;
    END IF;

    -- The usual type needs no parsing.
    IF NOT is_json THEN
        type := lower(btrim(split_part(content_type, ';', 1), E' \t'));
        IF type LIKE 'multipart/%' THEN
            kind := 'm';
            content := idempotency._pieces(body, content_type);
        ELSIF type = 'application/json' OR type LIKE '%+json' THEN
            is_json := true;
        ELSIF type = 'application/x-www-form-urlencoded' AND length(body) BETWEEN 1 AND 33554432 THEN
            kind := 'f';
            content := idempotency._pairs(body, ignore);
        END IF;
    END IF;
    IF is_json AND length(body) BETWEEN 1 AND 33554432 THEN
        content := idempotency._canonical_text(
            CASE WHEN body LIKE decode('efbbbf', 'hex') || '%' THEN substr(body, 4) ELSE body END, ignore);
        IF content IS NOT NULL AND target = '' THEN
            RETURN sha256(content);
        END IF;
    END IF;

    IF target LIKE E'%\x3f%' THEN
        mark := position(decode('3f', 'hex') IN path);
        pairs := idempotency._pairs(substr(path, mark + 1), NULL);
        path := substr(path, 1, mark - 1);
    END IF;
    RETURN sha256(decode('00', 'hex') || CASE WHEN content IS NULL THEN 'b' ELSE kind END
                  || sha256(coalesce(content, body, '')) || idempotency._counted(path) || pairs);
END $$;

-- Not parallel safe, because it catches errors.
CREATE OR REPLACE FUNCTION idempotency.fingerprint_request(
        body bytea, content_type text DEFAULT NULL, target text DEFAULT '', ignore text[] DEFAULT '{}')
    RETURNS bytea IMMUTABLE
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF target IS NULL THEN
        PERFORM idempotency._check_not_null('target', true);
    END IF;
    RETURN idempotency._fingerprint_request(body, content_type COLLATE "C", target, ignore);
END $$;

COMMENT ON FUNCTION idempotency.fingerprint_request IS 'the fingerprint of an HTTP request''s body, path and query';
COMMENT ON FUNCTION idempotency._pieces IS 'internal: an upload in canonical form';
COMMENT ON FUNCTION idempotency._check_pointers IS 'internal: refuse what is not a JSON Pointer';
COMMENT ON FUNCTION idempotency._counted IS 'internal: bytes behind their length';
COMMENT ON FUNCTION idempotency._percents_to_escapes IS 'internal: undo percent-encoding';
COMMENT ON FUNCTION idempotency._pairs IS 'internal: a query or form in canonical form';
COMMENT ON FUNCTION idempotency._to_ascii IS 'internal: UTF-8 spelled in ASCII';
COMMENT ON FUNCTION idempotency._from_ascii IS 'internal: the reverse of _to_ascii()';
COMMENT ON FUNCTION idempotency._json_to_ascii IS 'internal: JSON spelled in ASCII';
COMMENT ON FUNCTION idempotency._too_deep IS 'internal: whether JSON text has too many levels';
COMMENT ON FUNCTION idempotency._canonical_text IS 'internal: JSON text in canonical form';

CREATE OR REPLACE FUNCTION idempotency.import_key(
    scope text, key text, fingerprint bytea, operation text DEFAULT '',
    any_payload boolean DEFAULT false, state text DEFAULT 'completed',
    result jsonb DEFAULT NULL, status integer DEFAULT NULL, body bytea DEFAULT NULL,
    finished_at timestamptz DEFAULT NULL, ttl interval DEFAULT NULL, subject text DEFAULT NULL)
    RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
<<import_key>>
DECLARE
    scope text COLLATE "C" := scope;
    key text COLLATE "C" := key;
    operation text COLLATE "C" := operation;
    state text COLLATE "C" := state;
    called_at timestamptz := clock_timestamp();
    new_token uuid := gen_random_uuid();
    expiry timestamptz;
    earliest_purge timestamptz;
BEGIN
    PERFORM idempotency._require_closed(), idempotency._check_request(scope, key, fingerprint, operation),
            idempotency._check_not_null('any_payload', any_payload IS NULL),
            idempotency._check_not_null('state', state IS NULL);
    IF any_payload AND fingerprint IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'fingerprint must be null with any_payload';
    ELSIF state NOT IN ('completed', 'failed', 'in_doubt') THEN
        RAISE invalid_parameter_value USING MESSAGE = 'state must be "completed", "failed" or "in_doubt"';
    ELSIF state = 'in_doubt' AND num_nonnulls(result, status, body) > 0 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'a key in doubt has no result, status or body';
    ELSIF NOT isfinite(finished_at) THEN
        RAISE invalid_parameter_value USING MESSAGE = 'finished_at must be finite';
    ELSIF subject IS NOT NULL THEN
        PERFORM idempotency._check_text('subject', subject);
    END IF;
    PERFORM idempotency._check_payload('result with body', result, body);
    ttl := (idempotency._apply_policy(operation, idempotency._duration('ttl', ttl), '0')).ttl;
    PERFORM idempotency._check_writable('import_key'), idempotency._open();

    -- The old store's clock may be ahead of ours.
    finished_at := least(finished_at, called_at);
    expiry := finished_at + ttl;
    earliest_purge := date_bin('1 s', expiry, timestamptz 'epoch');
    IF state = 'in_doubt' THEN
        state := 'processing';
    END IF;
    IF any_payload THEN
        fingerprint := '';
    END IF;

    IF idempotency._expired(state, false, expiry, called_at)
       OR EXISTS (SELECT FROM idempotency.idempotency_keys k
                   WHERE k.scope = import_key.scope AND k.key = import_key.key
                     AND (k.scope, k.key) >= (idempotency._by_primary_key(import_key.scope), import_key.key)
                     AND NOT idempotency._expired(k.state, k.takeover, k.expires_at, called_at)) THEN
        RETURN false;
    ELSIF NOT idempotency._announce(scope, key) THEN
        RETURN false;
    END IF;

    -- Wait for the purge: giving up would leave the key with no record.
    UPDATE idempotency.idempotency_keys k
       SET operation = import_key.operation, fingerprint = import_key.fingerprint, subject = import_key.subject,
           state = import_key.state, token = new_token, attempt = 1, takeover = false, erased = false,
           created_at = finished_at, purge_after = earliest_purge, lease_until = finished_at, expires_at = expiry,
           checkpoint = NULL, result = import_key.result, status = import_key.status, body = import_key.body
     WHERE k.scope = import_key.scope AND k.key = import_key.key
       AND (k.scope, k.key) >= (idempotency._by_primary_key(import_key.scope), import_key.key)
       AND idempotency._expired(k.state, k.takeover, k.expires_at, called_at);
    IF FOUND THEN
        RETURN true;
    END IF;

    INSERT INTO idempotency.idempotency_keys
           (scope, key, operation, fingerprint, subject, state, token, attempt, takeover, erased,
            created_at, purge_after, lease_until, expires_at, result, status, body)
    VALUES (scope, key, operation, fingerprint, subject, state, new_token, 1, false, false,
            finished_at, earliest_purge, finished_at, expiry, result, status, body)
    ON CONFLICT DO NOTHING;
    IF FOUND THEN
        RETURN true;
    ELSIF NOT idempotency._has_row(scope, key) THEN
        PERFORM idempotency._write_was_cancelled();
    END IF;
    RETURN false;
END $$;

COMMENT ON FUNCTION idempotency.import_key IS 'carry over a key from another store';

-- What only earlier releases call.  One of their calls may be running when an update
-- commits, and has by then chosen each function's language, so each keeps the one it had.

CREATE OR REPLACE FUNCTION idempotency._next_attempt(
    call text, old idempotency._record, request idempotency._record,
    ttl interval, lease interval, at timestamptz)
    RETURNS idempotency._record LANGUAGE plpgsql AS $$
BEGIN
    RETURN idempotency._apply_acquire(call, old, request, ttl, lease, at);
END $$;

-- NULL sends its caller the long way.
CREATE OR REPLACE FUNCTION idempotency._acquire_at_once(
    call text, scope text, key text, fingerprint bytea, operation text,
    ttl interval, lease interval, takeover boolean, subject text, token uuid, snapshot bytea)
    RETURNS idempotency.claim_result LANGUAGE plpgsql AS $$
BEGIN
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION idempotency._no_counters() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM idempotency.stats_reset();
END $$;

CREATE OR REPLACE FUNCTION idempotency._utf16_order(name text) RETURNS bytea
    IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql AS $$
BEGIN
    RETURN idempotency._sort_key(name);
END $$;

CREATE OR REPLACE FUNCTION idempotency._url_decode(escaped text) RETURNS bytea IMMUTABLE LANGUAGE plpgsql AS $$
BEGIN
    RETURN decode(idempotency._percents_to_escapes(escaped), 'escape');
END $$;

CREATE OR REPLACE FUNCTION idempotency._canonical_scalar(value jsonb) RETURNS text IMMUTABLE PARALLEL SAFE
    RETURN CASE jsonb_typeof(value) WHEN 'number' THEN idempotency._canonical_number(value::numeric)
                                    WHEN 'object' THEN chr(1) WHEN 'array' THEN chr(1) ELSE value::text END;

COMMENT ON FUNCTION idempotency._next_attempt IS 'internal: for calls of release 1.0';
COMMENT ON FUNCTION idempotency._acquire_at_once IS 'internal: for calls of release 1.1';
COMMENT ON FUNCTION idempotency._no_counters IS 'internal: for calls of releases 1.0 and 1.1';
COMMENT ON FUNCTION idempotency._utf16_order IS 'internal: for calls of releases 1.0 and 1.1';
COMMENT ON FUNCTION idempotency._url_decode IS 'internal: for calls of release 1.1';
COMMENT ON FUNCTION idempotency._canonical_scalar IS 'internal: for calls of release 1.1';

-- A whole scope, or its records of one key or subject.  Plain SQL, so that erasing
-- by subject uses an index on it if there is one.
CREATE OR REPLACE FUNCTION idempotency._erase(scope text, key text, subject text) RETURNS bigint
    LANGUAGE plpgsql SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    called_at timestamptz := clock_timestamp();
    erased_rows bigint;
BEGIN
    -- An expired record is absent to every caller, but the person's data is
    -- still in it until the purge comes by.  This goes first, so that the update
    -- finds a record that a concurrent writer brought back to life.
    DELETE FROM idempotency.idempotency_keys k
     WHERE k.scope = _erase.scope
       AND (_erase.key IS NULL
            OR (k.key = _erase.key AND (k.scope, k.key) >= (idempotency._by_primary_key(_erase.scope), _erase.key)))
       AND (_erase.subject IS NULL OR k.subject = _erase.subject)
       AND idempotency._expired(k.state, k.takeover, k.expires_at, called_at);

    UPDATE idempotency.idempotency_keys k
       SET erased = true, fingerprint = NULL, subject = NULL,
           checkpoint = NULL, result = NULL, body = NULL
     WHERE k.scope = _erase.scope
       AND (_erase.key IS NULL
            OR (k.key = _erase.key AND (k.scope, k.key) >= (idempotency._by_primary_key(_erase.scope), _erase.key)))
       AND (_erase.subject IS NULL OR k.subject = _erase.subject)
       AND NOT k.erased
       AND NOT idempotency._expired(k.state, k.takeover, k.expires_at, called_at);
    GET DIAGNOSTICS erased_rows = ROW_COUNT;

    RETURN erased_rows;
END $$;

CREATE OR REPLACE FUNCTION idempotency.erase(scope text, key text DEFAULT NULL, subject text DEFAULT NULL)
    RETURNS bigint
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM idempotency._require_closed(), idempotency._check_text('scope', scope);
    IF (key IS NULL) = (subject IS NULL) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'exactly one of key and subject must be given',
            HINT = 'To erase a whole scope, call idempotency.erase_scope().';
    END IF;
    PERFORM idempotency._check_text(CASE WHEN key IS NULL THEN 'subject' ELSE 'key' END,
                                    coalesce(key, subject));
    RETURN idempotency._erase(scope COLLATE "C", key, subject);
END $$;

CREATE OR REPLACE FUNCTION idempotency.erase_scope(scope text) RETURNS bigint
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM idempotency._require_closed(), idempotency._check_text('scope', scope);
    RETURN idempotency._erase(scope COLLATE "C", NULL, NULL);
END $$;

COMMENT ON FUNCTION idempotency._erase IS 'internal: the work of erase() and erase_scope()';
COMMENT ON FUNCTION idempotency.erase_scope IS 'remove the payload of all keys of a scope';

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
    PERFORM idempotency._require_closed(), idempotency._check_key(scope, key);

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

CREATE OR REPLACE FUNCTION idempotency.list_keys(
    scope text, subject text DEFAULT NULL, after_key text DEFAULT '', max_keys integer DEFAULT 100)
    RETURNS SETOF idempotency.key_record ROWS 100
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_custom_plan AS $$
<<list_keys>>
DECLARE
    scope text COLLATE "C" := scope;
    subject text COLLATE "C" := subject;
    after_key text COLLATE "C" := coalesce(after_key, '');
    called_at timestamptz := clock_timestamp();
BEGIN
    PERFORM idempotency._require_closed(), idempotency._check_text('scope', scope),
            CASE WHEN subject IS NOT NULL THEN idempotency._check_text('subject', subject) END,
            idempotency._check_text('after_key', after_key, 0), idempotency._check_not_null('max_keys', max_keys IS NULL);
    IF max_keys <= 0 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'max_keys must be positive';
    END IF;

    RETURN QUERY
    SELECT k.scope, k.key, k.operation, k.state, k.in_doubt, k.erased, k.attempt, k.subject,
           k.status, k.result, k.body, k.checkpoint, k.created_at, k.lease_until,
           CASE WHEN NOT k.in_doubt THEN k.expires_at END
      FROM (SELECT *, idempotency._in_doubt(state, takeover, lease_until, called_at) AS in_doubt
              FROM idempotency.idempotency_keys) k
     WHERE k.scope = list_keys.scope AND k.key > after_key
       AND (list_keys.subject IS NULL OR k.subject = list_keys.subject)
       AND NOT idempotency._expired(k.state, k.takeover, k.expires_at, called_at)
     ORDER BY k.key LIMIT max_keys;
END $$;

COMMENT ON FUNCTION idempotency.list_keys IS 'a page of a scope''s records, in the order of their keys';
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
    PERFORM idempotency._require_closed(), idempotency._check_key(scope, key),
            idempotency._check_writable('forget'), idempotency._open();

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

-- The Idempotency-Key header: a Structured Field string (RFC 9651), or the bare
-- key.  A bare key is refused where it might have been meant as something else,
-- since two spellings of one request would then both run.  The leftmost fault
-- names the problem.
--
-- Migration tools take a question mark for a parameter, so the patterns say
-- {0,1} and \x3f.
CREATE OR REPLACE FUNCTION idempotency._http_key(header text, OUT key text, OUT problem text)
    IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql AS $$
DECLARE
    string constant text := $re$([ !#-\[\]-~]|\\["\\])*$re$;
    parameters text;
    quoted boolean;
    start text;
    rest text COLLATE "C";
BEGIN
    IF header IS NULL THEN
        problem := 'key_missing';
        RETURN;
    END IF;
    header := btrim(header, E' \t\r\n');
    quoted := starts_with(header, '"');

    -- As far as the key is in order, or until it is too long even if all escaped.
    IF quoted THEN
        start := (regexp_match(left(header, 514), '^("' || string || ')'))[1];
        key := regexp_replace(substr(start, 2), $re$\\(.)$re$, $re$\1$re$, 'g');
    ELSE
        start := CASE WHEN starts_with(header, '''') THEN '' ELSE substring(left(header, 256), '^[ !#-+.-~-]*') END;
        key := start;
    END IF;
    rest := substr(header, length(start) + 1);

    IF length(key) > 255 THEN
        problem := 'key_too_long';
    ELSIF quoted AND starts_with(rest, '"') THEN
        IF rest <> '"' THEN
            parameters := '^"(; *[a-z*][a-z0-9_.*-]*(=(' || concat_ws('|',
                '-{0,1}[0-9]{1,12}[.][0-9]{1,3}', '@{0,1}-{0,1}[0-9]{1,15}', '"' || string || '"',
                '[A-Za-z*][A-Za-z0-9_!#$%&''*+.^`|~:/-]*', ':[A-Za-z0-9+/=]*:', $re$[\x3f][01]$re$,
                '%"([ !#$&-~]|%[0-9a-f]{2})*"') || ')){0,1})*';
            problem := CASE WHEN rest ~ (parameters || '$') THEN NULL
                            WHEN rest ~ (parameters || ' *,') THEN 'key_multiple'
                            ELSE 'key_malformed' END;
        END IF;
    ELSIF starts_with(rest, ',') THEN
        -- A proxy joins repeated headers with commas.
        problem := 'key_multiple';
    ELSIF quoted OR rest <> '' THEN
        problem := CASE WHEN rest ~ '^[^ -~]' THEN 'key_not_ascii' ELSE 'key_malformed' END;
    END IF;

    problem := coalesce(problem, CASE WHEN key = '' THEN 'key_empty' END);
    key := CASE WHEN problem IS NULL THEN key END;
END $$;

COMMENT ON FUNCTION idempotency._http_key IS 'internal: the key in a header, or the code of its problem';

-- These belong to one caller, to one message or to one connection.
CREATE OR REPLACE FUNCTION idempotency._http_unstored_headers() RETURNS text[] IMMUTABLE PARALLEL SAFE
    RETURN '{authorization,set-cookie,date,content-length,idempotent-replayed,connection,keep-alive}'::text[] ||
           '{proxy-authenticate,proxy-authorization,proxy-connection,te,trailer,transfer-encoding,upgrade}'::text[];

-- Put names in lower case, and drop the headers that cannot be sent and those
-- that Connection lists.  An imported record may hold anything.
CREATE OR REPLACE FUNCTION idempotency._http_tidy_headers(headers jsonb) RETURNS jsonb
    IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql AS $$
BEGIN
    IF jsonb_typeof(headers) IS DISTINCT FROM 'object' THEN
        RETURN '{}';
    END IF;
    RETURN (
        WITH lines AS (
            SELECT lower(h.name COLLATE "C") AS name, h.place, v.place AS turn, v.value #>> '{}' COLLATE "C" AS value,
                   jsonb_typeof(v.value) IN ('string', 'number') AS is_text
              FROM jsonb_each(headers) WITH ORDINALITY h (name, value, place),
                   jsonb_array_elements('[]' || h.value) WITH ORDINALITY v (value, place)
        ), fields AS (
            SELECT name, jsonb_agg(value ORDER BY place, turn) AS list
              FROM lines
             WHERE name ~ '^[a-z0-9!#$%&''*+.^_`|~-]+$'
               AND name NOT IN (SELECT btrim(option, E' \t') FROM lines, string_to_table(lower(value), ',') option
                                 WHERE name = 'connection')
             GROUP BY name HAVING bool_and(is_text AND value !~ $re$[^\t -~\x80-\xff]$re$)
        )
        SELECT coalesce(jsonb_object_agg(name, CASE jsonb_array_length(list) WHEN 1 THEN list -> 0 ELSE list END), '{}')
          FROM fields);
END $$;

-- The headers that go with every copy of a response.  Nearly all need no tidying:
-- their names are in lower case, and each has one value of printable ASCII.
CREATE OR REPLACE FUNCTION idempotency._http_lasting_headers(headers jsonb) RETURNS jsonb IMMUTABLE PARALLEL SAFE
    RETURN CASE WHEN headers::text COLLATE "C" ~ $re$^[{]("[a-z0-9-]+": "([ !#-\[\]-~]|\\["\\])*"[, ]*)*[}]$$re$
                 AND NOT jsonb_exists(headers, 'connection')
                THEN headers ELSE idempotency._http_tidy_headers(headers) END - idempotency._http_unstored_headers();

-- An answer as RFC 9457 has it, whose title must be the status's own phrase.
CREATE OR REPLACE FUNCTION idempotency._http_problem(code text, key text, documentation_url text, retry_after interval)
    RETURNS idempotency.http_answer STABLE PARALLEL SAFE LANGUAGE plpgsql AS $$
DECLARE
    answer idempotency.http_answer;
    title text;
    detail text;
BEGIN
    SELECT p.status, p.title, p.detail INTO STRICT answer.status, title, detail
      FROM (VALUES
        ('key_missing', 400, 'Bad Request', 'This operation requires an Idempotency-Key header.'),
        ('key_empty', 400, 'Bad Request', 'The Idempotency-Key header is empty.'),
        ('key_too_long', 400, 'Bad Request', 'The Idempotency-Key is longer than 255 characters.'),
        ('key_not_ascii', 400, 'Bad Request', 'The Idempotency-Key may hold only printable ASCII.'),
        ('key_malformed', 400, 'Bad Request',
         'The Idempotency-Key must have no quotes, or be one string in double quotes with nothing after it but parameters.'),
        ('key_multiple', 400, 'Bad Request', 'Send one Idempotency-Key. A key that holds a comma must be in double quotes.'),
        ('in_progress', 409, 'Conflict', 'A request with this Idempotency-Key is still running. Send it again later.'),
        ('in_doubt', 409, 'Conflict',
         'A request with this Idempotency-Key was interrupted, and its outcome is not known yet. Do not send it with a new key.'),
        ('erased', 410, 'Gone', 'This Idempotency-Key was used, and its response has been erased.'),
        ('mismatch', 422, 'Unprocessable Content', 'This Idempotency-Key was used for a different request.')
      ) p (code, status, title, detail)
     WHERE p.code = _http_problem.code;

    answer.outcome := code;
    answer.key := key;
    answer.headers := jsonb_strip_nulls(jsonb_build_object(
        'content-type', 'application/problem+json',
        'link', '<' || documentation_url || '>; rel="describedby"',
        -- A lease may be long, but most work ends well before it does.
        'retry-after', CASE WHEN code = 'in_progress'
                            THEN least(5, greatest(1, ceil(extract(epoch FROM retry_after))))::text END));
    answer.body := convert_to(format('{"type":%s,"title":"%s","status":%s,"code":"%s","detail":"%s"}',
                                     to_json(coalesce(documentation_url, 'about:blank')), title, answer.status, code, detail),
                              'UTF8');
    RETURN answer;
END $$;

COMMENT ON FUNCTION idempotency._http_unstored_headers IS 'internal: the headers that are never stored';
COMMENT ON FUNCTION idempotency._http_tidy_headers IS 'internal: the headers that can be sent again, with names in lower case';
COMMENT ON FUNCTION idempotency._http_lasting_headers IS 'internal: the headers to store or to replay';
COMMENT ON FUNCTION idempotency._http_problem IS 'internal: the response for a request that must not run';

-- PL/pgSQL prepares each expression afresh in each transaction that reaches it, so
-- a plain key reaches few, and what is rare stands in functions of its own.

CREATE OR REPLACE FUNCTION idempotency._http_check_request(method text, target text, documentation_url text)
    RETURNS void IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql AS $$
BEGIN
    PERFORM idempotency._check_text('method', method), idempotency._check_not_null('target', target IS NULL);
    IF method !~ '^[A-Za-z-]+$' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'method is not an HTTP method', HINT = 'Pass the method alone, such as POST.';
    ELSIF documentation_url !~ E'^[!#-;=\x3f-~]+$' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'documentation_url is not a URL', HINT = 'Percent-encode spaces, quotes and what is not ASCII.';
    END IF;
END $$;

-- The name of the policy that a route without an operation prefers.  The method is in capitals.
CREATE OR REPLACE FUNCTION idempotency._http_route(method text, target text) RETURNS text IMMUTABLE PARALLEL SAFE
    RETURN method || ' ' || split_part(target COLLATE "C", chr(63), 1);

-- The operation under which a request that met a mismatch claims again.  A route
-- may be given a name, or lose it, between a request and its retry.  So for the
-- same fingerprint, its bare method and a name stand for each other.
CREATE OR REPLACE FUNCTION idempotency._http_operation(
    scope text, key text, fingerprint bytea, method text, operation text) RETURNS text
    LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    unnamed constant text[] := ARRAY['', 'GET', 'HEAD', 'POST', 'PUT', 'PATCH', 'DELETE', 'OPTIONS', method];
    stored record;
BEGIN
    SELECT k.operation, k.fingerprint INTO stored FROM idempotency.idempotency_keys k
     WHERE k.scope = scope AND k.key = key AND (k.scope, k.key) >= (idempotency._by_primary_key(scope), key)
       AND NOT idempotency._expired(k.state, k.takeover, k.expires_at, statement_timestamp());

    -- The extension's claim sees a record that is newer than the snapshot.
    IF NOT FOUND AND current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
        RAISE serialization_failure USING MESSAGE = 'could not serialize access due to concurrent update';
    END IF;
    RETURN CASE WHEN stored.fingerprint = fingerprint
                 AND ((operation = method AND stored.operation <> ALL (unnamed))
                      OR (stored.operation = method AND operation <> ALL (unnamed)))
                THEN stored.operation ELSE operation END;
END $$;

-- SETOF makes "(http_begin(...)).*" claim once, and not once for each column.
-- The work_mem keeps a large replay out of a temporary file.
CREATE OR REPLACE FUNCTION idempotency.http_begin(
    scope text, key_header text, method text, target text, content_type text DEFAULT NULL, body bytea DEFAULT NULL,
    operation text DEFAULT NULL, ignore text[] DEFAULT '{}',
    ttl interval DEFAULT NULL, lease interval DEFAULT NULL, wait interval DEFAULT NULL,
    takeover boolean DEFAULT false, subject text DEFAULT NULL, token uuid DEFAULT NULL,
    documentation_url text DEFAULT NULL)
    RETURNS SETOF idempotency.http_answer ROWS 1
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET work_mem = '1GB' AS $$
#variable_conflict use_variable
DECLARE
    key text COLLATE "C" := key_header;
    header record;
    policy record;
    fingerprint bytea;
    claimed idempotency.claim_result;
BEGIN
    IF (idempotency._require_closed() AND method COLLATE "C" IN ('POST', 'PATCH', 'PUT', 'DELETE') AND target IS NOT NULL
        AND (documentation_url IS NULL OR documentation_url COLLATE "C" ~ '^[0-9A-Za-z_.:/#-]+$')
        AND octet_length(key) <= 255 AND key ~ '^[0-9A-Za-z_.:-]+$') IS NOT TRUE THEN
        PERFORM idempotency._check_text('scope', scope),
                idempotency._http_check_request(method COLLATE "C", target, documentation_url);
        method := upper(method COLLATE "C");
        header := idempotency._http_key(key);
        IF header.problem IS NOT NULL THEN
            RETURN NEXT idempotency._http_problem(header.problem COLLATE "C", NULL, documentation_url, NULL);
            RETURN;
        END IF;
        key := header.key;
    END IF;

    -- The record is filed under the method all the same: 1.1 compares it exactly.
    IF operation IS NULL AND idempotency._may_have_policy(idempotency._http_route(method, target)) THEN
        SELECT p.ttl, p.lease INTO policy FROM idempotency.policies p
         WHERE p.operation = idempotency._http_route(method, target) COLLATE "C";
        IF FOUND THEN
            ttl := coalesce(ttl, policy.ttl);
            lease := coalesce(lease, policy.lease);
        END IF;
    END IF;

    fingerprint := idempotency._fingerprint_request(body, content_type COLLATE "C", target, ignore);
    claimed := idempotency._claim_for_http(scope COLLATE "C", key, fingerprint, coalesce(operation, method),
                                           ttl, lease, wait, takeover, subject, token);
    IF claimed.outcome = 'mismatch' THEN
        operation := idempotency._http_operation(scope COLLATE "C", key, fingerprint, method, coalesce(operation, method));
        SELECT * INTO claimed FROM idempotency.claim(scope COLLATE "C", key, fingerprint, operation,
                                                     ttl, lease, wait, takeover, subject, token);
    END IF;

    IF claimed.token IS NOT NULL THEN
        RETURN NEXT ROW('acquired', key, claimed.token, claimed.attempt, claimed.checkpoint,
                        idempotency._derive_key(scope, key, ''), NULL, NULL, NULL)::idempotency.http_answer;
    ELSIF claimed.outcome = 'replay'
          AND (claimed.body <> '' OR claimed.result -> 'too_large' IS DISTINCT FROM 'true') THEN
        RETURN NEXT ROW('replay', key, NULL, claimed.attempt, NULL, NULL, coalesce(claimed.status, 200),
                        idempotency._http_lasting_headers(claimed.result -> 'headers') || '{"idempotent-replayed": "true"}',
                        coalesce(claimed.body, ''))::idempotency.http_answer;
    ELSE
        RETURN NEXT idempotency._http_problem(replace(claimed.outcome, 'replay', 'erased') COLLATE "C", key,
                                              documentation_url, claimed.retry_after);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION idempotency.http_lease(method text, target text, operation text DEFAULT NULL)
    RETURNS interval
    STABLE LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
BEGIN
    PERFORM idempotency._require_closed(), idempotency._http_check_request(method COLLATE "C", target, NULL),
            idempotency._check_text('operation', coalesce(operation, ''), 0);
    method := upper(method COLLATE "C");
    RETURN coalesce(
        (SELECT p.lease FROM idempotency.policies p
          WHERE p.operation = coalesce(operation COLLATE "C", idempotency._http_route(method, target))),
        (SELECT p.lease FROM idempotency.policies p WHERE operation IS NULL AND p.operation = method COLLATE "C"),
        idempotency._default_lease());
END $$;

COMMENT ON FUNCTION idempotency._http_check_request IS 'internal: refuse a bad method, target or documentation_url';
COMMENT ON FUNCTION idempotency._http_route IS 'internal: a request''s method and path, as a policy names them';
COMMENT ON FUNCTION idempotency._http_operation IS 'internal: the operation that a request shares with its record, else its own';
COMMENT ON FUNCTION idempotency.http_begin IS 'claim the key of an HTTP request, or get the response to send instead';
COMMENT ON FUNCTION idempotency.http_lease IS 'the lease that http_begin() uses when it is given none';

-- What a response says of its request, as the table in docs/http.md has it.
CREATE OR REPLACE FUNCTION idempotency._http_verdict(status integer, override text) RETURNS text IMMUTABLE PARALLEL SAFE
    RETURN CASE WHEN override = 'release' THEN 'released'
                WHEN status >= 500 THEN 'unknown'
                WHEN status < 400 OR override IN ('keep', 'keep+withhold') THEN 'final'
                WHEN status IN (401, 403, 425, 429) THEN 'not done'
                WHEN status IN (400, 404, 405, 413, 415, 422) THEN 'invalid'
                WHEN status IN (408, 409) THEN 'unknown'
                ELSE 'final' END;

CREATE OR REPLACE FUNCTION idempotency._http_check_response(
    scope text, key text, token uuid, mode text, status integer, headers jsonb, override text, started boolean)
    RETURNS void STABLE LANGUAGE plpgsql AS $$
BEGIN
    PERFORM idempotency._check_key(scope, key), idempotency._check_not_null('token', token IS NULL),
            idempotency._check_not_null('mode', mode IS NULL), idempotency._check_not_null('status', status IS NULL),
            idempotency._check_not_null('started', started IS NULL), idempotency._check_writable('http_finish');
    IF mode NOT IN ('transaction', 'external') THEN
        RAISE invalid_parameter_value USING MESSAGE = 'mode must be "transaction" or "external"';
    ELSIF status NOT BETWEEN 100 AND 999 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'status must be from 100 to 999';
    ELSIF jsonb_typeof(headers) NOT IN ('object', 'null') THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'headers must be a JSON object', HINT = 'Give each name a string, or an array of strings.';
    ELSIF override NOT IN ('keep', 'release', 'withhold', 'keep+withhold') THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'override must be "keep", "release", "withhold" or "keep+withhold"';
    END IF;
END $$;

-- End an attempt in mode external whose response is not stored.
CREATE OR REPLACE FUNCTION idempotency._http_give_up(scope text, key text, token uuid, verdict text, started boolean)
    RETURNS text LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    is_current boolean;
    may_run_again boolean;
BEGIN
    PERFORM idempotency._open();

    -- If nothing has happened, the next request may differ.  The lock keeps out a
    -- checkpoint, which would show that something has.  Erasure hides whether there was one.
    IF verdict = 'released' OR (verdict = 'not done' AND NOT started) THEN
        PERFORM FROM idempotency.idempotency_keys k
          WHERE k.scope = scope AND k.key = key AND (k.scope, k.key) >= (idempotency._by_primary_key(scope), key)
            AND k.token = token AND k.attempt = 1 AND k.checkpoint IS NULL AND NOT k.erased
            FOR UPDATE;
        IF FOUND THEN
            PERFORM idempotency.release(scope, key, token);
            BEGIN
                DELETE FROM idempotency.idempotency_keys k
                 WHERE k.scope = scope AND k.key = key AND (k.scope, k.key) >= (idempotency._by_primary_key(scope), key);
            EXCEPTION WHEN foreign_key_violation OR restrict_violation THEN
                -- A record that a user's row refers to stays, released.
            END;
            RETURN 'free';
        END IF;
    END IF;

    SELECT k.state = 'processing', k.takeover INTO is_current, may_run_again FROM idempotency.idempotency_keys k
     WHERE k.scope = scope AND k.key = key AND (k.scope, k.key) >= (idempotency._by_primary_key(scope), key)
       AND k.token = token;
    IF verdict = 'released' OR may_run_again THEN
        PERFORM idempotency.release(scope, key, token);
        RETURN 'free';
    END IF;

    -- The lease is left to run out, because the outside call may still be under way.
    -- For a token that is not current, extend() raises the error that says why.
    IF is_current IS NOT TRUE THEN
        PERFORM idempotency.extend(scope, key, token);
    END IF;
    RETURN 'in_doubt';
END $$;

CREATE OR REPLACE FUNCTION idempotency.http_finish(
    scope text, key text, token uuid, mode text, status integer, headers jsonb DEFAULT '{}', body bytea DEFAULT '',
    override text DEFAULT NULL, started boolean DEFAULT true)
    RETURNS text
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    verdict text;
    result jsonb;
    -- Unlike PERFORM, an assignment starts no executor.
    done boolean;
BEGIN
    IF (idempotency._require_closed() AND status BETWEEN 200 AND 399 AND mode COLLATE "C" IN ('transaction', 'external')
        AND override IS NULL AND jsonb_typeof(headers) = 'object' AND started IS NOT NULL) IS NOT TRUE THEN
        PERFORM idempotency._http_check_response(scope COLLATE "C", key, token, mode, status, headers, override, started);
        verdict := idempotency._http_verdict(status, override COLLATE "C");

        -- A transaction's rollback frees its key.
        IF verdict <> 'final' AND mode = 'transaction' THEN
            RETURN 'free';
        ELSIF verdict NOT IN ('final', 'invalid') THEN
            RETURN idempotency._http_give_up(scope COLLATE "C", key, token, verdict, started);
        END IF;
    END IF;

    result := jsonb_set('{}', '{headers}', idempotency._http_lasting_headers(headers));
    body := coalesce(body, '');

    -- A transaction whose response is too large can be undone, and so gets an error.
    -- The empty branch spares the usual response the cost of preparing the next test.
    IF override IS NULL AND mode = 'transaction' THEN
        NULL;
    ELSIF override COLLATE "C" IN ('withhold', 'keep+withhold')
          OR (mode = 'external' AND pg_column_size(result) - 4::bigint + octet_length(body)
                                    > idempotency.max_result_size()) THEN
        result := '{"too_large": true}';
        body := NULL;
    END IF;

    IF status < 400 THEN
        done := idempotency.complete(scope COLLATE "C", key, token, result, status, body) IS NULL;
    ELSE
        done := idempotency.fail(scope COLLATE "C", key, token, result, status, body) IS NULL;
    END IF;
    RETURN 'stored';
END $$;

COMMENT ON FUNCTION idempotency._http_verdict IS 'internal: what a response says of its request';
COMMENT ON FUNCTION idempotency._http_check_response IS 'internal: refuse a bad argument of http_finish()';
COMMENT ON FUNCTION idempotency._http_give_up IS 'internal: free a key, or leave it to fall in doubt';
COMMENT ON FUNCTION idempotency.http_finish IS 'store a handler''s response, or free its key, as the status says';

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

-- Only a preloaded library counts each operation apart.
CREATE OR REPLACE VIEW idempotency.ttl_report AS
SELECT operation, coalesce(p.ttl, c.last_ttl, idempotency._default_ttl()) AS ttl,
       c.max_replay_age AS oldest_replay,
       coalesce(c.replayed, uncounted) AS replayed, coalesce(c.late_retries, uncounted) AS late_retries
  FROM idempotency._counters() c FULL JOIN idempotency.policies p USING (operation),
       (SELECT CASE WHEN preloaded THEN 0 END FROM idempotency._worker_status()) w (uncounted);

-- A key with no payload, or one imported for any payload, equals no other.
CREATE OR REPLACE FUNCTION idempotency.suspected_duplicates(within interval)
    RETURNS TABLE (scope text, operation text, fingerprint bytea,
                   earlier_key text, key text, created_at timestamptz, gap interval)
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    called_at timestamptz := clock_timestamp();
BEGIN
    PERFORM idempotency._require_closed();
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
COMMENT ON VIEW idempotency.stats IS 'counters for each operation in this database; those that share a row have a NULL operation';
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
    PERFORM idempotency._require_closed();
    SELECT * INTO h FROM idempotency.health;

    WITH counters AS (
        SELECT c.*,
               database_label || ',' ||
               coalesce(idempotency._label('operation', c.operation), 'overflow="true"') AS labels
          FROM idempotency._counters() c
         WHERE h.preloaded OR NOT EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_idempotency')
    ), samples (family, type, help, suffix, labels, bucket, value) AS (
        SELECT family, type, help, '', database_label, NULL::bigint, value
          FROM (VALUES
            ('preloaded', 'gauge', 'Whether the purge worker and the counters are loaded.', h.preloaded::int::numeric),
            ('last_purge_timestamp_seconds', 'gauge', 'When a purge last ran.', extract(epoch FROM h.last_purge_at)),
            ('purged_total', 'counter', 'Expired records deleted.', h.purged),
            ('purge_lag_seconds', 'gauge', 'How long the next record to purge has been expired.', extract(epoch FROM h.purge_lag)),
            ('purge_failing', 'gauge', 'Whether the last purge failed.', (h.last_error IS NOT NULL)::int),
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
            ('finish_seconds', 'summary', 'Time from claim to finish.', '_count', CASE WHEN h.preloaded THEN completed + failed END),
            ('replay_age_seconds', 'histogram', 'Age of results when replayed.', '_sum', extract(epoch FROM total_replay_age)),
            ('replay_age_seconds', 'histogram', 'Age of results when replayed.', '_count', CASE WHEN h.preloaded THEN replayed END)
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

-- The same for the releases whose calls a role has been given.  1.1 kept no record.
CREATE OR REPLACE VIEW idempotency._releases AS SELECT true AS "1.2" WHERE false;

-- What the levels allow, and the release that added it.  An operator has all.
CREATE OR REPLACE FUNCTION idempotency._rights()
    RETURNS TABLE (levels text[], since text, privilege text) STABLE
    LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT levels::text[] || '{operator}', since, format('%s idempotency.%I', coalesce(action, 'EXECUTE ON FUNCTION'), name)
      FROM (VALUES
        ('{application}',            '1.0', NULL, '{claim,_claim,verify,first_time}'),
        ('{application,reconciler}', '1.0', NULL, '{complete,fail,release,checkpoint,extend}'),
        ('{application}',            '1.1', NULL, '{first_time_batch,run}'),
        ('{application}',            '1.2', NULL, '{http_begin,http_finish,http_lease,message_ttl,needs_purging,purge}'),
        -- Only the portable run() has parts, which it calls with its caller's rights.
        ('{application}',            '1.1', NULL, ARRAY(
            SELECT proname::text FROM pg_proc
             WHERE pronamespace = 'idempotency'::regnamespace AND starts_with(proname, '_run_'))),
        ('{monitor}',                '1.0', NULL, '{metrics,_counters,_worker_status,_default_ttl}'),
        ('{monitor}',                '1.0', 'SELECT ON', '{stats,health,ttl_report}'),
        ('{support,reconciler}',     '1.0', 'SELECT ON', '{in_doubt}'),
        ('{support,reconciler}',     '1.1', NULL, '{inspect}'),
        ('{support,reconciler}',     '1.2', NULL, '{list_keys}'),
        ('{reconciler}',             '1.0', NULL, '{recover}'),
        ('{reconciler}',             '1.1', NULL, '{recover_next}'),
        ('{}',                       '1.0', NULL, '{erase,purge,suspected_duplicates,stats_reset}'),
        ('{}',                       '1.1', NULL, '{forget,retain,import_key}'),
        ('{}',                       '1.2', NULL, '{erase_scope}'),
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

    FOR item IN
        SELECT privilege, bool_or(held && levels) AS due FROM idempotency._rights() GROUP BY privilege
        UNION ALL
        SELECT format('SELECT (%I) ON idempotency._releases', attname), held <> '{}'
          FROM pg_attribute WHERE attrelid = 'idempotency._releases'::regclass
    LOOP
        EXECUTE format(CASE WHEN item.due THEN 'GRANT %s TO %s' ELSE 'REVOKE %s FROM %s' END,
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

COMMENT ON FUNCTION idempotency._rights IS 'internal: what each access level allows';
COMMENT ON VIEW idempotency._levels IS 'internal: its column privileges record the access levels';
COMMENT ON VIEW idempotency.access IS 'the levels given with grant_access()';
COMMENT ON VIEW idempotency._releases IS 'internal: its column privileges record how far update_access() has got';

CREATE OR REPLACE FUNCTION idempotency._has_call_of_1_1(role regrole) RETURNS boolean STABLE
    LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (SELECT FROM pg_proc, aclexplode(proacl), idempotency._rights()
                    WHERE pronamespace = 'idempotency'::regnamespace AND grantee = role AND since = '1.1'
                      AND privilege = format('EXECUTE ON FUNCTION idempotency.%I', proname))
$$;

-- The latest release whose calls a role has been given.
--
-- For 1.1 there is no record.  A role has had its calls if it holds one, or if the
-- database has run on 1.1: then a type of 1.1 is older than those of 1.2.
CREATE OR REPLACE FUNCTION idempotency._release_given(role regrole) RETURNS integer[] STABLE
    LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(
        (SELECT max(string_to_array(attname, '.')::integer[]) FROM pg_attribute, aclexplode(attacl)
          WHERE attrelid = 'idempotency._releases'::regclass AND grantee = role),
        CASE WHEN idempotency._has_call_of_1_1(role)
               OR (SELECT count(DISTINCT xmin::text) > 1 FROM pg_type
                    WHERE oid IN ('idempotency.key_record'::regtype, 'idempotency.http_answer'::regtype))
             THEN '{1,1}'::integer[] ELSE '{1,0}' END)
$$;

-- The extension's tables belong to a superuser, and pg_dump reads them.  Like a
-- level's calls, this is given only once.
CREATE OR REPLACE FUNCTION idempotency._let_owner_dump() RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_idempotency')
       AND idempotency._release_given('pg_database_owner') < '{1,2}' THEN
        GRANT SELECT ON idempotency.idempotency_keys, idempotency.policies TO pg_database_owner;
        GRANT SELECT ("1.2") ON idempotency._releases TO pg_database_owner;
    END IF;
END $$;

-- An update script cannot do this: what an extension's script grants counts as
-- part of the extension, and pg_dump leaves it out.  Nor can _set_access(),
-- which would undo what was granted or revoked by hand.
CREATE OR REPLACE FUNCTION idempotency.update_access() RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    command text;
    lacking regrole;
BEGIN
    FOR lacking IN
        SELECT DISTINCT role FROM idempotency.access
         WHERE level <> 'monitor' AND idempotency._release_given(role) = '{1,1}' AND NOT idempotency._has_call_of_1_1(role)
    LOOP
        RAISE WARNING 'role % has none of the calls that 1.1 added, and is not given them', lacking
            USING DETAIL = 'Either they were revoked, or update_access() was not called on 1.1.',
                  HINT = 'To give them, call idempotency.grant_access() again for the role.';
    END LOOP;

    FOREACH command IN ARRAY ARRAY(
        WITH roles AS MATERIALIZED (
            SELECT role, array_agg(level) AS held, idempotency._release_given(role) AS given
              FROM idempotency.access GROUP BY role)
        -- A call that two levels gained in different releases dates from the earlier.
        SELECT format('GRANT %s TO %s', privilege, role) FROM roles JOIN idempotency._rights() ON held && levels
         GROUP BY privilege, role, given HAVING min(string_to_array(since, '.')::integer[]) > given
        UNION ALL
        SELECT format('GRANT SELECT (%I) ON idempotency._releases TO %s', attname, role) FROM roles, pg_attribute
         WHERE attrelid = 'idempotency._releases'::regclass AND string_to_array(attname, '.')::integer[] > given)
    LOOP
        EXECUTE command;
    END LOOP;
    PERFORM idempotency._let_owner_dump();
END $$;

COMMENT ON FUNCTION idempotency._has_call_of_1_1 IS 'internal: whether a role holds any call that 1.1 added';
COMMENT ON FUNCTION idempotency._release_given IS 'internal: the latest release whose calls a role has been given';
COMMENT ON FUNCTION idempotency._let_owner_dump IS 'internal: let the owner of the database read the extension''s tables';
COMMENT ON FUNCTION idempotency.update_access IS 'give each role the calls that its levels have gained';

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
COMMENT ON FUNCTION idempotency._default_message_ttl IS 'internal: the setting idempotency.default_message_ttl';
COMMENT ON FUNCTION idempotency._default_lease IS 'internal: the setting idempotency.default_lease';
COMMENT ON FUNCTION idempotency.max_result_size IS 'the setting idempotency.max_result_size, in bytes';
COMMENT ON FUNCTION idempotency._may_have_policy IS 'internal: false only if an operation has no policy';
COMMENT ON FUNCTION idempotency._claim_for_http IS 'internal: claim(), but a mismatch is neither counted nor logged';
COMMENT ON FUNCTION idempotency._fingerprint_request IS 'internal: the work of fingerprint_request()';
COMMENT ON FUNCTION idempotency._derive_key IS 'internal: the work of derive_key()';

-- Give each new object the owner of the rest, whoever runs an update, and close
-- it to others, whatever ALTER DEFAULT PRIVILEGES has handed out.
--
-- Older objects get no GRANT or REVOKE at all.  In an extension's script either
-- would make all their privileges initial ones, which pg_dump leaves out.
DO $$
DECLARE
    owner regrole := (SELECT proowner FROM pg_proc WHERE oid = 'idempotency.erase(text, text, text)'::regprocedure);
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
        IF new.proname = ANY (current_setting('pg_idempotency.open_to_all')::name[]) THEN
            EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO PUBLIC', new.identity);
        END IF;
    END LOOP;
END $$;

IF installed IS NOT NULL THEN
-- Update only.

-- On Citus the calls are altered to run with their caller's rights, and callers
-- are granted the internal functions (docs/citus.md).  Replacing a function has
-- undone the first, and the second must reach the new internals, or every
-- claim would fail from the moment that this commits.
DECLARE
    command pg_catalog.text;
BEGIN
    FOR command IN
        SELECT format('ALTER FUNCTION %s SECURITY INVOKER', oid::regprocedure)
          FROM pg_proc WHERE oid = ANY (invokers) AND prosecdef AND proname <> '_worker_status'
        UNION ALL
        SELECT format('GRANT EXECUTE ON FUNCTION %s TO %s', new.oid::regprocedure,
                      coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC'))
          FROM pg_proc new, pg_proc old, aclexplode(old.proacl)
         WHERE old.oid = 'idempotency._request'::regproc AND grantee <> old.proowner
           AND new.pronamespace = old.pronamespace AND starts_with(new.proname, '_')
           AND (new.tableoid, new.oid)::text <> ALL (current_setting('pg_idempotency.existing')::text[])
        UNION ALL
        SELECT format('GRANT SELECT ON idempotency._tally TO %s', coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC'))
          FROM pg_proc, aclexplode(proacl)
         WHERE oid = 'idempotency._request'::regproc AND grantee <> proowner AND NOT idempotency._has_citus()
    LOOP
        EXECUTE command;
    END LOOP;
END;

RAISE NOTICE 'updated pg_idempotency from % to 1.2', installed
    USING HINT = 'Call idempotency.update_access() to give each role the new calls of its levels.';
END IF;

-- Nothing else on the server would purge.  A job runs with the rights of the role
-- that schedules it, so a superuser must not schedule another role's function.
IF EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_cron') THEN
    BEGIN
        IF installed IS NOT NULL AND pg_get_userbyid(installer) <> current_user THEN
            RAISE insufficient_privilege USING MESSAGE = format('role %s must schedule it', installer);
        ELSIF NOT EXISTS (SELECT FROM cron.job WHERE database = current_database() AND command ~ 'idempotency[.]purge') THEN
            PERFORM cron.schedule('idempotency-purge', '* * * * *',
                                  'SELECT idempotency.purge(100000) WHERE idempotency.needs_purging()');
            RAISE NOTICE 'scheduled idempotency.purge() for every minute, as the pg_cron job "idempotency-purge"';
        END IF;
    EXCEPTION WHEN OTHERS THEN
        RAISE NOTICE 'did not schedule idempotency.purge() with pg_cron: %', SQLERRM
            USING HINT = 'The client packages purge by themselves. Without one, schedule it yourself.';
    END;
END IF;

PERFORM set_config('search_path', callers_path, true);

END $install$;

