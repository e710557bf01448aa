# Another transaction's uncommitted finish, erase or lock is judged by the last
# committed version, but gives neither "acquired" nor "in_doubt".

teardown { TRUNCATE idempotency.idempotency_keys; }

session a
step running    { CALL arrange('running'); }
step lapsed     { CALL arrange('lapsed'); }
step doubt      { CALL arrange('in doubt'); }
step completed  { CALL arrange('completed'); }
step released   { CALL arrange('released'); }
step a_complete { BEGIN; SELECT idempotency.complete('s', 'k', tok(0), '"new"'); }
step a_release  { BEGIN; SELECT idempotency.release('s', 'k', tok(0)); }
step a_extend   { BEGIN; SELECT idempotency.extend('s', 'k', tok(0), '1 h') > now() AS extended; }
step a_erase    { BEGIN; SELECT idempotency.erase('s', subject => 'ada'); }
step a_lock     { BEGIN; SELECT key FROM idempotency.idempotency_keys FOR SHARE; }
step a_commit   { COMMIT; }
step a_rollback { ROLLBACK; }

session b
step b_claim    { SELECT claim(2); }
step b_other    { SELECT claim(2, operation => 'other'); }
step b_resend   { SELECT claim(0); }
step b_recover  { SELECT outcome FROM idempotency.recover('s', 'k'); }
step b_no_xid   { BEGIN; SELECT claim(2); SELECT pg_current_xact_id_if_assigned() IS NULL AS no_xid; COMMIT; }

permutation running a_complete b_claim b_other b_resend a_commit b_claim
permutation running a_release b_claim a_commit b_claim
permutation lapsed a_complete b_claim a_commit b_claim
permutation lapsed a_extend b_claim a_rollback b_claim
permutation doubt a_complete b_claim b_recover a_rollback b_claim
permutation doubt a_extend b_claim a_commit b_claim b_recover
permutation completed a_erase b_claim b_other a_commit b_claim
permutation released a_erase b_claim a_commit b_claim
permutation completed a_lock b_claim a_commit
permutation released a_lock b_no_xid a_commit b_claim
