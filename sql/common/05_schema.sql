-- Install only.

-- Whoever owns the schema, or has put objects in it, could replace our
-- functions or capture their callers with an overload.
DO $$
DECLARE
    home pg_namespace := (SELECT n FROM pg_namespace n WHERE nspname = 'idempotency');
    trusted oid[] := ARRAY(SELECT oid FROM pg_roles WHERE rolsuper OR rolname = current_user);
    problem text;
    remedy text;
BEGIN
    IF EXISTS (SELECT FROM pg_proc WHERE (pronamespace, proname) = (home.oid, '_request')) THEN
        problem := 'It holds the portable edition.';
        remedy := 'To change the edition and keep the keys, follow docs/editions.md.';
    ELSIF home.nspowner <> ALL (trusted) THEN
        problem := format('It is owned by role %s.', home.nspowner::regrole);
        remedy := 'Install as that role, or change the owner.';
    ELSIF EXISTS (SELECT FROM aclexplode(home.nspacl)
                  WHERE privilege_type = 'CREATE' AND grantee <> ALL (trusted)) THEN
        problem := 'Other roles may create objects in it.';
        remedy := 'Revoke CREATE on the schema from them.';
    ELSIF EXISTS (SELECT FROM pg_depend
                  WHERE refclassid = 'pg_namespace'::regclass AND refobjid = home.oid
                    AND classid NOT IN ('pg_extension'::regclass, 'pg_default_acl'::regclass)) THEN
        problem := 'It already holds objects.';
        remedy := 'Move them to another schema.';
    END IF;

    IF problem IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = 'schema "idempotency" is not safe to install into',
            DETAIL = problem, HINT = remedy;
    END IF;
END $$;

GRANT USAGE ON SCHEMA idempotency TO PUBLIC;
