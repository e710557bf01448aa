# The table is dropped, made again and rewritten under open connections.
use strict;
use warnings;

use IdempotencyTest qw(start_node wait_until);
use Test::More;

my $node = start_node('recreated');
my $session = $node->background_psql('postgres', on_error_stop => 0);

$session->query_safe(
	q{
	\set VERBOSITY sqlstate
	PREPARE pay (text) AS
		SELECT outcome, round(extract(epoch FROM expires_at - now()) / 86400) AS days
		  FROM idempotency.claim('shop', $1, NULL, 'pay');});

# The answer to a claim on the open connection, or its SQLSTATE.
sub pay
{
	my ($key) = @_;
	my $answer = $session->query("EXECUTE pay('$key');");

	$answer = $1 if $session->{stderr} =~ /ERROR:\s+(\w{5})/x;
	$session->{stderr} = q{};
	return $answer;
}

$node->safe_psql('postgres', "INSERT INTO idempotency.policies VALUES ('pay', '9 days', '1 day')");
is(pay('a'), 'acquired|10', 'the connection has used the table and a policy');

for my $rewrite (
	'REINDEX TABLE CONCURRENTLY idempotency.idempotency_keys',
	'VACUUM FULL idempotency.idempotency_keys',
	'CLUSTER idempotency.idempotency_keys USING idempotency_keys_pkey',
	'BEGIN; DROP EXTENSION pg_idempotency; ROLLBACK')
{
	$node->safe_psql('postgres', $rewrite);
	is(pay('a') . q{ } . pay($rewrite), 'in_progress|10 acquired|10', "after $rewrite");
}

$node->safe_psql('postgres', 'TRUNCATE idempotency.idempotency_keys, idempotency.policies');
is(pay('a'), 'acquired|1', 'TRUNCATE forgets keys and policies');

$node->safe_psql('postgres', "INSERT INTO idempotency.policies VALUES ('pay', '9 days', '1 day')");
is(pay('b'), 'acquired|10', 'the policy is back');
$node->safe_psql('postgres', 'DROP EXTENSION pg_idempotency');
is(pay('a'), '42883', 'after DROP EXTENSION the function is unknown');
$node->safe_psql('postgres', 'CREATE EXTENSION pg_idempotency');
is(pay('a') . q{ } . pay('a'), 'acquired|1 in_progress|1', 'after CREATE EXTENSION the new tables are used');

$session->query_safe('BEGIN; DROP EXTENSION pg_idempotency; CREATE EXTENSION pg_idempotency;');
is(pay('a') . q{ } . pay('c'), 'acquired|1 acquired|1', 'so they are within the transaction that made them');
$session->query_safe('ROLLBACK');
is(pay('a') . q{ } . pay('c'), 'in_progress|1 acquired|1', 'and the old ones again after a rollback');

# A call that was already waiting for the table's lock when it was dropped.
# Outside FROM, a row names its type, which is gone too.
my %behind_the_drop = (
	"outcome FROM idempotency.claim('shop', 'a', NULL)" => 'acquired',
	"outcome FROM idempotency.verify('shop', 'a', NULL)" => 'available',
	"outcome FROM idempotency.run('shop', 'a', '1', 'echo')" => 'acquired',
	"key FROM idempotency.first_time_batch('shop', '{a}')" => 'a',
	"idempotency.first_time('shop', 'a')" => 't',
	"idempotency.claim('shop', 'a', NULL)" => 'ERROR:  55000');
$node->safe_psql('postgres', q{CREATE FUNCTION echo(jsonb) RETURNS jsonb RETURN $1});
my $dropper = $node->background_psql('postgres');
for my $call (sort keys %behind_the_drop)
{
	$dropper->query_safe('BEGIN; LOCK idempotency.idempotency_keys');
	$session->query_until(qr/sent\n/x, "\\echo sent\nSELECT $call;\n");
	wait_until($node, 'postgres', "SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event_type = 'Lock'");
	$dropper->query_safe('DROP EXTENSION pg_idempotency; CREATE EXTENSION pg_idempotency; COMMIT');
	like($session->query(q{}) . $session->{stderr}, qr/(?:^|\s)\Q$behind_the_drop{$call}\E$/x, "behind the drop: $call");
	$session->{stderr} = q{};
}
$dropper->quit;
is(pay('d'), 'acquired|1', 'and its connection goes on');

$session->quit;
done_testing();
