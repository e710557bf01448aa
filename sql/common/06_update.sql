-- Update only.

-- What a user has put under one of this release's new names would be replaced,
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

-- Replacing a view locks it, and readers take these views in any order.  So
-- wait for one view at most, while holding no other: if a later one is busy,
-- let all go and wait for that one.  LOCK would lock the keys table too.
DO $$
DECLARE
    views constant text[] := '{health,in_doubt,stats,ttl_report,access,_levels}';
    patience constant text := current_setting('lock_timeout');
    view text := views[1];
    holding boolean;
BEGIN
    LOOP
        holding := false;
        BEGIN
            FOREACH view IN ARRAY view || views LOOP
                EXECUTE format('ALTER VIEW idempotency.%I RESET (check_option)', view);
                SET LOCAL lock_timeout = '1ms';
                holding := true;
            END LOOP;
            EXIT;
        EXCEPTION WHEN lock_not_available THEN
            IF NOT holding THEN
                RAISE;
            END IF;
        END;
    END LOOP;
    PERFORM set_config('lock_timeout', patience, true);
END $$;
