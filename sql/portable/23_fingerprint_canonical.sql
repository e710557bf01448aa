-- JSON text in canonical form.
--
-- A query for each object would be slow, so jsonb is made to do the work.  It
-- drops repeated names, and orders names of equal length by their bytes.  Each
-- string is therefore replaced by a slot for format().  The slots have one
-- width, and are numbered in the order of the names:
--
--     {"b": "x", "aa": 1}   becomes   {"% 2$s": "% 3$s", "% 1$s": 1}
--
-- jsonb sorts this template, its spaces are dropped, and format() fills the
-- slots.  So the cost depends on the size of the text, and not on its depth.
--
-- PL/pgSQL prepares an expression anew in each transaction that reaches it,
-- which is most of the cost of a small payload.  Rare work stays behind an IF.

-- IMMUTABLE so that the planner asks, and not each call.
CREATE OR REPLACE FUNCTION idempotency._in_utf8() RETURNS boolean IMMUTABLE PARALLEL SAFE
    RETURN getdatabaseencoding() = 'UTF8';

CREATE OR REPLACE FUNCTION idempotency._slot(number integer, width integer) RETURNS text STABLE PARALLEL SAFE
    RETURN format('%%%*s$s', width, number);

-- ECMAScript's notation, with every digit of the exact value.  An exponent's
-- digits come from the binary form, as the text of 1e131000 is 131 kB long.
CREATE OR REPLACE FUNCTION idempotency._canonical_number(number numeric) RETURNS text
    IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql AS $$
DECLARE
    sent bytea;
    groups text[];
    digits text;
    exponent integer;
BEGIN
    IF number = 0 OR abs(number) >= 1e-6 AND abs(number) < 1e21 THEN
        RETURN trim_scale(number);
    END IF;

    -- Two bytes each: a count, the weight, the sign, the scale, and digits to base 10,000.
    sent := numeric_send(number);
    FOR i IN 8 .. length(sent) - 1 BY 2 LOOP
        groups := array_append(groups, lpad((get_byte(sent, i) * 256 + get_byte(sent, i + 1))::text, 4, '0'));
    END LOOP;
    exponent := ((get_byte(sent, 2) # 128) * 256 + get_byte(sent, 3) - 32768) * 4 + length(ltrim(groups[1], '0')) - 1;
    digits := btrim(array_to_string(groups, ''), '0');
    RETURN concat(CASE WHEN number < 0 THEN '-' END, left(digits, 1), '.' || nullif(substr(digits, 2), ''),
                  CASE WHEN exponent > 0 THEN 'e+' ELSE 'e' END, exponent);
END $$;

-- Bytes that sort as the name does in UTF-16.  That is UTF-8's order, except
-- that U+E000 to U+FFFF, which begin with the byte EE or EF, come last.
CREATE OR REPLACE FUNCTION idempotency._sort_key(name text) RETURNS bytea STABLE PARALLEL SAFE
    RETURN decode(replace(replace(replace(encode(convert_to(name, 'UTF8'), 'escape'),
        E'\\\\', E'\\134'), E'\\356', E'\\376'), E'\\357', E'\\377'), 'escape');

-- Where the strings are in JSON that was split at its quotes: first the names,
-- in their order, and then the values.  The sort takes less memory than jsonb
-- does, and must not write the payload to disk.
CREATE OR REPLACE FUNCTION idempotency._string_places(parts text[]) RETURNS integer[]
    IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql SET work_mem = '1GB' SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN ARRAY(SELECT place
                   FROM (SELECT generate_series(0, cardinality(parts)), unnest(''::text || parts), unnest(parts))
                        neighbours (place, part, following)
                  WHERE place % 2 = 0 AND place > 0
                  ORDER BY CASE WHEN strpos(following, ':') > 0 THEN idempotency._sort_key(part) END);
END $$;

-- A template less what the JSON Pointers name.
CREATE OR REPLACE FUNCTION idempotency._without(template jsonb, fillers text[], width integer, ignore text[])
    RETURNS jsonb IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql AS $$
DECLARE
    pointer text;
    step text;
    path text[];
    in_array boolean;
BEGIN
    <<pointers>>
    FOREACH pointer IN ARRAY ignore LOOP
        path := '{}';
        FOREACH step IN ARRAY (string_to_array(pointer, '/'))[2:] LOOP
            in_array := jsonb_typeof(template #> path) = 'array';
            IF in_array THEN
                -- The operators take more for an index than a pointer does.
                CONTINUE pointers WHEN step !~ '^(0|[1-9][0-9]*)$';
            ELSE
                step := replace(replace(step, '~1', '/'), '~0', '~');
                IF NOT idempotency._in_utf8() THEN
                    step := idempotency._to_ascii(convert_to(step, 'UTF8'));
                END IF;
                -- A name that is nowhere in the text gets a slot with no number.
                step := idempotency._slot(array_position(fillers, step), width);
            END IF;
            path := path || step;
        END LOOP;
        IF pointer <> '' AND template #> path IS NOT NULL THEN
            template := CASE WHEN in_array THEN jsonb_set(template, path, 'null') ELSE template #- path END;
        END IF;
    END LOOP;
    RETURN template;
END $$;

-- The source must be valid as json.  An escape or a number that jsonb would
-- refuse raises jsonb's error.
CREATE OR REPLACE FUNCTION idempotency._canonical_source(source text, ignore text[]) RETURNS text
    IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql AS $$
DECLARE
    escaped boolean := source LIKE E'%\\\\%';
    width integer := 4;
    has_marks boolean;
    parts text[];
    place integer;
    fillers text[];
    template text;
BEGIN
    -- The strings come to lie at the even places.
    IF escaped THEN
        parts := string_to_array(replace(replace(source, E'\\\\', E'\\u005c'), E'\\"', E'\\u0022'), '"');
        FOR i IN 2 .. cardinality(parts) BY 2 LOOP
            CONTINUE WHEN strpos(parts[i], E'\\') = 0;
            parts[i] := ('"' || parts[i] || '"')::jsonb #>> '{}';
        END LOOP;
        source := array_to_string(parts, '');
    ELSE
        parts := string_to_array(source, '"');
    END IF;

    -- A tsvector sorts by bytes with no query, but its entries must be short and not empty.
    IF octet_length(source) < 2000 AND idempotency._in_utf8() AND source !~ $r$[\ue000-\uffff]$r$ THEN
        fillers := '{""}' || tsvector_to_array(array_to_tsvector(array_remove(parts, '')));
        FOR i IN 2 .. cardinality(parts) BY 2 LOOP
            parts[i] := idempotency._slot(width_bucket(parts[i] COLLATE "C", fillers), width);
        END LOOP;
    ELSE
        width := length(cardinality(parts)::text);
        fillers := '{""}';
        FOREACH place IN ARRAY idempotency._string_places(parts) LOOP
            IF parts[place] <> fillers[cardinality(fillers)] THEN
                fillers := array_append(fillers, parts[place]);
            END IF;
            parts[place] := idempotency._slot(cardinality(fillers), width);
        END LOOP;
    END IF;
    template := array_to_string(parts, '"');

    -- If jsonb might write a number in another way, each but the plain integers
    -- gets a slot too.  Its marks say which quotes are to be dropped.
    has_marks := template ~ '[0-9][eE]|[.][0-9]*0[^0-9]|[.][0-9]*0$|[.]0{6}|[0-9]{22}';
    IF has_marks THEN
        parts := string_to_array(regexp_replace(template, '-*[0-9]+[.eE][-+eE0-9]+|-*[0-9]{22,}', E'#\\&#', 'g'), '#');
        FOR i IN 2 .. cardinality(parts) BY 2 LOOP
            fillers := array_append(fillers, idempotency._canonical_number(parts[i]::numeric));
            parts[i] := '"<' || idempotency._slot(cardinality(fillers), 0) || '>"';
        END LOOP;
        template := array_to_string(parts, '');
    END IF;

    IF ignore <> '{}' THEN
        template := idempotency._without(template::jsonb, fillers, width, ignore);
    ELSE
        template := template::jsonb;
    END IF;

    IF escaped THEN
        FOR i IN 1 .. cardinality(fillers) LOOP
            fillers[i] := left(substr(to_json(fillers[i])::text, 2), -1);
        END LOOP;
    END IF;
    IF has_marks THEN
        template := replace(replace(template, '"<', ''), '>"', '');
    END IF;
    RETURN format(replace(template, ' ', ''), VARIADIC fillers);
END $$;

COMMENT ON FUNCTION idempotency._in_utf8 IS 'internal: whether the database is in UTF-8';
COMMENT ON FUNCTION idempotency._slot IS 'internal: the place of a string in a template';
COMMENT ON FUNCTION idempotency._canonical_number IS 'internal: a number as canonical_json() writes it';
COMMENT ON FUNCTION idempotency._sort_key IS 'internal: the sort key of a member name';
COMMENT ON FUNCTION idempotency._string_places IS 'internal: the order of the strings in JSON text';
COMMENT ON FUNCTION idempotency._without IS 'internal: a template less its ignored members';
COMMENT ON FUNCTION idempotency._canonical_source IS 'internal: valid JSON text in canonical form';
