-- Give each new object the owner of the rest, whoever runs an update, and close
-- it to others, whatever ALTER DEFAULT PRIVILEGES has handed out.
--
-- Older objects get no GRANT or REVOKE at all.  In an extension's script either
-- would make all their privileges initial ones, which pg_dump leaves out.
DO $$
DECLARE
    owner regrole := (SELECT proowner FROM pg_proc WHERE oid = 'idempotency.erase(text, text, text)'::regprocedure);
    new record;
BEGIN
    FOR new IN
        SELECT o.type, o.identity, p.proname,
               ARRAY(SELECT DISTINCT grantee::regrole::text FROM aclexplode(coalesce(proacl, relacl))
                      WHERE grantee NOT IN (0, owner)) || '{PUBLIC}' AS grantees
          FROM pg_depend
               LEFT JOIN pg_proc p ON (p.tableoid, p.oid) = (classid, objid)
               LEFT JOIN pg_class c ON (c.tableoid, c.oid) = (classid, objid),
               pg_identify_object(classid, objid, 0) o
         WHERE refclassid = 'pg_namespace'::regclass AND refobjid = 'idempotency'::regnamespace
           AND o.type IN ('function', 'table', 'view', 'type')
           AND (classid, objid)::text <> ALL (current_setting('pg_idempotency.existing')::text[])
    LOOP
        IF pg_get_userbyid(owner) <> current_user THEN
            EXECUTE format('ALTER %s %s OWNER TO %s', new.type, new.identity, owner);
        END IF;
        CONTINUE WHEN new.type = 'type';
        EXECUTE format('REVOKE ALL ON %s %s FROM %s', replace(new.type, 'view', 'table'), new.identity,
                       array_to_string(new.grantees, ', '));
        IF new.proname = ANY (current_setting('pg_idempotency.open_to_all')::name[]) THEN
            EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO PUBLIC', new.identity);
        END IF;
    END LOOP;
END $$;
