# The purge never blocks, and never deletes a key that was claimed again.

teardown { TRUNCATE idempotency.idempotency_keys; }

session app
step expired    { CALL arrange('expired'); }
step begin      { BEGIN; }
step claim      { SELECT claim(1); }
step complete   { SELECT idempotency.complete('s', 'k', tok(1), '"new"'); }
step lock       { SELECT key FROM idempotency.idempotency_keys FOR SHARE; }
step commit     { COMMIT; }
step rollback   { ROLLBACK; }
step app_purge  { SELECT idempotency.purge(); }
step retry      { SELECT claim(2); }

session purger
step p_begin    { BEGIN; }
step p_snapshot { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM idempotency.idempotency_keys; }
step purge      { SELECT idempotency.purge(); }
step purge_late { SELECT try('idempotency.purge()') IN ('0', '40001') AS deleted_nothing; }
step p_commit   { COMMIT; }
step p_rollback { ROLLBACK; }

permutation expired begin claim purge complete commit purge retry
permutation expired begin claim purge rollback purge
permutation expired begin lock purge commit purge
permutation expired p_begin purge claim app_purge p_commit claim
permutation expired p_begin purge claim p_rollback claim purge

# The purger's snapshot still shows the expired version.
permutation expired p_snapshot claim complete purge_late p_commit retry
