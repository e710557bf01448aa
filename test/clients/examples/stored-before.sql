-- What the example of release 1.0 stored for a payment and for a declined card.
SELECT idempotency.complete('1.0', 'paid', token, '{"Location": "/payments/7950615b-0b71-45a3-af8f-b100632c05f7", "Content-Type": "application/json"}', 201,
        convert_to('{"id": "7950615b-0b71-45a3-af8f-b100632c05f7", "amount": 149.99, "currency": "EUR", "created_at": "2026-12-26T09:03:47.813266+00:00"}' || E'\n', 'UTF8'))
  FROM idempotency.claim('1.0', 'paid',
        E'\\x71717628764df1d33237dceafe6356042c173bb6b7d488ee8ed70ad8919f5d66', 'POST /payments') \gset
SELECT idempotency.fail('1.0', 'declined', token, '{"Content-Type": "application/problem+json"}', 402,
        convert_to('{"status" : 402, "title" : "Payment Required", "code" : "card_declined", "detail" : "The card was declined."}' || E'\n', 'UTF8'))
  FROM idempotency.claim('1.0', 'declined',
        E'\\xd72616c1ce8a6cc9163c9e4aed31cad8de59e3518177764ab613b4e4b3625773', 'POST /payments') \gset

-- The same, from release 1.1.
SELECT idempotency.complete('1.1', 'paid', token, '{"Location": "/payments/6d3de9e2-12d9-42f7-aed3-b6cfba40a0ef", "Content-Type": "application/json"}', 201,
        convert_to('{"id": "6d3de9e2-12d9-42f7-aed3-b6cfba40a0ef", "amount": 149.99, "currency": "EUR", "created_at": "2026-12-31T03:43:17.617162+00:00"}' || E'\n', 'UTF8'))
  FROM idempotency.claim('1.1', 'paid',
        E'\\x71717628764df1d33237dceafe6356042c173bb6b7d488ee8ed70ad8919f5d66', 'POST /payments') \gset
SELECT idempotency.fail('1.1', 'declined', token, '{"Link": "</idempotency>; rel=\"describedby\"", "Content-Type": "application/problem+json"}', 402,
        convert_to('{"type" : "/idempotency", "status" : 402, "title" : "Payment Required", "code" : "card_declined", "detail" : "The card was declined."}' || E'\n', 'UTF8'))
  FROM idempotency.claim('1.1', 'declined',
        E'\\xd72616c1ce8a6cc9163c9e4aed31cad8de59e3518177764ab613b4e4b3625773', 'POST /payments') \gset
