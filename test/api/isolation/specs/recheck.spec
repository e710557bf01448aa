# Under READ COMMITTED, a statement evaluates a row again if another transaction
# has changed it.  In these forms the key is still asked for once, and the 5 is
# added once.  recheck_refused has the other forms.

setup
{
    CREATE TABLE accounts (id integer PRIMARY KEY, balance integer);
    INSERT INTO accounts VALUES (1, 0);
}
teardown { DROP TABLE accounts; TRUNCATE idempotency.idempotency_keys; }

session other
setup       { BEGIN; UPDATE accounts SET balance = balance + 1; }
step delete { DELETE FROM accounts; }
step commit { COMMIT; }

session consumer
step subselect
{
    UPDATE accounts SET balance = balance + 5 WHERE id = 1 AND (SELECT idempotency.first_time('s', 'k'));
}
step cte
{
    WITH message AS MATERIALIZED (SELECT 1 AS id WHERE idempotency.first_time('s', 'k'))
    UPDATE accounts a SET balance = balance + 5 FROM message m WHERE a.id = m.id;
}
step cte_lookup
{
    WITH message AS MATERIALIZED (SELECT 1 AS id, idempotency.first_time('s', 'k') AS is_new)
    UPDATE accounts a SET balance = balance + 5 WHERE (SELECT is_new FROM message m WHERE m.id = a.id);
}
step join_claim
{
    UPDATE accounts SET balance = balance + 5 FROM idempotency.claim('s', 'k', NULL)
     WHERE id = 1 AND outcome = 'acquired';
}
step in_function
{
    DO $$ BEGIN
        IF idempotency.first_time('s', 'k') THEN
            UPDATE accounts SET balance = balance + 5;
        END IF;
        ASSERT NOT idempotency.first_time('s', 'k');
    END $$;
}
step in_loop
{
    DO $$ DECLARE account integer; BEGIN
        FOR account IN SELECT id FROM accounts, generate_series(1, 2) FOR UPDATE OF accounts LOOP
            CONTINUE WHEN NOT idempotency.first_time('s', 'k');
            UPDATE accounts SET balance = balance + 5 WHERE id = account;
        END LOOP;
    END $$;
}
step no_longer_matches
{
    UPDATE accounts SET balance = balance + 5 WHERE balance < 1 AND (SELECT idempotency.first_time('s', 'k'));
}
step bare_no_longer_matches
{
    UPDATE accounts SET balance = balance + 5 WHERE balance < 1 AND idempotency.first_time('s', 'k');
}
step look { SELECT balance, (SELECT count(*) FROM idempotency.idempotency_keys) AS keys FROM accounts; }
step count_keys { SELECT count(*) FROM idempotency.idempotency_keys; }

permutation subselect commit look
permutation cte commit look
permutation cte_lookup commit look
permutation join_claim commit look
permutation in_function commit look
permutation in_loop commit look

# In any form, the key stays taken if the row has gone or no longer matches.
permutation no_longer_matches commit look
permutation bare_no_longer_matches commit look
permutation delete subselect commit count_keys
