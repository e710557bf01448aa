# A lookup never misses a row that is being updated, on a standby either.
#
# It takes a commit between reading the index and reading the table.  That is
# rare in the fault harness, so here one key gets all the updates, and an index
# on the deadline gives each of them a new index entry.
use strict;
use warnings;

use IdempotencyTest qw(start_node);
use IPC::Run;
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils qw(append_to_file);
use Test::More;

my $primary = start_node('primary', init => [ allows_streaming => 1 ], conf => 'hot_standby_feedback = on');
my $token = $primary->safe_psql(
	'postgres', q{
	CREATE INDEX ON idempotency.idempotency_keys (lease_until);
	SELECT token FROM idempotency.claim('shop', 'k', NULL, lease => '1 h');});

$primary->backup('base');
my $standby = PostgreSQL::Test::Cluster->new('standby');
$standby->init_from_backup($primary, 'base', has_streaming => 1);
$standby->start;

my $script = $primary->basedir . '/heartbeat.sql';
append_to_file($script, "SELECT idempotency.extend('shop', 'k', '$token', '1 h')");
my $heartbeats =
  IPC::Run::start([ qw(pgbench -n -M prepared -T 600 -f), $script, $primary->connstr('postgres') ], '>&', \my $output);
END { local $? = $?; $heartbeats->kill_kill if $heartbeats; }

# Goes on until it has met many versions, however slowly they are written.
my $lookups = q{
	SET statement_timeout = '5 min';
	DO $$
	DECLARE
		answer idempotency.claim_result;
		previous timestamptz;
		versions integer := 0;
	BEGIN
		WHILE versions < 100 LOOP
			answer := idempotency.CALL('shop', 'k', NULL);
			ASSERT answer.outcome = 'in_progress', answer.outcome;
			versions := versions + (answer.expires_at IS DISTINCT FROM previous)::integer;
			previous := answer.expires_at;
			COMMIT;
		END LOOP;
	END $$};

for my $case ([ $primary, 'verify' ], [ $primary, 'claim' ], [ $standby, 'verify' ])
{
	my ($node, $call) = @{$case};
	my ($status, undef, $error) = $node->psql('postgres', $lookups =~ s/CALL/$call/xr);

	is("$status $error", '0 ', "$call always finds the key on the ${\ $node->name}");
}

done_testing();
