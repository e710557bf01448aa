-- Documents and request bodies of a chosen size, and what fingerprinting one costs.

CREATE TABLE bench.documents (size integer PRIMARY KEY, document jsonb NOT NULL);
ALTER TABLE bench.documents ALTER document SET STORAGE EXTERNAL;

-- One wide object, which is the most to sort.  Each member is 100 bytes as text.
CREATE FUNCTION bench.document(size integer) RETURNS jsonb
    RETURN (SELECT jsonb_object_agg(bench.key(number),
                                    jsonb_build_object('amount', 149.99, 'paid', true,
                                                       'note', repeat('n', 16)))
              FROM generate_series(1, size / 100) number);

-- Microseconds for one fingerprint, of a document that is already in memory.
CREATE FUNCTION bench.time_fingerprint(document jsonb, calls integer) RETURNS float8
LANGUAGE plpgsql AS $$
DECLARE
    payload jsonb := document || '{}';
    expected bytea := sha256(convert_to(idempotency.canonical_json(payload), 'UTF8'));
    start timestamptz := clock_timestamp();
BEGIN
    FOR i IN 1 .. calls LOOP
        IF idempotency.fingerprint(payload) IS DISTINCT FROM expected THEN
            RAISE 'the fingerprint is not that of the canonical text';
        END IF;
    END LOOP;
    RETURN bench.microseconds_since(start) / calls;
END $$;

-- The most private memory that this backend has had, in kB: its peak resident
-- size, less the shared buffers and program text that it has touched.
CREATE FUNCTION bench.peak_memory() RETURNS bigint
    RETURN (SELECT sum(field[2]::bigint * CASE field[1] WHEN 'VmHWM' THEN 1 ELSE -1 END)
              FROM regexp_matches(pg_read_file('/proc/self/status'),
                                  '(VmHWM|RssShmem|RssFile):\s*(\d+)', 'g') field);

-- The kB by which reading a document and fingerprinting it raise that peak.
CREATE FUNCTION bench.fingerprint_memory(wanted integer) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    before bigint;
BEGIN
    PERFORM idempotency.fingerprint(document), bench.peak_memory()
       FROM bench.documents WHERE size = 100;
    before := bench.peak_memory();
    PERFORM idempotency.fingerprint(document) FROM bench.documents WHERE size = wanted;
    RETURN bench.peak_memory() - before;
END $$;

-- An input with a given name, and either a jsonb payload or a request's body.
CREATE TABLE bench.inputs (name text, scale integer, payload jsonb, body bytea, content_type text);
ALTER TABLE bench.inputs ALTER payload SET STORAGE EXTERNAL, ALTER body SET STORAGE EXTERNAL;

-- At a scale of 1000, each body has 1 MB.
CREATE PROCEDURE bench.add_inputs(scale integer) BEGIN ATOMIC
    INSERT INTO bench.inputs (name, scale, payload) VALUES
        ('deep', scale, (repeat('{"a":', 900) || to_jsonb(array_fill(7, ARRAY[20 * scale])) || repeat('}', 900))::jsonb),
        ('huge', scale, ('[' || repeat('1e131000,', 3 * scale - 1) || '1e131000]')::jsonb);
    INSERT INTO bench.inputs (name, scale, body, content_type)
    SELECT name, scale, convert_to(body, 'UTF8'), content_type FROM (VALUES
        ('json', 'application/json', bench.document(1000 * scale)::text),
        ('damaged', 'application/json', '"' || repeat('\"', 500 * scale)),
        ('form', 'application/x-www-form-urlencoded',
         (SELECT string_agg(bench.key(n) || '=caf%C3%A9+au', '&') FROM generate_series(1, 20 * scale) n)),
        ('upload', 'multipart/form-data; boundary=edge',
         repeat(E'--edge\r\n\r\n' || repeat(E'caf\u00e9 au\r\n', 998) || E'the end.\r\n', scale / 10) || '--edge--')
    ) bodies (name, content_type, body);
END;

CREATE FUNCTION bench.fingerprint_input(wanted text, at_scale integer) RETURNS bytea
LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT CASE WHEN body IS NULL THEN idempotency.fingerprint(payload)
                        ELSE idempotency.fingerprint_request(body, content_type, '/payments') END
              FROM bench.inputs WHERE (name, scale) = (wanted, at_scale));
END $$;

-- What reading an input and fingerprinting it costs, after a warm-up at the scale 10.
CREATE FUNCTION bench.input_cost(wanted text, at_scale integer, OUT ms float8, OUT kb bigint, OUT fingerprint bytea)
LANGUAGE plpgsql AS $$
DECLARE
    start timestamptz;
BEGIN
    PERFORM bench.fingerprint_input(wanted, 10), bench.peak_memory();
    kb := bench.peak_memory();
    start := clock_timestamp();
    fingerprint := bench.fingerprint_input(wanted, at_scale);
    ms := bench.microseconds_since(start) / 1000;
    kb := bench.peak_memory() - kb;
END $$;
