# When the launcher and its worker run, stop and come back.
use strict;
use warnings;

use IdempotencyTest qw(start_node wait_until);
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils qw(slurp_file system_or_bail);
use Test::More;
use WorkerTest qw(
  add_expired add_slow_backlog count_keys create_database set_settings
  launcher_pid wait_for_empty wait_for_worker);

# Two slots are all that the purge needs.
my $node = start_node('main', init => [ allows_streaming => 1 ], conf => <<'CONF');
max_worker_processes = 2
max_logical_replication_workers = 0
idempotency.purge_interval = 0
idempotency.purge_time_budget = 1h
CONF
my $ours = q{FROM pg_stat_activity WHERE backend_type LIKE 'pg_idempotency%'};

add_expired($node, 'postgres', 10);
$node->backup('expired');

# A parallel query takes the second slot.
my $force_parallel =
  $node->pg_version < 16 ? 'force_parallel_mode' : 'debug_parallel_query';
my $session = $node->background_psql('postgres', on_error_stop => 0);
my $session_pid = $session->query_safe('SELECT pg_backend_pid()');
$session->query_until(qr/started/x, <<"SQL");
SET $force_parallel = on;
\\echo started
SELECT pg_sleep(3600);
SQL
wait_until($node, 'postgres',
	"SELECT count(*) = 1 FROM pg_stat_activity WHERE leader_pid = $session_pid");

my $launcher = launcher_pid($node);
my $no_slot = qr/WARNING:\s+no\ background\ worker\ slot\ is\ free/x;
my $started = time;
set_settings($node, purge_interval => '10ms');
$node->wait_for_log($no_slot);
is(count_keys($node, 'postgres'), 10, 'no free slot is a warning');

$node->safe_psql('postgres', "SELECT pg_cancel_backend($session_pid)");
$session->quit;
wait_for_empty($node, 'postgres');
is(launcher_pid($node), $launcher, 'and the same launcher tries again');
my $warnings = () = slurp_file($node->logfile) =~ /$no_slot/gx;
cmp_ok($warnings, '<=', 1 + (time - $started) / 60, 'one warning a minute');

set_settings($node, purge_interval => '100ms');
create_database($node, 'shop');
add_slow_backlog($node, 'shop');

my $worker = wait_for_worker($node, 'shop');
$node->safe_psql('postgres', "SELECT pg_terminate_backend($worker, 180000)");
isnt(wait_for_worker($node, 'shop'), $worker, 'a terminated worker is replaced');

$worker = wait_for_worker($node, 'shop');
$node->safe_psql('postgres', "SELECT pg_terminate_backend($launcher, 180000)");
ok( $node->poll_query_until(
		'postgres', "SELECT count(*) = 0 $ours AND pid = $worker"),
	'a terminated launcher takes its worker along');
isnt(launcher_pid($node), $launcher, 'and comes back');

for my $mode (qw(fast smart))
{
	wait_for_worker($node, 'shop');
	my $log_start = -s $node->logfile;
	$node->stop($mode);
	$node->start;
	ok( $node->log_contains(qr/database\ system\ was\ shut\ down\ at/x, $log_start),
		"a $mode shutdown during a purge is clean");
}
$node->stop;

# pg_upgrade starts the server with -b.
for my $case ([ normal => q{}, 1 ], [ upgrade => '-b', 0 ])
{
	my ($name, $option, $expected) = @{$case};
	my $log = $node->basedir . "/$name.log";
	my @pg_ctl = ('pg_ctl', '--silent', '--pgdata', $node->data_dir);

	system_or_bail(@pg_ctl, '--log', $log,
		'--options', "$option -c log_min_messages=debug1", 'start');
	system_or_bail(@pg_ctl, 'stop');
	my $registered = () = slurp_file($log) =~
	  /registering\ background\ worker\ "pg_idempotency\ launcher"/gx;
	is($registered, $expected, "launchers in $name mode: $expected");
}

my $standby = PostgreSQL::Test::Cluster->new('standby');
$standby->init_from_backup($node, 'expired', has_streaming => 1);
$standby->append_conf('postgresql.conf', 'idempotency.purge_interval = 100ms');
$standby->start;
is(count_keys($standby, 'postgres'), 10, 'a standby keeps its records');
is($standby->safe_psql('postgres', "SELECT count(*) $ours"),
	0, 'and runs no launcher');
$standby->promote;
wait_for_empty($standby, 'postgres');
is($standby->safe_psql('postgres', 'SELECT purged FROM idempotency.health'),
	10, 'until it is promoted');

$standby->stop;
done_testing();
