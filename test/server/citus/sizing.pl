# Measures what a key costs on Citus, for the estimate in docs/citus.md.  It
# reads CPU time from Linux's /proc.  KEYS sets the size of the run.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/lib";

use CitusTest qw(citus_is_installed set_up_keys start_cluster);
use IdempotencyTest qw(wait_until);
use List::Util qw(sum);
use POSIX qw(sysconf _SC_CLK_TCK);
use PostgreSQL::Test::Utils qw(append_to_file command_ok slurp_file);
use Test::More;

BAIL_OUT('Citus is not installed in this PostgreSQL') if !citus_is_installed();

my $keys = $ENV{KEYS} // 50_000;
my ($coordinator, @workers) = start_cluster(<<'CONF');
search_path = 'public, idempotency'
autovacuum = off
shared_buffers = 256MB
checkpoint_timeout = 1h
max_wal_size = 4GB
CONF
set_up_keys($coordinator);

my $script = $coordinator->basedir . '/key.pgbench';
append_to_file($script, <<'SQL');
\set tenant random(1000, 1099)
BEGIN;
SELECT key, token
  FROM (SELECT gen_random_uuid()::text) fresh (key),
       claim('tenant-' || :tenant, key, sha256(key::bytea), 'POST /payments', ttl => '1 s') \gset
SELECT complete('tenant-' || :tenant, :key, :token, status => 201, body => repeat('x', 200)::bytea);
COMMIT;
SQL

sub store_keys
{
	my ($count) = @_;
	return command_ok([ qw(pgbench -n -M prepared -U app -t), $count, '-f', $script, $coordinator->connstr('postgres') ],
		"$count keys");
}

# Microseconds of CPU time used by a server's processes, living or ended.
sub cpu_time
{
	my ($node) = @_;
	my ($postmaster) = slurp_file($node->data_dir . '/postmaster.pid') =~ /(\d+)/x;

	wait_until($node, 'postgres', q{SELECT count(*) = 0 FROM pg_stat_activity WHERE usename IN ('app', 'owner')});
	my @processes = ($postmaster, split q{ }, slurp_file("/proc/$postmaster/task/$postmaster/children"));
	my $ticks = sum map { (split q{ }, eval { slurp_file("/proc/$_/stat") } // '0 ' x 17)[ 13 .. 16 ] } @processes;
	return 1e6 * $ticks / sysconf(_SC_CLK_TCK);
}

sub on_workers
{
	my ($query) = @_;
	return sum map { $_->safe_psql('postgres', $query) } @workers;
}

sub meters
{
	return (cpu_time($coordinator), sum(map { cpu_time($_) } @workers),
		on_workers(q{SELECT pg_current_wal_insert_lsn() - '0/0'}));
}

# Returns what some work costs for each of its keys, in the order of meters().
sub cost_of
{
	my ($count, $work) = @_;
	my @before = meters();

	$work->();
	return map { ($_ - shift @before) / $count } meters();
}

my $costs = '%s: coordinator %.0f us, workers %.0f us, WAL %.0f bytes';

diag sprintf $costs, 'claim and complete', cost_of($keys, sub { store_keys($keys) });
diag sprintf '%s: %.0f bytes', $_,
  $coordinator->safe_psql('postgres',
	"SELECT sum(result::bigint) FROM run_command_on_shards('idempotency_keys', 'SELECT $_(''%s'')')") / $keys
  for qw(pg_table_size pg_indexes_size);

# So few keys that nearly each is the first on its page of the primary key.
my $few = int($keys / 500);
$_->safe_psql('postgres', 'CHECKPOINT') for @workers;
diag sprintf 'just after a checkpoint: WAL %.0f bytes', (cost_of($few, sub { store_keys($few) }))[2];

# A rewrite touches every page, so that the purge is not charged for full-page images.
wait_until($coordinator, 'postgres', 'SELECT max(expires_at) < now() FROM idempotency_keys');
$coordinator->safe_psql('postgres', 'VACUUM FULL idempotency_keys; ANALYZE idempotency_keys');
diag sprintf $costs, 'purge and vacuum', cost_of(
	$keys + $few,
	sub {
		my $batches = 'SELECT purge();' x (1 + ($keys + $few) / 10_000);

		is(sum(split /\n/x, $coordinator->safe_psql('postgres', $batches)), $keys + $few, 'all are purged');
		$coordinator->safe_psql('postgres', 'VACUUM idempotency_keys');
	});

done_testing();
