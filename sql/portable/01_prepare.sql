IF to_regnamespace('idempotency') IS NULL THEN
    CREATE SCHEMA idempotency;
END IF;

IF installed IS NOT NULL THEN
    installer := (SELECT proowner FROM pg_proc WHERE oid = 'idempotency.erase(text, text, text)'::regprocedure);
    IF NOT pg_has_role(installer, 'USAGE') THEN
        RAISE insufficient_privilege USING
            MESSAGE = CASE installed WHEN '@VERSION@' THEN format('only role %s can repair pg_idempotency', installer)
                      ELSE format('only role %s can update pg_idempotency from %s to @VERSION@', installer, installed) END,
            HINT = 'Run the script as that role, or as one that inherits its rights.';
    END IF;
    invokers := ARRAY(SELECT oid FROM pg_proc WHERE pronamespace = 'idempotency'::regnamespace AND NOT prosecdef);
END IF;
