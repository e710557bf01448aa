-- The application's side of the database.  Times are microseconds.

-- The work of a transaction.  Nothing in this table stops a duplicate.
CREATE TABLE effects (key integer, token uuid, started bigint, ended bigint);

-- When an operator let a key run again.  It commits with the forget() itself.
CREATE TABLE forgotten (key integer, at bigint);

-- The web applications' table, less the trigger with which the HTTP suite stops a COMMIT.
\ir ../../clients/http/schema.sql
DROP TRIGGER at_commit ON payments;

CREATE FUNCTION microseconds(at timestamptz) RETURNS bigint
    RETURN extract(epoch FROM at) * 1e6;

CREATE FUNCTION payload(request integer) RETURNS jsonb
    RETURN jsonb_build_object('request', request);

-- The work for run().  Duplicates share a payload, so what tells them apart
-- comes in a setting.
CREATE FUNCTION place_order(request jsonb) RETURNS jsonb LANGUAGE sql AS $$
    INSERT INTO effects
    SELECT caller[1]::integer, caller[2]::uuid, at, at
      FROM string_to_array(current_setting('harness.caller'), ' ') caller, microseconds(clock_timestamp()) at
    RETURNING jsonb_build_object('by', token)
$$;

CREATE FUNCTION forget_key(scope text, key text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    IF NOT idempotency.forget(scope, key) THEN
        RETURN 'absent';
    END IF;
    INSERT INTO forgotten VALUES (key::integer, microseconds(clock_timestamp()));
    RETURN 'forgotten';
END $$;

-- Carry over an order that another system has placed, together with its work.
-- Returns the new record's life, or 0 if there is none.
CREATE FUNCTION import_order(scope text, key text, request integer, ttl interval, token uuid)
    RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    started bigint := microseconds(clock_timestamp());
BEGIN
    IF NOT idempotency.import_key(scope, key, idempotency.fingerprint(payload(request)),
                                  result => jsonb_build_object('by', token), ttl => ttl) THEN
        RETURN 0;
    END IF;
    INSERT INTO effects VALUES (key::integer, token, started, microseconds(clock_timestamp()));
    RETURN (SELECT microseconds(k.created_at) FROM idempotency.idempotency_keys k
             WHERE k.scope = import_order.scope AND k.key = import_order.key);
END $$;
