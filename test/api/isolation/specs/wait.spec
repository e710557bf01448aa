# With "wait", a duplicate polls until there is something better to say than
# "in_progress".  It waits on no lock, so the tester is told with (*).

teardown { TRUNCATE idempotency.idempotency_keys; }

session a
step running    { CALL arrange('running'); }
step a_claim    { BEGIN; SELECT claim(1); }
step a_finish   { SELECT idempotency.complete('s', 'k', tok(1), '"new"'); }
step a_commit   { CALL await_poller(); COMMIT; }
step a_rollback { CALL await_poller(); ROLLBACK; }
step a_complete { CALL await_poller(); SELECT idempotency.complete('s', 'k', tok(0), '"new"'); }
step a_release  { CALL await_poller(); SELECT idempotency.release('s', 'k', tok(0)); }
step a_cancel
{
    CALL await_poller();
    SELECT count(pg_cancel_backend(pid)) FROM pg_stat_activity
     WHERE datname = current_database() AND application_name LIKE '%wait/b';
}
step a_end      { COMMIT; }

session b
step b_wait     { SELECT claim(2, wait => '1 h'); }
step b_other    { SELECT claim(2, operation => 'other', wait => '1 h'); }
step b_briefly  { SELECT claim(2, wait => '20 ms'); }
step b_once     { SELECT idempotency.first_time('s', 'k', wait => '1 h'); }

permutation a_claim a_finish b_wait(*) a_commit
permutation a_claim b_wait(*) a_rollback
permutation a_claim b_other(*) a_commit
permutation a_claim b_briefly a_end
permutation a_claim b_wait(*) a_cancel a_end
permutation running b_wait(*) a_complete
permutation running b_wait(*) a_release
permutation a_claim a_finish b_once(*) a_commit
permutation a_claim b_once(*) a_rollback
