-- Levels overlap, so revoking one must know which others a role was given.
-- That is recorded as a privilege on a column of this empty view: unlike a
-- table of roles, it follows renames, dumps and DROP OWNED by itself.
CREATE OR REPLACE VIEW idempotency._levels AS
SELECT true AS application, true AS monitor, true AS operator, true AS support, true AS reconciler WHERE false;

CREATE OR REPLACE VIEW idempotency.access AS
SELECT acl.grantee::regrole AS role, attname::text AS level
  FROM pg_attribute, aclexplode(attacl) acl
 WHERE attrelid = 'idempotency._levels'::regclass;

-- The same for the releases whose calls a role has been given.  1.1 kept no record.
CREATE OR REPLACE VIEW idempotency._releases AS SELECT true AS "1.2" WHERE false;

-- What the levels allow, and the release that added it.  An operator has all.
CREATE OR REPLACE FUNCTION idempotency._rights()
    RETURNS TABLE (levels text[], since text, privilege text) STABLE
    LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT levels::text[] || '{operator}', since, format('%s idempotency.%I', coalesce(action, 'EXECUTE ON FUNCTION'), name)
      FROM (VALUES
        ('{application}',            '1.0', NULL, '{claim,_claim,verify,first_time}'),
        ('{application,reconciler}', '1.0', NULL, '{complete,fail,release,checkpoint,extend}'),
        ('{application}',            '1.1', NULL, '{first_time_batch,run}'),
        ('{application}',            '1.2', NULL, '{http_begin,http_finish,http_lease,message_ttl,needs_purging,purge}'),
        -- Only the portable run() has parts, which it calls with its caller's rights.
        ('{application}',            '1.1', NULL, ARRAY(
            SELECT proname::text FROM pg_proc
             WHERE pronamespace = 'idempotency'::regnamespace AND starts_with(proname, '_run_'))),
        ('{monitor}',                '1.0', NULL, '{metrics,_counters,_worker_status,_default_ttl}'),
        ('{monitor}',                '1.0', 'SELECT ON', '{stats,health,ttl_report}'),
        ('{support,reconciler}',     '1.0', 'SELECT ON', '{in_doubt}'),
        ('{support,reconciler}',     '1.1', NULL, '{inspect}'),
        ('{support,reconciler}',     '1.2', NULL, '{list_keys}'),
        ('{reconciler}',             '1.0', NULL, '{recover}'),
        ('{reconciler}',             '1.1', NULL, '{recover_next}'),
        ('{}',                       '1.0', NULL, '{erase,purge,suspected_duplicates,stats_reset}'),
        ('{}',                       '1.1', NULL, '{forget,retain,import_key}'),
        ('{}',                       '1.2', NULL, '{erase_scope}'),
        ('{}',                       '1.0', 'SELECT ON', '{access}'),
        ('{}',                       '1.0', 'SELECT, INSERT, UPDATE, DELETE ON', '{policies}')
      ) v (levels, since, action, names), unnest(names) name
$$;

-- Record a level as given or taken, then make the role's privileges match.
CREATE OR REPLACE FUNCTION idempotency._set_access(role regrole, level text, wanted boolean) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    held text[];
    item record;
    wider text;
BEGIN
    IF role IS NULL OR level IS NULL THEN
        RAISE null_value_not_allowed USING
            MESSAGE = format('%s must not be null', CASE WHEN role IS NULL THEN 'role' ELSE 'level' END);
    ELSIF NOT EXISTS (SELECT FROM pg_roles WHERE oid = role) THEN
        RAISE undefined_object USING MESSAGE = format('role with OID %s does not exist', role::oid);
    END IF;
    level := lower(btrim(level) COLLATE "C");
    IF level NOT IN ('application', 'monitor', 'support', 'reconciler', 'operator') THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('unknown access level %s', to_json(level)),
            HINT = 'The levels are "application", "monitor", "support", "reconciler" and "operator".';
    END IF;
    IF role = (SELECT relowner FROM pg_class WHERE oid = 'idempotency._levels'::regclass) THEN
        RAISE NOTICE 'role % owns pg_idempotency and always has every right', role;
        RETURN;
    END IF;

    EXECUTE format(CASE WHEN wanted THEN 'GRANT %s TO %s' ELSE 'REVOKE %s FROM %s' END,
                   format('SELECT (%I) ON idempotency._levels', level), role);
    held := ARRAY(SELECT a.level FROM idempotency.access a WHERE a.role = _set_access.role);

    FOR item IN
        SELECT privilege, bool_or(held && levels) AS due FROM idempotency._rights() GROUP BY privilege
        UNION ALL
        SELECT format('SELECT (%I) ON idempotency._releases', attname), held <> '{}'
          FROM pg_attribute WHERE attrelid = 'idempotency._releases'::regclass
    LOOP
        EXECUTE format(CASE WHEN item.due THEN 'GRANT %s TO %s' ELSE 'REVOKE %s FROM %s' END,
                       item.privilege, role);
    END LOOP;

    wider := CASE WHEN 'operator' = ANY (held) THEN 'operator'
                  WHEN 'reconciler' = ANY (held) AND level = 'support' THEN 'reconciler' END;
    IF NOT wanted AND wider IS NOT NULL THEN
        RAISE WARNING 'role % keeps these rights through level "%"', role, wider;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION idempotency.grant_access(role regrole, level text) RETURNS void
    LANGUAGE sql AS 'SELECT idempotency._set_access(role, level, true)';

CREATE OR REPLACE FUNCTION idempotency.revoke_access(role regrole, level text) RETURNS void
    LANGUAGE sql AS 'SELECT idempotency._set_access(role, level, false)';

COMMENT ON FUNCTION idempotency._rights IS 'internal: what each access level allows';
COMMENT ON VIEW idempotency._levels IS 'internal: its column privileges record the access levels';
COMMENT ON VIEW idempotency.access IS 'the levels given with grant_access()';
COMMENT ON VIEW idempotency._releases IS 'internal: its column privileges record how far update_access() has got';
