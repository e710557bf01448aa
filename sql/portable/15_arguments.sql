-- Functions whose names begin with an underscore are internal.  They rely on the
-- search path that the entry points set, which lets those in SQL be inlined.

-- Without the library the settings are placeholders, which hold any text.
CREATE OR REPLACE FUNCTION idempotency._setting(name text, fallback text) RETURNS text STABLE
    RETURN coalesce(nullif(current_setting('idempotency.' || name, true), ''), fallback);

-- The view ttl_report calls this with its reader's rights.
CREATE OR REPLACE FUNCTION idempotency._default_ttl() RETURNS interval
    STABLE LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN CASE WHEN idempotency._require_closed() THEN idempotency._setting('default_ttl', '24 h') END;
END $$;

CREATE OR REPLACE FUNCTION idempotency._default_message_ttl() RETURNS interval STABLE
    RETURN idempotency._setting('default_message_ttl', '720 h')::interval;

CREATE OR REPLACE FUNCTION idempotency._default_lease() RETURNS interval STABLE
    RETURN idempotency._setting('default_lease', '60 s')::interval;

-- Only the extension can tell without a query.
CREATE OR REPLACE FUNCTION idempotency._may_have_policy(operation text) RETURNS boolean IMMUTABLE
    RETURN true;

CREATE OR REPLACE FUNCTION idempotency.max_result_size() RETURNS integer STABLE
    RETURN least(pg_size_bytes(coalesce(nullif(current_setting('idempotency.max_result_size', true), ''), '16MB')),
                 2147483647);

CREATE OR REPLACE FUNCTION idempotency._check_request(scope text, key text, fingerprint bytea, operation text)
    RETURNS void IMMUTABLE LANGUAGE plpgsql AS $$
BEGIN
    PERFORM idempotency._check_key(scope, key);
    IF octet_length(fingerprint) <> 32 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'fingerprint must be 32 bytes long',
            DETAIL = format('It has %s bytes.', octet_length(fingerprint)),
            HINT = 'Use idempotency.fingerprint() for JSON, or sha256() for other payloads.';
    ELSIF operation IS NULL OR octet_length(operation) > 255 THEN
        PERFORM idempotency._check_text('operation', operation, 0);
    END IF;
END $$;

-- Fill in a missing ttl or lease from the policy, else from the setting.
CREATE OR REPLACE FUNCTION idempotency._apply_policy(operation text, INOUT ttl interval, INOUT lease interval)
    LANGUAGE plpgsql AS $$
DECLARE
    policy idempotency.policies;
BEGIN
    IF ttl IS NULL OR lease IS NULL THEN
        SELECT * INTO policy FROM idempotency.policies p WHERE p.operation = _apply_policy.operation;
        ttl := coalesce(ttl, idempotency._duration('ttl', coalesce(policy.ttl, idempotency._default_ttl())));
        lease := coalesce(lease, idempotency._duration('lease', coalesce(policy.lease, idempotency._default_lease())));
    END IF;
END $$;

-- Extracting the empty path decompresses a value that was read from a table.
-- Its four-byte header does not count.
CREATE OR REPLACE FUNCTION idempotency._json_size(value jsonb) RETURNS bigint STABLE
    RETURN coalesce(pg_column_size(value #> '{}') - 4, 0);

CREATE OR REPLACE FUNCTION idempotency._check_size(argument text, bytes bigint) RETURNS void
    STABLE LANGUAGE plpgsql AS $$
DECLARE
    max_bytes bigint := idempotency.max_result_size();
BEGIN
    IF bytes > max_bytes THEN
        RAISE program_limit_exceeded USING
            MESSAGE = format('%s is too large', argument),
            DETAIL = format('It has %s bytes, and the limit is %s.', bytes, max_bytes),
            HINT = 'Store less, or raise idempotency.max_result_size.';
    END IF;
END $$;

-- What is stored must be fit to send again.  As text, a byte of a body takes two,
-- a byte of a string six at most, and the number 1e131071 has 131,072 digits.
CREATE OR REPLACE FUNCTION idempotency._check_payload(argument text, value jsonb, body bytea) RETURNS void
    STABLE LANGUAGE plpgsql AS $$
DECLARE
    json_bytes bigint := idempotency._json_size(value);
    body_bytes bigint := coalesce(octet_length(body), 0);
    room bigint := 1000000000 - 2 * body_bytes;
    digits bigint;
BEGIN
    PERFORM idempotency._check_size(argument, json_bytes + body_bytes);
    IF 15000 * json_bytes <= room THEN
        RETURN;
    END IF;

    -- The third and fourth bytes that are sent hold the weight, in base 10,000.
    SELECT coalesce(sum(scale(n) + CASE WHEN abs(n) < 1 THEN 0 ELSE
               4 * (256 * get_byte(numeric_send(n), 2) + get_byte(numeric_send(n), 3)) END), 0)
      INTO digits
      FROM (SELECT leaf::numeric FROM (SELECT jsonb_path_query(value, 'strict $.**{last}')) leaves (leaf)
             WHERE jsonb_typeof(leaf) = 'number') numbers (n);
    IF digits > room OR (digits + 6 * json_bytes > room AND octet_length(value::text) > room) THEN
        RAISE program_limit_exceeded USING
            MESSAGE = format('%s is too large', argument),
            DETAIL = 'As text it has over 1000000000 bytes, and could not be sent again.',
            HINT = 'Store less. A number is sent with all its digits, and no exponent.';
    END IF;
END $$;

COMMENT ON FUNCTION idempotency._setting IS 'internal: a setting, or its default';
COMMENT ON FUNCTION idempotency._check_request IS 'internal: refuse a bad scope, key, fingerprint or operation';
COMMENT ON FUNCTION idempotency._apply_policy IS 'internal: the ttl and lease of a claim';
COMMENT ON FUNCTION idempotency._json_size IS 'internal: the uncompressed size of a jsonb value';
COMMENT ON FUNCTION idempotency._check_size IS 'internal: refuse a payload over idempotency.max_result_size';
COMMENT ON FUNCTION idempotency._check_payload IS 'internal: refuse a payload that is too large to store or to send';
