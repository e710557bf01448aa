# The extension sees a recheck itself, so it refuses every call that writes, whatever
# its key.  recheck_refused has what both editions refuse.

setup
{
    CREATE TABLE accounts (id integer PRIMARY KEY, balance integer);
    INSERT INTO accounts VALUES (1, 0);
    SELECT FROM idempotency.claim('s', 'owned', NULL, token => tok(1));
    SELECT FROM idempotency.claim('s', 'in doubt', NULL, lease => '1 us');

    CREATE SCHEMA helpers;
    CREATE FUNCTION helpers.work(jsonb) RETURNS jsonb RETURN $1;

    CREATE FUNCTION helpers.credit_if(condition text) RETURNS text LANGUAGE plpgsql AS $$
    BEGIN
        EXECUTE 'UPDATE accounts SET balance = balance + 5 WHERE id = 1 AND ' || condition;
        RETURN 'done';
    END $$;
}
teardown
{
    SET LOCAL client_min_messages = warning;
    DROP SCHEMA helpers CASCADE;
    DROP TABLE accounts;
    TRUNCATE idempotency.idempotency_keys;
}

session other
setup       { BEGIN; UPDATE accounts SET balance = balance + 1; }
step commit { COMMIT; }

session consumer
step row_key    { UPDATE accounts SET balance = balance + 5 WHERE idempotency.first_time('s', balance::text); }
step binary     { SELECT helpers.credit_if($$idempotency._claim('s', 'k', NULL, '') IS NOT NULL$$); }
step run        { SELECT helpers.credit_if($$(SELECT outcome = 'acquired' FROM idempotency.run('s', id::text, '1', 'helpers.work'))$$); }
step recover    { SELECT helpers.credit_if($$(SELECT outcome = 'acquired' FROM idempotency.recover('s', 'in doubt', id * interval '1 h'))$$); }
step import     { SELECT helpers.credit_if($$idempotency.import_key('s', 'k', NULL)$$); }
step complete   { SELECT helpers.credit_if($$idempotency.complete('s', 'owned', tok(1)) IS NOT NULL$$); }
step release    { SELECT helpers.credit_if($$idempotency.release('s', 'owned', tok(1)) IS NOT NULL$$); }
step look
{
    SELECT balance, ARRAY(SELECT concat_ws(' ', key, state, attempt) FROM idempotency.idempotency_keys ORDER BY key) AS keys
      FROM accounts;
}

permutation row_key commit look
permutation binary commit look
permutation run commit look
permutation recover commit look
permutation import commit look
permutation complete commit look
permutation release commit look
