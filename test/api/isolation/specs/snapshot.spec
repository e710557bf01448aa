# Under REPEATABLE READ and SERIALIZABLE, in both editions: no key runs twice,
# and no record is changed behind the snapshot's back.  What the extension
# promises beyond that is in extension_snapshot.spec.

teardown { TRUNCATE idempotency.idempotency_keys; }

session a
step running      { CALL arrange('running'); }
step lapsed       { CALL arrange('lapsed'); }
step doubt        { CALL arrange('in doubt'); }
step released     { CALL arrange('released'); }
step a_run        { SELECT claim(1), idempotency.complete('s', 'k', tok(1), '"new"'); }
step a_claim      { SELECT claim(1); }
step a_complete   { SELECT idempotency.complete('s', 'k', tok(0), '"new"'); }
step a_extend     { SELECT idempotency.extend('s', 'k', tok(0), '1 h') > now() AS extended; }
step a_begin      { BEGIN; }
step a_commit     { COMMIT; }

session b
step b_own        { SELECT claim(0); }
step repeatable   { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1 AS snapshot; }
step serializable { BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT 1 AS snapshot; }
step b_claim      { SELECT try('claim(2)'); }
step b_duplicate  { SELECT try('claim(2)') IN ('replay "new"', 'in_progress', '40001') AS does_not_run; }
step b_complete   { SELECT try($$idempotency.complete('s', 'k', tok(0))$$); }
step b_replaced   { SELECT try($$idempotency.complete('s', 'k', tok(0))$$) IN ('ID001', '40001') AS refused; }
step b_commit     { COMMIT; }

permutation repeatable a_run b_duplicate b_commit b_claim
permutation serializable a_run b_duplicate b_commit b_claim
permutation repeatable a_begin a_claim b_claim a_commit b_duplicate b_commit
permutation released repeatable a_run b_duplicate b_commit
permutation lapsed serializable a_extend b_duplicate b_commit
permutation doubt repeatable a_complete b_duplicate b_commit
permutation lapsed repeatable a_claim b_replaced b_commit
permutation running repeatable a_extend b_complete b_commit b_complete
permutation b_own repeatable a_extend b_complete b_commit b_complete

# A claim that is newer than the snapshot is not mistaken for a lost one.
permutation repeatable running b_complete b_commit b_complete
