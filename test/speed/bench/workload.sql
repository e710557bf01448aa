-- The business table, and the loops that time calls inside the server.
CREATE SCHEMA bench;

CREATE TABLE bench.payments (
    id        bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    cents     integer NOT NULL,
    reference text NOT NULL
);

-- A key that is as good as a random UUID, and can be made again from its number.
-- The casts are only stable, so an IMMUTABLE function would not be inlined.
CREATE FUNCTION bench.key(number integer) RETURNS text STABLE
    RETURN md5(number::text)::uuid::text;

CREATE FUNCTION bench.keys(first integer, last integer, step integer DEFAULT 1) RETURNS text[]
    RETURN ARRAY(SELECT bench.key(number) FROM generate_series(first, last, step) number);

CREATE FUNCTION bench.fingerprint() RETURNS bytea
    RETURN sha256(repeat('q', 200)::bytea);

CREATE FUNCTION bench.response() RETURNS bytea
    RETURN repeat('r', 300)::bytea;

-- A payment as one call.  As text, its result is as long as bench.response().
CREATE FUNCTION bench.pay(request jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO bench.payments (cents, reference) VALUES ((request -> 'cents')::integer, request ->> 'reference');
    RETURN jsonb_build_object('receipt', (request ->> 'reference') || repeat('r', 249));
END $$;

CREATE FUNCTION bench.microseconds_since(start timestamptz) RETURNS float8
    RETURN extract(epoch FROM clock_timestamp() - start) * 1e6;

-- One text serves both contenders, so that their loops cannot differ.  Each
-- procedure gives the microseconds for one key.
SELECT format($template$
    CREATE PROCEDURE bench.%1$s_new_keys(keys text[], commit_each boolean, INOUT took float8 = NULL)
    LANGUAGE plpgsql AS $$
    DECLARE
        fingerprint bytea := bench.fingerprint();
        response bytea := bench.response();
        key text;
        claim record;
        completion record;
        start timestamptz := clock_timestamp();
    BEGIN
        FOREACH key IN ARRAY keys LOOP
            SELECT * INTO claim FROM %2$I.claim('shop', key, fingerprint, 'POST /payments');
            IF claim.outcome IS DISTINCT FROM 'acquired' THEN
                RAISE 'a new key was answered with %%', claim.outcome;
            END IF;
            SELECT * INTO completion
              FROM %2$I.complete('shop', key, claim.token, status => 201, body => response);
            IF commit_each THEN
                COMMIT;
            END IF;
        END LOOP;
        took := bench.microseconds_since(start) / cardinality(keys);
    END $$;

    CREATE PROCEDURE bench.%1$s_replays(keys text[], commit_each boolean, INOUT took float8 = NULL)
    LANGUAGE plpgsql AS $$
    DECLARE
        fingerprint bytea := bench.fingerprint();
        response bytea := bench.response();
        key text;
        claim record;
        start timestamptz := clock_timestamp();
    BEGIN
        FOREACH key IN ARRAY keys LOOP
            SELECT * INTO claim FROM %2$I.claim('shop', key, fingerprint, 'POST /payments');
            IF claim.outcome <> 'replay' OR claim.body IS DISTINCT FROM response THEN
                RAISE 'a finished key was answered with %%, or another body', claim.outcome;
            END IF;
            IF commit_each THEN
                COMMIT;
            END IF;
        END LOOP;
        took := bench.microseconds_since(start) / cardinality(keys);
    END $$;
    $template$, contender, schema)
  FROM (VALUES ('extension', 'idempotency'), ('baseline', 'baseline')) contenders (contender, schema)
\gexec

-- Empties the extension's table, and returns a real finished record to copy.
CREATE FUNCTION bench.sample_record(OUT sample idempotency.idempotency_keys) LANGUAGE plpgsql AS $$
DECLARE
    took float8;
BEGIN
    TRUNCATE idempotency.idempotency_keys;
    CALL bench.extension_new_keys(bench.keys(0, 0), false, took);
    DELETE FROM idempotency.idempotency_keys RETURNING * INTO STRICT sample;
END $$;

-- Replaces the extension's records with finished ones for the keys numbered 1
-- to "total", made "age" ago.  They are copies of one real record, which is
-- several times quicker than claiming each.  The indexes grow as they would in
-- use, a random key at a time.
CREATE PROCEDURE bench.fill(total integer, age interval) LANGUAGE plpgsql AS $$
DECLARE
    original idempotency.idempotency_keys := bench.sample_record();
    columns text;
BEGIN
    SELECT string_agg(CASE WHEN attname = 'key' THEN 'bench.key(number)'
                           WHEN atttypid = 'timestamptz'::regtype
                           THEN format('($1).%I - $2 + number * interval ''1 us''', attname)
                           ELSE format('($1).%I', attname) END, ', ' ORDER BY attnum)
      INTO columns
      FROM pg_attribute
     WHERE attrelid = 'idempotency.idempotency_keys'::regclass AND attnum > 0;

    EXECUTE format('INSERT INTO idempotency.idempotency_keys
                    SELECT %s FROM (SELECT generate_series(1, $3)) numbers (number)', columns)
      USING original, age, total;
END $$;
