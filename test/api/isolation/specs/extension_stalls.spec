# What a call holds, and what time it goes by, while it waits.

teardown { TRUNCATE idempotency.idempotency_keys; }

session owner
step running { CALL arrange('running'); }
step extend  { SELECT idempotency.extend('s', 'k', tok(0), '1 h') - interval '1 h' AS renewed_at INTO renewal; }
step check   { SELECT renewed_at > unlocked_at AS counts_from_then FROM renewal, unlocking; DROP TABLE renewal, unlocking; }

session duplicate
step claim { SELECT claim(1, wait => '1 h'); }
step batch { SELECT count(*) FROM idempotency.first_time_batch('s', ARRAY['k'], wait => '1 h'); }

session operator
step lock_table { BEGIN; CALL await_poller(); LOCK idempotency.idempotency_keys IN SHARE MODE; }
step complete   { COMMIT; SELECT idempotency.complete('s', 'k', tok(0), '"done"'); }
step lock_row   { BEGIN; SELECT key FROM idempotency.idempotency_keys FOR SHARE; }
step unlock     { SELECT clock_timestamp() AS unlocked_at INTO unlocking; COMMIT; }

# A sleeper that kept the table would hold up the lock, and the lock the owner.
# It may be caught awake, so the lock can wait for a moment.
permutation running claim(*) lock_table(*) complete(claim)
permutation running batch(*) lock_table(*) complete(batch)

# A lease counts from the end of the wait for its row.
permutation running lock_row extend unlock check
