-- Every bad value of every argument, in every function that takes it.
CREATE FUNCTION pg_temp.echo(jsonb) RETURNS jsonb RETURN $1;
CREATE TEMP TABLE good (argument text, value text);
INSERT INTO good VALUES
    ('scope', $$'arguments'$$), ('key', $$'k'$$), ('fingerprint', 'NULL'), ('token', $$tok('first')$$),
    ('checkpoint', $$'1'$$), ('payload', $$'1'$$), ('within', $$'1 s'$$),
    ('role', 'current_user::regrole'), ('level', $$'monitor'$$), ('operation', $$'pay'$$), ('ttl', $$'1 h'$$),
    ('keys', $$'{k}'$$), ('request', $$'1'$$), ('work', $$'pg_temp.echo'$$),
    ('key_header', $$'k'$$), ('method', $$'POST'$$), ('target', $$'/'$$), ('mode', $$'external'$$), ('status', '201'),
    ('body', 'NULL');

CREATE TEMP TABLE bad (n serial, argument text, value text, exempt name[] DEFAULT '{}');
INSERT INTO bad (argument, value)
SELECT argument, value
  FROM (VALUES ('{scope,operation,step}'::text[], ARRAY['NULL', $$repeat('x', 256)$$]),
               ('{scope,key,subject}', ARRAY[$$''$$, $$repeat(U&'\00E9', 128)$$]),
               ('{key}', ARRAY['NULL', $$repeat('x', 256)$$, $$repeat('x', 1000000)$$]),
               ('{fingerprint}', ARRAY[$$''$$, $$substr(fp('a'), 2)$$, $$fp('a') || 'x'$$]),
               ('{ttl,lease}', ARRAY[$$'0'$$, $$'1 month -30 days'$$]),
               ('{ttl,lease,wait}', ARRAY[$$'-1 us'$$, $$'1 day -25 h'$$, $$'100 years 1 us'$$,
                                          $$'178000000 years'$$, $$'-178000000 years'$$]),
               ('{within}', ARRAY['NULL', $$'0'$$, $$'-1 s'$$]),
               ('{max_rows,max_keys}', ARRAY['NULL', '-1']),
               ('{method,mode}', ARRAY['NULL', $$''$$, $$'POST /payments'$$]),
               ('{override,documentation_url}', ARRAY[$$''$$, $$'not it'$$]),
               ('{headers}', ARRAY[$$'[]'$$]),
               ('{level}', ARRAY['NULL', $$''$$, $$'admin'$$]),
               ('{takeover,checkpoint,payload,role,keys,request,work,target,started}', ARRAY['NULL'])) v (arguments, bad_values),
       unnest(arguments) argument, unnest(bad_values) value;
INSERT INTO bad (argument, value, exempt) VALUES ('token', 'NULL', '{claim,http_begin}');
UPDATE bad SET exempt = CASE argument WHEN 'operation' THEN '{recover_next,http_begin,http_lease}'::name[] ELSE '{retain}' END
 WHERE argument IN ('operation', 'scope') AND value = 'NULL';

-- The bad argument, and good values for the others that have no default.
CREATE TEMP VIEW calls AS
SELECT bad.*, proname,
       format('SELECT idempotency.%I(%s)', proname, concat_ws(', ', format('%I => %s', argument, value),
              (SELECT string_agg(format('%I => %s', g.argument, g.value), ', ') FROM good g
                WHERE g.argument = ANY (proargnames[:pronargs - pronargdefaults])
                  AND g.argument <> bad.argument))) AS query
  FROM bad JOIN pg_proc ON argument = ANY (proargnames[:pronargs]) AND proname <> ALL (exempt)
 WHERE pronamespace = 'idempotency'::regnamespace AND proname !~ '^_';

SELECT outcome FROM idempotency.claim('arguments', 'k', NULL, token => tok('first'));
SELECT row_versions('arguments') AS before \gset

-- A function that disagreed with the others gets a line of its own, as erase
-- does for a null key: it wants a subject then.
SELECT argument, value, code, bool_and(strpos(message, argument) > 0) AS named,
       bool_and(concat(message, detail) ~ '255|100 years') FILTER (WHERE code = '54000') AS limit_given,
       count(*) AS functions
  FROM calls, error_of(query) GROUP BY n, argument, value, code ORDER BY argument, n, code;

SELECT try($$SELECT idempotency.erase('arguments')$$) AS neither,
       try($$SELECT idempotency.erase('arguments', 'k', 'ada')$$) AS both;
SELECT row_versions('arguments') = :'before' AS untouched;

-- A hash in hexadecimal is the usual wrong fingerprint.
SELECT code, hint LIKE '%idempotency.fingerprint()%' AND hint LIKE '%sha256()%' AS helpful
  FROM error_of($$SELECT idempotency.claim('arguments', 'k', encode(fp('a'), 'hex')::bytea)$$);

-- Infinite intervals exist from PostgreSQL 17 on.
SELECT argument, value, CASE WHEN current_setting('server_version_num')::int < 170000 THEN '22023'
                             ELSE try($$SELECT idempotency.claim('arguments', 'k', NULL, %s => %L)$$, argument, value)
                        END AS code
  FROM unnest('{ttl,lease,wait}'::text[]) argument, unnest('{infinity,-infinity}'::text[]) value;

-- The largest and smallest good values.
SELECT outcome FROM idempotency.claim(repeat(U&'\20AC', 85), repeat(U&'\20AC', 85), NULL,
    operation => repeat(U&'\20AC', 85), subject => repeat(U&'\20AC', 85),
    ttl => '100 years', lease => '100 years', wait => '100 years');
SELECT outcome FROM idempotency.claim('a', 'k', NULL, operation => '', subject => 's',
                                      ttl => '1 us', lease => '1 us', wait => '0');
