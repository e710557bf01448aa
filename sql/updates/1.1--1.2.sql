-- What a user has put under one of 1.2's new names would be replaced,
-- or would make the name ambiguous.
DO $$
DECLARE
    taken text := (SELECT min(name)
                     FROM unnest('{http_begin,http_finish,http_lease,http_answer,max_result_size}'::name[] ||
                                 '{list_keys,erase_scope,message_ttl,needs_purging}') name
                    WHERE to_regtype('idempotency.' || name) IS NOT NULL
                       OR (name, 'idempotency'::regnamespace) IN (SELECT proname, pronamespace FROM pg_proc));
BEGIN
    IF taken IS NOT NULL THEN
        RAISE duplicate_object USING
            MESSAGE = format('pg_idempotency @VERSION@ needs the name idempotency.%s, which is taken', taken),
            HINT = 'Rename your object, or move it to another schema.';
    END IF;
END $$;
