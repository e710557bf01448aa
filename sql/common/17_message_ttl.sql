CREATE OR REPLACE FUNCTION idempotency._message_term(policy interval) RETURNS interval STABLE
    RETURN coalesce(policy, greatest(idempotency._default_ttl(), idempotency._default_message_ttl()));

CREATE OR REPLACE FUNCTION idempotency.message_ttl(operation text DEFAULT '') RETURNS interval
    STABLE LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM idempotency._require_closed(), idempotency._check_text('operation', operation, 0);
    RETURN idempotency._message_term(
        (SELECT p.ttl FROM idempotency.policies p WHERE p.operation = message_ttl.operation COLLATE "C"));
END $$;

COMMENT ON FUNCTION idempotency._message_term IS 'internal: the ttl of a message, given its policy''s';
COMMENT ON FUNCTION idempotency.message_ttl IS 'the ttl that first_time() uses when it is given none';
