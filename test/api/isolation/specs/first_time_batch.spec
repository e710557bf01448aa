# A batch takes its keys in one order, and waits for those that others have.

setup
{
    CREATE FUNCTION batch(keys text[], wait interval DEFAULT '1 h') RETURNS text
        RETURN try(format($$coalesce(string_agg(ordinal || ':' || key, ' '), 'none')
                            FROM idempotency.first_time_batch('s', %L, wait => %L)$$, keys, wait));
}
teardown { DROP FUNCTION batch; TRUNCATE idempotency.idempotency_keys; }

session app
step running  { CALL arrange('running'); }
step lapsed   { CALL arrange('lapsed'); }
step expired  { CALL arrange('expired'); }
step begin    { BEGIN; }
step claim    { SELECT claim(0); }
step retry    { SELECT key, claim(1, key => key) FROM unnest(ARRAY['a', 'k', 'z']) key; }
step complete { SELECT try($$idempotency.complete('s', 'k', tok(0))$$); }
step purge    { SELECT idempotency.purge(); }
step commit   { COMMIT; }

# These wait until the batch does.
step then_complete { CALL await_poller(); SELECT idempotency.complete('s', 'k', tok(0)); }
step then_release  { CALL await_poller(); SELECT idempotency.release('s', 'k', tok(0)); }
step then_commit   { CALL await_poller(); COMMIT; }
step then_rollback { CALL await_poller(); ROLLBACK; }
step then_look
{
    CALL await_poller();
    SELECT key, outcome FROM unnest(ARRAY['a', 'z']) key, idempotency.verify('s', key, NULL);
    ROLLBACK;
}
step other_batch   { SELECT batch(ARRAY['a', 'k', 'z']); }

session consumer
step c_begin  { BEGIN; }
step forward  { SELECT batch(ARRAY['a', 'k', 'z']); }
step backward { SELECT batch(ARRAY['z', 'k', 'a']); }
step briefly  { SELECT batch(ARRAY['a', 'k', 'z'], '20 ms'); }
step c_commit { COMMIT; }

# Against a claim and its finish
permutation begin claim briefly commit retry
permutation begin claim complete forward(*) then_commit retry
permutation begin claim forward(*) then_rollback retry
permutation running forward(*) then_complete
permutation running forward(*) then_release
permutation c_begin forward retry c_commit retry
permutation lapsed c_begin forward complete c_commit

# Against the purge
permutation expired begin purge forward(*) then_commit retry
permutation expired begin purge forward(*) then_rollback retry
permutation expired c_begin forward purge c_commit purge retry

# Whichever way its array runs, a batch that waits for k has a, and not yet z.
permutation begin claim forward(*) then_look
permutation begin claim backward(*) then_look
permutation begin other_batch backward(*) then_commit
permutation begin other_batch backward(*) then_rollback
