-- The Idempotency-Key header: a Structured Field string (RFC 9651), or the bare
-- key.  A bare key is refused where it might have been meant as something else,
-- since two spellings of one request would then both run.  The leftmost fault
-- names the problem.
--
-- Migration tools take a question mark for a parameter, so the patterns say
-- {0,1} and \x3f.
CREATE OR REPLACE FUNCTION idempotency._http_key(header text, OUT key text, OUT problem text)
    IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql AS $$
DECLARE
    string constant text := $re$([ !#-\[\]-~]|\\["\\])*$re$;
    parameters text;
    quoted boolean;
    start text;
    rest text COLLATE "C";
BEGIN
    IF header IS NULL THEN
        problem := 'key_missing';
        RETURN;
    END IF;
    header := btrim(header, E' \t\r\n');
    quoted := starts_with(header, '"');

    -- As far as the key is in order, or until it is too long even if all escaped.
    IF quoted THEN
        start := (regexp_match(left(header, 514), '^("' || string || ')'))[1];
        key := regexp_replace(substr(start, 2), $re$\\(.)$re$, $re$\1$re$, 'g');
    ELSE
        start := CASE WHEN starts_with(header, '''') THEN '' ELSE substring(left(header, 256), '^[ !#-+.-~-]*') END;
        key := start;
    END IF;
    rest := substr(header, length(start) + 1);

    IF length(key) > 255 THEN
        problem := 'key_too_long';
    ELSIF quoted AND starts_with(rest, '"') THEN
        IF rest <> '"' THEN
            parameters := '^"(; *[a-z*][a-z0-9_.*-]*(=(' || concat_ws('|',
                '-{0,1}[0-9]{1,12}[.][0-9]{1,3}', '@{0,1}-{0,1}[0-9]{1,15}', '"' || string || '"',
                '[A-Za-z*][A-Za-z0-9_!#$%&''*+.^`|~:/-]*', ':[A-Za-z0-9+/=]*:', $re$[\x3f][01]$re$,
                '%"([ !#$&-~]|%[0-9a-f]{2})*"') || ')){0,1})*';
            problem := CASE WHEN rest ~ (parameters || '$') THEN NULL
                            WHEN rest ~ (parameters || ' *,') THEN 'key_multiple'
                            ELSE 'key_malformed' END;
        END IF;
    ELSIF starts_with(rest, ',') THEN
        -- A proxy joins repeated headers with commas.
        problem := 'key_multiple';
    ELSIF quoted OR rest <> '' THEN
        problem := CASE WHEN rest ~ '^[^ -~]' THEN 'key_not_ascii' ELSE 'key_malformed' END;
    END IF;

    problem := coalesce(problem, CASE WHEN key = '' THEN 'key_empty' END);
    key := CASE WHEN problem IS NULL THEN key END;
END $$;

COMMENT ON FUNCTION idempotency._http_key IS 'internal: the key in a header, or the code of its problem';
