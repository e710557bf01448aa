-- Close the functions again after a restore that left the rights out.  A Citus
-- node that was added later has the same gap, which we cannot see from here, so
-- on Citus we revoke again whatever is revoked here.
IF needs_repair THEN
    DECLARE
        was_open boolean := has_function_privilege('public', 'idempotency._set_access'::regproc, 'EXECUTE');
        routine regprocedure;
    BEGIN
        FOR routine IN
            SELECT oid FROM pg_proc
             WHERE pronamespace = 'idempotency'::regnamespace AND proowner = installer
               AND proname <> ALL (current_setting('pg_idempotency.open_to_all')::name[])
               AND (was_open OR NOT has_function_privilege('public', oid, 'EXECUTE'))
        LOOP
            EXECUTE format('REVOKE ALL ON ROUTINE %s FROM PUBLIC', routine);
        END LOOP;
        IF was_open THEN
            GRANT USAGE ON SCHEMA idempotency TO PUBLIC;
            RAISE NOTICE 'closed the functions of pg_idempotency, which every role could call'
                USING HINT = 'If idempotency.access has lost its roles, give them their levels with idempotency.grant_access().';
        END IF;
    END;
    IF installed = '@VERSION@' THEN
        PERFORM set_config('search_path', callers_path, true);
        RETURN;
    END IF;
END IF;
