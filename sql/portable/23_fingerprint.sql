-- ECMAScript's notation, with every digit of the exact value.  An exponent's
-- digits come from the binary form, as the text of 1e131000 is 131 kB long.
CREATE OR REPLACE FUNCTION idempotency._canonical_number(number numeric) RETURNS text
    IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql AS $$
DECLARE
    sent bytea;
    digits text;
    exponent integer;
BEGIN
    IF number = 0 OR abs(number) >= 1e-6 AND abs(number) < 1e21 THEN
        RETURN trim_scale(number);
    END IF;

    -- Two bytes each: a count, the weight, the sign, the scale, and digits to base 10,000.
    sent := numeric_send(number);
    digits := (SELECT string_agg(lpad((get_byte(sent, i) * 256 + get_byte(sent, i + 1))::text, 4, '0'), '' ORDER BY i)
                 FROM generate_series(8, (SELECT length(sent) - 1), 2) i);
    exponent := ((get_byte(sent, 2) # 128) * 256 + get_byte(sent, 3) - 32768) * 4 + 3
                - (length(digits) - length(ltrim(digits, '0')));
    digits := btrim(digits, '0');
    RETURN concat(CASE WHEN number < 0 THEN '-' END, left(digits, 1), '.' || nullif(substr(digits, 2), ''),
                  CASE WHEN exponent > 0 THEN 'e+' ELSE 'e' END, exponent);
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

-- A scalar in canonical form.  An object or array gives U+0001, which is always
-- escaped in JSON and so can mark its place.
CREATE OR REPLACE FUNCTION idempotency._canonical_scalar(value jsonb) RETURNS text IMMUTABLE PARALLEL SAFE
    RETURN CASE jsonb_typeof(value) WHEN 'number' THEN idempotency._canonical_number(value::numeric)
                                    WHEN 'object' THEN chr(1) WHEN 'array' THEN chr(1) ELSE value::text END;

-- One query writes a container, with a mark for each container in it.  Those
-- wait on a stack of our own, since recursion would run out of the server's and
-- hold a copy of the payload at each level.  Only names and indexes go through
-- the queries' sorts and row stores, which would spill the values to disk.
CREATE OR REPLACE FUNCTION idempotency._canonical(payload jsonb) RETURNS text
    IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql AS $$
DECLARE
    -- Extracting the empty path decompresses the payload, once.
    container jsonb := payload #> '{}';
    depth integer;
    marked text;
    nested text[];
    parts text[];
    written text[];
    -- The stack: text to write, then a container, if any, and how deep it lies.
    texts text[];
    containers jsonb[];
    depths integer[];
    top integer;
BEGIN
    LOOP
        CASE jsonb_typeof(container)
        WHEN 'object' THEN
            SELECT concat('{', string_agg(to_json(name) || ':' || scalar, ','), '}'),
                   array_agg(name) FILTER (WHERE scalar = chr(1)) INTO marked, nested
              FROM (SELECT name, idempotency._canonical_scalar(container -> name)
                      FROM (SELECT jsonb_object_keys(container)) names (name)
                     ORDER BY idempotency._utf16_order(name)) members (name, scalar);
        WHEN 'array' THEN
            SELECT concat('[', string_agg(scalar, ','), ']'),
                   array_agg(i::text) FILTER (WHERE scalar = chr(1)) INTO marked, nested
              FROM (SELECT i, idempotency._canonical_scalar(container -> i)
                      FROM (SELECT generate_series(0, (SELECT jsonb_array_length(container) - 1))) places (i)
                    OFFSET 0) elements (i, scalar);
        ELSE
            PERFORM idempotency._check_not_null('payload', payload IS NULL);
            RETURN idempotency._canonical_scalar(payload);
        END CASE;

        IF top IS NULL THEN
            IF nested IS NULL THEN
                RETURN marked;
            END IF;
            top := 0;
            depth := 1;
        END IF;

        IF nested IS NULL THEN
            written := array_append(written, marked);
        ELSIF depth = 1000 THEN
            RAISE program_limit_exceeded USING
                MESSAGE = 'payload is nested too deeply', DETAIL = 'The limit is 1000 levels.';
        ELSE
            parts := string_to_array(marked, chr(1));
            FOR i IN REVERSE cardinality(parts) .. 1 LOOP
                top := top + 1;
                texts[top] := parts[i];
                containers[top] := container #> ARRAY[nested[i]];
                depths[top] := depth + 1;
            END LOOP;
        END IF;

        LOOP
            IF top = 0 THEN
                RETURN array_to_string(written, '');
            END IF;
            written := array_append(written, texts[top]);
            container := containers[top];
            depth := depths[top];
            top := top - 1;
            EXIT WHEN container IS NOT NULL;
        END LOOP;
    END LOOP;
END $$;

COMMENT ON FUNCTION idempotency._canonical_number IS 'internal: a number as canonical_json() writes it';
COMMENT ON FUNCTION idempotency._utf16_order IS 'internal: the sort key of a member name';
COMMENT ON FUNCTION idempotency._canonical_scalar IS 'internal: a scalar as canonical_json() writes it';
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
