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

-- Work for run().  Its first "failures" tries fail, as a sequence of the
-- session's counts them.
CREATE FUNCTION pay(request jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO charges VALUES (current_setting('test.scope'), request ->> 'order');
    IF request ? 'failures' THEN
        IF nextval('pg_temp.tries') <= (request -> 'failures')::int THEN
            RAISE serialization_failure;
        END IF;
    END IF;
    RETURN jsonb_build_object('isolation', current_setting('transaction_isolation'));
END $$;

CREATE FUNCTION echo(request jsonb) RETURNS jsonb RETURN request;
