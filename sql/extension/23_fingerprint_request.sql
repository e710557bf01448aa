-- Not marked parallel safe, as the portable edition's cannot be.
CREATE OR REPLACE FUNCTION idempotency.fingerprint_request(
        body bytea, content_type text DEFAULT NULL, target text DEFAULT '', ignore text[] DEFAULT '{}')
    RETURNS bytea IMMUTABLE
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_fingerprint_request';

COMMENT ON FUNCTION idempotency.fingerprint_request IS 'the fingerprint of an HTTP request''s body, path and query';

-- What http_begin() calls.  In the portable edition these save the cost of a public function.
CREATE OR REPLACE FUNCTION idempotency._fingerprint_request(body bytea, content_type text, target text, ignore text[])
    RETURNS bytea IMMUTABLE
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_fingerprint_request';

CREATE OR REPLACE FUNCTION idempotency._derive_key(scope text, key text, step text)
    RETURNS uuid IMMUTABLE PARALLEL SAFE
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_derive_key';
