-- Note what is there already, whose owners and privileges must stay as they are.
DO $$
BEGIN
    PERFORM set_config('pg_idempotency.existing',
                       ARRAY(SELECT (classid, objid) FROM pg_depend
                              WHERE refclassid = 'pg_namespace'::regclass
                                AND refobjid = 'idempotency'::regnamespace)::text, true);
END $$;
