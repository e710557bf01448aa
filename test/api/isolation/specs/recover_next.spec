# recover_next passes over keys that others hold, and holds only those it takes.

setup
{
    CALL arrange('in doubt');
    SELECT idempotency.import_key('s', 'later', NULL, state => 'in_doubt');
}

teardown { TRUNCATE idempotency.idempotency_keys; }

session app
step begin      { BEGIN; }
step complete   { SELECT try($$idempotency.complete('s', 'k', tok(0), '"late"')$$); }
step extend     { SELECT idempotency.extend('s', 'k', tok(0), '1 h') > now() AS extended; }
step resend     { SELECT claim(0); }
step retry      { SELECT claim(1); }
step others     { SELECT claim(1, key => 'later') AS later, claim(1, key => 'new') AS new; }
step purge      { SELECT idempotency.purge(); }
step commit     { COMMIT; }
step rollback   { ROLLBACK; }

session a
step a_begin    { BEGIN; }
step a_snapshot { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM idempotency.in_doubt; }
step a_next     { SELECT key, attempt FROM idempotency.recover_next(); }
step a_all      { SELECT key, attempt FROM idempotency.recover_next(max_keys => 10); }
step a_late     { SELECT try('key FROM idempotency.recover_next()'); }
step a_commit   { COMMIT; }
step a_rollback { ROLLBACK; }

session b
step b_next     { SELECT key, attempt FROM idempotency.recover_next(); }

# Two reconcilers share the work.
permutation a_begin a_next b_next b_next a_commit b_next
permutation a_begin a_next b_next a_rollback b_next

# The silent owner wakes up first, or second.
permutation begin complete a_all commit a_all retry
permutation begin complete a_next rollback a_next
permutation begin extend a_all commit a_all
permutation begin resend a_all commit a_all
permutation a_begin a_next complete a_commit
permutation a_begin a_next complete a_rollback

permutation a_begin a_next retry others purge a_commit retry
permutation a_snapshot complete a_late a_commit retry
