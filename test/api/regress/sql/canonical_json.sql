-- Each query lists the cases that come out wrong, then counts those it tried.
CREATE TEMP TABLE cases (input text, canonical text);

-- Numbers take ECMAScript's notation, and keep every digit.
INSERT INTO cases VALUES
    ('0', '0'), ('-0', '0'), ('-0.000', '0'), ('0e99', '0'),
    ('10', '10'), ('10.0', '10'), ('1e1', '10'), ('1E+1', '10'), ('100e-1', '10'), ('0.01e3', '10'),
    ('149.990', '149.99'), ('-4.50', '-4.5'), ('10000', '10000'), ('10000.0001', '10000.0001'),
    ('1e20', '100000000000000000000'), ('1e21', '1e+21'), ('-12e20', '-1.2e+21'),
    ('999999999999999999999', '999999999999999999999'),
    ('999999999999999999999.5', '999999999999999999999.5'),
    ('1000000000000000000001', '1.000000000000000000001e+21'),
    ('1e-6', '0.000001'), ('1.5e-6', '0.0000015'), ('1e-7', '1e-7'), ('-0.00000099', '-9.9e-7'),
    ('9007199254740992', '9007199254740992'), ('9007199254740993', '9007199254740993'),
    ('0.1000000000000000055511151231257827', '0.1000000000000000055511151231257827'),
    ('1e131071', '1e+131071'), ('1e-16383', '1e-16383');

-- Strings escape what they must, in the short form where there is one.
INSERT INTO cases VALUES
    ('""', '""'), ('"\u0041\/"', '"A/"'), ('"\u0022\u005C"', '"\"\\"'), ('"\\u0041"', '"\\u0041"'),
    ('"\u0008\u0009\u000A\u000C\u000D"', '"\b\t\n\f\r"'), ('"\u0001\u000B\u001F"', '"\u0001\u000b\u001f"'),
    ('"\u007f\u0080\u2028\ud83d\ude00"', U&'"\007F\0080\2028\+01F600"'),
    ('["\u00e9", "e\u0301"]', U&'["\00E9","e\0301"]'), ('" 1.0 , "', '" 1.0 , "');

-- Members sort by UTF-16 code units: not by length as in jsonb, nor by code
-- point, nor by their escaped form.  Arrays keep their order.
INSERT INTO cases VALUES
    (' null ', 'null'), ('true', 'true'), ('false', 'false'), ('{ }', '{}'), ('[ ]', '[]'),
    ('[3, [], {}, [[1]], null, "a"]', '[3,[],{},[[1]],null,"a"]'), ('[1]', '[1]'),
    ('{"b": 1, "aa": 2, "a": 3, "B": 4, "": 5, "10": 6, "9": 7}', '{"":5,"10":6,"9":7,"B":4,"a":3,"aa":2,"b":1}'),
    ('{"z": [{"y": null, "xx": {"b": 1, "ab": 2}}]}', '{"z":[{"xx":{"ab":2,"b":1},"y":null}]}'),
    ('{"\uffff": 1, "\ue000": 2, "\udbff\udfff": 3, "\ud800\udc00": 4, "\ud7ff": 5}',
     U&'{"\D7FF":5,"\+010000":4,"\+10FFFF":3,"\E000":2,"\FFFF":1}'),
    ('{"A": 1, "\n": 2, "\"": 3, "a b": 4, "a": 5}', '{"\n":2,"\"":3,"A":1,"a":5,"a b":4}'),
    ('{"a": 1, "a": 2}', '{"a":2}');

-- The deepest nesting allowed.
INSERT INTO cases SELECT json, json FROM (VALUES
    (repeat('[', 1000) || repeat(']', 1000)), (repeat('{"a":', 1000) || '1' || repeat('}', 1000))) v (json);

SELECT input, answer FROM cases, idempotency.canonical_json(input::jsonb) answer
 WHERE answer IS DISTINCT FROM canonical;
SELECT count(*) FROM cases;

SELECT name, code, concat(message, detail) LIKE '%1000%' AS limit_given
  FROM unnest('{canonical_json,fingerprint}'::text[]) name,
       (VALUES (repeat('[', 1001) || repeat(']', 1001)), (repeat('{"a":[', 2000) || repeat(']}', 2000))) v (json),
       error_of(format('SELECT idempotency.%s(%L)', name, json))
 ORDER BY name;
