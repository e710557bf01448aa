-- A caller who shadows every built-in function, operator and type that it can
-- gets the usual answers, and none of its own code is run.
CREATE ROLE regress_shadower;
CREATE SCHEMA shadows AUTHORIZATION regress_shadower;
SELECT idempotency.grant_access('regress_shadower', 'operator');
CALL arrange('shadows');
SET SESSION AUTHORIZATION regress_shadower;

DO $$
DECLARE
    item record;
BEGIN
    -- Those that the product's SQL could mean: their names appear in it.
    CREATE TEMP TABLE words AS
    SELECT DISTINCT lower(word[1]) AS word FROM pg_proc, regexp_matches(prosrc, '\w+', 'g') word
     WHERE pronamespace = 'idempotency'::regnamespace;

    FOR item IN
        SELECT p.oid, proname FROM pg_proc p
         WHERE pronamespace = 'pg_catalog'::regnamespace AND prokind = 'f'
           AND (proname IN (TABLE words) OR p.oid IN (SELECT oprcode FROM pg_operator))
    LOOP
        BEGIN
            EXECUTE format('CREATE FUNCTION shadows.%I(%s) RETURNS %s LANGUAGE plpgsql AS %L',
                           item.proname, pg_get_function_arguments(item.oid), pg_get_function_result(item.oid),
                           format('BEGIN RAISE %L; END', 'ran the shadow of ' || item.proname));
        EXCEPTION WHEN feature_not_supported OR invalid_function_definition THEN
            NULL;               -- PL/pgSQL cannot take its argument types
        END;
    END LOOP;

    FOR item IN
        SELECT oprname, proname, oprleft::regtype, oprright::regtype
          FROM pg_operator JOIN pg_proc p ON p.oid = oprcode
         WHERE oprleft <> 0 AND oprnamespace = 'pg_catalog'::regnamespace
           AND proname IN (SELECT proname FROM pg_proc WHERE pronamespace = 'shadows'::regnamespace)
    LOOP
        EXECUTE format('CREATE OPERATOR shadows.%s (FUNCTION = shadows.%I, LEFTARG = %s, RIGHTARG = %s)',
                       item.oprname, item.proname, item.oprleft, item.oprright);
    END LOOP;
END $$;

-- A new connection, so that no plan was made before the shadows fell.
\connect
SET SESSION AUTHORIZATION regress_shadower;
CREATE TEMP TABLE idempotency_keys ();
CREATE TEMP TABLE policies ();
CREATE TEMP TABLE pg_roles ();
CREATE DOMAIN pg_temp.text AS pg_catalog.text CHECK (false);
CREATE DOMAIN pg_temp.bytea AS pg_catalog.bytea CHECK (false);
CREATE DOMAIN pg_temp.jsonb AS pg_catalog.jsonb CHECK (false);
CREATE DOMAIN pg_temp.uuid AS pg_catalog.uuid CHECK (false);
CREATE DOMAIN pg_temp.timestamptz AS pg_catalog.timestamptz CHECK (false);
SET search_path = pg_temp, shadows, pg_catalog;
\set VERBOSITY terse

-- The shadows are in force.
SELECT 'a' OPERATOR(||) current_user::pg_catalog.text;
SELECT clock_timestamp();

SELECT idempotency.canonical_json('{"b": [1.0, "x"], "a": null}'), idempotency.derive_key('shop', 'order-1');
SELECT outcome, idempotency.checkpoint('shadows', 'absent', token, '1'),
       idempotency.extend('shadows', 'absent', token) IS NOT NULL AS extended,
       idempotency.complete('shadows', 'absent', token, '2', 200, 'x')
  FROM idempotency.claim('shadows', 'absent', idempotency.fingerprint('{"a": 1}', '{a}'));
SELECT outcome, result FROM idempotency.verify('shadows', 'absent', idempotency.fingerprint('{}'));
SELECT outcome FROM idempotency.claim('shadows', 'running', public.fp('a'), 'pay', wait => '1 ms');
SELECT idempotency.release('shadows', 'running', public.tok('first'));
SELECT idempotency.first_time('shadows', 'running', public.fp('a'), 'pay');
SELECT outcome, idempotency.fail('shadows', 'in doubt', token) FROM idempotency.recover('shadows', 'in doubt');
SELECT idempotency.erase('shadows', subject => 'ada'), idempotency.purge() IS NOT NULL AS purged,
       idempotency.metrics() IS NOT NULL AS metrics,
       EXISTS (SELECT FROM idempotency.suspected_duplicates('1 h')) IS NOT NULL AS suspected,
       (SELECT h IS DISTINCT FROM NULL FROM idempotency.health h) AS health;

-- The same goes for the superuser who happens to have that path.
RESET SESSION AUTHORIZATION;
SELECT idempotency.revoke_access('regress_shadower', 'operator');
RESET search_path;
DROP OWNED BY regress_shadower;
DROP ROLE regress_shadower;
