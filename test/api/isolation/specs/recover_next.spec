# recover_next passes over keys that others hold, and holds only those it takes.

setup
{
    CALL arrange('in doubt');
    SELECT idempotency.import_key('s', 'later', NULL, state => 'in_doubt');
}

teardown
{
    TRUNCATE idempotency.idempotency_keys;
    SET client_min_messages = warning;
    DROP FUNCTION IF EXISTS pause CASCADE;
}

session app
step begin      { BEGIN; }
step complete   { SELECT try($$idempotency.complete('s', 'k', tok(0), '"late"')$$); }
step extend     { SELECT idempotency.extend('s', 'k', tok(0), '1 h') > now() AS extended; }
step resend     { SELECT claim(0); }
step retry      { SELECT claim(1); }
step others     { SELECT claim(1, key => 'later') AS later, claim(1, key => 'new') AS new; }
step purge      { SELECT idempotency.purge(); }
step share_lock { BEGIN; LOCK idempotency.idempotency_keys IN SHARE MODE; }
step reindex    { REINDEX TABLE idempotency.idempotency_keys; }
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
step b_settle   { SELECT idempotency.complete(scope, key, token) FROM idempotency.idempotency_keys WHERE key = 'later'; }
step b_resume   { SELECT pg_advisory_unlock(1); }
step b_pause
{
    CREATE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NEW; END';
    CREATE TRIGGER pause BEFORE UPDATE ON idempotency.idempotency_keys
        FOR EACH ROW WHEN (NEW.key = 'k') EXECUTE FUNCTION pause();
    SELECT pg_advisory_lock(1);
}

# Two reconcilers share the work.
permutation a_begin a_next b_next b_next a_commit b_next
permutation a_begin a_next b_next a_rollback b_next

# A candidate that the other has taken meanwhile is not left locked.
permutation b_pause a_begin a_all b_next b_resume b_settle a_commit

# The silent owner wakes up first, or second.
permutation begin complete a_all commit a_all retry
permutation begin complete a_next rollback a_next
permutation begin extend a_all commit a_all
permutation begin resend a_all commit a_all
permutation a_begin a_next complete a_commit
permutation a_begin a_next complete a_rollback

permutation a_begin a_next retry others purge a_commit retry
permutation a_snapshot complete a_late a_commit retry

# It holds no index while it waits for the table.
permutation share_lock a_next reindex commit
