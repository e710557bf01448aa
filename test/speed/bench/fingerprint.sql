-- Documents of a chosen size, and what fingerprinting one costs.

CREATE TABLE bench.documents (size integer PRIMARY KEY, document jsonb NOT NULL);
ALTER TABLE bench.documents ALTER document SET STORAGE EXTERNAL;

-- One wide object, which is the most to sort.  Each member is 100 bytes as text.
CREATE FUNCTION bench.document(size integer) RETURNS jsonb
    RETURN (SELECT jsonb_object_agg(bench.key(number),
                                    jsonb_build_object('amount', 149.99, 'paid', true,
                                                       'note', repeat('n', 16)))
              FROM generate_series(1, size / 100) number);

-- Microseconds for one fingerprint, of a document that is already in memory.
CREATE FUNCTION bench.time_fingerprint(wanted integer, calls integer) RETURNS float8
LANGUAGE plpgsql AS $$
DECLARE
    payload jsonb := (SELECT document || '{}' FROM bench.documents WHERE size = wanted);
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
