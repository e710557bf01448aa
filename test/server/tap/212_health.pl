# The view "health", and what works without shared_preload_libraries.
use strict;
use warnings;

use IdempotencyTest qw(sqlstate start_node);
use Test::More;
use WorkerTest qw(add_expired create_database);

my $node = start_node('main', conf => 'idempotency.purge_interval = 0');
create_database($node, 'other');

sub health
{
	my ($columns, $database) = @_;
	return $node->safe_psql($database // 'postgres',
		"SELECT $columns FROM idempotency.health");
}

my $lag = q{date_trunc('hour', purge_lag)};

is( health('preloaded, last_purge_at, purged, purge_lag, last_error, in_doubt, oldest_in_doubt'),
	't||0|00:00:00||0|', 'a new installation');
my $empty_size = health('table_size');

add_expired($node, 'postgres', 2, state => 'processing', age => '9 hours');
add_expired($node, 'postgres', 500, age => '5 hours');
add_expired($node, 'postgres', 500, age => '2 hours');
$node->safe_psql('postgres', q{SELECT idempotency.claim('s', 'running', NULL, lease => '1 day')});

is(health($lag), '05:00:00', 'purge_lag passes over keys in doubt');
is(health(q{in_doubt, date_trunc('hour', now() - oldest_in_doubt)}),
	'2|1 day 09:00:00', 'which are counted, from the end of their lease');
cmp_ok(health('table_size'), '>', $empty_size, 'table_size follows the table');

my $before = $node->safe_psql('postgres', 'SELECT clock_timestamp()');
$node->safe_psql('postgres', 'SELECT idempotency.purge(500)');
is(health("purged, $lag, last_purge_at BETWEEN '$before' AND now()"),
	'500|02:00:00|t', 'purge() is recorded as the worker would be');
is(health('purged, last_purge_at', 'other'), '0|', 'in its own database only');

$node->append_conf('postgresql.conf', 'max_worker_processes = 0');
$node->restart;
like(health('preloaded, last_error', $_),
	qr/^t\|.*launcher\ could\ not\ be\ registered.*max_worker_processes/x,
	"a launcher without a slot is an error in database $_")
  for qw(postgres other);

$node->append_conf('postgresql.conf', <<'CONF');
shared_preload_libraries = ''
idempotency.purge_interval = 10ms
idempotency.default_ttl = 2h
CONF
$node->restart;

is( health("preloaded, last_purge_at, last_error, $lag, in_doubt"),
	'f|||02:00:00|2', 'without preloading, health says so and still reads the table');

for my $query ('TABLE idempotency.stats', 'TABLE idempotency.ttl_report',
	'SELECT idempotency.stats_reset()')
{
	my (undef, undef, $error) =
	  $node->psql('postgres', "\\set VERBOSITY verbose\n$query");
	like($error, qr/ERROR:\s+55000:.*HINT:.*shared_preload_libraries/sx,
		"$query says what is missing");
}

is( $node->safe_psql('postgres', <<'SQL'), 'replay|201|02:00:00', 'claims and settings work');
SELECT token FROM idempotency.claim('s', 'k', NULL) \gset
SELECT idempotency.complete('s', 'k', :'token', status => 201) \gset
SELECT outcome, status, date_trunc('hour', expires_at - created_at) FROM idempotency.claim('s', 'k', NULL);
SQL
is(sqlstate($node, 'postgres', q{SELECT idempotency.release('s', 'k', gen_random_uuid())}),
	'ID001', 'so do errors that would be counted');
is($node->safe_psql('postgres', 'SELECT idempotency.purge()'), 500, 'and purge()');
is(health('purge_lag'), '00:00:00', 'which ends the lag');

$node->stop;
done_testing();
