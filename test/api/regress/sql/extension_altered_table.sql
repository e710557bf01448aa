-- The extension reads and writes the table directly, so it must refuse one
-- that is no longer what it installed, even on a connection that has used it.
CALL arrange('altered');

CREATE FUNCTION pg_temp.after(change text) RETURNS text LANGUAGE plpgsql AS $body$
DECLARE
    answers text;
BEGIN
    EXECUTE replace(change, 'KEYS', 'idempotency.idempotency_keys');
    SELECT string_agg(DISTINCT coalesce(code, 'works'), ', ') INTO answers
      FROM unnest(ARRAY[$$claim('altered', 'absent', NULL)$$, $$verify('altered', 'completed', NULL)$$,
                        $$first_time('altered', 'new')$$, $$recover('altered', 'in doubt')$$,
                        $$extend('altered', 'running', tok('first'))$$,
                        $$complete('altered', 'running', tok('first'))$$, $$purge()$$]) call,
           error_of('SELECT idempotency.' || call);
    RAISE transaction_rollback;
EXCEPTION WHEN transaction_rollback THEN
    RETURN answers;
END $body$;

SELECT change, pg_temp.after(change) FROM (VALUES
    ('ALTER TABLE KEYS ADD extra integer'),
    ('ALTER TABLE KEYS DROP status'),
    ('ALTER TABLE KEYS DROP body, ADD body bytea'),
    ('ALTER TABLE KEYS ALTER status TYPE bigint'),
    ('ALTER TABLE KEYS ALTER result TYPE text'),
    ('ALTER TABLE KEYS DROP CONSTRAINT idempotency_keys_pkey'),
    ('ALTER TABLE KEYS DROP CONSTRAINT idempotency_keys_pkey, ADD PRIMARY KEY (key, scope)'),
    ('ALTER TABLE KEYS DROP CONSTRAINT idempotency_keys_pkey, ADD PRIMARY KEY (scope, key, attempt)'),
    ('ALTER TABLE KEYS DROP CONSTRAINT idempotency_keys_pkey, ADD PRIMARY KEY (scope, key) DEFERRABLE'),
    ('ALTER TABLE KEYS SET UNLOGGED'),
    ('ALTER TABLE KEYS RENAME TO other'),
    ('ALTER TABLE KEYS RENAME TO other; CREATE VIEW KEYS AS TABLE idempotency.other'),
    ('ALTER TABLE KEYS RENAME TO other; '
     'CREATE TABLE KEYS (LIKE idempotency.other INCLUDING ALL) PARTITION BY HASH (scope)')) v (change);

-- What a DBA may reasonably do is no such change.
SELECT change, pg_temp.after(change) FROM (VALUES
    ('ALTER TABLE KEYS SET (fillfactor = 70)'),
    ('ALTER TABLE KEYS ALTER body SET STORAGE EXTERNAL'),
    ('ALTER TABLE KEYS REPLICA IDENTITY FULL'),
    ('CREATE INDEX ON KEYS (scope, subject)'),
    ('CREATE INDEX ON KEYS (lower(operation)) WHERE status > 0'),
    ('REINDEX TABLE KEYS'),
    ('CLUSTER KEYS USING idempotency_keys_pkey')) v (change);

SELECT outcome, result FROM idempotency.claim('altered', 'completed', fp('a'), 'pay');

-- REINDEX CONCURRENTLY marks the old index invalid, and a connection may hear
-- of that before it hears of the new one.  The old one still serves.
\connect
BEGIN;
SELECT count(*) FROM idempotency.idempotency_keys WHERE scope = 'altered';
UPDATE pg_index SET indisvalid = false WHERE indexrelid = 'idempotency.idempotency_keys_pkey'::regclass;
SELECT outcome FROM idempotency.verify('altered', 'completed', fp('a'), 'pay');
ROLLBACK;

-- A trigger may keep an expired record, which then does not count as purged,
-- but a claim that it cancels must not be answered as if it were stored.
BEGIN;
TRUNCATE idempotency.idempotency_keys;
SELECT count(*) FILTER (WHERE idempotency.first_time('hold', i::text, ttl => '1 us'))
  FROM generate_series(1, 3) i;
CREATE FUNCTION pg_temp.cancel() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
CREATE TRIGGER hold BEFORE DELETE ON idempotency.idempotency_keys
    FOR EACH ROW WHEN (old.key = '1') EXECUTE FUNCTION pg_temp.cancel();
SELECT idempotency.purge(2), idempotency.purge(2);
SELECT key FROM idempotency.idempotency_keys;
CREATE TRIGGER cancel BEFORE INSERT OR UPDATE ON idempotency.idempotency_keys
    FOR EACH ROW EXECUTE FUNCTION pg_temp.cancel();
SELECT code, detail FROM error_of($$SELECT idempotency.claim('hold', 'new', NULL)$$);
SELECT code, detail FROM error_of($$SELECT idempotency.claim('hold', '1', NULL)$$);
ROLLBACK;
