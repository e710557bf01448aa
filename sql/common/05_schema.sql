-- Whoever owns the schema, or has put objects in it, could replace our
-- functions or capture their callers with an overload.
DO $$
DECLARE
    home pg_namespace := (SELECT n FROM pg_namespace n WHERE nspname = 'idempotency');
    trusted oid[] := ARRAY(SELECT oid FROM pg_roles WHERE rolsuper OR rolname = current_user);
    problem text;
BEGIN
    IF home.nspowner <> ALL (trusted) THEN
        problem := format('It is owned by role %s.', home.nspowner::regrole);
    ELSIF EXISTS (SELECT FROM aclexplode(home.nspacl)
                  WHERE privilege_type = 'CREATE' AND grantee <> ALL (trusted)) THEN
        problem := 'Other roles may create objects in it.';
    ELSIF EXISTS (SELECT FROM pg_depend
                  WHERE refclassid = 'pg_namespace'::regclass AND refobjid = home.oid
                    AND classid NOT IN ('pg_extension'::regclass, 'pg_default_acl'::regclass)) THEN
        problem := 'It already holds objects.';
    END IF;

    IF problem IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = 'schema "idempotency" is not safe to install into',
            DETAIL = problem,
            HINT = 'Drop or rename the schema, and install again.';
    END IF;
END $$;
