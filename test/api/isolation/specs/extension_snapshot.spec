# The extension sees the latest committed record at every isolation level, and
# raises 40001 only to resume a record that the snapshot cannot see.

teardown { TRUNCATE idempotency.idempotency_keys; }

session a
step running      { CALL arrange('running'); }
step expired      { CALL arrange('expired'); }
step a_run        { SELECT claim(1), idempotency.complete('s', 'k', tok(1), '"new"'); }
step a_claim      { SELECT claim(1); }
step a_release    { SELECT idempotency.release('s', 'k', tok(0)); }
step a_purge      { SELECT idempotency.purge(); }
step a_begin      { BEGIN ISOLATION LEVEL SERIALIZABLE; }
step a_missing    { SELECT outcome FROM idempotency.verify('s', 'k3', NULL); }
step a_complete   { SELECT idempotency.complete('s', 'k', tok(1)); }
step a_commit     { COMMIT; }

session b
step repeatable   { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1 AS snapshot; }
step serializable { BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT 1 AS snapshot; }
step b_claim      { SELECT try('claim(2)'); }
step b_other      { SELECT try($$claim(2, operation => 'other')$$); }
step b_once       { SELECT idempotency.first_time('s', 'k'); }
step b_claim_k2   { SELECT claim(2, key => 'k2'); }
step b_finish_k2  { SELECT idempotency.complete('s', 'k2', tok(2)); }
step b_commit     { COMMIT; }

permutation repeatable a_run b_claim b_other b_once b_commit
permutation serializable a_run b_claim b_other b_once b_commit
permutation serializable a_claim b_claim b_commit

# The earlier attempt's work is invisible too, so the next must not build on it.
permutation running repeatable a_release b_claim b_commit b_claim
permutation running serializable a_release b_claim b_commit b_claim

# An expired record is absent, so there is nothing to resume.
permutation expired repeatable a_purge b_claim b_commit
permutation repeatable expired b_claim b_commit

# Neighbouring keys never fail each other.
permutation a_begin serializable a_missing a_claim b_claim_k2 a_complete b_finish_k2 a_commit b_commit
permutation expired a_begin serializable b_claim_k2 a_claim b_finish_k2 a_complete b_commit a_commit
