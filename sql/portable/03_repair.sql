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
    IF installed = '@VERSION@' THEN
        PERFORM set_config('search_path', callers_path, true);
        RETURN;
    END IF;
END IF;
