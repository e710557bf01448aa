-- Update only.

-- Until it restarts, a server keeps the library that it had loaded.  Creating a
-- C function looks its symbol up, and this one is new in this release.
DO $$
BEGIN
    CREATE FUNCTION idempotency._library_is_current() RETURNS void
        LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_claim_for_http';
    DROP FUNCTION idempotency._library_is_current();
EXCEPTION WHEN undefined_function THEN
    RAISE object_not_in_prerequisite_state USING
        MESSAGE = 'the library pg_idempotency that is loaded is older than @VERSION@',
        HINT = 'Restart the server, and update the extension again.';
END $$;
