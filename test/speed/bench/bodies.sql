-- Request bodies of several shapes, and what fingerprinting one costs.

-- The most private memory that this backend has had, in kB: its peak resident
-- size, less the shared buffers and program text that it has touched.
CREATE FUNCTION bench.peak_memory() RETURNS bigint
    RETURN (SELECT sum(field[2]::bigint * CASE field[1] WHEN 'VmHWM' THEN 1 ELSE -1 END)
              FROM regexp_matches(pg_read_file('/proc/self/status'),
                                  '(VmHWM|RssShmem|RssFile):\s*(\d+)', 'g') field);

-- A list of as many copies of an item as fit in that size.
CREATE FUNCTION bench.body(content_type text, item text, size integer) RETURNS bytea
    RETURN convert_to(CASE content_type
        WHEN 'application/json' THEN '[' || repeat(item || ',', (size - 1) / (length(item) + 1) - 1) || item || ']'
        ELSE repeat(item || '&', size / (length(item) + 1) - 1) || item END, 'UTF8');

CREATE TABLE bench.bodies (name text PRIMARY KEY, content_type text, body bytea);
ALTER TABLE bench.bodies ALTER body SET STORAGE EXTERNAL;

-- What a stored body costs a backend that has not yet seen a large one.
CREATE FUNCTION bench.body_cost(wanted text, OUT ms float8, OUT mb float8, OUT fingerprint bytea)
LANGUAGE plpgsql AS $$
DECLARE
    request bench.bodies;
    start timestamptz;
BEGIN
    SELECT * INTO STRICT request FROM bench.bodies WHERE name = wanted;
    PERFORM idempotency.fingerprint_request('[]', request.content_type), bench.peak_memory();
    mb := bench.peak_memory();
    start := clock_timestamp();
    fingerprint := idempotency.fingerprint_request(request.body, request.content_type, '/payments');
    ms := bench.microseconds_since(start) / 1000;
    mb := (bench.peak_memory() - mb) / 1000;
END $$;

-- Microseconds for a small body, with a transaction for each call as a route has.
CREATE PROCEDURE bench.time_payment(body bytea, calls integer, INOUT took float8 = NULL) LANGUAGE plpgsql AS $$
DECLARE
    expected bytea := idempotency.fingerprint_request(body, 'application/json', '/payments');
    start timestamptz := clock_timestamp();
BEGIN
    FOR i IN 1 .. calls LOOP
        IF idempotency.fingerprint_request(body, 'application/json', '/payments') IS DISTINCT FROM expected THEN
            RAISE 'the fingerprint changed';
        END IF;
        COMMIT;
    END LOOP;
    took := bench.microseconds_since(start) / calls;
END $$;
