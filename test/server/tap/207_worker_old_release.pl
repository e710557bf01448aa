# Between the restart and ALTER EXTENSION UPDATE, this library serves older SQL.
use strict;
use warnings;

use EveryState qw(add_every_state every_outcome $OUTCOMES);
use IdempotencyTest qw(source_path start_node wait_until);
use Test::More;
use WorkerTest qw(set_settings);

my $node = start_node('old', edition => 'none', conf => 'idempotency.purge_interval = 0');
my @releases = map { /--([\d.]+)[.]sql\z/x } glob source_path('sql/released/portable--*');

for my $release (@releases)
{
	$node->safe_psql('postgres', qq{CREATE DATABASE "$release"});
	$node->safe_psql($release, "CREATE EXTENSION pg_idempotency VERSION '$release'");
	add_every_state($node, $release);
	is(every_outcome($node, $release), $OUTCOMES, "$release: every outcome is given");
	is( $node->safe_psql(
			$release, q{
			SELECT outcome FROM idempotency.claim('s', 'k', NULL);
			SELECT idempotency._claim('s', 'binary', NULL, '') IS NOT NULL, idempotency.first_time('s', 'message')}),
		"acquired\nt|t",
		"$release: claims without options work");
}

set_settings($node, purge_interval => '1s');
for my $release (@releases)
{
	wait_until($node, $release, 'SELECT purged > 0 OR last_error IS NOT NULL FROM idempotency.health');
	is( $node->safe_psql(
			$release, q{
			SELECT last_error, (SELECT count(*) FROM idempotency.idempotency_keys WHERE key = 'expired') FROM idempotency.health}),
		'|0',
		"$release: the worker purges");
	is(every_outcome($node, $release), $OUTCOMES, "$release: and leaves what is live");
	like($node->safe_psql($release, 'TABLE idempotency.ttl_report; SELECT idempotency.metrics()'),
		qr/operation="pay"/x, "$release: the counters can be read");
}

done_testing();
