# pg_dump and restore, with a record in every state.
use strict;
use warnings;

use EveryState qw(add_every_state every_outcome stored_rows $OUTCOMES $TOKEN);
use IdempotencyTest qw(start_node sqlstate);
use Test::More;

my $node = start_node('dumped', conf => 'idempotency.purge_interval = 0');
my $dump = $node->basedir . '/dump';

add_every_state($node, 'postgres');
$node->safe_psql(
	'postgres', q{
	CREATE ROLE shop LOGIN;
	SELECT idempotency.grant_access('shop', 'application');
	CREATE INDEX by_subject ON idempotency.idempotency_keys (scope, subject);});
my $rows = stored_rows($node, 'postgres');

my %methods = (
	plain => [ [], [qw(psql -Xq -v ON_ERROR_STOP=1 -f)] ],
	inserts => [ ['--column-inserts'], [qw(psql -Xq -v ON_ERROR_STOP=1 --single-transaction -f)] ],
	parallel => [ [qw(--format=directory --jobs=2)], [qw(pg_restore --exit-on-error --jobs=2)] ]);

for my $method (sort keys %methods)
{
	my ($options, $restore) = @{ $methods{$method} };

	$node->safe_psql('postgres', "CREATE DATABASE \"$method\"");
	$node->command_ok([ 'pg_dump', @{$options}, '-f', "$dump.$method", 'postgres' ], "$method: dump");
	$node->command_ok([ $restore->[0], '-d', $method, @{$restore}[ 1 .. $#{$restore} ], "$dump.$method" ],
		"$method: restore");

	is(stored_rows($node, $method), $rows, "$method: keys and policies are the same");
	is(every_outcome($node, $method), $OUTCOMES, "$method: so are the outcomes");
	is( $node->safe_psql(
			$method, qq{
			SET ROLE shop;
			SELECT count(*) FROM idempotency.complete('states', 'running', '$TOKEN');
			SELECT attempt, checkpoint FROM idempotency.claim('states', 'released', sha256('request'), 'pay');
			SELECT date_trunc('day', expires_at - now()) FROM idempotency.claim('shop', 'new', NULL, 'pay');}),
		qq{1\n2|{"step": 2}\n4 days},
		"$method: the application's rights, token, checkpoint and policy still hold");
	is(sqlstate($node, $method, q{SET ROLE shop; SELECT idempotency.erase_scope('states')}),
		'42501', "$method: and it has gained no right");
	is( $node->safe_psql(
			$method, q{
			SELECT * FROM idempotency.access;
			SELECT idempotency.purge();
			SELECT outcome, attempt FROM idempotency.recover('states', 'in_doubt');}),
		"shop|application\n1\nacquired|2",
		"$method: the operator's calls work");
	is($node->safe_psql($method, "SELECT to_regclass('idempotency.by_subject') IS NULL"),
		't', "$method: an added index is left out, as the manual warns");
}

done_testing();
