# What the manual says that timeouts do not do, in both editions.
use strict;
use warnings;

use IdempotencyTest qw(start_node wait_until);
use IPC::Run;
use Test::More;

sub start_psql
{
	my ($node, @commands) = @_;
	return IPC::Run::start([ qw(psql -Xq -d), $node->connstr('postgres'), map { ('-c', $_) } @commands ],
		'>&', \my $output);
}

sub backend
{
	my ($condition) = @_;
	return "FROM pg_stat_activity WHERE pid <> pg_backend_pid() AND $condition";
}

for my $edition (qw(extension portable))
{
	my $node = start_node(
		$edition,
		edition => $edition,
		conf => "synchronous_standby_names = absent\nsynchronous_commit = local\nmax_wal_senders = 1\nwal_level = replica");
	my $outcome = "SELECT outcome FROM idempotency.verify('s', 'paid', NULL)";

	my $committer = start_psql(
		$node,
		"BEGIN; SET synchronous_commit = on; SELECT idempotency.first_time('s', 'paid')",
		"SET statement_timeout = '500 ms'", 'COMMIT');
	my $committing = backend("wait_event = 'SyncRep'");
	wait_until($node, 'postgres', "SELECT now() > query_start + '1 s' $committing");
	isnt($node->safe_psql('postgres', $outcome), 'replay', "$edition: COMMIT outlasts statement_timeout, unseen");

	$node->safe_psql('postgres', "SELECT pg_cancel_backend(pid) $committing");
	ok($committer->finish, "$edition: a cancelled wait for a standby is no error");
	is($node->safe_psql('postgres', $outcome), 'replay', "$edition: and others replay what no standby has");

	$node->safe_psql('postgres', "SELECT idempotency.claim('s', 'running', NULL, lease => '1 h')");
	my $orphans = 'SELECT array_agg(application_name) ' . backend("application_name ^@ 'check'");
	for my $interval (0, 100)
	{
		my $waiter = start_psql(
			$node,
			"SET client_connection_check_interval = $interval; SET application_name = check$interval",
			"SELECT idempotency.claim('s', 'running', NULL, wait => '1 min')");
		wait_until($node, 'postgres',
			'SELECT true ' . backend("application_name = 'check$interval' AND query ~ 'running'"));
		$waiter->kill_kill;
	}
	ok($node->poll_query_until('postgres', $orphans, '{check0}'),
		"$edition: a waiter outlives its client, unless the server checks the connection");
	$node->stop('immediate');
}

done_testing();
