-- These belong to one caller, to one message or to one connection.
CREATE OR REPLACE FUNCTION idempotency._http_unstored_headers() RETURNS text[] IMMUTABLE PARALLEL SAFE
    RETURN '{authorization,set-cookie,date,content-length,idempotent-replayed,connection,keep-alive}'::text[] ||
           '{proxy-authenticate,proxy-authorization,proxy-connection,te,trailer,transfer-encoding,upgrade}'::text[];

-- Put names in lower case, and drop the headers that cannot be sent and those
-- that Connection lists.  An imported record may hold anything.
CREATE OR REPLACE FUNCTION idempotency._http_tidy_headers(headers jsonb) RETURNS jsonb
    IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql AS $$
BEGIN
    IF jsonb_typeof(headers) IS DISTINCT FROM 'object' THEN
        RETURN '{}';
    END IF;
    RETURN (
        WITH lines AS (
            SELECT lower(h.name COLLATE "C") AS name, h.place, v.place AS turn, v.value #>> '{}' COLLATE "C" AS value,
                   jsonb_typeof(v.value) IN ('string', 'number') AS is_text
              FROM jsonb_each(headers) WITH ORDINALITY h (name, value, place),
                   jsonb_array_elements('[]' || h.value) WITH ORDINALITY v (value, place)
        ), fields AS (
            SELECT name, jsonb_agg(value ORDER BY place, turn) AS list
              FROM lines
             WHERE name ~ '^[a-z0-9!#$%&''*+.^_`|~-]+$'
               AND name NOT IN (SELECT btrim(option, E' \t') FROM lines, string_to_table(lower(value), ',') option
                                 WHERE name = 'connection')
             GROUP BY name HAVING bool_and(is_text AND value !~ $re$[^\t -~\x80-\xff]$re$)
        )
        SELECT coalesce(jsonb_object_agg(name, CASE jsonb_array_length(list) WHEN 1 THEN list -> 0 ELSE list END), '{}')
          FROM fields);
END $$;

-- The headers that go with every copy of a response.  Nearly all need no tidying:
-- their names are in lower case, and each has one value of printable ASCII.
CREATE OR REPLACE FUNCTION idempotency._http_lasting_headers(headers jsonb) RETURNS jsonb IMMUTABLE PARALLEL SAFE
    RETURN CASE WHEN headers::text COLLATE "C" ~ $re$^[{]("[a-z0-9-]+": "([ !#-\[\]-~]|\\["\\])*"[, ]*)*[}]$$re$
                 AND NOT jsonb_exists(headers, 'connection')
                THEN headers ELSE idempotency._http_tidy_headers(headers) END - idempotency._http_unstored_headers();

-- An answer as RFC 9457 has it, whose title must be the status's own phrase.
CREATE OR REPLACE FUNCTION idempotency._http_problem(code text, key text, documentation_url text, retry_after interval)
    RETURNS idempotency.http_answer STABLE PARALLEL SAFE LANGUAGE plpgsql AS $$
DECLARE
    answer idempotency.http_answer;
    title text;
    detail text;
BEGIN
    SELECT p.status, p.title, p.detail INTO STRICT answer.status, title, detail
      FROM (VALUES
        ('key_missing', 400, 'Bad Request', 'This operation requires an Idempotency-Key header.'),
        ('key_empty', 400, 'Bad Request', 'The Idempotency-Key header is empty.'),
        ('key_too_long', 400, 'Bad Request', 'The Idempotency-Key is longer than 255 characters.'),
        ('key_not_ascii', 400, 'Bad Request', 'The Idempotency-Key may hold only printable ASCII.'),
        ('key_malformed', 400, 'Bad Request',
         'The Idempotency-Key must have no quotes, or be one string in double quotes with nothing after it but parameters.'),
        ('key_multiple', 400, 'Bad Request', 'Send one Idempotency-Key. A key that holds a comma must be in double quotes.'),
        ('in_progress', 409, 'Conflict', 'A request with this Idempotency-Key is still running. Send it again later.'),
        ('in_doubt', 409, 'Conflict',
         'A request with this Idempotency-Key was interrupted, and its outcome is not known yet. Do not send it with a new key.'),
        ('erased', 410, 'Gone', 'This Idempotency-Key was used, and its response has been erased.'),
        ('mismatch', 422, 'Unprocessable Content', 'This Idempotency-Key was used for a different request.')
      ) p (code, status, title, detail)
     WHERE p.code = _http_problem.code;

    answer.outcome := code;
    answer.key := key;
    answer.headers := jsonb_strip_nulls(jsonb_build_object(
        'content-type', 'application/problem+json',
        'link', '<' || documentation_url || '>; rel="describedby"',
        -- A lease may be long, but most work ends well before it does.
        'retry-after', CASE WHEN code = 'in_progress'
                            THEN least(5, greatest(1, ceil(extract(epoch FROM retry_after))))::text END));
    answer.body := convert_to(format('{"type":%s,"title":"%s","status":%s,"code":"%s","detail":"%s"}',
                                     to_json(coalesce(documentation_url, 'about:blank')), title, answer.status, code, detail),
                              'UTF8');
    RETURN answer;
END $$;

COMMENT ON FUNCTION idempotency._http_unstored_headers IS 'internal: the headers that are never stored';
COMMENT ON FUNCTION idempotency._http_tidy_headers IS 'internal: the headers that can be sent again, with names in lower case';
COMMENT ON FUNCTION idempotency._http_lasting_headers IS 'internal: the headers to store or to replay';
COMMENT ON FUNCTION idempotency._http_problem IS 'internal: the response for a request that must not run';
