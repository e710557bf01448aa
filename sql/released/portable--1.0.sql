-- pg_idempotency, the portable edition: the same API in PL/pgSQL, for servers
-- that cannot load the extension.  Run it as the owner of the database, on
-- PostgreSQL 14 or later.  docs/portable.md lists the differences.
--
-- "make portable" assembles this file from sql/common and sql/portable.
--
-- It is one statement, so that any client installs all of it or nothing, inside
-- a transaction of its own or not.
DO $install$
DECLARE
    callers_path pg_catalog.text := pg_catalog.current_setting('search_path');
BEGIN

-- The schema may have existed already, so nothing in it is trusted.
SET LOCAL search_path = pg_catalog, pg_temp;

IF to_regnamespace('idempotency') IS NULL THEN
    CREATE SCHEMA idempotency;
END IF;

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

-- Functions whose names begin with an underscore are internal.  They rely on the
-- search path that the entry points set, which lets those in SQL be inlined.

-- The same span in hours, which daylight saving time cannot stretch.
CREATE FUNCTION idempotency._in_hours(span interval) RETURNS interval IMMUTABLE
    RETURN span - date_trunc('day', span) + interval '24 h' *
           (360 * date_part('year', span) + 30 * date_part('month', span) + date_part('day', span));

-- Without the library the settings are placeholders, which hold any text.
CREATE FUNCTION idempotency._setting(name text, fallback text) RETURNS text STABLE
    RETURN coalesce(nullif(current_setting('idempotency.' || name, true), ''), fallback);

-- The view ttl_report calls this with its reader's rights.
CREATE FUNCTION idempotency._default_ttl() RETURNS interval
    STABLE LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN idempotency._setting('default_ttl', '24 h');
END $$;

CREATE FUNCTION idempotency._default_lease() RETURNS interval STABLE
    RETURN idempotency._setting('default_lease', '60 s')::interval;

CREATE FUNCTION idempotency._check_not_null(argument text, is_null boolean) RETURNS boolean
    IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql AS $$
BEGIN
    IF is_null THEN
        RAISE null_value_not_allowed USING MESSAGE = format('%s must not be null', argument);
    END IF;
    RETURN true;
END $$;

CREATE FUNCTION idempotency._check_key(scope text, key text) RETURNS void
    IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql AS $$
BEGIN
    IF (octet_length(scope) BETWEEN 1 AND 255 AND octet_length(key) BETWEEN 1 AND 255) IS NOT TRUE THEN
        PERFORM idempotency._check_text('scope', scope), idempotency._check_text('key', key);
    END IF;
END $$;

CREATE FUNCTION idempotency._check_request(scope text, key text, fingerprint bytea, operation text)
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

-- A ttl, lease or wait, checked and in hours.
CREATE FUNCTION idempotency._duration(argument text, span interval) RETURNS interval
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

-- Fill in a missing ttl or lease from the policy, else from the setting.
CREATE FUNCTION idempotency._apply_policy(operation text, INOUT ttl interval, INOUT lease interval)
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
CREATE FUNCTION idempotency._json_size(value jsonb) RETURNS bigint STABLE
    RETURN coalesce(pg_column_size(value #> '{}') - 4, 0);

CREATE FUNCTION idempotency._check_size(argument text, bytes bigint) RETURNS void
    STABLE LANGUAGE plpgsql AS $$
DECLARE
    max_bytes bigint := pg_size_bytes(idempotency._setting('max_result_size', '16MB'));
BEGIN
    IF bytes > max_bytes THEN
        RAISE program_limit_exceeded USING
            MESSAGE = format('%s is too large', argument),
            DETAIL = format('It has %s bytes, and the limit is %s.', bytes, max_bytes),
            HINT = 'Store less, or raise idempotency.max_result_size.';
    END IF;
END $$;

-- Also refuses the calls that would turn out not to write.
CREATE FUNCTION idempotency._check_writable(call text) RETURNS void
    STABLE LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('transaction_read_only')::boolean THEN
        RAISE read_only_sql_transaction USING
            MESSAGE = format('cannot execute idempotency.%s() in a read-only transaction', call);
    END IF;
END $$;

COMMENT ON FUNCTION idempotency._in_hours IS 'internal: an interval with 24-hour days and 30-day months';
COMMENT ON FUNCTION idempotency._setting IS 'internal: a setting, or its default';
COMMENT ON FUNCTION idempotency._default_lease IS 'internal: the setting idempotency.default_lease';
COMMENT ON FUNCTION idempotency._check_not_null IS 'internal: refuse a null argument';
COMMENT ON FUNCTION idempotency._check_key IS 'internal: refuse a bad scope or key';
COMMENT ON FUNCTION idempotency._check_request IS 'internal: refuse a bad scope, key, fingerprint or operation';
COMMENT ON FUNCTION idempotency._duration IS 'internal: refuse a bad ttl, lease or wait';
COMMENT ON FUNCTION idempotency._apply_policy IS 'internal: the ttl and lease of a claim';
COMMENT ON FUNCTION idempotency._json_size IS 'internal: the uncompressed size of a jsonb value';
COMMENT ON FUNCTION idempotency._check_size IS 'internal: refuse a payload over idempotency.max_result_size';
COMMENT ON FUNCTION idempotency._check_writable IS 'internal: refuse a read-only transaction';

-- SQL cannot see another transaction's uncommitted row, and an INSERT waits for
-- it.  So whoever acquires a key announces that with an advisory lock, which a
-- duplicate merely tries.  The locks only prevent waiting: the primary key
-- decides who owns a key.
--
-- A lock for each key of a batch would fill the server's lock table.  After 32
-- keys a transaction takes a shared "batch" lock for the scope instead.  Others
-- who find that lock taken cannot tell which keys it stands for, and insert
-- under a lock timeout.

CREATE FUNCTION idempotency._key_lock(scope text, key text) RETURNS bigint IMMUTABLE
    RETURN hashtextextended(key COLLATE "C", hashtextextended(scope COLLATE "C", 0));

-- Sixteen batch locks serve all scopes.
CREATE FUNCTION idempotency._batch_lock(scope text) RETURNS bigint IMMUTABLE
    RETURN x'6964656d706f7400'::bigint + (hashtext(scope COLLATE "C") & 15);

-- These two look at a lock without keeping it.  The server checks for no
-- interrupt inside such an expression, so the session's lock cannot leak.
CREATE FUNCTION idempotency._key_is_locked(lock bigint) RETURNS boolean
    RETURN CASE WHEN pg_try_advisory_lock_shared(lock) THEN NOT pg_advisory_unlock_shared(lock) ELSE true END;

CREATE FUNCTION idempotency._batch_is_open(lock bigint) RETURNS boolean
    RETURN CASE WHEN pg_try_advisory_lock(lock) THEN NOT pg_advisory_unlock(lock) ELSE true END;

CREATE FUNCTION idempotency._keeps_snapshot() RETURNS boolean STABLE
    RETURN current_setting('transaction_isolation') IN ('repeatable read', 'serializable');

-- Announce that this transaction is acquiring a key; false if another one is.
CREATE FUNCTION idempotency._announce(scope text, key text) RETURNS boolean
    LANGUAGE plpgsql AS $$
DECLARE
    lock bigint := idempotency._key_lock(scope, key);
    -- Like the locks that it counts, this is undone with a savepoint.
    counter constant text := 'idempotency_portable.keys_locked';
    held integer := coalesce(nullif(current_setting(counter, true), ''), '0');
BEGIN
    IF held >= 32 THEN
        PERFORM pg_advisory_xact_lock_shared(idempotency._batch_lock(scope));
        RETURN NOT idempotency._key_is_locked(lock);
    END IF;

    -- The try also fails at the instant when someone looks at the lock.
    WHILE NOT pg_try_advisory_xact_lock(lock) LOOP
        IF idempotency._key_is_locked(lock) THEN
            RETURN false;
        END IF;
        PERFORM pg_sleep(0.001);
    END LOOP;
    held := set_config(counter, (held + 1)::text, true);
    RETURN true;
END $$;

-- What became of the transaction in a visible row's xmin or xmax: 'open',
-- 'unseen' if it committed after the calling query's snapshot, else NULL.
-- Locking the row would tell too, but would take a transaction id.
CREATE FUNCTION idempotency._fate(writer xid) RETURNS text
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
COMMENT ON FUNCTION idempotency._fate IS 'internal: whether a transaction is open, or newer than the snapshot';

-- What was seen of a row, and then its columns in the table's order.  The
-- table's own row type would tie functions to the table, and Citus would drop
-- them when it reshards it.
CREATE TYPE idempotency._record AS (
    ours boolean,  -- processing, and written by this transaction
    change text,   -- the fate of a transaction that has changed or locked the row
    created_at timestamptz, purge_after timestamptz, token uuid, attempt integer,
    takeover boolean, erased boolean, scope text, key text, operation text, fingerprint bytea,
    subject text, lease_until timestamptz, expires_at timestamptz, status integer, state text,
    checkpoint jsonb, result jsonb, body bytea
);

CREATE FUNCTION idempotency._is_expired(k idempotency._record, at timestamptz)
    RETURNS boolean IMMUTABLE LANGUAGE sql AS $$
    SELECT (k).expires_at <= at AND ((k).state <> 'processing' OR (k).takeover)
$$;

CREATE FUNCTION idempotency._write_was_cancelled() RETURNS void
    LANGUAGE plpgsql AS $$
BEGIN
    RAISE object_not_in_prerequisite_state USING
        MESSAGE = 'table "idempotency.idempotency_keys" is no longer the one that pg_idempotency installed',
        DETAIL = 'A trigger has cancelled a write to it.', HINT = 'Undo the change.';
END $$;

-- Insert a record; false if the key has one.
CREATE FUNCTION idempotency._insert(new idempotency._record) RETURNS boolean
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
CREATE FUNCTION idempotency._insert_or_give_up(new idempotency._record) RETURNS boolean
    LANGUAGE plpgsql SET lock_timeout = '100ms' AS $$
BEGIN
    RETURN idempotency._insert(new);
EXCEPTION WHEN lock_not_available THEN
    RETURN NULL;
END $$;

-- Replace a record that this transaction has locked.  No attempt starts with a
-- result.
CREATE FUNCTION idempotency._replace(new idempotency._record) RETURNS void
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
     WHERE k.scope = new_scope AND k.key = new.key;
    IF NOT FOUND THEN
        PERFORM idempotency._write_was_cancelled();
    END IF;
END $$;

COMMENT ON TYPE idempotency._record IS 'internal: a record as it was read';
COMMENT ON FUNCTION idempotency._is_expired IS 'internal: whether a record counts as absent';
COMMENT ON FUNCTION idempotency._write_was_cancelled IS 'internal: raise the error for a write that a trigger skipped';
COMMENT ON FUNCTION idempotency._insert IS 'internal: insert a record unless the key has one';
COMMENT ON FUNCTION idempotency._insert_or_give_up IS 'internal: insert a record under a lock timeout';
COMMENT ON FUNCTION idempotency._replace IS 'internal: store a new attempt over a locked record';

-- The state machine.  A request has the shape of a record, and "call" is claim,
-- verify, recover or first_time.

-- The outcome that a committed record, or none, gives a request.
CREATE FUNCTION idempotency._decide(
    call text, old idempotency._record, request idempotency._record, at timestamptz)
    RETURNS text IMMUTABLE LANGUAGE sql AS $$
    SELECT CASE
        WHEN call = 'recover' AND (old).state = 'processing' AND NOT (old).takeover
             AND (old).lease_until <= at THEN 'acquired'
        WHEN (old).state IS NULL OR idempotency._is_expired(old, at)
            THEN CASE WHEN call IN ('verify', 'recover') THEN 'available' ELSE 'acquired' END
        WHEN (old).erased THEN 'erased'
        WHEN call <> 'recover' AND ((old).fingerprint IS DISTINCT FROM (request).fingerprint
                                    OR (old).operation <> (request).operation) THEN 'mismatch'
        WHEN (old).state IN ('completed', 'failed') THEN 'replay'
        WHEN (old).state = 'released' OR (old).token = (request).token
             OR ((old).takeover AND (old).lease_until <= at)
            THEN CASE WHEN call IN ('verify', 'recover') THEN 'available' ELSE 'acquired' END
        WHEN (old).lease_until > at THEN 'in_progress'
        ELSE 'in_doubt'
    END
$$;

-- The record as it is once the request has acquired it.
CREATE FUNCTION idempotency._next_attempt(
    call text, old idempotency._record, request idempotency._record,
    ttl interval, lease interval, at timestamptz)
    RETURNS idempotency._record LANGUAGE plpgsql AS $$
DECLARE
    new idempotency._record := request;
    terms record := idempotency._apply_policy(coalesce(request.operation, old.operation), ttl, lease);
BEGIN
    IF old.state IS NULL OR idempotency._is_expired(old, at) THEN
        ttl := terms.ttl;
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
CREATE FUNCTION idempotency._answer(outcome text, k idempotency._record, at timestamptz)
    RETURNS idempotency.claim_result LANGUAGE plpgsql AS $$
DECLARE
    answer idempotency.claim_result;
BEGIN
    answer.outcome := outcome;
    IF NOT idempotency._is_expired(k, at) THEN
        answer.attempt := k.attempt;
        answer.state := k.state;
        answer.created_at := k.created_at;
        IF k.state <> 'processing' OR k.takeover OR k.lease_until > at THEN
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

COMMENT ON FUNCTION idempotency._decide IS 'internal: the outcome that a record gives a request';
COMMENT ON FUNCTION idempotency._next_attempt IS 'internal: a record as it is once acquired';
COMMENT ON FUNCTION idempotency._answer IS 'internal: the claim_result for an outcome';

-- Answer a request without waiting, and acquire the key if that is the answer.
--
-- The first pass only reads, so that other outcomes leave no trace.  To acquire,
-- it locks the record, or the key if there is none, and judges again.
CREATE FUNCTION idempotency._try(call text, request idempotency._record, ttl interval, lease interval)
    RETURNS idempotency.claim_result LANGUAGE plpgsql AS $$
DECLARE
    wanted_scope text := request.scope;
    wanted_key text := request.key;
    old idempotency._record;
    new idempotency._record;
    at timestamptz;
    outcome text;
    announced boolean := false;
    locked boolean := false;
    inserted boolean;
    conflicts integer := 0;
BEGIN
    LOOP
        IF NOT locked THEN
            -- A visible row whose xmin is open was written by this transaction.
            SELECT k.state = 'processing' AND idempotency._fate(k.xmin) = 'open',
                   CASE WHEN k.xmax <> '0' AND k.xmax <> k.xmin THEN idempotency._fate(k.xmax) END,
                   k.*
              INTO old
              FROM idempotency.idempotency_keys k WHERE k.scope = wanted_scope AND k.key = wanted_key;
            IF old.change = 'unseen' THEN
                CONTINUE WHEN NOT idempotency._keeps_snapshot();
                RAISE serialization_failure USING MESSAGE = 'could not serialize access due to concurrent update';
            END IF;
        END IF;
        at := clock_timestamp();
        outcome := idempotency._decide(call, old, request, at);

        IF old.change = 'open' AND outcome <> 'replay'
           AND idempotency._key_is_locked(idempotency._key_lock(wanted_scope, wanted_key)) THEN
            RETURN idempotency._answer('in_progress', NULL, at);
        ELSIF outcome IN ('acquired', 'available', 'in_doubt') AND old.ours
              AND old.token IS DISTINCT FROM request.token AND NOT idempotency._is_expired(old, at) THEN
            outcome := 'in_progress';
        ELSIF outcome IN ('available', 'in_doubt') AND old.change = 'open' THEN
            outcome := 'in_progress';
        ELSIF outcome = 'available' AND old.state IS NULL
              AND idempotency._key_is_locked(idempotency._key_lock(wanted_scope, wanted_key)) THEN
            outcome := 'in_progress';
        END IF;
        IF outcome <> 'acquired' THEN
            RETURN idempotency._answer(outcome, old, at);
        END IF;

        IF locked THEN
            new := idempotency._next_attempt(call, old, request, ttl, lease, at);
            PERFORM idempotency._announce(wanted_scope, wanted_key), idempotency._replace(new);
            RETURN idempotency._answer(outcome, new, at);
        ELSIF old.state IS NOT NULL THEN
            SELECT false, NULL, k.* INTO new
              FROM idempotency.idempotency_keys k WHERE k.scope = wanted_scope AND k.key = wanted_key
               FOR UPDATE SKIP LOCKED;
            IF FOUND THEN
                old := new;
                locked := true;
            ELSIF EXISTS (SELECT FROM idempotency.idempotency_keys k
                           WHERE k.scope = wanted_scope AND k.key = wanted_key) THEN
                RETURN idempotency._answer('in_progress', old, at);
            END IF;
        ELSIF NOT announced THEN
            announced := idempotency._announce(wanted_scope, wanted_key);
            IF NOT announced THEN
                RETURN idempotency._answer('in_progress', NULL, at);
            END IF;
        ELSE
            new := idempotency._next_attempt(call, old, request, ttl, lease, at);
            -- An old snapshot may hide a record that its owner is changing.
            IF idempotency._keeps_snapshot() OR idempotency._batch_is_open(idempotency._batch_lock(wanted_scope)) THEN
                inserted := idempotency._insert_or_give_up(new);
            ELSE
                inserted := idempotency._insert(new);
            END IF;
            IF inserted THEN
                RETURN idempotency._answer(outcome, new, at);
            ELSIF inserted IS NULL THEN
                RETURN idempotency._answer('in_progress', NULL, at);
            END IF;

            -- The next pass finds the record that was in the way, unless it was
            -- purged at once, or there never was one.
            conflicts := conflicts + 1;
            IF conflicts = 10 THEN
                PERFORM idempotency._write_was_cancelled();
            END IF;
        END IF;
    END LOOP;
END $$;

-- Check the arguments, then try until the answer is not in_progress or the
-- wait is over.
--
-- Here and in the owner's calls, a plan that was cached while the table was
-- empty must still use the index.
CREATE FUNCTION idempotency._request(
    call text, scope text, key text, fingerprint bytea, operation text,
    ttl interval DEFAULT NULL, lease interval DEFAULT NULL, wait interval DEFAULT NULL,
    takeover boolean DEFAULT false, subject text DEFAULT NULL, token uuid DEFAULT NULL)
    RETURNS idempotency.claim_result LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    request idempotency._record;
    answer idempotency.claim_result;
    deadline timestamptz;
    pause double precision := 0.002;
BEGIN
    PERFORM idempotency._check_request(scope, key, fingerprint, operation);
    ttl := idempotency._duration('ttl', ttl);
    lease := idempotency._duration('lease', lease);
    deadline := clock_timestamp() + idempotency._duration('wait', wait);
    request.takeover := idempotency._check_not_null('takeover', takeover IS NULL) AND takeover;
    IF subject IS NOT NULL THEN
        PERFORM idempotency._check_text('subject', subject);
    END IF;
    IF call <> 'verify' THEN
        PERFORM idempotency._check_writable(call);
    END IF;

    request.scope := scope;
    request.key := key;
    request.fingerprint := fingerprint;
    request.operation := CASE WHEN call <> 'recover' THEN operation END;
    request.subject := subject;
    request.token := token;

    LOOP
        answer := idempotency._try(call, request, ttl, lease);
        EXIT WHEN answer.outcome <> 'in_progress' OR (clock_timestamp() < deadline) IS NOT TRUE;
        EXIT WHEN (SELECT idempotency._fate(k.xmin) = 'open' FROM idempotency.idempotency_keys k
                    WHERE k.scope = _request.scope AND k.key = _request.key);
        PERFORM pg_sleep(least(pause, date_part('epoch', deadline - clock_timestamp())));
        pause := least(2 * pause, 0.05);
    END LOOP;
    RETURN answer;
END $$;

COMMENT ON FUNCTION idempotency._try IS 'internal: answer a request without waiting';
COMMENT ON FUNCTION idempotency._request IS 'internal: the work of claim(), verify(), recover() and first_time()';

-- SETOF makes "(claim(...)).*" claim once, and not once for each column.
CREATE FUNCTION idempotency.claim(
    scope text, key text, fingerprint bytea, operation text DEFAULT '',
    ttl interval DEFAULT NULL, lease interval DEFAULT NULL, wait interval DEFAULT NULL,
    takeover boolean DEFAULT false, subject text DEFAULT NULL, token uuid DEFAULT NULL)
    RETURNS SETOF idempotency.claim_result ROWS 1
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN NEXT idempotency._request('claim', scope, key, fingerprint, operation,
                                     ttl, lease, wait, takeover, subject, token);
END $$;

CREATE FUNCTION idempotency._claim(scope text, key text, fingerprint bytea, operation text)
    RETURNS bytea
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN record_send(idempotency._request('claim', scope, key, fingerprint, operation));
END $$;

CREATE FUNCTION idempotency.verify(
    scope text, key text, fingerprint bytea, operation text DEFAULT '')
    RETURNS SETOF idempotency.claim_result ROWS 1
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN NEXT idempotency._request('verify', scope, key, fingerprint, operation);
END $$;

CREATE FUNCTION idempotency.recover(scope text, key text, lease interval DEFAULT NULL)
    RETURNS SETOF idempotency.claim_result ROWS 1
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN NEXT idempotency._request('recover', scope, key, NULL, '', lease => lease);
END $$;

CREATE FUNCTION idempotency.first_time(
    scope text, key text, fingerprint bytea DEFAULT NULL, operation text DEFAULT '',
    ttl interval DEFAULT NULL, wait interval DEFAULT '5 s')
    RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    answer idempotency.claim_result :=
        idempotency._request('first_time', scope, key, fingerprint, operation, ttl, wait => wait);
BEGIN
    IF answer.outcome = 'mismatch' THEN
        RAISE SQLSTATE 'ID004' USING
            MESSAGE = 'key was used for another request', DETAIL = 'Its fingerprint or operation differs.';
    ELSIF answer.state IS NULL OR answer.state NOT IN ('completed', 'failed') THEN
        RAISE SQLSTATE 'ID003' USING
            MESSAGE = 'key is not finished',
            DETAIL = CASE answer.outcome WHEN 'in_progress' THEN 'It is in progress.'
                                         WHEN 'in_doubt' THEN 'It is in doubt.'
                                         ELSE 'It was erased before it finished.' END,
            HINT = 'Do not acknowledge the message.';
    END IF;
    RETURN answer.outcome = 'acquired';
END $$;

-- Wait for other writers, lock the record and return it if the token owns it.
-- "ending" is the state that the call would leave, with its values, by which a
-- repeated call is recognised.
CREATE FUNCTION idempotency._lock_as_owner(
    scope text, key text, token uuid,
    ending text DEFAULT NULL, result jsonb DEFAULT NULL, status integer DEFAULT NULL, body bytea DEFAULT NULL)
    RETURNS idempotency._record LANGUAGE plpgsql AS $$
DECLARE
    old idempotency._record;
    absent boolean;
BEGIN
    FOR pass IN 1 .. 2 LOOP
        SELECT false, NULL, k.* INTO old FROM idempotency.idempotency_keys k
         WHERE k.scope = _lock_as_owner.scope AND k.key = _lock_as_owner.key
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

    absent := idempotency._is_expired(old, clock_timestamp()) IS NOT FALSE;
    IF absent OR old.token <> token THEN
        RAISE SQLSTATE 'ID001' USING
            MESSAGE = 'token does not own this key',
            DETAIL = CASE WHEN absent THEN 'The key has no record, or it has expired.'
                          ELSE format('Attempt %s has another token.', old.attempt) END,
            HINT = 'Roll back the transaction.';
    ELSIF old.state = 'processing' THEN
        RETURN old;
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

CREATE FUNCTION idempotency._check_owner_call(call text, scope text, key text, token uuid)
    RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM idempotency._check_key(scope, key), idempotency._check_not_null('token', token IS NULL),
            idempotency._check_writable(call);
END $$;

CREATE FUNCTION idempotency._end_attempt(
    call text, ending text, scope text, key text, token uuid, result jsonb, status integer, body bytea)
    RETURNS void LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    old idempotency._record;
    ended_at timestamptz;
    expiry timestamptz;
BEGIN
    PERFORM idempotency._check_owner_call(call, scope, key, token),
            idempotency._check_size('result with body',
                                    idempotency._json_size(result) + coalesce(octet_length(body), 0));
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
     WHERE k.scope = _end_attempt.scope AND k.key = _end_attempt.key;
    IF NOT FOUND THEN
        PERFORM idempotency._write_was_cancelled();
    END IF;
END $$;

COMMENT ON FUNCTION idempotency._lock_as_owner IS 'internal: lock a record that a token owns, or raise';
COMMENT ON FUNCTION idempotency._check_owner_call IS 'internal: refuse a bad scope, key or token';
COMMENT ON FUNCTION idempotency._end_attempt IS 'internal: the work of complete(), fail() and release()';

CREATE FUNCTION idempotency.complete(
    scope text, key text, token uuid,
    result jsonb DEFAULT NULL, status integer DEFAULT NULL, body bytea DEFAULT NULL)
    RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM idempotency._end_attempt('complete', 'completed', scope, key, token, result, status, body);
END $$;

CREATE FUNCTION idempotency.fail(
    scope text, key text, token uuid,
    result jsonb DEFAULT NULL, status integer DEFAULT NULL, body bytea DEFAULT NULL)
    RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM idempotency._end_attempt('fail', 'failed', scope, key, token, result, status, body);
END $$;

CREATE FUNCTION idempotency.release(scope text, key text, token uuid)
    RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM idempotency._end_attempt('release', 'released', scope, key, token, NULL, NULL, NULL);
END $$;

CREATE FUNCTION idempotency.checkpoint(scope text, key text, token uuid, checkpoint jsonb)
    RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    wanted_scope ALIAS FOR scope;
    wanted_key ALIAS FOR key;
    progress ALIAS FOR checkpoint;
BEGIN
    PERFORM idempotency._check_owner_call('checkpoint', scope, key, token),
            idempotency._check_not_null('checkpoint', progress IS NULL),
            idempotency._check_size('checkpoint', idempotency._json_size(progress)),
            idempotency._lock_as_owner(scope, key, token);

    UPDATE idempotency.idempotency_keys k SET checkpoint = CASE WHEN NOT k.erased THEN progress END
     WHERE k.scope = wanted_scope AND k.key = wanted_key;
    IF NOT FOUND THEN
        PERFORM idempotency._write_was_cancelled();
    END IF;
END $$;

CREATE FUNCTION idempotency.extend(scope text, key text, token uuid, lease interval DEFAULT NULL)
    RETURNS timestamptz
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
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
     WHERE k.scope = extend.scope AND k.key = extend.key;
    IF NOT FOUND THEN
        PERFORM idempotency._write_was_cancelled();
    END IF;
    RETURN deadline;
END $$;

-- Candidates are read without locks and then deleted a scope at a time, because
-- Citus can lock rows only in one shard per statement.
CREATE FUNCTION idempotency.purge(max_rows integer DEFAULT 10000)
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

-- ECMAScript's notation, with every digit of the exact value.
CREATE FUNCTION idempotency._canonical_number(number numeric) RETURNS text
    IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql AS $$
DECLARE
    plain text := trim_scale(abs(number));
    digits text;
    exponent integer;
BEGIN
    IF number <> 0 AND (abs(number) < 1e-6 OR abs(number) >= 1e21) THEN
        digits := btrim(replace(plain, '.', ''), '0');
        exponent := CASE WHEN abs(number) < 1 THEN length(digits) + 1 - length(plain)
                         ELSE length(split_part(plain, '.', 1)) - 1 END;
        plain := concat(left(digits, 1), '.' || nullif(substr(digits, 2), ''),
                        CASE WHEN exponent > 0 THEN 'e+' ELSE 'e' END, exponent);
    END IF;
    RETURN CASE WHEN number < 0 THEN '-' || plain ELSE plain END;
END $$;

-- Bytes that sort as the name does in UTF-16.  That is UTF-8's order, except
-- that U+E000 to U+FFFF, which begin with the byte EE or EF, come last.
CREATE FUNCTION idempotency._utf16_order(name text) RETURNS bytea
    IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql AS $$
DECLARE
    utf8 bytea := convert_to(name, 'UTF8');
BEGIN
    IF position(decode('ee', 'hex') IN utf8) + position(decode('ef', 'hex') IN utf8) = 0 THEN
        RETURN utf8;
    END IF;
    RETURN decode(replace(replace(regexp_replace(encode(utf8, 'hex'), '..', E'\\& ', 'g'),
                                  'ee', 'fe'), 'ef', 'ff'), 'hex');
END $$;

COMMENT ON FUNCTION idempotency._canonical_number IS 'internal: a number as canonical_json() writes it';
COMMENT ON FUNCTION idempotency._utf16_order IS 'internal: the sort key of a member name';

-- These three are SECURITY DEFINER only to reach the internal functions.

-- A recursive function would run out of stack.  This one lists every value with
-- its path, and joins the pieces in the order of their paths.
CREATE FUNCTION idempotency.canonical_json(payload jsonb)
    RETURNS text IMMUTABLE PARALLEL SAFE
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    PERFORM idempotency._check_not_null('payload', payload IS NULL);
    IF payload @? 'strict $.**{1000} ? (@.type() == "object" || @.type() == "array")' THEN
        RAISE program_limit_exceeded USING
            MESSAGE = 'payload is nested too deeply', DETAIL = 'The limit is 1000 levels.';
    END IF;

    RETURN (
        WITH RECURSIVE node (path, prefix, value) AS (
            SELECT '{}'::integer[], '', payload
            UNION ALL
            SELECT node.path || child.place::integer,
                   concat(CASE WHEN child.place > 1 THEN ',' END, to_jsonb(child.name)::text || ':'),
                   child.value
              FROM node, LATERAL (
                   SELECT row_number() OVER (ORDER BY idempotency._utf16_order(name)), name, value
                     FROM jsonb_each(node.value) member (name, value)
                    WHERE jsonb_typeof(node.value) = 'object'
                   UNION ALL
                   SELECT place, NULL, value
                     FROM jsonb_array_elements(node.value) WITH ORDINALITY element (value, place)
                    WHERE jsonb_typeof(node.value) = 'array'
                   ) child (place, name, value)
             WHERE jsonb_typeof(node.value) IN ('object', 'array')
        ), piece (path, text) AS (
            SELECT path, prefix || CASE jsonb_typeof(value)
                                       WHEN 'object' THEN '{'
                                       WHEN 'array' THEN '['
                                       WHEN 'number' THEN idempotency._canonical_number(value::numeric)
                                       ELSE value::text END
              FROM node
            UNION ALL
            -- NULL sorts after every child's place.
            SELECT path || NULL::integer, CASE jsonb_typeof(value) WHEN 'object' THEN '}' ELSE ']' END
              FROM node WHERE jsonb_typeof(value) IN ('object', 'array')
        )
        SELECT string_agg(text, '' ORDER BY path) FROM piece);
END $$;

CREATE FUNCTION idempotency.fingerprint(payload jsonb, ignore text[] DEFAULT '{}')
    RETURNS bytea IMMUTABLE PARALLEL SAFE
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF jsonb_typeof(payload) = 'object' AND cardinality(ignore) > 0 THEN
        payload := payload - ARRAY(SELECT unnest(ignore));
    END IF;
    RETURN sha256(convert_to(idempotency.canonical_json(payload), 'UTF8'));
END $$;

CREATE FUNCTION idempotency.derive_key(scope text, key text, step text DEFAULT '')
    RETURNS uuid IMMUTABLE PARALLEL SAFE
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    message bytea := '';
    part bytea;
    digest bytea;
BEGIN
    PERFORM idempotency._check_key(scope, key), idempotency._check_text('step', step, 0);
    FOREACH part IN ARRAY ARRAY[convert_to(scope, 'UTF8'), convert_to(key, 'UTF8'), convert_to(step, 'UTF8')] LOOP
        message := message || int4send(octet_length(part)) || part;
    END LOOP;

    digest := substr(sha256(message), 1, 16);
    digest := set_byte(digest, 6, get_byte(digest, 6) & 15 | 128);  -- version 8
    digest := set_byte(digest, 8, get_byte(digest, 8) & 63 | 128);  -- RFC 9562's variant
    RETURN encode(digest, 'hex')::uuid;
END $$;

-- Counters that survive a rollback and make no row hot need shared memory, so
-- the views answer as those of an extension that was not preloaded.

CREATE FUNCTION idempotency._no_counters() RETURNS void
    LANGUAGE plpgsql AS $$
BEGIN
    RAISE object_not_in_prerequisite_state USING
        MESSAGE = 'the portable edition has no counters',
        HINT = 'Counters need the extension pg_idempotency in shared_preload_libraries.';
END $$;

COMMENT ON FUNCTION idempotency._no_counters IS 'internal: explain that this edition has no counters';

CREATE FUNCTION idempotency._counters(
    OUT operation text, OUT acquired bigint, OUT replayed bigint, OUT in_progress bigint,
    OUT mismatched bigint, OUT in_doubt bigint, OUT takeovers bigint, OUT completed bigint,
    OUT failed bigint, OUT released bigint, OUT stale_tokens bigint, OUT late_retries bigint,
    OUT total_finish_time interval, OUT max_finish_time interval,
    OUT total_replay_age interval, OUT max_replay_age interval, OUT last_ttl interval,
    OUT replay_age_histogram bigint[], OUT stats_reset timestamptz)
    RETURNS SETOF record ROWS 50
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM idempotency._no_counters();
END $$;

CREATE FUNCTION idempotency.stats_reset() RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM idempotency._no_counters();
END $$;

CREATE FUNCTION idempotency._worker_status(
    OUT preloaded boolean, OUT last_purge_at timestamptz, OUT purged bigint, OUT last_error text)
    RETURN (false, NULL::timestamptz, NULL::bigint, NULL::text);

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

PERFORM set_config('search_path', callers_path, true);

END $install$;

