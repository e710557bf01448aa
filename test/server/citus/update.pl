# The update of a distributed database from an old release, as docs/citus.md has it.
use strict;
use warnings;

use FindBin;
use lib "$FindBin::RealBin/lib", "$FindBin::RealBin/../../release/update/lib";

use CitusTest qw(citus_is_installed run_as set_up_keys start_citus start_cluster);
use IdempotencyTest qw(sqlstate);
use PortableTest qw(doc_block);
use Test::More;
use UpdateTest qw(finish rights start_waiting $FROM $RELEASE %UPDATE);

plan skip_all => 'Citus is not installed in this PostgreSQL, so nothing was tested on it'
  if !citus_is_installed();

my $conf = "search_path = 'public, idempotency'\nstatement_timeout = 150s";
my @nodes = start_cluster($conf);
my ($coordinator) = @nodes;
my $token = q{'00000000-0000-4000-8000-000000000001'};

sub functions
{
	my ($node) = @_;

	return [ split /\n/x, $node->safe_psql('postgres', q{
		SELECT oid::regprocedure::text, proowner::regrole, md5(pg_get_functiondef(oid))
		  FROM pg_proc WHERE pronamespace = 'idempotency'::regnamespace ORDER BY 1}) ];
}

# Citus gives a new node no column privileges, by which the levels are recorded.
sub rights_on
{
	my ($node) = @_;
	return [ grep { !/\ _(?:levels|releases)[.]|\ _(?:tally|purges)\ /x } @{ rights($node, 'postgres') } ];
}

sub pay
{
	my ($scope, $id) = @_;
	return qq{BEGIN; SELECT token FROM claim('$scope', '$id', NULL) \\gset
		INSERT INTO payments VALUES ('$scope', $id, 10);
		SELECT complete('$scope', '$id', :'token', '$id') \\gset
		COMMIT; SELECT outcome, result FROM claim('$scope', '$id', NULL);};
}

set_up_keys($coordinator, $FROM);
run_as($coordinator, 'app', pay('a', 1) . "SELECT claim('b', 'running', NULL, lease => '1 h', token => $token);
	SELECT claim('c', 'silent', NULL, lease => '1 us')");
my @old = map { functions($_) } @nodes;

run_as($coordinator, 'owner', "BEGIN; $UPDATE{portable} ROLLBACK");
is_deeply([ map { functions($_) } @nodes ], \@old, 'an update that is rolled back changes no node');

my @sessions = map { $_->background_psql('postgres') } @nodes;
my $id = 1;
$_->query_safe('SET ROLE app;' . join q{}, map { pay('a', ++$id) } 1 .. 7) for @sessions;

# A reader makes the update let go of the views that it has, on every node.
my $reader = $coordinator->background_psql('postgres');
$reader->query_safe('BEGIN; SELECT FROM access');
my $update = start_waiting($coordinator, 'postgres', "SET ROLE owner; $UPDATE{portable}");
for my $node (@nodes)
{
	$id++;
	is(run_as($node, 'app', pay('b', $id)), "replay|$id", $node->name . ' takes payments while the update waits');
}
$reader->query_safe('COMMIT');
$reader->quit;
is(finish($update), q{}, 'the update has no error or warning');

for my $i (0 .. $#nodes)
{
	my $name = $nodes[$i]->name;

	$id++;
	is(run_as($nodes[$i], 'app', 'SELECT api_version()'), $RELEASE, "$name is updated");
	is($sessions[$i]->query_safe(pay('a', $id)), "replay|$id", "$name: a session from before goes on paying");
	is(run_as($nodes[$i], 'app', q{SELECT result FROM claim('a', '1', NULL)}), 1, "$name: an old result is replayed");
	$sessions[$i]->quit;
}
is(run_as($coordinator, 'app', "SELECT complete('b', 'running', $token); SELECT outcome FROM verify('b', 'running', NULL)"),
	"\nreplay", 'an attempt from before finishes');
is(run_as($coordinator, 'owner', 'SELECT key FROM in_doubt; SELECT key, attempt FROM recover_next()'),
	"silent\nsilent|2", 'a key in doubt from before is recovered');
is(sqlstate($coordinator, 'postgres', q{SET ROLE app; SELECT http_begin('a', 'k', 'POST', '/')}),
	'42501', 'a new call waits for the last steps');

run_as($coordinator, 'owner', 'SELECT update_access();' . doc_block('docs/citus.md', 'SECURITY INVOKER') . doc_block('docs/citus.md', 'grant_access'));
run_as($coordinator, 'owner', q{CREATE FUNCTION pay(id jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
	BEGIN INSERT INTO payments VALUES ('a', id::bigint, 10); RETURN id; END $$});

push @nodes, start_citus('latecomer', $conf);
$coordinator->safe_psql('postgres', sprintf q{SELECT citus_add_node('127.0.0.1', %d)}, $nodes[-1]->port);
is(sqlstate($nodes[-1], 'postgres', "SET ROLE app; SELECT $_"), '42501', "a new node refuses $_ until it is repaired")
  for q{forget('a', '1')}, q{inspect('a', '1')}, q{claim('a', '1', NULL)};
run_as($coordinator, 'owner', $UPDATE{portable});

for my $node (@nodes)
{
	my $name = $node->name;

	$id++;
	is( run_as($node, 'app', "BEGIN; SELECT key FROM first_time_batch('a', '{$name}');
			SELECT outcome, result FROM run('a', '$id', '$id', 'pay'); COMMIT"),
		"$name\nacquired|$id", "$name: the new calls share a transaction with the work");
	$id++;
	is( run_as($node, 'app', qq{BEGIN; SELECT token FROM http_begin('a', 'http-$id', 'POST', '/') \\gset
			INSERT INTO payments VALUES ('a', $id, 10);
			SELECT http_finish('a', 'http-$id', :'token', 'transaction', 201); COMMIT;
			SELECT outcome FROM http_begin('a', 'http-$id', 'POST', '/', operation => 'pay');
			SELECT http_finish('a', key, token, 'external', 429, started => false) FROM http_begin('a', 'limited', 'POST', '/')}),
		"stored\nreplay\nfree", "$name: and so does an HTTP request");
	is( run_as($node, 'owner', qq{SELECT first_time('$name', 'k'); SELECT erase_scope('$name');
			SELECT key, erased FROM list_keys('$name'); SELECT needs_purging(), purge(), metrics() <> ''}),
		"t\n1\nk|t\nt|0|t", "$name: the operator's calls work");
	next if $node == $coordinator;
	is_deeply(functions($node), functions($coordinator), "$name has the coordinator's functions");
	is_deeply(rights_on($node), rights_on($coordinator), "$name has its rights");
}
is(sqlstate($nodes[-1], 'postgres', q{SET ROLE app; SELECT forget('a', '1')}), '42501', 'the new node refuses other calls');

done_testing();
