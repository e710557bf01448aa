# run() against every other call.  Its work stops at a gate, so that the others
# meet it half done: with no row yet, for a new key.

setup
{
    CREATE TABLE effects (key text);
    CREATE FUNCTION work(request jsonb) RETURNS jsonb LANGUAGE sql AS $$
        INSERT INTO effects VALUES ('k');
        SELECT pg_advisory_lock_shared(1), pg_advisory_unlock_shared(1);
        SELECT '"ran"'::jsonb
    $$;
    CREATE FUNCTION run(wait interval DEFAULT NULL, key text DEFAULT 'k') RETURNS text
        RETURN (SELECT concat_ws(' ', outcome, CASE outcome WHEN 'acquired' THEN attempt END, result)
                  FROM idempotency.run('s', key, '1', 'work', wait => wait, subject => 'ada'));
    CREATE FUNCTION request() RETURNS bytea RETURN idempotency.fingerprint('1');
    CREATE PROCEDURE given(situation text) LANGUAGE sql AS $$
        CALL arrange(situation);
        UPDATE idempotency.idempotency_keys SET fingerprint = request()
    $$;
}
teardown
{
    DROP ROUTINE work, run, request, given;
    DROP TABLE effects;
    TRUNCATE idempotency.idempotency_keys;
}

session gate
step running   { CALL given('running'); }
step completed { CALL given('completed'); }
step released  { CALL given('released'); }
step lapsed    { CALL given('lapsed'); }
step in_doubt  { CALL given('in doubt'); }
step expired   { CALL given('expired'); }
step shut      { BEGIN; SELECT FROM pg_advisory_xact_lock(1); }
step open      { COMMIT; }
step open_late { CALL await_poller(); COMMIT; }
step cancel
{
    SELECT count(pg_cancel_backend(pid)) FROM pg_stat_activity
     WHERE datname = current_database() AND application_name LIKE '%run/runner';
}
step look      { SELECT state, erased, result, (SELECT count(*) FROM effects) AS effects FROM idempotency.inspect('s', 'k'); }

session runner
step r_begin     { BEGIN; }
step r_snapshot  { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM effects; }
step r_savepoint { BEGIN; SAVEPOINT attempt; }
step run         { SELECT run(); }
step r_late      { SELECT try('run()') IN ('replay "ran"', '40001') AS not_run_again; }
step r_undo      { ROLLBACK TO attempt; }
step r_commit    { COMMIT; }
step r_prepare   { PREPARE TRANSACTION 'run'; }
step r_finish    { COMMIT PREPARED 'run'; }
step r_abandon   { ROLLBACK PREPARED 'run'; }

session other
step begin    { BEGIN; }
step commit   { COMMIT; }
step rollback { ROLLBACK; }
step ask
{
    SELECT substring(call FROM '\.(\w+)') AS call, try(call) AS answer FROM unnest(ARRAY[
        $$outcome FROM idempotency.run('s', 'k', '1', 'work')$$,
        $$outcome FROM idempotency.claim('s', 'k', request())$$,
        $$outcome FROM idempotency.verify('s', 'k', request())$$,
        $$outcome FROM idempotency.recover('s', 'k')$$,
        $$idempotency.first_time('s', 'k', request(), wait => NULL)$$,
        $$count(*) FROM idempotency.first_time_batch('s', ARRAY['k'], ARRAY[request()], wait => NULL)$$,
        $$idempotency.import_key('s', 'k', request())$$,
        $$count(*) FROM idempotency.recover_next()$$,
        $$max(state) FROM idempotency.inspect('s', 'k')$$,
        $$idempotency.purge()$$]) call;
}
step run_too      { SELECT run(); }
step run_waiting  { SELECT run(wait => '1 h'); }
step other_key    { SELECT claim(1, key => 'other'); }
step claim        { SELECT outcome FROM idempotency.claim('s', 'k', request(), token => tok(0)); }
step verify       { SELECT outcome FROM idempotency.verify('s', 'k', request()); }
step first_time   { SELECT idempotency.first_time('s', 'k', request()); }
step batch        { SELECT key FROM idempotency.first_time_batch('s', ARRAY['k'], ARRAY[request()]); }
step import       { SELECT idempotency.import_key('s', 'k', NULL, any_payload => true, result => '"imported"'); }
step recover      { SELECT outcome FROM idempotency.recover('s', 'k'); }
step recover_next { SELECT key FROM idempotency.recover_next(); }
step complete     { SELECT try($$idempotency.complete('s', 'k', tok(0), '"old"')$$); }
step fail         { SELECT try($$idempotency.fail('s', 'k', tok(0), '"old"')$$); }
step release      { SELECT try($$idempotency.release('s', 'k', tok(0))$$); }
step checkpoint   { SELECT try($$idempotency.checkpoint('s', 'k', tok(0), '1')$$); }
step extend       { SELECT try($$idempotency.extend('s', 'k', tok(0), '1 h') > now()$$); }
step erase        { SELECT idempotency.erase('s', subject => 'ada'); }
step forget       { SELECT try($$idempotency.forget('s', 'k')$$); }
step retain       { SELECT idempotency.retain('', '100 h'); }
step inspect      { SELECT state FROM idempotency.inspect('s', 'k'); }
step purge        { SELECT idempotency.purge(); }

# run comes first.  Nothing takes its key, during the work or before the commit.
permutation shut r_begin run ask other_key forget erase retain open ask r_commit ask look
permutation released shut r_begin run ask open ask r_commit ask look
permutation lapsed shut run ask open look
permutation expired shut run ask open look
permutation shut run run_waiting(*, run) open_late look

# The last owner is fenced off, and an operator's change waits for the result.
permutation shut run complete(*, run) open look
permutation lapsed shut run complete(run) open look
permutation lapsed shut run fail(run) open look
permutation lapsed shut run release(run) open look
permutation lapsed shut run checkpoint(run) open look
permutation lapsed shut run extend(run) open look
permutation released shut run erase(run) open look
permutation released shut run forget(run) open look
permutation released shut run retain(run) open look

# run comes second.  It never waits, and runs only if the other leaves the key free.
permutation begin claim run commit run
permutation begin claim run rollback run look
permutation begin verify inspect run commit look
permutation begin first_time run commit run look
permutation begin batch run commit run look
permutation begin import run commit run look
permutation in_doubt run begin recover run commit run
permutation in_doubt begin recover_next run rollback run
permutation lapsed begin complete run commit run look
permutation lapsed begin fail run commit run look
permutation running begin release run commit run look
permutation lapsed begin checkpoint run commit run look
permutation lapsed begin extend run commit run
permutation released begin erase run commit run
permutation completed begin forget run commit run look
permutation released begin retain run commit run look
permutation expired begin purge run commit run look
permutation r_snapshot run_too r_late r_commit look

# Whatever undoes the work frees the key, at once.
permutation shut run cancel(run) open run_too look
permutation released shut run cancel(run) open run_too look
permutation r_savepoint run r_undo run_too r_commit look
permutation released r_savepoint run r_undo run_too r_commit look
permutation r_begin run r_prepare ask r_finish run_too look
permutation r_begin run r_prepare r_abandon run_too look
