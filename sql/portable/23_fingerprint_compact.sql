-- Most requests are JSON as libraries write it: with no spacing, no escapes, short
-- names and plain numbers.  That needs no slots, and so no loop over its strings.
-- jsonb orders names of equal length by their bytes, so it is enough to pad each
-- string with spaces.  Its own spaces are meanwhile written as DEL:
--
--     {"b":"x y","aa":1}   becomes   {"b    ":"x_y  ","aa   ":1}
--
-- Returns NULL for any other text.  Text that is not JSON may instead raise an error.
CREATE OR REPLACE FUNCTION idempotency._canonical_compact(source text) RETURNS text
    IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql AS $$
DECLARE
    parts text[];
    padded text;
BEGIN
    IF octet_length(source) < 65536 AND source !~ $r$[\\\x7f]|": |[0-9]{22}|[.]0{6}$r$ THEN
        parts := string_to_array(replace(source, ' ', E'\x7f'), '"');
        padded := format(repeat('%s"%-24s"', cardinality(parts) / 2) || '%s', VARIADIC parts);

        -- Each name is ASCII and was padded, and jsonb writes each number as we do.
        IF padded ~ E'^([][{},\n]|"[!#-~]* +":|("[^"]*"|[a-z]+|[-0-9]+([.][0-9]*[1-9])*)[]},])*$' THEN
            -- Runs go first, because each match costs the same.
            RETURN replace(replace(replace(padded::jsonb::text, '      ', ''), ' ', ''), E'\x7f', ' ');
        END IF;
    END IF;
    RETURN NULL;
END $$;

COMMENT ON FUNCTION idempotency._canonical_compact IS 'internal: compact JSON text in canonical form';
