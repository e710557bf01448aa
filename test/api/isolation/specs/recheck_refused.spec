# A statement that asks for its key again when it rechecks a row fails with 40001
# and takes no key, so that its retry does the work.  extension_recheck has the
# calls that only the extension refuses, and "recheck" the forms that are safe.

setup
{
    CREATE TABLE accounts (id integer PRIMARY KEY, balance integer);
    INSERT INTO accounts VALUES (1, 0);

    CREATE SCHEMA helpers;
    CREATE TABLE helpers.copies (id integer);
    CREATE VIEW helpers.locked AS SELECT * FROM accounts FOR UPDATE;
    CREATE FUNCTION helpers.in_sql() RETURNS boolean LANGUAGE sql
        AS $$ SELECT true; SELECT idempotency.first_time('s', 'k') $$;
    CREATE FUNCTION helpers.in_plpgsql() RETURNS boolean LANGUAGE plpgsql
        AS $$ BEGIN RETURN idempotency.first_time('s', 'k'); END $$;
    CREATE FUNCTION helpers.nested() RETURNS boolean LANGUAGE plpgsql
        AS $$ DECLARE r record; BEGIN FOR r IN SELECT helpers.in_plpgsql() AS new LOOP RETURN r.new; END LOOP; END $$;
    CREATE FUNCTION helpers.claims() RETURNS boolean LANGUAGE plpgsql
        AS $$ BEGIN RETURN (SELECT outcome = 'acquired' FROM idempotency.claim('s', 'k', NULL)); END $$;
    CREATE FUNCTION helpers.next(jobs refcursor, OUT id integer) LANGUAGE plpgsql AS $$ BEGIN FETCH jobs INTO id; END $$;
    CREATE FUNCTION helpers.credit() RETURNS void LANGUAGE sql
        AS $$ UPDATE accounts SET balance = balance + 5 WHERE idempotency.first_time('s', 'k') $$;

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
step add    { INSERT INTO accounts VALUES (2, 0); COMMIT; BEGIN; UPDATE accounts SET balance = 1 WHERE id = 1; }
step commit { COMMIT; }

session consumer
step update     { UPDATE accounts SET balance = balance + 5 WHERE id = 1 AND idempotency.first_time('s', 'k'); }
step set        { UPDATE accounts SET balance = balance + 5 * idempotency.first_time('s', 'k')::integer; }
step correlated { UPDATE accounts SET balance = balance + 5 WHERE (SELECT idempotency.first_time('s', id::text)); }
step delete     { delete /* a comment */ from accounts WHERE idempotency.first_time('s', 'k'); }
step for_update { SELECT id FROM accounts WHERE idempotency.first_time('s', 'k') FOR UPDATE; }
step for_share  { INSERT INTO helpers.copies SELECT id FROM accounts WHERE idempotency.first_time('s', 'k') FOR SHARE; }
step view       { SELECT id FROM helpers.locked WHERE idempotency.first_time('s', 'k'); }
step in_cte
{
    WITH credited AS (UPDATE accounts SET balance = balance + 5 WHERE idempotency.first_time('s', 'k') RETURNING id)
    INSERT INTO helpers.copies SELECT id FROM credited;
}
step join
{
    UPDATE accounts a SET balance = balance + 5 FROM unnest(ARRAY[1]) m
     WHERE a.id = m AND idempotency.first_time('s', concat(a.id, m));
}
step merge
{
    DO $$ BEGIN
        IF current_setting('server_version_num')::integer < 150000 THEN
            PERFORM helpers.credit_if($q$idempotency.first_time('s', 'k')$q$);
        END IF;
        EXECUTE $q$MERGE INTO accounts a USING (VALUES (1)) m (id) ON a.id = m.id
                   WHEN MATCHED AND idempotency.first_time('s', 'k') THEN UPDATE SET balance = balance + 5$q$;
    END $$;
}
step merge_on
{
    DO $$ BEGIN
        IF current_setting('server_version_num')::integer < 150000 THEN
            PERFORM helpers.credit_if($q$idempotency.first_time('s', 'k')$q$);
        END IF;
        EXECUTE $q$MERGE INTO accounts a USING (VALUES (1)) m (id) ON a.id = m.id AND idempotency.first_time('s', 'k')
                   WHEN MATCHED THEN UPDATE SET balance = balance + 5$q$;
    END $$;
}
step loop
{
    DO $$ DECLARE account integer; BEGIN
        FOR account IN SELECT id FROM accounts WHERE idempotency.first_time('s', 'k') FOR UPDATE LOOP END LOOP;
    END $$;
}
step prepare    { PREPARE credit AS UPDATE accounts SET balance = balance + 5 WHERE idempotency.first_time('s', 'k'); }
step execute    { EXECUTE credit; }
step declare    { BEGIN; DECLARE c CURSOR FOR SELECT id FROM accounts WHERE helpers.in_plpgsql() FOR UPDATE; }
step fetch      { FETCH c; }
step quotes     { WITH a AS (SELECT $$'$$) UPDATE accounts SET balance = 5 WHERE helpers.in_plpgsql() AND $$'$$ <> ''; }
step sorted
{
    BEGIN;
    DECLARE jobs CURSOR FOR SELECT id FROM accounts WHERE idempotency.first_time('s', id::text) ORDER BY -id FOR UPDATE;
}
step next       { SELECT helpers.next('jobs'); }
step rollback   { ROLLBACK; }
step claim      { SELECT helpers.credit_if($$(SELECT outcome = 'acquired' FROM idempotency.claim('s', id::text, NULL))$$); }
step batch      { SELECT helpers.credit_if($$EXISTS (SELECT FROM idempotency.first_time_batch('s', ARRAY[id::text]))$$); }
step sql_body   { SELECT helpers.credit(); }
step in_sql     { UPDATE accounts SET balance = balance + 5 WHERE helpers.in_sql(); }
step in_plpgsql { UPDATE accounts SET balance = balance + 5 WHERE helpers.in_plpgsql(); }
step nested     { SELECT helpers.credit_if('helpers.nested()'); }
step claims     { UPDATE accounts SET balance = balance + 5 WHERE helpers.claims(); }
step look       { SELECT balance, ARRAY(SELECT key FROM idempotency.idempotency_keys) AS keys FROM accounts; }

permutation update commit look update update look
permutation set commit look
permutation correlated commit look
permutation delete commit look
permutation for_update commit look
permutation for_share commit look
permutation view commit look
permutation in_cte commit look
permutation join commit look
permutation merge commit look
permutation merge_on commit look
permutation loop commit look
permutation prepare execute commit look
permutation declare fetch commit rollback look
permutation quotes commit look

# The sort takes both keys at the first fetch, and the second fetch rechecks.
permutation add sorted next next commit rollback look

permutation claim commit look
permutation batch commit look
permutation sql_body commit look
permutation in_sql commit look
permutation in_plpgsql commit look
permutation nested commit look
permutation claims commit look
