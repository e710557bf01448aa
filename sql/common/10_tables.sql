-- Install only.

-- The columns that finishing leaves alone come first, because the WAL record
-- of an update omits the bytes that both versions begin with.
--
-- There are no CHECK constraints: they cost more than the rest of a claim, and
-- a violation prints the row into the log.
--
-- The ttl is not stored: it is always expires_at - lease_until.
CREATE TABLE idempotency.idempotency_keys (
    created_at  timestamptz NOT NULL,
    purge_after timestamptz NOT NULL,
    token       uuid NOT NULL,
    attempt     integer NOT NULL,
    takeover    boolean NOT NULL,
    erased      boolean NOT NULL,
    scope       text COLLATE "C" NOT NULL,
    key         text COLLATE "C" NOT NULL,
    operation   text COLLATE "C" NOT NULL,
    fingerprint bytea,
    subject     text COLLATE "C",
    lease_until timestamptz NOT NULL,
    expires_at  timestamptz NOT NULL,
    status      integer,
    state       text COLLATE "C" NOT NULL,
    checkpoint  jsonb,
    result      jsonb,
    body        bytea,
    PRIMARY KEY (scope, key)
) WITH (
    -- Every row is deleted in the end, so vacuum early.  Truncating would
    -- stop all claims to give back space that new keys are about to use.
    autovacuum_vacuum_scale_factor = 0.05,
    toast.autovacuum_vacuum_scale_factor = 0.05,
    vacuum_truncate = false,
    toast.vacuum_truncate = false
);

-- Finishing changes no indexed column, which keeps it a HOT update.
CREATE INDEX idempotency_keys_purge_after_idx
    ON idempotency.idempotency_keys (purge_after);

COMMENT ON TABLE idempotency.idempotency_keys IS 'one record for each key within its retention';
COMMENT ON INDEX idempotency.idempotency_keys_pkey IS 'the arbiter between application instances';
COMMENT ON INDEX idempotency.idempotency_keys_purge_after_idx IS 'where the purge looks for expired records';
COMMENT ON COLUMN idempotency.idempotency_keys.created_at IS 'time of the first claim';
COMMENT ON COLUMN idempotency.idempotency_keys.purge_after IS 'lower bound of expires_at, fixed at the first claim';
COMMENT ON COLUMN idempotency.idempotency_keys.token IS 'proof of ownership for the latest attempt';
COMMENT ON COLUMN idempotency.idempotency_keys.attempt IS 'number of the latest attempt, from 1';
COMMENT ON COLUMN idempotency.idempotency_keys.takeover IS 'whether a retry may take the key once the lease has lapsed';
COMMENT ON COLUMN idempotency.idempotency_keys.erased IS 'whether erase() has removed the payload';
COMMENT ON COLUMN idempotency.idempotency_keys.scope IS 'whose key it is';
COMMENT ON COLUMN idempotency.idempotency_keys.key IS 'the client''s key, compared bytewise';
COMMENT ON COLUMN idempotency.idempotency_keys.operation IS 'the endpoint that the key was used on';
COMMENT ON COLUMN idempotency.idempotency_keys.fingerprint IS 'SHA-256 of the request, or NULL for no payload';
COMMENT ON COLUMN idempotency.idempotency_keys.subject IS 'whose data the record holds, for erase()';
COMMENT ON COLUMN idempotency.idempotency_keys.lease_until IS 'the lease deadline while processing; afterwards, when the attempt ended';
COMMENT ON COLUMN idempotency.idempotency_keys.expires_at IS 'lease_until plus the ttl; has no force while processing without takeover';
COMMENT ON COLUMN idempotency.idempotency_keys.status IS 'stored status code';
COMMENT ON COLUMN idempotency.idempotency_keys.state IS 'processing, completed, failed or released';
COMMENT ON COLUMN idempotency.idempotency_keys.checkpoint IS 'progress saved for the next attempt';
COMMENT ON COLUMN idempotency.idempotency_keys.result IS 'stored result, as JSON';
COMMENT ON COLUMN idempotency.idempotency_keys.body IS 'stored response body, byte for byte';

CREATE TABLE idempotency.policies (
    operation text COLLATE "C" PRIMARY KEY
        CONSTRAINT operation_is_at_most_255_bytes CHECK (octet_length(operation) <= 255),
    ttl interval
        CONSTRAINT ttl_is_positive_and_at_most_100_years CHECK (ttl > '0' AND ttl <= '100 years'),
    lease interval
        CONSTRAINT lease_is_positive_and_at_most_100_years CHECK (lease > '0' AND lease <= '100 years')
);

COMMENT ON TABLE idempotency.policies IS 'ttl and lease for claims that pass none; NULL means the setting';
COMMENT ON INDEX idempotency.policies_pkey IS 'one policy for each operation';

CREATE TYPE idempotency.claim_result AS (
    outcome     text,
    token       uuid,
    attempt     integer,
    state       text,
    result      jsonb,
    status      integer,
    body        bytea,
    checkpoint  jsonb,
    retry_after interval,
    created_at  timestamptz,
    expires_at  timestamptz
);

COMMENT ON TYPE idempotency.claim_result IS 'the answer of claim(), verify() and recover()';
