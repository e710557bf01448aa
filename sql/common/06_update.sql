-- Update only.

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
