-- Arguments are compared bytewise, whatever the collation of the columns that
-- they come from.  PL/pgSQL gives that collation to every text variable.
\pset format unaligned
\pset tuples_only on
DO $$ BEGIN
    CREATE COLLATION any_case (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
EXCEPTION WHEN feature_not_supported THEN
    -- Without ICU no collation ignores case, but any other than "C" meets the table's.
    CREATE COLLATION any_case FROM "POSIX";
END $$;
CREATE DOMAIN loose AS text COLLATE any_case;
CREATE FUNCTION collated_work(jsonb) RETURNS jsonb RETURN $1;
\set scope '''collations''::loose'

SELECT idempotency.first_time(:scope, 'a'), idempotency.first_time(:scope, 'A', wait => NULL),
       idempotency.first_time(:scope, 'a');
SELECT * FROM idempotency.first_time_batch(:scope, '{b,B,a}');
SELECT outcome FROM idempotency.run(:scope, 'c', '1', 'collated_work');
SELECT outcome FROM idempotency.run(:scope, 'C', '2', 'collated_work');
SELECT length(idempotency._claim(:scope, 'd', NULL, '')) > 0;
SELECT outcome FROM idempotency.verify(:scope, 'D', NULL);

SELECT outcome FROM idempotency.claim(:scope, 'e', NULL, 'collated', token => tok('e'));
SELECT outcome FROM idempotency.claim(:scope, 'e', NULL, 'COLLATED');
SELECT idempotency.checkpoint(:scope, 'e', tok('e'), '1'), idempotency.extend(:scope, 'e', tok('e')) IS NOT NULL;
SELECT idempotency.release(:scope, 'e', tok('e'));
SELECT outcome FROM idempotency.claim(:scope, 'e', NULL, 'collated', subject => 'ada', token => tok('again'));
SELECT idempotency.fail(:scope, 'e', tok('again'));
SELECT outcome FROM idempotency.claim(:scope, 'E', NULL, subject => 'ada', token => tok('E'));
SELECT idempotency.complete(:scope, 'E', tok('E'));

SELECT idempotency.import_key(:scope, 'f', NULL, 'collated', state => 'in_doubt'),
       idempotency.import_key(:scope, 'F', NULL, 'COLLATED', state => 'in_doubt');
SELECT try($$SELECT idempotency.import_key('collations'::loose, 'g', NULL, state => 'FAILED')$$);
SELECT key FROM idempotency.recover_next('collated'::loose, 2);
SELECT outcome FROM idempotency.recover(:scope, 'F');
SELECT key, state FROM idempotency.inspect(:scope, 'E');
SELECT idempotency.retain('collated', '30 days', :scope);
SELECT idempotency.erase(:scope, subject => 'ADA'), idempotency.erase(:scope, key => 'E');
SELECT idempotency.forget(:scope, 'a');
SELECT string_agg(key, ' ' ORDER BY key) FROM idempotency.idempotency_keys WHERE scope = 'collations';

SELECT idempotency.derive_key(:scope, 'a') = idempotency.derive_key('collations', 'a'),
       idempotency.fingerprint('{"a": 1, "A": 2}', ARRAY['a'::loose]) = idempotency.fingerprint('{"A": 2}');
SELECT idempotency.fingerprint_request(body, type::loose, '/p?a=1&A=2', '{/a}')
       = idempotency.fingerprint_request(body, type, '/p?a=1&A=2', '{/a}')
  FROM (VALUES ('{"a": 1, "A": "é"}'::bytea, 'application/json'), ('a=1&A=%41', 'application/x-www-form-urlencoded'),
               ('--b--', 'multipart/mixed; boundary=b')) requests (body, type);

DELETE FROM idempotency.idempotency_keys WHERE scope = 'collations';
DROP FUNCTION collated_work;
DROP DOMAIN loose;
DROP COLLATION any_case;
