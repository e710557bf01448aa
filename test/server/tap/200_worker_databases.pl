# The worker finds every database by itself, and follows its settings.
use strict;
use warnings;

use IdempotencyTest qw(start_node wait_until);
use Test::More;
use WorkerTest qw(
  add_expired add_slow_backlog count_keys create_database set_settings
  launcher_pid wait_for_empty wait_for_round wait_for_worker);

my $node = start_node('main', conf => 'idempotency.purge_interval = 0');
my $launcher = launcher_pid($node);

create_database($node, $_) for qw(shop disabled closed);
add_expired($node, $_, 10) for qw(postgres shop disabled closed);
$node->safe_psql('postgres', <<'SQL');
ALTER DATABASE disabled SET idempotency.purge_enabled = off;
ALTER DATABASE closed ALLOW_CONNECTIONS false;
CREATE DATABASE plain;
SQL

# A table of the same name that is not the extension's.
$node->safe_psql('plain', <<'SQL');
CREATE SCHEMA idempotency;
CREATE TABLE idempotency.idempotency_keys AS
SELECT now() - interval '1 day' AS purge_after, now() - interval '1 day' AS expires_at;
SQL

is(count_keys($node, 'shop'), 10, 'an interval of 0 purges nothing');

set_settings($node, purge_interval => '100ms');
wait_for_empty($node, 'postgres');
wait_for_round($node);
is(count_keys($node, 'shop'), 0, 'a reload starts the purge in every database');
is(count_keys($node, 'disabled'), 10, 'but not where purge_enabled is off');
is(count_keys($node, 'plain'), 1, 'nor where the extension is absent');

create_database($node, 'later');
add_expired($node, 'later', 10);
$node->safe_psql('postgres', <<'SQL');
ALTER DATABASE disabled RESET idempotency.purge_enabled;
ALTER DATABASE closed ALLOW_CONNECTIONS true;
SQL
wait_for_round($node);
is(count_keys($node, 'later'), 0, 'a database created later is found');
is(count_keys($node, 'disabled'), 0, 'so is one that is enabled again');
is(count_keys($node, 'closed'), 0, 'and one that accepts connections again');

# From here on, only a reload can end this worker's visit.
set_settings($node, purge_time_budget => '1h');
add_slow_backlog($node, 'shop');
for my $case ([ purge_enabled => 'off', 'on' ], [ purge_interval => 0, '100ms' ])
{
	my ($setting, $off, $on) = @{$case};
	my $worker = wait_for_worker($node, 'shop');

	set_settings($node, $setting => $off);
	wait_until($node, 'postgres',
		"SELECT count(*) = 0 FROM pg_stat_activity WHERE pid = $worker");
	cmp_ok(count_keys($node, 'shop'), '>', 0, "$setting = $off ends a visit");
	set_settings($node, $setting => $on);
}

is(launcher_pid($node), $launcher, 'one launcher did all of this');
ok(!$node->log_contains(qr/WARNING|ERROR|FATAL/x), 'and logged no complaint');

$node->stop;
done_testing();
