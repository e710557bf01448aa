# Autovacuum follows the worker, so the table's size levels off.
use strict;
use warnings;

use IdempotencyTest qw(start_node wait_until);
use Test::More;
use WorkerTest qw(add_expired wait_for_empty);

# One batch and no ANALYZE: a vacuum or an analysis that overlaps a delete can
# overwrite the count of dead rows.
my $node = start_node('main', conf => <<'CONF');
autovacuum_naptime = 1s
autovacuum_vacuum_cost_delay = 0
autovacuum_vacuum_insert_threshold = -1
autovacuum_analyze_threshold = 1000000
idempotency.purge_batch_size = 10000
idempotency.purge_interval = 100ms
CONF

my $rows = 5_000;
my $table = q{FROM pg_stat_all_tables WHERE relname = 'idempotency_keys'};
my @sizes;

for my $cycle (1 .. 3)
{
	add_expired($node, 'postgres', $rows);
	wait_for_empty($node, 'postgres');
	ok( $node->poll_query_until(
			'postgres', "SELECT n_tup_del = $cycle * $rows $table"),
		"cycle $cycle: the statistics count the worker's deletes");

	# Fewer dead rows than autovacuum_vacuum_threshold may be left.
	wait_until($node, 'postgres',
		"SELECT autovacuum_count >= $cycle AND n_dead_tup <= 50 $table");
	push @sizes, $node->safe_psql('postgres', "SELECT pg_relation_size(relid) $table");
}

cmp_ok($sizes[-1], '<', 1.5 * $sizes[0], 'new records reuse the space');

$node->stop;
done_testing();
