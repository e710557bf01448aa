# inspect shows what is committed, and neither waits nor makes anyone wait.

teardown { TRUNCATE idempotency.idempotency_keys; }

session app
step running    { CALL arrange('running'); }
step released   { CALL arrange('released'); }
step expired    { CALL arrange('expired'); }
step begin      { BEGIN; }
step claim      { SELECT claim(1); }
step complete   { SELECT idempotency.complete('s', 'k', tok(0), '"new"'); }
step purge      { SELECT idempotency.purge(); }
step commit     { COMMIT; }

session support
step s_begin    { BEGIN; }
step inspect    { SELECT state, attempt, result FROM idempotency.inspect('s', 'k'); }
step s_commit   { COMMIT; }

permutation begin claim inspect commit inspect
permutation released begin claim inspect commit inspect
permutation running begin complete inspect commit inspect
permutation expired begin purge inspect commit
permutation running s_begin inspect complete inspect s_commit
