-- pg_idempotency @VERSION@, the portable edition: the same API in PL/pgSQL, for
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
    IF installed = '@VERSION@' AND needs_repair IS NOT TRUE THEN
        PERFORM set_config('search_path', callers_path, true);
        RETURN;
    ELSIF string_to_array(installed, '.')::integer[] > string_to_array('@VERSION@', '.')::integer[] THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('this database has pg_idempotency %s, which is newer than this script''s @VERSION@', installed),
            HINT = 'Nothing needs doing: a newer release serves the clients of an older one.';
    END IF;

    -- Unlike an advisory lock, that on an object renews the catalog caches.
    PERFORM pg_advisory_xact_lock(7594306396727371124);
    PERFORM pg_get_object_address('schema', '{pg_catalog}', '{}');
END LOOP;
