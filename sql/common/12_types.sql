-- CREATE TYPE has no OR REPLACE.
DO $$
BEGIN
    IF to_regtype('idempotency.key_record') IS NULL THEN
        CREATE TYPE idempotency.key_record AS (
            scope       text,
            key         text,
            operation   text,
            state       text,
            in_doubt    boolean,
            erased      boolean,
            attempt     integer,
            subject     text,
            status      integer,
            result      jsonb,
            body        bytea,
            checkpoint  jsonb,
            created_at  timestamptz,
            lease_until timestamptz,
            expires_at  timestamptz
        );
    END IF;

    IF to_regtype('idempotency.recovered_key') IS NULL THEN
        CREATE TYPE idempotency.recovered_key AS (
            scope      text,
            key        text,
            operation  text,
            token      uuid,
            attempt    integer,
            subject    text,
            checkpoint jsonb,
            erased     boolean,
            created_at timestamptz
        );
    END IF;
END $$;

COMMENT ON TYPE idempotency.key_record IS 'the answer of inspect()';
COMMENT ON TYPE idempotency.recovered_key IS 'a key that recover_next() has taken';
