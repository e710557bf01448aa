-- A function is open to PUBLIC until that is revoked, and a restore without
-- rights, or a new Citus node, revokes nothing.  So every function that reaches
-- a table with its owner's rights calls this first.  _set_access() stands for
-- them all, because no level includes it.
--
-- IMMUTABLE so that the planner asks, and not each call: an error leaves no plan.
CREATE OR REPLACE FUNCTION idempotency._require_closed() RETURNS boolean
    IMMUTABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF has_function_privilege('public', 'idempotency._set_access'::regproc, 'EXECUTE') THEN
        RAISE insufficient_privilege USING
            MESSAGE = 'pg_idempotency refuses calls while every role may make them',
            DETAIL = 'Its functions are open to PUBLIC, as after a restore with --no-acl or on a new Citus node.',
            HINT = CASE WHEN to_regproc('idempotency._request') IS NULL
                        THEN 'Revoke what was granted to PUBLIC in schema "idempotency", and use idempotency.grant_access().'
                        ELSE 'As their owner, run sql/portable.sql or "pgidem install" again.' END;
    END IF;
    RETURN true;
END $$;

COMMENT ON FUNCTION idempotency._require_closed IS 'internal: refuse a call while the functions are open to PUBLIC';
