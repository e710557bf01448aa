-- Not marked parallel safe, as the portable edition's cannot be.
CREATE OR REPLACE FUNCTION idempotency.fingerprint_request(
        body bytea, content_type text DEFAULT NULL, target text DEFAULT '', ignore text[] DEFAULT '{}')
    RETURNS bytea IMMUTABLE
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_fingerprint_request';

COMMENT ON FUNCTION idempotency.fingerprint_request IS 'the fingerprint of an HTTP request''s body, path and query';
