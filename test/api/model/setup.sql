-- The server's side of the model test: an empty table, and a clock in hours.

TRUNCATE idempotency.idempotency_keys, idempotency.policies;
INSERT INTO idempotency.policies (operation) VALUES ('pay');
SET idempotency.default_ttl = '4h';
SET idempotency.default_message_ttl = '5h';
SET idempotency.default_lease = '2h';
-- A call that waited for the prepared transaction would wait for ever.
SET lock_timeout = '1min';

CREATE OR REPLACE FUNCTION hours_to(moment timestamptz) RETURNS integer
    RETURN extract(epoch FROM moment - clock_timestamp()) / 3600;

CREATE OR REPLACE FUNCTION shown(c idempotency.claim_result) RETURNS text
    RETURN format('%s|%s|%s|%s|%s|%s|%s|%s|%s|%s|%s',
                  c.outcome, c.token, c.attempt, c.state, c.result, c.status, c.body, c.checkpoint,
                  round(extract(epoch FROM c.retry_after) / 3600),
                  hours_to(c.created_at), hours_to(c.expires_at));

CREATE OR REPLACE FUNCTION shown(r idempotency.key_record) RETURNS text
    RETURN format('%s|%s|%s|%s|%s|%s|%s|%s|%s|%s|%s|%s|%s',
                  r.state, r.operation, r.in_doubt, r.erased, r.attempt, r.subject, r.status, r.result, r.body,
                  r.checkpoint, hours_to(r.created_at), hours_to(r.lease_until), hours_to(r.expires_at));

CREATE OR REPLACE FUNCTION shown(r idempotency.recovered_key) RETURNS text
    RETURN format('%s/%s|%s|%s|%s|%s|%s|%s',
                  r.scope, r.key, r.operation, r.attempt, r.subject, r.checkpoint, r.erased, hours_to(r.created_at));

CREATE OR REPLACE FUNCTION shown(a idempotency.http_answer) RETURNS text
    RETURN format('%s|%s|%s|%s|%s|%s', a.outcome, a.token, a.attempt, a.checkpoint, a.status,
                  CASE WHEN a.outcome = 'replay' THEN a.body END);

-- Works for run().
CREATE OR REPLACE FUNCTION echo(request jsonb) RETURNS jsonb RETURN request;
CREATE OR REPLACE FUNCTION return_null(request jsonb) RETURNS jsonb RETURN NULL::jsonb;
CREATE OR REPLACE FUNCTION raise_error(request jsonb) RETURNS jsonb
    LANGUAGE plpgsql AS $$ BEGIN RAISE 'the work failed'; END $$;

CREATE OR REPLACE PROCEDURE pass_time(span interval) LANGUAGE sql AS $$
    UPDATE idempotency.idempotency_keys
       SET created_at = created_at - span, purge_after = purge_after - span,
           lease_until = lease_until - span, expires_at = expires_at - span
$$;
