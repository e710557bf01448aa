# A standby finds a key while replay moves its row from version to version.
#
# An index on the deadline gives each heartbeat a new index entry, which one
# scan would now and then miss.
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
			answer := idempotency.verify('shop', 'k', NULL);
			ASSERT answer.outcome = 'in_progress', answer.outcome;
			versions := versions + (answer.expires_at IS DISTINCT FROM previous)::integer;
			previous := answer.expires_at;
			COMMIT;
		END LOOP;
	END $$};

my ($status, undef, $error) = $standby->psql('postgres', $lookups);
is("$status $error", '0 ', 'verify always finds the running owner');

done_testing();
