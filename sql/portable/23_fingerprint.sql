-- The payload's text, with exponents in its long numbers.  Each value comes
-- before those in it, whose places are marked with U+0001: JSON always escapes that.
CREATE OR REPLACE FUNCTION idempotency._short_text(payload jsonb) RETURNS text
    IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql AS $$
DECLARE
    marked text;
    parts text[];
    written text[];
    -- A stack of the text that follows each open mark.
    following text[] := '{""}';
    top integer := 1;
BEGIN
    FOR marked IN
        SELECT CASE jsonb_typeof(value)
               WHEN 'object' THEN '{' || array_to_string(ARRAY(SELECT to_json(jsonb_object_keys(value)) || E':\x01'), ',') || '}'
               WHEN 'array' THEN '[' || rtrim(repeat(E'\x01,', jsonb_array_length(value)), ',') || ']'
               WHEN 'number' THEN idempotency._canonical_number(value::numeric)
               ELSE value::text END
          FROM (SELECT jsonb_path_query(payload, 'strict $.**')) nodes (value)
    LOOP
        parts := string_to_array(marked, E'\x01');
        following[top] := parts[cardinality(parts)] || following[top];
        FOR i IN REVERSE cardinality(parts) - 1 .. 1 LOOP
            top := top + 1;
            following[top] := parts[i];
        END LOOP;
        written := array_append(written, following[top]);
        top := top - 1;
    END LOOP;
    RETURN array_to_string(written, '');
END $$;

-- The paths spell their question mark as an escape, since some drivers would
-- take it for a parameter.
CREATE OR REPLACE FUNCTION idempotency._canonical(payload jsonb) RETURNS text
    IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql AS $$
BEGIN
    IF payload IS NULL THEN
        PERFORM idempotency._check_not_null('payload', true);
    ELSIF jsonb_path_exists(payload, E'strict $.**{1000} \x3f (@.type() == "object" || @.type() == "array")') THEN
        RAISE program_limit_exceeded USING
            MESSAGE = 'payload is nested too deeply', DETAIL = 'The limit is 1000 levels.';
    END IF;

    -- A cast writes out every zero of 1e131000, or of 0e-16000.  A path cannot ask
    -- for a number's scale, but a quotient has as many places as its dividend.
    IF jsonb_path_exists(payload, E'strict $.** \x3f (@.type() == "number"
           && (@.abs() > 1e40 || (@ * 0 + 1) / 3 > 0.3333333333333333333333333333333333333333))') THEN
        RETURN idempotency._canonical_source(idempotency._short_text(payload), NULL);
    END IF;
    RETURN idempotency._canonical_source(payload::text, NULL);
END $$;

-- After 20 bytes, the binary form of an array has each element behind its length.
-- The bits are those of version 8, and of RFC 9562's variant.
CREATE OR REPLACE FUNCTION idempotency._derive_key(scope text, key text, step text) RETURNS uuid STABLE PARALLEL SAFE
    RETURN encode(set_bit(set_bit(set_bit(set_bit(set_bit(set_bit(
               substr(sha256(substr(array_send(
                   ARRAY[convert_to(scope, 'UTF8'), convert_to(key, 'UTF8'), convert_to(step, 'UTF8')]), 21)), 1, 16),
               55, 1), 54, 0), 53, 0), 52, 0), 71, 1), 70, 0), 'hex')::uuid;

COMMENT ON FUNCTION idempotency._short_text IS 'internal: the text of a payload that has long numbers';
COMMENT ON FUNCTION idempotency._canonical IS 'internal: the work of canonical_json()';

-- These three are SECURITY DEFINER only to reach the internal functions.

CREATE OR REPLACE FUNCTION idempotency.canonical_json(payload jsonb)
    RETURNS text IMMUTABLE PARALLEL SAFE
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN idempotency._canonical(payload);
END $$;

CREATE OR REPLACE FUNCTION idempotency.fingerprint(payload jsonb, ignore text[] DEFAULT '{}')
    RETURNS bytea IMMUTABLE PARALLEL SAFE
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF cardinality(ignore) > 0 AND jsonb_typeof(payload) = 'object' THEN
        payload := payload - ARRAY(SELECT unnest(ignore));
    END IF;
    RETURN sha256(convert_to(idempotency._canonical(payload), 'UTF8'));
END $$;

CREATE OR REPLACE FUNCTION idempotency.derive_key(scope text, key text, step text DEFAULT '')
    RETURNS uuid IMMUTABLE PARALLEL SAFE
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF (octet_length(scope) BETWEEN 1 AND 255 AND octet_length(key) BETWEEN 1 AND 255
        AND octet_length(step) <= 255) IS NOT TRUE THEN
        PERFORM idempotency._check_key(scope, key), idempotency._check_text('step', step, 0);
    END IF;
    RETURN idempotency._derive_key(scope, key, step);
END $$;
