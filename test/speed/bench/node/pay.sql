-- The payment of contenders.js, as the work of run.
CREATE FUNCTION bench.node_payment(request jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    payment bigint;
BEGIN
    INSERT INTO bench.payments (cents, reference) VALUES ((request -> 'cents')::integer, request ->> 'reference')
    RETURNING id INTO payment;
    RETURN jsonb_build_object('id', payment, 'status', 'paid', 'reference', request -> 'reference', 'receipt', repeat('r', 200));
END $$;
