-- Each query lists the cases that come out wrong, then counts those it tried.

-- The format must never change.  These answers were computed with Python's
-- hashlib, from docs/fingerprints.md.  Bodies are in bytea's escape format.
CREATE TEMP TABLE vectors (body bytea, type text, target text, ignore text[], answer text);
INSERT INTO vectors VALUES
    (NULL, NULL, '', '{}',
     'b8529589e7e420ce4ab97e42091966702153f501504b3f287f31331511a65ab1'),
    ('', 'application/json', '/p', '{}',
     'b80940ee905e67d325cd32b1debdc6ec6c6230d48f38b07e65e952984cfd22ec'),
    ('\000\377', 'text/plain', U&'/caf\00E9/%61?', '{}',
     'c6dcf835b6bb47030f4fa8b33889ce9d1884a8dbd4aeed04e9a67f39a587c070'),
    (NULL, NULL, '/r?b=2&a=%31&b=1&&c&%zz=x+y=?', '{}',
     '608078f28653b32ed08abeb225e6a2cb73658f8da46ecd8368f2f9f995f9ca07'),
    ('{"b": 1.0, "a": "\\u00e9"}', 'application/json', '', '{}',
     'aa58fba8483623bed37c1b02edfccbdd9a53123837c20bfa4cb4049993a2872e'),
    ('\357\273\277{"b": 1.0,\015\012"a": "\303\251"}',
     ' Application/Problem+JSON ;charset=latin1', '/p?q=1', '{}',
     'c1e720ee2c74fc23fb5c024725162ae79500caab7c1d7e8d2759be47bc7f0c21'),
    ('{"a/b": 1, "~": 2, "c": [3, {"d": 4, "e": 5}]}',
     'application/json', '/p', '{/a~1b,/~0,/c/0,/c/1/d,/c/-,/x,""}',
     'e2e9a48b158915aa3dad42e5d8fca858e099001773534f4ca73a9177a94543ef'),
    ('{"note": "a\\u0000b"}', 'application/json', '', '{/note}',
     'bdb0a2a3e32ad6b2a71853b294f384c6e1e4c4dc12eba05f520b2993dd46becd'),
    ('\377\376{\000}\000', 'application/json; charset=utf-16', '', '{}',
     'f487900e25420709f2de7a7588a6f69aa04825d6ffd4323570c62bb8d8d4e401'),
    ('b=2&%ff=%00&a=x+y&t=9&b=1&aa', 'application/x-www-form-urlencoded', '/p?t=9', '{/t,/a/b}',
     '6eaaeb14512ee0ec70919d0ee18b73dd481e1c6536eddc3a1bed3e22b50d329f'),
    ('&', 'application/x-www-form-urlencoded', '', '{}',
     'ba91ab26661a1b849863582ce747c7af1dfb5caa3c2a0df2bf906eee479c4f76'),
    ('--X\015\012Content-Disposition: form-data; name="f"\015\012\015\012\000\377 --X\015\012--X--\015\012',
     'multipart/form-data; boundary=X', '/p', '{}',
     '30396a4882d8f9fd17830f33dce81ac7695abaa4bf181ca2a4a4f764065ba58d'),
    ('pre\012--a b\0121\012--a bc', 'Multipart/Mixed; x=y; BOUNDARY="a b"', '', '{}',
     '280f1d719aa2afb8202b7c84608ca879be82bdb420a604cb1c8bf784659bbce6'),
    ('--X\015\012', 'multipart/form-data', '', '{}',
     'e294246eb7c11ee5b5b35a81e6cd9f98d5fb7c17bd068eb821486a94ed0659b5');
SELECT * FROM vectors
 WHERE idempotency.fingerprint_request(body, type, target, ignore) IS DISTINCT FROM decode(answer, 'hex');
SELECT count(*) FROM vectors;

-- Which requests are the same.  A type that begins with "/" is a target.
CREATE FUNCTION pg_temp.request(body text, type text, ignore text[]) RETURNS bytea
    RETURN CASE WHEN starts_with(type, '/') THEN idempotency.fingerprint_request(NULL, NULL, type || body, ignore)
                ELSE idempotency.fingerprint_request(convert_to(body, 'UTF8'), type, '/', ignore) END;
CREATE TEMP TABLE twins (same boolean, type text, one text, other text, ignore text[] DEFAULT '{}', other_type text);
INSERT INTO twins (same, type, one, other) VALUES
    (true, NULL, NULL, ''),
    (true, 'application/json', '{"note": "a\u0000b"}', '{"note": "a\u0000b"}'),
    (false, 'application/json', '{"note": "a\u0000b"}', '{"note": "a\u0000c"}'),
    (true, 'application/json', '{"a":1,"b":[10]}', E'\uFEFF{\r\n\t"b": [1.0e1],\r\n\t"\\u0061": 1\r\n}\r\n'),
    (true, 'application/json', '{"a": 1, "a": 2}', '{"a": 2}'),
    (false, 'application/json', '[1, 2]', '[2, 1]'),
    (false, 'application/json', '{"a": null}', '{}'),
    (false, 'application/json', '9007199254740993', '9007199254740992'),
    (false, 'application/json', '"\u00e9"', '"e\u0301"'),
    (false, 'text/plain', '{"a": 1}', '{"a":1}'),
    (true, 'application/x-www-form-urlencoded', 'a=1&b=2', 'b=2&a=1'),
    (true, 'application/x-www-form-urlencoded', 'a=x+y&b', 'a=x%20y&b='),
    (false, 'application/x-www-form-urlencoded', 'a=1&a=2', 'a=2&a=1'),
    (false, 'application/x-www-form-urlencoded', 'a=1&b=2', 'a=1%26b=2'),
    (false, 'multipart/mixed; boundary=x', E'--x\n1\n--x\n2\n--x--', E'--x\n2\n--x\n1\n--x--'),
    (false, '/refunds', '?order=1', '?order=2'),
    (true, '/refunds', '?a=1&b=%32', '?b=2&a=1'),
    (true, '/refunds', '', '?'),
    (false, '/', 'a', '%61'),
    (false, '/', 'a', 'a/');
INSERT INTO twins (same, type, one, other, ignore) VALUES
    (true, 'application/json', '{"data": {"n": 1, "sent": 10}}', '{"data": {"n": 1, "sent": 11}}', '{/data/sent}'),
    (false, 'application/json', '{"data": {"n": 1, "sent": 10}}', '{"data": {"n": 2, "sent": 10}}', '{/data/sent}'),
    (false, 'application/json', '{"a": 1}', '{"a": 2}', '{""}'),
    (false, 'application/json', '[1, 2]', '[1, 3]', '{/-1,/01,/-,/*}'),
    (true, 'application/x-www-form-urlencoded', 'a=1&sent=10', 'sent=11&a=1&sent=12', '{/sent}'),
    (false, '/refunds', '?sent=10', '?sent=11', '{/sent}');
INSERT INTO twins (same, type, one, other_type, other) VALUES
    (true, 'multipart/form-data; boundary=one', E'--one\r\n\r\nfile\r\n--one--\r\n',
     'multipart/form-data; boundary="another"', E'--another\r\n\r\nfile\r\n--another--\r\n'),
    (true, 'application/json', '{"a": 1}', 'APPLICATION/vnd.api+Json; charset=UTF-8', '{"a":1}'),
    (false, 'application/json', '{"a":1}', 'text/plain', '{"a":1}');
SELECT * FROM twins
 WHERE (pg_temp.request(one, type, ignore) = pg_temp.request(other, coalesce(other_type, type), ignore))
       IS DISTINCT FROM same;
SELECT count(*) FROM twins;

-- On each side of each limit, JSON is read or counts as bytes, and never fails.
CREATE TEMP TABLE edges (readable boolean, body bytea);
INSERT INTO edges SELECT readable, convert_to(body, 'UTF8') FROM (VALUES
    (true, repeat('[', 1000) || repeat(']', 1000)),
    (false, repeat('[', 1001) || repeat(']', 1001)),
    (false, '{"a":' || repeat('[', 1000) || repeat(']', 1000) || ',"a":1}'),
    (false, repeat('{"a":[', 100000)),
    (true, '["\\", "\"' || repeat('[', 2000) || '"]'),
    (false, '["\\",' || repeat('[', 1000) || repeat(']', 1001)),
    (false, '"' || repeat('\"', 500000)),
    (true, '1e131071'), (false, '1e131072'), (true, repeat('9', 131072)), (false, repeat('9', 131073)),
    (true, '1e-16383'), (false, '1e-16384'), (false, '1.0e-16383'),
    (true, '0e1073741822'), (false, '0e1073741823'), (false, '1e99999999999999999999'),
    (true, '[1073741823]'), (true, '"\\u0000"'), (false, '"\u0000"'),
    (true, '"\ud83d\ude00"'), (false, '"\ud83d"'), (false, '"\ude00"'), (false, '"\ud83d\u0041"'),
    (false, ' '), (false, E'\uFEFF'), (false, E'\uFEFF\uFEFF1'), (false, '[1,]'), (false, '1 // one'), (false, 'NaN')
) v (readable, body);
INSERT INTO edges VALUES
    (false, '"caf\351"'), (false, '"\300\200"'), (false, '"\355\240\200"'), (false, '"\364\220\200\200"'),
    (false, '1\000'), (false, '\0001'), (false, '"\342\202');
SELECT readable, substr(body, 1, 30) FROM edges
 WHERE idempotency.fingerprint_request(body, 'application/json') IS DISTINCT FROM
       CASE WHEN readable THEN idempotency.fingerprint(convert_from(body, 'UTF8')::jsonb)
            ELSE idempotency.fingerprint_request(body) END;
SELECT count(*) FROM edges;

-- Past its limit a body is not parsed.
SELECT type, extra, idempotency.fingerprint_request(body, type) = idempotency.fingerprint_request(body) AS as_bytes
  FROM (VALUES ('application/json', 0), ('application/json', 1), ('application/x-www-form-urlencoded', 1)) v (type, extra),
       convert_to('1' || repeat(' ', 32 * 1024 * 1024 - 1 + extra), 'UTF8') body;
SELECT length, idempotency.fingerprint_request('x', 'multipart/mixed; boundary=' || repeat('b', length))
               = idempotency.fingerprint_request('x') AS as_bytes
  FROM unnest('{0,1,255,256}'::integer[]) length;

-- Only the caller's own arguments can be wrong.
SELECT arguments, code, message
  FROM (VALUES ($$ignore => '{/a,sent}'$$), ($$ignore => '{/a~2}'$$), ($$ignore => '{/~}'$$),
               ($$ignore => '{NULL}'$$), ('target => NULL')) v (arguments),
       error_of(format('SELECT idempotency.fingerprint_request(NULL, %s)', arguments));
SELECT idempotency.fingerprint_request('1', 'application/json', '', NULL) = idempotency.fingerprint('1') AS null_ignore;

-- No setting of the session has a say.
SET bytea_output = escape;
SET standard_conforming_strings = off;
SET client_encoding = LATIN1;
DISCARD PLANS;
SELECT count(*) FROM vectors WHERE idempotency.fingerprint_request(body, type, target, ignore) = decode(answer, 'hex');
