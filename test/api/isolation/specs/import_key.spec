# An import and a claim of one key: whichever comes first has it.

teardown { TRUNCATE idempotency.idempotency_keys; }

session app
step running    { CALL arrange('running'); }
step expired    { CALL arrange('expired'); }
step begin      { BEGIN; }
step claim      { SELECT claim(1); }
step claim_new  { SELECT claim(1, key => 'new'); }
step complete   { SELECT idempotency.complete('s', 'k', tok(0), '"new"'); }
step purge      { SELECT idempotency.purge(); }
step import_too { SELECT idempotency.import_key('s', 'k', NULL, result => '"other"'); }
step share_lock { BEGIN; LOCK idempotency.idempotency_keys IN SHARE MODE; }
step reindex    { REINDEX TABLE idempotency.idempotency_keys; }
step commit     { COMMIT; }
step rollback   { ROLLBACK; }

session mover
step m_begin    { BEGIN; }
step m_snapshot { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM idempotency.idempotency_keys; }
step import     { SELECT idempotency.import_key('s', 'k', NULL, result => '"imported"'); }
step m_late     { SELECT try($$idempotency.import_key('s', 'k', NULL)$$) IN ('false', '40001') AS refused; }
step m_commit   { COMMIT; }
step m_rollback { ROLLBACK; }

permutation begin claim import commit import
permutation begin claim import rollback import claim
permutation expired begin claim import commit
permutation running begin complete import commit claim
permutation m_snapshot claim m_late m_commit

permutation m_begin import claim claim_new import_too m_commit claim
permutation m_begin import claim m_rollback claim
permutation expired m_begin import claim purge m_commit purge claim

# It waits for the purge, or the key would be left with no record.
permutation expired begin purge import commit claim
permutation expired begin purge import rollback claim

# It holds no index while it waits for the table.
permutation share_lock import reindex commit
