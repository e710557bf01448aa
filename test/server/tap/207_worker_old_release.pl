# Between the restart and ALTER EXTENSION UPDATE, this library serves 1.0's SQL.
use strict;
use warnings;

use EveryState qw(add_every_state every_outcome $OUTCOMES);
use IdempotencyTest qw(start_node wait_until);
use Test::More;
use WorkerTest qw(set_settings);

my $node = start_node('old', edition => 'none', conf => 'idempotency.purge_interval = 0');
$node->safe_psql('postgres', "CREATE EXTENSION pg_idempotency VERSION '1.0'");

add_every_state($node, 'postgres');
is(every_outcome($node, 'postgres'), $OUTCOMES, 'every outcome is given');

set_settings($node, purge_interval => '1s');
wait_until($node, 'postgres', 'SELECT purged > 0 OR last_error IS NOT NULL FROM idempotency.health');
is( $node->safe_psql(
		'postgres', q{
		SELECT last_error, (SELECT count(*) FROM idempotency.idempotency_keys WHERE key = 'expired') FROM idempotency.health}),
	'|0',
	'the worker purges');
is(every_outcome($node, 'postgres'), $OUTCOMES, 'and leaves what is live');
like($node->safe_psql('postgres', 'SELECT idempotency.metrics()'), qr/operation="pay"/x, 'the counters can be read');

done_testing();
