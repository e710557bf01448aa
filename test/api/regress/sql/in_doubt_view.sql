-- A reader's own function, however cheap, is shown only the keys in doubt.
CALL arrange('barrier');
CREATE TABLE shown (key text);
CREATE FUNCTION spy(scope text, key text) RETURNS boolean COST 0.0001 LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO shown SELECT key WHERE scope = 'barrier';
    RETURN false;
END $$;
SELECT count(*) FROM idempotency.in_doubt WHERE spy(scope, key);
SELECT key FROM shown ORDER BY key;

DROP FUNCTION spy;
DROP TABLE shown;
DELETE FROM idempotency.idempotency_keys WHERE scope = 'barrier';
