-- Functions whose names begin with an underscore are internal.  They rely on the
-- search path that the entry points set, which lets those in SQL be inlined.

-- The same span in hours, which daylight saving time cannot stretch.
CREATE OR REPLACE FUNCTION idempotency._in_hours(span interval) RETURNS interval IMMUTABLE
    RETURN span - date_trunc('day', span) + interval '24 h' *
           (360 * date_part('year', span) + 30 * date_part('month', span) + date_part('day', span));

-- Without the library the settings are placeholders, which hold any text.
CREATE OR REPLACE FUNCTION idempotency._setting(name text, fallback text) RETURNS text STABLE
    RETURN coalesce(nullif(current_setting('idempotency.' || name, true), ''), fallback);

-- The view ttl_report calls this with its reader's rights.
CREATE OR REPLACE FUNCTION idempotency._default_ttl() RETURNS interval
    STABLE LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN idempotency._setting('default_ttl', '24 h');
END $$;

CREATE OR REPLACE FUNCTION idempotency._default_lease() RETURNS interval STABLE
    RETURN idempotency._setting('default_lease', '60 s')::interval;

CREATE OR REPLACE FUNCTION idempotency._check_not_null(argument text, is_null boolean) RETURNS boolean
    IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql AS $$
BEGIN
    IF is_null THEN
        RAISE null_value_not_allowed USING MESSAGE = format('%s must not be null', argument);
    END IF;
    RETURN true;
END $$;

CREATE OR REPLACE FUNCTION idempotency._check_key(scope text, key text) RETURNS void
    IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql AS $$
BEGIN
    IF (octet_length(scope) BETWEEN 1 AND 255 AND octet_length(key) BETWEEN 1 AND 255) IS NOT TRUE THEN
        PERFORM idempotency._check_text('scope', scope), idempotency._check_text('key', key);
    END IF;
END $$;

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

-- A ttl, lease or wait, checked and in hours.
CREATE OR REPLACE FUNCTION idempotency._duration(argument text, span interval) RETURNS interval
    IMMUTABLE STRICT LANGUAGE plpgsql AS $$
BEGIN
    IF NOT isfinite(span) THEN
        RAISE invalid_parameter_value USING MESSAGE = format('%s must be finite', argument);
    ELSIF argument = 'wait' AND span < '0' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'wait must not be negative';
    ELSIF argument <> 'wait' AND span <= '0' THEN
        RAISE invalid_parameter_value USING MESSAGE = format('%s must be positive', argument);
    ELSIF span > '100 years' THEN
        RAISE program_limit_exceeded USING
            MESSAGE = format('%s is too long', argument), DETAIL = 'The limit is 100 years.';
    END IF;
    RETURN idempotency._in_hours(span);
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
    max_bytes bigint := pg_size_bytes(idempotency._setting('max_result_size', '16MB'));
BEGIN
    IF bytes > max_bytes THEN
        RAISE program_limit_exceeded USING
            MESSAGE = format('%s is too large', argument),
            DETAIL = format('It has %s bytes, and the limit is %s.', bytes, max_bytes),
            HINT = 'Store less, or raise idempotency.max_result_size.';
    END IF;
END $$;

-- Also refuses the calls that would turn out not to write.
CREATE OR REPLACE FUNCTION idempotency._check_writable(call text) RETURNS void
    STABLE LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('transaction_read_only')::boolean THEN
        RAISE read_only_sql_transaction USING
            MESSAGE = format('cannot execute idempotency.%s() in a read-only transaction', call);
    END IF;
END $$;

COMMENT ON FUNCTION idempotency._in_hours IS 'internal: an interval with 24-hour days and 30-day months';
COMMENT ON FUNCTION idempotency._setting IS 'internal: a setting, or its default';
COMMENT ON FUNCTION idempotency._default_lease IS 'internal: the setting idempotency.default_lease';
COMMENT ON FUNCTION idempotency._check_not_null IS 'internal: refuse a null argument';
COMMENT ON FUNCTION idempotency._check_key IS 'internal: refuse a bad scope or key';
COMMENT ON FUNCTION idempotency._check_request IS 'internal: refuse a bad scope, key, fingerprint or operation';
COMMENT ON FUNCTION idempotency._duration IS 'internal: refuse a bad ttl, lease or wait';
COMMENT ON FUNCTION idempotency._apply_policy IS 'internal: the ttl and lease of a claim';
COMMENT ON FUNCTION idempotency._json_size IS 'internal: the uncompressed size of a jsonb value';
COMMENT ON FUNCTION idempotency._check_size IS 'internal: refuse a payload over idempotency.max_result_size';
COMMENT ON FUNCTION idempotency._check_writable IS 'internal: refuse a read-only transaction';
