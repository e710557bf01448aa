# The calls that 1.1 added, on Citus: their answers through each node, and the
# shards that they reach.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/lib";

use CitusTest qw(citus_is_installed run_as set_up_keys start_cluster);
use IdempotencyTest qw(sqlstate);
use List::Util qw(uniq);
use PortableTest qw(doc_block);
use Test::More;

plan skip_all => 'Citus is not installed in this PostgreSQL, so nothing was tested on it'
  if !citus_is_installed();

my @nodes = start_cluster("search_path = 'public, idempotency'\nstatement_timeout = 150s");
my ($coordinator) = @nodes;

set_up_keys($coordinator);
$coordinator->safe_psql('postgres', 'CREATE ROLE settler LOGIN; CREATE ROLE boss LOGIN');
run_as($coordinator, 'owner', doc_block('docs/citus.md', 'grant_access') =~ s/\bapp\b/settler/grx =~ s/application/reconciler/rx);
run_as($coordinator, 'owner', doc_block('docs/citus.md', 'grant_access') =~ s/\bapp\b/boss/grx =~ s/application/operator/rx);
run_as($coordinator, 'owner', q{GRANT INSERT ON payments TO settler, boss;
	CREATE FUNCTION pay(request jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
	DECLARE
		payer text := request->>0;
	BEGIN
		INSERT INTO payments VALUES (payer, (request->1)::bigint, 10);
		RETURN 100 / (request->1)::bigint;
	END $$});

# The first scopes lie in all four shards, so that a worker finds some of them
# at home.  From the sixth call on, a connection may use generic plans.
my @scopes = split /\n/x, $coordinator->safe_psql('postgres', q{
	SELECT s FROM (SELECT 's' || i FROM generate_series(1, 100) i) scopes (s)
	 ORDER BY row_number() OVER (PARTITION BY get_shard_id_for_distribution_column('payments', s) ORDER BY s), s LIMIT 8});

# Runs a script for each scope over one connection, and expects the same of each.
sub in_each_scope
{
	my ($node, $role, $sql, $expected, $name) = @_;

	return is(run_as($node, $role, join q{;}, map { $sql =~ s/SCOPE/$_/grx } @scopes), join("\n", ($expected) x @scopes), $name);
}

sub failure
{
	my ($node, $role, $sql) = @_;
	return sqlstate($node, 'postgres', "SET ROLE $role; $sql" =~ s/SCOPE/$scopes[0]/grx);
}

sub error_of
{
	my ($role, $sql) = @_;
	return ($coordinator->psql('postgres', "SET ROLE $role; $sql"))[2];
}

sub test_application_calls
{
	my ($node) = @_;
	my $run = q{SELECT outcome, result FROM run('SCOPE', 'paid', '["SCOPE", 4]', 'pay')};

	in_each_scope($node, 'app', "$run; $run; SELECT outcome FROM run('SCOPE', 'paid', '[]', 'pay', wait => '1 s')",
		"acquired|25\nreplay|25\nmismatch", 'run');
	is(failure($node, 'app', q{SELECT run('SCOPE', 'broken', '["SCOPE", 0]', 'pay')}), '22012', 'work that fails');
	in_each_scope($node, 'app', q{SELECT outcome FROM verify('SCOPE', 'broken', NULL);
		SELECT id FROM payments WHERE tenant = 'SCOPE'}, "available\n4", 'leaves neither key nor payment');

	in_each_scope($node, 'app', q{BEGIN; SELECT key FROM first_time_batch('SCOPE', '{b,a,b}');
		INSERT INTO payments VALUES ('SCOPE', 2, 10); COMMIT;
		SELECT ordinal, key FROM first_time_batch('SCOPE', '{a,c}')}, "b\na\n2|c", 'first_time_batch');
	is(failure($node, 'app', q{SELECT first_time_batch('SCOPE', '{paid}')}), 'ID004', 'a batch with a reused key');
	is(run_as($node, 'app', q{SELECT fingerprint_request('1', 'application/json') = fingerprint('1')}), 't', 'fingerprint_request');
	return;
}

sub test_operator_calls
{
	my ($node) = @_;

	in_each_scope($node, 'boss', q{SELECT state, result FROM inspect('SCOPE', 'paid')}, 'completed|25', 'inspect');
	in_each_scope($node, 'boss', q{SELECT forget('SCOPE', 'a'); SELECT forget('SCOPE', 'a'); SELECT first_time('SCOPE', 'a')},
		"t\nf\nt", 'forget');
	in_each_scope($node, 'boss', q{SELECT import_key('SCOPE', 'old', NULL, 'moved', any_payload => true, result => '7');
		SELECT import_key('SCOPE', 'old', NULL); SELECT result FROM claim('SCOPE', 'old', sha256(''), 'moved');
		SELECT import_key('SCOPE', 'open', NULL, 'moved', state => 'in_doubt')}, "t\nf\n7\nt", 'import_key');
	in_each_scope($node, 'boss', q{SELECT first_time('SCOPE', 'gone', ttl => '1 us'); SELECT import_key('SCOPE', 'gone', NULL, result => '8');
		SELECT result FROM inspect('SCOPE', 'gone')}, "t\nt\n8", 'import_key over an expired record');
	is(failure($node, 'boss', q{SELECT forget('SCOPE', 'open')}), 'ID003', 'a key in doubt is not forgotten');

	in_each_scope($node, 'boss', q{SELECT retain('moved', '30 days', 'SCOPE')}, 2, 'retain in one scope');
	is(run_as($node, 'boss', q{SELECT retain('moved', '40 days')}), 2 * @scopes, 'and in all');
	in_each_scope($node, 'boss', q{SELECT expires_at - lease_until FROM inspect('SCOPE', 'old')}, '40 days', 'raises the ttl');

	my @taken = split /\n/x, run_as($node, 'settler', q{SELECT scope, token FROM recover_next('moved', 7);
		SELECT scope, token FROM recover_next(); SELECT scope, token FROM recover_next()});
	is_deeply([ map { s/\|.*//rx } @taken ], \@scopes, 'recover_next takes each key once, the oldest first');
	run_as($node, 'settler', join q{}, map { sprintf q{BEGIN; INSERT INTO payments VALUES ('%1$s', 3, 10);
		SELECT complete('%1$s', 'open', '%2$s'); COMMIT;}, split /\|/x } @taken);
	in_each_scope($node, 'settler', q{SELECT state, attempt FROM inspect('SCOPE', 'open')}, 'completed|2', 'a reconciler settles them');
	return;
}

for my $node (@nodes[ 0, 1 ])
{
	subtest 'through ' . $node->name => sub {
		test_application_calls($node);
		test_operator_calls($node);
		run_as($coordinator, 'owner', 'DELETE FROM idempotency_keys; DELETE FROM payments');
	};
}

subtest 'the shards that a call reaches' => sub {
	my @calls = (
		[ 1, q{run('a', '#', '["a", #]', 'pay')} ],
		[ 1, q{first_time_batch('a', '{x#,y#}')} ],
		[ 1, q{inspect('a', '#')} ],
		[ 1, q{forget('a', '#')} ],
		[ 1, q{import_key('a', '#', NULL, state => 'in_doubt')} ],
		[ 1, q{retain('', '#0 days', 'a')} ],
		[ 4, q{retain('', '#00 days')} ],
		[ 4, q{recover_next()} ],
		[ 0, q{fingerprint_request('#', 'text/plain')} ]);

	for (@calls)
	{
		my ($shards, $call) = @{$_};
		my (undef, undef, $log) = $coordinator->psql('postgres',
			'SET ROLE boss; SET citus.log_remote_commands = on;' . join(q{}, map { "SELECT $call;" =~ s/\#/$_/grx } 1 .. 8),
			on_error_die => 1);

		is(scalar(uniq $log =~ /idempotency_keys_(\d+)/gx), $shards, $call);
		unlike($log, qr/PREPARE\ TRANSACTION/x, 'in one phase') if $shards == 1;
	}
};

subtest 'calls with the rights of their owner' => sub {
	my $write = q{INSERT INTO payments VALUES ('a', 99, 10)};
	my $inspect = q{SELECT state FROM inspect('a', 'done')};
	my @changes = (q{forget('a', 'done')}, q{import_key('a', 'new', NULL)}, q{retain('mixed', '30 days', 'a')}, q{recover_next('mixed')});

	run_as($coordinator, 'boss', q{SELECT import_key('a', 'open', NULL, 'mixed', state => 'in_doubt'); SELECT first_time('a', 'done')});
	like(error_of('boss', "BEGIN; $_"), qr/modified\ in\ this\ transaction\ by\ a\ different\ user/x, $_)
	  for "$write; $inspect", map { ("$write; SELECT $_", "SELECT $_; $write") } @changes;
	is(run_as($coordinator, 'boss', "BEGIN; $inspect; $write; ROLLBACK"), 'completed', 'inspect may come first');
};

subtest 'a call for each row of a distributed query' => sub {
	like(error_of('settler', 'SELECT recover(scope, key) FROM in_doubt'), qr/from\ a\ query\ on\ a\ shard/x, 'is refused');
	is(run_as($coordinator, 'settler', doc_block('docs/citus.md', 'MATERIALIZED')), 'acquired', 'unless the rows are fetched first');
};

subtest 'beside an open transaction' => sub {
	my $session = $coordinator->background_psql('postgres');

	run_as($coordinator, 'boss', qq{SELECT import_key('$_', 'open', NULL, 'shared', state => 'in_doubt')}) for @scopes[ 0, 1 ];
	$session->query_safe(q{SET ROLE boss; BEGIN; SELECT recover_next('shared')});
	is(run_as($nodes[1], 'settler', q{SELECT scope FROM recover_next('shared', 5)}), $scopes[1], 'two reconcilers share the keys');

	$session->query_safe(q{COMMIT; BEGIN; SELECT retain('shared', '30 days')});
	in_each_scope($coordinator, 'app', q{SELECT first_time('SCOPE', 'meanwhile')}, 't', 'retain holds up no other key');

	$session->query_safe(q{COMMIT; BEGIN; SELECT run('b', 'busy', '["b", 1]', 'pay')});
	is(run_as($coordinator, 'app', q{SELECT outcome FROM run('b', 'busy', '["b", 1]', 'pay', wait => '20 ms')}),
		'in_progress', 'a duplicate of run');
	is(failure($coordinator, 'boss', q{SELECT forget('b', 'busy')}), 'ID003', 'forget sees the claim through its node');
	is(run_as($nodes[1], 'boss', q{SELECT forget('b', 'busy')}), 'f', 'and finds nothing through another');
	$session->query_safe('COMMIT');
	$session->quit;
};

subtest 'with the indexes and foreign keys that users add' => sub {
	run_as($coordinator, 'owner', q{CREATE INDEX ON idempotency_keys (scope, subject);
		CREATE INDEX ON idempotency_keys (lease_until) WHERE state = 'processing' AND NOT takeover;
		CREATE TABLE receipts (scope text COLLATE "C", key text COLLATE "C");
		SELECT create_distributed_table('receipts', 'scope', colocate_with => 'payments');
		ALTER TABLE receipts ADD FOREIGN KEY (scope, key) REFERENCES idempotency_keys});

	in_each_scope($coordinator, 'app', q{SELECT outcome FROM run('SCOPE', 'indexed', '["SCOPE", 5]', 'pay');
		SELECT count(*) FROM first_time_batch('SCOPE', '{held,free}', ttl => '1 us')}, "acquired\n2", 'the calls work');
	run_as($coordinator, 'owner', "INSERT INTO receipts VALUES ('$_', 'held')") for @scopes;
	is(run_as($coordinator, 'boss', 'SELECT purge()'), scalar @scopes, 'the purge passes over keys that are referred to');
};

done_testing();
