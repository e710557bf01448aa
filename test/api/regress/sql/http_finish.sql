-- Begin a request, finish it, and say what became of its key.
CREATE FUNCTION pg_temp.answer(mode text, status integer, override text DEFAULT NULL, started boolean DEFAULT true,
                               takeover boolean DEFAULT false, history text DEFAULT NULL) RETURNS text
    LANGUAGE plpgsql AS $$
DECLARE
    key text := gen_random_uuid();
    token uuid := (idempotency.http_begin('finish', key, 'POST', '/', takeover => takeover)).token;
    fate text;
BEGIN
    IF history = 'checkpoint' THEN
        PERFORM idempotency.checkpoint('finish', key, token, '1');
    ELSIF history = 'erased' THEN
        PERFORM idempotency.erase('finish', key);
    ELSIF history = 'attempt 2' THEN
        PERFORM idempotency.release('finish', key, token);
        token := (idempotency.http_begin('finish', key, 'POST', '/')).token;
    END IF;
    fate := idempotency.http_finish('finish', key, token, mode, status, '{"a": "b"}', 'body', override, started);
    RETURN fate || ': ' || coalesce((SELECT state || CASE WHEN result @> '{"too_large": true}' AND body IS NULL
                                                          THEN ', withheld' ELSE '' END
                                       FROM idempotency.inspect('finish', key)), 'deleted');
END $$;

-- The table of statuses.  In mode transaction it is the caller's rollback that frees a key.
SELECT string_agg(status::text, ' ' ORDER BY status) AS statuses, transaction, external, not_started, takeover
  FROM unnest('{200,204,303,307,400,401,402,403,404,405,408,409,410,413,415,422,423,425,429,500,503}'::integer[]) status,
       pg_temp.answer('transaction', status) transaction, pg_temp.answer('external', status) external,
       pg_temp.answer('external', status, started => false) not_started,
       pg_temp.answer('external', status, takeover => true) takeover
 GROUP BY 2, 3, 4, 5 ORDER BY min(status);

SELECT override, status, pg_temp.answer('transaction', status, override) AS transaction,
       pg_temp.answer('external', status, override) AS external
  FROM unnest('{keep,release,withhold,keep+withhold}'::text[]) override, unnest('{201,402,409,422,429,500}'::integer[]) status
 ORDER BY 1, 2;

-- Once something may have happened, a key keeps its fingerprint and checkpoint.
SELECT history, pg_temp.answer('external', 429, started => false, history => history) AS not_done,
       pg_temp.answer('external', 500, 'release', history => history) AS release
  FROM unnest('{checkpoint,attempt 2,erased}'::text[]) history;

CREATE TABLE orders (scope text COLLATE "C", key text COLLATE "C", FOREIGN KEY (scope, key) REFERENCES idempotency.idempotency_keys);
INSERT INTO orders SELECT 'finish', key FROM idempotency.http_begin('finish', 'referenced', 'POST', '/', token => tok('first'));
SELECT idempotency.http_finish('finish', 'referenced', tok('first'), 'external', 503, override => 'release');
SELECT state FROM idempotency.inspect('finish', 'referenced');
DROP TABLE orders;

-- What is stored, which is the format of 1.1.
CREATE FUNCTION pg_temp.stored(headers jsonb, body bytea DEFAULT 'x', mode text DEFAULT 'transaction', override text DEFAULT NULL)
    RETURNS TABLE (result jsonb, body bytea, replay integer) LANGUAGE sql AS $$
    SELECT i.result, i.body, again.status
      FROM idempotency.http_begin('finish', gen_random_uuid()::text, 'POST', '/') b,
           idempotency.http_finish('finish', b.key, b.token, mode, 201, $1, $2, override) fate,
           idempotency.inspect('finish', CASE fate WHEN 'stored' THEN b.key END) i,
           idempotency.http_begin('finish', i.key, 'POST', '/') again
$$;
SELECT s.* FROM unnest(ARRAY[
    NULL, '{}', '{"etag": "W/\"1\\2\"", "set-cookie": "a", "authorization": "b", "date": "c", "content-length": "1"}',
    '{"Link": ["</a>", "</b>"], "LINK": "</c>", "Vary": ["x"], "x-none": [], "X-Count": 3, "Set-Cookie": ["a", "b"]}',
    '{"connection": "X-Hop , close", "x-hop": "1", "x-stays": "a\tb"}',
    '{"keep-alive": "1", "proxy-authenticate": "1", "proxy-authorization": "1", "proxy-connection": "1", "te": "1"}',
    '{"trailer": "1", "transfer-encoding": "1", "upgrade": "1", "idempotent-replayed": "1", "x-split": "a\nb"}'
    ]::jsonb[]) headers, pg_temp.stored(headers) s;
SELECT result = '{"headers": {"x-name": "Zo\u00eb"}}' AS latin_1 FROM pg_temp.stored('{"x-name": "Zo\u00eb"}');
SELECT body = '' AS empty, replay FROM pg_temp.stored('{}', NULL);
SELECT * FROM pg_temp.stored('{"x-token": "secret"}', 'secret', override => 'withhold');

-- Too large: a transaction can be undone, and outside work cannot.
SET idempotency.max_result_size = '1kB';
SELECT idempotency.max_result_size();
SELECT mode, size, try($$SELECT replay FROM pg_temp.stored('{}', convert_to(repeat('x', %s), 'UTF8'), %L)$$, size::text, mode)
  FROM unnest('{transaction,external}'::text[]) mode, unnest('{1000,1001}'::integer[]) size ORDER BY 1, 2;
RESET idempotency.max_result_size;
SELECT idempotency.max_result_size();

-- Only the owner decides, and a resend is known for one.
SELECT count(*) FROM unnest('{running,stored,released}'::text[]) key,
       idempotency.http_begin('finish tokens', key, 'POST', '/', takeover => key = 'released', token => tok('first'));
SELECT idempotency.http_finish('finish tokens', 'stored', tok('first'), 'external', 201),
       idempotency.http_finish('finish tokens', 'released', tok('first'), 'external', 500);
SELECT key, token, status, override,
       try($$SELECT idempotency.http_finish('finish tokens', %L, tok(%L), 'external', %s, override => %L, started => false)$$,
           key, token, status::text, override)
  FROM (VALUES ('running', 'other', 201, NULL), ('running', 'other', 429, NULL), ('running', 'other', 500, NULL),
               ('running', 'other', 500, 'release'), ('absent', 'first', 500, NULL),
               ('stored', 'first', 201, NULL), ('stored', 'first', 429, NULL), ('stored', 'first', 500, NULL),
               ('stored', 'first', 201, 'release'), ('released', 'first', 500, NULL)) v (key, token, status, override);
SELECT key, state FROM idempotency.list_keys('finish tokens');
SELECT status, try($$SELECT idempotency.http_finish('finish tokens', 'running', tok('first'), 'external', %L)$$, status)
  FROM unnest('{NULL,99,1000}'::text[]) status;
