# The first pass sees an uncommitted claim, which then commits.  The second
# reads the same index entry, but a finish that is not HOT kills its row first.
# The key must not be taken for absent.

setup
{
    UPDATE pg_proc SET probin = current_setting('test.library') WHERE probin LIKE '%/pg_idempotency';
    CREATE INDEX no_hot_updates ON idempotency.idempotency_keys (state);
}

teardown
{
    DROP INDEX idempotency.no_hot_updates;
    TRUNCATE idempotency.idempotency_keys;
}

session owner
step claim
{
    BEGIN;
    SELECT outcome FROM idempotency.claim('s', 'k', NULL, token => md5('t')::uuid);
    SELECT pg_advisory_lock(1), pg_advisory_lock(2);
}
step commit   { COMMIT; SELECT pg_advisory_unlock(1); }
step complete { SELECT idempotency.complete('s', 'k', md5('t')::uuid); }
step resume   { SELECT pg_advisory_unlock(2); }

# Returns once the duplicate has stopped at the second point.
step await
{
    DO $$ BEGIN
        WHILE NOT EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND objid = 2 AND NOT granted) LOOP
            PERFORM pg_sleep(0.002);
        END LOOP;
    END $$;
}

session duplicate
step retry  { SELECT outcome FROM idempotency.claim('s', 'k', NULL); }
step verify { SELECT outcome FROM idempotency.verify('s', 'k', NULL); }

permutation claim retry commit await complete resume
permutation claim verify commit await complete resume
