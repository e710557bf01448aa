-- No unique constraint: only the key stands between a retry and a second row.
CREATE TABLE charges (scope text, key text);

CREATE FUNCTION raise(code text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE 'raised for a test' USING ERRCODE = code, DETAIL = 'A secret.';
END $$;

-- With test.fail_commit set to a SQLSTATE, a transaction that has charged
-- fails with it at COMMIT.
CREATE FUNCTION fail_commit() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('test.fail_commit', true) <> '' THEN
        PERFORM raise(current_setting('test.fail_commit'));
    END IF;
    RETURN NULL;
END $$;

CREATE CONSTRAINT TRIGGER fail_commit AFTER INSERT ON charges
    DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION fail_commit();
