CREATE OR REPLACE FUNCTION idempotency.import_key(
    scope text, key text, fingerprint bytea, operation text DEFAULT '',
    any_payload boolean DEFAULT false, state text DEFAULT 'completed',
    result jsonb DEFAULT NULL, status integer DEFAULT NULL, body bytea DEFAULT NULL,
    finished_at timestamptz DEFAULT NULL, ttl interval DEFAULT NULL, subject text DEFAULT NULL)
    RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME', 'idempotency_import_key';

COMMENT ON FUNCTION idempotency.import_key IS 'carry over a key from another store';
