CREATE OR REPLACE FUNCTION idempotency._message_ttl(operation text) RETURNS interval
    STABLE LANGUAGE plpgsql AS $$
DECLARE
    ttl interval;
BEGIN
    SELECT p.ttl INTO ttl FROM idempotency.policies p WHERE p.operation = _message_ttl.operation;
    RETURN coalesce(ttl, greatest(idempotency._default_ttl(), idempotency._default_message_ttl()));
END $$;

CREATE OR REPLACE FUNCTION idempotency.message_ttl(operation text DEFAULT '') RETURNS interval
    STABLE LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM idempotency._require_closed(), idempotency._check_text('operation', operation, 0);
    RETURN idempotency._message_ttl(operation COLLATE "C");
END $$;

COMMENT ON FUNCTION idempotency._message_ttl IS 'internal: the work of message_ttl()';
COMMENT ON FUNCTION idempotency.message_ttl IS 'the ttl that first_time() uses when it is given none';
