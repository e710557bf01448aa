# Between the restart and ALTER EXTENSION UPDATE, today's library serves 1.0's
# SQL: it passes that release's own tests, and its worker purges.
use strict;
use warnings;

use File::Basename qw(basename dirname);
use IdempotencyTest qw(source_path start_node wait_until);
use IPC::Run;
use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;
use UpdateTest qw(%INSTALL_OLD);
use WorkerTest qw(add_expired count_keys set_settings);

my $node = start_node(
	'old_sql',
	edition => 'none',
	init => [ extra => [ '--encoding=UTF8', '--no-locale' ] ],
	conf => "max_prepared_transactions = 10\nmax_connections = 30\nwal_level = replica");

sub old_database
{
	my ($database) = @_;

	$node->safe_psql('postgres', "CREATE DATABASE $database");
	$node->safe_psql($database, $INSTALL_OLD{extension});
	return $database;
}

for my $suite ([qw(regress pg_regress sql)], [qw(isolation pg_isolation_regress specs)])
{
	my ($name, $driver, $folder) = @{$suite};
	my $input = source_path("test/release/1.0/$name");
	my $output = $node->basedir . "/$name";
	my @tests = map { basename($_) =~ s/\.\w+\z//rx } glob qq{"$input/$folder/*"};
	my $report;

	mkdir $output or die "cannot create $output: $!\n";
	ok( IPC::Run::run(
			[
				dirname($ENV{PG_REGRESS}) . "/../$name/$driver", '--use-existing', '--bindir=',
				'--host=' . $node->host, '--port=' . $node->port, '--dbname=' . old_database($name),
				"--inputdir=$input", "--outputdir=$output", @tests
			],
			'>&', \$report),
		"1.0's $name tests pass") or diag($report, slurp_file("$output/regression.diffs"));
	is($node->safe_psql($name, q{SELECT extversion FROM pg_extension WHERE extname = 'pg_idempotency'}),
		'1.0', 'and they ran on its SQL');
}

my $database = old_database('purged');

$node->safe_psql($database, q{SELECT idempotency.first_time('s', 'live')});
add_expired($node, $database, 2500);
add_expired($node, $database, 1, state => 'processing');
set_settings($node, purge_interval => '1s');
wait_until($node, $database, 'SELECT purged = 2500 FROM idempotency.health');
is(count_keys($node, $database), 2, 'the worker purges all but the live record and the one in doubt');

is( $node->safe_psql(
		$database, q{
		SELECT preloaded, last_error, in_doubt FROM idempotency.health;
		SELECT acquired, completed FROM idempotency.stats;
		SELECT ttl FROM idempotency.ttl_report;
		SELECT idempotency.metrics() ~ 'idempotency_purged_total\S* 2500\n'}),
	"t||1\n1|1\n1 day\nt",
	'1.0\'s views read the counters');

done_testing();
