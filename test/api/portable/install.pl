# sql/portable.sql is current, and installs safely without a superuser.
use strict;
use warnings;


use IdempotencyTest qw(source_path sqlstate start_node);
use PostgreSQL::Test::Utils qw(run_command slurp_file);
use Test::More;

my $script = slurp_file(source_path('sql/portable.sql'));
my ($assembled) = run_command([ source_path('sql/assemble'), 'portable' ]);
ok($assembled =~ s/\s+\z//xr eq $script =~ s/\s+\z//xr,
	'sql/portable.sql is what "make portable" writes');

my $node = start_node('install', edition => 'none', preload => 0);
$node->safe_psql('postgres', 'CREATE ROLE owner; CREATE ROLE app; CREATE ROLE stranger');

sub new_database
{
	my ($name) = @_;
	$node->safe_psql('postgres', "CREATE DATABASE $name OWNER owner");
	return $name;
}

sub is_installed
{
	my ($database) = @_;
	return $node->safe_psql($database,
		q{SELECT to_regclass('idempotency.policies') IS NOT NULL});
}

# EXECUTE hands the server the text untouched, as a driver would.
my $db = new_database('driver');
$node->safe_psql($db, "SET ROLE owner; DO \$t\$ BEGIN EXECUTE \$f\$$script\$f\$; END \$t\$");
is(is_installed($db), 't', 'the owner installs it without psql\'s help');
is(sqlstate($node, $db, "SET ROLE owner; $script"), '00000', 'a second run does no harm');
is(sqlstate($node, $db, q{SET ROLE stranger; SELECT idempotency.first_time('s', 'k')}),
	'42501', 'other roles get no access');
is( $node->safe_psql(
		$db, q{SET ROLE stranger;
		SELECT length(idempotency.fingerprint('{"a": 1}')), idempotency.derive_key('s', 'k') IS NOT NULL}),
	'32|t',
	'except to the pure functions');

$db = new_database('migration');
is( $node->safe_psql(
		$db, "SET ROLE owner; BEGIN; SET LOCAL search_path = mine; $script SHOW search_path; ROLLBACK"),
	'mine',
	'it leaves the caller\'s search path alone');
is(is_installed($db), 'f', 'and rolls back with the caller\'s transaction');

$db = new_database('squatted');
$node->safe_psql($db, 'CREATE SCHEMA idempotency AUTHORIZATION stranger');
$node->psql($db, $script, on_error_stop => 0, stderr => \my $stderr);
like($stderr, qr/is not safe to install into/, 'another role\'s schema is refused');
is(is_installed($db), 'f', 'even by a client that carries on after errors');

# Every built-in name that the script mentions gets a twin that raises.
$db = new_database('shadowed');
$node->safe_psql(
	$db, "CREATE TABLE script AS SELECT \$f\$$script\$f\$ AS source;" . <<'SQL');
CREATE SCHEMA shadow;
GRANT USAGE ON SCHEMA shadow TO PUBLIC;
CREATE TABLE words AS
SELECT DISTINCT word FROM script, regexp_split_to_table(source, '\W+') word;
SET check_function_bodies = off;

SELECT format($$CREATE FUNCTION shadow.%I(%s) RETURNS boolean LANGUAGE plpgsql AS 'BEGIN RAISE ''shadowed''; END'$$,
              proname, oidvectortypes(proargtypes))
  FROM pg_proc
 WHERE pronamespace = 'pg_catalog'::regnamespace
   AND (proname IN (TABLE words) OR oid IN (SELECT oprcode FROM pg_operator))
   AND NOT EXISTS (SELECT FROM pg_type WHERE oid = ANY (proargtypes) AND typtype = 'p') \gexec

SELECT format('CREATE OPERATOR shadow.%s (LEFTARG = %s, RIGHTARG = %s, FUNCTION = shadow.%I)',
              oprname, oprleft::regtype, oprright::regtype, p.proname)
  FROM pg_operator o JOIN pg_proc p ON p.oid = oprcode
 WHERE oprkind = 'b' AND p.proargtypes[0] = oprleft AND p.proargtypes[1] = oprright
   AND EXISTS (SELECT FROM pg_proc s WHERE s.pronamespace = 'shadow'::regnamespace
                                       AND (s.proname, s.proargtypes) = (p.proname, p.proargtypes)) \gexec

SELECT format('CREATE DOMAIN shadow.%I AS point CHECK (false)', typname)
  FROM pg_type WHERE typnamespace = 'pg_catalog'::regnamespace AND typname IN (TABLE words) \gexec
SQL
my $shadowed = 'SET search_path = shadow, pg_catalog;';
is(sqlstate($node, $db, "$shadowed SELECT 1 = 1"), 'P0001', 'the twins are in the way');
$node->safe_psql($db, "SET ROLE owner; $shadowed $script SELECT idempotency.grant_access('app', 'operator')");
is( $node->safe_psql(
		$db, "SET ROLE app; $shadowed" . <<'SQL'),
SELECT token FROM idempotency.claim('s', 'k', idempotency.fingerprint('{"a": [1e30]}', '{b}'), subject => 'x') \gset
SELECT outcome FROM idempotency.claim('s', 'k', idempotency.fingerprint('{"a": [1e30]}'), wait => '5 ms');
SELECT idempotency.checkpoint('s', 'k', :'token', '1'), idempotency.extend('s', 'k', :'token'),
       idempotency.release('s', 'k', :'token') \gset
SELECT outcome FROM idempotency.recover('s', 'k');
SELECT token FROM idempotency.claim('s', 'k', idempotency.fingerprint('{"a": [1e30]}')) \gset
SELECT idempotency.complete('s', 'k', :'token', '2'), idempotency.derive_key('s', 'k'), idempotency.metrics() \gset
SELECT token FROM idempotency.claim('s', 'f', NULL) \gset
SELECT idempotency.fail('s', 'f', :'token') \gset
SELECT outcome FROM idempotency.verify('s', 'f', NULL);
SELECT idempotency.first_time('s', 'm'), idempotency.erase('s', subject => 'x'), idempotency.purge();
SELECT in_doubt FROM idempotency.health;
SQL
	"in_progress\navailable\nreplay\nt|1|0\n0",
	'neither the install nor any call follows the caller\'s search path');

done_testing();
