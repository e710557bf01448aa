# A duplicate never blocks behind an uncommitted claim, and never runs.

teardown { TRUNCATE idempotency.idempotency_keys; }

session a
step released   { CALL arrange('released'); }
step lapsed     { CALL arrange('lapsed'); }
step expired    { CALL arrange('expired'); }
step a_begin    { BEGIN; }
step a_claim    { SELECT claim(1); }
step a_complete { SELECT idempotency.complete('s', 'k', tok(1), '"new"'); }
step a_once     { SELECT idempotency.first_time('s', 'k'); }
step a_save     { SAVEPOINT s; }
step a_undo     { ROLLBACK TO s; }
step a_keep     { RELEASE s; }
step a_commit   { COMMIT; }
step a_rollback { ROLLBACK; }

session b
step b_begin    { BEGIN; }
step b_claim    { SELECT claim(2); }
step b_other    { SELECT claim(2, operation => 'other'); }
step b_resend   { SELECT claim(1); }
step b_next_key { SELECT claim(2, key => 'k2'); }
step b_verify   { SELECT outcome, retry_after, num_nonnulls(token, result) FROM idempotency.verify('s', 'k', NULL); }
step b_once     { SELECT try($$idempotency.first_time('s', 'k', wait => '10 ms')$$); }
step b_no_xid   { SELECT pg_current_xact_id_if_assigned() IS NULL AS no_xid; }
step b_commit   { COMMIT; }

# Whatever the duplicate sends, and however far the first has got.
permutation a_begin a_claim b_begin b_claim b_other b_resend b_verify a_complete b_claim b_no_xid
            b_next_key a_commit b_claim b_other b_commit
permutation a_begin a_claim a_complete b_claim a_rollback b_claim
permutation a_begin a_once b_once b_claim a_commit b_once

# A claim lasts as long as its subtransaction.
permutation a_begin a_save a_claim b_claim a_undo b_claim a_claim a_commit
permutation a_begin a_save a_claim a_keep b_claim a_commit

# The same where the first is taking a record that was there.
permutation released a_begin a_claim b_claim b_other a_complete b_claim a_commit b_claim
permutation released a_begin a_claim b_claim a_rollback b_claim
permutation lapsed a_begin a_claim b_claim b_verify a_commit b_claim
permutation expired a_begin a_claim b_claim b_other b_verify a_complete a_commit b_claim

# An open transaction that only saw a key keeps nobody from it.
permutation a_claim b_begin b_claim a_complete a_claim b_claim b_commit
