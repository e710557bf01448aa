# The parts that sql/split writes do what the whole script does, and until the
# last has run they change nothing of the product.
use strict;
use warnings;

use IdempotencyTest qw(source_path sqlstate);
use List::Util qw(max);
use PostgreSQL::Test::Utils qw(run_command slurp_file);
use Test::More;
use UpdateTest qw(start_server new_database catalog start_waiting finish %INSTALL_OLD %INSTALL $RELEASE);

my $node = start_server('parts');
my $as_owner = 'SET ROLE portable; SET client_min_messages = warning;';

$node->safe_psql('postgres', 'CREATE ROLE stranger');

sub split_script
{
	my (@bytes) = @_;
	my ($names) = run_command([ source_path('sql/split'), $node->basedir . '/parts', @bytes ]);

	return map { slurp_file($_) } split /\n/x, $names;
}

sub pieces_in
{
	my ($database) = @_;
	return $node->safe_psql($database, 'SELECT count(*) FROM pg_largeobject_metadata');
}

my $fresh = catalog($node, new_database($node, 'portable', 'fresh', $INSTALL{portable}));

sub is_complete
{
	my ($database, $name) = @_;

	is_deeply(catalog($node, $database), $fresh, "$name: the catalog is a fresh one");
	is(pieces_in($database), 0, "$name: no piece is left");
	return;
}

my @parts = split_script();
my @early = @parts[ 0 .. $#parts - 1 ];

cmp_ok(max(map { length } @parts), '<', 65_536, 'each part is under 65,536 bytes');

my $database = new_database($node, 'portable', 'update', $INSTALL_OLD{portable});
my $old = catalog($node, $database);

$node->safe_psql($database, "$as_owner $_") for @early, @early;
is_deeply(catalog($node, $database), $old, 'before the last part, the database is still 1.0');
is(pieces_in($database), scalar @early, 'and a part that ran twice has one piece');
$node->safe_psql($database, "$as_owner $parts[-1]");
is_complete($database, 'an update');

is( $node->safe_psql($database, "SET ROLE stranger; BEGIN READ ONLY; SET LOCAL search_path = mine; $_ SHOW search_path"),
	'mine', 'afterwards a part does nothing')
  for @parts;

$database = new_database($node, 'portable', 'mistakes', q{});
$node->safe_psql($database, "SET ROLE stranger; @early");
$node->psql($database, "$as_owner $parts[-1]", stderr => \my $stderr);
like($stderr, qr/role\ portable\ has\ not\ run\ part\ 1\ /x, 'a missing part is named, and another role\'s does not count');
$node->safe_psql($database, 'DROP OWNED BY stranger');

is(sqlstate($node, $database, "$as_owner @parts" =~ s/one\ record\ for\ each\ key/one record for any key/rx),
	'22000', 'a part that was changed is refused');
is($node->safe_psql($database, q{SELECT to_regnamespace('idempotency')}), q{}, 'and nothing is installed');
$node->safe_psql($database, "$as_owner @parts" =~ s/\n/\r\n/grx);
is_complete($database, 'the right parts then, saved with CRLF');

my @small = split_script(10_000);

cmp_ok(max(map { length } @small), '<=', 10_000, 'the parts can be smaller');
is_complete(new_database($node, 'portable', 'small', "@small"), 'small parts');

$database = new_database($node, 'extension', 'refused', $INSTALL{extension});
is(sqlstate($node, $database, $parts[0]) . pieces_in($database), '550000', 'where the script is refused, so is the first part');

# The second run is at its first part while the first is at its last.
$database = new_database($node, 'portable', 'race', "@early");
my $gate = $node->background_psql($database);

$gate->query_safe('SELECT pg_advisory_lock(1)');
my $first = start_waiting($node, $database, "$as_owner BEGIN; $parts[-1] SELECT pg_advisory_lock(1); COMMIT");
my $second = start_waiting($node, $database, "$as_owner @parts SELECT idempotency.api_version()");
$gate->quit;
is(finish($first) . finish($second), $RELEASE, 'two runs at once both succeed');
is_complete($database, 'two runs');

done_testing();
