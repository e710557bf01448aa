# No claim waits for retain, and no record gets past it.

teardown { TRUNCATE idempotency.idempotency_keys; }

session app
step running    { CALL arrange('running'); }
step completed  { CALL arrange('completed'); }
step released   { CALL arrange('released'); }
step expired    { CALL arrange('expired'); }
step begin      { BEGIN; }
step claim      { SELECT claim(1); }
step claim_new  { SELECT claim(1, key => 'new'); }
step once       { SELECT idempotency.first_time('s', 'k', ttl => '24 h'), idempotency.first_time('s', 'newer', ttl => '24 h'); }
step complete   { SELECT idempotency.complete('s', 'k', tok(0), '"new"'); }
step purge      { SELECT idempotency.purge(); }
step commit     { COMMIT; }
step ttl        { SELECT state, extract(epoch FROM expires_at - lease_until)::int / 3600 AS hours
                    FROM idempotency.inspect('s', 'k'); }

session operator
step o_begin    { BEGIN; }
step retain     { SELECT idempotency.retain('', '100 h'); }
step o_commit   { COMMIT; }

session other
step finished   { SELECT idempotency.first_time('s', 'finished', ttl => '24 h'); }
step lock       { BEGIN; SELECT key FROM idempotency.idempotency_keys WHERE key = 'finished' FOR UPDATE; }
step longer     { BEGIN; SELECT idempotency.retain('', '200 h'); }
step unlock     { COMMIT; }

permutation completed o_begin retain claim claim_new once purge o_commit ttl
permutation running o_begin retain claim o_commit
permutation released o_begin retain claim o_commit claim ttl

# A finish keeps the new ttl, whichever comes first.
permutation running o_begin retain complete o_commit ttl
permutation running begin complete retain commit ttl

# While it works through the finished records, owners can still finish.
permutation running finished lock retain complete unlock ttl

permutation expired begin purge retain commit ttl
permutation completed longer retain unlock ttl
