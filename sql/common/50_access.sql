-- Levels overlap, so revoking one must know which others a role was given.
-- That is recorded as a privilege on a column of this empty view: unlike a
-- table of roles, it follows renames, dumps and DROP OWNED by itself.
CREATE OR REPLACE VIEW idempotency._levels AS
SELECT true AS application, true AS monitor, true AS operator WHERE false;

CREATE OR REPLACE VIEW idempotency.access AS
SELECT acl.grantee::regrole AS role, attname::text AS level
  FROM pg_attribute, aclexplode(attacl) acl
 WHERE attrelid = 'idempotency._levels'::regclass;

-- Record a level as given or taken, then make the role's privileges match.
CREATE OR REPLACE FUNCTION idempotency._set_access(role regrole, level text, wanted boolean) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    held text[];
    item record;
BEGIN
    IF role IS NULL OR level IS NULL THEN
        RAISE null_value_not_allowed USING
            MESSAGE = format('%s must not be null', CASE WHEN role IS NULL THEN 'role' ELSE 'level' END);
    ELSIF NOT EXISTS (SELECT FROM pg_roles WHERE oid = role) THEN
        RAISE undefined_object USING MESSAGE = format('role with OID %s does not exist', role::oid);
    END IF;
    level := lower(btrim(level) COLLATE "C");
    IF level NOT IN ('application', 'monitor', 'operator') THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('unknown access level %s', to_json(level)),
            HINT = 'The levels are "application", "monitor" and "operator".';
    END IF;
    IF role = (SELECT relowner FROM pg_class WHERE oid = 'idempotency._levels'::regclass) THEN
        RAISE NOTICE 'role % owns pg_idempotency and always has every right', role;
        RETURN;
    END IF;

    EXECUTE format(CASE WHEN wanted THEN 'GRANT %s TO %s' ELSE 'REVOKE %s FROM %s' END,
                   format('SELECT (%I) ON idempotency._levels', level), role);
    held := ARRAY(SELECT a.level FROM idempotency.access a WHERE a.role = _set_access.role);

    FOR item IN
        SELECT * FROM (VALUES
            ('application', 'EXECUTE ON FUNCTION idempotency.claim, idempotency.verify, idempotency.first_time, '
                            'idempotency.complete, idempotency.fail, idempotency.release, '
                            'idempotency.checkpoint, idempotency.extend, idempotency._claim'),
            ('monitor', 'SELECT ON idempotency.stats, idempotency.health, idempotency.ttl_report'),
            ('monitor', 'EXECUTE ON FUNCTION idempotency.metrics, idempotency._counters, '
                        'idempotency._worker_status, idempotency._default_ttl'),
            ('operator', 'SELECT ON idempotency.in_doubt, idempotency.access'),
            ('operator', 'SELECT, INSERT, UPDATE, DELETE ON idempotency.policies'),
            ('operator', 'EXECUTE ON FUNCTION idempotency.recover, idempotency.erase, idempotency.purge, '
                         'idempotency.suspected_duplicates, idempotency.stats_reset')
        ) v (level, privileges)
    LOOP
        EXECUTE format(CASE WHEN held && ARRAY[item.level, 'operator']
                            THEN 'GRANT %s TO %s' ELSE 'REVOKE %s FROM %s' END,
                       item.privileges, role);
    END LOOP;

    IF NOT wanted AND 'operator' = ANY (held) THEN
        RAISE WARNING 'role % keeps these rights through level "operator"', role;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION idempotency.grant_access(role regrole, level text) RETURNS void
    LANGUAGE sql AS 'SELECT idempotency._set_access(role, level, true)';

CREATE OR REPLACE FUNCTION idempotency.revoke_access(role regrole, level text) RETURNS void
    LANGUAGE sql AS 'SELECT idempotency._set_access(role, level, false)';

COMMENT ON VIEW idempotency._levels IS 'internal: its column privileges record the access levels';
COMMENT ON VIEW idempotency.access IS 'the levels given with grant_access()';
