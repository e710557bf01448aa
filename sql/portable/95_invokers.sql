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

RAISE NOTICE 'updated pg_idempotency from % to @VERSION@', installed
    USING HINT = 'Call idempotency.update_access() to give each role the new calls of its levels.';
