# Helpers for the specs that follow; they stay in the database.
#
# A step that blocks is printed as <waiting ...>, so each expected file also
# shows which calls never block.

session s

step helpers
{
    DO $$ BEGIN
        EXECUTE format('ALTER DATABASE %I SET idempotency.purge_enabled = off', current_database());
    END $$;

    /* A token that a step can name again. */
    CREATE FUNCTION tok(n integer) RETURNS uuid
        RETURN lpad(n::text, 32, '0')::uuid;

    /* Claim key "k" with token n, and sum the answer up. */
    CREATE FUNCTION claim(n integer, operation text DEFAULT '', wait interval DEFAULT NULL, key text DEFAULT 'k')
        RETURNS text
        RETURN (SELECT concat_ws(' ', outcome, CASE outcome WHEN 'acquired' THEN attempt END, result, checkpoint)
                  FROM idempotency.claim('s', key, NULL, operation, lease => '1 h', wait => wait, token => tok(n)));

    /* A call's answer or SQLSTATE: the editions word their messages differently. */
    CREATE FUNCTION try(call text) RETURNS text LANGUAGE plpgsql AS $$
    DECLARE
        answer text;
    BEGIN
        EXECUTE 'SELECT ' || call INTO answer;
        RETURN coalesce(nullif(answer, ''), 'ok');
    EXCEPTION WHEN OTHERS THEN
        RETURN SQLSTATE;
    END $$;

    /* Give key "k" a record, claimed with token 0. */
    CREATE PROCEDURE arrange(situation text) LANGUAGE plpgsql AS $$
    DECLARE
        age interval := CASE situation WHEN 'running' THEN '0' WHEN 'expired' THEN '20 h' ELSE '2 h' END;
    BEGIN
        PERFORM idempotency.claim('s', 'k', NULL, ttl => '10 h', lease => '1 h', subject => 'ada',
                                  takeover => situation = 'lapsed', token => tok(0));
        IF situation IN ('completed', 'expired') THEN
            PERFORM idempotency.complete('s', 'k', tok(0), '"old"');
        ELSIF situation = 'released' THEN
            PERFORM idempotency.release('s', 'k', tok(0));
        END IF;
        UPDATE idempotency.idempotency_keys
           SET created_at = created_at - age, purge_after = purge_after - age,
               lease_until = lease_until - age, expires_at = expires_at - age;
    END $$;

    /* Return once another session is asleep between two polls. */
    CREATE PROCEDURE await_poller() LANGUAGE plpgsql AS $$
    BEGIN
        WHILE NOT EXISTS (SELECT FROM pg_stat_activity
                           WHERE datname = current_database() AND backend_type = 'client backend'
                             AND wait_event_type IN ('Extension', 'Timeout') AND pid <> pg_backend_pid())
        LOOP
            PERFORM pg_sleep(0.002), pg_stat_clear_snapshot();
        END LOOP;
    END $$;
}

permutation helpers
