-- Checks of arguments, for the calls that are written in SQL.  They rely on the
-- search path that those calls set.

CREATE OR REPLACE FUNCTION idempotency._check_text(argument text, value text, min_bytes integer DEFAULT 1)
    RETURNS void IMMUTABLE PARALLEL SAFE
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF value IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = format('%s must not be null', argument);
    ELSIF octet_length(value) < min_bytes THEN
        RAISE invalid_parameter_value USING MESSAGE = format('%s must not be empty', argument);
    ELSIF octet_length(value) > 255 THEN
        RAISE program_limit_exceeded USING
            MESSAGE = format('%s is too long', argument),
            DETAIL = format('It has %s bytes, and the limit is 255.', octet_length(value));
    END IF;
END $$;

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

-- The same span in hours, which daylight saving time cannot stretch.
CREATE OR REPLACE FUNCTION idempotency._in_hours(span interval) RETURNS interval IMMUTABLE
    RETURN span - date_trunc('day', span) + interval '24 h' *
           (360 * date_part('year', span) + 30 * date_part('month', span) + date_part('day', span));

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

-- Also refuses the calls that would turn out not to write.
CREATE OR REPLACE FUNCTION idempotency._check_writable(call text) RETURNS void
    STABLE LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('transaction_read_only')::boolean THEN
        RAISE read_only_sql_transaction USING
            MESSAGE = format('cannot execute idempotency.%s() in a read-only transaction', call);
    END IF;
END $$;

COMMENT ON FUNCTION idempotency._check_not_null IS 'internal: refuse a null argument';
COMMENT ON FUNCTION idempotency._check_key IS 'internal: refuse a bad scope or key';
COMMENT ON FUNCTION idempotency._in_hours IS 'internal: an interval with 24-hour days and 30-day months';
COMMENT ON FUNCTION idempotency._duration IS 'internal: refuse a bad ttl, lease or wait';
COMMENT ON FUNCTION idempotency._check_writable IS 'internal: refuse a read-only transaction';
