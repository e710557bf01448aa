-- Helpers for the tests that follow.  Each test keeps to scopes of its own.

-- The worker, if there is one, must leave expired records for the tests to see.
DO $$ BEGIN
    EXECUTE format('ALTER DATABASE %I SET idempotency.purge_enabled = off', current_database());
END $$;

-- A token and a fingerprint that a test can name again.
CREATE FUNCTION tok(name text) RETURNS uuid IMMUTABLE
    RETURN encode(substr(sha256(convert_to(name, 'UTF8')), 1, 16), 'hex')::uuid;
CREATE FUNCTION fp(request text) RETURNS bytea IMMUTABLE
    RETURN sha256(convert_to(request, 'UTF8'));

-- A query's first value ("ok" for void), or the SQLSTATE with which it fails.
CREATE FUNCTION try(query text, VARIADIC arguments text[] DEFAULT '{}') RETURNS text
    LANGUAGE plpgsql AS $$
DECLARE
    answer text;
BEGIN
    EXECUTE format(query, VARIADIC arguments) INTO answer;
    RETURN coalesce(nullif(answer, ''), 'ok');
EXCEPTION WHEN OTHERS THEN
    RETURN SQLSTATE;
END $$;

-- All that a client or the server's log learns from a failing query.
CREATE FUNCTION error_of(query text, OUT code text, OUT message text, OUT detail text,
                         OUT hint text, OUT context text)
    LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE query;
EXCEPTION WHEN OTHERS THEN
    GET STACKED DIAGNOSTICS code = RETURNED_SQLSTATE, message = MESSAGE_TEXT,
        detail = PG_EXCEPTION_DETAIL, hint = PG_EXCEPTION_HINT, context = PG_EXCEPTION_CONTEXT;
END $$;

-- Tests count in hours, so that a slow machine gives the same answers.
CREATE FUNCTION hours(span interval) RETURNS integer
    RETURN round(extract(epoch FROM span) / 3600);
CREATE FUNCTION hours_to(moment timestamptz) RETURNS integer
    RETURN hours(moment - clock_timestamp());

-- Make the records of a scope, or those with keys like a pattern, older.
CREATE PROCEDURE pass_time(in_scope text, span interval, keys text DEFAULT '%')
BEGIN ATOMIC
    UPDATE idempotency.idempotency_keys
       SET created_at = created_at - span, purge_after = purge_after - span,
           lease_until = lease_until - span, expires_at = expires_at - span
     WHERE scope = in_scope AND key LIKE keys;
END;

-- Everything that a key's record can be.  The key is named for its situation.
CREATE TABLE situations (n serial, key text, takeover boolean, ending text, erased boolean, age interval);
INSERT INTO situations (key, takeover, ending, erased, age) VALUES
    ('absent',                 NULL,  NULL,       false, '0'),
    ('running',                false, NULL,       false, '1 h'),
    ('running, takeover',      true,  NULL,       false, '1 h'),
    ('lapsed, takeover',       true,  NULL,       false, '4 h'),
    ('in doubt',               false, NULL,       false, '4 h'),
    ('in doubt, past its ttl', false, NULL,       false, '100 h'),
    ('completed',              false, 'complete', false, '4 h'),
    ('failed',                 false, 'fail',     false, '4 h'),
    ('released',               false, 'release',  false, '4 h'),
    ('expired completed',      false, 'complete', false, '11 h'),
    ('expired failed',         false, 'fail',     false, '11 h'),
    ('expired released',       false, 'release',  false, '11 h'),
    ('expired takeover',       true,  NULL,       false, '14 h'),
    ('erased running',         false, NULL,       true,  '1 h'),
    ('erased lapsed takeover', true,  NULL,       true,  '4 h'),
    ('erased in doubt',        false, NULL,       true,  '4 h'),
    ('erased completed',       false, 'complete', true,  '4 h'),
    ('erased released',        false, 'release',  true,  '4 h'),
    ('erased, then expired',   false, 'complete', true,  '11 h');

-- Fill a scope with them.  Each was claimed for fp('a') on operation "pay",
-- with tok('first'), a ttl of 10 hours and a lease of 3.
CREATE PROCEDURE arrange(scope text) LANGUAGE plpgsql AS $$
DECLARE
    s situations;
BEGIN
    FOR s IN SELECT * FROM situations WHERE key <> 'absent' LOOP
        PERFORM idempotency.claim(scope, s.key, fp('a'), operation => 'pay', ttl => '10 h', lease => '3 h',
                                  takeover => s.takeover, subject => 'ada', token => tok('first'));
        PERFORM idempotency.checkpoint(scope, s.key, tok('first'), '"half"');
        CASE s.ending
            WHEN 'complete' THEN PERFORM idempotency.complete(scope, s.key, tok('first'), '"paid"', 201, 'P');
            WHEN 'fail' THEN PERFORM idempotency.fail(scope, s.key, tok('first'), '"declined"', 402, 'D');
            WHEN 'release' THEN PERFORM idempotency.release(scope, s.key, tok('first'));
            ELSE NULL;
        END CASE;
        IF s.erased THEN
            PERFORM idempotency.erase(scope, key => s.key);
        END IF;
        CALL pass_time(scope, s.age, s.key);
    END LOOP;
END $$;

-- Changes whenever a row of the scope is written or locked.
CREATE FUNCTION row_versions(in_scope text) RETURNS text
    RETURN (SELECT string_agg(concat_ws(' ', ctid, xmin, xmax), ',' ORDER BY key)
              FROM idempotency.idempotency_keys WHERE scope = in_scope);
