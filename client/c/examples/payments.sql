-- The business side of payments.c.  Nothing here knows about retries.

CREATE TABLE payments (
    id         uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    client     text NOT NULL,
    amount     numeric(12, 2) NOT NULL,
    currency   text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);

CREATE TYPE response AS (status integer, headers jsonb, body text);

CREATE FUNCTION problem(status integer, title text, code text, detail text) RETURNS response
    RETURN (status,
            jsonb_build_object('Content-Type', 'application/problem+json',
                               'Link', '</idempotency>; rel="describedby"'),
            json_build_object('type', '/idempotency', 'status', status, 'title', title,
                              'code', code, 'detail', detail)
                || E'\n')::response;

CREATE FUNCTION payment_response(status integer, payment payments) RETURNS response
    RETURN (status,
            jsonb_build_object('Content-Type', 'application/json',
                               'Location', '/payments/' || payment.id),
            (to_jsonb(payment) - 'client')::text || E'\n')::response;

-- What is wrong with a request, or NULL.
CREATE FUNCTION fault_in(request jsonb) RETURNS text
    RETURN CASE
        WHEN jsonb_typeof(request) <> 'object'
            THEN 'The body must be a JSON object.'
        WHEN jsonb_typeof(request -> 'amount') IS DISTINCT FROM 'number'
            THEN 'amount must be a number without quotes, such as 149.99.'
        WHEN (request -> 'amount')::numeric NOT BETWEEN 0.01 AND 9999999999.99
            THEN 'amount must be between 0.01 and 9999999999.99.'
        WHEN min_scale((request -> 'amount')::numeric) > 2
            THEN 'amount must have at most two decimals.'
        WHEN (request ->> 'currency' ~ '^[A-Za-z]{3}$') IS NOT TRUE
            THEN 'currency must be three letters, such as "EUR".'
    END;

CREATE FUNCTION create_payment(client text, request jsonb) RETURNS response
    LANGUAGE plpgsql AS $$
DECLARE
    fault text := fault_in(request);
    payment payments;
BEGIN
    IF fault IS NOT NULL THEN
        RETURN problem(400, 'Bad Request', 'invalid_payment', fault);
    ELSIF request ->> 'card' = 'declined' THEN
        RETURN problem(402, 'Payment Required', 'card_declined', 'The card was declined.');
    END IF;

    INSERT INTO payments (client, amount, currency)
    VALUES (client, (request -> 'amount')::numeric, upper(request ->> 'currency' COLLATE "C"))
    RETURNING * INTO payment;
    RETURN payment_response(201, payment);
END $$;

CREATE FUNCTION read_payment(client text, id text) RETURNS response
    LANGUAGE plpgsql AS $$
DECLARE
    payment payments;
BEGIN
    IF id ~* '^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$' THEN
        SELECT * INTO payment FROM payments p
         WHERE p.id = read_payment.id::uuid AND p.client = read_payment.client;
    END IF;
    IF payment.id IS NULL THEN
        RETURN problem(404, 'Not Found', 'no_such_payment', 'This client has no such payment.');
    END IF;
    RETURN payment_response(200, payment);
END $$;
