# A policy reaches open connections when it commits, and not before.

teardown { TRUNCATE idempotency.idempotency_keys, idempotency.policies; }

session operator
step insert   { BEGIN; INSERT INTO idempotency.policies VALUES ('pay', '5 h', '1 h'); }
step update   { BEGIN; UPDATE idempotency.policies SET ttl = '7 h'; }
step delete   { BEGIN; DELETE FROM idempotency.policies; }
step commit   { COMMIT; }
step rollback { ROLLBACK; }

session app
step begin    { BEGIN; }
step claim
{
    SELECT expires_at - created_at AS ttl_and_lease
      FROM idempotency.claim('s', gen_random_uuid()::text, NULL, operation => 'pay');
}
step end      { COMMIT; }

permutation claim insert claim commit claim update rollback claim update commit claim delete commit claim

# Also in a transaction that has claimed before.
permutation begin claim insert commit claim update commit claim end
