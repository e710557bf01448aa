# A worker with a large backlog gives way to commands that need it gone.
use strict;
use warnings;

use IdempotencyTest qw(install_edition sqlstate start_node wait_until);
use Test::More;
use WorkerTest qw(
  add_expired add_slow_backlog count_keys create_database
  wait_for_empty wait_for_round wait_for_worker);

# With this budget, a worker that did not give way would outlast the test.
my $node = start_node('main', conf => <<'CONF');
idempotency.purge_interval = 100ms
idempotency.purge_time_budget = 1h
CONF

create_database($node, 'shop');
add_slow_backlog($node, 'shop');

wait_for_worker($node, 'shop');
is(sqlstate($node, 'postgres', 'ALTER DATABASE shop RENAME TO store'),
	'00000', 'a database can be renamed');

wait_for_worker($node, 'store');
is(sqlstate($node, 'postgres', 'CREATE DATABASE copy TEMPLATE store'),
	'00000', 'and copied');

# The copy has the backlog, but not the small batches that let a worker leave.
$node->safe_psql('postgres', 'DROP DATABASE copy WITH (FORCE)');

# An open transaction stands in for a copy that takes hours.
wait_for_worker($node, 'store');
my $session = $node->background_psql('postgres');
my $log_start = -s $node->logfile;
$session->query_safe('BEGIN; ALTER DATABASE store RENAME TO shop');
wait_for_round($node);
ok( !$node->log_contains(qr/lock\ timeout/x, $log_start),
	'while one database is locked, the others are purged without waiting');
$session->query_safe('ROLLBACK');
$session->quit;

wait_for_worker($node, 'store');
is(sqlstate($node, 'postgres', 'DROP DATABASE store'),
	'00000', 'a database can be dropped');

$node->safe_psql('postgres', 'CREATE ROLE tenant');
$node->safe_psql('postgres', 'CREATE DATABASE rented OWNER tenant');
install_edition($node, 'rented', 'extension');
add_slow_backlog($node, 'rented');
wait_for_worker($node, 'rented');
is(sqlstate($node, 'postgres', 'SET ROLE tenant; DROP DATABASE rented WITH (FORCE)'),
	'00000', 'also with FORCE, by an owner who is no superuser');

create_database($node, 'shop');
add_slow_backlog($node, 'shop');
wait_for_worker($node, 'shop');
is(sqlstate($node, 'shop', 'DROP EXTENSION pg_idempotency'),
	'00000', 'the extension can be dropped');
wait_for_round($node);

install_edition($node, 'shop', 'extension');
add_expired($node, 'shop', 10);
wait_for_round($node);
is(count_keys($node, 'shop'), 0, 'and is purged once it is created again');
is($node->safe_psql('shop', 'SELECT last_error FROM idempotency.health'),
	q{}, 'with no error left behind');

# A lock on the table that stays must not hold up the other databases.
$session = $node->background_psql('shop');
$session->query_safe('BEGIN; LOCK idempotency.idempotency_keys IN SHARE MODE');
wait_until($node, 'shop',
	'SELECT last_error IS NOT NULL FROM idempotency.health');
add_expired($node, 'postgres', 1);
wait_for_empty($node, 'postgres');
like(
	$node->safe_psql('shop', 'SELECT last_error FROM idempotency.health'),
	qr/lock\ timeout/x,
	'the worker gives up on a locked table, and says so');
ok( $node->log_contains(
		qr/CONTEXT:\s+purging\ idempotency\ keys\ in\ database\ "shop"/x),
	'the log names the database');
$session->quit;
ok( $node->poll_query_until(
		'shop', 'SELECT last_error IS NULL FROM idempotency.health'),
	'the next good visit clears the error');

$node->safe_psql('shop',
	'ALTER TABLE idempotency.idempotency_keys ALTER status TYPE bigint');
add_expired($node, 'shop', 10);
wait_for_round($node);
is(count_keys($node, 'shop'), 10, 'an altered table is left alone');
like(
	$node->safe_psql('shop', 'SELECT last_error FROM idempotency.health'),
	qr/idempotency_keys/x,
	'and reported');

$node->stop;
done_testing();
