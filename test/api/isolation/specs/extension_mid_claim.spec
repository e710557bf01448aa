# Races in the gap between a claim's decision and its write.  Session "slow"
# is held there by a lock on the policies, which it has to read again.

teardown
{
    TRUNCATE idempotency.idempotency_keys;
    SET LOCAL client_min_messages = warning;
    DROP INDEX IF EXISTS idempotency.added;
}

session operator
step released  { CALL arrange('released'); }
step lapsed    { CALL arrange('lapsed'); }
step expired   { CALL arrange('expired'); }
step add_index { CREATE INDEX added ON idempotency.idempotency_keys (state); }
step change    { TRUNCATE idempotency.policies; }
step hold      { BEGIN; LOCK idempotency.policies; }
step let_go    { COMMIT; }

session slow
step slow_claim  { SELECT claim(1); }
step slow_extend { SELECT try($$idempotency.extend('s', 'k', tok(0)) > now()$$); }

session fast
step begin     { BEGIN; }
step claim     { SELECT outcome FROM idempotency.claim('s', 'k', NULL, ttl => '1 h', lease => '1 h', token => tok(2)); }
step complete  { SELECT idempotency.complete('s', 'k', tok(2), '"fast"'); }
step revive    { SELECT idempotency.extend('s', 'k', tok(0), '1 h') > now() AS extended; }
step erase     { SELECT idempotency.erase('s', key => 'k'); }
step purge     { SELECT idempotency.purge(); }
step commit    { COMMIT; }

# There is no row yet to show that the key is taken.
permutation change hold slow_claim claim let_go claim

# The row that the decision rested on is replaced, deleted or locked.
permutation released change hold slow_claim claim complete let_go
permutation released change hold slow_claim erase let_go
permutation lapsed change hold slow_claim revive let_go
permutation expired change hold slow_claim purge let_go
permutation expired change hold slow_claim purge claim let_go
permutation released change hold slow_claim begin claim let_go commit
permutation lapsed change hold slow_extend claim let_go
permutation lapsed change hold slow_extend begin claim let_go commit

# With an added index, writes take another way.
permutation add_index change hold slow_claim claim let_go claim
permutation add_index released change hold slow_claim claim complete let_go
permutation add_index lapsed change hold slow_extend begin claim let_go commit
