# The counters as shared memory: exact, capped, and kept apart by database.
use strict;
use warnings;

use IdempotencyTest qw(start_node);
use Test::More;
use WorkerTest qw(create_database set_settings);

my $cap = 20;
my $node = start_node('main', conf => <<"CONF");
idempotency.stats_max_operations = $cap
idempotency.purge_interval = 0
CONF
create_database($node, 'shop');

# Claim a new key for each of so many operations.
sub use_operations
{
	my ($database, $prefix, $count) = @_;

	$node->safe_psql($database, <<"SQL");
SELECT idempotency.claim('s', gen_random_uuid()::text, NULL, '$prefix' || n)
  FROM generate_series(1, $count) n
SQL
	return;
}

# The named rows, their claims, and the claims in the overflow row.
my $totals = <<'SQL';
SELECT count(operation), sum(acquired) FILTER (WHERE operation IS NOT NULL),
       sum(acquired) FILTER (WHERE operation IS NULL)
  FROM idempotency.stats
SQL

# Clients race to create the rows, to count in them, and to read them.
$node->pgbench(
	'--no-vacuum --client 4 --transactions 250 postgres',
	0, [], [], 'concurrent claims',
	{
		claims => <<"SQL" });
\\set operation random(1, 2 * $cap)
SELECT idempotency.first_time('s', gen_random_uuid()::text, NULL, 'op' || :operation);
SELECT count(*) FROM idempotency.stats;
SQL
is( $node->safe_psql(
		'postgres',
		'SELECT count(DISTINCT operation), count(*), sum(acquired), sum(completed) FROM idempotency.stats'),
	"$cap|" . ($cap + 1) . '|1000|1000',
	'no count is lost, and no operation has two rows');

my $session = $node->background_psql('postgres');
my $cached = q{SELECT idempotency.first_time('s', gen_random_uuid()::text, NULL, 'op1')};
$session->query_safe($cached);

my $before = $node->safe_psql('postgres', 'SELECT clock_timestamp()');
$node->safe_psql('postgres', 'SELECT idempotency.stats_reset()');
is($node->safe_psql('postgres', 'SELECT count(*) FROM idempotency.stats'),
	0, 'stats_reset() removes the rows');

use_operations('postgres', 'new', 4);
$session->query_safe($cached);
$session->quit;
is($node->safe_psql('postgres', $totals),
	'5|5|', 'which frees their places, also in an open connection');
is( $node->safe_psql(
		'postgres',
		"SELECT bool_and(stats_reset BETWEEN '$before' AND now()) FROM idempotency.stats"),
	't',
	'and stamps the new ones');

use_operations('shop', 'new', $cap) for 1 .. 2;
is($node->safe_psql('shop', $totals),
	'18|36|4', 'operations past half of the free places share the overflow row');
is($node->safe_psql('postgres', $totals),
	'5|5|', 'a database sees its own counters only');

$node->safe_psql('postgres', 'SELECT idempotency.stats_reset()');
is($node->safe_psql('shop', $totals), '18|36|4', 'and resets its own only');

use_operations('shop', 'flood', 20_000);
use_operations('postgres', 'modest', 10);
is($node->safe_psql('shop', 'SELECT count(operation) FROM idempotency.stats'),
	$cap, 'a flood of names gets no more than the cap');
is($node->safe_psql('postgres', $totals), '10|10|', 'and leaves room for another database');
$node->safe_psql('postgres', 'SELECT idempotency.stats_reset()');

# The launcher frees a dropped database's places.
$node->safe_psql('postgres', 'DROP DATABASE shop');
set_settings($node, purge_interval => '100ms');
ok( $node->poll_query_until('postgres', <<"SQL"), 'a dropped database gives its places back');
SELECT count(*) FROM generate_series(1, $cap) n,
       idempotency.claim('s', gen_random_uuid()::text, NULL, 'op' || n) \\gset
SELECT count(operation) = $cap FROM idempotency.stats
SQL

$node->restart;
is($node->safe_psql('postgres', 'SELECT count(*) FROM idempotency.stats'),
	0, 'a restart clears the counters');

$node->stop;
done_testing();
