# A restore that leaves the rights out opens nothing, and the owner of a
# database can dump it.
use strict;
use warnings;

use EveryState qw(add_every_state stored_rows $TOKEN);
use IdempotencyTest qw(source_path start_node sqlstate);
use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;

my $node = start_node('main', edition => 'none', conf => 'idempotency.purge_interval = 0');
my $script = slurp_file(source_path('sql/portable.sql'));
my $dump = $node->basedir . '/dump';

$node->safe_psql('postgres', 'CREATE ROLE owner LOGIN; CREATE ROLE app; CREATE ROLE reader IN ROLE pg_read_all_data');

sub new_database
{
	my ($name, $sql) = @_;

	$node->safe_psql('postgres', "CREATE DATABASE $name OWNER owner");
	$node->safe_psql($name, $sql);
	return $name;
}

sub restored_without_rights
{
	my ($name, $sql, $defaults) = @_;

	add_every_state($node, new_database($name, $sql));
	$node->command_ok([ qw(pg_dump -Fc --no-acl --no-owner -f), $dump, $name ], "$name: dump");
	$node->command_ok([ qw(pg_restore --exit-on-error --no-owner -U owner -d), new_database("${name}_copy", $defaults // q{}), $dump ],
		"$name: restore");
	return "${name}_copy";
}

my $open = q{SELECT string_agg(proname, ' ' ORDER BY proname) FROM pg_proc
	WHERE pronamespace = 'idempotency'::regnamespace AND has_function_privilege('public', oid, 'EXECUTE')};
my $copy = restored_without_rights('portable', $script);
my $open_when_fresh = $node->safe_psql('portable', $open);
my $rows = stored_rows($node, $copy);

my @calls = split /\n/x, $node->safe_psql('portable', <<'SQL');
SELECT format('idempotency.%I(%s)', proname,
              (SELECT string_agg('NULL::' || type::regtype, ', ') FROM unnest(proargtypes) type))
  FROM pg_proc
 WHERE pronamespace = 'idempotency'::regnamespace AND prosecdef AND NOT has_function_privilege('public', oid, 'EXECUTE')
SQL
cmp_ok(scalar @calls, '>', 30, 'there are functions that run as their owner');
push @calls, q{idempotency.forget('states', 'completed')}, q{idempotency.claim('states', 'completed', sha256('request'), 'pay')},
  "idempotency.complete('states', 'running', '$TOKEN')", q{idempotency.http_begin('s', 'k', 'POST', '/')};
for my $call (@calls)
{
	$node->psql($copy, "SET ROLE reader; SELECT $call", stderr => \my $stderr);
	like($stderr, qr/refuses\ calls.*portable[.]sql/sx, "$call is refused, and the error names the fix");
}
is(sqlstate($node, $copy, "SET ROLE reader; $script"), '42501', 'only the owner repairs');

$node->safe_psql($copy, "SET ROLE owner; $script SELECT idempotency.grant_access('app', 'application')");
is($node->safe_psql($copy, $open), $open_when_fresh, 'the script closes the functions');
is(stored_rows($node, $copy), $rows, 'no record has changed');
is(sqlstate($node, $copy, q{SET ROLE reader; SELECT idempotency.forget('states', 'completed')}), '42501', 'a reader cannot forget');
is($node->safe_psql($copy, q{SET ROLE app; SELECT outcome FROM idempotency.claim('states', 'completed', sha256('request'), 'pay')}),
	'replay', 'and the application works again');

for my $release (qw(1.0 1.1))
{
	my $old = restored_without_rights('old_' . $release =~ tr/./_/r, slurp_file(source_path("sql/released/portable--$release.sql")));

	$node->safe_psql($old, "SET ROLE owner; $script");
	is($node->safe_psql($old, $open), $open_when_fresh, "an update closes what a restore of $release left open");
}

my %defaults = (generous => 'GRANT ALL ON %s TO app', strict => 'REVOKE ALL ON %s FROM PUBLIC');
for my $name (sort keys %defaults)
{
	my $database = restored_without_rights($name, $script,
		join q{;}, map { sprintf "ALTER DEFAULT PRIVILEGES FOR ROLE owner $defaults{$name}", $_ } qw(FUNCTIONS TABLES));

	$node->safe_psql($database, "SET ROLE owner; $script");
	is($node->safe_psql($database, $open), $open_when_fresh, "$name default privileges: PUBLIC has what it should");
	is(sqlstate($node, $database, "SET ROLE app; $_"), '42501', "$name default privileges: no role gains: $_")
	  for q{SELECT idempotency.erase_scope('states')}, 'TABLE idempotency.idempotency_keys';
	is( $node->safe_psql(
			$database, q{SELECT idempotency.grant_access('app', 'application') \gset
			SET ROLE app; SELECT idempotency.first_time('s', 'k')}),
		't',
		"$name default privileges: a level works");
}

my %extensions = (
	fresh => 'CREATE EXTENSION pg_idempotency',
	updated => q{CREATE EXTENSION pg_idempotency VERSION '1.1'; ALTER EXTENSION pg_idempotency UPDATE},
	with_an_operator => q{CREATE EXTENSION pg_idempotency VERSION '1.1'; SELECT idempotency.grant_access('app', 'operator');
		ALTER EXTENSION pg_idempotency UPDATE; SELECT idempotency.update_access()});
for my $name (sort keys %extensions)
{
	add_every_state($node, new_database($name, $extensions{$name}));
	$node->command_ok([ qw(pg_dump -U owner -Fc -f), $dump, $name ], "$name: the database's owner dumps the extension");
	$node->command_ok([ qw(pg_restore --exit-on-error -d), new_database("${name}_copy", q{}), $dump ], "$name: restore");
	is(stored_rows($node, "${name}_copy"), stored_rows($node, $name), "$name: with its keys");
}

done_testing();
