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

    IF to_regtype('idempotency.http_answer') IS NULL THEN
        CREATE TYPE idempotency.http_answer AS (
            outcome     text,
            key         text,
            token       uuid,
            attempt     integer,
            checkpoint  jsonb,
            derived_key uuid,
            status      integer,
            headers     jsonb,
            body        bytea
        );
    END IF;
END $$;

COMMENT ON TYPE idempotency.key_record IS 'the answer of inspect() and list_keys()';
COMMENT ON TYPE idempotency.recovered_key IS 'a key that recover_next() has taken';
COMMENT ON TYPE idempotency.http_answer IS 'the answer of http_begin(): a token, or a whole response';
