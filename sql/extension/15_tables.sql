-- Install only.

SELECT pg_extension_config_dump('idempotency.idempotency_keys', '');
SELECT pg_extension_config_dump('idempotency.policies', '');

-- Backends cache the policies.  The row trigger is ALWAYS enabled so that
-- changes applied by logical replication reach them too.
CREATE OR REPLACE FUNCTION idempotency._policies_changed() RETURNS trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_policies_changed';

CREATE TRIGGER changed AFTER INSERT OR UPDATE OR DELETE ON idempotency.policies
    FOR EACH ROW EXECUTE FUNCTION idempotency._policies_changed();
ALTER TABLE idempotency.policies ENABLE ALWAYS TRIGGER changed;

COMMENT ON FUNCTION idempotency._policies_changed IS 'internal: makes every connection read the policies again';
COMMENT ON TRIGGER changed ON idempotency.policies IS 'makes every connection read the policies again';
