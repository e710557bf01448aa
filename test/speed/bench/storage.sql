-- Replaces the records with finished ones for the keys numbered 1 to "total".
-- They are copies of one real record, which is several times quicker than
-- claiming each.  The indexes grow as they would in use, a random key at a time.
CREATE PROCEDURE bench.fill(total integer) LANGUAGE plpgsql AS $$
DECLARE
    took float8;
    original idempotency.idempotency_keys;
    columns text;
BEGIN
    TRUNCATE idempotency.idempotency_keys;
    CALL bench.extension_new_keys(bench.keys(0, 0), took);
    SELECT * INTO STRICT original FROM idempotency.idempotency_keys;
    TRUNCATE idempotency.idempotency_keys;

    SELECT string_agg(CASE WHEN attname = 'key' THEN 'bench.key(number)'
                           WHEN atttypid = 'timestamptz'::regtype
                           THEN format('($1).%I - ($2 - number) * interval ''1 us''', attname)
                           ELSE format('($1).%I', attname) END, ', ' ORDER BY attnum)
      INTO columns
      FROM pg_attribute
     WHERE attrelid = 'idempotency.idempotency_keys'::regclass AND attnum > 0;

    EXECUTE format('INSERT INTO idempotency.idempotency_keys
                    SELECT %s FROM (SELECT generate_series(1, $2)) numbers (number)', columns)
      USING original, total;
END $$;

-- Keys that begin with a counter, as a UUID of version 7 begins with the time.
CREATE FUNCTION bench.ordered_keys(first integer, last integer) RETURNS text[]
    RETURN ARRAY(SELECT '019b0000-' || overlay(substr(bench.key(number), 10) PLACING
                                               regexp_replace(lpad(to_hex(number), 8, '0'), '....', '\&-') FROM 1)
                   FROM generate_series(first, last) number);

CREATE FUNCTION bench.time_poll() RETURNS float8 LANGUAGE plpgsql AS $$
DECLARE
    start timestamptz := clock_timestamp();
BEGIN
    IF (SELECT count(*) FROM idempotency.in_doubt) <> 100 THEN
        RAISE 'the keys in doubt were not found';
    END IF;
    RETURN bench.microseconds_since(start) / 1000;
END $$;
