-- ECMAScript's notation, with every digit of the exact value.
CREATE OR REPLACE FUNCTION idempotency._canonical_number(number numeric) RETURNS text
    IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql AS $$
DECLARE
    plain text := trim_scale(abs(number));
    digits text;
    exponent integer;
BEGIN
    IF number <> 0 AND (abs(number) < 1e-6 OR abs(number) >= 1e21) THEN
        digits := btrim(replace(plain, '.', ''), '0');
        exponent := CASE WHEN abs(number) < 1 THEN length(digits) + 1 - length(plain)
                         ELSE length(split_part(plain, '.', 1)) - 1 END;
        plain := concat(left(digits, 1), '.' || nullif(substr(digits, 2), ''),
                        CASE WHEN exponent > 0 THEN 'e+' ELSE 'e' END, exponent);
    END IF;
    RETURN CASE WHEN number < 0 THEN '-' || plain ELSE plain END;
END $$;

-- Bytes that sort as the name does in UTF-16.  That is UTF-8's order, except
-- that U+E000 to U+FFFF, which begin with the byte EE or EF, come last.
CREATE OR REPLACE FUNCTION idempotency._utf16_order(name text) RETURNS bytea
    IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql AS $$
DECLARE
    utf8 bytea := convert_to(name, 'UTF8');
BEGIN
    IF position(decode('ee', 'hex') IN utf8) + position(decode('ef', 'hex') IN utf8) = 0 THEN
        RETURN utf8;
    END IF;
    RETURN decode(replace(replace(regexp_replace(encode(utf8, 'hex'), '..', E'\\& ', 'g'),
                                  'ee', 'fe'), 'ef', 'ff'), 'hex');
END $$;

COMMENT ON FUNCTION idempotency._canonical_number IS 'internal: a number as canonical_json() writes it';
COMMENT ON FUNCTION idempotency._utf16_order IS 'internal: the sort key of a member name';

-- These three are SECURITY DEFINER only to reach the internal functions.

-- A recursive function would run out of stack.  This one lists every value with
-- its path, and joins the pieces in the order of their paths.
CREATE OR REPLACE FUNCTION idempotency.canonical_json(payload jsonb)
    RETURNS text IMMUTABLE PARALLEL SAFE
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    PERFORM idempotency._check_not_null('payload', payload IS NULL);
    IF payload @? 'strict $.**{1000} ? (@.type() == "object" || @.type() == "array")' THEN
        RAISE program_limit_exceeded USING
            MESSAGE = 'payload is nested too deeply', DETAIL = 'The limit is 1000 levels.';
    END IF;

    RETURN (
        WITH RECURSIVE node (path, prefix, value) AS (
            SELECT '{}'::integer[], '', payload
            UNION ALL
            SELECT node.path || child.place::integer,
                   concat(CASE WHEN child.place > 1 THEN ',' END, to_jsonb(child.name)::text || ':'),
                   child.value
              FROM node, LATERAL (
                   SELECT row_number() OVER (ORDER BY idempotency._utf16_order(name)), name, value
                     FROM jsonb_each(node.value) member (name, value)
                    WHERE jsonb_typeof(node.value) = 'object'
                   UNION ALL
                   SELECT place, NULL, value
                     FROM jsonb_array_elements(node.value) WITH ORDINALITY element (value, place)
                    WHERE jsonb_typeof(node.value) = 'array'
                   ) child (place, name, value)
             WHERE jsonb_typeof(node.value) IN ('object', 'array')
        ), piece (path, text) AS (
            SELECT path, prefix || CASE jsonb_typeof(value)
                                       WHEN 'object' THEN '{'
                                       WHEN 'array' THEN '['
                                       WHEN 'number' THEN idempotency._canonical_number(value::numeric)
                                       ELSE value::text END
              FROM node
            UNION ALL
            -- NULL sorts after every child's place.
            SELECT path || NULL::integer, CASE jsonb_typeof(value) WHEN 'object' THEN '}' ELSE ']' END
              FROM node WHERE jsonb_typeof(value) IN ('object', 'array')
        )
        SELECT string_agg(text, '' ORDER BY path) FROM piece);
END $$;

CREATE OR REPLACE FUNCTION idempotency.fingerprint(payload jsonb, ignore text[] DEFAULT '{}')
    RETURNS bytea IMMUTABLE PARALLEL SAFE
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF jsonb_typeof(payload) = 'object' AND cardinality(ignore) > 0 THEN
        payload := payload - ARRAY(SELECT unnest(ignore));
    END IF;
    RETURN sha256(convert_to(idempotency.canonical_json(payload), 'UTF8'));
END $$;

CREATE OR REPLACE FUNCTION idempotency.derive_key(scope text, key text, step text DEFAULT '')
    RETURNS uuid IMMUTABLE PARALLEL SAFE
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    message bytea := '';
    part bytea;
    digest bytea;
BEGIN
    PERFORM idempotency._check_key(scope, key), idempotency._check_text('step', step, 0);
    FOREACH part IN ARRAY ARRAY[convert_to(scope, 'UTF8'), convert_to(key, 'UTF8'), convert_to(step, 'UTF8')] LOOP
        message := message || int4send(octet_length(part)) || part;
    END LOOP;

    digest := substr(sha256(message), 1, 16);
    digest := set_byte(digest, 6, get_byte(digest, 6) & 15 | 128);  -- version 8
    digest := set_byte(digest, 8, get_byte(digest, 8) & 63 | 128);  -- RFC 9562's variant
    RETURN encode(digest, 'hex')::uuid;
END $$;
