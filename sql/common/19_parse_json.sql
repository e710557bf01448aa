-- A cast to jsonb whose errors quote nothing, for clients that have no parser:
-- PostgreSQL's own would put a piece of the payload in the server's log.  It takes
-- bytes, because text in a bad encoding is refused, and quoted, while it is bound.
-- Anyone may call it, as fingerprint(), and it runs under the caller's search path.
CREATE OR REPLACE FUNCTION idempotency._parse_json(bytes bytea) RETURNS jsonb
    STABLE STRICT LANGUAGE plpgsql AS $$
BEGIN
    RETURN pg_catalog.convert_from(bytes, pg_catalog.pg_client_encoding())::pg_catalog.jsonb;
EXCEPTION
    WHEN invalid_text_representation THEN
        RAISE invalid_text_representation USING MESSAGE = 'invalid input syntax for type json';
    WHEN character_not_in_repertoire THEN
        RAISE character_not_in_repertoire USING MESSAGE = 'invalid byte sequence in JSON';
    WHEN untranslatable_character THEN
        RAISE untranslatable_character USING
            MESSAGE = 'unsupported Unicode escape sequence or character in JSON',
            HINT = 'Type jsonb cannot hold U+0000, or a character that the database''s encoding lacks.';
END $$;

COMMENT ON FUNCTION idempotency._parse_json IS 'internal: a cast to jsonb whose errors quote nothing, for clients';
