-- fingerprint_request(), as docs/fingerprints.md defines it.  Bytes are handled
-- as text in encode()'s "escape" form, which is ASCII in every database.

CREATE OR REPLACE FUNCTION idempotency._counted(value bytea) RETURNS bytea IMMUTABLE
    RETURN int4send(length(value)) || value;

-- Rewrites each %XX in the escape form.  An encoded "&" or "=" stays an escape,
-- so that it is not taken for a separator.
CREATE OR REPLACE FUNCTION idempotency._percents_to_escapes(escaped text) RETURNS text
    IMMUTABLE LANGUAGE plpgsql AS $$
DECLARE
    parts text[] := string_to_array(escaped, '%');
BEGIN
    FOR i IN 2 .. cardinality(parts) LOOP
        parts[i] := CASE WHEN length(parts[i]) < 2 OR ltrim(left(parts[i], 2), '0123456789abcdefABCDEF') <> ''
                         THEN '%' || parts[i]
                         ELSE CASE left(parts[i], 2) WHEN '26' THEN E'\\046' WHEN '3d' THEN E'\\075' WHEN '3D' THEN E'\\075'
                                  ELSE encode(decode(left(parts[i], 2), 'hex'), 'escape') END || substr(parts[i], 3) END;
    END LOOP;
    RETURN array_to_string(parts, '');
END $$;

CREATE OR REPLACE FUNCTION idempotency._pairs(form bytea, ignore text[]) RETURNS bytea
    IMMUTABLE LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    escaped text := replace(encode(form, 'escape'), '+', ' ');
    ignored bytea[] := '{}';
BEGIN
    IF strpos(escaped, '%') > 0 THEN
        escaped := idempotency._percents_to_escapes(escaped);
    END IF;
    IF cardinality(ignore) > 0 THEN
        ignored := ARRAY(SELECT convert_to(replace(replace(substr(p, 2), '~1', '/'), '~0', '~'), 'UTF8')
                           FROM unnest(ignore) p WHERE p ~ '^/[^/]*$');
    END IF;
    RETURN (SELECT coalesce(string_agg(idempotency._counted(name) || idempotency._counted(value), '' ORDER BY name, n), '')
              FROM (SELECT decode(split_part(pair, '=', 1), 'escape'),
                           decode(substr(pair, strpos(pair || '=', '=') + 1), 'escape'), n
                      FROM string_to_table(escaped, '&') WITH ORDINALITY sent (pair, n)
                     WHERE pair <> '' OFFSET 0) pairs (name, value, n)
             WHERE name <> ALL (ignored));
END $$;

-- Where the database is not in UTF-8, jsonb cannot hold every character.  There
-- each byte from DEL up becomes DEL and its three octal digits.  The bytes EE
-- and EF become FE and FF, so that names keep their order in UTF-16.
CREATE OR REPLACE FUNCTION idempotency._to_ascii(utf8 bytea) RETURNS text IMMUTABLE
    RETURN replace(replace(replace(replace(replace(replace(encode(utf8, 'escape'),
        E'\\\\', E'\\134'), E'\x7f', E'\\177'), E'\\356', E'\\376'), E'\\357', E'\\377'), E'\\', E'\x7f'), E'\x7f134', E'\\');

CREATE OR REPLACE FUNCTION idempotency._from_ascii(ascii text) RETURNS bytea IMMUTABLE
    RETURN decode(replace(replace(replace(replace(ascii,
        E'\\', E'\\\\'), E'\x7f', E'\\'), E'\\376', E'\\356'), E'\\377', E'\\357'), 'escape');

-- The same for JSON, whose escapes can stand for such characters too.
CREATE OR REPLACE FUNCTION idempotency._json_to_ascii(utf8 bytea) RETURNS text
    IMMUTABLE LANGUAGE sql AS $$
    SELECT string_agg(CASE WHEN c >= 127 AND c NOT BETWEEN 55296 AND 57343 THEN idempotency._to_ascii(btrim(int8send(
               CASE WHEN c = 127 THEN 64 WHEN c < 2048 THEN 49280 WHEN c < 65536 THEN 14712960 ELSE 4034953344 END
               + CASE WHEN c = 127 THEN 63 ELSE c % 64 + c / 64 % 64 * 256 + c / 4096 % 64 * 65536 + c / 262144 * 16777216 END),
               decode('00', 'hex'))) ELSE m[1] END, '' ORDER BY n)
      FROM regexp_matches(idempotency._to_ascii(utf8),
               $r$(\\u([dD][89abAB][0-9a-fA-F]{2})\\u([dD][c-fC-F][0-9a-fA-F]{2})|\\u([0-9a-fA-F]{4})|\\.{0,1}|[^\\]+)$r$,
               'g') WITH ORDINALITY tokens (m, n),
           coalesce(('x' || m[4])::bit(16)::integer,
                    ('x' || m[2])::bit(16)::integer % 1024 * 1024 + ('x' || m[3])::bit(16)::integer % 1024 + 65536) c
$$;

-- Whether text that may be JSON has more than 1000 levels.
CREATE OR REPLACE FUNCTION idempotency._too_deep(source text) RETURNS boolean
    IMMUTABLE LANGUAGE plpgsql AS $$
DECLARE
    brackets bytea;
    stretch text;
    start integer := 1;
    depth integer := 0;
BEGIN
    source := replace(source, '{', '[');
    IF octet_length(source) - octet_length(replace(source, '[', '')) <= 1000 THEN
        RETURN false;
    END IF;

    -- Escapes go before strings do, so that only one quote can be left without its twin.
    source := replace(replace(replace(source, E'\\\\', ''), E'\\"', ''), '}', ']');
    brackets := convert_to(regexp_replace(replace(source, ',', ''), '"[^"]*"|[^]["]+', '', 'g'), 'UTF8');
    -- A stretch is so long that only its last bracket can pass the limit.
    WHILE depth BETWEEN 0 AND 1000 AND start <= length(brackets) LOOP
        stretch := encode(substr(brackets, start, 1001 - depth), 'escape');
        start := start + octet_length(stretch);
        depth := depth + octet_length(stretch) - 2 * octet_length(replace(stretch, '[', ''));
    END LOOP;
    RETURN depth > 1000;
END $$;

-- JSON text in canonical form, or NULL if it is refused.
CREATE OR REPLACE FUNCTION idempotency._canonical_text(body bytea, ignore text[]) RETURNS bytea
    IMMUTABLE LANGUAGE plpgsql AS $$
DECLARE
    source text;
    canonical text;
BEGIN
    BEGIN
        IF idempotency._in_utf8() THEN
            source := convert_from(body, 'UTF8');
        ELSE
            source := idempotency._json_to_ascii(convert(body, 'UTF8', 'UTF8'));
        END IF;
        -- Count the levels first, or max_stack_depth would decide.
        IF length(body) > 1000 THEN
            IF idempotency._too_deep(source) THEN
                RETURN NULL;
            END IF;
        END IF;
        IF idempotency._in_utf8() AND ignore IS NULL THEN
            canonical := idempotency._canonical_compact(source);
            IF canonical IS NOT NULL THEN
                RETURN convert_to(canonical, 'UTF8');
            END IF;
        END IF;
        -- Only PostgreSQL 16 and later take this exponent, and none takes the next.
        IF source LIKE '%1073741823%' THEN
            PERFORM replace(source, '1073741823', '1073741824')::jsonb;
        END IF;
        IF idempotency._in_utf8() THEN
            RETURN convert_to(idempotency._canonical_source(source::json::text, ignore), 'UTF8');
        END IF;
        PERFORM source::jsonb;
    EXCEPTION WHEN data_exception THEN
        RETURN NULL;
    END;

    -- Here a pointer may have no UTF-8 form, and that error is the caller's.
    RETURN idempotency._from_ascii(idempotency._canonical_source(source, ignore));
END $$;

-- An upload's pieces, each behind its length, or NULL if it has no boundary.
CREATE OR REPLACE FUNCTION idempotency._pieces(body bytea, content_type text) RETURNS bytea
    IMMUTABLE LANGUAGE plpgsql AS $$
DECLARE
    boundary bytea := convert_to(btrim((regexp_match(content_type || ';',
                                        E';[ \t]*boundary[ \t]*(=([^;]*))*;', 'i'))[2], E' \t"'), 'UTF8');
BEGIN
    IF (length(body) BETWEEN 1 AND 134217728 AND length(boundary) BETWEEN 1 AND 255
        AND position(E'\n' IN boundary) = 0) IS NOT TRUE THEN
        RETURN NULL;
    END IF;
    -- A line feed in front lets the first line be a delimiter.  Every piece but
    -- the last gets back the one that ended it, and that first one is dropped.
    RETURN (SELECT string_agg(idempotency._counted(piece), '' ORDER BY place)
              FROM (SELECT substr(decode(part || CASE WHEN lead(true) OVER () THEN E'\n' ELSE '' END, 'escape'),
                                  1 + (place = 1)::integer), place
                      FROM string_to_table(E'\n' || encode(body, 'escape'), E'\n--' || encode(boundary, 'escape'))
                           WITH ORDINALITY parts (part, place)) pieces (piece, place));
END $$;

CREATE OR REPLACE FUNCTION idempotency._check_pointers(ignore text[]) RETURNS void
    IMMUTABLE LANGUAGE plpgsql AS $$
DECLARE
    pointer text;
    n integer := 0;
BEGIN
    FOREACH pointer IN ARRAY ignore LOOP
        n := n + 1;
        IF (pointer ~ '^(/([^~]|~[01])*)*$') IS NOT TRUE THEN
            RAISE invalid_parameter_value USING MESSAGE = format('entry %s of ignore is not a JSON Pointer', n),
                HINT = 'Begin each name with "/", as in /data/sent_at. In a name, write ~0 for "~" and ~1 for "/".';
        END IF;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION idempotency._fingerprint_request(body bytea, content_type text, target text, ignore text[])
    RETURNS bytea IMMUTABLE LANGUAGE plpgsql AS $$
DECLARE
    is_json boolean := content_type = 'application/json';
    type text;
    kind bytea := 'j';
    content bytea;
    path bytea := convert_to(target, 'UTF8');
    mark integer;
    pairs bytea := '';
BEGIN
    -- NULL costs less to test for than an empty array.
    IF ignore <> '{}' THEN
        PERFORM idempotency._check_pointers(ignore);
    ELSE
        ignore := NULL;
    END IF;

    -- The usual type needs no parsing.
    IF NOT is_json THEN
        type := lower(btrim(split_part(content_type, ';', 1), E' \t'));
        IF type LIKE 'multipart/%' THEN
            kind := 'm';
            content := idempotency._pieces(body, content_type);
        ELSIF type = 'application/json' OR type LIKE '%+json' THEN
            is_json := true;
        ELSIF type = 'application/x-www-form-urlencoded' AND length(body) BETWEEN 1 AND 33554432 THEN
            kind := 'f';
            content := idempotency._pairs(body, ignore);
        END IF;
    END IF;
    IF is_json AND length(body) BETWEEN 1 AND 33554432 THEN
        content := idempotency._canonical_text(
            CASE WHEN body LIKE decode('efbbbf', 'hex') || '%' THEN substr(body, 4) ELSE body END, ignore);
        IF content IS NOT NULL AND target = '' THEN
            RETURN sha256(content);
        END IF;
    END IF;

    IF target LIKE E'%\x3f%' THEN
        mark := position(decode('3f', 'hex') IN path);
        pairs := idempotency._pairs(substr(path, mark + 1), NULL);
        path := substr(path, 1, mark - 1);
    END IF;
    RETURN sha256(decode('00', 'hex') || CASE WHEN content IS NULL THEN 'b' ELSE kind END
                  || sha256(coalesce(content, body, '')) || idempotency._counted(path) || pairs);
END $$;

-- Not parallel safe, because it catches errors.
CREATE OR REPLACE FUNCTION idempotency.fingerprint_request(
        body bytea, content_type text DEFAULT NULL, target text DEFAULT '', ignore text[] DEFAULT '{}')
    RETURNS bytea IMMUTABLE
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF target IS NULL THEN
        PERFORM idempotency._check_not_null('target', true);
    END IF;
    RETURN idempotency._fingerprint_request(body, content_type COLLATE "C", target, ignore);
END $$;

COMMENT ON FUNCTION idempotency.fingerprint_request IS 'the fingerprint of an HTTP request''s body, path and query';
COMMENT ON FUNCTION idempotency._pieces IS 'internal: an upload in canonical form';
COMMENT ON FUNCTION idempotency._check_pointers IS 'internal: refuse what is not a JSON Pointer';
COMMENT ON FUNCTION idempotency._counted IS 'internal: bytes behind their length';
COMMENT ON FUNCTION idempotency._percents_to_escapes IS 'internal: undo percent-encoding';
COMMENT ON FUNCTION idempotency._pairs IS 'internal: a query or form in canonical form';
COMMENT ON FUNCTION idempotency._to_ascii IS 'internal: UTF-8 spelled in ASCII';
COMMENT ON FUNCTION idempotency._from_ascii IS 'internal: the reverse of _to_ascii()';
COMMENT ON FUNCTION idempotency._json_to_ascii IS 'internal: JSON spelled in ASCII';
COMMENT ON FUNCTION idempotency._too_deep IS 'internal: whether JSON text has too many levels';
COMMENT ON FUNCTION idempotency._canonical_text IS 'internal: JSON text in canonical form';
