-- Nothing else on the server would purge.  A job runs with the rights of the role
-- that schedules it, so a superuser must not schedule another role's function.
IF EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_cron') THEN
    BEGIN
        IF installed IS NOT NULL AND pg_get_userbyid(installer) <> current_user THEN
            RAISE insufficient_privilege USING MESSAGE = format('role %s must schedule it', installer);
        ELSIF NOT EXISTS (SELECT FROM cron.job WHERE database = current_database() AND command ~ 'idempotency[.]purge') THEN
            PERFORM cron.schedule('idempotency-purge', '* * * * *',
                                  'SELECT idempotency.purge(100000) WHERE idempotency.needs_purging()');
            RAISE NOTICE 'scheduled idempotency.purge() for every minute, as the pg_cron job "idempotency-purge"';
        END IF;
    EXCEPTION WHEN OTHERS THEN
        RAISE NOTICE 'did not schedule idempotency.purge() with pg_cron: %', SQLERRM
            USING HINT = 'The client packages purge by themselves. Without one, schedule it yourself.';
    END;
END IF;
