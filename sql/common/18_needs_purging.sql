-- A subscriber leaves the purge to its publisher.  That reuses an expired key
-- with an UPDATE, which would find no row here, and the key would be forgotten.
CREATE OR REPLACE FUNCTION idempotency._is_subscriber() RETURNS boolean
    STABLE LANGUAGE plpgsql AS $$
BEGIN
    RETURN EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = 'idempotency.idempotency_keys'::regclass);
END $$;

CREATE OR REPLACE FUNCTION idempotency.needs_purging() RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    has_worker boolean;
BEGIN
    PERFORM idempotency._require_closed();
    has_worker := (idempotency._worker_status()).preloaded AND current_setting('idempotency.purge_interval', true) <> '0';
    RETURN NOT (has_worker OR pg_is_in_recovery() OR idempotency._is_subscriber())
       AND coalesce(nullif(current_setting('idempotency.purge_enabled', true), '')::boolean, true);
END $$;

COMMENT ON FUNCTION idempotency._is_subscriber IS 'internal: whether a logical subscription feeds the keys table';
COMMENT ON FUNCTION idempotency.needs_purging IS 'whether clients should call purge(), because no worker does';
