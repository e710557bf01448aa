-- To the planner a user's index on (scope, subject) can look as good as the
-- primary key, and each call would then read its whole scope.  So a query for
-- one key adds
--
--     AND (k.scope, k.key) >= (idempotency._by_primary_key(scope), key)
--
-- which is true of that key.  The primary key settles it and pays this cost
-- once; any other index must check it again, and pays twice.
CREATE OR REPLACE FUNCTION idempotency._by_primary_key(scope text) RETURNS text
    STABLE PARALLEL SAFE COST 1000 LANGUAGE plpgsql AS $$
BEGIN
    RETURN scope;
END $$;

COMMENT ON FUNCTION idempotency._by_primary_key IS 'internal: steers a query for one key to the primary key';
