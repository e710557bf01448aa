CREATE OR REPLACE FUNCTION idempotency._has_call_of_1_1(role regrole) RETURNS boolean STABLE
    LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (SELECT FROM pg_proc, aclexplode(proacl), idempotency._rights()
                    WHERE pronamespace = 'idempotency'::regnamespace AND grantee = role AND since = '1.1'
                      AND privilege = format('EXECUTE ON FUNCTION idempotency.%I', proname))
$$;

-- The latest release whose calls a role has been given.
--
-- For 1.1 there is no record.  A role has had its calls if it holds one, or if the
-- database has run on 1.1: then a type of 1.1 is older than those of 1.2.
CREATE OR REPLACE FUNCTION idempotency._release_given(role regrole) RETURNS integer[] STABLE
    LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(
        (SELECT max(string_to_array(attname, '.')::integer[]) FROM pg_attribute, aclexplode(attacl)
          WHERE attrelid = 'idempotency._releases'::regclass AND grantee = role),
        CASE WHEN idempotency._has_call_of_1_1(role)
               OR (SELECT count(DISTINCT xmin::text) > 1 FROM pg_type
                    WHERE oid IN ('idempotency.key_record'::regtype, 'idempotency.http_answer'::regtype))
             THEN '{1,1}'::integer[] ELSE '{1,0}' END)
$$;

-- The extension's tables belong to a superuser, and pg_dump reads them.  Like a
-- level's calls, this is given only once.
CREATE OR REPLACE FUNCTION idempotency._let_owner_dump() RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_idempotency')
       AND idempotency._release_given('pg_database_owner') < '{1,2}' THEN
        GRANT SELECT ON idempotency.idempotency_keys, idempotency.policies TO pg_database_owner;
        GRANT SELECT ("1.2") ON idempotency._releases TO pg_database_owner;
    END IF;
END $$;

-- An update script cannot do this: what an extension's script grants counts as
-- part of the extension, and pg_dump leaves it out.  Nor can _set_access(),
-- which would undo what was granted or revoked by hand.
CREATE OR REPLACE FUNCTION idempotency.update_access() RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    command text;
    lacking regrole;
BEGIN
    FOR lacking IN
        SELECT DISTINCT role FROM idempotency.access
         WHERE level <> 'monitor' AND idempotency._release_given(role) = '{1,1}' AND NOT idempotency._has_call_of_1_1(role)
    LOOP
        RAISE WARNING 'role % has none of the calls that 1.1 added, and is not given them', lacking
            USING DETAIL = 'Either they were revoked, or update_access() was not called on 1.1.',
                  HINT = 'To give them, call idempotency.grant_access() again for the role.';
    END LOOP;

    FOREACH command IN ARRAY ARRAY(
        WITH roles AS MATERIALIZED (
            SELECT role, array_agg(level) AS held, idempotency._release_given(role) AS given
              FROM idempotency.access GROUP BY role)
        -- A call that two levels gained in different releases dates from the earlier.
        SELECT format('GRANT %s TO %s', privilege, role) FROM roles JOIN idempotency._rights() ON held && levels
         GROUP BY privilege, role, given HAVING min(string_to_array(since, '.')::integer[]) > given
        UNION ALL
        SELECT format('GRANT SELECT (%I) ON idempotency._releases TO %s', attname, role) FROM roles, pg_attribute
         WHERE attrelid = 'idempotency._releases'::regclass AND string_to_array(attname, '.')::integer[] > given)
    LOOP
        EXECUTE command;
    END LOOP;
    PERFORM idempotency._let_owner_dump();
END $$;

COMMENT ON FUNCTION idempotency._has_call_of_1_1 IS 'internal: whether a role holds any call that 1.1 added';
COMMENT ON FUNCTION idempotency._release_given IS 'internal: the latest release whose calls a role has been given';
COMMENT ON FUNCTION idempotency._let_owner_dump IS 'internal: let the owner of the database read the extension''s tables';
COMMENT ON FUNCTION idempotency.update_access IS 'give each role the calls that its levels have gained';
