-- What the Java and C clients call in place of a cast to jsonb.
SELECT idempotency._parse_json('{"b": 1e2, "a": "\303\251"}') = '{"a": "\u00e9", "b": 100}' AS parsed,
       idempotency._parse_json(NULL) IS NULL AS "null";

-- No part of an error quotes the text.
CREATE FUNCTION pg_temp.refusal(given bytea, OUT code text, OUT message text, OUT quoted boolean) LANGUAGE plpgsql AS $$
DECLARE
    detail text;
    hint text;
    context text;
BEGIN
    PERFORM idempotency._parse_json(given);
EXCEPTION WHEN OTHERS THEN
    GET STACKED DIAGNOSTICS code = RETURNED_SQLSTATE, message = MESSAGE_TEXT, detail = PG_EXCEPTION_DETAIL,
                            hint = PG_EXCEPTION_HINT, context = PG_EXCEPTION_CONTEXT;
    quoted := concat(message, detail, hint, context) ~ 'HIDDEN|0x|9999';
END $$;
SELECT r.* FROM unnest(ARRAY['', '{"card": HIDDEN}', '"HIDDEN\\ud83d"', '"HIDDEN\\u0000"', '["HIDDEN", 1e999999]',
                             '1e99999999999999999999', '"\360HIDDEN"', '"HIDDEN\000"',
                             repeat('["HIDDEN",', 200000)::bytea]) given, pg_temp.refusal(given) r;

-- The planner must not start a parallel query around its EXCEPTION block.
SELECT proparallel FROM pg_proc WHERE oid = 'idempotency._parse_json'::regproc;
