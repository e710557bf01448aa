-- A call for one key reads a few rows, even where the statistics make an index
-- of the user's, such as the one for erasing by subject, look as good as the
-- primary key.
BEGIN;
TRUNCATE idempotency.idempotency_keys;
CREATE INDEX ON idempotency.idempotency_keys (scope, subject);
CREATE INDEX ON idempotency.idempotency_keys (lease_until) WHERE state = 'processing' AND NOT takeover;
SELECT count(idempotency.import_key(n::text, repeat(md5(n::text), 7), NULL)) FROM generate_series(1, 1500) n;
ANALYZE idempotency.idempotency_keys;
SELECT count(idempotency.import_key('large', n::text, NULL)) FROM generate_series(1, 300) n;
SELECT idempotency.import_key('large', 'doubt', NULL, state => 'in_doubt');

CREATE FUNCTION pg_temp.rows_read(call text) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    so_far constant text := 'SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables
                              WHERE relid = ''idempotency.idempotency_keys''::regclass';
    before bigint;
    after bigint;
BEGIN
    EXECUTE so_far INTO before;
    EXECUTE 'SELECT idempotency.' || call;
    EXECUTE so_far INTO after;
    RETURN after - before;
END $$;

SELECT call, pg_temp.rows_read(call) < 20 AS few_rows
  FROM unnest(ARRAY[$$inspect('large', '300')$$, $$erase('large', '300')$$, $$forget('large', '300')$$,
                    $$import_key('large', '300', NULL)$$, $$recover_next()$$]) call;
ROLLBACK;
