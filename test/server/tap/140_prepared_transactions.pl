# Prepared transactions hold their keys, through a crash too, and block no duplicate.
use strict;
use warnings;

use EveryState qw($TOKEN);
use IdempotencyTest qw(start_node sqlstate);
use Test::More;

my $node = start_node('prepared', conf => "max_prepared_transactions = 5\nidempotency.purge_interval = 0");
$node->safe_psql('postgres', q{CREATE FUNCTION echo(jsonb) RETURNS jsonb RETURN $1});

# A claim that waited for a prepared transaction would hit the lock timeout.
sub claims
{
	my ($scope) = @_;
	return $node->safe_psql(
		'postgres', qq{
		SET lock_timeout = '1s';
		SELECT string_agg(outcome || coalesce(' ' || result::text, ''), ', ' ORDER BY n)
		  FROM unnest('{new,event,finishing,released,expired,ran}'::text[]) WITH ORDINALITY k (key, n),
			   idempotency.claim('$scope', key, CASE key WHEN 'ran' THEN idempotency.fingerprint('3') END,
								 wait => '10 ms')});
}

for my $scope (qw(kept undone))
{
	$node->safe_psql(
		'postgres', qq{
		SELECT idempotency.claim('$scope', 'finishing', NULL, lease => '1 us', token => '$TOKEN');
		SELECT idempotency.release('$scope', 'released', token) FROM idempotency.claim('$scope', 'released', NULL);
		SELECT idempotency.first_time('$scope', 'expired', ttl => '1 us');
		BEGIN;
		SELECT idempotency.complete('$scope', key, token, '1')
		  FROM unnest('{new,released,expired}'::text[]) key, idempotency.claim('$scope', key, NULL);
		SELECT idempotency.first_time('$scope', 'event');
		SELECT idempotency.complete('$scope', 'finishing', '$TOKEN', '2');
		SELECT idempotency.run('$scope', 'ran', '3', 'echo');
		PREPARE TRANSACTION '$scope';});
}

for my $when ('once prepared', 'after a crash')
{
	is(claims($_), join(', ', ('in_progress') x 6), "$when: the keys of \"$_\" are in progress") for qw(kept undone);
	is(sqlstate($node, 'postgres', "SELECT idempotency.first_time('kept', 'event', wait => '10 ms')"),
		'ID003', "$when: first_time does not call the message handled");
	is( $node->safe_psql(
			'postgres', q{
			SET lock_timeout = '1s';
			SELECT outcome FROM idempotency.recover('kept', 'finishing');
			SELECT idempotency.purge();}),
		"in_progress\n0",
		"$when: recover and purge leave them alone");
	$node->stop('immediate');
	$node->start;
}

$node->safe_psql('postgres', "COMMIT PREPARED 'kept'; ROLLBACK PREPARED 'undone'");
is(claims('kept'), 'replay 1, replay, replay 2, replay 1, replay 1, replay 3', 'COMMIT PREPARED records the results');
is(claims('undone'), 'acquired, acquired, in_doubt, acquired, acquired, acquired', 'ROLLBACK PREPARED leaves no trace');

done_testing();
