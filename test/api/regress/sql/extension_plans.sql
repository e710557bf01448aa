-- A claim's options are left out of its plan only if all are at their defaults.
CREATE FUNCTION planned(arguments text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    plan json;
BEGIN
    EXECUTE format('EXPLAIN (VERBOSE, FORMAT JSON) SELECT * FROM idempotency.claim(%s)', arguments) INTO plan;
    RETURN plan #>> '{0,Plan,Function Call}';
END $$;
SELECT options, planned($$'s', 'k', NULL, '' $$ || options) ~ 'NULL::interval' AS kept
  FROM unnest(ARRAY['', ', ttl => NULL, takeover => false', ', takeover => true', ', takeover => NULL',
                    $$, wait => '1 s'$$, ', subject => current_user', ', token => gen_random_uuid()']) options;
DROP FUNCTION planned;
