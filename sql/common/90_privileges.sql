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
