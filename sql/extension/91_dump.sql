-- A GRANT in this script makes all of a table's privileges initial ones, which
-- pg_dump leaves out.  So where a role has some, this is left to update_access().
DO $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_class, aclexplode(relacl)
                    WHERE oid IN ('idempotency.idempotency_keys'::regclass, 'idempotency.policies'::regclass)
                      AND grantee <> relowner) THEN
        PERFORM idempotency._let_owner_dump();
    END IF;
END $$;
