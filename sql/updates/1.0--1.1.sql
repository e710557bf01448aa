-- What a user has put under one of 1.1's new names would be replaced,
-- or would make the name ambiguous.
DO $$
DECLARE
    taken text := (SELECT min(name)
                     FROM unnest('{api_version,update_access,inspect,recover_next,forget,retain,import_key}'::name[] ||
                                 '{first_time_batch,fingerprint_request,run,key_record,recovered_key}') name
                    WHERE to_regtype('idempotency.' || name) IS NOT NULL
                       OR (name, 'idempotency'::regnamespace) IN (SELECT proname, pronamespace FROM pg_proc));
BEGIN
    IF taken IS NOT NULL THEN
        RAISE duplicate_object USING
            MESSAGE = format('pg_idempotency @VERSION@ needs the name idempotency.%s, which is taken', taken),
            HINT = 'Rename your object, or move it to another schema.';
    END IF;
END $$;
