# The owner's calls wait for a concurrent writer, and then check the token
# against what it left.

teardown { TRUNCATE idempotency.idempotency_keys; }

session owner
step running    { CALL arrange('running'); }
step lapsed     { CALL arrange('lapsed'); }
step expired    { CALL arrange('expired'); }
step doubt      { CALL arrange('in doubt'); }
step complete   { SELECT try($$idempotency.complete('s', 'k', tok(0), '"owner"')$$); }
step release    { SELECT try($$idempotency.release('s', 'k', tok(0))$$); }
step extend     { SELECT try($$idempotency.extend('s', 'k', tok(0)) > now()$$); }
step checkpoint { SELECT try($$idempotency.checkpoint('s', 'k', tok(0), '"owner"')$$); }
step erase      { SELECT idempotency.erase('s', key => 'k'); }
step record     { SELECT state, attempt, erased, result, checkpoint FROM idempotency.idempotency_keys; }

session rival
step take_over  { BEGIN; SELECT claim(1); }
step recover    { BEGIN; SELECT outcome FROM idempotency.recover('s', 'k'); }
step same       { BEGIN; SELECT idempotency.complete('s', 'k', tok(0), '"owner"'); }
step different  { BEGIN; SELECT idempotency.complete('s', 'k', tok(0), '"rival"'); }
step heartbeat  { BEGIN; SELECT idempotency.extend('s', 'k', tok(0)) > now() AS extended; }
step erasing    { BEGIN; SELECT idempotency.erase('s', subject => 'ada'); }
step locking    { BEGIN; SELECT key FROM idempotency.idempotency_keys FOR SHARE; }
step take_locked { SELECT claim(1); }
step claiming   { BEGIN; SELECT claim(0); }
step finish     { SELECT idempotency.complete('s', 'k', tok(1), '"rival"'); }
step commit     { COMMIT; }
step rollback   { ROLLBACK; }

session operator
step recover_too { SELECT outcome FROM idempotency.recover('s', 'k'); }

# Replaced, or not after all.
permutation lapsed take_over complete commit record
permutation lapsed take_over complete rollback record
permutation lapsed take_over release finish commit record
permutation lapsed take_over extend commit
permutation lapsed take_over checkpoint commit record
permutation doubt recover recover_too complete commit recover_too record

# One token on two connections: one result is recorded.
permutation running same complete commit record
permutation running different complete commit record
permutation running different release commit record
permutation running different complete rollback record
permutation running heartbeat complete commit record

# The claim itself has yet to commit.
permutation claiming complete commit record
permutation claiming complete rollback record

# A payload never outlives an erase, whichever comes first.
permutation running erasing complete commit record
permutation running erasing checkpoint commit record
permutation running different erase commit record
permutation expired take_over erase finish commit record

# The record changes while the owner is queued behind a mere lock.
permutation lapsed locking complete take_locked commit record
