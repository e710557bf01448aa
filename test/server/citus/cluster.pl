# What docs/citus.md promises, on a coordinator and two workers.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/lib";

use CitusTest qw(citus_is_installed run_as set_up_keys start_cluster);
use IdempotencyTest qw(sqlstate wait_until);
use IPC::Run;
use List::Util qw(uniq);
use PostgreSQL::Test::Utils qw(append_to_file);
use Test::More;

plan skip_all => 'Citus is not installed in this PostgreSQL, so nothing was tested on it'
  if !citus_is_installed();

my ($coordinator, @workers) = start_cluster("search_path = 'public, idempotency'\nstatement_timeout = 150s");
my $token = q{'00000000-0000-4000-8000-000000000001'};

sub as
{
	my ($role, $sql, $node) = @_;
	return run_as($node // $coordinator, $role, $sql);
}

sub open_transaction
{
	my ($role, $sql) = @_;
	my $session = $coordinator->background_psql('postgres');

	$session->query_safe("SET ROLE $role; BEGIN; $sql");
	return $session;
}

sub end_transaction
{
	my ($session, $command) = @_;

	$session->query_safe($command);
	$session->quit;
	return;
}

sub outcome
{
	my ($scope, $key, $node) = @_;
	return as('app', "SELECT outcome FROM claim('$scope', '$key', NULL)", $node);
}

sub pay
{
	my ($scope, $id) = @_;
	return qq{
		SELECT token FROM claim('$scope', '$id', NULL, subject => 'ann') \\gset
		INSERT INTO payments VALUES ('$scope', $id, 10);
		SELECT complete('$scope', '$id', :'token', '{"id": $id}') \\gset
	};
}

sub port_of
{
	my ($scope) = @_;
	return $coordinator->safe_psql('postgres',
		"SELECT nodeport FROM citus_shards WHERE shardid = get_shard_id_for_distribution_column('idempotency_keys', '$scope')");
}

set_up_keys($coordinator);

subtest 'a transaction stays on one shard' => sub {
	# The sixth call on a connection is the first that may use a generic plan.
	for my $scope (qw(a b c d e f))
	{
		my (undef, undef, $log) = $coordinator->psql(
			'postgres',
			'SET ROLE app;' . join(q{}, map { 'BEGIN;' . pay($scope, $_) . 'COMMIT;' } 1 .. 7)
			  . 'SET citus.log_remote_commands = on; BEGIN;' . pay($scope, 8) . 'COMMIT',
			on_error_die => 1);

		is(scalar(uniq $log =~ /idempotency_keys_(\d+)/gx), 1, "$scope: one shard of the keys");
		is(scalar(uniq $log =~ /on\ server\ (.*)/gx), 1, "$scope: one connection");
		unlike($log, qr/PREPARE\ TRANSACTION/x, "$scope: one phase");
	}
	is(scalar(uniq map { port_of($_) } qw(a b c d e f)), 2, 'both workers hold keys');
};

subtest 'outcomes' => sub {
	is(as('app', q{SELECT outcome, result FROM claim('a', '1', NULL)}), 'replay|{"id": 1}', 'replay');
	is(as('app', q{SELECT outcome FROM claim('a', '1', sha256(''))}), 'mismatch', 'mismatch');

	is(as('app', q{BEGIN; SELECT position('acquired' IN _claim('a', '19', NULL, '')) > 0;
			INSERT INTO payments VALUES ('a', 19, 10); ROLLBACK}),
		't', q{libpgidem's claim shares a transaction with the work});

	my $first = open_transaction('app', pay('a', 20));
	is(outcome('a', 20), 'in_progress', 'a duplicate does not wait for an open claim');
	end_transaction($first, 'ROLLBACK');
	is(as('app', q{SELECT count(*) FROM payments WHERE id = 20}), 0, 'a rollback takes the work');
	is(outcome('a', 20), 'acquired', 'and the key');

	as('app', qq{SELECT claim('b', 'slow', NULL, token => $token);
		SELECT checkpoint('b', 'slow', $token, '7'); SELECT extend('b', 'slow', $token, '1 us')});
	is(outcome('b', 'slow'), 'in_doubt', 'a lapsed lease');
	$first = open_transaction('app', "SELECT complete('b', 'slow', $token)");
	is(outcome('b', 'slow'), 'in_progress', 'an uncommitted finish is noticed on the worker');
	end_transaction($first, 'ROLLBACK');
	is(as('owner', 'SELECT key FROM in_doubt; SELECT in_doubt FROM health'), "slow\n1", 'the views');
	is(as('owner', q{SELECT outcome, attempt, checkpoint FROM recover('b', 'slow')}), 'acquired|2|7', 'recover');
	is(sqlstate($coordinator, 'postgres', "SET ROLE app; SELECT fail('b', 'slow', $token)"),
		'ID001', 'the replaced owner is fenced');
	is(sqlstate($coordinator, 'postgres', "SET ROLE app; BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT fail('b', 'none', $token)"),
		'ID001', 'as is the owner of no record');

	is(as('owner', q{SELECT erase('c', subject => 'ann')}), 8, 'erase');
	is(outcome('c', 1), 'erased', 'erased');
	as('owner', q{INSERT INTO policies VALUES ('short', '1 h', '5 s')});
	is(as('app', q{SELECT expires_at - created_at FROM claim('d', 'policy', NULL, 'short')}), '01:00:05', 'a policy');
};

subtest 'duplicates that wait' => sub {
	my %cases = (
		'through another node' => [ $workers[0], 'e', 21, pay('e', 21) ],
		'of a long batch' => [ $coordinator, 'e', 140, q{SELECT first_time('e', i::text) FROM generate_series(101, 140) i} ]);

	for my $case (sort keys %cases)
	{
		my ($node, $scope, $key, $sql) = @{ $cases{$case} };
		my ($holder) = grep { $_->port == port_of($scope) } @workers;
		my $first = open_transaction('app', $sql);
		my $duplicate = $node->background_psql('postgres');

		$duplicate->query_until(qr/started/,
			"SET ROLE app;\n\\echo started\nSELECT outcome FROM claim('$scope', '$key', NULL) \\gset\n");
		wait_until($holder, 'postgres', 'SELECT count(*) > 0 FROM pg_locks WHERE NOT granted');
		end_transaction($first, 'COMMIT');
		is($duplicate->query_safe(q{SELECT :'outcome'}), 'replay', "a duplicate $case");
		$duplicate->quit;
	}
};

subtest 'purge' => sub {
	is(as('app', q{SELECT count(first_time('p' || i % 10, i::text, ttl => '1 us')) FROM generate_series(1, 100) i}),
		100, 'expired keys in ten scopes');
	my $live = as('owner', 'SELECT count(*) - 100 FROM idempotency_keys');
	my $reclaim = open_transaction('app', q{SELECT claim('p1', '1', NULL)});

	is(as('owner', q{SELECT purge_lag > '0' FROM health}), 't', 'health shows the lag');
	is(as('owner', 'SELECT purge(30)'), 30, 'max_rows holds across shards');
	is(as('owner', 'SELECT purge()', $workers[1]), 69, 'a worker purges the rest, but for a locked key');
	end_transaction($reclaim, 'COMMIT');
	is(as('owner', 'SELECT purge(); SELECT count(*) FROM idempotency_keys'), "0\n" . ($live + 1), 'live keys stay');
};

subtest 'a shard moves under load' => sub {
	my $script = $coordinator->basedir . '/pay.pgbench';
	my $from = port_of('m');
	my ($to) = grep { $_ != $from } map { $_->port } @workers;

	# Paying twice would break the primary key, and with it pgbench.  Each client
	# stops on purpose, by dividing by zero, once "stop" is set.
	$coordinator->safe_psql('postgres', 'CREATE SEQUENCE next; CREATE SEQUENCE stop; GRANT ALL ON next, stop TO app');
	append_to_file($script, <<'SQL');
SELECT nextval('next') / 3 AS id, is_called::int AS stopped FROM stop \gset
\set running 1 / (1 - :stopped)
BEGIN;
SELECT (outcome = 'acquired')::int AS won, quote_nullable(token) AS token FROM claim('m', :id::text, NULL) \gset
\if :won
INSERT INTO payments VALUES ('m', :id, 10);
SELECT complete('m', :id::text, :token);
\endif
COMMIT;
SQL
	as('app', "SELECT claim('m', 'running', NULL, lease => '1 h', token => $token)");
	my $load = IPC::Run::start(
		[ qw(pgbench -n -c 3 -R 150 -T 170 -U app -f), $script, $coordinator->connstr('postgres') ],
		'&>', \my $output);
	my $progress = sub {
		my $paid = as('app', q{SELECT count(*) FROM payments WHERE tenant = 'm'});
		wait_until($coordinator, 'postgres', "SELECT count(*) > $paid + 20 FROM payments WHERE tenant = 'm'");
	};

	$progress->();
	$coordinator->safe_psql('postgres',
		"SELECT citus_move_shard_placement(get_shard_id_for_distribution_column('payments', 'm'),
		                                   '127.0.0.1', $from, '127.0.0.1', $to)");
	$progress->();
	as('app', q{SELECT nextval('stop')});
	$load->finish;

	unlike($output, qr/ERROR/x, 'no request failed');
	is(port_of('m'), $to, 'the keys followed the payments');
	is( as('app', q{SELECT count(*) FROM (SELECT id::text FROM payments WHERE tenant = 'm') p
		FULL JOIN (SELECT key FROM idempotency_keys WHERE scope = 'm' AND state = 'completed') k ON id = key
		WHERE id IS NULL OR key IS NULL}),
		0, 'each key has one payment, and each payment a key');
	is(outcome('m', 1), 'replay', 'a key from before the move is replayed');
	is(as('app', "SELECT complete('m', 'running', $token); SELECT outcome FROM verify('m', 'running', NULL)"),
		"\nreplay", 'an attempt from before the move finishes');
};

subtest 'the shard count changes' => sub {
	as('app', "SELECT claim('n', 'running', NULL, token => $token)");
	$coordinator->safe_psql('postgres', q{SET client_min_messages = error;
		SELECT alter_distributed_table('payments', shard_count => 6, cascade_to_colocated => true)});
	is(outcome('a', 1), 'replay', 'old keys are replayed');
	is(as('app', 'BEGIN;' . pay('a', 30) . "SELECT release('n', 'running', $token); COMMIT"), q{}, 'calls work');
	is(as('owner', 'SELECT count(*) FROM health'), 1, 'the views are still there');
};

subtest 'the extension refuses a distributed table' => sub {
	$coordinator->safe_psql('postgres', 'SET client_min_messages = error; CREATE DATABASE c');
	$coordinator->safe_psql('c', q{CREATE EXTENSION citus; CREATE EXTENSION pg_idempotency});

	my (undef, $stdout, $stderr) = $coordinator->psql(
		'c', q{\set VERBOSITY verbose
		SELECT first_time('s', 'k');
		SELECT create_distributed_table('idempotency_keys', 'scope') \gset
		SELECT first_time('s', 'k')});
	is($stdout, 't', 'it works beside Citus on a local table');
	like($stderr, qr/ERROR:\s+55000.*distributed\ by\ Citus/sx, 'and refuses once that is distributed');
};

done_testing();
