-- A transaction that meets its own key again gets false, wherever that cannot be
-- PostgreSQL's recheck of a changed row.
CREATE TABLE parents (id integer PRIMARY KEY, n integer);
CREATE TABLE events (key text PRIMARY KEY, kind text, parent integer DEFAULT 1 REFERENCES parents);
INSERT INTO parents VALUES (1, 0);
CREATE RULE keep AS ON DELETE TO parents DO INSTEAD UPDATE parents SET n = 0;
CREATE FUNCTION is_new(key text) RETURNS boolean LANGUAGE plpgsql
    AS $$ BEGIN RETURN idempotency.first_time('own', key); END $$;
CREATE FUNCTION load_in_sql() RETURNS void LANGUAGE sql
    AS $$ INSERT INTO events SELECT k FROM unnest('{sql,sql}'::text[]) k WHERE idempotency.first_time('own', k) $$;

BEGIN;
UPDATE parents SET n = n + 1 WHERE idempotency.first_time('own', 'later');
UPDATE parents SET n = n + 1 WHERE idempotency.first_time('own', 'later');
UPDATE parents SET n = n + 1 WHERE is_new('later');
INSERT INTO events SELECT k, 'update' FROM unnest('{plain,plain}'::text[]) k WHERE idempotency.first_time('own', k);
INSERT INTO events SELECT k FROM unnest('{wrapped,wrapped}'::text[]) k WHERE is_new(k);
INSERT INTO events SELECT k FROM unnest('{upsert,upsert}'::text[]) k WHERE idempotency.first_time('own', k)
    ON CONFLICT (key) DO UPDATE SET kind = 'twice';
INSERT INTO events -- don't update, or set, anything
SELECT * FROM (VALUES ('data', 'delete from here, for update'), ('data', E'it\'s {"op": "update", "set": 1}')) v ("for share")
 WHERE is_new("for share") /* for update */;
SELECT load_in_sql();
PREPARE load AS INSERT INTO events SELECT k FROM unnest('{prepared,prepared}'::text[]) k WHERE is_new(k);
EXECUTE load;
COMMIT;

-- Statements that the client sends together, and those of a function.
UPDATE parents SET n = n + 10 WHERE idempotency.first_time('own', 'together') \;
UPDATE parents SET n = n + 10 WHERE idempotency.first_time('own', 'together');
CREATE PROCEDURE consume(key text) LANGUAGE plpgsql AS $$
BEGIN
    FOR pass IN 1 .. 2 LOOP
        UPDATE parents SET n = n + 100
         WHERE idempotency.first_time('own', key);
        IF is_new(key || ' if') THEN
            UPDATE parents SET n = n + 1000;
        END IF;
    END LOOP;
    INSERT INTO events SELECT key FROM generate_series(1, 2) WHERE idempotency.first_time('own', key || ' rows');
END $$;
CALL consume('procedure');
DO $$ BEGIN UPDATE parents SET n = n; CALL consume('block'); END $$;

-- No other isolation level rechecks.
BEGIN ISOLATION LEVEL REPEATABLE READ;
UPDATE events SET kind = 'once' WHERE key IN ('block', 'procedure') AND idempotency.first_time('own', 'two rows');
COMMIT;

SELECT n FROM parents;
SELECT string_agg(key, ' ' ORDER BY key) AS events, count(*) FILTER (WHERE kind = 'once') AS once FROM events;
DROP TABLE events, parents;
DROP ROUTINE is_new, load_in_sql, consume;
