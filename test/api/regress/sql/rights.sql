\set VERBOSITY sqlstate
CREATE ROLE regress_application;
CREATE ROLE regress_monitor;
CREATE ROLE regress_operator;
CREATE ROLE regress_nobody;
CREATE ROLE "regress_Odd; name" IN ROLE regress_application;
SELECT idempotency.grant_access('regress_application', 'application'),
       idempotency.grant_access('regress_monitor', ' Monitor '),
       idempotency.grant_access('regress_operator', 'operator');

CREATE TABLE actions (n serial, action text, query text);
GRANT SELECT ON actions TO PUBLIC;
INSERT INTO actions (action, query)
SELECT substring(call FROM '\w+'), 'SELECT idempotency.' || call
  FROM unnest(ARRAY[
    $$fingerprint('1')$$, $$canonical_json('1')$$, $$derive_key('rights', 'k')$$,
    $$claim('rights', current_user, NULL, token => tok('first'))$$, $$verify('rights', 'k', NULL)$$,
    $$checkpoint('rights', current_user, tok('first'), '1')$$, $$extend('rights', current_user, tok('first'))$$,
    $$complete('rights', current_user, tok('first'))$$, $$fail('rights', current_user, tok('first'))$$,
    $$release('rights', current_user, tok('first'))$$, $$first_time('rights', 'k')$$,
    $$http_begin('rights', 'k', 'POST', '/')$$, $$http_finish('rights', current_user, tok('first'), 'external', 201)$$,
    $$http_lease('POST', '/')$$, $$message_ttl()$$, $$needs_purging()$$, $$max_result_size()$$,
    $$list_keys('rights')$$, $$erase_scope('absent')$$,
    $$_claim('rights', 'k', NULL, '')$$, $$_parse_json('1')$$,
    $$metrics()$$, $$recover('rights', 'k')$$, $$erase('rights', 'absent')$$, $$purge()$$,
    $$suspected_duplicates('1 s')$$, $$stats_reset()$$,
    $$grant_access(current_user::regrole, 'operator')$$, $$revoke_access('regress_monitor', 'monitor')$$]) call;
INSERT INTO actions (action, query)
SELECT 'read ' || name, 'SELECT * FROM idempotency.' || name
  FROM unnest('{stats,health,ttl_report,in_doubt,access,policies,idempotency_keys}'::text[]) name;
INSERT INTO actions (action, query) VALUES
    ('write policies', $$INSERT INTO idempotency.policies VALUES ('rights', '1 h');
                         UPDATE idempotency.policies SET lease = '1 h'; DELETE FROM idempotency.policies$$),
    ('write idempotency_keys', 'DELETE FROM idempotency.idempotency_keys WHERE false'),
    ('create in the schema', 'CREATE TABLE idempotency.mine ()');

-- A spent token (ID002) and counters that were not preloaded (55000) are
-- found only after the rights have been checked.
CREATE VIEW allowed AS
SELECT n, action, CASE WHEN code = '42501' THEN ''
                       WHEN code IS NULL OR code IN ('ID002', '55000') THEN 'yes' ELSE code END AS allowed
  FROM actions, error_of(query);
CREATE TABLE matrix (role name, n integer, action text, allowed text);
GRANT SELECT, INSERT ON allowed, matrix TO PUBLIC;

SET SESSION AUTHORIZATION regress_nobody;
INSERT INTO matrix SELECT current_user, * FROM allowed;
SET SESSION AUTHORIZATION regress_application;
INSERT INTO matrix SELECT current_user, * FROM allowed;
SET SESSION AUTHORIZATION regress_monitor;
INSERT INTO matrix SELECT current_user, * FROM allowed;
SET SESSION AUTHORIZATION regress_operator;
INSERT INTO matrix SELECT current_user, * FROM allowed;
RESET SESSION AUTHORIZATION;
SELECT action, substr(role, 9), allowed FROM matrix ORDER BY n, role \crosstabview

-- No level has any right on the keys table, and PUBLIC has only functions that read no table.
SELECT rolname FROM pg_roles
 WHERE rolname LIKE 'regress\_%' AND NOT rolsuper
   AND (has_table_privilege(oid, 'idempotency.idempotency_keys', 'DELETE, TRUNCATE, TRIGGER') OR
        has_any_column_privilege(oid, 'idempotency.idempotency_keys', 'SELECT, INSERT, UPDATE, REFERENCES'));
SELECT proname FROM pg_proc
 WHERE pronamespace = 'idempotency'::regnamespace AND proname !~ '^_'
   AND has_function_privilege('public', oid, 'EXECUTE') ORDER BY proname;

-- Members inherit a level, and a policy binds those who cannot read it.
INSERT INTO idempotency.policies VALUES ('rights', '5 h', '2 h');
SET SESSION AUTHORIZATION "regress_Odd; name";
SELECT outcome, expires_at - created_at AS span FROM idempotency.claim('rights', 'member', NULL, 'rights');
RESET SESSION AUTHORIZATION;
DELETE FROM idempotency.policies;

-- Levels overlap: taking one leaves what the others give.
\set role '''"regress_Odd; name"'''
REVOKE regress_application FROM "regress_Odd; name";
CREATE TEMP VIEW held AS
SELECT ARRAY(SELECT level FROM idempotency.access WHERE role::text = :role ORDER BY level) AS levels,
       has_function_privilege(to_regrole(:role), 'idempotency.release(text, text, uuid)', 'EXECUTE') AS release,
       has_table_privilege(to_regrole(:role), 'idempotency.health', 'SELECT') AS health,
       has_table_privilege(to_regrole(:role), 'idempotency.in_doubt', 'SELECT') AS in_doubt;
SELECT count(idempotency.grant_access(:role, level))
  FROM unnest('{application,application,monitor,operator}'::text[]) level;
TABLE held;
SELECT idempotency.revoke_access(:role, 'monitor');
TABLE held;
SELECT idempotency.revoke_access(:role, 'operator');
TABLE held;
SELECT idempotency.revoke_access(:role, 'application'), idempotency.revoke_access(:role, 'application');
TABLE held;
SELECT idempotency.grant_access(0, 'monitor');

-- With its levels taken, nothing holds on to a role.  DROP OWNED takes them too.
DROP VIEW held, allowed;
DROP TABLE actions, matrix;
DROP ROLE "regress_Odd; name", regress_nobody;
DROP OWNED BY regress_application, regress_monitor, regress_operator;
DROP ROLE regress_application, regress_monitor, regress_operator;
SELECT * FROM idempotency.access;
