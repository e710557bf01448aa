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

CREATE FUNCTION bench.keys(first integer, last integer) RETURNS text[]
    RETURN ARRAY(SELECT bench.key(number) FROM generate_series(first, last) number);

CREATE FUNCTION bench.fingerprint() RETURNS bytea
    RETURN sha256(repeat('q', 200)::bytea);

CREATE FUNCTION bench.response() RETURNS bytea
    RETURN repeat('r', 300)::bytea;

CREATE FUNCTION bench.microseconds_since(start timestamptz) RETURNS float8
    RETURN extract(epoch FROM clock_timestamp() - start) * 1e6;

-- One text serves both contenders, so that their loops cannot differ.  Each
-- procedure gives the microseconds for one key.
SELECT format($template$
    CREATE PROCEDURE bench.%1$s_new_keys(keys text[], INOUT took float8 = NULL)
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
            COMMIT;
        END LOOP;
        took := bench.microseconds_since(start) / cardinality(keys);
    END $$;

    CREATE PROCEDURE bench.%1$s_replays(keys text[], INOUT took float8 = NULL)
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
            COMMIT;
        END LOOP;
        took := bench.microseconds_since(start) / cardinality(keys);
    END $$;
    $template$, contender, schema)
  FROM (VALUES ('extension', 'idempotency'), ('baseline', 'baseline')) contenders (contender, schema)
\gexec
