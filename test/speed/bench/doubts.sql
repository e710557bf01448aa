-- Replaces the records with finished ones, so many in each scope, copied from a
-- real one.  Their keys ascend, which is several times quicker than bench.fill(),
-- and are spread evenly among the random keys that follow.
CREATE PROCEDURE bench.fill_scopes(scopes text[], sizes integer[]) LANGUAGE plpgsql AS $$
DECLARE
    k idempotency.idempotency_keys := bench.sample_record();
    size integer;
BEGIN
    FOR k.scope, size IN SELECT * FROM unnest(scopes, sizes) ORDER BY 1 LOOP
        INSERT INTO idempotency.idempotency_keys
        SELECT k.created_at, k.purge_after, k.token, k.attempt, k.takeover, k.erased, k.scope,
               lpad(to_hex(4294967295 / size * generate_series(1, size)), 8, '0') || substr(k.key, 9),
               k.operation, k.fingerprint, k.subject, k.lease_until, k.expires_at, k.status, k.state,
               k.checkpoint, k.result, k.body;
    END LOOP;
END $$;
