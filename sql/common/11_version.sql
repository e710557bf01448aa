-- The portable script and the clients read the number from this definition,
-- without running it.
CREATE OR REPLACE FUNCTION idempotency.api_version() RETURNS text STABLE PARALLEL SAFE
    RETURN '@VERSION@';

COMMENT ON FUNCTION idempotency.api_version IS 'the release of the SQL in this database';
