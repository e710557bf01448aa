# forget deletes only an attempt that had ended when it was called.

teardown { TRUNCATE idempotency.idempotency_keys; }

session app
step running    { CALL arrange('running'); }
step completed  { CALL arrange('completed'); }
step released   { CALL arrange('released'); }
step expired    { CALL arrange('expired'); }
step begin      { BEGIN; }
step claim      { SELECT claim(1); }
step finish     { SELECT idempotency.complete('s', 'k', tok(1), '"new"'); }
step complete   { SELECT try($$idempotency.complete('s', 'k', tok(0), '"old"')$$); }
step purge      { SELECT idempotency.purge(); }
step forget_too { SELECT idempotency.forget('s', 'k'); }
step commit     { COMMIT; }
step rollback   { ROLLBACK; }
step share_lock { BEGIN; LOCK idempotency.idempotency_keys IN SHARE MODE; }
step reindex    { REINDEX TABLE idempotency.idempotency_keys; }
step retry      { SELECT claim(2); }

session operator
step o_begin    { BEGIN; }
step o_snapshot { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM idempotency.idempotency_keys; }
step forget     { SELECT try($$idempotency.forget('s', 'k')$$); }
step o_commit   { COMMIT; }
step o_rollback { ROLLBACK; }

# A request that is running keeps its key, and its result.
permutation begin claim forget finish commit retry
permutation released begin claim forget finish commit retry
permutation expired begin claim forget finish commit retry
permutation released begin claim forget rollback retry
permutation running begin complete forget commit retry
permutation released o_snapshot claim finish forget o_commit retry

# Until forget commits, duplicates are answered from the record.
permutation completed o_begin forget retry o_commit retry
permutation completed o_begin forget retry o_rollback retry
permutation released o_begin forget retry o_commit retry
permutation completed o_begin forget complete o_commit

permutation completed begin forget_too forget commit
permutation expired begin purge forget commit
permutation expired o_begin forget purge o_commit

# It holds no index while it waits for the table.
permutation completed share_lock forget reindex commit
